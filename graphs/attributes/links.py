"""A network under construction: a row for each link and node, and what nodes' attributes change."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphs.attributes import roles
from graphs.attributes.columns import Columns, format_cells
from graphs.attributes.flags import find_inactive_rows, read_flags
from graphs.attributes.options import Reading
from graphs.attributes.units import Quantity, normalise_heading
from graphs.demands import Demands
from graphs.multigraph import Graph, Multigraph, Node, format_link
from graphs.validation import format_quantity


@dataclass(kw_only=True)
class ArrayColumns(Columns):
    """Columns as numpy arrays: floats, with NaN where absent, or text."""

    def encode_column(self, name: str) -> tuple[list[Any], NDArray[np.int64]]:
        values = self.data[name]
        if values.dtype == float:
            distinct, codes = np.unique(values, return_inverse=True)
            return distinct.tolist(), codes
        indices = {cell: index for index, cell in enumerate(dict.fromkeys(values))}
        return list(indices), np.fromiter(map(indices.__getitem__, values), np.int64, len(values))

    def get_cell(self, name: str, row: int) -> str:
        return format_cells([self.data[name][row]])[0]

    def is_numeric(self, name: str) -> bool:
        return bool(self.data[name].dtype == float)

    def scale_column(self, name: str, quantity: Quantity, symbols: NDArray[np.str_]) -> None:
        values = self.get_numbers(name)
        self.reject_rows(name, (symbols == "") & (values > 0), "has no unit, unlike others")
        distinct, codes = np.unique(symbols, return_inverse=True)
        self.data[name] = values * np.array([quantity.get_size(unit) for unit in distinct])[codes]

    def get_numbers(self, name: str) -> NDArray[np.float64]:
        """A column that must hold numbers."""
        if not self.is_numeric(name):
            cells, codes = self.encode_column(name)
            is_text = [not cell.replace(".", "", 1).isdigit() and cell != "" for cell in cells]
            self.reject_rows(name, np.array(is_text)[codes], "is not a number")
            return np.array([float(cell or "nan") for cell in cells])[codes]
        return self.data[name]

    @property
    def numeric_names(self) -> list[str]:
        return [name for name in self.names if self.is_numeric(name)]


@dataclass(kw_only=True)
class NodeTable(ArrayColumns):
    nodes: tuple[Node, ...]

    @classmethod
    def from_nodes(cls, nodes: Sequence[Node], data: Any = ()) -> NodeTable:
        return cls(nodes=tuple(nodes), data=dict(data), lines=np.arange(len(nodes)))

    def locate_row(self, row: int | np.integer[Any]) -> str:
        return f"node {self.nodes[self.lines[row]]}"


@dataclass(kw_only=True)
class LinkTable(ArrayColumns):
    """What a parser found. The pipeline's stages modify it, and `create_network` freezes it."""

    node_table: NodeTable
    tails: NDArray[np.int64]
    heads: NDArray[np.int64]
    row_label: str = ""
    """Empty if errors should name a link by its ends."""
    is_table: bool = False
    """Whether it is a table's, where a column of numbers under any heading may be a measure."""
    keys: NDArray[np.object_] | None = None
    is_two_way: NDArray[np.bool_] | None = None
    """For each row, if the format declares its direction."""
    is_oriented: bool = True
    """Whether each row's ends are in the order in which they were written."""
    link_ids: NDArray[np.int64] | None = None
    """Once each row is an edge: equal for the two edges of a two-way link."""
    end_names: tuple[str, ...] = ()
    """The headings of the two columns of node names."""
    graph_attributes: dict[str, Any] = field(default_factory=dict)
    """Those that no stage has used yet."""
    candidates: list[str] = field(default_factory=list)
    """Columns of numbers that may be the delay or the capacity under an unknown heading."""
    units: dict[str, str] = field(default_factory=dict)
    metric: str | None = None
    endpoint_only: NDArray[np.bool_] | None = None
    demands: Demands | None = None
    name: str = "network"
    format: str = "arrays"

    @classmethod
    def from_arrays(
        cls, nodes: Sequence[Node], tails: Any, heads: Any, data: Any = (), **fields: Any
    ) -> LinkTable:
        fields.setdefault("lines", np.arange(len(tails)))
        fields.setdefault("node_table", NodeTable.from_nodes(nodes))
        return cls(tails=tails, heads=heads, data=dict(data), **fields)

    @classmethod
    def from_network(cls, network: Multigraph) -> LinkTable:
        """A row for each edge of a finished network."""
        link_ids = None
        if network.twins is not None:
            edges = np.arange(network.n_edges)
            link_ids = np.where(network.twins < 0, edges, np.minimum(edges, network.twins))
        return cls.from_arrays(
            network.nodes,
            network.tails,
            network.heads,
            network.edge_data,
            node_table=NodeTable.from_nodes(network.nodes, network.node_data),
            keys=pack_keys(network.given_keys),
            link_ids=link_ids,
            notes=list(network.notes),
            candidates=list(network.unread),
            units=dict(network.units),
            metric=network.metric,
            endpoint_only=network.endpoint_only,
            demands=network.demands,
            name=network.name,
            format=network.format,
        )

    @property
    def nodes(self) -> tuple[Node, ...]:
        return self.node_table.nodes

    def declare_one_way(self) -> LinkTable:
        self.is_two_way = np.zeros(len(self), bool)
        return self

    def select_rows(self, rows: NDArray[np.int64]) -> None:
        super().select_rows(rows)
        for name in ("tails", "heads", "keys", "is_two_way", "link_ids"):
            if getattr(self, name) is not None:
                setattr(self, name, getattr(self, name)[rows])

    def rename_column(self, name: str, new_name: str) -> None:
        super().rename_column(name, new_name)
        self.candidates = [new_name if other == name else other for other in self.candidates]

    def label_row(self, row: int | np.integer[Any]) -> str:
        return format_link((self.nodes[self.tails[row]], self.nodes[self.heads[row]]))

    def locate_row(self, row: int | np.integer[Any]) -> str:
        return super().locate_row(row) if self.row_label else f"link {self.label_row(row)}"

    def remove_rows(self, is_removed: NDArray[np.bool_], noun: str, reason: str) -> None:
        if is_removed.any():
            self.notes.append(
                f"{format_quantity(self.count_links(is_removed), noun)} {reason} left out"
            )
            self.select_rows(np.flatnonzero(~is_removed))

    def count_links(self, is_counted: NDArray[np.bool_]) -> int:
        if self.link_ids is None:
            return int(is_counted.sum())
        return int(np.count_nonzero(np.bincount(self.link_ids[is_counted])))

    def create_network(self, cls: type[Graph]) -> Graph:
        return cls(
            self.nodes,
            self.tails,
            self.heads,
            {name: self.data[name] for name in self.names},
            {name: self.node_table.data[name] for name in self.node_table.names},
            twins=None if self.link_ids is None else pair_equal_ids(self.link_ids),
            given_keys=None if self.keys is None else tuple(self.keys),
            endpoint_only=self.endpoint_only,
            demands=self.demands,
            name=self.name,
            format=self.format,
            units=self.units,
            notes=(*self.notes, *self.node_table.notes),
            unread=tuple(self.candidates),
            metric=self.metric,
        )


def pair_equal_ids(link_ids: NDArray[Any]) -> NDArray[np.int64]:
    """For each edge the other one with its id, or -1."""
    order = np.argsort(link_ids, kind="stable")
    firsts = np.flatnonzero(link_ids[order][1:] == link_ids[order][:-1])
    twins = np.full(len(link_ids), -1)
    twins[order[firsts]] = order[firsts + 1]
    twins[order[firsts + 1]] = order[firsts]
    return twins


def pack_keys(keys: Sequence[Hashable] | None) -> NDArray[np.object_] | None:
    return None if keys is None else np.fromiter(keys, object, len(keys))


def select_keys(
    tails: NDArray[np.int64], heads: NDArray[np.int64], keys: Sequence[Hashable]
) -> tuple[Hashable, ...] | None:
    """`keys`, if every link has one and they tell all parallel links apart."""
    if any(key is None or key == "" for key in keys):
        return None
    links = set(zip(tails.tolist(), heads.tolist(), keys, strict=True))
    return tuple(keys) if len(links) == len(keys) else None


EARTH_RADIUS_KM = 6371.0
POSITION_ROLES = {
    "lon": roles.LONGITUDE,
    "lat": roles.LATITUDE,
    "x": roles.X_COORDINATE,
    "y": roles.Y_COORDINATE,
}


def apply_node_attributes(links: LinkTable, reading: Reading) -> NDArray[np.bool_]:
    """Return flags for the nodes that are out of service, or that the option `where` excludes."""
    nodes = links.node_table
    nodes.apply_ignored(reading)
    _move_end_columns(links)
    _name_positions(nodes, str(links.graph_attributes.pop("crs", "")))
    for name in roles.OVERLOAD.find_all(nodes.names):
        is_overloaded = read_flags(nodes, name)
        if links.endpoint_only is not None:
            is_overloaded |= links.endpoint_only
        links.endpoint_only = is_overloaded
        if name == "endpoint_only":
            del nodes.data[name]
        elif is_overloaded.any():
            count = format_quantity(is_overloaded.sum(), "node")
            links.notes.append(f"{count} with {name} set: no path passes through them")
    is_excluded = np.zeros(len(nodes), bool)
    for name, condition in nodes.list_conditions(reading):
        is_kept = nodes.evaluate_condition(name, condition)
        if is_kept.any() or condition not in links.filtered.values():  # else it is for the links
            nodes.filtered[name] = condition
            is_excluded |= ~is_kept
    return is_excluded | find_inactive_rows(nodes)[0]


def compute_great_circle_km(
    node_data: Mapping[str, NDArray[np.float64]], tails: NDArray[np.int64], heads: NDArray[np.int64]
) -> NDArray[np.float64]:
    longitudes = np.radians(node_data["lon"])
    latitudes = np.radians(node_data["lat"])
    north_south = np.sin((latitudes[heads] - latitudes[tails]) / 2) ** 2
    east_west = np.sin((longitudes[heads] - longitudes[tails]) / 2) ** 2
    haversine = north_south + np.cos(latitudes[tails]) * np.cos(latitudes[heads]) * east_west
    return 2 * EARTH_RADIUS_KM * np.arcsin(np.sqrt(np.minimum(haversine, 1)))


def _move_end_columns(links: LinkTable) -> None:
    """Make node attributes of columns such as source_lat and target_lat."""
    for stem, (tail_name, head_name) in roles.find_direction_pairs(links.names).items():
        if roles.OVERLOAD.matches_heading(stem):
            values = np.r_[read_flags(links, tail_name), read_flags(links, head_name)]
        elif roles.LONGITUDE.matches_heading(stem) or roles.LATITUDE.matches_heading(stem):
            values = np.r_[links.get_numbers(tail_name), links.get_numbers(head_name)]
        else:
            continue
        node_values = np.full(len(links.nodes), np.nan)
        np.fmax.at(node_values, np.r_[links.tails, links.heads], values)
        links.node_table.data.setdefault(stem, node_values)
        links.used |= {tail_name, head_name}
    for name in links.unresolved_names:
        marker = roles.split_direction(name)
        if roles.OVERLOAD.matches_heading(name if marker is None else marker.stem):
            links.reject_rows(
                name,
                read_flags(links, name),
                "is set, but does not say for which end; use the columns source_overload and "
                f"target_overload or a table of nodes, or give --ignore {normalise_heading(name)}",
            )


def _name_positions(nodes: NodeTable, crs: str) -> None:
    """Rename the coordinates to lon and lat, or to x and y."""
    for axis, role in POSITION_ROLES.items():
        name = axis if axis in nodes.data else role.find_heading(nodes.names)
        if name is None:
            continue
        if axis in ("lon", "lat") and not nodes.is_numeric(name):
            raise ValueError(f"the node attribute {name!r} holds text, not degrees")
        nodes.rename_column(name, axis)
    is_geographic = "4326" in crs or normalise_heading(crs) in ("wgs84", "wgs_84")
    if is_geographic and {"x", "y"} <= nodes.data.keys() and "lon" not in nodes.data:
        nodes.rename_column("x", "lon")
        nodes.rename_column("y", "lat")
