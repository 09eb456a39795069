"""The shortest path of one pair: from the source, `goal`, to the target, the tree's root."""

from __future__ import annotations

import numpy as np

from graphs.jit import Flags, Floats, Indices, Ints, kernel, signed
from graphs.jit.randomness import draw_uniform
from graphs.search.adjacency import Adjacency
from graphs.search.route import TIE_TOLERANCE, Route, is_tied
from graphs.search.tree import ShortestPathTree

EARLY_STOP_RATIO = 10
"""Dijkstra with an early stop is faster than a pass if it settles under one node in this many."""


class SinglePairSearch(ShortestPathTree):
    """Computes distances only, and traces the path when the current route stops being shortest."""

    outward: Adjacency
    goal: int  # the source, which is where a search from the root can stop
    is_dag: bool
    cost: float  # the goal's distance
    closer_node_count: int  # how many nodes are nearer than the goal
    path_edges: Indices
    path_nodes: Indices
    visited: Flags

    def __init__(
        self,
        inward: Adjacency,
        outward: Adjacency,
        allowed: Flags,
        order: Ints,
        goal: int,
        is_dag: bool,
    ) -> None:
        path_edges, path_nodes = np.empty((2, len(inward.indptr)), np.uint32)
        super().__init__(
            inward,
            allowed,
            order,
            outward=outward,
            goal=goal,
            is_dag=is_dag,
            path_edges=path_edges,
            path_nodes=path_nodes,
            visited=np.zeros(len(path_edges), bool),
        )
        self.closer_node_count = self.rank[goal]

    @kernel(inline=True)
    def find_cost(self, weights: Floats) -> float:
        """Return the cost of the shortest path. Negative weights require a DAG."""
        return self.find_cost_within(weights, 0.0)

    @kernel(shared=True)
    def find_cost_within(self, weights: Floats, radius: float) -> float:
        """Return the cost of the shortest path, and compute all distances up to `radius`."""
        is_goal_near = self.closer_node_count * EARLY_STOP_RATIO < self.size and radius == 0
        if not self.is_dag and (self.backoff_remaining > 0 or is_goal_near):
            self.backoff_remaining = max(self.backoff_remaining - 1, 0)
            return self.search_from_scratch(weights, radius)
        self._refresh_order(weights, self.relax_all(weights))
        self.closer_node_count = self.rank[self.goal]
        self.cost = self.distance[self.closer_node_count]
        return self.cost

    @kernel(shared=True)
    def search_from_scratch(self, weights: Floats, radius: float) -> float:
        self.closer_node_count = self.run_dijkstra(weights, radius, self.rank[self.goal])
        self.cost = self.distance[self.rank[self.goal]]
        return self.cost

    @kernel(shared=True)
    def relax_all(self, weights: Floats) -> bool:
        """Make one pass over the arcs. `cost` is valid only if this returns True."""
        is_complete = self._relax_arcs(weights, False)
        self.cost = self.distance[self.rank[self.goal]]
        return is_complete

    @kernel(inline=True)
    def update_route(self, route: Route, weights: Floats) -> bool:
        """After `find_cost`, set `route` to the shortest path, unless it is tied with that.

        Returns False if there is no path.
        """
        if self.cost == np.inf:
            return False
        if not is_tied(route.compute_cost(weights), self.cost):
            self.trace_path(route, weights, 0)
        return True

    @kernel(shared=True)
    def trace_path(self, route: Route, weights: Floats, key: int) -> None:
        """Write a shortest path to `route`, by depth-first search over the edges with no slack.

        With `key` 0 the lowest edge goes first, so the path depends on the weights alone and not
        on earlier searches. Any other key draws each hop evenly from the edges that tie.
        """
        outward = self.outward
        rank = self.rank
        distance = self.distance
        visited = self.visited
        path_edges = self.path_edges
        path_nodes = self.path_nodes
        visited_nodes = self.settled
        tail = self.goal
        depth = 0
        count = 1
        visited[tail] = True
        visited_nodes[0] = tail
        while rank[tail] != 0:
            limit = distance[rank[tail]] * (1 + TIE_TOLERANCE if key else 1)
            choice = -1
            tie_count = 0
            for arc in range(outward.indptr[tail], outward.indptr[tail + 1]):
                head = outward.arc_head[arc]
                if distance[rank[head]] + weights[outward.edge[arc]] <= limit and not visited[head]:
                    tie_count += 1
                    if tie_count == 1 or draw_uniform(key, arc) * tie_count < 1:
                        choice = signed(arc)
                    if not key:
                        break
            if choice < 0:  # a dead end, which only a cycle of zero cost can make
                if depth == 0:
                    break
                depth -= 1
                tail = path_nodes[depth]
                continue
            path_nodes[depth] = tail
            path_edges[depth] = outward.edge[choice]
            tail = outward.arc_head[choice]
            visited[tail] = True
            visited_nodes[count] = tail
            depth += 1
            count += 1
        for i in range(count):
            visited[visited_nodes[i]] = False
        route.assign_edges(path_edges, depth)
