"""Poisson and on-off packet sources, merged into one stream for each node."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphs.jit import Flags, Floats, Ints, Struct, kernel, signed, wide
from graphs.jit.randomness import derive_subkey
from graphs.jit.vectors import as_bits, from_bits, log
from routing.packets.forwarding import advance_random
from routing.packets.rings import (
    SIZE_SHIFT,
    STATE_WORDS,
    TAIL,
    PacketRings,
    locate_packet,
    make_tag,
    write_packet,
)
from routing.traffic.loading import Loading

BATCH_SIZE = 64
PEAK_TO_MEAN = 4
"""An on-off source is on for one part in this many of the time."""
MEAN_BURST_PACKETS = 32
_STOP_THRESHOLD = 2**32 // MEAN_BURST_PACKETS
_START_THRESHOLD = _STOP_THRESHOLD // (PEAK_TO_MEAN - 1)
_LOW_HALF = 2**32 - 1


@kernel(inline=True)
def _get_high_half(bits: int) -> int:
    return signed(wide(bits) >> wide(32))


@kernel(inline=True, fuse=True)
def _draw_exponential(half_word: int) -> float:
    """With mean 1, from 32 random bits."""
    # The bits become the mantissa of a number from 1 to 2, as a conversion would not vectorise.
    return -log(from_bits(half_word << 20 | as_bits(1.0)) - (1 - 2.0**-33))


class PacketSources(Struct):
    """A source is one demand's traffic in one of the `parts`. They are sorted by their origin.

    A node draws the times of one Poisson process, and gives each to a source by Walker's alias
    method. On-off sources are drawn at their peak rate, and discard what comes while they are off.
    """

    parts: tuple[Loading, ...]
    rings: PacketRings
    first_ring: int  # node v's packets wait in this ring plus v
    packet_volume: float
    size_count: int
    is_on_off: bool
    indptr: Ints  # by node
    order: Ints  # the sorted index of each of the parts' demands
    # By source:
    tags: Ints
    rates: Floats
    thresholds: Ints
    aliases: Ints
    is_on: Flags
    worklist: Ints  # scratch
    # By node:
    mean_gaps: Floats
    last_times: Floats
    draw_counts: Ints
    key: int
    end_time: float
    sent_count: int
    random_words: Ints  # scratch for a batch, as is the next
    gaps: Floats

    def __init__(
        self,
        parts: Sequence[Loading],
        rings: PacketRings,
        first_ring: int,
        packet_volumes: Floats,
        is_on_off: bool,
        key: int,
    ) -> None:
        super().__init__(parts=parts, rings=rings, first_ring=first_ring, is_on_off=is_on_off)
        self.packet_volume = packet_volumes.mean()
        self.size_count = len(packet_volumes)
        node_count = len(parts[0].flow)
        origins = np.concatenate([part.origins for part in parts])
        by_origin = np.argsort(origins, kind="stable")
        self.order = np.argsort(by_origin)
        self.indptr = np.r_[0, np.bincount(origins, minlength=node_count).cumsum()]
        self.tags, self.thresholds, self.aliases, self.worklist = np.zeros((4, len(origins)), int)
        self.rates = np.zeros(len(origins))
        self.is_on = np.random.default_rng(abs(key)).random(len(origins)) < 1 / PEAK_TO_MEAN
        self.mean_gaps, self.last_times = np.zeros((2, node_count))
        self.draw_counts = np.zeros(node_count, int)
        self.random_words = np.zeros(BATCH_SIZE, int)
        self.gaps = np.zeros(BATCH_SIZE)

    def start_interval(self, start_time: float, end_time: float, key: int) -> None:
        """Poisson processes are memoryless, so each interval has its own random numbers."""
        self.last_times[:] = start_time
        self.draw_counts[:] = 0
        self.end_time = end_time
        self.key = key
        self.sent_count = 0

    @kernel
    def update_rates(self) -> None:
        """Take the parts' current volumes."""
        route = 0
        position = 0
        for part_index in range(len(self.parts)):
            part = self.parts[part_index]
            for k in range(len(part.splits.roots)):
                for demand in range(part.first[k], part.first[k + 1]):
                    source = self.order[position]
                    self.tags[source] = make_tag(route, part.demands[demand])
                    self.rates[source] = part.volumes[demand] / self.packet_volume
                    position += 1
                route += 1
        for node in range(len(self.mean_gaps)):
            rate = self._build_alias_table(self.indptr[node], self.indptr[node + 1])
            self.mean_gaps[node] = 1 / (rate * PEAK_TO_MEAN if self.is_on_off else rate)

    @kernel(inline=True)
    def _build_alias_table(self, start: int, stop: int) -> float:
        """Vose's method, which overwrites these sources' `rates`. Returns their total."""
        weights = self.rates
        total = 0.0
        for source in range(start, stop):
            total += weights[source]
        # The light sources are stacked from the start of the worklist, the heavy from its end.
        light_end = start
        heavy_start = stop
        for source in range(start, stop):
            weights[source] *= (stop - start) / total
            self.thresholds[source] = 2**32
            self.aliases[source] = source
            if weights[source] < 1:
                self.worklist[light_end] = source
                light_end += 1
            else:
                heavy_start -= 1
                self.worklist[heavy_start] = source
        while light_end > start and heavy_start < stop:
            light_end -= 1
            light = self.worklist[light_end]
            heavy = self.worklist[heavy_start]
            self.thresholds[light] = int(weights[light] * 2.0**32)
            self.aliases[light] = heavy
            weights[heavy] -= 1 - weights[light]
            if weights[heavy] < 1:
                heavy_start += 1
                self.worklist[light_end] = heavy
                light_end += 1
        return total

    @kernel(shared=True)
    def generate_packets(self, until: float) -> bool:
        """Fill each node's ring at least as far as `until`. False if the pool is exhausted."""
        for node in range(len(self.mean_gaps)):
            while self.last_times[node] < until and self.mean_gaps[node] < np.inf:
                if not self.rings.reserve_slots(self.first_ring + node, BATCH_SIZE):
                    return False
                self._generate_batch(node)
        return True

    @kernel(inline=True)
    def _generate_batch(self, node: int) -> None:
        key = derive_subkey(derive_subkey(self.key, node), self.draw_counts[node])
        self.draw_counts[node] += 1
        mean_gap = self.mean_gaps[node]
        random_words = self.random_words
        gaps = self.gaps
        for draw in range(BATCH_SIZE):
            random_words[draw] = derive_subkey(key, draw)
        for draw in range(BATCH_SIZE):
            gaps[draw] = mean_gap * _draw_exponential(random_words[draw] & _LOW_HALF)

        pool = self.rings.pool
        state = self.rings.state
        tags = self.tags
        thresholds = self.thresholds
        aliases = self.aliases
        is_on = self.is_on
        is_on_off = self.is_on_off
        size_count = self.size_count
        end_time = self.end_time
        ring = self.first_ring + node
        first_source = self.indptr[node]
        source_count = self.indptr[node + 1] - first_source
        first_tail = tail = state[STATE_WORDS * ring + TAIL]
        time = self.last_times[node]
        for draw in range(BATCH_SIZE):
            bits = random_words[draw]
            time += gaps[draw]
            if time >= end_time:
                break
            # Scaling 32 random bits by a count leaves an index, and a remainder that is uniform.
            scaled = _get_high_half(bits) * source_count
            source = first_source + (scaled >> 32)
            alias = aliases[wide(source)]
            # No branch, as it would be unpredictable.
            source += (alias - source) & (thresholds[wide(source)] - (scaled & _LOW_HALF) - 1) >> 63
            scaled = _get_high_half(advance_random(bits)) * size_count
            tag = tags[wide(source)] | (scaled >> 32) << SIZE_SHIFT
            write_packet(pool, locate_packet(state, ring, tail), time, as_bits(time), tag)
            if is_on_off:
                was_on = is_on[wide(source)]
                threshold = _STOP_THRESHOLD if was_on else _START_THRESHOLD
                is_on[wide(source)] = was_on ^ (scaled & _LOW_HALF < threshold)
                tail += was_on
            else:
                tail += 1
        state[STATE_WORDS * ring + TAIL] = tail
        self.last_times[node] = time
        self.sent_count += tail - first_tail
