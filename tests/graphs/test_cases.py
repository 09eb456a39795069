"""The files in tests/cases, each of which stands for a kind that people publish."""

import numpy as np
import pytest

import graphs
from tests.helpers import ROOT

CASES = ROOT / "tests" / "cases"


def list_links(network):
    return [network.link(edge)[:2] for edge in range(network.n_edges)]


@pytest.mark.parametrize(
    ("file", "options", "source", "target", "cost"),
    [
        ("matrix.csv", {}, "North", "South", 22),
        ("workbook.xlsx", {}, "p", "r", 5),
        ("meancolumn.csv", {"delay": "mean"}, "p", "r", 25),
        ("ends.csv", {}, "p", "r", 7),
        ("direction.csv", {}, "3", "1", 5),
        ("roads.csv", {}, "1", "2", 60),
        ("feet.csv", {}, "a", "b", 1.609344 * 0.005),
        ("exponents.gml", {}, 0, 1, 0.00005),
    ],
)
def test_case_file_gives_the_expected_minimum_delay(file, options, source, target, cost):
    network = graphs.load(CASES / file, **options)
    assert graphs.shortest_path(network, source, target, "delay").cost() == pytest.approx(cost)
    assert network.delay_unit == ("s" if file == "roads.csv" else "ms")


@pytest.mark.parametrize(
    ("file", "options", "costs"),
    [
        ("units.csv", {}, [8.5, 21.5]),
        ("marktimeout.csv", {}, [7, 10]),
        ("zerotimeout.csv", {}, [20] * 4),
        ("labels.csv", {}, [9, 11]),
        ("prometheus.json", {}, [5, 7]),
        ("sideways.csv", {}, [5, 9]),
        ("thousands.csv", {"decimal": "point"}, [700]),
    ],
)
def test_trace_file_gives_the_expected_minimum_cost_in_each_round(file, options, costs):
    trace = graphs.load_trace(CASES / file, **options)
    assert sorted(trace.network.nodes) == ["p", "q", "r"]
    assert graphs.load(CASES / file, **options) == trace.network
    best = [graphs.shortest_path(trace.network, "p", "r", row).cost(row) for row in trace.values]
    assert best == pytest.approx(costs)


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ("meancolumn.csv", "whether the delay is under mean, std.*--delay none"),
        ("thousands.csv", "line 2: Value '1,200' is ambiguous.*--decimal"),
        ("hyper.graphml", "hyperedges are not read"),
        ("fping.txt", "log of ping, fping"),
        ("blocks.txt", "line 1 has 1 cell where 3 are expected.*several tables"),
        ("routers.dot", "DOT is not read; save the links as CSV, GraphML"),
    ],
)
def test_ambiguous_or_invalid_case_file_is_refused(file, message):
    with pytest.raises(ValueError, match=message):
        graphs.load(CASES / file)


def test_speed_column_is_ambiguous_and_metric_column_is_read():
    network = graphs.load(CASES / "speed.csv")
    assert network.default_metric == "igp_metric"
    with pytest.raises(ValueError, match=r"numbers under speed.*--capacity none"):
        network.check_capacity_was_read()
    graphs.load(CASES / "speed.csv", capacity="none").check_capacity_was_read()
    answered = graphs.load(CASES / "speed.csv", capacity="speed", metric="none")
    assert (answered.edge_data["capacity"][0], answered.default_metric) == (10_000, "delay")


def test_trace_timestamps_in_milliseconds_and_hours_are_parsed():
    assert len(graphs.load_trace(CASES / "milliseconds.csv", interval="2min").values) == 2
    hours = graphs.load_trace(CASES / "hours.csv").dates
    assert (hours == np.datetime64("2024-01-31T22") + np.arange(4)).all()


def test_readers_follow_the_format_specifications():
    assert graphs.load(CASES / "exponents.gml").edge_data["capacity"][0] == 1e10
    assert graphs.load(CASES / "comment.gml").delay.tolist() == [1, 1, 2, 2]
    assert list_links(graphs.load(CASES / "positions.json"))[::2] == [(1, 2), (2, 3)]
    assert list_links(graphs.load(CASES / "nested.graphml")) == [("b", "c"), ("a", "b"), ("b", "a")]
    roads = graphs.load(CASES / "lanes_net.tntp").edge_data
    assert roads["lanes"].tolist() == [2, 2]
    assert "link_type" not in roads
