"""Road networks, where delay is the time to drive an edge and congestion follows a BPR curve."""

import re
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from graphs.attributes import roles
from graphs.attributes.links import LinkTable, compute_great_circle_km
from graphs.attributes.options import Reading
from graphs.attributes.units import (
    DATA_RATE,
    DISTANCE,
    DURATION,
    VEHICLE_RATE,
    VELOCITY,
    find_time_unit,
    normalise_heading,
)

Floats = NDArray[np.float64]

DEFAULT_SPEED_KPH = 50.0
DEFAULT_BPR_ALPHA = 0.15
DEFAULT_BPR_POWER = 4.0
PLAUSIBLE_MEDIAN_KM = (0.002, 150.0)
MAX_DETOUR_RATIO = 30.0
"""The largest plausible ratio between lengths and the distances of their ends, or its inverse."""

_CAR_USES = re.compile(r"auto(mobile)?s?|all|cars?|sov|drive|motor.*|vehicles?|passenger|[acp]")
_OTHER_USES = re.compile(
    r"walk|ped(estrian)?s?|foot|bike|bicycle|bus|transit|rail(way)?|tram|ferry|aeroway|trucks?"
    r"|hov.*|taxi|emergency|parking|shoulder|none|[wbt]"
)
_PATH_FACILITIES = re.compile(r"sidewalk|crosswalk|bikeway|footway|cycleway|walkway|railway")
_NUMBER_LIST = re.compile(r"[\d.eE+-]*|nan|\[[\d.eE+\s,'\"-]*\]")
_SPEED_TEXT = re.compile(r"(\d+(?:[.,]\d+)?)\s*([a-z/]*)")


def is_street_map(links: LinkTable) -> bool:
    """Whether the columns are those of OSMnx or of GMNS, both of which list one-way links."""
    return _is_openstreetmap(links) or is_gmns(links)


def is_road_table(links: LinkTable, reading: Reading) -> bool:
    names = links.names
    if is_street_map(links):
        return True
    if DATA_RATE.find_unit(roles.CAPACITY.find_heading(names) or ""):
        return False
    speed_name = roles.SPEED.find_heading(names) or ""
    if (
        roles.TRAVEL_TIME.find_heading(names)
        or roles.LANE_CAPACITY.find_heading(names)
        or VELOCITY.find_unit(speed_name)
        or speed_name == "maxspeed"
        or VEHICLE_RATE.find_unit(roles.ROAD_CAPACITY.find_heading(names) or "")
        or _has_bpr_parameters(links)
    ):
        return True
    is_settled = reading.capacity or reading.delay or roles.DELAY.find_heading(names)
    if speed_name and roles.LANES.find_heading(names) and not is_settled:
        raise ValueError(
            f"{speed_name} beside lanes may be a road's; if so give its unit, as in --units "
            f"{speed_name}=km/h, and if it is a data rate, give --capacity {speed_name}"
        )
    return False


def _has_bpr_parameters(links: LinkTable) -> bool:
    names = links.numeric_names
    alpha_name = roles.BPR_ALPHA.find_heading(names)
    power_name = roles.BPR_POWER.find_heading(names)
    if alpha_name is None or power_name is None or roles.ROAD_CAPACITY.find_heading(names) is None:
        return False
    # A fibre has an alpha and a beta too. A road would also have a time or a speed.
    is_greek = normalise_heading(power_name) == "beta"
    return not (
        is_greek and roles.LENGTH.find_heading(names) and not roles.SPEED.find_heading(names)
    )


def _is_openstreetmap(links: LinkTable) -> bool:
    creator = str(links.graph_attributes.get("created_with", ""))
    return "osmnx" in creator.lower() or roles.OSM_TAG.find_heading(links.names) is not None


def is_gmns(links: LinkTable) -> bool:
    return roles.GMNS_TAG.find_heading(links.names) is not None


def remove_closed_roads(links: LinkTable) -> None:
    """Leave out the links that cars may not use, unless that is all of them."""
    is_closed = np.zeros(len(links), bool)
    is_declared = np.zeros(len(links), bool)
    if (name := links.claim_column(roles.ALLOWED_USES)) and name not in links.filtered:
        cells, codes = links.normalise_column(name)
        groups = links.graph_attributes.pop("use_groups", {})
        if normalise_heading(name) == "modes":  # AequilibraE has a letter for each
            cells = [" ".join(cell) if re.fullmatch("[cwbt]+", cell) else cell for cell in cells]
        allowed = [_allows_cars(cell, groups) for cell in cells]
        links.reject_rows(
            name,
            np.array([answer is None for answer in allowed])[codes],
            f"may or may not include cars; choose the rows with --where {name}=VALUE, "
            f"or give --ignore {name}",
        )
        is_closed = np.array([not answer for answer in allowed])[codes]
        is_declared = np.array([cell != "" for cell in cells])[codes]
    elif name:
        return
    if is_gmns(links):
        if (name := roles.LANES.find_heading(links.numeric_names)) is not None:
            is_closed |= (links.data[name] == 0) & ~is_declared
        if (name := roles.FACILITY_TYPE.find_heading(links.unresolved_names)) is not None:
            cells, codes = links.normalise_column(name)
            is_path = np.array([_PATH_FACILITIES.fullmatch(cell) is not None for cell in cells])
            is_closed |= is_path[codes] & ~is_declared
    if not is_closed.all():
        links.remove_rows(is_closed, "link", "closed to cars")


def _allows_cars(cell: str, groups: dict[str, str]) -> bool | None:
    uses = set(re.findall(r"\w+", cell))
    for _ in groups:  # a group may contain groups
        uses = {use for name in uses for use in re.findall(r"\w+", groups.get(name, name))}
    if not uses or any(_CAR_USES.fullmatch(use) for use in uses):
        return True
    return False if all(_OTHER_USES.fullmatch(use) for use in uses) else None


def derive_road_columns(links: LinkTable, reading: Reading) -> None:
    """Add `delay`, `capacity` in vehicles an hour, and the BPR parameters `b` and `power`."""
    has_delay = (
        "delay" in links.names if is_street_map(links) else roles.DELAY.find_heading(links.names)
    )
    if not has_delay:
        _derive_travel_times(links, checks_lengths=reading.delay is None)
    _derive_road_capacity(links)
    for name, role, default in (
        ("b", roles.BPR_ALPHA, DEFAULT_BPR_ALPHA),
        ("power", roles.BPR_POWER, DEFAULT_BPR_POWER),
    ):
        source_name = role.find_heading(links.numeric_names)
        values = np.full(len(links), np.nan) if source_name is None else links.data[source_name]
        if np.isnan(values).any():
            links.notes.append(f"the BPR parameter {name} is {default:g} where none is given")
        links.data[name] = np.where(np.isnan(values), default, values)
        links.used |= {name, source_name or name}
        links.ignored.discard(name)
    _add_fixed_costs(links)
    if normalise_heading(roles.METRIC.find_heading(links.numeric_names) or "") == "cost":
        links.metric = "delay"  # a road's cost is money
    if is_street_map(links):
        links.candidates = []


def _derive_travel_times(links: LinkTable, checks_lengths: bool) -> None:
    """The travel time, or else length over speed, in seconds."""
    time_name = links.claim_column(roles.TRAVEL_TIME)
    length_name = roles.LENGTH.find_heading(links.names)
    if time_name is None and length_name is None:
        return
    time_unit = find_time_unit(time_name or "")
    if normalise_heading(time_name or "").startswith("vdf"):
        time_unit = time_unit or "min"
    seconds = (
        _parse_numbers(links, time_name, _sum_list) * DURATION.get_size(time_unit or "s") / 1000
    )
    is_untimed = np.isnan(seconds)
    note = (
        "delay is length over speed" if is_untimed.all() else f"delay is the attribute {time_name}"
    )
    default_unit = links.units.get("length", "m")
    length_unit = DISTANCE.find_unit(length_name or "") or default_unit
    if length_name is not None and is_untimed.any():
        lengths = _parse_numbers(links, length_name, _sum_list)
        speed_name = links.claim_column(roles.SPEED)
        speed_unit = VELOCITY.find_unit(speed_name or "") or links.units.get("speed", "km/h")
        if checks_lengths and not DISTANCE.find_unit(length_name):
            length_unit = _choose_length_unit(links, length_name, lengths, speed_name)
        kph = _parse_numbers(links, speed_name, lambda text: _average_speeds(text, speed_unit))
        kph = kph * VELOCITY.get_size(speed_unit)
        is_known = kph > 0
        default_kph = float(np.median(kph[is_known])) if is_known.any() else DEFAULT_SPEED_KPH
        note += f", with lengths in {length_unit} and speeds in {speed_unit}"
        if count := int((is_untimed & ~is_known).sum()):
            note += f"; {count:,} links with no speed are estimated at {default_kph:g} km/h"
        km = lengths * DISTANCE.get_size(length_unit)
        seconds[is_untimed] = (3600 * km / np.where(is_known, kph, default_kph))[is_untimed]
        links.used.add(length_name)
    is_in_seconds = is_street_map(links) or time_unit or is_untimed.any()
    links.data["delay"] = seconds
    links.used.add("delay")
    links.candidates = [name for name in links.candidates if not roles.SPEED.matches_heading(name)]
    links.units.pop("speed", None)
    links.units |= {"delay": "s" if is_in_seconds else "time units", "length": length_unit}
    links.notes.append(note)


def _choose_length_unit(
    links: LinkTable, name: str, lengths: Floats, speed_name: str | None
) -> str:
    """The unit of lengths whose heading has none. It is an error if they are absurd in it."""
    unit = links.units.get("length", "")
    positive = lengths[lengths > 0]
    if not len(positive) or (_is_openstreetmap(links) and not is_gmns(links)):
        return unit or "m"
    median = float(np.median(positive))
    remedy = f"give the unit with an option such as --units {name}=km (m, km, mi or ft)"
    if not unit:
        # GMNS without config.csv: miles over mph give the same times as km over km/h.
        has_speed_unit = VELOCITY.find_unit(speed_name or "") or "speed" in links.units
        if median < 5 and is_gmns(links) and not has_speed_unit:
            return "km"
        if median < 5 or positive.max() < 100:
            raise ValueError(f"{name} has no unit, and its median is {median:g}; {remedy}")
        unit = "m"
    km = lengths * DISTANCE.get_size(unit)
    is_plausible = PLAUSIBLE_MEDIAN_KM[0] <= np.median(km[km > 0]) <= PLAUSIBLE_MEDIAN_KM[1]
    if {"lon", "lat"} <= set(links.node_table.names):
        distances = compute_great_circle_km(links.node_table.data, links.tails, links.heads)
        if (is_known := (distances > 0) & (km > 0)).any():
            ratio = np.median(km[is_known] / distances[is_known])
            is_plausible = 1 / MAX_DETOUR_RATIO <= ratio <= MAX_DETOUR_RATIO
    if not is_plausible:
        raise ValueError(f"a median {name} of {median:g} {unit} is implausible here; {remedy}")
    return unit


def _derive_road_capacity(links: LinkTable) -> None:
    """GMNS gives capacity for one lane, and its volume-delay columns for the whole link."""
    names = links.numeric_names
    total_name = roles.ROAD_CAPACITY.find_heading(names)
    lanes_name = roles.LANES.find_heading(names)
    if (
        is_gmns(links)
        and lanes_name
        and "capacity" in names
        and not roles.LANE_CAPACITY.find_heading(names)
    ):
        links.data["capacity_per_lane"] = links.data["capacity"]
    lane_name = links.claim_column(roles.LANE_CAPACITY)
    if lane_name is not None:
        lanes = np.ones(len(links)) if lanes_name is None else links.data[lanes_name]
        capacity = links.get_numbers(lane_name) * np.where(lanes > 0, lanes, 1)
        links.used.add(lanes_name or lane_name)
        links.notes.append("capacity is given for one lane, so is multiplied by lanes")
    elif total_name is not None:
        capacity = links.data["capacity" if "capacity" in names else total_name]
    else:
        return
    if total_name not in (None, "capacity"):
        capacity = np.where(np.isnan(links.data[total_name]), capacity, links.data[total_name])
        links.notes.append(f"capacity is from the attribute {total_name}")
    links.data["capacity"] = capacity
    links.used |= {"capacity", total_name or "capacity"}
    links.units["capacity"] = VEHICLE_RATE.base_unit


def _add_fixed_costs(links: LinkTable) -> None:
    """TNTP's generalised cost adds toll_factor x toll and distance_factor x length to the time.

    These do not grow with congestion, so `b` shrinks to keep delay x b as it was.
    """
    for attribute, role in (("toll_factor", roles.TOLL), ("distance_factor", roles.LENGTH)):
        factor = float(links.graph_attributes.pop(attribute, None) or 0)
        name = role.find_heading(links.numeric_names)
        if factor == 0 or name is None or "delay" not in links.data:
            continue
        times = links.data["delay"]
        costs = times + factor * np.nan_to_num(links.data[name])
        time_shares = np.divide(times, costs, out=np.ones(len(links)), where=costs > 0)
        links.data |= {"delay": costs, "b": links.data["b"] * time_shares}
        links.used.add(name)
        links.notes.append(f"delay includes {factor:g} x {name}, which congestion does not scale")


def _parse_numbers(links: LinkTable, name: str | None, parse: Callable[[str], float]) -> Floats:
    if name is None:
        return np.full(len(links), np.nan)
    if links.is_numeric(name):
        return links.data[name]
    cells, codes = links.encode_column(name)
    if parse is _sum_list:
        is_invalid = np.array([_NUMBER_LIST.fullmatch(cell) is None for cell in cells])
        links.reject_rows(name, is_invalid[codes], "is not a number, or lacks the others' unit")
    return np.array([parse(cell) for cell in cells])[codes]


def _sum_list(text: str) -> float:
    """A length or a time, which is a list where streets were merged."""
    parts = re.findall(r"\d+\.?\d*(?:[eE][+-]?\d+)?", text)
    return sum(map(float, parts)) if parts else np.nan


def _average_speeds(text: str, default_unit: str) -> float:
    """The mean of a field such as "50", "30|40 mph" or "['30 mph', '50']", in `default_unit`."""
    speeds = []
    for value in re.split(r"['\"]|, ", text.lower()):
        amounts = _SPEED_TEXT.findall(value)
        for number, spelling in amounts:  # one value's lanes share the unit at its end
            unit = VELOCITY.parse_unit(spelling or amounts[-1][1]) or default_unit
            factor = VELOCITY.get_size(unit) / VELOCITY.get_size(default_unit)
            speeds.append(float(number.replace(",", ".")) * factor)
    return sum(speeds) / len(speeds) if speeds else np.nan
