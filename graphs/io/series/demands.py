"""Demands as tables: a list with a row for each, perhaps with times, or a labelled square."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from graphs.attributes import roles
from graphs.attributes.columns import format_cells
from graphs.attributes.flags import check_multiplier, find_inactive_rows
from graphs.attributes.options import DEMAND_OPTIONS, TABLE_OPTIONS, Reading
from graphs.attributes.units import DATA_RATE, VEHICLE_RATE, split_words
from graphs.demands import Demands
from graphs.io.series.rows import assign_rounds, check_labels, claim_link_columns, claim_values
from graphs.io.tables import headings
from graphs.io.tables.headings import is_square, read_square
from graphs.io.tables.opening import melt_columns
from graphs.io.tables.table import Table
from graphs.io.tables.times import find_time_column, read_times
from graphs.multigraph import fold_name
from graphs.network import Network
from graphs.validation import (
    format_list,
    format_quantity,
    make_unknown_name_error,
    validate_integer,
)

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Members = list[list[int]]
"""For each label, the index of its node, or those of its zone's nodes."""

MAX_ZONE_ENTRIES = 20_000_000
_DATA_AMOUNT = re.compile(r"(?<![A-Za-z])[kKMGTP]i?B(?![A-Za-z/])")
"""As in "Traffic (GB)", which is not a rate."""


def read_demand_table(table: Table, network: Network, reading: Reading) -> Demands:
    """The demands in the table's own unit."""
    if reading.ends is None and is_square(table):
        reading.reject_other_options(TABLE_OPTIONS, "a square of demands")
        square = read_square(table, DATA_RATE, reading)
        _check_is_rate(table.names[0], square.unit, is_given="value" in reading.parse_units())
        origins, destinations = np.nonzero(square.values > 0)
        members = _find_members(square.nodes, table.names[0], network, table.notes)
        demands = Demands(origins, destinations, square.values[origins, destinations])
        demands = demands.replace(unit=square.unit or None)
    else:
        reading.reject_other_options(set(DEMAND_OPTIONS) - {"nodes"}, "a table of demands")
        table = _to_list(table, network, reading)
        demands, members = _read_list(table, network, reading)
    demands = _expand_members(demands, members)
    is_loop = demands.origins == demands.destinations
    if demands.volumes[..., is_loop].any():
        table.notes.append("traffic from a node to itself crosses no link, and is left out")
    origins, destinations, volumes = (array[..., ~is_loop] for array in demands)
    notes = tuple(table.notes)
    return demands.replace(origins=origins, destinations=destinations, volumes=volumes, notes=notes)


def _to_list(table: Table, network: Network, reading: Reading) -> Table:
    """A series with a column for each pair, as a row for each time and pair."""
    if table.find_ends(reading.ends) or not table.has_header:
        return table
    if not headings.is_wide_header(table.names):
        return table
    if (time_name := find_time_column(table, reading)) is not None:
        table.used.add(time_name)
    pairs, names, unit = claim_link_columns(table, network, reading, DATA_RATE)
    ends = {"from": [str(pair[0]) for pair in pairs], "to": [str(pair[1]) for pair in pairs]}
    return melt_columns(
        table, names, ends, DATA_RATE.set_unit("volume", unit) if unit else "volume"
    )


def _read_list(table: Table, network: Network, reading: Reading) -> tuple[Demands, Members]:
    """Demands whose ends index the list of members, and that list."""
    ends = table.find_ends(reading.ends)
    if ends is None and not table.has_header and len(table.names) == 3:
        ends = table.names[0], table.names[1]
    if ends is None:
        raise ValueError(
            f"cannot tell which of the columns {format_list(table.names)} hold a demand's ends; "
            "call them source and target, or name them with --ends (ends= in Python)"
        )
    time_name = find_time_column(table, reading)
    if time_name is None and reading.interval is not None:
        raise ValueError(
            f"none of the columns {format_list(table.names)} is a time; name it with --time"
        )
    table.used.update(filter(None, (*ends, time_name)))
    value_name = claim_values(table, reading, ends, _find_volume_column, repeats_two_way_rows=True)
    is_inactive, status_names = find_inactive_rows(table)
    table.remove_rows(is_inactive, "row", f"out of service by {' or '.join(status_names)}")
    check_multiplier(table, "volume")
    volumes, unit = _read_volumes(table, value_name)
    labels, (origins, destinations) = table.read_labels(*ends)
    members = _find_members(labels, ends[0], network, table.notes)
    # Labels in another letter case are the same node, and so the same pair.
    codes = pd.factorize(np.array([nodes[0] for nodes in members]))[0]
    members = [members[index] for index in np.unique(codes, return_index=True)[1]]
    pairs, distinct_pairs = pd.factorize(codes[origins] * len(labels) + codes[destinations])
    rounds = np.zeros(len(table), np.int64)
    times = None
    if time_name is not None:
        times = read_times(table, table.get_name(time_name), reading, pairs)
        is_present = np.ones((len(table), 1), bool)
        rounds, round_times = assign_rounds(times, pairs[:, None], is_present, reading, table.notes)
    cells = rounds * len(distinct_pairs) + pairs
    moments = cells
    if times is not None and reading.interval is not None:
        moments = pd.factorize(pd.factorize(times.values)[0] * len(distinct_pairs) + pairs)[0]
    check_labels(table, pairs, cells, None if times is None else times.values, is_trace=False)
    volumes = _combine_repeats(table, volumes, moments, reading, has_times=times is not None)
    table.note_unused()
    size = (int(rounds.max()) + 1) * len(distinct_pairs)
    series = np.bincount(cells, volumes, size).astype(float, copy=False)
    if reading.interval is not None:  # the sums for each time are averaged over a round
        moment_cells = np.empty(moments.max() + 1, np.int64)
        moment_cells[moments] = cells
        series /= np.maximum(np.bincount(moment_cells, minlength=size), 1)
    series = series.reshape(-1, len(distinct_pairs))
    pair_origins, pair_destinations = np.divmod(distinct_pairs, len(labels))
    demands = Demands(pair_origins, pair_destinations, series[0], unit=unit or None)
    if times is not None and len(series) > 1:
        demands = demands.replace(volumes=series, times=round_times, zone=times.zone)
    return demands, members


def _combine_repeats(
    table: Table, volumes: Floats, moments: Ints, reading: Reading, has_times: bool
) -> Floats:
    """Volumes whose sum over each pair and time, which `moments` numbers, is its traffic."""
    counts = np.bincount(moments)
    repeat_count = len(table) - np.count_nonzero(counts)
    if not repeat_count:
        return volumes
    if reading.repeats == "mean":
        table.notes.append(
            f"{format_quantity(repeat_count, 'row')} averaged with one of the same pair"
        )
        return volumes / counts[moments]
    if has_times and reading.repeats is None:
        groups = moments
        for name in table.data:
            if name in table.ignored or name in table.filtered or _identifies_flows(table, name):
                cells, codes = table.encode_column(name)
                groups = pd.factorize(groups * len(cells) + codes)[0]
        is_repeat = pd.Series(groups).duplicated().to_numpy()
        if is_repeat.any():
            raise ValueError(
                f"{table.locate_row(is_repeat.argmax())} repeats an earlier row's pair and time; "
                "give --repeats sum if they are separate flows, or --repeats mean if they are "
                "samples of one"
            )
    table.notes.append(
        f"{format_quantity(repeat_count, 'row')} added to an earlier one of the same pair"
    )
    return volumes


def _identifies_flows(table: Table, name: str) -> bool:
    """A column that merely numbers the rows says nothing about them."""
    if not roles.ROW_IDENTIFIER.matches_heading(name):
        return False
    return "flow" in split_words(name) or len(table.encode_column(name)[0]) < len(table)


def _find_volume_column(table: Table, names: list[str]) -> str:
    numeric_names = [name for name in names if table.is_numeric(name)] or names
    candidates = [
        name
        for name in numeric_names
        if DATA_RATE.find_unit(name)
        or roles.VOLUME.is_mentioned(name)
        or roles.VALUE.matches_heading(name)
    ]
    candidates = [
        name for name in candidates if not roles.ROW_IDENTIFIER.matches_heading(name)
    ] or candidates
    candidates = candidates or numeric_names
    if len(candidates) != 1:
        raise ValueError(
            f"cannot tell which of {format_list(table.names)} is the volume; name it with --value"
        )
    return candidates[0]


def _read_volumes(table: Table, name: str) -> tuple[Floats, str]:
    amounts, unit = table.read_amounts([name], DATA_RATE, DATA_RATE.find_unit(name))
    _check_is_rate(name, unit, is_given=False)
    unit = unit or VEHICLE_RATE.find_unit(name)
    if not unit:
        table.check_preamble_unit(name, DATA_RATE)
    volumes = amounts[:, 0]
    table.reject_rows(name, np.isnan(volumes), "has no volume; write 0 for no traffic")
    table.reject_rows(name, (volumes < 0) | np.isinf(volumes), "is not a volume of at least 0")
    return volumes, unit


def _check_is_rate(heading: str, unit: str, is_given: bool) -> None:
    is_count = not unit and split_words(heading) & {"bytes", "octets", "packets", "pps"}
    if not is_given and (is_count or _DATA_AMOUNT.search(heading)):
        raise ValueError(
            f"{heading} is not a rate in bits; convert it and head it like mbps or, if it is a "
            "rate, give its unit with an option such as --units value=MB/s"
        )


def _expand_members(demands: Demands, members: Members) -> Demands:
    """Demands between nodes, sorted by pair, from demands whose ends index `members`."""
    sizes = np.array([len(nodes) for nodes in members])
    starts = np.cumsum(sizes) - sizes
    nodes = np.concatenate(members)
    destination_sizes = sizes[demands.destinations]
    counts = sizes[demands.origins] * destination_sizes
    if sizes.max() > 1:
        entry_count = int(counts.sum()) * len(np.atleast_2d(demands.volumes))
        validate_integer(
            "the number of demands among the zones' nodes", entry_count, most=MAX_ZONE_ENTRIES
        )
    rows = np.repeat(np.arange(len(counts)), counts)
    offsets = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
    origin_offsets, destination_offsets = np.divmod(offsets, destination_sizes[rows])
    origins = nodes[starts[demands.origins[rows]] + origin_offsets]
    destinations = nodes[starts[demands.destinations[rows]] + destination_offsets]
    order = np.lexsort((destinations, origins))
    volumes = demands.volumes[..., rows[order]] / counts[rows[order]]
    return demands.replace(
        origins=origins[order], destinations=destinations[order], volumes=volumes
    )


def _find_members(
    labels: Sequence[Any], end_name: str, network: Network, notes: list[str]
) -> Members:
    if (zone_members := _find_zone_members(labels, end_name, network, notes)) is not None:
        return zone_members
    members = []
    for label in labels:
        if network.find_node(label) is None:
            label = network.folded_names.get(fold_name(format_cells([label])[0]), label)
        members.append([network.node_index(label)])
    return members


def _find_zone_members(
    labels: Sequence[Any], end_name: str, network: Network, notes: list[str]
) -> Members | None:
    """For each label its zone's centroids, or else all its nodes. None if the labels are nodes."""
    zone_name = roles.ZONE.find_heading(network.node_data)
    end_words = split_words(end_name)
    if zone_name is None or "node" in end_words:
        return None
    members: dict[str, list[int]] = {}
    for node, zone in enumerate(format_cells(network.node_data[zone_name].tolist())):
        members.setdefault(zone, []).append(node)
    members.pop("", None)
    zones = format_cells(labels)
    if not members or ("zone" not in end_words and not members.keys() >= set(zones)):
        return None
    for zone in sorted(set(zones) - members.keys()):
        raise make_unknown_name_error("zone", zone, members)
    is_centroid = np.zeros(network.n_nodes, bool)
    for name in roles.NODE_TYPE.find_all(network.node_data):
        markers = ("1", "true") if "centroid" in name else ("centroid",)
        is_centroid |= [cell.lower() in markers for cell in format_cells(network.node_data[name])]
    zone_nodes = [
        [node for node in members[zone] if is_centroid[node]] or members[zone] for zone in zones
    ]
    note = f"the demands' ends are zones, as in the nodes' {zone_name}"
    if max(map(len, zone_nodes)) > 1:
        note += "; a zone's traffic is split evenly among its nodes, unless it has a centroid"
    notes.append(note)
    return zone_nodes
