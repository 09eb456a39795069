"""A network as lists of records, the shape that networkx, JSON, GraphML and GML all share."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from graphs.attributes import roles
from graphs.attributes.links import LinkTable, NodeTable, pack_keys, select_keys
from graphs.demands import Demands
from graphs.multigraph import Multigraph, Node

if TYPE_CHECKING:
    import networkx as nx

Attributes = dict[str, Any]

UNITS_KEY = "ftpl_units"
"""The graph attribute in which a networkx copy keeps its units, if delay is not in ms."""
_CONTAINER_NAMES = ("properties", "attributes", "attrs", "data", "metadata", "meta", "params")
"""The entries of a nested object with such a name are attributes in their own right."""
_DRAWING_NAMES = ("graphics", "LabelGraphics", "edgeAnchor", "style", "viz", "stats")


@dataclass
class Records:
    nodes: list[tuple[Hashable, Attributes]] = field(default_factory=list)
    """An id and attributes."""
    links: list[tuple[Hashable, Hashable, Attributes]] = field(default_factory=list)
    """Two ids and attributes, among which `key` tells parallel links apart."""
    is_two_way: list[bool] | None = None
    """For each link, if the source declares its direction."""
    graph: Attributes = field(default_factory=dict)
    is_oriented: bool = True

    @classmethod
    def from_networkx(cls, graph: nx.Graph) -> Records:
        if graph.is_multigraph():
            links = [
                (tail, head, {**data, "key": key})
                for tail, head, key, data in graph.edges(keys=True, data=True)
            ]
        else:
            links = [(tail, head, dict(data)) for tail, head, data in graph.edges(data=True)]
        is_two_way = [not graph.is_directed()] * len(links)
        nodes = list(graph.nodes(data=True))
        return cls(nodes, links, is_two_way, dict(graph.graph), graph.is_directed())

    def create_link_table(
        self,
        use_labels: bool = True,
        is_node_text: Mapping[str, bool] | None = None,
        is_edge_text: Mapping[str, bool] | None = None,
    ) -> LinkTable:
        """`is_node_text` and `is_edge_text` give the attributes' types, if those are known."""
        nodes = dict(self.nodes)
        if len(nodes) < len(self.nodes):
            ((repeated, _),) = Counter(node for node, _ in self.nodes).most_common(1)
            raise ValueError(f"two nodes have the id {repeated!r}")
        indices = {node: index for index, node in enumerate(nodes)}
        try:
            tails = np.array([indices[link[0]] for link in self.links], np.int64)
            heads = np.array([indices[link[1]] for link in self.links], np.int64)
        except KeyError as error:
            raise ValueError(f"a link ends at {error.args[0]!r}, which is not a node") from None
        names = tuple(nodes)
        notes: list[str] = []
        label_name = _find_label_attribute(nodes) if use_labels else None
        if label_name is not None:
            names, notes = make_names_unique({n: data.get(label_name) for n, data in nodes.items()})
        node_rows = [_split_position(data) for data in nodes.values()]
        link_rows = [data for _, _, data in self.links]
        graph = dict(self.graph)
        demands = None
        if isinstance(graph.get("demands"), dict):
            demands = _parse_demands(graph.pop("demands"), indices)
        return LinkTable.from_arrays(
            names,
            tails,
            heads,
            _collect_columns(link_rows, {"key"}, is_edge_text),
            node_table=NodeTable.from_nodes(
                names, _collect_columns(node_rows, {label_name}, is_node_text)
            ),
            keys=pack_keys(select_keys(tails, heads, [row.get("key") for row in link_rows])),
            is_two_way=None if self.is_two_way is None else np.array(self.is_two_way, bool),
            is_oriented=self.is_oriented,
            demands=demands,
            units=dict(graph.pop(UNITS_KEY, {})),
            name=str(graph.pop("name", "") or "network"),
            graph_attributes=_flatten_attributes(graph),
            notes=notes,
        )


def to_networkx(network: Multigraph) -> nx.Graph:
    """A graph of the narrowest networkx class that holds `network`."""
    import networkx as nx

    pairs = network.tails * network.n_nodes + network.heads
    has_parallel_edges = len(np.unique(pairs)) < network.n_edges
    if network.symmetric:
        graph = nx.MultiGraph() if has_parallel_edges else nx.Graph()
        edges = network.links
    else:
        graph = nx.MultiDiGraph() if has_parallel_edges else nx.DiGraph()
        edges = np.arange(network.n_edges)
    names = network.nodes
    node_data = dict(network.node_data)
    if network.endpoint_only is not None:
        node_data["endpoint_only"] = network.endpoint_only
    graph.add_nodes_from(zip(names, list_rows(node_data, network.n_nodes), strict=True))
    rows = list_rows(network.edge_data, network.n_edges)
    for edge in edges.tolist():
        key = [network.keys[edge]] if has_parallel_edges else []
        ends = names[network.tails[edge]], names[network.heads[edge]]
        graph.add_edges_from([(*ends, *key, rows[edge])])
    graph.graph["name"] = network.name
    if network.units.get("delay", "ms") != "ms":
        graph.graph[UNITS_KEY] = dict(network.units)
    if network.demands is not None and network.demands.volumes.ndim == 1:
        matrix: dict[Node, dict[Node, float]] = graph.graph.setdefault("demands", {})
        parts = (array.tolist() for array in network.demands)
        for origin, destination, volume in zip(*parts, strict=True):
            volumes = matrix.setdefault(names[origin], {})
            volumes[names[destination]] = volumes.get(names[destination], 0) + volume
    return graph


def list_rows(columns: Mapping[str, NDArray[Any]], row_count: int) -> list[Attributes]:
    """A dict for each row, without the values that are absent."""
    rows: list[Attributes] = [{} for _ in range(row_count)]
    for name, values in columns.items():
        for row, value in zip(rows, values.tolist(), strict=True):
            if value == value and value != "":
                row[name] = value
    return rows


def make_hashable(value: Any) -> Hashable:
    """A JSON value as a name, with tuples for its lists."""
    if isinstance(value, dict):
        raise ValueError(f"an object cannot name a node or a link: {str(value)[:40]}")
    return tuple(map(make_hashable, value)) if isinstance(value, list) else value


def make_names_unique(labels: Mapping[Any, Any]) -> tuple[tuple[Hashable, ...], list[str]]:
    """A name for each id, from labels that may repeat or be absent, and a note if any repeat."""
    names = [
        str(node if label is None else label).strip() or str(node) for node, label in labels.items()
    ]
    counts = Counter(names)
    unique_names = tuple(
        name if counts[name] == 1 else f"{name}#{node}"
        for name, node in zip(names, labels, strict=True)
    )
    repeated_count = sum(count for count in counts.values() if count > 1)
    note = f"{repeated_count} nodes share a name with another, so each is called name#id"
    return unique_names, [note] if repeated_count else []


def convert_amounts(columns: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """Turn measures whose values all have a unit, such as 10Gbps, into numbers."""
    return dict(_convert_column(name, values) for name, values in columns.items())


def _convert_column(name: str, values: NDArray[Any]) -> tuple[str, NDArray[Any]]:
    if values.dtype == float:
        return name, values
    quantities = [role.quantity for role in roles.MEASURES if role.find_heading([name])]
    if roles.TRAVEL_TIME.matches_heading(name):
        quantities.append(roles.DELAY.quantity)
    if roles.SPEED.matches_heading(name) or roles.CAPACITY.is_mentioned(f"{name}_bps"):
        quantities.append(roles.CAPACITY.quantity)
    for quantity in filter(None, quantities):
        amounts = {text: quantity.parse_amount(text) for text in set(values) - {""}}
        if not amounts or not all(amounts.values()):
            continue
        unit = quantity.find_unit(name)
        numbers = {
            text: amount[0] * quantity.get_size(amount[1]) / quantity.get_size(unit)
            for text, amount in amounts.items()
            if amount
        }
        new_name = name if unit else quantity.set_unit(name)
        return new_name, np.array([numbers.get(text, np.nan) for text in values])
    return name, values


def _flatten_attributes(attributes: Attributes, prefix: str = "") -> Attributes:
    """Flat names for nested objects: {"delay": {"value": 5, "unit": "us"}} gives delay_unit."""
    flat = {}
    for key, value in attributes.items():
        name = prefix.rstrip("_") if prefix and key == "value" else f"{prefix}{key}"
        if not isinstance(value, dict):
            if not prefix or _has_role(name):  # or each key of a mapping would become a column
                flat[name] = value
        elif key not in _DRAWING_NAMES and prefix.count("_") < 10:
            inner = _flatten_attributes(value, prefix if key in _CONTAINER_NAMES else f"{name}_")
            flat = inner | flat
    return flat


def _has_role(name: str) -> bool:
    has_own_role = roles.is_link_measure(name) or roles.is_flag(name) or "default" in name
    return has_own_role or roles.UNIT.matches_heading(name) or roles.OVERLOAD.matches_heading(name)


def _collect_columns(
    rows: Sequence[Attributes], skipped: Collection[str | None], is_text: Mapping[str, bool] | None
) -> dict[str, NDArray[Any]]:
    if any(isinstance(value, dict) for row in rows for value in row.values()):
        rows = [_flatten_attributes(row) for row in rows]
    types = dict(is_text or {})
    for name in dict.fromkeys(name for row in rows for name in row):
        types.setdefault(name, roles.RISK_GROUPS.matches_heading(str(name)))
    columns = {
        str(name): _create_array([row.get(name) for row in rows], as_text)
        for name, as_text in types.items()
        if name not in skipped
    }
    return columns if is_text else convert_amounts(columns)


def _create_array(values: Sequence[Any], as_text: bool) -> NDArray[Any]:
    """Floats, with NaN for None, if every value is a number or spells one; else text."""
    if not as_text and not any(isinstance(value, list | tuple) for value in values):
        try:
            return np.array([None if value == "" else value for value in values], float)
        except (TypeError, ValueError, OverflowError):
            pass
    return np.array(["" if value is None else str(value) for value in values], object)


def _split_position(attributes: Attributes) -> Attributes:
    position = attributes.get("pos")
    if isinstance(position, list | tuple | np.ndarray) and len(position) == 2:
        others = {name: value for name, value in attributes.items() if name != "pos"}
        return {"x": position[0], "y": position[1], **others}
    return attributes


def _find_label_attribute(nodes: Mapping[Hashable, Attributes]) -> str | None:
    """The attribute that names the nodes, if their ids are serial numbers."""
    if not all(re.fullmatch(r"n?-?\d+", str(node)) for node in nodes):
        return None
    names = {name for attributes in nodes.values() for name in attributes}
    return next((name for name in ("label", "Label", "name", "Name") if name in names), None)


def _parse_demands(matrix: Any, indices: Mapping[Hashable, int]) -> Demands | None:
    """From `{origin: {destination: volume}}`, whose keys JSON may have turned into text."""
    by_text = {str(node): index for node, index in indices.items()}
    try:
        rows = [
            (by_text[str(origin)], by_text[str(destination)], volume)
            for origin, volumes in matrix.items()
            for destination, volume in volumes.items()
        ]
    except (KeyError, AttributeError) as error:
        raise ValueError(
            f"demands must map nodes to nodes to volumes, and {error} does not fit"
        ) from None
    return Demands.of(rows)
