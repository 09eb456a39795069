"""A comparison's tables, whose columns are its metrics."""

from __future__ import annotations

from collections.abc import Sequence

from graphs.validation import format_list, format_quantity
from routing.events.timeline import Window
from routing.experiments.metrics import Metric, has_heavy_tail
from routing.experiments.plan import Plan
from routing.experiments.results import Comparison
from routing.reports.builder import Finding, Report, Section, defer_charts
from routing.reports.tables import (
    Row,
    Table,
    append_interval,
    append_unit,
    format_count,
    format_number,
    format_percent,
    format_share,
)
from routing.simulation import Feedback


def format_headline(comparison: Comparison) -> str:
    plan = comparison.experiment
    network = plan.network
    losses = plan.models[0].name
    options = plan.feedback_options.items()
    told = "".join(f"; {key}: {v}" for key, v in options if v != getattr(Feedback, key, "full"))
    span = "" if plan.clock.times is None else f" from {plan.clock.format_span(0, plan.rounds)}"
    return (
        f"{network.name} ({network.n_nodes:,} nodes, {network.n_edges:,} edges), "
        f"{plan.scope.name}; losses: {losses.partition(':')[0] if plan.models[1:] else losses}; "
        f"{format_quantity(plan.rounds, 'round')}{span}, "
        f"{format_quantity(len(plan.seeds), 'seed')}{told}"
    )


def format_pair(plan: Plan, part: int) -> str:
    return "{} to {}".format(*plan.pairs[part])


def describe_worst_case(comparison: Comparison) -> str:
    """The pair and the swept values that came to the most harm, which the charts show."""
    plan = comparison.experiment
    worst = comparison.harms[0]
    swept = plan.models[worst.model].setting
    return format_pair(plan, worst.part) + (f", with {swept}" if swept else "")


def check_has_runs(comparison: Comparison) -> None:
    if all("skipped" in row for row in comparison.rows):
        raise ValueError("every policy was skipped, so there is nothing to draw")


def create_report(
    comparison: Comparison, findings: list[Finding], sections: list[Section], charts: str
) -> Report:
    """What the reports of pairs and of the whole network share. `charts` is a module:function."""
    return Report(
        f"Routing on {comparison.experiment.network.name}",
        format_headline(comparison),
        findings,
        sections,
        defer_charts(charts, comparison),
        comparison.to_export_frames,
        comparison.labels,
        comparison.unit,
        comparison.experiment.assumptions,
        comparison.get_configuration(),
    )


def select_deployable_rows(comparison: Comparison, rows: Sequence[Row], model: int) -> list[Row]:
    """The `rows` under one model of the losses, without yardsticks unless there is nothing else."""
    plan = comparison.experiment
    specs = {spec.name: spec for spec in plan.policies}
    labels = dict(zip(specs, comparison.labels, strict=True))
    completed = [
        row | {"label": labels[row["name"]]}
        for row in rows
        if "skipped" not in row and row.get("losses", {}) == plan.models[model].swept
    ]
    return [row for row in completed if not specs[row["name"]].entry.is_oracle] or completed


def create_finding(
    kind: str, text: str, metric: str, rows: Sequence[Row], subject: str = ""
) -> Finding:
    return Finding(kind, text, metric, {row["label"]: row[metric] for row in rows}, subject)


def describe_window(plan: Plan, window: Window) -> str:
    span = plan.clock.format_span(window.start, window.end)
    if others := [f"“{other}”" for other in window.find_overlapping(plan.windows)]:
        span += f", overlapping {format_list(others, 2)}"
    return f"During “{window.event}” ({span}),"


def describe_cut_off_pairs(comparison: Comparison) -> str:
    """Among several pairs, which had rounds with no path: their mean hides that."""
    plan = comparison.experiment
    pairs = comparison.experiment.pairs
    cut = {
        job.part: format_pair(plan, job.part)
        for job, runs in comparison.runs.items()
        if len(pairs) > 1 and any(run.get("unreachable") for run in runs)
    }
    if not cut:
        return ""
    return (
        f"{len(cut):,} of the {len(pairs):,} pairs had rounds with no path, which the latencies "
        f"leave out: {format_list(cut.values(), 4)}."
    )


def build_comparison_tables(comparison: Comparison) -> list[Table]:
    """With events, the differences come first."""
    spans = [(window.start, window.end) for window in comparison.windows]
    # The whole run has a table already if an event lasts that long; the network's has the last.
    if spans and (spans[-1] in spans[:-1] or not comparison.experiment.pairs):
        spans.pop()
    tables = [
        _build_window_table(comparison, i) for i in range(len(spans)) if comparison.differences
    ]
    if tables:
        notes = [
            m.note for m in _select_columns(comparison, comparison.differences, "event") if m.note
        ]
        explained = "a → b is without, then with the events"
        if not comparison.experiment.pairs:
            tables[-1].footnotes.append(f"{explained}.")
        else:
            explained += "; latencies cover the rounds delivered in both runs."
            tables[-1].footnotes.append(" ".join([explained, *notes]))
    return [*tables, _build_run_table(comparison)]


def format_metric(metric: Metric, value: float | None) -> str:
    if metric.unit in ("share", "utilisation"):
        return format_share(value) if metric.unit == "share" else format_percent(value)
    return (
        format_count(value)
        if metric.unit == "count"
        else format_number(value, metric.digits, metric.signed)
    )


def format_heading(metric: Metric, unit: str) -> str:
    return append_unit(metric.heading, unit if metric.unit == "loss" else "")


def _select_columns(comparison: Comparison, rows: Sequence[Row], table: str) -> list[Metric]:
    return [m for m in comparison.metrics if table in m.tables and m.is_needed(rows)]


def _build_table(title: str, rows: Sequence[Row], columns: Sequence[Metric], unit: str) -> Table:
    def format_cells(row: Row) -> list[str]:
        if "skipped" in row:
            return ["skipped", *[""] * (len(columns) - 1)]
        return [_format_cell(metric, row) for metric in columns]

    header = ["policy", *(format_heading(metric, unit) for metric in columns)]
    return Table(title, header, [[row["label"], *format_cells(row)] for row in rows])


def _format_cell(metric: Metric, row: Row) -> str:
    shown = format_metric(metric, row[metric.key])
    if (before := f"baseline_{metric.key}") in row:
        return f"{format_metric(metric, row[before])} → {shown}"
    # Only the figures in the losses' unit and their changes get one, to keep the table narrow.
    has_interval = metric.unit == "loss" or metric.signed
    return append_interval(shown, row.get(f"{metric.key}_ci") if has_interval else None)


def _build_window_table(comparison: Comparison, position: int) -> Table:
    window = comparison.windows[position]
    events = comparison.experiment.windows
    rows = [row for row in comparison.differences if row["window"] == position]
    title = f"{window.event}, {comparison.experiment.clock.format_span(window.start, window.end)}"
    table = _build_table(title, rows, _select_columns(comparison, rows, "event"), comparison.unit)
    others = window.find_overlapping(events)
    if others and position < len(events):
        table.footnotes.append(f"This includes the effect of: {format_list(others, 3)}.")
    return table


def _build_run_table(comparison: Comparison) -> Table:
    plan = comparison.experiment
    rows = comparison.rows
    columns = _select_columns(comparison, rows, "run")
    title = "With the events" if plan.pairs else "The whole run, with the events"
    table = _build_table(title if plan.timeline else "", rows, columns, comparison.unit)
    table.footnotes = [f"{r['label']} is skipped: {r['skipped']}." for r in rows if "skipped" in r]
    if len(plan.pairs) > 1:
        table.footnotes.append(
            f"Each figure is a mean over the pairs. {describe_cut_off_pairs(comparison)}"
        )
    notes = []
    for metric in _select_columns(comparison, [*rows, *(comparison.baseline or [])], "notes"):
        values = [row[metric.key] for row in rows if metric.key in row]
        extremes = dict.fromkeys(format_metric(metric, pick(values)) for pick in (min, max))
        notes.append(metric.note.format(f"{' to '.join(extremes)} {comparison.unit}".rstrip()))
    notes += [metric.note for metric in columns if metric.note]
    if len(plan.seeds) > 1:
        notes.append("± is a 95% interval over seeds.")
    if len(plan.seeds) > 1 and any(map(has_heavy_tail, rows)):
        notes.append(
            "Noise that is drawn once gets none, as rare seeds decide its mean: resample=true has "
            "the same mean against fixed losses, and an interval."
        )
    notes += {f"Fixed routes follow {r['metric']}.": 0 for r in rows if "metric" in r}
    table.footnotes.append(" ".join(notes))
    return table
