"""FTPL that sees only the edges that it played."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from graphs.jit import Floats, kernel
from graphs.jit.randomness import derive_subkey
from graphs.network import Network, Node
from graphs.search import UNVERSIONED, Route
from routing.estimates.means import WeightedTotals
from routing.policies.base.learner import Bandit
from routing.policies.base.noise import Noise
from routing.policies.base.tuning import TunedPolicy, Tuning
from routing.policies.ftpl import PerturbedLeader


class Resampler(Bandit, PerturbedLeader):
    """Weights a played edge's loss by the number of resamples until the edge recurs."""

    estimate: WeightedTotals  # type: ignore[assignment]
    adapts: bool
    cap: int
    redrawn: Route
    draws: Floats  # by edge: that number when last played, for delayed feedback

    persistent_edge_fields = (*Bandit.persistent_edge_fields, "draws")  # type: ignore[assignment]

    @kernel
    def select_route(self) -> bool:
        if self.adapts:
            self.noise.scale = self.estimate.overall_mean * math.sqrt(self.rounds + 1)
        if self.noise.scale == 0:
            return self.select_shortest_path(self.metric)
        return self._sample_path(self.route, 0)

    @kernel(shared=True)
    def _sample_path(self, route: Route, attempt: int) -> bool:
        return self.select_leader_path(route, derive_subkey(self.get_round_key(), attempt))

    @kernel(inline=True)
    def get_version(self) -> int:
        return UNVERSIONED

    @kernel
    def observe_losses(self, losses: Floats, largest: float) -> None:
        estimate = self.estimate
        observed_edges = self.heard[: self.list_heard(losses, largest)]
        estimate.record_losses(observed_edges, losses)
        if self.adapts:
            self.noise.scale = estimate.overall_mean * math.sqrt(self.rounds + 1)
        if self.reachable:
            self._count_resamples()
        for position, edge in enumerate(observed_edges):
            is_played = position < self.route.length * self.reachable
            if not np.isnan(losses[edge]) or (is_played and not self.is_one_path(losses)):
                estimate.weights[edge] += estimate.filled[edge] * self.draws[edge]
        if self.outages.mask.count and self.reachable:
            for edge in range(len(losses)):
                estimate.weights[edge] += self.outages.down[edge] * estimate.get_expected_loss(edge)

    @kernel
    def _count_resamples(self) -> None:
        played = self.route.edges[: self.route.length]
        draws = self.draws
        resampled_route = self.redrawn
        cap = self.cap if self.cap else math.ceil(math.sqrt(self.rounds + 1))
        for edge in played:
            draws[edge] = -1
        pending_count = len(played)
        attempt = 1
        resampled_route.assign_edges(played, len(played))
        while pending_count and attempt < cap:
            self._sample_path(resampled_route, attempt)
            for edge in resampled_route.edges[: resampled_route.length]:
                if draws[edge] < 0:
                    draws[edge] = attempt
                    pending_count -= 1
            attempt += 1
        for edge in played:
            draws[edge] = draws[edge] if draws[edge] > 0 else cap


class SemiBanditFTPL(TunedPolicy):
    """FTPL with geometric resampling (Neu and Bartók, 2016), which reads only the edges it played.

    Args:
        horizon, loss_bound: for the paper's step and cap on redraws. Without a horizon the noise
            is the mean loss so far times sqrt(t), and the cap sqrt(t).
        eta: the step, in place of the paper's. The noise has scale loss_bound / eta.
    """

    needs = "route"

    def __init__(
        self,
        network: Network,
        source: Node,
        target: Node,
        *,
        horizon: int | None = None,
        loss_bound: float | None = None,
        eta: float | None = None,
        seed: int | None = None,
    ) -> None:
        tuning = Tuning(horizon, loss_bound, eta)
        super().__init__(network, source, target, seed, tuning)
        edge_count = self.problem.n_edges
        hops = self.problem.max_hops
        self.eta = eta
        self.cap = None
        if horizon:
            spread = 2 * (1 + math.log(edge_count / hops))
            self.eta = eta or math.sqrt(spread / (4 * edge_count * horizon))
            self.cap = math.ceil(math.sqrt(edge_count * horizon / spread) / (math.e * hops))
        noise = Noise("laplace", edge_count, hops, signed=self.problem.is_dag)
        noise.scale = tuning.unit / self.eta if self.eta else 0.0
        self.learner = Resampler(
            self.problem,
            self._key,
            estimate=WeightedTotals(network),
            noise=noise,
            adapts=not self.eta,
            cap=self.cap or 0,
            loss_bound=tuning.limit,
            redrawn=self.problem.create_route(),
            draws=np.zeros(network.n_edges),
        )

    @property
    def settings(self) -> dict[str, Any]:
        return self.tuning.describe_settings(self.eta, self.problem.max_hops) | {"cap": self.cap}
