"""The graph in which a router searches for routes and their backups."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from graphs.jit import Flags, Floats, Ints, Struct, kernel
from graphs.network import Network
from graphs.path import Path
from graphs.search.adjacency import Adjacency, find_usable_edges
from graphs.search.tree import ShortestPathTree
from graphs.validation import validate_integer

NONE = -1
MAX_ARCS = 20_000_000
"""The limit on `max_hops` times the edge count."""


def check_size(edge_count: int, max_hops: int) -> None:
    validate_integer("max_hops times edges", max_hops * edge_count, least=0, most=MAX_ARCS)


class RouteGraph(Struct):
    """A layered graph that enforces `max_hops`, for a network of n nodes and m edges.

    Vertex k n + v is node v, reached in at most `max_hops` - k hops. Arc k m + e is edge e. The
    first n vertices are therefore the destinations. With no hop limit, that is the only layer.
    """

    source: int
    node_count: int
    edge_count: int
    tails: Ints  # by arc
    heads: Ints
    is_usable: Flags  # by edge: whether any route may use it
    entering: Adjacency
    tree: ShortestPathTree
    spare_tree: ShortestPathTree  # for paths other than the route

    def __init__(
        self, network: Network, source: int, max_hops: int | None, no_transit: Flags
    ) -> None:
        node_count = network.n_nodes
        tails = network.tails
        heads = network.heads
        is_local = tails == source
        is_usable = find_usable_edges(source, heads, tails, network.endpoint_only)
        is_usable &= is_local | ~no_transit[tails]
        allowed = is_usable
        layer_count = 1
        if max_hops is not None and max_hops < node_count - 1:
            layer_count = max_hops
            check_size(network.n_edges, max_hops)
            layers = np.arange(layer_count)[:, None]
            has_next_layer = layers + 1 < layer_count
            allowed = (is_usable & (is_local | has_next_layer)).ravel()
            tails = np.where(is_local | ~has_next_layer, source, (layers + 1) * node_count + tails)
            tails = tails.ravel()
            heads = (layers * node_count + heads).ravel()
            is_usable = allowed[: network.n_edges]

        vertex_count = layer_count * node_count
        leaving = Adjacency(vertex_count, tails, heads, allowed)
        order = np.arange(vertex_count)
        order[[0, source]] = source, 0
        tree = ShortestPathTree(leaving, allowed, order)
        super().__init__(
            source=source,
            node_count=node_count,
            edge_count=network.n_edges,
            tails=tails,
            heads=heads,
            is_usable=is_usable,
            entering=Adjacency(vertex_count, heads, tails, allowed),
            tree=tree,
            spare_tree=ShortestPathTree(leaving, allowed, order, tree),
        )

    @property
    def vertex_count(self) -> int:
        return self.tree.size

    def is_forest(self, last_arcs: Ints) -> bool:
        """Return whether `last_arcs` is acyclic and gives each vertex NONE or an incoming arc."""
        vertices = np.flatnonzero(last_arcs != NONE)
        arcs = last_arcs[vertices]
        if ((arcs < 0) | (arcs >= len(self.heads))).any():
            return False
        if (self.heads[arcs] != vertices).any() or not self.tree.allowed[arcs].all():
            return False
        ancestors = np.arange(self.vertex_count)
        ancestors[vertices] = self.tails[arcs]
        for _ in range(self.vertex_count.bit_length()):
            ancestors = ancestors[ancestors]
        return bool((last_arcs[ancestors] == NONE).all())

    @kernel(inline=True)
    def repeat_first_layer(self, weights: Floats) -> None:
        for arc in range(self.edge_count, len(weights)):
            weights[arc] = weights[arc - self.edge_count]

    @kernel(inline=True)
    def get_distance(self, tree: ShortestPathTree, vertex: int) -> float:
        return tree.distance[tree.rank[vertex]]

    @kernel(shared=True)
    def find_best_arc(self, tree: ShortestPathTree, weights: Floats, vertex: int) -> int:
        """Return the lowest-indexed arc that ends a shortest path to `vertex`, or NONE.

        This tie-break makes the result independent of earlier searches.
        """
        entering = self.entering
        distance = self.get_distance(tree, vertex)
        if distance == np.inf or vertex == self.source:
            return NONE
        for index in range(entering.indptr[vertex], entering.indptr[vertex + 1]):
            arc = entering.edge[index]
            tail_distance = self.get_distance(tree, entering.arc_head[index])
            if tail_distance < distance and tail_distance + weights[arc] <= distance:
                return arc
        # The last weight was lost to rounding, so only the tree's arc is guaranteed acyclic.
        return tree.edge[tree.next_arc[tree.rank[vertex]]]


class SharingCounter:
    def __init__(self, network: Network) -> None:
        self.network = network

    def count_shared(self, route: Path) -> Floats:
        """Count, per edge, the links, inner nodes and risk groups that it shares with `route`."""
        network = self.network
        positions = np.full(network.n_nodes, -1)
        positions[network.heads[route.edges]] = np.arange(len(route))
        head_positions = positions[network.heads]
        enters_inner_node = (head_positions >= 0) & (head_positions < len(route) - 1)
        is_reverse = enters_inner_node & (positions[network.tails] == head_positions + 1)
        counts = enters_inner_node.astype(float) + is_reverse
        counts[route.edges] += 1
        groups = (self._edge_groups.get(edge, ()) for edge in route.edges.tolist())
        for group in set().union(*groups):
            counts[self._groups[group]] += 1
        return counts

    @cached_property
    def _groups(self) -> dict[str, Ints]:
        return self.network.risk_groups()

    @cached_property
    def _edge_groups(self) -> dict[int, list[str]]:
        edge_groups: dict[int, list[str]] = {}
        for group, edges in self._groups.items():
            for edge in edges.tolist():
                edge_groups.setdefault(edge, []).append(group)
        return edge_groups
