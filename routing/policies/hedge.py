"""Hedge with one expert for each path."""

from __future__ import annotations

import math

import numpy as np

from graphs.enumeration import MAX_PATHS, PathSet, k_shortest_paths, simple_paths
from graphs.jit import Floats, Indices, Ints, Struct, kernel
from graphs.jit.randomness import draw_uniform, pick_index
from graphs.jit.vectors import dot, exp, find_minimum, sum_of
from graphs.network import Network, Node
from graphs.path import Path
from graphs.problem import Problem
from graphs.validation import TooLarge, validate_integer
from routing.policies.base.exponential import (
    ExponentialPolicy,
    ExponentialWeights,
    compute_log_weight,
)
from routing.policies.base.tuning import Tuning


def list_paths(
    problem: Problem, max_hops: int | None, k_shortest: int | None, max_paths: int
) -> tuple[PathSet, str | None]:
    """Return a policy's candidate paths, and a description of their restriction or None."""
    if k_shortest is not None:
        if max_hops is not None:
            raise ValueError("give max_hops or k_shortest, not both")
        return k_shortest_paths(problem, k_shortest), f"{k_shortest} shortest"
    try:
        paths = simple_paths(
            problem, max_hops, validate_integer("max_paths", max_paths, most=20 * MAX_PATHS)
        )
    except TooLarge as error:
        raise TooLarge(
            f"{error}; restrict it with max_hops or k_shortest (the k shortest paths), "
            "or use WeightPushing"
        ) from None
    return paths, f"≤ {max_hops} hops" if max_hops else None


class PathPricer(Struct):
    """Computes the costs of K paths in O(K), from prefix trees of their two halves."""

    parent: Indices
    edge: Indices
    partial: Floats  # by tree node
    front: Indices  # by path: the tree node of each half
    back: Indices

    def __init__(self, paths: PathSet) -> None:
        first_indices = paths.first[:-1]
        last_indices = paths.first[1:] - 1
        n_edges = paths.network.n_edges
        hops = last_indices + 1 - first_indices
        steps, halves = [np.zeros(1, int)], []  # parent * n_edges + edge, for each tree node
        tree_size = 1
        for start, direction, length in (
            (first_indices, 1, hops - hops // 2),
            (last_indices, -1, hops // 2),
        ):
            node = np.zeros(len(paths), int)
            for depth in range(length.max()):
                active_paths = np.flatnonzero(length > depth)
                step = (
                    node[active_paths] * n_edges
                    + paths.edges[start[active_paths] + direction * depth]
                )
                steps.append(np.unique(step))
                node[active_paths] = tree_size + steps[-1].searchsorted(step)
                tree_size += len(steps[-1])
            halves.append(node)
        parent, edge = np.divmod(np.concatenate(steps), n_edges)
        super().__init__(
            parent=parent, edge=edge, partial=np.zeros(tree_size), front=halves[0], back=halves[1]
        )

    @kernel
    def compute_costs(self, weights: Floats, costs: Floats) -> None:
        parent = self.parent
        edge = self.edge
        partial = self.partial
        for node in range(1, len(partial)):
            partial[node] = partial[parent[node]] + weights[edge[node]]
        front = self.front
        back = self.back
        for path in range(len(costs)):
            costs[path] = partial[front[path]] + partial[back[path]]


class PathExperts(ExponentialWeights):
    pricer: PathPricer
    first: Ints
    edges: Indices
    costs: Floats
    odds: Floats
    total: float

    @kernel(shared=True)
    def update_distribution(self, totals: Floats) -> float:
        costs = self.costs
        odds = self.odds
        rate = self.rate
        self.pricer.compute_costs(totals, costs)
        min_cost = find_minimum(costs)
        for path in range(len(costs)):
            odds[path] = exp(compute_log_weight(costs[path], min_cost, rate))
        self.total = sum_of(odds)
        return min_cost - math.log(self.total) / rate

    @kernel(shared=True)
    def compute_mean_loss(self, losses: Floats) -> float:
        self.pricer.compute_costs(losses, self.costs)
        return dot(self.odds, self.costs) / self.total

    @kernel(shared=True)
    def sample_path(self, key: int) -> None:
        path = pick_index(self.odds, self.total * draw_uniform(key, 0))
        self.route.assign_edges(
            self.edges[self.first[path] :], self.first[path + 1] - self.first[path]
        )


class Hedge(ExponentialPolicy):
    """Exponential weights over an explicit list of paths, at O(K) a round.

    With no `horizon` or `eta` it is AdaHedge (de Rooij, van Erven, Grünwald and Koolen, 2014).

    Args:
        horizon, loss_bound, eta: as for `FTPL`. The rate is eta / (m * loss_bound).
        max_hops: use only the paths of at most this many hops.
        k_shortest: use only this many paths, the shortest under the static metric.
        max_paths: refuse, with `graphs.TooLarge`, to list more than this many.

    >>> net = Network.from_edges(["s", "s", "a"], ["t", "a", "t"])
    >>> policy = Hedge(net, "s", "t", eta=2 * math.log(3), seed=0)
    >>> policy.update([1, 0, 0])
    >>> list(policy.paths), policy.probabilities().round(2).tolist()
    ([<Path s -> t>, <Path s -> a -> t>], [0.25, 0.75])
    """

    learner: PathExperts

    def __init__(
        self,
        network: Network,
        source: Node,
        target: Node,
        *,
        horizon: int | None = None,
        loss_bound: float | None = None,
        eta: float | None = None,
        max_hops: int | None = None,
        k_shortest: int | None = None,
        max_paths: int = MAX_PATHS,
        seed: int | None = None,
    ) -> None:
        tuning = Tuning(horizon, loss_bound, eta)
        limits = {"max_hops": max_hops, "k_shortest": k_shortest, "max_paths": max_paths}
        super().__init__(network, source, target, seed, tuning, **limits)
        paths, restriction = list_paths(self.problem, max_hops, k_shortest, max_paths)
        self.paths = paths
        self.learner = PathExperts(
            self.problem,
            self._key,
            pricer=PathPricer(paths),
            first=paths.first,
            edges=paths.edges,
            costs=np.zeros(len(paths)),
            odds=np.zeros(len(paths)),
        )
        self._tune_rate(math.log(len(paths)), int(np.diff(paths.first).max()), restriction)

    def has_valid_bound(self, best: Path, reacting: bool) -> bool:
        return best in self.paths if self.options["k_shortest"] else len(best) <= self.hops

    def probabilities(self) -> Floats:
        """Return this round's probability of each of `paths`."""
        with self._lock:
            self._weigh_now()
            return self.learner.odds / self.learner.total
