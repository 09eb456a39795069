"""The whole network's verdicts, checked against the tables' own text on random scenarios."""

import re

import numpy as np
import pytest

import graphs
import routing
from routing.reports.comparison_tables import build_comparison_tables
from routing.reports.failure_report import build_failure_tables
from routing.reports.network_report import build_link_tables
from tests.helpers import list_sentences

NUMBER = r"<?\d[\d,]*\.?\d*"
NAMES = r"[a-z]+(?: and [a-z]+)*"
POLICIES = ["static", "ftl", "tracker", "balancer", "ftpl"]
NETWORK = graphs.load("grid:3x2")
COLUMNS = {
    "cut off is": "cut off",
    "lost before detection is": "lost",
    "dropped is": "dropped",
    "the busiest link is at": "final load",
    "The busiest link peaks at": "peak load",
    "%:": "links over",
    "each round is": "moved",
}


def make_random_study(seed):
    random, events = np.random.default_rng(seed), []
    for number in range(random.integers(4)):
        start, link = int(random.integers(30)), NETWORK.link(random.integers(NETWORK.n_edges))
        kinds = [
            {"kind": "fail", "link": link, "detect": int(random.integers(3))},
            {"kind": "fail", "node": link[0]},
            {"kind": "slow", "link": link, "factor": 4},
            {"kind": "capacity", "link": link, "factor": 0.4},
            {"kind": "surge", "factor": 1.5},
        ]
        when = {"name": f"e{number}", "start": start, "end": start + int(random.integers(1, 11))}
        events.append(kinds[random.integers(5)] | when)
    load, swing = [0.2, 0.9, [0.5, 1.2]][random.integers(3)], 0.5 * int(random.integers(2))
    return routing.Experiment(
        NETWORK,
        pairs="demands",
        losses={"kind": "traffic", "load": load, "swing": swing},
        policies=[*random.permutation(POLICIES)[: random.integers(1, 5)].tolist(), "min-max"],
        events=events,
        rounds=40,
        seeds=int(random.integers(1, 3)),
    ).run()


def parse_number(text):
    return float(re.search(NUMBER, text)[0].replace(",", "").lstrip("<"))


def parse_column(table, heading, swept):
    """By deployable policy, the cell's figure with the events."""
    position = next(i for i, name in enumerate(table.header) if name.startswith(heading))
    return {
        row[0].split(" (")[0]: row[position].split("→")[-1].split("±")[0].strip()
        for row in table.rows
        if swept + ")" in row[0] + ")" and not row[0].startswith("min-max")
    }


@pytest.mark.parametrize("seed", range(20))
def test_study_findings_agree_with_its_tables(seed):
    comparison = make_random_study(seed)
    tables, links, checked = (
        build_comparison_tables(comparison),
        build_link_tables(comparison, 500),
        0,
    )
    any_oscillates = any(row["oscillating"] for row in comparison.rows + comparison.differences)
    for sentence in list_sentences(comparison):
        sentence = sentence.replace(" (auto)", "")
        swept = "".join(re.findall(r"^With (load=[\d.]+):", sentence))
        event = re.search(r"(?i)during “(e\d)”", sentence)
        table = next(t for t in tables if t.title.startswith(event[1])) if event else tables[-1]
        for words, heading in COLUMNS.items():
            for listed in re.findall(rf"{words} ((?:{NUMBER}%? under [a-z ]+(?:, )?)+)", sentence):
                cells, output = parse_column(table, heading, swept), {}
                for text, names in re.findall(rf"({NUMBER}%?) under ([a-z ]+)", listed):
                    output |= dict.fromkeys(
                        cells if "every" in names else names.split(" and "), text
                    )
                is_partial = heading == "moved" or (heading == "final load" and any_oscillates)
                assert output == ({n: cells[n] for n in output} if is_partial else cells)
                checked += 1
        if "all traffic is delivered" in sentence.lower():
            for heading in {"cut off", "lost", "dropped"} & {*table.header}:
                assert {*parse_column(table, heading, swept).values()} == {"0%"}
        for word, extremum in ("lowest", min), ("highest", max):
            for names, number in re.findall(rf"{word} under ({NAMES}), at ({NUMBER})", sentence):
                costs = parse_column(table, "latency", swept)
                assert number == extremum(costs.values(), key=parse_number)
                assert len({*costs.values()}) > 1
                assert {*names.split(" and ")} == {n for n in costs if costs[n] == number}
        for name, peak in re.findall(
            r"Under (\w+) the routes oscillate, with a peak of (\S+)\.", sentence
        ):
            assert parse_column(table, "peak load", swept)[name] == peak
        if match := re.search(rf"busiest is (.*), which peaks at (\S+) under ({NAMES})", sentence):
            table = next(t for t in links if swept in t.title)
            peaks = [[cell.split(" / ")[0] for cell in row[1:]] for row in table.rows]
            link_peaks = peaks[[row[0] for row in table.rows].index(match[1])]
            assert match[2] == max(np.ravel(peaks), key=parse_number)
            under = [
                h.split(" (")[0]
                for h, p in zip(table.header[1:], link_peaks, strict=True)
                if p == match[2]
            ]
            assert match[3].split(" and ") == (
                ["every"] if len(under) == len(link_peaks) > 1 else under
            )
            past = re.search(r"(?i)(no|\d+) links? pass", sentence)
            assert table.title.lower().startswith(past[0].lower())
            assert past[1].lower() == "no" or len(table.rows) == max(int(past[1]), 3)
            checked += 1
    assert checked


@pytest.mark.parametrize("seed", range(12))
def test_ranking_findings_agree_with_its_tables(seed):
    random = np.random.default_rng(seed)
    demands = graphs.Demands([0, 1, 2, 5], [5, 4, 3, 0], random.random((3, 4)))
    losses, fail = f"traffic:load={[0.1, 0.7, 1.3][seed % 3]}", ["links", "links,nodes"][seed % 2]
    ranking = routing.rank_failures(NETWORK, demands=demands, losses=losses, fail=fail)
    (verdict, busiest, default), (failures, links) = (
        list_sentences(ranking),
        build_failure_tables(ranking, 99),
    )
    baseline, worst, *_ = failures.rows
    lost = [parse_number(row[failures.header.index("undelivered")]) for row in failures.rows]
    assert np.diff(lost[1:]).max() <= 0
    for row, undelivered in zip(failures.rows, lost, strict=True):
        parts = [parse_number(cell) for cell in row[3:5]]
        assert max(parts) <= undelivered <= min(sum(parts) + 0.11, 100)  # 0.1 is rounding
    if verdict.startswith("No failure"):
        assert max(lost) == lost[0]
    else:
        assert f"that of {worst[0]}:" in verdict
        assert f"; {int(parse_number(verdict))} of" in failures.title
        assert re.findall(rf"{NUMBER}%", verdict) == [cell for cell in worst[3:5] if cell != "0%"]
        assert verdict.endswith(f"{worst[-1]}.")
    link, cause, normal, highest, when = links.rows[0]
    assert parse_number(highest) >= max(parse_number(row[2]) for row in failures.rows)
    assert f"{link}, goes from {normal} to {highest} when {cause} fails, in {when}." in busiest
    assert links.title.startswith(busiest.partition(".")[0])
    assert (
        f"{baseline[4]} of the traffic" if lost[0] else f"{baseline[1]}, at {baseline[2]}."
    ) in default


def run_geant_failure(policies, **options):
    events = [{"kind": "fail", "link": ["ch1.ch", "fr1.fr"], "start": 20, "end": 80}]
    return routing.Experiment(
        "sndlib/geant",
        pairs="demands",
        losses="traffic:load=0.5",
        policies=policies,
        events=events,
        rounds=80,
        **options,
    ).run()


def test_lossless_policy_ranks_first_although_its_latency_is_highest():
    network = graphs.Network.from_edges("ss", "tt", delay=[1, 200], capacity=1000)
    comparison = routing.Experiment(
        network,
        pairs="demands",
        demands=graphs.Demands([0], [1], [1005]),
        policies=["static", {"name": "static", "metric": "hops"}],
        buffer=1,
    ).run()
    shortest, even = comparison.rows
    assert even["mean_cost"] > shortest["mean_cost"]
    assert "the best is static (metric=hops), then static " in " ".join(list_sentences(comparison))


def test_time_over_the_limit_decides_between_lossless_policies():
    comparison = routing.Experiment(
        "sndlib/geant", pairs="demands", losses="traffic:load=0.81", policies="static,balancer"
    ).run()
    static, balancer = comparison.rows
    assert static["mean_latency"] < balancer["mean_latency"]
    assert static["time_over"] == 1
    assert "the best is balancer, then static " in " ".join(list_sentences(comparison))


def test_oscillating_policy_is_quoted_by_its_peak():
    comparison = run_geant_failure("static,balancer,discounted:discount=0")
    static, balancer, flapping = comparison.differences[:3]
    assert [row["oscillating"] for row in (static, balancer, flapping)] == [0, 0, 1]
    ending, _, oscillation = (
        list_sentences(comparison)[0].partition("By its end")[2].partition("Under")
    )
    assert "discounted" not in ending
    assert f"oscillate, with a peak of {flapping['peak_utilisation']:.0%}" in oscillation
