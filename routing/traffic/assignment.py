"""Traffic assignment for one round: link loads and demand latencies, given the routes."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from graphs.jit import Floats, Indices, Ints, Matrix, Struct, kernel, wide
from graphs.jit.vectors import add_array, copy_array, dot, fill_array, sum_of
from routing.traffic.link_costs import LinkCostModel
from routing.traffic.loading import Bottlenecks, Loading

MOST_ITERATIONS = 500
TOLERANCE = 1e-10


class Assignment(Struct):
    """One round's link loads. `cut_off`, `lost` and `dropped` are fractions of the total volume."""

    parts: tuple[Loading, ...]
    curves: LinkCostModel
    alive: Floats  # 0 for an edge that is down, which loses any traffic still routed over it
    offered: Floats  # each edge's load if nothing were dropped
    arriving: Floats  # each edge's load after upstream drops
    passed: Floats  # the fraction of `arriving` that the edge forwards
    latency: Floats
    volume: float
    utilisation: float  # of the busiest edge
    busiest: int
    cut_off: float
    lost: float
    dropped: float
    bottlenecks: Bottlenecks
    limits: Floats
    narrow: Indices

    def __init__(self, parts: Sequence[Loading], curves: LinkCostModel) -> None:
        edge_count = len(curves.delay)
        arrays = {
            name: np.zeros(edge_count)
            for name in ("offered", "arriving", "passed", "latency", "limits")
        }
        super().__init__(parts=parts, curves=curves, alive=np.ones(edge_count), **arrays)
        self.bottlenecks = Bottlenecks(sum(len(part.splits.edge) for part in parts))
        self.narrow = np.zeros(edge_count + 1, np.uint32)

    @kernel(shared=True)
    def set_volumes(self, volumes: Floats) -> None:
        self.volume = sum_of(volumes)
        for part in range(len(self.parts)):
            self.parts[part].select_volumes(volumes)

    @kernel(shared=True)
    def compute_offered_loads(self) -> None:
        for part in range(len(self.parts)):
            self.parts[part].propagate_traffic(self.alive)

    @kernel(shared=True)
    def compute_loads(self) -> bool:
        """After `compute_offered_loads`, compute `arriving`. Return whether any edge drops."""
        curves = self.curves
        offered = self.offered
        volume = self.volume or 1.0
        routed_volume = self._add_up(offered)
        dropping_count = 0
        failed_edge_load = 0.0
        max_utilisation = 0.0
        for edge in range(len(offered)):
            self.narrow[dropping_count] = edge
            dropping_count += self.alive[edge] * curves.compute_drop_share(edge, offered[edge]) > 0
            failed_edge_load += offered[edge] * (1 - self.alive[edge])
            utilisation = self.alive[edge] * offered[edge] / curves.capacity[edge]
            if utilisation > max_utilisation:
                max_utilisation = utilisation
                self.busiest = edge
        self.utilisation = max_utilisation
        self.cut_off = _compute_share(self.volume - routed_volume - failed_edge_load, volume)
        self.lost = _compute_share(failed_edge_load, volume)
        self.dropped = 0.0
        copy_array(self.alive, self.passed)
        copy_array(offered, self.arriving)
        if dropping_count:
            self._apply_drops(self.narrow[:dropping_count])
            for part in range(len(self.parts)):
                self.parts[part].propagate_traffic(self.passed)
            delivered = self._add_up(self.arriving)
            lost = (
                sum_of(self.arriving) - dot(self.arriving, self.alive) if failed_edge_load else 0.0
            )
            self.lost = _compute_share(lost, volume)
            self.dropped = _compute_share(
                routed_volume + failed_edge_load - delivered - lost, volume
            )
        return dropping_count > 0

    @kernel(shared=True)
    def update_latencies(self) -> None:
        """After `compute_loads`, compute each edge's `latency`."""
        for edge in range(len(self.latency)):
            self.latency[edge] = self.curves.compute_latency(edge, self.arriving[edge])

    @kernel(shared=True)
    def compute_demand_costs(self, by_demand: Floats) -> None:
        """After `compute_loads`, write each demand's mean latency to `by_demand`.

        No demand may belong to more than one of `parts`.
        """
        self.update_latencies()
        for part in range(len(self.parts)):
            self.parts[part].write_mean_latencies(self.latency, self.passed, by_demand)

    @kernel(brief=True)
    def record_utilisation(
        self, round_count: int, limit: float, peaks: Floats, rounds_over: Ints
    ) -> None:
        """After `compute_loads`, update each edge's peak utilisation in `peaks`.

        Add `round_count` to `rounds_over` for each edge whose utilisation exceeds `limit`.
        """
        for edge in range(len(peaks)):
            utilisation = self.alive[edge] * self.offered[edge] / self.curves.capacity[edge]
            peaks[edge] = max(peaks[edge], utilisation)
            rounds_over[edge] += round_count * (utilisation > limit * (1 + 1e-9))  # vectorises

    @kernel(inline=True)
    def _add_up(self, loads: Floats) -> float:
        delivered = 0.0
        fill_array(loads, 0.0)
        for part in range(len(self.parts)):
            add_array(loads, self.parts[part].loads)
            delivered += self.parts[part].delivered
        return delivered

    @kernel
    def _apply_drops(self, dropping_edges: Indices) -> None:
        """Solve for the pass rates of `dropping_edges`, which depend on upstream drops."""
        passed = self.passed
        arriving = self.arriving
        for edge in range(len(passed)):
            self.limits[edge] = math.inf if self.alive[edge] else 0.0
        for edge in dropping_edges:
            self.limits[edge] = 0.0
        self.bottlenecks.clear_routes()
        for part in range(len(self.parts)):
            self.parts[part].record_bottlenecks(self.offered, self.limits, self.bottlenecks)
        step_size = 1.0
        previous_error = math.inf
        for iteration in range(MOST_ITERATIONS):
            error = 0.0
            for edge in dropping_edges:
                target = self.curves.compute_pass_rate(edge, arriving[edge])
                error = max(error, abs(target / passed[edge] - 1))
                passed[edge] += step_size * (target - passed[edge])
                arriving[edge] = 0.0
            if error < TOLERANCE:
                return
            # Damp the iteration: full steps oscillate when drops depend on each other.
            if iteration % 4 == 3:
                step_size = max(0.7 * step_size, 0.2) if error > 0.3 * previous_error else step_size
                previous_error = error
            self.bottlenecks.propagate_traffic(passed, arriving)


@kernel(inline=True)
def _compute_share(amount: float, volume: float) -> float:
    """Return `amount / volume`, or 0 if `amount` is within the rounding error of the sums."""
    return amount / volume if amount > 1e-11 * volume else 0.0


LATENCY, DROPPED, CUT_OFF, LOST = range(4)
"""The rows of `sums`. Each is a volume, or for `LATENCY` the delivered volume times its latency."""


class DemandTotals(Struct):
    loading: Loading
    sums: Matrix  # with a column for each of the loading's demands
    latency_sum: float  # over all demands, in the last round
    lost_shares: Floats  # scratch by node

    def __init__(self, loading: Loading) -> None:
        super().__init__(
            loading=loading,
            sums=np.zeros((4, len(loading.demands))),
            lost_shares=np.zeros(len(loading.flow)),
        )

    @kernel
    def add_rounds(self, assignment: Assignment, round_count: int) -> None:
        """Accumulate `round_count` identical rounds, after `assignment.update_latencies`."""
        self.latency_sum = 0.0
        is_lossless = not (assignment.dropped or assignment.cut_off or assignment.lost)
        for k in range(len(self.loading.splits.roots)):
            if is_lossless:
                self._add_lossless(k, assignment.latency, round_count)
            else:
                self._add_lossy(k, assignment, round_count)

    @kernel(inline=True)
    def _add_lossless(self, k: int, latency: Floats, round_count: int) -> None:
        loading = self.loading
        splits = loading.splits
        tail = splits.tail
        head = splits.head
        edge = splits.edge
        share = splits.share
        node_latency = loading.other
        fill_array(node_latency, 0.0)
        for arc in range(wide(splits.start[k]), wide(splits.stop[k])):
            node_latency[tail[arc]] += share[arc] * (node_latency[head[arc]] + latency[edge[arc]])
        origins = loading.origins
        volumes = loading.volumes
        sums = self.sums[LATENCY]
        total = 0.0
        for demand in range(wide(loading.first[k]), wide(loading.first[k + 1])):
            weighted_latency = volumes[demand] * node_latency[origins[demand]]
            sums[demand] += round_count * weighted_latency
            total += weighted_latency
        self.latency_sum += total

    @kernel(inline=True)
    def _add_lossy(self, k: int, assignment: Assignment, round_count: int) -> None:
        loading = self.loading
        loading.propagate_latency(k, assignment.latency, assignment.passed)
        has_failures = assignment.cut_off > 0 or assignment.lost > 0
        if has_failures:
            self._propagate_lost_shares(k, assignment)
        for demand in range(wide(loading.first[k]), wide(loading.first[k + 1])):
            origin = loading.origins[demand]
            volume = round_count * loading.volumes[demand]
            lost_share = self.lost_shares[origin] if has_failures else 0.0
            if np.isnan(lost_share):
                self.sums[CUT_OFF, demand] += volume
                continue
            dropped_share = 1 - loading.flow[origin] - lost_share
            self.sums[DROPPED, demand] += volume * dropped_share if dropped_share > 1e-12 else 0.0
            self.sums[LOST, demand] += volume * lost_share
            self.sums[LATENCY, demand] += volume * loading.other[origin]
            self.latency_sum += loading.volumes[demand] * loading.other[origin]

    @kernel(inline=True)
    def _propagate_lost_shares(self, k: int, assignment: Assignment) -> None:
        """Compute the share of each node's traffic that enters a failed edge; NaN if no route."""
        splits = self.loading.splits
        lost_shares = self.lost_shares
        fill_array(lost_shares, np.nan)
        lost_shares[splits.roots[k]] = 0.0
        for arc in range(wide(splits.start[k]), wide(splits.stop[k])):
            tail = splits.tail[arc]
            edge = splits.edge[arc]
            if np.isnan(lost_shares[tail]):
                lost_shares[tail] = 0.0
            downstream = assignment.passed[edge] * lost_shares[splits.head[arc]]
            lost_shares[tail] += splits.share[arc] * (1 - assignment.alive[edge] + downstream)
