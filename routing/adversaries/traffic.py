"""Background traffic, and the queueing and drops that it causes."""

from __future__ import annotations

import copy
from typing import Any, Self

import numpy as np

from graphs.jit import Matrix, kernel
from graphs.jit.randomness import derive_subkey
from graphs.network import Network
from graphs.problem import Problem
from graphs.validation import validate_float
from routing.adversaries.adversary import BLOCK_ENTRIES, Adversary, Block, Segment
from routing.adversaries.synthetic import draw_jitter
from routing.traffic.engines import read_packet_settings
from routing.traffic.link_costs import LinkCostModel, OwnLoad
from routing.traffic.model import Conditions, TrafficModel
from routing.traffic.queues import DEFAULT_PACKET_SIZE


class Traffic(Adversary):
    """Demands follow a daily cycle on static routes, and links queue and drop as they fill.

    A link is a FIFO drop-tail queue; a road has its own curve. Times are in the unit of the
    network's delays, unless they are a text with a unit, such as "20us".

    Args:
        demands: a file, a DataFrame or `graphs.Demands`. A series has a matrix for each round; one
            matrix is the daily peak. By default the network's, or else a gravity model.
        load: the busiest link's peak utilisation. By default 0.85 if capacities or demands have
            to be invented, and otherwise whatever they give.
        packet_size: in bytes; one size, or a list of equally likely ones.
        buffer: the longest wait, a size such as "2MB" or "64 packets", or the name of an edge
            attribute. By default the attribute `buffer`, or else 50 ms.
        queue: a measured wait at half load, to use in place of `packet_size`.
        engine: "flow" or, for the whole network only, "packet".
        round_duration: the time that the packet engine simulates in a round; by default 50 ms.
        sources: of packets, "poisson" or "on-off".
        day: rounds in a day, which starts at midnight and peaks at noon.
        swing: the share of the peak that is gone at night.
        spread: each round, each link's traffic is uniform within this share of its mean.
        share: how much of a pair's own demand follows its policy; 0 makes it a weightless probe.
    """

    def __init__(
        self,
        network: Network,
        *,
        demands: Any = None,
        load: float | None = None,
        packet_size: Any = DEFAULT_PACKET_SIZE,
        buffer: float | str | None = None,
        queue: float | str | None = None,
        engine: str = "flow",
        round_duration: float | str | None = None,
        sources: str = "poisson",
        day: float = 288,
        swing: float = 0.6,
        spread: float | None = None,
        share: float = 1.0,
        seed: int = 0,
    ) -> None:
        super().__init__(network, seed)
        self.model = TrafficModel(
            network,
            demands,
            load=load,
            packet_size=packet_size,
            buffer=buffer,
            queue=queue,
            day=day,
            swing=swing,
        )
        self.packets = read_packet_settings(self.model, engine, round_duration, sources)
        schedule = self.model.schedule
        self.demands = schedule.demands
        self.rounds = schedule.rounds
        self.notes = tuple(self.model.notes)
        if self.packets is not None:
            self.notes += (self.packets.describe_settings(self.model.queues.time_unit),)
        self.times = self.demands.times
        self.zone = self.demands.zone
        default_spread = 0.0 if self.rounds else 0.1
        self.spread = validate_float(
            "spread", default_spread if spread is None else spread, zero=True, most=1
        )
        self.share = validate_float("share", share, zero=True, most=1)
        self._own = np.zeros(0, int)  # the demands that follow the policy
        self._set_conditions(self.model.baseline_conditions)

    @property
    def depends_on_pair(self) -> bool:
        return True

    def require_flow_engine(self) -> None:
        if self.packets is not None:
            raise ValueError(
                'engine="packet" simulates the whole network round by round: use `routing load`, '
                'simulate_load or pairs = "demands", with a fail event for a failure'
            )

    def block(self, start: int, out: Matrix) -> Matrix:
        return self.get_block(start, out).losses

    def get_block(self, start: int, out: Matrix) -> Block:
        self.require_flow_engine()
        model = self.model
        schedule = self.model.schedule
        cost_model = self._conditions.curves
        if self.rounds:
            volumes = schedule.volumes[start : start + len(out)]
            loads = model.compute_offered_loads(volumes * self._factors, self._splits)
            pair_volumes = volumes[:, self._own]
        else:
            phases = schedule.compute_phases(start, len(out))
            loads = np.empty(out.shape)
            _combine_phases(phases, self._levels, loads)
            pair_volumes = (phases[:, :, None] * schedule.volumes[:, self._own]).sum(axis=1)
        overloaded = np.flatnonzero((loads > cost_model.compute_lossless_loads()).any(axis=1))
        step = max(BLOCK_ENTRIES // len(self._factors), 1)
        for rows in (
            np.split(overloaded, range(step, len(overloaded), step)) if len(overloaded) else ()
        ):
            loads[rows] = model.compute_arriving_loads(
                self._compute_volumes(start + rows), self._splits, cost_model
            )
        _compute_costs(cost_model, self.spread, self.key, start, loads, out)
        volumes = np.maximum((pair_volumes * self._own_factors).sum(axis=1), 0)
        return Block(
            start, out, None, OwnLoad(curves=cost_model, background=loads, volumes=volumes)
        )

    def bind_to_pair(self, problem: Problem, detect: int | None, timeout: float | None) -> Self:
        self.require_flow_engine()
        clone = copy.copy(self)
        pair_demands = self.model.select_demands(problem.start, problem.end)
        if timeout:
            clone.model = copy.copy(self.model)
            clone.model.curves = self.model.curves.replace(timeout=timeout)
        clone.carries_own = bool(self.share and self.model.schedule.volumes[:, pair_demands].any())
        clone._own = pair_demands[: len(pair_demands) * clone.carries_own]
        return clone.apply_conditions(clone.model.baseline_conditions)

    def compute_conditions(self, segment: Segment) -> Conditions:
        """Return the links' costs and the demands' factors under `segment.changes`."""
        baseline = self.model.curves
        surge = np.ones(len(self.demands.origins))
        capacity = baseline.capacity.copy()
        slowdown = baseline.slowdown.copy()
        extra = baseline.extra.copy()
        for change in segment.changes:
            if change.capacity > 0:
                capacity[change.edges] = change.capacity
            if change.surge is not None:
                surge *= change.surge
            capacity[change.edges] *= change.capacity_factor
            slowdown[change.edges] *= change.slowdown
            extra[change.edges] = extra[change.edges] * change.slowdown + change.extra_delay
        curves = baseline.copy_with_capacity(capacity).replace(slowdown=slowdown, extra=extra)
        return Conditions(segment.down, segment.signalled, curves, surge)

    def apply_changes(self, segment: Segment, network: Network) -> Self:
        if not segment.changes:
            return self
        return self.apply_conditions(self.compute_conditions(segment))

    def apply_conditions(self, conditions: Conditions) -> Self:
        """Return a copy under `conditions`. Background traffic avoids failed edges at once."""
        clone = copy.copy(self)
        clone._set_conditions(conditions)
        return clone

    def extend_to(self, network: Network) -> Self:
        clone = copy.copy(self)
        clone.network = network
        clone.model = self.model.extend_to(network)
        return clone.apply_conditions(clone.model.baseline_conditions)

    def find_largest_loss(self, rounds: int) -> float:
        """Return the maximum loss, plus the timeout in blocks in which a link drops traffic.

        Once a link drops traffic, moving one demand can overload other links.
        """
        largest = 0.0
        curves = self.model.curves
        for block in self.iterate_blocks(rounds):
            drops = block.own and (block.own.background > curves.compute_lossless_loads()).any()
            timeout = curves.timeout if drops else 0.0
            largest = max(largest, block.losses.max() + timeout)
        return float(largest)

    def _set_conditions(self, conditions: Conditions) -> None:
        self._conditions, self._splits = (
            conditions,
            self.model.compute_static_splits(conditions.down),
        )
        self._factors = np.ones(len(self.demands.origins)) * conditions.surge
        self._own_factors = self.share * self._factors[self._own]
        self._factors[self._own] *= 1 - self.share
        if not self.rounds:  # loads are linear in the demands, so a cycle is routed just once
            self._levels = self.model.compute_offered_loads(
                self.model.schedule.volumes * self._factors, self._splits
            )

    def _compute_volumes(self, rounds: Any) -> Matrix:
        schedule = self.model.schedule
        if self.rounds:
            return schedule.volumes[rounds] * self._factors
        volumes = np.empty((len(rounds), len(self._factors)))
        _combine_phases(
            schedule.compute_phases(rounds[0], np.ptp(rounds) + 1)[rounds - rounds[0]],
            schedule.volumes,
            volumes,
        )
        return volumes * self._factors


@kernel
def _combine_phases(phases: Matrix, levels: Matrix, out: Matrix) -> None:
    mean = levels[0]
    with_cosine = levels[1]
    with_sine = levels[2]
    for row in range(len(out)):
        volumes = out[row]
        cosine = phases[row, 1]
        sine = phases[row, 2]
        for i in range(len(volumes)):
            volumes[i] = max(mean[i] + cosine * with_cosine[i] + sine * with_sine[i], 0.0)


@kernel
def _compute_costs(
    cost_model: LinkCostModel, spread: float, key: int, start: int, loads: Matrix, out: Matrix
) -> None:
    for row in range(len(out)):
        row_loads = loads[row]
        round_key = derive_subkey(key, start + row)
        if spread:
            for edge in range(len(row_loads)):
                row_loads[edge] *= draw_jitter(round_key, edge, spread)
        cost_model.write_costs(row_loads, False, out[row])
