"""Network loading: propagation of demands along split ratios."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from graphs.jit import Floats, Indices, Ints, Struct, kernel, wide
from graphs.jit.vectors import copy_array, fill_array
from graphs.network import Network
from graphs.search.splits import Splits

PASSING = 2**32 - 1
"""In `Bottlenecks`, the edge of an arc that drops nothing."""


class Group(NamedTuple):
    """Demands grouped by destination: those to `roots[k]` are `first[k]` to `first[k + 1]`."""

    roots: Ints
    first: Ints
    demands: Ints  # their indices among all demands
    origins: Ints

    @classmethod
    def from_demands(cls, demands: Ints, origins: Ints, destinations: Ints) -> Group:
        demands = demands[np.argsort(destinations[demands], kind="stable")]
        roots, first = np.unique(destinations[demands], return_index=True)
        return cls(roots, np.append(first, len(demands)), demands, origins[demands])


class Bottlenecks(Struct):
    """All routes as one DAG, with only the arcs that split or may drop. Node 0 is every root.

    Drops depend on each other, so they are solved iteratively, which is much faster on this DAG.
    """

    tail: Indices
    head: Indices
    edge: Indices
    share: Floats
    entering: Floats  # by node
    flow: Floats
    n_arcs: int
    n_nodes: int

    def __init__(self, room: int) -> None:
        tail, head, edge = np.empty((3, room), np.uint32)
        super().__init__(tail=tail, head=head, edge=edge)
        self.share, self.entering, self.flow = np.empty((3, room + 1))

    @kernel(inline=True)
    def clear_routes(self) -> None:
        self.n_arcs = 0
        self.n_nodes = 1
        self.entering[0] = 0.0

    @kernel(shared=True)
    def propagate_traffic(self, passed: Floats, arriving: Floats) -> None:
        """Add each edge's incoming traffic to `arriving`, given the pass rates `passed`."""
        flow = self.flow
        tail = self.tail
        head = self.head
        edge = self.edge
        share = self.share
        for node in range(self.n_nodes):
            flow[node] = self.entering[node]
        for arc in range(self.n_arcs - 1, -1, -1):
            amount = flow[tail[arc]] * share[arc]
            if edge[arc] != PASSING:
                arriving[edge[arc]] += amount
                amount *= passed[edge[arc]]
            flow[head[arc]] += amount


class Loading(Struct):
    """A group of demands, of which the fraction `weight` is routed on `splits`."""

    splits: Splits
    first: Ints
    demands: Indices
    origins: Indices
    weight: float
    volumes: Floats
    loads: Floats
    delivered: float
    moved: float  # the traffic that `carry_and_compare` found rerouted since its previous call
    last: Splits  # the splits at that call; only the edges and their shares are stored
    last_shares: Floats  # scratch by edge
    flow: Floats  # scratch by node, as are the next two
    other: Floats
    alias: Indices

    def __init__(self, network: Network, group: Group, splits: Splits, weight: float = 1.0) -> None:
        super().__init__(splits=splits, first=group.first, demands=group.demands, weight=weight)
        self.origins = group.origins.astype(np.uint32)
        self.volumes = np.zeros(len(group.demands))
        self.loads, self.last_shares = np.zeros((2, network.n_edges))
        self.last = splits
        self.flow, self.other = np.zeros((2, network.n_nodes))
        self.alias = np.zeros(network.n_nodes, np.uint32)

    @kernel(shared=True)
    def select_volumes(self, volumes: Floats) -> None:
        """Select this group's entries of `volumes`, scaled by `weight`."""
        group_volumes = self.volumes
        demands = self.demands
        for demand in range(len(group_volumes)):
            group_volumes[demand] = self.weight * volumes[demands[demand]]

    @kernel(inline=True)
    def inject_demands(self, k: int, flow: Floats) -> float:
        """Set `flow` to destination `k`'s demands at their origins, and return their total."""
        total = 0.0
        origins = self.origins
        volumes = self.volumes
        fill_array(flow, 0.0)
        for demand in range(wide(self.first[k]), wide(self.first[k + 1])):
            flow[origins[demand]] += volumes[demand]
            total += volumes[demand]
        return total

    @kernel(shared=True)
    def propagate_traffic(self, passed: Floats) -> None:
        """Compute `loads`, where each edge forwards the fraction `passed` of its input."""
        splits = self.splits
        flow = self.flow
        loads = self.loads
        tail = splits.tail
        head = splits.head
        edge = splits.edge
        share = splits.share
        fill_array(loads, 0.0)
        self.delivered = 0.0
        for k in range(len(splits.roots)):
            self.inject_demands(k, flow)
            for position in range(splits.stop[k] - 1, splits.start[k] - 1, -1):
                arc = wide(position)
                amount = flow[tail[arc]] * share[arc]
                loads[edge[arc]] += amount
                flow[head[arc]] += amount * passed[edge[arc]]
            self.delivered += flow[splits.roots[k]]

    def remember_routes(self, room: int) -> None:
        """Allocate `last` for `carry_and_compare`, with `room` arcs per destination."""
        self.last = Splits(self.splits.roots, room)

    @kernel(shared=True)
    def carry_and_compare(self, passed: Floats) -> None:
        """Do `propagate_traffic`, and set `moved` to the traffic rerouted since the last call.

        At each hop, the minimum of the old and new shares counts as unmoved.
        """
        splits = self.splits
        flow = self.flow
        unmoved = self.other
        loads = self.loads
        fill_array(loads, 0.0)
        self.delivered = self.moved = 0.0
        for k in range(len(splits.roots)):
            start = splits.start[k]
            stop = splits.stop[k]
            tail = splits.tail[start:stop]
            head = splits.head[start:stop]
            edge = splits.edge[start:stop]
            share = splits.share[start:stop]
            self._align_last_shares(k, edge)
            old_share = self.last.share[self.last.start[k] :]
            self.inject_demands(k, flow)
            copy_array(flow, unmoved)
            for position in range(len(edge) - 1, -1, -1):
                arc = wide(position)
                node = tail[arc]
                next_node = head[arc]
                link = edge[arc]
                amount = flow[node] * share[arc]
                pass_rate = passed[link]
                unmoved_amount = unmoved[node] * (min(share[arc], old_share[arc]) * pass_rate)
                old_share[arc] = share[arc]
                loads[link] += amount
                flow[next_node] += amount * pass_rate
                unmoved[next_node] += unmoved_amount
            self.delivered += flow[splits.roots[k]]
            self.moved += flow[splits.roots[k]] - unmoved[splits.roots[k]]

    @kernel(inline=True)
    def _align_last_shares(self, k: int, edges: Indices) -> None:
        """Set destination `k`'s arcs in `last` to `edges`, each with its previous share or 0."""
        last = self.last
        old_edges = last.edge[last.start[k] :]
        old_shares = last.share[last.start[k] :]
        old_count = last.stop[k] - last.start[k]
        difference_count = abs(old_count - len(edges))
        for arc in range(len(edges)):
            difference_count += old_edges[arc] != edges[arc]
        if difference_count:
            shares_by_edge = self.last_shares
            fill_array(shares_by_edge, 0.0)
            for arc in range(old_count):
                shares_by_edge[old_edges[arc]] = old_shares[arc]
            for arc in range(len(edges)):
                old_edges[arc] = edges[arc]
                old_shares[arc] = shares_by_edge[edges[arc]]
            last.stop[k] = last.start[k] + len(edges)

    @kernel(shared=True)
    def propagate_latency(self, k: int, latency: Floats, passed: Floats) -> None:
        """Compute the outcome of one unit of traffic sent from each node to destination `k`.

        `flow` receives the delivered fraction, and `other` that fraction times its mean latency.
        """
        splits = self.splits
        delivered = self.flow
        latency_sum = self.other
        tail = splits.tail
        head = splits.head
        edge = splits.edge
        share = splits.share
        fill_array(delivered, 0.0)
        fill_array(latency_sum, 0.0)
        delivered[splits.roots[k]] = 1.0
        for arc in range(wide(splits.start[k]), wide(splits.stop[k])):
            forwarded = share[arc] * passed[edge[arc]]
            downstream = delivered[head[arc]]
            delivered[tail[arc]] += forwarded * downstream
            latency_sum[tail[arc]] += forwarded * (
                latency_sum[head[arc]] + latency[edge[arc]] * downstream
            )

    @kernel(shared=True)
    def write_mean_latencies(self, latency: Floats, passed: Floats, out: Floats) -> None:
        """Write each demand's mean latency to `out`, by global index; NaN if none is delivered."""
        for k in range(len(self.splits.roots)):
            self.propagate_latency(k, latency, passed)
            for demand in range(wide(self.first[k]), wide(self.first[k + 1])):
                origin = self.origins[demand]
                out[self.demands[demand]] = self.other[origin] / self.flow[origin]

    @kernel(shared=True)
    def record_bottlenecks(self, offered: Floats, limits: Floats, bottlenecks: Bottlenecks) -> None:
        """Add these routes to `bottlenecks`. An edge may drop if `offered` exceeds its limit."""
        splits = self.splits
        alias = self.alias
        tail = splits.tail
        head = splits.head
        edge = splits.edge
        share = splits.share
        for k in range(len(splits.roots)):
            alias[:] = 0
            for arc in range(wide(splits.start[k]), wide(splits.stop[k])):
                node = tail[arc]
                may_drop = offered[edge[arc]] > limits[edge[arc]]
                if share[arc] == 1 and not may_drop:
                    alias[node] = alias[head[arc]]
                elif share[arc] > 1e-14:  # a smaller one can accompany a share that rounds to 1
                    count = bottlenecks.n_arcs
                    if not (count and alias[node] and bottlenecks.tail[count - 1] == alias[node]):
                        alias[node] = bottlenecks.n_nodes
                        bottlenecks.entering[bottlenecks.n_nodes] = 0.0
                        bottlenecks.n_nodes += 1
                    bottlenecks.tail[count], bottlenecks.head[count] = alias[node], alias[head[arc]]
                    bottlenecks.edge[count], bottlenecks.share[count] = (
                        edge[arc] if may_drop else PASSING,
                        share[arc],
                    )
                    bottlenecks.n_arcs += 1
            for demand in range(wide(self.first[k]), wide(self.first[k + 1])):
                bottlenecks.entering[alias[self.origins[demand]]] += self.volumes[demand]
