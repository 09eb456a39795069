"""A forecast that is updated one probe at a time, on a single time axis."""

from __future__ import annotations

import math

import numpy as np

from graphs.jit import Flags, Floats, Indices, Ints, Matrix, kernel
from graphs.jit.vectors import copy_array, exp
from graphs.network import Network
from routing.estimates.forecast import Forecast
from routing.estimates.levels import SLOW, STALEST
from routing.estimates.outages import Outages
from routing.estimates.state import State

MAX_LATENESS = 60.0
"""In rounds, each at least a second long. Probes are rarely delayed by more."""
STEP_PROBES = 2
SMALL_STEP_PROBES = 5
"""Consecutive late probes that imply a link's clock stepped back, by a large or a small step."""
REPAIR_STEP_PROBES = 16
"""The same for a down link, whose late replies are more likely a backlog from before the outage."""
MAX_SILENT_SWEEPS = 3
"""After this many sweeps without a probe of a local link, remote links advance the clock."""


class ProbeClock(State):
    """`now` follows the source's clock. Another node's timestamps only order its links' probes."""

    now: float
    silent_sweeps: int
    is_local: Flags  # by edge: whether it leaves the source
    timestamps: Floats  # of each edge's latest probe, by that edge's own clock
    received_at: Floats  # the value of `now` when that probe arrived
    late_counts: Ints  # the number of late probes since then
    first_seen_at: Floats  # the value of `now` at the end of the edge's first sweep

    persistent_fields = ("now", "silent_sweeps")
    persistent_edge_fields = ("timestamps", "received_at", "first_seen_at", "late_counts")

    def __init__(self, is_local: Flags) -> None:
        edge_count = len(is_local)
        super().__init__(
            now=-np.inf,
            silent_sweeps=MAX_SILENT_SWEEPS,
            is_local=is_local,
            timestamps=np.full(edge_count, -np.inf),
            received_at=np.full(edge_count, -np.inf),
            first_seen_at=np.full(edge_count, np.inf),
            late_counts=np.zeros(edge_count, int),
        )

    @kernel(inline=True)
    def count_late_probe(self, edge: int, at: float, is_repair: bool, round_seconds: float) -> bool:
        """Count a probe older than the edge's latest, and return whether its clock stepped back."""
        self.late_counts[edge] += 1
        if is_repair:
            return self.late_counts[edge] >= REPAIR_STEP_PROBES
        is_far = self.timestamps[edge] - at > MAX_LATENESS * round_seconds
        return self.late_counts[edge] >= (STEP_PROBES if is_far else SMALL_STEP_PROBES)

    @kernel(inline=True)
    def advance_time(self, edge: int, at: float, is_own_time: bool, round_seconds: float) -> None:
        """Record the edge's latest timestamp `at`. `is_own_time` means that the router set it."""
        elapsed = at - self.timestamps[edge]
        if is_own_time or self.is_local[edge]:
            has_stepped = elapsed < 0 or at < self.now - MAX_LATENESS * round_seconds
            if at > self.now or has_stepped:
                self.now = at
            self.silent_sweeps = 0
        elif self.now == -np.inf:
            self.now = at
        elif self.silent_sweeps >= MAX_SILENT_SWEEPS and elapsed < np.inf:
            self.now = max(self.now, min(self.received_at[edge], self.now) + elapsed)
        self.timestamps[edge] = at
        self.received_at[edge] = self.now
        self.late_counts[edge] = 0

    @kernel(inline=True)
    def close_sweep(self) -> None:
        self.silent_sweeps += 1
        for edge in range(len(self.received_at)):
            self.received_at[edge] = min(self.received_at[edge], self.now)
            self.first_seen_at[edge] = min(self.first_seen_at[edge], self.now)


SHORTEST_ROUND = 1.0
"""In seconds. This bounds the rate at which samples age, however frequent the probes are."""
SHORTEST_SWEEP = 16
"""A repeated probe closes a sweep only if the sweep has a probe per this many links.

Closing a sweep visits every link.
"""
DOWN_AFTER = 3
"""The number of consecutive timeouts after which a link is down."""
SUSPECT_PATH_TIMEOUTS = 2.5
MAX_PATH_TIMEOUTS = 5.0
PATH_TIMEOUT_DECAY = 0.99
"""Three consecutive path timeouts make the links suspect, for up to 70 sweeps after the last."""
CHANCE_OUTAGES = 4.5
"""A link with 1% probe loss rarely has more outages in its window of 200 probes."""
SILENT_INTERVALS = 10
MIN_SILENT_SECONDS = 600.0
"""A probed link is silent after `SILENT_INTERVALS` mean intervals, this time, and two sweeps."""


class StreamForecast(Forecast):
    """A forecast in which a link's levels are updated by its own samples and age with the clock.

    Shared statistics are updated after each *sweep*, which ends when all links have been probed or
    one is probed again. No state depends on when the forecast is read.
    """

    clock: ProbeClock
    failures: Outages  # its backoffs are counted in sweeps
    timeout_counts: Ints  # consecutive, up to the latest probe
    path_timeouts: (
        Floats  # decayed count of timeouts of paths through the edge since its last reply
    )
    is_probed: Flags  # the latest sample is a direct probe, not a share of a path's total
    is_silent: Flags
    answered_at: Floats
    repaired_at: Floats  # by the edge's own clock
    spacing: Floats  # the mean interval between a link's replies
    probe_number: Ints  # by edge: the value of `probes` after its latest probe, or 0 for none
    round_seconds: float  # the links' mean spacing
    probes: int
    sweep_start: int  # the probe count at the start of this sweep
    sweep_time: float
    sweep_length: int  # the probe count of the last sweep
    nodes_before: Matrix  # `at_nodes` at the start of this sweep, as its forecasts would use
    samples: Floats  # scratch by edge
    own_forecasts: Floats  # scratch by edge

    persistent_fields = (
        *Forecast.persistent_fields, "clock", "failures", "round_seconds", "probes", "sweep_start",
        "sweep_time", "sweep_length", "at_nodes", "nodes_before", "max_shared_level",
    )  # fmt: skip
    persistent_edge_fields = (
        *Forecast.persistent_edge_fields, "timeout_counts", "is_probed", "is_silent", "answered_at",
        "repaired_at", "spacing", "probe_number", "path_timeouts",
    )  # fmt: skip

    def __init__(self, network: Network, source: int) -> None:
        edge_count = network.n_edges
        super().__init__(
            network,
            clock=ProbeClock(network.tails == source),
            failures=Outages(edge_count),
            repaired_at=np.full(edge_count, -np.inf),
            round_seconds=SHORTEST_ROUND,
            sweep_length=edge_count,
        )
        self.timeout_counts, self.probe_number = np.zeros((2, edge_count), int)
        self.is_probed, self.is_silent = np.zeros((2, edge_count), bool)
        self.answered_at, self.spacing, self.samples, self.own_forecasts = np.zeros((4, edge_count))
        self.path_timeouts = np.zeros(edge_count)
        self.nodes_before = self.at_nodes.copy()

    def refresh_derived(self) -> None:
        self.update_forecast()

    @kernel(shared=True)
    def update_forecast(self) -> None:
        """Refit the prior if any sample is stale or missing, and write `latency`."""
        if self.incomplete:
            self.fit_prior()
        self.predict_latency()

    @kernel(inline=True)
    def estimate_timeout_risk(self, edge: int) -> float:
        """Return `get_loss_rate`, shrunk towards 0 where it is not statistically significant."""
        significance = 1 - (CHANCE_OUTAGES / max(self.outages[edge], CHANCE_OUTAGES)) ** 2
        return significance * self.get_loss_rate(edge)

    @kernel(inline=True)
    def get_loss_rate(self, edge: int) -> float:
        outages = self.outages[edge]
        return outages / (outages + self.levels.get_total_count(edge) + 1)

    @kernel(shared=True, brief=True)
    def record_probe(self, edge: int, sample: float, at: float, is_own_time: bool) -> None:
        """Record one probe. One older than the link's latest updates only long-run statistics."""
        self.samples[edge] = sample
        self.probes += 1
        self.probe_number[edge] = self.probes
        self.is_probed[edge] = True
        self.is_silent[edge] = False
        is_late = at < self.clock.timestamps[edge] and not is_own_time
        if is_late and not self._belongs_to_last_outage(edge, sample, at):
            is_repair = sample < np.inf and self.failures.reported[edge]
            is_late = not self.clock.count_late_probe(edge, at, is_repair, self.round_seconds)
        if not is_late:
            self.clock.advance_time(edge, at, is_own_time, self.round_seconds)
        if sample == np.inf:
            self._take_timeout(edge, at, is_late)
        else:
            self._take_answer(edge, at, is_late)

    @kernel(shared=True)
    def take_path_timeout(self, edges: Indices) -> None:
        """Count a path's timeout as an outage on each of `edges` that is not already suspect."""
        self.probes += 1
        self.any_outages = True
        for edge in edges:
            self.outages[edge] += self.path_timeouts[edge] < SUSPECT_PATH_TIMEOUTS
            self.path_timeouts[edge] = min(self.path_timeouts[edge] + 1, MAX_PATH_TIMEOUTS)

    @kernel(inline=True)
    def _belongs_to_last_outage(self, edge: int, sample: float, at: float) -> bool:
        """Return whether the probe is a timeout that was in flight when the link was repaired."""
        time_to_repair = self.repaired_at[edge] - at
        return sample == np.inf and 0 < time_to_repair < MAX_LATENESS * self.round_seconds

    @kernel(inline=True)
    def _take_timeout(self, edge: int, at: float, is_late: bool) -> None:
        is_new_outage = self.timeout_counts[edge] == 0
        if is_new_outage and not (is_late and at < self.repaired_at[edge]):
            self.outages[edge] += 1
            self.any_outages = True
        if not is_late:
            self.timeout_counts[edge] += 1
            if self.timeout_counts[edge] >= DOWN_AFTER:
                self.failures.report_one(edge, np.inf)

    @kernel(inline=True)
    def _take_answer(self, edge: int, at: float, is_late: bool) -> None:
        levels = self.levels
        samples = self.samples[edge : edge + 1]
        if not is_late:
            if self.timeout_counts[edge]:
                self.repaired_at[edge] = at
            self.timeout_counts[edge] = 0
            self.path_timeouts[edge] = 0.0
            self.failures.report_one(edge, samples[0])
        if self.is_mesh:
            self.add_to_nodes(edge, -1.0)
        self.outages[edge] *= SLOW
        levels.clip_samples(edge, samples, False)
        if is_late and levels.count[edge] > 0:
            # A late sample cannot be confirmed, so its error is clipped to the link's noise band.
            band = self.anomalies.get_band(edge, levels.slow[edge])
            error = min(max(samples[0] - levels.slow[edge], -band), band)
            levels.count[edge] += 1
            levels.slow[edge] += error / levels.count[edge]
        else:
            self._advance_edge(edge)
        if self.is_mesh:
            self.add_to_nodes(edge, 1.0)

    @kernel(inline=True)
    def _advance_edge(self, edge: int) -> None:
        levels = self.levels
        elapsed = max(self.clock.now - self.answered_at[edge], 0.0)
        if levels.count[edge] > 0:
            # Bound the interval, so that one long gap does not dominate the mean spacing.
            bounded_interval = min(elapsed, 3 * max(self.spacing[edge], self.round_seconds))
            spacing = self.spacing[edge]
            self.spacing[edge] = (
                spacing + 0.2 * (bounded_interval - spacing) if spacing else elapsed
            )
            levels.recency[edge] = self._compute_recency(elapsed)
        self.own_forecasts[edge] = self.predict_one(edge, self.nodes_before)
        samples = self.samples[edge : edge + 1]
        filtered = self.anomalies.filtered[edge : edge + 1]
        self.anomalies.filter_samples(
            edge, samples, self.own_forecasts[edge : edge + 1], levels, True
        )
        if (self.probes + self.rounds) % self.get_sampling_stride(len(self.latency)) == 0:
            self.fit_one(edge, samples[0], self.nodes_before)
            self.regression.solve_if_due()
        levels.update_levels(edge, filtered, False)
        self.follow_shift(edge, samples[0])
        self.answered_at[edge] = self.clock.now

    @kernel(inline=True)
    def _compute_recency(self, elapsed: float) -> float:
        return max(exp(math.log(SLOW) * max(elapsed / self.round_seconds - 1, 0.0)), STALEST)

    @kernel(inline=True)
    def starts_sweep(self, edge: int) -> bool:
        is_long_enough = SHORTEST_SWEEP * (self.probes - self.sweep_start) >= len(self.latency)
        return is_long_enough and self.probe_number[edge] > self.sweep_start

    @kernel(inline=True)
    def get_remaining_sweep(self) -> float:
        """Return the remaining fraction of the current sweep, estimated from `sweep_length`."""
        probe_count = self.probes - self.sweep_start
        return 1 - probe_count / self.sweep_length if 0 < probe_count < self.sweep_length else 0.0

    @kernel(inline=True)
    def ends_sweep(self) -> bool:
        is_overdue = (
            abs(self.clock.now - self.sweep_time) > 4 * self.round_seconds and self.rounds > 1
        )
        return is_overdue or self.probes - self.sweep_start >= len(self.latency)

    @kernel(shared=True)
    def close_sweep(self) -> None:
        self.clock.close_sweep()
        self.anomalies.close_round()
        now = self.clock.now
        levels = self.levels
        total_spacing = 0.0
        spacing_count = 0
        is_complete = True
        for edge in range(len(self.latency)):
            total_spacing += self.spacing[edge]
            spacing_count += self.spacing[edge] > 0
        self.round_seconds = max(total_spacing / max(spacing_count, 1), SHORTEST_ROUND)
        for edge in range(len(self.latency)):
            self.answered_at[edge] = min(self.answered_at[edge], now)
            recency = (
                self._compute_recency(now - self.answered_at[edge]) if levels.count[edge] else 0.0
            )
            is_unprobed = self.probe_number[edge] <= self.sweep_start
            if is_unprobed and self.outages[edge]:
                # Decay by at most one round, so that a clock jump does not erase the count.
                decay = recency / levels.recency[edge] if recency else SLOW
                self.outages[edge] *= min(max(decay, SLOW), 1.0)
            decayed = PATH_TIMEOUT_DECAY * self.path_timeouts[edge]
            self.path_timeouts[edge] = decayed if decayed > 0.1 else 0.0
            self.is_silent[edge] = is_unprobed and self._has_fallen_silent(edge)
            levels.recency[edge] = recency
            is_complete &= recency == 1
            self.failures.waited[edge] += is_unprobed
        self.sweep_length = self.probes - self.sweep_start
        self.incomplete = not is_complete
        self.sweep_start = self.probes
        self.sweep_time = now
        self.rounds += 1
        self.update_shared_statistics()
        for node in range(len(self.at_nodes)):
            copy_array(self.at_nodes[node], self.nodes_before[node])

    @kernel(inline=True)
    def _has_fallen_silent(self, edge: int) -> bool:
        interval = max(self.spacing[edge], self.round_seconds)
        max_age = max(SILENT_INTERVALS * interval, MIN_SILENT_SECONDS)
        has_missed_last_sweep = self.probe_number[edge] <= self.sweep_start - self.sweep_length
        is_old = self.clock.now - self.clock.received_at[edge] > max_age
        return self.is_probed[edge] and has_missed_last_sweep and is_old
