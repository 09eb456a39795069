"""Turn pytest-benchmark's JSON into the tables of docs/performance.md."""

import json
import sys
from collections import defaultdict
from importlib.metadata import version
from pathlib import Path

from bench.docs import markdown, publish
from routing.reports.tables import format_number

UNITS = {
    "waits": 1, "threads": 1, "load-large": 1, "pushing": 1e9, "packets": 1e9,
    "load-round": 1e3, "load-equilibrium": 1e3, "load-failures": 1e3, "load-threads": 1e3,
}  # fmt: skip
"""Per second; the other tables are in microseconds."""
PACKAGES = (
    "numpy", "numba", "scipy", "highspy", "networkx", "igraph", "rustworkx", "edsger", "noregret",
    "aequilibrae", "ngraph", "ns.py",
)  # fmt: skip


def main(file):
    report = json.loads(Path(file).read_text())
    tables = defaultdict(lambda: defaultdict(dict))
    fastest = {}
    other_figures = defaultdict(dict)  # by table, column and row: what is not a time
    for run in report["benchmarks"]:
        cell = run["extra_info"]
        for column, words in cell.get("also", {}).items():
            other_figures[cell["table"]].setdefault(column, {})[cell["row"]] = words
        seconds = run["stats"]["min"] / cell["per"]
        tables[cell["table"]][cell["row"]][cell["column"]] = seconds, cell["rival"]
        if cell["rival"]:
            fastest[cell["row"]] = min(seconds, fastest.get(cell["row"], seconds))
    for name, rows in tables.items():
        columns = list({column: None for cells in rows.values() for column in cells})

        def text(row, seconds, rival, unit=UNITS.get(name, 1e6)):  # noqa: B008
            ratio = (
                ""
                if rival or row not in fastest
                else f" ({format_number(fastest[row] / seconds, 2)}x)"
            )
            return format_number(seconds * unit, 3) + ratio

        body = [
            [row, *(text(row, *cells[c]) if c in cells else "" for c in columns)]
            + [by_row[row] for by_row in other_figures[name].values()]
            for row, cells in rows.items()
        ]
        publish(name, markdown(["", *columns, *other_figures[name]], body))
    machine = report["machine_info"]
    packages = ", ".join(f"{package} {version(package)}" for package in PACKAGES)
    publish(
        "machine",
        f"{machine['cpu']['brand_raw']}, {machine['cpu']['count']} cores, {machine['system']}; "
        f"Python {machine['python_version']}; {packages}.",
    )


if __name__ == "__main__":
    main(sys.argv[1])
