"""A network under load: its demands, its link cost model, and its static routing."""

from __future__ import annotations

import copy
import threading
from typing import Any, NamedTuple, Self

import numpy as np

from graphs.jit import Flags, Floats, Ints, Matrix, kernel
from graphs.jit.vectors import copy_array as copy_values
from graphs.network import Network
from graphs.search.splits import Splits
from graphs.validation import validate_integer
from routing.losses import LOST_ROUND
from routing.traffic.assignment import Assignment
from routing.traffic.demands import Schedule, provision_links
from routing.traffic.link_costs import LinkCostModel
from routing.traffic.loading import Group, Loading
from routing.traffic.queues import DEFAULT_PACKET_SIZE, QueueSettings
from routing.traffic.static import StaticRoutes

MAX_ARCS = 200_000_000
"""The limit on the number of destinations times the number of edges."""


class Conditions(NamedTuple):
    """The network state that events produce for an interval of rounds."""

    down: Flags
    known: Flags  # the edges that the routers know to be down
    curves: LinkCostModel
    surge: Floats | float  # a factor on each demand


class TrafficModel:
    """See `adversaries.Traffic` for the arguments. It may be shared between threads."""

    static_splits: Splits
    """Static routing with nothing down."""
    _routes: StaticRoutes | None

    def __init__(
        self,
        network: Network,
        demands: Any = None,
        *,
        load: float | None = None,
        packet_size: Any = DEFAULT_PACKET_SIZE,
        buffer: Any = None,
        queue: Any = None,
        day: float = 288,
        swing: float = 0.0,
    ) -> None:
        schedule = self.schedule = Schedule(network, demands, day, swing)
        origins, destinations, _ = schedule.demands
        self.group = Group.from_demands(np.arange(len(origins)), origins, destinations)
        validate_integer(
            "destinations times edges", len(self.group.roots) * network.n_edges, most=MAX_ARCS
        )
        self._set_network(network)

        loads = self.compute_offered_loads(schedule.volumes, self.static_splits)
        if schedule.rounds:
            peak_loads = loads.max(axis=0)
            mean_delay = loads.sum(axis=0) @ network.delay / (schedule.volumes.sum() or 1)
        else:
            peak_loads = loads[0] + np.hypot(loads[1], loads[2])
            mean_delay = loads[0] @ network.delay / (schedule.volumes[0].sum() or 1)
        provisioning = provision_links(network, schedule, peak_loads, load)
        if provisioning.demand_scale != 1:
            schedule.volumes = schedule.volumes * provisioning.demand_scale

        self.mbps_per_unit = provisioning.mbps_per_unit
        self.queues = QueueSettings(network, self.mbps_per_unit, packet_size, buffer, queue)
        self.curves = self.queues.build_curves(network, provisioning.capacity)
        # A timeout must be worse than waiting in a full queue.
        longest_wait = self.curves.compute_max_queueing_delay().max()
        self.curves.timeout = LOST_ROUND * (mean_delay + longest_wait) or 1.0
        self.notes = [
            *schedule.notes,
            *provisioning.notes,
            "traffic that does not adapt splits evenly over the shortest paths by "
            f"{network.default_metric}",
            self.queues.describe_settings(network),
        ]

    @property
    def baseline_conditions(self) -> Conditions:
        none_down = np.zeros(self.network.n_edges, bool)
        return Conditions(none_down, none_down, self.curves, 1.0)

    def create_static_routes(self, metric: Floats | None = None) -> StaticRoutes:
        """Return new static routes, to which a single thread may apply failures."""
        network = self.network
        return StaticRoutes(
            network,
            self.group,
            network.weights(network.default_metric if metric is None else metric),
        )

    def compute_static_splits(self, down: Flags) -> Splits:
        if not down.any():
            return self.static_splits
        with self._lock:
            self._routes = self._routes or self.create_static_routes()
            self._routes.avoid_edges(np.flatnonzero(down))
            return self._routes.splits.copy_compact()

    def create_loading(self, splits: Splits, weight: float = 1.0) -> Loading:
        return Loading(self.network, self.group, splits, weight)

    def compute_offered_loads(self, volumes: Matrix, splits: Splits) -> Matrix:
        """Return each edge's load if nothing were dropped, for each row of `volumes`."""
        loads = np.empty((len(volumes), self.network.n_edges))
        _compute_offered_rows(
            self.create_loading(splits), np.array(volumes), np.ones(loads.shape[1]), loads
        )
        return loads

    def compute_arriving_loads(
        self, volumes: Matrix, splits: Splits, curves: LinkCostModel
    ) -> Matrix:
        """Return each edge's load after upstream drops, for each row of `volumes`."""
        loads = np.empty((len(volumes), self.network.n_edges))
        _compute_arriving_rows(
            Assignment([self.create_loading(splits)], curves), np.array(volumes), loads
        )
        return loads

    def extend_to(self, network: Network) -> Self:
        """Return a copy for `network`, whose appended edges default to the median capacity."""
        clone = copy.copy(self)
        old_curves = self.curves
        clone._set_network(network)
        added_capacity = network.edge_data.get("capacity", np.zeros(network.n_edges))[
            len(old_curves.capacity) :
        ]
        capacity = np.r_[
            old_curves.capacity,
            np.where(added_capacity > 0, added_capacity, np.median(old_curves.capacity)),
        ]
        clone.curves = self.queues.build_curves(network, capacity).replace(
            timeout=old_curves.timeout
        )
        return clone

    def select_demands(self, start: int, end: int) -> Ints:
        origins, destinations, _ = self.schedule.demands
        return np.flatnonzero((origins == start) & (destinations == end))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_lock": None, "_routes": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def _set_network(self, network: Network) -> None:
        self.network = network
        self._lock = threading.Lock()
        routes = self.create_static_routes()
        self._routes = routes
        self.static_splits = routes.splits.copy_compact()


@kernel
def _compute_offered_rows(loading: Loading, volumes: Matrix, ones: Floats, loads: Matrix) -> None:
    for row in range(len(volumes)):
        loading.select_volumes(volumes[row])
        loading.propagate_traffic(ones)
        copy_values(loading.loads, loads[row])


@kernel
def _compute_arriving_rows(assignment: Assignment, volumes: Matrix, loads: Matrix) -> None:
    for row in range(len(volumes)):
        assignment.set_volumes(volumes[row])
        assignment.compute_offered_loads()
        assignment.compute_loads()
        copy_values(assignment.arriving, loads[row])
