"""A shortest-path tree for each of several destinations, and the split ratios that follow it.

ECMP's tie-break on cycles of zero metric, where equal-cost next hops alone would form a loop.
An edge on such a cycle counts as an infinitesimal: among the shortest paths, those with the fewest
such edges win. The count is a secondary key and is not added to the distance, because no
single epsilon is both above the tie tolerance at a distance of 1e8 and below a metric of 1e-6.
"""

from __future__ import annotations

import numpy as np

from graphs.jit import Flags, Floats, Indices, Ints, Matrix, Struct, kernel, signed, unsigned, wide
from graphs.jit.vectors import exp, fill_array
from graphs.network import Network
from graphs.search import heap
from graphs.search.adjacency import Adjacency, find_usable_edges
from graphs.search.route import TIE_TOLERANCE, is_tied
from graphs.search.splits import Splits
from graphs.search.tree import ShortestPathTree

NEGLIGIBLE = 2 * TIE_TOLERANCE
"""A weight up to this fraction of a distance may tie with zero; the factor covers rounding."""


def find_zero_cycle_edges(network: Network, weights: Floats) -> Flags:
    """Flag the edges on a cycle of `weights` that are all negligible at the longest distance."""
    tails = network.tails
    heads = network.heads
    descending = np.sort(weights[np.isfinite(weights)])[::-1]
    distance_bound = descending[: network.n_nodes - 1].sum()
    negligible = (weights <= NEGLIGIBLE * distance_bound) & (tails != heads)
    is_stub = _find_stub_nodes(network)  # such as a road network's zones; no path passes through
    negligible &= ~(is_stub[tails] | is_stub[heads])
    forward = (tails * network.n_nodes + heads)[negligible]
    backward = (heads * network.n_nodes + tails)[negligible]
    if np.isin(forward, backward).all():  # the common case, which avoids importing scipy
        return negligible

    from scipy.sparse import coo_array, csgraph

    ends = (tails[negligible], heads[negligible])
    matrix = coo_array((np.ones(len(forward)), ends), shape=(network.n_nodes, network.n_nodes))
    _, component = csgraph.connected_components(matrix, connection="strong")
    return negligible & (component[tails] == component[heads])


def _find_stub_nodes(network: Network) -> Flags:
    """Flag the nodes with just one edge each way, to and from the same neighbour."""
    node_count = network.n_nodes
    out_degrees = np.bincount(network.tails, minlength=node_count)
    in_degrees = np.bincount(network.heads, minlength=node_count)
    successors = np.bincount(network.tails, network.heads, node_count)
    predecessors = np.bincount(network.heads, network.tails, node_count)
    return (out_degrees == 1) & (in_degrees == 1) & (successors == predecessors)


class ZeroHopCounter(Struct):
    """For each of several trees, the fewest zero-cycle edges on a shortest path from each node.

    Nodes are indexed by their rank in the tree's order. Unless `is_active`, there is no zero cycle,
    `counts` is empty and the kernels must not be called.
    """

    is_active: bool
    on_cycle: Flags  # by edge
    outward: Adjacency
    counts: Matrix  # by tree and rank
    saved_counts: Floats  # by rank

    def __init__(
        self, network: Network, weights: Floats, outward: Adjacency, tree_count: int
    ) -> None:
        on_cycle = find_zero_cycle_edges(network, weights)
        is_active = bool(on_cycle.any())
        rank_count = network.n_nodes + 1 if is_active else 0
        super().__init__(
            is_active=is_active,
            on_cycle=on_cycle,
            outward=outward,
            counts=np.zeros((tree_count, rank_count)),
            saved_counts=np.zeros(rank_count),
        )

    @kernel(shared=True)
    def count_hops(self, k: int, tree: ShortestPathTree, ranks: Indices, weights: Floats) -> None:
        """Recompute tree `k`'s counts at `ranks`, by Dijkstra's algorithm over the tight edges.

        `ranks` excludes the root. The distances, and all other nodes' counts, must be up to date.
        """
        counts = self.counts[k]
        keys = tree.heap_keys
        nodes = tree.heap_nodes
        for rank in ranks:
            self.saved_counts[rank] = counts[rank]
            counts[rank] = np.inf
        heap.initialise_heap(keys, nodes, np.inf, 0)
        heap_size = 0
        for rank in ranks:
            counts[rank] = self._find_best_count(k, tree, rank, weights)
            if counts[rank] < np.inf:
                heap.push_entry(keys, nodes, heap_size, counts[rank], rank)
                heap_size += 1
        while heap_size:
            key = keys[0]
            head = nodes[0]
            heap.drop_first(keys, nodes, heap_size)
            heap_size -= 1
            if key > counts[head]:
                continue
            for arc in range(tree.indptr[head], tree.indptr[head + 1]):
                tail = tree.arc_head[arc]
                count = self._count_via_edge(k, tree, tail, head, tree.edge[arc], weights)
                if count < counts[tail]:
                    counts[tail] = count
                    heap.push_entry(keys, nodes, heap_size, count, tail)
                    heap_size += 1

    @kernel(inline=True)
    def restore_counts(self, k: int, ranks: Indices) -> None:
        """Undo the last `count_hops`, which had the same `k` and `ranks`."""
        for rank in ranks:
            self.counts[k, rank] = self.saved_counts[rank]

    @kernel(shared=True)
    def is_next_hop(
        self, k: int, tree: ShortestPathTree, tail: int, head: int, edge: int, weights: Floats
    ) -> bool:
        """Return whether `edge` starts a shortest path from `tail` with the fewest zero hops."""
        count = self._count_via_edge(k, tree, tail, head, edge, weights)
        return count < np.inf and count == self.counts[k, tail]

    @kernel(inline=True)
    def _find_best_count(self, k: int, tree: ShortestPathTree, tail: int, weights: Floats) -> float:
        outward = self.outward
        node = tree.node[tail]
        best = np.inf
        for arc in range(outward.indptr[node], outward.indptr[node + 1]):
            edge = outward.edge[arc]
            if tree.allowed[edge]:
                head = tree.rank[outward.arc_head[arc]]
                best = min(best, self._count_via_edge(k, tree, tail, head, edge, weights))
        return best

    @kernel(shared=True)
    def _count_via_edge(
        self, k: int, tree: ShortestPathTree, tail: int, head: int, edge: int, weights: Floats
    ) -> float:
        """Return the count at rank `tail` via `edge`, or infinity if it is on no shortest path."""
        distance = tree.distance[tail]
        if distance == np.inf or not is_tied(tree.distance[head] + weights[edge], distance):
            return np.inf
        if self.on_cycle[edge] and weights[edge] <= NEGLIGIBLE * distance:
            return self.counts[k, head] + 1
        return self.counts[k, head]


class Forest(Struct):
    """One shortest-path tree per root. Not thread-safe: the trees share their scratch buffers.

    No tree uses the network's `drained` edges, whatever their weights.

    >>> net = Network.from_edges("ssa", "tat")
    >>> forest, splits = Forest(net, np.array([1])), Splits(np.array([1]), 3)
    >>> forest.split_traffic(0, np.array([2.0, 1, 1]), np.inf, splits)
    >>> splits.edge[:3].tolist(), splits.share[:3].tolist()
    ([2, 0, 1], [1.0, 0.5, 0.5])
    """

    trees: tuple[ShortestPathTree, ...]
    outward: Adjacency
    zero_hops: ZeroHopCounter
    tails: Ints
    listed: Ints  # by rank: equal to `stamp` once its arcs are in the splits
    stamp: int
    pending: Indices  # ranks
    rerouted: Ints  # by node: equal to `stamp` if a failure may have changed its arcs
    stack: Indices
    tried: Ints  # by rank: equal to `attempt` once it has been on the stack
    attempt: int
    kept: Floats  # by rank: a distance to restore, or the log of the total mass of its paths

    def __init__(self, network: Network, roots: Ints, metric: Floats | None = None) -> None:
        """Allocate a tree for each of `roots`.

        An even `split_traffic` breaks ties on the zero cycles of `metric`, which defaults to the
        network's routing weights.
        """
        if metric is None:
            metric = network.compute_routing_weights()
        node_count = network.n_nodes
        tails = network.tails
        heads = network.heads
        inward = Adjacency(node_count, heads, tails, tails != heads)
        trees = list[ShortestPathTree]()
        # An edge to a node whose only edge leads back is on no path, unless that node is the root.
        sole_successor = np.where(
            np.bincount(tails, minlength=node_count) == 1, np.bincount(tails, heads, node_count), -1
        )
        is_dead_end = sole_successor[heads] == tails
        usable = ~network.drained
        for root in roots.tolist():
            order = np.arange(node_count)
            order[0] = root
            order[root] = 0
            allowed = find_usable_edges(root, tails, heads, network.endpoint_only)
            allowed &= usable & (~is_dead_end | (heads == root))
            trees.append(ShortestPathTree(inward, allowed, order, trees[0] if trees else None))
        outward = Adjacency(node_count, tails, heads, tails != heads)
        zero_hops = ZeroHopCounter(network, metric, outward, len(roots))
        super().__init__(trees=trees, outward=outward, zero_hops=zero_hops)
        self.tails = tails
        self.listed = np.zeros(node_count + 1, int)
        self.rerouted = np.zeros(node_count, int)
        self.stack = np.empty(node_count, np.uint32)
        self.tried = np.zeros(node_count, int)
        self.pending = np.empty(node_count, np.uint32)
        self.kept = np.empty(node_count)

    @kernel
    def follow_all(self, weights: Floats, splits: Splits) -> None:
        for k in range(len(self.trees)):
            self.write_tree(k, weights, splits)

    @kernel
    def split_all(self, weights: Floats, rate: float, splits: Splits) -> None:
        for k in range(len(self.trees)):
            self.split_traffic(k, weights, rate, splits)

    @kernel(shared=True)
    def write_tree(self, k: int, weights: Floats, splits: Splits) -> None:
        """Write one shortest path from each node to root `k` into `splits`."""
        tree = self.trees[k]
        listed = self.listed
        pending = self.pending
        tree.compute_tree(weights)
        self.stamp += 1
        node = tree.node
        arc_tail = tree.arc_tail
        next_arc = tree.next_arc
        stamp = self.stamp
        start = splits.start[k]
        distance = tree.distance
        edges = tree.edge
        tail = splits.tail[start:]
        head = splits.head[start:]
        edge = splits.edge[start:]
        listed[0], count = stamp, wide(0)
        for rank in range(wide(1), wide(tree.size)):
            if listed[rank] == stamp or distance[rank] == np.inf:
                continue
            current = unsigned(rank)
            pending_count = 0
            while listed[arc_tail[next_arc[current]]] != stamp:  # only where the order is stale
                pending[pending_count], current = current, arc_tail[next_arc[current]]
                pending_count += 1
            while True:
                arc = next_arc[current]
                listed[current] = stamp
                tail[count], head[count], edge[count] = (
                    node[current],
                    node[arc_tail[arc]],
                    edges[arc],
                )
                count += wide(1)
                if pending_count == 0:
                    break
                pending_count -= 1
                current = pending[pending_count]
        splits.stop[k] = start + signed(count)
        fill_array(splits.share[start : splits.stop[k]], 1.0)

    @kernel(shared=True)
    def split_traffic(self, k: int, weights: Floats, rate: float, splits: Splits) -> None:
        """Give each path a share proportional to exp(-`rate` x its weight).

        Only paths on which every hop moves closer to root `k` are used. If `rate` is infinite,
        split evenly over the equal-cost next hops instead, as OSPF does.
        """
        tree = self.trees[k]
        count = tree.run_dijkstra(weights, np.inf, 0)
        if rate == np.inf and self.zero_hops.is_active:
            self.zero_hops.count_hops(k, tree, tree.settled[1:count], weights)
        self.stamp += 1
        self.listed[0], self.kept[0], splits.stop[k] = self.stamp, 0.0, splits.start[k]
        self._list_nodes(k, tree.settled[1:count], weights, rate, tree.allowed[:0], splits)

    @kernel(shared=True)
    def split_around_failure(
        self,
        k: int,
        weights: Floats,
        failed: Ints,
        origins: Indices,
        has_arcs: Flags,
        splits: Splits,
    ) -> None:
        """After an even `split_traffic`, write only the new arcs needed by traffic from `origins`.

        The `failed` edges have infinite `weights`, and the other weights are unchanged. The caller
        holds the arcs of the nodes flagged in `has_arcs`, and must discard those of the nodes for
        which `is_rerouted` is true.
        """
        tree = self.trees[k]
        listed = self.listed
        affected = self.pending
        count = 0
        distance = tree.distance
        indptr = tree.indptr
        arc_head = tree.arc_head
        edge = tree.edge
        self.stamp += 2
        affected_stamp = self.stamp - 1
        for failed_edge in failed:
            tail = tree.rank[self.tails[failed_edge]]
            if listed[tail] != affected_stamp and tail > 0 and distance[tail] < np.inf:
                listed[tail] = affected_stamp
                affected[count] = tail
                count += 1
        queue_index = 0
        while queue_index < count:
            current = affected[queue_index]
            queue_index += 1
            for arc in range(indptr[current], indptr[current + 1]):
                neighbour = arc_head[arc]
                if listed[neighbour] != affected_stamp and is_tied(
                    distance[current] + weights[edge[arc]], distance[neighbour]
                ):
                    listed[neighbour] = affected_stamp
                    affected[count] = neighbour
                    count += 1
        for current in affected[:count]:
            self.kept[current] = distance[current]
            distance[current] = np.inf
        tree.settle_nodes(weights, self._queue_nodes(tree, count, weights), tree.size, np.inf, 0)
        if self.zero_hops.is_active:
            self.zero_hops.count_hops(k, tree, affected[:count], weights)
        splits.stop[k] = splits.start[k]
        pending_count = 0
        for origin in origins:
            current = tree.rank[origin]
            if (
                listed[current] == affected_stamp
                and distance[current] < np.inf
                and self.tried[current] != -affected_stamp
            ):
                # `tried` is marked because `origins` may contain duplicates.
                tree.settled[pending_count], self.tried[current] = current, -affected_stamp
                pending_count += 1
        self._list_nodes(k, tree.settled[:pending_count], weights, np.inf, has_arcs, splits)
        for current in affected[:count]:
            distance[current] = self.kept[current]
            self.rerouted[tree.node[current]] = self.stamp
        if self.zero_hops.is_active:
            self.zero_hops.restore_counts(k, affected[:count])

    @kernel(inline=True)
    def is_rerouted(self, node: int) -> bool:
        return self.rerouted[node] == self.stamp

    @kernel(inline=True)
    def _queue_nodes(self, tree: ShortestPathTree, count: int, weights: Floats) -> int:
        """Push each pending node, keyed by its distance via the rest of the tree."""
        outward = self.outward
        heap_size = 0
        heap.initialise_heap(tree.heap_keys, tree.heap_nodes, np.inf, 0)
        for current in self.pending[:count]:
            node = tree.node[current]
            best_distance = np.inf
            for arc in range(outward.indptr[node], outward.indptr[node + 1]):
                if tree.allowed[outward.edge[arc]]:
                    head_distance = tree.distance[tree.rank[outward.arc_head[arc]]]
                    best_distance = min(best_distance, head_distance + weights[outward.edge[arc]])
            if best_distance < np.inf:
                tree.distance[current] = best_distance
                heap.push_entry(tree.heap_keys, tree.heap_nodes, heap_size, best_distance, current)
                heap_size += 1
        return heap_size

    @kernel(shared=True)
    def _list_nodes(
        self,
        k: int,
        ranks: Indices,
        weights: Floats,
        rate: float,
        has_arcs: Flags,
        splits: Splits,
    ) -> None:
        """Write the arcs of the nodes at `ranks`, each after those of its unlisted successors."""
        listed = self.listed
        stack = self.stack
        tried = self.tried
        for start_rank in ranks:
            self.attempt += 1
            stack[0], tried[start_rank], depth = (
                start_rank,
                self.attempt,
                int(listed[start_rank] != self.stamp),
            )
            while depth:
                first_arc = splits.stop[k]
                unlisted_hop = self._append_arcs(
                    k, stack[depth - 1], weights, rate, has_arcs, splits
                )
                if unlisted_hop >= 0:
                    stack[depth] = unlisted_hop
                    tried[unlisted_hop] = self.attempt
                    splits.stop[k] = first_arc
                    depth += 1
                    continue
                depth -= 1
                # A node with no arcs is deferred: its paths pass through a node on the stack.
                if splits.stop[k] > first_arc:
                    listed[stack[depth]] = self.stamp
                    self._normalise_shares(
                        stack[depth], rate, splits.share[first_arc : splits.stop[k]]
                    )

    @kernel(inline=True)
    def _append_arcs(
        self, k: int, current: int, weights: Floats, rate: float, has_arcs: Flags, splits: Splits
    ) -> int:
        """Append the arcs from `current` to listed nodes. Return an unlisted next hop, or -1."""
        tree = self.trees[k]
        outward = self.outward
        listed = self.listed
        stamp = self.stamp
        node = tree.node[current]
        distance = tree.distance[current]
        unlisted_hop = -1
        zero_hops = self.zero_hops
        breaks_ties = rate == np.inf and zero_hops.is_active
        for arc in range(outward.indptr[node], outward.indptr[node + 1]):
            edge = outward.edge[arc]
            neighbour = tree.rank[outward.arc_head[arc]]
            cost = tree.distance[neighbour] + weights[edge]
            if not (
                (cost < np.inf if rate < np.inf else is_tied(cost, distance)) and tree.allowed[edge]
            ):
                continue
            if breaks_ties and not zero_hops.is_next_hop(
                k, tree, current, neighbour, edge, weights
            ):
                continue
            keeps_arcs = (
                len(has_arcs) > 0
                and has_arcs[outward.arc_head[arc]]
                and listed[neighbour] != stamp - 1
            )
            if keeps_arcs or listed[neighbour] == stamp:
                log_mass = self.kept[neighbour] + rate * (distance - cost) if rate < np.inf else 0.0
                splits.append_arc(k, node, outward.arc_head[arc], edge, log_mass)
            elif rate == np.inf and self.tried[neighbour] != self.attempt:
                unlisted_hop = signed(neighbour)
        return unlisted_hop

    @kernel(inline=True)
    def _normalise_shares(self, current: int, rate: float, shares: Floats) -> None:
        """Convert `shares` in place from log masses to fractions that sum to 1."""
        if rate == np.inf:
            fill_array(shares, 1 / len(shares))
            return
        max_log_mass = -np.inf
        total = 0.0
        for log_mass in shares:
            max_log_mass = max(max_log_mass, log_mass)
        for arc in range(len(shares)):
            shares[arc] = exp(shares[arc] - max_log_mass)
            total += shares[arc]
        for arc in range(len(shares)):
            shares[arc] /= total
        self.kept[current] = max_log_mass + np.log(total)
