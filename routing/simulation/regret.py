"""The comparators: the best fixed path, each prefix's best path, and each round's."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from graphs.jit import Floats, kernel
from graphs.jit.vectors import add_array
from graphs.path import Path
from graphs.problem import Problem
from graphs.search import Route, SinglePairSearch
from graphs.validation import NoPath
from routing.adversaries.adversary import Adversary
from routing.policies.baselines import Static
from routing.simulation.accumulator import LossAccumulator
from routing.simulation.feedback import Feedback
from routing.simulation.log import RoundLog
from routing.simulation.pair_loop import PairSimulator, Watcher


class RegretCalculator:
    """Computes the comparators' losses.

    With failures, the comparator uses in each round the shortest path under the mean losses
    among the paths that are up.
    """

    def __init__(
        self,
        problem: Problem,
        accumulator: LossAccumulator,
        played: RoundLog,
        watch: Watcher | None,
    ) -> None:
        adversary = accumulator.adversary
        self.problem = problem
        self.rounds = accumulator.rounds
        self.any_down, self.any_gaps = (
            accumulator.any_down,
            accumulator.any_down or accumulator.any_unmeasured,
        )
        self._played = played
        self._watch = watch
        self._adversary: Callable[[], Adversary | None] = lambda: adversary
        self._loss: Floats | None = None
        if accumulator.any_unmeasured and not adversary.foreseeable:
            for accumulator in self._replay_blocks():
                _recompute_played_costs(played, accumulator)
        self.means = accumulator.compute_means()
        self._checksum = accumulator.totals.sum()
        never_up = accumulator.rounds_down == self.rounds
        self.path: Path | None
        try:
            self.path = problem.shortest_path(np.where(never_up, np.inf, self.means))
        except NoPath:
            self.path = None
        self.total = (
            self.path.cost(accumulator.totals)
            if self.path and not self.any_down
            else float(np.nansum(self.loss))
        )
        if not adversary.lasting:  # the caller may modify or free the losses
            self._loss = self.loss
            self._adversary = adversary.create_reference()
        self._watch = None

    @property
    def loss(self) -> Floats:
        """The comparator's loss in each round; NaN where no path was up."""
        # Not a cached_property: before Python 3.12, all threads would wait on one lock for it.
        if self._loss is None:
            self._loss = (
                self._find_rerouted_comparator() if self.any_down else self._price_best_path()
            )
        return self._loss

    def compute_least_costs(self, cumulative: bool) -> Floats:
        """Return the minimum path cost of each round, or prefix if `cumulative`; NaN if no path."""
        costs = np.empty(self.rounds)
        pair_search = self.problem.create_pair_search()
        totals = np.zeros(len(self.means))
        for accumulator in self._replay_blocks():
            _search_each_round(pair_search, accumulator, totals[: len(totals) * cumulative], costs)
        if not np.isclose(accumulator.totals.sum(), self._checksum, rtol=1e-9, atol=0):
            raise ValueError("the losses have been changed since the run")
        return np.where(costs < np.inf, costs, np.nan)

    def _replay_blocks(self, scanning: bool = True) -> Iterator[LossAccumulator]:
        adversary = self._adversary()
        if adversary is None:
            raise ValueError(
                "this needs the run's losses, which were too large for the result to keep; "
                "hold the array, or the adversaries.Custom, in a variable"
            )
        accumulator = LossAccumulator(adversary, self.rounds, finished=True)
        for block in adversary.iterate_blocks(self.rounds):
            if scanning or adversary.reacts:
                accumulator.reopen_block(block._replace(signals=None), self._played)
            else:
                accumulator.open_block(block, lazily=True)
            yield accumulator
            if self._watch:
                self._watch(0, 0.0)

    def _find_rerouted_comparator(self) -> Floats:
        problem = self.problem
        static = Static(problem.network, problem.source, problem.target, metric=self.means)
        static.learner.metric[:] = self.means  # the comparator may use drained edges too
        simulator = PairSimulator(static, self.rounds, Feedback(detect=0), signalling=False)
        for accumulator in self._replay_blocks():
            simulator.play_block(accumulator)
        return simulator.log.loss

    def _price_best_path(self) -> Floats:
        loss = np.empty(self.rounds)
        best_route = self.problem.create_route(self.path.edges if self.path else ())
        for accumulator in self._replay_blocks(scanning=self.any_gaps):
            _compute_route_costs(
                best_route, accumulator, self._played, self._played.number_of(best_route), loss
            )
        return loss


@kernel
def _compute_route_costs(
    route: Route, accumulator: LossAccumulator, played: RoundLog, route_index: int, loss: Floats
) -> None:
    """Write the costs of `route` to `loss`, reusing logged rounds that played `route_index`."""
    for row in range(len(accumulator.paid)):
        t = accumulator.start + row
        loss[t] = (
            played.loss[t]
            if played.numbers[t] == route_index
            else route.compute_cost(accumulator.paid[row])
        )


@kernel
def _recompute_played_costs(played: RoundLog, accumulator: LossAccumulator) -> None:
    for row in range(len(accumulator.paid)):
        t = accumulator.start + row
        cost = 0.0
        if not np.isnan(played.loss[t]):
            route_index = played.numbers[t]
            for edge in played.edges[played.first[route_index] : played.first[route_index + 1]]:
                cost += accumulator.paid[row, edge]
            played.loss[t] = cost


@kernel
def _search_each_round(
    pair_search: SinglePairSearch, accumulator: LossAccumulator, totals: Floats, costs: Floats
) -> None:
    for row in range(len(accumulator.paid)):
        add_array(totals, accumulator.paid[row])
        costs[accumulator.start + row] = pair_search.find_cost(
            totals if len(totals) else accumulator.paid[row]
        )
