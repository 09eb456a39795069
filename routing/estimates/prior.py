"""Each link's latest delay, and its prior before the first sample."""

from __future__ import annotations

import numpy as np

from graphs.attributes.units import DURATION
from graphs.jit import Floats, Ints, Struct, kernel
from graphs.network import Network
from routing.estimates.state import State


class Prior(Struct):
    """Estimates an edge's delay as its declared delay times the others' measured/declared ratio."""

    declared: Floats
    measured_sum: float
    declared_sum: float
    count: int

    def __init__(self, network: Network) -> None:
        delay = network.edge_data.get("delay")
        if delay is None or delay.dtype != float:
            delay = np.ones(network.n_edges)
        is_valid = (delay >= 0) & (delay < np.inf)
        if not is_valid.all():
            delay = np.where(is_valid, delay, np.median(delay[is_valid]) if is_valid.any() else 1.0)
        super().__init__(declared=delay)

    @kernel(inline=True)
    def fit_levels(self, levels: Floats, samples: Floats) -> None:
        """Fit the prior to the `levels` of the edges whose count in `samples` is positive."""
        self.fit_below(levels, samples, np.inf)

    @kernel(shared=True, reorder=True)
    def fit_below(self, levels: Floats, samples: Floats, max_level: float) -> None:
        declared = self.declared
        measured_sum = 0.0
        declared_sum = 0.0
        count = 0
        for edge in range(len(levels)):
            is_counted = (samples[edge] > 0) & (levels[edge] <= max_level)
            measured_sum += levels[edge] if is_counted else 0.0
            declared_sum += declared[edge] if is_counted else 0.0
            count += is_counted
        self.measured_sum = measured_sum
        self.declared_sum = declared_sum
        self.count = count

    @kernel(inline=True)
    def get_ratio(self) -> float:
        return self.measured_sum / self.declared_sum if self.declared_sum > 0 else 1.0

    @kernel(inline=True)
    def get_offset(self) -> float:
        """Return the mean measured level if the declared delays sum to 0 (no ratio), else 0."""
        return 0.0 if self.declared_sum > 0 else self.measured_sum / max(self.count, 1)

    @kernel(inline=True)
    def estimate_delay(self, edge: int) -> float:
        return self.get_ratio() * self.declared[edge] + self.get_offset()


NOISE_RATE = 0.05
NOISE_MARGIN = 1.5
UNMEASURED_MARGIN = 1.25
MAX_UNMEASURED_PENALTY_MS = 25.0
"""Half of a typical buffer's delay, so that a saturated link costs more than an unmeasured one."""


class LatestDelays(State):
    """Each edge's latest delay sample. A missing value or a timeout leaves it unchanged.

    Before its first sample an edge has at most its declared delay, because it must not inherit the
    congestion of other edges. With no declared delays, it has the mean of their minimum samples.
    """

    delays: Floats
    minima: Floats
    samples: Floats
    changes: Floats  # the latest sample minus the previous one
    noise: Floats  # the mean absolute second difference, which is 0 for a linear trend
    trends: Floats  # the part of each change that exceeds the noise
    prior: Prior
    max_scale: float  # the maximum factor applied to the declared delays
    max_penalty: float
    tails: Ints
    rounds: int

    persistent_fields = ("rounds",)
    persistent_edge_fields = ("delays", "minima", "samples", "changes", "noise", "trends")

    def __init__(self, network: Network) -> None:
        super().__init__(prior=Prior(network), tails=network.tails)
        self.delays = self.prior.declared.copy()
        self.minima, self.samples = np.zeros((2, network.n_edges))
        self.changes, self.noise, self.trends = np.zeros((3, network.n_edges))
        self.max_scale = np.inf
        self.max_penalty = np.inf
        if network.delay_unit in DURATION.units:
            self.max_scale = 1.0
            self.max_penalty = MAX_UNMEASURED_PENALTY_MS / DURATION.get_size(network.delay_unit)

    @kernel
    def record_losses(self, losses: Floats) -> None:
        delays = self.delays
        minima = self.minima
        samples = self.samples
        for edge in range(len(losses)):
            self.trends[edge] = 0.0
            if losses[edge] < np.inf:
                if samples[edge]:
                    self._record_change(edge, losses[edge] - delays[edge])
                delays[edge] = losses[edge] + 0.0
                minima[edge] = min(minima[edge], delays[edge]) if samples[edge] else delays[edge]
                samples[edge] += 1
        self.prior.fit_levels(minima, samples)
        if self.prior.count < len(losses):
            scale = min(self.prior.get_ratio(), self.max_scale)
            for edge in range(len(losses)):
                if not samples[edge]:
                    delays[edge] = scale * self.prior.declared[edge]
        self.rounds += 1

    @kernel(inline=True)
    def _record_change(self, edge: int, change: float) -> None:
        margin = NOISE_MARGIN * self.noise[edge]
        self.trends[edge] = change - min(max(change, -margin), margin)
        self.noise[edge] += NOISE_RATE * (abs(change - self.changes[edge]) - self.noise[edge])
        self.changes[edge] = change

    def compute_pessimistic_delays(self) -> Floats:
        """Return `delays`, with each unmeasured edge slower than the idle edges from its tail.

        Its saturation would be undetectable, so it should carry only their overflow.
        """
        is_unmeasured = self.samples == 0
        if not is_unmeasured.any():
            return self.delays
        slowest_siblings = np.zeros(self.tails.max() + 1)
        np.maximum.at(slowest_siblings, self.tails, self.minima)
        pessimistic = UNMEASURED_MARGIN * slowest_siblings[self.tails]
        pessimistic = np.clip(pessimistic, self.delays, self.delays + self.max_penalty)
        return np.where(is_unmeasured, pessimistic, self.delays)
