"""Forwarding tables, and the clusters of nodes that forward independently within a time window.

Dividing time into windows, and nodes into clusters that are independent within a window.
A packet that enters a link reaches its far end no sooner than the link's *lookahead*: its delay
plus the least transmission time. Within a window no longer than that, the far end cannot be
affected. So only the nodes joined by shorter links need their events in one order. On a backbone
nearly every node is a cluster of its own; with no propagation delay, the network is one cluster.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from graphs.jit import Flags, Floats, Indices, Ints, Struct, kernel, signed, wide
from graphs.network import Network
from graphs.search.splits import Splits
from routing.traffic.loading import Loading

THRESHOLD, FIRST_CHOICE, SECOND_CHOICE = range(3)
ENTRY_WORDS = 3
"""A packet takes the first choice if a random 32-bit number is below the threshold."""
CHAINED = 2**31
"""A choice with this bit set is the index of another entry; any other is the index of a ring."""


@kernel(inline=True)
def advance_random(state: int) -> int:
    """One step of Knuth's 64-bit linear congruential generator. Only its high bits are used."""
    return state * 6364136223846793005 + 1442695040888963407


@kernel(inline=True)
def choose_next_hop(entries: Indices, entry: int, random_state: int) -> int:
    offset = ENTRY_WORDS * entry
    is_second = wide(random_state) >> wide(32) >= entries[wide(offset + THRESHOLD)]
    return signed(entries[wide(offset + FIRST_CHOICE + is_second)])


class ForwardingTable(Struct):
    """An entry for each node and route. A route is one destination's DAG in one of the `parts`.

    Edge e has two rings: 2e holds the packets that will travel on from its head, and 2e + 1 those
    that end there. A packet with no path is sent to the ring of a last, fictitious edge.

    Split ratios cover only the nodes that new traffic reaches. Any other node keeps its earlier
    next hop, for the packets still in flight. That cannot loop, as an entry always leads to one
    that is at least as recent. After a failure, `reset_trees` gives every node a way around it.
    """

    parts: tuple[Loading, ...]
    entries: Indices
    route_count: int
    chain_start: int  # the first entry after those of the nodes
    no_path_ring: int
    is_routed: Ints  # scratch by node: equal to `stamp` if the current route leaves it
    stamp: int

    def __init__(self, network: Network, parts: Sequence[Loading]) -> None:
        route_count = sum(len(part.splits.roots) for part in parts)
        super().__init__(parts=parts, route_count=route_count)
        self.chain_start = route_count * network.n_nodes
        self.no_path_ring = 2 * network.n_edges
        self.entries = np.full(ENTRY_WORDS * self.chain_start, self.no_path_ring, np.uint32)
        self.is_routed = np.zeros(network.n_nodes, np.int64)

    def update_splits(self) -> None:
        """Take the parts' current split ratios."""
        arc_count = sum(int((part.splits.stop - part.splits.start).sum()) for part in self.parts)
        required_words = ENTRY_WORDS * (self.chain_start + arc_count)
        if len(self.entries) < required_words:
            self.entries = np.pad(self.entries, (0, required_words - len(self.entries)))
        self._write_routes()

    @kernel
    def reset_trees(self, trees: Splits, tree_indices: Ints) -> None:
        """Forward along `trees`, in which `tree_indices` finds each destination's."""
        for entry in range(self.chain_start):
            self._write_entry(entry, 0.0, self.no_path_ring, self.no_path_ring)
        route = 0
        for part_index in range(len(self.parts)):
            for root in self.parts[part_index].splits.roots:
                for arc in range(trees.start[tree_indices[root]], trees.stop[tree_indices[root]]):
                    ring = 2 * trees.edge[arc] + (trees.head[arc] == root)
                    self._write_entry(trees.tail[arc] * self.route_count + route, 0.0, ring, ring)
                route += 1

    @kernel
    def _write_routes(self) -> None:
        entries = self.entries
        for entry in range(self.chain_start):  # the chained entries are about to be reused
            offset = ENTRY_WORDS * entry
            if entries[offset + SECOND_CHOICE] & CHAINED:
                entries[offset + SECOND_CHOICE] = entries[offset + FIRST_CHOICE]
        route = 0
        free_entry = self.chain_start
        for part_index in range(len(self.parts)):
            part = self.parts[part_index]
            for k in range(len(part.splits.roots)):
                free_entry = self._write_route(part, k, route, free_entry)
                route += 1

    @kernel(inline=True)
    def _write_route(self, part: Loading, k: int, route: int, free_entry: int) -> int:
        """Returns the next free chained entry."""
        splits = part.splits
        self.stamp += 1
        start = splits.start[k]
        while start < splits.stop[k]:
            node = splits.tail[start]
            stop = start + 1
            while stop < splits.stop[k] and splits.tail[stop] == node:
                stop += 1
            entry = node * self.route_count + route
            free_entry = self._write_node(part, k, start, stop, entry, free_entry)
            self.is_routed[node] = self.stamp
            start = stop
        for origin in part.origins[part.first[k] : part.first[k + 1]]:
            if self.is_routed[origin] != self.stamp:
                entry = origin * self.route_count + route
                self._write_entry(entry, 0.0, self.no_path_ring, self.no_path_ring)
        return free_entry

    @kernel(inline=True)
    def _write_node(
        self, part: Loading, k: int, start: int, stop: int, entry: int, free_entry: int
    ) -> int:
        """Each next hop is chosen against all those before it, from the last to the first."""
        splits = part.splits
        total_share = 0.0
        hop_count = 0
        for arc in range(start, stop):
            if splits.share[arc] <= 0:
                continue
            ring = 2 * splits.edge[arc] + (splits.head[arc] == splits.roots[k])
            alternative = signed(self.entries[ENTRY_WORDS * entry + FIRST_CHOICE])
            if hop_count == 0:
                alternative = ring
            elif hop_count > 1:
                for word in range(ENTRY_WORDS):
                    moved_word = self.entries[ENTRY_WORDS * entry + word]
                    self.entries[ENTRY_WORDS * free_entry + word] = moved_word
                alternative = CHAINED | free_entry
                free_entry += 1
            total_share += splits.share[arc]
            hop_count += 1
            self._write_entry(entry, splits.share[arc] / total_share, ring, alternative)
        return free_entry

    @kernel(inline=True)
    def _write_entry(self, entry: int, probability: float, first: int, second: int) -> None:
        offset = ENTRY_WORDS * entry
        self.entries[offset + THRESHOLD] = min(int(probability * 2.0**32), 2**32 - 1)
        self.entries[offset + FIRST_CHOICE] = first
        self.entries[offset + SECOND_CHOICE] = second


EPOCH_HOPS_PER_STREAM = 128
"""A longer epoch saves no more set-up, and its packets no longer fit in the cache."""
MIN_EPOCH_HOPS = 4096
WINDOW_CANDIDATES = 10
# Relative costs, of a level of the tournament for a packet and of a stream's set-up for a window:
LEVEL_COST = 1.0
SETUP_COST = 8.0


class Partition(Struct):
    """A stream is a ring that feeds a node: an incoming edge's, or the node's own sources'.

    Cluster c has the streams from `indptr[c]`, which are the `leaf_counts[c]` leaves of its
    tournament tree. That count is a power of two, so a ring that is always empty pads it.
    """

    epoch: float  # a number of windows, whose packets are generated and delivered together
    window: float
    indptr: Ints
    leaf_counts: Ints
    has_internal_links: Flags
    stream_rings: Ints
    stream_nodes: Ints
    internal_leaves: Ints  # by link ring: its leaf if its tail is in the same cluster, else -1

    def __init__(
        self, network: Network, lookaheads: Floats, hop_rates: Floats, ring_lengths: Ints
    ) -> None:
        """`hop_rates` estimates each edge's packets per unit of time. It affects only the speed."""
        first_source_ring = get_first_source_ring(network)
        all_nodes = np.arange(network.n_nodes)
        detached_nodes = np.flatnonzero(ring_lengths[get_detached_ring(network, 0) :])
        nodes = np.r_[network.heads, all_nodes, detached_nodes]
        rings = np.r_[
            2 * np.arange(network.n_edges),
            first_source_ring + all_nodes,
            get_detached_ring(network, 0) + detached_nodes,
        ]
        epoch_hops = max(EPOCH_HOPS_PER_STREAM * len(rings), MIN_EPOCH_HOPS)
        epoch = epoch_hops / max(hop_rates.sum(), 1e-300)
        window, labels = _choose_window(network, lookaheads, hop_rates, nodes, epoch)
        super().__init__(epoch=epoch, window=window)

        clusters = labels[nodes]
        stream_counts = np.bincount(clusters)
        first_ranks = stream_counts.cumsum() - stream_counts
        leaves = np.argsort(np.argsort(clusters, kind="stable")) - first_ranks[clusters]
        self.leaf_counts = 2 ** np.ceil(np.log2(stream_counts))
        self.indptr = np.r_[0, self.leaf_counts.cumsum()]
        self.stream_rings = np.full(self.indptr[-1], 2 * network.n_edges)
        self.stream_nodes = np.zeros(self.indptr[-1], int)
        self.stream_rings[self.indptr[clusters] + leaves] = rings
        self.stream_nodes[self.indptr[clusters] + leaves] = nodes

        internal_edges = np.flatnonzero(labels[network.tails] == labels[network.heads])
        self.has_internal_links = np.isin(np.arange(len(stream_counts)), clusters[internal_edges])
        self.internal_leaves = np.full(first_source_ring, -1)
        self.internal_leaves[2 * internal_edges] = leaves[internal_edges]


def get_first_source_ring(network: Network) -> int:
    """Each edge has two rings, as has the fictitious one for "no path". Each node's come next."""
    return 2 * (network.n_edges + 1)


def get_detached_ring(network: Network, node: int) -> int:
    """The ring of the packets that are still coming to `node` by a link's earlier, longer delay."""
    return get_first_source_ring(network) + network.n_nodes + node


def _choose_window(
    network: Network, lookaheads: Floats, hop_rates: Floats, stream_nodes: Ints, epoch: float
) -> tuple[float, Ints]:
    """The window with the least estimated cost, and each node's cluster under it."""
    stream_count = len(stream_nodes)
    candidates = []
    for window in epoch / 2.0 ** np.arange(WINDOW_CANDIDATES):
        is_short = lookaheads < window
        ends = network.tails[is_short], network.heads[is_short]
        graph = sparse.coo_array((np.ones(is_short.sum()), ends), shape=(network.n_nodes,) * 2)
        cluster_count, labels = connected_components(graph, directed=False)
        depths = np.ceil(np.log2(np.bincount(labels[stream_nodes])))
        level_rate = hop_rates @ depths[labels[network.tails]]
        cost = LEVEL_COST * level_rate + SETUP_COST * stream_count / window
        candidates.append((cost, window, labels))
        if cluster_count == network.n_nodes:
            break
    _, window, labels = min(candidates, key=lambda candidate: candidate[0])
    return window, labels
