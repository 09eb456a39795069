"""Split ratios that are updated incrementally and stay loop-free."""

from __future__ import annotations

import numpy as np

from graphs.jit import Floats, Indices, Ints, Struct, kernel, unsigned, wide
from graphs.jit.vectors import fill_array
from graphs.network import Network
from graphs.search.forest import Forest
from graphs.search.splits import Splits

NONE = 2**32 - 1
GAIN = 1e-12
"""The relative improvement that an edge needs to be added; less may be rounding error."""


class Bushes(Struct):
    """A DAG of arcs, or bush, for each destination. `update_arcs` replaces unused arcs.

    An edge may be added if the longest path from its head costs less than that from its tail. That
    cost never increases along an arc, so no cycle can form (the rule of Dial's Algorithm B, 2006).
    """

    forest: Forest
    splits: Splits
    scratch: Splits
    tails: Indices
    heads: Indices
    # By node, for the current destination:
    least: Floats
    most: Floats
    first: Indices  # the start and stop offsets of its arcs
    last: Indices
    joining: Indices  # the edge to add, or `NONE`
    stack: Indices
    listed: Ints
    stamp: int

    def __init__(self, network: Network, roots: Ints) -> None:
        node_count = network.n_nodes
        first, last, joining, stack = np.zeros((4, node_count + 1), np.uint32)
        super().__init__(first=first, last=last, joining=joining, stack=stack)
        self.forest = Forest(network, roots)
        self.tails, self.heads = np.array([network.tails, network.heads], np.uint32)
        capacity = network.n_edges + node_count
        self.splits = Splits(roots, capacity)
        self.scratch = Splits(roots[:1], capacity)
        self.least, self.most = np.zeros((2, node_count))
        self.listed = np.zeros(node_count, int)

    @kernel(shared=True)
    def update_arcs(self, k: int, costs: Floats) -> None:
        """Remove the zero-share arcs that are not their node's cheapest, and add better edges."""
        shortest = self.least
        longest = self.most
        new_edges = self.joining
        tails = self.tails
        heads = self.heads
        allowed = self.forest.trees[k].allowed
        self._drop_idle(k, costs)
        candidate_costs = self.forest.kept
        added_count = 0
        for edge in range(len(costs)):
            candidate = shortest[heads[edge]] + costs[edge]
            tail = tails[edge]
            if candidate >= shortest[tail] * (1 - GAIN) or longest[heads[edge]] >= longest[tail]:
                continue
            if allowed[edge] and (new_edges[tail] == NONE or candidate < candidate_costs[tail]):
                new_edges[tail] = edge
                candidate_costs[tail] = candidate
                added_count += 1
        if added_count:
            self._sort_nodes(k)

    @kernel(inline=True)
    def _drop_idle(self, k: int, costs: Floats) -> None:
        """Remove unused arcs, and label each node with its minimum and maximum path cost."""
        splits = self.splits
        minimum = self.least
        maximum = self.most
        tail = splits.tail
        head = splits.head
        edge = splits.edge
        share = splits.share
        fill_array(minimum, np.inf)
        fill_array(maximum, -1.0)
        minimum[splits.roots[k]] = maximum[splits.roots[k]] = 0.0
        arc = write_index = wide(splits.start[k])
        stop = wide(splits.stop[k])
        one = wide(1)
        while arc < stop:
            node = tail[arc]
            end = arc + one
            min_cost = minimum[head[arc]] + costs[edge[arc]]
            while end < stop and tail[end] == node:
                min_cost = min(min_cost, minimum[head[end]] + costs[edge[end]])
                end += one
            self.first[node] = write_index - wide(splits.start[k])
            max_cost = 0.0
            for old_arc in range(arc, end):
                if share[old_arc] > 0 or minimum[head[old_arc]] + costs[edge[old_arc]] == min_cost:
                    max_cost = max(max_cost, maximum[head[old_arc]] + costs[edge[old_arc]])
                    splits.set_arc(write_index, node, head[old_arc], edge[old_arc], share[old_arc])
                    write_index += one
            self.last[node] = write_index - wide(splits.start[k])
            minimum[node] = min_cost
            maximum[node] = max_cost
            self.joining[node] = NONE
            arc = end
        splits.stop[k] = write_index

    @kernel(inline=True)
    def _sort_nodes(self, k: int) -> None:
        """Rewrite the arcs with each node after its successors, adding its `joining` edge."""
        splits = self.splits
        output = self.scratch
        listed = self.listed
        stack = self.stack
        start = splits.start[k]
        count = 0
        tail = splits.tail[start : splits.stop[k]]
        head = splits.head[start : splits.stop[k]]
        edge = splits.edge[start:]
        share = splits.share[start:]
        self.stamp += 1
        stamp = listed[splits.roots[k]] = self.stamp
        for start_node in tail:
            stack[0], depth = start_node, int(listed[start_node] != stamp)
            while depth:
                node = stack[unsigned(depth - 1)]
                new_edge = self.joining[node]
                unlisted_head = NONE
                if new_edge != NONE and listed[self.heads[new_edge]] != stamp:
                    unlisted_head = self.heads[new_edge]
                for arc in range(self.first[node], self.last[node]):
                    unlisted_head = head[arc] if listed[head[arc]] != stamp else unlisted_head
                if unlisted_head != NONE:
                    stack[unsigned(depth)] = unlisted_head
                    depth += 1
                    continue
                for arc in range(self.first[node], self.last[node]):
                    output.set_arc(count, node, head[arc], edge[arc], share[arc])
                    count += 1
                if new_edge != NONE:
                    output.set_arc(count, node, self.heads[new_edge], new_edge, 0.0)
                    count += 1
                listed[node] = stamp
                depth = depth - 1
        for arc in range(count):
            splits.set_arc(
                start + arc,
                output.tail[arc],
                output.head[arc],
                output.edge[arc],
                output.share[arc],
            )
        splits.stop[k] = start + count

    @kernel
    def repair_splits(self, costs: Floats, shortest_paths: Splits) -> None:
        """Remove the edges of infinite cost. A node left with no arc takes its shortest path.

        `shortest_paths` is scratch, with capacity for one tree per destination.
        """
        splits = self.splits
        listed = self.listed
        for k in range(len(splits.roots)):
            self.stamp += 1
            stamp = listed[splits.roots[k]] = self.stamp
            arc = splits.start[k]
            stop = splits.stop[k]
            splits.stop[k] = splits.start[k]
            listed_count = 1
            while arc < stop:
                node = splits.tail[arc]
                first_arc = splits.stop[k]
                total = 0.0
                while arc < stop and splits.tail[arc] == node:
                    edge = splits.edge[arc]
                    head = splits.head[arc]
                    share = splits.share[arc]
                    if costs[edge] < np.inf and listed[head] == stamp and share > 0:
                        splits.append_arc(k, node, head, edge, share)
                        total += share
                    arc += 1
                for kept_arc in range(first_arc, splits.stop[k]):
                    splits.share[kept_arc] /= total
                listed[node] = stamp if total > 0 else 0
                listed_count += total > 0
            if listed_count < len(listed):
                # Force a full search, so that tie-breaking does not depend on earlier calls.
                tree = self.forest.trees[k]
                tree.is_ordered = True
                tree.backoff_remaining = 1
                self.forest.write_tree(k, costs, shortest_paths)
                for arc in range(shortest_paths.start[k], shortest_paths.stop[k]):
                    if listed[shortest_paths.tail[arc]] != stamp:
                        splits.append_arc(
                            k,
                            shortest_paths.tail[arc],
                            shortest_paths.head[arc],
                            shortest_paths.edge[arc],
                            1.0,
                        )
