"""The structure of a network: its nodes and edges, their names, and their data."""

from __future__ import annotations

import dataclasses
import operator
import unicodedata
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from numbers import Integral, Real
from typing import Any, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from graphs.arrays import are_equal, freeze_array
from graphs.demands import Demands
from graphs.validation import format_list, make_unknown_name_error

Node: TypeAlias = Any
"""Any hashable name. It is not `Hashable`, so that callers can use it as their own type."""
Link: TypeAlias = tuple[Any, ...]
"""An edge's name: `(tail, head)` or, among parallel links, `(tail, head, key)`."""
Edge: TypeAlias = int | np.integer[Any] | Sequence[Hashable]
"""An edge's index or its name."""


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Multigraph:
    """A directed multigraph. Edge i runs from `nodes[tails[i]]` to `nodes[heads[i]]`."""

    nodes: tuple[Node, ...]
    tails: NDArray[np.int64]
    heads: NDArray[np.int64]
    edge_data: Mapping[str, NDArray[Any]] = dataclasses.field(default_factory=dict)
    """An array for each attribute: floats (NaN where absent) or text."""
    node_data: Mapping[str, NDArray[Any]] = dataclasses.field(default_factory=dict)
    """An array for each node attribute. Positions are `lon` and `lat`, or `x` and `y`."""
    twins: NDArray[np.int64] | None = None
    """For each edge of a two-way link the opposite edge, else -1. None if all are one-way."""
    given_keys: tuple[Hashable, ...] | None = None
    """The keys that distinguish parallel edges, or None to number them in order."""
    endpoint_only: NDArray[np.bool_] | None = None
    """The nodes that may start or end a path but not lie inside one."""
    demands: Demands | None = None
    name: str = "network"
    format: str = "arrays"
    units: Mapping[str, str] = dataclasses.field(default_factory=dict)
    notes: tuple[str, ...] = ()
    """Notes on the values that were derived, assumed or imputed."""
    unread: tuple[str, ...] = ()
    """The input table's unused numeric columns, any of which may hold the capacities."""
    metric: str | None = None
    """The attribute that static routing minimises, if the reader determined it."""

    def __post_init__(self) -> None:
        n_nodes = len(self.nodes)
        n_edges = len(self.tails)
        fields = vars(self)
        fields["nodes"] = tuple(self.nodes)
        if len(set(self.nodes)) < n_nodes:
            raise ValueError("node names must differ from each other")
        for name in ("tails", "heads"):
            ends = fields[name] = freeze_array(name, fields[name], n_edges, np.int64)
            if n_edges and not 0 <= ends.min() <= ends.max() < n_nodes:
                raise ValueError(f"{name} must index the {n_nodes} nodes")
        for name, size in (("edge_data", n_edges), ("node_data", n_nodes)):
            fields[name] = {
                key: freeze_attribute(key, data, size) for key, data in fields[name].items()
            }
        for name, size, dtype in (("twins", n_edges, np.int64), ("endpoint_only", n_nodes, bool)):
            if fields[name] is not None:
                fields[name] = freeze_array(name, fields[name], size, dtype)
        if self.demands is not None:
            if not isinstance(self.demands, Demands):
                raise ValueError("demands must be a graphs.Demands; load_demands reads a file")
            self.demands.check(self.nodes)

    def replace(self, **fields: Any) -> Self:
        """Return a copy with `fields` replaced."""
        return dataclasses.replace(self, **fields)

    def two_way(self, which: NDArray[np.bool_] | None = None) -> Self:
        """Return this one-way network with a reverse edge after each edge, or each in `which`."""
        doubled = np.ones(self.n_edges, bool) if which is None else which
        if not doubled.any():
            return self
        original = np.repeat(np.arange(self.n_edges), 1 + doubled)
        opposite = np.diff(original, prepend=-1) == 0
        network = self.select_edges(original)
        position = np.arange(len(original))
        return network.replace(
            tails=np.where(opposite, network.heads, network.tails),
            heads=np.where(opposite, network.tails, network.heads),
            twins=np.where(doubled[original], np.where(opposite, position - 1, position + 1), -1),
        )

    def add_link(self, tail: int, head: int, data: Mapping[str, float], two_way: bool) -> Self:
        """Return a copy with a link appended between the node indices `tail` and `head`."""
        edge_count = self.n_edges
        added_count = 1 + two_way
        columns = {name: np.full(edge_count, np.nan) for name in data} | dict(self.edge_data)
        twins = np.full(edge_count, -1) if self.twins is None else self.twins
        keys = self.given_keys
        if keys is not None:
            keys = (*keys, *[f"added {edge_count}"] * added_count)
        return self.replace(
            tails=np.r_[self.tails, [tail, head][:added_count]],
            heads=np.r_[self.heads, [head, tail][:added_count]],
            edge_data={
                name: np.append(
                    column, [data.get(name, np.nan) if column.dtype == float else ""] * added_count
                )
                for name, column in columns.items()
            },
            twins=np.r_[twins, [edge_count + 1, edge_count] if two_way else [-1]],
            given_keys=keys,
        )

    def select_edges(self, edges: NDArray[np.int64]) -> Self:
        """Return a copy with the same nodes and only `edges`, in that order."""
        twins = self.twins
        keys = self.given_keys
        if twins is not None:
            position = np.full(self.n_edges + 1, -1)
            position[edges] = np.arange(len(edges))
            twins = position[twins[edges]]
        return self.replace(
            tails=self.tails[edges],
            heads=self.heads[edges],
            edge_data={name: data[edges] for name, data in self.edge_data.items()},
            twins=twins,
            given_keys=keys and tuple(keys[edge] for edge in edges.tolist()),
        )

    @property
    def n_nodes(self) -> int:
        return len(self.nodes)

    @property
    def n_edges(self) -> int:
        return len(self.tails)

    @property
    def links(self) -> NDArray[np.int64]:
        """One edge index per link; for a two-way link, the lower of its two."""
        edges = np.arange(self.n_edges)
        return edges if self.twins is None else edges[(self.twins < 0) | (self.twins > edges)]

    @property
    def n_links(self) -> int:
        return len(self.links)

    @property
    def directed(self) -> bool:
        """Whether any link is one-way."""
        return self.twins is None or bool((self.twins < 0).any())

    @property
    def symmetric(self) -> bool:
        """Whether every link is two-way, with the same data in both directions."""
        columns = self.edge_data.values()
        return not self.directed and all(are_equal(data, data[self.twins]) for data in columns)

    def find_node(self, node: Node) -> int | None:
        """Return the index of `node` as `node_index` does, or None if there is no such node."""
        try:
            return self._node_indices[node]
        except (KeyError, TypeError):
            return self._text_indices.get(str(node))

    def node_index(self, node: Node) -> int:
        """Return the index of `node` in `nodes`. Its name as a string is also accepted."""
        if (index := self.find_node(node)) is not None:
            return index
        text_indices = self._text_indices
        matches = [text for text in text_indices if text.rpartition("#")[0] == str(node)]
        if matches:
            raise ValueError(
                f"several nodes are called {node!r}: choose from {format_list(matches)}"
            )
        raise make_unknown_name_error("node", node, text_indices)

    def edge_index(self, edge: Edge) -> int:
        """Return the index of `edge`, given as an index, `(tail, head)` or `(tail, head, key)`."""
        if isinstance(edge, Integral) and not isinstance(edge, bool):
            if not 0 <= int(edge) < self.n_edges:
                raise ValueError(f"no edge {edge}: they are numbered 0 to {self.n_edges - 1}")
            return operator.index(edge)
        if not isinstance(edge, tuple | list) or len(edge) not in (2, 3):
            raise ValueError(
                f"an edge is an index, (tail, head) or (tail, head, key), not {edge!r}"
            )
        parallel = self.find_edges_between(edge[0], edge[1])
        matches = [e for e in parallel if len(edge) == 2 or str(self.keys[e]) == str(edge[2])]
        if len(matches) == 1:
            return matches[0]
        if parallel:
            problem = "is ambiguous" if matches else "has no such key"
            names = format_list(map(self.link, parallel))
            raise ValueError(f"link {tuple(edge)} {problem}: choose from {names}")
        neighbours = np.unique(self.heads[self.tails == self.node_index(edge[0])])
        names = format_list(self.nodes[head] for head in neighbours) or "no node"
        raise ValueError(f"no link from {edge[0]} to {edge[1]}: {edge[0]} links to {names}")

    def get_edge_indices(self, edges: Iterable[Edge]) -> NDArray[np.int64]:
        """Return the `edge_index` of each of `edges`, caching the results for tuple names."""
        index_cache = vars(self).setdefault("_known_edges", {})
        edges = list(edges)
        try:
            return np.fromiter(map(index_cache.__getitem__, edges), np.int64, len(edges))
        except (KeyError, TypeError):
            pass
        indices = np.empty(len(edges), np.int64)
        for position, edge in enumerate(edges):
            if type(edge) is not tuple:
                indices[position] = self.edge_index(edge)
            else:
                indices[position] = index_cache[edge] = index_cache.get(edge) or self.edge_index(
                    edge
                )
        return indices

    def has_same_edges(self, other: Multigraph) -> bool:
        """Return whether `other` has the same edges in the same order, ignoring their data."""
        return self is other or (
            self.nodes == other.nodes
            and are_equal(self.tails, other.tails)
            and are_equal(self.heads, other.heads)
        )

    def match_edges(self, other: Multigraph) -> NDArray[np.int64]:
        """Return, for each edge, the edge of `other` with the same endpoints and key, or -1."""
        other_indices = {name: edge for edge, name in enumerate(other._get_edge_names())}
        return np.array([other_indices.get(name, -1) for name in self._get_edge_names()], np.int64)

    def _get_edge_names(self) -> Iterable[tuple[str, str, str]]:
        texts = np.array([str(node) for node in self.nodes], object)
        return zip(texts[self.tails], texts[self.heads], map(str, self.keys), strict=True)

    def get_distinct_edges(self, labels: Iterable[Edge]) -> NDArray[np.int64]:
        """Return `get_edge_indices(labels)`, raising `ValueError` if an edge is repeated."""
        edges = self.get_edge_indices(labels)
        if len(set(edges.tolist())) < len(edges):
            raise ValueError(f"link {self.label(np.bincount(edges).argmax())} is given twice")
        return edges

    def find_edges_between(self, tail: Node, head: Node) -> list[int]:
        """Return the index of every edge from `tail` to `head`."""
        return self._find_parallel_edges(self.node_index(tail), self.node_index(head))

    def link(self, edge: int | np.integer[Any]) -> Link:
        """Return the name of `edge`, with a key only if it has parallel edges."""
        tail = self.tails[edge]
        head = self.heads[edge]
        ends = self.nodes[tail], self.nodes[head]
        return (*ends, self.keys[edge]) if len(self._find_parallel_edges(tail, head)) > 1 else ends

    def label(self, edge: int | np.integer[Any]) -> str:
        """Return the name of `edge` as a string."""
        return format_link(self.link(edge))

    @cached_property
    def keys(self) -> tuple[Hashable, ...]:
        """The key that distinguishes each edge from parallel ones: by default 0, 1, ..."""
        if self.given_keys is not None:
            return self.given_keys
        order, pairs = self._by_ends
        ranks = np.empty(self.n_edges, np.int64)
        ranks[order] = np.arange(self.n_edges) - pairs.searchsorted(pairs)
        return tuple(ranks.tolist())

    def _find_parallel_edges(self, tail: int, head: int) -> list[int]:
        order, pairs = self._by_ends
        pair = tail * self.n_nodes + head
        return order[pairs.searchsorted(pair) : pairs.searchsorted(pair, "right")].tolist()

    @cached_property
    def _by_ends(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        pairs = self.tails * self.n_nodes + self.heads
        order = np.argsort(pairs, kind="stable")
        return order, pairs[order]

    @cached_property
    def _node_indices(self) -> dict[Node, int]:
        return {node: index for index, node in enumerate(self.nodes)}

    @cached_property
    def _text_indices(self) -> dict[str, int]:
        return {str(node): index for index, node in enumerate(self.nodes)}

    @cached_property
    def folded_names(self) -> dict[str, Node]:
        """The nodes, keyed by `fold_name`."""
        return {fold_name(node): node for node in self.nodes}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, field.name) for field in dataclasses.fields(self))

    def __eq__(self, other: object) -> bool:
        """Equal networks have the same nodes, edges and data in the same order."""
        if not isinstance(other, Multigraph):
            return NotImplemented
        if self is other:
            return True
        if (self.nodes, self.keys) != (other.nodes, other.keys):
            return False
        arrays = self._list_arrays()
        other_arrays = other._list_arrays()
        return arrays.keys() == other_arrays.keys() and all(
            are_equal(arrays[key], other_arrays[key]) for key in arrays
        )

    def _list_arrays(self) -> dict[Hashable, NDArray[Any]]:
        arrays: dict[Hashable, NDArray[Any]] = {"tails": self.tails, "heads": self.heads}
        arrays |= {("edge", name): data for name, data in self.edge_data.items()}
        arrays |= {("node", name): data for name, data in self.node_data.items()}
        arrays |= {("demands", part): data for part, data in enumerate(self.demands or ())}
        if self.twins is not None and (self.twins >= 0).any():
            arrays["twins"] = self.twins
        if self.endpoint_only is not None and self.endpoint_only.any():
            arrays["endpoint_only"] = self.endpoint_only
        return arrays

    def __hash__(self) -> int:
        return hash((self.n_nodes, self.n_edges))

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__} {self.name}: {self.n_nodes:,} nodes, {self.n_edges:,} edges>"
        )


Graph = TypeVar("Graph", bound=Multigraph)


def format_link(link: Link) -> str:
    tail, head, *key = link
    return f"{tail} -> {head}" + "".join(f" [{part}]" for part in key)


def fold_name(name: Node) -> str:
    """Return `name` as a case-folded string in Unicode normal form NFC."""
    return unicodedata.normalize("NFC", str(name)).casefold()


def freeze_attribute(name: str, values: Any, size: int) -> NDArray[Any]:
    """Return `values` as read-only floats or strings, the only types that files store.

    A missing value becomes NaN or "".
    """
    array = freeze_array(name, values, size)
    if array.dtype == float or {*map(type, array)} <= {str}:
        return array
    is_missing = [
        not isinstance(v, str) and str(v) in ("None", "nan", "<NA>", "NaT") for v in array
    ]
    if all(isinstance(value, Real) for value in array[np.logical_not(is_missing)]):
        return freeze_array(name, np.where(is_missing, np.nan, array), size, float)
    return freeze_array(name, list(map(str, np.where(is_missing, "", array))), size, object)
