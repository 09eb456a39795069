"""Charts of results against a swept value or a size."""

from __future__ import annotations

import itertools
import json
from typing import Any

import altair as alt

from routing.experiments.metrics import describe_cost
from routing.experiments.results import Comparison
from routing.experiments.scaling import Scaling
from routing.reports.style import (
    FOREGROUND,
    MUTED,
    add_title,
    create_data,
    encode_colour,
    fit_scale,
)
from routing.reports.tables import Row, append_unit, format_setting

OPTION_GROUPS = ("loss_options", "policy_options")


def draw_sweep_charts(comparison: Comparison) -> dict[str, Any]:
    """For each swept option "sweep-OPTION", and "sweep-OPTION-dropped" if any is; "switches"."""
    plan = comparison.experiment
    labels = comparison.labels
    points = _collect_points(comparison)
    caption = describe_cost(comparison.metrics, comparison.rows)
    measure = caption.partition(" (")[0]
    subtitle = f"{plan.scope.name}; the whole run"
    if measure != caption:
        subtitle += ", with lost traffic charged"
    cost_axis = alt.Y(
        "mean:Q",
        title=append_unit(measure, comparison.unit),
        scale=fit_scale(point["mean"] for point in points),
    )
    drop_axis = alt.Y("dropped:Q", title="traffic dropped", axis=alt.Axis(format="~%"))
    charts = {}
    for group in OPTION_GROUPS:
        for key in _find_swept_keys(points, group):
            if any(point["dropped"] for point in points):
                chart = _draw_against_option(points, group, key, drop_axis, labels)
                title = f"Dropped traffic against {key}"
                charts[f"sweep-{key}-dropped"] = add_title(chart, title, plan.scope.name)
            chart = _draw_against_option(points, group, key, cost_axis, labels)
            title = f"{measure.capitalize()} against {key}"
            charts[f"sweep-{key}"] = add_title(chart, title, subtitle)
    if charts:
        x = alt.X("switches:Q", title="route changes", scale=alt.Scale(padding=12, nice=False))
        if not plan.pairs:
            x = x.title("traffic that changes route each round").axis(format="%")
        chart = _draw_points(points, labels).encode(x, cost_axis)
        charts["switches"] = add_title(
            chart, f"{measure.capitalize()} against route changes", subtitle
        )
    return charts


def _collect_points(comparison: Comparison) -> list[Row]:
    plan = comparison.experiment
    cases = itertools.product(plan.models, zip(plan.policies, comparison.labels, strict=True))
    return [
        {
            "policy": label,
            "kind": spec.policy,
            "loss_options": model.swept,
            "policy_options": spec.arguments,
            "losses": model.setting,
            "mean": row["mean_cost"],
            "dropped": row["dropped"],
            "switches": row["switches" if plan.pairs else "moved"],
        }
        for (model, (spec, label)), row in zip(cases, comparison.rows, strict=True)
        if row.get("mean_cost") is not None
    ]


def _find_swept_keys(points: list[Row], group: str) -> list[str]:
    values: dict[tuple[str, str], set[str]] = {}
    for point in points:
        for key, value in point[group].items():
            values.setdefault((point["kind"], key), set()).add(str(value))
    return list(dict.fromkeys(key for (_, key), distinct in values.items() if len(distinct) > 1))


def _draw_against_option(points: list[Row], group: str, key: str, y: Any, labels: list[str]) -> Any:
    """Points that differ only in this option are joined. A policy without it is a level line."""
    swept = [point for point in points if key in point[group]]
    is_numeric = all(type(point[group][key]) in (int, float) for point in swept)
    records = []
    for point in swept:
        value = point[group][key] if is_numeric else format_setting(point[group][key])
        records.append(point | {"value": value, "line": _identify_line(point, group, key)})
    values = list(dict.fromkeys(record["value"] for record in records))
    x = alt.X("value:N", title=key, axis=alt.Axis(values=values))
    if is_numeric:
        texts = json.dumps([format_setting(value) for value in values])
        axis = alt.Axis(values=values, labelExpr=f"{texts}[indexof({values}, datum.value)]")
        x = alt.X(
            "value:Q", title=key, scale=alt.Scale(zero=False, nice=False, padding=18), axis=axis
        )
    lines = _create_chart(records).mark_line(color=MUTED).encode(x, y, detail="line:N")
    layers = [lines if group == "policy_options" else lines.encode(encode_colour(labels))]
    if others := [point for point in points if key not in point[group]]:
        rules = _create_chart(others).mark_rule(strokeDash=[4, 4], strokeWidth=1.5)
        tooltip = ["policy:N", "losses:N", "mean:Q"]
        layers.append(rules.encode(y, encode_colour(labels), tooltip=tooltip))
    return alt.layer(*layers, _draw_points(records, labels).encode(x, y))


def _identify_line(point: Row, group: str, key: str) -> str:
    other_options = {name: value for name, value in point[group].items() if name != key}
    other_group = point["losses" if group == "policy_options" else "policy"]
    return str([other_options, point["kind"], other_group])


def _draw_points(points: list[Row], labels: list[str]) -> Any:
    chart = _create_chart(points).mark_point(filled=True, size=90, opacity=0.9)
    colour = encode_colour(labels, symbol="circle")  # a filled mark's legend draws no stroke
    chart = chart.encode(colour, tooltip=["policy:N", "mean:Q", "switches:Q"])
    if not points[0]["losses"]:
        return chart
    legend = alt.Legend(title=None, symbolFillColor=FOREGROUND)
    return chart.encode(alt.Shape("losses:N", legend=legend, sort=None))


def _create_chart(points: list[Row]) -> Any:
    records = ({key: point[key] for key in point if key not in OPTION_GROUPS} for point in points)
    return alt.Chart(create_data(records))


MAX_PLOTTED_PATHS = 1e8
"""Policies that list paths stop at a million, and the rest go on to astronomical numbers."""


def draw_scaling_charts(scaling: Scaling, regret: str) -> dict[str, Any]:
    return {"scaling": _draw_chart(scaling)}


def _draw_chart(scaling: Scaling) -> Any:
    names = {
        fit["name"]: fit["label"]
        + ("" if fit["slope"] is None else f": slope {fit['slope']:.2f} in {fit['against']}")
        for fit in scaling.slopes
    }
    records = [
        {**row, "policy": names[row["name"]]} for row in scaling.rows if "skipped" not in row
    ]

    def draw_lines(
        rows: list[dict[str, Any]], x: str, x_title: str, y: str, y_title: str, **style: Any
    ) -> Any:
        points = create_data(
            {key: row[key] for key in ("policy", x, y)} for row in rows if (row[y] or 0) > 0
        )
        axes = [
            channel(
                f"{key}:Q",
                title=title,
                scale=alt.Scale(type="log"),
                axis=alt.Axis(values=[10.0**p for p in range(-3, 10)], format=",~r"),
            )
            for channel, key, title in ((alt.X, x, x_title), (alt.Y, y, y_title))
        ]
        return (
            alt.Chart(points)
            .mark_line(**{"point": True, **style})
            .encode(*axes, encode_colour(list(names.values())))
        )

    about = ", ".join(f"{key}: {value}" for key, value in scaling.about.items() if key != "budget")
    if scaling.vary == "rounds":
        regret = draw_lines(records, "T", "rounds, T", "regret", "regret")
        bound = draw_lines(
            records, "T", "rounds, T", "bound", "regret", strokeDash=[6, 4], point=False
        )
        return add_title(
            regret + bound, "Regret against the horizon", f"dashed: the bound; {about}", 480, 340
        )
    by_paths = draw_lines(
        [row for row in records if row["K"] <= MAX_PLOTTED_PATHS],
        "K",
        "paths, K",
        "us_per_round",
        "µs a round",
    )
    by_edges = draw_lines(records, "M", "edges, M", "us_per_round", "µs a round")
    panels = (
        add_title(by_paths, "Time against paths", about, 360, 340),
        add_title(by_edges, "Time against edges", " ", 360, 340),
    )
    return alt.hconcat(*panels).resolve_scale(y="shared")
