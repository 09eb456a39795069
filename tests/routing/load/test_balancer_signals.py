"""`Balancer` on physical links: its goals, its signals, lag and noise."""

import pickle

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from typer.testing import CliRunner

import graphs
import routing
from routing import Balancer, simulate_load
from routing.balancing import load_controller
from routing.cli import app
from tests.helpers import DATA, needs_data
from tests.routing.load import limits
from tests.routing.load.reference import random_network

UNTUNED_NETWORKS = ["sndlib/polska", "sndlib/nobel-us", "sndlib/janos-us", "gabriel/25/3"]
TUTORIAL_FAILURE = {"kind": "fail", "link": ["ch1.ch", "fr1.fr"], "start": 20}


def make_parallel_links(delays, capacity=1000):
    count = len(delays)
    return graphs.Network.from_edges(
        "s" * count, "t" * count, delay=delays, capacity=capacity, weight=1
    )


def compute_loads(balancer, quantum=None):
    """Each edge's load, from the public ratios alone, with those rounded to a `quantum`."""
    network = balancer.network
    origins, destinations, volumes = network.demands
    loads = np.zeros(network.n_edges)
    for target in np.unique(destinations):
        ratios = np.zeros(network.n_edges)
        for hops in balancer.table(network.nodes[target]).values():
            shares = np.array(list(hops.values()))
            if quantum:
                shares = np.diff(np.round(shares.cumsum() / quantum) * quantum, prepend=0)
            ratios[network.get_edge_indices(hops)] = shares
        transitions = np.zeros((network.n_nodes, network.n_nodes))
        np.add.at(transitions, (network.heads, network.tails), ratios)
        is_own = destinations == target
        sent = np.bincount(origins[is_own], volumes[is_own], network.n_nodes)
        flows = np.linalg.solve(np.eye(network.n_nodes) - transitions, sent)
        loads += flows[network.tails] * ratios
    return loads


@pytest.mark.parametrize("signal", ["counters", "demands"])
@pytest.mark.parametrize("name", UNTUNED_NETWORKS)
def test_latency_is_near_the_minimum_under_the_limit(name, signal):
    network = limits.scale_to_least_peak(graphs.load(name), 0.7)
    run = simulate_load(network, f"balancer:signal={signal}", 150)
    assert run.utilisation[100:].max() <= 0.82
    assert run.mean("latency", 100) <= 1.03 * limits.solve_least_latency(network, 0.8)


@pytest.mark.parametrize("lag", [1, 4, 10])
@pytest.mark.parametrize("name", UNTUNED_NETWORKS)
def test_limit_holds_under_lag_and_noise(name, lag):
    network = limits.scale_to_least_peak(graphs.load(name), 0.7)
    run = simulate_load(network, "balancer", lag=lag, spread=0.03)
    assert run.utilisation[200:].max() <= 0.85
    assert run.utilisation.max() <= 1.1 * max(run.utilisation[0], 0.8)


@pytest.mark.parametrize("has_model", [True, False])
@pytest.mark.parametrize("name", UNTUNED_NETWORKS)
def test_undeclared_lag_causes_no_oscillation(name, has_model, monkeypatch):
    if not has_model:
        monkeypatch.setattr(load_controller, "MAX_MODELLED_PAIRS", 0)
    network = limits.scale_to_least_peak(graphs.load(name), 0.7)
    run = simulate_load(network, "balancer:lag=0", lag=5)
    assert run.utilisation[200:].max() <= 0.85


@pytest.mark.parametrize("goal", ["latency", "utilisation"])
@pytest.mark.parametrize("name", UNTUNED_NETWORKS)
def test_peak_is_near_the_minimum_when_the_limit_is_infeasible(name, goal):
    network = limits.scale_to_least_peak(graphs.load(name), 0.9)
    assert (
        simulate_load(network, f"balancer:goal={goal}", 150).utilisation[100:].max() <= 0.9 * 1.04
    )


@pytest.mark.parametrize("name", UNTUNED_NETWORKS[:2])
def test_balancer_tolerates_gaps_noise_and_rounded_ratios(name):
    network = limits.scale_to_least_peak(graphs.load(name), 0.7)
    balancer = Balancer(network)
    random = np.random.default_rng(0)
    peaks = []
    for _ in range(120):
        utilisation = compute_loads(balancer, 1 / 64) / network.edge_data["capacity"]
        peaks.append(utilisation.max())
        utilisation *= random.uniform(0.97, 1.03, network.n_edges)
        utilisation[random.random(network.n_edges) < 0.2] = np.nan
        balancer.update(utilisation=utilisation)
    assert max(peaks[60:]) <= 0.85


def test_minimum_peak_is_independent_of_load_scale():
    network = limits.scale_to_least_peak(graphs.load("sndlib/polska"), 1)
    peaks = []
    for scale in (2.0**-20, 1, 2.0**20):
        balancer = Balancer(network, goal="utilisation")
        for _ in range(40):
            balancer.update(utilisation=scale * compute_loads(balancer) / 10_000)
        peaks.append(compute_loads(balancer).max() / 10_000)
    assert max(peaks) <= 1.03


@needs_data
@pytest.mark.parametrize(
    ("name", "counters_bound", "demands_bound"), [("geant", 1.035, 1.015), ("abilene", 1.07, 1.035)]
)
def test_peak_tracks_the_optimum_of_each_measured_matrix(name, counters_bound, demands_bound):
    network = graphs.load(DATA / name / "links.csv")
    demands = graphs.load_demands(DATA / name / "demands.npz", network)
    demands = demands.replace(volumes=demands.volumes[:700])
    optimum = simulate_load(network, "min-max", demands=demands).utilisation
    for signal, bound in ("counters", counters_bound), ("demands", demands_bound):
        run = simulate_load(network, f"balancer:goal=utilisation:signal={signal}", demands=demands)
        assert np.mean(run.utilisation / optimum) <= bound


@pytest.mark.parametrize("unmeasured", [None, 0, -1])
@pytest.mark.parametrize("lag", [0, 3, 6, 10])
@pytest.mark.parametrize("delays", [[2, 3], [8, 8, 8], [4, 9, 15]], ids=str)
def test_delays_alone_drop_little_on_persistent_fluid_queues(delays, lag, unmeasured):
    balancer = Balancer(make_parallel_links(delays))
    assert limits.simulate_fluid_queues(balancer, lag, unmeasured).mean() <= 0.02


@pytest.mark.parametrize("lag", [0, 3, 10])
@pytest.mark.parametrize("delays", [[2, 3], [4, 9, 15]], ids=str)
def test_delays_alone_drop_little_on_packets(delays, lag):
    demands = graphs.Demands([0], [1], [800 * len(delays)])
    options = {"demands": demands, "engine": "packet", "lag": lag}
    run = simulate_load(make_parallel_links(delays), "balancer:signal=delay", **options)
    assert run.mean("dropped") <= 0.02


def test_unmeasured_link_does_not_inherit_the_others_congestion():
    balancer = Balancer(graphs.Network.from_edges("sss", "ttt", delay=[1, 1, 2]))
    for _ in range(20):
        balancer.update([51, 51, np.nan])
    assert balancer.split_ratios("s", "t")["s", "t", 2] > 0.2


@pytest.mark.parametrize("lag", [0, 5, 10])
@pytest.mark.parametrize("engine", ["flow", "packet"])
def test_tutorial_failure_drops_far_less_than_under_static_routing(engine, lag):
    options = {"load": 0.5, "events": [TUTORIAL_FAILURE], "lag": lag, "engine": engine}
    static, balancer = (
        simulate_load(graphs.load("sndlib/geant"), policy, 70, **options)
        for policy in ("static", "balancer")
    )
    assert balancer.mean("dropped") < static.mean("dropped") / 10
    assert balancer.utilisation[40:].max() < 0.9


@pytest.mark.parametrize("signal", ["delay", "counters", "demands"])
def test_simulation_passes_only_the_named_signals(signal):
    """A program that passes them by hand gets the same ratios."""
    network = graphs.Network.from_edges("ss", "tt", delay=[1, 4], capacity=1000)
    run = simulate_load(
        network, f"balancer:signal={signal}", 6, graphs.Demands([0], [1], [1500]), queue=0
    )
    balancer = Balancer(network, ["t"])
    for _ in range(5):
        ratios = balancer.split_ratios("s", "t")
        offered = 1.5 * np.array([ratios.get(("s", "t", key), 0) for key in (0, 1)])
        carried = np.minimum(offered, 1)
        signals = {
            "delay": {"delays": [1, 4]},
            "counters": {
                "delays": [1, 4],
                "utilisation": carried,
                "dropped": 1 - 1 / np.maximum(offered, 1),
            },
            "demands": {"demands": {("s", "t"): 1500}},
        }
        balancer.update(**signals[signal])
    frame = run.to_split_frame()
    expected = balancer.split_ratios("s", "t")
    assert frame.ratio.tolist() == approx([expected["s", "t", key] for key in frame.key])


def test_matrix_may_be_a_mapping_an_array_demands_or_a_frame():
    forms = [
        {("s", "t"): 1500},
        [[0, 1500], [0, 0]],
        graphs.Demands([0], [1], [1500]),
        pd.DataFrame({"source": ["s"], "target": ["t"], "mbps": [1500]}),
    ]
    tables = []
    for demands in forms:
        balancer = Balancer(make_parallel_links([1, 4]))
        balancer.update(demands=demands)
        tables.append(balancer.table("t"))
    assert tables == [tables[0]] * 4
    assert tables[0]["s"]["s", "t", 0] == approx(0.8 / 1.5, abs=0.03)


def test_delays_between_counters_do_not_undo_the_limit():
    balancer = Balancer(make_parallel_links([1, 4]))
    for update in range(200):
        share = balancer.split_ratios("s", "t")["s", "t", 0]
        if update % 10:
            balancer.update(delays=[1, 4])
        else:
            balancer.update(utilisation=[1.2 * share, 1.2 * (1 - share)])
    assert 1.2 * share == approx(0.77, abs=0.04)


@pytest.mark.parametrize("has_model", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_saved_balancer_continues_exactly_from_counters(tmp_path, seed, has_model, monkeypatch):
    if not has_model:
        monkeypatch.setattr(load_controller, "MAX_MODELLED_PAIRS", 0)
    network = random_network(seed, volume=5)
    balancer = Balancer(network, goal=["latency", "utilisation"][seed % 2], lag=seed)
    rows = np.random.default_rng(seed).random((30, network.n_edges))
    rows[10:25, 3] = np.inf
    for row in rows[:14]:
        balancer.update(row, row)
    balancer.save(tmp_path / "saved")
    copies = [routing.load_policy(tmp_path / "saved"), pickle.loads(pickle.dumps(balancer))]
    for row in rows[14:]:
        for instance in (balancer, *copies):
            instance.update(row, row)
    for copy in copies:
        assert [*map(copy.table, network.nodes)] == [*map(balancer.table, network.nodes)]


@pytest.mark.parametrize(
    ("signals", "cause"),
    [
        ({}, "at least one"),
        ({"utilisation": [0.5]}, "utilisation"),
        ({"utilisation": [0.5, -1]}, "utilisation"),
        ({"dropped": [0, 20]}, "share"),
        ({"demands": [1, 2]}, "shape"),
        ({"demands": {"s": 1}}, "pairs"),
        ({"demands": {("s", "t"): -1}}, "at least 0"),
        ({"demands": graphs.Demands([0], [1], [[1], [2]])}, "one in each update"),
    ],
)
def test_invalid_signals_are_refused_without_changing_state(signals, cause):
    balancer = Balancer(make_parallel_links([1, 4]))
    with pytest.raises(ValueError, match=cause):
        balancer.update(**signals)
    assert balancer.rounds == 0


def test_utilisation_requires_capacities():
    with pytest.raises(ValueError, match="capacit"):
        Balancer(graphs.Network.from_edges("ss", "tt")).update(utilisation=[0.5, 0.9])


@pytest.mark.parametrize("options", [{"goal": "speed"}, {"max_utilisation": 80}, {"lag": -1}])
def test_invalid_options_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Balancer(make_parallel_links([1, 4]), **options)


@pytest.mark.parametrize("policy", ["static", "balancer", "thompson"])
def test_exported_split_ratios_give_the_runs_loads(tmp_path, policy):
    network = random_network(1, volume=5)
    run = simulate_load(network, policy, 5)
    frame = run.to_split_frame()
    loads = np.zeros(network.n_edges)

    def send(node, source, target, volume):
        hops = frame[(frame.node == node) & (frame.destination == target)]
        if "source" in hops:
            hops = hops[hops.source == source]
        for hop in hops.itertuples():
            loads[network.edge_index((node, hop.next_hop, hop.key))] += volume * hop.ratio
            send(hop.next_hop, source, target, volume * hop.ratio)

    for source, target, volume in zip(*network.demands, strict=True):
        send(source, source, target, volume)
    assert loads == approx(run.loads)


def test_command_writes_the_split_ratios(tmp_path):
    file = tmp_path / "splits.csv"
    arguments = ["load", "sndlib/polska", "--policies", "static,balancer", "--splits", str(file)]
    assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0
    totals = pd.read_csv(file).groupby(["policy", "node", "destination"]).ratio.sum()
    assert totals.to_numpy() == approx(np.ones(2 * 12 * 11))


def make_triangle(capacity=1000):
    return graphs.Network.from_edges("ssa", "tat", delay=[2, 2, 2], capacity=capacity)


def get_direct_ratio(balancer):
    return balancer.split_ratios("s", "t").get(("s", "t"), 0)


def test_infinite_capacity_and_overflowing_demands_are_refused():
    with pytest.raises(ValueError, match="a -> t has an infinite capacity"):
        Balancer(make_triangle([1000, 1000, np.inf])).update(utilisation=[1.2, 0, 0])
    with pytest.raises(ValueError, match="past the limit"):
        Balancer(make_triangle()).update(demands={("s", "t"): 1e308, ("a", "t"): 1e308})


def test_zero_counter_does_not_mark_a_failed_link_up():
    balancer = Balancer(make_triangle())
    balancer.update(delays=[np.inf, 2, 2])
    for _ in range(5):
        balancer.update(utilisation=[0, 0.9, 0.9], dropped=[0, 0, 0])
    assert get_direct_ratio(balancer) == 0
    balancer.update(delays=[2, 2, 2], utilisation=[0, 0.9, 0.9])
    balancer.update(utilisation=[0, 0.9, 0.9])
    assert get_direct_ratio(balancer) > 0


@pytest.mark.parametrize("goal", ["latency", "utilisation"])
@pytest.mark.parametrize("error_rate", [0.3, 1])
def test_link_that_drops_without_being_full_is_avoided(goal, error_rate):
    balancer = Balancer(make_triangle(), goal=goal)
    ratios = []
    for _ in range(200):
        ratios.append(get_direct_ratio(balancer))
        direct, detour = 0.4 * ratios[-1], 0.4 * (1 - ratios[-1])
        balancer.update(
            utilisation=[direct * (1 - error_rate), detour, detour],
            dropped=[error_rate if direct else 0, 0, 0],
        )
    assert np.mean(ratios[100:]) < 0.1


def test_counters_that_are_polled_in_turn_keep_the_limit():
    balancer = Balancer(make_triangle())
    peaks = []
    for index in range(300):
        direct = 1.2 * get_direct_ratio(balancer)
        loads = [direct, 1.2 - direct, 1.2 - direct]
        peaks.append(max(loads))
        balancer.update(utilisation={index % 3: loads[index % 3]})
    assert max(peaks[150:]) < 0.82


def test_drops_in_their_own_update_count_with_the_next_utilisation():
    joint_updates, separate_updates = (
        Balancer(make_triangle(), goal="utilisation") for _ in range(2)
    )
    joint_updates.update(utilisation=[1, 0, 0], dropped=[0.6, 0, 0])
    separate_updates.update(utilisation=[0, 0, 0])
    separate_updates.update(dropped=[0.6, 0, 0])
    separate_updates.update(utilisation=[1, 0, 0])
    assert separate_updates.table("t") == joint_updates.table("t")


def test_lag_counts_the_updates_that_have_only_delays():
    balancer = Balancer(make_triangle(), lag=10)
    ratios = set()
    for index in range(45):
        direct = 1.5 * get_direct_ratio(balancer)
        utilisation = None if index % 10 else [direct, 1.5 - direct, 1.5 - direct]
        balancer.update([2, 2, 2], utilisation)
        ratios.add(get_direct_ratio(balancer))
    assert len(ratios) == 3  # a change at updates 0, 20 and 40


def test_total_goal_refuses_loads():
    with pytest.raises(ValueError, match="marginal costs"):
        Balancer(make_triangle(), goal="total").update(utilisation=[1.2, 0, 0])


@pytest.mark.parametrize("delays", [[1, 40, 40], [0.1, 40, 40]])
def test_long_detour_is_taken_to_keep_the_limit(delays):
    network = graphs.Network.from_edges("ssa", "tat", delay=delays, capacity=1000)
    run = simulate_load(network, "balancer", 100, graphs.Demands([0], [1], [1200]))
    assert run.utilisation[-1] < 0.83


def test_drops_alone_move_traffic_until_little_is_dropped():
    balancer = Balancer(make_triangle())
    loads = []
    for _ in range(400):
        loads.append(1.2 * get_direct_ratio(balancer))
        balancer.update(dropped=[max(1 - 1 / loads[-1], 0), 0, 0])
    assert max(loads[200:]) < 1.03


def test_overloaded_edge_is_relieved_when_it_alone_is_measured():
    balancer = Balancer(make_triangle())
    for _ in range(300):
        balancer.update(utilisation={("s", "t"): 1.4 * get_direct_ratio(balancer)})
    assert 1.4 * get_direct_ratio(balancer) < 0.82


def test_percentages_are_refused_under_a_limit():
    with pytest.raises(ValueError, match="must be a share"):
        Balancer(make_triangle()).update(utilisation=[50, 10, 10])
