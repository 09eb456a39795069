"""The event loop: one event for each packet and hop, in exact order on every link."""

from __future__ import annotations

import numpy as np

from graphs.jit import Flags, Floats, Ints, Struct, kernel, wide
from graphs.jit.vectors import as_bits, from_bits
from graphs.network import Network
from routing.packets import simulator as sim
from routing.packets.forwarding import (
    CHAINED,
    ForwardingTable,
    Partition,
    advance_random,
    choose_next_hop,
    get_detached_ring,
)
from routing.packets.latencies import LatencyStatistics, record_latency
from routing.packets.rings import (
    ARRIVAL,
    DEMAND_BITS,
    HEAD,
    MASK,
    NEVER,
    ROUTE_BITS,
    SENT,
    SIZE_SHIFT,
    STATE_WORDS,
    TAG,
    TAIL,
    PacketRings,
    get_demand,
    get_route,
    get_word,
    locate_packet,
    peek_arrival,
    write_packet,
)
from routing.packets.sources import PacketSources

BUSY_UNTIL, BUFFER, INVERSE_CAPACITY, PROPAGATION = range(4)
ACCEPTED_COUNT, ACCEPTED_VOLUME, SOJOURN_SUM, REJECTED_COUNT = range(4, 8)
LINK_WORDS = 8
"""A link's state and its counters fill one cache line. One that is down is busy for ever."""

DROPPED, CUT_OFF, LOST = range(3)
"""The rows of `undelivered`."""

FINISHED, PAUSED, POOL_EXHAUSTED = range(3)
"""What `advance_time` returns."""
NO_RING = -1


class PacketSimulator(Struct):
    """A FIFO link needs no event for a departure: its time is known when the packet arrives.

    The packet then joins the link's ring, which FIFO order keeps sorted. So the next event of a
    cluster is the earliest head among its streams, which a tournament tree finds.
    """

    rings: PacketRings
    table: ForwardingTable
    sources: PacketSources
    partition: Partition
    latencies: LatencyStatistics
    links: Floats
    packet_volumes: Floats  # by size index
    tournament: Ints  # the bits of an arrival time, with the stream's leaf in the lowest ones
    stale_leaves: Ints  # scratch
    random_state: int
    now: float
    full_ring: int  # one that must grow before the next event, or NO_RING
    undelivered: Ints  # by cause and demand
    undelivered_totals: Ints  # by cause
    delivered_count: int
    latency_sum: float

    @kernel
    def advance_time(self, end_time: float, max_epochs: int) -> int:
        """Run towards `end_time`. Whatever it returns, another call continues correctly."""
        partition = self.partition
        for _ in range(max_epochs):
            epoch_end = min(self.now + partition.epoch, end_time)
            if not self.sources.generate_packets(epoch_end):
                return POOL_EXHAUSTED
            while self.now < epoch_end:
                window_end = min(self.now + partition.window, epoch_end)
                for cluster in range(len(partition.leaf_counts)):
                    if not self._run_cluster(cluster, window_end):
                        return POOL_EXHAUSTED
                self.now = window_end
            # Nothing can happen to a packet on its last link before `end_time`.
            for ring in range(1, self.table.no_path_ring + 2, 2):
                self._deliver_packets(ring, end_time)
            if epoch_end == end_time:
                return FINISHED
        return PAUSED

    @kernel(inline=True)
    def _run_cluster(self, cluster: int, window_end: float) -> bool:
        """False if the pool is exhausted."""
        while self.full_ring == NO_RING or self.rings.reserve_slots(self.full_ring, 1):
            self._build_tournament(cluster)
            self.full_ring = self._forward_packets(cluster, window_end)
            if self.full_ring == NO_RING:
                return True
        return False

    @kernel(inline=True)
    def _build_tournament(self, cluster: int) -> None:
        tournament = self.tournament
        pool = self.rings.pool
        state = self.rings.state
        stream_rings = self.partition.stream_rings
        first_stream = get_word(self.partition.indptr, cluster)
        leaf_count = get_word(self.partition.leaf_counts, cluster)
        # A tree is stored from index 1, with the children of node i at 2i and 2i + 1.
        for position in range(2 * leaf_count - 1, leaf_count - 1, -1):
            leaf = position - leaf_count
            arrival = peek_arrival(pool, state, get_word(stream_rings, first_stream + leaf))
            tournament[wide(position)] = arrival & -leaf_count | leaf
        for parent in range(leaf_count - 1, 0, -1):
            left = get_word(tournament, 2 * parent)
            tournament[wide(parent)] = min(left, get_word(tournament, 2 * parent + 1))

    @kernel(inline=True)
    def _forward_packets(self, cluster: int, window_end: float) -> int:
        """Handle the cluster's arrivals before `window_end`. It stops at a ring that it fills.

        A packet that enters an empty ring of this cluster makes that ring's leaf stale. Such leaves
        are refreshed together, once the earliest of them is due, which saves a branch a packet.
        """
        pool = self.rings.pool
        state = self.rings.state
        links = self.links
        tournament = self.tournament
        stale_leaves = self.stale_leaves
        entries = self.table.entries
        route_count = self.table.route_count
        packet_volumes = self.packet_volumes
        first_stream = self.partition.indptr[cluster]
        stream_rings = self.partition.stream_rings[first_stream:]
        stream_nodes = self.partition.stream_nodes[first_stream:]
        internal_leaves = self.partition.internal_leaves
        leaf_count = self.partition.leaf_counts[cluster]
        has_internal_links = self.partition.has_internal_links[cluster]
        end_key = as_bits(window_end) & -leaf_count
        random_state = self.random_state
        full_ring = NO_RING
        stale_count = 0
        valid_until = end_key
        winner = tournament[1]
        while True:
            if winner >= valid_until:
                if stale_count == 0:
                    break
                for index in range(stale_count):
                    leaf = get_word(stale_leaves, index)
                    arrival_bits = peek_arrival(pool, state, get_word(stream_rings, leaf))
                    winner = _update_leaf(tournament, leaf_count, leaf, arrival_bits)
                stale_count = 0
                valid_until = end_key
                continue

            leaf = winner & (leaf_count - 1)
            in_ring = get_word(stream_rings, leaf)
            head = get_word(state, STATE_WORDS * in_ring + HEAD)
            offset = locate_packet(state, in_ring, head)
            now = from_bits(get_word(pool, offset + ARRIVAL))
            sent = get_word(pool, offset + SENT)
            tag = get_word(pool, offset + TAG)
            state[wide(STATE_WORDS * in_ring + HEAD)] = head + 1
            winner = _update_leaf(tournament, leaf_count, leaf, peek_arrival(pool, state, in_ring))

            random_state = advance_random(random_state)
            entry = get_word(stream_nodes, leaf) * route_count + get_route(tag)
            out_ring = choose_next_hop(entries, entry, random_state)
            while out_ring & CHAINED:
                random_state = advance_random(random_state)
                out_ring = choose_next_hop(entries, out_ring ^ CHAINED, random_state)

            link = LINK_WORDS * (out_ring >> 1)
            service_start = max(now, links[wide(link + BUSY_UNTIL)])
            if service_start - now > links[wide(link + BUFFER)]:
                self._reject_packet(out_ring, tag)
                continue
            volume = packet_volumes[wide(tag >> SIZE_SHIFT)]
            departure = service_start + volume * links[wide(link + INVERSE_CAPACITY)]
            links[wide(link + BUSY_UNTIL)] = departure
            links[wide(link + ACCEPTED_COUNT)] += 1
            links[wide(link + ACCEPTED_VOLUME)] += volume
            links[wide(link + SOJOURN_SUM)] += departure - now

            arrival = departure + links[wide(link + PROPAGATION)]
            row = STATE_WORDS * out_ring
            tail = get_word(state, row + TAIL)
            length = tail - get_word(state, row + HEAD)
            write_packet(pool, locate_packet(state, out_ring, tail), arrival, sent, tag)
            state[wide(row + TAIL)] = tail + 1
            if has_internal_links:
                out_leaf = get_word(internal_leaves, out_ring)
                fresh_mask = (out_leaf | -length) >> 63  # all ones unless its leaf is now stale
                stale_leaves[wide(stale_count)] = out_leaf
                stale_count += 1 + fresh_mask
                valid_until = min(valid_until, as_bits(arrival) | fresh_mask & NEVER)
            if length == get_word(state, row + MASK):
                full_ring = out_ring
                break
        self.random_state = random_state
        return full_ring

    @kernel(inline=True)
    def _reject_packet(self, ring: int, tag: int) -> None:
        link = self.links[LINK_WORDS * (ring >> 1) :]
        link[REJECTED_COUNT] += 1
        cause = DROPPED
        if link[BUSY_UNTIL] == np.inf:
            cause = CUT_OFF if ring == self.table.no_path_ring else LOST
        self.undelivered_totals[cause] += 1
        self.undelivered[wide(cause * (len(self.undelivered) // 3) + get_demand(tag))] += 1

    @kernel(inline=True)
    def _deliver_packets(self, ring: int, end_time: float) -> None:
        pool = self.rings.pool
        state = self.rings.state
        records = self.latencies.records
        histograms = self.latencies.histograms
        min_unit = self.latencies.min_unit
        row = STATE_WORDS * ring
        first_head = head = state[row + HEAD]
        tail = state[row + TAIL]
        latency_sum = 0.0
        while head < tail:
            offset = locate_packet(state, ring, head)
            arrival = from_bits(get_word(pool, offset + ARRIVAL))
            if arrival >= end_time:
                break
            latency = arrival - from_bits(get_word(pool, offset + SENT))
            demand = get_demand(get_word(pool, offset + TAG))
            record_latency(records, histograms, min_unit, demand, latency)
            latency_sum += latency
            head += 1
        self.delivered_count += head - first_head
        self.latency_sum += latency_sum
        if head == tail:  # start again at the front, which is still in the cache
            head = 0
            state[row + TAIL] = 0
        state[row + HEAD] = head


@kernel(inline=True)
def _update_leaf(tournament: Ints, leaf_count: int, leaf: int, arrival: int) -> int:
    """Give a leaf the bits of a new arrival time, and return the tournament's winner."""
    key = arrival & -leaf_count | leaf
    position = leaf_count + leaf
    while position > 1:
        tournament[wide(position)] = key
        key = min(key, get_word(tournament, position ^ 1))
        position >>= 1
    return key


def set_failed_links(simulator: sim.PacketSimulator, links: Floats, is_down: Flags) -> None:
    """A link that fails loses its packets, and one that is repaired starts idle."""
    was_down = links[:, sim.BUSY_UNTIL] == np.inf
    lost_counts = simulator.undelivered.reshape(3, -1)[sim.LOST]
    for edge in np.flatnonzero(is_down & ~was_down).tolist():
        for ring in (2 * edge, 2 * edge + 1):
            tags = simulator.rings.pop_all(ring)[:, TAG]
            np.add.at(lost_counts, tags >> ROUTE_BITS & (2**DEMAND_BITS - 1), 1)
            simulator.undelivered_totals[sim.LOST] += len(tags)
    links[is_down, sim.BUSY_UNTIL] = np.inf
    links[was_down & ~is_down, sim.BUSY_UNTIL] = simulator.now


def set_link_speeds(
    simulator: sim.PacketSimulator,
    network: Network,
    links: Floats,
    capacity: Floats,
    propagation: Floats,
) -> None:
    """Queued packets take the new `capacity` and `propagation`; those on the wire keep their times.

    Where the delay falls, later packets will overtake the latter, so they leave the link's ring.
    """
    now = simulator.now
    old_propagation = links[:, sim.PROPAGATION]
    stretches = 1 / capacity / links[:, sim.INVERSE_CAPACITY]
    has_changed = (propagation != old_propagation) | (stretches != 1)
    for edge in np.flatnonzero(has_changed & (links[:, sim.BUSY_UNTIL] < np.inf)).tolist():
        backlog = max(links[edge, sim.BUSY_UNTIL] - now, 0.0)
        links[edge, sim.BUSY_UNTIL] = now + stretches[edge] * backlog
        transit_ring = get_detached_ring(network, network.heads[edge])
        delivery_ring = simulator.table.no_path_ring + 1
        for ring, detached_ring in ((2 * edge, transit_ring), (2 * edge + 1, delivery_ring)):
            packets = simulator.rings.pop_all(ring)
            arrivals = packets.view(float)[:, ARRIVAL]
            waits = arrivals - old_propagation[edge] - now
            is_queued = waits > 0
            arrivals[is_queued] = now + stretches[edge] * waits[is_queued] + propagation[edge]
            if propagation[edge] < old_propagation[edge]:
                _merge_packets(simulator, detached_ring, packets[~is_queued])
                packets = packets[is_queued]
            _merge_packets(simulator, ring, packets)
    links[:, sim.PROPAGATION] = propagation
    links[:, sim.INVERSE_CAPACITY] = 1 / capacity


def _merge_packets(simulator: sim.PacketSimulator, ring: int, packets: Ints) -> None:
    merged = np.concatenate([simulator.rings.pop_all(ring), packets])
    simulator.rings.push_all(ring, merged[np.argsort(merged[:, ARRIVAL], kind="stable")])
