"""Oracle routings, which know the demands and link cost functions, to compare policies with."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from graphs.search.bushes import Bushes
from graphs.search.splits import Splits
from graphs.validation import validate_float
from routing.load.base import NetworkRouting, Setting
from routing.traffic.assignment import Assignment, DemandTotals
from routing.traffic.equilibrium import EquilibriumSolver, LinkPrices
from routing.traffic.min_max import solve_min_max
from routing.traffic.model import Conditions


class Wardrop(NetworkRouting):
    """No path in use is slower than another. `gap` is the relative gap at which to stop."""

    learns = False
    marginal = False

    def __init__(self, setting: Setting, gap: float | None = None) -> None:
        super().__init__(setting)
        self.target_gap = None if gap is None else validate_float("gap", gap, most=1)
        bushes = Bushes(self.network, setting.model.group.roots)
        self._create_loading([bushes.splits])
        self.solver = self._build_solver(bushes, self.marginal)

    def prepare_round(self, conditions: Conditions, assignment: Assignment) -> None:
        self._solve_routing(self.solver, conditions, assignment)

    def _build_solver(self, bushes: Bushes, marginal: bool) -> EquilibriumSolver:
        links = LinkPrices(self.setting.model.curves, marginal)
        return EquilibriumSolver(self.network, bushes, self.parts[0], links)

    def _solve_routing(
        self, solver: EquilibriumSolver, conditions: Conditions, assignment: Assignment
    ) -> None:
        gap = solver.solve_equilibrium(
            conditions, assignment, self.target_gap, self.setting.check_cancelled
        )
        self.settings["gap"] = max(gap, self.settings.get("gap", 0.0))


class Optimum(Wardrop):
    """The least total cost, which is the equilibrium under marginal costs.

    Once links drop, the total is not convex, and marginal costs lead only to a local solution. The
    plain equilibrium is then a second candidate, and the cheaper of the two is taken.
    """

    marginal = True

    @cached_property
    def equilibrium_solver(self) -> EquilibriumSolver:
        return self._build_solver(Bushes(self.network, self.setting.model.group.roots), False)

    def prepare_round(self, conditions: Conditions, assignment: Assignment) -> None:
        self._solve_routing(self.solver, conditions, assignment)
        if not assignment.dropped:
            return
        marginal_total = _compute_total_cost(assignment)
        self._solve_routing(self.equilibrium_solver, conditions, assignment)
        if marginal_total <= _compute_total_cost(assignment):
            self.parts[0].splits = self.solver.bushes.splits


def _compute_total_cost(assignment: Assignment) -> float:
    """Return the total cost of a loaded `assignment`, charging drops and losses the timeout."""
    assignment.update_latencies()
    total = (assignment.dropped + assignment.lost) * assignment.volume * assignment.curves.timeout
    for totals in map(DemandTotals, assignment.parts):
        totals.add_rounds(assignment, 1)
        total += totals.latency_sum
    return total


class MinMax(NetworkRouting):
    """The routing that minimises the peak utilisation."""

    learns = False

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self._create_loading([Splits(setting.model.group.roots, self.network.n_edges)])

    def prepare_round(self, conditions: Conditions, assignment: Assignment) -> None:
        assignment.compute_offered_loads()
        background = np.zeros(self.network.n_edges)
        for static_part in assignment.parts[1:]:
            background += static_part.loads
        solve_min_max(
            self.network, self.parts[0], conditions, background, self.setting.check_cancelled
        )
