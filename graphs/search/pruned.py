"""Shortest paths under non-decreasing weights, such as FTPL's totals, on a pruned subgraph.

If the shortest path through an edge costs more than `bound` now, it always will, so the edge can
be pruned. While the remaining subgraph contains a path of cost at most `bound`, that path is the
shortest in the whole graph. When it no longer does, the subgraph is rebuilt with a higher bound,
unless every weight has grown by a common factor: the bound then grows by that factor too.

A higher bound gives a subgraph that lasts longer and costs more to search. `_plan_lifetime`
balances the two. It affects only the speed, never the path.
"""

from __future__ import annotations

import math

import numpy as np

from graphs.jit import Floats, Struct, kernel, unsigned
from graphs.jit.vectors import as_bits, copy_array, from_bits
from graphs.search.route import Route
from graphs.search.single_pair import SinglePairSearch
from graphs.search.tree import MAX_BACKOFF

BUILD_COST = 5
"""The cost of building a subgraph, in passes over the whole graph."""
OVERHEAD = 500
"""The fixed cost of building a subgraph, in arcs."""
MAX_WORK_SHARE = 0.8
"""Pruning is suspended unless it is predicted to reduce the work to this share."""
MAX_LIFETIME_FACTOR = 8
"""A subgraph that lasts twice this many lifetimes is too large, as after a failure: rebuild it."""
WARM_UP = 8
ROUNDING = 1e-9


class PrunedSearch(Struct):
    """Every search takes `weights`, and a `floor`: a lower bound on them now and in future."""

    full: SinglePairSearch  # distances to the target
    reverse: SinglePairSearch  # distances from the source
    pruned: SinglePairSearch  # distances to the target, in the subgraph
    is_pruned: bool  # whether the last result is in `pruned`, rather than in `full`
    cost: float
    bound: float  # every path through a pruned edge costs more than this
    bound_when_built: float
    cost_when_built: float
    floor_when_built: Floats
    growth: float  # the mean increase of `cost` per search
    age: int  # the number of searches since the subgraph was built
    lifetime: float  # the number of searches that a subgraph is planned to last
    backoff_remaining: int  # the number of full searches to run before the next build
    backoff_length: int

    def __init__(
        self,
        full: SinglePairSearch,
        reverse: SinglePairSearch,
        pruned: SinglePairSearch,
        n_edges: int,
    ) -> None:
        super().__init__(
            full=full, reverse=reverse, pruned=pruned, lifetime=WARM_UP, backoff_remaining=WARM_UP
        )
        self.floor_when_built = np.empty(n_edges)

    @kernel(inline=True)
    def find_cost(self, weights: Floats, floor: Floats) -> float:
        """Return the cost of the shortest path."""
        self.age += 1
        if self.is_pruned and self.pruned.relax_all(weights):
            self.cost = self.pruned.cost
        else:
            self.cost = np.inf
        if self.cost > self.bound or self.age > 2 * MAX_LIFETIME_FACTOR * self.lifetime:
            self._refresh_subgraph(weights, floor)
        return self.cost

    @kernel(inline=True)
    def find_cost_unpruned(self, weights: Floats, from_scratch: bool) -> float:
        """Return the cost under arbitrary weights. With `from_scratch`, reuse no node order."""
        full = self.full
        self.is_pruned = False
        if from_scratch and not full.is_dag:
            self.cost = full.search_from_scratch(weights, 0.0)
        else:
            self.cost = full.find_cost(weights)
        return self.cost

    @kernel(inline=True)
    def update_route(self, route: Route, weights: Floats) -> bool:
        """After a search, set `route` to the shortest path, unless it is tied with that."""
        return (self.pruned if self.is_pruned else self.full).update_route(route, weights)

    @kernel(shared=True)
    def _refresh_subgraph(self, weights: Floats, floor: Floats) -> None:
        """Make `cost` exact. On entry it is only an upper bound, which may be infinite."""
        is_suspended = self.backoff_remaining > 0
        if not is_suspended and self.bound < self.cost < np.inf and self._extend_bound(floor):
            return
        lifetime_ratio = 1.0
        if self.is_pruned:
            lifetime_ratio = min(max(self.age / self.lifetime, 1.0), MAX_LIFETIME_FACTOR)
        self.is_pruned = False
        if is_suspended or self.cost == np.inf:
            self.cost = self.full.find_cost(weights)
        if self.cost == np.inf:
            return
        if is_suspended:
            self.backoff_remaining -= 1
        else:
            self._build_subgraph(weights, floor)
            self._plan_lifetime(lifetime_ratio)
        self.cost_when_built = self.cost
        self.age = 0

    @kernel(inline=True)
    def _extend_bound(self, floor: Floats) -> bool:
        """Scale `bound` by the weights' common growth. Return whether it lasts another search."""
        self.bound = self.bound_when_built * _find_minimum_ratio(floor, self.floor_when_built)
        return self.cost + self.growth <= self.bound

    @kernel(inline=True)
    def _build_subgraph(self, weights: Floats, floor: Floats) -> None:
        """Build a subgraph that lasts about `lifetime` searches, and search it."""
        self.growth = max(self.cost - self.cost_when_built, 0.0) / self.age
        self.bound = self.bound_when_built = self.cost + self.lifetime * self.growth
        copy_array(floor, self.floor_when_built)
        radius = np.nextafter(self.bound + ROUNDING * abs(self.bound), np.inf)
        self.full.find_cost_within(floor, radius)
        self.reverse.find_cost_within(floor, radius)
        self._prune_arcs(floor, radius)
        self.is_pruned = self.pruned.relax_all(weights) and self.pruned.cost <= radius
        self.cost = self.pruned.cost if self.is_pruned else self.full.find_cost(weights)

    @kernel(inline=True)
    def _plan_lifetime(self, stretch: float) -> None:
        """Choose the `lifetime` L that minimises the work per search, build_cost / L + arcs.

        The model is arcs = size * sqrt(L). The last subgraph lasted `stretch` times
        as long as planned, which amortises the cost of building.
        """
        arcs = self.pruned.indptr[self.pruned.size]
        all_arcs = self.full.indptr[self.full.size]
        build_cost = (BUILD_COST * all_arcs + OVERHEAD) / stretch
        size = max(arcs, 1) / math.sqrt(self.lifetime)
        optimal_lifetime = (2 * build_cost / size) ** (2 / 3)
        # Move only to the geometric mean, because the model is approximate.
        self.lifetime = min(math.sqrt(optimal_lifetime * self.lifetime), 3 * self.lifetime)
        # At the best lifetime, building is a third of the work.
        if 3 * build_cost / optimal_lifetime < MAX_WORK_SHARE * all_arcs + OVERHEAD:
            self.backoff_length = 0
        else:  # pruning would save too little
            self.backoff_remaining = self.backoff_length = min(
                2 * self.backoff_length + 2 * WARM_UP, MAX_BACKOFF
            )

    @kernel
    def _prune_arcs(self, floor: Floats, radius: float) -> None:
        """Copy to `pruned` the arcs on a path of cost at most `radius`, in the order of `full`."""
        full = self.full
        pruned = self.pruned
        reverse = self.reverse
        to_target = full.distance
        # Both are by rank in `full`, and borrow its scratch arrays, unused between searches.
        from_source = full.heap_keys
        pruned_rank = full.settled
        for rank in range(pruned.size):
            pruned.rank[pruned.node[rank]] = len(pruned.rank)
        size = 0
        for rank in range(full.size):
            node = full.node[rank]
            from_source[rank] = reverse.distance[reverse.rank[node]]
            if from_source[rank] + to_target[rank] <= radius:
                pruned_rank[rank] = size
                pruned.rank[node] = size
                pruned.node[size] = node
                size += 1
            else:
                from_source[rank] = np.inf
        arc_tail = pruned.arc_tail
        arc_head = pruned.arc_head
        edge = pruned.edge
        count = unsigned(0)
        for rank in range(size):
            tail = full.rank[pruned.node[rank]]
            pruned.indptr[rank] = count
            for arc in range(full.indptr[tail], full.indptr[tail + 1]):
                head = full.arc_head[arc]
                arc_tail[count] = rank
                arc_head[count] = pruned_rank[head]
                edge[count] = full.edge[arc]
                # Branch-free: the next arc overwrites one that is pruned.
                is_kept = from_source[head] + floor[full.edge[arc]] + to_target[tail] <= radius
                count = unsigned(count + is_kept)
        pruned.indptr[size] = count
        pruned.size = size


@kernel
def _find_minimum_ratio(now: Floats, before: Floats) -> float:
    """Return the minimum of `now / before`, or at most 1 if any of `before` is negative."""
    minimum = as_bits(2.0**50)
    for edge in range(len(now)):
        ratio = now[edge] / before[edge] if before[edge] > 0 else 1.0 if before[edge] else np.inf
        minimum = min(minimum, as_bits(ratio))
    return from_bits(minimum)
