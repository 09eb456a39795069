"""Link name resolution for a router, and batched changes to its topology."""

from __future__ import annotations

import bisect
import math
from collections.abc import Hashable, Iterable
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from graphs.jit import Indices, Ints
from graphs.network import Edge, Link, Network, Node
from graphs.path import Path
from routing.estimates.prior import Prior
from routing.estimates.stream import MAX_LATENESS
from routing.losses import get_path_edges, require_node_list
from routing.overlay.route_graph import NONE


class NetworkChange(NamedTuple):
    network: Network
    old_nodes: Ints
    """Each node's index in the previous network, or -1."""
    old_edges: Ints


def match_networks(old: Network, new: Network) -> NetworkChange:
    """Match the nodes and links of `new` to those of `old` by name."""
    indices = map(old.find_node, new.nodes)
    old_nodes = np.array([-1 if index is None else index for index in indices], int)
    return NetworkChange(new, old_nodes, new.match_edges(old))


def validate_name(parameter: str, name: Any) -> Any:
    """Return a node name or link key, after checking that it is hashable and equal to itself."""
    if isinstance(name, np.generic):
        name = name.item()
    if isinstance(name, tuple):
        return tuple(validate_name(parameter, part) for part in name)
    if isinstance(name, bool) or not isinstance(name, Hashable) or name is None or name != name:
        raise ValueError(f"{parameter} must be a name, such as text or an integer, not {name!r}")
    return name


class NewEdge(NamedTuple):
    tail: int
    head: int
    key: Hashable
    delay: float
    srlg: str
    twin: int


class Additions:
    """Pending new nodes and links, each added in constant time."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self.nodes: list[Node] = []
        self.edges: list[NewEdge] = []
        self._node_indices: dict[Node, int] = {}  # by name, and by its string form
        self._new_keys: dict[tuple[int, int], set[str]] = {}

    def __bool__(self) -> bool:
        return bool(self.nodes or self.edges)

    def add_node(self, node: Node) -> int:
        """Add `node` if new and return its index. Names with equal string forms are one node."""
        index = self.network.find_node(node)
        if index is not None:
            return index
        index = self._node_indices.get(node, self._node_indices.get(str(node)))
        if index is None:
            index = self.network.n_nodes + len(self.nodes)
            self._node_indices[node] = self._node_indices[str(node)] = index
            self.nodes.append(node)
        return index

    def add_link(
        self,
        tail: Node,
        head: Node,
        delay: float | None,
        two_way: bool,
        key: Hashable | None,
        srlg: str,
    ) -> None:
        """Add each direction that has no edge with `key` or, if `key` is None, no edge at all."""
        ends = self.add_node(tail), self.add_node(head)
        directions = dict.fromkeys([ends, ends[::-1]] if two_way else [ends])
        missing = [direction for direction in directions if not self._has_edge(direction, key)]
        key = 0 if key is None else key
        delay = self._get_median_delay() if delay is None else delay
        first_edge = self.network.n_edges + len(self.edges)
        reverse_edges = [first_edge + 1, first_edge] if len(missing) == 2 else [-1]
        for direction, reverse_edge in zip(missing, reverse_edges, strict=False):
            self.edges.append(NewEdge(*direction, key, delay, srlg, reverse_edge))
            bisect.insort(self._sorted_delays, delay)
            self._new_keys.setdefault(direction, set()).add(str(key))

    def apply_changes(self) -> NetworkChange:
        old = self.network
        fields: dict[str, Any] = {}
        if self.nodes:
            fields |= _replace_nodes(old, (*old.nodes, *self.nodes), np.arange(old.n_nodes))
        if self.edges:
            fields |= self._extend_edges()
        return NetworkChange(
            old.replace(**fields),
            np.r_[np.arange(old.n_nodes), np.full(len(self.nodes), -1)],
            np.r_[np.arange(old.n_edges), np.full(len(self.edges), -1)],
        )

    def _extend_edges(self) -> dict[str, Any]:
        old = self.network
        tails, heads, keys, delays, groups, reverse_edges = zip(*self.edges, strict=True)
        edge_data = {
            name: np.append(values, [np.nan if values.dtype == float else ""] * len(tails))
            for name, values in old.edge_data.items()
        }
        if any(groups):
            old_groups = old.edge_data.get("srlg", np.full(old.n_edges, "", object)).tolist()
            edge_data["srlg"] = np.array([*map(_format_groups, old_groups), *groups], object)
        has_keys = old.given_keys is not None or any(key != 0 for key in keys)
        return {
            "tails": np.r_[old.tails, tails],
            "heads": np.r_[old.heads, heads],
            "edge_data": edge_data | {"delay": np.r_[self._declared_delays, delays]},
            "twins": np.r_[
                np.full(old.n_edges, -1) if old.twins is None else old.twins, reverse_edges
            ],
            "given_keys": (*old.keys, *keys) if has_keys else None,
        }

    def _has_edge(self, direction: tuple[int, int], key: Hashable | None) -> bool:
        network = self.network
        parallel_edges = []
        if max(direction) < network.n_nodes:
            parallel_edges = network.find_edges_between(*(network.nodes[end] for end in direction))
        new_keys = self._new_keys.get(direction, ())
        if key is None:
            return bool(parallel_edges or new_keys)
        return str(key) in new_keys or any(str(network.keys[e]) == str(key) for e in parallel_edges)

    @cached_property
    def _declared_delays(self) -> Any:
        return Prior(self.network).declared

    @cached_property
    def _sorted_delays(self) -> list[float]:
        return np.sort(self._declared_delays).tolist()

    def _get_median_delay(self) -> float:
        delays = self._sorted_delays or [1.0]
        return (delays[len(delays) // 2] + delays[(len(delays) - 1) // 2]) / 2


def _format_groups(cell: str | float) -> str:
    if isinstance(cell, str):
        return cell
    return "" if math.isnan(cell) else f"{cell:.15g}"


class Removals:
    """Pending removals of nodes and links, by index."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self.nodes: set[int] = set()
        self.edges: set[int] = set()

    def __bool__(self) -> bool:
        return bool(self.nodes or self.edges)

    def may_affect(self, link: Edge) -> bool:
        """Return whether these removals could change the edge that `link` resolves to."""
        if not isinstance(link, tuple | list) or len(link) < 2:
            return bool(self)
        return not self.edges.isdisjoint(self.network.find_edges_between(link[0], link[1]))

    def remove_node(self, node: int) -> None:
        self.nodes.add(node)
        is_adjacent = (self.network.tails == node) | (self.network.heads == node)
        self.edges.update(np.flatnonzero(is_adjacent).tolist())

    def apply_changes(self) -> NetworkChange:
        old = self.network
        old_nodes = np.delete(np.arange(old.n_nodes), list(self.nodes))
        old_edges = np.delete(np.arange(old.n_edges), list(self.edges))
        if old.given_keys is None and any(old.keys):  # parallel links keep their names
            old = old.replace(given_keys=old.keys)
        network = old.select_edges(old_edges)
        if self.nodes:
            names = tuple(old.nodes[node] for node in old_nodes.tolist())
            network = network.replace(
                tails=old_nodes.searchsorted(network.tails),
                heads=old_nodes.searchsorted(network.heads),
                **_replace_nodes(old, names, old_nodes),
            )
        return NetworkChange(network, old_nodes, old_edges)


def _replace_nodes(old: Network, names: tuple[Node, ...], kept_nodes: Ints) -> dict[str, Any]:
    """Return the node fields of a network whose `names` start with those of `kept_nodes`."""
    endpoint_only = old.endpoint_only
    if endpoint_only is not None:
        endpoint_only = np.pad(endpoint_only[kept_nodes], (0, len(names) - len(kept_nodes)))
    return {"nodes": names, "node_data": {}, "demands": None, "endpoint_only": endpoint_only}


REMEMBERED_REMOVALS = 10_000


class RemovedLinks:
    """The names of recently removed links, as strings, so that in-flight probes can be ignored."""

    def __init__(self) -> None:
        self._keys_by_ends: dict[tuple[str, str], set[str]] = {}
        self._last_probe_times: dict[tuple[str, str], float] = {}

    def add_link(
        self, tail: Node, head: Node, key: Hashable, last_probe_time: float = -math.inf
    ) -> None:
        ends = str(tail), str(head)
        if not isinstance(key, str):
            self._last_probe_times[ends] = last_probe_time
        self._keys_by_ends[ends] = self._keys_by_ends.pop(ends, set()) | {str(key)}
        if len(self._keys_by_ends) > REMEMBERED_REMOVALS:
            oldest = next(iter(self._keys_by_ends))
            del self._keys_by_ends[oldest]
            self._last_probe_times.pop(oldest, None)

    def may_be_in_flight(self, tail: Node, head: Node, at: float) -> bool:
        """Return whether a keyless probe could belong to a removed link, not a named parallel."""
        return at < self._last_probe_times.get((str(tail), str(head)), -math.inf) + MAX_LATENESS

    def __contains__(self, link: object) -> bool:
        if not isinstance(link, tuple | list) or len(link) not in (2, 3):
            return False
        keys = self._keys_by_ends.get((str(link[0]), str(link[1])), ())
        return bool(keys) if len(link) == 2 else str(link[2]) in keys

    def export_state(self) -> Any:
        rows = [(*ends, key) for ends, keys in self._keys_by_ends.items() for key in sorted(keys)]
        return np.array(rows, str).reshape(-1, 3)


class LinkNames:
    def __init__(self, network: Network, removed: RemovedLinks) -> None:
        self.network = network
        self.removed = removed
        self.cache: dict[Any, int] = {}
        """The edge index of each link name that has been probed."""

    def resolve_link(self, link: Any, at: float = math.inf) -> int:
        """Return the edge of `link`, or NONE for a removed link, whose probes may be in flight."""
        network = self.network
        try:
            edge = find_edge(network, link)
        except ValueError:
            if link in self.removed and not _is_ambiguous(network, link):
                return NONE
            raise
        if isinstance(link, tuple | list):
            is_named_parallel = len(link) == 2 and isinstance(network.keys[edge], str)
            if is_named_parallel and self.removed.may_be_in_flight(link[0], link[1], at):
                return NONE
            if at < math.inf:
                with suppress(TypeError):
                    self.cache[link] = edge
        return edge

    def get_name(self, edge: int) -> Link:
        """Return the edge's link name, which keeps its key after parallel links are removed."""
        link = self.network.link(edge)
        if len(link) == 2 and link in self.removed and isinstance(self.network.keys[edge], str):
            return (*link, self.network.keys[edge])
        return link

    def resolve_path(self, path: Path | Iterable[Node]) -> Indices | None:
        """Return the edges of `path`, or None if it uses a link that has been removed."""
        network = self.network
        if isinstance(path, Path) and path.network is network:
            return get_path_edges(network, path)
        if not isinstance(path, Path):
            require_node_list(path)
        links = path.links if isinstance(path, Path) else pairwise(path)
        edges = [self.resolve_link(link) for link in links]
        return None if NONE in edges else get_path_edges(network, Path(network, edges))

    def is_walk(self, names: Any) -> bool:
        """Return whether `names` lists a path's nodes. A `(tail, head, key)` link has priority."""
        if not isinstance(names, tuple) or len(names) < 3:
            return False
        if len(names) > 3:
            return True
        network = self.network
        if network.find_node(names[2]) is None:
            return False
        if network.find_node(names[0]) is None or network.find_node(names[1]) is None:
            return True
        return names not in map(network.link, network.find_edges_between(*names[:2]))


def find_edge(network: Network, link: Edge) -> int:
    """Like `edge_index`, but `(tail, head)` selects the only unnamed edge among parallel edges."""
    if isinstance(link, tuple | list) and len(link) == 2:
        parallel_edges = network.find_edges_between(*link)
        if len(parallel_edges) > 1:
            unnamed_edges = [
                edge for edge in parallel_edges if not isinstance(network.keys[edge], str)
            ]
            if len(unnamed_edges) == 1:
                return unnamed_edges[0]
    return network.edge_index(link)


def _is_ambiguous(network: Network, link: Any) -> bool:
    """Return whether `link`, which `find_edge` rejected, matches several parallel edges."""
    has_ends = all(network.find_node(end) is not None for end in link[:2])
    return len(link) == 2 and has_ends and bool(network.find_edges_between(*link))
