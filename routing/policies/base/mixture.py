"""AdaHedge (de Rooij, van Erven, Grünwald and Koolen, 2014): its rate, and a mixture of experts."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from graphs.jit import Floats, kernel
from graphs.jit.randomness import draw_uniform, pick_index
from graphs.jit.vectors import dot, exp, find_minimum, sum_of
from graphs.search import is_tied
from routing.estimates.state import State

GREEDY = 1e300
"""Represents an infinite rate, at which only the leaders have weight."""


class AdaHedge(State):
    log_experts: float
    mixing_gap: float  # the mixture's mean losses above its mix losses, summed

    persistent_fields = ("mixing_gap",)

    @kernel(inline=True)
    def get_rate(self) -> float:
        return min(self.log_experts / self.mixing_gap, GREEDY) if self.mixing_gap > 0 else GREEDY

    @kernel(inline=True)
    def record_round(
        self, soft_minimum_before: float, mean_loss: float, soft_minimum: float
    ) -> None:
        """Update `mixing_gap`. The mix loss is the increase in the soft minimum of the totals."""
        linear_prediction = soft_minimum_before + mean_loss
        if not is_tied(linear_prediction, soft_minimum):
            self.mixing_gap += linear_prediction - soft_minimum


class Mixture(State):
    followed: int
    prior: Floats
    chances: Floats
    deficits: Floats  # each expert's total loss above the best one's
    tuner: AdaHedge
    rounds: int
    drift: float  # the followed expert's total loss above the mixture's
    largest_drift: float
    scratch: Floats

    persistent_fields = (
        "followed",
        "chances",
        "deficits",
        "tuner",
        "rounds",
        "drift",
        "largest_drift",
    )

    def __init__(self, prior: Sequence[float], key: int) -> None:
        chances = np.divide(prior, sum(prior))
        super().__init__(
            prior=chances.copy(),
            chances=chances,
            followed=pick_index(chances, draw_uniform(key, 0)),
        )
        self.tuner = AdaHedge(log_experts=math.log(len(prior)))
        self.deficits, self.scratch = np.zeros((2, len(prior)))

    def check_indices(self) -> None:
        if not 0 <= self.followed < len(self.prior):
            raise LookupError(f"it follows expert {self.followed} of {len(self.prior)}")

    @kernel(shared=True)
    def score_experts(self, losses: Floats, key: int, sticky: bool) -> None:
        """Record the experts' `losses` for a round, and select the expert for the next round."""
        probabilities = self.chances
        deficits = self.deficits
        previous = self.scratch
        self.rounds += 1
        minimum = find_minimum(losses)
        losses_differ = False
        for expert in range(len(losses)):
            losses[expert] = 0.0 if is_tied(losses[expert], minimum) else losses[expert] - minimum
            losses_differ |= losses[expert] > 0
        if losses_differ:
            mean = dot(probabilities, losses)
            self.drift += losses[self.followed] - mean
            self.largest_drift = max(self.largest_drift, abs(losses[self.followed] - mean))
            potential = self._update_weights(previous)
            for expert in range(len(losses)):
                deficits[expert] += losses[expert]
            self.tuner.record_round(potential, mean, self._update_weights(previous))
            # No expert falls below a weight of 1 / t ** 2, so that it can recover quickly.
            floor = find_minimum(deficits)
            cap = 2 * math.log(self.rounds + 1) / self.tuner.get_rate()
            for expert in range(len(losses)):
                deficits[expert] = min(deficits[expert] - floor, cap)
                previous[expert] = probabilities[expert]
            self._update_weights(probabilities)
        # An adaptive adversary can exploit a reused sample; `drift` detects that.
        if not sticky and self.drift > self.largest_drift * math.sqrt(self.rounds):
            self.followed = pick_index(probabilities, draw_uniform(key, 0))
        elif (
            losses_differ
            and draw_uniform(key, 0) * previous[self.followed] > probabilities[self.followed]
        ):
            for expert in range(len(losses)):
                previous[expert] = max(probabilities[expert] - previous[expert], 0.0)
            self.followed = pick_index(previous, sum_of(previous) * draw_uniform(key, 1))

    @kernel
    def _update_weights(self, probabilities: Floats) -> float:
        """Write the exponential weights to `probabilities`; return the deficits' soft minimum."""
        deficits = self.deficits
        rate = self.tuner.get_rate()
        minimum = find_minimum(self.deficits)
        for expert in range(len(probabilities)):
            probabilities[expert] = self.prior[expert] * exp(rate * (minimum - deficits[expert]))
        total = sum_of(probabilities)
        for expert in range(len(probabilities)):
            probabilities[expert] /= total
        return minimum - math.log(total) / rate
