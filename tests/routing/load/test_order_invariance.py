"""Loads and failure rankings do not depend on the order of rows or on the numbering of nodes."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import graphs
import routing
from routing.traffic.model import TrafficModel

NODE_COUNT = 8
FIGURES = ("cut_off", "dropped", "utilisation", "mean_loss_change", "worst_change")
METRICS = {"integer": [0, 0, 1, 1, 2], "mixed": [0, 1e-13, 1e-6, 0.1, 0.3, 1.6e7, 16777215]}


def generate_links(random, metrics, directed):
    """A ring with chords and parallel links. The few distinct values make many ties."""
    ends = [(node, (node + 1) % NODE_COUNT) for node in range(NODE_COUNT)]
    ends += [tuple(sorted(random.choice(NODE_COUNT, 2, replace=False))) for _ in range(4)]
    ends += [ends[index] for index in random.integers(len(ends), size=4)]
    links = pd.DataFrame([(f"n{a}", f"n{b}") for a, b in ends], columns=["source", "target"])
    links["circuit_id"] = [f"c{index}" for index in range(len(links))]
    links["metric"] = random.choice(metrics, len(links))
    links["delay"] = random.choice([1, 2], len(links))
    links["capacity"] = random.choice([10, 20], len(links))
    links["srlg"] = random.choice(["duct1", "duct2", "duct3"], len(links))
    if not directed:
        return links
    return pd.concat([links, links.rename(columns={"source": "target", "target": "source"})])


def generate_demands(random):
    sites = [f"n{node}" for node in random.choice(NODE_COUNT, 5, replace=False)]
    rows = [
        (round_, source, target, random.choice([0.1, 3.3]))
        for round_ in range(2)
        for source in sites
        for target in sites
        if source != target
    ]
    return pd.DataFrame(rows, columns=["round", "source", "target", "volume"])


def renumber_nodes(network, random):
    order = random.permutation(network.n_nodes)
    new_index = np.argsort(order)
    return network.replace(
        nodes=tuple(network.nodes[index] for index in order),
        tails=new_index[network.tails],
        heads=new_index[network.heads],
        node_data={name: values[order] for name, values in network.node_data.items()},
    )


def identify_edge(network, link):
    """By circuit, as the default keys of parallel links are their row numbers."""
    return *link[:2], network.edge_data["circuit_id"][network.edge_index(link)]


def compute_loads(network, demands, policy):
    loads = routing.simulate_load(network, policy, 1, demands).loads
    return {identify_edge(network, network.link(edge)): load for edge, load in enumerate(loads)}


def summarise_ranking(network, demands):
    """The ranking's names, in order, and its figures."""
    ranking = routing.rank_failures(network, demands=demands, fail="links,nodes,groups", workers=1)
    failures = {None: None}
    names = [identify_edge(network, ranking.normal["busiest_link"])]
    figures = []
    for row in ranking.links:
        failure = identify_edge(network, row["link"]) if row["link"] else row["failure"]
        failures[row["failure"]] = failure
        names.append((failure, identify_edge(network, row["busiest_link"]), row["round"]))
        figures += [row[name] for name in FIGURES]
    for row in ranking.loads:
        names.append((identify_edge(network, row["link"]), failures[row["failure"]], row["round"]))
        figures += [row["normal"], row["worst"]]
    return names, figures


@pytest.fixture(params=range(12))
def scenarios(request, tmp_path):
    """A network with its demands, and the same with rows shuffled and nodes renumbered."""
    seed = request.param
    random = np.random.default_rng(seed)
    metrics = METRICS["mixed" if seed % 3 == 2 else "integer"]
    directed = bool(seed % 2)
    links = generate_links(random, metrics, directed)
    demands = generate_demands(random)
    file = tmp_path / "links.csv"
    options = {"directed": directed}
    if seed % 4 == 3:
        links["key"] = links["circuit_id"]
    links.to_csv(file, index=False)
    original = graphs.load(file, **options)
    links.sample(frac=1, random_state=seed).to_csv(file, index=False)
    shuffled = renumber_nodes(graphs.load(file, **options), random)
    return (original, demands), (shuffled, demands.sample(frac=1, random_state=seed))


@pytest.mark.parametrize("policy", ["static", "balancer"])
def test_initial_loads_are_independent_of_order(scenarios, policy):
    original, shuffled = scenarios
    assert compute_loads(*shuffled, policy) == approx(compute_loads(*original, "static"))


def test_failure_ranking_is_independent_of_order(scenarios):
    original, shuffled = scenarios
    expected_names, expected_figures = summarise_ranking(*original)
    names, figures = summarise_ranking(*shuffled)
    assert names == expected_names
    assert figures == approx(expected_figures, abs=1e-7)


def test_ties_are_broken_by_name():
    network = graphs.Network.from_edges("szsy", "ztyt", directed=False, delay=1, capacity=10)
    demands = graphs.Demands([0], [network.node_index("t")], [4])
    ranking = routing.rank_failures(network, demands=demands)
    assert [row["failure"] for row in ranking.links] == ["s - y", "s - z", "y - t", "z - t"]
    assert ranking.normal["busiest_link"] == ("s", "y")
    assert ranking.loads[0]["link"] == ("s", "y")
    assert ranking.loads[0]["failure"] == "s - z"


def collect_invented_demands(network):
    demands = TrafficModel(network).schedule.demands
    return {
        (network.nodes[origin], network.nodes[destination]): volume
        for origin, destination, volume in zip(*demands, strict=True)
    }


def test_invented_demands_are_independent_of_node_order():
    network = graphs.load("grid:15x15")
    renumbered = renumber_nodes(network, np.random.default_rng(0))
    expected = collect_invented_demands(network)
    assert len(expected) == 200 * 199
    assert collect_invented_demands(renumbered) == expected
