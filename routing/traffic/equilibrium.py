"""Solvers for the split ratios of the user equilibrium and the system optimum."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from graphs.jit import Flags, Floats, Indices, Struct, kernel
from graphs.jit.vectors import fill_array
from graphs.network import Network
from graphs.search.bushes import Bushes
from graphs.search.splits import Splits
from routing.traffic.assignment import Assignment
from routing.traffic.link_costs import LinkCostModel
from routing.traffic.loading import Loading
from routing.traffic.model import Conditions

BISECTIONS = 60


class LinkPrices(Struct):
    """Each edge's cost, or its marginal cost, with a limit on how fast it changes with the load.

    A fast link's cost is almost a step at full load, which stalls a solver that moves one path at
    a time. So the price's slope from the edge's *anchor*, a point on its true curve, is limited
    to `max_slope`. Moving each anchor to the point with the current price is the method of
    multipliers (an augmented Lagrangian): at its fixed point the prices are the true costs.

    The curve is evaluated at `arrival_ratios` times the load, which accounts for upstream drops.
    """

    curves: LinkCostModel
    marginal: bool
    max_slope: float  # per unit of utilisation; 0 for no limit
    overload_weight: float  # adds this times `timeout` times the drop share to a marginal cost
    loads: Floats  # including any background traffic
    arrival_ratios: Floats
    down_penalties: Floats  # infinity on the edges that are down, else 0
    anchor_loads: Floats
    anchor_prices: Floats
    prices: Floats
    slopes: Floats

    def __init__(self, curves: LinkCostModel, marginal: bool) -> None:
        super().__init__(
            curves=curves, marginal=marginal, arrival_ratios=np.ones(len(curves.delay))
        )
        for name in (
            "loads",
            "down_penalties",
            "anchor_loads",
            "anchor_prices",
            "prices",
            "slopes",
        ):
            setattr(self, name, np.zeros(len(curves.delay)))

    @kernel
    def write_true_costs(self, out: Floats) -> None:
        for edge in range(len(out)):
            out[edge] = self._evaluate_curve(edge, self._get_load(edge)) + self.down_penalties[edge]

    @kernel
    def reset_anchors(self) -> None:
        """Set the prices to the true costs at the current loads."""
        for edge in range(len(self.loads)):
            self.anchor_loads[edge] = self._get_load(edge)
            self.anchor_prices[edge] = self._evaluate_curve(edge, self._get_load(edge))
            self.update_price(edge)

    @kernel
    def update_anchors(self) -> None:
        """Move each anchor along its curve to the current price."""
        for edge in range(len(self.loads)):
            load = self._get_load(edge)
            cost = self._evaluate_curve(edge, load)
            price = self._limit_price(edge, load, cost)
            if price != cost:
                load = self._invert_curve(edge, price, load, self.anchor_loads[edge])
            self.anchor_loads[edge] = load
            self.anchor_prices[edge] = price
            self.update_price(edge)

    @kernel
    def update_prices(self) -> None:
        for edge in range(len(self.loads)):
            self.update_price(edge)

    @kernel(shared=True)
    def update_price(self, edge: int) -> None:
        curves = self.curves
        load = self._get_load(edge)
        cost = self._evaluate_curve(edge, load)
        price = self._limit_price(edge, load, cost)
        if price != cost:
            slope = self.max_slope / curves.capacity[edge]
        elif self.marginal:
            step = 1e-7 * (load + 1e-3 * curves.capacity[edge])
            slope = max(self._evaluate_curve(edge, load + step) - cost, 0.0) / step
        else:
            slope = curves.compute_slope(edge, load)
        if self.max_slope:
            slope = min(slope, self.max_slope / curves.capacity[edge])
        self.prices[edge] = price + self.down_penalties[edge]
        self.slopes[edge] = slope * self.arrival_ratios[edge]

    @kernel(inline=True)
    def _get_load(self, edge: int) -> float:
        return max(self.loads[edge], 0.0) * self.arrival_ratios[edge]

    @kernel(shared=True)
    def _evaluate_curve(self, edge: int, load: float) -> float:
        curves = self.curves
        if not self.marginal:
            return curves.compute_cost(edge, load)
        overload_charge = (
            self.overload_weight * curves.timeout * curves.compute_drop_share(edge, load)
        )
        return curves.compute_marginal_cost(edge, load) + overload_charge

    @kernel(inline=True)
    def _limit_price(self, edge: int, load: float, cost: float) -> float:
        if not self.max_slope:
            return cost
        change = self.max_slope * (load - self.anchor_loads[edge]) / self.curves.capacity[edge]
        limit = self.anchor_prices[edge] + change
        return min(cost, limit) if change > 0 else max(cost, limit)

    @kernel(inline=True)
    def _invert_curve(self, edge: int, price: float, bound_a: float, bound_b: float) -> float:
        """Bisect for the load between `bound_a` and `bound_b` at which the curve equals `price`."""
        low = min(bound_a, bound_b)
        high = max(bound_a, bound_b)
        for _ in range(BISECTIONS):
            middle = (low + high) / 2
            if middle in (low, high):
                break
            if self._evaluate_curve(edge, middle) < price:
                low = middle
            else:
                high = middle
        return high


NO_ARC = 2**32 - 1
MAX_LINE_SEARCH_STEPS = 60


class Equilibrium(Struct):
    """Dial's Algorithm B: in each bush, shift flow from a node's longest path to its shortest."""

    bushes: Bushes
    loading: Loading
    links: LinkPrices
    # For the current destination, by arc and by node:
    flow: Floats
    cheapest: Indices
    dearest: Indices
    rank: Indices
    shifted: Indices

    def __init__(
        self, network: Network, bushes: Bushes, loading: Loading, links: LinkPrices
    ) -> None:
        super().__init__(bushes=bushes, loading=loading, links=links)
        self.flow = np.zeros(network.n_edges + network.n_nodes)
        self.cheapest, self.dearest, self.rank = np.zeros((3, network.n_nodes), np.uint32)
        self.shifted = np.zeros(2 * network.n_nodes, np.uint32)

    @kernel
    def compute_gap(self, costs: Floats) -> float:
        """Return the relative gap: the fraction of total cost that shortest paths would save."""
        loading = self.loading
        shortest_total = 0.0
        for k in range(len(loading.splits.roots)):
            tree = self.bushes.forest.trees[k]
            tree.compute_tree(costs)
            for demand in range(loading.first[k], loading.first[k + 1]):
                distance = tree.distance[tree.rank[loading.origins[demand]]]
                if distance < np.inf:
                    shortest_total += loading.volumes[demand] * distance
        total = 0.0
        for edge in range(len(costs)):
            if loading.loads[edge] > 0:
                total += loading.loads[edge] * costs[edge]
        return max(1 - shortest_total / total, 0.0) if total > 0 else 0.0

    @kernel
    def improve_splits(self, update_bushes: bool, tolerance: float) -> None:
        """Run one pass over the destinations, first updating each bush's arcs if `update_bushes`.

        Cost differences below the fraction `tolerance` of a path's cost are ignored.
        """
        splits = self.bushes.splits
        node_flow = self.loading.flow
        for k in range(len(splits.roots)):
            if update_bushes:
                self.bushes.update_arcs(k, self.links.prices)
            start = splits.start[k]
            stop = splits.stop[k]
            tail = splits.tail[start:stop]
            head = splits.head[start:stop]
            share = splits.share[start:stop]
            self.loading.inject_demands(k, node_flow)
            for arc in range(len(tail) - 1, -1, -1):
                self.flow[arc] = node_flow[tail[arc]] * share[arc]
                node_flow[head[arc]] += self.flow[arc]
            self._compute_labels(k)
            minimum = self.bushes.least
            maximum = self.bushes.most
            for arc in range(len(tail) - 1, -1, -1):
                node = tail[arc]
                paths_diverge = arc == self.dearest[node] != self.cheapest[node]
                if paths_diverge and maximum[node] - minimum[node] > tolerance * minimum[node]:
                    self._shift_flow(k, node)
            fill_array(node_flow, 0.0)
            for arc in range(len(tail)):
                node_flow[tail[arc]] += self.flow[arc]
            for arc in range(len(tail)):
                total = node_flow[tail[arc]]
                share[arc] = (
                    self.flow[arc] / total if total > 0 else arc == self.cheapest[tail[arc]]
                )

    @kernel(inline=True)
    def _compute_labels(self, k: int) -> None:
        """Label each node with its minimum-cost path, and its maximum-cost path that has flow."""
        splits = self.bushes.splits
        minimum = self.bushes.least
        maximum = self.bushes.most
        start = splits.start[k]
        root = splits.roots[k]
        previous = NO_ARC
        tail = splits.tail[start : splits.stop[k]]
        head = splits.head[start:]
        edge = splits.edge[start:]
        minimum[root] = 0.0
        maximum[root] = 0.0
        self.rank[root] = 0
        for arc in range(len(tail)):
            node = tail[arc]
            cost = self.links.prices[edge[arc]]
            min_cost = minimum[head[arc]] + cost
            max_cost = maximum[head[arc]] + cost
            is_first = node != previous
            if is_first or min_cost < minimum[node]:
                minimum[node] = min_cost
                self.cheapest[node] = arc
            in_use = self.flow[arc] > 0
            none_in_use = is_first or self.flow[self.dearest[node]] == 0
            if none_in_use or (in_use and max_cost > maximum[node]):
                maximum[node] = max_cost
                self.dearest[node] = arc
            self.rank[node] = arc + 1
            previous = node

    @kernel(shared=True)
    def _shift_flow(self, k: int, node: int) -> None:
        """Take a Newton step between the two paths from `node`, up to the node where they merge."""
        splits = self.bushes.splits
        shifted = self.shifted
        node_count = len(self.rank)
        head = splits.head[splits.start[k] :]
        edge = splits.edge[splits.start[k] :]
        short_node = long_node = node
        short_length = long_length = 0
        saving = 0.0
        slope = 0.0
        movable_flow = np.inf
        while short_node != long_node or not short_length:
            if self.rank[short_node] >= self.rank[long_node]:
                arc = shifted[short_length] = self.cheapest[short_node]
                short_node = head[arc]
                short_length = short_length + 1
                saving = saving - self.links.prices[edge[arc]]
            else:
                arc = shifted[node_count + long_length] = self.dearest[long_node]
                long_node = head[arc]
                long_length = long_length + 1
                saving = saving + self.links.prices[edge[arc]]
                movable_flow = min(movable_flow, self.flow[arc])
            slope += self.links.slopes[edge[arc]]
        if not (saving > 0 and movable_flow > 0):
            return
        step = min(saving / slope, movable_flow)
        moved = 0.0
        lower_bound = 0.0
        upper_bound = np.inf
        for _ in range(MAX_LINE_SEARCH_STEPS):
            remaining_saving = 0.0
            for arc in shifted[:short_length]:
                remaining_saving -= self._move_flow(arc, edge[arc], step - moved)
            for arc in shifted[node_count : node_count + long_length]:
                remaining_saving += self._move_flow(arc, edge[arc], moved - step)
            moved = step
            # A step into a steep region of the curve overshoots; bisection then corrects it.
            if remaining_saving < -0.5 * saving:
                upper_bound = step
            elif remaining_saving > 0.9 * saving and upper_bound < np.inf:
                lower_bound = step
            else:
                return
            secant = saving / (saving - remaining_saving) if lower_bound == 0 else 0.5
            step = lower_bound + (upper_bound - lower_bound) * max(secant, 0.2)

    @kernel(inline=True)
    def _move_flow(self, arc: int, edge: int, amount: float) -> float:
        new_flow = self.flow[arc] + amount
        self.flow[arc] = new_flow if new_flow > 1e-12 * abs(amount) else 0.0
        self.links.loads[edge] += amount
        self.links.update_price(edge)
        return self.links.prices[edge]


DEFAULT_GAP = 5e-5
FINEST_GAP = 1e-8
REFINEMENT_ARCS = 1_500_000
"""Below `DEFAULT_GAP`, a solve continues towards `FINEST_GAP` for up to this many arc visits."""
MAX_ITERATIONS = 5000

# On packet links, a solve advances a stage if its gap has not halved in this many iterations.
STALL_ITERATIONS = 20
MAX_SLOPES = (1e3, 1e2, 1e4, 10, 1, 0.1, 30, 1e5)
"""By stage, in mean idle path latencies. A high limit makes the loads of nearly full links
converge, and a low one lets destinations exchange their traffic on such a link."""
ARRIVAL_RATIO_STEPS = (1.0, 0.5, 0.2)
"""By stage, how far the estimate of upstream drops moves towards their current value."""
OVERLOAD_WEIGHTS = (0, 0.1, 0.5, 2, 10, 100)
"""A marginal cost is flat above full load, where a solve can cycle among equally priced routes. So
after every `OVERLOAD_ITERATIONS` it takes the next `LinkPrices.overload_weight`."""
OVERLOAD_ITERATIONS = 400
PACKET_PASSES = 6
ROAD_PASSES = 2
PACKET_TOLERANCE = 1e-7


class EquilibriumSolver:
    """Solves for the split ratios of `loading`, warm-started from the previous solution."""

    def __init__(
        self, network: Network, bushes: Bushes, loading: Loading, links: LinkPrices
    ) -> None:
        self.bushes = bushes
        self.loading = loading
        self.links = links
        self.algorithm = Equilibrium(network, bushes, loading, links)
        self.shortest_paths = Splits(bushes.splits.roots, network.n_nodes)
        self.costs = np.empty(network.n_edges)
        self.down: Flags | None = None

    def solve_equilibrium(
        self,
        conditions: Conditions,
        assignment: Assignment,
        target_gap: float | None,
        check_cancelled: Callable[[], None],
    ) -> float:
        """Return the relative gap reached. `assignment` then holds the solution's loads."""
        self._apply_conditions(conditions)
        links = self.links
        is_road = links.curves.is_road
        arc_count = len(self.bushes.splits.roots) * len(self.costs)
        stage = 0
        stage_gap = np.inf
        stage_iteration = 0
        for iteration in range(MAX_ITERATIONS):
            check_cancelled()
            weight_index = min(iteration // OVERLOAD_ITERATIONS, len(OVERLOAD_WEIGHTS) - 1)
            links.overload_weight = OVERLOAD_WEIGHTS[weight_index]
            previous_ratios = links.arrival_ratios.copy()
            gap = self._measure_gap(assignment)
            is_refining = iteration * (arc_count + 20_000) <= REFINEMENT_ARCS
            if gap <= (target_gap or (FINEST_GAP if is_refining else DEFAULT_GAP)):
                return gap
            if is_road:
                links.update_prices()
                self._run_passes(ROAD_PASSES, gap / 4)
                continue

            is_stalled = iteration - stage_iteration > STALL_ITERATIONS
            if gap < stage_gap / 2 or is_stalled:
                stage += gap >= stage_gap / 2
                stage_gap = gap
                stage_iteration = iteration
            links.max_slope = MAX_SLOPES[stage % len(MAX_SLOPES)] * _get_idle_latency(assignment)
            if iteration == 0:
                links.reset_anchors()
            else:
                step = ARRIVAL_RATIO_STEPS[stage % len(ARRIVAL_RATIO_STEPS)]
                links.arrival_ratios[:] = previous_ratios + step * (
                    links.arrival_ratios - previous_ratios
                )
                links.update_anchors()
            self._run_passes(PACKET_PASSES, min(PACKET_TOLERANCE, gap / 4))
        raise ValueError(
            f"the solver reached a relative gap of {gap:.2g} in {MAX_ITERATIONS:,} iterations, "
            f"not gap={target_gap or DEFAULT_GAP:g}; allow a larger one, as in "
            f"{'optimum' if links.marginal else 'equilibrium'}:gap={10 * gap:.0e}"
        )

    def _apply_conditions(self, conditions: Conditions) -> None:
        self.loading.splits = self.bushes.splits
        self.links.curves = conditions.curves
        self.links.down_penalties[:] = np.where(conditions.down, np.inf, 0)
        if self.down is None or not np.array_equal(self.down, conditions.down):
            self.links.write_true_costs(self.costs)
            self.bushes.repair_splits(self.costs, self.shortest_paths)
        self.down = conditions.down

    def _measure_gap(self, assignment: Assignment) -> float:
        links = self.links
        assignment.compute_offered_loads()
        assignment.compute_loads()
        links.loads[:] = assignment.offered
        links.arrival_ratios[:] = 1
        np.divide(assignment.arriving, links.loads, out=links.arrival_ratios, where=links.loads > 0)
        links.write_true_costs(self.costs)
        if assignment.dropped:  # `compute_loads` left the loading with the loads after drops
            self.loading.propagate_traffic(assignment.alive)
        return self.algorithm.compute_gap(self.costs)

    def _run_passes(self, count: int, tolerance: float) -> None:
        for pass_index in range(count):
            self.algorithm.improve_splits(pass_index == 0, tolerance)


def _get_idle_latency(assignment: Assignment) -> float:
    """Return the mean latency on the current routes without queueing, with a positive floor."""
    curves = assignment.curves
    idle = curves.delay + curves.packet_volume / curves.capacity + curves.measured_wait
    return max(float(assignment.offered @ idle) / assignment.volume, 1e-3 * curves.timeout)
