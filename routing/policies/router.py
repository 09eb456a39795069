"""Router: routes from one source to every destination, learnt from asynchronous probes."""

from __future__ import annotations

import copy
import inspect
import math
import time
from collections.abc import Hashable, Iterable, Mapping
from numbers import Real
from typing import Any, Self, TypeVar

import numpy as np

from graphs.jit import get_entry_point
from graphs.network import Edge, Link, Network, Node, require_network
from graphs.path import Path
from graphs.validation import NoPath, to_float, validate_bool, validate_float, validate_integer
from routing.holding import RELATIVE, validate_switch_cost
from routing.losses import MAX_LOSS, validate_total
from routing.overlay.explanation import (
    ChangeCallback,
    RouteAnnouncer,
    RouteExplanation,
    explain_route,
)
from routing.overlay.route_graph import NONE, RouteGraph, SharingCounter, check_size
from routing.overlay.source_routes import SourceRoutes
from routing.overlay.topology import (
    Additions,
    LinkNames,
    NetworkChange,
    Removals,
    RemovedLinks,
    find_edge,
    match_networks,
    validate_name,
)
from routing.policies.base.persistence import Persistent

MAX_TIME = 1e30
MAX_CLOCK_SKEW = 60.0
"""Seconds. Probes timestamped within this of `time.time()` are live, and age between calls."""

Edits = TypeVar("Edits", Additions, Removals)


class Router(Persistent):
    """`Tracker`'s forecast with one tree from the source. Any thread may call any method.

    Args:
        switch_cost: what a change of route costs, in the latencies' unit. None is a fifth of the
            best route's latency.
        timeout: what a lost request costs; by default ten times the mean route's latency.
        seed: stored as for any policy; the router is deterministic.
        max_hops: the most links in a route.
        no_transit: nodes that may end a route but not lie inside one.
        max_age: the seconds after its latest probe at which a link is down. With None, a link
            whose probes have stopped is a last resort.
        on_change: called with the target, its old route and its new one; None is no route.

    >>> net = Network.from_edges("ssa", "tat", delay=[5, 2, 2])
    >>> router = Router(net, "s")
    >>> for link, latency in {("s", "t"): 5, ("s", "a"): 9, ("a", "t"): 2}.items():
    ...     router.observe(link, latency)
    >>> router.route("t"), router.backup("t"), router.estimate(("s", "a"))
    (<Path s -> t>, <Path s -> a -> t>, 9.0)
    """

    def __init__(
        self,
        network: Network,
        source: Node,
        switch_cost: float | None = None,
        timeout: float | None = None,
        seed: int | None = None,
        *,
        max_hops: int | None = None,
        no_transit: Iterable[Node] = (),
        max_age: float | None = None,
        on_change: ChangeCallback | None = None,
    ) -> None:
        require_network(network)
        if isinstance(no_transit, str) or not isinstance(no_transit, Iterable):
            raise ValueError(f"no_transit must be a list of nodes, not {no_transit!r}")
        self.seed = None if seed is None else validate_integer("seed", seed, least=0)
        self._source = network.nodes[network.node_index(source)]
        self._switch_cost = validate_switch_cost(switch_cost)
        self._timeout = _validate_limit("timeout", timeout)
        self._max_age = _validate_limit("max_age", max_age)
        self._max_hops = None if max_hops is None else validate_integer("max_hops", max_hops)
        self._no_transit = [str(network.nodes[network.node_index(node)]) for node in no_transit]
        super().__init__()
        self._removed = RemovedLinks()
        self._is_live = False
        self._announcer: RouteAnnouncer | None = None
        self._observe = get_entry_point(SourceRoutes.record_probe, SourceRoutes)
        self._trace = get_entry_point(SourceRoutes.trace_path, SourceRoutes)
        self._set_routes(network, self._build_routes(network))
        if self._switch_cost != 0:  # start from the routes by declared delay, with hysteresis
            self._routes.hold_routes()
        self.on_change = on_change

    @property
    def network(self) -> Network:
        with self._lock:
            self._apply_edits()
            return self._network

    @property
    def source(self) -> Node:
        return self._source

    @property
    def max_hops(self) -> int | None:
        return self._max_hops

    @property
    def no_transit(self) -> tuple[Node, ...]:
        """The `no_transit` nodes that are currently in the network."""
        network = self.network
        return tuple(network.nodes[node] for node in self._find_no_transit(network))

    @property
    def switch_cost(self) -> float | None:
        return self._switch_cost

    @switch_cost.setter
    def switch_cost(self, value: float | None) -> None:
        self._set_option("_switch_cost", validate_switch_cost(value))

    @property
    def timeout(self) -> float | None:
        return self._timeout

    @timeout.setter
    def timeout(self, value: float | None) -> None:
        self._set_option("_timeout", _validate_limit("timeout", value))

    @property
    def max_age(self) -> float | None:
        return self._max_age

    @max_age.setter
    def max_age(self, value: float | None) -> None:
        self._set_option("_max_age", _validate_limit("max_age", value))

    @property
    def on_change(self) -> ChangeCallback | None:
        return self._announcer.callback if self._announcer else None

    @on_change.setter
    def on_change(self, callback: ChangeCallback | None) -> None:
        if callback is not None and not callable(callback):
            raise ValueError(f"on_change must be a function or None, not {callback!r}")
        if inspect.iscoroutinefunction(callback):
            raise ValueError("on_change cannot be async; have a plain function schedule a task")
        with self._lock:
            self._announcer = None
            if callback is not None:
                self._announcer = RouteAnnouncer(callback, self.table())
                self._routes.has_changed()

    def observe(self, link: Edge, latency: float, at: float | None = None) -> None:
        """Record a probe's `latency`: inf if unanswered. `at` is in seconds, by default now."""
        if not (type(latency) is float and 0 <= latency <= MAX_LOSS):
            latency = validate_total(latency)
        uses_wall_clock = at is None
        if not (type(at) is float and -MAX_TIME <= at <= MAX_TIME):
            at = _read_time(at)
        with self._lock:
            try:
                edge = self._names.cache[link]
            except (KeyError, TypeError):
                self._apply_edits()
                edge = self._names.resolve_link(link, at)
            if edge != NONE and not math.isnan(latency):
                self._observe(self._routes, edge, latency, at, uses_wall_clock)
                if self._max_age or self._announcer:
                    self._finish_observation(at)

    def observe_path(
        self, path: Path | Iterable[Node], latency: float, at: float | None = None
    ) -> None:
        """Record an end-to-end `latency` along `path`, a `Path` or a list of nodes."""
        latency = validate_total(latency)
        timestamp = _read_time(at)
        with self._lock:
            self._apply_edits()
            edges = self._names.resolve_path(path)
            if edges is not None and not math.isnan(latency):
                self._routes.observe_path(edges, latency, timestamp, at is None)
                self._finish_observation(timestamp)

    def route(self, target: Node) -> Path:
        """Return the current path to `target`. Raise `graphs.NoPath` if it is unreachable."""
        with self._lock:
            self._prepare_route_query()
            target_index = self._network.node_index(target)
            if target_index == self._source_index:
                raise ValueError(f"the source and the target are both {self._source}")
            path = self._trace_route(target_index)
            if path is None:
                limit = f" within max_hops={self._max_hops}" if self._max_hops else ""
                name = self._network.nodes[target_index]
                raise NoPath(f"no path from {self._source} to {name} is up{limit}")
            return path

    def backup(self, target: Node) -> Path:
        """Return the path that shares the fewest nodes, links and risks with the route.

        Ties go to the lowest latency. If there is no other path, return the route itself.
        """
        with self._lock:
            route = self.route(target)
            target_index = self._network.node_index(target)
            hop_count = self._routes.trace_penalised(
                target_index, self._sharing.count_shared(route)
            )
            return Path(self._network, self._routes.trail[:hop_count][::-1])

    def table(self) -> dict[Node, Path]:
        """Return the route to every reachable node."""
        with self._lock:
            self._prepare_route_query()
            return self._list_routes()

    def explain_route(self, target: Node) -> RouteExplanation:
        """Return the route, its best alternative, their estimates and why it last changed."""
        with self._lock:
            route = self.route(target)
            return explain_route(self._routes, route)

    def estimate(self, link_or_path: Edge | Path | list[Node]) -> float:
        """Return the expected latency of a link, a `Path` or a node list; inf if it is down."""
        with self._lock:
            self._prepare_query()
            if isinstance(link_or_path, Path | list) or self._names.is_walk(link_or_path):
                edges = self._names.resolve_path(link_or_path)  # type: ignore[arg-type]
            else:
                edge = self._names.resolve_link(link_or_path)
                edges = None if edge == NONE else np.array([edge], np.uint32)
            self._routes.update_tree()
            if edges is None or np.isinf(self._routes.weights[edges]).any():
                return math.inf
            return float(self._routes.forecast.latency[edges].sum())

    def probes(self, count: int) -> list[Link]:
        """Return up to `count` links to measure next. Failed links are retried with backoff."""
        count = validate_integer("count", count, least=0)
        with self._lock:
            self._prepare_query()
            edges = np.zeros(min(count, self._network.n_edges), np.uint32)
            return [self._names.get_name(edge) for edge in edges[: self._routes.pick_probes(edges)]]

    def add_node(self, node: Node) -> None:
        node = validate_name("node", node)
        with self._lock:
            self._start_edits(Additions).add_node(node)
            self._announce_changes()

    def add_link(
        self,
        tail: Node,
        head: Node,
        delay: float | None = None,
        two_way: bool = True,
        key: Hashable | None = None,
        srlg: str = "",
    ) -> None:
        """Add the link and its endpoints, where new. `delay` defaults to the median delay.

        With a `key`, the link is added beside any others between the same nodes. `srlg` names its
        shared-risk groups, as in a file's column.
        """
        endpoints = validate_name("tail", tail), validate_name("head", head)
        key = None if key is None else validate_name("key", key)
        delay = None if delay is None else validate_float("delay", delay, zero=True, most=MAX_LOSS)
        two_way = validate_bool("two_way", two_way)
        if not isinstance(srlg, str):
            raise ValueError(f"srlg must be text, such as 'duct 1; bridge', not {srlg!r}")
        with self._lock:
            additions = self._start_edits(Additions)
            if self._max_hops:
                node_count = self._network.n_nodes + len(additions.nodes)
                edge_count = self._network.n_edges + len(additions.edges)
                check_size(edge_count + 2, min(self._max_hops, node_count))
            additions.add_link(*endpoints, delay, two_way, key, srlg)
            self._announce_changes()

    def remove_link(self, link: Edge, *, two_way: bool = True) -> None:
        two_way = validate_bool("two_way", two_way)
        with self._lock:
            removals = self._start_edits(Removals)
            if removals.may_affect(link):
                self._apply_edits()
                removals = self._start_edits(Removals)
            edge = find_edge(self._network, link)
            removals.edges.update(
                self._network.get_both_directions(edge).tolist() if two_way else [edge]
            )
            self._announce_changes()

    def remove_node(self, node: Node) -> None:
        with self._lock:
            removals = self._start_edits(Removals)
            if self._network.find_node(node) in removals.nodes:
                self._apply_edits()
            index = self._network.node_index(node)
            if index == self._source_index:
                raise ValueError(f"{node} is this router's source, and cannot be removed")
            self._start_edits(Removals).remove_node(index)
            self._announce_changes()

    def set_network(self, network: Network) -> None:
        """Switch to a changed `network`. Links keep their learnt state, matched by name."""
        require_network(network)
        with self._lock:
            self._apply_change(match_networks(self.network, network))
            self._announce_changes(has_new_network=True)

    def with_network(self, network: Network) -> Self:
        """Return a copy with `set_network(network)` applied, and without `on_change`."""
        clone = copy.copy(self)
        clone.set_network(network)
        return clone

    def _get_saved_name(self) -> str:
        return "Router"

    def _get_topology(self) -> tuple[Network, dict[str, int]]:
        return self._network, {"source": self._source_index}

    def _build_routes(self, network: Network) -> SourceRoutes:
        no_transit = np.zeros(network.n_nodes, bool)
        no_transit[self._find_no_transit(network)] = True
        graph = RouteGraph(network, network.node_index(self._source), self._max_hops, no_transit)
        return SourceRoutes(network, graph)

    def _find_no_transit(self, network: Network) -> list[int]:
        return [node for node in map(network.find_node, self._no_transit) if node is not None]

    def _set_routes(self, network: Network, routes: SourceRoutes) -> None:
        self._network = network
        self._routes = routes
        self._source_index = routes.graph.source
        self._sharing = SharingCounter(network)
        self._edits: Additions | Removals | None = None
        self._names = LinkNames(network, self._removed)
        self._paths: dict[int, tuple[bytes, Path]] = {}
        self._write_options()

    def _set_option(self, attribute: str, value: float | None) -> None:
        with self._lock:
            setattr(self, attribute, value)
            self._write_options()
            self._is_live = self._is_live or _is_near_now(self._routes.forecast.clock.now)
            self._announce_changes()

    def _write_options(self) -> None:
        routes = self._routes
        routes.switch_cost = RELATIVE if self._switch_cost is None else self._switch_cost
        routes.timeout = self._timeout or 0.0
        routes.max_age = self._max_age or math.inf
        routes.refresh_derived()

    def _start_edits(self, kind: type[Edits]) -> Edits:
        """Return the pending batch of edits of `kind`, applying any batch of the other kind.

        Consecutive additions, or removals, are applied together when the network is next needed.
        """
        if not isinstance(self._edits, kind):
            self._apply_edits()
            self._edits = kind(self._network)
        self._names.cache.clear()
        return self._edits

    def _apply_edits(self) -> None:
        edits = self._edits
        self._edits = None
        if edits:
            self._apply_change(edits.apply_changes())

    def _apply_change(self, change: NetworkChange) -> None:
        old_network = self._network
        routes = self._build_routes(change.network)
        routes.inherit_from(self._routes, change.old_nodes, change.old_edges)
        timestamps = self._routes.forecast.clock.timestamps
        is_removed = np.ones(old_network.n_edges, bool)
        is_removed[change.old_edges[change.old_edges != NONE]] = False
        for edge in np.flatnonzero(is_removed).tolist():
            tail = old_network.nodes[old_network.tails[edge]]
            head = old_network.nodes[old_network.heads[edge]]
            self._removed.add_link(tail, head, old_network.keys[edge], timestamps[edge])
        self._set_routes(change.network, routes)

    def _prepare_query(self) -> None:
        if self._edits is not None:
            self._apply_edits()
        if self._max_age:
            self._routes.wall_time = time.time() if self._is_live else -math.inf
            self._routes.refresh_derived()

    def _finish_observation(self, at: float) -> None:
        if at == self._routes.forecast.clock.now:
            self._is_live = _is_near_now(at)
        self._announce_changes()

    def _prepare_route_query(self) -> None:
        """Announce changes before a query, because links can expire without a probe."""
        if self._announcer and self._max_age:
            self._announce_changes()
        self._prepare_query()

    def _list_routes(self) -> dict[Node, Path]:
        routes = enumerate(map(self._trace_route, range(self._network.n_nodes)))
        return {
            self._network.nodes[target_index]: path
            for target_index, path in routes
            if path is not None
        }

    def _announce_changes(self, has_new_network: bool = False) -> None:
        announcer = self._announcer
        if announcer is None:
            return
        has_new_network = has_new_network or bool(self._edits)
        self._prepare_query()
        if self._routes.has_changed() or has_new_network:
            announcer.queue_changes(self._list_routes())
        announcer.flush_changes()

    def _trace_route(self, target_index: int) -> Path | None:
        hop_count = self._trace(self._routes, target_index)
        if not hop_count:
            return None
        reversed_edges = self._routes.trail[:hop_count]
        cached = self._paths.get(target_index)
        if cached is None or cached[0] != reversed_edges.tobytes():
            cached = self._paths[target_index] = (
                reversed_edges.tobytes(),
                Path(self._network, reversed_edges[::-1]),
            )
        return cached[1]

    def _get_options(self) -> dict[str, Any]:
        return {
            "switch_cost": self._switch_cost,
            "timeout": self._timeout,
            "seed": self.seed,
            "max_hops": self._max_hops,
            "max_age": self._max_age,
        }

    def _export_state(self) -> dict[str, Any]:
        with self._lock:
            self._apply_edits()
            return self._routes.export_state() | {
                "no_transit": np.array(self._no_transit, str),
                "removed_links": self._removed.export_state(),
                "is_live": np.array(self._is_live),
            }

    def _restore_state(self, arrays: Mapping[str, Any]) -> None:
        self._no_transit = arrays["no_transit"].tolist()
        self._is_live = bool(arrays["is_live"])
        for tail, head, key in arrays["removed_links"].tolist():
            self._removed.add_link(tail, head, key)
        self._set_routes(self._network, self._build_routes(self._network))
        self._routes.restore_state(arrays)

    def __repr__(self) -> str:
        probe_count = self._routes.forecast.probes
        return f"<Router({self._network.name!r}, {self._source!r}) after {probe_count:,} probes>"


def _is_near_now(at: float) -> bool:
    return abs(time.time() - at) < MAX_CLOCK_SKEW


def _validate_limit(name: str, value: float | None) -> float | None:
    return None if value is None else validate_float(name, value, most=MAX_LOSS)


def _read_time(at: Any) -> float:
    if at is None:
        return time.time()
    if isinstance(at, Real) and not isinstance(at, bool) and abs(to_float(at)) <= MAX_TIME:
        return float(at)
    raise ValueError(f"at must be a time in seconds, not {at!r}")
