"""A command's output: results go to standard output or files, and notices to standard error."""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich.console import Console

import routing
from routing.cli.options import get_set_options
from routing.reports.outputs import check_outputs
from routing.reports.tables import DEFAULT_MAX_ROWS, Table, escape_controls

TIMEOUT_SECONDS = 0.7

# Markup is off: a node may be called [bold].
output = Console(markup=False, highlight=False, emoji=False)
errors = Console(markup=False, highlight=False, emoji=False, stderr=True)


def show_json(value: Any) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def print_message(text: str, style: str | None = None) -> None:
    output.print(escape_controls(text), style=style, soft_wrap=True)


def show_table(table: Table) -> None:
    """A table is never squeezed: on a narrow terminal its lines wrap instead of losing digits."""
    import rich.box
    import rich.table

    grid = rich.table.Table(
        box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True
    )
    for position, heading in enumerate(table.header):
        grid.add_column(
            escape_controls(heading),
            justify="left" if position < table.text_columns else "right",
            no_wrap=True,
        )
    for row in table.rows:
        grid.add_row(*map(escape_controls, row))
    print_message("")
    if table.title:
        print_message(table.title, "bold")
    Console(markup=False, highlight=False, emoji=False, width=1000).print(grid)
    for note in ([""] if table.footnotes else []) + table.footnotes:
        print_message(note, "dim")


def show_notes(title: str, notes: Iterable[str]) -> None:
    lines = [f"  - {note}" for note in notes]
    for line in ["", title, *lines] if lines else []:
        print_message(line, "dim")


def print_error(message: object, *_: Any) -> None:
    """An error or a warning, as one line."""
    print("routing:", escape_controls(str(message).replace("\n", " ")), file=sys.stderr)


@contextmanager
def show_progress() -> Iterator[Callable[[float], None] | None]:
    """A bar that appears on a terminal once the work has taken a moment."""
    if not errors.is_terminal:
        yield None
        return
    from rich.progress import Progress

    bar = Progress(console=errors, transient=True)
    began = time.monotonic()
    task = bar.add_task("running", total=1.0)

    def advance_bar(share: float) -> None:
        if time.monotonic() - began > TIMEOUT_SECONDS:
            bar.start()
            bar.update(task, completed=share)

    try:
        yield advance_bar
    finally:
        bar.stop()


def announce_compiling() -> None:
    """Say why the first run waits, once numba starts to compile."""
    from numba.core import event

    class Announcer(event.Listener):  # type: ignore[misc]
        has_announced = False

        def on_start(self, _: Any) -> None:
            if not self.has_announced:
                self.has_announced = True
                errors.print(
                    "Compiling to machine code for first use; later runs reuse it.", style="dim"
                )

        def on_end(self, _: Any) -> None:
            pass

    event.register("numba:compile", Announcer())


WRITERS = {"export": "export", "splits": "export_splits", "report": "write_report", "plot": "plot"}


def collect_outputs(**outputs: Path | None) -> dict[str, Path]:
    """The outputs asked for, checked before the work that fills them begins."""
    check_outputs(**get_set_options(**outputs))
    announce_compiling()
    return get_set_options(**outputs)


def present_experiment(
    experiment: routing.Experiment,
    as_json: bool,
    outputs: dict[str, Path],
    regret: str = "hindsight",
    **how: Any,
) -> None:
    from routing.experiments.sketches import check_regret

    check_regret(regret)
    check_outputs(**outputs)  # again, now that the inputs have been read
    with show_progress() as progress:
        comparison = experiment.run(progress=progress, keep_splits="splits" in outputs, **how)
    if all("skipped" in row for row in comparison.rows):
        reasons = "; ".join(f"{row['label']}: {row['skipped']}" for row in comparison.rows)
        raise ValueError(f"every policy was skipped. {reasons}")
    present_results(comparison, as_json, outputs, regret=regret)


def present_results(
    results: Any,
    as_json: bool,
    outputs: dict[str, Path],
    max_rows: int = DEFAULT_MAX_ROWS,
    regret: str = "hindsight",
) -> None:
    with _write_outputs(results, outputs, as_json, regret=regret):
        if as_json:
            show_json(results.to_dict())
        else:
            show_report(results, max_rows)


def show_report(results: Any, max_rows: int = DEFAULT_MAX_ROWS) -> None:
    from routing.reports.builder import build_report  # deferred, so that --help starts quickly

    report = build_report(results, max_rows)
    print_message(report.headline, "bold")
    if findings := report.findings[: report.max_terminal_findings]:
        print_message("")
        for finding in findings:
            print_message(finding.text)
        if hidden_count := len(report.findings) - len(findings):
            print_message(f"--report has {hidden_count:,} more of these.", "dim")
    for table in report.tables:
        show_table(table)
    show_notes("Assumptions", report.assumptions)


@contextmanager
def _write_outputs(
    results: Any, outputs: dict[str, Path], quiet: bool, **drawing: Any
) -> Iterator[None]:
    """After the block, even if a pager has closed the pipe: each output that can be written."""
    try:
        yield
    finally:
        written = []
        failures = []
        for kind in [kind for kind in WRITERS if kind in outputs]:
            try:
                options = {} if kind in ("export", "splits") else drawing
                getattr(routing.reports, WRITERS[kind])(results, outputs[kind], **options)
                written.append(outputs[kind])
            except ValueError as error:
                failures.append(str(error))
        if failures:
            raise ValueError("; ".join(failures))
    for file in () if quiet else written:
        print_message(f"Wrote {file}")
