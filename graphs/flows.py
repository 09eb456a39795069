"""The unit-flow polytope, which relaxes paths to fractional flows, and projections onto it."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from graphs.jit import Floats, Indices, Ints, Struct, kernel, signed
from graphs.jit.vectors import copy_array, dot, exp, fill_array
from graphs.problem import Problem
from graphs.search.adjacency import Adjacency
from graphs.validation import TooLarge

MAX_NODES = 30_000
MAX_ENTRIES = 3_000_000


class Laplacian(Struct):
    """A sparse Cholesky solver for a weighted graph Laplacian.

    The factor's sparsity pattern is computed once. Its column j is `first[j]` to `first[j + 1]`.
    """

    place: Ints  # by node: its column
    first: Indices
    row: Indices  # a column starts with its diagonal
    factor: Floats
    tail_entry: Indices  # by edge: the entries of `factor` that its weight contributes to
    head_entry: Indices
    link_entry: Indices
    first_in_row: Indices  # the same pattern by rows: entries, and their columns
    entry_in_row: Indices
    column_in_row: Indices
    work: Floats

    def __init__(self, size: int, tails: Ints, heads: Ints) -> None:
        rank = _order_by_minimum_degree(size, tails, heads)
        low, high = np.sort([rank[tails], rank[heads]], axis=0)
        rows, columns = _find_fill_pattern(Adjacency(size, high, low, low != high))
        by_column = np.argsort(columns, kind="stable")
        first = columns[by_column].searchsorted(np.arange(size + 1))
        super().__init__(
            place=rank,
            first=first,
            row=rows[by_column],
            factor=np.zeros(len(rows)),
            tail_entry=first[rank[tails]],
            head_entry=first[rank[heads]],
            link_entry=(columns * size + rows)[by_column].searchsorted(low * size + high),
            first_in_row=rows.searchsorted(np.arange(size + 1)),
            entry_in_row=np.argsort(by_column),
            column_in_row=columns,
            work=np.zeros(size),
        )

    @kernel
    def solve_system(self, weights: Floats, damping: float, rhs: Floats, out: Floats) -> None:
        """Solve (L + `damping` I) `out` = `rhs`, where L is the Laplacian with edge `weights`."""
        self._factorise_matrix(weights, damping)
        indptr = self.first
        row = self.row
        factor = self.factor
        work = self.work
        for node in range(len(work)):
            work[self.place[node]] = rhs[node]
        for column in range(len(work)):
            value = work[column] = work[column] / factor[indptr[column]]
            for entry in range(indptr[column] + 1, indptr[column + 1]):
                work[row[entry]] -= factor[entry] * value
        for column in range(len(work) - 1, -1, -1):
            value = work[column]
            for entry in range(indptr[column] + 1, indptr[column + 1]):
                value -= factor[entry] * work[row[entry]]
            work[column] = value / factor[indptr[column]]
        for node in range(len(work)):
            out[node] = work[self.place[node]]

    @kernel
    def _factorise_matrix(self, weights: Floats, damping: float) -> None:
        indptr = self.first
        row = self.row
        factor = self.factor
        work = self.work
        fill_array(factor, 0.0)
        for edge in range(len(weights)):
            factor[self.tail_entry[edge]] += weights[edge]
            factor[self.head_entry[edge]] += weights[edge]
            factor[self.link_entry[edge]] -= weights[edge]
        for column in range(len(work)):
            start = indptr[column]
            stop = indptr[column + 1]
            for entry in range(start, stop):
                work[row[entry]] = factor[entry]
            for i in range(self.first_in_row[column], self.first_in_row[column + 1] - 1):
                row_entry = self.entry_in_row[i]
                multiplier = factor[row_entry]
                if abs(multiplier) > 1e-100:  # most edges carry no flow
                    for entry in range(row_entry, indptr[self.column_in_row[i] + 1]):
                        work[row[entry]] -= multiplier * factor[entry]
            diagonal = math.sqrt(max(work[column] + damping, damping, 1e-13 * factor[start]))
            for entry in range(start, stop):
                factor[entry] = work[row[entry]] / diagonal
            factor[start] = diagonal


def _make_size_error(size: int) -> TooLarge:
    return TooLarge(f"a flow on these {size:,} nodes is too large to project each round; use FTPL")


def _order_by_minimum_degree(size: int, tails: Ints, heads: Ints) -> Ints:
    """Return each node's rank in a minimum-degree ordering.

    scipy exposes the ordering only through a factorisation, so request one that drops all entries.
    """
    from scipy.sparse import coo_array, csgraph, eye_array, linalg

    if size > MAX_NODES:
        raise _make_size_error(size)
    links = coo_array((np.ones(len(tails)), (tails, heads)), shape=(size, size))
    matrix = (csgraph.laplacian((links + links.T).tocsr()) + eye_array(size)).tocsc()
    options = {"permc_spec": "MMD_AT_PLUS_A", "options": {"SymmetricMode": True}}
    return linalg.spilu(matrix, drop_tol=1, diag_pivot_thresh=0, **options).perm_c.astype(int)


def _find_fill_pattern(lower: Adjacency) -> tuple[Ints, Ints]:
    """Return the rows and columns of the factor's entries, by row, with each diagonal last."""
    size = len(lower.indptr) - 1
    entries = np.empty((2, min(size * (size + 1) // 2, MAX_ENTRIES) + size), int)
    count = _traverse_elimination_tree(lower, *np.full((2, size), -1), *entries)
    if count > MAX_ENTRIES:
        raise _make_size_error(size)
    return entries[0, :count], entries[1, :count]


@kernel
def _traverse_elimination_tree(
    lower: Adjacency, parent: Ints, seen: Ints, rows: Ints, columns: Ints
) -> int:
    """List each row's entries: the elimination tree's paths up from the matrix's nonzeros."""
    count = 0
    for row in range(len(parent)):
        seen[row] = row
        for arc in range(lower.indptr[row], lower.indptr[row + 1]):
            column = signed(lower.arc_head[arc])
            while seen[column] != row:
                rows[count] = row
                columns[count] = column
                seen[column] = row
                count += 1
                if parent[column] < 0:
                    parent[column] = row
                column = parent[column]
        rows[count] = columns[count] = row
        count += 1
        if count > MAX_ENTRIES:
            break
    return count


TOLERANCE = 1e-11


class FlowProjection(Struct):
    """At the optimum, edge (u, v) carries `link(point + scale * (potential[u] - potential[v]))`.

    The link clips to [0, 1] for the Euclidean projection, and is min(exp, 1) for the entropic one.
    """

    edges: Ints
    tail: Ints
    head: Ints
    source: int
    target: int
    entropic: bool
    potential: Floats  # the warm start for the next solve
    trial: Floats
    direction: Floats
    surplus: Floats  # by node: its supply plus inflow minus outflow
    slope: Floats  # by edge
    newton: Laplacian

    def __init__(self, problem: Problem, entropic: bool) -> None:
        network = problem.network
        edges = np.flatnonzero(problem.usable)
        size = len(problem.nodes)
        index = np.zeros(network.n_nodes, int)
        index[problem.nodes] = np.arange(size)
        tail = index[network.tails[edges]]
        head = index[network.heads[edges]]
        by_node = {name: np.zeros(size) for name in ("potential", "trial", "direction", "surplus")}
        super().__init__(edges=edges, tail=tail, head=head, entropic=entropic, **by_node)
        self.source = index[problem.start]
        self.target = index[problem.end]
        self.slope = np.zeros(len(edges))
        self.newton = Laplacian(size, tail, head)

    @kernel
    def project_point(self, point: Floats, scale: Floats, flow: Floats) -> bool:
        """Write the flow nearest to `point`, in the norm with weights 1 / `scale`.

        For the entropic projection `point` holds logarithms. Return whether the solve converged.
        """
        fill_array(self.direction, 0.0)
        self._try_step(point, scale, flow, 0.0)
        for _ in range(500 + 20 * len(self.potential)):
            error = math.sqrt(dot(self.surplus, self.surplus))
            if error < TOLERANCE * len(self.potential):
                return True
            damping = 1e-3 * min(error, 1.0) * scale[self.edges[0]]
            self.newton.solve_system(self.slope, damping, self.surplus, self.direction)
            # The dual is concave, so its derivative along `direction` decreases: bracket its zero.
            initial = dot(self.surplus, self.direction)
            low = 0.0
            high = math.inf
            step = 1.0
            for _ in range(200):
                derivative = self._try_step(point, scale, flow, step)
                if -0.1 * initial <= derivative <= 0.5 * initial:
                    break
                low, high = (step, high) if derivative > 0 else (low, step)
                step = 3 * step if high == math.inf else (low + high) / 2 if low else step / 4
            copy_array(self.trial, self.potential)
        return False

    @kernel
    def _try_step(self, point: Floats, scale: Floats, flow: Floats, step: float) -> float:
        """Set `flow` at `step` along `direction`, and return the dual's derivative there."""
        trial = self.trial
        surplus = self.surplus
        for node in range(len(trial)):
            trial[node] = self.potential[node] + step * self.direction[node]
            surplus[node] = 0.0
        surplus[self.source] = 1.0
        surplus[self.target] = -1.0
        for i, edge in enumerate(self.edges):
            level = point[edge] + scale[edge] * (trial[self.tail[i]] - trial[self.head[i]])
            if self.entropic:
                flow[edge] = exp(min(level, 0.0))
                self.slope[i] = scale[edge] * flow[edge] * (level <= 0)
            else:
                flow[edge] = min(max(level, 0.0), 1.0)
                self.slope[i] = scale[edge] * (0 <= level <= 1)
            surplus[self.tail[i]] -= flow[edge]
            surplus[self.head[i]] += flow[edge]
        return dot(surplus, self.direction)


if TYPE_CHECKING:
    from scipy.sparse import csc_array


class FlowConstraints(NamedTuple):
    """Flows x >= 0 on `edges` with `incidence @ x == supply`, a row for each node on a route."""

    edges: Ints
    incidence: csc_array
    supply: Floats


def flow_constraints(problem: Problem) -> FlowConstraints:
    """Return the flow-conservation constraints for one unit from the source to the target."""
    from scipy.sparse import csc_array

    network = problem.network
    edges = np.flatnonzero(problem.usable)
    row = np.zeros(network.n_nodes, int)
    row[problem.nodes] = np.arange(len(problem.nodes))
    ends = np.r_[row[network.tails[edges]], row[network.heads[edges]]]
    signs = np.repeat([1.0, -1.0], len(edges))
    supply = np.zeros(len(problem.nodes))
    supply[row[[problem.start, problem.end]]] = 1, -1
    return FlowConstraints(
        edges, csc_array((signs, (ends, np.tile(np.arange(len(edges)), 2)))), supply
    )
