import math

import networkx as nx
import numpy as np
import pytest
from scipy.sparse import csgraph, csr_array

import graphs
from graphs.jit.vectors import exp, log, sin
from graphs.search import EdgeMask
from tests.helpers import brute_force_paths, random_multigraph


def compute_scipy_distance(network, weights, source, target):
    up = np.isfinite(weights)
    matrix = csr_array(
        (weights[up], (network.tails[up], network.heads[up])), (network.n_nodes,) * 2
    )
    return csgraph.dijkstra(matrix, indices=source)[target]


@pytest.mark.parametrize("dag", [False, True])
def test_paths_match_brute_force(dag):
    for seed in range(60):
        network = random_multigraph(seed, dag)
        problem, all_paths = graphs.Problem(network, 0, 5), brute_force_paths(network, 0, 5)
        weights = np.random.default_rng(seed).integers(-3 * dag, 4, network.n_edges)
        best = min(weights[path].sum() for path in all_paths)
        assert graphs.shortest_path(network, 0, 5, weights).cost(weights) == best
        assert sorted(p.edges.tolist() for p in graphs.simple_paths(problem)) == sorted(all_paths)
        assert graphs.count_paths(problem) == len(all_paths)
        assert graphs.count_paths(problem, max_hops=3) == sum(len(path) <= 3 for path in all_paths)
        assert problem.max_hops >= max(map(len, all_paths))
        assert not problem.is_dag or problem.max_hops == max(map(len, all_paths))
        costs = sorted(network.delay[path].sum() for path in all_paths)
        assert [p.cost() for p in graphs.k_shortest_paths(problem, 4)] == costs[:4]


@pytest.mark.parametrize("name", ["grid:14x14", "grid-dag:14x14", "geometric:150", "gabriel/200/0"])
@pytest.mark.parametrize("regime", ["calm", "wild", "failing", "near"])
def test_repeated_searches_match_scipy(name, regime):
    network, random = graphs.load(name), np.random.default_rng(1)
    problem = graphs.Problem(network, *graphs.far_pair(network))
    if regime == "near":
        problem = graphs.Problem(network, problem.static_path.nodes[-3], problem.target)
    search = problem.create_monotone_search(EdgeMask(network.n_edges)).pruned_search
    pair_search, route = problem.create_pair_search(), problem.create_route()
    totals, means = np.zeros(network.n_edges), random.uniform(0.2, 0.8, network.n_edges)
    for _ in range(400):
        losses = (
            random.pareto(0.7, len(means))
            if regime == "wild"
            else means + 0.2 * random.random(len(means))
        )
        totals += losses
        weights = np.where(random.random(len(means)) < 0.05 * (regime == "failing"), np.inf, totals)
        expected = compute_scipy_distance(network, weights, problem.start, problem.end)
        assert search.find_cost(weights, totals) == pytest.approx(expected, rel=1e-12)
        if search.update_route(route, weights):
            assert problem.is_path(route.get_edges())
            assert route.compute_cost(weights) == pytest.approx(expected, rel=2e-12)
        assert pair_search.find_cost(losses) == pytest.approx(
            compute_scipy_distance(network, losses, problem.start, problem.end)
        )


def test_negative_weights_require_a_dag():
    network = graphs.Network.from_edges("ssa", "tat")
    assert graphs.shortest_path(network, "s", "t", [1, 2, -2]).cost([1, 2, -2]) == 0
    with pytest.raises(ValueError, match="only finite weights on a DAG"):
        graphs.shortest_path(graphs.load("grid:3x3"), 0, 8, -np.ones(24))


def test_grid_path_count_is_a_binomial_coefficient():
    network = graphs.load("grid-dag:12x12")
    assert graphs.count_paths(graphs.Problem(network, 0, 143)) == math.comb(22, 11)


def test_path_enumeration_is_not_blocked_by_dead_ends():
    graph = nx.complete_graph(40)
    graph.add_edges_from([("s", 0), (0, "t")])
    problem = graphs.Problem(graphs.Network.from_networkx(graph), "s", "t")
    assert graphs.count_paths(problem) == 1
    with pytest.raises(graphs.TooLarge):
        graphs.count_paths(problem, max_hops=30, limit=1000)


def test_flow_constraints_hold_on_every_path():
    network = random_multigraph(3)
    edges, incidence, supply = graphs.flow_constraints(graphs.Problem(network, 0, 5))
    for path in brute_force_paths(network, 0, 5):
        assert (incidence @ np.isin(edges, path) == supply).all()


def test_vectorised_functions_are_accurate():
    for x in np.random.default_rng(0).uniform(-690, 690, 2000):
        assert exp(x) == pytest.approx(math.exp(x), rel=1e-15, abs=0)
        assert log(math.exp(x / 20)) == pytest.approx(math.log(math.exp(x / 20)), rel=1e-15)
        assert sin(x / 440) == pytest.approx(math.sin(x / 440), rel=1e-15)
    assert exp(-np.inf) == 0
