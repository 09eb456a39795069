"""Route explanations and route-change callbacks for `Router`."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from graphs.multigraph import format_link
from graphs.network import Link, Node
from graphs.path import Path
from routing.holding import resolve_switch_cost
from routing.overlay.route_graph import NONE
from routing.overlay.source_routes import CHEAPER, FIRST_ROUTE, UNAVAILABLE, SourceRoutes

Reason = Literal["first", "unavailable", "cheaper"]
REASONS: dict[int, Reason] = {FIRST_ROUTE: "first", UNAVAILABLE: "unavailable", CHEAPER: "cheaper"}


@dataclass(frozen=True)
class LinkEstimate:
    link: Link
    latency: float
    loss: float
    """The estimated probability of a timeout."""
    age: float
    """The seconds since the link's latest probe, or inf if it has never been probed."""

    def __str__(self) -> str:
        name = format_link(self.link)
        age = f"probed {self.age:,.0f} s ago" if self.age < math.inf else "never probed"
        return f"{name}: latency {self.latency:.4g}, loss {self.loss:.1%}, {age}"


@dataclass(frozen=True)
class PathEstimate:
    path: Path
    links: tuple[LinkEstimate, ...]
    latency: float
    cost: float
    """The routing objective: latency plus penalties for packet loss and last-resort links."""

    def __str__(self) -> str:
        summary = f"{self.path}, latency {self.latency:.4g}, cost {self.cost:.4g}"
        return "\n  ".join([summary, *map(str, self.links)])


@dataclass(frozen=True)
class RouteChange:
    reason: Reason
    at: float | None
    """The router's time, or None before any probe."""
    gain: float | None
    """The cost reduction if `reason` is "cheaper", else None."""

    def __str__(self) -> str:
        if self.reason == "first":
            return "none; this is its first route"
        when = "" if self.at is None else f"at {self.at:.15g}, "
        if self.reason == "unavailable":
            return f"{when}the previous route was down, silent or removed"
        return f"{when}this route was cheaper by {self.gain:.4g}"


@dataclass(frozen=True)
class RouteExplanation:
    route: PathEstimate
    rival: PathEstimate | None
    """The cheapest other path, if any is up."""
    switch_cost: float
    accumulated_excess: float
    """The route's cumulative cost above the best route's, since it was last the best."""
    last_change: RouteChange

    def __str__(self) -> str:
        lines = [f"route: {self.route}", f"rival: {self.rival or 'none'}"]
        if self.rival and self.rival.cost < self.route.cost:
            lines.append(
                f"held: staying has cost {self.accumulated_excess:.4g} so far, "
                f"and a change costs {self.switch_cost:.4g}"
            )
        return "\n".join([*lines, f"last change: {self.last_change}"])


def explain_route(routes: SourceRoutes, route: Path) -> RouteExplanation:
    """Build the explanation of `route`. Call after `routes.update_tree`."""
    target = int(route.network.heads[route.edges[-1]])
    best_cost = routes.graph.get_distance(routes.graph.tree, target)
    return RouteExplanation(
        _estimate_path(routes, route),
        _find_rival(routes, route, target),
        resolve_switch_cost(routes.switch_cost, best_cost),
        float(routes.accumulated_excess[target]),
        _find_last_change(routes, target),
    )


def _estimate_path(routes: SourceRoutes, path: Path) -> PathEstimate:
    forecast = routes.forecast
    links = tuple(
        LinkEstimate(
            link, float(forecast.latency[edge]), forecast.get_loss_rate(edge), routes.get_age(edge)
        )
        for link, edge in zip(path.links, path.edges.tolist(), strict=True)
    )
    return PathEstimate(path, links, path.cost(forecast.latency), path.cost(routes.weights))


def _find_rival(routes: SourceRoutes, route: Path, target: int) -> PathEstimate | None:
    """Return the cheapest other path, if any, by excluding each edge of `route` in turn."""
    alternatives = []
    for edge in route.edges:
        penalty_counts = np.zeros(route.network.n_edges)
        penalty_counts[edge] = np.inf
        if hop_count := routes.trace_penalised(target, penalty_counts):
            alternatives.append(Path(route.network, routes.trail[:hop_count][::-1]))
    if not alternatives:
        return None
    return _estimate_path(routes, min(alternatives, key=lambda path: path.cost(routes.weights)))


def _find_last_change(routes: SourceRoutes, target: int) -> RouteChange:
    """Return the latest change at any vertex of the route, including in the current sweep."""
    changes = []
    vertex = target
    while (arc := routes.get_last_arc(vertex)) != NONE:
        is_pending = arc != routes.held[vertex]
        if is_pending:
            reason = routes.get_change_reason(vertex)
            time = routes.forecast.clock.now
            gain = routes.excess[vertex]
        else:
            reason = routes.change_reasons[vertex]
            time = routes.change_times[vertex]
            gain = routes.change_gains[vertex]
        if vertex == target or reason > FIRST_ROUTE:
            changes.append((is_pending, float(time), max(int(reason), FIRST_ROUTE), float(gain)))
        vertex = int(routes.graph.tails[arc])
    _, time, reason, gain = max(changes, key=lambda change: change[:2])
    return RouteChange(
        REASONS[reason], time if time > -math.inf else None, gain if reason == CHEAPER else None
    )


ChangeCallback = Callable[[Node, Path | None, Path | None], object]


class RouteAnnouncer:
    """Queues route changes and delivers them to `callback`, which may modify the router.

    If the callback raises, the remaining changes stay queued until the next `flush_changes`.
    """

    def __init__(self, callback: ChangeCallback, routes: Mapping[Node, Path]) -> None:
        self.callback = callback
        self._routes = routes
        self._queue: deque[tuple[Node, Path | None, Path | None]] = deque()
        self._is_calling = False

    def queue_changes(self, routes: Mapping[Node, Path]) -> None:
        """Queue a change for each target whose route differs from the previous `routes`."""
        for target in {**self._routes, **routes}:
            old = self._routes.get(target)
            new = routes.get(target)
            if old is None or new is None or not _is_same_route(old, new):
                self._queue.append((target, old, new))
        self._routes = routes

    def flush_changes(self) -> None:
        if self._is_calling:
            return
        self._is_calling = True
        try:
            while self._queue:
                self.callback(*self._queue.popleft())
        finally:
            self._is_calling = False


def _is_same_route(old: Path, new: Path) -> bool:
    if old.network is new.network:
        return old is new or old == new
    return old.nodes == new.nodes and _list_keys(old) == _list_keys(new)


def _list_keys(path: Path) -> list[str]:
    return [str(path.network.keys[edge]) for edge in path.edges.tolist()]
