"""The report of a scaling study."""

import math

from routing.experiments.scaling import Scaling
from routing.reports.builder import Report, Section, defer_charts
from routing.reports.tables import Row, Table, append_interval, format_count, format_number


def build_scaling_report(scaling: Scaling, max_rows: int) -> Report:
    return Report(
        "Scaling",
        ", ".join(f"{key}: {value}" for key, value in scaling.about.items()),
        [],
        [
            Section(
                "Figures", _build_tables(scaling), ("scaling",), has_legend=False, is_summary=True
            )
        ],
        defer_charts("sweep_charts:draw_scaling_charts", scaling),
        configuration=scaling.about,
    )


def _build_tables(scaling: Scaling) -> list[Table]:
    if scaling.vary == "rounds":
        header = ["policy", "T", "regret", "bound"]
        rows = [
            [
                row["label"],
                format_count(row["T"]),
                *(
                    ["skipped", ""]
                    if "skipped" in row
                    else [
                        append_interval(format_number(row["regret"], 3), row["regret_ci"]),
                        format_number(row["bound"], 3),
                    ]
                ),
            ]
            for row in scaling.rows
        ]
        main = Table("", header, rows, ["± is a 95% interval over seeds."])
    else:
        header = ["network", "policy", "M", "K", "set-up (ms)", "µs/round", "memory (kB)", "regret"]
        notes = [
            "M counts edges and K paths. Set-up includes the first round.",
            "Memory is the policy's arrays, without an LP solver's.",
            f"A run is stopped after {scaling.about['budget']:g} s, and then has no regret.",
        ]
        main = Table(
            "", header, [_format_size_cells(row) for row in scaling.rows], notes, text_columns=2
        )
    slopes = [
        [
            fit["label"],
            f"{fit['of'].replace('us_per_round', 'time')} against {fit['against']}",
            "-" if fit["slope"] is None else f"{fit['slope']:.2f}",
        ]
        for fit in scaling.slopes
    ]
    return [
        main,
        Table("Fitted log-log slopes", ["policy", "fit", "slope"], slopes, text_columns=2),
    ]


def _format_size_cells(row: Row) -> list[str]:
    paths = (
        format_count(row["K"])
        if row["K"] < 1e9
        else "many"
        if math.isnan(row["K"])
        else f"{row['K']:.1e}"
    )
    cells = [row["network"], row["label"], format_count(row["M"]), paths]
    if "skipped" in row:
        return [*cells, "too large", "", "", ""]
    regret = "stopped" if row["regret"] is None else format_number(row["regret"], 3)
    return [
        *cells,
        *(format_number(row[key], 3) for key in ("setup_ms", "us_per_round", "memory_kb")),
        regret,
    ]
