"""Domains whose projections and oracles need a solver."""

from __future__ import annotations

from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from graphs.flows import FlowProjection, flow_constraints
from graphs.jit import Floats, Matrix
from graphs.network import Network, Node
from graphs.problem import Problem
from routing.oco.conic import TOLERANCE, Program, Region
from routing.oco.domains import Domain, Shape
from routing.oco.losses import validate_vector


class Solved(Shape, compiles=False):
    def __init__(self, domain: Any) -> None:
        super().__init__()
        self.domain = domain

    def project_point(self, point: Floats, scale: Floats, out: Floats) -> None:
        out[:] = self.domain.find_nearest(point, scale, entropic=False)

    def project_logs(self, logs: Floats, out: Floats) -> None:
        out[:] = self.domain.find_nearest(logs, np.ones(len(logs)), entropic=True)

    def minimise_linear(self, costs: Floats, out: Floats) -> None:
        out[:] = self.domain.minimise_linear(costs)

    def __reduce__(self) -> tuple[Any, ...]:
        return Solved, (self.domain,)


class Polytope(Domain):
    """A w <= b. It must be neither empty nor unbounded."""

    def __init__(self, A: ArrayLike, b: ArrayLike) -> None:
        rows = np.array(A, float)
        limits = validate_vector("b", b)
        if (
            rows.ndim != 2
            or len(rows) != len(limits)
            or not rows.size
            or not np.isfinite(rows).all()
        ):
            raise ValueError(
                f"A must be a finite matrix with a row for each of b's {len(limits)} entries"
            )
        row_norms = np.linalg.norm(rows, axis=1).clip(1e-200)
        self.A = rows / row_norms[:, None]
        self.b = limits / row_norms
        # The solver's tolerances are absolute, so scale each axis by its median face intercept.
        intercepts = np.ma.masked_equal(abs(limits[:, None] / np.ma.masked_equal(rows, 0)), 0)
        self._units = np.ma.median(intercepts, axis=0).filled(1.0)  # type: ignore[no-untyped-call]
        axes = np.eye(rows.shape[1])
        self._find_vertex(0 * axes[0])
        self.low, self.high = (
            np.array([self._find_vertex(sign * axis)[0] @ axis for axis in axes])
            for sign in (1, -1)
        )
        self.shape, self.region = Solved(self), Region(self.low, self.high, self.A, self.b)

    def _find_vertex(self, costs: Floats) -> tuple[Floats, Floats]:
        return _solve_linear_program(costs, self.A, self.b, self._units)

    def minimise_linear(self, costs: Floats) -> Floats:
        """Return the simplex method's vertex if its duals verify it, else use the conic solver."""
        program, (vertex, duals) = Program(self.region), self._find_vertex(costs)
        program.linear = costs
        empty = np.zeros(0)
        gap = costs @ vertex - program.compute_lower_bound(vertex, empty, empty, duals, 0 * costs)
        if self.region.contains_point(vertex, 1e-12) and gap <= TOLERANCE * abs(costs) @ abs(
            vertex
        ):
            return vertex
        return program.find_minimiser(self.middle)

    def find_nearest(self, point: Floats, scale: Floats, entropic: bool) -> Floats:
        """Project by least-distance programming, solved as NNLS (Lawson and Hanson, 1974)."""
        from scipy.optimize import nnls

        axis_scales = np.sqrt(scale / scale.max())
        for _ in range(20):  # for a distant point, rounding can leave the result infeasible
            violations = self.A @ point - self.b
            if (violations <= 1e-13 * abs(self.A) @ np.maximum(self.high, -self.low)).all():
                return point
            system = np.vstack([-(self.A * axis_scales).T, violations / violations.max()])
            target = np.eye(len(system))[-1]
            residual = system @ nnls(system, target, maxiter=50 * len(violations))[0] - target
            if residual[-1] > -1e-14:
                break
            point = point - axis_scales * violations.max() * residual[:-1] / residual[-1]
        raise ValueError("the polytope is empty, if only by a rounding error")

    def find_inner_ball(self) -> tuple[Floats, float]:
        padded = np.column_stack([self.A, np.linalg.norm(self.A, axis=1)])
        units = np.append(self._units, self._units.min())
        solution, _ = _solve_linear_program(-np.eye(self.dimension + 1)[-1], padded, self.b, units)
        return solution[:-1], float(solution[-1])


class Flows(Domain):
    """Unit flows from `source` to `target`, with 0 <= w <= 1 and a coordinate for each edge."""

    def __init__(self, network: Network, source: Node, target: Node) -> None:
        from scipy.sparse import eye_array

        problem = Problem.of(network, source, target)
        self.low = np.zeros(network.n_edges)
        self.high = problem.usable.astype(float)
        self.mass = problem.max_hops if problem.is_dag else problem.n_edges
        edges, incidence, supply = flow_constraints(problem)
        balance = incidence @ eye_array(network.n_edges, format="csr")[edges]
        self.region = Region(self.low, self.high, balance, supply, equal=True)
        self._problem, self.shape = problem, Solved(self)
        self._projections: dict[bool, FlowProjection] = {}

    def minimise_linear(self, costs: Floats) -> Floats:
        """Return a shortest path or, with negative costs and cycles, an exact min-cost flow.

        The min-cost flow is computed by the network simplex method on fractions.
        """
        problem = self._problem
        flow = np.zeros(self.dimension)
        if problem.is_dag or costs[problem.usable].min() >= 0:
            flow[np.array(problem.shortest_path(costs).edges)] = 1
            return flow
        import networkx

        graph = networkx.MultiDiGraph()
        tails = problem.network.tails
        heads = problem.network.heads
        graph.add_nodes_from([(problem.start, {"demand": -1}), (problem.end, {"demand": 1})])
        for edge in np.flatnonzero(problem.usable):
            graph.add_edge(tails[edge], heads[edge], edge, capacity=1, weight=Fraction(costs[edge]))
        flows = networkx.min_cost_flow(graph)
        for tail, head, edge in graph.edges:
            flow[edge] = flows[tail][head][edge]
        return flow

    def find_nearest(self, point: Floats, scale: Floats, entropic: bool) -> Floats:
        if entropic not in self._projections:
            self._projections[entropic] = FlowProjection(self._problem, entropic)
        projection = self._projections[entropic]
        flow = np.zeros(self.dimension)
        for _ in range(2):  # warm start, then a cold start if that fails
            if projection.project_point(point, scale / scale.max(), flow):
                return flow
            projection.potential[:] = 0
        raise ValueError(
            "the projection onto flows did not converge: the point is too far out; lower eta"
        )

    def find_inner_ball(self) -> tuple[Floats, float]:
        return self.low, 0.0


def _solve_linear_program(
    costs: Floats, rows: Matrix, limits: Floats, units: Floats
) -> tuple[Floats, Floats]:
    """Return the minimiser of costs . w subject to rows @ w <= limits, and the rows' duals."""
    from scipy.optimize import linprog

    norms = np.linalg.norm(rows * units, axis=1).clip(1e-200)
    cost_scale = abs(costs * units).max() or 1.0
    scaled = rows * units / norms[:, None], (limits / norms).clip(-1e19, 1e19)
    result = linprog(costs * units / cost_scale, *scaled, bounds=(None, None))
    if not result.success:
        raise ValueError(
            f"the polytope is {'unbounded' if costs.any() else 'empty'}: {result.message}"
        )
    return result.x * units, -result.ineqlin.marginals * cost_scale / norms
