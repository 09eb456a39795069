"""ECMP's loads, drops and latencies, and the study of failures that builds on them."""

import numpy as np
import pytest
from pytest import approx

import graphs
from routing import simulate_load
from routing.traffic import failures
from routing.traffic.failures import evaluate_failures
from routing.traffic.model import TrafficModel
from tests.helpers import DATA, needs_data
from tests.routing.load import reference
from tests.routing.load.reference import case, ecmp_paths, failure_of, loads_of, random_network


def list_failure_cases(network, seed):
    links = network.list_physical_links()
    return [[], links[seed % len(links)], np.r_[links[0], links[5]], reference.edges_at(network, 2)]


def simulate_static(network, down=(), rounds=1, **options):
    events = [failure_of(network, down)] if len(down) else []
    return simulate_load(network, "static", rounds, events=events, **options)


def check_loads(network, seed):
    volumes = network.demands.volumes
    for down in list_failure_cases(network, seed):
        run, paths = simulate_static(network, down), ecmp_paths(network, down)
        assert run.loads == approx(loads_of(paths, volumes, np.ones(network.n_edges)))
        assert run.utilisation[0] == approx((run.loads / network.edge_data["capacity"]).max())
        unreachable_volumes = volumes[~reference.reachable(network, down)]
        assert run.cut_off[0] == approx(unreachable_volumes.sum() / volumes.sum())


@pytest.mark.parametrize("seed", range(18))
def test_loads_match_explicit_paths(seed):
    check_loads(random_network(seed), seed)


@pytest.mark.parametrize("seed", range(18))
def test_zero_weight_links_share_the_load(seed):
    network = random_network(seed, zeros=True)
    weight = network.edge_data["weight"].copy()
    weight[(weight == 0) & (network.tails > network.heads)] = 1  # so that no cycle is free
    check_loads(network.replace(edge_data={**network.edge_data, "weight": weight}), seed)


@pytest.mark.parametrize("seed", range(18))
def test_zero_weight_cycles_keep_traffic_on_shortest_paths(seed):
    network = random_network(seed, zeros=True)
    weight = network.edge_data["weight"]
    for down in list_failure_cases(network, seed):
        minimum = sum(
            volume * reference.towards(network, target, weight, down)[0].get(origin, 0)
            for origin, target, volume in zip(*network.demands, strict=True)
        )
        assert simulate_static(network, down).loads @ weight == approx(minimum)


@pytest.mark.parametrize("volume", [15, 1000])
@pytest.mark.parametrize("seed", range(10))
def test_drops_and_latency_are_the_fixed_point(seed, volume):
    network = random_network(seed, volume)
    volumes, down = network.demands.volumes, list_failure_cases(network, seed)[seed % 4]
    run, paths = simulate_static(network, down, queue=0.5, timeout=100), ecmp_paths(network, down)
    passed = reference.passed_shares(paths, volumes, network.edge_data["capacity"], 0.5)
    arriving = loads_of(paths, volumes, passed)
    latency = reference.packet_latency(network, arriving, 0.5)
    delivered = [volumes[demand] * share * passed[edges].prod() for demand, share, edges in paths]
    mean = np.average([latency[edges].sum() for _, _, edges in paths], weights=delivered)
    missing = 1 - sum(delivered) / volumes.sum()
    assert run.carried == approx(arriving * passed)
    assert run.dropped[0] + run.cut_off[0] == approx(missing)
    assert run.latency[0] == approx(mean)
    assert run.cost[0] == approx((1 - missing) * mean + missing * 100)


@pytest.mark.parametrize("hops", [2, 5, 12])
def test_drops_converge_on_a_ring_with_cyclic_dependencies(hops):
    nodes = np.arange(13)
    ring = graphs.Network.from_edges(nodes, (nodes + 1) % 13, capacity=1)
    run = simulate_static(
        ring, demands=graphs.Demands(nodes, (nodes + hops) % 13, np.full(13, 3.0)), queue=0
    )
    roots = np.roots([*[3] * hops, -1])  # an edge carries 3 (p + p^2 + ...) = 1
    passed = roots[np.isclose(roots.imag, 0)].real.max()
    assert run.carried == approx(np.ones(13))
    assert 1 - run.dropped[0] == approx(passed**hops)


def test_diamond_splits_evenly_and_overloads_after_a_failure():
    network = case("diamond")
    assert np.sort(simulate_static(network).peak_utilisation)[-5:] == approx(
        [0, 0.6, 0.6, 0.6, 0.6]
    )
    run = simulate_load(network, "static", 1, events=[{"kind": "fail", "link": ["A", "B"]}])
    assert run.peak_utilisation[network.get_edge_indices([("A", "C"), ("C", "D")])] == approx(1.2)
    # The first link drops 1/6. The second is then exactly full, with a buffer of 41,667 packets.
    assert run.dropped[0] == approx(1 - (5 / 6) * (1 - 1 / (2 * 41_667 + 2)))


def test_bundle_redistributes_load_after_a_member_fails():
    network = case("bundle", "diamond")
    members = network.find_edges_between("A", "D")
    assert simulate_static(network).peak_utilisation[members] == approx(0.3)
    assert simulate_static(network, members[:1]).peak_utilisation[members] == approx(
        [0, 0.4, 0.4, 0.4]
    )


def test_triangle_is_worst_in_its_quieter_round():
    network = case("triangle")
    study = evaluate_failures(
        TrafficModel(network), [network.get_both_directions(network.edge_index(("A", "C")))]
    )
    edge = network.edge_index(("B", "C"))
    assert (study.worst[edge], study.cause[edge], study.when[edge]) == approx((1.1, 0, 1))
    assert (study.figures["busiest"][0], study.figures["round"][0]) == (edge, 1)


@needs_data
@pytest.mark.parametrize(
    ("name", "peak"),
    [
        ("Abilene", 1.2770),
        ("Geant2012", 2.1017),
        ("Uninett2010", 1.2090),
        ("rf3967_real_hard", 1.8742),
    ],
)
def test_peak_utilisation_matches_published_values(name, peak):
    run = simulate_static(graphs.load(DATA / f"repetita/{name}.graph"))
    assert run.utilisation[0] == approx(peak, abs=5e-5)


def check_study(network, failed, rounds=1):
    study, baseline = (
        evaluate_failures(TrafficModel(network), failed),
        simulate_static(network, (), rounds),
    )
    runs = [simulate_static(network, edges, rounds) for edges in failed]
    for number, run in enumerate(runs):
        cut_off, round_ = run.cut_off - baseline.cut_off, int(study.figures["round"][number])
        assert (cut_off + run.dropped)[round_] == approx((cut_off + run.dropped).max())
        expected = {"cut_off": cut_off, "dropped": run.dropped, "utilisation": run.utilisation}
        for name, series in expected.items():
            assert study.figures[name][number] == approx(series.max(), abs=1e-9)
    peaks = np.array(
        [run.peak_utilisation for run in (*runs, baseline)]
    )  # a cause of -1 is the last
    assert study.normal == approx(baseline.peak_utilisation)
    assert study.worst == approx(peaks.max(axis=0))
    assert study.worst == approx(peaks[study.cause, np.arange(network.n_edges)])
    return study, baseline, runs


@pytest.mark.parametrize("rounds", [None, 3])
@pytest.mark.parametrize("seed", range(6))
def test_study_matches_a_simulation_of_each_failure(seed, rounds):
    network = random_network(seed, volume=8, zeros=seed > 3, rounds=rounds)
    nodes = [edges for node in range(4) if len(edges := reference.edges_at(network, node))]
    check_study(network, [*network.list_physical_links(), *nodes], rounds or 1)


@pytest.mark.parametrize("seed", [1, 5, 7])
def test_study_gives_the_change_in_latency(seed):
    network = random_network(seed)
    study, baseline, runs = check_study(network, network.list_physical_links())
    for change, run in zip(study.figures["mean_change"], runs, strict=True):
        if run.cut_off[0] == baseline.cut_off[0]:
            assert change == approx(run.latency[0] - baseline.latency[0], abs=1e-9)


@pytest.mark.parametrize("seed", range(8))
def test_study_of_chained_links_matches_individual_failures(seed):
    random, tails, heads = np.random.default_rng(seed), [], []
    for chain, (start, end) in enumerate(
        [(0, 1), (1, 2), (2, 0), *random.integers(3, size=(3, 2))]
    ):
        nodes = [start, *(10 * (chain + 1) + np.arange(random.integers(4))), end]
        tails, heads = tails + nodes[:-1], heads + nodes[1:]
    order = random.permutation(len(tails))
    network = graphs.Network.from_edges(
        np.array(tails)[order],
        np.array(heads)[order],
        directed=False,
        delay=random.integers(1, 3, len(tails)),
        capacity=random.choice([5, 20], len(tails)),
    )
    sites = np.array([network.node_index(node) for node in (0, 1, 2, tails[1])])
    demands = graphs.Demands(sites.repeat(4), np.tile(sites, 4), 5 * random.random(16))
    check_study(network.replace(demands=demands), network.list_physical_links())


def test_study_is_the_same_on_two_threads(monkeypatch):
    monkeypatch.setattr(failures, "CHUNK_ARCS", 1)
    network = graphs.load("sndlib/germany50")
    model, links = TrafficModel(network), network.list_physical_links()
    serial, parallel = (vars(evaluate_failures(model, links, workers)) for workers in (1, 2))
    np.testing.assert_equal(serial, parallel)
