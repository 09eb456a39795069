"""Edges grouped by one endpoint, and unweighted traversals."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from graphs.jit import Flags, Indices, Ints, Struct, kernel


class Adjacency(Struct):
    """An adjacency list in compressed sparse row (CSR) form.

    Node v's arcs are `indptr[v]` to `indptr[v + 1]`. Arc i is edge `edge[i]`, and leads to node
    `arc_head[i]`.
    """

    indptr: Indices
    arc_head: Indices
    edge: Indices

    def __init__(
        self, n_nodes: int, near: NDArray[np.int64], far: NDArray[np.int64], keep: Flags
    ) -> None:
        edges = np.flatnonzero(keep)
        edges = edges[np.argsort(near[edges], kind="stable")]
        degrees = np.bincount(near[edges] + 1, minlength=n_nodes + 1)
        super().__init__(indptr=degrees.cumsum(), arc_head=far[edges], edge=edges)

    def count_hops(self, root: int, dead_ends: Flags | None = None) -> Ints:
        """Return each node's hop count from `root`, or -1. No path passes through `dead_ends`."""
        hops = np.full(len(self.indptr) - 1, -1)
        is_dead_end = np.zeros(len(hops), bool) if dead_ends is None else dead_ends.copy()
        self._search_breadth_first(root, is_dead_end, hops, np.empty_like(hops))
        return hops

    def sort_topologically(self, root: int) -> Ints:
        """Return the nodes in topological order, omitting those on or downstream of a cycle."""
        in_degrees = np.bincount(self.arc_head, minlength=len(self.indptr) - 1)
        order = np.empty_like(in_degrees)
        return order[: self._remove_sources(root, in_degrees, order)]

    @kernel(brief=True)
    def _search_breadth_first(self, root: int, is_dead_end: Flags, hops: Ints, queue: Ints) -> None:
        hops[root] = 0
        queue[0] = root
        read_index = 0
        write_index = 1
        while read_index < write_index:
            node = queue[read_index]
            read_index += 1
            for arc in range(self.indptr[node], self.indptr[node + 1]):
                head = self.arc_head[arc]
                if hops[head] < 0:
                    hops[head] = hops[node] + 1
                    queue[write_index] = head
                    write_index += not is_dead_end[head]

    @kernel(brief=True)
    def _remove_sources(self, root: int, in_degrees: Ints, order: Ints) -> int:
        order[0] = root
        read_index = 0
        write_index = 1
        while read_index < write_index:
            node = order[read_index]
            read_index += 1
            for arc in range(self.indptr[node], self.indptr[node + 1]):
                head = self.arc_head[arc]
                in_degrees[head] -= 1
                if in_degrees[head] == 0:
                    order[write_index] = head
                    write_index += 1
        return write_index


def find_usable_edges(end: int, tails: Ints, heads: Ints, endpoint_only: Flags | None) -> Flags:
    """Flag the edges usable by a path to `end`, or from it if `tails` and `heads` are swapped."""
    allowed = (tails != heads) & (tails != end)
    if endpoint_only is not None:
        allowed &= ~endpoint_only[heads] | (heads == end)
    return allowed
