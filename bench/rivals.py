"""The shortest-path libraries, each set up once and then called in the quickest way found.

A rival maps (network, source index, target index) to a function from weights to a path's nodes.
The benchmark's networks have no parallel links.
"""

import igraph
import networkx as nx
import numpy as np
import pandas as pd
import rustworkx
from edsger.path import Dijkstra
from scipy.sparse import csgraph, csr_array


def _ends(network):
    return list(zip(network.tails.tolist(), network.heads.tolist(), strict=True))


def with_networkx(network, source, target):
    graph = nx.DiGraph(_ends(network))
    attributes = [graph[tail][head] for tail, head in _ends(network)]

    def solve(weights):
        for edge, weight in zip(attributes, weights.tolist(), strict=True):
            edge["weight"] = weight
        return nx.bidirectional_dijkstra(graph, source, target)[1]

    return solve


def with_scipy(network, source, target):
    ends = network.tails.astype(np.int32), network.heads.astype(np.int32)
    matrix = csr_array((np.arange(1.0, network.n_edges + 1), ends), (network.n_nodes,) * 2)
    order = matrix.data.astype(int) - 1

    def solve(weights):
        weights.take(order, out=matrix.data, mode="clip")
        before = csgraph.dijkstra(matrix, indices=source, return_predecessors=True)[1]
        path = [target]
        while path[-1] != source:
            path.append(before[path[-1]])
        return path[::-1]

    return solve


def with_igraph(network, source, target):
    graph = igraph.Graph(network.n_nodes, _ends(network), directed=True)
    return lambda weights: graph.get_shortest_path(
        source, target, weights.tolist(), algorithm="dijkstra"
    )


def with_rustworkx(network, source, target):
    graph = rustworkx.PyDiGraph()
    graph.add_nodes_from(range(network.n_nodes))
    graph.add_edges_from([(*ends, edge) for edge, ends in enumerate(_ends(network))])
    search = rustworkx.digraph_dijkstra_shortest_paths
    return lambda weights: search(graph, source, target, weights.tolist().__getitem__)[target]


def with_edsger(network, source, target):
    """Edsger has no public way to change weights, so this writes into its private array."""
    numbers = np.arange(network.n_edges, dtype=float)
    search = Dijkstra(
        pd.DataFrame({"tail": network.tails, "head": network.heads, "weight": numbers})
    )
    own = search._Dijkstra__edge_weights
    order = own.astype(int)

    def solve(weights):
        weights.take(order, out=own, mode="clip")
        search.run(source, path_tracking=True, termination_nodes=[target])
        return search.get_path(target)[::-1]

    return solve


RIVALS = {
    "networkx": with_networkx,
    "scipy": with_scipy,
    "igraph": with_igraph,
    "rustworkx": with_rustworkx,
    "Edsger": with_edsger,
}
