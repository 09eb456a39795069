import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import graphs
from graphs import Network


def test_edges_keep_their_positions_and_names():
    network = Network.from_edges("aaab", "bbcc", delay=[1, 2, 0, 3])
    assert network.nodes == ("a", "b", "c")
    assert [network.link(e) for e in range(4)] == [
        ("a", "b", 0),
        ("a", "b", 1),
        ("a", "c"),
        ("b", "c"),
    ]
    assert network.get_edge_indices([("a", "b", 1), 3, ["a", "c"]]).tolist() == [1, 3, 2]
    assert graphs.shortest_path(network, "a", "c", "delay").links == (("a", "c"),)
    assert pickle.loads(pickle.dumps(network)) == network


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda n: n.edge_index(("Paris", "Lyon")), "ambiguous"),
        (lambda n: n.edge_index(("Paris", "Nice")), "no link from Paris to Nice"),
        (lambda n: n.edge_index(9), "no edge 9"),
        (lambda n: n.node_index("pariss"), "did you mean 'Paris'"),
        (lambda n: n.weights("latency"), "choose from delay, hops"),
        (lambda n: graphs.shortest_path(n, "Nice", "Paris"), "no path leads"),
        (lambda n: graphs.shortest_path(n, "Nice", "Nice"), "both Nice"),
        (lambda n: n.tails.fill(0), "read-only"),
        (lambda n: Network.from_edges([1], [2, 3]), "1 tails but 2 heads"),
        (lambda n: Network.from_edges([1], [2], delay=[1, 2]), "delay has shape"),
        (lambda n: graphs.load("sndlib/gaent"), "did you mean 'sndlib/geant'"),
        (lambda n: graphs.load("grid:8"), "like grid:8x8"),
        (lambda n: graphs.load("grid:99999x99999"), "past the limit"),
    ],
)
def test_invalid_argument_error_names_the_cause(action, message):
    network = Network.from_edges(["Paris", "Paris", "Lyon"], ["Lyon", "Lyon", "Nice"], delay=1)
    with pytest.raises(ValueError, match=message):
        action(network)


@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph, nx.MultiGraph, nx.MultiDiGraph])
def test_networkx_round_trip_preserves_the_graph(kind):
    graph = kind()
    graph.add_node("alone", lon=1.0, lat=2.0)
    for tail, head, delay in [("a", (1, 2), 1.0), ((1, 2), 3, 0.0), ("a", (1, 2), 4.0)]:
        graph.add_edge(tail, head, delay=delay)
    restored = Network.from_networkx(graph).to_networkx()
    graph.graph["name"] = "network"
    assert type(restored) is kind
    assert nx.utils.graphs_equal(restored, graph)


def test_catalogue_has_delays_from_lengths_and_demands():
    network = graphs.load("sndlib/geant")
    assert network.delay == pytest.approx(0.005 * network.edge_data["km"])
    assert len(network.demands.volumes) == 462
    assert (network.tails[network.twins] == network.heads).all()
    assert "half of this network's demand" in " ".join(graphs.load("sndlib/ta1").notes)
    assert set(graphs.load("sndlib/atlanta").delay) == {1.0}


def test_every_catalogue_key_loads():
    keys = graphs.catalogue.names()
    assert len(keys) > 700
    for key in [key for key in keys if not key.startswith("gabriel") or key.endswith("/0")]:
        assert np.isfinite(graphs.load(key).delay).all()


@pytest.mark.parametrize(
    ("recipe", "edges", "paths"),
    [
        ("grid-dag:3x4", 17, 10),
        ("grid:3x3", 24, 12),
        ("layered:3x2", 12, 8),
        ("parallel:3x2", 6, 9),
    ],
)
def test_generators_have_their_closed_form_sizes(recipe, edges, paths):
    network = graphs.load(recipe)
    assert network.n_edges == edges
    assert graphs.count_paths(graphs.Problem(network, 0, network.n_nodes - 1)) == paths


@pytest.mark.parametrize("recipe", ["random-dag:30", "geometric:60", "grid:4x4"])
def test_generators_are_seeded(recipe):
    assert graphs.load(recipe) == graphs.load(f"{recipe}:seed=0") != graphs.load(f"{recipe}:seed=1")


@pytest.mark.parametrize("extension", ["json", "graphml", "csv"])
def test_missing_attribute_values_survive_saving(tmp_path, extension):
    network = Network.from_edges(
        "abc", "bcd", delay=1, owner=["x", None, 7], age=[None, 2, 3], spare=[None] * 3
    )
    assert network.edge_data["owner"].tolist() == ["x", "", "7"]
    graphs.save(network, tmp_path / f"saved.{extension}")
    assert graphs.load(tmp_path / f"saved.{extension}") == network


def test_labelled_weights_are_aligned_by_label():
    network = graphs.Network.from_edges("ssa", "tat")
    weights = {("a", "t"): 3, ("s", "t"): 1, ("s", "a"): 2}
    assert network.weights(weights).tolist() == [1, 2, 3]
    assert network.weights(pd.Series([3, 1, 2], index=[2, 0, 1])).tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match="no value for link s -> a"):
        network.weights({("a", "t"): 3, ("s", "t"): 1})
