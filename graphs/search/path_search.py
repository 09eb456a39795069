"""The search that policies call: it masks the edges that are down, and caches its result."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphs.jit import Flags, Floats, Struct, kernel
from graphs.search.pruned import PrunedSearch
from graphs.search.route import Route
from graphs.search.single_pair import SinglePairSearch

UNVERSIONED = -1
"""The version to pass with weights that may have changed arbitrarily."""


class EdgeMask(Struct):
    """The edges that are down."""

    down: Flags
    count: int
    version: int  # changes with `down`

    def __init__(self, n_edges: int) -> None:
        super().__init__(down=np.zeros(n_edges, bool))

    @kernel(shared=True)
    def set_down(self, down: Flags) -> None:
        mask = self.down
        count = 0
        changes = 0
        for edge in range(len(mask)):
            changes += mask[edge] != down[edge]
            mask[edge] = down[edge]
            count += down[edge]
        self.count = count
        self.version += changes > 0

    @kernel(shared=True)
    def mask_weights(self, weights: Floats, out: Floats) -> None:
        """Write `weights` to `out`, with infinity on the edges that are down."""
        down = self.down
        for edge in range(len(down)):
            out[edge] = np.inf if down[edge] else weights[edge]


class PathSearch(Struct):
    """Weights have a version. The result is cached until that or the mask changes."""

    pair_search: SinglePairSearch
    mask: EdgeMask
    masked: Floats
    cost: float
    version: int
    mask_version: int

    def __init__(self, pair_search: SinglePairSearch, mask: EdgeMask, **fields: Any) -> None:
        masked = np.empty(len(mask.down))
        super().__init__(
            pair_search=pair_search, mask=mask, masked=masked, version=UNVERSIONED, **fields
        )

    @kernel(inline=True)
    def find_cost(self, weights: Floats, version: int) -> float:
        """Return the cost of the shortest path that is up, or infinity."""
        mask = self.mask
        if version == UNVERSIONED or version != self.version or mask.version != self.mask_version:
            if mask.count:
                mask.mask_weights(weights, self.masked)
            self.version, self.mask_version = version, mask.version
            self.cost = self._find_cost(self.masked if mask.count else weights, weights)
        return self.cost

    @kernel(inline=True)
    def update_route(self, route: Route, weights: Floats, version: int) -> bool:
        """Set `route` to the shortest path that is up, unless tied. Return whether one is up."""
        self.find_cost(weights, version)
        return self._update_route(route, self.masked if self.mask.count else weights)

    @kernel(inline=True)
    def _find_cost(self, masked: Floats, weights: Floats) -> float:
        return self.pair_search.find_cost(masked)

    @kernel(inline=True)
    def _update_route(self, route: Route, masked: Floats) -> bool:
        return self.pair_search.update_route(route, masked)


class MonotoneSearch(PathSearch):
    """A search that prunes the graph. No weight may decrease from one version to the next."""

    pruned_search: PrunedSearch
    incremental: bool  # False reuses nothing of the last search

    @kernel(inline=True)
    def _find_cost(self, masked: Floats, weights: Floats) -> float:
        # A masked edge may come up again, so the floor is the unmasked `weights`.
        if self.incremental and self.version != UNVERSIONED:
            return self.pruned_search.find_cost(masked, weights)
        return self.pruned_search.find_cost_unpruned(masked, not self.incremental)

    @kernel(inline=True)
    def _update_route(self, route: Route, masked: Floats) -> bool:
        return self.pruned_search.update_route(route, masked)
