"""Opening any table: delimited text, a workbook, Parquet, Prometheus' JSON or a DataFrame."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from graphs.attributes import roles
from graphs.attributes.options import Reading
from graphs.attributes.units import normalise_heading
from graphs.io import files
from graphs.io.files import reject_binary, reject_other_text
from graphs.io.tables import headings, workbooks
from graphs.io.tables.delimited import HeaderTest, read_table
from graphs.io.tables.headings import LABEL_SET
from graphs.io.tables.table import Table, looks_like_number
from graphs.validation import format_list

PROMETHEUS_PATTERN = rb'"(resultType|errorType)"\s*:'
PROMETHEUS_NAME = "__name__"

_LABEL = re.compile(r'([\w.]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^,]*))')
_DATE_OR_CLOCK = re.compile(r"\d{1,4}[-/.]\d\d?[-/.]\d{2,4}\b|\d\d?:\d\d")


def to_long_table(table: Table) -> Table:
    """A table whose headings are label sets or times, as a long one. Any other is unchanged."""
    if not table.has_header:
        return table
    names = table.names
    label_sets = {name: match for name in names if (match := LABEL_SET.fullmatch(name))}
    if label_sets:
        labels = [_parse_label_set(match) for match in label_sets.values()]
        return melt_columns(table, list(label_sets), _collect_labels(labels), "value")
    times = [name for name in names if looks_like_number(name) or _DATE_OR_CLOCK.match(name)]
    is_inventory = any(map(roles.requires_numbers, names[:50]))  # with a forecast for each year
    if (
        len(times) > 1
        and not is_inventory
        and (roles.find_ends(names) or roles.LINK.find_heading(names))
    ):
        return melt_columns(table, times, {"timestamp": times}, "value")
    return table


def melt_columns(
    table: Table, names: Sequence[str], labels: Mapping[str, Sequence[str]], value_name: str
) -> Table:
    """Stack the columns `names` as `value_name`. `labels` are new columns, indexed like `names`."""
    column_indices, rows = np.divmod(np.arange(len(names) * len(table)), len(table))
    melted = set(names)
    data = {name: cells.take(rows) for name, cells in table.data.items() if name not in melted}
    for name, entries in labels.items():
        data[name] = pa.array(entries, pa.large_string()).take(column_indices)
    data[value_name] = table.stack_columns(names)
    return replace(table, data=data, lines=table.lines[rows])


def read_prometheus(content: bytes, reading: Reading) -> Table:
    """The answer to a query: a column for each label, then the time and the value."""
    try:
        document = json.loads(content)
        if document.get("status") == "error":
            raise ValueError(document["error"])
        results = document.get("data", document)["result"]
        labels = [dict(result["metric"]) for result in results]
        samples = [result.get("values") or [result["value"]] for result in results]
        times = pa.array([float(time) for series in samples for time, _ in series])
        values = pa.array([str(value) for series in samples for _, value in series])
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(
            f"the answer from Prometheus is damaged, or has no values: {error}"
        ) from None
    _check_complete(document, reading)
    if not len(values):
        raise ValueError("the answer from Prometheus is empty")
    series_indices = np.repeat(np.arange(len(results)), [len(series) for series in samples])
    data = {
        name: pa.array(entries).take(series_indices)
        for name, entries in _collect_labels(labels).items()
    }
    data |= {"timestamp": times, "value": values}
    return Table(data=data, lines=series_indices + 1, row_label="series")


def _check_complete(document: Mapping[str, Any], reading: Reading) -> None:
    warnings = document.get("warnings") or []
    if document.get("isPartial"):
        warnings = [*warnings, "the answer is partial"]
    if "warnings" in reading.parse_ignored():
        reading.column_log.matched.add("warnings")
    elif warnings:
        raise ValueError(
            f"the answer from Prometheus may be truncated: {format_list(warnings, 2)}; "
            "query a shorter range or fewer series, or give --ignore warnings"
        )


def _parse_label_set(match: re.Match[str]) -> dict[str, str]:
    labels = {name: quoted or bare.strip() for name, quoted, bare in _LABEL.findall(match[2])}
    return {PROMETHEUS_NAME: match[1], **labels} if match[1] else labels


def _collect_labels(labels: Sequence[Mapping[str, str]]) -> dict[str, list[str]]:
    names = dict.fromkeys(name for series in labels for name in series)
    return {name: [str(series.get(name, "")) for series in labels] for name in names}


def open_table(
    file: Path, content: bytes, reading: Reading, is_header: HeaderTest | None = None
) -> Table:
    """The file's table, with the options `where` and `ignore` applied."""
    is_header = is_header or _create_header_test(reading)
    if workbooks.is_workbook(content):
        return _prepare_table(workbooks.read_sheet(content, reading.sheet, is_header), reading)
    if reading.sheet is not None:
        raise ValueError("the option sheet applies only to a workbook")
    if content.startswith(b"PAR1") or files.get_suffix(file) in (".parquet", ".pq"):
        import pyarrow.parquet

        try:
            frame = pyarrow.parquet.read_table(pa.BufferReader(content)).to_pandas()
        except pa.ArrowException as error:
            raise ValueError(f"the Parquet file is damaged or cut short: {error}") from None
        return open_frame(frame, reading)
    reject_binary(content)
    if re.search(PROMETHEUS_PATTERN, content[:1000] + content[-1000:]):
        return _prepare_table(read_prometheus(content, reading), reading)
    reject_other_text(content, file)
    return _prepare_table(read_table(content.decode("utf-8-sig"), is_header), reading)


def open_frame(frame: Any, reading: Reading) -> Table:
    """A DataFrame's columns, after its index if that holds names or times."""
    if not len(frame) or not frame.shape[1]:
        raise ValueError("the table has no rows")
    index = frame.index
    if any(index.names) or index.dtype.kind in "mM":
        frame = frame.rename_axis([name or "time" for name in index.names]).reset_index()
    elif _has_square_index(frame):
        frame = frame.rename_axis("from").reset_index()
    names = [_format_label(label) for label in frame.columns]
    if names[0] == "Unnamed: 0":  # pandas' name for an empty heading
        names[0] = headings.UNNAMED_FIRST_COLUMN
    columns = [_convert_column(column) for _, column in frame.items()]
    lines = np.arange(len(frame))
    table = Table.from_columns(names, columns, lines=lines, row_label="row", is_frame=True)
    return _prepare_table(table, reading)


def _create_header_test(reading: Reading) -> HeaderTest:
    ends = reading.ends.split(",") if isinstance(reading.ends, str) else reading.ends or ()
    named = {normalise_heading(n) for n in (*ends, reading.time) if n and not str(n).isdigit()}

    def is_header(cells: Sequence[str], other_rows: Sequence[Sequence[str]]) -> bool:
        if named and named.issubset(map(normalise_heading, cells)):
            return True
        return headings.is_known_header(cells, other_rows)

    return is_header


def _has_square_index(frame: Any) -> bool:
    """Whether the index, and not the first column, labels the rows of a square."""
    names = [str(label) for label in frame.columns]
    labels = [str(label) for label in frame.index[: 10 * len(names)]]
    first_column = frame.iloc[: 10 * len(names), 0]
    if names[0] not in labels and headings.has_square_labels(["", *names[1:]], first_column):
        return False
    return headings.has_square_labels(["", *names], labels)


def _prepare_table(table: Table, reading: Reading) -> Table:
    table.decimal_mark = {"point": ".", "comma": ",", None: None}[reading.decimal]
    if not is_saved_table(table):
        table = to_long_table(table)
        table.apply_filters(reading)
    return table


def is_saved_table(table: Table) -> bool:
    return files.MANIFEST_KEY in table.data and bool(table.untrimmed_columns)


def _format_label(label: Any) -> str:
    """A MultiIndex's label as a link, with any third part as its key."""
    if not isinstance(label, tuple):
        return str(label)
    parts = [str(part) for part in label if part != ""]
    return "->".join(parts[:2]) + "".join(f" [{key}]" for key in parts[2:])


def _convert_column(column: Any) -> pa.Array:
    try:
        cells = pa.array(column, from_pandas=True)
    except (pa.ArrowException, TypeError):  # numbers mixed with text, or other objects
        cells = pa.array(column.astype("string"), from_pandas=True)
    if isinstance(cells, pa.ChunkedArray):
        cells = cells.combine_chunks()
    return cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
