import csv
import json

import pandas as pd
import pytest

import graphs
import routing
from routing.reports.comparison_tables import build_comparison_tables
from tests.helpers import list_sentences

HOSTILE = "</script><b>x"
NETWORK = graphs.Network.from_edges(
    ["=1+1", "=1+1", "via"], [HOSTILE, "via", HOSTILE], delay=[1, 2, 2], directed=False
)
FAILURE = {"kind": "fail", "link": ["=1+1", HOSTILE], "start": 40, "end": 60}


@pytest.fixture(scope="module")
def comparison():
    return routing.Experiment(
        NETWORK, "=1+1", HOSTILE, policies="static,ftpl", rounds=100, events=[FAILURE]
    ).run()


@pytest.mark.parametrize(
    ("extension", "opening"), [("png", b"\x89PNG"), ("svg", b"<svg"), ("pdf", b"%PDF")]
)
def test_plot_writes_the_format_of_its_extension(comparison, tmp_path, extension, opening):
    routing.reports.plot(comparison, tmp_path / f"plot.{extension}")
    assert (tmp_path / f"plot.{extension}").read_bytes().startswith(opening)


def test_one_chart_can_be_plotted(comparison, tmp_path):
    routing.reports.plot(routing.reports.charts(comparison)["map"], tmp_path / "map.svg")
    assert "round 50" in (tmp_path / "map.svg").read_text("utf-8")


def test_charts_are_valid_for_a_notebook():
    charts = routing.reports.charts(
        routing.Experiment("grid:3x3", policies="ftpl", rounds=20).run()
    )
    assert list(charts) == ["latency", "regret", "bounds", "distribution", "map"]
    assert all(chart._repr_mimebundle_() for chart in charts.values())


def test_exports_are_tidy_safe_and_sufficient_to_reproduce_the_run(comparison, tmp_path):
    for name in ("runs.csv", "runs.parquet"):
        routing.reports.export(comparison, tmp_path / name)
    rows = list(csv.DictReader((tmp_path / "runs.csv").read_text().splitlines()))
    assert len(rows) == 2 * 4 * 2
    assert rows[0]["source"] == "'=1+1"
    frame = pd.read_parquet(tmp_path / "runs.parquet")
    assert "numba" in json.loads(frame.versions[0])
    repeated = (
        routing.Experiment(**{**json.loads(frame.configuration[0]), "network": NETWORK})
        .run()
        .to_frame()
    )
    assert repeated.regret.tolist() == frame.regret.tolist()


def test_export_has_each_events_figures(comparison, tmp_path):
    routing.reports.export(comparison, tmp_path / "runs.csv")
    frame = pd.read_csv(tmp_path / "runs.csv").query("policy == 'static'")
    means, active_changes = (
        frame.groupby("events").event1_mean_loss.mean(),
        comparison.differences[0],
    )
    assert list(means) == pytest.approx(
        [active_changes["baseline_mean_loss"], active_changes["mean_loss"]]
    )
    assert frame.event1_mean_loss_change.mean() == pytest.approx(active_changes["mean_loss_change"])
    assert frame.event1.str.endswith("fails, rounds 40 to 60").all()


def test_findings_and_notes_do_not_mislead():
    comparison = routing.Experiment(
        "sndlib/abilene",
        pairs=[("NYCMng", "LOSAng"), ("NYCMng", "ATLAM5")],
        losses={"kind": "traffic", "load": [0.5, 0.9]},
        policies="static,tracker",
        rounds=60,
        events=[
            {"kind": "fail", "node": "ATLAM5", "start": 10, "end": 30},
            {"kind": "surge", "factor": 1.1, "start": 20},
        ],
    ).run()
    sentences = list_sentences(comparison)
    assert sentences[0].startswith("1 of the 2 pairs")
    assert "NYCMng to ATLAM5" in sentences[0]
    assert {sentence.partition(",")[0] for sentence in sentences[1:]} == {
        "With load=0.5",
        "With load=0.9",
    }
    loads = [note for note in comparison.experiment.assumptions if "without the events" in note]
    assert len(loads) == 2
    assert loads[0].startswith("with load=0.5")
    assert "peak from" in loads[1]
    assert "effect of: demand surges" in build_comparison_tables(comparison)[0].footnotes[0]
