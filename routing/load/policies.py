"""The whole-network versions of the learning policies."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from graphs.jit import Floats, Ints, kernel
from graphs.jit.randomness import derive_key, derive_subkey
from graphs.jit.vectors import dot, find_peak
from graphs.problem import Problem
from graphs.search import Route
from graphs.search.forest import Forest
from graphs.search.splits import Splits
from graphs.validation import (
    NoPath,
    TooLarge,
    make_unknown_name_error,
    validate_bool,
    validate_float,
)
from routing.balancing.signals import Signals
from routing.estimates.forecast import Forecast
from routing.estimates.totals import FadingTotals, LinkTotals
from routing.load.base import NetworkRouting, Setting
from routing.load.instruments import Instruments
from routing.losses import make_loss_error
from routing.policies.balancer import Balancer
from routing.policies.base.learner import NO_PATH, REJECTED
from routing.policies.base.noise import Noise, NoiseTuner, create_noise
from routing.policies.base.tuning import Tuning
from routing.policies.custom import Delegate, as_policy
from routing.specs.options import parse_fraction
from routing.traffic.assignment import Assignment
from routing.traffic.loading import Group, Loading
from routing.traffic.model import Conditions


class SharedFTL(NetworkRouting):
    """Follow the Leader. Before its first measurement it follows the static metric."""

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self.estimate = LinkTotals(self.network)
        self.rounds = 0
        destinations = self._list_destinations()
        self.forests = [Forest(self.network, roots) for roots in destinations]
        self._create_loading([Splits(roots, self._get_arc_capacity()) for roots in destinations])

    def prepare_round(self, conditions: Conditions, assignment: Assignment) -> None:
        self.down = conditions.known
        self.weights = self._mask_weights(self._get_weights() if self.rounds else self.metric)

    def write_splits(self, part: int) -> None:
        self.forests[part].follow_all(self.weights, self.parts[part].splits)

    def learn_measurement(self, costs: Floats, assignment: Assignment) -> None:
        self.estimate.record_losses(costs, find_peak(costs))
        self.rounds += 1

    def _get_weights(self) -> Floats:
        return self.estimate.weights

    def _get_arc_capacity(self) -> int:
        return self.network.n_nodes


class SharedDiscounted(SharedFTL):
    def __init__(self, setting: Setting, discount: float = 0.9) -> None:
        super().__init__(setting)
        self.settings = {"discount": validate_float("discount", discount, zero=True, most=1)}
        self.estimate = FadingTotals(self.network, discount)


class SharedTracker(SharedFTL):
    """`Tracker`'s forecast, without its fallback expert."""

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self.forecast = Forecast(self.network)

    def learn_measurement(self, costs: Floats, assignment: Assignment) -> None:
        # Failures are signalled, so the edges with an infinite cost are exactly those down.
        self.forecast.record_losses(costs, find_peak(costs), costs == np.inf)
        self.rounds += 1

    def _get_weights(self) -> Floats:
        return self.forecast.latency


class SharedFTPL(SharedFTL):
    """FTPL, with its own noise for each destination.

    Self-tuned, the noise follows the summed mean gap of all traffic from the start: here the
    losses always react to the routes.
    """

    def __init__(
        self,
        setting: Setting,
        horizon: int | None = None,
        loss_bound: float | None = None,
        eta: float | None = None,
        noise: str = "laplace",
        resample: bool = True,
    ) -> None:
        super().__init__(setting)
        tuning = Tuning(horizon, loss_bound, eta)
        hops = self.network.n_nodes - 1
        self.noise, eta = create_noise(noise, tuning, self.network.n_edges, hops)
        self.tuner = NoiseTuner()
        self.adapts = tuning.adapts
        self.resample = validate_bool("resample", resample) or tuning.adapts
        self.key = derive_key(setting.seed, "policy")
        self.settings = tuning.describe_settings(eta, hops) | {
            "noise": noise,
            "resample": self.resample,
        }
        self.scratch = [np.empty(self.network.n_edges) for _ in self.parts]

    def prepare_round(self, conditions: Conditions, assignment: Assignment) -> None:
        self.down = conditions.known
        noisy = self.rounds or self.noise.scale
        self.weights = self._mask_weights(self.estimate.weights if noisy else self.metric)

    def write_splits(self, part: int) -> None:
        _follow_perturbed(
            self.forests[part],
            self.parts[part],
            self.noise,
            self._get_round_key(),
            self.weights,
            self.scratch[part],
        )

    def learn_measurement(self, costs: Floats, assignment: Assignment) -> None:
        self.estimate.record_losses(costs, find_peak(costs))
        if self.adapts:
            totals = self._mask_weights(self.estimate.weights)
            key = self._get_round_key()
            gaps = np.zeros(2)
            for forest, loading, scratch in zip(
                self.forests, self.parts, self.scratch, strict=True
            ):
                _add_gap(forest, loading, self.noise, key, totals, scratch, gaps)
            played, best = gaps / (assignment.volume * self.setting.share or 1)
            self.tuner.record_gap(played, best, self.rounds + 1)
            self.noise.scale = self.tuner.total_gap / self.noise.penalty
        self.rounds += 1

    def _get_round_key(self) -> int:
        return derive_subkey(self.key, self.rounds * self.resample)


@kernel
def _follow_perturbed(
    forest: Forest, loading: Loading, noise: Noise, key: int, totals: Floats, weights: Floats
) -> None:
    for k, root in enumerate(loading.splits.roots):
        if noise.scale > 0:
            noise.perturb_totals(totals, noise.scale, derive_subkey(key, root), weights)
        forest.write_tree(k, weights if noise.scale > 0 else totals, loading.splits)


@kernel
def _add_gap(
    forest: Forest,
    loading: Loading,
    noise: Noise,
    key: int,
    totals: Floats,
    scratch: Floats,
    out: Floats,
) -> None:
    """Add the played trees' cost to `out[0]`, and the shortest-path cost to `out[1]`.

    Both are under this round's noise and the updated `totals`.
    """
    splits, route_costs = loading.splits, loading.other  # by node: the cost of its route
    for k, root in enumerate(splits.roots):
        if noise.scale > 0:
            noise.perturb_totals(totals, noise.scale, derive_subkey(key, root), scratch)
        weights = scratch if noise.scale > 0 else totals
        tree = forest.trees[k]
        route_costs[:] = np.inf
        route_costs[root] = 0.0
        for arc in range(splits.start[k], splits.stop[k]):
            route_costs[splits.tail[arc]] = (
                route_costs[splits.head[arc]] + weights[splits.edge[arc]]
            )
        tree.compute_tree(weights)
        for demand in range(loading.first[k], loading.first[k + 1]):
            origin = loading.origins[demand]
            volume = loading.volumes[demand]
            if route_costs[origin] < np.inf:
                out[0] += volume * route_costs[origin]
                out[1] += volume * tree.distance[tree.rank[origin]]


class SharedWeightPushing(SharedFTL):
    """Hedge's distribution over the paths whose every hop nears the destination (Dial, 1971).

    It uses the totals, at rate 4 / sqrt(the summed traffic-weighted squared changes of cost).
    """

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self.squares = 0.0
        self.before = self.network.delay

    def write_splits(self, part: int) -> None:
        rate = 4 / math.sqrt(self.squares) if self.squares else math.inf
        self.forests[part].split_all(self.weights, rate, self.parts[part].splits)

    def learn_measurement(self, costs: Floats, assignment: Assignment) -> None:
        super().learn_measurement(costs, assignment)
        current_costs = np.where(costs < np.inf, costs, self.before)
        self.squares += dot(assignment.arriving, (current_costs - self.before) ** 2) / (
            assignment.volume or 1
        )
        self.before = current_costs

    def _get_arc_capacity(self) -> int:
        return self.network.n_edges


MAX_DEMANDS = 20_000
MAX_ARCS = 10_000_000
"""The limit on demands times edges: each policy stores a few hundred bytes per edge."""


class PerDemand(NetworkRouting):
    is_by_demand = True

    def __init__(self, setting: Setting, build: Callable[[Problem, int], Any]) -> None:
        """Create a policy for each demand by calling `build(problem, seed)`."""
        super().__init__(setting)
        network = self.network
        schedule = setting.model.schedule
        self.policies = []
        origins, destinations, _ = schedule.demands
        demands = np.flatnonzero(schedule.volumes.any(axis=0))
        if len(demands) > (maximum := min(MAX_DEMANDS, MAX_ARCS // network.n_edges)):
            raise TooLarge(
                f"it runs as one object for each demand, and {len(demands):,} are past the limit "
                f"of {maximum:,} on this network; "
                "balancer, tracker, ftl and ftpl have no such limit"
            )
        connected = []
        disconnected = []  # they have no policy, and their routes stay empty
        for demand in demands.tolist():
            try:
                problem = Problem.of(
                    network, network.nodes[origins[demand]], network.nodes[destinations[demand]]
                )
            except NoPath:
                disconnected.append(demand)
                continue
            self.policies.append(as_policy(build(problem, setting.seed * len(origins) + demand)))
            connected.append(demand)
        for policy in self.policies:
            if isinstance(policy.learner, Delegate):
                policy.learner.is_told = True
        demands = np.array(connected + disconnected, int)
        group = Group(destinations[demands], np.arange(len(demands) + 1), demands, origins[demands])
        self.parts = [Loading(network, group, Splits(group.roots, network.n_nodes), setting.share)]
        self.tails = network.tails.copy()
        self.heads = network.heads.copy()
        self.settings = self.policies[0].settings if self.policies else {}

    def prepare_round(self, conditions: Conditions, assignment: Assignment) -> None:
        down = conditions.known | self.network.drained
        changed = not np.array_equal(self.down, down)
        self.down = down
        splits = self.parts[0].splits
        for k, policy in enumerate(self.policies):
            learner = policy.learner
            if changed:
                learner.outages.mask.set_down(self.down)
            reachable = policy._choose(learner, True) != NO_PATH
            _list_route(learner.route, reachable, self.tails, self.heads, splits, k)

    def learn_measurement(self, costs: Floats, assignment: Assignment) -> None:
        for policy in self.policies:
            if policy._update(policy.learner, costs) == REJECTED:
                raise make_loss_error(self.network, policy.rounds, costs, policy.learner.loss_bound)


@kernel(brief=True)
def _list_route(
    route: Route, reachable: bool, tails: Ints, heads: Ints, splits: Splits, k: int
) -> None:
    splits.stop[k] = splits.start[k]
    for hop in range(route.length * reachable - 1, -1, -1):
        edge = route.edges[hop]
        splits.append_arc(k, tails[edge], heads[edge], edge, 1.0)


SIGNALS = ("delay", "counters", "demands")


class Balancing(NetworkRouting):
    """`signal` is by default "counters", or on roads "delay". `lag` is by default the run's."""

    def __init__(
        self,
        setting: Setting,
        goal: str = "latency",
        signal: str | None = None,
        max_utilisation: float | str = 0.8,
        lag: int | None = None,
    ) -> None:
        super().__init__(setting)
        model = setting.model
        if signal is None:
            is_by_delay = goal == "total" or (model.curves.is_road and goal == "latency")
            signal = "delay" if is_by_delay else "counters"
        if signal not in SIGNALS:
            raise make_unknown_name_error("signal", signal, SIGNALS)
        if goal == "total" and signal != "delay":
            raise ValueError(
                f"goal=total is given marginal costs, so it cannot take signal={signal}"
            )
        if goal == "utilisation" and signal == "delay":
            raise ValueError("goal=utilisation requires signal=counters or signal=demands")
        self.signal = signal
        self.settings = {"goal": goal, "signal": signal}
        edge_data = {**self.network.edge_data, "capacity": model.curves.capacity}
        self.balancer = Balancer(
            self.network.replace(edge_data=edge_data),
            [self.network.nodes[root] for root in model.group.roots.tolist()],
            goal,
            parse_fraction("max_utilisation", max_utilisation),
            setting.lag if lag is None else lag,
        )
        self.signals: Signals | None = None
        self.weights: Floats | None = None
        self._create_loading([updater.bushes.splits for updater in self.balancer.updaters])

    def prepare_round(self, conditions: Conditions, assignment: Assignment) -> None:
        self.weights = self.balancer.plan_step(self.signals, conditions.known)

    def write_splits(self, part: int) -> None:
        if self.weights is not None:
            self.balancer.take_step(part, self.weights)

    def take_measurement(self, instruments: Instruments) -> Signals:
        if self.signal == "demands":
            demands = self.setting.model.schedule.demands
            return Signals(
                demands=demands.replace(volumes=instruments.measure_volumes(), times=None)
            )
        if self.balancer.goal == "total":
            return Signals(instruments.measure_costs(marginal=True))
        counters = instruments.measure_counters()
        return Signals(counters.delays) if self.signal == "delay" else Signals(*counters)

    def learn_measurement(self, signals: Signals, assignment: Assignment) -> None:
        self.signals = signals
