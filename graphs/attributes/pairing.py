"""Canonical orders of nodes and edges, and the pairing of each edge with its reverse."""

from collections.abc import Hashable, Sequence
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphs.attributes.units import split_words
from graphs.multigraph import Multigraph

PRIMARY_ATTRIBUTES = ("capacity", "delay")
"""Parallel edges are sorted by these first, and then by the other attributes."""


def rank_names(names: Sequence[Hashable]) -> NDArray[np.int64]:
    """Each name's rank among the distinct `names`: numbers by value, then the rest as text."""
    distinct = sorted(dict.fromkeys(names), key=_make_sort_key)
    ranks = {name: rank for rank, name in enumerate(distinct)}
    return np.fromiter(map(ranks.__getitem__, names), np.int64, len(names))


def rank_values(values: NDArray[Any]) -> NDArray[np.int64]:
    """Each value's rank among an attribute's distinct `values`. All NaNs share one rank."""
    if values.dtype == float:
        return np.unique(values, return_inverse=True)[1]
    return rank_names(values.tolist())


def sort_attribute_names(network: Multigraph) -> list[str]:
    """The edge attributes by precedence: `PRIMARY_ATTRIBUTES`, other numbers, then text."""
    data = network.edge_data
    primary = [name for name in PRIMARY_ATTRIBUTES if name in data]
    others = sorted(data.keys() - primary, key=lambda name: (data[name].dtype != float, name))
    return primary + others


def rank_edges(network: Multigraph) -> NDArray[np.int64]:
    """Each edge's rank by its tail's name, its head's name, its given key and its attributes.

    Only edges that are equal in all of these are ranked by index.
    """
    node_ranks = rank_names(network.nodes)
    pairs = node_ranks[network.tails] * network.n_nodes + node_ranks[network.heads]
    _, pair_indices, pair_sizes = np.unique(pairs, return_inverse=True, return_counts=True)
    parallel = np.flatnonzero(pair_sizes[pair_indices] > 1)
    columns = [pairs[parallel]]
    if network.given_keys is not None:
        columns.append(rank_names([network.given_keys[edge] for edge in parallel.tolist()]))
    for name in sort_attribute_names(network):
        columns.append(rank_values(network.edge_data[name][parallel]))
    if network.twins is not None:
        columns.append(np.where(network.twins[parallel] < 0, 1, 0))
    parallel_ranks = np.zeros(network.n_edges, np.int64)
    parallel_ranks[parallel[np.lexsort(columns[::-1])]] = np.arange(len(parallel))
    ranks = np.empty(network.n_edges, np.int64)
    ranks[np.lexsort((parallel_ranks, pairs))] = np.arange(network.n_edges)
    return ranks


def _make_sort_key(name: Any) -> tuple[bool, Any]:
    if isinstance(name, str):  # the common case, and quicker to test than `Real`
        return True, name
    if isinstance(name, Real):
        return False, name
    return True, str(name)


Integers = NDArray[np.int64]

IDENTIFIER_WORDS = ("circuit", "cid", "id", "uuid", "osmid", "name", "label")
"""By precedence, the words that mark an attribute as a link's identifier."""
QUALIFIER_WORDS = {"link", "edge", "cable", "fibre", "fiber", "span", "no", "number", "ref"}
"""The other words that its name may have. `source_port_id` identifies an end, not the link."""


def find_reverse_edges(network: Multigraph) -> Integers:
    """For each edge the opposite direction of its link, or -1.

    An edge with a twin keeps it. The others are paired by key, by an identifier attribute, by equal
    attributes, by equal capacity, and last in the sorted order of their attributes. Where one
    direction has more edges than the other, the surplus stays unpaired.
    """
    reverse = np.full(network.n_edges, -1) if network.twins is None else network.twins.copy()
    edges = np.flatnonzero((reverse < 0) & (network.tails != network.heads))
    _pair_groups(network, edges, reverse, unique_only=True)
    edges = _select_pairable(network, edges[reverse[edges] < 0])
    if len(edges):
        _pair_parallel_edges(network, edges, reverse)
    return reverse


def _pair_parallel_edges(network: Multigraph, edges: Integers, reverse: Integers) -> None:
    data = network.edge_data
    ranks = {name: rank_values(data[name][edges]) for name in sort_attribute_names(network)}
    identifier_names = _find_identifier_names(network)
    identifiers = [ranks[name] for name in identifier_names]
    if network.given_keys is not None:
        keys = [str(network.given_keys[edge]) for edge in edges.tolist()]
        identifiers.insert(0, rank_names(keys))
        _pair_groups(network, edges, reverse, identifiers[:1], unique_only=True)
    for name in identifier_names:
        values = data[name][edges]
        is_present = ~np.isnan(values) if values.dtype == float else values != ""
        columns = [ranks[name][is_present]]
        _pair_groups(network, edges[is_present], reverse, columns, unique_only=True)

    attribute_names = [name for name in ranks if name not in identifier_names]
    attributes = [ranks[name] for name in attribute_names]
    numeric = [ranks[name] for name in attribute_names if data[name].dtype == float]
    capacity = [ranks[name] for name in attribute_names if name == "capacity"]
    order = np.lexsort([edges, *reversed(attributes + identifiers)])
    for columns in (attributes, numeric, capacity, []):
        _pair_groups(network, edges[order], reverse, [column[order] for column in columns])


def _find_identifier_names(network: Multigraph) -> list[str]:
    precedence = {}
    for name in network.edge_data:
        name_words = split_words(name) - QUALIFIER_WORDS
        if name_words and name_words.issubset(IDENTIFIER_WORDS):
            precedence[name] = min(map(IDENTIFIER_WORDS.index, name_words))
    return sorted(precedence, key=lambda name: (precedence[name], name))


def _select_pairable(network: Multigraph, edges: Integers) -> Integers:
    """Those of `edges` for which another of them runs in the opposite direction."""
    tails = network.tails[edges]
    heads = network.heads[edges]
    return edges[np.isin(tails * network.n_nodes + heads, heads * network.n_nodes + tails)]


def _pair_groups(
    network: Multigraph,
    edges: Integers,
    reverse: Integers,
    columns: Sequence[Integers] = (),
    unique_only: bool = False,
) -> None:
    """Group the unpaired `edges` by their two nodes and `columns`, and write pairs to `reverse`.

    In a group, the i-th edge in one direction gets the i-th in the other, in the order of `edges`.
    With `unique_only`, a group is paired only if it has exactly one edge in each direction.
    """
    is_unpaired = reverse[edges] < 0
    edges = edges[is_unpaired]
    if not len(edges):
        return
    tails = network.tails[edges]
    heads = network.heads[edges]
    node_pairs = np.minimum(tails, heads) * network.n_nodes + np.maximum(tails, heads)
    group_keys = np.array([node_pairs, *(column[is_unpaired] for column in columns)])
    is_forward = tails < heads
    order = np.lexsort([~is_forward, *group_keys[::-1]])
    starts = np.flatnonzero(np.diff(group_keys[:, order], prepend=-1).any(axis=0))
    sizes = np.diff(starts, append=len(edges))
    forward_counts = np.add.reduceat(is_forward[order].astype(np.int64), starts)
    pair_counts = np.minimum(forward_counts, sizes - forward_counts)
    if unique_only:
        pair_counts[sizes != 2] = 0
    offsets = np.arange(pair_counts.sum()) - np.repeat(
        pair_counts.cumsum() - pair_counts, pair_counts
    )
    forward = edges[order[np.repeat(starts, pair_counts) + offsets]]
    backward = edges[order[np.repeat(starts + forward_counts, pair_counts) + offsets]]
    reverse[forward] = backward
    reverse[backward] = forward
