"""A round as packets, with queues and packets in flight carried over to the next round."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from graphs.jit import Floats, kernel
from graphs.jit.randomness import derive_key, derive_subkey
from graphs.jit.vectors import fill_array
from graphs.search.forest import Forest
from graphs.search.splits import Splits
from graphs.validation import TooLarge
from routing.adversaries.environment import Environment
from routing.adversaries.traffic import Traffic
from routing.load.instruments import LinkCounters, Noise, RoundOutcome, divide_or_nan
from routing.load.result import DemandResults, PacketCounts
from routing.packets import simulator as sim
from routing.packets.forwarding import (
    ForwardingTable,
    Partition,
    get_detached_ring,
    get_first_source_ring,
)
from routing.packets.latencies import LatencyStatistics
from routing.packets.rings import PacketRings
from routing.packets.simulator import set_failed_links, set_link_speeds
from routing.packets.sources import PacketSources
from routing.traffic.assignment import Assignment
from routing.traffic.link_costs import LinkCostModel
from routing.traffic.loading import Loading
from routing.traffic.model import Conditions

MAX_WARM_UP_HOPS = 200_000_000
REPLANNING_FACTOR = 4
"""The windows are planned again when the traffic has grown or shrunk by this factor."""
HOPS_PER_CALL = 2_000_000
"""The approximate number of packet hops simulated between two progress reports."""
TAIL_PROBABILITY = 0.99


class PacketEngine:
    """Like `FlowEngine`. A packet counts in the round in which it is delivered or discarded.

    `report_progress` receives each newly completed fraction of a round.
    """

    has_memory = True

    def __init__(
        self,
        assignment: Assignment,
        traffic: Traffic,
        rounds: int,
        report_progress: Callable[[float], None],
    ) -> None:
        assert traffic.packets is not None
        self.assignment = assignment
        self.network = traffic.network
        self.report_progress = report_progress
        self.round_duration = traffic.packets.round_duration
        self.key = derive_key(traffic.seed, "packets")
        self.demand_count = len(traffic.demands.origins)
        self.packet_counts = PacketCounts(*np.zeros((len(PacketCounts._fields), rounds), np.int64))
        self.links = np.zeros((self.network.n_edges + 1, sim.LINK_WORDS))
        self.links[-1, sim.BUSY_UNTIL] = np.inf
        self.model = traffic.model
        self.forest = Forest(self.network, self.model.group.roots)
        self.conditions: Conditions | None = None
        self.known_down = np.zeros(self.network.n_edges, bool)
        self.packet_volumes = traffic.model.queues.packet_volumes
        self.is_on_off = traffic.packets.sources == "on-off"
        # No packet can take longer than the run, however large a buffer is.
        self.max_deviation = min(
            8 * assignment.curves.compute_max_queueing_delay().max(), rounds * self.round_duration
        )

    def run_rounds(
        self, first_round: int, round_count: int, conditions: Conditions
    ) -> RoundOutcome:
        assert round_count == 1
        if first_round == 0:
            self._warm_up_paths(conditions)
        simulator = self.simulator
        in_flight_before = simulator.rings.count_packets()
        self._simulate_packets(self.round_duration, first_round, conditions, self.report_progress)

        sent = simulator.sources.sent_count
        dropped, cut_off, lost = simulator.undelivered_totals.tolist()
        delivered = simulator.delivered_count
        entered = sent + in_flight_before if first_round == 0 else sent
        row = entered, delivered, dropped, cut_off, lost, simulator.rings.count_packets()
        hop_count = self.links[:, sim.ACCEPTED_COUNT].sum()
        for series, count in zip(self.packet_counts, (*row, hop_count), strict=True):
            series[first_round] = count

        total = max(delivered + dropped + cut_off + lost, 1)
        latency = simulator.latency_sum / delivered if delivered else np.nan
        return RoundOutcome(latency, dropped / total, cut_off / total, lost / total)

    def measure_costs(self, marginal: bool, noise: Noise) -> Floats:
        curves = self.assignment.curves
        if not marginal:
            counters = self.measure_counters(noise)
            return counters.delays + curves.timeout * counters.dropped
        costs = np.empty(self.network.n_edges)
        loads = self._count_arrivals() * (curves.packet_volume / self.round_duration)
        curves.write_costs(noise.add_noise(loads), True, costs)
        return costs

    def measure_counters(self, noise: Noise) -> LinkCounters:
        curves = self.assignment.curves
        links = self.links[:-1]
        accepted = links[:, sim.ACCEPTED_COUNT]
        # A link that accepted no packet reports the delay of a probe at the end of the round.
        probe = self._get_backlogs() + curves.packet_volume / curves.capacity
        sojourn = np.where(accepted > 0, divide_or_nan(links[:, sim.SOJOURN_SUM], accepted), probe)
        return LinkCounters(
            delays=links[:, sim.PROPAGATION] + noise.add_noise(sojourn),
            utilisation=noise.add_noise(self.get_carried_loads() / curves.capacity),
            dropped=links[:, sim.REJECTED_COUNT] / np.maximum(self._count_arrivals(), 1),
        )

    def get_carried_loads(self) -> Floats:
        """Return each link's transmitted load: the accepted volume minus its backlog's growth."""
        capacity = self.assignment.curves.capacity
        growth = (self._get_backlogs() - self.initial_backlogs) * capacity
        return np.maximum(self.links[:-1, sim.ACCEPTED_VOLUME] - growth, 0) / self.round_duration

    def collect_demand_results(self, offered: Floats) -> DemandResults:
        latencies = self.simulator.latencies
        dropped, cut_off, lost = self.simulator.undelivered.reshape(3, -1).astype(float)
        total = latencies.get_counts() + dropped + lost + cut_off
        return DemandResults(
            mean_latency=latencies.compute_means(),
            dropped=divide_or_nan(dropped, total),
            cut_off=divide_or_nan(cut_off, total),
            lost=divide_or_nan(lost, total),
            p99_latency=latencies.compute_quantiles(TAIL_PROBABILITY),
            jitter=latencies.compute_standard_deviations(),
        )

    def _warm_up_paths(self, conditions: Conditions) -> None:
        """Fill the paths with packets, so that the first round is not biased to the short ones."""
        network = self.network
        parts = self.assignment.parts
        rings = PacketRings(get_detached_ring(network, network.n_nodes))
        first_source_ring = get_first_source_ring(network)
        propagation = compute_propagation(conditions.curves)
        self.links[:-1, sim.PROPAGATION] = propagation
        self.links[:-1, sim.INVERSE_CAPACITY] = 1 / conditions.curves.capacity
        least_latencies = np.zeros(self.demand_count)
        shortest_paths = self.model.create_loading(self._find_shortest_paths(network.delay))
        shortest_paths.write_mean_latencies(
            network.delay, np.ones(network.n_edges), least_latencies
        )
        self.simulator = sim.PacketSimulator(
            rings=rings,
            table=ForwardingTable(network, parts),
            sources=PacketSources(
                parts, rings, first_source_ring, self.packet_volumes, self.is_on_off, self.key
            ),
            partition=self._build_partition(rings),
            latencies=LatencyStatistics(least_latencies, self.max_deviation),
            links=self.links.ravel(),
            packet_volumes=self.packet_volumes,
            tournament=np.zeros(4 * (network.n_edges + 2 * network.n_nodes), np.int64),
            stale_leaves=np.zeros(network.n_edges + 1, np.int64),
            undelivered=np.zeros(3 * self.demand_count, np.int64),
            undelivered_totals=np.zeros(3, np.int64),
            full_ring=sim.NO_RING,
        )
        warm_up = max(find_longest_latency(part, propagation) for part in parts)
        warm_up = min(warm_up, MAX_WARM_UP_HOPS / (self.planned_hop_rate or 1.0))
        self._simulate_packets(warm_up, -1, conditions, lambda _: self.report_progress(0.0))
        self.simulator.latencies = LatencyStatistics(least_latencies, self.max_deviation)
        self.simulator.undelivered[:] = 0

    def _simulate_packets(
        self, duration: float, round_: int, conditions: Conditions, report: Callable[[float], None]
    ) -> None:
        simulator = self.simulator
        simulator.undelivered_totals[:] = 0
        simulator.delivered_count = 0
        simulator.latency_sum = 0.0
        self.links[:, sim.ACCEPTED_COUNT :] = 0
        if conditions is not self.conditions:
            self._apply_conditions(conditions)
        hop_rate = self._estimate_hop_rates().sum()
        rates = sorted([hop_rate, self.planned_hop_rate])
        if rates[1] > REPLANNING_FACTOR * rates[0]:
            simulator.partition = self._build_partition(simulator.rings)
        self.initial_backlogs = self._get_backlogs()
        simulator.table.update_splits()
        simulator.sources.update_rates()

        end_time = simulator.now + duration
        key = derive_subkey(self.key, round_)
        simulator.sources.start_interval(simulator.now, end_time, key)
        simulator.random_state = key
        epoch_hops = max(simulator.partition.epoch * self.planned_hop_rate, 1.0)
        max_epochs = math.ceil(HOPS_PER_CALL / epoch_hops)
        status = sim.PAUSED
        while status != sim.FINISHED:
            start_time = simulator.now
            status = simulator.advance_time(end_time, max_epochs)
            if status == sim.POOL_EXHAUSTED:
                simulator.rings.enlarge_pool()
            report((simulator.now - start_time) / duration if duration else 0.0)

    def _apply_conditions(self, conditions: Conditions) -> None:
        self.conditions = conditions
        simulator = self.simulator
        curves = conditions.curves
        links = self.links[:-1]
        set_failed_links(simulator, links, conditions.down)
        set_link_speeds(
            simulator, self.network, links, curves.capacity, compute_propagation(curves)
        )
        links[:, sim.BUFFER] = curves.buffer
        if (self._compute_lookaheads() != self.planned_lookaheads).any():
            simulator.partition = self._build_partition(simulator.rings)
        if not np.array_equal(conditions.known, self.known_down):
            self.known_down = conditions.known
            metric = np.where(conditions.known, np.inf, self.network.compute_routing_weights())
            tree_indices = np.searchsorted(self.model.group.roots, np.arange(self.network.n_nodes))
            simulator.table.reset_trees(self._find_shortest_paths(metric), tree_indices)

    def _find_shortest_paths(self, weights: Floats) -> Splits:
        """Return a shortest-path tree under `weights` for each destination."""
        trees = Splits(self.model.group.roots, self.network.n_nodes)
        self.forest.follow_all(np.array(weights), trees)
        return trees

    def _build_partition(self, rings: PacketRings) -> Partition:
        hop_rates = self._estimate_hop_rates()
        self.planned_hop_rate = hop_rates.sum()
        self.planned_lookaheads = self._compute_lookaheads()
        return Partition(self.network, self.planned_lookaheads, hop_rates, rings.get_lengths())

    def _compute_lookaheads(self) -> Floats:
        """Return the minimum time in which a packet can cross each link."""
        links = self.links[:-1]
        return (
            links[:, sim.PROPAGATION] + self.packet_volumes.min() * links[:, sim.INVERSE_CAPACITY]
        )

    def _estimate_hop_rates(self) -> Floats:
        """Return each edge's expected packet rate.

        Traffic with no path is spread over the edges, because its packets are generated too.
        """
        assignment = self.assignment
        cut_off = assignment.cut_off * assignment.volume / self.network.n_edges
        return (assignment.arriving + cut_off) / self.packet_volumes.mean()

    def _count_arrivals(self) -> Floats:
        return self.links[:-1, sim.ACCEPTED_COUNT] + self.links[:-1, sim.REJECTED_COUNT]

    def _get_backlogs(self) -> Floats:
        """Return the time for which each link will stay busy; 0 if it is down."""
        backlogs = self.links[:-1, sim.BUSY_UNTIL] - self.simulator.now
        return np.where(backlogs < np.inf, np.maximum(backlogs, 0), 0)


def compute_propagation(curves: LinkCostModel) -> Floats:
    return curves.delay * curves.slowdown + curves.extra


@kernel
def find_longest_latency(loading: Loading, latencies: Floats) -> float:
    """Return the maximum sum of `latencies` along a path that a demand of `loading` uses."""
    splits = loading.splits
    node_latency = loading.other
    longest = 0.0
    for k in range(len(splits.roots)):
        fill_array(node_latency, 0.0)
        for arc in range(splits.start[k], splits.stop[k]):
            if splits.share[arc] > 0:
                latency = node_latency[splits.head[arc]] + latencies[splits.edge[arc]]
                node_latency[splits.tail[arc]] = max(node_latency[splits.tail[arc]], latency)
        for demand in range(loading.first[k], loading.first[k + 1]):
            if loading.volumes[demand] > 0:
                longest = max(longest, node_latency[loading.origins[demand]])
    return longest


MAX_PACKET_HOPS = 20_000_000_000
MAX_PACKETS_PER_DEMAND = 4_000_000_000
"""A histogram's counters have 32 bits."""
MAX_PACKETS_IN_FLIGHT = 50_000_000
MAX_DEMANDS = 300_000
MAX_TABLE_ENTRIES = 50_000_000
"""The maximum product of the destination count and the node count."""


def check_packet_run_size(environment: Environment, rounds: int) -> None:
    """Raise `TooLarge`, with a remedy, if a count estimated from static routing is too high."""
    traffic = environment.require_traffic()
    if traffic.packets is None:
        return
    model = traffic.model
    demand_count = len(traffic.demands.origins)
    entry_count = len(model.group.roots) * traffic.network.n_nodes
    _check_count(demand_count, "demands", MAX_DEMANDS, "give fewer demands")
    _check_count(entry_count, "forwarding entries", MAX_TABLE_ENTRIES, "give fewer destinations")

    schedule = model.schedule
    volumes = schedule.volumes[:rounds].mean(axis=0) if schedule.rounds else schedule.volumes[0]
    if not volumes.any():
        return
    surges = np.ones(rounds)
    for change in environment.changes:
        if change.surge is not None:
            surges[change.start : change.end] *= np.average(change.surge, weights=volumes)
    curves = model.curves
    loads = model.compute_offered_loads(volumes[None], model.static_splits)[0]
    packet_rate = volumes.sum() / curves.packet_volume
    duration = traffic.packets.round_duration * surges.sum()

    peak_loads = loads * surges.max()
    residence = curves.delay + np.where(peak_loads > curves.capacity, curves.buffer, 0)
    queued = np.minimum(peak_loads, curves.capacity) @ residence / curves.packet_volume
    propagating = loads @ curves.delay / curves.packet_volume
    in_flight = min(queued, propagating + packet_rate * duration)
    remedy = "raise packet_size" if propagating >= in_flight / 2 else "reduce buffer"
    _check_count(in_flight, "packets in flight", MAX_PACKETS_IN_FLIGHT, remedy)

    if 0 < packet_rate * duration < 1:
        raise ValueError(
            f"the run would send {packet_rate * duration:.2g} packets on average; "
            "raise round_duration or rounds, or reduce packet_size"
        )
    hop_count = max(loads.sum() / curves.packet_volume, packet_rate) * duration
    busiest_demand = volumes.max() / curves.packet_volume * duration
    excess = max(hop_count / MAX_PACKET_HOPS, busiest_demand / MAX_PACKETS_PER_DEMAND)
    if excess <= 1:
        return
    max_duration = float(f"{0.95 * traffic.packets.round_duration / excess:.2g}")
    remedy = f"reduce round_duration to {max_duration:.12g}{model.queues.time_unit}"
    if rounds > excess:
        remedy += f" or rounds to {int(rounds / excess)}"
    remedy += ", raise packet_size"
    _check_count(hop_count, "packet-hops", MAX_PACKET_HOPS, remedy)
    _check_count(busiest_demand, "packets of one demand", MAX_PACKETS_PER_DEMAND, remedy)


def _check_count(count: float, description: str, limit: int, remedy: str) -> None:
    if count > limit:
        raise TooLarge(
            f"the packet engine would have about {float(f'{count:.3g}'):,.0f} {description}, "
            f'past the limit of {limit:,}; {remedy}, or use engine="flow"'
        )
