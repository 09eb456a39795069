"""Exponential weights over paths: the distribution and tuning of Hedge and weight pushing."""

from __future__ import annotations

import math
from typing import Any

from graphs.jit import Floats, kernel
from graphs.path import Path
from graphs.problem import Problem
from graphs.search import is_tied
from graphs.validation import NoPath
from routing.policies.base.learner import TotalsLearner
from routing.policies.base.mixture import AdaHedge
from routing.policies.base.tuning import TunedPolicy


@kernel(inline=True)
def compute_log_weight(cost: float, best: float, rate: float) -> float:
    return 0.0 if is_tied(cost, best) else rate * (best - cost)


class ExponentialWeights(TotalsLearner):
    """Plays path a with probability proportional to exp(-rate * a's cumulative loss)."""

    rate: float
    adapts: bool
    tuner: AdaHedge
    potential: float  # the soft minimum of the totals when the path was drawn

    persistent_fields = (*TotalsLearner.persistent_fields, "tuner")

    def __init__(self, problem: Problem, key: int, **fields: Any) -> None:
        super().__init__(problem, key, tuner=AdaHedge(), **fields)

    @kernel
    def update_distribution(self, totals: Floats) -> float:
        """Set the distribution, and return the soft minimum -ln(sum(exp(-rate * cost))) / rate."""
        raise NotImplementedError

    @kernel
    def compute_mean_loss(self, losses: Floats) -> float:
        raise NotImplementedError

    @kernel
    def sample_path(self, key: int) -> None:
        raise NotImplementedError

    @kernel
    def select_route(self) -> bool:
        if self.adapts:
            self.rate = self.tuner.get_rate()
        self.outages.mask.mask_weights(self.estimate.totals, self.weights)
        self.potential = self.update_distribution(self.weights)
        if self.potential == math.inf:  # all candidate paths are down, but a longer one may be up
            return self.select_shortest_path(self.estimate.totals)
        self.sample_path(self.get_round_key())
        return True

    @kernel
    def learn_losses(self, losses: Floats) -> None:
        if self.adapts and self.potential < math.inf:
            mean = self.compute_mean_loss(losses)
            self.outages.mask.mask_weights(self.estimate.totals, self.weights)
            self.tuner.record_round(self.potential, mean, self.update_distribution(self.weights))


class ExponentialPolicy(TunedPolicy):
    learner: ExponentialWeights

    def _tune_rate(self, log_paths: float, hops: int, restriction: str | None) -> None:
        tuning = self.tuning
        learner = self.learner
        self.log_paths = log_paths
        self.hops = hops
        self.restriction = restriction
        self.eta = tuning.resolve_eta(lambda rounds: math.sqrt(log_paths / rounds))
        learner.adapts = tuning.adapts
        learner.loss_bound = tuning.limit
        # With one path any nonzero rate is valid.
        learner.tuner.log_experts = log_paths or 1.0
        learner.rate = (self.eta or 1.0) / (hops * tuning.unit)

    def _weigh_now(self) -> None:
        self._decide_quietly()
        if self.learner.potential == math.inf:
            raise NoPath("each of this policy's own paths has a link that is down")

    @property
    def settings(self) -> dict[str, Any]:
        return self.tuning.describe_settings(self.eta, self.hops) | {
            "log_paths": self.log_paths,
            "paths": self.restriction,
        }

    def has_valid_bound(self, best: Path, reacting: bool) -> bool:
        return len(best) <= self.hops

    def compute_bound(self, rounds: int) -> float | None:
        """Return the regret bound against the best of the policy's candidate paths."""
        largest = self.learner.estimate.largest
        if self.learner.disturbed:
            return None
        if self.eta is None:
            span = self.hops * largest
            return span * (math.sqrt(rounds * self.log_paths) + 4 / 3 * self.log_paths + 2)
        rate = self.learner.rate
        span = self.hops * self.tuning.get_largest_loss(largest)
        return self.log_paths and self.log_paths / rate + rate * span**2 * rounds
