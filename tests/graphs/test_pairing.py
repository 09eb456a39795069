"""Which one-way edges are the two directions of one physical link."""

import itertools

import numpy as np
import pytest
from pytest import approx

import graphs
import routing
from tests.helpers import ROOT

CASES = ROOT / "tests/cases"


def check_links(network, expected):
    """In every order of the edges, the physical links are the `expected` sets of edges."""
    for order in map(np.array, itertools.permutations(range(network.n_edges))):
        links = network.select_edges(order).list_physical_links()
        assert sorted(sorted(order[edges].tolist()) for edges in links) == expected


def build_network(tails="aabb", heads="bbaa", **attributes):
    return graphs.Network.from_edges(tails, heads, **attributes)


def test_key_has_precedence_over_identifier():
    network = build_network(circuit_id=["p", "q", "p", "q"])
    check_links(network.replace(given_keys=("x", "y", "y", "x")), [[0, 3], [1, 2]])


@pytest.mark.parametrize("column", ["circuit_id", "Circuit", "link_id", "name"])
def test_identifier_has_precedence_over_attributes(column):
    network = build_network(capacity=[1, 2, 1, 2], **{column: ["p", "q", "q", "p"]})
    check_links(network, [[0, 3], [1, 2]])


@pytest.mark.parametrize(
    "attributes",
    [
        {"source_port_id": [0, 1, 1, 0]},
        {"label": ["e0", "e1", "e3", "e2"]},
        {"circuit_id": ["", "p", "q", ""]},
        {"delay": [1, 2, 2.1, 1.1]},
    ],
)
def test_equal_capacity_pairs_edges_without_a_shared_identifier(attributes):
    check_links(build_network(capacity=[1, 2, 1, 2], **attributes), [[0, 2], [1, 3]])


def test_equal_attributes_have_precedence_over_sorted_order():
    check_links(build_network(delay=[1, 2, 2, 3]), [[0, 3], [1, 2]])


def test_sorted_order_pairs_edges_with_no_equal_attribute():
    check_links(build_network(delay=[1, 5, 5.1, 1.1]), [[0, 3], [1, 2]])


def test_surplus_edge_stays_unpaired():
    check_links(build_network("aab", "bba", capacity=[1, 2, 2], delay=[1, 2, 3]), [[0], [1, 2]])


def test_self_loops_and_one_way_edges_stay_unpaired():
    check_links(build_network("aaaa", "aabb"), [[0], [1], [2], [3]])


def test_two_way_row_is_not_paired_with_one_way_rows():
    network = graphs.load(CASES / "mixed-directions.csv")
    assert network.delay.tolist() == [9, 1, 1, 9]
    check_links(network, [[0, 3], [1, 2]])
    assert network.get_both_directions(3).tolist() == [0, 3]


def test_each_circuit_fails_in_both_directions():
    ranking = routing.rank_failures(CASES / "circuits.csv", demands=CASES / "circuits-demands.csv")
    circuits = ranking.traffic.network.edge_data["circuit_id"]
    assert [circuits[edges].tolist() for edges in ranking.edges] == [["big"] * 2, ["small"] * 2]
    assert [row["dropped"] for row in ranking.links] == approx([0.259, 0], abs=1e-3)
