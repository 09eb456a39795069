"""The packet engine: conservation, event order, distributions, limits and interfaces."""

import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from typer.testing import CliRunner

import graphs
import routing
from routing import simulate_load
from routing.cli import app
from routing.packets import forwarding
from tests.helpers import ROOT
from tests.routing.load import reference
from tests.routing.load.reference import failure_of, random_network
from tests.routing.load.test_rounds import POLICIES

DIAMOND = ROOT / "tests/cases/diamond.csv"


def simulate_packets(network, policy="static", rounds=10, volume=None, **options):
    demands = None if volume is None else graphs.Demands([0], [1], [volume])
    return simulate_load(network, policy, rounds, demands, engine="packet", **options)


def make_link(delay=2, capacity=100):
    return graphs.Network.from_edges("s", "t", delay=delay, capacity=capacity)


def run_command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("seed", range(4))
def test_packets_are_conserved_under_failures_and_route_changes(policy, seed):
    network = random_network(seed, volume=[2, 12][seed % 2], zeros=seed > 1)
    links = network.list_physical_links()
    events = [
        failure_of(network, links[9], start=0, end=4),
        failure_of(
            network, np.r_[links[seed], reference.edges_at(network, 3)], start=6, detect=seed
        ),
        {"kind": "add", "link": [0, 7], "delay": 1, "capacity": 15, "start": 2, "end": 9},
        {"kind": "slow", "link": list(network.link(links[5][0])), "add": 40, "start": 1, "end": 5},
        {"kind": "surge", "factor": 0, "start": 14},
    ]
    options = {"share": [1, 0.6][seed % 3 == 1], "events": events, "lag": seed % 2}
    run = simulate_packets(network, policy, 30, packet_size=[64, 200], **options)
    counts = run.packets
    finished = counts.delivered + counts.dropped + counts.cut_off + counts.lost
    assert ((counts.sent - finished).cumsum() == counts.in_flight).all()
    assert counts.in_flight[-1] == 0
    assert counts.lost[11:].sum() == 0
    offered_packets = run.volume[1:].sum() * 50 * 125 / 132
    assert counts.sent[1:].sum() == approx(offered_packets, abs=5 * offered_packets**0.5)


@pytest.mark.parametrize("seed", range(6))
def test_links_carry_the_loads_of_the_split_ratios(seed):
    network = random_network(seed, volume=0.5)
    run = simulate_packets(network, "weight-pushing", 3, packet_size=20, round_duration=20_000)
    assert run.carried == approx(run.loads, rel=0.03, abs=0.01)


def test_traffic_splits_evenly_over_many_parallel_links():
    network = graphs.Network.from_edges("s" * 7, "t" * 7, delay=1, capacity=1000)
    assert simulate_packets(network, volume=3500, round_duration=500).carried == approx(
        500, rel=0.03
    )


@pytest.mark.parametrize("seed", range(4))
def test_results_do_not_depend_on_the_windows(seed, monkeypatch):
    """With one path for each demand, forwarding draws no random number that matters."""
    network = random_network(seed, volume=10, zeros=True)
    weight = np.random.default_rng(seed).random(network.n_edges) + 1
    network = network.replace(edge_data={**network.edge_data, "weight": weight})
    runs = []
    for level_cost in (0, 1e9):  # one long window with large clusters, or many short ones
        monkeypatch.setattr(forwarding, "LEVEL_COST", level_cost)
        runs.append(simulate_packets(network, packet_size=[100, 333.3]))
    np.testing.assert_equal(runs[0].packets, runs[1].packets)
    assert runs[0].latency == approx(runs[1].latency, rel=1e-9)


def test_second_of_two_equal_links_adds_no_wait():
    network = graphs.Network.from_edges("sa", "at", delay=[1, 0], capacity=100)
    demands = graphs.Demands([0], [2], [70])
    options = {"engine": "packet", "round_duration": 1000}
    two_hops = simulate_load(network, "static", 5, demands, **options)
    one_hop = simulate_packets(make_link(delay=1), rounds=5, volume=70, round_duration=1000)
    assert two_hops.mean("latency") == approx(one_hop.mean("latency") + 0.12, abs=1e-4)


def test_p99_and_jitter_match_the_md1_distribution():
    utilisation, service = 0.7, 0.12
    run = simulate_packets(make_link(), volume=100 * utilisation, round_duration=20_000)
    (demand,) = run.to_demand_frame().itertuples()
    mean_wait = utilisation * service / (2 * (1 - utilisation))
    variance = mean_wait**2 + utilisation * service**2 / (3 * (1 - utilisation))  # Takács
    assert demand.jitter == approx(variance**0.5, rel=0.03)
    # Erlang's distribution of the wait, at the reported quantile.
    wait = (demand.p99_latency - 2 - service) / service
    terms = np.arange(int(wait) + 1)
    factorials = np.cumprod(np.maximum(terms, 1))
    lags = utilisation * (terms - wait)
    assert (1 - utilisation) * np.sum(lags**terms / factorials * np.exp(-lags)) == approx(
        0.99, abs=0.001
    )


@pytest.mark.parametrize(("delay", "added_delay"), [(20, 10), (0.005, 20)])
def test_p99_is_found_below_the_first_latency(delay, added_delay):
    events = [{"kind": "slow", "link": ["s", "t"], "add": added_delay, "end": 2}]
    run = simulate_packets(make_link(delay=delay), rounds=1000, volume=0.5, events=events)
    assert run.to_demand_frame().p99_latency[0] == approx(delay + 0.12, rel=0.03)


def test_queue_takes_time_to_drain_after_a_surge():
    events = [{"kind": "surge", "factor": 2, "start": 10, "end": 20}]
    run = simulate_packets(make_link(capacity=1000), rounds=40, volume=900, events=events)
    # The backlog of 50 ms falls by a tenth of each 50 ms round.
    assert run.latency[25] == approx(2 + 50 - 5 * 5, abs=4)
    assert run.latency[33:].max() < 2.2
    assert not run.dropped[:10].any()


def test_failure_loses_the_packets_in_flight():
    network = graphs.Network.from_edges("ss", "tt", delay=[20, 30], capacity=1000)
    run = simulate_packets(network, volume=500, events=[failure_of(network, [0], start=5)])
    assert run.packets.lost[5] == approx(500 * 125 / 1500 * 20, rel=0.1)
    assert np.flatnonzero(run.lost).tolist() == [5]


def test_packets_in_flight_go_around_a_failure_ahead():
    network = graphs.Network.from_edges("saabs", "atbtt", delay=[20, 0, 2, 2, 22.5], capacity=100)
    demands = graphs.Demands([0], [network.node_index("t")], [50])
    events = [failure_of(network, [1], start=3)]
    run = simulate_load(network, "static", 6, demands, engine="packet", events=events)
    assert run.packets.lost.sum() < 5


def test_packets_overtake_when_a_delay_falls():
    network = graphs.Network.from_edges("sa", "at", delay=2, capacity=1000)
    events = [{"kind": "slow", "link": ["s", "a"], "add": 200, "start": 2, "end": 10}]
    demands = graphs.Demands([0], [2], [400])
    run = simulate_load(network, "static", 20, demands, engine="packet", events=events, buffer=2)
    assert not run.dropped.any()
    assert run.packets.delivered[11] == approx(2 * run.packets.delivered[18], rel=0.15)
    assert run.latency[11] == approx(104, rel=0.1)


def test_backlog_drains_at_the_new_capacity():
    events = [{"kind": "capacity", "link": ["s", "t"], "factor": 1e-4, "start": 2, "end": 3}]
    run = simulate_packets(make_link(), volume=50, events=events)
    assert np.flatnonzero(run.dropped).tolist() == [2]


@pytest.mark.parametrize("engine", ["flow", "packet"])
def test_buffer_in_packets_keeps_its_size_when_the_capacity_changes(engine):
    events = [{"kind": "capacity", "link": ["s", "t"], "factor": 0.1, "start": 2}]
    options = {"engine": engine, "events": events, "buffer": "100 packets"}
    run = simulate_load(make_link(), "static", 12, graphs.Demands([0], [1], [50]), **options)
    assert run.latency[-1] == approx(2 + 120, abs=1.5)


def test_run_without_traffic_sends_nothing():
    run = simulate_packets(make_link(), volume=50, events=[{"kind": "surge", "factor": 0}])
    assert not run.packets.sent.any()


def test_first_round_is_not_biased_towards_short_paths():
    network = graphs.Network.from_edges("ss", "ab", delay=[1, 200], capacity=1000)
    demands = graphs.Demands([0, 0], [1, 2], [500, 500])
    run = simulate_load(network, "static", 1, demands, engine="packet")
    assert run.latency[0] == approx(100.5, rel=0.05)


def test_on_off_sources_have_the_same_rate_and_queue_more():
    poisson, on_off = (
        simulate_packets(make_link(), volume=40, round_duration=20_000, sources=sources)
        for sources in ("poisson", "on-off")
    )
    assert on_off.packets.sent.sum() == approx(poisson.packets.sent.sum(), rel=0.03)
    assert on_off.mean("latency") - 2.12 > 10 * (poisson.mean("latency") - 2.12)


def test_run_agrees_exactly_with_its_only_demand():
    events = [failure_of(make_link(), [0], start=5, end=10, detect=1)]
    run = simulate_packets(make_link(delay=40), rounds=20, volume=120, events=events)
    (demand,) = run.to_demand_frame().itertuples()
    assert run.mean("latency") == approx(demand.mean_latency)
    for cause in ("dropped", "cut_off", "lost"):
        assert run.mean(cause) == approx(getattr(demand, cause))


def test_seed_determines_the_run():
    first, repeated, other = (
        simulate_packets(random_network(1, volume=4), "balancer", seed=seed) for seed in (1, 1, 2)
    )
    assert first.to_demand_frame().equals(repeated.to_demand_frame())
    assert not first.to_frame().equals(other.to_frame())


def test_policy_learns_from_what_the_packets_measured():
    measurements = []

    class Recorder:
        def __init__(self, network, source, target):
            self.network, self.source, self.target = network, source, target

        def choose(self, down=()):
            return graphs.Path.through(self.network, "st")

        def update(self, losses):
            measurements.append(losses[0])

    simulate_packets(make_link(capacity=1000), Recorder, 4, volume=1200)
    # The queue grows by 10 ms a round, where the formula would have it full at once.
    assert measurements == approx([7.4, 17.4, 27.4, 37.4], abs=2.5)


@pytest.mark.parametrize("engine", ["flow", "packet"])
@pytest.mark.parametrize("seed", range(4))
def test_demand_results_add_up_to_those_of_the_run(engine, seed):
    network = random_network(seed, volume=[3, 12][seed % 2])
    events = [failure_of(network, reference.edges_at(network, 3), start=10, detect=4)]
    options = {"engine": engine, "packet_size": 100, "buffer": 5, "events": events, "share": 0.7}
    run = simulate_load(network, "ftl", 20, **options)
    frame = run.to_demand_frame().query("volume > 0")
    tolerance = 1e-9 if engine == "flow" else 0.01
    for outcome in ("dropped", "cut_off", "lost"):
        assert np.average(frame[outcome], weights=frame.volume) == approx(
            run.mean(outcome), abs=tolerance
        )
    delivered = frame.volume * (1 - frame.dropped - frame.cut_off - frame.lost)
    latency = (frame.mean_latency * delivered).sum() / delivered.sum()
    assert latency == approx(run.mean("latency"), rel=2 * tolerance)


@pytest.mark.parametrize("seed", range(4))
def test_each_demands_latency_and_drops_are_those_of_its_paths(seed):
    network = random_network(seed, volume=15)
    volumes, paths = network.demands.volumes, reference.ecmp_paths(network)
    passed = reference.passed_shares(paths, volumes, network.edge_data["capacity"], 0.5)
    latency = reference.packet_latency(network, reference.loads_of(paths, volumes, passed), 0.5)
    frame = simulate_load(network, "static", 3, queue=0.5).to_demand_frame()
    for demand in {demand for demand, _, _ in paths if volumes[demand]}:
        demand_paths = [
            (share * passed[e].prod(), latency[e].sum()) for d, share, e in paths if d == demand
        ]
        delivered, latencies = np.array(demand_paths).T
        assert frame.dropped[demand] == approx(1 - delivered.sum(), abs=1e-7)
        assert frame.mean_latency[demand] == approx(np.average(latencies, weights=delivered))


def test_memory_does_not_grow_with_simulated_time():
    peaks = []
    for duration in (500, 500, 50_000):  # the first run compiles
        tracemalloc.start()
        simulate_packets(make_link(capacity=1000), rounds=1, volume=1200, round_duration=duration)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.1 * peaks[1]


def test_progress_is_reported_within_a_round_and_can_stop_it():
    reports = []

    def interrupt(share):
        reports.append(share)
        if share > 0:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        simulate_packets(make_link(), rounds=1, volume=50, round_duration="1h", progress=interrupt)
    assert reports[-1] < 0.5


def test_run_that_is_too_large_is_refused_with_a_remedy():
    network = graphs.load("sndlib/geant")
    with pytest.raises(graphs.TooLarge, match=r"reduce round_duration to .* or rounds to"):
        simulate_packets(network, rounds=300, round_duration="1 minute")
    with pytest.raises(graphs.TooLarge, match="round_duration"):
        routing.Experiment(network, pairs="demands", engine="packet", round_duration=1e6)
    with pytest.raises(graphs.TooLarge, match="in flight"):
        simulate_packets(make_link(delay=1e4, capacity=1e6), rounds=1, volume=5e5)


@pytest.mark.parametrize("command", ["compare", "failures"])
def test_other_commands_refuse_packets(command):
    with pytest.raises(ValueError, match="routing load"):
        run_command(command, DIAMOND, "--losses", "traffic:engine=packet")


def test_command_reports_and_exports_each_demand(tmp_path):
    options = ["--engine", "packet", "--round-duration", "2ms", "--packet-size", "500,1500"]
    options += ["--rounds", 5, "--seeds", 2, "--policies", "static,balancer"]
    outputs = ["--export", tmp_path / "runs.csv", "--report", tmp_path / "report.html"]
    output = json.loads(run_command("load", DIAMOND, *options, *outputs, "--json"))
    exported = pd.read_csv(tmp_path / "runs.csv").query("record == 'demand' and policy == 'static'")
    assert exported.seed.tolist() == [0, 1]
    assert output["demand_results"][0]["p99_latency"] == approx(exported.demand_p99_latency.mean())
    assert "jitter" in (tmp_path / "report.html").read_text("utf-8")


def test_scenario_sweeps_engines_and_resumes(tmp_path):
    (tmp_path / "study.toml").write_text(
        f"network = '{DIAMOND}'\npairs = 'demands'\npolicies = 'static'\nrounds = 4\n"
        "engine = ['flow', 'packet']\npacket_size = [500, 1500]\nround_duration = '5ms'\n"
        "events = [{ kind = 'capacity', link = ['A', 'B'], capacity = '100G', start = 2 }]\n"
    )
    experiment = routing.load_scenario(tmp_path / "study.toml")
    comparison = experiment.run(out=tmp_path)
    flow, packet = comparison.rows
    assert packet["losses"] == {"engine": "packet"}
    assert packet["mean_latency"] == approx(flow["mean_latency"], abs=0.001)
    assert experiment.run(out=tmp_path).to_dict() == comparison.to_dict()
