"""One link's queue on both engines, against queueing theory, and the settings of queues."""

import numpy as np
import pytest
from pytest import approx

import graphs
import routing
from routing import simulate_load
from routing.traffic.model import TrafficModel
from tests.helpers import DATA, needs_data
from tests.routing.load import omnet

MIXED_SIZES = [64, 576, 1500]
ENGINES = {"flow": {}, "packet": {"engine": "packet", "round_duration": 2000}}
each_engine = pytest.mark.parametrize("engine", ENGINES)


def simulate_link(utilisation, engine="flow", rounds=12, edge_data=None, **options):
    """A link of 1 Gbit/s and 2 ms."""
    edge_data = {"delay": 2, "capacity": 1000} | (edge_data or {})
    network = graphs.Network.from_edges("s", "t", **edge_data)
    demands = graphs.Demands([0], [1], [1000 * utilisation])
    return simulate_load(network, "static", rounds, demands, **ENGINES[engine] | options)


def get_service_times(packet_size):
    return np.atleast_1d(packet_size) * 8 / 1e6


def run_lindley_recursion(utilisation, packet_size, buffer, count=400_000):
    """The mean wait and the drop probability of one queue, simulated in plain Python."""
    random = np.random.default_rng(1)
    service_times = get_service_times(packet_size)
    gaps = random.exponential(service_times.mean() / utilisation, count)
    services = random.permutation(np.resize(service_times, count))
    gaps *= services.mean() / utilisation / gaps.mean()  # so that the load has no sampling error
    backlog = 0.0
    waits = []
    for gap, service in zip(gaps, services, strict=True):
        backlog = max(backlog - gap, 0.0)
        if backlog <= buffer:
            waits.append(backlog)
            backlog += service
    return np.mean(waits), 1 - len(waits) / count


@each_engine
@pytest.mark.parametrize("packet_size", [1500, MIXED_SIZES], ids=["M/D/1", "M/G/1"])
@pytest.mark.parametrize("utilisation", [0.3, 0.7, 0.9])
def test_wait_below_saturation_is_pollaczek_khinchine(engine, packet_size, utilisation):
    service = get_service_times(packet_size)
    expected = utilisation * np.mean(service**2) / (2 * service.mean() * (1 - utilisation))
    run = simulate_link(utilisation, engine, packet_size=packet_size)
    wait = run.mean("latency") - 2 - service.mean()
    assert wait == approx(expected, rel=0.03 if engine == "packet" else 1e-9)
    assert not run.dropped.any()


@each_engine
@pytest.mark.parametrize("packet_size", [1500, MIXED_SIZES], ids=["M/D/1", "M/G/1"])
@pytest.mark.parametrize("utilisation", [1.1, 2])
def test_overloaded_link_fills_its_buffer_and_drops_the_excess(engine, packet_size, utilisation):
    run = simulate_link(utilisation, engine, 4, packet_size=packet_size, buffer=20)
    assert run.mean("latency", 1) == approx(22, rel=0.005)
    assert run.mean("dropped", 1) == approx(1 - 1 / utilisation, abs=0.002)
    assert run.carried == approx([1000])


@each_engine
@pytest.mark.parametrize("packet_size", [1500, MIXED_SIZES], ids=["M/D/1", "M/G/1"])
@pytest.mark.parametrize("utilisation", [0.95, 1, 1.05])
def test_small_buffer_near_saturation_matches_lindley_recursion(engine, packet_size, utilisation):
    service = get_service_times(packet_size).mean()
    wait, dropped = run_lindley_recursion(utilisation, packet_size, 32 * service)
    run = simulate_link(utilisation, engine, packet_size=packet_size, buffer="32 packets")
    assert run.mean("latency") - 2 - service == approx(wait, rel=0.05)
    assert run.mean("dropped") == approx(dropped, abs=0.003)


@each_engine
@pytest.mark.parametrize("utilisation", [0.2, 1, 3])
def test_link_without_buffer_drops_by_erlangs_formula(engine, utilisation):
    run = simulate_link(utilisation, engine, 3, buffer=0)
    assert run.mean("dropped") == approx(utilisation / (1 + utilisation), abs=0.004)
    assert run.mean("latency") == approx(2.012)


@pytest.mark.parametrize("buffer", [0.005, 0.4, 50])
def test_cost_slope_is_the_derivative_and_marginal_cost_never_falls(buffer):
    network = graphs.Network.from_edges("s", "t", delay=2, capacity=1000)
    curves = TrafficModel(network, graphs.Demands([0], [1], [1]), buffer=buffer).curves
    near_full = np.geomspace(1e-4, 500, 40)
    loads = np.r_[1000 - near_full[::-1], 1000, 1000 + near_full]
    differences = [
        (curves.compute_cost(0, x + 1e-5) - curves.compute_cost(0, x - 1e-5)) / 2e-5 for x in loads
    ]
    assert [curves.compute_slope(0, x) for x in loads] == approx(differences, rel=1e-3)
    assert np.diff([curves.compute_marginal_cost(0, x) for x in loads]).min() > -1e-9


@pytest.mark.parametrize(
    ("edge_data", "buffer", "expected"),
    [
        ({}, None, 50),
        ({}, "20000us", 20),
        ({}, "2.5 MB", 20),
        ({}, "20Mb", 20),
        ({}, "1000 packets", 12),
        ({"buffer": 20}, None, 20),
        ({"buffer": 20}, 30, 30),
        ({"buffer": np.nan}, None, 50),
        ({"buffer": "2.5MB"}, None, 20),
        ({"Buffer (us)": 20_000}, None, 20),
        ({"buffer_kb": 2500}, None, 20),
        ({"buffer_packets": 1000}, None, 12),
        ({"depth_ms": 20}, "depth_ms", 20),
    ],
)
def test_buffer_is_read_from_the_argument_or_a_column(edge_data, buffer, expected):
    run = simulate_link(2, edge_data=edge_data, buffer=buffer)
    assert run.latency[0] == approx(2 + expected, abs=0.001)


@pytest.mark.parametrize(
    ("heading", "cell"),
    [("buffer", "20"), ("Buffer", "20 ms"), ("buffer_MB", "2.5"), ("Buffer", "2.5 MB"),
     ("buffer (packets)", "1666.67"), ("Buffer Size", "2500 kB"),
     ("buffer (Mb)", "20"), ("buffer_delay_ms", "20"), ("buffer_kb", "20ms")],
)  # fmt: skip
def test_buffer_column_is_read_from_a_file(tmp_path, heading, cell):
    file = tmp_path / "links.csv"
    file.write_text(f"source,target,km,capacity_gbps,{heading}\ns,t,400,1,{cell}\n")
    run = simulate_load(graphs.load(file), "static", 1, graphs.Demands([0], [1], [2000]))
    assert run.latency[0] == approx(22, abs=0.001)


def test_times_follow_the_unit_of_the_delays():
    network = graphs.Network.from_edges("s", "t", delay=0.002, capacity=1000)
    network = network.replace(units={"delay": "s"})
    for options in ({}, {"engine": "packet"}):
        run = simulate_load(network, "static", 6, graphs.Demands([0], [1], [2000]), **options)
        assert run.latency[-1] == approx(0.052, rel=0.001)


def test_measured_wait_replaces_the_packet_size_but_not_the_buffer():
    assert simulate_link(0.5, queue="300us").latency[0] == approx(2.3)
    assert simulate_link(100, queue=0.3).latency[0] == approx(52, abs=0.31)


def test_assumptions_state_packet_size_and_buffer():
    notes = " ".join(simulate_link(0.5, packet_size="9kB", buffer=7).notes)
    assert "packet_size = 9,000 bytes and buffer = 7 ms" in notes


@pytest.mark.parametrize("scale", [1e-6, 1, 1e9])
def test_invented_capacities_queue_as_10_gbps_links_at_any_scale_of_the_demands(scale):
    network = graphs.Network.from_edges("s", "t", delay=2)
    run = simulate_load(network, "static", 1, graphs.Demands([0], [1], [scale]), load=0.5)
    assert run.loads == approx([scale])
    assert run.latency[0] == approx(2 + 0.0012 + 0.0006)


def test_invented_capacities_follow_demands_that_name_a_unit(tmp_path):
    file = tmp_path / "demands.csv"
    file.write_text("source,target,mbps\ns,t,50\n")
    run = simulate_load(graphs.Network.from_edges("s", "t", delay=2), "static", 1, file, load=0.5)
    assert run.latency[0] == approx(2 + 0.12 + 0.06)


def test_invented_demands_and_capacities_are_in_mbps():
    run = simulate_load(graphs.load("topozoo/Abilene"), "static", 1)
    assert np.median(run.capacity) == approx(10_000)


def test_one_pair_and_failures_use_the_same_queues():
    network = graphs.Network.from_edges("ssa", "tat", delay=[2, 2, 2], capacity=[1000, 100, 1e6])
    options = {"demands": graphs.Demands([0], [1], [500]), "packet_size": 500, "buffer": 10}
    traffic = routing.adversaries.Traffic(network, swing=0, spread=0, **options)
    result = routing.simulate(routing.Static(network, "s", "t"), traffic, 3)
    assert result.mean_loss == approx(2.006)
    worst = routing.rank_failures(network, **options).links[0]
    assert worst["mean_loss_change"] == approx(4 + 10 + 0.04 - 0.025 - 2.006, abs=1e-4)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"packet_size": 0}, "packet_size"),
        ({"packet_size": []}, "packet_size"),
        ({"packet_size": "large"}, "packet_size"),
        ({"buffer": -1}, "buffer"),
        ({"buffer": "buffr", "edge_data": {"buffer": 1}}, "did you mean 'buffer'"),
        ({"edge_data": {"buffer_size": 250_000}}, "names no unit"),
        ({"queue": 100}, "raise buffer"),
        ({"engine": "packet", "round_duration": "1ns"}, "raise round_duration"),
        ({"buffer": "5 furlongs"}, "buffer"),
        ({"edge_data": {"buffer": -1}}, "link s -> t: buffer"),
        ({"engine": "packet", "round_duration": 0}, "round_duration"),
        ({"engine": "packet", "sources": "pareto"}, "on-off"),
        ({"engine": "packet", "queue": 1}, "queue requires"),
        ({"engine": "packet", "edge_data": {"b": 0.15, "power": 4}}, "road"),
        ({"sources": "on-off"}, 'requires engine="packet"'),
    ],
)
def test_invalid_queue_setting_error_names_the_cause(options, cause):
    with pytest.raises(ValueError, match=cause):
        simulate_link(0.5, **options)


@needs_data
@pytest.mark.parametrize(
    ("options", "max_error"), [({}, 0.035), ({"engine": "packet", "round_duration": 5000}, 0.025)]
)
def test_path_delays_match_omnet(options, max_error):
    errors = []
    for sample in omnet.SAMPLES:
        run, flows = omnet.simulate_sample(sample, **options)
        errors.append(
            omnet.compute_mean_error(run.to_demand_frame().mean_latency, flows.mean_delay)
        )
    assert np.mean(errors) <= max_error


@needs_data
@pytest.mark.parametrize("load", [0.9, None])
@pytest.mark.parametrize("name", ["Abilene", "Geant2012"])
def test_engines_agree_under_static_routing(name, load):
    network = graphs.load(DATA / f"repetita/{name}.graph")
    flow = simulate_load(network, "static", load=load)
    packet = simulate_load(
        network, "static", 300 if load is None else 10, load=load, engine="packet"
    )
    assert packet.mean("latency") == approx(flow.mean("latency"), rel=0.03)
    assert packet.mean("dropped") == approx(flow.mean("dropped"), abs=0.003)
