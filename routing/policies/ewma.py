"""EWMA with hysteresis: the route selection rule of deployed overlays."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphs.jit import Floats, kernel
from graphs.network import Network, Node
from graphs.search import UNVERSIONED, Route
from graphs.validation import validate_float
from routing.estimates.prior import Prior
from routing.losses import MAX_LOSS
from routing.policies.base.learner import Learner
from routing.policies.base.policy import Policy


class EWMALearner(Learner):
    alpha: float
    hysteresis: float
    min_gain: float
    prior: Prior
    averages: Floats
    sample_counts: Floats
    best_route: Route

    persistent_edge_fields = ("averages", "sample_counts")

    def refresh_derived(self) -> None:
        self._guess_unmeasured()

    @kernel(inline=True)
    def select_route(self) -> bool:
        if self.rounds == 0:
            return self.select_shortest_path(self.metric)
        route = self.route
        best_route = self.best_route
        best_route.assign_edges(route.edges, route.length)
        if not self.search.update_route(best_route, self.averages, UNVERSIONED):
            return False
        best_cost = best_route.compute_cost(self.averages)
        gain = route.compute_cost(self.averages) - best_cost
        if self.is_route_down() or gain >= max(self.hysteresis * best_cost, self.min_gain):
            route.assign_edges(best_route.edges, best_route.length)
        return True

    @kernel(inline=True)
    def observe_losses(self, losses: Floats, largest: float) -> None:
        averages = self.averages
        sample_counts = self.sample_counts
        unmeasured_count = 0
        for edge in range(len(losses)):
            if losses[edge] < np.inf:
                rate = self.alpha if sample_counts[edge] else 1.0
                averages[edge] = (1 - rate) * averages[edge] + rate * losses[edge]
                sample_counts[edge] += 1
            unmeasured_count += sample_counts[edge] == 0
        if unmeasured_count:
            self._guess_unmeasured()

    @kernel(shared=True)
    def _guess_unmeasured(self) -> None:
        self.prior.fit_levels(self.averages, self.sample_counts)
        for edge in range(len(self.averages)):
            if self.sample_counts[edge] == 0:
                self.averages[edge] = self.prior.estimate_delay(edge)


class EWMA(Policy):
    """The shortest path under average <- (1 - alpha) average + alpha loss. It has no regret bound.

    Args:
        alpha: the weight of each new sample.
        hysteresis: it changes route only if the one in use is slower than the best by this share,
        min_gain: and by this much, in the losses' unit.

    >>> net = Network.from_edges("ss", "tt", delay=[10, 11])
    >>> policy = EWMA(net, "s", "t")
    >>> for losses in [[10, 11]] + [[12, 11]] * 50:
    ...     policy.update(losses)
    >>> policy.choose().links
    (('s', 't', 0),)
    """

    def __init__(
        self,
        network: Network,
        source: Node,
        target: Node,
        alpha: float = 0.2,
        hysteresis: float = 0.1,
        min_gain: float = 0.0,
        *,
        seed: int | None = None,
    ) -> None:
        options = {
            "alpha": validate_float("alpha", alpha, most=1),
            "hysteresis": validate_float("hysteresis", hysteresis, zero=True, most=MAX_LOSS),
            "min_gain": validate_float("min_gain", min_gain, zero=True, most=MAX_LOSS),
        }
        super().__init__(network, source, target, seed, **options)
        prior = Prior(network)
        self.learner = EWMALearner(
            self.problem,
            self._key,
            prior=prior,
            averages=prior.declared.copy(),
            sample_counts=np.zeros(network.n_edges),
            best_route=self.problem.create_route(),
            **options,
        )

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self.options)
