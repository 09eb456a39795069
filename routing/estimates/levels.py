"""Per-link moving averages, and the detection of spikes and persistent level shifts."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from graphs.jit import Floats, kernel
from graphs.jit.vectors import allocate_aligned, as_bits, copy_array, from_bits
from routing.estimates.state import State

QUICK = 0.5
MEDIUM = 0.9
SLOW = 0.995
CHANGE = 0.8
"""The decay factor per round of each moving average."""
ABSURD = 100
"""A first sample is discarded if the second is this many times smaller."""
TINY = 1e-290
"""The lower bound of decayed values: arithmetic on subnormal numbers is many times slower."""
STALEST = 1e-6
RESTART_COUNT = 2.0
"""The sample count assigned to a restarted mean."""


@kernel(inline=True)
def compute_freshness(recency: float) -> float:
    """Return a sample's weight, which decays by about 0.95 per round without a new sample."""
    fifth_power = recency * recency * (recency * recency) * recency
    return fifth_power * fifth_power


class Levels(State):
    """Moving averages of each link's latency, at several time scales.

    Samples are clipped at twice the maximum so far, so a persistent change is soon tracked. For
    `last` and `quick` that is the maximum over all links; for the others, the link's own.
    """

    last: Floats
    quick: Floats
    medium: Floats
    slow: Floats
    change: Floats  # the mean absolute difference between consecutive samples
    count: Floats  # the effective sample count of `slow`
    retired_count: Floats  # the sample count before the last restart of `slow`
    retired_level: Floats  # the mean of those samples
    recency: Floats  # SLOW to the power of the rounds since the link's last sample
    ceiling: Floats
    overall_ceiling: float
    clipped: Floats  # the latest samples, clipped; missing values and timeouts are preserved

    gains: Floats  # scratch

    persistent_fields: ClassVar[tuple[str, ...]] = ("overall_ceiling",)
    persistent_edge_fields = (
        "last",
        "quick",
        "medium",
        "slow",
        "change",
        "count",
        "retired_count",
        "retired_level",
        "recency",
        "ceiling",
    )

    def __init__(self, n_edges: int, **fields: Any) -> None:
        zeros = {
            name: allocate_aligned(n_edges)
            for name in (*self.persistent_edge_fields, "clipped", "gains")
        }
        super().__init__(**zeros, **fields)

    @kernel(inline=True)
    def clip_samples(self, start: int, samples: Floats, is_steady: bool) -> None:
        """Write `clipped` for the edges from `start` on.

        `is_steady` asserts that every link has a sample in this round and in the last two. As a
        constant, it lets the compiler eliminate most of the work here and in `update_levels`.
        """
        stop = start + len(samples)
        overall_limit = 2 * self.overall_ceiling or np.inf
        last = self.last[start:stop]
        count = self.count[start:stop]
        ceiling = self.ceiling[start:stop]
        clipped = self.clipped[start:stop]
        for i in range(0 if is_steady else len(samples)):
            is_discarded = (count[i] == 1) & (ABSURD * samples[i] < last[i])
            count[i], ceiling[i] = count[i] * (not is_discarded), ceiling[i] * (not is_discarded)
        for i in range(len(samples)):
            sample, link_ceiling = samples[i] + 0.0, ceiling[i]  # adding 0 drops the sign of -0
            is_measured = is_steady | (sample < np.inf)
            has_history = is_steady | (count[i] > 0)
            bounded = min(
                sample,
                2 * link_ceiling
                if link_ceiling > 0
                else overall_limit
                if has_history
                else ABSURD * overall_limit,
            )
            clipped[i], ceiling[i] = (
                bounded if is_measured else sample,
                max(link_ceiling, bounded if is_measured else 0.0),
            )

    @kernel(inline=True, fuse=True)
    def update_levels(self, start: int, samples: Floats, is_steady: bool) -> None:
        """Update the levels of sampled edges and age the others. Call after `clip_samples`."""
        stop = start + len(samples)
        overall_limit = 2 * self.overall_ceiling or np.inf
        last = self.last[start:stop]
        quick = self.quick[start:stop]
        change = self.change[start:stop]
        medium = self.medium[start:stop]
        slow = self.slow[start:stop]
        count = self.count[start:stop]
        recency = self.recency[start:stop]
        gains = self.gains[start:stop]
        ceiling = self.ceiling[start:stop]
        # Several short loops, as the compiler will not vectorise one that writes so many arrays.
        for i in range(len(samples)):
            is_measured = is_steady | (samples[i] < np.inf)
            edge_recency = 1.0 if is_steady else recency[i]
            previous = count[i]
            weight = previous * SLOW * edge_recency + 1
            count[i] = weight if is_measured else previous
            gains[i] = is_measured / weight
        for i in range(len(samples)):
            gain = gains[i]
            edge_recency = 1.0 if is_steady else recency[i]
            link_clipped = min(samples[i], ceiling[i])
            is_measured = is_steady | (gain > 0)
            decay = compute_freshness(edge_recency) * compute_freshness(edge_recency)
            link_clipped = link_clipped if is_measured else 0.0
            rate = max(1 - MEDIUM * decay, gain) * is_measured
            slow[i] = max(slow[i] + gain * (link_clipped - slow[i]), TINY)
            medium[i] = max(medium[i] + rate * (link_clipped - medium[i]), TINY)
        for i in range(len(samples)):
            gain = gains[i]
            previous = last[i]
            link_clipped = min(samples[i], ceiling[i])
            edge_recency = 1.0 if is_steady else recency[i]
            is_measured = is_steady | (gain > 0)
            decay = compute_freshness(edge_recency) * compute_freshness(edge_recency)
            overall_clipped = max(min(samples[i], max(overall_limit, 2 * previous)), link_clipped)
            overall_clipped = last[i] = overall_clipped if is_measured else previous
            rate = max(1 - QUICK * decay * decay, gain) * is_measured
            quick[i] = max(quick[i] + rate * (overall_clipped - quick[i]), TINY)
            # Reuse `gains` for the absolute step, which is 0 for a first sample.
            gains[i] = abs(overall_clipped - previous) * (gain < 1)
        for i in range(len(samples)):
            step = gains[i]
            previous = change[i]
            limit = 2 * ceiling[i]
            is_measured = is_steady | (samples[i] < np.inf)
            rate = max(1 - CHANGE, 0.0 if is_steady else 1 / max(count[i], 1.0)) * is_measured
            change[i] = max(previous + rate * (min(step, limit) - previous), TINY)
        for i in range(0 if is_steady else len(samples)):
            aged = max(SLOW * recency[i], STALEST)
            recency[i] = 1.0 if samples[i] < np.inf else aged

    @kernel(inline=True)
    def restart_recent_means(self, edge: int, sample: float) -> None:
        level = max(sample, TINY)
        self.last[edge] = level
        self.quick[edge] = level
        self.medium[edge] = level
        self.ceiling[edge] = max(self.ceiling[edge], level)

    @kernel(inline=True)
    def restart_slow_mean(self, edge: int, noise: float) -> None:
        """Restart `slow` at `last`. Call after `restart_recent_means`.

        The step to the new level is not counted as jitter.
        """
        slow = self.slow[edge]
        self.retired_level[edge] = slow + self.get_retired_share(edge) * (
            self.retired_level[edge] - slow
        )
        self.retired_count[edge] = self.get_total_count(edge)
        self.slow[edge] = self.last[edge]
        self.change[edge] = min(self.change[edge], noise)
        self.count[edge] = RESTART_COUNT

    @kernel(inline=True)
    def get_total_count(self, edge: int) -> float:
        """Return the value that `count` would have without restarts."""
        return min(self.count[edge] + self.retired_count[edge], 1 / (1 - SLOW))

    @kernel(inline=True)
    def get_retired_share(self, edge: int) -> float:
        """Return the weight in `slow` that the samples before the last restart would have."""
        return max(1 - self.count[edge] / (self.get_total_count(edge) + TINY), 0.0)


BAND_NOISE = 5.0
MIN_BAND_SHARE = 0.15
"""An *outlier*'s error is at least `BAND_NOISE` mean absolute errors and this forecast share."""
NOISE_RATE = 0.05

CUSUM_SLACK = 0.2
"""Subtracted from each error, which is clipped to 1 band: an outlier adds 0.8 to the CUSUM."""
ONE_OUTLIER = 0.79
TWO_OUTLIERS = 1.59
THREE_OUTLIERS = 2.3
SIX_OUTLIERS = 4.7

SPIKE_DECAY = 0.99
SPIKE_WINDOW = 100.0
FREE_SPIKES = 3.5
MAX_SPIKE_RATE = 0.02
"""More frequent spikes are part of a link's mean latency, and are not filtered."""
MIN_RECENCY = 0.97
"""Reached after about six rounds without a sample, when any sample is better than the forecast."""

BREAK_EVEN_PERSISTENCE = 0.2
"""If more than this share of spikes persist for a second sample, following the first is better."""
BURSTY_SCORE = 2.5
MAX_BURST_SCORE = 20.0
SPIKY_SCORE = -0.5
MIN_BURST_SCORE = -2.0
"""Where isolated spikes are common, two consecutive ones are still likely to be chance."""

MAX_SPREAD = 30.0
"""Values above this multiple of the geometric mean are excluded from shared statistics."""


class AnomalyDetector(State):
    """A two-sided CUSUM (Crosier, 1986) of each link's clipped forecast errors.

    The first outlier of a run is replaced by the forecast. Depending on `burst_score`, the second
    is replaced too, or neither is.
    """

    noise: Floats  # the moving average of the absolute errors, each clipped to the band
    cusum: Floats
    spike_counts: Floats  # exponentially decayed
    spike_thresholds: Floats  # after an upward spike, the upper limit of the band; else inf
    burst_score: float  # rises when spikes persist, and falls when they do not
    round_score: float  # this round's contribution to `burst_score`
    filtered: Floats  # the latest samples, with spikes replaced by the forecast
    errors: Floats  # scratch, in units of the band

    persistent_fields = ("burst_score", "round_score")
    persistent_edge_fields = ("noise", "cusum", "spike_counts", "spike_thresholds")

    def __init__(self, edge_count: int) -> None:
        names = (*self.persistent_edge_fields, "filtered", "errors")
        super().__init__(**{name: allocate_aligned(edge_count) for name in names})
        self.spike_thresholds[:] = np.inf

    @kernel(inline=True)
    def is_bursty(self) -> bool:
        return self.burst_score >= BURSTY_SCORE

    @kernel(inline=True)
    def get_band(self, edge: int, forecast: float) -> float:
        return _compute_band(self.noise[edge], forecast)

    @kernel(inline=True, fuse=True)
    def filter_samples(
        self, start: int, samples: Floats, forecasts: Floats, levels: Levels, may_filter: bool
    ) -> bool:
        """Write `filtered` for the edges from `start` on. Returns whether any has shifted.

        The loops over all edges have no branches, so that they vectorise.
        """
        stop = start + len(samples)
        counts = levels.count[start:stop]
        noise = self.noise[start:stop]
        cusum = self.cusum[start:stop]
        errors = self.errors[start:stop]
        unusual_count = 0
        for i in range(len(samples)):
            is_known = (samples[i] < np.inf) & (counts[i] > 0)
            band = _compute_band(noise[i], forecasts[i])
            error = min(max(samples[i] - forecasts[i], -band), band) if is_known else 0.0
            rate = max(NOISE_RATE, 1 / (counts[i] + 1)) if is_known else 0.0
            noise[i] += rate * (abs(error) - noise[i]) + TINY
            errors[i] = error / band
            unusual_count += _is_unusual(errors[i], cusum[i])

        copy_array(samples, self.filtered[start:stop])
        if unusual_count:
            for i in range(len(samples)):
                if _is_unusual(errors[i], cusum[i]) and samples[i] < np.inf:
                    self._filter_outlier(start + i, samples[i], forecasts[i], levels, may_filter)

        spike_counts = self.spike_counts[start:stop]
        shift_count = 0
        for i in range(len(samples)):
            is_measured = samples[i] < np.inf
            spike_counts[i] = spike_counts[i] * (SPIKE_DECAY if is_measured else 1.0) + TINY
            total = cusum[i] + errors[i]
            slack = CUSUM_SLACK if is_measured else 0.0
            cusum[i] = total - min(max(total, -slack), slack)
            shift_count += abs(cusum[i]) > THREE_OUTLIERS
        return shift_count > 0

    @kernel(inline=True)
    def _filter_outlier(
        self, edge: int, sample: float, forecast: float, levels: Levels, may_filter: bool
    ) -> None:
        if self.spike_thresholds[edge] < np.inf:
            has_lasted = sample > self.spike_thresholds[edge]
            self.round_score += has_lasted - BREAK_EVEN_PERSISTENCE
            self.spike_thresholds[edge] = np.inf
        direction = self.errors[edge]
        if abs(direction) < 1:
            return

        run = self.cusum[edge] * direction
        if run < 0:
            self.cusum[edge] = 0.0
        if run < ONE_OUTLIER:
            self.spike_counts[edge] += 1
            if direction > 0:
                self.spike_thresholds[edge] = forecast + self.get_band(edge, forecast)
        if not may_filter:
            return
        if levels.count[edge] == 1 and sample < forecast / 2:  # the first sample was a spike
            self.cusum[edge] = -SIX_OUTLIERS

        confirmation = TWO_OUTLIERS if self.burst_score < SPIKY_SCORE else ONE_OUTLIER
        is_fresh = levels.recency[edge] > MIN_RECENCY
        if is_fresh and self.is_rare_outlier(edge, levels.count[edge]):
            if run < confirmation:
                self.filtered[edge] = forecast
            else:
                self.cusum[edge] = direction * THREE_OUTLIERS

    @kernel(inline=True)
    def is_unconfirmed(self, edge: int) -> bool:
        """Return whether more samples are needed to distinguish a spike from a shift."""
        return abs(self.cusum[edge]) > ONE_OUTLIER and not self.is_bursty()

    @kernel(inline=True)
    def is_rare_outlier(self, edge: int, sample_count: float) -> bool:
        """Return whether the edge's latest sample is an outlier too rare to be representative."""
        is_outlier = abs(self.errors[edge]) == 1 and not self.is_bursty()
        max_count = FREE_SPIKES + MAX_SPIKE_RATE * min(sample_count, SPIKE_WINDOW)
        return is_outlier and self.spike_counts[edge] < max_count

    @kernel(inline=True)
    def has_shifted(self, edge: int) -> bool:
        return abs(self.cusum[edge]) > THREE_OUTLIERS

    @kernel(inline=True)
    def confirm_shift(self, edge: int) -> bool:
        """Return whether the shift outlasts a burst, and if so reset the edge's CUSUM."""
        is_lasting = not self.is_bursty() or abs(self.cusum[edge]) > SIX_OUTLIERS
        if is_lasting:
            self.cusum[edge] = 0.0
        return is_lasting

    @kernel(inline=True)
    def close_round(self) -> None:
        """Add `round_score` to `burst_score`, clipped to [-1, 1].

        A round counts once, because one event at a node affects all its links.
        """
        score = self.burst_score + min(max(self.round_score, -1.0), 1.0)
        self.burst_score = min(max(score, MIN_BURST_SCORE), MAX_BURST_SCORE)
        self.round_score = 0.0


@kernel(inline=True)
def _is_unusual(error: float, cusum: float) -> bool:
    """Return whether the sample is an outlier or may follow an upward outlier."""
    return (abs(error) == 1) | (cusum > ONE_OUTLIER)


@kernel(inline=True)
def _compute_band(noise: float, forecast: float) -> float:
    return max(BAND_NOISE * noise, MIN_BAND_SHARE * forecast) + TINY


@kernel
def compute_outlier_threshold(values: Floats) -> float:
    """Return `MAX_SPREAD` times the approximate geometric mean of the positive finite `values`.

    Returns inf if there are none. A float's bit pattern is nearly linear in its logarithm.
    """
    total = 0
    count = 0
    for index in range(len(values)):
        is_counted = (values[index] > 1e-200) & (values[index] < np.inf)
        total += as_bits(values[index]) >> 32 if is_counted else 0
        count += is_counted
    if count == 0:
        return np.inf
    return MAX_SPREAD * from_bits(total // count << 32)
