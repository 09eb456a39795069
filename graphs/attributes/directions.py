"""Turning rows into directed edges, each with its own direction's values."""

import numpy as np
from numpy.typing import NDArray

from graphs.attributes import roles
from graphs.attributes.flags import BACKWARD, BOTH, FORWARD, read_directions
from graphs.attributes.links import LinkTable
from graphs.attributes.units import normalise_heading, split_words
from graphs.validation import format_quantity

DirectionPairs = dict[str, tuple[str, str]]

MAX_SWAPPED_SHARE = 0.2
"""If no more of the node pairs than this are listed both ways, those rows may be swapped."""


def expand_directions(links: LinkTable, directed: bool | None, is_street_map: bool = False) -> None:
    """Replace each two-way row with two edges, and each pair of directed columns with one."""
    pairs = _find_value_pairs(links)
    directions = _choose_directions(links, directed, is_street_map, bool(pairs))
    if roles.METRIC.find_heading(pairs):
        directions = _close_negative_costs(links, directions, pairs)
    is_doubled = directions == BOTH
    is_reversed = directions == BACKWARD
    if is_doubled.any():
        rows = np.repeat(np.arange(len(links)), 1 + is_doubled)
        links.select_rows(rows)
        links.link_ids = rows
        is_reversed = is_reversed[rows] | (np.diff(rows, prepend=-1) == 0)
    if is_reversed.any():
        tails = np.where(is_reversed, links.heads, links.tails)
        links.heads = np.where(is_reversed, links.tails, links.heads)
        links.tails = tails
    for stem, (forward_name, reverse_name) in pairs.items():
        _merge_pair(links, stem, forward_name, reverse_name, is_reversed)


def _find_value_pairs(links: LinkTable) -> DirectionPairs:
    """The columns such as cost and reverse_cost. One without its counterpart is an error."""
    pairs = {}
    for stem, names in roles.find_direction_pairs(links.names).items():
        marker = roles.split_direction(names[1])
        is_explicit = marker is not None and marker.marker_index <= 2
        is_numeric = links.is_numeric(names[0]) and links.is_numeric(names[1])
        if roles.is_link_measure(stem) or roles.is_flag(stem) or (is_explicit and is_numeric):
            pairs[stem] = names
    paired_names = {name for names in pairs.values() for name in names}
    for name in sorted(set(links.numeric_names) - paired_names):
        marker = roles.split_direction(name)
        is_reverse = marker and marker.is_reverse and "return" not in split_words(name)
        if marker and is_reverse and marker.marker_index <= 2 and _is_plain(marker.stem):
            raise ValueError(
                f"{name} is for the reverse direction, but no column matches it for the forward "
                f"one; head that {marker.stem}, or give --ignore {normalise_heading(name)}"
            )
    if pairs and not links.is_oriented:
        name = next(iter(pairs.values()))[1]
        raise ValueError(
            f"{name} is for the reverse direction, but an undirected graph does not keep the "
            f"order of a link's ends; make it directed, or give --ignore {normalise_heading(name)}"
        )
    return pairs


def _is_plain(stem: str) -> bool:
    return roles.requires_numbers(stem) or roles.METRIC.matches_heading(stem)


def _choose_directions(
    links: LinkTable, directed: bool | None, is_street_map: bool, has_reverse_values: bool
) -> NDArray[np.int64]:
    if (
        directed is None
        and (directions := _read_direction_column(links, is_street_map)) is not None
    ):
        return directions
    if directed is None and links.is_two_way is not None:
        if has_reverse_values and not links.is_two_way.any():
            return np.where(_has_reverse_row(links), FORWARD, BOTH)
        return np.where(links.is_two_way, BOTH, FORWARD)
    if directed is not None:
        reason = "as asked"
    elif is_street_map:
        _check_direction_flag(links)
        links.notes.append("each row is a one-way street")
        return np.full(len(links), FORWARD)
    else:
        directed = _infer_one_way(links, has_reverse_values)
        reason = (
            f"as {'some' if directed else 'no'} pair of nodes is listed in both directions "
            "(--directed or --undirected overrides)"
        )
    links.notes.append(f"each row is a {'one' if directed else 'two'}-way link, {reason}")
    return np.full(len(links), FORWARD if directed else BOTH)


def _read_direction_column(links: LinkTable, is_street_map: bool) -> NDArray[np.int64] | None:
    is_declared = links.is_two_way is not None
    if is_declared and is_street_map:
        return None  # OSMnx has already applied its attribute oneway
    column = read_directions(links, reads_numbers=not is_declared)
    if column is None:
        return None
    name, directions = column
    if not links.is_oriented:
        links.reject_rows(
            name,
            directions != BOTH,
            "is one-way in an undirected graph; make the graph directed, "
            f"or give --ignore {normalise_heading(name)}",
        )
    del links.data[name]  # a copy of the network must not be reversed again
    links.notes.append(f"each row's direction is from the column {name}")
    # A two-way street that is listed both ways already has its two edges.
    is_two_way = directions == BOTH
    return np.where(is_two_way & _has_reverse_row(links, is_two_way), FORWARD, directions)


def _check_direction_flag(links: LinkTable) -> None:
    """In GMNS a dir_flag of 0 is either a two-way link or one with no geometry."""
    if "dir_flag" in links.names and links.is_numeric("dir_flag"):
        links.reject_rows(
            "dir_flag",
            (links.data["dir_flag"] == 0) & ~_has_reverse_row(links),
            "may mean a two-way link; add a column directed, or give --directed or --undirected",
        )


def _has_reverse_row(links: LinkTable, among: NDArray[np.bool_] | None = None) -> NDArray[np.bool_]:
    node_count = len(links.nodes)
    pairs = links.tails * node_count + links.heads
    listed = np.sort(pairs if among is None else pairs[among])
    if not len(listed):
        return np.zeros(len(links), bool)
    reverse_pairs = links.heads * node_count + links.tails
    order = np.argsort(reverse_pairs)  # sorted queries are several times quicker
    has_reverse = np.empty(len(links), bool)
    queries = reverse_pairs[order]
    has_reverse[order] = listed[listed.searchsorted(queries) % len(listed)] == queries
    return has_reverse


def _infer_one_way(links: LinkTable, has_reverse_values: bool) -> bool:
    """Rows are one-way if some node pair is listed both ways, unless that may be a stray row."""
    is_loop = links.tails == links.heads
    has_reverse = _has_reverse_row(links) & ~is_loop
    if not has_reverse.any():
        return False
    is_single = ~has_reverse & ~is_loop
    if not is_single.any():
        return True
    pairs = links.tails * len(links.nodes) + links.heads
    double_count = len(np.unique(pairs[has_reverse])) // 2
    single_count = len(np.unique(pairs[is_single]))
    stems = tuple(map(roles.strip_node_words, links.end_names))
    is_inventory = single_count > 1 or roles.CAPACITY.find_heading(links.names) is not None
    if (
        has_reverse_values
        or stems in roles.SYMMETRIC_END_PAIRS
        or (double_count == 1 and is_inventory)
        or double_count <= MAX_SWAPPED_SHARE * (double_count + single_count)
    ):
        raise ValueError(
            f"{links.label_row(has_reverse.argmax())} is listed in both directions, but "
            f"{format_quantity(single_count, 'pair')} such as "
            f"{links.label_row(is_single.argmax())} in "
            "only one; give --undirected if every row is a two-way link, or --directed if every "
            "row is one-way (directed= in Python)"
        )
    return True


def _close_negative_costs(
    links: LinkTable, directions: NDArray[np.int64], pairs: DirectionPairs
) -> NDArray[np.int64]:
    """A negative cost or reverse cost means that this direction does not exist, as in pgRouting."""
    forward_name, reverse_name = pairs[str(roles.METRIC.find_heading(pairs))]
    has_forward = (directions != BACKWARD) & ~(links.get_numbers(forward_name) < 0)
    has_reverse = (directions != FORWARD) & ~(links.get_numbers(reverse_name) < 0)
    is_closed = ~(has_forward | has_reverse)
    links.remove_rows(is_closed, "link", f"with a negative {forward_name}")
    return np.select([has_forward & has_reverse, has_forward], [BOTH, FORWARD], BACKWARD)[
        ~is_closed
    ]


def _merge_pair(
    links: LinkTable,
    stem: str,
    forward_name: str,
    reverse_name: str,
    is_reversed: NDArray[np.bool_],
) -> None:
    """An empty cell takes the other direction's value."""
    if links.is_numeric(forward_name) or links.is_numeric(reverse_name):
        forward = links.get_numbers(forward_name)
        reverse = links.get_numbers(reverse_name)
        is_reversed = np.where(np.isnan(forward), True, is_reversed & ~np.isnan(reverse))
    else:
        forward = links.data[forward_name]
        reverse = links.data[reverse_name]
    links.data[forward_name] = np.where(is_reversed, reverse, forward)
    del links.data[reverse_name]
    if normalise_heading(forward_name) != stem:
        common = links.data.pop(stem, None)
        if common is not None and common.dtype == float and links.is_numeric(forward_name):
            values = links.data[forward_name]
            links.data[forward_name] = np.where(np.isnan(values), common, values)
        links.rename_column(forward_name, stem)
    links.notes.append(f"{reverse_name} is for each link's reverse direction")
