"""Traces as tables: long, with a row for each probe, or wide, with a column for each link."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from graphs.attributes import roles
from graphs.attributes.flags import find_inactive_rows
from graphs.attributes.measures import ZERO_PROBE_MESSAGE, apply_zero_rule
from graphs.attributes.options import MATCHING_OPTIONS, TABLE_OPTIONS, TIME_OPTIONS, Reading
from graphs.attributes.units import DATA_RATE, DURATION, PERCENTAGE, split_words
from graphs.io.series.matching import LinkSeries
from graphs.io.series.rows import assign_rounds, check_labels, claim_link_columns, claim_values
from graphs.io.tables import headings
from graphs.io.tables.headings import is_square
from graphs.io.tables.table import Table
from graphs.io.tables.times import Times, find_time_column, read_times
from graphs.multigraph import format_link
from graphs.network import Link, Network
from graphs.validation import format_list, format_quantity

Floats = NDArray[np.float64]

_FRACTION_WORDS = {"fraction", "frac", "ratio", "rate", "prob", "probability", "share"}


def read_loss_probabilities(table: Table, latencies: Floats, scale: str | None) -> Floats | None:
    """Each row's probability of loss, if unused columns hold it. `scale` is the option `loss`."""
    if scale == "none":
        return None
    loss_names = _find_columns(table, roles.PACKET_LOSS)
    sent_names = _find_columns(table, roles.PACKETS_SENT)
    received_names = _find_columns(table, roles.PACKETS_RECEIVED)
    count_names = [name for name in loss_names if _is_count(name)]
    if sent_names and not (loss_names or received_names):
        count_names = _find_columns(table, roles.FAILURE_COUNT)
        received_names = _find_columns(table, roles.SUCCESS_COUNT)
    elif sent_names == ["pings"] and loss_names == ["loss"]:  # as SmokePing writes
        count_names = loss_names
    share_names = [name for name in loss_names if name not in count_names]
    part_names = count_names or received_names
    names = share_names or count_names
    if len(sent_names) == 1 and len(part_names) == 1 and not share_names and scale is None:
        names = [*part_names, *sent_names]
        part, sent = map(table.read_numbers, names)
        shares = np.divide(part, sent, out=np.full(len(part), np.nan), where=sent > 0)
        probabilities = shares if count_names else np.maximum(1 - shares, 0)  # replies may repeat
    elif len(names) == 1:
        probabilities = _read_shares(table, names[0], latencies, scale)
    elif names:
        raise ValueError(
            f"{format_list(names)} may each be the packet loss; "
            "--ignore all but one, or give --loss none"
        )
    elif names := _find_columns(table, roles.SUCCESS_RATE)[:1]:
        rates, unit = table.read_amounts(names, PERCENTAGE, PERCENTAGE.find_unit(names[0]))
        is_percent = scale == "percent" or (scale is None and (unit or (rates > 1).any()))
        probabilities = 1 - rates[:, 0] / (100 if is_percent else 1)
    elif scale is None:
        return None
    else:
        raise ValueError(f"none of the columns {format_list(table.names)} is called loss")
    is_invalid = (probabilities < 0) | (probabilities > 1)
    table.reject_rows(names[0], is_invalid, "is not a loss between 0 and 100%")
    table.used.update(names)
    table.notes.append(f"packet loss is from {format_list(names)}")
    return np.nan_to_num(probabilities)


def _find_columns(table: Table, role: roles.Role) -> list[str]:
    return [
        name for name in table.unused_names if role.find_heading([name]) and table.is_numeric(name)
    ]


def _is_count(name: str) -> bool:
    words = split_words(name)
    is_share = bool(PERCENTAGE.find_unit(name) or words & _FRACTION_WORDS)
    return not is_share and not words.isdisjoint({"lost", "count"})


def _read_shares(table: Table, name: str, latencies: Floats, scale: str | None) -> Floats:
    is_percent = scale == "percent" or any(map(PERCENTAGE.parse_unit, split_words(name)))
    amounts, unit = table.read_amounts([name], PERCENTAGE, "%" if is_percent else "")
    losses = amounts[:, 0]
    if scale is None:
        # A workbook shows 0.05 as 5%, so there a heading's % proves nothing.
        is_proven = unit and table.workbook_epoch is None
        scale = "percent" if is_proven else _infer_scale(name, losses, latencies)
    if scale is None:
        question = "may be in percent or not; give --loss percent, fraction or none"
        table.reject_rows(name, losses > 0, question)
    return losses if scale == "fraction" else losses / 100


def _infer_scale(name: str, losses: Floats, latencies: Floats) -> str | None:
    """No fraction is above 1, and no probe is answered at a loss of 100%."""
    if (losses > 1).any():
        return None if _is_count(name) else "percent"
    is_answered = np.isfinite(latencies) & (latencies > 0)
    is_one_total = (losses == 1).any() and not (losses[is_answered] == 1).any()
    return "fraction" if is_one_total or split_words(name) & _FRACTION_WORDS else None


Ints = NDArray[np.int64]

_WIDE_OPTIONS = (*MATCHING_OPTIONS, *TABLE_OPTIONS, *TIME_OPTIONS, "directed")
_OTHER_MEASURE_WORDS = {
    "jitter", "packet", "packets", "success", "volume", "demand", "traffic", "bytes", "ttl",
}  # fmt: skip


def is_trace(table: Table, reading: Reading) -> bool:
    """Whether a table is a trace rather than an edge list, which may have a travel time."""
    if reading.time or reading.value or reading.interval:
        return True
    names = table.names
    ends = table.find_ends(reading.ends)
    time_name = find_time_column(table, reading)
    if ends is None and not table.has_header:
        return time_name == names[0] and len(names) == 4
    if ends is None:
        return bool(time_name and roles.LINK.find_heading(names)) or headings.is_wide_header(names)
    if time_name is None or len(names) < 4:
        return False
    # Beside a column `value`, one called metric names it.
    is_inventory = roles.CAPACITY.find_heading(names) or (
        roles.METRIC.find_heading(names) and not roles.VALUE.find_heading(names)
    )
    if is_inventory and roles.TIME.find_heading(names) is None:
        return False  # with the date on which each link was built
    if not is_inventory and (
        roles.COUNTER.find_heading(names) or roles.TIMESTAMP.find_heading(names)
    ):
        return True
    nodes, (tails, heads) = table.read_labels(*ends)
    pairs = tails * len(nodes) + heads
    pair_count = len(pd.unique(pairs))
    if len(table) >= 1.5 * pair_count or len(table) == pair_count:
        return len(table) > pair_count
    # A few links come twice. They are parallel, unless that is at different times.
    _, time_codes = table.encode_column(time_name)
    is_clock = not table.is_numeric(time_name) or roles.DELAY.find_heading(names) is not None
    return is_clock and len(pd.unique(pairs * len(table) + time_codes)) > pair_count


def read_series(table: Table, network: Network | None, reading: Reading) -> LinkSeries:
    if is_square(table):
        raise ValueError("a square table is one round; for a trace, give a folder of them")
    if reading.repeats == "sum":
        raise ValueError("latencies do not add up; give --repeats mean")
    link_names: tuple[str, ...] | None = table.find_ends(reading.ends)
    time_name = find_time_column(table, reading)
    if not table.has_header and link_names is None:
        if len(table.names) != 4:
            raise ValueError(
                "a trace without a header needs four columns: time, source, target and value"
            )
        time_name = table.names[0]
        link_names = tuple(table.names[1:3])
    link_names = link_names or tuple(roles.LINK.find_all(table.names)[:1])
    if not link_names:
        reading.reject_other_options(_WIDE_OPTIONS, "a trace with a column for each link")
        return _read_wide_table(table, time_name, network, reading)
    if time_name is None:
        raise ValueError(
            f"none of the columns {format_list(table.names)} is a time; name it with --time"
        )
    reading.reject_other_options((*_WIDE_OPTIONS, "ends", "value", "key", "loss"), "a trace")
    return _read_long_table(table, time_name, link_names, network, reading)


def _read_long_table(
    table: Table,
    time_name: str,
    link_names: tuple[str, ...],
    network: Network | None,
    reading: Reading,
) -> LinkSeries:
    table.used.update(link_names, [time_name])
    key_name = table.claim_column(roles.KEY, reading.key)
    value_name = claim_values(
        table, reading, link_names, _find_latency_column, repeats_two_way_rows=False
    )
    if reading.value is None and _is_other_measure(value_name):
        raise ValueError(f"{value_name} is not a latency; name the column of those with --value")
    time_name = table.get_name(time_name)
    links, columns = _collect_links(table, link_names, key_name, network)
    times = read_times(table, time_name, reading, columns)
    latencies, unit = _read_latencies(table, [value_name], DURATION.find_unit(value_name))
    probabilities = read_loss_probabilities(table, latencies[:, 0], reading.loss)
    if probabilities is not None:
        latencies[probabilities == 1] = np.inf
    hint = "; with --missing down, the rows that are left out become timeouts"
    is_failed, status_names = find_inactive_rows(table, hint)
    if status_names:
        latencies[is_failed] = np.inf
        count = format_quantity(is_failed.sum(), "probe")
        table.notes.append(f"{count} failed by {' or '.join(status_names)}, and are timeouts")
    _apply_zeros(table, [value_name], latencies, _flag_loops(links)[columns, None], reading.zeros)
    if reading.missing == "down" and reading.interval is not None:
        latencies[np.isnan(latencies)] = np.inf
    table.notes.append(f"times are from {time_name} and latencies from {value_name}")
    series = _arrange_probes(
        table, times, links, columns[:, None], latencies, probabilities, reading
    )
    series.format = "long table"
    series.unit = unit
    return series


def _read_wide_table(
    table: Table, time_name: str | None, network: Network | None, reading: Reading
) -> LinkSeries:
    first_name = table.names[0]
    is_unnamed = first_name == headings.UNNAMED_FIRST_COLUMN
    if time_name is None and (is_unnamed or not headings.list_link_parses(first_name, network)):
        time_name = first_name  # an index may have any name
    if time_name is None:
        times = Times(np.arange(len(table)), is_clock=False)
    else:
        times = read_times(table, time_name, reading, np.zeros(len(table), np.int64))
    links, names, unit = claim_link_columns(table, network, reading, DURATION)
    latencies, unit = _read_latencies(table, names, unit)
    is_failed, status_names = find_inactive_rows(table)
    for name in status_names:
        table.reject_rows(
            name, is_failed, f"does not say which link failed; --ignore {name} skips it"
        )
    zeros = reading.zeros
    if zeros is None and time_name is None and table.is_frame:
        zeros = "cost"  # an array with labels, not a record of probes
    _apply_zeros(table, names, latencies, _flag_loops(links), zeros)
    columns = np.arange(len(links))[None]
    series = _arrange_probes(table, times, links, columns, latencies, None, reading)
    series.format = "wide table"
    series.unit = unit
    if time_name is None:
        series.times = None
    return series


def _find_latency_column(table: Table, names: list[str]) -> str:
    # A column called time beside a round or a timestamp may be the latency, as ping calls it.
    names = [
        name for name in names if not roles.TIME.matches_heading(name) or _is_elapsed_time(name)
    ]
    if name := roles.DELAY.find_heading(names) or roles.VALUE.find_heading(names):
        return name
    numeric_names = [name for name in names if table.is_numeric(name)] or names
    candidates = [name for name in numeric_names if not _is_other_measure(name)]
    if len(candidates) > 1:
        candidates = [name for name in candidates if not roles.is_flag(name)]
    if len(candidates) != 1:
        message = (
            f"cannot tell which of {format_list(table.names)} is the latency; name it with --value"
        )
        if any(map(DATA_RATE.find_unit, numeric_names)):
            message += ", or give traffic with --demands"
        raise ValueError(message)
    return candidates[0]


def _is_elapsed_time(name: str) -> bool:
    return "time" in split_words(name) and split_words(name).isdisjoint({"date", "stamp"})


def _is_other_measure(name: str) -> bool:
    if roles.DELAY.is_mentioned(name):
        return False
    has_other_unit = DATA_RATE.find_unit(name) or PERCENTAGE.find_unit(name)
    return bool(has_other_unit or split_words(name) & _OTHER_MEASURE_WORDS)


def _read_latencies(table: Table, names: list[str], unit: str) -> tuple[Floats, str]:
    latencies, unit = table.read_amounts(names, DURATION, unit, has_timeouts=True)
    table.reject_cells(
        names, latencies < 0, "is negative; a timeout is -1, inf or the word timeout"
    )
    return latencies, unit


def _flag_loops(links: list[Link]) -> NDArray[np.bool_]:
    return np.array([link[0] == link[1] for link in links])


def _apply_zeros(
    table: Table,
    names: list[str],
    latencies: Floats,
    is_loop: NDArray[np.bool_],
    meaning: str | None,
) -> None:
    if meaning is None and (latencies > 0).any():
        table.reject_cells(names, (latencies == 0) & ~is_loop, ZERO_PROBE_MESSAGE)
    apply_zero_rule(latencies, meaning or "cost", table.notes)


def _collect_links(
    table: Table, link_names: tuple[str, ...], key_name: str | None, network: Network | None
) -> tuple[list[Link], Ints]:
    """The links, sorted so that the order of the rows changes nothing, and each row's link."""
    labels, label_codes = table.read_labels(*link_names)
    keys: list[Any] = [""]
    key_codes = np.zeros(1, np.int64)
    if key_name is not None:
        keys, key_codes = table.encode_column(key_name)
    shape = (*[len(labels)] * len(link_names), len(keys))
    columns, link_codes = pd.factorize(np.ravel_multi_index((*label_codes, key_codes), shape))
    if len(link_names) == 1:
        label_parts = headings.parse_link_headings(list(map(str, labels)), network)
    else:
        label_parts = [(label,) for label in labels]
    links: list[Link] = []
    for *codes, key_code in zip(*np.unravel_index(link_codes, shape), strict=True):
        link = tuple(part for code in codes for part in label_parts[code])
        links.append(link if keys[key_code] in ("", None) else (*link, keys[key_code]))
    order = sorted(range(len(links)), key=lambda index: list(map(_make_sort_key, links[index])))
    return [links[index] for index in order], np.argsort(order)[columns]


def _make_sort_key(name: Any) -> list[Any]:
    """A key under which n2 comes before n10."""
    parts = re.split(r"(\d+)", str(name))
    return [(int(part), part) if index % 2 else part for index, part in enumerate(parts)]


def _arrange_probes(
    table: Table,
    times: Times,
    links: list[Link],
    columns: Ints,
    latencies: Floats,
    probabilities: Floats | None,
    reading: Reading,
) -> LinkSeries:
    """`latencies` has a row for each of the table's, and `columns` has the link of each entry."""
    is_long = latencies.shape[1] == 1
    is_present = ~np.isnan(latencies) | is_long
    rounds, round_times = assign_rounds(times, columns, is_present, reading, table.notes)
    cells = rounds[:, None] * len(links) + columns
    check_labels(table, cells[:, 0] % len(links), cells[:, 0], times.values, is_trace=True)
    table.note_unused()
    values = np.full(len(round_times) * len(links), np.nan)
    is_timeout = np.isinf(latencies)
    is_averaged = reading.interval is not None or reading.repeats is not None
    if is_averaged:
        values[cells[is_timeout]] = np.inf
        is_answered = np.isfinite(latencies)
        _average_by_cell(cells[is_answered], latencies[is_answered], values)
    else:
        _store_single_probes(table, links, cells, latencies, values)
    shape = len(round_times), len(links)
    series = LinkSeries(
        links, values.reshape(shape), "table", round_times, notes=table.notes, zero_meaning=None
    )
    series.zone = times.zone
    if probabilities is not None or (is_averaged and is_timeout.any()):
        row_losses = np.where(
            is_timeout, 1.0, 0.0 if probabilities is None else probabilities[:, None]
        )
        is_counted = ~np.isnan(latencies) | (row_losses > 0)
        losses = np.zeros(len(values))
        _average_by_cell(cells[is_counted], row_losses[is_counted], losses)
        series.loss_probabilities = losses.reshape(shape)
    return series


def _store_single_probes(
    table: Table, links: list[Link], cells: Ints, latencies: Floats, out: Floats
) -> None:
    is_measured = ~np.isnan(latencies)
    out[cells[is_measured]] = latencies[is_measured]
    is_conflict = is_measured & (out[cells] != latencies)
    if is_conflict.any():
        row, column = np.argwhere(is_conflict)[0]
        link = format_link(links[cells[row, column] % len(links)])
        raise ValueError(
            f"{table.locate_row(row)}: {link} has another value at the same time; "
            "if both are probes of one link, --repeats mean or --interval averages them, "
            "and if not, --key names the column that tells parallel links apart"
        )


def _average_by_cell(cells: Ints, values: Floats, out: Floats) -> None:
    counts = np.bincount(cells, minlength=len(out))
    np.divide(np.bincount(cells, values, len(out)), counts, out=out, where=counts > 0)
