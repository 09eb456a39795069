"""Lazy mirror descent on the unit-flow polytope: policies that learn how to split traffic."""

from __future__ import annotations

import math
from typing import Any, ClassVar

import numpy as np

from graphs.flows import FlowProjection
from graphs.jit import Floats, Indices, Ints, kernel
from graphs.jit.randomness import draw_uniform
from graphs.jit.vectors import copy_array, dot, fill_array, find_peak
from graphs.network import Link, Network, Node
from graphs.search.adjacency import Adjacency
from routing.policies.base.learner import TotalsLearner
from routing.policies.base.tuning import TunedPolicy, Tuning

TRICKLE = 1e-9


class FlowLearner(TotalsLearner):
    """The flow is the projection of `offset - rate * totals`, with its cycles cancelled."""

    projection: FlowProjection
    leaving: Adjacency
    tails: Ints
    heads: Ints
    offset: float
    rate: float  # 0 to self-tune
    radius: float  # a self-tuned rate is radius / sqrt(squares), the summed squared gradients
    squares: float
    potential: Floats  # last round's, as a warm start
    ones: Floats
    flow: Floats
    trail: Indices
    next_arc: Ints
    depth_of: Ints

    persistent_fields = (*TotalsLearner.persistent_fields, "squares", "potential")

    @kernel(shared=True)
    def select_route(self) -> bool:
        pair_search = self.search.pair_search
        point = self.weights
        self.outages.mask.mask_weights(self.estimate.totals, point)
        if pair_search.find_cost_within(point, np.inf) == np.inf:
            return False
        rate = self.rate
        if not rate:
            rate = self.radius / math.sqrt(self.squares) if self.squares else 1.0
        # Distances shift every flow's cost equally, and the reduced costs are well scaled.
        for edge in self.projection.edges:
            cost_via_edge = point[edge] + pair_search.distance[pair_search.rank[self.heads[edge]]]
            reduced_cost = cost_via_edge - pair_search.distance[pair_search.rank[self.tails[edge]]]
            point[edge] = self.offset - rate * reduced_cost if cost_via_edge < np.inf else -np.inf
        copy_array(self.potential, self.projection.potential)
        if self.projection.project_point(point, self.ones, self.flow):
            self._cancel_cycles()
            if self._sample_path():
                return True
        fill_array(self.flow, 0.0)
        self.select_shortest_path(self.estimate.totals)
        for edge in self.route.edges[: self.route.length]:
            self.flow[edge] = 1.0
        return True

    @kernel
    def learn_losses(self, losses: Floats) -> None:
        largest = find_peak(losses)
        self.squares += largest * largest if self.projection.entropic else dot(losses, losses)
        if self.reachable:
            copy_array(self.projection.potential, self.potential)

    @kernel
    def _cancel_cycles(self) -> None:
        """Cancel each flow cycle found by depth-first search. A cycle only adds loss."""
        out_edges = self.leaving
        flow = self.flow
        edge_stack = self.trail
        next_arc = self.next_arc
        depth_of = self.depth_of
        for node in range(len(next_arc)):
            next_arc[node] = out_edges.indptr[node]
            depth_of[node] = -1
        node = self.search.pair_search.goal
        depth = 0
        depth_of[node] = 0
        while depth or next_arc[node] < out_edges.indptr[node + 1]:
            if next_arc[node] == out_edges.indptr[node + 1]:
                depth_of[node] = -2
                depth = depth - 1
                node = self.tails[edge_stack[depth]]
                continue
            edge = out_edges.edge[next_arc[node]]
            head = self.heads[edge]
            if flow[edge] < TRICKLE or depth_of[head] == -2:
                flow[edge] *= flow[edge] >= TRICKLE
                next_arc[node] += 1
                continue
            edge_stack[depth] = edge
            if depth_of[head] < 0:
                node = head
                depth = depth + 1
                depth_of[node] = depth
                continue
            cycle = edge_stack[depth_of[head] : depth + 1]
            bottleneck = np.inf
            for cycle_edge in cycle:
                bottleneck = min(bottleneck, flow[cycle_edge])
            for cycle_edge in cycle:
                flow[cycle_edge] -= bottleneck
            while node != head:
                depth_of[node] = -1
                depth = depth - 1
                node = self.tails[edge_stack[depth]]
        for edge in self.projection.edges:  # flow unreachable from the source consists of cycles
            flow[edge] *= depth_of[self.tails[edge]] != -1

    @kernel
    def _sample_path(self) -> bool:
        """Sample a path by the split ratios. Return False at a dead end of negligible flow."""
        out_edges = self.leaving
        key = self.get_round_key()
        node = self.search.pair_search.goal
        hop_count = 0
        while self.search.pair_search.rank[node] != 0:
            total = 0.0
            for edge in out_edges.edge[out_edges.indptr[node] : out_edges.indptr[node + 1]]:
                total += self.flow[edge]
                if self.flow[edge] > total * draw_uniform(key, edge):
                    self.trail[hop_count] = edge
            if total == 0:
                return False
            node = self.heads[self.trail[hop_count]]
            hop_count = hop_count + 1
        self.route.assign_edges(self.trail, hop_count)
        return True


class FlowPolicy(TunedPolicy):
    """Keeps a loop-free unit flow, and each round plays a path drawn by its split ratios.

    Args:
        horizon, loss_bound, eta: as for `FTPL`. With none, the step shrinks with the gradients.
    """

    learner: FlowLearner
    entropic: ClassVar[bool]

    def __init__(
        self,
        network: Network,
        source: Node,
        target: Node,
        *,
        horizon: int | None = None,
        loss_bound: float | None = None,
        eta: float | None = None,
        seed: int | None = None,
    ) -> None:
        tuning = Tuning(horizon, loss_bound, eta)
        super().__init__(network, source, target, seed, tuning)
        problem = self.problem
        hops = self.problem.max_hops
        edge_count = self.problem.n_edges
        # Regret is at most size / eta + eta * curvature * T, for losses in [0, 1].
        size, curvature = (
            (hops * (1 + math.log(edge_count / hops)), hops / 2)
            if self.entropic
            else (hops / 2, edge_count)
        )
        self._size = size
        self._curvature = curvature
        self.eta = tuning.resolve_eta(lambda rounds: math.sqrt(size / (curvature * rounds)))
        projection = FlowProjection(problem, self.entropic)
        self.learner = FlowLearner(
            problem,
            self._key,
            projection=projection,
            leaving=problem.leaving,
            tails=network.tails,
            heads=network.heads,
            offset=math.log(hops / edge_count) if self.entropic else 0.0,
            rate=(self.eta or 0.0) / tuning.unit,
            radius=math.sqrt(size / curvature if self.entropic else size),
            loss_bound=tuning.limit,
            potential=projection.potential.copy(),
            ones=np.ones(network.n_edges),
            flow=np.zeros(network.n_edges),
            trail=np.zeros(network.n_nodes, np.uint32),
            next_arc=np.zeros(network.n_nodes, int),
            depth_of=np.zeros(network.n_nodes, int),
        )

    def flow(self) -> Floats:
        """Return the fraction of the traffic on each edge in this round."""
        with self._lock:
            self._decide_quietly()
            return self.learner.flow.copy()

    def split_ratios(self) -> dict[Link, float]:
        """Return each link's fraction of its tail's outflow, for links that carry traffic."""
        network = self.network
        flow = self.flow()
        tail_outflow = np.bincount(network.tails, flow)[network.tails]
        return {
            network.link(edge): float(flow[edge] / tail_outflow[edge])
            for edge in np.flatnonzero(flow)
        }

    @property
    def settings(self) -> dict[str, Any]:
        return self.tuning.describe_settings(self.eta, self.problem.max_hops)

    def compute_bound(self, rounds: int) -> float | None:
        rate = self.learner.rate
        if self.learner.disturbed or not rate or (self.entropic and not self.problem.is_dag):
            return None
        largest = self.tuning.get_largest_loss(self.learner.estimate.largest)
        return self._size / rate + rate * self._curvature * largest**2 * rounds


class FlowOGD(FlowPolicy):
    """Lazy gradient descent on flows. It converges to few paths."""

    entropic = False


class ComponentHedge(FlowPolicy):
    """Entropic mirror descent on flows (Koolen, Warmuth and Kivinen, 2010)."""

    entropic = True
