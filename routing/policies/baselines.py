"""Baselines that do not learn: routing on a fixed metric, and a clairvoyant oracle."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from graphs.attributes.measures import MAX_LINK_METRIC
from graphs.jit import Floats, kernel
from graphs.jit.vectors import copy_array, fill_array
from graphs.network import Network, Node
from graphs.problem import Problem
from graphs.search.forest import ZeroHopCounter
from graphs.search.tree import ShortestPathTree
from routing.policies.base.learner import Learner
from routing.policies.base.policy import Policy


class FixedMetric(Learner):
    @kernel(inline=True)
    def select_route(self) -> bool:
        return self.search.update_route(self.route, self.metric, 0)


class RandomNextHop(Learner):
    """Samples from the next hops that `Forest.split_traffic` uses, including zero-cost cycles."""

    tree: ShortestPathTree
    zero_hops: ZeroHopCounter
    next_hop_weights: Floats  # the metric, with infinity on the edges that are not next hops
    next_hop_version: int  # the version of the mask that `next_hop_weights` was computed for

    def __init__(self, problem: Problem, key: int, metric: Floats) -> None:
        order = np.r_[problem.end, problem.nodes[problem.nodes != problem.end]]
        super().__init__(
            problem,
            key,
            metric=metric,
            tree=ShortestPathTree(problem.entering, problem.usable, order),
            zero_hops=ZeroHopCounter(problem.network, metric, problem.leaving, 1),
            next_hop_weights=np.empty(len(metric)),
            next_hop_version=-1,
        )

    @kernel(inline=True)
    def select_route(self) -> bool:
        search = self.search
        if search.find_cost(self.metric, 0) < np.inf:
            weights = search.masked if search.mask.count else self.metric
            if self.zero_hops.is_active:
                if self.next_hop_version != search.mask.version:
                    self._select_next_hops(weights)
                weights = self.next_hop_weights
            search.pair_search.trace_path(self.route, weights, self.get_round_key() | 1)
        return search.update_route(self.route, self.metric, 0)

    @kernel(shared=True)
    def _select_next_hops(self, weights: Floats) -> None:
        tree = self.tree
        settled_count = tree.run_dijkstra(weights, np.inf, 0)
        self.zero_hops.count_hops(0, tree, tree.settled[1:settled_count], weights)
        fill_array(self.next_hop_weights, np.inf)
        for arc in range(tree.indptr[tree.size]):
            edge = tree.edge[arc]
            if self.zero_hops.is_next_hop(
                0, tree, tree.arc_head[arc], tree.arc_tail[arc], edge, weights
            ):
                self.next_hop_weights[edge] = weights[edge]
        self.next_hop_version = self.search.mask.version


class Static(Policy):
    """The shortest path under a fixed metric, rerouted around failures, as OSPF would.

    It never uses an edge at IS-IS's maximum metric, even if no other path is up.

    Args:
        metric: an edge attribute, "hops" or an array; by default the IGP weight, else delay.
    """

    needs = None
    learner_class: ClassVar[type[Learner]] = FixedMetric

    def __init__(
        self,
        network: Network,
        source: Node,
        target: Node,
        *,
        metric: str | ArrayLike | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(network, source, target, seed, metric=metric)
        weights = network.compute_routing_weights(metric)
        if metric is None and self.learner_class is FixedMetric:
            weights += network.compute_tie_breakers()
        if not (metric is None or isinstance(metric, str)):
            self.options["metric"] = network.weights(metric)
        self.learner = self.learner_class(self.problem, self._key, metric=weights)

    def _translate_options(self, network: Network) -> dict[str, Any]:
        metric = self.options["metric"]
        if isinstance(metric, np.ndarray):
            old_edges = network.match_edges(self.network)
            new_edge_metric = metric[metric != MAX_LINK_METRIC].max(initial=0)
            metric = np.where(old_edges >= 0, metric[old_edges], new_edge_metric)
        return {"metric": metric}

    @property
    def settings(self) -> dict[str, Any]:
        metric = self.options["metric"]
        return {
            "metric": "given"
            if isinstance(metric, np.ndarray)
            else metric or self.network.default_metric
        }


class ECMP(Static):
    """Equal-cost multipath: each round, each hop is drawn uniformly from the equal-cost ones."""

    learner_class = RandomNextHop


class OracleLearner(Learner):
    coming: Floats

    @kernel(inline=True)
    def preview_losses(self, losses: Floats) -> None:
        copy_array(losses, self.coming)
        self.decided_for = -1

    @kernel(inline=True)
    def select_route(self) -> bool:
        return self.select_shortest_path(self.coming)


class Clairvoyant(Policy):
    """An oracle that takes each round's best path, given its losses. It requires `simulate`."""

    needs = None

    def __init__(
        self, network: Network, source: Node, target: Node, *, seed: int | None = None
    ) -> None:
        super().__init__(network, source, target, seed)
        self.learner = OracleLearner(self.problem, self._key, coming=np.zeros(network.n_edges))

    def choose(self, down: object = None) -> Any:
        raise ValueError("the clairvoyant needs the coming losses, so it runs only under simulate")
