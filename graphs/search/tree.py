"""A shortest-path tree that is recomputed cheaply when the weights change a little.

Relaxing every arc once, in order of its tail's distance, is exact and needs no heap: it is the
textbook algorithm for a DAG, with the order in which Dijkstra's algorithm settles the nodes in
place of a topological order. The tree stores the order of an earlier search, which is still nearly
correct under new weights:

1. `_relax_arcs` makes one pass over the arcs in the stored order.
2. An arc that improves a node of lower rank arrives too late, because that node's own arcs have
   been relaxed. `_repair_distances` propagates the improvement with Dijkstra's algorithm,
   restricted to the nodes that the pass has processed.
3. Once repairs cost more than a new order, `reorder_nodes` runs a full Dijkstra search. If the
   weights change too much for any order to last, passes are suspended with exponential backoff.

A DAG's topological order never needs a repair.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from graphs.jit import Flags, Floats, Indices, Ints, Struct, kernel, signed, unsigned, wide
from graphs.jit.vectors import as_bits, fill_array
from graphs.search import heap
from graphs.search.adjacency import Adjacency
from graphs.search.route import is_tied

REORDER_THRESHOLD = 4
"""The nodes are reordered after this many repairs per node."""
MAX_BACKOFF = 256
ARC_BATCH_SIZE = 64
"""The number of arcs that are relaxed between two checks for a repair."""


class ShortestPathTree(Struct):
    """Distances from each node in `order` to `order[0]`, the root, over the `allowed` edges.

    The search runs from the root along reversed edges, which are its arcs. A node's rank is its
    position in the order. Arcs are stored in CSR form by rank: those that leave rank r are
    `indptr[r]` to `indptr[r + 1]`, and arc i reverses the network's edge `edge[i]`.
    """

    inward: Adjacency
    allowed: Flags
    size: int
    node: Indices  # by rank
    rank: Indices  # by node; nodes not in `order` share the last rank, whose distance is infinite
    indptr: Indices  # by rank
    arc_tail: Indices  # by arc: a rank
    arc_head: Indices  # by arc: a rank
    edge: Indices  # by arc
    distance: Floats  # by rank
    next_arc: Indices  # by rank: the arc whose edge is the next hop towards the root
    is_ordered: bool  # whether the order comes from a search
    repair_count: int  # the number of nodes repaired since the last reordering
    backoff_remaining: int  # the number of Dijkstra searches to run before the next pass
    backoff_length: int  # the value of `backoff_remaining` after the next failed pass
    # Scratch arrays, shared by trees that are never computed concurrently:
    settled: Indices
    heap_keys: Floats
    heap_nodes: Indices

    def __init__(
        self,
        inward: Adjacency,
        allowed: Flags,
        order: Ints,
        sharing: ShortestPathTree | None = None,
        **fields: Any,
    ) -> None:
        nodes = len(inward.indptr) - 1
        arcs = len(inward.edge)
        indptr, node, next_arc = np.zeros((3, nodes + 1), np.uint32)
        arc_tail, arc_head, edge = np.empty((3, arcs + 1), np.uint32)
        node[: len(order)] = order
        capacity = nodes + arcs + ARC_BATCH_SIZE + 2 * heap.SPARE_SLOTS
        super().__init__(
            inward=inward,
            allowed=allowed,
            size=len(order),
            node=node,
            rank=np.full(nodes, nodes, np.uint32),
            indptr=indptr,
            arc_tail=arc_tail,
            arc_head=arc_head,
            edge=edge,
            distance=np.full(nodes + 1, np.inf),
            next_arc=next_arc,
            # A repair lists a node once for each tied arc of a batch.
            settled=sharing.settled if sharing else np.empty(nodes + ARC_BATCH_SIZE, np.uint32),
            heap_keys=sharing.heap_keys if sharing else np.empty(capacity),
            heap_nodes=sharing.heap_nodes if sharing else np.empty(capacity, np.uint32),
            **fields,
        )
        self._build_arcs()

    @kernel(shared=True)
    def compute_tree(self, weights: Floats) -> None:
        """Compute `distance` and `next_arc` for every node."""
        if not self.is_ordered:
            self.reorder_nodes(weights)
        elif self.backoff_remaining > 0:
            self.backoff_remaining -= 1
            self.run_dijkstra(weights, np.inf, 0)
        else:
            self._refresh_order(weights, self._relax_arcs(weights, True))

    @kernel(inline=True)
    def run_dijkstra(self, weights: Floats, radius: float, goal: int) -> int:
        """Settle the nodes within `radius` and the one of rank `goal`. Return their number."""
        self._reset_distances()
        heap.initialise_heap(self.heap_keys, self.heap_nodes, 0.0, 0)
        return self.settle_nodes(weights, 1, self.size, radius, goal)

    @kernel(inline=True)
    def _relax_arcs(self, weights: Floats, should_record_arcs: bool) -> bool:
        """Relax each arc once. Return False early if repairs cost as much as a full search."""
        arc_tail = self.arc_tail
        arc_head = self.arc_head
        edge = self.edge
        distance = self.distance
        next_arc = self.next_arc
        self._reset_distances()
        repair_limit = self.repair_count + self.size
        arcs = signed(self.indptr[self.size])
        for start in range(0, arcs, ARC_BATCH_SIZE):
            stop = min(start + ARC_BATCH_SIZE, arcs)
            repair_flag = 0
            # Branch-free, because the comparison is unpredictable. Non-negative floats order as
            # their bits do, so `gain` is negative if the arc improves its head, and
            # `repair_flag` becomes negative if that head also has the lower rank.
            for arc in range(wide(start), wide(stop)):
                tail = arc_tail[arc]
                head = arc_head[arc]
                candidate = distance[tail] + weights[edge[arc]]
                current = distance[head]
                distance[head] = min(candidate, current)
                gain = as_bits(candidate) - as_bits(current)
                repair_flag |= gain & (signed(head) - signed(tail))
                if should_record_arcs:
                    next_arc[head] ^= (next_arc[head] ^ unsigned(arc)) & unsigned(gain >> 63)
            if repair_flag < 0:
                self._repair_distances(weights, start, stop)
                if self.repair_count > repair_limit:
                    return False
        return True

    @kernel(shared=True)
    def _repair_distances(self, weights: Floats, start: int, stop: int) -> None:
        """Propagate the improvements that arcs `start` to `stop` made to processed nodes."""
        arc_tail = self.arc_tail
        arc_head = self.arc_head
        distance = self.distance
        heap_size = 0
        heap.initialise_heap(self.heap_keys, self.heap_nodes, np.inf, 0)
        for arc in range(wide(start), wide(stop)):
            tail = arc_tail[arc]
            head = arc_head[arc]
            candidate = distance[tail] + weights[self.edge[arc]]
            if (head < tail) & (candidate <= distance[head]) & (candidate < np.inf):
                heap.push_entry(self.heap_keys, self.heap_nodes, heap_size, distance[head], head)
                heap_size += 1
        self.repair_count += self.settle_nodes(
            weights, heap_size, arc_tail[stop - 1] + 1, np.inf, 0
        )

    @kernel(inline=True)
    def _refresh_order(self, weights: Floats, swept: bool) -> None:
        """Reorder the nodes if the last pass stopped early, or if repairs have accumulated."""
        if not swept:
            self.backoff_remaining = self.backoff_length
            self.backoff_length = min(2 * self.backoff_length + 1, MAX_BACKOFF)
            self.reorder_nodes(weights)
        elif self.repair_count > REORDER_THRESHOLD * self.size:
            self.backoff_length = 0
            self.reorder_nodes(weights)

    @kernel(inline=True)
    def _reset_distances(self) -> None:
        fill_array(self.distance[: self.size], np.inf)
        self.distance[0] = 0.0

    @kernel(shared=True)
    def settle_nodes(
        self, weights: Floats, heap_size: int, rank_limit: int, radius: float, goal: int
    ) -> int:
        """Run Dijkstra's algorithm from the entries on the heap, over ranks below `rank_limit`.

        It stops past both `radius` and the distance of rank `goal`. It lists the ranks that it
        settles in `settled`, and returns their number.
        """
        indptr = self.indptr
        arc_head = self.arc_head
        edge = self.edge
        distance = self.distance
        keys = self.heap_keys
        nodes = self.heap_nodes
        settled = self.settled
        count = 0
        while heap_size:
            key = keys[0]
            tail = nodes[0]
            if key > radius and not is_tied(key, distance[goal]):
                break
            heap.drop_first(keys, nodes, heap_size)
            heap_size -= 1
            if key > distance[tail]:
                continue
            settled[unsigned(count)] = tail
            count += 1
            for arc in range(indptr[tail], indptr[unsigned(tail + 1)]):
                head = arc_head[arc]
                candidate = key + weights[edge[arc]]
                if candidate < distance[head]:
                    distance[head] = candidate
                    self.next_arc[head] = arc
                    if head < rank_limit:
                        heap.push_entry(keys, nodes, heap_size, candidate, head)
                        heap_size += 1
        return count

    @kernel(shared=True)
    def reorder_nodes(self, weights: Floats) -> None:
        """Run a full Dijkstra search, and rank the nodes in the order in which it settles them."""
        count = self.run_dijkstra(weights, np.inf, 0)
        keys = self.heap_keys
        for rank in range(self.size):
            if self.distance[rank] == np.inf:
                self.settled[count] = rank
                count += 1
        for rank in range(self.size):
            old_rank = self.settled[rank]
            self.settled[rank] = self.node[old_rank]
            keys[rank] = self.distance[old_rank]
        for rank in range(self.size):
            self.node[rank] = self.settled[rank]
            self.distance[rank] = keys[rank]
        self._build_arcs()
        self.is_ordered = True
        for arc in range(self.indptr[self.size]):  # the arcs have new numbers
            tail = self.arc_tail[arc]
            head = self.arc_head[arc]
            if tail < head and keys[tail] + weights[self.edge[arc]] == keys[head]:
                self.next_arc[head] = arc

    @kernel(shared=True, brief=True)
    def _build_arcs(self) -> None:
        """Rebuild `rank` and the CSR arrays from the order in `node`."""
        inward = self.inward
        node = self.node
        rank = self.rank
        allowed = self.allowed
        for tail in range(self.size):
            rank[node[tail]] = tail
        count = 0
        for tail in range(self.size):
            self.indptr[tail] = count
            for arc in range(inward.indptr[node[tail]], inward.indptr[node[tail] + 1]):
                self.arc_tail[count] = tail
                self.arc_head[count] = rank[inward.arc_head[arc]]
                self.edge[count] = inward.edge[arc]
                count += allowed[inward.edge[arc]]  # the next arc overwrites an excluded one
        self.indptr[self.size] = count
        self.repair_count = 0
