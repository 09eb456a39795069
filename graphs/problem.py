"""The routing problem: the subgraph that is usable between one source and one target."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from graphs.jit import Flags, Floats, Ints, kernel
from graphs.network import Network, Node
from graphs.path import Path
from graphs.search import (
    EdgeMask,
    MonotoneSearch,
    PathSearch,
    PrunedSearch,
    Route,
    SinglePairSearch,
)
from graphs.search.adjacency import Adjacency, find_usable_edges
from graphs.validation import NoPath

REMEMBERED_PROBLEMS = 4


class Problem:
    """Paths from `source` to `target`.

    Self-loops, edges that no route can use and transit through endpoint-only nodes are excluded
    from `usable`. Edges keep their indices in the network.
    """

    def __init__(self, network: Network, source: Node, target: Node) -> None:
        self.network = network
        self.start = network.node_index(source)
        self.end = network.node_index(target)
        self.source = network.nodes[self.start]
        self.target = network.nodes[self.end]
        if self.start == self.end:
            raise ValueError(f"the source and the target are both {self.source}")
        node_count = network.n_nodes
        tails = network.tails
        heads = network.heads
        allowed = find_usable_edges(self.end, tails, heads, network.endpoint_only) & (
            heads != self.start
        )
        self.hops_from_source = Adjacency(node_count, tails, heads, allowed).count_hops(self.start)
        if self.hops_from_source[self.end] < 0:
            raise NoPath(f"no path leads from {self.source} to {self.target} in {network.name}")
        self.hops_to_target = Adjacency(node_count, heads, tails, allowed).count_hops(self.end)
        on_route = (self.hops_from_source >= 0) & (self.hops_to_target >= 0)
        self.usable: Flags = allowed & on_route[tails] & on_route[heads]
        self.usable.flags.writeable = False  # problems are shared
        self.n_edges = int(self.usable.sum())
        self.leaving = Adjacency(node_count, tails, heads, self.usable)
        self.entering = Adjacency(node_count, heads, tails, self.usable)
        order = self.leaving.sort_topologically(self.start)
        self.is_dag = len(order) == on_route.sum()
        self.nodes = order if self.is_dag else np.flatnonzero(on_route)
        """The nodes on some route; on a DAG, in topological order."""
        self._from_source = self._sort_by_hops(self.hops_from_source, self.nodes)
        self._from_target = self._sort_by_hops(self.hops_to_target, self.nodes[::-1])

    @classmethod
    def of(cls, network: Network, source: Node, target: Node) -> Problem:
        """Return the problem from the network's cache of recent problems, creating it if absent."""
        ends = network.node_index(source), network.node_index(target)
        recent: dict[tuple[int, int], Problem] = vars(network).get("_problems", {})
        problem = recent.get(ends)
        if problem is None:
            problem = cls(network, source, target)
            # The cache is replaced, never mutated, so that threads need no lock.
            vars(network)["_problems"] = dict(
                [*recent.items(), (ends, problem)][-REMEMBERED_PROBLEMS:]
            )
        return problem

    def create_pair_search(self) -> SinglePairSearch:
        """Return a new search for distances to the target."""
        ends = self._from_target, self.start
        return SinglePairSearch(self.entering, self.leaving, self.usable, *ends, self.is_dag)

    def create_path_search(self, mask: EdgeMask) -> PathSearch:
        """Return a new search for the shortest path that avoids the edges down in `mask`."""
        return PathSearch(self.create_pair_search(), mask)

    def create_monotone_search(self, mask: EdgeMask, incremental: bool = True) -> MonotoneSearch:
        """Return a search like `create_path_search`'s, optimised for non-decreasing weights."""
        ends = self._from_source, self.end
        reverse = SinglePairSearch(self.leaving, self.entering, self.usable, *ends, self.is_dag)
        pruned_search = PrunedSearch(
            self.create_pair_search(), reverse, self.create_pair_search(), self.network.n_edges
        )
        return MonotoneSearch(
            pruned_search.full, mask, pruned_search=pruned_search, incremental=incremental
        )

    def _sort_by_hops(self, hops: Ints, nodes: Ints) -> Ints:
        return nodes if self.is_dag else nodes[np.argsort(hops[nodes], kind="stable")]

    def create_route(self, edges: ArrayLike = ()) -> Route:
        """Return a new route with capacity for any path, initialised to `edges`."""
        return Route(len(self.nodes), edges)

    def shortest_path(self, weights: str | ArrayLike) -> Path:
        """Return the shortest path. An infinite weight is a down link; a negative needs a DAG."""
        values = self.network.weights(weights)
        self.check_signs(values)
        pair_search = self.create_pair_search()
        route = self.create_route()
        pair_search.find_cost(values)
        if not pair_search.update_route(route, values):
            raise self.make_no_path_error()
        return Path(self.network, route.edges[: route.length])

    def check_signs(self, weights: Floats, whose: str = "") -> None:
        negative = self.usable & (weights == -np.inf if self.is_dag else (weights < 0))
        if negative.any():
            raise ValueError(
                f"{whose}link {self.network.label(negative.argmax())} has weight "
                f"{weights[negative][0]:g}: only finite weights on a DAG may be negative"
            )

    def make_no_path_error(self) -> NoPath:
        return NoPath(f"every path from {self.source} to {self.target} has a link that is down")

    def is_path(self, edges: NDArray[np.integer[Any]]) -> bool:
        """Return whether `edges` form a simple path from the source to the target."""
        if not len(edges) or not 0 <= edges.min() <= edges.max() < self.network.n_edges:
            return False
        tails = self.network.tails[edges].tolist()
        heads = self.network.heads[edges].tolist()
        is_connected = [self.start, *heads] == [*tails, self.end]
        return is_connected and len(set(tails)) == len(tails) and bool(self.usable[edges].all())

    @cached_property
    def metric(self) -> Floats:
        """The network's default metric."""
        metric = self.network.weights(self.network.default_metric)
        metric += self.network.compute_tie_breakers()
        metric.flags.writeable = False
        return metric

    @cached_property
    def static_path(self) -> Path:
        """The shortest path under the network's default metric."""
        return self.shortest_path(self.metric)

    @cached_property
    def max_hops(self) -> int:
        """An upper bound on a simple path's hops, from the longest chain of strong components."""
        network = self.network
        component = (
            np.arange(network.n_nodes) if self.is_dag else label_components(network, self.usable)
        )
        tails = component[network.tails]
        heads = component[network.heads]
        condensation = Adjacency(network.n_nodes, tails, heads, self.usable & (tails != heads))
        sizes = np.bincount(component, minlength=network.n_nodes)
        chain_sizes = sizes.copy()
        _weigh_chains(
            condensation, condensation.sort_topologically(component[self.start]), sizes, chain_sizes
        )
        return int(chain_sizes[component[self.end]]) - 1

    def __reduce__(self) -> tuple[type[Problem], tuple[Network, Node, Node]]:
        return Problem, (self.network, self.source, self.target)

    def __repr__(self) -> str:
        return f"<Problem {self.source} to {self.target} on {self.network.name}>"


def shortest_path(
    network: Network, source: Node, target: Node, weights: str | ArrayLike | None = None
) -> Path:
    """Return the shortest path under `weights`: an array or an attribute (by default, delay).

    >>> net = Network.from_edges("ssa", "tat", delay=[1, 2, 2])
    >>> shortest_path(net, "s", "t").nodes, shortest_path(net, "s", "t", [1, 2, -2]).nodes
    (('s', 't'), ('s', 'a', 't'))
    """
    problem = Problem.of(network, source, target)
    return problem.shortest_path(network.delay if weights is None else weights)


def label_components(
    network: Network, edges: Flags | None = None, connection: str = "strong"
) -> Ints:
    """Return each node's "strong" or "weak" component, over all edges or the mask `edges`."""
    from scipy.sparse import coo_array, csgraph

    selection = slice(None) if edges is None else edges
    ends = network.tails[selection], network.heads[selection]
    matrix = coo_array((np.ones(len(ends[0])), ends), shape=(network.n_nodes,) * 2)
    return csgraph.connected_components(matrix, connection=connection)[1].astype(np.int64)


def far_pair(
    network: Network, source: Node | None = None, target: Node | None = None
) -> tuple[Node, Node]:
    """Return a source and a target many hops apart, keeping either one if it is given."""
    if source is not None and target is not None:
        return source, target
    node_count = network.n_nodes
    tails = network.tails
    heads = network.heads
    allowed = tails != heads
    if not allowed.any():
        raise NoPath(f"{network.name} has no link between two different nodes")
    forward = Adjacency(node_count, tails, heads, allowed)
    backward = Adjacency(node_count, heads, tails, allowed)

    def find_farthest(adjacency: Adjacency, node: Any) -> int:
        hops = adjacency.count_hops(int(node), network.endpoint_only)
        if hops.max() < 1:
            raise NoPath(
                f"no path {'leaves' if adjacency is forward else 'reaches'} {network.nodes[node]}"
            )
        return int(hops.argmax())

    if target is not None:
        return network.nodes[find_farthest(backward, network.node_index(target))], target
    if source is not None:
        return source, network.nodes[find_farthest(forward, network.node_index(source))]
    edge_component = label_components(network, allowed, "weak")[tails]
    hub = np.bincount(
        tails[allowed & (edge_component == np.bincount(edge_component[allowed]).argmax())]
    ).argmax()
    start = find_farthest(backward, find_farthest(forward, hub))
    ends = [start, find_farthest(forward, start)]
    start, end = ends if network.directed else sorted(ends)
    return network.nodes[start], network.nodes[end]


def list_connected_pairs(network: Network) -> list[tuple[Node, Node]]:
    """Return every ordered pair of nodes with a path from the first to the second."""
    forward = Adjacency(
        network.n_nodes, network.tails, network.heads, network.tails != network.heads
    )
    return [
        (source, network.nodes[end])
        for start, source in enumerate(network.nodes)
        for end in np.flatnonzero(forward.count_hops(start, network.endpoint_only) > 0)
    ]


@kernel(brief=True)
def _weigh_chains(condensation: Adjacency, order: Ints, sizes: Ints, chain_sizes: Ints) -> None:
    for node in order:
        for arc in range(condensation.indptr[node], condensation.indptr[node + 1]):
            head = condensation.arc_head[arc]
            chain_sizes[head] = max(chain_sizes[head], chain_sizes[node] + sizes[head])
