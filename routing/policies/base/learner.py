"""The compiled base classes of policies: the round protocol that all algorithms share."""

from __future__ import annotations

from typing import Any, ClassVar, Self

import numpy as np

from graphs.jit import Flags, Floats, Indices, Ints, kernel
from graphs.jit.randomness import derive_subkey
from graphs.jit.vectors import find_peak
from graphs.problem import Problem
from graphs.search import UNVERSIONED, PathSearch, Route
from routing.estimates.outages import Outages
from routing.estimates.state import State
from routing.estimates.totals import LinkTotals
from routing.losses import MAX_LOSS, find_finite_peak

ACCEPTED, REJECTED, NOT_CHOSEN, ONLY_OWN_ROUTE = range(4)
NO_PATH = -1
BLIND_ROUNDS = 20
"""The number of consecutive rounds that measure only the current route before a warning."""


class Learner(State):
    """The compiled state of a policy, used by both `Policy.choose` and `simulate`.

    An algorithm overrides `select_route` and `observe_losses`.
    """

    route: Route
    search: PathSearch
    outages: Outages
    metric: Floats
    usable: Flags
    key: int
    loss_bound: float
    explores: bool  # it can learn from its own route alone, and so retries failed edges
    needs_choice: bool  # it cannot learn from a round in which it did not choose
    rounds: int
    disturbed: bool  # there has been a gap or a failure, so no bound holds
    chosen: bool  # the user has called `choose` in this round
    unanswered: int  # `choose_route` calls without an update yet; threads may interleave them
    decided_for: int  # the mask version for which `route` was selected in this round, or -1
    reachable: bool
    blind_rounds: int

    persistent_fields: ClassVar[tuple[str, ...]] = (
        "route",
        "outages",
        "rounds",
        "disturbed",
        "chosen",
    )

    def __init__(self, problem: Problem, key: int, **fields: Any) -> None:
        outages = fields.pop("outages", None) or Outages(problem.network.n_edges)
        super().__init__(
            route=problem.create_route(problem.static_path.edges),
            search=fields.pop("search", None) or problem.create_path_search(outages.mask),
            outages=outages,
            usable=problem.usable,
            key=key,
            decided_for=-1,
            **{"loss_bound": MAX_LOSS, "metric": problem.metric.copy(), **fields},
        )

    def inherit_state(self, old: Self, old_edges: Ints) -> None:
        super().inherit_state(old, old_edges)
        self.chosen = False
        self.disturbed |= bool(self.rounds and (old_edges < 0).any())

    @kernel
    def select_route(self) -> bool:
        """Update `route` from last round's choice to this round's. Return whether a path is up."""
        raise NotImplementedError

    @kernel(inline=True)
    def observe_losses(self, losses: Floats, largest: float) -> None:
        """Learn from the reported `losses`. `largest` is infinite if they may have gaps."""

    @kernel(inline=True)
    def observe_total(self, edges: Indices, total: float) -> None:
        """Learn from a path's total. `observe_losses` follows, with any edges that were probed."""

    @kernel(inline=True)
    def preview_losses(self, losses: Floats) -> None:
        """Receive this round's `losses` in advance from `simulate`; only for `Clairvoyant`."""

    @kernel(inline=True)
    def pick_probes(self, out: Indices) -> int:
        """Write the edges to probe besides the route's to `out`, and return their count."""
        return self.pick_probes_round_robin(out)

    @kernel(shared=True)
    def pick_probes_round_robin(self, out: Indices) -> int:
        is_candidate = self.outages.scratch
        count = 0
        for edge in range(len(is_candidate)):
            is_candidate[edge] = self.usable[edge]
            count += self.usable[edge]
        skip = self.rounds * len(out) % count
        start = 0
        while skip:
            skip -= is_candidate[start]
            start += 1
        for edge in self.route.edges[: self.route.length * self.reachable]:
            is_candidate[edge] = False
        count = 0
        for step in range(len(is_candidate)):
            edge = (start + step) % len(is_candidate)
            if is_candidate[edge] and count < len(out):
                out[count] = edge
                count += 1
        return count

    @kernel(inline=True)
    def get_round_key(self) -> int:
        return derive_subkey(self.key, self.rounds)

    @kernel
    def select_shortest_path(self, weights: Floats) -> bool:
        """Set `route` to the shortest path that is up, keeping the current route on a tie."""
        return self.search.update_route(self.route, weights, UNVERSIONED)

    @kernel(inline=True)
    def is_route_down(self) -> bool:
        down_count = 0
        for edge in self.route.edges[: self.route.length]:
            down_count += self.outages.down[edge]
        return down_count > 0

    @kernel(inline=True)
    def exceeds_bound(self, losses: Floats, largest: float) -> bool:
        return largest > self.loss_bound and find_finite_peak(losses) > self.loss_bound

    @kernel(inline=True)
    def begin_round(self) -> bool:
        """Select a route, unless one is cached for the current mask. Return whether it is up."""
        mask = self.outages.mask
        if self.decided_for != mask.version:
            self.route.revert_edges()
            if mask.count and self.rounds == 0:
                self.select_shortest_path(self.metric)
            self.reachable = self.select_route()
            self.decided_for = mask.version
        return self.reachable

    @kernel(inline=True)
    def end_round(self, losses: Floats, largest: float) -> None:
        self.observe_losses(losses, largest)
        if largest == np.inf or self.outages.any_reported:
            self._note_gaps(losses)
        self.disturbed |= self.outages.mask.count > 0
        self.close_round()

    @kernel(inline=True)
    def close_round(self) -> None:
        self.route.commit_edges()
        self.rounds += 1
        self.chosen = False
        self.decided_for = -1

    @kernel(shared=True)
    def _note_gaps(self, losses: Floats) -> None:
        self.outages.record_reports(losses, self.explores and self.is_one_path(losses))
        gap_count = 0
        for edge in range(len(losses)):
            gap_count += not losses[edge] < np.inf
        self.disturbed |= gap_count > 0

    @kernel(shared=True)
    def is_one_path(self, losses: Floats) -> bool:
        """Return whether `losses` could describe one path: no node has two reported out-edges."""
        out_edges = self.search.pair_search.outward
        for node in range(len(out_edges.indptr) - 1):
            reported_count = 0
            for edge in out_edges.edge[out_edges.indptr[node] : out_edges.indptr[node + 1]]:
                reported_count += not np.isnan(losses[edge])
            if reported_count > 1:
                return False
        return True

    @kernel
    def choose_route(self, told: bool) -> int:
        """Return the route's version, or NO_PATH. If `told`, the caller has set the mask."""
        if not told:
            self.outages.infer_mask()
        self.chosen = True
        self.unanswered += 1
        return self.route.version if self.begin_round() else NO_PATH

    @kernel
    def update_losses(self, losses: Floats) -> int:
        largest = find_peak(losses)
        if self.exceeds_bound(losses, largest):
            return REJECTED
        is_choice_missing = self.needs_choice and not (self.chosen or self.unanswered)
        if is_choice_missing and not (
            self.rounds and largest == np.inf and self.is_one_path(losses)
        ):
            return NOT_CHOSEN  # only feedback for a single path may arrive at any time
        if self.decided_for < 0:
            self.choose_route(self.chosen)
            self.unanswered -= 1
        self.unanswered = max(self.unanswered - 1, 0)
        is_route_only = (
            largest == np.inf and not self.explores and self._measures_only_route(losses)
        )
        self.blind_rounds = self.blind_rounds + 1 if is_route_only else 0
        self.end_round(losses, largest)
        return ONLY_OWN_ROUTE if self.blind_rounds == BLIND_ROUNDS else ACCEPTED

    @kernel
    def _measures_only_route(self, losses: Floats) -> bool:
        measured_count = unmeasured_count = measured_on_route = 0
        for edge in range(len(losses)):
            measured_count += self.usable[edge] & (losses[edge] < np.inf)
            unmeasured_count += self.usable[edge] & np.isnan(losses[edge])
        for edge in self.route.edges[: self.route.length]:
            measured_on_route += losses[edge] < np.inf
        return unmeasured_count > 0 and measured_count == measured_on_route > 0


class TotalsLearner(Learner):
    """A learner that stores each edge's cumulative loss.

    An algorithm overrides `select_route` and `learn_losses`.
    """

    estimate: LinkTotals
    weights: Floats  # for the algorithm's own use, such as FTPL's perturbed totals

    persistent_fields = (*Learner.persistent_fields, "estimate")

    def __init__(self, problem: Problem, key: int, **fields: Any) -> None:
        estimate = fields.pop("estimate", None) or LinkTotals(problem.network)
        weights = np.zeros(problem.network.n_edges)
        super().__init__(problem, key, estimate=estimate, weights=weights, **fields)

    @kernel(inline=True)
    def learn_losses(self, losses: Floats) -> None:
        """Learn from `losses`, whose gaps are imputed and which are already in the totals."""

    @kernel(inline=True)
    def observe_losses(self, losses: Floats, largest: float) -> None:
        estimate = self.estimate
        estimate.record_losses(losses, largest)
        self.learn_losses(estimate.filled if estimate.n_gaps else losses)


class Bandit(TotalsLearner):
    """A learner that reads only the played and probed edges of a full row of losses.

    A row that covers a single path is feedback, possibly for an earlier round, and is read in full.
    """

    probed: Flags
    heard: Indices

    persistent_edge_fields = ("probed",)

    def __init__(self, problem: Problem, key: int, **fields: Any) -> None:
        edge_count = problem.network.n_edges
        buffers = {"probed": np.zeros(edge_count, bool), "heard": np.zeros(edge_count, np.uint32)}
        super().__init__(problem, key, explores=True, needs_choice=True, **buffers, **fields)

    @kernel
    def pick_probes(self, out: Indices) -> int:
        count = self.pick_probes_round_robin(out)
        for edge in out[:count]:
            self.probed[edge] = True
        return count

    @kernel(shared=True)
    def list_heard(self, losses: Floats, largest: float) -> int:
        """Write the observed edges to `heard`, the route's first, and return their count."""
        observed_edges = self.heard
        count = self.route.length * self.reachable
        unprobed_losses = self.weights
        for hop in range(count):
            observed_edges[hop] = self.route.edges[hop]
        for edge in range(len(losses)):
            unprobed_losses[edge] = np.nan if self.probed[edge] else losses[edge]
        is_path_feedback = largest == np.inf and self.is_one_path(unprobed_losses)
        is_excluded = self.outages.scratch
        for edge in range(len(losses)):
            is_excluded[edge] = np.isnan(losses[edge]) | (
                not (is_path_feedback | self.probed[edge])
            )
        for edge in observed_edges[:count]:
            is_excluded[edge] = True
        for edge in range(len(losses)):
            if not is_excluded[edge]:
                observed_edges[count] = edge
                count += 1
        return count
