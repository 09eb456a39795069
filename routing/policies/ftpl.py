"""Follow the Perturbed Leader: play the shortest path under cumulative losses plus noise."""

from __future__ import annotations

import math
from contextlib import suppress
from typing import Any

import numpy as np

from graphs.jit import Floats, kernel
from graphs.jit.vectors import add_array
from graphs.network import Network, Node
from graphs.path import Path
from graphs.problem import Problem
from graphs.search import UNVERSIONED, MonotoneSearch, Route
from graphs.validation import NoPath, validate_bool
from routing.estimates.outages import Outages
from routing.policies.base.learner import TotalsLearner
from routing.policies.base.noise import Noise, NoiseTuner, create_noise
from routing.policies.base.policy import Policy
from routing.policies.base.tuning import TunedPolicy, Tuning


class PerturbedLeader(TotalsLearner):
    """One round of FTPL.

    `select_route` plays the shortest path under `totals + noise`. `TotalsLearner` then adds the
    round's losses to the totals, `estimate.weights`, and `learn_losses` adjusts the noise.

    `noise.scale` is that of the noise drawn in each round. It is 0 for FTL, and for noise that is
    drawn once, which is the initial value of the totals. The weights then never decrease, so they
    are passed with a version, which lets the search prune the graph and cache its result.
    """

    search: MonotoneSearch
    noise: Noise
    tuner: NoiseTuner
    self_tuned: bool

    persistent_fields = (*TotalsLearner.persistent_fields, "tuner")

    @kernel(inline=True)
    def select_route(self) -> bool:
        return self.select_leader_path(self.route, self.get_round_key())

    @kernel(inline=True)
    def select_leader_path(self, route: Route, key: int) -> bool:
        """Set `route` to the shortest path under the noise of `key`. Return whether one is up."""
        weights = self.estimate.weights
        version = self.get_version()
        if self.noise.scale > 0:
            self.noise.perturb_totals(weights, self.noise.scale, key, self.weights)
            weights = self.weights
            version = UNVERSIONED
        return self.search.update_route(route, weights, version)

    @kernel(inline=True)
    def learn_losses(self, losses: Floats) -> None:
        """Scale the noise by the played route's gap to the leader that has seen `losses`.

        The sum of these gaps bounds the regret that comes from instability (the be-the-leader
        lemma). Without noise, the search for that leader is also the next round's search.
        """
        if self.self_tuned and self.reachable:
            weights = self.estimate.weights
            version = self.get_version()
            if self.noise.scale > 0:
                add_array(self.weights, losses)  # still the perturbed totals that were played
                weights = self.weights
                version = UNVERSIONED
            leader_cost = self.search.find_cost(weights, version)
            self.tuner.record_gap(self.route.compute_cost(weights), leader_cost, self.rounds + 1)
            # Noise adds `penalty * scale` to the regret: spend as much as instability has cost.
            self.noise.scale = self.tuner.excess / self.noise.penalty

    @kernel(inline=True)
    def get_version(self) -> int:
        """Return a number that changes whenever the totals do."""
        return self.estimate.rounds

    def __init__(self, problem: Problem, key: int, incremental: bool = True, **fields: Any) -> None:
        outages = fields.pop("outages", None) or Outages(problem.network.n_edges)
        search = fields.pop("search", None) or problem.create_monotone_search(
            outages.mask, incremental
        )
        fields["noise"] = fields.get("noise") or Noise.create_disabled()
        super().__init__(problem, key, outages=outages, search=search, tuner=NoiseTuner(), **fields)

    def refresh_derived(self) -> None:
        if self.self_tuned:
            self.noise.scale = self.tuner.excess / self.noise.penalty


class FTPL(TunedPolicy):
    """Follow the Perturbed Leader (Kalai and Vempala, 2005).

    With no `horizon` or `eta` it tunes itself, for any unit and any number of rounds: it is plain
    FTL until that incurs regret, and then adds resampled noise in proportion.

    Args:
        horizon: the number of rounds T, for the textbook's tuning.
        loss_bound: the largest loss b; 1 by default under that tuning.
        eta: the step, in place of the one from `horizon`. The noise has scale b / eta.
        noise: "laplace", "exponential" or "uniform".
        resample: draw new noise each round, as required if the losses react to the route.
        incremental: reuse last round's search. It changes the speed and never the path.

    >>> net = Network.from_edges(["s", "s", "a"], ["t", "a", "t"], delay=[1, 1, 1])
    >>> policy = FTPL(net, "s", "t", seed=0)
    >>> policy.choose()
    <Path s -> t>
    >>> policy.update([9, 2, 3])
    >>> policy.choose()
    <Path s -> a -> t>
    """

    learner: PerturbedLeader

    def __init__(
        self,
        network: Network,
        source: Node,
        target: Node,
        *,
        horizon: int | None = None,
        loss_bound: float | None = None,
        eta: float | None = None,
        noise: str = "laplace",
        resample: bool = False,
        incremental: bool = True,
        seed: int | None = None,
    ) -> None:
        tuning = Tuning(horizon, loss_bound, eta)
        super().__init__(
            network,
            source,
            target,
            seed,
            tuning,
            noise=noise,
            resample=validate_bool("resample", resample),
            incremental=validate_bool("incremental", incremental),
        )
        problem = self.problem
        distribution, self.eta = create_noise(
            noise, tuning, problem.n_edges, problem.max_hops, allows_negative=problem.is_dag
        )
        self.learner = self._create_learner(
            noise=distribution,
            self_tuned=tuning.adapts,
            incremental=incremental,
            loss_bound=tuning.limit,
        )
        if self.eta and not resample:
            initial_totals = np.zeros(network.n_edges)
            distribution.perturb_totals(
                initial_totals, distribution.scale, self._key, initial_totals
            )
            self.learner.estimate.open_with(initial_totals)
            distribution.scale = 0.0

    def _create_learner(self, **fields: Any) -> PerturbedLeader:
        return PerturbedLeader(self.problem, self._key, **fields)

    @property
    def weights(self) -> Floats:
        """The weights under which the path last chosen is the shortest."""
        with self._lock:
            learner = self.learner
            if learner.chosen:  # a loaded policy has yet to draw this round's noise again
                with suppress(NoPath):
                    self._decide_quietly()
            is_resampled = learner.chosen and learner.noise.scale > 0
            weights = learner.weights if is_resampled else learner.estimate.weights
            return np.where(learner.outages.down & learner.chosen, np.inf, weights)

    @property
    def settings(self) -> dict[str, Any]:
        is_resampled = self.options["resample"] or self.tuning.adapts
        return self.tuning.describe_settings(self.eta, self.problem.max_hops) | {
            "noise": self.options["noise"],
            "resample": is_resampled,
        }

    def has_valid_bound(self, best: Path, reacting: bool) -> bool:
        return not reacting or self.tuning.adapts or self.options["resample"]

    def compute_bound(self, rounds: int) -> float | None:
        totals = self.learner.estimate
        distribution = self.learner.noise
        if self.learner.disturbed:
            return None
        if self.eta is None:
            squares = totals.squared_peaks * rounds / max(totals.rounds, 1)
            spread = math.sqrt((2 * (distribution.hops + 1) * distribution.mean + 1) * squares)
            return 2 * distribution.hops * (totals.largest * math.sqrt(rounds) + spread)
        scale = self.tuning.unit / self.eta
        largest = self.tuning.get_largest_loss(totals.largest)
        return distribution.stability * largest**2 * rounds / scale + distribution.penalty * scale


class FTL(Policy):
    """Follow the Leader: the shortest path under cumulative losses. Its regret can be linear."""

    def __init__(
        self, network: Network, source: Node, target: Node, *, seed: int | None = None
    ) -> None:
        super().__init__(network, source, target, seed)
        self.learner = PerturbedLeader(self.problem, self._key)
