"""Counting and enumeration of a problem's simple paths."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from graphs.jit import Flags, Floats, Indices, Ints, Struct, kernel
from graphs.network import Network
from graphs.path import Path
from graphs.problem import Problem
from graphs.search.adjacency import Adjacency
from graphs.validation import NoPath, TooLarge, validate_integer

MAX_PATHS = 1_000_000
MAX_SHORTEST = 10_000
HOPS_PER_PATH = 60
"""With a limit of n paths, their hops may total n times this."""
STEPS_PER_PATH = 200
"""With a limit of n paths, the search may visit n times this many edges."""


@dataclass(frozen=True)
class PathSet:
    """Path k is `edges[first[k]:first[k + 1]]`."""

    network: Network
    first: Ints
    edges: Indices

    def __len__(self) -> int:
        return len(self.first) - 1

    def __getitem__(self, index: int) -> Path:
        index = range(len(self))[index]
        return Path(self.network, self.edges[self.first[index] : self.first[index + 1]])

    def __iter__(self) -> Iterator[Path]:
        return map(self.__getitem__, range(len(self)))


def count_paths(problem: Problem, max_hops: int | None = None, limit: int = MAX_PATHS) -> float:
    """Return the number of simple paths. `limit` applies only if they must be enumerated.

    A DAG's paths are counted without enumeration, unless `max_hops` is set.
    """
    if problem.is_dag and max_hops is None:
        counts = np.zeros(problem.network.n_nodes)
        counts[problem.start] = 1
        _count_forwards(problem.leaving, problem.nodes, counts)
        return float(counts[problem.end])
    return _Walker(problem, max_hops, limit).list_paths().paths


def simple_paths(problem: Problem, max_hops: int | None = None, limit: int = MAX_PATHS) -> PathSet:
    """Return every simple path of at most `max_hops` hops. Raise `TooLarge` above `limit` paths."""
    if problem.is_dag and max_hops is None and count_paths(problem) > limit:
        raise _make_path_limit_error(problem, limit)
    walker = _Walker(problem, max_hops, limit).list_paths()
    if not walker.paths:
        min_hops = problem.hops_from_source[problem.end]
        raise NoPath(f"max_hops is {max_hops}, but the shortest path has {min_hops} hops")
    walker.first, walker.edges = np.zeros(walker.paths + 1, int), np.empty(walker.hops, np.uint32)
    walker.list_paths()
    return PathSet(problem.network, walker.first, walker.edges)


def k_shortest_paths(problem: Problem, k: int) -> PathSet:
    """Return the `k` shortest simple paths by the default metric, or all if there are fewer."""
    import networkx as nx

    network = problem.network
    graph = nx.DiGraph()
    # A node in the middle of each edge distinguishes parallel links; that of edge e is named ~e.
    for edge in np.flatnonzero(problem.usable).tolist():
        graph.add_edge(int(network.tails[edge]), ~edge, weight=problem.metric[edge])
        graph.add_edge(~edge, int(network.heads[edge]), weight=0.0)
    node_paths = nx.shortest_simple_paths(graph, problem.start, problem.end, "weight")
    paths = [
        nodes[1::2]
        for nodes in itertools.islice(node_paths, validate_integer("k", k, most=MAX_SHORTEST))
    ]
    indptr = np.cumsum([0, *map(len, paths)])
    return PathSet(network, indptr, np.invert(np.concatenate(paths)).astype(np.uint32))


def _make_path_limit_error(problem: Problem, limit: int, counted: bool = True) -> TooLarge:
    paths = f"paths from {problem.source} to {problem.target}"
    if counted:
        return TooLarge(f"there are more than {limit:,} {paths}")
    return TooLarge(f"the {paths} are too many or too long to list (the limit is {limit:,})")


class _Walker(Struct):
    """Depth-first search over simple paths, which it records if `first` is not empty."""

    leaving: Adjacency
    hops_to_target: Ints
    start: int
    max_hops: int
    limit: int
    blocked: Flags
    stack: Ints
    next_arc: Ints
    promising: Flags  # by depth: the subtree's search reached the target or the hop limit
    dead_ends: Ints
    dead_before: Ints
    paths: int
    hops: int
    first: Ints
    edges: Indices
    problem: Problem

    def __init__(self, problem: Problem, max_hops: int | None, limit: int) -> None:
        node_count = problem.network.n_nodes
        super().__init__(
            leaving=problem.leaving,
            hops_to_target=problem.hops_to_target,
            start=problem.start,
            max_hops=2 * node_count
            if max_hops is None
            else min(validate_integer("max_hops", max_hops), 2 * node_count),
            limit=limit,
            first=[],
            edges=[],
            **{
                name: np.zeros(node_count, int)
                for name in ("stack", "next_arc", "dead_ends", "dead_before")
            },
        )
        self.problem = problem
        self.blocked, self.promising = np.zeros((2, node_count), bool)

    def list_paths(self) -> _Walker:
        self.blocked[:] = self.promising[:] = False
        if not self._search_paths():
            raise _make_path_limit_error(self.problem, self.limit, self.paths > self.limit)
        return self

    @kernel
    def _search_paths(self) -> bool:
        """Enumerate the paths, and return False if a limit is exceeded.

        A dead-end node stays blocked until the search backtracks from the path that blocked it.
        """
        leaving = self.leaving
        stack = self.stack
        next_arc = self.next_arc
        blocked = self.blocked
        depth = 0
        dead_end_count = 0
        self.paths = 0
        self.hops = 0
        stack[0], next_arc[0], blocked[self.start] = self.start, leaving.indptr[self.start], True
        for _ in range(STEPS_PER_PATH * self.limit + 4 * len(leaving.arc_head)):
            node = stack[depth]
            arc = next_arc[depth]
            if arc == leaving.indptr[node + 1]:
                if depth == 0:
                    return True
                if self.promising[depth]:
                    for i in range(self.dead_before[depth], dead_end_count):
                        blocked[self.dead_ends[i]] = False
                    blocked[node], dead_end_count = False, self.dead_before[depth]
                    self.promising[depth - 1] = True
                else:
                    self.dead_ends[dead_end_count] = node
                    dead_end_count += 1
                depth -= 1
                continue
            next_arc[depth] += 1
            head = leaving.arc_head[arc]
            if blocked[head]:
                continue
            if depth + 1 + self.hops_to_target[head] > self.max_hops:
                self.promising[depth] = True
            elif self.hops_to_target[head] == 0:
                self.promising[depth] = True
                if len(self.first):
                    for hop in range(depth + 1):
                        self.edges[self.hops + hop] = leaving.edge[next_arc[hop] - 1]
                    self.first[self.paths + 1] = self.hops + depth + 1
                self.paths += 1
                self.hops += depth + 1
                if self.paths > self.limit or self.hops > HOPS_PER_PATH * self.limit + len(stack):
                    return False
            else:
                depth += 1
                stack[depth], next_arc[depth], blocked[head] = head, leaving.indptr[head], True
                self.promising[depth] = False
                self.dead_before[depth] = dead_end_count
        return False


@kernel
def _count_forwards(leaving: Adjacency, order: Ints, counts: Floats) -> None:
    for node in order:
        for arc in range(leaving.indptr[node], leaving.indptr[node + 1]):
            counts[leaving.arc_head[arc]] += counts[node]
