"""Growable FIFO ring buffers of packets, allocated from one pool."""

from __future__ import annotations

import numpy as np

from graphs.jit import Ints, Struct, kernel, wide
from graphs.jit.vectors import as_bits
from graphs.validation import TooLarge

ARRIVAL, SENT, TAG = range(3)
PACKET_WORDS = 3
"""A packet is the bits of the time of its next arrival and of its sending, and a tag."""
HEAD, TAIL, BASE, MASK = range(4)
STATE_WORDS = 4
"""A ring counts the packets popped and pushed, and has an offset in the pool and a size less 1."""

INITIAL_RING_SIZE = 16
MAX_POOL_BYTES = 8 * 2**30
NEVER = 2**63 - 1
"""Greater than the bits of any time. Non-negative floats keep their order as integers."""

ROUTE_BITS = 23
DEMAND_BITS = 24


@kernel(inline=True)
def make_tag(route: int, demand: int) -> int:
    """The index of the packet's size is added later, in the bits from `SIZE_SHIFT`."""
    return route | demand << ROUTE_BITS


SIZE_SHIFT = ROUTE_BITS + DEMAND_BITS


@kernel(inline=True)
def get_route(tag: int) -> int:
    return tag & (2**ROUTE_BITS - 1)


@kernel(inline=True)
def get_demand(tag: int) -> int:
    return tag >> ROUTE_BITS & (2**DEMAND_BITS - 1)


@kernel(inline=True)
def get_word(words: Ints, index: int) -> int:
    """`words[index]`, without numba's test for a negative index."""
    return words[wide(index)]


@kernel(inline=True)
def locate_packet(state: Ints, ring: int, position: int) -> int:
    """The offset in the pool of the packet that was pushed after `position` others."""
    row = STATE_WORDS * ring
    return get_word(state, row + BASE) + PACKET_WORDS * (position & get_word(state, row + MASK))


@kernel(inline=True)
def peek_arrival(pool: Ints, state: Ints, ring: int) -> int:
    """The bits of the first packet's arrival time, or `NEVER` if there is none."""
    head = get_word(state, STATE_WORDS * ring + HEAD)
    arrival = get_word(pool, locate_packet(state, ring, head) + ARRIVAL)
    # No branch, as it would be unpredictable: the sign fills a word with ones if the ring is empty.
    empty_mask = (get_word(state, STATE_WORDS * ring + TAIL) - head - 1) >> 63
    return arrival | empty_mask & NEVER


@kernel(inline=True)
def write_packet(pool: Ints, offset: int, arrival: float, sent: int, tag: int) -> None:
    pool[wide(offset + ARRIVAL)] = as_bits(arrival)
    pool[wide(offset + SENT)] = sent
    pool[wide(offset + TAG)] = tag


class PacketRings(Struct):
    """Each ring is sorted by arrival time. Its size is a power of two, and doubles on demand.

    Kernels cannot allocate. When `reserve_slots` finds the pool exhausted, the calling kernel
    returns, and Python calls `enlarge_pool` and then the kernel again.
    """

    pool: Ints
    state: Ints
    allocated: int  # words of the pool

    def __init__(self, ring_count: int) -> None:
        ring_words = PACKET_WORDS * INITIAL_RING_SIZE
        state = np.zeros((ring_count, STATE_WORDS), np.int64)
        state[:, BASE] = ring_words * np.arange(ring_count)
        state[:, MASK] = INITIAL_RING_SIZE - 1
        pool = np.zeros(max(4 * ring_words * ring_count, 2**18), np.int64)
        super().__init__(pool=pool, state=state.ravel(), allocated=ring_words * ring_count)

    def count_packets(self) -> int:
        return int(self.get_lengths().sum())

    def get_lengths(self) -> Ints:
        return self.state[TAIL::STATE_WORDS] - self.state[HEAD::STATE_WORDS]

    def pop_all(self, ring: int) -> Ints:
        """Empty a ring, and return a row for each of its packets."""
        head, tail = self.state[STATE_WORDS * ring :][[HEAD, TAIL]]
        self.state[STATE_WORDS * ring + HEAD] = tail
        return self.pool[self._locate_words(ring, head, tail)]

    def push_all(self, ring: int, packets: Ints) -> None:
        while not self.reserve_slots(ring, len(packets) + 1):
            self.enlarge_pool()
        tail = self.state[STATE_WORDS * ring + TAIL]
        self.pool[self._locate_words(ring, tail, tail + len(packets))] = packets
        self.state[STATE_WORDS * ring + TAIL] += len(packets)

    def _locate_words(self, ring: int, start: int, stop: int) -> Ints:
        base, mask = self.state[STATE_WORDS * ring :][[BASE, MASK]]
        offsets = base + PACKET_WORDS * (np.arange(start, stop) & mask)
        return offsets[:, None] + np.arange(PACKET_WORDS)

    def enlarge_pool(self) -> None:
        if 2 * self.pool.nbytes > MAX_POOL_BYTES:
            raise TooLarge(
                f"the {self.count_packets():,} packets in flight need more than "
                f"{MAX_POOL_BYTES // 2**30} GiB; reduce buffer, raise packet_size, or use "
                'engine="flow"'
            )
        pool = np.zeros(2 * len(self.pool), np.int64)
        pool[: self.allocated] = self.pool[: self.allocated]
        self.pool = pool

    @kernel(shared=True)
    def reserve_slots(self, ring: int, count: int) -> bool:
        """Make space for `count` more packets. False if the pool is exhausted."""
        state = self.state
        row = STATE_WORDS * ring
        head = state[row + HEAD]
        tail = state[row + TAIL]
        size = state[row + MASK] + 1
        if tail - head + count <= size:
            return True
        while tail - head + count > size:
            size *= 2
        if self.allocated + PACKET_WORDS * size > len(self.pool):
            return False
        for position in range(head, tail):
            old_offset = locate_packet(state, ring, position)
            new_offset = self.allocated + PACKET_WORDS * (position & (size - 1))
            for word in range(PACKET_WORDS):
                self.pool[new_offset + word] = self.pool[old_offset + word]
        state[row + BASE] = self.allocated
        state[row + MASK] = size - 1
        self.allocated += PACKET_WORDS * size
        return True
