"""The interface between the round loop and a routing of all demands."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from graphs.jit import Flags, Floats, Ints
from graphs.network import Network
from graphs.search.splits import Splits
from routing.concurrency import partition_work
from routing.load.instruments import Instruments
from routing.traffic.assignment import Assignment
from routing.traffic.loading import Group, Loading
from routing.traffic.model import Conditions, TrafficModel


@dataclass(frozen=True)
class Setting:
    model: TrafficModel
    share: float
    """The fraction of each demand that the policy routes."""
    rounds: int
    seed: int
    lag: int = 0
    check_cancelled: Callable[[], None] = lambda: None
    """Raises if the run is cancelled. Long computations call it periodically."""
    timeout: float | None = None
    """The charge for traffic that is not delivered, if the user gave one."""
    utilisation_limit: float = 1.0


class NetworkRouting:
    """A routing of all demands, divided into `parts` that threads may route concurrently."""

    parts: list[Loading]
    learns: ClassVar[bool] = True
    """If not, a round with the same demands and conditions as the last has the same result."""
    is_by_demand: ClassVar[bool] = False
    """Whether each demand has its own route, as opposed to each destination."""

    def __init__(self, setting: Setting) -> None:
        self.setting = setting
        self.network = setting.model.network
        self.down: Flags = np.zeros(self.network.n_edges, bool)
        self.metric = self.network.weights(self.network.default_metric)
        self.settings: dict[str, Any] = {}

    def prepare_round(self, conditions: Conditions, assignment: Assignment) -> None:
        """Prepare a round's routing. Only an oracle may read more than `conditions.known`."""
        self.down = conditions.known

    def write_splits(self, part: int) -> None:
        """Write the split ratios of `parts[part]`."""

    def take_measurement(self, instruments: Instruments) -> Any:
        """Return the input of `learn_measurement`, `lag` rounds later: by default link costs."""
        return instruments.measure_costs()

    def learn_measurement(self, measurement: Any, assignment: Assignment, /) -> None:
        """Learn from a `measurement` that `take_measurement` returned."""

    def _list_destinations(self) -> list[Ints]:
        return partition_work(self.setting.model.group.roots, self.network.n_edges)

    def _create_loading(self, all_splits: Sequence[Splits]) -> None:
        origins, destinations, _ = self.setting.model.schedule.demands
        self.parts = []
        for splits in all_splits:
            group = Group.from_demands(
                np.flatnonzero(np.isin(destinations, splits.roots)), origins, destinations
            )
            self.parts.append(Loading(self.network, group, splits, self.setting.share))

    def _mask_weights(self, weights: Floats) -> Floats:
        return np.where(self.down, np.inf, weights)


class EvenSplit(NetworkRouting):
    """The static baseline: ECMP on the network's metric."""

    learns = False

    def __init__(self, setting: Setting, metric: Any = None) -> None:
        super().__init__(setting)
        network: Network = self.network
        if metric is not None:
            self.metric = network.compute_routing_weights(metric)
        metric_name = metric if isinstance(metric, str) else "given"
        self.settings = {"metric": network.default_metric if metric is None else metric_name}
        self.routes = setting.model.create_static_routes(self.metric)
        self.parts = [setting.model.create_loading(self.routes.splits, setting.share)]

    def prepare_round(self, conditions: Conditions, assignment: Assignment) -> None:
        if not np.array_equal(self.down, conditions.known):
            self.routes.avoid_edges(np.flatnonzero(conditions.known))
        self.down = conditions.known
