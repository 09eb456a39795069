"""Finding the table in delimited text: its separator, its header, and the lines to skip."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from graphs.io.tables.headings import has_square_labels
from graphs.io.tables.table import (
    MISSING_WORDS,
    SPREADSHEET_ERROR,
    Table,
    looks_like_amount,
    to_flags,
)
from graphs.validation import format_quantity

SEPARATORS = ("\t", ";", ",", "|", " ")
SAMPLE_LINE_COUNT = 60
SAMPLE_BYTE_COUNT = 2_000_000
ONE_TABLE_REMEDY = "save each table in a file of its own"

HeaderTest = Callable[[Sequence[str], Sequence[Sequence[str]]], bool]
"""Whether a line's cells are known headings, given the cells of the lines near it."""

_MARKDOWN_RULE = r"^\s*(\||\|?\s*:?--+:?\s*\|)(\s*:?-+:?\s*\|?)+\s*$"
_MARKDOWN_REPLACEMENTS = (
    (r"^\s*\||\|\s*$|\*\*|`", ""),
    (r"\[([^\]|]*)\]\([^)|]*\)", r"\1"),
    (r"\|\s*(?:\*([^*|]+)\*|_{1,2}([^|]*[^_|\\])_{1,2})\s*(\||$)", r"|\1\2\3"),
    (r"\|\s*(?:\*([^*|]+)\*|_{1,2}([^|]*[^_|\\])_{1,2})\s*(\||$)", r"|\1\2\3"),  # adjacent cells
    (r"^\s*(?:\*([^*|]+)\*|_{1,2}([^|]*[^_|\\])_{1,2})\s*\|", r"\1\2|"),
    (r"\\([[:punct:]])", r"\1"),
)


class Layout(NamedTuple):
    separator: str
    first_line: int
    """The index of the table's first line in the sample."""
    header: list[str] | None


def split_lines(text: str) -> pa.Array:
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return pc.split_pattern(pa.array([text], pa.large_string()), "\n").flatten()


def read_table(text: str, is_header: HeaderTest, separator: str | None = None) -> Table:
    """The table under the first line that `is_header` accepts, or else the likeliest one."""
    if "\0" in text[:10_000]:
        raise ValueError("line 1 is not UTF-8 text; save the file as UTF-8")
    lines = split_lines(text)
    if "|" in text[:100_000]:
        feedback_options = _find_indices(pc.match_substring_regex(lines, _MARKDOWN_RULE))
        if len(feedback_options):
            return _read_markdown(lines, feedback_options)
    is_comment = _flag_comments(lines)
    comments = _find_indices(is_comment)
    rows = _find_indices(pc.and_not(pc.not_equal(pc.ascii_trim(lines, ' \t,;|"'), ""), is_comment))
    if not len(rows):
        raise ValueError("the file has no rows")
    first_lines = lines.take(rows[:SAMPLE_LINE_COUNT])
    sample_size = 5 + (np.cumsum(pc.binary_length(first_lines)) < SAMPLE_BYTE_COUNT).sum()
    sample = first_lines[:sample_size].to_pylist()
    separator, start, header = _find_layout(
        sample, [separator] if separator else SEPARATORS, is_header
    )
    body = rows[start:] if header is None else rows[start + 1 :]
    if not len(body):
        raise ValueError("the file has a header but no rows")
    leading_comments = lines.take(comments[comments < body[0]][-SAMPLE_LINE_COUNT:]).to_pylist()
    if header is None and leading_comments:  # a header may be written as a comment
        width = len(_split_cells(sample[start], separator))
        for line in (leading_comments[-1].strip("#% \t"), leading_comments[-1]):
            names = _split_cells(line, separator)
            if len(names) == width and is_header(names, []):
                header = names
                leading_comments.pop()
                break
    _check_single_table(lines, body, separator, is_header, sample)
    table = parse_rows(lines, body, separator, header)
    _skip_titles(table, dict(zip(rows[:start] + 1, sample, strict=False)), is_header)
    table.preamble = [*leading_comments, *sample[:start]]
    if skipped_count := int((comments > body[0]).sum()):
        table.notes.append(f"{format_quantity(skipped_count, 'row')} skipped as comments")
    return table


def parse_rows(
    lines: pa.Array, rows: NDArray[np.int64], separator: str, header: Sequence[str] | None
) -> Table:
    """The table that these `rows` of `lines` make. A space stands for any run of blanks."""
    if not len(rows):
        raise ValueError("the file has a header but no rows")
    body = lines.take(rows)
    if separator == " ":
        body = pc.ascii_trim_whitespace(pc.replace_substring(body, "\t", " "))
        if pc.any(pc.match_substring(body, "  ")).as_py():
            body = pc.replace_substring_regex(body, "  +", " ")
    first_row = _split_cells(body[0].as_py(), separator)
    names = list(header or [f"column {index + 1}" for index in range(len(first_row))])
    if not any(first_row[len(names) :]):
        names += [""] * (len(first_row) - len(names))
    while len(names) > len(first_row) and not names[-1]:
        names.pop()
    untrimmed = _parse_csv(body, rows, separator, len(names))
    columns = [pc.utf8_trim_whitespace(cells) for cells in untrimmed]
    kept = [
        index
        for index, name in enumerate(names)
        if (header and name) or not pc.all(pc.equal(columns[index], "")).as_py()
    ]
    return Table.from_columns(
        [names[index] or f"column {index + 1}" for index in kept],
        [columns[index] for index in kept],
        lines=rows[: len(columns[0])] + 1,  # quoted cells may span lines
        has_header=header is not None,
        separator=separator,
        untrimmed_columns=[untrimmed[index] for index in kept],
    )


def _flag_comments(lines: pa.Array) -> pa.Array:
    """Lines that start with # or %, and Markdown's fences. A spreadsheet's #N/A is a cell."""
    initials = pc.utf8_slice_codeunits(pc.ascii_ltrim_whitespace(lines), 0, 1)
    is_marked = pc.is_in(initials, pa.array(["#", "%", "`"]))
    if not pc.any(is_marked).as_py():
        return is_marked
    return pc.and_not(is_marked, pc.match_substring_regex(lines, f"^{SPREADSHEET_ERROR}"))


def _find_indices(mask: pa.Array) -> NDArray[np.int64]:
    return np.flatnonzero(to_flags(mask))


def _read_markdown(lines: pa.Array, feedback_options: NDArray[np.int64]) -> Table:
    """The header above the rule, and the rows below it. The rest of the page is prose."""
    if len(feedback_options) > 1:
        raise ValueError(f"line {feedback_options[1]} starts a second table; {ONE_TABLE_REMEDY}")
    header_index = max(feedback_options[0] - 1, 0)
    preamble = lines[:header_index].to_pylist()[-SAMPLE_LINE_COUNT:]
    bar_counts = pc.count_substring(lines, "|").to_numpy()
    starts_with_bar = to_flags(pc.match_substring_regex(lines, r"^\s*\|"))
    is_below = np.arange(len(lines)) > feedback_options[0]
    has_ended = np.cumsum(is_below & (bar_counts == 0)) > 0
    # After an empty line or prose, a line continues the table only if it looks like its rows.
    is_like_row = starts_with_bar | (bar_counts == bar_counts[feedback_options[0]])
    rows = np.flatnonzero(is_below & (~has_ended | is_like_row))
    for pattern, replacement in _MARKDOWN_REPLACEMENTS:
        lines = pc.replace_substring_regex(lines, pattern, replacement)
    rows = rows[to_flags(pc.not_equal(pc.ascii_trim(lines.take(rows), " \t|"), ""))]
    table = parse_rows(lines, rows, "|", _split_cells(lines[header_index].as_py(), "|"))
    table.preamble = preamble
    return table


def _check_single_table(
    lines: pa.Array,
    body: NDArray[np.int64],
    separator: str,
    is_header: HeaderTest,
    sample: list[str],
) -> None:
    """Refuse headings below the first: after an empty line, or repeated where files were joined."""
    rows_after_gaps = body[1:][np.diff(body) > 1][:SAMPLE_LINE_COUNT]
    repeats = _find_indices(pc.equal(lines, lines[max(body[0] - 1, 0)]))
    repeats = repeats[repeats > body[0]]
    for row in sorted({*rows_after_gaps, *repeats[:1]}):
        cells = _split_cells(lines[row].as_py(), separator)
        if any(map(looks_like_amount, cells)):
            continue
        if is_header(cells, [_split_cells(line, separator) for line in sample]):
            raise ValueError(f"line {row + 1} starts a second table; {ONE_TABLE_REMEDY}")


def _skip_titles(table: Table, titles: dict[Any, str], is_header: HeaderTest) -> None:
    """Lines above a table are skipped only if they cannot be headings, rows or another table."""
    labels = {cell for name in table.names[:3] for cell in table.data[name][:1000].to_pylist()}
    for line_number, line in titles.items():
        cells = [cell for cell in _split_cells(line, table.separator) if cell]
        is_title = len(cells) == 1 or not (labels & {*cells[:2]} or is_header(cells, []))
        if table.has_header:
            is_title &= len(cells) == 1 or not all(map(looks_like_amount, cells))
        else:  # it may also be a damaged row
            is_title &= len(cells) <= 2 and any(map(str.isalpha, line)) and not line.count('"') % 2
        if not (is_title or _states_size(line, table)):
            raise ValueError(
                f"line {line_number} has {format_quantity(len(cells), 'cell')} where "
                f"{len(table.names)} "
                f"are expected; if there are several tables, {ONE_TABLE_REMEDY}"
            )
        table.notes.append(f"line {line_number} is skipped as a title: {line[:60]!r}")


def _states_size(line: str, table: Table) -> bool:
    """Whether `line` is the number of nodes, that of links, or both."""
    if not re.fullmatch(r"\s*(\d+[\s,;]+)?\d+\s*", line):
        return False
    node_count = str(len(table.stack_columns(table.names[:2]).unique()))
    row_count = str(len(table))
    return re.findall(r"\d+", line) in ([node_count], [row_count], [node_count, row_count])


def _parse_csv(
    body: pa.Array, rows: NDArray[np.int64], separator: str, width: int
) -> list[pa.Array]:
    problems: list[str] = []

    def record_invalid_row(row: Any) -> str:
        line_number = rows[min(row.number, len(rows)) - 1] + 1
        cell_count = format_quantity(row.actual_columns, "cell")
        problem = f"line {line_number} has {cell_count} where {width} are expected"
        if row.number > 1 and line_number - 2 not in rows:
            problem += f"; if it starts another table, {ONE_TABLE_REMEDY}"
        problems.append(problem)
        return "error"

    all_lines = pa.LargeListArray.from_arrays([0, len(body)], body)
    content = pc.binary_join(all_lines, pa.scalar("\n", body.type))[0].as_buffer()
    names = [str(index) for index in range(width)]
    max_line_length = pc.max(pc.binary_length(body)).as_py()
    block_size = max(1 << 22, 2 * max_line_length, min(1000 * max_line_length, 1 << 28))
    try:
        parsed = pa.csv.read_csv(
            pa.BufferReader(content.to_pybytes() + b"\n"),
            pa.csv.ReadOptions(use_threads=False, column_names=names, block_size=block_size),
            pa.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, invalid_row_handler=record_invalid_row
            ),
            pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid as error:
        raise ValueError(problems[0] if problems else str(error)) from None
    return [cells.combine_chunks() for cells in parsed.columns]


def _split_cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        line = " ".join(line.split())
    if '"' not in line:
        return list(map(str.strip, line.split(separator)))
    try:
        cells = next(csv.reader(io.StringIO(line), delimiter=separator, skipinitialspace=True), [])
    except csv.Error:  # a cell past the module's limit, which is no heading
        cells = re.sub(r'"[^"]*"', "?", line).split(separator)
    return [cell.strip() for cell in cells]


def _find_layout(sample: list[str], separators: Sequence[str], is_header: HeaderTest) -> Layout:
    scored = [_score_layout(sample, separator, is_header) for separator in separators]
    if not any(scored):
        raise ValueError(
            f"line 1 does not start a table of two or more columns: {sample[0][:40]!r}"
        )
    return max(filter(None, scored), key=lambda entry: entry[0])[1]


def _score_layout(
    sample: list[str], separator: str, is_header: HeaderTest
) -> tuple[tuple[int, ...], Layout] | None:
    """The layout under `separator`, after a score that ranks it among the others."""
    rows = [_split_cells(line, separator) for line in sample]
    width = Counter(map(len, rows[len(rows) // 2 :])).most_common(1)[0][0]
    # Titles are narrower than the table, or padded to its width with empty cells.
    full_rows = [
        index for index, row in enumerate(rows) if len(row) >= width - 1 and sum(map(bool, row)) > 1
    ]
    if width < 2 or not full_rows:
        return None
    for index in full_rows[:10]:  # R and pandas print no heading above the rows' names
        labels_below = (row[0] for row in rows[index + 1 :])
        if len(rows[index]) < width and has_square_labels(["", *rows[index]], labels_below):
            rows[index] = ["", *rows[index]]
    header_index = next(
        (i for i in full_rows if is_header(rows[i], rows[:i] + rows[i + 1 :])), None
    )
    start = header_index
    if start is None:
        start = next((index for index in full_rows if len(rows[index]) == width), full_rows[0])
    body = [row[:200] for row in rows[start + 1 :] if len(row) == width]
    numeric_columns = [
        column
        for column, cells in enumerate(zip(*(body or [rows[start]]), strict=True))
        if 2 * sum(map(looks_like_amount, cells)) > sum(map(bool, cells))
    ]
    has_text_above_numbers = any(
        not looks_like_amount(cell) and cell.lower() not in MISSING_WORDS
        for column, cell in enumerate(rows[start][:200])
        if column in numeric_columns
    )
    has_known_header = header_index is not None
    is_regular = len(body) >= 0.9 * (len(rows) - start - 1)
    # Commas and spaces also occur inside numbers and names, but tabs and semicolons seldom do.
    is_distinctive = separator in "\t;" and bool(numeric_columns)
    header = rows[start] if has_known_header or has_text_above_numbers else None
    score = has_known_header, is_regular, is_distinctive, len(numeric_columns)
    return score, Layout(separator, start, header)
