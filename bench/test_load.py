"""Loading a whole network, beside other programs. Times include set-up, except NetGraph's."""

import subprocess
import sys
from functools import cache

import numpy as np
import pytest

import graphs
from bench.peers import Aequilibrae, NetGraph
from routing import simulate_load
from routing.traffic.failures import compute_failure_utilisation, evaluate_failures
from routing.traffic.model import TrafficModel
from tests.helpers import DATA, needs_data

CITIES = {"Barcelona": "Barcelona", "Chicago Sketch": "ChicagoSketch"}
ROUNDS = 200
GAP = 1e-4
SAMPLE = 8
LARGE_RUN = """
import resource, sys, numpy as np, graphs, routing
network = graphs.load("gabriel/500/0")
origins, destinations = np.nonzero(~np.eye(500, dtype=bool))
demands = graphs.Demands(origins, destinations, np.ones(249_500))
run = routing.simulate_load(network, sys.argv[1], 1000, demands)
assert run.rounds == 1000 and not run.cut_off.any()
unit = 1 if sys.platform == "darwin" else 1024
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit)
"""


@cache
def load_city(name):
    return graphs.load(DATA / f"roads/{CITIES[name]}_net.tntp")


@cache
def compute_equilibrium_latency(name):
    return simulate_load(load_city(name), "equilibrium", 1).latency[0]


@cache
def load_backbone():
    return graphs.load(DATA / "repetita/rf3257_real_hard.graph")


@needs_data
@pytest.mark.parametrize("policy", ["AequilibraE", "ftl", "balancer"])
@pytest.mark.parametrize("name", CITIES)
def test_round_time_against_aequilibrae(timed, name, policy):
    if rival := policy == "AequilibraE":
        peer = Aequilibrae(load_city(name))
        column = "AequilibraE `msa`"

        def action():
            return peer.latency("msa", ROUNDS)
    else:
        column = f"`{policy}`"

        def action():
            return simulate_load(load_city(name), policy, ROUNDS, workers=1).latency[-1]

    latency = timed(
        "load-round", name, column, action, per=ROUNDS, repeats=5, rival=rival, warm=False
    )
    # Every trip follows one tree under FTL, so it stays further from the equilibrium.
    assert latency == pytest.approx(
        compute_equilibrium_latency(name), rel=0.25 if policy == "ftl" else 0.02
    )


@needs_data
@pytest.mark.parametrize("rival", [True, False], ids=["AequilibraE", "ours"])
@pytest.mark.parametrize("name", CITIES)
def test_equilibrium_time_against_aequilibrae(timed, name, rival):
    if rival:
        peer = Aequilibrae(load_city(name))
        column = "AequilibraE `bfw`"

        def action():
            return peer.latency("bfw", 1000, GAP)
    else:
        column = "`equilibrium`"

        def action():
            run = simulate_load(load_city(name), f"equilibrium:gap={GAP}", 1, workers=1)
            assert run.settings["gap"] <= GAP
            return run.latency[0]

    latency = timed("load-equilibrium", f"{name}, to a gap of 1e-4", column, action, rival=rival)
    assert latency == pytest.approx(compute_equilibrium_latency(name), rel=2e-3)


@needs_data
def test_failure_evaluation_time(timed):
    network = load_backbone()
    links = load_backbone().list_physical_links()
    cell = "load-failures", "rf3257", "`routing failures`"
    study = timed(*cell, lambda: evaluate_failures(TrafficModel(network), links), per=len(links))
    assert len(study.figures["dropped"]) == len(links)


@needs_data
def test_netgraph_failure_evaluation_time(timed):
    network = load_backbone()
    links = load_backbone().list_physical_links()
    peer = NetGraph(load_backbone())
    sample = [links[i] for i in np.random.default_rng(0).permutation(len(links))[:SAMPLE]]
    cell = "load-failures", "rf3257", "NetGraph"
    timed(
        *cell,
        lambda: [*map(peer.undelivered, sample)],
        per=SAMPLE,
        repeats=2,
        rival=True,
        warm=False,
    )
    for edges in sample[:4]:
        scale = (
            1 / np.sort(compute_failure_utilisation(TrafficModel(network), edges))[-2]
        )  # one edge is full
        demands = network.demands.replace(volumes=scale * network.demands.volumes)
        figures = evaluate_failures(TrafficModel(network, demands), [edges]).figures
        undelivered = figures["dropped"][0] + figures["cut_off"][0]
        assert 0 < undelivered == pytest.approx(peer.undelivered(edges, scale), rel=1e-3)


@needs_data
@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("policy", ["ftl", "balancer"])
def test_load_simulation_time_by_thread_count(timed, policy, workers):
    def action(workers=workers):
        return simulate_load(load_city("Chicago Sketch"), policy, ROUNDS, workers=workers).latency

    cell = "load-threads", f"Chicago, `{policy}`", "1 thread" if workers == 1 else "2 threads"
    latency = timed(*cell, action, per=ROUNDS, repeats=2, rival=workers == 1, warm=False)
    assert workers == 1 or (latency == action(1)).all()


@pytest.mark.parametrize("policy", ["ftl", "balancer"])
def test_large_network_time_and_peak_memory(timed, benchmark, policy):
    def peak_bytes():
        return float(subprocess.check_output([sys.executable, "-c", LARGE_RUN, policy]))

    simulate_load(graphs.load("sndlib/geant"), policy, 2)  # compiles
    row = f"249,500 demands, 1,000 rounds of `{policy}`"
    peak = timed("load-large", row, "seconds", peak_bytes, repeats=1, warm=False)
    benchmark.extra_info["also"] = {"peak memory, MB": f"{peak / 1e6:,.0f}"}
    assert peak < 1e9
