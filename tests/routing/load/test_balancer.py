"""`Balancer` on its own, and how near it brings whole networks to their equilibrium."""

import pickle

import networkx as nx
import numpy as np
import pytest
from pytest import approx

import graphs
import routing
from routing import Balancer, simulate_load
from tests.helpers import DATA, needs_data, rough_losses
from tests.routing.load import reference
from tests.routing.load.reference import random_network


def list_tables(balancer):
    return [balancer.table(destination) for destination in balancer.destinations]


@pytest.mark.parametrize("seed", range(6))
def test_initial_split_ratios_are_ecmp(seed):
    network = random_network(seed)
    balancer = Balancer(network)
    for target in network.nodes:
        _, arcs = reference.towards(network, target, network.edge_data["weight"])
        for node in network.nodes:
            links = [network.link(edge) for tail, _, edge in arcs if tail == node]
            assert balancer.split_ratios(node, target) == {link: 1 / len(links) for link in links}
    first, static = (simulate_load(network, policy, 1) for policy in ("balancer", "static"))
    assert first.loads == approx(static.loads)


@pytest.mark.parametrize("seed", range(6))
def test_every_reachable_destination_is_routed_without_a_loop(seed):
    network = random_network(seed, zeros=True)
    balancer, down = Balancer(network, [0, 5]), np.zeros(network.n_edges, bool)
    for delays in rough_losses(seed, 60, network.n_edges):
        balancer.update(delays)
        down = np.where(np.isnan(delays), down, np.isinf(delays))
        for target, table in zip((0, 5), list_tables(balancer), strict=True):
            connected, _ = reference.towards(network, target, network.delay, np.flatnonzero(down))
            assert {target, *table} == set(connected)
            links = [link for ratios in table.values() for link in ratios]
            assert nx.is_directed_acyclic_graph(nx.DiGraph([link[:2] for link in links]))
            assert all(
                link[1] in connected and not down[network.edge_index(link)] for link in links
            )
            for ratios in table.values():
                assert sum(ratios.values()) == approx(1)
                assert min(ratios.values()) > 0


@pytest.mark.parametrize("seed", range(6))
def test_steady_delays_lead_to_shortest_paths(seed):
    network = random_network(seed, zeros=seed > 2)
    balancer = Balancer(network)
    delays = np.random.default_rng(seed).integers(seed < 3, 5, network.n_edges)
    for _ in range(300):
        balancer.update(delays)
    for target, table in zip(network.nodes, list_tables(balancer), strict=True):
        shortest = {
            network.link(edge) for *_, edge in reference.towards(network, target, delays)[1]
        }
        used = {link for ratios in table.values() for link in ratios if ratios[link] > 1e-6}
        assert used <= shortest


def copy_by_saving(balancer, directory):
    balancer.save(directory / "saved.policy")
    return routing.load_policy(directory / "saved.policy")


def copy_by_pickling(balancer, directory):
    return pickle.loads(pickle.dumps(balancer))


@pytest.mark.parametrize("copied", [copy_by_saving, copy_by_pickling])
@pytest.mark.parametrize("rounds", [0, 1, 22])
@pytest.mark.parametrize("seed", [0, 1, "gabriel/200/0"])
def test_copy_continues_exactly(tmp_path, seed, rounds, copied):
    network = graphs.load(seed) if isinstance(seed, str) else random_network(seed, zeros=True)
    balancer, delays = Balancer(network), rough_losses(rounds, rounds + 12, network.n_edges)
    for row in delays[:rounds]:
        balancer.update(row)
    clone = copied(balancer, tmp_path)
    for row in delays[rounds:]:
        balancer.update(row)
        clone.update(row)
    for target in network.nodes[:: network.n_nodes // 8]:
        assert clone.table(target) == balancer.table(target)
    assert clone.rounds == balancer.rounds == len(delays)


def test_missing_measurements_keep_the_last_known_delay():
    balancer = Balancer(graphs.Network.from_edges("ss", "tt", delay=[1, 1]))
    fast, slow = balancer.split_ratios("s", "t")
    balancer.update([1, 5])
    for _ in range(50):
        balancer.update([np.nan, np.nan])
    assert balancer.split_ratios("s", "t") == {fast: 1}
    for row, ratios in ([np.inf, 5], {slow: 1}), ([np.nan, 5], {slow: 1}), ([np.nan, np.inf], {}):
        balancer.update(row)
        assert balancer.split_ratios("s", "t") == ratios
    balancer.update({fast: 1})
    assert balancer.split_ratios("s", "t") == {fast: 1}


@pytest.mark.parametrize("delays", [[1], [1, -1], [1, 1e308], [1, -np.inf], {("t", "s"): 1}])
def test_invalid_delays_are_refused_without_changing_state(delays):
    balancer = Balancer(graphs.Network.from_edges("ss", "tt", delay=[1, 1]))
    with pytest.raises(ValueError):
        balancer.update(delays)
    assert balancer.rounds == 0
    assert list(balancer.split_ratios("s", "t").values()) == [0.5, 0.5]


def test_unknown_destination_is_refused():
    network = graphs.Network.from_edges("sa", "at")
    with pytest.raises(ValueError, match="destinations"):
        Balancer(network, ["t"]).table("a")
    with pytest.raises(ValueError, match="destinations"):
        Balancer(network, [])


@needs_data
@pytest.mark.parametrize("name", reference.NAMED)
def test_balancer_nears_equilibrium_stably_before_and_after_a_failure(name):
    network = reference.named_network(name)
    queues = reference.make_slow_queue_options(network)
    settled = simulate_load(network, "equilibrium", 1, **queues)
    failure = reference.busiest_failure(network, settled.peak_utilisation, start=300)
    run, best = (
        simulate_load(network, p, 401, events=[failure], **queues)
        for p in ("balancer:signal=delay", "equilibrium")
    )
    assert run.mean("latency", 200, 300) == approx(settled.latency[0], rel=0.02)
    assert (
        run.mean("latency", 0, 20) <= 1.1 * simulate_load(network, "static", 1, **queues).latency[0]
    )
    assert run.latency[400] == approx(best.latency[400], rel=0.1)


@needs_data
@pytest.mark.parametrize("name", reference.ZOO)
def test_total_goal_nears_the_minimum_peak(name):
    network = reference.named_network(name)
    queues = reference.make_slow_queue_options(network)
    peak = simulate_load(network, "balancer:goal=total", **queues).utilisation[200:].max()
    assert peak <= 1.08 * simulate_load(network, "min-max", 1).utilisation[0]


@needs_data
def test_balancer_performs_best_on_an_overloaded_week():
    network = graphs.load(DATA / "abilene/links.csv")
    week = graphs.load_demands(DATA / "abilene/demands.npz", network)
    balancer, *others = (
        simulate_load(network, policy, demands=week, load=3, queue=np.median(network.delay) / 4)
        for policy in ("balancer", "ftl", "ftpl", "discounted", "tracker", "weight-pushing")
    )
    for figure in ("latency", "cost"):
        assert balancer.mean(figure) < min(run.mean(figure) for run in others)


def test_copy_keeps_a_destination_whose_name_matches_another_as_text():
    network = graphs.Network.from_edges(["s", "s"], [1, "1"], delay=[1, 2], capacity=10)
    balancer = routing.Balancer(network, destinations=[1])
    assert list(pickle.loads(pickle.dumps(balancer)).destinations) == [1]
