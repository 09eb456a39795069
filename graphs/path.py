"""A path through a network."""

import itertools
from collections.abc import Iterable
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from graphs.arrays import get_edge_labels
from graphs.network import Link, Network, Node


class Path:
    """A sequence of edges: `edges` holds their indices, `links` their names, `nodes` its nodes."""

    def __init__(self, network: Network, edges: ArrayLike) -> None:
        self.network = network
        self.edges = np.array(edges, np.int64)
        self.edges.flags.writeable = False

    @classmethod
    def through(cls, network: Network, nodes: Iterable[Node]) -> "Path":
        """Return the path that visits `nodes` in order."""
        node_list = list(nodes)
        return cls(network, [network.edge_index(ends) for ends in itertools.pairwise(node_list)])

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        network = self.network
        indices = [*network.tails[self.edges[:1]].tolist(), *network.heads[self.edges].tolist()]
        return tuple(network.nodes[index] for index in indices)

    @cached_property
    def links(self) -> tuple[Link, ...]:
        return tuple(map(self.network.link, self.edges))

    def cost(self, weights: str | ArrayLike = "delay") -> float:
        """Return the sum along the path of `weights`: an attribute's name or a value per edge."""
        needs_lookup = isinstance(weights, str) or get_edge_labels(weights) is not None
        values = self.network.weights(weights) if needs_lookup else np.asarray(weights)
        return float(values[self.edges].sum())

    def __len__(self) -> int:
        return len(self.edges)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Path):
            return NotImplemented
        return np.array_equal(self.edges, other.edges) and self.nodes == other.nodes

    def __hash__(self) -> int:
        return hash(self.edges.tobytes())

    def __str__(self) -> str:
        return " -> ".join(map(str, self.nodes))

    def __repr__(self) -> str:
        return f"<Path {self}>"
