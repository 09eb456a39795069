"""FTPL whose oracle is a linear program over the unit-flow polytope."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from graphs.flows import FlowConstraints, flow_constraints
from graphs.jit import Floats, Ints, kernel
from graphs.network import Network, Node
from graphs.problem import Problem
from graphs.search import EdgeMask, MonotoneSearch, Route
from graphs.validation import make_unknown_name_error
from routing.estimates.outages import Outages
from routing.policies.ftpl import FTPL, PerturbedLeader

Solver = Callable[[Floats], Floats]
"""Maps the edges' costs to their reduced costs at an optimum."""

ON_FACE = 1e-5
"""Reduced costs below this count as 0: well above the solvers' tolerance of 1e-7."""


def make_linprog_solver(constraints: FlowConstraints) -> Solver:
    """Return a solver that solves each linear program from scratch."""
    from scipy.optimize import linprog

    def solve_program(costs: Floats) -> Floats:
        solution = linprog(costs, A_eq=constraints.incidence, b_eq=constraints.supply)
        if not solution.success:
            raise RuntimeError(f"linprog failed: {solution.message}")
        return solution.lower.marginals

    return solve_program


def make_highs_solver(constraints: FlowConstraints) -> Solver:
    """Return a solver that warm-starts from the previous optimal basis."""
    import highspy

    matrix = constraints.incidence
    supply = constraints.supply
    row_count, column_count = matrix.shape
    highs = highspy.Highs()
    for option, value in (("output_flag", False), ("presolve", "off"), ("solver", "simplex")):
        highs.setOptionValue(option, value)
    zeros = np.zeros(column_count)
    column_indices = np.arange(column_count, dtype=np.int32)
    highs.addRows(row_count, supply, supply, 0, [], [], [])
    highs.addCols(
        column_count,
        zeros,
        zeros,
        zeros + np.inf,
        matrix.nnz,
        matrix.indptr,
        matrix.indices,
        matrix.data,
    )

    def solve_program(costs: Floats) -> Floats:
        highs.changeColsCost(column_count, column_indices, costs)
        highs.run()
        if highs.getModelStatus() != highspy.HighsModelStatus.kOptimal:
            raise RuntimeError(f"HiGHS failed: {highs.modelStatusToString(highs.getModelStatus())}")
        return np.array(highs.getSolution().col_dual)

    return solve_program


SOLVERS = {"linprog": make_linprog_solver, "highs": make_highs_solver}


class ProgramSearch(MonotoneSearch, compiles=False):
    """The program finds the optimal face, and the tie rule picks a path on it.

    A solver's own vertex would depend on its basis, and could add a cycle of zero cost.
    """

    def __init__(self, problem: Problem, mask: EdgeMask, solver: str) -> None:
        super().__init__(problem.create_pair_search(), mask)
        constraints = flow_constraints(problem)
        self.edges = constraints.edges
        self.solver = SOLVERS[solver](constraints)
        self.costs = np.zeros(len(self.edges))
        self.face = np.zeros(problem.network.n_edges)
        self.last = problem.create_route(problem.static_path.edges)

    def _find_cost(self, masked: Floats, weights: Floats) -> float:
        if self.last.compute_cost(masked) == np.inf:  # any path that is up provides a scale
            up = np.where(masked < np.inf, 0.0, np.inf)
            if self.pair_search.find_cost(up) == np.inf:
                return np.inf
            self.pair_search.trace_path(self.last, up, 0)
        _rescale_costs(masked, self.edges, self.last.compute_cost(masked), self.costs)
        _restrict_to_face(masked, self.edges, self.solver(self.costs), self.face)
        self.pair_search.find_cost(self.face)
        self.pair_search.update_route(self.last, self.face)
        return self.pair_search.cost

    def _update_route(self, route: Route, masked: Floats) -> bool:
        return self.pair_search.update_route(route, masked)


class ProgramLeader(PerturbedLeader, compiles=False):
    """`PerturbedLeader`, interpreted because its search cannot be compiled."""


@kernel
def _rescale_costs(weights: Floats, edges: Ints, reference_cost: float, costs: Floats) -> None:
    """Scale `costs` by `reference_cost` and cap them, as solver tolerances are absolute."""
    scale = reference_cost
    for edge in edges:
        scale -= min(weights[edge], 0.0)
    for i in range(len(edges)):
        weight = weights[edges[i]]
        costs[i] = min(weight / scale, 2.0) if scale > 0 else 2.0 * (weight > 0) - (weight < 0)


@kernel
def _restrict_to_face(weights: Floats, edges: Ints, reduced_costs: Floats, face: Floats) -> None:
    for i in range(len(edges)):
        face[edges[i]] = weights[edges[i]] if reduced_costs[i] < ON_FACE else np.inf


class PolytopeFTPL(FTPL):
    """`FTPL`, with the same arguments and the same paths, found by linear programming.

    Args:
        solver: "linprog" for scipy's, or "highs" to warm-start each round with highspy.
    """

    def __init__(
        self,
        network: Network,
        source: Node,
        target: Node,
        *,
        solver: str = "linprog",
        **options: Any,
    ) -> None:
        if solver not in SOLVERS:
            raise make_unknown_name_error("solver", solver, SOLVERS)
        self.solver = solver
        super().__init__(network, source, target, **options)
        self.options["solver"] = solver

    def _create_learner(self, **fields: Any) -> PerturbedLeader:
        outages = Outages(self.network.n_edges)
        search = ProgramSearch(self.problem, outages.mask, self.solver)
        return ProgramLeader(self.problem, self._key, outages=outages, search=search, **fields)

    @property
    def settings(self) -> dict[str, Any]:
        return {**super().settings, "solver": self.solver}
