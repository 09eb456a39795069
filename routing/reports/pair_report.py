"""The report of a comparison on pairs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from graphs.validation import format_list
from routing.events.timeline import Window
from routing.experiments.metrics import describe_cost
from routing.experiments.results import Comparison, Harm
from routing.reports.builder import Finding, Report, Section
from routing.reports.comparison_tables import (
    build_comparison_tables,
    create_finding,
    create_report,
    describe_cut_off_pairs,
    describe_window,
    describe_worst_case,
    format_pair,
    select_deployable_rows,
)
from routing.reports.tables import (
    Row,
    Table,
    append_unit,
    format_count,
    format_number,
    format_share,
)

LEADING_EVENT_COUNT = 2
"""So many events come before the finding on the whole run, and the others after it."""


def build_pair_report(comparison: Comparison, max_rows: int) -> Report:
    case_title = "Over time"
    if len(comparison.harms) > 1:
        case_title = f"The worst case: {describe_worst_case(comparison)}"
    sections = [
        Section("Pairs", build_pair_tables(comparison, max_rows)),
        Section("The sweep", chart_prefixes=("sweep", "switches")),
        Section(case_title, chart_prefixes=("undelivered", "latency", "map")),
        Section("Figures", build_comparison_tables(comparison), is_summary=True),
        Section("Regret and spread", chart_prefixes=("regret", "bounds", "distribution")),
    ]
    findings = list_pair_findings(comparison)
    report = create_report(comparison, findings, sections, "pair_charts:draw_pair_charts")
    return replace(report, max_terminal_findings=0)


def build_pair_tables(comparison: Comparison, max_rows: int) -> list[Table]:
    """Where there are several pairs, the worst ones under each model of the losses."""
    if len(comparison.experiment.pairs) == 1:
        return []
    models = dict.fromkeys(harm.model for harm in comparison.harms)
    return [
        _build_pair_table(comparison, [h for h in comparison.harms if h.model == model][:max_rows])
        for model in models
    ]


def _build_pair_table(comparison: Comparison, harms: list[Harm]) -> Table:
    plan = comparison.experiment
    has_events = plan.timeline is not None
    count_keys = [key for key in ("lost", "unreachable") if any(getattr(h, key) for h in harms)]
    policies = sorted({policy for harm in harms for policy in harm.costs})
    prefix = "Δ " if has_events else ""
    headings = [append_unit(prefix + comparison.labels[p], comparison.unit) for p in policies]
    digits = 3 if has_events else 4
    rows = [
        [
            format_pair(plan, harm.part),
            *(format_count(getattr(harm, key)) for key in count_keys),
            *(format_number(harm.costs.get(policy), digits, has_events) for policy in policies),
        ]
        for harm in harms
    ]
    model = harms[0].model
    title = f"The {len(harms):,} worst of" if len(harms) < len(plan.pairs) else "All"
    title += f" {len(plan.pairs):,} pairs, by harm"
    if setting := plan.models[model].setting:
        title += f", with {setting}"
    policy_rows = select_deployable_rows(comparison, comparison.rows, model)
    policy_rows += select_deployable_rows(comparison, comparison.differences, model)
    note = f"Each policy's {describe_cost(comparison.metrics, policy_rows)}"
    if count_keys:
        note += "; rounds lost or unreachable are the most under any policy"
    if has_events:
        note += ". Each figure is what the events add, over the whole run"
    return Table(title, ["pair", *count_keys, *headings], rows, [f"{note}."], shown=10)


def list_pair_findings(comparison: Comparison) -> list[Finding]:
    """Policies under different losses do not compare, so each value of a sweep has its own."""
    findings = []
    if text := describe_cut_off_pairs(comparison):
        findings.append(Finding("cut_off_pairs", text))
    for model in dict.fromkeys(harm.model for harm in comparison.harms):
        setting = comparison.experiment.models[model].setting
        for finding in _PairCase(comparison, model).list_findings():
            if setting:
                text = f"With {setting}, {finding.text[0].lower()}{finding.text[1:]}"
                finding = replace(finding, text=text, setting=setting)
            findings.append(finding)
    return findings


class _PairCase:
    """The policies that could be deployed, under one model of the losses."""

    def __init__(self, comparison: Comparison, model: int) -> None:
        self.comparison = comparison
        self.plan = comparison.experiment
        self.model = model
        self.unit = f" {comparison.unit}".rstrip()
        self.rows = select_deployable_rows(comparison, comparison.rows, model)

    def list_findings(self) -> list[Finding]:
        if not self.rows:
            return []
        events = self._list_event_findings()
        return [
            *self._find_undelivered_rounds(),
            *self._find_dropped_traffic(),
            *events[:LEADING_EVENT_COUNT],
            *self._find_worst_pair(),
            *self._rank_policies(),
            *events[LEADING_EVENT_COUNT:],
        ]

    def _find_undelivered_rounds(self) -> list[Finding]:
        descriptions = {"lost": "lost"}
        if len(self.plan.pairs) == 1:
            descriptions["unreachable"] = "with no path"
        findings = []
        for key, description in descriptions.items():
            counts = _list_non_zero(self.rows, key, format_count)
            if not counts:
                continue
            if len({format_count(row[key]) for row in self.rows}) == 1:
                counts = format_count(self.rows[0][key]) + _mention_all(self.rows)
            text = f"Rounds {description}, of {self.plan.rounds:,}: {counts}."
            findings.append(create_finding("undelivered", text, key, self.rows))
        return findings

    def _find_dropped_traffic(self) -> list[Finding]:
        if not (shares := _list_non_zero(self.rows, "dropped", format_share)):
            return []
        text = f"Traffic dropped at full links: {shares}."
        return [create_finding("undelivered", text, "dropped", self.rows)]

    def _list_event_findings(self) -> list[Finding]:
        """Every event that changed something, the most harmful first, and then the others."""
        by_window: list[list[Row]] = [[] for _ in self.comparison.windows]
        for row in select_deployable_rows(self.comparison, self.comparison.differences, self.model):
            by_window[row["window"]].append(row)
        ranked = []
        unchanged = []
        for window, rows in zip(self.plan.windows, by_window, strict=False):
            most_cut_off = max(rows, key=lambda row: abs(_get_increase(row, "unreachable")))
            added_unreachable = _get_increase(most_cut_off, "unreachable")
            measured = [row for row in rows if row["mean_cost"] is not None]
            if added_unreachable or any(map(_has_changed, measured)):
                harm = added_unreachable, max(map(_get_increase, measured), default=0)
                text = self._describe_event(window, most_cut_off, measured)
                ranked.append(
                    (harm, create_finding("event", text, "mean_cost", rows, window.event))
                )
            else:
                unchanged.append(window.event)
        ranked.sort(key=lambda entry: entry[0], reverse=True)
        findings = [finding for _, finding in ranked]
        if unchanged:
            text = f"Mean latency did not change during {format_list(f'“{e}”' for e in unchanged)}."
            findings.append(Finding("unchanged", text, subject=", ".join(unchanged)))
        return findings

    def _describe_event(self, window: Window, most_cut_off: Row, rows: list[Row]) -> str:
        opening = describe_window(self.plan, window)
        if not rows:
            return f"{opening} the target could not be reached."
        if _get_increase(most_cut_off, "unreachable"):
            before = format_count(most_cut_off["baseline_unreachable"])
            after = format_count(most_cut_off["unreachable"])
            opening += f" rounds with no path went from {before} to {after}"
            if any(row["unreachable"] != most_cut_off["unreachable"] for row in rows):
                opening += f" under {most_cut_off['label']}"
            opening += ", and while a path was up"

        def format_change(row: Row) -> str:
            return f"from {format_number(row['baseline_mean_cost'])} to {self._format_cost(row)}"

        opening += f" {self._name_measure(rows)}"
        changed = list(filter(_has_changed, rows))
        if not changed:
            return f"{opening} did not change."
        if len(set(map(format_change, rows))) == 1:
            return f"{opening} went {format_change(rows[0])}{_mention_all(rows)}."
        has_risen = max(map(_get_increase, changed)) > 0
        extreme = (max if has_risen else min)(changed, key=_get_increase)
        lowest = min(rows, key=lambda row: row["mean_cost"])
        has_lowest_cost = self._format_cost(extreme) == self._format_cost(lowest)
        costs_differ = len(set(map(self._format_cost, rows))) > 1
        is_still_lowest = has_risen and has_lowest_cost and costs_differ
        return (
            f"{opening} {'rose' if has_risen else 'fell'} most under "
            f"{_list_ties(rows, extreme, format_change)}, {format_change(extreme)}. "
            f"{'Even so, it' if is_still_lowest else 'It'} was {self._describe_lowest(rows)}."
        )

    def _find_worst_pair(self) -> list[Finding]:
        harms = [harm for harm in self.comparison.harms if harm.model == self.model]
        worst = harms[0]
        if len(harms) == 1 or worst.unreachable > 0 or max(worst.costs.values(), default=0) <= 0:
            return []
        costs = {self.comparison.labels[policy]: cost for policy, cost in worst.costs.items()}
        label = max(costs, key=costs.__getitem__)
        pair = format_pair(self.plan, worst.part)
        measure = describe_cost(self.comparison.metrics, self.rows)
        if self.plan.timeline:
            text = f"The pair harmed most was {pair}: over the whole run its {measure} rose by "
            text += format_number(costs[label], 3)
        else:
            text = f"The highest {measure} was that of {pair}: {format_number(costs[label])}"
        return [
            Finding("worst_pair", f"{text}{self.unit} under {label}.", "mean_cost", costs, pair)
        ]

    def _rank_policies(self) -> list[Finding]:
        rows = [row for row in self.rows if row["mean_cost"] is not None]
        if not rows:
            return []
        best = min(rows, key=lambda row: row["mean_cost"])
        worst = max(rows, key=lambda row: row["mean_cost"])
        text = f"Over the whole run, {self._name_measure(rows)} was {self._describe_lowest(rows)}"
        if self._format_cost(best) != self._format_cost(worst):
            labels = _list_ties(rows, worst, self._format_cost)
            text += f", and highest under {labels}, at {self._format_cost(worst)}"
        text += "."
        if _list_ties(rows, best, self._format_cost) == best["label"]:
            noun = "route change" if best["switches"] == 1 else "route changes"
            text += f" Under {best['label']} that took {format_count(best['switches'])} {noun}."
        return [create_finding("ranking", text, "mean_cost", rows, best["label"])]

    def _describe_lowest(self, rows: list[Row]) -> str:
        best = min(rows, key=lambda row: row["mean_cost"])
        cost = self._format_cost(best)
        if len(set(map(self._format_cost, rows))) == 1:
            return cost + _mention_all(rows)
        return f"lowest under {_list_ties(rows, best, self._format_cost)}, at {cost}"

    def _name_measure(self, rows: list[Row]) -> str:
        measure = describe_cost(self.comparison.metrics, rows)
        return f"{measure} across the pairs" if len(self.plan.pairs) > 1 else measure

    def _format_cost(self, row: Row) -> str:
        return format_number(row["mean_cost"]) + self.unit


def _get_increase(row: Row, key: str = "mean_cost") -> float:
    return row[key] - row[f"baseline_{key}"]


def _has_changed(row: Row) -> bool:
    return format_number(row["mean_cost"]) != format_number(row["baseline_mean_cost"])


def _list_non_zero(rows: list[Row], key: str, format_value: Callable[[float], str]) -> str:
    ranked = sorted((row for row in rows if row[key]), key=lambda row: -row[key])
    return ", ".join(f"{format_value(row[key])} under {row['label']}" for row in ranked)


def _list_ties(rows: list[Row], reference: Row, format_row: Callable[[Row], str]) -> str:
    """Every policy that the tables show as equal to `reference`."""
    return " and ".join(row["label"] for row in rows if format_row(row) == format_row(reference))


def _mention_all(rows: list[Row]) -> str:
    return " for every policy" if len(rows) > 1 else ""
