"""The text formats that number their nodes and state their sizes: DIMACS and REPETITA."""

import re
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from graphs.attributes import roles
from graphs.attributes.links import LinkTable, NodeTable
from graphs.attributes.options import Reading
from graphs.attributes.records import make_names_unique
from graphs.demands import Demands
from graphs.io import files
from graphs.io.tables.delimited import parse_rows, split_lines
from graphs.io.tables.table import Table, to_flags
from graphs.validation import TooLarge, validate_integer

MAX_NODES = 50_000_000
MAX_EDGES = 200_000_000
MAX_ISOLATED_NODES = 1_000_000


def check_sizes(node_count: int, edge_count: int) -> None:
    """Refuse a header's sizes before any memory is spent on them."""
    validate_integer("the header's number of nodes", node_count, most=MAX_NODES)
    validate_integer("the header's number of links", edge_count, least=0, most=MAX_EDGES)
    if node_count > 2 * edge_count + MAX_ISOLATED_NODES:
        raise TooLarge(f"the header claims {node_count:,} nodes for only {edge_count:,} links")


def check_row_count(table: Table, expected_count: int, noun: str = "links") -> None:
    if len(table) != expected_count:
        raise ValueError(
            f"the header announces {expected_count:,} {noun}, but there are {len(table):,}, "
            f"the last on {table.locate_row(-1)}"
        )


def read_node_indices(table: Table, name: str, node_count: int, first: int) -> NDArray[np.int64]:
    """A column of node numbers that start at `first`, as indices."""
    indices = table.read_numbers(name) - first
    is_valid = (indices >= 0) & (indices < node_count) & (indices == np.floor(indices))
    if not is_valid.all():
        row = is_valid.argmin()
        raise ValueError(
            f"{table.locate_row(row)}: there is no node {indices[row] + first:g}; "
            f"they are numbered {first} to {node_count + first - 1}"
        )
    return indices.astype(np.int64)


def read_dimacs(content: bytes, file: Path, reading: Reading) -> LinkTable:
    header = re.search(rb"(?m)^\W*p\s+sp\s+(\d+)\s+(\d+)", content)
    if header is None:
        raise ValueError("a DIMACS file needs a line 'p sp NODES ARCS' before its arcs")
    node_count, arc_count = map(int, header.groups())
    check_sizes(node_count, arc_count)
    lines = split_lines(content.decode("utf-8-sig"))
    initials = pc.utf8_slice_codeunits(pc.ascii_ltrim_whitespace(lines), 0, 1)
    is_valid = to_flags(pc.is_in(initials, pc.cast(["a", "c", "p", ""], initials.type)))
    if not is_valid.all():
        line_number = is_valid.argmin() + 1
        raise ValueError(f"line {line_number} is not an arc, a comment or the problem line")
    rows = np.flatnonzero(to_flags(pc.equal(initials, "a")))
    table = parse_rows(lines, rows, " ", ["a", "tail", "head", "weight"])
    check_row_count(table, arc_count, "arcs")
    return LinkTable.from_arrays(
        tuple(map(str, range(1, node_count + 1))),
        read_node_indices(table, "tail", node_count, first=1),
        read_node_indices(table, "head", node_count, first=1),
        {"delay": table.read_numbers("weight")},
        units={"delay": "weight units"},
        notes=["delay is the arc's weight, in the file's own unit"],
    ).declare_one_way()


_HEADERS = {
    "NODES": ["label", "x", "y"],
    "EDGES": ["label", "src", "dest", "weight", "bw", "delay"],
    "DEMANDS": ["label", "src", "dest", "bw"],
}


def read_repetita(content: bytes, file: Path, reading: Reading) -> LinkTable:
    nodes, edges = _read_sections(content.decode("utf-8-sig"), "NODES", "EDGES")
    if nodes is None or edges is None:
        raise ValueError("the graph has no links")
    names, notes = make_names_unique(dict(enumerate(nodes.data["label"].to_pylist())))
    delays = edges.read_numbers("delay")
    # The graphs that came from DEFO, Rocketfuel's among them, are in ms. Their labels tell.
    is_from_defo = any(re.search(r"Link_\d", label) for label in edges.data["label"].to_pylist())
    if not any(map(roles.DELAY.matches_heading, reading.parse_units())):
        if is_from_defo and delays.max() < 1000:
            notes.append("delay is in ms, as in all graphs whose links are labelled Link_N")
        else:
            notes.append("delay is converted from µs (--units delay=ms overrides)")
            delays = delays / 1000
    links = LinkTable.from_arrays(
        names,
        read_node_indices(edges, "src", len(names), first=0),
        read_node_indices(edges, "dest", len(names), first=0),
        {
            "weight": edges.read_numbers("weight"),
            "capacity": edges.read_numbers("bw") / 1000,
            "delay": delays,
        },
        node_table=NodeTable.from_nodes(names, {axis: nodes.read_numbers(axis) for axis in "xy"}),
        units={"capacity": "Mbit/s"},
        notes=[*notes, "capacity is converted from kbit/s"],
    )
    _attach_demands(links, file)
    return links.declare_one_way()


def read_repetita_demands(text: str, node_count: int) -> Demands:
    """Each line has a label, two indices among the nodes, and a volume in kbit/s."""
    (table,) = _read_sections(text, "DEMANDS")
    if table is None:
        return Demands(*np.empty((3, 0)))
    volumes = table.read_numbers("bw")
    table.reject_rows(
        "bw", ~(np.isfinite(volumes) & (volumes >= 0)), "is not a volume of at least 0"
    )
    origins = read_node_indices(table, "src", node_count, first=0)
    destinations = read_node_indices(table, "dest", node_count, first=0)
    return Demands(origins, destinations, volumes, unit="kbit/s")


def _read_sections(text: str, *sections: str) -> list[Table | None]:
    """Each section starts with its name and its size. An empty one is None."""
    lines = split_lines(text)
    sizes: dict[str, int] = {}
    rows: dict[str, list[int]] = {}
    section = ""
    for index, line in enumerate(lines.to_pylist()):
        words = line.split()
        if len(words) == 2 and words[0] in sections and words[1].isdigit():
            section = words[0]
            sizes[section] = int(words[1])
            rows[section] = []
        elif section and words and words != _HEADERS[section]:
            rows[section].append(index)
    check_sizes(sizes.get("NODES", 1), sizes.get("EDGES", 0))
    tables: list[Table | None] = []
    for section in sections:
        if section not in sizes:
            raise ValueError(f"the file ends on line {len(lines)} without a line '{section} count'")
        table = None
        if rows[section] or sizes[section]:
            table = parse_rows(lines, np.array(rows[section]), " ", _HEADERS[section])
            check_row_count(table, sizes[section], section.lower())
        tables.append(table)
    return tables


def _attach_demands(links: LinkTable, file: Path) -> None:
    """NAME.graph comes with NAME.demands, or with several unrelated NAME.0000.demands."""
    pattern = re.compile(
        re.escape(files.get_stem(file)) + r"(\.\d+)?\.demands(\.gz)?", re.IGNORECASE
    )
    matches = sorted(other for other in file.parent.iterdir() if pattern.fullmatch(other.name))
    if not matches:
        return
    note = f"demands are from {matches[0].name}"
    if len(matches) > 1:
        note += f", the first of {len(matches)} beside the graph (--demands picks another)"
    links.notes.append(note)
    with files.name_file_in_errors(matches[0]):
        demands = read_repetita_demands(files.read_text(matches[0]), len(links.nodes))
    if len(demands.origins):
        notes = ("demands are converted from kbit/s to Mbit/s",)
        links.demands = demands.replace(volumes=demands.volumes * 1e-3, unit="Mbit/s", notes=notes)
