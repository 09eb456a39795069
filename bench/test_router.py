"""`Router` on a full mesh, against one call of a shortest-path library."""

import itertools

import numpy as np
import pytest

import graphs
import routing
from bench.rivals import RIVALS

HOSTS = 50
SWEEPS = 8
ROW = f"a mesh of {HOSTS} hosts"
LINKS = list(itertools.permutations(range(HOSTS), 2))


@pytest.fixture(scope="module")
def mesh():
    """Hosts at random points, and probes that take up to half as long again as the distance."""
    random, (tails, heads) = np.random.default_rng(0), np.transpose(LINKS)
    points = random.random(HOSTS) + 1j * random.random(HOSTS)
    delay = 100 * abs(points[tails] - points[heads])
    network = graphs.Network.from_edges(tails, heads, delay=delay)
    return network, delay * random.uniform(1, 1.5, (SWEEPS, len(LINKS)))


@pytest.mark.parametrize("name", ["scipy", "igraph", "rustworkx", "Edsger"])
def test_rival_search_time(timed, mesh, name):
    network, sweeps = mesh
    solvers = [RIVALS[name](network, 0, target) for target in range(1, HOSTS, 5)]

    def search():
        return [solve(weights) for solve in solvers for weights in sweeps]

    assert timed("router", ROW, name, search, per=SWEEPS * len(solvers), rival=True)[0][0] == 0


@pytest.mark.parametrize("column", ["`observe`", "`observe`, then `route`"])
def test_router_time_per_probe(timed, mesh, column):
    (network, sweeps), routes = mesh, "route" in column
    samples = zip(LINKS * SWEEPS, sweeps.ravel().tolist(), strict=True)
    probes = [(*sample, i / len(LINKS), 1 + i % (HOSTS - 1)) for i, sample in enumerate(samples)]

    def serve(router):
        for link, latency, at, target in probes:
            router.observe(link, latency, at)
            if routes:
                router.route(target)
        return router

    router = timed("router", ROW, column, serve, lambda: (routing.Router(network, 0),), len(probes))
    assert len(router.table()) == HOSTS - 1
