"""Results as a tidy table that says how to repeat it."""

from __future__ import annotations

import json
from typing import Any

import pandas as pd

from graphs.io import files
from graphs.io.tables.table import escape_formula
from routing.experiments.records import get_versions
from routing.experiments.results import LoadComparison
from routing.reports.builder import build_report
from routing.reports.outputs import check_outputs


def export(results: Any, file: files.File) -> None:
    """Write CSV or Parquet: a row for each run or failure and then, if it has a load, each link.
    The whole network also has a row for each demand.

    The column `record` says which a row is. The first has the configuration, as JSON.
    """
    check_outputs(export=file)
    report = build_report(results)
    parts = report.build_frames()
    frames = [_make_nullable(part).assign(record=kind) for kind, part in parts.items() if len(part)]
    frame = pd.concat(frames, ignore_index=True)
    frame["unit"] = report.unit
    frame.loc[0, "configuration"] = json.dumps(report.configuration, ensure_ascii=False)
    frame.loc[: len(frames[0]) - 1, "versions"] = json.dumps(get_versions())
    _write_table(frame, file)


def export_splits(comparison: LoadComparison, file: files.File) -> None:
    """Write `comparison.to_split_frame()` as CSV or Parquet."""
    check_outputs(splits=file)
    frame = comparison.to_split_frame()
    names = frame.columns.intersection(["node", "source", "destination", "next_hop", "key"])
    _write_table(frame.assign(**frame[names].map(str, na_action="ignore")), file)


def _write_table(frame: pd.DataFrame, file: files.File) -> None:
    if files.get_suffix(file) == ".parquet":
        files.write_bytes(file, frame.to_parquet(index=False))
    else:
        text = frame.select_dtypes(exclude=["number", "boolean"]).map(escape_formula)
        files.write_bytes(file, frame.assign(**text).to_csv(index=False).encode())


def _make_nullable(frame: pd.DataFrame) -> Any:
    """Counts and flags stay so in a column that other rows leave empty."""
    kinds = {"i": "Int64", "b": "boolean"}
    return frame.astype(
        {name: kinds[t.kind] for name, t in frame.dtypes.items() if t.kind in kinds}
    )
