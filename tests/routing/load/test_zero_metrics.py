"""ECMP on cycles of zero metric: among the shortest paths, the fewest zero hops win."""

import networkx as nx
import numpy as np
import pytest
from pytest import approx

import graphs
import routing
from graphs.search.forest import find_zero_cycle_edges
from tests.helpers import ROOT
from tests.routing.load import reference

CASES = ROOT / "tests/cases"


def compute_loads(network, policy="static", down=(), demands=None):
    events = [reference.failure_of(network, down)] if len(down) else []
    return routing.simulate_load(network, policy, 1, demands=demands, events=events).loads


def get_used_links(network, loads):
    return {network.link(edge): loads[edge] for edge in np.flatnonzero(loads)}


def replace_zeros_with_epsilon(network):
    """With integer weights, 1/1024 is an exact infinitesimal."""
    weights = network.edge_data["weight"]
    weights = weights.copy()
    ends = list(zip(network.tails.tolist(), network.heads.tolist(), strict=True))
    zero_graph = nx.DiGraph(ends[edge] for edge in np.flatnonzero(weights == 0))
    for edge in np.flatnonzero(weights == 0):
        if nx.has_path(zero_graph, *reversed(ends[edge])):
            weights[edge] = 1 / 1024
    return network.replace(edge_data={**network.edge_data, "weight": weights})


@pytest.mark.parametrize("policy", ["static", "balancer", "weight-pushing"])
@pytest.mark.parametrize("row_order", [(0, 1, 2), (2, 1, 0), (1, 2, 0)])
def test_colocated_nodes_use_their_own_uplinks(policy, row_order, tmp_path):
    header, *rows = (CASES / "zero-metric.csv").read_text().splitlines()
    file = tmp_path / "links.csv"
    file.write_text("\n".join([header, *(rows[index] for index in row_order)]))
    network = graphs.load(file)
    loads = compute_loads(network, policy, demands=CASES / "zero-metric-demands.csv")
    assert get_used_links(network, loads) == {("a", "t"): 8, ("b", "t"): 8}


def test_metric_option_breaks_ties_on_its_own_zero_cycles():
    network = graphs.Network.from_edges("aab", "btt", directed=False, delay=1, price=[0, 1, 1])
    demands = graphs.Demands([0, 1], [2, 2], [8, 8])
    loads = compute_loads(network, "static:metric=price", demands=demands)
    assert get_used_links(network, loads) == {("a", "t"): 8, ("b", "t"): 8}


def test_only_edges_on_a_cycle_are_flagged():
    network = graphs.Network.from_edges("abccde", "bcadee", weight=[0, 0, 0, 0, 1, 0])
    on_cycle = find_zero_cycle_edges(network, network.weights("weight"))
    assert on_cycle.tolist() == [True, True, True, False, False, False]


@pytest.mark.parametrize("seed", range(18))
def test_loads_match_an_explicit_infinitesimal_under_each_failure(seed):
    network = reference.random_network(seed, zeros=True)
    perturbed = replace_zeros_with_epsilon(network)
    for down in [[], *network.list_physical_links()]:
        paths = reference.ecmp_paths(perturbed, down)
        expected = reference.loads_of(paths, network.demands.volumes, np.ones(network.n_edges))
        assert compute_loads(network, down=down) == approx(expected)


@pytest.mark.parametrize("near_zero", [1e-13, 1e-9, 1e-6])
def test_metric_below_the_tie_tolerance_counts_as_zero(near_zero):
    weights = [near_zero, 1.6e7, 1.6e7]
    network = graphs.Network.from_edges("aab", "btt", directed=False, weight=weights)
    loads = compute_loads(network, demands=graphs.Demands([0, 1], [2, 2], [8, 8]))
    assert get_used_links(network, loads) == {("a", "t"): 8, ("b", "t"): 8}


def test_zero_hops_cost_less_than_a_tiny_metric_beside_a_huge_one():
    weights = [0, 0, 1e-6, 2e-6, 1.6e7]
    network = graphs.Network.from_edges("sabst", "abttx", directed=False, weight=weights)
    demands = graphs.Demands([0], [network.node_index("t")], [8])
    loads = compute_loads(network, demands=demands)
    assert get_used_links(network, loads) == {("s", "a"): 8, ("a", "b"): 8, ("b", "t"): 8}


def test_tiny_metrics_still_split_evenly_beside_a_huge_one():
    weights = [1e-6, 1e-6, 2e-6, 1.6e7]
    network = graphs.Network.from_edges("sast", "attx", directed=False, weight=weights)
    demands = graphs.Demands([0], [network.node_index("t")], [8])
    loads = compute_loads(network, demands=demands)
    assert get_used_links(network, loads) == {("s", "a"): 4, ("a", "t"): 4, ("s", "t"): 4}


@pytest.mark.parametrize("seed", [1, 5, 7, 11, 13])
def test_one_pair_ecmp_uses_the_same_edges_as_the_whole_network(seed):
    network = reference.random_network(seed, zeros=True, links=22)
    policy = routing.ECMP(network, 0, 7, seed=0)
    for down in [[], *network.list_physical_links()[:6]]:
        loads = compute_loads(network, down=down, demands=graphs.Demands([0], [7], [1]))
        used_edges = set()
        for _ in range(200):
            used_edges.update(policy.choose(down=down).edges.tolist())
            policy.update(network.delay)
        assert used_edges == set(np.flatnonzero(loads).tolist())
