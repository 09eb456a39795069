"""Rendering a report as one self-contained HTML page, or as images."""

from __future__ import annotations

import json
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import Any

import altair as alt
import jinja2

from graphs.io import files
from routing.experiments.records import get_versions
from routing.reports.builder import Report, build_report
from routing.reports.outputs import check_outputs
from routing.reports.style import DARK_MODE_COLOURS, create_palette, create_specification
from routing.reports.tables import escape_controls

TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")
MAX_ROWS = 500


def write_report(results: Any, file: files.File, regret: str = "hindsight") -> None:
    """Write the findings, charts, tables and assumptions. `regret` is as in `charts`."""
    check_outputs(report=file)
    write_page(build_report(results, MAX_ROWS), file, regret)


def write_page(report: Report, file: files.File, regret: str = "hindsight") -> None:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATE_DIRECTORY),
        autoescape=True,
        finalize=lambda value: escape_controls(value) if type(value) is str else value,
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    charts = {name: create_specification(c) for name, c in report.draw_charts(regret).items()}
    sections = [
        (section, [name for name in charts if name.startswith(section.chart_prefixes)])
        for section in report.sections
    ]
    with files.name_file_in_errors(file):
        vega = load_vega_script()
    configuration = {**report.configuration, "versions": get_versions()}
    text = templates.get_template("page.html").render(
        page=report,
        sections=sections,
        charts=charts,
        colours=create_palette(report.legend),
        dark=DARK_MODE_COLOURS,
        configuration=json.dumps(configuration, ensure_ascii=False),
        vega=vega,
    )
    files.write_bytes(file, text.encode())


def charts(comparison: Any, regret: str = "hindsight") -> dict[str, Any]:
    """Altair charts by name: latency, regret, bounds (if any hold), distribution and map.

    Those show the pair and the losses that came to the most harm. Rounds that were lost or
    unreachable add "undelivered". A sweep adds "sweep-OPTION" for each option, and "switches".
    `regret` is as in `Comparison.curves`.

    The whole network has map, utilisation, undelivered (if any is), latency and moved.
    A ranking of failures has failures and, for all demands, map and links.
    """
    return build_report(comparison).draw_charts(regret)


def plot(subject: Any, file: files.File, regret: str = "hindsight") -> None:
    """Write a PNG, SVG or PDF of all of `charts`, a scaling study or any one chart."""
    check_outputs(plot=file)
    parts = (
        [subject] if isinstance(subject, alt.TopLevelMixin) else charts(subject, regret).values()
    )
    specifications = [create_specification(chart) for chart in parts]
    picture = specifications[0] if len(specifications) == 1 else _stack_charts(specifications)
    with files.name_file_in_errors(file):
        files.write_bytes(file, render_image(picture, files.get_suffix(file).removeprefix(".")))


def _stack_charts(parts: list[Any]) -> dict[str, Any]:
    """`alt.vconcat` would give the map's zoom to each of its layers, which Vega refuses."""
    return {
        "params": [parameter for part in parts for parameter in part.pop("params", [])],
        "datasets": {k: rows for part in parts for k, rows in part.pop("datasets", {}).items()},
        "vconcat": parts,
        "spacing": 30,
        "resolve": {
            "scale": dict.fromkeys(("color", "stroke", "strokeDash", "shape"), "independent")
        },
    }


PROGRAM = """
import json, sys, vl_convert
made = getattr(vl_convert, sys.argv[1])(**json.load(sys.stdin))
sys.stdout.buffer.write(made.encode() if isinstance(made, str) else made)
"""


def render_image(specification: Any, kind: str) -> bytes:
    """A Vega-Lite chart as "png", "svg" or "pdf"."""
    sharper = {"scale": 1.5} if kind == "png" else {}
    return _call_converter(f"vegalite_to_{kind}", vl_spec=specification, **sharper)


@cache
def load_vega_script() -> str:
    """Vega itself, for a page."""
    return _call_converter("javascript_bundle").decode()


def _call_converter(function: str, **arguments: Any) -> bytes:
    call = [sys.executable, "-P", "-c", PROGRAM, function]
    done = subprocess.run(call, input=json.dumps(arguments).encode(), capture_output=True)
    if done.returncode:
        output = done.stderr.decode(errors="replace").splitlines()
        errors = [line for line in output if line and not line[0].isspace()]
        crashed = done.returncode < 0 or not errors
        reason = "the renderer crashed, as it does under ulimit -v" if crashed else errors[-1]
        raise ValueError(f"it could not be drawn: {reason}")
    return done.stdout
