"""Reports agree with their data, because they are built from the same declarations."""

import functools
import itertools
import json

import numpy as np
import pandas as pd
import pytest

import graphs
import routing
from routing.experiments.metrics import Metric
from routing.experiments.pairs import Pairs
from routing.experiments.sketches import select_route_frames
from routing.experiments.whole_network import WholeNetwork
from routing.reports import rendering
from routing.reports.builder import build_report
from routing.reports.network_map import shorten_names
from routing.reports.tables import format_number
from tests.helpers import ROOT, command

TRIANGLE = graphs.Network.from_edges("aab", "cbc", delay=[1, 1, 1], capacity=10, directed=False)
TWO_LINKS = graphs.Network.from_edges("ss", "tt", delay=[1, 1], capacity=10)
OVERLOAD = graphs.Demands([0, 2], [1, 1], [14, 1])


def run_network(**options):
    defaults = {"policies": "static,balancer", "demands": OVERLOAD, "rounds": 100}
    return routing.Experiment(TRIANGLE, pairs="demands", **defaults | options).run()


def get_finding(results, kind):
    return next(finding for finding in build_report(results).findings if finding.kind == kind)


@pytest.mark.parametrize(
    ("scope", "options", "compute"),
    [
        (Pairs, {"source": "a", "target": "c"}, lambda result: result.rounds / 4),
        (WholeNetwork, {"pairs": "demands"}, lambda window: window.end / 4),
    ],
)
def test_one_declaration_adds_a_metric_everywhere(monkeypatch, tmp_path, scope, options, compute):
    metric = Metric("quarter", "a quarter", compute=compute)
    monkeypatch.setattr(scope, "metrics", (*scope.metrics, metric))
    comparison = routing.Experiment(TRIANGLE, policies="static", rounds=10, **options).run()
    routing.reports.export(comparison, tmp_path / "runs.csv")
    routing.reports.write_report(comparison, tmp_path / "report.html")
    table = build_report(comparison).tables[0]
    assert table.rows[0][table.header.index("a quarter")] == "2.500"
    assert comparison.to_dict()["policies"][0]["quarter"] == 2.5
    assert pd.read_csv(tmp_path / "runs.csv").quarter[0] == 2.5
    assert "a quarter" in (tmp_path / "report.html").read_text()


def test_pair_findings_hold_the_rows_values():
    events = [{"kind": "fail", "link": ["a", "c"], "start": 10, "end": 20, "name": "cut"}]
    options = {"policies": "static,ftl,clairvoyant", "events": events, "rounds": 50}
    comparison = routing.Experiment(TRIANGLE, "a", "c", **options).run()
    active_changes = [row for row in comparison.differences if row["window"] == 0]
    assert get_finding(comparison, "event").subject == "cut"
    assert get_finding(comparison, "event").values == {
        r["label"]: r["mean_cost"] for r in active_changes[:2]
    }
    expected = {row["label"]: row["mean_cost"] for row in comparison.rows[:2]}
    assert get_finding(comparison, "ranking").values == expected


def test_network_findings_hold_the_rows_values():
    comparison = run_network()
    assert get_finding(comparison, "undelivered").values["static"] == pytest.approx(4 / 15)
    assert get_finding(comparison, "ranking").subject == "balancer"
    assert get_finding(comparison, "busiest_link").subject == "a -> c"
    assert get_finding(comparison, "busiest_link").values["static"] == pytest.approx(1.4)


@pytest.mark.parametrize(("load", "caption"), [(0.5, "mean latency"), (2, "mean cost")])
def test_pair_table_is_captioned_by_its_metric(load, caption):
    options = {"losses": f"traffic:load={load}", "policies": "static", "rounds": 300, "seeds": 1}
    comparison = routing.Experiment(TRIANGLE, pairs="all", **options).run()
    assert build_report(comparison).tables[-1].footnotes[0].startswith(f"Each policy's {caption}")


def test_each_figure_of_a_failure_is_its_own_worst():
    ranking = routing.rank_failures(ROOT / "tests/cases/node-failure.csv", fail="nodes")
    row = next(row for row in ranking.links if row["failure"] == "node B")
    assert row["utilisation"] == pytest.approx(2)
    assert row["cut_off"] == pytest.approx(0.9)
    assert row["dropped"] == pytest.approx(10 / 29)
    assert get_finding(ranking, "busiest_link").values["worst"] == row["utilisation"]


def test_failures_are_ranked_by_the_share_undelivered_in_one_round():
    # Node B's worst `cut_off` and `dropped` sum to 124%, but occur in different rounds.
    ranking = routing.rank_failures(ROOT / "tests/cases/node-failure.csv", fail="nodes")
    finding = get_finding(ranking, "worst_failure")
    assert finding.subject == "node A"
    assert finding.values["cut_off"] == pytest.approx(1)


def test_failures_of_all_demands_refuse_seeds():
    with pytest.raises(ValueError, match="seeds requires a pair or policies"):
        routing.rank_failures(TRIANGLE, seeds=3)


CALL_COUNTS = [0]


def count_calls_in_a_global(round_):
    CALL_COUNTS[0] += 1
    return [CALL_COUNTS[0] % 7, 3]


def create_reacting_closure():
    loads = np.zeros(2)

    def compute_losses(round_, previous):
        if previous is not None:
            loads[previous.edges] += 1
        return loads / (round_ + 1)

    return compute_losses


class RandomWalk:
    def __init__(self):
        self.random = np.random.default_rng(0)

    def __call__(self, round_, previous):
        return self.random.random(2)


def draw_from_argument(random, round_):
    return random.random(2)


@pytest.mark.parametrize(
    "function",
    [
        count_calls_in_a_global,
        create_reacting_closure(),
        RandomWalk(),
        functools.partial(draw_from_argument, np.random.default_rng(0)),
    ],
)
def test_each_run_has_a_fresh_copy_of_a_loss_function(function):
    def run(policies, seeds):
        options = {"losses": function, "policies": policies, "rounds": 60, "seeds": seeds}
        return routing.Experiment(TWO_LINKS, "s", "t", **options).run()

    expected = run("ftl", 1).rows[0]["regret"]
    assert run("hedge,ftl", 3).rows[1]["regret"] == pytest.approx(expected)


@pytest.mark.parametrize("regret", ["hindsight", "prefix"])
def test_curves_come_from_the_run_in_the_table(regret):
    def draw_unseeded(round_):
        return np.random.default_rng().random(2)

    options = {"losses": draw_unseeded, "policies": "ftl", "rounds": 50, "seeds": 1}
    comparison = routing.Experiment(TWO_LINKS, "s", "t", **options).run()
    final_regret = comparison.curves(regret=regret).regret.iloc[-1]
    assert final_regret == pytest.approx(comparison.rows[0]["regret"])


@pytest.mark.parametrize("policy", [routing.Static, "routing.Static", "static"])
def test_class_and_its_name_are_one_policy(policy):
    run = routing.simulate_load(TWO_LINKS, policy, 2, graphs.Demands([0], [1], [12]))
    assert run.loads.tolist() == [6, 6]


def test_clairvoyant_class_is_not_ranked():
    comparison = routing.Experiment(TRIANGLE, policies=[routing.FTL, routing.Clairvoyant]).run()
    assert list(get_finding(comparison, "ranking").values) == ["ftl"]


def test_loss_bound_includes_the_given_timeout():
    run = routing.simulate_load(TRIANGLE, "hedge:tuning=theory", 20, OVERLOAD, timeout=1e5)
    assert run.settings["loss_bound"] > 1e5
    assert run.dropped.max() > 0


def test_command_fails_if_every_policy_is_skipped():
    completed = command("compare", "grid-dag:30x30", "--policies", "hedge", "--rounds", "5")
    assert completed.returncode == 2
    assert "every policy was skipped" in completed.stderr


def test_rounding_error_is_shown_as_zero():
    assert format_number(1.78e-15, 3, sign=True) == "0"


def test_sweep_axis_shows_the_given_values():
    options = {"policies": "tracker:switch_cost=[0.25,20]", "rounds": 20}
    chart = routing.reports.charts(routing.Experiment(TRIANGLE, **options).run())[
        "sweep-switch_cost"
    ]
    image = rendering.render_image(chart.to_dict(), "svg").decode()
    assert ">0.25<" in image
    assert ">20<" in image


def create_trace(frequency):
    times = pd.date_range("2021-01-01", periods=1000, freq=frequency, name="time")
    return pd.DataFrame({"a->b": 1.0, "b->c": 1.0, "a->c": 3.0}, times)


def test_axis_of_several_years_shows_them():
    comparison = routing.Experiment(graphs.load_trace(create_trace("D")), policies="ftl").run()
    chart = routing.reports.charts(comparison)["latency"]
    assert ", 2022<" in rendering.render_image(chart.to_dict(), "svg").decode()


def test_map_has_a_frame_for_each_change_of_state():
    frame = create_trace("min")
    frame.iloc[101:110, 0] = np.inf
    frame.iloc[104:106, 1] = np.inf
    experiment = routing.Experiment(graphs.load_trace(frame), policies="ftl")
    assert {101, 104, 106, 110} <= set(select_route_frames(experiment).tolist())


def test_long_names_stay_distinct():
    parts = itertools.product(
        ["core-router.backbone.example."], "12", [".region-west.example.net", ""]
    )
    names = ["".join(part) for part in parts] + ["short"]
    labels = shorten_names(names)
    assert len(set(labels)) == len(names)
    assert labels[1] == "…er.backbone.example.1"


def test_link_table_counts_rounds_over_the_limit():
    comparison = run_network()
    static, balancer = (row["rounds_over"] for row in comparison.links[0]["policies"])
    assert static == 100
    assert 0 < balancer < 50
    assert build_report(comparison).tables[1].rows[0][1] == "140% / 140% (100)"


def test_share_sweep_leads_with_its_conclusion_and_charts_drops():
    comparison = run_network(share=[0, 0.25, 0.5, 1])
    findings = build_report(comparison).findings
    assert findings[0].kind == "conclusion"
    assert findings[0].subject.startswith("balancer")
    assert len(findings) <= 6
    assert "sweep-share-dropped" in routing.reports.charts(comparison)


@pytest.mark.parametrize(
    "options", [{"pairs": "demands", "policies": "balancer"}, {"policies": "ftl"}]
)
def test_lag_is_swept(options):
    def run(lag):
        losses = "traffic:load=1.2:day=20"
        return routing.Experiment(TRIANGLE, losses=losses, lag=lag, rounds=60, **options).run()

    sweep = run([0, 5])
    expected = [run(lag).rows[0]["mean_cost"] for lag in (0, 5)]
    assert [row["mean_cost"] for row in sweep.rows] == expected
    assert sweep.to_frame().lag.unique().tolist() == [0, 5]


def test_lag_is_swept_from_the_command():
    completed = command("compare", "parallel:2", "--lag", "0,3", "--policies", "ftl", "--json")
    assert json.loads(completed.stdout)["lag"] == [0, 3]


def test_comparison_prints_intervals_and_escapes_its_notebook_view():
    network = graphs.Network.from_edges(["<b>", "<b>"], "tt", delay=[1, 1])
    comparison = routing.Experiment(network, losses="coins", policies="ftpl").run()
    assert "±" in repr(comparison)
    assert "<table>" in comparison._repr_html_()
    assert "<b>" not in comparison._repr_html_()


def test_version_option():
    assert command("--version").stdout.startswith("ftpl-routing 0.")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("noise=uniform:tuning=auto", "self-tuned FTPL has Laplace noise"),
        ("eta=1e-300", "noise's scale"),
    ],
)
def test_whole_network_ftpl_rejects_what_ftpl_rejects(options, message):
    network = graphs.Network.from_edges("ss", "tt", delay=[1, 1], capacity=10)
    demands = graphs.Demands([0], [1], [12])
    with pytest.raises(ValueError, match=message):
        routing.simulate_load(network, f"ftpl:{options}", demands=demands)
