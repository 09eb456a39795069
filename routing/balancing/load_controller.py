"""Balancing from measured loads: utilisation counters, drops and traffic matrices."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from graphs.demands import Demands
from graphs.jit import Floats
from graphs.network import Network
from routing.balancing.link_weights import LinkWeights
from routing.balancing.optimiser import ScenarioOptimiser
from routing.balancing.signals import LagGate
from routing.balancing.splits import Damping, SplitRatioUpdater
from routing.balancing.tomography import TrafficEstimate

MAX_MODELLED_PAIRS = 20_000
"""Destinations times nodes, over `lag` + 1. Past it, a measurement gives just one step."""
MATRIX_STEPS = 30
"""The optimiser's steps for each measured matrix."""
COUNTER_STEPS = 4
MAX_COUNTER_STEPS = 12
"""An estimated matrix gets COUNTER_STEPS x (`lag` + 1) steps, and at most MAX_COUNTER_STEPS."""
UNMEASURED_LOAD = 0.9
"""The most that an edge with no counter is taken to carry, as a share of the limit."""
MAX_ERROR_UTILISATION = 0.9
"""An edge that drops while it carries less is faulty, and not just full."""
ERROR_RATE_DECAY = 0.95
"""For each measurement, so that a faulty edge which carries nothing is tried again."""
SHARPNESS = 40.0
"""Hedge's rate. A sharper maximum is nearer the true one, but needs better estimates of loads."""
DIRECT_BARRIER_SHARPNESS = 40.0
DIRECT_PEAK_SHARPNESS = 10.0

# An estimated matrix may hide a large demand, so a ratio moves by at most a radius in one update.
PEAK_RADIUS = 0.3
SAFE_STEP = 0.0125
RADIUS_PER_EXCESS = 2.0
"""Under a limit the radius is the first for each step, plus the second times any overload."""

PEAK_DAMPING = Damping(min_step=0.01, growth=0.05, full_gain=1.0, recovery=0.001)
BARRIER_DAMPING = Damping(min_step=0.01, growth=0.05, full_gain=0.3, recovery=0.001)
DIRECT_DAMPING = Damping(min_step=0.003, growth=0.01, full_gain=0.2, recovery=0.001)
UNKNOWN_LAG_DAMPING = Damping(
    min_step=0.004,
    growth=0.01,
    full_gain=0.3,
    growth_delay=2,
    min_growth_delay=10,
    first_step=0.03,
    max_step=0.06,
    min_base=0.1,
)
"""With no model, nothing reveals a lag that was not stated, so the steps must be safe under one."""


def is_modelled(network: Network, destination_count: int, lag: int) -> bool:
    return destination_count * network.n_nodes <= MAX_MODELLED_PAIRS * (min(lag, 10) + 1)


class LoadController:
    """Turns measured loads into steps of the `updaters`. A `limit` of 0 seeks the least peak.

    If `has_model`, there is one updater, and the steps are taken against recent matrices.
    """

    def __init__(
        self,
        network: Network,
        updaters: Sequence[SplitRatioUpdater],
        limit: float,
        gate: LagGate,
        has_model: bool,
    ) -> None:
        self.network = network
        self.updaters = updaters
        self.gate = gate
        self.capacity = read_capacities(network)
        self.link_weights = LinkWeights(
            capacity=self.capacity,
            limit=limit,
            delays=network.delay,
            error_rates=np.zeros(network.n_edges),
        )
        self.optimiser = None
        if has_model:
            self.optimiser = ScenarioOptimiser(network, updaters[0], self.link_weights)
        self.loads = np.full(network.n_edges, np.nan)  # the latest measured

    @cached_property
    def estimates(self) -> list[TrafficEstimate]:
        """One for each updater."""
        return [
            TrafficEstimate(self.network, self.capacity, updater.bushes.splits)
            for updater in self.updaters
        ]

    def update_splits(
        self, delays: Floats, utilisation: Floats | None, dropped: Floats, demands: Demands | None
    ) -> Floats | None:
        """Returns the weights under which the updaters are still to take a step, if any.

        `utilisation` includes what each edge `dropped`. An edge that is down has infinite `delays`.
        """
        loads = None if utilisation is None else utilisation * self.capacity
        if utilisation is not None:
            is_faulty = utilisation * (1 - dropped) < MAX_ERROR_UTILISATION
            error_rates = self.link_weights.error_rates
            error_rates[:] = np.maximum(ERROR_RATE_DECAY * error_rates, dropped * is_faulty)
        if demands is not None:
            for estimate in self.estimates:
                estimate.set_demands(demands)
        if self.optimiser is not None:
            self._update_model(self.optimiser, delays, loads, 1 - dropped, demands is not None)
            return None
        may_be_stale = loads is not None and not self.gate.stated_lag
        for updater in self.updaters:
            updater.set_damping(UNKNOWN_LAG_DAMPING if may_be_stale else DIRECT_DAMPING)
        if loads is None:
            loads = np.sum([estimate.predict_loads() for estimate in self.estimates], axis=0)
        elif not self.gate.admit_measurement():
            return None
        return self._compute_direct_weights(delays, loads)

    def _update_model(
        self,
        optimiser: ScenarioOptimiser,
        delays: Floats,
        loads: Floats | None,
        pass_rates: Floats,
        has_matrix: bool,
    ) -> None:
        """A matrix does not depend on the routing, so unlike `loads` it is never too old."""
        (estimate,) = self.estimates
        residuals = optimiser.residuals[:, 0].copy()
        is_fresh = loads is not None and self.gate.admit_measurement(
            estimate.add_upstream_drops(loads, pass_rates) / self.capacity
        )
        if loads is not None and is_fresh:
            if not has_matrix:
                estimate.fit_loads(loads, pass_rates)
            predicted = estimate.predict_loads()
            peak = np.max(np.where(np.isnan(loads), predicted, loads) / self.capacity)
            self.gate.record_peak(peak, self.link_weights.limit)
            residuals = np.nan_to_num(estimate.add_upstream_drops(loads, pass_rates) - predicted)
            np.copyto(self.loads, loads, where=~np.isnan(loads))
            limit = self.link_weights.limit
            if limit and not has_matrix:
                # A measured overload outweighs one that is only estimated.
                spare = UNMEASURED_LOAD * limit * self.capacity - predicted
                residuals = np.where(np.isnan(self.loads), np.minimum(spare, 0), residuals)
        if (is_fresh or has_matrix) and estimate.volumes.any():
            optimiser.add_scenario(estimate.volumes, residuals)
            self.optimise_splits(delays, has_matrix)

    def optimise_splits(self, delays: Floats, has_matrix: bool = False) -> None:
        """Step against the matrices so far, if there is a model and it has any."""
        if self.optimiser is None or not self.optimiser.scenario_count:
            return
        (estimate,) = self.estimates
        limit = self.link_weights.limit
        loads = estimate.predict_loads()
        self._set_delays(delays, loads, estimate.loading.delivered)
        damping = BARRIER_DAMPING if limit else PEAK_DAMPING
        step_count = MATRIX_STEPS
        if not has_matrix:
            lag = max(self.gate.stated_lag, self.gate.observed_lag)
            step_count = min(COUNTER_STEPS * (lag + 1), MAX_COUNTER_STEPS)
            radius = PEAK_RADIUS
            if limit:
                peak = np.max((loads + self.optimiser.residuals[:, 0]) / self.capacity)
                excess = min(max(peak / limit - 1, 0), 1 / RADIUS_PER_EXCESS)
                radius = SAFE_STEP * step_count + RADIUS_PER_EXCESS * excess
                radius *= self.gate.trust
            damping = damping._replace(max_step=min(radius, 1.0) / step_count)
        self.link_weights.sharpness = SHARPNESS if limit or has_matrix else SHARPNESS / 2
        self.updaters[0].set_damping(damping)
        before, after = np.empty((2, self.network.n_edges))
        self.optimiser.optimise_splits(step_count, before, after)
        self.gate.record_change(before, after)

    def export_state(self) -> dict[str, Any]:
        arrays = {"loads": self.loads.copy(), "error_rates": self.link_weights.error_rates.copy()}
        if self.optimiser is not None:
            arrays |= self.optimiser.export_state()
            arrays["estimate"] = self.estimates[0].volumes.copy()
        return arrays

    def restore_state(self, arrays: Mapping[str, Any]) -> None:
        self.loads[:] = arrays["loads"]
        self.link_weights.error_rates[:] = arrays["error_rates"]
        if self.optimiser is not None:
            self.optimiser.restore_state(arrays)
            self.estimates[0].volumes[:] = arrays["estimate"]

    def _compute_direct_weights(self, delays: Floats, loads: Floats) -> Floats:
        np.copyto(self.loads, loads, where=~np.isnan(loads))
        utilisation = self.loads / self.capacity
        utilisation[np.isnan(utilisation)] = np.nanmean(utilisation)
        # The total volume is unknown, so a path is taken to have this many hops.
        volume = (utilisation @ self.capacity) / np.sqrt(self.network.n_nodes)
        self._set_delays(delays, utilisation * self.capacity, volume)
        has_limit = self.link_weights.limit > 0
        self.link_weights.sharpness = (
            DIRECT_BARRIER_SHARPNESS if has_limit else DIRECT_PEAK_SHARPNESS
        )
        weights = np.empty((self.network.n_edges, 1))
        self.link_weights.write_weights(utilisation[:, None], np.ones(1), weights)
        self.gate.record_change()
        return weights.ravel()

    def _set_delays(self, delays: Floats, loads: Floats, volume: float) -> None:
        is_up = delays < np.inf
        self.link_weights.delays = delays
        self.link_weights.path_delay = float(loads[is_up] @ delays[is_up]) / (volume or 1.0) or 1.0


def read_capacities(network: Network) -> Floats:
    capacity = network.fill_capacities()
    if capacity is None:
        raise ValueError(
            f"utilisation and demands require capacities, but {network.name} has none; "
            "give its links a capacity"
        )
    if np.isinf(capacity).any():
        label = network.label(np.isinf(capacity).argmax())
        raise ValueError(f"link {label} has an infinite capacity; give it a large finite one")
    return capacity
