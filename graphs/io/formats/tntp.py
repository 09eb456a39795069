"""TNTP road networks: X_net.tntp, with X_trips.tntp and X_node.tntp if they lie beside it."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from graphs.attributes.links import LinkTable
from graphs.attributes.options import Reading
from graphs.attributes.units import DURATION, normalise_heading
from graphs.demands import Demands
from graphs.io import files
from graphs.io.formats.numbered import check_row_count, check_sizes, read_node_indices
from graphs.io.tables.delimited import parse_rows, split_lines
from graphs.io.tables.table import Table
from graphs.multigraph import Node
from graphs.validation import format_list

_END_NAMES = ("init_node", "term_node")
_DEFAULT_HEADER = [
    *_END_NAMES, "capacity", "length", "free_flow_time", "b", "power", "speed", "toll", "link_type",
]  # fmt: skip
_SPELLINGS = {
    "init_node": r"(init|tail|from)([ _]?node)?",
    "term_node": r"(term|head|to)([ _]?node)?",
    "free_flow_time": r"free[ _-]?flow[ _]?(travel[ _])?time|fftt?|ftime",
    "speed": r"speed[ _]limit",
    "link_type": r"(link[ _]?)?type",
    "capacity": r"capacity[ _]per[ _]lane",
    "lanes": r"(number of|num|no\.?)[ _]?lanes",
}
_CAPACITY_PER_LANE = r"capacity([ _]per[ _]lane| *\([^)\n]*(lane|/ *ln?\b|phpl)[^)\n]*\))"
_MAX_HEADER_LENGTH = 20_000


def read_tntp(content: bytes, file: Path, reading: Reading) -> LinkTable:
    text = content.decode("utf-8-sig")
    metadata = _parse_metadata(text)
    if not {"number_of_nodes", "number_of_links"} <= metadata.keys():
        raise ValueError(
            "line 1: no <NUMBER OF NODES> and <NUMBER OF LINKS>; give the _net.tntp file"
        )
    node_count = int(metadata["number_of_nodes"])
    link_count = int(metadata["number_of_links"])
    check_sizes(node_count, link_count)
    header_text = text[:_MAX_HEADER_LENGTH].lower()
    table = _parse_table(text, _find_headings(header_text), r"\s*[^\s<~]", min_width=5)
    check_row_count(table, link_count)
    if "free_flow_time" not in table.names:
        raise ValueError(
            f"none of the columns {format_list(table.names, 12)} is the free-flow time"
        )
    data = {name: table.read_numbers(name) for name in table.names if name not in _END_NAMES}
    data["delay"] = data["free_flow_time"]
    if "capacity" in data and re.search(_CAPACITY_PER_LANE, header_text):
        data["capacity_per_lane"] = data["capacity"]
    ids, (tails, heads) = _number_nodes(table, node_count)
    unit = _find_time_unit(header_text)
    links = LinkTable.from_arrays(
        tuple(map(str, ids.tolist())),
        tails,
        heads,
        data,
        used={"free_flow_time"},
        endpoint_only=ids < metadata.get("first_thru_node", 1),
        units={"delay": unit or "time units"},
        graph_attributes={name: metadata[name] for name in metadata if name.endswith("_factor")},
    ).declare_one_way()
    links.notes.append(
        "delay is the free-flow time" + ("" if unit else ", whose unit the file does not give")
    )
    if zone_count := np.count_nonzero(ids < metadata.get("first_thru_node", 1)):
        links.notes.append(
            f"{zone_count:,} nodes are zones: a path may start or end there but not pass through"
        )
    links.remove_rows(np.isinf(data["delay"]), "link", "with an infinite free-flow time")
    if trips_file := _find_companion(file, "trips"):
        with files.name_file_in_errors(trips_file):
            demands = read_trips(files.read_text(trips_file), links.nodes)
        links.demands = demands if len(demands.origins) else None
        links.notes.append(f"demands are from {trips_file.name}")
    if node_file := _find_companion(file, "node"):
        with files.name_file_in_errors(node_file):
            links.node_table.data = _read_positions(files.read_text(node_file), ids)
        links.notes.append(f"positions are from {node_file.name}")
    return links


def read_trips(text: str, nodes: Sequence[Node]) -> Demands:
    """`Origin NODE`, then entries `NODE : TRIPS;`."""
    indices = {str(node): index for index, node in enumerate(nodes)}
    rows = []
    origin = ""
    for line_number, line in enumerate(text.splitlines(), 1):
        if line.strip().startswith(("<", "~")):
            continue
        try:
            if line.strip().lower().startswith("origin"):
                origin = str(int(line.split()[-1]))
                continue
            for entry in filter(str.strip, line.split(";")):
                destination, volume = entry.split(":")
                if float(volume):
                    rows.append((indices[origin], indices[str(int(destination))], float(volume)))
        except (ValueError, KeyError):
            raise ValueError(
                f"line {line_number} is not 'Origin NODE' or 'NODE : TRIPS;' "
                "for the network's nodes"
            ) from None
    demands = Demands(*np.array(rows).reshape(-1, 3).T)
    expected_total = _parse_metadata(text).get("total_od_flow", 0)
    if demands.volumes.sum() < 0.98 * expected_total:
        raise ValueError(
            f"the header announces {expected_total:g} trips, "
            f"but the file ends after {demands.volumes.sum():g}"
        )
    return demands


def _parse_metadata(text: str) -> dict[str, float]:
    pattern = r"<([A-Za-z ]+)>\s*(\d+\.?\d*(?:[eE][+-]?\d+)?|\.\d+)"
    entries = re.findall(pattern, text[:_MAX_HEADER_LENGTH])
    return {normalise_heading(name): float(value) for name, value in entries}


def _number_nodes(table: Table, node_count: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The ids, which most files count from 1 but some do not, and the links' ends as indices."""
    ends = np.array([read_node_indices(table, name, 2**53, first=0) for name in _END_NAMES])
    ids = np.unique(ends)
    if len(ids) > node_count:
        raise ValueError(
            f"the header announces {node_count:,} nodes, but the links join {len(ids):,}"
        )
    if 1 <= ids[0] <= ids[-1] <= node_count:
        ids = np.arange(1, node_count + 1)
    return ids, ids.searchsorted(ends)


def _find_companion(file: Path, kind: str) -> Path | None:
    prefix = files.get_stem(file).lower().removesuffix("_net")
    matches = [
        other
        for other in file.parent.iterdir()
        if files.get_stem(other).lower() in (f"{prefix}_{kind}", f"{prefix}_{kind}s")
        and files.get_suffix(other) in (".tntp", ".txt", files.get_suffix(file))
    ]
    return min(matches, default=None)


def _find_headings(header_text: str) -> list[str]:
    """The columns' names from the comment that lists them, or else the usual ones."""
    for line in reversed(re.findall(r"(?m)^[ \t]*~(.*)", header_text)):
        line = re.sub(r"\(.*?\)|;", " ", line)
        for name, pattern in _SPELLINGS.items():
            line = re.sub(rf"\b({pattern})\b", name, line)
        headings = line.split("\t" if "\t" in line.strip() else None)
        names = list(filter(None, map(normalise_heading, headings)))
        if set(_END_NAMES) <= set(names) and len(names) >= 5:
            return names
    return _DEFAULT_HEADER


def _find_time_unit(header_text: str) -> str:
    """The unit after the heading of the free-flow time, or after that in the original header."""
    match = re.search(rf"(?:{_SPELLINGS['free_flow_time']}) *\((?P<unit>\w+)\)", header_text)
    return DURATION.parse_unit(match["unit"]) if match else ""


def _parse_table(text: str, names: list[str], row_pattern: str, min_width: int) -> Table:
    lines = split_lines(text.replace(";", " ")).to_pylist()
    rows = np.array([index for index, line in enumerate(lines) if re.match(row_pattern, line)], int)
    width = max([min_width, *(len(lines[row].split()) for row in rows[:100])])
    for row in rows:
        if len(lines[row].split()) < width:  # between tabs, a cell may be empty
            lines[row] = re.sub(r"(?<=\t) *(?=\t)", "nan", lines[row].strip())
    extra_names = [f"column_{index + 1}" for index in range(len(names), width)]
    return parse_rows(split_lines("\n".join(lines)), rows, " ", [*names, *extra_names][:width])


def _read_positions(text: str, ids: NDArray[np.int64]) -> dict[str, NDArray[np.float64]]:
    table = _parse_table(text, ["node", "x", "y"], r"\s*\d", min_width=3)
    rows_by_id = {node: row for row, node in enumerate(table.read_numbers("node").tolist())}
    rows = [rows_by_id.get(node, -1) for node in ids.tolist()]
    return {axis: np.append(table.read_numbers(axis), np.nan)[rows] for axis in "xy"}
