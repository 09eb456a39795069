"""Workbooks: xlsx, xls and ods. A sheet is read as the text that it would be saved as."""

import csv
import datetime
import io
import re
import zipfile
from collections.abc import Iterator
from typing import Any

from graphs.io.tables.delimited import SAMPLE_LINE_COUNT, HeaderTest, read_table
from graphs.io.tables.table import Table
from graphs.validation import format_list, make_unknown_name_error

Rows = list[list[str]]
CellRange = tuple[tuple[int, int], tuple[int, int]]
"""The (row, column) of its first and of its last cell."""

_ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


def is_workbook(content: bytes) -> bool:
    if content.startswith(b"PK\x03\x04"):
        return b"xl/workbook." in content or _is_ods(content)
    return content.startswith(b"\xd0\xcf\x11\xe0")


def list_sheets(content: bytes) -> list[str]:
    return _open_workbook(content).sheet_names


def read_sheet(content: bytes, option: str | None, is_header: HeaderTest) -> Table:
    """The sheet that `option` names, or else the only one with a table under known headings."""
    workbook = _open_workbook(content)
    names = workbook.sheet_names
    if option is not None:
        by_spelling = {str(number): name for number, name in enumerate(names, 1)}
        by_spelling |= {name.casefold(): name for name in names}
        if str(option).casefold() not in by_spelling:
            raise make_unknown_name_error("sheet", option, names)
        names = [by_spelling[str(option).casefold()]]
    sheets = {name: rows for name in names if (rows := _read_rows(workbook, name, content))}
    if not sheets:
        raise ValueError(f"the {'workbook' if option is None else 'sheet'} is empty")
    candidates = list(sheets)
    if len(sheets) > 1:
        candidates = [name for name in sheets if _has_header(sheets[name], is_header)]
    if len(candidates) != 1:
        raise ValueError(
            f"the workbook has the sheets {format_list(sheets)}; choose one with --sheet"
        )
    (name,) = candidates
    stream = io.StringIO()
    csv.writer(stream, lineterminator="\n").writerows(sheets[name])
    table = read_table(stream.getvalue(), is_header, ",")
    table.row_label = f"sheet {name}, row"
    table.workbook_epoch = "1904-01-01" if _counts_from_1904(content) else "1899-12-30"
    table.notes.append(f"the table is on the sheet {name}")
    return table


def _is_ods(content: bytes) -> bool:
    return b"opendocument.spreadsheet" in content


def _open_workbook(content: bytes) -> Any:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        return CalamineWorkbook.from_filelike(io.BytesIO(content))
    except CalamineError as error:
        raise ValueError(f"the workbook is damaged, or has a password: {error}") from None


def _has_header(rows: Rows, is_header: HeaderTest) -> bool:
    sample = rows[:SAMPLE_LINE_COUNT]
    return any(is_header(row, sample[index:]) for index, row in enumerate(sample, 1))


def _read_rows(workbook: Any, name: str, content: bytes) -> Rows:
    """The sheet's cells as text, with errors such as #REF! kept and merged ranges filled."""
    from python_calamine import CalamineError

    is_ods = _is_ods(content)
    try:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=not is_ods)
        cells = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    except CalamineError as error:
        raise ValueError(f"the sheet {name} is damaged: {error}") from None
    rows = [[_format_cell(cell) for cell in row] for row in cells]
    ranges = _find_ods_merges(content, name) if is_ods else sheet.merged_cell_ranges
    for (top, left), (bottom, right) in ranges:
        if top >= len(rows) or left >= len(rows[top]):
            continue
        if right > left and sum(map(bool, rows[top])) == 1:
            continue  # a title across the table
        for row in rows[top : bottom + 1]:
            row[left : right + 1] = [rows[top][left]] * len(row[left : right + 1])
    return rows


def _find_ods_merges(content: bytes, sheet_name: str) -> Iterator[CellRange]:
    """python-calamine gives merged ranges for Excel's formats only."""
    from defusedxml import ElementTree

    document = zipfile.ZipFile(io.BytesIO(content)).read("content.xml")
    if b"-spanned" not in document:
        return

    def get_count(element: Any, attribute: str) -> int:
        return int(element.get(f"{_ODS_TABLE}number-{attribute}", 1))

    for sheet in ElementTree.fromstring(document).iter(f"{_ODS_TABLE}table"):
        if sheet.get(f"{_ODS_TABLE}name") != sheet_name:
            continue
        top = 0
        for row in sheet.iter(f"{_ODS_TABLE}table-row"):
            left = 0
            for cell in row:
                bottom = top + get_count(cell, "rows-spanned") - 1
                right = left + get_count(cell, "columns-spanned") - 1
                if (bottom, right) != (top, left):
                    yield (top, left), (bottom, right)
                left += get_count(cell, "columns-repeated")
            top += get_count(row, "rows-repeated")


def _counts_from_1904(content: bytes) -> bool:
    """python-calamine applies the epoch to cells formatted as dates, but not to bare serials."""
    if b"xl/workbook.xml" not in content:
        return False
    properties = zipfile.ZipFile(io.BytesIO(content)).read("xl/workbook.xml")
    return re.search(rb'date1904="(1|true)"', properties) is not None


def _format_cell(cell: Any) -> str:
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() else str(cell)
    if isinstance(cell, datetime.timedelta):
        return f"{cell.total_seconds()} s"
    if type(cell) is datetime.date:
        return f"{cell} 00:00:00"
    text = str(getattr(cell, "value", cell))  # an error cell has its text as `value`
    return " ".join(text.splitlines()).strip()
