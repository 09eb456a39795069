"""Loop-free split ratios towards each of several destinations."""

from __future__ import annotations

import numpy as np

from graphs.jit import Floats, Indices, Ints, Struct, kernel, unsigned, wide


class Splits(Struct):
    """Destination k has arcs `start[k]` to `stop[k]`; each takes a `share` of its tail's traffic.

    A node's arcs are contiguous, and follow all the arcs of its successors. So a forward pass
    propagates costs from the destination, and a backward pass propagates traffic to it. A tree,
    ECMP and a demand's single path all have this form.
    """

    roots: Ints
    start: Ints
    stop: Ints
    tail: Indices
    head: Indices
    edge: Indices
    share: Floats

    def __init__(self, roots: Ints, room: int) -> None:
        """Allocate `room` arcs for each destination in `roots`."""
        start = room * np.arange(len(roots))
        tail, head, edge = np.empty((3, room * len(roots) + 1), np.uint32)
        super().__init__(roots=roots, start=start, stop=start.copy(), tail=tail, head=head)
        self.edge = edge
        self.share = np.empty(len(edge))

    def copy_compact(self) -> Splits:
        """Return a copy with no unused capacity."""
        clone = Splits(self.roots, 0)
        sizes = self.stop - self.start
        clone.stop = sizes.cumsum()
        clone.start = clone.stop - sizes
        arcs = np.repeat(self.start - clone.start, sizes) + np.arange(sizes.sum())
        for name in ("tail", "head", "edge", "share"):
            setattr(clone, name, getattr(self, name)[arcs])
        return clone

    @kernel(inline=True)
    def set_arc(self, arc: int, tail: int, head: int, edge: int, share: float) -> None:
        arc = wide(arc)
        self.tail[arc] = tail
        self.head[arc] = head
        self.edge[arc] = edge
        self.share[arc] = share

    @kernel(inline=True)
    def append_arc(self, k: int, tail: int, head: int, edge: int, share: float) -> None:
        self.set_arc(self.stop[unsigned(k)], tail, head, edge, share)
        self.stop[unsigned(k)] += 1
