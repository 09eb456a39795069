"""Tracker: the shortest path under each link's forecast, with self-tuned FTPL as a fallback."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np

from graphs.jit import Floats, Indices, Matrix, kernel
from graphs.jit.vectors import fill_array, find_peak
from graphs.network import Network, Node
from graphs.search import UNVERSIONED, Route, heap
from routing.estimates.forecast import Forecast
from routing.estimates.levels import compute_freshness
from routing.estimates.means import ConfidenceBounds
from routing.holding import (
    RELATIVE,
    accumulate_excess,
    resolve_switch_cost,
    should_switch,
    validate_switch_cost,
)
from routing.losses import LOST_ROUND
from routing.policies.base.learner import Learner
from routing.policies.base.mixture import Mixture
from routing.policies.base.noise import Noise
from routing.policies.base.policy import Policy
from routing.policies.ftpl import PerturbedLeader

FORECAST, SAFETY_NET = range(2)
PRIOR = (99, 1)
LARGE = 300
BATCH = 8
OPTIMISM = 0.5
"""For probe selection, a stale link's forecast is reduced by up to this share."""


class TrackerLearner(Learner):
    """Two experts each propose a route, and AdaHedge selects the one to follow."""

    forecast: Forecast
    bounds: ConfidenceBounds
    proposal: Route  # the forecast expert's route
    safety_net: PerturbedLeader
    mixture: Mixture
    follows_forecast: bool  # in this round
    followed_forecast: bool  # in the previous round
    has_default_cost: bool  # in this round
    switch_cost: float
    accumulated_excess: float  # this route's total cost above that of the followed proposal
    excess: float  # this round's contribution to `accumulated_excess`
    weights: Floats
    shared_out: Floats  # samples apportioned from a path's total, pending `observe_losses`
    has_total: bool
    scores: Floats

    persistent_fields = (
        *Learner.persistent_fields,
        "forecast",
        "bounds",
        "proposal",
        "safety_net",
        "mixture",
        "accumulated_excess",
        "followed_forecast",
    )
    saved_keys: ClassVar[Mapping[str, str]] = {"accumulated_excess": "debt"}

    @kernel(shared=True)
    def select_route(self) -> bool:
        forecast = self.forecast
        proposal = self.proposal
        fallback_expert = self.safety_net
        self.excess = 0.0
        if self._is_fallback_due(self.rounds) and not fallback_expert.begin_round():
            return False
        if self.rounds == 0:  # with no samples, start on the static route
            proposal.assign_edges(self.route.edges, self.route.length)
            self.follows_forecast = True
            return True
        proposal.revert_edges()
        is_exploring = self.outages.retrying and self.bounds.is_exploring()
        weights = forecast.latency
        if is_exploring:
            self.bounds.write_bounds(weights, self.weights)
            weights = self.weights
        if forecast.any_outages:
            forecast.write_expected_costs(weights, self._get_timeout(), self.weights)
            weights = self.weights
        self.search.update_route(proposal, weights, UNVERSIONED)
        cost_scale = 1.0
        self.follows_forecast = is_exploring or self.mixture.followed == FORECAST
        if not self.follows_forecast:
            proposal = fallback_expert.route
            weights = fallback_expert.estimate.totals
            cost_scale = 1 / self.rounds
        # The default switch cost belongs to the forecast expert, so the regret bound still holds.
        # It is 0 under sparse feedback, where a route change is also a measurement.
        self.has_default_cost = self.switch_cost == RELATIVE and self.follows_forecast
        self.has_default_cost &= is_exploring or not forecast.is_sparse
        may_stay = self.switch_cost > 0 or (self.has_default_cost and self.followed_forecast)
        if not (may_stay and self._should_keep_route(proposal, weights, cost_scale)):
            self.route.assign_edges(proposal.edges, proposal.length)
        return True

    @kernel(inline=True)
    def _is_fallback_due(self, round_: int) -> bool:
        """Return whether the fallback expert runs in `round_`.

        On a large network, it treats each `BATCH` rounds without noise or outages as one round.
        """
        is_unperturbed = self.safety_net.noise.scale == 0 and self.outages.mask.count == 0
        return not (is_unperturbed and len(self.weights) > LARGE and round_ % BATCH)

    @kernel(inline=True)
    def _should_keep_route(self, proposal: Route, weights: Floats, cost_scale: float) -> bool:
        best_cost = cost_scale * proposal.compute_cost(weights)
        self.excess = cost_scale * self.route.compute_cost(weights) - best_cost
        switch_cost = resolve_switch_cost(self.switch_cost, best_cost)
        is_switching = should_switch(self.accumulated_excess, self.excess, switch_cost)
        return not (is_switching or self.is_route_down())

    @kernel(inline=True)
    def _get_timeout(self) -> float:
        return LOST_ROUND * self.proposal.compute_cost(self.forecast.latency)

    @kernel(shared=True)
    def observe_total(self, edges: Indices, total: float) -> None:
        if total < np.inf:
            self.forecast.apportion_total(edges, total, self.shared_out)
            self.has_total = True
        elif total == np.inf:
            self.forecast.attribute_timeout(edges)

    @kernel(shared=True)
    def observe_losses(self, losses: Floats, largest: float) -> None:
        forecast = self.forecast
        fallback_expert = self.safety_net
        samples = losses
        if self.has_total:
            samples = self.shared_out
            for edge in range(len(losses)):
                samples[edge] = samples[edge] if np.isnan(losses[edge]) else losses[edge]
        forecast_route = self.route if self.has_default_cost else self.proposal
        self.scores[FORECAST] = self._compute_clipped_cost(forecast_route, samples)
        self.scores[SAFETY_NET] = self._compute_clipped_cost(fallback_expert.route, samples)
        if self.reachable:
            self.mixture.score_experts(self.scores, self.get_round_key(), self.switch_cost > 0)
            if self.route.has_moved():
                self.accumulated_excess = 0.0
            else:
                self.accumulated_excess = accumulate_excess(self.accumulated_excess, self.excess)
            self.proposal.commit_edges()
            self.followed_forecast = self.follows_forecast
        was_down = self.outages.scratch  # a link known to be down counts no new outage
        if largest == np.inf:
            for edge in range(len(losses)):
                was_down[edge] = self.outages.down[edge] | self.outages.reported[edge]
        if largest == np.inf and not self.has_total and self.is_one_path(losses):
            self.bounds.record_samples(losses, forecast.latency)
        forecast.record_losses(samples, largest, was_down)
        clipped = forecast.levels.clipped
        fallback_expert.estimate.record_losses(clipped, find_peak(clipped))
        if self._is_fallback_due(self.rounds + 1):
            fallback_expert.reachable = self.reachable
            fallback_expert.learn_losses(
                fallback_expert.estimate.filled if fallback_expert.estimate.n_gaps else clipped
            )
        fallback_expert.close_round()
        if self.has_total:
            fill_array(self.shared_out, np.nan)
            self.has_total = False

    @kernel(inline=True)
    def _compute_clipped_cost(self, route: Route, samples: Floats) -> float:
        """Return the route's cost, clipped so that one outlier cannot decide between experts."""
        forecast = self.forecast
        total = 0.0
        limit = 2 * forecast.levels.overall_ceiling
        for edge in route.edges[: route.length]:
            if samples[edge] == np.inf:
                return self._get_timeout()
            total += min(samples[edge], limit) if samples[edge] < np.inf else forecast.latency[edge]
            total += (
                self._get_timeout() * forecast.estimate_timeout_risk(edge)
                if np.isnan(samples[edge])
                else 0.0
            )
        return total

    @kernel(shared=True)
    def pick_probes(self, out: Indices) -> int:
        """Write to `out` the links on the shortest paths under optimistic costs for stale links."""
        forecast = self.forecast
        outages = self.outages
        optimistic_costs = self.weights
        for edge in range(len(optimistic_costs)):
            staleness = 1 - compute_freshness(forecast.levels.recency[edge])
            is_backing_off = outages.reported[edge] & (
                outages.waited[edge] + 1 < outages.wait[edge]
            )
            optimistic_costs[edge] = (
                np.inf if is_backing_off else forecast.latency[edge] * (1 - OPTIMISM * staleness)
            )
        from_target = self.search.pair_search
        from_source = self.safety_net.search.pruned_search.reverse
        from_target.find_cost_within(optimistic_costs, np.inf)
        from_source.find_cost_within(optimistic_costs, np.inf)
        path_costs = self.search.masked
        fill_array(path_costs, np.inf)
        for arc in range(from_target.indptr[from_target.size]):
            edge = from_target.edge[arc]
            tail = from_target.node[from_target.arc_head[arc]]
            tail_distance = from_source.distance[from_source.rank[tail]]
            path_costs[edge] = (
                tail_distance
                + optimistic_costs[edge]
                + from_target.distance[from_target.arc_tail[arc]]
            )
        for edge in self.route.edges[: self.route.length * self.reachable]:
            path_costs[edge] = np.inf
        return heap.list_least(path_costs, from_target.heap_keys, from_target.heap_nodes, out)


class Tracker(Policy):
    """The policy to deploy for one pair: any unit, any horizon, and any kind of feedback.

    Args:
        switch_cost: the cost of a route change, in the losses' unit. A route is held until its
            accumulated excess cost exceeds this, or is about to. None means a fifth of the best
            route's latency.

    >>> net = Network.from_edges(["s", "s", "a"], ["t", "a", "t"], delay=[1, 1, 1])
    >>> policy = Tracker(net, "s", "t", seed=0)
    >>> for direct in [1] * 500 + [3] * 10:
    ...     policy.update({("s", "t"): direct, ("s", "a"): 1, ("a", "t"): 1})
    >>> policy.choose()
    <Path s -> a -> t>
    """

    needs = "total"
    learner: TrackerLearner

    def __init__(
        self,
        network: Network,
        source: Node,
        target: Node,
        *,
        switch_cost: float | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(network, source, target, seed)
        problem = self.problem
        noise = Noise("laplace", problem.n_edges, problem.max_hops)
        safety_net = PerturbedLeader(problem, ~self._key, noise=noise, self_tuned=True)
        self.learner = TrackerLearner(
            problem,
            self._key,
            outages=safety_net.outages,
            forecast=Forecast(network),
            bounds=ConfidenceBounds(network.n_edges),
            proposal=problem.create_route(problem.static_path.edges),
            safety_net=safety_net,
            mixture=Mixture(PRIOR, self._key),
            weights=np.zeros(network.n_edges),
            shared_out=np.full(network.n_edges, np.nan),
            scores=np.zeros(2),
            explores=True,
            followed_forecast=True,
        )
        self.switch_cost = switch_cost

    @property
    def switch_cost(self) -> float | None:
        """An assignment takes effect from the next round."""
        return self.options["switch_cost"]

    @switch_cost.setter
    def switch_cost(self, value: float | None) -> None:
        value = validate_switch_cost(value)
        with self._lock:
            self.options["switch_cost"] = value
            self.learner.switch_cost = RELATIVE if value is None else value

    def _share_estimate(
        self, losses: Matrix, shared_cache: Callable[[str, Callable[[], Any]], Any]
    ) -> None:
        def write_tape() -> Matrix:
            tape = np.empty((len(losses), 2 * losses.shape[1] + 1))
            Forecast(self.network).write_tape(losses, np.zeros(losses.shape[1], bool), tape)
            return tape

        self.learner.forecast.tape = shared_cache("forecast", write_tape)

    @property
    def trust(self) -> dict[str, float]:
        """The weight now on each of its two experts."""
        with self._lock:
            return dict(
                zip(("forecast", "ftpl"), self.learner.mixture.chances.tolist(), strict=True)
            )

    @property
    def settings(self) -> dict[str, Any]:
        return {"switch_cost": self.switch_cost}
