"""Exp3 over listed paths: the baseline for a policy that sees only its route's total."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from graphs.enumeration import MAX_PATHS
from graphs.jit import Floats, Indices, Ints, kernel
from graphs.jit.randomness import draw_uniform, pick_index
from graphs.jit.vectors import exp, find_minimum, sum_of
from graphs.network import Network, Node
from routing.losses import LOST_ROUND
from routing.policies.base.learner import Learner
from routing.policies.base.tuning import TunedPolicy, Tuning
from routing.policies.hedge import PathPricer, list_paths


class PathBandit(Learner):
    """Exp3's learner. It weights a path's total by the inverse of its selection probability."""

    pricer: PathPricer
    first: Ints
    edges: Indices
    totals: Floats  # by path, as are the next three
    played_at: Floats  # its probability when last played, for delayed feedback
    odds: Floats
    costs: Floats
    marks: Floats  # by edge
    played: int  # this round's path, or -1
    rate: float  # 0 to self-tune
    largest: float  # of the totals that were reported
    answered: bool

    persistent_fields = (*Learner.persistent_fields, "totals", "played_at", "largest")

    @kernel
    def select_route(self) -> bool:
        odds = self.odds
        costs = self.costs
        rate = self.rate
        path_count = len(self.odds)
        if not rate and self.largest > 0:
            rate = math.sqrt(math.log(path_count) / (path_count * (self.rounds + 1))) / self.largest
        for edge in range(len(self.marks)):
            self.marks[edge] = np.inf if self.outages.down[edge] else 0.0
        self.pricer.compute_costs(self.marks, costs)
        for path in range(path_count):
            costs[path] += self.totals[path]
        min_cost = find_minimum(costs)
        self.played = -1
        if min_cost == np.inf:  # all candidate paths are down, but a longer one may be up
            return self.select_shortest_path(self.metric)
        for path in range(path_count):
            odds[path] = exp(rate * (min_cost - costs[path]))
        path = self.played = pick_index(odds, sum_of(odds) * draw_uniform(self.get_round_key(), 0))
        self.played_at[path] = odds[path] / sum_of(odds)
        self.route.assign_edges(
            self.edges[self.first[path] :], self.first[path + 1] - self.first[path]
        )
        return True

    @kernel
    def observe_total(self, edges: Indices, total: float) -> None:
        """Charge a lost round 10 times the largest total, and a gap the path's mean total."""
        self.answered = True
        if not len(edges):
            return
        for edge in range(len(self.marks)):
            self.marks[edge] = 1.0
        for edge in edges:
            self.marks[edge] = 0.0
        self.pricer.compute_costs(self.marks, self.costs)
        self.disturbed |= total == np.inf
        self.largest = max(self.largest, total if total < np.inf else 0.0)
        for path in range(len(self.costs)):
            if self.costs[path] == 0 and self.played_at[path] > 0:
                mean = min(self.totals[path] / max(self.rounds, 1), self.largest)
                cost = mean if np.isnan(total) else min(total, LOST_ROUND * self.largest)
                self.totals[path] += cost / self.played_at[path]

    @kernel
    def observe_losses(self, losses: Floats, largest: float) -> None:
        """Sum a row that covers a single path, or else the route's edges, as a path's total."""
        edges = self.search.pair_search.path_edges
        count = 0
        if self.outages.mask.count:
            for path in range(len(self.costs)):
                if self.costs[path] == np.inf:  # a failed path must not gain an advantage
                    self.totals[path] *= 1 + 1 / max(self.rounds, 1)
        if not self.answered and largest == np.inf and self.is_one_path(losses):
            for edge in range(len(losses)):
                edges[count] = edge
                count += self.usable[edge] and not np.isnan(losses[edge])
        elif not self.answered and self.reachable:
            edges = self.route.edges
            count = self.route.length
        total = 0.0
        for edge in edges[:count]:
            total += losses[edge]
        self.observe_total(edges[:count], total)
        self.answered = False


class Exp3(TunedPolicy):
    """Exp3 (Auer, Cesa-Bianchi, Freund and Schapire, 2002), with one arm for each path.

    Args:
        horizon, loss_bound, eta: as for `Hedge`; eta is by default sqrt(2 ln K / (K T)). With
            neither horizon nor eta, the rate is sqrt(ln K / (K t)) over the largest total so far.
        max_hops, k_shortest, max_paths: as for `Hedge`.
    """

    needs = "total"
    learner: PathBandit

    def __init__(
        self,
        network: Network,
        source: Node,
        target: Node,
        *,
        horizon: int | None = None,
        loss_bound: float | None = None,
        eta: float | None = None,
        max_hops: int | None = None,
        k_shortest: int | None = None,
        max_paths: int = MAX_PATHS,
        seed: int | None = None,
    ) -> None:
        tuning = Tuning(horizon, loss_bound, eta)
        limits = {"max_hops": max_hops, "k_shortest": k_shortest, "max_paths": max_paths}
        super().__init__(network, source, target, seed, tuning, **limits)
        self.paths, self.restriction = list_paths(self.problem, max_hops, k_shortest, max_paths)
        path_count = len(self.paths)
        self.hops = int(np.diff(self.paths.first).max())
        self.eta = tuning.resolve_eta(
            lambda rounds: math.sqrt(2 * math.log(path_count) / (path_count * rounds))
        )
        self.learner = PathBandit(
            self.problem,
            self._key,
            pricer=PathPricer(self.paths),
            first=self.paths.first,
            edges=self.paths.edges,
            marks=np.zeros(network.n_edges),
            rate=(self.eta or 0.0) / (self.hops * tuning.unit),
            loss_bound=tuning.limit,
            explores=True,
            needs_choice=True,
            **{name: np.zeros(path_count) for name in ("totals", "played_at", "odds", "costs")},
        )

    def with_network(self, network: Network) -> Any:
        """Return a copy. Paths keep their totals by link names; new paths get the minimum."""
        clone = super().with_network(network)
        with self._lock:
            index_by_links = {path.links: index for index, path in enumerate(self.paths)}
            old_indices = np.array([index_by_links.get(path.links, -1) for path in clone.paths])
            clone.learner.totals[:] = np.r_[self.learner.totals, self.learner.totals.min()][
                old_indices
            ]
            clone.learner.played_at[:] = np.r_[self.learner.played_at, 0.0][old_indices]
        return clone

    @property
    def settings(self) -> dict[str, Any]:
        return self.tuning.describe_settings(self.eta, self.hops) | {"paths": self.restriction}
