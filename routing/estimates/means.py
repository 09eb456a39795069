"""Means and confidence bounds, for policies that measure only a few edges in a round."""

from __future__ import annotations

import math
from typing import ClassVar, Self

import numpy as np

from graphs.jit import Floats, Indices, Ints, kernel
from graphs.network import Network
from routing.estimates.prior import Prior
from routing.estimates.state import State

OUTLIER = 5
"""Samples are clipped at this multiple of the maximum so far, or one outlier would persist."""


class LinkMeans(State):
    """Each edge's sample mean and sum of squared deviations."""

    samples: Floats
    means: Floats
    deviations: Floats  # the sum of squared deviations from the mean
    all_samples: int
    overall_mean: float
    largest: float
    prior: Prior
    filled: Floats  # the latest losses, clipped, with missing values imputed

    persistent_fields: ClassVar[tuple[str, ...]] = ("all_samples", "overall_mean", "largest")
    persistent_edge_fields: ClassVar[tuple[str, ...]] = ("samples", "means", "deviations")

    def __init__(self, network: Network) -> None:
        zeros = {
            name: np.zeros(network.n_edges) for name in (*self.persistent_edge_fields, "filled")
        }
        super().__init__(prior=Prior(network), **zeros)

    def refresh_derived(self) -> None:
        self.prior.fit_levels(self.means, self.samples)

    @kernel(shared=True)
    def record_losses(self, edges: Indices, losses: Floats) -> None:
        """Update the statistics of `edges` from `losses`, which is indexed by edge."""
        ceiling = OUTLIER * self.largest if self.largest > 0 else math.inf
        for edge in edges:
            if losses[edge] < math.inf:
                loss = self.filled[edge] = min(losses[edge], ceiling)
                self.samples[edge] += 1
                deviation = loss - self.means[edge]
                self.means[edge] += deviation / self.samples[edge]
                self.deviations[edge] += deviation * (loss - self.means[edge])
                self.all_samples += 1
                self.overall_mean += (loss - self.overall_mean) / self.all_samples
                self.largest = max(self.largest, loss)
        self.prior.fit_levels(self.means, self.samples)
        for edge in edges:
            if not losses[edge] < math.inf:
                self.filled[edge] = self.get_expected_loss(edge)

    @kernel(inline=True)
    def get_expected_loss(self, edge: int) -> float:
        if self.samples[edge] or not self.all_samples:
            return self.means[edge]
        return self.prior.estimate_delay(edge)


class WeightedTotals(LinkMeans):
    """Totals in which a sample is weighted to cover the rounds in which its edge was not played."""

    weights: Floats

    persistent_edge_fields = (*LinkMeans.persistent_edge_fields, "weights")

    def inherit_state(self, old: Self, old_edges: Ints) -> None:
        """Give each new edge the minimum weight of the sampled edges, so that it is explored."""
        super().inherit_state(old, old_edges)
        sampled_weights = self.weights[self.samples > 0]
        self.weights[old_edges < 0] = sampled_weights.min() if len(sampled_weights) else 0.0


DECAY = 0.999
STATIONARY_ERROR_RATIO = 1.02
"""Latencies count as stationary until the means' squared error is this times the forecast's."""
PRIOR_SAMPLES = 4.0
"""The weight, in samples, of the pooled variance in each link's variance estimate."""
FIRST_EPOCH = 2048
"""Before this round, exploring costs more than it saves. Each epoch is twice the previous one."""
BUDGET = 3.0
"""An epoch's exploration budget, in mean round losses per square root of the epoch's length."""


class ConfidenceBounds(State):
    """Lower confidence bounds on each link's mean latency.

    A forecast discounts old samples, so it cannot separate close means, and it never retries an
    overestimated link.

    While the latencies are stationary, the shortest path under these bounds is CombUCB1's (Kveton
    et al., 2015), with measured variances. Its regret is logarithmic. Latencies that react to
    the route can look stationary, so each epoch's exploration also has a budget.
    """

    counts: Floats
    means: Floats
    squared_deviations: Floats
    mean_error: float  # decayed sums of squared errors
    forecast_error: float
    squared_means: float  # the same sum of the squared means, for the pooled relative variance
    usual_loss: float  # the moving average of the route's loss, over rounds without exploration
    budget: float  # the remaining exploration budget of this epoch
    rounds: int

    persistent_fields = (
        "mean_error",
        "forecast_error",
        "squared_means",
        "usual_loss",
        "budget",
        "rounds",
    )
    persistent_edge_fields = ("counts", "means", "squared_deviations")

    def __init__(self, edge_count: int) -> None:
        super().__init__(**{name: np.zeros(edge_count) for name in self.persistent_edge_fields})

    @kernel(shared=True)
    def record_samples(self, samples: Floats, forecasts: Floats) -> None:
        was_exploring = self.is_exploring()
        route_loss = 0.0
        self.rounds += 1
        self.mean_error *= DECAY
        self.forecast_error *= DECAY
        self.squared_means *= DECAY
        for edge in range(len(samples)):
            if not samples[edge] < np.inf:
                continue
            route_loss += samples[edge]
            deviation = samples[edge] - self.means[edge]
            if self.counts[edge]:
                self.mean_error += deviation**2
                self.forecast_error += (samples[edge] - forecasts[edge]) ** 2
                self.squared_means += self.means[edge] ** 2
            self.counts[edge] += 1
            self.means[edge] += deviation / self.counts[edge]
            self.squared_deviations[edge] += deviation * (samples[edge] - self.means[edge])
        if was_exploring:
            self.budget -= route_loss - self.usual_loss
        else:
            self.usual_loss += max(1 - DECAY, 1 / self.rounds) * (route_loss - self.usual_loss)
        is_power_of_two = self.rounds & (self.rounds - 1) == 0
        if is_power_of_two and self.rounds >= FIRST_EPOCH:
            self.budget = BUDGET * math.sqrt(self.rounds) * self.usual_loss

    @kernel(inline=True)
    def is_exploring(self) -> bool:
        is_stationary = self.mean_error <= STATIONARY_ERROR_RATIO * self.forecast_error
        return is_stationary and self.budget > 0 and self.squared_means > 0

    @kernel(shared=True)
    def write_bounds(self, forecasts: Floats, out: Floats) -> None:
        """Write each edge's lower confidence bound to `out`.

        An edge with no sample uses its forecast as its mean. The horizon doubles in steps, so that
        exploration occurs in a few bursts.
        """
        log_horizon = math.log(2) * (math.floor(math.log2(self.rounds)) + 1)
        relative_variance = self.mean_error / self.squared_means
        counts = self.counts
        means = self.means
        squared_deviations = self.squared_deviations
        for edge in range(len(out)):
            mean = means[edge] if counts[edge] else forecasts[edge]
            prior = PRIOR_SAMPLES * relative_variance * mean**2
            variance = (squared_deviations[edge] + prior) / (counts[edge] + PRIOR_SAMPLES)
            out[edge] = max(mean - math.sqrt(log_horizon * variance / max(counts[edge], 1.0)), 0.0)
