"""The report of a comparison on the whole network."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from graphs.jit import Floats
from routing.events.timeline import Window
from routing.experiments.results import LoadComparison
from routing.experiments.utilisation import is_over
from routing.experiments.whole_network import UNDELIVERED, get_traffic
from routing.load.result import QUIET
from routing.reports.builder import Finding, Report, Section
from routing.reports.comparison_tables import (
    build_comparison_tables,
    create_finding,
    create_report,
    describe_window,
    select_deployable_rows,
)
from routing.reports.tables import (
    Row,
    Table,
    append_unit,
    describe_links_over,
    format_count,
    format_number,
    format_percent,
    format_share,
)

MIN_LINK_ROWS = 3
MAX_DEMAND_ROWS = 20
NEGLIGIBLE_SHARE = 1e-6
UNDELIVERED_NAMES = {"cut_off": "cut off", "lost": "lost before detection", "dropped": "dropped"}
LATENCY_HEADINGS = {"mean_latency": "latency", "p99_latency": "p99", "jitter": "jitter"}


def build_network_report(comparison: LoadComparison, max_rows: int) -> Report:
    sections = [
        Section("The network", chart_prefixes=("map",), has_legend=False),
        Section("The sweep", chart_prefixes=("sweep", "switches")),
        Section("Over time", chart_prefixes=("utilisation", "undelivered", "latency", "moved")),
        Section("Figures", build_comparison_tables(comparison), is_summary=True),
        Section("Links", build_link_tables(comparison, max_rows)),
        Section("Demands", [build_demand_table(comparison, min(max_rows, MAX_DEMAND_ROWS))]),
    ]
    findings = list_network_findings(comparison)
    return create_report(comparison, findings, sections, "load_charts:draw_load_charts")


def list_network_findings(comparison: LoadComparison) -> list[Finding]:
    """A sweep has its conclusion, a ranking for each value, and the leading value's details."""
    cases = [_LoadCase(comparison, model) for model in rank_loss_models(comparison)]
    if len(cases) <= 1:
        return [finding for case in cases for finding in case.list_findings()]
    findings = []
    swept = comparison.experiment.models[0].swept
    if swept.keys() <= {"share", "lag"}:  # all carry the same traffic, so they compare
        rows = [row | {"label": f"{row['label']} at {c.setting}"} for c in cases for row in c.rows]
        findings += _find_best_setting(rows, cases[0])
    details = [finding for finding in cases[0].list_findings() if finding.kind != "ranking"]
    by_case = [(case, case.summarise_run()) for case in cases]
    by_case += [(cases[0], finding) for finding in details if finding.kind != "undelivered"]
    for case, finding in by_case:
        text = f"With {case.setting}: {finding.text[0].lower()}{finding.text[1:]}"
        findings.append(replace(finding, text=text, setting=case.setting))
    return findings


def _find_best_setting(rows: list[Row], case: _LoadCase) -> list[Finding]:
    rows = [row for row in rows if row["mean_cost"] is not None]
    if not rows:
        return []
    best_key = min(map(_compute_rank_key, rows))
    best = [row["label"] for row in rows if _compute_rank_key(row) == best_key]
    winners = " and ".join(best)
    if len(best) > 2:
        winners = f"a tie of {len(best):,} settings, such as {best[0]}"
    text = f"Over the whole sweep, the best is {winners} ({case.describe_criteria()})."
    return [create_finding("conclusion", text, "mean_cost", rows, best[0])]


def rank_loss_models(comparison: LoadComparison) -> list[int]:
    """The models of the losses from the one that costs most, or shares from the largest."""
    models = comparison.experiment.models
    weights: dict[int, float] = {}
    for row in comparison.by_row:
        model = row // len(comparison.labels)
        weight = comparison.rows[row]["mean_cost"] or 0
        if models[model].swept.keys() == {"share"}:
            weight = models[model].swept["share"]
        weights[model] = max(weight, weights.get(model, weight))
    return sorted(weights, key=lambda model: -weights[model])


def build_link_tables(comparison: LoadComparison, max_rows: int) -> list[Table]:
    """For each model of the losses, the links that pass the limit."""
    models = sorted(rank_loss_models(comparison))
    return [_LoadCase(comparison, model).build_link_table(max_rows) for model in models]


def build_demand_table(comparison: LoadComparison, max_rows: int) -> Table:
    """Each policy's worst demands, with at least one for each and otherwise `max_rows` in all."""
    results = comparison.demand_columns
    metrics = [key for key in LATENCY_HEADINGS if any(key in own for own in results.values())]
    rows_per_policy = max(max_rows // max(len(results), 1), 1)
    cells = []
    for row, columns in results.items():
        ends = comparison.get_demand_ends(row // len(comparison.experiment.policies))
        undelivered = columns["dropped"] + columns["cut_off"] + columns["lost"]
        for demand in _rank_demands(columns, undelivered)[:rows_per_policy]:
            latencies = [columns[key][demand] if key in columns else None for key in metrics]
            cells.append(
                [
                    comparison.rows[row]["label"],
                    f"{ends['source'][demand]} -> {ends['target'][demand]}",
                    format_share(undelivered[demand]),
                    *map(format_number, latencies),
                ]
            )
    headings = [append_unit(LATENCY_HEADINGS[key], comparison.unit) for key in metrics]
    note = (
        "Over the whole run, by the share that is dropped, cut off or lost, and then by latency. "
        "--export has every demand."
    )
    if "jitter" in metrics:
        note += " Jitter is the standard deviation of latency."
    header = ["policy", "demand", "undelivered", *headings]
    return Table("The worst demands under each policy", header, cells, [note], text_columns=2)


def _rank_demands(columns: dict[str, Floats], undelivered: Floats) -> list[int]:
    """Those with traffic, from the worst."""
    latency = np.nan_to_num(columns.get("p99_latency", columns["mean_latency"]))
    order = np.lexsort((-latency, -np.nan_to_num(undelivered).round(6)))
    return order[~np.isnan(undelivered[order])].tolist()


class _LoadCase:
    """The policies that could be deployed, under one model of the traffic."""

    def __init__(self, comparison: LoadComparison, model: int) -> None:
        self.comparison = comparison
        self.plan = comparison.experiment
        self.model = model
        self.setting = self.plan.models[model].setting
        self.is_steady = get_traffic(self.plan, model).model.schedule.is_steady
        self.rows = select_deployable_rows(comparison, comparison.rows, model)
        first_row = model * len(comparison.labels)
        self.loads = {
            row["label"]: comparison.loads[first_row + comparison.labels.index(row["label"])]
            for row in self.rows
        }
        peaks = np.max([loads["peak_utilisation"] for loads in self.loads.values()], axis=0)
        self.edges_by_peak = np.argsort(-peaks, kind="stable")
        self.over_count = int(is_over(peaks, comparison.over).sum())

    def list_findings(self) -> list[Finding]:
        events = self._list_event_findings()
        links = self._find_busiest_link()
        if not events and not any(row[key] for row in self.rows for key in UNDELIVERED):
            return [self.summarise_run(), links, *self._find_unsettled_routes()]
        text = _describe_undelivered(self.rows)
        text = f"Over the whole run, {text}." if events else f"{text[0].upper()}{text[1:]}."
        undelivered = create_finding("undelivered", text, "dropped", self.rows)
        whole_run = [undelivered, links, self._rank_policies(), *self._find_unsettled_routes()]
        return [*events[:1], *whole_run, *events[1:]]

    def summarise_run(self) -> Finding:
        """What is not delivered, and the ranking, as one finding."""
        ranking = self._rank_policies()
        text = _describe_undelivered(self.rows)
        return replace(ranking, text=f"{text[0].upper()}{text[1:]}. {ranking.text}")

    def describe_criteria(self) -> str:
        limit = f"{100 * self.comparison.over:g}%"
        return f"by undelivered traffic, then time over {limit}, then latency"

    def build_link_table(self, max_rows: int) -> Table:
        order = self.edges_by_peak
        # Each policy's busiest links come in turn, or one bad policy would fill the table.
        peaks = np.array([loads["peak_utilisation"][order] for loads in self.loads.values()])
        ranks = np.argsort(np.argsort(-peaks, kind="stable"), kind="stable")
        best_ranks = np.where(is_over(peaks, self.comparison.over), ranks, len(order)).min(axis=0)
        row_count = min(max(self.over_count, MIN_LINK_ROWS), max_rows)
        edges = order[np.argsort(best_ranks, kind="stable")[:row_count]].tolist()
        cells = [
            [
                self.comparison.network.label(edge),
                *(_format_link_load(loads, edge) for loads in self.loads.values()),
            ]
            for edge in edges
        ]
        title = describe_links_over(self.over_count, self.comparison.over)
        if self.setting:
            title += f" with {self.setting}"
        if len(edges) != self.over_count:
            title += f"; {len(edges):,} of the busiest"
        note = (
            "Peak / final load (rounds over the limit): what a link would carry if nothing were "
            "dropped, over its capacity. Each direction counts as a link."
        )
        return Table(title, ["link", *self.loads], cells, [note], shown=10)

    def _rank_policies(self) -> Finding:
        """As an operator ranks: by undelivered traffic, then time over the limit, then latency."""
        rows = [row for row in self.rows if row["mean_cost"] is not None]
        rows_by_rank = sorted(rows, key=_compute_rank_key)
        if not rows:
            text = "there is no traffic"
        elif len({_compute_rank_key(row)[:2] for row in rows}) == 1:
            text = self._compare_latencies(rows)
        else:
            groups = itertools.groupby(rows_by_rank, _compute_rank_key)
            names = (" and ".join(row["label"] for row in tied) for _, tied in groups)
            text = f"the best is {', then '.join(names)} ({self.describe_criteria()})"
        best = rows_by_rank[0]["label"] if rows else ""
        text = f"Over the whole run, {text}."
        return create_finding("ranking", text, "mean_latency", rows_by_rank, best)

    def _compare_latencies(self, rows: list[Row]) -> str:
        rows = [row for row in rows if row["mean_latency"] is not None]
        if not rows:
            return "no traffic is delivered"

        def format_latency(latency: float) -> str:
            return f"{format_number(latency)} {self.comparison.unit}".rstrip()

        latencies = [row["mean_latency"] for row in rows]
        lowest = format_latency(min(latencies))
        highest = format_latency(max(latencies))
        if lowest == highest:
            return f"latency is {_list_values(rows, 'mean_latency', format_latency)}"
        labels = _group_labels(rows, "mean_latency", format_latency)
        return (
            f"latency is lowest under {' and '.join(labels[lowest])}, at {lowest}, "
            f"and highest under {' and '.join(labels[highest])}, at {highest}"
        )

    def _find_busiest_link(self) -> Finding:
        edge = self.edges_by_peak[0]
        peaks = {label: float(own["peak_utilisation"][edge]) for label, own in self.loads.items()}
        highest = format_percent(max(peaks.values()))
        labels = [label for label, peak in peaks.items() if format_percent(peak) == highest]
        policies = "every policy" if len(labels) == len(peaks) > 1 else " and ".join(labels)
        text = describe_links_over(self.over_count, self.comparison.over)
        if len({format_count(row["links_over"]) for row in self.rows}) > 1:
            text += f": {_list_values(self.rows, 'links_over', format_count)}"
        link = self.comparison.network.label(edge)
        text += f". The busiest is {link}, which peaks at {highest} under {policies}."
        if not self.plan.timeline:
            text += self._describe_final_load(self.rows, "In the end")
        return Finding("busiest_link", text, "peak_utilisation", peaks, link)

    def _describe_final_load(self, rows: list[Row], opening: str) -> str:
        """Under steady traffic, the peak is often only the moment before a policy reacts."""
        rows = [row for row in rows if not row["oscillating"]]  # its last round says nothing
        has_fallen = any(
            format_percent(row["peak_utilisation"]) != format_percent(row["final_utilisation"])
            for row in rows
        )
        if not (self.is_steady and has_fallen):
            return ""
        loads = _list_values(rows, "final_utilisation", format_percent, len(rows) == len(self.rows))
        return f" {opening} the busiest link is at {loads}."

    def _list_event_findings(self) -> list[Finding]:
        """From the most harmful."""
        differences = select_deployable_rows(
            self.comparison, self.comparison.differences, self.model
        )
        ranked = []
        for index, window in enumerate(self.plan.windows):
            rows = [row for row in differences if row["window"] == index]
            increase = max((r["mean_cost"] or 0) - (r["baseline_mean_cost"] or 0) for r in rows)
            text = self._describe_event(window, rows)
            finding = create_finding("event", text, "peak_utilisation", rows, window.event)
            ranked.append((increase, finding))
        return [finding for _, finding in sorted(ranked, key=lambda entry: -entry[0])]

    def _describe_event(self, window: Window, rows: list[Row]) -> str:
        peaks = _list_values(rows, "peak_utilisation", format_percent)
        text = f"{describe_window(self.plan, window)} {_describe_undelivered(rows)}."
        text += (
            self._describe_final_load(rows, "By its end") or f" The busiest link peaks at {peaks}."
        )
        for row in rows:
            if row["oscillating"]:
                peak = format_percent(row["peak_utilisation"])
                text += f" Under {row['label']} the routes oscillate, with a peak of {peak}."
        return text

    def _find_unsettled_routes(self) -> list[Finding]:
        rows = [row for row in self.rows if (row["moved"] or 0) > QUIET]
        rows = [r for r in rows if r["settle"] is None or r["settle"] > self.plan.rounds / 2]
        if not rows:
            return []
        shares = ", ".join(f"{format_share(row['moved'])} under {row['label']}" for row in rows)
        text = f"Routes keep changing: the traffic that changes route each round is {shares}."
        return [create_finding("unsettled", text, "moved", rows)]


def _format_link_load(loads: dict[str, Floats], edge: int) -> str:
    text = " / ".join(
        format_percent(loads[key][edge]) for key in ("peak_utilisation", "utilisation")
    )
    rounds_over = loads["rounds_over"][edge]
    return f"{text} ({format_count(rounds_over)})" if rounds_over else text


def _compute_rank_key(row: Row) -> tuple[float, float, float]:
    """Differences too small for the tables to show do not decide a rank."""
    undelivered = sum(row[key] or 0.0 for key in UNDELIVERED)
    if undelivered > NEGLIGIBLE_SHARE:
        undelivered = max(round(undelivered, 3 if undelivered >= 0.01 else 4), NEGLIGIBLE_SHARE)
    else:
        undelivered = 0.0
    return undelivered, round(row["time_over"], 3), float(f"{row['mean_latency'] or 0:.4g}")


def _describe_undelivered(rows: list[Row]) -> str:
    clauses = [
        f"{name} is {_list_values(rows, key, format_share)}"
        for key, name in UNDELIVERED_NAMES.items()
        if any(row[key] for row in rows)
    ]
    return "the traffic " + "; that ".join(clauses) if clauses else "all traffic is delivered"


def _group_labels(
    rows: list[Row], key: str, format_value: Callable[[float], str]
) -> dict[str, list[str]]:
    """The policies by their formatted value, from the highest."""
    labels: dict[str, list[str]] = {}
    for row in sorted(rows, key=lambda row: -(row[key] or 0)):
        labels.setdefault(format_value(row[key]), []).append(row["label"])
    return labels


def _list_values(
    rows: list[Row], key: str, format_value: Callable[[float], str], has_all_policies: bool = True
) -> str:
    """Such as "5% under static and ftl, 0% under balancer"."""
    labels = _group_labels(rows, key, format_value)
    if has_all_policies and len(labels) == 1 < len(rows):
        return f"{next(iter(labels))} under every policy"
    return ", ".join(f"{text} under {' and '.join(names)}" for text, names in labels.items())
