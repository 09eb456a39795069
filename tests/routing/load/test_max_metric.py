"""An edge at IS-IS's maximum metric is drained, and carries no traffic."""

import numpy as np
import pytest
from pytest import approx

import graphs
import routing
from routing.reports.description import describe_network
from tests.helpers import ROOT

LINKS = ROOT / "tests/cases/maxmetric.csv"
DEMANDS = ROOT / "tests/cases/maxmetric-demands.csv"
FAILURE = {"kind": "fail", "link": ["a", "b"]}
POLICIES = [
    "static",
    "static:metric=hops",
    "ftl",
    "ftpl",
    "tracker",
    "weight-pushing",
    "balancer",
    "equilibrium",
    "optimum",
    "min-max",
    "thompson",
    "hedge",
]


def load_variant(tmp_path, column="isis_metric", value=16777215, **options):
    file = tmp_path / "links.csv"
    text = LINKS.read_text().replace("isis_metric", column).replace("16777215", str(value))
    file.write_text(text)
    return graphs.load(file, **options)


def compute_cut_off(network, policy="static"):
    return routing.simulate_load(network, policy, 1, DEMANDS, events=[FAILURE]).cut_off[0]


def test_failure_beside_a_drained_link_cuts_off_all_traffic():
    ranking = routing.rank_failures(LINKS, demands=DEMANDS)
    cut_off = {row["failure"]: row["cut_off"] for row in ranking.links}
    assert cut_off == {"a - b": 1, "b - c": 1, "a - c": 0}


@pytest.mark.parametrize("column", ["isis_metric", "metric", "cost", "weight", "igp_metric"])
def test_maximum_drains_under_any_metric_name(column, tmp_path):
    assert compute_cut_off(load_variant(tmp_path, column)) == 1


@pytest.mark.parametrize("value", [65535, 16777214])
def test_other_large_metrics_are_a_last_resort(value, tmp_path):
    assert compute_cut_off(load_variant(tmp_path, value=value)) == 0


def test_nothing_is_drained_when_the_metric_is_the_delay(tmp_path):
    assert compute_cut_off(load_variant(tmp_path, metric="none")) == 0
    network = graphs.Network.from_edges("aba", "bcc", delay=[1, 1, 16777215])
    assert compute_cut_off(network) == 0


def test_maximum_in_the_metric_option_drains_too():
    network = graphs.Network.from_edges("aba", "bcc", delay=1, planned=[1, 1, 16777215])
    assert compute_cut_off(network) == 0
    assert compute_cut_off(network, "static:metric=planned") == 1


def test_each_direction_is_drained_by_its_own_metric():
    network = graphs.Network.from_edges("ab", "ba", metric=[16777215, 10])
    assert network.drained.tolist() == [True, False]


@pytest.mark.parametrize("policy", POLICIES)
def test_no_whole_network_policy_loads_a_drained_edge(policy):
    network = graphs.load(LINKS)
    events = [FAILURE | {"start": 5, "end": 10}]
    run = routing.simulate_load(network, policy, 15, DEMANDS, events=events)
    assert not run.peak_utilisation[network.drained].any()
    assert run.cut_off == approx([0] * 5 + [1] * 5 + [0] * 5)


@pytest.mark.parametrize("policy", POLICIES)
def test_demand_with_only_a_drained_path_is_cut_off(policy):
    network = graphs.Network.from_edges("ab", "bc", delay=1, capacity=9, metric=[1, 16777215])
    run = routing.simulate_load(network, policy, 3, graphs.Demands([0, 0], [1, 2], [1, 3]))
    assert run.cut_off == approx([0.75] * 3)


@pytest.mark.parametrize("policy_class", [routing.Static, routing.ECMP])
def test_one_pair_static_routing_avoids_a_drained_edge(policy_class):
    policy = policy_class(graphs.load(LINKS), "a", "c", metric="hops")
    assert policy.choose().nodes == ("a", "b", "c")
    with pytest.raises(graphs.NoPath):
        policy.choose(down=[("a", "b")])


def test_one_pair_comparator_may_use_a_drained_edge():
    network = graphs.load(LINKS)
    losses = np.tile(network.delay, (4, 1))
    losses[2:, network.edge_index(("a", "b"))] = np.inf
    result = routing.simulate(routing.Static(network, "a", "c"), losses, detect=0)
    assert result.unreachable == 2
    assert result.best_loss == 12


def test_added_link_does_not_inherit_the_maximum_metric():
    network = graphs.Network.from_edges("ab", "bc")
    policy = routing.Static(network, "a", "c", metric=[1, 16777215])
    extended = network.add_link(0, 2, {}, two_way=False)
    assert policy.with_network(extended).choose().nodes == ("a", "c")


def test_description_has_no_static_path_over_a_drained_edge(tmp_path):
    file = tmp_path / "links.csv"
    file.write_text("source,target,metric\na,b,16777215\n")
    description = describe_network(str(file), "a", "b", None, {})
    assert not description["pair"]["static_path"]
    assert "maximum metric" in description["notes"][-1]


def test_assumptions_report_drained_edges_once():
    reports = [
        routing.rank_failures(LINKS, demands=DEMANDS).assumptions,
        routing.simulate_load(graphs.load(LINKS), "static", 1, DEMANDS).notes,
        routing.Experiment(LINKS, pairs="demands", demands=DEMANDS).assumptions,
        routing.Experiment(LINKS, "a", "c").assumptions,
    ]
    for notes in reports:
        assert sum("2 edges have IS-IS's maximum metric" in note for note in notes) == 1
