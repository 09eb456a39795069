"""Routing on a fixed metric, split evenly as OSPF does, and rerouted around failures."""

from __future__ import annotations

import numpy as np

from graphs.jit import Flags, Floats, Indices, Ints, Struct, kernel, wide
from graphs.jit.vectors import copy_array
from graphs.network import Network
from graphs.search.forest import Forest
from graphs.search.splits import Splits
from routing.traffic.loading import Group


class StaticRoutes(Struct):
    """One group's ECMP routes. `splits` omits the nodes that the group's traffic does not reach."""

    splits: Splits
    detours: Splits
    forest: Forest
    metric: Floats
    weights: Floats
    first: Ints
    origins: Indices
    room: int
    baseline_start: Ints
    carries: Flags  # by edge and destination, with nothing down
    reached: Flags  # by destination and node, likewise

    def __init__(self, network: Network, group: Group, metric: Floats) -> None:
        roots = group.roots
        capacity = network.n_edges + 1
        super().__init__(
            splits=Splits(roots, 2 * capacity),  # the baseline arcs, and the rerouted arcs
            detours=Splits(roots[:1], capacity),
            forest=Forest(network, roots, metric),
            metric=metric,
            weights=metric.copy(),
            first=group.first,
            origins=group.origins,
            room=capacity,
            baseline_start=np.zeros(len(roots), int),
            carries=np.zeros(capacity * len(roots), bool),
        )
        self.reached = np.zeros(len(roots) * network.n_nodes, bool)
        # All destinations reuse one buffer, one at a time.
        self.detours.start, self.detours.stop = np.zeros((2, len(roots)), int)
        self._compute_trees()

    @kernel
    def _compute_trees(self) -> None:
        splits = self.splits
        unpruned = self.detours
        root_count = len(self.splits.roots)
        for k in range(root_count):
            self.forest.split_traffic(k, self.metric, np.inf, unpruned)
            node_count = len(self.forest.pending)
            reached = self.reached[k * node_count : (k + 1) * node_count]
            start = (2 * k + 1) * self.room
            reached[splits.roots[k]] = True
            splits.stop[k] = start
            for origin in self.origins[self.first[k] : self.first[k + 1]]:
                reached[origin] = True
            for arc in range(unpruned.stop[k] - 1, -1, -1):
                if reached[unpruned.tail[arc]]:
                    start -= 1
                    splits.set_arc(
                        start,
                        unpruned.tail[arc],
                        unpruned.head[arc],
                        unpruned.edge[arc],
                        unpruned.share[arc],
                    )
                    reached[unpruned.head[arc]] = self.carries[
                        unpruned.edge[arc] * root_count + k
                    ] = True
            splits.start[k] = self.baseline_start[k] = start

    @kernel(shared=True)
    def avoid_edges(self, failed: Ints) -> bool:
        """Reroute with only the `failed` edges down. Return whether traffic used any of them."""
        splits = self.splits
        root_count = len(self.splits.roots)
        affected = False
        copy_array(self.metric, self.weights)
        for edge in failed:
            self.weights[edge] = np.inf
        for k in range(root_count):
            splits.start[k] = self.baseline_start[k]
            splits.stop[k] = (2 * k + 1) * self.room
            uses_failed_edge = False
            for edge in failed:
                uses_failed_edge |= self.carries[edge * root_count + k]
            if uses_failed_edge:
                self._reroute_destination(k, failed)
                affected = True
        return affected

    @kernel(inline=True)
    def _reroute_destination(self, k: int, failed: Ints) -> None:
        """After the baseline arcs, write those that are still valid, and then the detours."""
        splits = self.splits
        detours = self.detours
        forest = self.forest
        origins = self.origins[self.first[k] : self.first[k + 1]]
        node_count = len(forest.pending)
        forest.split_around_failure(
            k,
            self.weights,
            failed,
            origins,
            self.reached[k * node_count : (k + 1) * node_count],
            detours,
        )
        tail = splits.tail
        head = splits.head
        edge = splits.edge
        share = splits.share
        start = stop = wide(splits.stop[k])
        for arc in range(wide(splits.start[k]), start):
            tail[stop], head[stop], edge[stop], share[stop] = (
                tail[arc],
                head[arc],
                edge[arc],
                share[arc],
            )
            stop += wide(not forest.is_rerouted(tail[arc]))  # a branch would be unpredictable
        splits.start[k] = start
        splits.stop[k] = stop
        for arc in range(detours.stop[k]):
            splits.append_arc(
                k, detours.tail[arc], detours.head[arc], detours.edge[arc], detours.share[arc]
            )
