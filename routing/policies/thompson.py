"""Thompson sampling on links."""

from __future__ import annotations

import math

from graphs.jit import Floats, kernel
from graphs.jit.randomness import draw_normal
from graphs.network import Network, Node
from routing.estimates.means import LinkMeans
from routing.policies.base.learner import Bandit
from routing.policies.base.policy import Policy

UNTRIED_DOUBT = 0.1
"""The relative standard deviation of the prior for an edge with no samples."""


class PosteriorSampler(Bandit):
    estimate: LinkMeans  # type: ignore[assignment]

    @kernel
    def select_route(self) -> bool:
        estimate = self.estimate
        if estimate.all_samples == 0:
            return self.select_shortest_path(self.metric)
        key = self.get_round_key()
        weights = self.weights
        overall_mean = estimate.overall_mean
        samples = estimate.samples
        means = estimate.means
        deviations = estimate.deviations
        for edge in range(len(weights)):
            # A pseudo-sample that deviates by the mean keeps one outlier from fixing the estimate.
            standard_error = (
                math.sqrt(deviations[edge] + max(means[edge], overall_mean) ** 2) / samples[edge]
            )
            draw = draw_normal(key, edge)
            prior_delay = estimate.prior.estimate_delay(edge)
            posterior_sample = means[edge] + draw * standard_error
            prior_sample = prior_delay * (1 + draw * UNTRIED_DOUBT)
            weights[edge] = max(posterior_sample if samples[edge] else prior_sample, 0.0)
        return self.select_shortest_path(weights)

    @kernel
    def observe_losses(self, losses: Floats, largest: float) -> None:
        self.estimate.record_losses(self.heard[: self.list_heard(losses, largest)], losses)


class Thompson(Policy):
    """Thompson sampling: the shortest path under one draw from each edge's normal posterior.

    It reads only the edges that it played, needs no tuning, and assumes that delays are stationary.
    """

    needs = "route"

    def __init__(
        self, network: Network, source: Node, target: Node, *, seed: int | None = None
    ) -> None:
        super().__init__(network, source, target, seed)
        self.learner = PosteriorSampler(self.problem, self._key, estimate=LinkMeans(network))
