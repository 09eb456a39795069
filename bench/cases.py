"""The networks, losses and run lengths that several benchmarks share."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

import graphs

ROUNDS = {
    "sndlib/geant": 100_000,
    "gabriel/500/0": 20_000,
    "grid:50x50": 10_000,
    "grid:160x160": 3000,
    "grid:500x500": 600,
}
RIVAL_EDGES = 2_000_000
"""A rival is timed on about this many edges in all, in rounds from the middle of the run."""


class Case(NamedTuple):
    label: str
    network: graphs.Network
    ends: tuple
    losses: np.ndarray

    @property
    def indices(self):
        return tuple(map(self.network.node_index, self.ends))

    @property
    def rival_rounds(self):
        return min(max(RIVAL_EDGES // self.network.n_edges, 2), len(self.losses) // 2)


@lru_cache(maxsize=1)
def benign(name):
    """Far-apart ends, and losses uniform within 0.2 of means in [0.2, 0.8]."""
    network = graphs.load(name)
    random = np.random.default_rng(0)
    losses = random.random((ROUNDS[name], network.n_edges))
    losses *= 0.4
    losses += random.uniform(0, 0.6, network.n_edges)
    return Case(f"`{name}`, {network.n_edges:,} edges", network, graphs.far_pair(network), losses)


def stepped(policy, losses):
    for row in losses:
        policy.choose()
        policy.update(row)
