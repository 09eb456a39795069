"""`routing load`, `routing failures` and their scenarios, as users run them."""

import json
import shutil

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import graphs
import routing
from routing.cli import app
from tests.helpers import ROOT

CASES = ROOT / "tests" / "cases"
DIAMOND = [CASES / "diamond.csv", "--demands", CASES / "diamond-demands.csv"]
DIAMOND_DROPS = 1 - (5 / 6) * (1 - 1 / 83_335)  # at 120% load, and then at exactly 100%
CUT = {"kind": "fail", "link": ["A", "B"], "start": 10, "end": 20}


def run_command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def run_json_command(*arguments):
    return json.loads(run_command(*arguments, "--json"))


def get_nonzero_loads(links, key):
    return {"".join(map(str, row["link"])): round(row[key], 9) for row in links if row[key]}


def make_experiment(network=CASES / "diamond.csv", **options):
    default = {"pairs": "demands", "policies": "static", "rounds": 30}
    return routing.Experiment(network, **default | options)


def test_equal_paths_share_the_load_and_a_failure_drops_the_excess():
    output = run_json_command("load", *DIAMOND, "--policies", "static", "--over", "50%")
    assert get_nonzero_loads(output["links"], "peak_utilisation") == dict.fromkeys(
        ["AB", "BD", "AC", "CD"], 0.6
    )
    (row,) = output["policies"]
    assert (row["name"], row["dropped"], row["links_over"], output["seeds"]) == (
        "static",
        0,
        4,
        [0],
    )
    assert row["mean_latency"] == pytest.approx(2 * (5 + 0.0012 + 0.0006 * 0.6 / 0.4))
    ranking = run_json_command("failures", *DIAMOND)
    cut = next(row for row in ranking["links"] if row["link"] == ["A", "B"])
    assert (cut["utilisation"], cut["dropped"], cut["cut_off"]) == pytest.approx(
        (1.2, DIAMOND_DROPS, 0)
    )
    assert get_nonzero_loads(ranking["loads"], "worst") == dict.fromkeys(
        ["AB", "BD", "AC", "CD"], 1.2
    )
    assert ranking["links"][-1]["link"] == ["D", "E"]


def test_bundle_members_share_the_load_equally():
    loads = run_json_command("failures", CASES / "bundle.csv", *DIAMOND[1:])["loads"]
    assert list(get_nonzero_loads(loads, "normal").values()) == [0.3] * 4
    assert list(get_nonzero_loads(loads, "worst").values()) == [0.4] * 4


def test_every_matrix_of_a_series_is_evaluated():
    output = run_json_command("failures", CASES / "triangle.csv")
    row = next(row for row in output["loads"] if row["link"] == ["B", "C"])
    assert (round(row["worst"], 9), row["failure"], row["round"]) == (1.1, "A - C", 1)
    assert (output["scope"], output["metric"]) == ("all demands", "metric")
    first = run_json_command("failures", CASES / "triangle.csv", "--rounds", 1)
    assert get_nonzero_loads(first["loads"], "worst")["BC"] == 0.7


def test_following_the_last_sample_overloads_a_detour():
    queues = ["--queue", 1.5, "--buffer", 500]
    output = run_json_command(
        "load", CASES / "detour.csv", *queues, "--policies", "static,discounted:discount=0"
    )
    static, eager = output["policies"]
    assert eager["peak_utilisation"] == pytest.approx(9.1)
    assert eager["settle"] is None
    assert eager["dropped"] > 0.4
    assert eager["mean_cost"] > static["mean_cost"]
    probe = [
        "compare",
        CASES / "detour.csv",
        "--source",
        "A",
        "--target",
        "B",
        "--seeds",
        1,
        *queues,
    ]
    text = run_command(*probe, "--demands", CASES / "detour-demands.csv", "--policies", "tracker")
    assert "losses: traffic" in text
    assert "dropped" in text
    assert "mean cost" in text


def test_rounds_on_an_underlay_that_times_out_are_lost_until_tracker_leaves_it(tmp_path):
    timeouts = np.random.default_rng(0).random(400) < 0.3
    rows = [
        f"{round_},branch,dc,{key},{latency}"
        for round_, lost in enumerate(timeouts)
        for key, latency in {"mpls": 30, "inet": "timeout" if lost else 20, "lte": 55}.items()
    ]
    (tmp_path / "probes.csv").write_text("\n".join(["round,src,dst,key,rtt_ms", *rows]))
    study = ["--losses", tmp_path / "probes.csv", "--source", "branch", "--target", "dc"]
    policies = ["--policies", "static:metric=delay,tracker"]
    quickest, tracker = run_json_command("compare", CASES / "underlays.csv", *study, *policies)[
        "policies"
    ]
    assert quickest["lost"] == (timeouts & ~np.r_[False, timeouts[:-1]]).sum()
    assert tracker["lost"] <= 5
    assert tracker["mean_loss"] == pytest.approx(30, abs=1)


def test_events_and_shares_match_simulate_load():
    events = [CUT | {"detect": 2}, {"kind": "surge", "factor": 0.5, "start": 25}]
    actual = make_experiment(
        policies="balancer,ftpl", share=[0.3, "100%"], events=events, lag=1, timeout=99
    )
    comparison = actual.run()
    assert len(actual.seeds) == 4
    net, demands = graphs.load(DIAMOND[0]), DIAMOND[2]
    for row in comparison.differences[:4]:
        options = {"share": row["losses"]["share"], "events": events, "lag": 1, "timeout": 99}
        runs = [
            routing.simulate_load(net, row["name"], 30, demands, seed=seed, **options)
            for seed in range(4)
        ]
        assert row["mean_cost"] == pytest.approx(np.mean([r.cost[10:20].mean() for r in runs]))
        assert row["lost"] == pytest.approx(np.mean([r.lost[10:20].mean() for r in runs]))
    assert comparison.curves().groupby(["share", "policy", "seed"]).ngroups == 16


def test_run_resumes_and_exports_each_link(tmp_path, monkeypatch):
    experiment = make_experiment(
        events=[CUT, {"kind": "add", "link": ["A", "E"], "delay": 1, "start": 25}]
    )
    first = experiment.run(out=tmp_path)
    monkeypatch.setattr("routing.experiments.whole_network.play_load", None)
    assert experiment.run(out=tmp_path).to_dict() == first.to_dict()
    routing.reports.export(first, tmp_path / "out.csv")
    frame = pd.read_csv(tmp_path / "out.csv")
    assert frame.link_peak_utilisation[frame.link == "A -> C"].tolist() == [1.2]
    assert frame.event1_dropped[frame.record == "run"].tolist() == pytest.approx([DIAMOND_DROPS, 0])


def test_node_and_group_failures_match_networkx(tmp_path):
    graph, random = nx.gnm_random_graph(9, 13, seed=3), np.random.default_rng(0)
    groups = {edge: f"duct{random.integers(4)}" for edge in graph.edges}
    rows = [f"n{a},n{b},1,1e6,{group}" for (a, b), group in groups.items()]
    (tmp_path / "net.csv").write_text("\n".join(["src,dst,latency_ms,capacity,srlg", *rows]))
    pairs = [(a, b) for a in graph for b in nx.descendants(graph, a)]
    rows = [f"n{a},n{b},1" for a, b in pairs]
    (tmp_path / "demands.csv").write_text("\n".join(["src,dst,volume", *rows]))
    failure_rows = run_json_command("failures", tmp_path / "net.csv", "--fail", "nodes,groups")[
        "links"
    ]
    assert len(failure_rows) == 13
    for row in failure_rows:
        node, left = int(row.get("node", "n-1")[1:]), graph.copy()
        left.remove_edges_from(e for e in groups if node in e or groups[e] == row.get("group"))
        cut_off = np.mean([not nx.has_path(left, a, b) for a, b in pairs])
        assert row["cut_off"] == pytest.approx(cut_off)
        if "group" in row:
            events = [{"kind": "fail", "group": row["group"]}]
            (run,) = make_experiment(tmp_path / "net.csv", events=events, rounds=1).run().rows
            assert run["cut_off"] == pytest.approx(cut_off)
    assert [row["cut_off"] for row in failure_rows] == sorted(
        (r["cut_off"] for r in failure_rows), reverse=True
    )


def test_scenario_finds_its_demands_and_reading_options_reach_them(tmp_path):
    shutil.copy(DIAMOND[0], tmp_path / "net.csv")
    (tmp_path / "busy.csv").write_text("src,dst,low,high\nA,D,1000,8000\n")
    text = 'network = { file = "net.csv", value = "high" }\ndemands = "busy.csv"\npairs = "demands"'
    (tmp_path / "study.toml").write_text(f'{text}\nrounds = 3\nshare = [0, 1]\nover = "30%"')
    output = run_json_command("run", tmp_path / "study.toml")
    peaks = [row["peak_utilisation"] for row in output["policies"]]
    assert peaks == pytest.approx([0.4] * 6 + [0.8, 0.4], 1e-3)  # tracker takes a single path
    options = [tmp_path / "net.csv", "--demands", tmp_path / "busy.csv", "--value", "low"]
    assert run_json_command("failures", *options)["normal"]["utilisation"] == pytest.approx(0.05)
    assert run_json_command("info", *options)["traffic"]["max"] == 1000
    assert "demands are invented" in run_command("failures", DIAMOND[0], "--demands", "none")


def test_unroutable_traffic_is_reported_and_zero_traffic_is_accepted(tmp_path):
    (net := tmp_path / "net.csv").write_text(
        "src;dst;capacity;latency_ms\nA;B;2,500;1\nX;Y;1,000;1"
    )
    (tmp_path / "net-demands.csv").write_text("src;dst;volume\nA;B;1,500\nA;X;0,500")
    output = run_json_command("failures", net, "--decimal", "comma")
    assert (output["normal"]["cut_off"], output["normal"]["utilisation"]) == (0.25, 0.6)
    assert [row["cut_off"] for row in output["links"]] == [0.75, 0]
    (tmp_path / "idle.csv").write_text("src,dst,volume\nA,D,0")
    assert "no traffic" in run_command("load", DIAMOND[0], "--demands", tmp_path / "idle.csv")


def test_policy_over_its_demand_limit_is_skipped():
    comparison = make_experiment("grid:13x13", policies="static,thompson", rounds=1).run()
    assert "one object for each demand" in comparison.rows[1]["skipped"]
    assert [policy_row["name"] for policy_row in comparison.links[0]["policies"]] == ["static"]


def test_pair_experiment_reports_peak_utilisation_with_events():
    options = {"losses": "traffic:swing=0", "policies": "static", "rounds": 30, "events": [CUT]}
    experiment = routing.Experiment(DIAMOND[0], "A", "D", **options)
    assert any("from 60% to 120%, on A -> C" in note for note in experiment.assumptions)
    links = experiment.run().links_frame()
    assert links.link_peak_utilisation[links.link == "C -> D"].tolist() == [0.6, 1.2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["load", "--share", "50"], "written like 80% or 0.8"),
        (["load", "--over", "80"], "written like 80% or 0.8"),
        (["load", "--losses", "drift"], 'kind "traffic"'),
        (["load", "--policies", "clairvoyant"], "the network's is equilibrium"),
        (["compare", "--losses", "drift", *DIAMOND[1:]], "demands can only be given with"),
        (["failures", "--fail", "groups"], "no shared-risk groups"),
        (["failures", "--fail", "ducts"], "ducts"),
    ],
)
def test_invalid_arguments_error_names_the_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        run_command(arguments[0], DIAMOND[0], *arguments[1:])
