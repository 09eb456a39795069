"""The log of a run: each round's loss and route index, and each distinct route once."""

from __future__ import annotations

import numpy as np

from graphs.enumeration import PathSet
from graphs.jit import Floats, Indices, Ints, Struct, kernel, signed
from graphs.jit.randomness import derive_subkey
from graphs.network import Network
from graphs.path import Path
from graphs.problem import Problem
from graphs.search import Route

UNREACHABLE = 2**32 - 1
"""The route index of a round without a route; -1 as a signed 32-bit integer."""


class RoundLog(Struct):
    loss: Floats
    numbers: Indices
    dropped: Floats  # by round, under traffic: the fraction dropped
    drop_charges: Floats  # by round: the loss added by those drops
    rounds: int
    switches: int
    unreachable: int
    lost: int
    current: int  # the index of the route last played, or -1
    version: int  # that route's version
    n_routes: int
    first: Ints
    edges: Indices
    hashes: Ints
    table: Ints  # open addressing: a route's index plus 1
    longest: int
    network: Network

    def __init__(self, problem: Problem, rounds: int) -> None:
        super().__init__(
            loss=np.empty(rounds), numbers=np.empty(rounds, np.uint32), current=-1, version=-1
        )
        self.network = problem.network
        self.longest = len(problem.nodes)
        self.first = np.zeros(65, int)
        self.dropped = self.drop_charges = np.zeros(0)
        self.hashes = np.zeros(64, int)
        self.table = np.zeros(128, int)
        self.edges = np.empty(2 * self.longest + 1024, np.uint32)

    def list_routes(self) -> PathSet:
        indptr = self.first[: self.n_routes + 1].copy()
        return PathSet(self.network, indptr, self.edges[: indptr[-1]].copy())

    def get_last_path(self) -> Path | None:
        if not self.rounds or self.numbers[self.rounds - 1] == UNREACHABLE:
            return None
        return PathSet(self.network, self.first, self.edges)[self.current]

    def grow_buffers(self) -> None:
        if self.n_routes < len(self.hashes):
            self.edges = np.resize(self.edges, 2 * len(self.edges))
        else:
            capacity = 4 * len(self.hashes)
            self.first, self.hashes = (
                np.resize(self.first, capacity + 1),
                np.resize(self.hashes, capacity),
            )
            self.table = np.zeros(2 * capacity, int)
            self._rebuild_table()

    @kernel(inline=True)
    def is_full(self) -> bool:
        capacity = len(self.edges) - self.first[self.n_routes]
        return self.n_routes == len(self.hashes) or capacity < self.longest

    @kernel(inline=True)
    def record_round(self, route: Route, reachable: bool, losses: Floats) -> None:
        if reachable:
            if route.version != self.version:
                self._switch_to(route)
            cost = route.compute_cost(losses)
            self.loss[self.rounds] = cost if cost < np.inf else np.nan
            self.numbers[self.rounds] = self.current
            self.lost += cost == np.inf
        else:
            self.loss[self.rounds] = np.nan
            self.numbers[self.rounds] = UNREACHABLE
            self.unreachable += 1
        self.rounds += 1

    @kernel(inline=True)
    def get_route_index(self, round_: int) -> int:
        """Return the index of the route of `round_`, or -1 if it had no route."""
        return (
            -1
            if round_ < 0 or self.numbers[round_] == UNREACHABLE
            else signed(self.numbers[round_])
        )

    @kernel(shared=True)
    def _switch_to(self, route: Route) -> None:
        start = self.first[self.n_routes]
        digest = _hash_route(route)
        for hop in range(route.length):
            self.edges[start + hop] = route.edges[hop]
        slot = self._find_slot(digest)
        if not self.table[slot]:
            self.hashes[self.n_routes] = digest
            self.first[self.n_routes + 1] = start + route.length
            self.n_routes += 1
            self.table[slot] = self.n_routes
        route_index = self.table[slot] - 1
        self.switches += 0 <= self.current != route_index
        self.current = route_index
        self.version = route.version

    @kernel(inline=True)
    def _find_slot(self, digest: int) -> int:
        """Return the hash table slot of `digest`, by linear probing.

        The 64-bit hash identifies a route: among a million routes, the probability of a collision
        is 1 in 40 million.
        """
        slot = digest & (len(self.table) - 1)
        while self.table[slot] and self.hashes[self.table[slot] - 1] != digest:
            slot = (slot + 1) & (len(self.table) - 1)
        return slot

    @kernel(brief=True)
    def number_of(self, route: Route) -> int:
        """Return the index of `route`, or -1 if it was never played."""
        return self.table[self._find_slot(_hash_route(route))] - 1

    @kernel(brief=True)
    def _rebuild_table(self) -> None:
        for route_index in range(self.n_routes):
            self.table[self._find_slot(self.hashes[route_index])] = route_index + 1


@kernel(inline=True)
def _hash_route(route: Route) -> int:
    """Return an order-independent hash of the edges, whose set identifies a simple path."""
    digest = 0
    for hop in range(route.length):
        digest += derive_subkey(0, route.edges[hop])
    return digest
