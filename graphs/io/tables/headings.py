"""Headings that are data: links such as a->b, and the node names of a labelled square."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphs.attributes import roles
from graphs.attributes.options import Reading
from graphs.attributes.units import DATA_RATE, DURATION, Quantity, normalise_heading, split_words
from graphs.io.tables.table import Table, looks_like_amount
from graphs.multigraph import fold_name
from graphs.network import Link, Network
from graphs.validation import format_list, make_unknown_name_error

ARROWS = ("<->", "-->", "->", "→", "=>", ">", " to ", "--")
LINK_SEPARATORS = (*ARROWS, "|", ",", ":", "/", "-", "_", " ")
LABEL_SET = re.compile(r"([\w:.]*)\s*\{(.*=.*)\}")
"""Prometheus's name for a series: a metric, and labels in braces."""
UNNAMED_FIRST_COLUMN = "column 1"


def is_wide_header(header: Sequence[str]) -> bool:
    """Whether these are the headings of a series with a column for each link."""
    header = header[:1000]
    arrow_count = sum(
        "->" in name or "→" in name or bool(LABEL_SET.fullmatch(name)) for name in header
    )
    if arrow_count > 1:
        return True
    if roles.TIME.find_heading(header) is None and header[0] not in ("", UNNAMED_FIRST_COLUMN):
        return False
    return 2 * sum(bool(list_link_parses(name)) for name in header[1:]) >= len(header) > 1


def has_square_labels(header: Sequence[str], first_column: Iterable[object]) -> bool:
    """Whether most headings after the corner also name a row."""
    corner = header[0].removeprefix(UNNAMED_FIRST_COLUMN)
    # A row of numbers, or a link such as "s 1 2", is not a header.
    if looks_like_amount(corner) or (corner and len(header) == 3 and looks_like_amount(header[2])):
        return False
    column_labels = set(map(fold_name, header[1:]))
    row_labels = set(map(fold_name, first_column))
    shared_count = len(column_labels & row_labels)
    return shared_count >= 2 and 2 * shared_count > min(len(column_labels), len(row_labels))


def is_known_header(cells: Sequence[str], other_rows: Sequence[Sequence[str]]) -> bool:
    """Whether a line holds headings that are known, given the other lines near it."""
    if ends := roles.find_ends(cells[:1000]):
        # A link may join nodes called u and v, or site_a and site_b.
        has_numbers = any(looks_like_amount(cell) and len(cell) < 8 for cell in cells[1:50])
        recurs = any(row != cells and not set(ends).isdisjoint(row) for row in other_rows)
        if tuple(map(normalise_heading, ends)) in roles.END_PAIRS[:-1]:
            is_link = recurs and has_numbers
        else:
            is_link = recurs or has_numbers
        if not is_link:
            return True
    elif is_wide_header(cells):
        return True
    row_labels = [row[0] for row in other_rows if row]
    return len({cells[0], *row_labels}) > len(row_labels) and has_square_labels(cells, row_labels)


def split_bracketed_unit(heading: str, *quantities: Quantity) -> tuple[str, str]:
    """A heading such as "a->b (ms)" without its unit, and that unit's symbol."""
    if match := re.fullmatch(r"(.+?)\s*[(\[]([\w/]{2,}|s)[)\]]", heading):
        for quantity in quantities:
            if symbol := quantity.parse_unit(match[2]):
                return match[1], symbol
    return heading, ""


def list_link_parses(heading: str, network: Network | None = None) -> list[Link]:
    """The ways to read `heading` as a link, by the likeliest separator that gives any."""
    text, _ = split_bracketed_unit(heading.strip(), DURATION, DATA_RATE)
    text = re.sub(r"^\((.*)\)$", r"\1", text)
    key = []
    if keyed := re.fullmatch(r"(.*) \[(.+)\]", text):
        text = keyed[1]
        key = [keyed[2]]
    for separator in filter(text.lower().__contains__, LINK_SEPARATORS):
        pairs = [
            (text[: match.start()].strip(" '\""), text[match.end() :].strip(" '\""))
            for match in re.finditer(re.escape(separator), text, re.IGNORECASE)
        ]
        if network is not None:
            pairs = [
                pair for pair in pairs if all(fold_name(e) in network.folded_names for e in pair)
            ]
        if links := [(*pair, *key) for pair in pairs if all(pair)]:
            return list(links)
    return []


def parse_link_headings(headings: Sequence[str], network: Network | None) -> list[Link]:
    """The link that each heading names. With no network to confirm them, they must be plain."""
    links = []
    for heading in headings:
        readings = (network and list_link_parses(heading, network)) or list_link_parses(heading)
        if len(readings) != 1:
            problem = "can be split in several ways" if readings else "does not name a link"
            raise _make_link_error(f"{heading!r} {problem}")
        links.append(readings[0])
    if network is None:
        tails = {link[0] for link in links}
        heads = {link[1] for link in links}
        for node in sorted(tails | heads):
            if not split_words(node).isdisjoint({*roles.DELAY.keywords, "loss", "jitter"}):
                raise _make_link_error(f"{node!r} names a measurement, not a node")
        # Headings such as us-east and eu-west split as well, but their halves make no path.
        has_arrow = any(arrow in headings[0].lower() for arrow in ARROWS)
        if not has_arrow and tails.isdisjoint(heads):
            raise _make_link_error(f"{format_list(headings, 3)} may name hosts rather than links")
    return links


def _make_link_error(problem: str) -> ValueError:
    return ValueError(
        f"{problem}; write each link like a->b, or use the columns time, source, target and value"
    )


_MARGIN_LABELS = {"total", "totals", "grand total", "sum", "average", "avg", "mean"}


class Square(NamedTuple):
    nodes: list[str]
    values: NDArray[np.float64]
    """By [source, target], with NaN where there is no cell or an empty one."""
    unit: str


def is_square(table: Table) -> bool:
    names = table.names
    if not table.has_header or len(table) > 1000 + 10 * len(names):
        return False
    return has_square_labels(names, table.data[names[0]].to_pylist())


def get_value_unit(reading: Reading, quantity: Quantity) -> str:
    """The unit that the option `units` gives as value=UNIT, for cells that have no heading."""
    spelling = reading.parse_units().get("value")
    if spelling is None:
        return ""
    reading.column_log.matched.add("value")
    if not (symbol := quantity.parse_unit(spelling)):
        raise make_unknown_name_error("unit", spelling, quantity.units)
    return symbol


def read_square(table: Table, quantity: Quantity, reading: Reading) -> Square:
    """Rows and columns are matched by name, in any order. Totals are left out."""
    corner, *headings = table.names
    table.require_cells(corner)
    row_labels = [str(label) for label in table.data[corner].to_pylist()]
    rows = _index_labels(row_labels, "rows")
    columns = _index_labels([*headings, *table.repeated_names], "columns")
    only_rows = [row_labels[index] for key, index in rows.items() if key not in columns]
    only_columns = [headings[index] for key, index in columns.items() if key not in rows]
    for label in only_rows[:100]:
        for other in difflib.get_close_matches(label, only_columns[:100], 1, 0.8):
            raise ValueError(
                f"the square has a row {label!r} but a column {other!r}; spell them alike"
            )
    if only_rows or only_columns:
        table.notes.append(
            f"with only a row or only a column: {format_list(only_rows + only_columns)}"
        )
    nodes = [row_labels[index] for index in rows.values()] + only_columns
    node_indices = {fold_name(node): index for index, node in enumerate(nodes)}
    names = [headings[index] for index in columns.values()]
    unit = get_value_unit(reading, quantity) or quantity.find_unit(corner)
    cells, unit = table.read_amounts(names, quantity, unit, has_timeouts=quantity is DURATION)
    if not unit:
        table.check_preamble_unit("value", quantity)
    table.reject_cells(names, cells < 0, "is negative")
    values = np.full((len(nodes), len(nodes)), np.nan)
    values[: len(rows), [node_indices[key] for key in columns]] = cells[list(rows.values())]
    # The corner names the rows first, as in "To / From".
    first_word = normalise_heading(corner).split("_")[0]
    is_transposed = first_word in ("to", "target", "destination", "dest", "dst")
    table.notes.append(f"the square has a row for each {'target' if is_transposed else 'source'}")
    nodes = [unicodedata.normalize("NFC", node) for node in nodes]
    return Square(nodes, values.T if is_transposed else values, unit)


def _index_labels(labels: Sequence[str], axis_name: str) -> dict[str, int]:
    indices: dict[str, int] = {}
    for index, label in enumerate(labels):
        if fold_name(label) in indices:
            raise ValueError(f"the square has two {axis_name} called {label!r}")
        if fold_name(label) not in _MARGIN_LABELS:
            indices[fold_name(label)] = index
    return indices
