"""What long tables of probes and of demands share: their values, labels and rounds."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from graphs.attributes import roles
from graphs.attributes.columns import apply_units, format_cells
from graphs.attributes.flags import BACKWARD, BOTH, FORWARD, read_directions
from graphs.attributes.options import Reading
from graphs.attributes.units import DATA_RATE, DURATION, PERCENTAGE, Quantity, normalise_heading
from graphs.io.tables import headings
from graphs.io.tables.headings import get_value_unit
from graphs.io.tables.opening import PROMETHEUS_NAME
from graphs.io.tables.table import Table
from graphs.io.tables.times import Times, bin_times
from graphs.io.trace import check_series_size, format_time
from graphs.network import Link, Network
from graphs.validation import format_list

_COUNTER_NAME = re.compile(r".*(_sum|_count|_total|_bucket)|if(hc)?(in|out)octets", re.IGNORECASE)


def claim_values(
    table: Table,
    reading: Reading,
    ends: tuple[str, ...],
    find_value: Callable[[Table, list[str]], str],
    repeats_two_way_rows: bool,
) -> str:
    """Return the column of values, with its unit in its heading and a row for each direction.

    Args:
        find_value: chooses among the unused columns, unless the option `value` does.
        repeats_two_way_rows: whether a row that is marked two-way gets a copy in reverse.
    """
    names = table.unused_names
    pairs = roles.find_direction_pairs(names) if len(ends) == 2 else {}
    stems = {stem: pair for stem, pair in pairs.items() if all(map(table.is_numeric, pair))}
    if reading.value:
        name = table.get_name(reading.value)
    else:
        reverse_names = {pair[1] for pair in stems.values()}
        name = find_value(table, [name for name in names if name not in reverse_names])
    table.used.add(name)
    for forward_name, reverse_name in stems.values():
        if name == forward_name and reverse_name in names:
            _append_reverse_rows(table, ends, name, reverse_name)
            repeats_two_way_rows = False
    if len(ends) == 2 and reading.directed is None:
        _apply_directions(table, ends, repeats_two_way_rows)
    name = _apply_metric_name(table, name)
    apply_units(table, reading, value_name=name)
    return table.aliases["value"]


def _apply_metric_name(table: Table, value_name: str) -> str:
    """Head a column such as `value` with the metric that another column names, for its unit."""
    names = roles.METRIC_NAME.find_all(table.unused_names)
    if PROMETHEUS_NAME in table.unused_names:
        names.insert(0, PROMETHEUS_NAME)
    names = [name for name in names if not table.is_numeric(name)]
    if not names or not roles.VALUE.matches_heading(value_name):
        return value_name
    name = names[0]
    metrics = set(format_cells(table.encode_column(name)[0])) - {""}
    if len(metrics) > 1:
        raise ValueError(
            f"{name} holds several metrics, {table.describe_values(name)}; "
            f"choose one with --where {name}=VALUE"
        )
    table.used.add(name)
    metric = metrics.pop()
    if _COUNTER_NAME.fullmatch(metric) and (name == PROMETHEUS_NAME or metric.startswith("if")):
        raise ValueError(
            f"{metric} is a counter, which only grows; query a rate, "
            "such as rate(x_sum[5m]) / rate(x_count[5m]) for a latency"
        )
    if metric in table.data:
        return value_name
    table.rename_column(value_name, metric)
    return metric


def _append_reverse_rows(table: Table, ends: Sequence[str], name: str, reverse_name: str) -> None:
    row_count = len(table)
    values = table.stack_columns([name, reverse_name])
    del table.data[reverse_name]
    table.select_rows(np.tile(np.arange(row_count), 2))
    table.data[name] = values
    _swap_ends(table, ends, np.arange(2 * row_count) >= row_count)
    table.notes.append(f"{reverse_name} is for each row's reverse direction")


def _apply_directions(table: Table, ends: Sequence[str], repeats_two_way_rows: bool) -> None:
    column = read_directions(table)
    if column is None:
        for name in roles.DIRECTION.find_all(table.unresolved_names):
            spellings, codes = table.normalise_column(name)
            is_inbound = np.isin(spellings, ["in", "inbound", "ingress", "rx", "download"])
            table.reject_rows(
                name,
                is_inbound[codes],
                "may run from the second node to the first; write forward or backward, "
                f"or give --ignore {normalise_heading(name)}",
            )
        return
    name, directions = column
    if repeats_two_way_rows and (directions == BOTH).any():
        labels, (tails, heads) = table.read_labels(*ends)
        is_two_way = directions == BOTH
        listed_pairs = (tails * len(labels) + heads)[is_two_way]
        has_reverse_row = np.isin(heads * len(labels) + tails, listed_pairs)
        two_way_rows = np.flatnonzero(is_two_way & ~has_reverse_row)
        table.select_rows(np.r_[np.arange(len(table)), two_way_rows])
        directions = np.r_[directions, np.full(len(two_way_rows), BACKWARD)]
    if (directions != FORWARD).any():
        _swap_ends(table, ends, directions == BACKWARD)
        table.notes.append(f"each row's direction is from the column {name}")


def _swap_ends(table: Table, ends: Sequence[str], is_swapped: NDArray[np.bool_]) -> None:
    stacked = table.stack_columns(ends, as_labels=True)
    tails = stacked[: len(table)]
    heads = stacked[len(table) :]
    table.data[ends[0]] = pc.if_else(is_swapped, heads, tails)
    table.data[ends[1]] = pc.if_else(is_swapped, tails, heads)


def check_labels(
    table: Table, pairs: Ints, cells: Ints, times: NDArray[np.generic] | None, is_trace: bool
) -> None:
    """Ask about every column that tells apart rows which are about to be merged.

    Args:
        pairs: equal for the rows of one pair.
        cells: equal for the rows of one pair and round.
        times: each row's exact time, if a round holds several.
    """
    candidates = {}
    for name in sorted(table.unresolved_names):
        is_numeric = table.is_numeric(name) and not roles.SERIES_LABEL.find_heading([name])
        if roles.COMMENT.is_mentioned(name) or _is_measurement(table, name, is_numeric):
            continue
        values, codes = table.encode_column(name)
        if roles.ROW_IDENTIFIER.matches_heading(name):
            # A flow's identifier stays with one pair, unlike a name such as "peak".
            is_flow = not is_trace and not _varies_within_groups(pairs, codes)
            if is_flow or len(values) == len(table):
                continue
        if 1 < len(values) <= max(100, len(table) / 2):  # a label recurs
            candidates[name] = codes, is_numeric
    labels = []
    for name, (codes, is_numeric) in candidates.items():
        groups = pd.factorize(cells)[0]
        if is_numeric and times is not None:  # a number that varies over time is a measurement
            groups = pd.factorize(pd.factorize(times)[0] * len(table) + groups)[0]
        if _varies_within_groups(codes, groups):
            labels.append(name)
    if labels:
        name = min(labels, key=lambda name: (table.is_numeric(name), name))
        all_names = ",".join(map(normalise_heading, labels))
        remedy = f"add them up with --ignore {all_names}"
        if is_trace:
            remedy = (
                f"make them parallel links with --key {name}, "
                f"or average them with --ignore {all_names}"
            )
        raise ValueError(
            f"rows of the same pair differ in {name} ({table.describe_values(name)}); "
            f"choose among them with --where {name}=VALUE, {'' if is_trace else 'or '}{remedy}"
        )


def _is_measurement(table: Table, name: str, is_numeric: bool) -> bool:
    cells = table.data[name]
    if pa.types.is_temporal(cells.type):
        return True
    if not is_numeric:
        return roles.TIME.matches_heading(name) or normalise_heading(name) in (
            "start",
            "stop",
            "end",
        )
    has_unit = any(quantity.find_unit(name) for quantity in (DURATION, DATA_RATE, PERCENTAGE))
    if has_unit or roles.MEASUREMENT.is_mentioned(name) or roles.TIME.matches_heading(name):
        return True
    return any(re.search(r"[.,]", text) for text in format_cells(cells[:1000].to_pylist()))


def _varies_within_groups(codes: Ints, groups: Ints) -> bool:
    """Whether two rows of one group have different codes. Groups are numbered from 0."""
    last_codes = np.empty(groups.max() + 1, np.int64)
    last_codes[groups] = codes
    return bool((last_codes[groups] != codes).any())


def claim_link_columns(
    table: Table, network: Network | None, reading: Reading, quantity: Quantity
) -> tuple[list[Link], list[str], str]:
    """A wide table's links, their columns, and the unit that their headings give."""
    names = [name for name in table.unresolved_names if "->" in name or _may_be_link(table, name)]
    if not names:
        raise ValueError("the table has no column for a link")
    table.check_unique(names)
    links = headings.parse_link_headings(names, network)
    if len(set(links)) < len(links):
        raise ValueError(f"two columns hold the link {Counter(links).most_common(1)[0][0]}")
    units = {headings.split_bracketed_unit(name, DURATION, DATA_RATE)[1] for name in names} - {""}
    if (unit_name := table.claim_column(roles.UNIT)) is not None:
        spellings = set(format_cells(table.encode_column(unit_name)[0])) - {""}
        units |= {quantity.parse_unit(spelling) or spelling for spelling in spellings}
    if len(units) > 1:
        raise ValueError(f"the columns mix the units {format_list(sorted(units))}")
    if not units.issubset(quantity.units):
        raise ValueError(
            f"the columns are in {units.pop()}, not in a unit like {quantity.base_unit}"
        )
    table.used.update(names)
    return links, names, get_value_unit(reading, quantity) or next(iter(units), "")


def _may_be_link(table: Table, name: str) -> bool:
    if roles.TIME.matches_heading(name):
        return False
    return table.is_numeric(name) or (
        bool(headings.list_link_parses(name)) and not roles.STATUS.matches_heading(name)
    )


Ints = NDArray[np.int64]


def assign_rounds(
    times: Times, series: Ints, is_present: NDArray[np.bool_], reading: Reading, notes: list[str]
) -> tuple[Ints, NDArray[Any]]:
    """Each row's round, and each round's time.

    `is_present` flags the values by [row, column], and `series` has the link of each.
    """
    series_count = int(series.max()) + 1
    if times.zone not in (None, "UTC"):
        notes.append(f"times are converted from {times.zone} to UTC")
    if reading.interval is not None:
        rounds, start, length = bin_times(times, reading.interval)
        check_series_size(int(rounds.max()) + 1, series_count)
        notes.append(f"values are averaged over rounds of {reading.interval}")
        return rounds, start + length * np.arange(rounds.max() + 1)
    rounds, round_times = pd.factorize(times.values, sort=True)
    if times.is_clock:
        _check_alignment(
            np.broadcast_to(rounds[:, None], is_present.shape)[is_present],
            np.broadcast_to(series, is_present.shape)[is_present],
            round_times,
            series_count,
        )
    _note_longest_pause(round_times, notes)
    check_series_size(len(round_times), series_count)
    return rounds, round_times


def _compute_offsets(times: NDArray[Any]) -> NDArray[np.float64]:
    offsets = times - times[0]
    return (offsets.astype(np.int64) if times.dtype.kind in "mM" else offsets).astype(float)


def _check_alignment(
    rounds: Ints, series: Ints, round_times: NDArray[Any], series_count: int
) -> None:
    """Refuse times that lie much closer together than a link's probes, and split the links."""
    probe_counts = np.bincount(rounds, minlength=len(round_times))
    offsets = _compute_offsets(round_times)
    steps = np.diff(offsets)
    is_split = probe_counts[1:] + probe_counts[:-1] <= series_count
    is_split &= (probe_counts[1:] > 0) & (probe_counts[:-1] > 0)
    if not is_split.any() or (
        steps.min() == steps.max() and probe_counts.mean() > series_count / 2
    ):
        return
    busiest_link_rounds = np.unique(rounds[series == np.bincount(series).argmax()])
    if len(busiest_link_rounds) > 1:
        is_split &= steps <= np.median(np.diff(offsets[busiest_link_rounds])) / 2
    if is_split.any():
        first, second = map(format_time, round_times[is_split.argmax() :][:2])
        raise ValueError(
            f"the probes' times do not line up ({first} and {second} cover different links); "
            "group them into rounds with --interval, such as --interval 5min"
        )


def _note_longest_pause(round_times: NDArray[Any], notes: list[str]) -> None:
    steps = np.diff(_compute_offsets(round_times))
    if len(steps) > 1 and steps.max() > 1.9 * np.median(steps):
        before, after = map(format_time, round_times[steps.argmax() :][:2])
        notes.append(
            f"there are no rows between {before} and {after}, which are taken as consecutive "
            "rounds; --interval counts such a pause as a gap"
        )
