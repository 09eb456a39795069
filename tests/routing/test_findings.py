"""Every figure and every ranking in the findings, checked against the tables' own text."""

import re

import numpy as np
import pandas as pd
import pytest

import graphs
import routing
from routing.reports.comparison_tables import (
    build_comparison_tables,
    format_headline,
)
from routing.reports.pair_report import build_pair_tables
from tests.helpers import list_sentences

NUMBER = r"(\d[\d,]*\.?\d*)"
POLICIES = ["static", "ftl", "tracker", "discounted"]
TRIANGLE = graphs.Network.from_edges("aac", "bcb", delay=[1, 2, 3], directed=False)


def make_random_study(seed):
    random, network = np.random.default_rng(seed), graphs.load("grid:3x2")
    events = []
    for number in range(random.integers(7)):
        start, link = int(random.integers(50)), network.link(random.integers(network.n_edges))
        kinds = [
            {"kind": "fail", "link": link, "detect": int(random.integers(3))},
            {"kind": "fail", "node": link[0]},
            {"kind": "slow", "link": link, "factor": float(random.choice([0.2, 3, 9]))},
        ]
        when = {"name": f"e{number}", "start": start, "end": start + int(random.integers(1, 11))}
        events.append(kinds[random.integers(3)] | when)
    return routing.Experiment(
        network,
        pairs=[(0, 5), (1, 4), (2, 3)][: random.integers(1, 4)],
        losses={"kind": "noise", "spread": [[0], 0.5, [0, 0.9]][random.integers(3)]},
        policies=[*random.permutation(POLICIES)[: random.integers(1, 5)].tolist(), "clairvoyant"],
        events=events,
        rounds=60,
        seeds=2,
    ).run()


def parse_number(text):
    return float(text.replace(",", ""))


def parse_column(table, heading, swept):
    """By deployable policy, the numbers in a column's cell, without any interval."""
    position = next(i for i, name in enumerate(table.header) if name.startswith(heading))
    cells = {
        row[0].split(" (")[0]: row[position] for row in table.rows if swept + ")" in row[0] + ")"
    }
    return {
        name: [parse_number(match) for match in re.findall(NUMBER, cell.split("±")[0])]
        for name, cell in cells.items()
        if name != "clairvoyant" and not cell.endswith("-")
    }


def check_ranking(sentence, means):
    latest = {name: numbers[-1] for name, numbers in means.items()}
    for word, extremum in ("lowest", min), ("highest", max):
        for names, number in re.findall(rf"{word} under ([a-z ]+), at {NUMBER}", sentence):
            assert parse_number(number) == extremum(latest.values())
            assert len({*latest.values()}) > 1
            assert {*names.split(" and ")} == {
                n for n, v in latest.items() if v == parse_number(number)
            }
    for number in re.findall(rf"(?:was|to) {NUMBER} ms( for every policy)?\.", sentence):
        if number[1] or "most under" not in sentence:
            assert {*latest.values()} == {parse_number(number[0])}
    pattern = rf"(rose|fell) most under ([a-z ]+), from {NUMBER} to {NUMBER}"
    for word, names, before, after in re.findall(pattern, sentence):
        move, sign = [parse_number(before), parse_number(after)], 1 if word == "rose" else -1
        assert {*names.split(" and ")} == {n for n, numbers in means.items() if numbers == move}
        maximum = max(sign * (b - a) for a, b in means.values())
        assert 0 < sign * (move[1] - move[0]) == pytest.approx(maximum, abs=0.002 * max(move))
    for before, after in re.findall(rf"went from {NUMBER} to {NUMBER} ms", sentence):
        assert all(
            numbers == [parse_number(before), parse_number(after)] for numbers in means.values()
        )


@pytest.mark.parametrize("seed", range(60))
def test_findings_agree_with_the_tables(seed):
    comparison = make_random_study(seed)
    tables, sentences = build_comparison_tables(comparison), list_sentences(comparison)
    by_event, full_run_table = (
        {table.title.partition(",")[0]: table for table in tables},
        tables[-1],
    )
    for sentence in sentences:
        swept = "".join(re.findall(r"^With (\S+),", sentence))
        events = re.findall(r"“(e\d)”", sentence)
        table = by_event[events[0]] if events else full_run_table
        measure = "mean cost" if "mean cost" in sentence else "mean"
        means = parse_column(table, measure, swept)
        if "did not change during" in sentence:
            for event in events:
                assert all(a == b for a, b in parse_column(by_event[event], "mean", swept).values())
        elif "could not be reached" in sentence:
            assert not means
        elif " pair harmed" in sentence or "was that of" in sentence:
            (pairs,) = [t for t in build_pair_tables(comparison, 9) if t.title.endswith(swept)]
            number, name = re.search(rf"{NUMBER} ms under (\w+)", sentence).groups()
            assert f" {pairs.rows[0][0]}:" in sentence
            cells = zip(pairs.header, pairs.rows[0], strict=True)
            assert [cell.lstrip("+") for heading, cell in cells if name in heading] == [number]
        elif "pairs had rounds" in sentence:
            assert sentence in " ".join(full_run_table.footnotes)
        elif match := re.search(r"ounds (lost|with no path), of 60: (.*)", sentence):
            cells = parse_column(
                full_run_table, "lost" if match[1] == "lost" else "unreachable", swept
            )
            output = {
                name: [parse_number(n)]
                for n, name in re.findall(rf"{NUMBER} under (\w+)", match[2])
            }
            output = output or {
                name: [parse_number(match[2].split()[0].rstrip("."))] for name in cells
            }
            assert output == {name: cell for name, cell in cells.items() if cell != [0]}
        else:
            check_ranking(sentence, means)
            for name, number in re.findall(rf"Under (\w+) that took {NUMBER}", sentence):
                assert parse_column(full_run_table, "switches", swept)[name] == [
                    parse_number(number)
                ]
            for before_and_after in re.findall(
                rf"no path went from {NUMBER} to {NUMBER}", sentence
            ):
                assert [*map(parse_number, before_and_after)] in parse_column(
                    table, "unreachable", swept
                ).values()
        shown = " ".join(
            str(t) for t in [table, *build_pair_tables(comparison, 9)]
        ) + format_headline(comparison)
        numbers = re.findall(NUMBER, re.sub(r"“e\d”|and \d more", "", sentence))
        assert {n.rstrip(".,") for n in numbers} <= {
            n.rstrip(".,") for n in re.findall(NUMBER, shown)
        }
    for window in comparison.experiment.windows:
        subjects = [re.sub(r"\(.*?\)", "", sentence) for sentence in sentences]
        assert sum(f"“{window.event}”" in s for s in subjects) == len(comparison.experiment.models)


def test_long_gap_in_a_trace_is_drawn_as_a_gap():
    losses = np.ones((40, 6))
    losses[10:20] = np.nan
    comparison = routing.Experiment(TRIANGLE, "a", "b", losses=losses, policies="static").run()
    lines = routing.reports.charts(comparison)["latency"].layer[0].data["values"]
    assert [point["x"] for point in lines if point["value"] is None] == list(range(10, 20))


def test_harmful_event_is_reported_first_regardless_of_start_time():
    idle = [
        {"kind": "slow", "link": ["a", "c"], "add": 1, "start": i, "end": i + 1} for i in range(5)
    ]
    events = [*idle, {"kind": "fail", "link": ["a", "b"], "start": 8}]
    study = {"losses": "noise:spread=0", "policies": "static,ftl", "rounds": 10, "events": events}
    assert list_sentences(routing.Experiment(TRIANGLE, "a", "b", **study).run())[0] == (
        "During “a - b fails” (rounds 8 to 10), "
        "mean latency went from 1.000 to 5.000 ms for every policy."
    )


def test_charts_show_the_pair_that_was_harmed_most():
    events = [{"kind": "fail", "link": ["c", "b"], "one_way": True}]
    network = graphs.Network.from_edges("aac", "bcb", delay=[5, 2, 1], directed=False)
    comparison = routing.Experiment(
        network, pairs="all", losses="noise:spread=0", policies="static", rounds=4, events=events
    ).run()
    (table,) = build_pair_tables(comparison, 3)
    assert table.rows[:2] == [["c to b", "+6.00"], ["a to b", "+2.00"]]
    assert routing.reports.charts(comparison)["latency"].title.subtitle.startswith("c to b")
    assert {*comparison.curves().loss} == {7}
    assert {*comparison.curves(("a", "b")).loss} == {5}


@pytest.mark.parametrize(
    ("written", "start", "span"),
    [
        (lambda t: t, "2024-03-01 14:30", "2024-03-01 14:30 to 18:00"),
        (lambda t: t.as_unit("s").asi8, "2024-03-01 14:30", "2024-03-01 14:30 to 18:00 UTC"),
        (
            lambda t: t.as_unit("ms").asi8,
            "2024-03-01 16:30+02:00",
            "2024-03-01 16:30 to 20:00 UTC+02:00",
        ),
        (lambda t: t.tz_localize("Etc/GMT+5"), 78, "2024-03-01 14:30 to 18:00 UTC-05:00"),
        (lambda t: t.strftime("%H:%M:%S"), "14:30", "14:30 to 18:00"),
    ],
)
def test_findings_and_tables_show_the_trace_timestamps(tmp_path, written, start, span):
    times = pd.Index(
        written(pd.date_range("2024-03-01 08:00", periods=150, freq="5min")), name="time"
    )
    pd.DataFrame({"a->b": 1.0, "a->c": 2.0, "c->b": 3.0}, times).to_csv(tmp_path / "probes.csv")
    events = [{"kind": "fail", "link": ["a", "b"], "start": start, "end": 120}]
    comparison = routing.Experiment(
        tmp_path / "probes.csv", "a", "b", policies="static", events=events, seeds=1
    ).run()
    assert comparison.differences[0]["start"] == 78
    assert f"({span})" in list_sentences(comparison)[0]
    assert build_comparison_tables(comparison)[0].title == f"a - b fails, {span}"
