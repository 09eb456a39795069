"""The network: a multigraph whose links have delays, weights, capacities and shared risks."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from graphs.arrays import freeze_array, get_edge_labels
from graphs.attributes.flags import parse_risk_groups
from graphs.attributes.links import LinkTable
from graphs.attributes.measures import find_max_metric_edges
from graphs.attributes.options import GRAPH_OPTIONS, Reading
from graphs.attributes.pairing import find_reverse_edges
from graphs.attributes.pipeline import build_network
from graphs.attributes.records import Records, convert_amounts, to_networkx
from graphs.attributes.roles import IGP_WEIGHTS, RISK_GROUPS
from graphs.attributes.units import DURATION
from graphs.demands import Demands
from graphs.multigraph import Edge, Link, Multigraph, Node, freeze_attribute
from graphs.validation import format_list, make_unknown_name_error

if TYPE_CHECKING:
    import networkx as nx

__all__ = ["Demands", "Edge", "Link", "Network", "Node"]

FIRST_SAMPLE = "first_sample"
"""The attribute in which a trace with no declared delays records each edge's first measurement."""


class Network(Multigraph):
    """An immutable directed multigraph. Edge i runs from `nodes[tails[i]]` to `nodes[heads[i]]`.

    Build one with `graphs.load`, `Network.from_edges` or `Network.from_networkx`.

    >>> net = Network.from_edges(["a", "a", "b"], ["b", "c", "c"], delay=[1, 5, 2])
    >>> net.nodes, net.edge_index(("a", "c")), net.link(2)
    (('a', 'b', 'c'), 1, ('b', 'c'))
    """

    @classmethod
    def from_edges(
        cls,
        tails: Iterable[Node],
        heads: Iterable[Node],
        *,
        directed: bool = True,
        **edge_data: ArrayLike,
    ) -> Network:
        """Edge i runs from the node named `tails[i]` to the one named `heads[i]`.

        With `directed=False`, position i is a two-way link: edges 2i and 2i + 1. The keywords are
        read as a table's columns are, so `latency_us` is the delay and `ospf_cost` the metric.
        """
        nodes, tail_indices, head_indices = _number_nodes(tails, heads)
        row_count = len(tail_indices)
        columns = {
            name: freeze_attribute(name, data, row_count) for name, data in edge_data.items()
        }
        links = LinkTable.from_arrays(
            nodes,
            tail_indices,
            head_indices,
            convert_amounts(columns),
            is_two_way=np.full(row_count, not directed),
        )
        return build_network(cls, links, Reading(), estimates_delay=False)

    @classmethod
    def from_networkx(cls, graph: nx.Graph, delay: str | None = None, **options: Any) -> Network:
        """Convert any networkx graph as if read from a file, with `graphs.Reading`'s `options`."""
        import networkx as nx

        if not isinstance(graph, nx.Graph):
            raise ValueError(f"expected a networkx graph, not {type(graph).__name__}")
        reading = Reading.from_options({"delay": delay, **options})
        links = Records.from_networkx(graph).create_link_table(use_labels=False)
        links.format = "networkx"
        with reading.column_log.check_matches():
            reading.reject_other_options(GRAPH_OPTIONS, "a networkx graph")
            return build_network(cls, links, reading)

    def to_networkx(self) -> nx.Graph:
        """Return a graph of the most specific networkx class that can represent this network."""
        return to_networkx(self)

    @property
    def delay(self) -> NDArray[np.float64]:
        """Each edge's delay, or 1 per hop if the network has no delays."""
        return self.weights("delay" if "delay" in self.edge_data else "hops")

    @property
    def delay_unit(self) -> str:
        return self.units.get("delay", "ms") if "delay" in self.edge_data else "hops"

    def get_delay_factor(self, unit: str) -> float:
        """Return the factor that converts `delay` to `unit`, or 1 if either unit is unknown."""
        are_units_known = unit in DURATION.units and self.delay_unit in DURATION.units
        return (
            DURATION.get_size(self.delay_unit) / DURATION.get_size(unit) if are_units_known else 1.0
        )

    @property
    def default_metric(self) -> str:
        """The attribute that static routing minimises: the IGP weight, else delay, else hops."""
        for name in (*([self.metric] if self.metric else IGP_WEIGHTS), "delay"):
            data = self.edge_data.get(name)
            if data is not None and data.dtype == float and (data >= 0).all():
                return name
        return "hops"

    def weights(self, weights: str | ArrayLike) -> NDArray[np.float64]:
        """Return a new array of edge weights, from an array, an attribute's name or "hops".

        A mapping or a Series is matched to the edges by its labels.
        """
        description = "weights"
        if isinstance(weights, str):
            if weights not in (*self.edge_data, "hops"):
                raise make_unknown_name_error("edge attribute", weights, [*self.edge_data, "hops"])
            description = f"edge attribute {weights!r}"
            weights = self.edge_data.get(weights, np.ones(self.n_edges))
        elif (labels := get_edge_labels(weights)) is not None:
            labelled_values = list(weights.values()) if isinstance(weights, Mapping) else weights
            weights = np.full(self.n_edges, np.nan)
            weights[self.get_distinct_edges(labels)] = freeze_array(
                description, labelled_values, len(labels), float
            )
        values = freeze_array(description, weights, self.n_edges, float).copy()
        if np.isnan(values).any():
            raise ValueError(
                f"{description}: no value for link {self.label(np.isnan(values).argmax())}"
            )
        return values

    @cached_property
    def drained(self) -> NDArray[np.bool_]:
        """A mask of the edges whose default metric is IS-IS's maximum, 16777215."""
        metric = self.default_metric
        flags = find_max_metric_edges(self.weights(metric), metric)
        return freeze_array("drained", flags, self.n_edges, bool)

    def compute_routing_weights(self, metric: str | ArrayLike | None = None) -> NDArray[np.float64]:
        """Return the weights of static routing on `metric`, which defaults to `default_metric`.

        They are infinite on the `drained` edges, and wherever `metric` itself is IS-IS's maximum.
        """
        if metric is None:
            metric = self.default_metric
        weights = self.weights(metric)
        if (weights < 0).any():
            raise ValueError(f"the metric is negative on link {self.label((weights < 0).argmax())}")
        attribute = metric if isinstance(metric, str) else None
        weights[self.drained | find_max_metric_edges(weights, attribute)] = np.inf
        return weights

    def compute_tie_breakers(self) -> NDArray[np.float64]:
        """Return edge offsets that make a single static path prefer low first-measured delays.

        They sum to less than one hop on any path, and are 0 unless the default metric is hops.
        """
        samples = self.edge_data.get(FIRST_SAMPLE)
        if samples is None or samples.dtype != float or self.default_metric != "hops":
            return np.zeros(self.n_edges)
        is_known = (samples >= 0) & (samples < np.inf)
        largest = 2 * samples[is_known].max(initial=0) or 1.0
        return np.where(is_known, samples / largest, 1.0) / self.n_nodes

    def check_capacity_was_read(self) -> None:
        """Raise `ValueError` if there are no capacities but an `unread` column may hold them.

        Call this before generating synthetic capacities.
        """
        capacity = self.edge_data.get("capacity")
        if self.unread and (capacity is None or capacity.dtype != float):
            raise ValueError(
                f"{self.name} has no capacities, but has numbers under {format_list(self.unread)}; "
                "name the column of capacities with --capacity, or have them invented with "
                "--capacity none (capacity= in Python)"
            )

    def fill_capacities(self) -> NDArray[np.float64] | None:
        """Return each edge's capacity, with the median for missing ones; None if all are missing.

        A 0 among other capacities is an error, except on a road whose delay ignores its load.
        """
        capacity = self.edge_data.get("capacity")
        if capacity is None or capacity.dtype != float or not (capacity > 0).any():
            return None
        is_invalid = capacity <= 0
        if "b" in self.edge_data and "power" in self.edge_data:
            is_invalid &= (self.edge_data["b"] != 0) & (self.delay != 0)
        if is_invalid.any():
            edge = is_invalid.argmax()
            raise ValueError(
                f"link {self.label(edge)} has a capacity of {capacity[edge]:g}; leave such links "
                "out with --zeros down, or give them the median with --zeros unmeasured "
                "(zeros= in Python)"
            )
        return np.where(capacity > 0, capacity, np.median(capacity[capacity > 0]))

    @cached_property
    def reverse_edges(self) -> NDArray[np.int64]:
        """For each edge its twin, or else the matching edge in the opposite direction, or -1."""
        return freeze_array("reverse_edges", find_reverse_edges(self), self.n_edges, np.int64)

    def get_both_directions(self, edge: int) -> NDArray[np.int64]:
        """Return `edge` and its reverse edge, if it has one, in ascending order."""
        reverse = self.reverse_edges[edge]
        return np.array([edge] if reverse < 0 else sorted([edge, reverse]), np.int64)

    def list_physical_links(self) -> list[NDArray[np.int64]]:
        """Return the groups of edges that fail together: each edge with its reverse edge."""
        reverse = self.reverse_edges
        first_edges = np.flatnonzero((reverse < 0) | (reverse > np.arange(self.n_edges)))
        links = list(np.column_stack([first_edges, reverse[first_edges]]))
        for index in np.flatnonzero(reverse[first_edges] < 0).tolist():
            links[index] = links[index][:1]
        return links

    def risk_groups(self) -> dict[str, NDArray[np.int64]]:
        """Return the edges, in both directions, of each shared-risk group in attribute `srlg`."""
        members: dict[str, set[int]] = {}
        for attribute in filter(RISK_GROUPS.matches_heading, self.edge_data):
            for edge, groups in enumerate(parse_risk_groups(self.edge_data[attribute].tolist())):
                for group in groups:
                    members.setdefault(group, set()).update(self.get_both_directions(edge).tolist())
        return {group: np.array(sorted(edges), np.int64) for group, edges in members.items()}


def require_network(network: object) -> None:
    if not isinstance(network, Network):
        raise ValueError(f"expected a Network, not {type(network).__name__}; use graphs.load")


def _number_nodes(tails: Any, heads: Any) -> tuple[tuple[Node, ...], NDArray[Any], NDArray[Any]]:
    """Return the node names, and `tails` and `heads` as indices into them.

    The names are sorted if all are integers, and otherwise in order of first appearance.
    """
    are_integers = all(isinstance(e, np.ndarray) and e.dtype.kind == "i" for e in (tails, heads))
    if not are_integers:
        tails, heads = (e.tolist() if hasattr(e, "tolist") else list(e) for e in (tails, heads))
    if len(tails) != len(heads):
        raise ValueError(f"there are {len(tails)} tails but {len(heads)} heads")
    if are_integers:
        distinct, end_indices = _rank_integers(np.concatenate([tails, heads]))
        return tuple(distinct.tolist()), end_indices[: len(tails)], end_indices[len(tails) :]
    ends: list[Node] = [None] * (2 * len(tails))
    ends[::2] = tails
    ends[1::2] = heads
    names: list[Any] = list(dict.fromkeys(ends))
    names = [name.item() if isinstance(name, np.generic) else name for name in names]
    if any(name is None or name != name for name in names):
        raise ValueError("an edge has no name for one of its ends")
    if all(isinstance(name, int) for name in names):
        names.sort()
    indices = {name: index for index, name in enumerate(names)}
    end_indices = np.fromiter(map(indices.__getitem__, ends), np.int64, len(ends))
    return tuple(names), end_indices[::2], end_indices[1::2]


def _rank_integers(values: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the sorted distinct `values`, and each value's index among them."""
    if not len(values) or values.min() < 0 or values.max() > 4 * len(values):
        return np.unique(values, return_inverse=True)
    is_present = np.bincount(values) > 0  # ten times faster than sorting
    return np.flatnonzero(is_present), (np.cumsum(is_present) - 1)[values]
