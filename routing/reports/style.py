"""What the charts share: colours, axes, and a run's time with its events."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import altair as alt

from graphs.validation import format_list
from routing.events.timeline import Window
from routing.experiments.plan import Plan
from routing.experiments.sketches import compute_bin_edges
from routing.reports.tables import Row, escape_controls, format_number

WIDTH = 720
HEIGHT = 260
COLOURS = (
    "#777777", "#e69f00", "#0072b2", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8c6bb1",
    "#a6761d", "#b2b200", "#17becf", "#fb9a99",
)  # fmt: skip
FOREGROUND, BACKGROUND, MUTED, ALARM, WARNING = "#222", "#fff", "#c8c8c8", "#d62728", "#8a5a00"
DARK_MODE_COLOURS = {
    FOREGROUND: "#e8e8e8",
    BACKGROUND: "#16181b",
    MUTED: "#464a50",
    ALARM: "#ff6b6b",
    WARNING: "#ffd166",
    "#000": "#e8e8e8",  # Vega's text
    "black": "#e8e8e8",
    "#ddd": "#30343a",  # and its grid
}


def create_data(records: Iterable[dict[str, Any]]) -> Any:
    """Chart data with six significant digits, which keeps pages small, and null for NaN."""

    def round_value(value: Any) -> Any:
        if isinstance(value, list):
            return [round_value(part) for part in value]
        if isinstance(value, float):
            return float(f"{value:.6g}") if math.isfinite(value) else None
        return value

    # A plain dict: altair would otherwise validate every record against its schema.
    return {
        "values": [{key: round_value(value) for key, value in record.items()} for record in records]
    }


def create_specification(chart: Any) -> Any:
    """A chart as Vega-Lite, without control characters, which SVG cannot hold."""

    def clean_part(part: Any) -> Any:
        if isinstance(part, dict):
            return {key: clean_part(value) for key, value in part.items()}
        if isinstance(part, list):
            return [clean_part(value) for value in part]
        return escape_controls(part) if isinstance(part, str) else part

    return clean_part(chart.to_dict(validate=False))


def create_palette(labels: Sequence[str]) -> dict[str, str]:
    """Each policy has one colour in every chart."""
    return {label: COLOURS[i % len(COLOURS)] for i, label in enumerate(labels)}


def encode_colour(
    labels: Sequence[str], shown: Sequence[str] | None = None, symbol: str = "stroke"
) -> Any:
    shown = list(labels if shown is None else shown)
    colours = create_palette(labels)
    legend = alt.Legend(
        title=None, labelLimit=260, symbolOpacity=1, symbolType=symbol, symbolStrokeWidth=3
    )
    scale = alt.Scale(domain=shown, range=[colours[label] for label in shown])
    return alt.Color("policy:N", scale=scale, legend=legend)


def fit_scale(values: Iterable[float | None]) -> Any:
    """A scale for these values: logarithmic where they differ widely."""
    known = [value for value in values if value is not None and not math.isnan(value)] or [0.0]
    kind: Any = {"type": "log"} if 0 < 20 * min(known) < max(known) else {"zero": False}
    return alt.Scale(nice=False, padding=18, **kind)


def add_title(
    chart: Any, title: Any, subtitle: Any = "", width: int = WIDTH, height: int = HEIGHT
) -> Any:
    heading = alt.Title(
        title,
        subtitle=subtitle,
        anchor="start",
        fontSize=15,
        subtitleColor="#555",
        limit=width + 150,
    )
    return chart.properties(title=heading, width=width, height=height)


MAX_EVENT_LABELS = 8
MAX_MS_WITHOUT_YEAR = 300 * 86_400_000
TICK_LABEL = (
    "utcFormat(datum.value, datum.value % 6e4 ? '%H:%M:%S' : datum.value % 864e5 ? '%H:%M' : '{}')"
)

Series = Mapping[str, Sequence[float]]
"""By policy, a value for each bin of rounds."""


class TimeAxis:
    def __init__(self, plan: Plan, labels: Sequence[str]) -> None:
        self.plan = plan
        self.clock = plan.clock
        self.labels = labels
        self.bins = list(itertools.pairwise(compute_bin_edges(plan).tolist()))
        self._pauses = set(self.clock.pauses.tolist())
        self._ends = [self.clock.find_round(0), self.clock.find_round(plan.rounds, end=True)]
        timed = self.clock.times is not None
        day_format = "%b %-d" if self.clock.dated else "%H:%M"
        if self.clock.dated and self._ends[1] - self._ends[0] > MAX_MS_WITHOUT_YEAR:
            day_format = "%b %-d, %Y"
        ticks: Any = {"labelExpr": TICK_LABEL.format(day_format)}
        self.x = alt.X(
            "x:T" if timed else "x:Q",
            title=self.clock.axis_title,
            scale=alt.Scale(type="utc" if timed else "linear", nice=False),
            axis=alt.Axis(
                tickCount=8, labelOverlap=True, labelSeparation=8, **(ticks if timed else {})
            ),
        )

    def draw_lines(
        self, series: Series, title: str, baseline: Series | None = None, limit: float | None = None
    ) -> Any:
        """A line for each policy, and a dotted one for its `baseline`, without the events."""
        runs = {"with events": series, "without": baseline} if baseline else {"": series}
        records = [
            {"policy": label, "run": run, **point}
            for run, lines in runs.items()
            for label, values in lines.items()
            for point in self.list_points(value=values)
        ]
        y = alt.Y("value:Q", title=title, scale=fit_scale(r.get("value") for r in records))
        few: Any = {"point": alt.OverlayMarkDef(size=14)} if len(self.bins) < 30 else {}
        chart = (
            alt.Chart(create_data(records))
            .mark_line(strokeWidth=1.5, opacity=0.85, **few)
            .encode(self.x, y, encode_colour(self.labels, list(series)))
        )
        if baseline:
            dashes = alt.Scale(domain=list(runs), range=[[1, 0], [2, 3]])
            legend = alt.Legend(title=None, symbolStrokeColor=FOREGROUND)
            chart = chart.encode(alt.StrokeDash("run:N", scale=dashes, legend=legend))
        level = alt.Chart(create_data([{"value": limit}])).mark_rule(
            color=FOREGROUND, strokeDash=[5, 4]
        )
        return self.add_event_layers([chart, level.encode(y)] if limit else [chart], series)

    def list_points(self, at_end: bool = False, **columns: Sequence[float]) -> list[Row]:
        """A record for each bin, at its middle or end, and an empty one that breaks each pause."""
        records: list[Row] = []
        for (start, end), *values in zip(self.bins, *columns.values(), strict=True):
            if start in self._pauses:
                records.append({"x": self.clock.find_round(start) - 1, **dict.fromkeys(columns)})
            x = (
                self.clock.find_round(end, True)
                if at_end
                else self.clock.find_round((start + end - 1) // 2)
            )
            records.append({"x": x, **dict(zip(columns, values, strict=True))})
        return records

    def add_event_layers(self, layers: list[Any], series: Series) -> Any:
        """The layers over the events, and under strips that give the `series` on hovering."""
        records = []
        for i, (start, end) in enumerate(self.bins):
            when = (
                self.clock.format_span(start, end)
                if end - start > 1
                else self.clock.format_round(start)
            )
            events = format_list(Window("", start, end).find_overlapping(self.plan.windows), 3)
            tip = {"title": ": ".join(filter(None, [when, events]))}
            tip |= {label: format_number(values[i]) for label, values in series.items()}
            position = {
                "x": self.clock.find_round(start),
                "end": self.clock.find_round(end, end=True),
            }
            records.append({**position, "tip": tip})
        strips = alt.Chart(create_data(records)).mark_rect(
            color=FOREGROUND,
            opacity=0,
            aria=False,
            tooltip=alt.expr("datum.tip"),
            cursor="crosshair",
        )
        return alt.layer(
            *self._draw_events(), *layers, strips.encode(self.x, x2=alt.X2(field="end"))
        )

    def _draw_events(self) -> list[Any]:
        (first, last), records = self._ends, list[Row]()
        for window in (window for window in self.plan.windows if window.sudden):
            start = self.clock.find_round(window.start)
            end = self.clock.find_round(window.end, end=True)
            # Never thinner than two pixels, or a short event would vanish in a long run.
            end = min(max(end, start + 2 * (last - first) // WIDTH), last)
            late = start - first > (last - first) / 2
            records.append({"x": start, "end": end, "event": window.event, "late": late})
        if not records:
            return []
        names = [
            record | {"x": record["end" if record["late"] else "x"], "line": 4 + 13 * position}
            for position, record in enumerate(records)
        ]
        shade = alt.Chart(create_data(records)).mark_rect(color=ALARM, opacity=0.1)
        text = alt.Chart(create_data(names)).mark_text(
            align=alt.expr("datum.late ? 'right' : 'left'"),
            baseline="top",
            dx=alt.expr("datum.late ? -3 : 3"),
            color=ALARM,
            limit=alt.expr("width / 2"),
            y=alt.expr("datum.line"),
        )
        layers = [shade.encode(self.x, x2=alt.X2(field="end")), text.encode(self.x, text="event:N")]
        return (
            layers if len(names) <= MAX_EVENT_LABELS else layers[:1]
        )  # names still show on hovering
