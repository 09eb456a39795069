"""Balancer: split ratios for every destination, learnt from whatever the network measures."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from graphs.jit import Flags, Floats
from graphs.network import Link, Network, Node, require_network
from graphs.search.splits import Splits
from graphs.validation import make_unknown_name_error, validate_float, validate_integer
from routing.balancing.link_weights import compute_delay_weights
from routing.balancing.load_controller import LoadController, is_modelled
from routing.balancing.signals import LagGate, Signals, read_signals
from routing.balancing.splits import SplitRatioUpdater, SplitTable
from routing.concurrency import partition_work
from routing.estimates.prior import LatestDelays
from routing.policies.base.persistence import Persistent
from routing.traffic.link_costs import is_road_network

GOALS = ("latency", "utilisation", "total")
MAX_ARCS = 100_000_000
"""The maximum product of the destination count and the edge count."""
FULL_UTILISATION = 0.95
"""Above this utilisation a link's delay is mostly queueing, which moving traffic removes."""
LOAD_TIMEOUT = 30
"""After this many updates with no utilisation or demands, only the delays are used."""


Measurements = ArrayLike | Mapping[Any, float] | None


class Balancer(Persistent):
    """Loop-free split ratios towards each destination, which start from ECMP.

    Each update weights the links, and moves traffic to the next hops with the least mean weight. A
    link's weight is its delay, plus an exponential of its utilisation if that is known.

    Args:
        destinations: by default all nodes.
        goal: "latency" seeks the least latency with every link under `max_utilisation`, or the
            least peak where that is impossible. "utilisation" seeks the least peak. With "total",
            `update` takes marginal costs as its `delays`, and seeks the least total cost.
        lag: how many updates late a measurement is.

    >>> net = Network.from_edges("ssa", "tat", delay=[1, 1, 1], capacity=10)
    >>> balancer = Balancer(net, goal="utilisation")
    >>> balancer.split_ratios("s", "t")
    {('s', 't'): 1.0}
    >>> balancer.update(demands={("s", "t"): 12})
    >>> [round(ratio, 1) for ratio in balancer.split_ratios("s", "t").values()]
    [0.5, 0.5]
    """

    def __init__(
        self,
        network: Network,
        destinations: Iterable[Node] | None = None,
        goal: str = "latency",
        max_utilisation: float = 0.8,
        lag: int = 0,
    ) -> None:
        require_network(network)
        if goal not in GOALS:
            raise make_unknown_name_error("goal", goal, GOALS)
        self.network = network
        self.goal = goal
        self.max_utilisation = validate_float("max_utilisation", max_utilisation, most=1)
        self.lag = validate_integer("lag", lag, least=0, most=10**9)
        if destinations is None:
            destinations = network.nodes
        if not isinstance(destinations, Iterable):
            raise ValueError(f"destinations must be a list of nodes, not {destinations!r}")
        destination_indices = np.unique(
            np.array([network.node_index(node) for node in destinations], int)
        )
        validate_integer("the number of destinations", len(destination_indices))
        validate_integer(
            "destinations times edges", len(destination_indices) * network.n_edges, most=MAX_ARCS
        )
        self.destinations = [network.nodes[index] for index in destination_indices.tolist()]
        self.rounds = 0

        self._has_instantaneous_costs = goal == "total" or is_road_network(network)
        self._has_model = (
            is_modelled(network, len(destination_indices), self.lag)
            and not self._has_instantaneous_costs
        )
        shards = (
            [destination_indices]
            if self._has_model
            else partition_work(destination_indices, network.n_edges)
        )
        self.updaters = [SplitRatioUpdater(network, shard) for shard in shards]
        self._table = SplitTable(network, [updater.bushes.splits for updater in self.updaters])
        super().__init__()
        self._delay_estimate = LatestDelays(network)
        self._gate = LagGate(network.n_edges, self.lag)
        self._controller: LoadController | None = None
        self._down = np.zeros(network.n_edges, bool)
        self._down_ranks = np.zeros(network.n_edges, int)
        self._pending_drops = np.full(network.n_edges, np.nan)
        self._step_count = 0
        self._updates_without_load = LOAD_TIMEOUT
        self._start_from_ecmp()

    def update(
        self,
        delays: Measurements = None,
        utilisation: Measurements = None,
        dropped: Measurements = None,
        demands: Any = None,
    ) -> None:
        """Update the split ratios from the available measurements.

        The first three have a value for each edge, or map some edges to values, as for
        `Policy.update`: NaN is unmeasured, and inf is down.

        Args:
            delays: in the unit of the network's delays.
            utilisation: what each edge carried, as a share of its capacity.
            dropped: the share of what reached each edge that it dropped.
            demands: one traffic matrix, in the unit of the capacities: a mapping from (source,
                target), a square array by node index, a `graphs.Demands`, a DataFrame or a file.
        """
        signals = read_signals(
            self.network, self.rounds, self.goal, delays, utilisation, dropped, demands
        )
        with self._lock:
            self._down_ranks = signals.find_down_ranks(self._down_ranks)
            weights = self.plan_step(self._join_drops(signals), self._down_ranks > 0)
            if weights is not None:
                for shard_index in range(len(self.updaters)):
                    self.take_step(shard_index, weights)

    def split_ratios(self, node: Node, destination: Node) -> dict[Link, float]:
        """Return the fraction of `node`'s traffic to `destination` on each outgoing link.

        It is empty if the destination cannot be reached.
        """
        with self._lock:
            return self._table.get_ratios(node, destination)

    def table(self, destination: Node) -> dict[Node, dict[Link, float]]:
        """Return `split_ratios` for every node that can reach `destination`."""
        with self._lock:
            return self._table.get_all_ratios(destination)

    def plan_step(self, signals: Signals | None, down: Flags) -> Floats | None:
        """Run the first phase of `update`. Return weights for `take_step`, or None to skip it."""
        self._table.invalidate_cache()
        has_failures_changed = not np.array_equal(down, self._down)
        if signals is None:
            if has_failures_changed:
                self._reroute_traffic(down)
            return None

        utilisation = signals.compute_arriving_utilisation()
        has_load = self.goal != "total" and (utilisation is not None or signals.demands is not None)
        if has_load and self._controller is None:
            self._controller = self._build_controller()
        self._updates_without_load = 0 if has_load else self._updates_without_load + 1
        self.rounds += 1
        if utilisation is None and 0 < self._updates_without_load < LOAD_TIMEOUT:
            self._gate.age += 1  # `lag` counts these updates too
        if signals.delays is not None:
            is_full = utilisation is not None and has_load and utilisation > FULL_UTILISATION
            self._delay_estimate.record_losses(np.where(is_full, np.nan, signals.delays))

        # The measurements were taken on the current routes, so they are used before any rerouting.
        weights = None
        dropped = signals.get_drop_shares(self.network.n_edges)
        if self._controller is not None and has_load:
            delays = self._get_masked_delays(self._down)
            weights = self._controller.update_splits(delays, utilisation, dropped, signals.demands)
        elif self._updates_without_load >= LOAD_TIMEOUT:
            weights = self._compute_delay_weights(dropped)
        if has_failures_changed:
            self._reroute_traffic(down)
        if weights is None:
            return None
        self._step_count += 1
        return np.where(down, np.inf, weights)

    def take_step(self, part: int, weights: Floats) -> None:
        """Run the second phase for `updaters[part]`. Different parts may run concurrently."""
        self.updaters[part].shift_traffic(weights, self._step_count - 1)

    def _join_drops(self, signals: Signals) -> Signals:
        """Merge drops reported without a utilisation into the next `signals` that has one."""
        if signals.utilisation is None:
            if signals.dropped is not None:
                self._pending_drops = signals.dropped
            return signals
        if signals.dropped is None:
            signals = signals._replace(dropped=self._pending_drops)
        self._pending_drops = np.full(self.network.n_edges, np.nan)
        return signals

    def _compute_delay_weights(self, dropped: Floats) -> Floats | None:
        if self._has_instantaneous_costs:
            if not self._gate.admit_measurement():
                return None
            self._gate.record_change()
        weights, damping = compute_delay_weights(
            self._delay_estimate, dropped, self._has_instantaneous_costs
        )
        for updater in self.updaters:
            updater.set_damping(damping)
        return weights

    def _reroute_traffic(self, down: Flags) -> None:
        """Move traffic off the edges in `down` immediately."""
        self._down = down.copy()
        if not (self._step_count or self._controller):
            self._start_from_ecmp()
            return
        delays = self._get_masked_delays(down)
        for updater in self.updaters:
            bushes = updater.bushes
            bushes.repair_splits(delays, Splits(bushes.splits.roots, self.network.n_nodes))
        if self._controller is not None and self._updates_without_load < LOAD_TIMEOUT:
            self._gate.record_change()
            self._controller.optimise_splits(delays)

    def _get_masked_delays(self, down: Flags) -> Floats:
        return np.where(down, np.inf, self._delay_estimate.delays)

    def _start_from_ecmp(self) -> None:
        metric = np.where(self._down, np.inf, self.network.compute_routing_weights())
        for updater in self.updaters:
            updater.bushes.forest.split_all(metric, np.inf, updater.bushes.splits)

    def _build_controller(self) -> LoadController:
        limit = self.max_utilisation if self.goal == "latency" else 0.0
        return LoadController(self.network, self.updaters, limit, self._gate, self._has_model)

    def _get_saved_name(self) -> str:
        return "Balancer"

    def _get_topology(self) -> tuple[Network, dict[str, int]]:
        return self.network, {}

    def _get_options(self) -> dict[str, Any]:
        # JSON would turn a tuple into a list. An integer stays one, as 1 and "1" may both be nodes.
        destinations = [node if isinstance(node, int) else str(node) for node in self.destinations]
        return {
            "destinations": destinations,
            "goal": self.goal,
            "max_utilisation": self.max_utilisation,
            "lag": self.lag,
        }

    def _export_state(self) -> dict[str, Any]:
        with self._lock:
            arrays = self._table.export_state() | {
                "step_state": np.concatenate([updater.step_state for updater in self.updaters]),
                "down_ranks": self._down_ranks.copy(),
                "pending_drops": self._pending_drops.copy(),
                "rounds": np.array(self.rounds),
                "step_count": np.array(self._step_count),
                "updates_without_load": np.array(self._updates_without_load),
            }
            components = {
                "estimate": self._delay_estimate,
                "gate": self._gate,
                "load": self._controller,
            }
            for prefix, component in components.items():
                if component is not None:
                    arrays |= {
                        f"{prefix}.{key}": value for key, value in component.export_state().items()
                    }
            return arrays

    def _restore_state(self, arrays: Mapping[str, Any]) -> None:
        self._table.restore_state(arrays)
        self._down_ranks[:] = arrays["down_ranks"]
        self._down = self._down_ranks > 0
        self._pending_drops[:] = arrays["pending_drops"]
        self.rounds = int(arrays["rounds"])
        self._step_count = int(arrays["step_count"])
        self._updates_without_load = int(arrays["updates_without_load"])
        offsets = np.cumsum([len(updater.step_state) for updater in self.updaters])[:-1]
        for updater, state in zip(
            self.updaters, np.split(arrays["step_state"], offsets), strict=True
        ):
            updater.step_state[:] = state
        self._delay_estimate.restore_state(_select_arrays(arrays, "estimate."))
        self._gate.restore_state(_select_arrays(arrays, "gate."))
        if load_arrays := _select_arrays(arrays, "load."):
            self._controller = self._build_controller()
            self._controller.restore_state(load_arrays)

    def __repr__(self) -> str:
        return f"<Balancer({self.network.name!r}, goal={self.goal!r}) after {self.rounds:,} rounds>"


def _select_arrays(arrays: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    return {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}
