"""The compiled core of `Router`: one shortest-path tree from the source, under the forecast."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from graphs.jit import Flags, Floats, Indices, Ints, kernel
from graphs.jit.vectors import copy_array, fill_array
from graphs.network import Network
from graphs.search import heap, is_tied
from routing.estimates.levels import compute_outlier_threshold
from routing.estimates.state import State
from routing.estimates.stream import SUSPECT_PATH_TIMEOUTS, StreamForecast
from routing.holding import accumulate_excess, resolve_switch_cost, should_switch
from routing.losses import LOST_ROUND
from routing.overlay.route_graph import NONE, RouteGraph

MID_SWEEP_MARGIN = 0.1
"""The relative improvement needed to switch routes at the start of a sweep.

Only some of a route's links have new samples then. The margin shrinks to 0 as the sweep ends.
"""
NEAR_MISS = 0.05
"""A link whose best path is within this share of the optimum is prioritised like one in use."""
MIN_WEIGHT = 1e-12
LAST_RESORT_WEIGHT = 100.0
MAX_SHARING_PENALTY = 1e5
"""In units of `weight_scale`."""

NO_ROUTE, FIRST_ROUTE, UNAVAILABLE, CHEAPER = range(4)
"""The reason for a vertex's last change of incoming arc."""


class SourceRoutes(State):
    """Routes from one source. Only probes change the persistent state; queries derive from it.

    `held` stores each vertex's incoming arc as of the last sweep.
    """

    forecast: StreamForecast
    graph: RouteGraph
    switch_cost: float
    timeout: float  # 0 for ten times the mean route's latency
    max_age: float  # inf for none
    wall_time: float  # during a query, the wall-clock time if probes are stamped with it; else -inf
    weights: Floats  # by arc
    other_weights: Floats  # scratch by arc: for `spare_tree`, a path's samples or probes' scores
    weight_scale: float  # an upper bound on the forecasts that are not outliers
    solved_after: int  # the probe count at the last `update_tree`, or -1 to force an update
    trail: Indices  # the edges of the last traced path, in reverse order
    # By vertex:
    held: Ints
    accumulated_excess: Floats  # the held route's cumulative cost above the best route's
    excess: Floats  # this sweep's contribution to `accumulated_excess`
    holds: Flags  # whether the held route is retained
    held_cost: Floats
    change_reasons: Ints
    change_times: Floats
    change_gains: Floats
    announced: Ints  # the incoming arcs at the last call of `has_changed`

    vertex_fields: ClassVar[tuple[str, ...]] = (
        "accumulated_excess", "change_reasons", "change_times", "change_gains",
    )  # fmt: skip
    persistent_fields = ("forecast", "held", *vertex_fields)
    saved_keys: ClassVar[Mapping[str, str]] = {"accumulated_excess": "debt"}

    def __init__(self, network: Network, graph: RouteGraph) -> None:
        size = graph.vertex_count
        super().__init__(
            forecast=StreamForecast(network, graph.source),
            graph=graph,
            wall_time=-np.inf,
            solved_after=-1,
            trail=np.zeros(size, np.uint32),
            holds=np.zeros(size, bool),
            change_reasons=np.full(size, NO_ROUTE),
            change_times=np.full(size, -np.inf),
        )
        self.held, self.announced = np.full((2, size), NONE)
        self.weights, self.other_weights = np.zeros((2, len(graph.tails)))
        self.accumulated_excess, self.excess, self.held_cost = np.zeros((3, size))
        self.change_gains = np.zeros(size)

    def refresh_derived(self) -> None:
        self.solved_after = -1

    def check_indices(self) -> None:
        if not self.graph.is_forest(self.held):
            raise LookupError("its routes are not a tree")
        if not NO_ROUTE <= self.change_reasons.min() <= self.change_reasons.max() <= CHEAPER:
            raise LookupError("a route has an unknown reason")

    def inherit_from(self, old: SourceRoutes, old_nodes: Ints, old_edges: Ints) -> None:
        """Copy the state of `old`. `old_nodes` and `old_edges` give old indices, or -1 if new."""
        forecast = self.forecast
        forecast.inherit_state(old.forecast, old_edges)
        forecast.update_shared_statistics()
        forecast.nodes_before[:] = forecast.at_nodes
        forecast.incomplete = True

        graph = self.graph
        old_vertices = _repeat_in_layers(
            old_nodes, graph.vertex_count, old.graph.node_count, old.graph.vertex_count
        )
        is_retained = old_vertices != NONE
        for name in self.vertex_fields:
            getattr(self, name)[is_retained] = getattr(old, name)[old_vertices[is_retained]]
        old_arcs = _repeat_in_layers(
            old_edges, len(self.weights), old.graph.edge_count, len(old.weights)
        )
        arcs = np.flatnonzero(np.isin(old_arcs, old.held[old.held != NONE]) & graph.tree.allowed)
        self.held[graph.heads[arcs]] = arcs
        if not graph.is_forest(self.held):  # possible if node names have the same string form
            self.held[:] = NONE

    @kernel(brief=True)
    def record_probe(self, edge: int, latency: float, at: float, is_own_time: bool) -> None:
        if self.forecast.starts_sweep(edge):
            self._close_sweep()
        self.forecast.record_probe(edge, latency, at, is_own_time)
        if self.forecast.ends_sweep():
            self._close_sweep()

    @kernel
    def observe_path(self, edges: Indices, total: float, at: float, is_own_time: bool) -> None:
        forecast = self.forecast
        if len(edges) == 1:
            self.record_probe(edges[0], total, at, is_own_time)
        elif total == np.inf:
            forecast.take_path_timeout(edges)
        else:
            forecast.update_forecast()
            forecast.apportion_total(edges, total, self.other_weights)
            for edge in edges:
                self.record_probe(edge, self.other_weights[edge], at, is_own_time)
                forecast.is_probed[edge] = False

    @kernel(shared=True)
    def _close_sweep(self) -> None:
        self.forecast.close_sweep()
        self.hold_routes()

    @kernel(shared=True)
    def hold_routes(self) -> None:
        """Update each vertex's `accumulated_excess`, and make its current route the held one."""
        self.wall_time = -np.inf
        self.solved_after = -1
        self.update_tree()
        accumulated = self.accumulated_excess
        for vertex in range(len(self.held)):
            accumulated[vertex] = accumulate_excess(accumulated[vertex], self.excess[vertex])
        self._review_held()
        for vertex in range(len(self.held)):
            if self.holds[vertex]:
                continue
            accumulated[vertex] = 0.0
            arc = self.get_last_arc(vertex)
            if arc != self.held[vertex] and arc != NONE:
                self.change_reasons[vertex] = self.get_change_reason(vertex)
                self.change_times[vertex] = self.forecast.clock.now
                self.change_gains[vertex] = self.excess[vertex]
            self.held[vertex] = arc
        self.solved_after = -1

    @kernel(inline=True)
    def get_change_reason(self, vertex: int) -> int:
        """Return why `vertex` is switching from its held arc. Call after `update_tree`."""
        if self.change_reasons[vertex] == NO_ROUTE:
            return FIRST_ROUTE
        is_available = self.held_cost[vertex] < LAST_RESORT_WEIGHT * self.weight_scale
        return CHEAPER if is_available else UNAVAILABLE

    @kernel(inline=True)
    def get_age(self, edge: int) -> float:
        """Return the seconds since the edge's latest probe, or inf if it was never probed."""
        clock = self.forecast.clock
        if clock.received_at[edge] == -np.inf:
            return np.inf
        return max(max(clock.now, self.wall_time) - clock.received_at[edge], 0.0)

    @kernel(shared=True)
    def update_tree(self) -> None:
        forecast = self.forecast
        graph = self.graph
        if self.solved_after == forecast.probes:
            return
        self.solved_after = forecast.probes
        forecast.update_forecast()
        scale = compute_outlier_threshold(forecast.latency)
        self.weight_scale = scale if scale < np.inf else 1.0
        costs = forecast.latency
        if forecast.any_outages:
            timeout = self.timeout or self._compute_timeout()
            costs = self.weights[: graph.edge_count]
            forecast.write_expected_costs(forecast.latency, timeout, costs)
        self._write_weights(costs)
        graph.tree.compute_tree(self.weights)
        self._review_held()

    @kernel(shared=True)
    def _compute_timeout(self) -> float:
        graph = self.graph
        self._write_weights(self.forecast.latency)
        graph.tree.compute_tree(self.weights)
        total = 0.0
        count = 0
        for node in range(graph.node_count):
            distance = graph.get_distance(graph.tree, node)
            if 0 < distance < LAST_RESORT_WEIGHT * self.weight_scale:
                total += distance
                count += 1
        return LOST_ROUND * total / max(count, 1)

    @kernel(shared=True)
    def _write_weights(self, costs: Floats) -> None:
        """Write `weights` from `costs`, with a penalty on last-resort links.

        A link is a last resort if it is silent, is suspect, or has had only timeouts.
        """
        forecast = self.forecast
        weights = self.weights
        is_down = forecast.failures.reported
        is_silent = forecast.is_silent
        timeout_counts = forecast.timeout_counts
        path_timeouts = forecast.path_timeouts
        sample_counts = forecast.levels.count
        min_weight = MIN_WEIGHT * self.weight_scale
        penalty = LAST_RESORT_WEIGHT * self.weight_scale
        avoids_silent = self.max_age == np.inf
        for edge in range(len(costs)):  # branch-free, so that it vectorises
            is_unanswered = (timeout_counts[edge] > 0) & (sample_counts[edge] == 0)
            is_suspect = path_timeouts[edge] >= SUSPECT_PATH_TIMEOUTS
            is_last_resort = (is_silent[edge] & avoids_silent) | is_unanswered | is_suspect
            weight = max(costs[edge], min_weight) + (penalty if is_last_resort else 0.0)
            weights[edge] = np.inf if is_down[edge] else weight
        if not avoids_silent:
            for edge in range(len(costs)):
                age = self.get_age(edge)
                if self.max_age < age < np.inf:
                    weights[edge] = np.inf
                elif (
                    age == np.inf
                    and forecast.clock.now - forecast.clock.first_seen_at[edge] > self.max_age
                ):
                    weights[edge] += penalty
        self.graph.repeat_first_layer(weights)

    @kernel(inline=True)
    def get_last_arc(self, vertex: int) -> int:
        """Return the current incoming arc of `vertex`. Call after `update_tree`."""
        if self.holds[vertex]:
            return self.held[vertex]
        return self.graph.find_best_arc(self.graph.tree, self.weights, vertex)

    @kernel
    def _review_held(self) -> None:
        """Update `holds`, `held_cost` and `excess` for every vertex.

        A vertex retains its route unless a switch is worthwhile for it or for an ancestor.
        """
        costs = self.held_cost
        held = self.held
        stack = self.trail
        tails = self.graph.tails
        margin = MID_SWEEP_MARGIN * self.forecast.get_remaining_sweep()
        fill_array(costs, np.nan)
        costs[self.graph.source] = 0.0
        self.holds[self.graph.source] = True
        for start in range(len(held)):
            vertex = start
            depth = 0
            while np.isnan(costs[vertex]) and held[vertex] != NONE:
                stack[depth] = vertex
                vertex = tails[held[vertex]]
                depth += 1
            if np.isnan(costs[vertex]):
                costs[vertex] = np.inf
                self.holds[vertex] = False
                self.excess[vertex] = 0.0
            for index in range(depth - 1, -1, -1):
                self._review_vertex(stack[index], margin)

    @kernel(inline=True)
    def _review_vertex(self, vertex: int, margin: float) -> None:
        arc = self.held[vertex]
        parent = self.graph.tails[arc]
        best_cost = self.graph.get_distance(self.graph.tree, vertex)
        cost = self.held_cost[parent] + self.weights[arc]
        excess = 0.0 if is_tied(cost, best_cost) else cost - best_cost
        switch_cost = resolve_switch_cost(self.switch_cost, best_cost)
        if margin > 0:
            is_switching = should_switch(0.0, excess - margin * best_cost, 2 * switch_cost)
        else:
            is_switching = should_switch(self.accumulated_excess[vertex], excess, switch_cost)
        self.held_cost[vertex] = cost
        self.excess[vertex] = excess
        self.holds[vertex] = self.holds[parent] and cost < np.inf and not is_switching

    @kernel
    def has_changed(self) -> bool:
        """Return whether any vertex's incoming arc has changed since the last call."""
        self.update_tree()
        change_count = 0
        for vertex in range(len(self.held)):
            arc = self.get_last_arc(vertex)
            change_count += arc != self.announced[vertex]
            self.announced[vertex] = arc
        return change_count > 0

    @kernel
    def trace_path(self, target: int) -> int:
        """Write the route into `trail`, and return its length; 0 if there is none."""
        self.update_tree()
        vertex = target
        hop_count = 0
        while vertex != self.graph.source:
            arc = self.get_last_arc(vertex)
            if arc == NONE:
                return 0
            hop_count = self._extend_trail(hop_count, arc)
            vertex = self.graph.tails[arc]
        return hop_count

    @kernel(inline=True)
    def _extend_trail(self, hop_count: int, arc: int) -> int:
        """Append the arc's edge to `trail` and return the new length.

        Held routes in different layers can form a cycle, which is removed.
        """
        graph = self.graph
        edge = arc
        if len(graph.tails) > graph.edge_count:
            edge = arc % graph.edge_count
            for hop in range(hop_count):
                if graph.heads[self.trail[hop]] == graph.heads[edge]:
                    hop_count = hop
                    break
        self.trail[hop_count] = edge
        return hop_count + 1

    @kernel
    def trace_penalised(self, target: int, penalty_counts: Floats) -> int:
        """Like `trace_path`, but minimise the sum of `penalty_counts` first, then of weights."""
        self.update_tree()
        graph = self.graph
        weights = self.other_weights
        copy_array(self.weights, weights)
        penalty = 0.0
        for edge in range(graph.edge_count):
            if weights[edge] < np.inf:
                penalty += min(weights[edge], MAX_SHARING_PENALTY * self.weight_scale)
        for edge in range(graph.edge_count):
            if penalty_counts[edge]:
                weights[edge] += penalty * penalty_counts[edge]
        graph.repeat_first_layer(weights)
        graph.spare_tree.compute_tree(weights)
        vertex = target
        hop_count = 0
        while vertex != graph.source:
            arc = graph.find_best_arc(graph.spare_tree, weights, vertex)
            if arc == NONE:
                return 0
            hop_count = self._extend_trail(hop_count, arc)
            vertex = graph.tails[arc]
        return hop_count

    @kernel
    def pick_probes(self, out: Indices) -> int:
        """Write the links to probe to `out`, and return their count.

        Priority goes to links with old probes that are on or near a shortest path.
        """
        self.update_tree()
        graph = self.graph
        scores = self.other_weights[: graph.edge_count]
        candidate_count = 0
        for edge in range(len(scores)):
            scores[edge] = self._score_probe(edge) if graph.is_usable[edge] else np.inf
            candidate_count += scores[edge] < np.inf
        if candidate_count == 0:  # all links are down, so no sweep would end
            for edge in range(len(scores)):
                if graph.is_usable[edge]:
                    scores[edge] = self.forecast.probe_number[edge]
        return heap.list_least(scores, graph.tree.heap_keys, graph.tree.heap_nodes, out)

    @kernel(inline=True)
    def _score_probe(self, edge: int) -> float:
        """Return the probe priority, lowest first. Unconfirmed timeouts and outliers come first."""
        graph = self.graph
        forecast = self.forecast
        failures = forecast.failures
        probe_number = forecast.probe_number[edge]
        age = forecast.probes - probe_number + 1 if probe_number else 1e3 * (forecast.probes + 1)
        if failures.reported[edge]:
            return -1.0 * age if failures.waited[edge] >= failures.wait[edge] else np.inf
        if forecast.timeout_counts[edge] or forecast.anomalies.is_unconfirmed(edge):
            return -1.0 * age
        tail_distance = graph.get_distance(graph.tree, graph.tails[edge])
        head_distance = graph.get_distance(graph.tree, graph.heads[edge])
        relative_slack = 1.0
        if tail_distance < np.inf and head_distance < np.inf:
            relative_slack = min((tail_distance + self.weights[edge]) / head_distance - 1, 1.0)
        return (NEAR_MISS + relative_slack) / age


def _repeat_in_layers(old_indices: Ints, size: int, old_stride: int, old_size: int) -> Ints:
    """Expand the old index of each node or edge to the old index of each vertex or arc."""
    layers = np.arange(size // max(len(old_indices), 1))[:, None]
    has_one_layer = old_stride == old_size
    indices = old_indices + layers * (0 if has_one_layer else old_stride)
    return np.where((old_indices != NONE) & (indices < old_size), indices, NONE).ravel()
