"""The demands that a network carries in each round, and the link capacities that they need."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from graphs.attributes.measures import describe_drained_edges
from graphs.attributes.pairing import rank_names
from graphs.attributes.units import DATA_RATE
from graphs.demands import Demands
from graphs.jit import Floats, Matrix
from graphs.network import Network
from graphs.validation import validate_float
from routing.losses import MAX_LOSS
from routing.traffic.link_costs import is_road_network

MAX_SITES = 200


class Schedule:
    """A series of matrices, or one matrix that is steady or is the peak of a daily cycle.

    Attributes:
        volumes: a row for each round of a series; else the mean, cosine and sine coefficients.
        rounds: the length of a series, or None.
    """

    def __init__(self, network: Network, given: Any, day: float, swing: float) -> None:
        self.day = validate_float("day", day)
        self.swing = validate_float("swing", swing, zero=True, most=1)
        self.invented = given is None and network.demands is None
        self.notes = describe_drained_edges(network.drained)
        demands = self._find_demands(network, given)
        has_distinct_ends = demands.origins != demands.destinations
        if not has_distinct_ends.any():
            raise ValueError("there are no demands between two different nodes")
        self.notes += demands.notes
        if not has_distinct_ends.all():
            origins, destinations, volumes = (array[..., has_distinct_ends] for array in demands)
            demands = demands.replace(origins=origins, destinations=destinations, volumes=volumes)
        self.demands = demands
        self.rounds = None
        self.volumes = demands.volumes
        if demands.volumes.ndim == 2:
            self.rounds = len(demands.volumes)
            self.notes.append("demands are replayed, a matrix for each round")
        else:
            self.volumes = self._build_daily_cycle(network)
        self.volumes = np.ascontiguousarray(self.volumes)

    @property
    def is_steady(self) -> bool:
        return self.rounds is None and not self.swing

    def compute_phases(self, start: int, count: int) -> Matrix:
        """Return the coefficient of each row of `volumes`, for `count` rounds from `start`."""
        angles = 2 * math.pi * (np.arange(start, start + count) % self.day) / self.day
        return np.column_stack([np.ones(count), np.cos(angles), np.sin(angles)])

    def get_volumes(self, round_: int) -> Floats:
        if self.rounds or self.is_steady:
            return self.volumes[round_ if self.rounds else 0]
        return np.maximum((self.compute_phases(round_, 1).T * self.volumes).sum(axis=0), 0)

    def _find_demands(self, network: Network, source: Any) -> Demands:
        if source is not None:
            from graphs.io.loading import load_demands

            return load_demands(source, network)
        if network.demands is None:
            return self._build_gravity_demands(network)
        origins, destinations, volumes = demands = network.demands
        forward_keys = origins * network.n_nodes + destinations
        reverse_keys = destinations * network.n_nodes + origins
        if network.directed or np.isin(forward_keys, reverse_keys).any():
            return demands
        self.notes.append("each demand is listed one way only, so it is taken to flow both ways")
        return demands.replace(
            origins=np.r_[origins, destinations],
            destinations=np.r_[destinations, origins],
            volumes=np.tile(volumes, 2),
        )

    def _build_gravity_demands(self, network: Network) -> Demands:
        degree = np.bincount(np.r_[network.tails, network.heads], minlength=network.n_nodes)
        site_count = min(network.n_nodes, MAX_SITES, max(20_000_000 // network.n_edges, 10))
        nodes_by_name = np.argsort(rank_names(network.nodes))
        sample = np.random.default_rng(0).permutation(network.n_nodes)[:site_count]
        sites = np.sort(nodes_by_name[sample])
        origins = np.repeat(sites, site_count)
        destinations = np.tile(sites, site_count)
        site_description = (
            "all nodes" if site_count == network.n_nodes else f"{site_count} random nodes"
        )
        self.notes.append(
            f"demands are invented: a gravity model by degree, among {site_description}"
        )
        return Demands(origins, destinations, 1.0 * degree[origins] * degree[destinations])

    def _build_daily_cycle(self, network: Network) -> Matrix:
        """Return the daily cycle's coefficients. Each demand peaks at its origin's local noon."""
        (origins, _, peaks), swing = self.demands, self.swing
        if not swing:
            return np.array([peaks, 0 * peaks, 0 * peaks])
        longitude = network.node_data.get("lon", np.zeros(network.n_nodes))[origins]
        has_longitude = ~np.isnan(longitude)
        phase = np.radians(
            np.where(
                has_longitude,
                longitude - np.median(longitude[has_longitude]) if has_longitude.any() else 0,
                0,
            )
        )
        self.notes.append(
            f"demands peak once in {self.day:g} rounds and fall by {swing:.0%} at night"
        )
        return peaks * np.array(
            [0 * phase + 1 - swing / 2, -swing / 2 * np.cos(phase), swing / 2 * np.sin(phase)]
        )


DEFAULT_LOAD = 0.85
INVENTED_MEDIAN_MBPS = 10_000.0


class Provisioning(NamedTuple):
    capacity: Floats
    demand_scale: float
    """The factor on every demand."""
    mbps_per_unit: float
    """The rate, in Mbit/s, of one unit of capacity or demand."""
    notes: list[str]


def provision_links(
    network: Network, schedule: Schedule, peak_loads: Floats, load: float | None
) -> Provisioning:
    """Determine the link capacities and the demand scale.

    `peak_loads` holds each edge's maximum load under static routing.
    """
    target = DEFAULT_LOAD if load is None else validate_float("load", load)
    capacity = network.fill_capacities()
    if capacity is None:
        network.check_capacity_was_read()
        return _invent_capacities(network, schedule, peak_loads, target)

    notes = []
    if missing_count := np.isnan(network.edge_data["capacity"]).sum():
        notes.append(f"{missing_count:,} edges with no capacity get the median")
    capacity = np.minimum(capacity, MAX_LOSS)
    unit = network.units.get("capacity", "")
    if not unit and not is_road_network(network):
        notes.append("capacities name no unit, so are taken in Mbit/s")
    peak_utilisation = (peak_loads / capacity).max()
    demand_scale = 1.0
    if (load or schedule.invented) and peak_utilisation > 0:
        demand_scale = target / peak_utilisation
        notes.append(f"demands are scaled so that the busiest link peaks at {target:.0%}")
    else:
        notes.append(
            "with nothing down, under static routing the busiest link peaks at "
            f"{peak_utilisation:.0%} of its capacity (load= rescales that)"
        )
    return Provisioning(capacity, demand_scale, DATA_RATE.get_size(unit), notes)


def _invent_capacities(
    network: Network, schedule: Schedule, peak_loads: Floats, target: float
) -> Provisioning:
    if network.twins is not None:
        reverse_loads = np.where(network.twins >= 0, peak_loads[network.twins], 0)
        peak_loads = np.maximum(peak_loads, reverse_loads)
    median_load = np.median(peak_loads[peak_loads > 0]) if peak_loads.any() else 1.0
    capacity = np.maximum(peak_loads, median_load) / target
    note = (
        "capacities are invented: each link's peak traffic, "
        f"or the median peak if that is more, fills {target:.0%} of it"
    )
    if is_road_network(network):
        return Provisioning(capacity, 1.0, 1.0, [note])
    unit = network.units.get("capacity") or schedule.demands.unit
    if unit and not schedule.invented:
        return Provisioning(capacity, 1.0, DATA_RATE.get_size(unit), [note])
    note += f", and the median link has {INVENTED_MEDIAN_MBPS / 1e3:g} Gbit/s"
    scale = INVENTED_MEDIAN_MBPS / float(np.median(capacity))
    if schedule.invented:
        return Provisioning(capacity * scale, scale, 1.0, [note])
    note += f", as the demands name no unit; a demand of 1 is then {scale:.3g} Mbit/s"
    return Provisioning(capacity, 1.0, scale, [note])
