import json

import numpy as np
import pandas as pd
import pytest

import graphs
import routing
from routing.experiments.failures import rank_failures
from routing.experiments.plan import Job
from tests.helpers import ROOT, paths_of

# Demand 4 goes a -> b, and demand 2 goes a -> c. Every link has capacity 10.
TRIANGLE = graphs.Network.from_edges(
    "aac", "bcb", delay=[1, 2, 3], capacity=10, directed=False
).replace(demands=graphs.Demands.of([(0, 1, 4), (0, 2, 2), (1, 0, 0)]))
STEADY = {"kind": "traffic", "swing": 0, "spread": 0, "queue": 1, "buffer": 1000}


def make_experiment(*events, losses=STEADY, network=TRIANGLE, **options):
    settings = {"policies": "static", "rounds": 10, "seeds": 1, **options}
    return routing.Experiment(network, "a", "b", losses=losses, events=events, **settings)


@pytest.mark.parametrize(
    ("event", "during"),
    [
        ({"kind": "fail", "link": ["b", "a"]}, (2 + 0.6 / 0.4) + (3 + 0.4 / 0.6)),
        ({"kind": "slow", "link": ["a", "b"], "factor": 3, "add": 1}, 3 * (1 + 0.4 / 0.6) + 1),
        ({"kind": "capacity", "link": ["a", "b"], "factor": 0.5}, 1 + 0.8 / 0.2),
        ({"kind": "capacity", "link": ["a", "b"], "capacity": 4}, 1 + 1000 / 2),
        ({"kind": "surge", "factor": 2, "target": "b"}, 1 + 0.8 / 0.2),
        ({"kind": "surge", "factor": 2, "target": "c"}, 1 + 0.4 / 0.6),
        ({"kind": "add", "link": ["a", "b"], "delay": 0.5, "capacity": 8}, 0.5 + 0.5 / 0.5),
        ({"kind": "fail", "node": "c"}, 1 + 0.4 / 0.6),
    ],
)
def test_events_give_the_hand_computed_delays(event, during):
    baseline = 1 + 0.4 / 0.6
    window, full_run = make_experiment({**event, "start": 2, "end": 6}).run().differences
    assert (window["baseline_mean_loss"], window["mean_loss"]) == pytest.approx((baseline, during))
    assert full_run["mean_loss_change"] == pytest.approx(0.4 * (during - baseline))


def test_cut_gives_unreachable_rounds_and_no_improvement():
    comparison = make_experiment(
        {"kind": "fail", "links": [["a", "b"], ["c", "b"]], "start": 2, "end": 6}
    ).run()
    window, full_run = comparison.differences
    assert (window["unreachable"], window["mean_loss"], full_run["mean_loss_change"]) == (
        4,
        None,
        0,
    )
    serialised = json.loads(json.dumps(comparison.to_dict(), allow_nan=False))
    assert (serialised["policies"][0]["unreachable"], serialised["baseline"][0]["unreachable"]) == (
        4,
        0,
    )


def test_runs_are_paired_and_no_route_uses_a_failed_link():
    experiment = routing.load_scenario(ROOT / "examples/geant-failure.toml", seeds=2)
    baseline = experiment.build_adversary(Job(0, 0, 0))
    with_events = experiment.timeline.apply_to(baseline)
    same = (baseline.losses(2016) == with_events.losses(2016)).all(axis=1)
    assert np.flatnonzero(~same).tolist() == list(range(500, 900))
    for cls in (routing.Static, routing.FTPL, routing.Tracker, routing.FlowOGD):
        paths = paths_of(
            routing.simulate(cls(experiment.network, "es1.es", "at1.at"), with_events, 2016)
        )
        assert not any(("it1.it", "de1.de") in path.links for path in paths[500:900])
    without = routing.load_scenario(ROOT / "examples/geant-failure.toml", seeds=2, events=[]).run()
    assert [row["mean_loss"] for row in experiment.run().baseline] == [
        row["mean_loss"] for row in without.rows
    ]


def test_random_failures_have_their_mean_times():
    experiment = make_experiment(
        {"kind": "random", "mttf": 90, "mttr": 10}, losses="noise", rounds=60_000
    )
    down = np.isinf(
        experiment.timeline.apply_to(experiment.build_adversary(Job(0, 0, 0))).losses(60_000)
    )
    assert np.array_equal(down, down[:, TRIANGLE.twins])
    assert down.mean() == pytest.approx(0.1, abs=0.01)
    assert down.sum() / (np.diff(down.astype(int), axis=0) > 0).sum() == pytest.approx(10, abs=1)


def test_settling_time_counts_the_rounds_to_the_new_route():
    slow = {"kind": "slow", "link": ["a", "b"], "add": 14, "start": 10}
    comparison = make_experiment(
        slow, losses="noise:spread=0", policies="static,ftl,discounted:discount=0", rounds=40
    ).run()
    # FTL has saved 40 by round 10, and loses 10 a round after; the tie at 0 keeps its route.
    assert [row["settle"] for row in comparison.differences[:3]] == [0, 5, 1]


def test_scenario_replays_a_trace_by_timestamps(tmp_path):
    times = pd.date_range("2024-03-01", periods=6, freq="5min", name="time")
    pd.DataFrame({"a->b": 1.0, "a->c": 2.0, "c->b": 3.0}, times).to_csv(tmp_path / "probes.csv")
    graphs.save(TRIANGLE, tmp_path / "triangle.json")
    head = 'network = "triangle.json"\nsource = "a"\ntarget = "b"\npolicies = ["static"]\n'
    head += '[losses]\nkind = "replay"\nfile = "probes.csv"\n[[events]]\n'
    scenario = tmp_path / "study.toml"
    scenario.write_text(
        head
        + 'kind = "fail"\nlink = ["a", "b"]\nstart = 2024-03-01T00:05:00\nend = "2024-03-01 00:17"'
    )
    window = routing.load_scenario(scenario).run().differences[0]
    assert (window["start"], window["end"], window["mean_loss"]) == (1, 4, 5)
    for event, message in [
        ('kind = "surge"\nfactor = 2', "no load to move"),
        ('kind = "add"\nlink = ["a", "b"]', "give it a delay"),
    ]:
        scenario.write_text(head + event)
        with pytest.raises(ValueError, match=message):
            routing.load_scenario(scenario)


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("rounds =", "ronuds =", "unknown key 'ronuds'; did you mean 'rounds'"),
        ('target = "at1.at"', 'target = "at1.a"', "did you mean 'at1.at'"),
        ("end = 900", "end = 9000", r"event 1: .*0 <= start < end <= 2016"),
        ("end = 900", "ned = 900", "event 1: unknown key 'ned'; did you mean 'end'"),
        ('"fail"', '"fial"', "did you mean 'fail'"),
        ('["de1.de", "it1.it"]', '["ie1.ie", "gr1.gr"]', "no link from ie1.ie to gr1.gr"),
        ('["de1.de", "it1.it"]', '"de1.de"', r'expected \["from", "to"\]'),
        ('"tracker"', '"trakcer"', "did you mean 'tracker'"),
        ('"tracker"', '{name = "tracker", swich_cost = 1}', "did you mean 'switch_cost'"),
        ('"tracker"', '"tracker:switch_cost=-1"', "switch_cost must be a non-negative number"),
        ('"traffic"', '"traffic"\nlaod = 1', "did you mean 'load'"),
        ("seeds = 16", "seeds = ", "line 6"),
    ],
)
def test_invalid_scenario_is_refused_before_any_run(tmp_path, right, wrong, message):
    (tmp_path / "study.toml").write_text(
        (ROOT / "examples/geant-failure.toml").read_text().replace(right, wrong)
    )
    with pytest.raises(ValueError, match=f"study.toml: .*{message}"):
        routing.load_scenario(tmp_path / "study.toml")


def test_failure_ranking_puts_the_bridge_first():
    network = graphs.Network.from_edges("aacb", "bcbd", delay=[1, 2, 3, 1], directed=False)
    high_capacity = network.replace(edge_data={**network.edge_data, "capacity": np.full(8, 1e3)})
    demands = graphs.Demands.of([(0, 3, 1), (3, 0, 1), (0, 1, 5)])
    assert rank_failures(high_capacity.replace(demands=demands)).links[0]["link"] == ("b", "d")
    ranking = rank_failures(network, source="a", target="d", losses="noise:spread=0", rounds=10)
    assert [
        (row["link"], row["cut_off"], row["mean_loss_change"]) for row in ranking.links[:3]
    ] == [
        (("b", "d"), 1, None),
        (("a", "b"), 0, 4),
        (("a", "c"), 0, 0),
    ]
