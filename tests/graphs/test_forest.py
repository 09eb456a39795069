"""Trees and split ratios towards many destinations, against networkx."""

import numpy as np
import pytest
from pytest import approx

import graphs
from graphs.search.forest import Forest
from graphs.search.splits import Splits
from tests.helpers import brute_force_paths
from tests.routing.load.reference import random_network, towards


def make_forest_and_splits(network):
    roots = np.arange(network.n_nodes)
    return Forest(network, roots), Splits(roots, network.n_edges)


def test_tied_parallel_links_do_not_overflow_the_scratch_buffer():
    network = graphs.Network.from_edges("ab" + "a" * 30, "tt" + "b" * 30)
    (forest, splits), root = make_forest_and_splits(network), network.node_index("t")
    tree = forest.trees[root]
    capacity, guarded = len(tree.settled), np.full(len(tree.settled) + 50, 999, np.uint32)
    tree.settled = guarded[:capacity]
    for direct in ([1.0, 2], [9.0, 1]):
        forest.write_tree(root, np.array(direct + [1] * 30), splits)
    assert (guarded[capacity:] == 999).all()


def list_split_arcs(splits, k):
    arcs = slice(splits.start[k], splits.stop[k])
    columns = splits.tail, splits.head, splits.edge, splits.share
    return list(zip(*(column[arcs].tolist() for column in columns), strict=True))


@pytest.mark.parametrize("rate", [None, np.inf], ids=["follow", "spread"])
@pytest.mark.parametrize("seed", range(6))
def test_paths_stay_shortest_as_weights_drift_jump_and_fail(seed, rate):
    network, random = random_network(seed, nodes=12, links=24), np.random.default_rng(seed)
    (forest, splits), weights = make_forest_and_splits(network), np.zeros(network.n_edges)
    for round_ in range(15):
        weights = weights * (round_ % 5 > 0) + random.integers(3, size=network.n_edges)
        down = np.flatnonzero(random.random(network.n_edges) < 0.1)
        masked = weights.copy()
        masked[down] = np.inf
        if rate:
            forest.split_all(masked, rate, splits)
        else:
            forest.follow_all(masked, splits)
        for root in network.nodes:
            (distance, shortest), shares = towards(network, root, weights, down), {root: 1}
            for tail, head, edge, share in list_split_arcs(splits, root):
                assert (tail, head, edge) in shortest
                assert shares[head] == approx(1)
                shares[tail] = shares.get(tail, 0) + share
            assert shares == approx(dict.fromkeys(distance, 1))


@pytest.mark.parametrize("rate", [0.0, 0.7, 1e6])
@pytest.mark.parametrize("seed", [1, 5, 7])
def test_path_share_falls_exponentially_with_its_weight(seed, rate):
    network = random_network(seed, nodes=6, links=11)
    weights = np.random.default_rng(seed).uniform(1, 3, network.n_edges)
    forest, splits = make_forest_and_splits(network)
    forest.split_all(weights, rate, splits)
    distance, _ = towards(network, 0, weights)
    shares = {edge: share for _, _, edge, share in list_split_arcs(splits, 0)}
    for source in distance.keys() - {0}:
        paths = [
            path
            for path in brute_force_paths(network, source, 0)
            if all(distance[network.heads[e]] < distance[network.tails[e]] for e in path)
        ]
        totals = np.array([weights[path].sum() for path in paths])
        mass = np.exp(rate * (totals.min() - totals))
        assert [np.prod([shares[e] for e in path]) for path in paths] == approx(mass / mass.sum())


def test_costs_that_differ_by_rounding_are_equal():
    network = graphs.Network.from_edges("ssa", "tat")
    forest, splits = make_forest_and_splits(network)
    forest.split_all(np.array([0.3, 0.1, 0.2]), np.inf, splits)
    assert [arc[3] for arc in list_split_arcs(splits, network.node_index("t"))] == [1, 0.5, 0.5]
