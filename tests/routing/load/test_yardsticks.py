"""The equilibrium, the optimum and the least peak, against published values and conditions."""

import numpy as np
import pytest
from pytest import approx
from scipy.optimize import linprog

import graphs
from routing import simulate_load
from tests.helpers import DATA, needs_data
from tests.routing.load import reference
from tests.routing.load.reference import named_network, random_network


@needs_data
@pytest.mark.parametrize(
    ("name", "total"),
    [("Sioux Falls", 7_480_225), ("Anaheim", 1_419_914), ("Barcelona", 1_365_716)],
)
def test_equilibrium_matches_published_total_cost(name, total):
    run = simulate_load(named_network(name), "equilibrium", 1)
    assert run.latency[0] * run.volume[0] == approx(total, rel=1e-3)


@needs_data
def test_braess_network_gives_the_known_latencies():
    network = graphs.load(DATA / "roads/Braess_net.tntp")
    closed = [{"kind": "fail", "link": [3, 4]}]
    assert simulate_load(network, "equilibrium", 1).latency[0] == approx(92, rel=1e-4)
    assert simulate_load(network, "optimum", 1).latency[0] == approx(83, rel=1e-4)
    assert simulate_load(network, "equilibrium", 1, events=closed).latency[0] == approx(
        83, rel=1e-4
    )


@pytest.mark.parametrize(
    ("policy", "latency"),
    [("equilibrium", 1), ("optimum", 0.75), ("balancer", 1), ("balancer:goal=total", 0.75)],
)
def test_pigou_network_gives_the_known_latencies(policy, latency):
    network = graphs.Network.from_edges(
        "ss", "tt", delay=[1, 1e-9], b=[0, 1e9], power=1, capacity=1
    )
    run = simulate_load(network, policy, demands=graphs.Demands([0], [1], [1]))
    assert run.latency[-1] == approx(latency, rel=1e-3)


@needs_data
@pytest.mark.parametrize("name", reference.ZOO)
def test_min_max_matches_the_repetita_minimum_peak(name):
    network = graphs.load(DATA / reference.NAMED[name])
    queues = reference.make_slow_queue_options(network)
    minimum = simulate_load(network, "min-max", 1).utilisation[0]
    optimum = simulate_load(network, "optimum", 1, **queues).utilisation[0]
    assert minimum == approx(0.9, abs=1.5e-3)
    assert minimum <= optimum * (1 + 1e-6) < 1.07 * minimum


@pytest.mark.parametrize("yardstick", ["equilibrium", "optimum"])
@pytest.mark.parametrize("share", [1, 0.5])
@pytest.mark.parametrize("seed", range(8))
def test_no_adaptive_traffic_has_a_cheaper_path(seed, share, yardstick):
    network = random_network(seed, zeros=seed > 4)
    options = {"load": 0.93, "queue": 1, "buffer": 1e4}
    run = simulate_load(network, yardstick, 1, share=share, **options)
    adaptive = run.loads - (1 - share) * simulate_load(network, "static", 1, **options).loads
    costs = reference.packet_latency(network, run.loads, 1, 1e4)
    if yardstick == "optimum":
        costs += (reference.packet_latency(network, run.loads * (1 + 1e-7), 1, 1e4) - costs) / 1e-7
    minimum = sum(
        volume * reference.towards(network, target, costs)[0].get(origin, 0)
        for origin, target, volume in zip(*network.demands, strict=True)
    )
    scale = share * run.volume[0] / network.demands.volumes.sum()
    assert adaptive @ costs == approx(scale * minimum, rel=1e-4)


@pytest.mark.parametrize("seed", [1, 2, 4, 5])
def test_min_max_agrees_with_a_flow_for_each_demand(seed):
    network = random_network(seed, volume=5)
    sent = np.flatnonzero(reference.reachable(network))
    origins, destinations, volumes = (column[sent] for column in network.demands)
    nodes = np.eye(network.n_nodes)
    balance = np.kron(np.eye(len(sent)), (nodes[network.tails] - nodes[network.heads]).T)
    minimum = linprog(
        np.r_[np.zeros(balance.shape[1]), 1],
        np.c_[np.kron(volumes, np.eye(network.n_edges)), -network.edge_data["capacity"]],
        np.zeros(network.n_edges),
        np.c_[balance, np.zeros(len(balance))],
        (nodes[origins] - nodes[destinations]).ravel(),
    ).fun
    assert simulate_load(network, "min-max", 1).utilisation[0] == approx(minimum, rel=1e-5)
