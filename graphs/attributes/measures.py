"""Deriving each edge's delay, capacity and metric from the columns that hold them."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from graphs.attributes import roles
from graphs.attributes.links import LinkTable, compute_great_circle_km
from graphs.attributes.options import Reading
from graphs.attributes.roles import DELAY, LENGTH
from graphs.attributes.units import DATA_RATE, DISTANCE, DURATION, PERCENTAGE, Quantity, split_words
from graphs.validation import format_list, format_quantity, make_unknown_name_error

Floats = NDArray[np.float64]

MS_PER_KM = 0.005
ZERO_PROBE_MESSAGE = (
    "may be a probe that failed; say with --zeros if it is down, unmeasured or a cost"
)


def derive_measures(links: LinkTable, reading: Reading, estimates_delay: bool = True) -> None:
    """Add the columns `capacity` and `delay`, with notes on where each came from.

    Without `estimates_delay`, a network with no delays, lengths or positions gets none.
    """
    _derive_capacity(links, reading)
    _choose_metric(links, reading.metric)
    if estimates_delay or _has_delay_source(links):
        _derive_delay(links, reading.delay)
    if is_none(reading.capacity) or "capacity" in links.numeric_names:
        links.candidates = []
    links.candidates = [
        name
        for name in _list_candidates(links)
        if not (roles.DELAY.is_mentioned(name) or PERCENTAGE.find_unit(name))
    ]


def is_none(option: object) -> bool:
    """Whether an option's value says that no column holds it."""
    return isinstance(option, str) and option.lower() == "none"


def apply_zero_rule(values: Floats, meaning: str, notes: list[str]) -> None:
    """Replace each 0 in `values` according to the option `zeros`."""
    if zero_count := int((values == 0).sum()):
        description = "a cost" if meaning == "cost" else meaning
        notes.append(
            f"{format_quantity(zero_count, 'zero')} read as {description} (--zeros switches that)"
        )
        values[values == 0] = {"cost": 0, "unmeasured": np.nan, "down": np.inf}[meaning]


def _list_candidates(links: LinkTable) -> list[str]:
    unresolved = links.unresolved_names
    return [name for name in dict.fromkeys(links.candidates) if name in unresolved]


def _find_measure(links: LinkTable, role: roles.Role) -> str | None:
    """A column of text counts only under the role's own heading, so that it is refused."""
    return role.find_heading(
        name for name in links.names if links.is_numeric(name) or role.matches_heading(name)
    )


def _select_column(links: LinkTable, option: str | None, default: str | None) -> str | None:
    """Mark as used, and return, the column that `option` names or else the `default`."""
    links.candidates = [name for name in links.candidates if name != default]
    if is_none(option):
        return None
    name = default if option is None else links.find_name(option)
    if name is not None:
        links.used.add(name)
    elif option is not None:
        raise make_unknown_name_error("edge attribute", option, links.names)
    return name


def _get_amounts(links: LinkTable, name: str) -> Floats:
    values = links.get_numbers(name)
    is_invalid = (values < 0) | np.isinf(values)
    links.reject_rows(name, is_invalid, "is not a finite number of at least 0")
    return values


def _read_in_base_unit(links: LinkTable, name: str, quantity: Quantity) -> Floats:
    """An empty cell is filled from a column with the same heading in another unit."""
    values = _get_amounts(links, name) * quantity.get_size(quantity.find_unit(name))
    for other in sorted(links.numeric_names):
        unit = quantity.find_unit(other)
        is_same_measure = unit and quantity.set_unit(other) == quantity.set_unit(name)
        if is_same_measure and quantity.find_unit(name) and np.isnan(values).any():
            amounts = _get_amounts(links, other) * quantity.get_size(unit)
            values = np.where(np.isnan(values), amounts, values)
            links.used.add(other)
    return values


def _derive_capacity(links: LinkTable, reading: Reading) -> None:
    is_derived = "capacity" in links.used  # for a road
    default = "capacity" if is_derived else _find_measure(links, roles.CAPACITY)
    name = _select_column(links, reading.capacity, default)
    if is_none(reading.capacity):
        links.data.pop("capacity", None)
    if name is None:
        return
    if reading.capacity is None and not links.is_numeric(name):
        links.used.remove(name)
        links.candidates.append(name)  # only traffic needs it, and will ask
        return
    if name != "capacity":
        unit = DATA_RATE.find_unit(name)
        links.data["capacity"] = _read_in_base_unit(links, name, DATA_RATE)
        links.used.add("capacity")
        links.ignored.discard("capacity")
        links.notes.append(f"capacity is from the attribute {name}")
        if unit:
            links.units["capacity"] = DATA_RATE.base_unit
    is_zero = links.data["capacity"] == 0
    if reading.zeros == "down":
        links.remove_rows(is_zero, "link", "with a capacity of 0")
    elif reading.zeros == "unmeasured":
        links.data["capacity"] = np.where(is_zero, np.nan, links.data["capacity"])


def _choose_metric(links: LinkTable, option: str | None) -> None:
    default = links.metric or roles.METRIC.find_heading(links.numeric_names)
    text_name = roles.METRIC.find_heading(links.names)
    if option is None and default is None and text_name is not None:
        texts, _ = links.encode_column(text_name)
        if 2 * sum(text[:1].isdigit() for text in texts) > len(texts):
            links.get_numbers(text_name)  # raises for the cell that is not a number
    requires_all = option is not None or default in links.candidates
    name = _select_column(links, option, default)
    if name is None:
        if is_none(option):
            links.metric = "delay"
        return
    if requires_all and (is_missing := np.isnan(_get_amounts(links, name))).any():
        raise ValueError(
            f"link {links.label_row(is_missing.argmax())} has no {name}; "
            "fill it in, or route by delay with --metric none"
        )
    links.metric = name


def _has_delay_source(links: LinkTable) -> bool:
    if "delay" in links.names:
        links.used.add("delay")
        return False
    has_column = any(role.find_heading(links.numeric_names) for role in (roles.DELAY, roles.LENGTH))
    return has_column or _has_positions(links)


def _has_positions(links: LinkTable) -> bool:
    return {"lon", "lat"} <= set(links.node_table.names)


def _derive_delay(links: LinkTable, option: str | None) -> None:
    """An edge's delay is the first that it has of `_list_delay_sources`, or else the median."""
    default = "delay" if "delay" in links.names else _find_measure(links, roles.DELAY)
    name = _select_column(links, option, default)
    length_name = _find_measure(links, roles.LENGTH)
    links.candidates = [other for other in links.candidates if other != length_name]
    if option is None and (name is None or np.isnan(_get_amounts(links, name)).all()):
        _check_delay_candidates(links, length_name)
    unit = links.units.get("delay", "ms")
    if name is None or DURATION.find_unit(name):  # a format's own unit does not apply
        unit = "ms"
    delays = np.full(len(links), np.nan)
    for values, origin, source_name in _list_delay_sources(links, name, length_name):
        is_new = np.isnan(delays) & ~np.isnan(values)
        np.copyto(delays, values, where=is_new)
        if is_new.any() and source_name != "delay":
            share = "" if is_new.all() else f" on {_describe_share(links, is_new)}"
            links.notes.append(f"delay is {origin}{share}")
            links.used.add(source_name)
        if not np.isnan(delays).any() or (name and (option is not None or unit != "ms")):
            break
    if np.isnan(delays).any():
        _estimate_missing_delays(links, delays, unit, option)
    links.data["delay"] = delays
    links.used.add("delay")
    links.ignored.discard("delay")
    links.units["delay"] = unit


def _check_delay_candidates(links: LinkTable, length_name: str | None) -> None:
    candidates = _list_candidates(links)
    if length_name is not None or not links.is_table or _has_positions(links):
        candidates = [name for name in candidates if may_be_duration(name)]
    if candidates:
        raise ValueError(
            f"cannot tell whether the delay is under {format_list(candidates)}; name its column "
            "with --delay, or have it estimated with --delay none (delay= in Python)"
        )


def may_be_duration(name: str) -> bool:
    if roles.DELAY.is_mentioned(name) or split_words(name) & {"time", "duration"}:
        return True
    return bool(DURATION.find_unit(name)) and not DATA_RATE.find_unit(name)


def _list_delay_sources(
    links: LinkTable, name: str | None, length_name: str | None
) -> Iterator[tuple[Floats, str, str]]:
    """By precedence: delays in ms, their description, and the column that they are from."""
    if name is not None:
        factor = DURATION.get_size(DURATION.find_unit(name))
        conversion = "" if factor == 1 else ", converted to ms"
        yield _read_in_base_unit(links, name, DURATION), f"the attribute {name}{conversion}", name
    if length_name is not None:
        km = _read_in_base_unit(links, length_name, DISTANCE)
        origin = f"5 µs per km of fibre, from the attribute {length_name}"
        yield km * MS_PER_KM, origin, length_name
    metric = links.metric or roles.METRIC.find_heading(links.names)
    if _has_positions(links):
        km = compute_great_circle_km(links.node_table.data, links.tails, links.heads)
        yield km * MS_PER_KM, "5 µs per km of great-circle distance", ""
    elif name is None and length_name is None and metric is not None and metric != "delay":
        yield _get_amounts(links, metric), f"the attribute {metric}, read as ms", metric


def _estimate_missing_delays(
    links: LinkTable, delays: Floats, unit: str, option: str | None
) -> None:
    is_missing = np.isnan(delays)
    positive = delays[delays > 0]
    estimate = np.median(positive) if len(positive) else 1.0
    delays[is_missing] = estimate
    links.notes.append(
        f"delay is estimated on {_describe_share(links, is_missing)}, for want of a delay, length "
        f"or position: {estimate:.3g} {unit}"
        + (", the median of the others" if len(positive) else " each")
    )
    other_names = [name for name in links.numeric_names if not roles.requires_numbers(name)]
    if is_missing.all() and other_names and option is None:
        links.notes.append(f"--delay can name one of the attributes {format_list(other_names)}")


def _describe_share(links: LinkTable, is_counted: NDArray[np.bool_]) -> str:
    total = links.count_links(np.ones(len(links), bool))
    return f"{links.count_links(is_counted):,} of {total:,} links"


MAX_LINK_METRIC = 2**24 - 1
"""Shortest paths ignore such an edge. Any other value, such as OSPF's 65535, is only a cost."""


def find_max_metric_edges(weights: NDArray[np.float64], attribute: str | None) -> NDArray[np.bool_]:
    """Flag the `weights` at `MAX_LINK_METRIC`, unless their `attribute` is a delay or a length."""
    if attribute is not None and (
        DELAY.find_heading([attribute]) or LENGTH.find_heading([attribute])
    ):
        return np.zeros(len(weights), bool)
    return weights == MAX_LINK_METRIC


def describe_drained_edges(drained: NDArray[np.bool_]) -> list[str]:
    """The assumption to report if any edge is `drained`."""
    count = int(drained.sum())
    if not count:
        return []
    subject = "1 edge has" if count == 1 else f"{count:,} edges have"
    return [
        f"{subject} IS-IS's maximum metric, {MAX_LINK_METRIC}: such an edge is drained, and "
        "neither static routing nor any policy for the whole network uses it"
    ]
