"""The metric and the capacity that events give a link."""

import pytest
from pytest import approx

import graphs
from routing import simulate_load

DEMANDS = graphs.Demands([0], [2], [10])


def add_link(network, **fields):
    event = {"kind": "add", "link": ["a", "c"], "delay": 1, **fields}
    return simulate_load(network, "static", 1, DEMANDS, events=[event])


@pytest.fixture
def network_in_gbps(tmp_path):
    file = tmp_path / "links.csv"
    file.write_text("source,target,delay,capacity_gbps\na,b,2,10\nb,c,2,10\n")
    return graphs.load(file)


@pytest.mark.parametrize("key", ["metric", "weight"])
@pytest.mark.parametrize(("metric", "expected_load"), [(3, 10), (4, 5), (5, 0), (16_777_215, 0)])
def test_metric_applies_where_routing_is_by_delay(network_in_gbps, key, metric, expected_load):
    run = add_link(network_in_gbps, **{key: metric})
    assert run.loads[-2] == expected_load
    assert run.network.delay[-2] == 1


@pytest.mark.parametrize("capacity", ["100G", "100 Gbit/s", "0.1Tbps", "100000 Mbps"])
def test_capacity_with_a_unit_is_converted(network_in_gbps, capacity):
    assert add_link(network_in_gbps, capacity=capacity).capacity[-1] == approx(100_000)


@pytest.mark.parametrize("kind", ["add", "capacity"])
def test_bare_capacity_beside_a_converted_column_is_ambiguous(network_in_gbps, kind):
    event = {"kind": kind, "link": ["a", "b"], "capacity": 100}
    if kind == "add":
        event["delay"] = 1
    with pytest.raises(ValueError, match='"100 Gbit/s" or "100 Mbit/s"'):
        simulate_load(network_in_gbps, "static", 1, DEMANDS, events=[event])


def test_capacity_with_a_unit_is_scaled_like_invented_capacities():
    run = add_link(graphs.Network.from_edges("ab", "bc", delay=2), capacity="100G")
    assert run.capacity[-1] == approx(10 * run.capacity[0])
