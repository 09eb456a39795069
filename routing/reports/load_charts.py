"""The whole network's charts: curves over time, and maps coloured by load."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import altair as alt
import numpy as np

from graphs.jit import Matrix
from graphs.network import Network
from routing.events.clock import Clock
from routing.experiments.failures import Ranking, format_link_name
from routing.experiments.results import LoadComparison
from routing.experiments.sketches import FRAMES, MAX_MAP_VALUES, select_load_frames
from routing.reports.comparison_tables import check_has_runs
from routing.reports.network_map import MAX_COLOURED_EDGES, NetworkMap
from routing.reports.network_report import rank_loss_models
from routing.reports.style import ALARM, FOREGROUND, WARNING, TimeAxis, add_title, create_data
from routing.reports.sweep_charts import draw_sweep_charts
from routing.reports.tables import append_unit, format_percent
from routing.traffic.failures import compute_failure_utilisation

MAX_MAPPED_FAILURES = 30
MAX_BARS = 15
NAMED_EDGES = 5


def draw_load_charts(comparison: LoadComparison, regret: str) -> dict[str, Any]:
    """The curves are means over seeds, under the value of the losses that leads the verdict."""
    check_has_runs(comparison)
    plan = comparison.experiment
    labels = comparison.labels
    model = rank_loss_models(comparison)[0]
    runs = {
        labels[row % len(labels)]: own
        for row, own in comparison.by_row.items()
        if row // len(labels) == model
    }
    time = TimeAxis(plan, labels)
    swept = plan.models[model].setting
    case = f"; with {swept}" if swept else ""

    def draw_curve(key: str, axis: str, factor: float = 100, **more: Any) -> Any:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # no traffic
            series = {
                label: (factor * np.nanmean([r["sketch"]["series"][key] for r in own], 0)).tolist()
                for label, own in runs.items()
            }
        return time.draw_lines(series, axis, **more)

    drawn = {
        "map": _draw_policy_map(comparison, model),
        "utilisation": add_title(
            draw_curve("utilisation", "load (%)", limit=100 * comparison.over),
            "Load on the busiest link",
            f"dashed: the limit of {format_percent(comparison.over)}{case}",
        ),
        "undelivered": add_title(
            draw_curve("undelivered", "traffic (%)"),
            "Traffic not delivered",
            f"cut off, lost or dropped{case}",
            height=140,
        ),
        "latency": add_title(
            draw_curve("latency", append_unit("latency", comparison.unit), 1),
            "Latency",
            f"the mean over the traffic that is delivered{case}",
        ),
        "moved": add_title(
            draw_curve("moved", "traffic (%)"),
            "Route changes",
            f"the traffic that takes another route than in the round before{case}",
            height=140,
        ),
    }
    if not any(any(r["sketch"]["series"]["undelivered"]) for own in runs.values() for r in own):
        del drawn["undelivered"]
    return drawn | draw_sweep_charts(comparison)


def draw_failure_charts(ranking: Ranking, regret: str) -> dict[str, Any]:
    """For one pair there are no loads, and so no map."""
    drawn = (
        {"map": _draw_failure_map(ranking), "links": _draw_link_bars(ranking)}
        if ranking.traffic
        else {}
    )
    return drawn | {"failures": _draw_failure_bars(ranking)}


def _draw_policy_map(comparison: LoadComparison, model: int) -> Any:
    """It opens on the first policy under this model of the losses."""
    plan = comparison.experiment
    series = {
        comparison.rows[row]["label"]: np.array(own[0]["sketch"]["frames"], float)
        for row, own in comparison.by_row.items()
    }
    frames = [plan.clock.format_round(round_) for round_ in select_load_frames(plan).tolist()]
    chosen = [row // len(plan.policies) for row in comparison.by_row].index(model)
    return _draw_load_map(comparison.network, series, frames, comparison.over, chosen)


def _draw_failure_map(ranking: Ranking) -> Any:
    """The worst failures, each at even steps of a series and in the rounds that are worst."""
    traffic = ranking.traffic
    assert traffic
    assert ranking.normal
    network = traffic.network
    length = traffic.rounds or 1
    room = max(MAX_MAP_VALUES // network.n_edges, 2)
    names = [row["failure"] for row in ranking.links]
    cause = [names.index(row["failure"]) for row in ranking.loads[:1] if row["failure"]]
    failure_count = min(
        MAX_MAPPED_FAILURES, room - 1 if length == 1 else max(int(room**0.5) - 1, 1)
    )
    shown = sorted(list(dict.fromkeys([0, *cause, *range(len(names))]))[:failure_count])
    worst = [row["round"] for row in (*(ranking.links[i] for i in shown), ranking.loads[0])]
    steps = np.linspace(0, length - 1, np.clip(room // (len(shown) + 1) - len(worst), 0, FRAMES))
    rounds = np.unique(np.r_[worst, ranking.normal["round"], steps].astype(int)).tolist()
    failures = {"nothing down": np.zeros(0, int)}
    failures |= {f"{i + 1}. {names[i]} fails": ranking.edges[i] for i in shown}
    series = {
        name: np.array(
            [compute_failure_utilisation(traffic.model, edges, round_) for round_ in rounds]
        )
        for name, edges in failures.items()
    }
    for name, edges in failures.items():
        series[name][:, edges] = np.nan
    frames = list(map(Clock(traffic).format_round, rounds)) if length > 1 else [""]
    opening = rounds.index(ranking.links[0]["round"])
    return _draw_load_map(network, series, frames, ranking.over or 0, 1, opening)


def _draw_load_map(
    network: Network,
    series: Mapping[str, Matrix],
    frames: Sequence[str],
    limit: float,
    chosen: int,
    opening: int | None = None,
) -> Any:
    """By default it opens at the last of the chosen series' busiest frames."""
    values = list(series.values())[chosen]
    if opening is None:
        opening = len(frames) - 1 - int(np.nan_to_num(values).max(axis=1)[::-1].argmax())
    worst = np.argsort(values[opening])[-NAMED_EDGES:]  # those that are down come last
    drawing = NetworkMap(network, frames)
    named = [*network.tails[worst], *network.heads[worst]]
    layers = [
        *drawing.draw_coloured_edges(series, "load", limit, chosen),
        *drawing.draw_nodes(notable=named),
    ]
    note = f"a link's half shows what leaves its node; red from {format_percent(limit)}"
    note += f", purple past {format_percent(max(limit, 1))}"
    note += "; the quietest links are grey" if network.n_edges > MAX_COLOURED_EDGES else ""
    note += "; dashed links are down" if any(np.isnan(own).any() for own in series.values()) else ""
    return drawing.build_chart(layers, "Load on each link", note, opening)


def _draw_link_bars(ranking: Ranking) -> Any:
    rows = ranking.loads[:MAX_BARS]
    records = [
        {
            "name": format_link_name(row["link"], "->"),
            "part": part,
            "value": value,
            "worst failure": row["failure"] or "none",
        }
        for row in rows
        for part, value in (("normal", row["normal"]), ("added", row["worst"] - row["normal"]))
    ]
    bars = _draw_bars(
        records, {"normal": "#56b4e9", "added": ALARM}, "load", "%", "worst failure:N"
    )
    limit = alt.Chart(create_data([{"value": ranking.over}])).mark_rule(
        color=FOREGROUND, strokeDash=[5, 4]
    )
    return add_title(
        bars + limit.encode(x="value:Q"),
        "The busiest links",
        f"normal load, and what the worst failure adds; dashed: {format_percent(ranking.over)}",
        height=20 * len(rows),
    )


def _draw_failure_bars(ranking: Ranking) -> Any:
    """The traffic that each loses or, if none does, the latency that it adds."""
    rows = ranking.links[:MAX_BARS]
    if losing := [row for row in rows if row["cut_off"] or row["dropped"]]:
        rows = losing
        title = "Traffic lost in each failure"
        axis = "traffic"
        form = "~%"
        parts = {"cut off": ("cut_off", WARNING), "dropped": ("dropped", ALARM)}
        sums = [row["cut_off"] + row["dropped"] for row in rows]
        if ranking.normal and not np.allclose(sums, [row["undelivered"] for row in rows]):
            # The parts peak in different rounds, so they cannot be stacked.
            parts = {"cut off or dropped": ("undelivered", ALARM)}
    else:
        title = "Latency added by each failure"
        axis = append_unit("Δ mean", ranking.unit)
        form = "~g"
        parts = {"latency": ("mean_loss_change", "#56b4e9")}
    records = [
        {"name": row["failure"], "part": part, "value": row[key]}
        for row in rows
        for part, (key, _) in parts.items()
    ]
    bars = _draw_bars(records, {part: colour for part, (_, colour) in parts.items()}, axis, form)
    return add_title(bars, title, "the worst failures, in their order", height=20 * len(rows))


def _draw_bars(
    records: list[Any], colours: dict[str, str], axis: str, form: str, *tips: str
) -> Any:
    order = {part: position for position, part in enumerate(colours)}
    scale = alt.Scale(domain=list(colours), range=list(colours.values()))
    exact = alt.Tooltip("value:Q", title=axis, format=".3p" if "%" in form else ".3g")
    return (
        alt.Chart(create_data(record | {"order": order[record["part"]]} for record in records))
        .mark_bar()
        .encode(
            alt.X("value:Q", title=axis, axis=alt.Axis(format=form, tickCount=5)),
            alt.Y("name:N", title=None, sort=None, axis=alt.Axis(labelLimit=170)),
            alt.Color("part:N", scale=scale, legend=alt.Legend(title=None)),
            order="order:Q",
            tooltip=["name:N", "part:N", exact, *tips],
        )
    )
