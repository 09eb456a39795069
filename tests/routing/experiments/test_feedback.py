"""Partial and late feedback, lost rounds, curves and intervals, in experiments."""

import json

import numpy as np
import pytest

import graphs
import routing
from routing.experiments.metrics import compute_half_width
from routing.registry import LOSSES
from routing.reports.comparison_tables import build_comparison_tables
from routing.simulation import NeedsMoreFeedback
from tests.helpers import list_sentences
from tests.routing.test_cli import printed

TWO = graphs.Network.from_edges("aa", "bb", delay=[1, 2])
STEADY = {"losses": "noise:spread=0", "policies": "static", "rounds": 20, "seeds": 1}
FAILURE = {"kind": "fail", "link": ["a", "b", 0], "start": 5, "end": 15}


@pytest.mark.parametrize(
    ("run", "event", "lost"), [(None, None, 0), (2, None, 2), (2, 3, 3), (2, 0, 0)]
)
def test_failure_loses_rounds_until_it_is_detected(run, event, lost):
    events = [FAILURE | {"detect": event}]
    comparison = routing.Experiment(TWO, **STEADY, events=events, detect=run, timeout=50).run()
    active_changes, (row,) = comparison.differences[0], comparison.rows
    assert (active_changes["lost"], active_changes["baseline_lost"], row["lost"]) == (lost, 0, lost)
    assert (active_changes["mean_loss"], active_changes["mean_cost"]) == pytest.approx(
        (2, 2 + 4.8 * lost)
    )
    assert comparison.differences[1]["mean_cost"] == pytest.approx(row["mean_cost"])
    output = f"detected after {lost} rounds" if lost else "signalled at once"
    assert any(output in note for note in comparison.experiment.assumptions)


def test_policy_that_loses_traffic_does_not_rank_first():
    losses = np.tile([1.0, 2.0], (40, 1))
    losses[::4, 0] = np.inf

    class Second(routing.WeightPolicy):
        def weights(self):
            return [2, 1]

    comparison = routing.Experiment(
        TWO, losses=losses, policies=["static", Second], timeout=9
    ).run()
    table, sentences = build_comparison_tables(comparison)[0], list_sentences(comparison)
    assert comparison.rows[0]["mean_loss"] < comparison.rows[1]["mean_loss"]
    assert table.header[1] == "lost"
    assert "timeout of 9.000" in table.footnotes[-1]
    assert sentences[0] == "Rounds lost, of 40: 10 under static."
    assert "lowest under Second" in sentences[1]


def test_options_reach_the_simulation_from_a_command_and_a_scenario(tmp_path):
    feedback_options = {"feedback": "route", "probes": 2, "lag": 3, "detect": 2, "timeout": 70}
    options = {"policies": "tracker", "rounds": 80, "seeds": 1, **feedback_options}
    lines = [f"{key} = {json.dumps(v)}" for key, v in {"network": "grid:3x3", **options}.items()]
    (tmp_path / "study.toml").write_text("\n".join(lines))
    network = graphs.load("grid:3x3")
    tracker, losses = routing.Tracker(network, 0, 8, seed=0), routing.adversaries.Drift(network)
    expected = routing.simulate(tracker, losses, 80, **feedback_options)
    for call in (
        ["compare", "grid:3x3", *(f"--{key}={value}" for key, value in options.items())],
        ["run", tmp_path / "study.toml"],
    ):
        output = json.loads(printed(*call, "--json"))
        (row,) = output["policies"]
        assert (row["regret"], row["lost"], row["timeout"]) == (expected.regret, 0, 70)
        assert feedback_options.items() <= output.items()


def test_insufficient_feedback_refuses_a_named_policy_and_omits_a_default_one():
    with pytest.raises(NeedsMoreFeedback, match="FTPL needs full"):
        routing.Experiment(TWO, policies="ftpl", feedback="route")
    route, total = (
        {row["name"] for row in routing.Experiment(TWO, feedback=kind, rounds=9).run().rows}
        for kind in ("route", "total")
    )
    assert "ftl" not in route
    assert {"exp3", "tracker"} < total
    assert "thompson" in route - total


def test_changed_feedback_reuses_no_stored_run(tmp_path):
    for lag in 0, 1, 0:
        routing.Experiment(TWO, **STEADY, lag=lag).run(out=tmp_path)
    assert len(list(tmp_path.iterdir())) == 2


def test_loss_function_receives_each_seed():
    study = routing.Experiment(
        TWO, losses=lambda round_, seed: [seed, 9], policies="static", rounds=3, seeds=[2, 5]
    )
    assert study.run().to_frame().mean_loss.tolist() == [2, 5]


def test_curves_hold_each_kind_of_regret_and_the_chart_labels_it():
    losses = np.random.default_rng(0).random((30, 2))
    comparison = routing.Experiment(TWO, losses=losses, policies="static", seeds=1).run()
    totals = losses.cumsum(axis=0)
    for kind, comparator, title in [
        ("hindsight", totals[:, totals[-1].argmin()], "whole run"),
        ("prefix", totals.min(axis=1), "so far"),
        ("clairvoyant", losses.min(axis=1).cumsum(), "each round"),
    ]:
        curves = comparison.curves(regret=kind)
        assert curves["round"].tolist() == list(range(30))
        assert curves.regret.to_numpy() == pytest.approx(totals[:, 0] - comparator)
        assert title in routing.reports.charts(comparison, kind)["regret"].title.text


def test_noise_drawn_once_gets_no_interval():
    policies = "ftpl:tuning=theory,ftpl:tuning=theory:resample=true"
    comparison = routing.Experiment("parallel:2", losses="trap", policies=policies).run()
    fixed_noise, resampled_noise = comparison.rows
    assert fixed_noise["regret_ci"] is None
    assert resampled_noise["regret_ci"] > 0
    assert "±" not in "".join(build_comparison_tables(comparison)[0].rows[0])


@pytest.mark.parametrize("kind", LOSSES)
def test_intervals_of_four_seeds_cover_the_mean_of_many(kind):
    policies = "static,ftpl,ftpl:tuning=theory:resample=true,hedge:tuning=theory"
    study = routing.Experiment("grid:3x2", losses=kind, policies=policies, rounds=300, seeds=150)
    random, covered = np.random.default_rng(0), []
    for _, runs in study.run(workers=1).to_frame().groupby("policy"):
        for values in runs.mean_loss.to_numpy(), runs.regret.to_numpy():
            samples = random.choice(values, (4, 1000))
            spread = compute_half_width(samples)
            covered += [*(abs(samples.mean(axis=0) - values.mean()) <= spread)[spread > 1e-9]]
    assert np.mean(covered) >= 0.85
