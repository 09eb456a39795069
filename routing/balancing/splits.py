"""Split ratios: their lookup by node and destination, and their update rule."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphs.jit import Floats, Ints, Matrix, Struct, kernel, signed, unsigned, wide
from graphs.jit.vectors import fill_array, prefetch_array
from graphs.network import Link, Network, Node
from graphs.search.bushes import Bushes
from graphs.search.splits import Splits
from routing.traffic.link_costs import is_road_network

SMALL_ARC_COUNT = 20_000
RENEWAL_PERIOD = 4
"""With more arcs, a destination considers the edges outside its bush only once in this period."""
ROAD_RENEWAL_PERIOD = 12
"""Roads drop nothing, so new next hops are less urgent there."""
MAX_GROWTH = 0.4
STEP_DECREASE_FACTOR = 0.45
"""The step is multiplied by this when the edge becomes the best next hop again."""
MAX_RECOVERED_STEP = 0.25
MIN_GAIN = 1e-9
MIN_SHARE = 1e-12
"""Less is rounding error."""

STEP, STREAK, LAST_UPDATE, LAST_STREAK = range(4)
"""The columns of `step_state`. STEP is the share of a node's traffic that moves off the edge in an
update, or 0 before any has. STREAK counts the updates in a row in which some has moved, LAST_UPDATE
is the last of them, and LAST_STREAK is the length of the streak before."""


class Damping(NamedTuple):
    min_step: float
    growth: float
    """An edge's step grows by this share for each update in a row that traffic has moved off it."""
    full_gain: float
    """Where the best next hop saves less than this share, traffic moves in proportion."""
    recovery: float = 0.0
    """How much each update in which no traffic moves off an edge raises the floor on its step."""
    growth_delay: float = 0.0
    """A step grows only once its streak is this many times as long as the one before,"""
    min_growth_delay: float = 0.0
    """and at least this long."""
    first_step: float = 0.05
    max_step: float = 1.0
    min_base: float = 1.0
    """A step is a share of the edge's own ratio, or of this if that is more."""


class SplitRatioUpdater(Struct):
    """Each edge has its own step size, which adapts as in Rprop.

    It grows while the edge stays too heavy, and shrinks when traffic has to come back. So choices
    near a full link, which overshoot, slow down, and others do not.
    """

    bushes: Bushes
    renewal_period: int
    step_state: Matrix  # by destination and edge, side by side so as to take one fetch from memory
    mean_weights: Floats  # by node: of its traffic's paths
    hop_weights: Floats  # by arc of the node that is being updated
    branch_arcs: Ints  # scratch: the arcs that are not the first of their node
    min_step: float
    recovery: float
    growth_delay: float
    min_growth_delay: float
    first_step: float
    max_step: float
    min_base: float
    growth: float
    full_gain: float

    def __init__(self, network: Network, roots: Ints) -> None:
        arc_count = len(roots) * network.n_edges
        renewal_period = 1
        if arc_count >= SMALL_ARC_COUNT:
            renewal_period = ROAD_RENEWAL_PERIOD if is_road_network(network) else RENEWAL_PERIOD
        super().__init__(
            bushes=Bushes(network, roots),
            renewal_period=renewal_period,
            step_state=np.zeros((arc_count, 4)),
            mean_weights=np.zeros(network.n_nodes),
            hop_weights=np.zeros(network.n_edges),
            branch_arcs=np.zeros(network.n_edges + 1, int),
        )

    def set_damping(self, damping: Damping) -> None:
        for name, value in damping._asdict().items():
            setattr(self, name, value)

    @kernel
    def shift_traffic(self, weights: Floats, update_index: int) -> None:
        """One update of every destination, under one weight for each edge."""
        splits = self.bushes.splits
        tail = splits.tail
        head = splits.head
        edge = splits.edge
        mean_weights = self.mean_weights
        hop_weights = self.hop_weights
        for k in range(len(splits.roots)):
            self.update_bush(k, weights, update_index)
            branch_count = self._propagate_weights(k, weights)
            stop = wide(splits.stop[k])
            end = wide(0)
            for branch in range(branch_count):
                start = wide(self.branch_arcs[branch] - 1)
                if start < end:
                    continue  # a further arc of the node that was just updated
                node = tail[start]
                least_weight = np.inf
                end = start
                while end < stop and tail[end] == node:
                    weight = weights[edge[end]] + mean_weights[head[end]]
                    hop_weights[end - start] = weight
                    least_weight = min(least_weight, weight)
                    end += wide(1)
                if least_weight < mean_weights[node] * (1 - MIN_GAIN):
                    self.move_traffic(k, start, end, update_index)

    @kernel(inline=True)
    def _propagate_weights(self, k: int, weights: Floats) -> int:
        """Write `mean_weights` and `branch_arcs` for destination k, and return the latter's count.

        The first loop has no branch, as the nodes' degrees are unpredictable.
        """
        splits = self.bushes.splits
        tail = splits.tail
        head = splits.head
        edge = splits.edge
        share = splits.share
        mean_weights = self.mean_weights
        branch_arcs = self.branch_arcs
        fill_array(mean_weights, 0.0)
        branch_count = wide(0)
        previous_node = unsigned(splits.roots[k])
        for arc in range(wide(splits.start[k]), wide(splits.stop[k])):
            node = tail[arc]
            mean_weights[node] += share[arc] * (weights[edge[arc]] + mean_weights[head[arc]])
            branch_arcs[branch_count] = arc
            branch_count += wide(node == previous_node)
            previous_node = node
        row = k * len(weights)
        for arc in branch_arcs[:branch_count]:
            prefetch_array(self.step_state[row + edge[arc - 1]])
            prefetch_array(self.step_state[row + edge[arc]])
        return signed(branch_count)

    @kernel(inline=True)
    def update_bush(self, k: int, weights: Floats, update_index: int) -> None:
        """Let better edges join the destination's bush, if it is its turn."""
        turn = update_index + self.bushes.splits.roots[k]
        if turn % self.renewal_period == 0 or update_index == 0:
            self.bushes.update_arcs(k, weights)

    @kernel(inline=True)
    def move_traffic(self, k: int, start: int, stop: int, update_index: int) -> None:
        """Move traffic among one node's arcs, to the one with the least of `hop_weights`."""
        splits = self.bushes.splits
        edge = splits.edge[start:stop]
        share = splits.share[start:stop]
        hop_weights = self.hop_weights
        best_hop = 0
        mean_weight = 0.0
        for hop in range(len(edge)):
            mean_weight += share[hop] * hop_weights[hop] if share[hop] > 0 else 0.0
            if hop_weights[hop] < hop_weights[best_hop]:
                best_hop = hop
        best_weight = hop_weights[best_hop]
        row = k * len(self.bushes.tails)
        other_shares = 0.0
        for hop in range(len(edge)):
            state = self.step_state[row + edge[hop]]
            if hop == best_hop or hop_weights[hop] < mean_weight * (1 - MIN_GAIN):
                if state[STREAK]:
                    state[STEP] = max(
                        STEP_DECREASE_FACTOR * min(state[STEP], self.max_step), self.min_step
                    )
                    state[LAST_STREAK] = state[STREAK]
                    state[STREAK] = 0
            elif share[hop] > 0:
                gain = 0.0
                if hop_weights[hop] > best_weight:
                    gain = 1 - best_weight / hop_weights[hop]
                step = self._adapt_step(state, gain, update_index) * max(share[hop], self.min_base)
                remainder = share[hop] - step * min(gain / self.full_gain, 1.0)
                share[hop] = remainder if remainder > MIN_SHARE else 0.0
            if hop != best_hop:
                other_shares += share[hop]
        share[best_hop] = 1 - other_shares

    @kernel(inline=True)
    def _adapt_step(self, state: Floats, gain: float, update_index: int) -> float:
        delay = max(self.growth_delay * state[LAST_STREAK], self.min_growth_delay)
        excess_streak = max(state[STREAK] - delay, 0.0)
        grown = (state[STEP] or self.first_step) * (
            1 + min(self.growth * excess_streak, MAX_GROWTH)
        )
        idle_updates = update_index - state[LAST_UPDATE] - 1
        recovered = min(self.recovery * idle_updates, MAX_RECOVERED_STEP) * math.sqrt(gain)
        state[STEP] = min(max(grown, recovered), self.max_step)
        state[STREAK] += 1
        state[LAST_UPDATE] = update_index
        return state[STEP]


class SplitTable:
    """A view of `all_splits`. Call `invalidate_cache` whenever they change."""

    def __init__(self, network: Network, all_splits: Sequence[Splits]) -> None:
        self.network = network
        self.all_splits = all_splits
        self.locations = {
            root: (splits, k)
            for splits in all_splits
            for k, root in enumerate(splits.roots.tolist())
        }
        self.first_arcs: dict[int, Ints] = {}  # by root and node; built on the first look-up
        self.links: dict[int, Link] = {}

    def invalidate_cache(self) -> None:
        self.first_arcs.clear()

    def get_ratios(self, node: Node, destination: Node) -> dict[Link, float]:
        return self._get_ratios_at(self.network.node_index(node), self._get_root(destination))

    def get_all_ratios(self, destination: Node) -> dict[Node, dict[Link, float]]:
        root = self._get_root(destination)
        splits, k = self.locations[root]
        tails = dict.fromkeys(splits.tail[splits.start[k] : splits.stop[k]].tolist())
        return {self.network.nodes[tail]: self._get_ratios_at(tail, root) for tail in tails}

    def export_state(self) -> dict[str, Any]:
        compact = [splits.copy_compact() for splits in self.all_splits]
        return {
            "edge": np.concatenate([splits.edge for splits in compact]),
            "share": np.concatenate([splits.share for splits in compact]),
            "sizes": np.concatenate([splits.stop - splits.start for splits in compact]),
        }

    def restore_state(self, arrays: Mapping[str, Any]) -> None:
        cuts = arrays["sizes"].cumsum()[:-1]
        saved = zip(np.split(arrays["edge"], cuts), np.split(arrays["share"], cuts), strict=True)
        for (splits, k), (edges, shares) in zip(self.locations.values(), saved, strict=True):
            self._check_bush(int(splits.roots[k]), edges, shares)
            splits.stop[k] = splits.start[k] + len(edges)
            arcs = slice(splits.start[k], splits.stop[k])
            splits.tail[arcs] = self.network.tails[edges]
            splits.head[arcs] = self.network.heads[edges]
            splits.edge[arcs] = edges
            splits.share[arcs] = shares

    def _check_bush(self, root: int, edges: Ints, shares: Floats) -> None:
        """Each node's edges must stand together, after those of the nodes that they lead to."""
        network = self.network
        if ((edges < 0) | (edges >= network.n_edges)).any() or len(set(edges.tolist())) < len(
            edges
        ):
            raise LookupError("a next hop is repeated, or is not an edge")
        tails = network.tails[edges]
        positions = np.arange(len(edges))
        last_positions = np.full(network.n_nodes, len(edges))
        last_positions[tails] = positions
        last_positions[root] = -1
        is_grouped = np.count_nonzero(np.diff(tails, prepend=-1)) == len(set(tails.tolist()))
        is_ordered = (last_positions[network.heads[edges]] < positions).all() and root not in tails
        if not (is_grouped and is_ordered and ((shares >= -1e-9) & (shares <= 1 + 1e-9)).all()):
            raise LookupError("its split ratios are not a loop-free routing")

    def _get_root(self, destination: Node) -> int:
        root = self.network.node_index(destination)
        if root not in self.locations:
            raise ValueError(f"{destination} is not among this balancer's destinations")
        return root

    def _get_ratios_at(self, tail: int, root: int) -> dict[Link, float]:
        splits, k = self.locations[root]
        stop = int(splits.stop[k])
        if root not in self.first_arcs:
            first_arcs = self.first_arcs[root] = np.full(self.network.n_nodes, stop)
            arcs = np.arange(splits.start[k], stop)
            np.minimum.at(first_arcs, splits.tail[arcs], arcs)
        ratios = {}
        arc = int(self.first_arcs[root][tail])
        while arc < stop and splits.tail[arc] == tail:
            if share := float(splits.share[arc]):
                edge = int(splits.edge[arc])
                if edge not in self.links:
                    self.links[edge] = self.network.link(edge)
                ratios[self.links[edge]] = share
            arc += 1
        return ratios
