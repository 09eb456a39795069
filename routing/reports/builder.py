"""The one description of a report, which the terminal, the page, images and exports all render.

Each kind of results has a layout, which selects findings, tables, charts and frames for it.
"""

from __future__ import annotations

import html
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from routing.reports.tables import DEFAULT_MAX_ROWS, Table

LAYOUTS = {
    "Comparison": "pair_report:build_pair_report",
    "LoadComparison": "network_report:build_network_report",
    "Ranking": "failure_report:build_failure_report",
    "Scaling": "scaling_report:build_scaling_report",
}
"""By the results' class. A layout is imported on first use."""


@dataclass(frozen=True)
class Finding:
    """One conclusion, as data and as a sentence. Each of its figures stands in a table."""

    kind: str
    text: str
    metric: str = ""
    """The key of the metric that `values` hold."""
    values: Mapping[str, float | None] = field(default_factory=dict)
    """By each policy's label, or by the name of a failure or a link."""
    subject: str = ""
    """The event, pair, link or failure that it is about."""
    setting: str = ""
    """The swept values under which it holds."""


@dataclass
class Section:
    title: str
    tables: list[Table] = field(default_factory=list)
    chart_prefixes: tuple[str, ...] = ()
    """It shows the charts whose names start with one of these."""
    has_legend: bool = True
    is_summary: bool = False
    """Without charts, the summary's tables come first."""


@dataclass
class Report:
    title: str
    headline: str
    findings: list[Finding]
    sections: list[Section]
    draw_charts: Callable[[str], dict[str, Any]]
    """From a kind of regret to Altair charts by name. Only this imports Altair."""
    build_frames: Callable[[], dict[str, Any]] = dict
    """A tidy DataFrame for each kind of record in an export."""
    legend: list[str] = field(default_factory=list)
    """The policies' labels."""
    unit: str = ""
    assumptions: list[str] = field(default_factory=list)
    configuration: dict[str, Any] = field(default_factory=dict)
    max_terminal_findings: int = 6

    @property
    def tables(self) -> list[Table]:
        sections = sorted(self.sections, key=lambda section: not section.is_summary)
        return [table for section in sections for table in section.tables]

    @property
    def summary_tables(self) -> list[Table]:
        return [
            table for section in self.sections if section.is_summary for table in section.tables
        ]

    def format_text(self) -> str:
        blocks = []
        for table in self.summary_tables:
            rows = [table.header, *table.rows]
            widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
            lines = [table.title] if table.title else []
            for row in rows:
                cells = [
                    cell.ljust(width) if column < table.text_columns else cell.rjust(width)
                    for column, (cell, width) in enumerate(zip(row, widths, strict=True))
                ]
                lines.append("  ".join(cells).rstrip())
            blocks.append("\n".join(lines))
        return "\n\n".join(blocks)

    def format_html(self) -> str:
        """The findings and the summary's tables, as a fragment for a notebook."""

        def wrap_cells(tag: str, texts: list[str]) -> str:
            return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

        parts = [wrap_cells("p", [self.headline, *(finding.text for finding in self.findings)])]
        for table in self.summary_tables:
            rows = [wrap_cells("th", table.header), *(wrap_cells("td", row) for row in table.rows)]
            body = "".join(f"<tr>{row}</tr>" for row in rows)
            parts.append(f"<table>{wrap_cells('caption', [table.title])}{body}</table>")
            parts.append(wrap_cells("p", table.footnotes))
        return "".join(parts)


def build_report(results: Any, max_rows: int = DEFAULT_MAX_ROWS) -> Report:
    """`max_rows` limits the tables of pairs, links and failures."""
    for cls in type(results).__mro__:
        if cls.__name__ in LAYOUTS:
            layout = pkgutil.resolve_name(f"routing.reports.{LAYOUTS[cls.__name__]}")
            return layout(results, max_rows)
    raise ValueError(
        f"expected a comparison or a ranking of failures, not {type(results).__name__}"
    )


def defer_charts(function: str, results: Any) -> Callable[[str], dict[str, Any]]:
    """A `Report.draw_charts` that imports `function`, given as module:name, when it is called."""
    return lambda regret: pkgutil.resolve_name(f"routing.reports.{function}")(results, regret)
