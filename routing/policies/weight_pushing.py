"""Hedge's distribution without listing the paths, by dynamic programming over a DAG."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from graphs.enumeration import simple_paths
from graphs.jit import Floats, Indices, Ints, kernel
from graphs.jit.randomness import draw_uniform, pick_index
from graphs.jit.vectors import exp
from graphs.network import Network, Node
from graphs.path import Path
from graphs.problem import Problem
from graphs.search import Walk
from graphs.validation import NoPath, TooLarge, validate_integer
from routing.policies.base.exponential import (
    ExponentialPolicy,
    ExponentialWeights,
    compute_log_weight,
)
from routing.policies.base.tuning import Tuning

MAX_ARCS = 20_000_000
HEAVY = 1e100


class WeightPushingLearner(ExponentialWeights):
    """States are numbered from the target, 0, to the source, and every arc leads to a lower one.

    The total weight of the paths from state s is `mass[s] * exp(-rate * best[s])`.
    """

    levels: Indices  # runs of states with no arc among them, whose exponentials vectorise
    first: Indices
    far: Indices
    edge: Indices
    best: Floats
    mass: Floats
    share: Floats  # by arc: its part of its state's mass
    paid: Floats  # by arc
    ahead: Floats
    walk: Walk

    @kernel(shared=True)
    def update_distribution(self, totals: Floats) -> float:
        indptr = self.first
        arc_head = self.far
        rate = self.rate
        levels = self.levels
        best = self.best
        mass = self.mass
        share = self.share
        self._gather_by_arc(totals, share)
        best[0] = 0.0
        mass[0] = 1.0
        for level in range(len(levels) - 1):
            start = levels[level]
            stop = levels[level + 1]
            for state in range(start, stop):
                min_cost = math.inf
                for arc in range(indptr[state], indptr[state + 1]):
                    share[arc] += best[arc_head[arc]]
                    min_cost = min(min_cost, share[arc])
                for arc in range(indptr[state], indptr[state + 1]):
                    share[arc] = compute_log_weight(share[arc], min_cost, rate)
                best[state] = min_cost
            for arc in range(indptr[start], indptr[stop]):
                share[arc] = exp(share[arc])
            for state in range(start, stop):
                total = 0.0
                for arc in range(indptr[state], indptr[state + 1]):
                    share[arc] *= mass[arc_head[arc]]
                    total += share[arc]
                if total > HEAVY:  # move the mass into the exponent before it overflows
                    for arc in range(indptr[state], indptr[state + 1]):
                        share[arc] /= total
                    best[state] = best[state] - math.log(total) / rate
                    total = 1.0
                mass[state] = total
        return best[-1] - math.log(mass[-1]) / rate

    @kernel(shared=True)
    def compute_mean_loss(self, losses: Floats) -> float:
        indptr = self.first
        arc_head = self.far
        share = self.share
        mean_loss_to_target = self.ahead
        arc_losses = self.paid
        self._gather_by_arc(losses, arc_losses)
        for state in range(1, len(mean_loss_to_target)):
            total = 0.0
            for arc in range(indptr[state], indptr[state + 1]):
                total += share[arc] * (arc_losses[arc] + mean_loss_to_target[arc_head[arc]])
            mean_loss_to_target[state] = total / self.mass[state]
        return mean_loss_to_target[-1]

    @kernel(inline=True)
    def _gather_by_arc(self, values: Floats, out: Floats) -> None:
        """Gather `values` by arc into `out`, in a separate pass so that cache misses overlap."""
        edge = self.edge
        for arc in range(len(out)):
            out[arc] = values[edge[arc]]

    @kernel(shared=True)
    def sample_path(self, key: int) -> None:
        state = len(self.best) - 1
        self.walk.length = 0
        while state:
            shares = self.share[self.first[state] : self.first[state + 1]]
            arc = self.first[state] + pick_index(
                shares, self.mass[state] * draw_uniform(key, state)
            )
            self.walk.append_edge(self.edge[arc])
            state = self.far[arc]
        self.route.assign_edges(self.walk.edges, self.walk.length)


class WeightPushing(ExponentialPolicy):
    """Hedge's distribution on a DAG's paths at O(M) a round (Takimoto and Warmuth, 2003).

    With cycles it weighs the walks of at most `max_hops` hops, at O(max_hops * M), and erases
    the loops of the one that it draws. That is not Hedge's distribution on simple paths.

    Args:
        horizon, loss_bound, eta: as for `Hedge`.
        max_hops: by default, with cycles, the static path's hops plus a half and at least 3.
    """

    learner: WeightPushingLearner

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
        seed: int | None = None,
    ) -> None:
        tuning = Tuning(horizon, loss_bound, eta)
        super().__init__(network, source, target, seed, tuning, max_hops=max_hops)
        problem = self.problem
        hops = _resolve_hop_limit(self.problem, max_hops)
        is_unrolled = hops < problem.max_hops or not problem.is_dag
        arc_tails, arc_heads, edges = (
            _build_unrolled_dag(problem, hops) if is_unrolled else _build_plain_dag(problem)
        )
        state_count = arc_tails[-1] + 1
        self.learner = WeightPushingLearner(
            problem,
            self._key,
            first=arc_tails.searchsorted(np.arange(state_count + 1)),
            far=arc_heads,
            edge=edges,
            levels=_find_level_starts(arc_tails, arc_heads),
            share=np.zeros(len(edges)),
            paid=np.zeros(len(edges)),
            walk=Walk(network),
            rate=1.0,
            **{name: np.zeros(state_count) for name in ("best", "mass", "ahead")},
        )
        log_paths = abs(self.learner.update_distribution(np.zeros(network.n_edges)))
        self._tune_rate(log_paths, hops, f"≤ {hops} hops" if is_unrolled else None)

    @staticmethod
    def count_arcs(problem: Problem) -> int:
        """Return the number of arcs processed per round under the default hop limit."""
        return (
            problem.n_edges
            if problem.is_dag
            else int(_list_edge_copies(problem, _resolve_hop_limit(problem, None))[2].sum())
        )

    def probabilities(self, paths: Iterable[Path] | None = None) -> Floats:
        """Return this round's probability of each of `paths`, which requires a DAG.

        By default, `paths` are all paths, in `Hedge`'s order.
        """
        if not self.problem.is_dag:
            raise ValueError(
                "with cycles WeightPushing weighs walks, so it has no law on paths to give"
            )
        paths = simple_paths(self.problem, self.options["max_hops"]) if paths is None else paths
        with self._lock:
            self._weigh_now()
            return np.array([self._compute_probability(path) for path in paths])

    def _compute_probability(self, path: Path) -> float:
        learner = self.learner
        probability = 1.0
        state = len(learner.best) - 1
        for edge in path.edges:
            arcs = np.arange(learner.first[state], learner.first[state + 1])
            arcs = arcs[learner.edge[arcs] == edge]
            if not len(arcs):
                return 0.0
            probability = probability * learner.share[arcs[0]] / learner.mass[state]
            state = learner.far[arcs[0]]
        return probability


def _resolve_hop_limit(problem: Problem, max_hops: int | None) -> int:
    static_hops = len(problem.static_path)
    if max_hops is None and not problem.is_dag:
        max_hops = static_hops + max(static_hops // 2, 3)
    return (
        problem.max_hops
        if max_hops is None
        else min(validate_integer("max_hops", max_hops), problem.max_hops)
    )


def _find_level_starts(arc_tails: Ints, arc_heads: Ints) -> list[int]:
    """Return the first state of each level, followed by the state count."""
    max_heads = np.maximum.accumulate(arc_heads)
    starts = [1]
    while (arc := max_heads.searchsorted(starts[-1])) < len(arc_tails):
        starts.append(arc_tails[arc])
    return [*starts, arc_tails[-1] + 1]


def _build_plain_dag(problem: Problem) -> tuple[Ints, Ints, Ints]:
    """Return the tail state, head state and edge of a DAG's arcs, sorted by tail state."""
    network = problem.network
    edges = np.flatnonzero(problem.usable)
    state = np.zeros(network.n_nodes, int)
    state[problem.nodes[::-1]] = np.arange(len(problem.nodes))
    edges = edges[np.argsort(state[network.tails[edges]], kind="stable")]
    return state[network.tails[edges]], state[network.heads[edges]], edges


def _list_edge_copies(problem: Problem, hops: int) -> tuple[Ints, Ints, Ints]:
    """Return the usable edges, and each one's minimum remaining hops and number of copies."""
    network = problem.network
    edges = np.flatnonzero(problem.usable)
    min_hops = problem.hops_to_target[network.heads[edges]] + 1
    copies = np.maximum(hops - problem.hops_from_source[network.tails[edges]] - min_hops + 1, 0)
    # Only the source's own state may start a walk, and it has all the hops left.
    at_source = (network.tails[edges] == problem.start) & (copies > 0)
    min_hops[at_source] = hops
    copies[at_source] = 1
    return edges, min_hops, copies


def _build_unrolled_dag(problem: Problem, hops: int) -> tuple[Ints, Ints, Ints]:
    """Like `_build_plain_dag`, for the DAG whose states are (node, remaining hops)."""
    network, (edges, min_hops, copies) = problem.network, _list_edge_copies(problem, hops)
    if not copies.any():
        raise NoPath(
            f"max_hops is {hops}, but the fewest are {problem.hops_from_source[problem.end]}"
        )
    if copies.sum() > MAX_ARCS:
        raise TooLarge(
            f"walks of {hops} hops need {copies.sum():,} steps a round, past the limit of "
            f"{MAX_ARCS:,}; lower max_hops or use FTPL"
        )
    remaining_hops = np.repeat(min_hops - (copies.cumsum() - copies), copies) + np.arange(
        copies.sum()
    )
    edges = np.repeat(edges, copies)
    arc_tails = remaining_hops * network.n_nodes + network.tails[edges]
    arc_heads = np.where(
        network.heads[edges] == problem.end,
        0,
        (remaining_hops - 1) * network.n_nodes + network.heads[edges],
    )
    order = np.argsort(arc_tails, kind="stable")
    states = np.unique(np.r_[0, arc_tails])
    return (
        states.searchsorted(arc_tails[order]),
        states.searchsorted(arc_heads[order]),
        edges[order],
    )
