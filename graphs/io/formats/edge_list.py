"""A table given as a network, with the tables of nodes and settings that lie beside it."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from graphs.attributes import roads, roles
from graphs.attributes.columns import apply_units, format_cells
from graphs.attributes.links import LinkTable, NodeTable, pack_keys, select_keys
from graphs.attributes.options import GRAPH_OPTIONS, NETWORK_OPTIONS, Reading
from graphs.attributes.units import DISTANCE, DURATION, VELOCITY, normalise_heading
from graphs.io import files
from graphs.io.formats.saved_table import read_saved_table
from graphs.io.series.matching import build_trace
from graphs.io.series.traces import is_trace, read_series
from graphs.io.tables import workbooks
from graphs.io.tables.attributes import convert_columns
from graphs.io.tables.headings import is_square, read_square
from graphs.io.tables.opening import is_saved_table, open_table
from graphs.io.tables.table import MISSING_WORDS, Table, looks_like_number
from graphs.io.trace import Trace
from graphs.multigraph import fold_name
from graphs.network import Network
from graphs.validation import format_list, format_quantity

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xls", ".ods", ".parquet")
_NODE_TABLE_NAME = "(nodes?|sites|routers|devices|vertices)"
_NODE_ROLES = (
    roles.LONGITUDE, roles.LATITUDE, roles.X_COORDINATE, roles.Y_COORDINATE, roles.ZONE,
    roles.OVERLOAD, roles.STATUS, roles.ENABLED, roles.DISABLED,
)  # fmt: skip


class UnrelatedTable(ValueError):
    """A table of nodes is not about this network's nodes."""


def attach_companions(links: LinkTable, file: Path, content: bytes, reading: Reading) -> None:
    if roads.is_gmns(links):
        _read_gmns_configuration(links, file.parent)
    if reading.nodes is not None:
        return
    sheets = workbooks.list_sheets(content) if workbooks.is_workbook(content) else []
    sources: list[tuple[Path, str | None]] = [
        (file, sheet) for sheet in sheets if re.fullmatch(_NODE_TABLE_NAME, sheet.lower())
    ]
    sources = sources or [(other, None) for other in _find_node_files(file)]
    if len(sources) > 1:
        names = format_list(sheet or other.name for other, sheet in sources)
        raise ValueError(f"{names} may each hold the nodes; name one with --nodes, or --nodes none")
    for node_file, sheet in sources:
        try:
            attach_node_file(links, node_file, reading, sheet)
        except files.FileError as error:
            if not isinstance(error.__cause__, UnrelatedTable):
                raise ValueError(f"{error}; --nodes none skips that table of nodes") from None
            links.notes.append(f"{sheet or node_file.name} is not used: {error.__cause__}")


def attach_node_file(
    links: LinkTable, file: Path, reading: Reading, sheet: str | None = None
) -> None:
    """Add the columns of a table with a row for each node to the nodes of `links`."""
    with files.name_file_in_errors(file):
        content = files.read_bytes(file)
        table_reading = Reading(sheet=sheet, decimal=reading.decimal)
        table = open_table(file, content, table_reading, _is_node_header)
        if not any(role.find_heading(table.names) for role in _NODE_ROLES):
            raise UnrelatedTable(
                f"its columns {format_list(table.names)} have no lat and lon, or x and y"
            )
        name, rows = _match_rows(table, links.nodes)
        table.used.add(name)
        for role, limit in ((roles.LATITUDE, 90), (roles.LONGITUDE, 360)):
            if (heading := role.find_heading(table.names)) is not None:
                is_invalid = abs(table.read_numbers(heading)) > limit
                table.reject_rows(heading, is_invalid, f"is past {limit} degrees")
        columns = NodeTable.from_nodes(range(len(table)))
        convert_columns(table, columns)
    for column_name, values in columns.data.items():
        missing = np.nan if values.dtype == float else ""
        links.node_table.data[column_name] = np.append(values, missing)[rows]
    note = f"the nodes' attributes are from {sheet or file.name}"
    if unlisted_count := int((rows < 0).sum()):
        note += f", which lacks {format_quantity(unlisted_count, 'node')}"
    links.notes.append(note)


def _is_node_header(cells: Sequence[str], other_rows: Sequence[Sequence[str]]) -> bool:
    return any(role.find_heading(cells) for role in _NODE_ROLES) and all(
        re.search("[A-Za-z]", cell) for cell in cells if cell
    )


def _find_node_files(file: Path) -> list[Path]:
    """Such as wan-nodes.csv beside wan.csv or wan-links.csv, or else nodes.csv."""
    tables = sorted(
        other
        for other in file.parent.iterdir()
        if files.get_suffix(other) in _TABLE_SUFFIXES
        and re.search(_NODE_TABLE_NAME, other.name.lower())
        and not files.is_same_file(other, file)
    )
    stem = files.get_stem(file).lower()
    prefix = re.escape(re.sub("[-_. ]?(links?|edges?|circuits)$", "", stem))
    for pattern in (f"{prefix}[-_. ]?{_NODE_TABLE_NAME}", _NODE_TABLE_NAME):
        if matches := [
            other for other in tables if re.fullmatch(pattern, files.get_stem(other).lower())
        ]:
            return matches
    return []


def _match_rows(table: Table, nodes: Sequence[object]) -> tuple[str, np.ndarray]:
    """The column that names the most `nodes`, and each node's row or -1."""
    keys = [fold_name(text) for text in format_cells(nodes)]
    best: tuple[tuple[int, bool, bool], str, list[str]] | None = None
    for name in sorted(table.names):
        if any(role.matches_heading(name) for role in _NODE_ROLES):
            continue
        cells = [fold_name(text) for text in format_cells(table.data[name].to_pylist())]
        is_own_id = normalise_heading(name) in ("node_id", "node", "id")
        score = len(set(keys).intersection(cells)), is_own_id, len(set(cells)) == len(cells)
        if best is None or score > best[0]:
            best = score, name, cells
    if best is None or 2 * best[0][0] < len(set(keys)):
        raise UnrelatedTable(f"none of its columns names half of the nodes, such as {nodes[0]}")
    _, name, cells = best
    rows = {cell: row for row, cell in enumerate(cells)}
    known = set(keys)
    is_repeat = np.array([cell in known and rows[cell] != row for row, cell in enumerate(cells)])
    table.reject_rows(name, is_repeat, "has another row further down")
    return name, np.array([rows.get(key, -1) for key in keys])


def _read_gmns_configuration(links: LinkTable, directory: Path) -> None:
    for settings in _read_records(directory / "config.csv")[:1]:
        if crs := settings.get("crs"):
            links.graph_attributes["crs"] = crs
        for name, heading, quantity in (
            ("length", "long_length", DISTANCE),
            ("speed", "speed", VELOCITY),
        ):
            if spelling := settings.get(heading):
                if not quantity.parse_unit(spelling):
                    raise ValueError(f"config.csv: {heading} {spelling!r} is not a known unit")
                links.units[name] = quantity.parse_unit(spelling)
    groups = _read_records(directory / "use_group.csv")
    if groups and roles.ALLOWED_USES.find_heading(links.names):
        links.graph_attributes["use_groups"] = {
            group.get("use_group", "").lower(): group.get("uses", "").lower() for group in groups
        }


def _read_records(file: Path) -> list[dict[str, str]]:
    if not file.is_file():
        return []
    with files.name_file_in_errors(file):
        lines = files.read_text(file).splitlines()
    separator = max(",;\t", key=lines[0].count)
    return [
        {normalise_heading(key): str(value or "").strip() for key, value in record.items() if key}
        for record in csv.DictReader(lines, delimiter=separator)
    ]


def read_table_file(content: bytes, file: Path, reading: Reading) -> LinkTable | Network | Trace:
    result = read_topology(open_table(file, content, reading), files.get_stem(file), reading)
    if isinstance(result, LinkTable):
        attach_companions(result, file, content, reading)
    return result


def read_topology(table: Table, name: str, reading: Reading) -> LinkTable | Network | Trace:
    if is_saved_table(table):
        return read_saved_table(table, reading.directed)
    if reading.ends is None and is_square(table):
        options = (*GRAPH_OPTIONS, "sheet", "decimal", "directed", "nodes")
        reading.reject_other_options(options, "a square table")
        return _read_latency_square(table, reading)
    if is_trace(table, reading):
        return build_trace(read_series(table, None, reading), None, reading, name)
    reading.reject_other_options(NETWORK_OPTIONS, "an edge list")
    return _read_edge_list(table, reading)


def _read_edge_list(table: Table, reading: Reading) -> LinkTable:
    ends = _find_ends(table, reading)
    nodes, (tails, heads) = table.read_labels(*ends)
    table.used.update(ends)
    keys = None
    if (key_name := table.claim_column(roles.KEY, reading.key)) is not None:
        cells = table.data[key_name].to_pylist()
        if reading.key is not None:
            cells = [0 if cell in ("", None) else cell for cell in cells]
        keys = select_keys(tails, heads, cells)
        if keys is None and reading.key is not None:
            raise ValueError(f"the column {key_name} does not tell all parallel links apart")
    if not table.has_header and reading.delay is None:
        _name_delay_column(table, reading)
    apply_units(table, reading)
    links = LinkTable.from_arrays(
        nodes,
        tails,
        heads,
        keys=pack_keys(keys),
        end_names=ends,
        lines=table.lines,
        row_label=table.row_label,
        is_table=True,
        notes=table.notes,
        format="edge list",
    )
    links.candidates = convert_columns(table, links)
    for role in roles.MEASURES:
        name = role.find_heading(links.numeric_names)
        if name is not None and role.quantity is not None and not role.find_unit(name):
            table.check_preamble_unit(name, role.quantity)
    return links


def _read_latency_square(table: Table, reading: Reading) -> LinkTable:
    """A link for each cell that is filled in. They are two-way if only one triangle is."""
    corner = table.names[0]
    if any(r.find_unit(corner) or r.is_mentioned(corner) for r in (roles.LENGTH, roles.CAPACITY)):
        raise ValueError(f"a square is read as latencies, not {corner}; list its links in rows")
    square = read_square(table, DURATION, reading)
    is_link = ~np.isnan(square.values) & ~np.eye(len(square.nodes), dtype=bool)
    if reading.zeros == "unmeasured":  # so that a triangle of zeros counts as an empty one
        is_link &= square.values != 0
    tails, heads = np.nonzero(is_link)
    delays = square.values[tails, heads] * DURATION.get_size(square.unit)
    return LinkTable.from_arrays(
        square.nodes,
        tails,
        heads,
        {"delay": delays},
        is_table=True,
        notes=table.notes,
        format="square table",
    )


def _find_ends(table: Table, reading: Reading) -> tuple[str, str]:
    ends = table.find_ends(reading.ends)
    if ends is None and not table.has_header and len(table.names) > 1:
        _check_headerless_list(table)
        ends = table.names[0], table.names[1]
    if ends is None:
        raise ValueError(
            f"cannot tell which of the columns {format_list(table.names)} hold a link's ends; "
            "call them source and target, or name them with --ends (ends= in Python)"
        )
    if not table.has_header:
        table.notes.append(f"there is no header, so {table.locate_row(0)} is read as a link")
    return ends


def _name_delay_column(table: Table, reading: Reading) -> None:
    """With no header, the only column of numbers that no option names is the delay."""
    named = {table.find_name(option) for option in (reading.capacity, reading.metric) if option}
    names = [name for name in table.unused_names if name not in named and table.is_numeric(name)]
    if len(names) == 1:
        table.notes.append(f"delay is {names[0]}, read as ms")
        table.rename_column(names[0], "delay")


def _check_headerless_list(table: Table) -> None:
    """With no header, almost any text would pass for links."""
    names = table.names
    first_row = [table.get_first_text(name) for name in names]
    location = table.locate_row(0)
    if 3 <= len(table) == len(names):
        diagonal = (str(table.get_cell(name, row)).lower() for row, name in enumerate(names))
        if all(cell in MISSING_WORDS or not cell.strip("0.,e+") for cell in diagonal):
            raise ValueError(
                f"{location} starts a square matrix, not a list of links; label its rows "
                "and columns or, for a trace, give the folder with a matrix file for each round"
            )
    has_node_names = all(re.search(r"\w", cell) for cell in first_row[:2])
    if not has_node_names or not all(map(table.is_numeric, names[2:3])):
        raise ValueError(
            f"{location} is neither known headings nor two nodes and a delay: "
            f"{format_list(first_row, 4)}; head the ends source and target, or name "
            "them with --ends"
        )
    if len(names) == 2 and table.is_numeric(names[0]) != table.is_numeric(names[1]):
        raise ValueError(
            f"{location} starts a list of names and numbers; if both are nodes, give --ends 1,2"
        )
    _, ends = table.read_labels(*names[:2])
    is_isolated = len(table) > 1 and ends[:, 1:].min() > ends[:, 0].max()
    if is_isolated and not any(map(looks_like_number, first_row)):
        raise ValueError(
            f"{location} names nodes that no other line does, so it may hold headings; "
            f"if so give --ends {first_row[0]},{first_row[1]}, and if not, --ends 1,2"
        )
    node_count = np.count_nonzero(np.bincount(ends[:, 1:].ravel()))
    if first_row[:2] == [str(node_count), str(len(table) - 1)]:
        raise ValueError(
            f"{location} may count the nodes and links; if so remove it, "
            "and if not, give --ends 1,2"
        )
