"""Charts of one pair's latency, regret and routes."""

from __future__ import annotations

import math
import warnings
from collections import defaultdict
from typing import Any

import altair as alt
import numpy as np

from graphs.validation import format_quantity
from routing.events.kinds import Capacity, Slow
from routing.experiments.metrics import compute_half_width
from routing.experiments.plan import Job, Plan
from routing.experiments.results import Comparison
from routing.experiments.sketches import (
    QUANTILE_LEVELS,
    REGRETS,
    average_bins,
    compute_bin_edges,
    compute_trace_peaks,
    select_route_frames,
)
from routing.reports.comparison_tables import check_has_runs, describe_worst_case
from routing.reports.network_map import NetworkMap
from routing.reports.style import (
    ALARM,
    FOREGROUND,
    WARNING,
    WIDTH,
    TimeAxis,
    add_title,
    create_data,
    encode_colour,
    fit_scale,
)
from routing.reports.sweep_charts import draw_sweep_charts
from routing.reports.tables import Row, append_unit, format_number

MAX_ROUTE_POINTS = 60_000
LINE_HEIGHT = 15
STATES: dict[str, tuple[str, dict[str, Any]]] = {
    "is down": ("dashed red links are down", {"color": ALARM, "strokeDash": [5, 4]}),
    "is slowed": (
        "shaded links are slowed",
        {"color": WARNING, "opacity": 0.3, "strokeWidth": 18},
    ),
    "is added": ("thin solid links are added", {"color": FOREGROUND, "strokeWidth": 1.5}),
}


def draw_route_map(comparison: Comparison, regret: str) -> Any:
    """For the first seed, of the pair and the losses that came to the most harm."""
    plan = comparison.experiment
    worst = comparison.harms[0]
    network = plan.timeline.network if plan.timeline else plan.network
    sketches = {
        k: own[0] for k, own in comparison.get_sketches(worst.model, worst.part, regret).items()
    }
    rounds = select_route_frames(plan).tolist()
    used = [edge for sketch in sketches.values() for path in sketch["routes"] for edge in path]
    drawing = NetworkMap(network, [plan.clock.format_round(round_) for round_ in rounds], used)
    notes = [describe_worst_case(comparison), f"seed {plan.seeds[0]}"]
    layers = [
        drawing.draw_background(plan.network.links),
        *_draw_routes(drawing, sketches, comparison),
    ]
    for state, shown in _compute_edge_states(
        plan, Job(worst.model, worst.part, plan.seeds[0]), rounds
    ).items():
        if drawing.is_mesh and shown.any(axis=0).sum() > network.n_nodes:
            shown &= np.isin(np.arange(network.n_edges), drawing.focus)
        layers += drawing.draw_marked_edges(shown, state, **STATES[state][1])
        notes += [STATES[state][0]] if shown.any() else []
    notes += ["only links that a route used are drawn"] if drawing.is_mesh else []
    layers += drawing.draw_nodes([network.node_index(node) for node in plan.pairs[worst.part]])
    return drawing.build_chart(
        layers, "Routes", "; ".join(notes), _choose_initial_frame(comparison, rounds)
    )


def _choose_initial_frame(comparison: Comparison, rounds: list[int]) -> int:
    """The frame in the middle of the event that did the most harm, or else the last."""
    events = [r for r in comparison.differences if r["window"] < len(comparison.windows) - 1]
    if not events:
        return len(rounds) - 1
    worst = max(events, key=lambda row: (row["lost"], abs(row["mean_loss_change"] or 0)))
    return int(
        np.searchsorted(rounds, comparison.windows[worst["window"]].middle).clip(
            max=len(rounds) - 1
        )
    )


def _compute_edge_states(plan: Plan, job: Job, rounds: list[int]) -> dict[str, Any]:
    """For each state, whether each edge is in it in each of these rounds."""
    baseline = plan.build_adversary(job)
    timeline = plan.timeline
    known = plan.network.n_edges
    edges = timeline.network.n_edges if timeline else known
    down, slowed = np.zeros((2, len(rounds), edges), bool)
    if baseline.samples is not None:
        down[:, :known] = np.isinf(baseline.samples[rounds])
    if timeline:
        with_events = timeline.apply_to(baseline)
        down |= [with_events.get_down_edges(round_) for round_ in rounds]
        for event, window in zip(timeline.events, timeline.windows, strict=True):
            if isinstance(event, Slow | Capacity):
                frame_indices = np.arange(*np.searchsorted(rounds, [window.start, window.end]))
                slowed[np.ix_(frame_indices, event.list_edges(timeline.network))] = True
    added = np.arange(edges) >= known  # such a link is drawn while it is up
    return {"is down": down & ~added, "is slowed": slowed & ~down, "is added": ~down & added}


def _draw_routes(
    drawing: NetworkMap, sketches: dict[str, Any], comparison: Comparison
) -> list[Any]:
    network = drawing.network
    labels = list(sketches)
    frames: dict[tuple[str, tuple[int, ...]], list[int]] = defaultdict(list)
    for label, sketch in sketches.items():
        for frame, edges in enumerate(sketch["routes"]):
            frames[label, tuple(edges)].append(frame)
    stride = 1 + sum(len(edges) for _, edges in frames) // MAX_ROUTE_POINTS
    lines = []
    captions = []
    for (label, edges), shown in frames.items():
        stops = [*network.tails[list(edges[::stride])], *network.heads[list(edges[-1:])]]
        rank, (xs, ys) = labels.index(label), drawing.points[stops].T.tolist()
        latencies = {f: format_number(sketches[label]["latencies"][f]) for f in shown}
        facts = {
            frame: f"{'lost' if latency == '-' else f'{latency} {comparison.unit}'.strip()}, "
            f"{format_quantity(len(edges), 'hop')}"
            if edges
            else "no path"
            for frame, latency in latencies.items()
        }
        common = {"policy": label, "facts": {str(frame): text for frame, text in facts.items()}}
        width = 2 + min(3, 12 / len(labels)) * (len(labels) - 1 - rank)
        lines.append(common | {"x": xs, "y": ys, "width": width})
        route = (" -> " if stride == 1 else " ... ").join(str(network.nodes[s]) for s in stops)
        captions.append(
            common | {"route": route, "line": drawing.size[1] + LINE_HEIGHT * (rank + 1)}
        )
    path, caption = (
        alt.Chart(create_data(records), name=name)
        .transform_calculate(now="datum.facts[frame]")
        .transform_filter("datum.now")
        .encode(encode_colour(comparison.labels, labels))
        for records, name in ((lines, "routes"), (captions, "captions"))
    )
    path = (
        path.transform_flatten(["x", "y"])
        .transform_window(hop="row_number()")
        .mark_line(strokeCap="round", strokeJoin="round")
        .encode(drawing.x, drawing.y, alt.StrokeWidth("width:Q", scale=None), order="hop:Q")
        .encode(tooltip=alt.Tooltip("tip:N"))
        .transform_calculate(tip="datum.policy + ': ' + datum.now")
    )
    text = alt.expr("datum.policy + ' (' + datum.now + '):  ' + datum.route")
    index: Any = {"x": 6, "y": alt.expr("datum.line"), "limit": WIDTH + 150, "clip": False}
    return [path, caption.mark_text(align="left", text=text, **index)]


def draw_pair_charts(comparison: Comparison, regret: str) -> dict[str, Any]:
    check_has_runs(comparison)
    curves = PairCharts(comparison, regret)
    charts = {
        "undelivered": curves.draw_undelivered(),
        "latency": curves.draw_latency(),
        "regret": curves.draw_regret(),
        "bounds": curves.draw_bounds(),
        "distribution": curves.draw_distribution(),
        "map": draw_route_map(comparison, regret),
        **draw_sweep_charts(comparison),
    }
    return {name: chart for name, chart in charts.items() if chart is not None}


class PairCharts:
    """Means over seeds, for the pair and the losses that came to the most harm."""

    def __init__(self, comparison: Comparison, regret: str) -> None:
        self.plan = comparison.experiment
        self.unit = comparison.unit
        self.against = regret
        self.worst = comparison.harms[0]
        self.labels = comparison.labels
        self.sketches = comparison.get_sketches(self.worst.model, self.worst.part, regret)
        self.case, self.time = describe_worst_case(comparison), TimeAxis(self.plan, self.labels)
        rows = comparison.rows[: len(self.labels)]
        self._banded = {
            label for label, row in zip(self.labels, rows, strict=True) if row.get("regret_ci")
        }

    def draw_latency(self) -> Any:
        gaps = self._mask_unmeasured_bins()
        series, baseline = (
            {label: (self._average_seeds(label, key) + gaps).tolist() for label in self.sketches}
            for key in ("loss", "baseline" if self.plan.timeline else "loss")
        )
        title = append_unit("latency", self.unit)
        chart = self.time.draw_lines(series, title, baseline if self.plan.timeline else None)
        size = np.median(np.diff(self.time.bins))
        bins = f", in bins of about {size:,.0f} rounds" if size > 1 else ""
        return add_title(chart, "Latency over time", f"{self.case}; mean over seeds{bins}")

    def draw_undelivered(self) -> Any | None:
        """Latencies leave these rounds out, which would flatter a policy that loses traffic."""
        series = {
            label: (100 * self._average_seeds(label, "undelivered")).tolist()
            for label in self.sketches
        }
        if not any(map(any, series.values())):
            return None
        chart = self.time.draw_lines(series, "rounds (%)")
        return add_title(chart, "Rounds lost or unreachable", self.case, height=120)

    def draw_regret(self) -> Any:
        y = alt.Y("regret:Q", title=append_unit("regret", self.unit))
        band = "; a band is a 95% interval over seeds" if self._banded else ""
        chart = self._draw_regret_lines(list(self.sketches), y)
        return add_title(chart, f"Regret against {REGRETS[self.against]}", self.case + band)

    def draw_bounds(self) -> Any | None:
        """Bounds lie orders of magnitude above the regret, so they get a scale of their own."""
        bounded = [label for label, own in self.sketches.items() if all(s["bound"] for s in own)]
        records = [
            {"policy": label, **point}
            for label in bounded
            for point in self.time.list_points(
                True, regret=self._average_seeds(label, "bound").tolist()
            )
        ]
        top = max((record["regret"] or 0 for record in records), default=0)
        if not top > 0:
            return None
        powers = 10.0 ** (math.ceil(math.log10(top)) - np.arange(6))
        axis = alt.Axis(values=[*-powers, 0, *powers], labelExpr="format(datum.value, '~s')")
        scale = alt.Scale(type="symlog", constant=float(powers[-1] / 4), nice=False)
        y = alt.Y("regret:Q", title=append_unit("regret", self.unit), scale=scale, axis=axis)
        dashed = alt.Chart(create_data(records)).mark_line(strokeDash=[6, 4])
        return add_title(
            self._draw_regret_lines(
                bounded, y, dashed.encode(self.time.x, y, encode_colour(self.labels, bounded))
            ),
            "Regret and its bound",
            "dashed: the bound on expected regret; logarithmic away from 0",
        )

    def draw_distribution(self) -> Any | None:
        records: list[Row] = [
            {"policy": label, "share": float(share), "latency": value}
            for label in self.sketches
            for share, value in zip(
                QUANTILE_LEVELS, self._average_seeds(label, "quantiles").tolist(), strict=True
            )
        ]
        if all(math.isnan(record["latency"]) for record in records):
            return None
        title = append_unit("latency", self.unit)
        x = alt.X("latency:Q", title=title, scale=fit_scale(r["latency"] for r in records))
        y = alt.Y("share:Q", title="rounds at or below", axis=alt.Axis(format="%"))
        tips = [
            "policy:N",
            alt.Tooltip("latency:Q", title=title),
            alt.Tooltip("share:Q", format="~%"),
        ]
        base = alt.Chart(create_data(records)).encode(
            x, y, encode_colour(self.labels, list(self.sketches))
        )
        lines = base.mark_line(strokeWidth=1.5, opacity=0.85).encode(order="share:Q")
        chart = lines + base.mark_circle(opacity=0, size=120, aria=False).encode(tooltip=tips)
        return add_title(chart, "Latency distribution", f"{self.case}; over the delivered rounds")

    def _draw_regret_lines(self, shown: list[str], y: Any, *more: Any) -> Any:
        records = []
        means = {}
        for label in shown:
            curves = np.array([sketch["regret"] for sketch in self.sketches[label]])
            mean = means[label] = curves.mean(axis=0)
            spread = compute_half_width(curves) if label in self._banded else 0
            start = {"x": self.time.clock.find_round(0), "regret": 0, "low": 0, "high": 0}
            points = self.time.list_points(True, regret=mean, low=mean - spread, high=mean + spread)
            records += [{"policy": label, **point} for point in (start, *points)]
        base = alt.Chart(create_data(records)).encode(
            self.time.x, encode_colour(self.labels, shown)
        )
        low = y.copy()
        low.shorthand = "low:Q"
        band = base.mark_area(opacity=0.15).encode(low, y2="high:Q")
        return self.time.add_event_layers(
            [band, base.mark_line(strokeWidth=1.5).encode(y), *more], means
        )

    def _mask_unmeasured_bins(self) -> Any:
        """For each bin 0, or NaN if a trace has no sample at all in it."""
        if (peaks := compute_trace_peaks(self.plan)) is None:
            return 0
        return np.array(
            average_bins(np.where(np.isnan(peaks), np.nan, 0), compute_bin_edges(self.plan))
        )

    def _average_seeds(self, label: str, key: str) -> Any:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # bins with no path
            return np.nanmean(np.array([s[key] for s in self.sketches[label]], float), axis=0)
