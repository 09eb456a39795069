"""A round as steady flows, with a queueing formula for each link."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from graphs.jit import Floats
from routing.concurrency import ForEach
from routing.load.instruments import LinkCounters, Noise, RoundOutcome, divide_or_nan
from routing.load.result import DemandResults
from routing.traffic.assignment import Assignment, DemandTotals
from routing.traffic.model import Conditions


class FlowEngine:
    """The fluid engine. `assignment` must already hold the loads of the round's routes."""

    has_memory = False
    """Whether a round depends on the earlier ones, even if its routes and demands do not."""
    packet_counts = None

    def __init__(
        self,
        assignment: Assignment,
        demand_count: int,
        for_each: ForEach,
        report_progress: Callable[[float], None],
    ) -> None:
        self.report_progress = report_progress
        self.assignment = assignment
        self.demand_count = demand_count
        self.for_each = for_each
        self.totals = [DemandTotals(part) for part in assignment.parts]

    def run_rounds(
        self, first_round: int, round_count: int, conditions: Conditions
    ) -> RoundOutcome:
        """Run `round_count` identical rounds, and return the outcome of one."""
        assignment = self.assignment
        assignment.update_latencies()
        self.for_each(
            lambda part: self.totals[part].add_rounds(assignment, round_count), len(self.totals)
        )
        self.report_progress(round_count)
        latency_sum = sum(totals.latency_sum for totals in self.totals)
        delivered = sum(part.delivered for part in assignment.parts)
        latency = latency_sum / delivered if delivered else np.nan
        return RoundOutcome(latency, assignment.dropped, assignment.cut_off, assignment.lost)

    def measure_costs(self, marginal: bool, noise: Noise) -> Floats:
        """Return each link's latency plus its charge for drops, with `noise` on its load."""
        assignment = self.assignment
        if not (marginal or noise.spread or assignment.dropped):
            return assignment.latency.copy()
        costs = np.empty(len(assignment.arriving))
        assignment.curves.write_costs(noise.add_noise(assignment.arriving), marginal, costs)
        return costs

    def measure_counters(self, noise: Noise) -> LinkCounters:
        assignment = self.assignment
        loads = noise.add_noise(assignment.arriving)
        delays = assignment.latency.copy()
        dropped = 1 - assignment.passed
        if noise.spread:
            assignment.curves.write_latencies_and_drops(loads, delays, dropped)
        return LinkCounters(delays, loads * (1 - dropped) / assignment.curves.capacity, dropped)

    def get_carried_loads(self) -> Floats:
        return self.assignment.arriving * self.assignment.passed

    def collect_demand_results(self, offered: Floats) -> DemandResults:
        """Return per-demand results. `offered` is each one's volume, summed over the rounds."""
        sums = np.zeros((4, self.demand_count))
        for part, totals in zip(self.assignment.parts, self.totals, strict=True):
            sums[:, part.demands] += totals.sums
        latency_sums, dropped, cut_off, lost = sums
        delivered = offered - dropped - cut_off - lost
        return DemandResults(
            mean_latency=divide_or_nan(
                latency_sums, np.where(delivered > 1e-11 * offered, delivered, 0)
            ),
            dropped=divide_or_nan(dropped, offered),
            cut_off=divide_or_nan(cut_off, offered),
            lost=divide_or_nan(lost, offered),
        )
