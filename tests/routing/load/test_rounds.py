"""What holds in every round, whatever routes the traffic."""

import numpy as np
import pytest
from pytest import approx

import graphs
import routing
from routing import simulate_load
from routing.concurrency import partition_work
from tests.routing.load import reference
from tests.routing.load.reference import case, failure_of, random_network

YARDSTICKS = ["equilibrium", "optimum", "min-max"]
SHARED = ["ftl", "ftpl", "discounted", "weight-pushing", "tracker", "balancer"]
POLICIES = ["static", *SHARED, "balancer:goal=total", "ftpl:tuning=theory", "thompson", *YARDSTICKS]
every_policy = pytest.mark.parametrize("policy", POLICIES)


def sum_by_node(network, nodes, amounts):
    return np.bincount(nodes, amounts, network.n_nodes)


@every_policy
@pytest.mark.parametrize("seed", range(6))
def test_traffic_is_conserved_at_every_node(policy, seed):
    network = random_network(seed, volume=[1, 12][seed % 2], zeros=seed > 2)
    down = np.r_[network.list_physical_links()[seed], reference.edges_at(network, 3)]
    events = [
        failure_of(network, network.list_physical_links()[9], start=0, end=4),
        failure_of(network, down, start=6, detect=seed % 3),
        {"kind": "add", "link": [0, 7], "delay": 1, "capacity": 15, "start": 2},
    ]
    run = simulate_load(network, policy, 12, share=[1, 0.6][seed % 4 > 1], events=events)
    extended_network, (origins, destinations, volumes) = run.network, network.demands
    sent = volumes * reference.reachable(extended_network, down)
    assert sum_by_node(extended_network, extended_network.heads, run.loads) + sum_by_node(
        extended_network, origins, sent
    ) == approx(
        sum_by_node(extended_network, extended_network.tails, run.loads)
        + sum_by_node(extended_network, destinations, sent)
    )
    assert run.cut_off[-1] == approx(1 - sent.sum() / volumes.sum())
    assert not run.loads[down].any()
    assert run.lost[-1] == 0
    assert run.loads.min() >= 0
    assert (run.carried <= np.minimum(run.loads, run.capacity) * (1 + 1e-8)).all()
    for node in np.flatnonzero(
        () if extended_network.endpoint_only is None else extended_network.endpoint_only
    ):
        assert run.loads[extended_network.tails == node].sum() == approx(
            sent[origins == node].sum()
        )


@pytest.mark.parametrize("policy", [p for p in POLICIES if p not in YARDSTICKS])
@pytest.mark.parametrize("seed", [1, 3, 4, 5])
def test_traffic_is_accounted_for_before_a_failure_is_detected(policy, seed):
    network = random_network(seed, volume=40 if seed < 4 else 3, target=0)
    options = {"share": 0.5 if seed in (3, 4) else 1, "detect": 5}
    down = [simulate_load(network, policy, 6, **options).loads.argmax()]
    run = simulate_load(network, policy, 6, events=[failure_of(network, down, start=5)], **options)
    origins, _, volumes = network.demands
    alive, sent = ~np.isin(np.arange(network.n_edges), down), volumes * reference.reachable(network)
    entering = sum_by_node(network, network.heads, run.loads * alive) + sum_by_node(
        network, origins, sent
    )
    assert entering[1:] == approx(sum_by_node(network, network.tails, run.loads)[1:])
    delivered = run.carried[network.heads == 0].sum() / volumes.sum()
    assert delivered + run.dropped[-1] + run.cut_off[-1] + run.lost[-1] == approx(1)
    assert run.lost[-1] > 0 == run.lost[:-1].max()


@pytest.mark.parametrize("policy", ["static", *SHARED, "thompson"])
def test_traffic_is_lost_for_just_the_rounds_until_detection(policy):
    network = graphs.Network.from_edges("ss", "tt", delay=[1, 50], capacity=100)
    events = [failure_of(network, [0], start=10, end=16, detect=3)]
    run = simulate_load(network, policy, 16, graphs.Demands([0], [1], [1]), events=events)
    assert run.lost[10] > 0.99
    assert not run.lost[13:].any()
    assert run.loads == approx([0, 1])


@every_policy
def test_zero_share_matches_ecmp(policy):
    network = random_network(1, volume=8)
    run, static = (simulate_load(network, name, 5, share=0) for name in (policy, "static"))
    assert run.loads == approx(static.loads)
    assert run.latency == approx(static.latency)


def test_following_the_last_sample_flaps_on_the_detour():
    run = simulate_load(case("detour"), "discounted:discount=0", 40, queue=1.5)
    assert run.utilisation.max() == approx(9.1)
    assert run.mean("dropped") > 0.4
    assert run.mean("moved") > 0.9
    assert run.settle() is None
    baseline = simulate_load(case("detour"), "balancer", queue=1.5, buffer=500)
    assert baseline.mean("dropped", 100) == 0
    assert baseline.settle() < 100


@pytest.mark.parametrize("seed", range(8))
def test_moved_is_the_share_that_leaves_its_path(seed):
    network, random = random_network(seed), np.random.default_rng(seed)
    weight = random.integers(1, 10**6, network.n_edges).astype(float)  # no ties
    network = network.replace(edge_data={**network.edge_data, "weight": weight})
    volumes, down = network.demands.volumes, [simulate_load(network, "static", 1).loads.argmax()]
    before, after = ({d: e for d, _, e in reference.ecmp_paths(network, x)} for x in ((), down))
    moved = [
        sum(volumes[demand] for demand in new if new[demand] != old.get(demand)) / volumes.sum()
        for old, new in ((before, after), (after, before))
    ]
    run = simulate_load(network, "static", 7, events=[failure_of(network, down, start=2, end=5)])
    assert run.moved == approx([0, 0, moved[0], 0, 0, moved[1], 0])


def test_moved_counts_only_the_part_of_a_split_that_changes():
    network = case("bundle", "diamond")
    events = [failure_of(network, network.find_edges_between("A", "D")[:1], start=1, end=2)]
    assert simulate_load(network, "static", 4, events=events).moved == approx([0, 0.25, 0.25, 0])


class Alternating:
    """A user's own class, which takes two parallel links in turn."""

    def __init__(self, network, source, target, seed=None):
        self.network, self.source, self.target, self.rounds = network, source, target, 0

    def choose(self, down=()):
        return graphs.shortest_path(
            self.network, self.source, self.target, np.roll([1.0, 2.0], self.rounds)
        )

    def update(self, losses):
        assert losses == approx(np.roll([2, 1], self.rounds))
        self.rounds += 1


def test_custom_policy_routes_its_demand_and_observes_its_load():
    network = graphs.Network.from_edges("ss", "tt", delay=[1, 1], capacity=10)
    run = simulate_load(network, Alternating, 4, graphs.Demands([0], [1], [5]), queue=1)
    assert run.moved == approx([0, 1, 1, 1])
    assert run.latency == approx(2)
    assert run.loads == approx([0, 5])


def test_per_demand_policies_agree_with_shared_trees():
    class OwnLeader(routing.FTL):
        pass

    network = random_network(1, volume=4)
    delay = np.random.default_rng(0).uniform(1, 5, network.n_edges)
    network = network.replace(edge_data={"delay": delay, "capacity": network.edge_data["capacity"]})
    per_demand, shared = (simulate_load(network, policy, 30) for policy in (OwnLeader, "ftl"))
    assert per_demand.latency == approx(shared.latency)
    assert per_demand.moved == approx(shared.moved)


@pytest.mark.parametrize("policy", SHARED)
def test_results_are_independent_of_thread_count(policy):
    network = graphs.load("gabriel/200/0")
    assert len(partition_work(np.arange(network.n_nodes), network.n_edges)) > 1
    events = [failure_of(network, network.get_both_directions(5), start=3, detect=1)]
    serial, parallel = (
        simulate_load(network, policy, 7, share=0.7, spread=0.1, events=events, workers=workers)
        for workers in (1, 2)
    )
    assert serial.to_frame().equals(parallel.to_frame())
    assert (serial.carried == parallel.carried).all()


def make_two_path_network(delay=1.0, capacity=10.0):
    """Two ways from s to t, and a link apart from them."""
    return graphs.Network.from_edges("ssax", "taty", delay=np.full(4, delay), capacity=capacity)


def make_demand_from_s(network, target, volume):
    return graphs.Demands([network.node_index("s")], [network.node_index(target)], [volume])


@every_policy
def test_unreachable_demand_is_entirely_cut_off(policy):
    run = simulate_load(
        make_two_path_network(), policy, 4, make_demand_from_s(make_two_path_network(), "y", 5)
    )
    assert run.cut_off == approx(1)
    assert np.isnan(run.latency).all()
    assert not run.loads.any()
    assert run.cost == approx(run.timeout)
    assert "100.00%" in repr(run)


@every_policy
def test_round_without_traffic_has_nan_latency_and_no_drops(policy):
    demands = make_demand_from_s(make_two_path_network(), "t", 0).replace(
        volumes=[[0], [5], [0], [5]]
    )
    run = simulate_load(make_two_path_network(), policy, demands=demands)
    assert np.isnan(run.latency).tolist() == [True, False, True, False]
    assert not (run.dropped + run.cut_off + run.lost).any()
    assert run.mean("latency") > 1


@every_policy
def test_zero_demand_gives_zero_loads(policy):
    run = simulate_load(
        make_two_path_network(), policy, 3, make_demand_from_s(make_two_path_network(), "t", 0)
    )
    assert not (run.loads.any() or run.utilisation.any() or run.cut_off.any())


@every_policy
def test_zero_delay_links_give_zero_latency(policy):
    run = simulate_load(
        make_two_path_network(0.0),
        policy,
        5,
        make_demand_from_s(make_two_path_network(), "t", 5),
        queue=0,
    )
    assert not run.latency.any()
    assert run.loads[:2].sum() == approx(5)


@every_policy
def test_extreme_overload_drops_the_excess_with_finite_latency(policy):
    run = simulate_load(
        make_two_path_network(), policy, 5, make_demand_from_s(make_two_path_network(), "t", 1e9)
    )
    assert (run.dropped > 0.999).all()
    assert np.isfinite(run.latency).all()
    assert run.carried.max() == approx(10)


@pytest.mark.parametrize("policy", ["balancer", "balancer:goal=total", *YARDSTICKS])
def test_without_queues_traffic_still_leaves_a_full_link(policy):
    run = simulate_load(
        make_two_path_network(),
        policy,
        300,
        make_demand_from_s(make_two_path_network(), "t", 15),
        queue=0,
    )
    assert run.mean("dropped", 200) < 0.1  # ECMP drops a third


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"share": 1.5}, "share"),
        ({"rounds": 0}, "rounds"),
        ({"rounds": 10**9}, "rounds"),
        ({"queue": -1}, "queue"),
        ({"workers": 0}, "workers"),
        ({"policy": "balancer:goal=speed"}, "goal"),
        ({"policy": "balanser"}, "balancer"),
        ({"policy": "ftl,ftpl"}, "one policy"),
        ({"policy": "clairvoyant"}, "equilibrium"),
        ({"demands": graphs.Demands([0], [0], [1])}, "different nodes"),
        ({"demands": graphs.Demands([0], [1], [-1])}, "at least 0"),
        ({"demands": graphs.Demands([0], [99], [1])}, "node"),
        ({"demands": graphs.Demands([0], [1], [[1], [2]]), "rounds": 3}, "rounds"),
    ],
)
def test_invalid_input_error_names_the_cause(options, cause):
    with pytest.raises(ValueError, match=cause):
        simulate_load(make_two_path_network(), **{"policy": "balancer", "rounds": 2} | options)


def test_per_demand_policy_refuses_too_many_demands():
    with pytest.raises(graphs.TooLarge, match="balancer"):
        simulate_load(graphs.load("gabriel/200/0"), "thompson")


def test_negligible_split_ratio_does_not_mask_drops():
    network = graphs.Network.from_edges(
        "ssab", "abtt", delay=[5, 3000, 1, 2], capacity=[1000, 1000, 10, 10]
    )
    origins, destinations = ([*map(network.node_index, ends)] for ends in ("sb", "tt"))
    run = simulate_load(
        network, "weight-pushing", 3, graphs.Demands(origins, destinations, [20, 20])
    )
    assert 0 < run.loads[1] < 1e-20
    assert run.dropped == approx(0.5)


def test_intermittently_flapping_routes_are_not_settled():
    network = graphs.Network.from_edges("ssa", "tat", capacity=10)
    run = simulate_load(network, "static", 100, graphs.Demands([0], [1], [8]))
    run.moved[[0, 40, 80]] = 1
    assert run.settle() is None
    assert run.settle(0, 30) == 0
    run.moved[[20, 60]] = 1
    run.moved[80] = 0
    assert run.settle() == 60
