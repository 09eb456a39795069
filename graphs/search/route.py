"""Path representations for kernels (routes and loop-erased walks), and the tie tolerance."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from graphs.jit import Floats, Indices, Ints, Struct, kernel, unsigned
from graphs.network import Network

TIE_TOLERANCE = 1e-12


@kernel(inline=True)
def is_tied(cost: float, best: float) -> bool:
    """Return whether `cost` is at most `best`, within the relative `TIE_TOLERANCE`."""
    return cost <= best + TIE_TOLERANCE * abs(best)


class Route(Struct):
    """The path `edges[:length]`, and the one last committed. `version` changes with the path."""

    edges: Indices
    length: int
    version: int
    committed: Indices
    committed_length: int
    committed_version: int

    def __init__(self, room: int, edges: ArrayLike = ()) -> None:
        super().__init__(edges=np.zeros(room, np.uint32), committed=np.zeros(room, np.uint32))
        path = np.asarray(edges)
        self.edges[: len(path)] = self.committed[: len(path)] = path
        self.length = self.committed_length = len(path)

    def get_edges(self) -> Indices:
        return self.edges[: self.length]

    def set_edges(self, edges: ArrayLike) -> None:
        path = np.asarray(edges, np.uint32)
        self.assign_edges(path.copy(), len(path))

    @kernel(shared=True, brief=True)
    def assign_edges(self, edges: Indices, length: int) -> None:
        changed = length != self.length
        for hop in range(length):
            changed |= self.edges[hop] != edges[hop]
            self.edges[hop] = edges[hop]
        self.length = length
        self.version += changed

    @kernel(inline=True)
    def has_moved(self) -> bool:
        return self.committed_version != self.version

    @kernel(inline=True)
    def commit_edges(self) -> None:
        if self.has_moved():
            for hop in range(self.length):
                self.committed[hop] = self.edges[hop]
            self.committed_length = self.length
            self.committed_version = self.version

    @kernel(inline=True)
    def revert_edges(self) -> None:
        if self.has_moved():
            self.assign_edges(self.committed, self.committed_length)
            self.committed_version = self.version

    @kernel(inline=True)
    def compute_cost(self, weights: Floats) -> float:
        """Sum `weights` from the target backwards, to round exactly as a search's distance does."""
        edges = self.edges
        total = 0.0 if self.length else np.inf
        for hop in range(self.length - 1, -1, -1):
            total += weights[edges[unsigned(hop)]]
        return total


class Walk(Struct):
    """A walk that erases each loop as it closes, which leaves the path `edges[:length]`."""

    tails: Ints
    heads: Ints
    edges: Indices
    length: int
    left_at: Ints  # by node: the hop that last left it, which may since have been erased

    def __init__(self, network: Network) -> None:
        edges = np.zeros(network.n_nodes, np.uint32)
        left_at = np.zeros(network.n_nodes, int)
        super().__init__(tails=network.tails, heads=network.heads, edges=edges, left_at=left_at)

    @kernel
    def append_edge(self, edge: int) -> None:
        self.left_at[self.tails[edge]] = self.length
        self.edges[self.length] = edge
        self.length += 1
        loop_start = self.left_at[self.heads[edge]]
        if loop_start < self.length and self.tails[self.edges[loop_start]] == self.heads[edge]:
            self.length = loop_start
