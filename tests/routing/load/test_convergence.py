"""The yardsticks' solvers on links that are full."""

import signal
import threading
import time

import numpy as np
import pytest
from pytest import approx

import graphs
import routing
from routing import simulate_load
from routing.traffic import equilibrium
from tests.routing.load import reference
from tests.routing.load.reference import random_network


@pytest.mark.parametrize("load", [1.1, 1.5, 2, 4])
@pytest.mark.parametrize("name", ["sndlib/polska", "sndlib/geant", "sndlib/sun", "topozoo/Cernet"])
def test_optimum_costs_no_more_than_the_equilibrium(name, load):
    network = graphs.load(name)
    optimum = simulate_load(network, "optimum", 1, load=load)
    equilibrium = simulate_load(network, "equilibrium", 1, load=load)
    assert optimum.settings["gap"] <= 5e-5
    assert equilibrium.settings["gap"] <= 5e-5
    assert optimum.cost[0] <= equilibrium.cost[0] * (1 + 1e-4)


@pytest.mark.parametrize("policy", ["equilibrium", "optimum"])
def test_solution_returns_after_a_repair(policy):
    network = graphs.load("sndlib/geant")
    events = [{"kind": "fail", "link": ["be1.be", "nl1.nl"], "start": 1, "end": 2}]
    run = simulate_load(network, policy, 3, load=0.9, events=events)
    assert run.dropped[1] > 0
    assert run.cost[2] == approx(run.cost[0], rel=1e-3)


@pytest.mark.parametrize("seed", range(6))
def test_equilibrium_holds_on_the_true_curves_of_fast_links(seed):
    network = random_network(seed)
    queue = 1e-3
    least_peak = simulate_load(network, "min-max", 1).utilisation[0]
    demands = network.demands.replace(volumes=network.demands.volumes * 0.99 / least_peak)
    run = simulate_load(network, "equilibrium", 1, demands, queue=queue)
    costs = reference.packet_latency(network, run.loads, queue)
    shortest_total = sum(
        volume * reference.towards(network, target, costs)[0].get(origin, 0)
        for origin, target, volume in zip(*demands, strict=True)
    )
    assert run.loads @ costs == approx(shortest_total, rel=1e-4)


def test_fast_link_fills_until_it_is_as_slow_as_the_detour():
    network = graphs.Network.from_edges("ss", "tt", delay=[1, 5], capacity=100_000)
    demands = graphs.Demands([0], [1], [150_000])
    assert simulate_load(network, "equilibrium", 1, demands).latency[0] == approx(5, rel=1e-4)
    optimum = simulate_load(network, "optimum", 1, demands)
    # The marginal wait, 0.00006 ms / (1 - u) ** 2, equals the detour's 4 ms.
    assert optimum.utilisation[0] == approx(1 - np.sqrt(0.00006 / 4), abs=1e-5)


@pytest.mark.parametrize("volume", [150, 2000])
def test_equilibrium_holds_behind_a_link_that_drops(volume):
    network = graphs.Network.from_edges("smm", "mtt", delay=[1, 1, 20], capacity=[100, 50, 5000])
    run = simulate_load(network, "equilibrium", 1, graphs.Demands([0], [2], [volume]))
    assert run.carried[1:] == approx([50, 50], rel=0.02)


def test_unconverged_solve_raises_with_the_relative_gap(monkeypatch):
    monkeypatch.setattr(equilibrium, "MAX_ITERATIONS", 2)
    with pytest.raises(ValueError, match="relative gap"):
        simulate_load(graphs.load("sndlib/germany50"), "equilibrium", 1, load=1.1)


@pytest.mark.parametrize("policy", ["equilibrium:gap=1e-300", "min-max"])
def test_keyboard_interrupt_stops_a_solve_on_a_worker_thread(policy):
    network = graphs.load("gabriel/100/0")
    experiment = routing.Experiment(
        network, pairs="demands", policies=policy, rounds=1, losses="traffic:load=1.1"
    )
    simulate_load(graphs.load("sndlib/polska"), policy.partition(":")[0], 1)  # compiles
    reports = []

    def interrupt_once(share):
        reports.append(share)
        if len(reports) == 3:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            time.sleep(0.2)  # for the main thread to handle it

    with pytest.raises(KeyboardInterrupt):
        experiment.run(progress=interrupt_once)
    assert max(reports) == 0
