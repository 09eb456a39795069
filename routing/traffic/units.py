"""Parsing of user-supplied durations and rates into a network's units."""

from __future__ import annotations

from typing import Any

from graphs.attributes import roles
from graphs.attributes.units import DATA_RATE, DURATION, Quantity
from graphs.network import Network
from graphs.validation import validate_float
from routing.losses import MAX_LOSS


def get_time_unit(network: Network) -> str:
    """Return the unit of the network's delays. A hop, or an unnamed unit, counts as 1 ms."""
    return network.delay_unit if network.delay_unit in DURATION.units else DURATION.base_unit


def parse_amount(
    name: str, value: Any, quantity: Quantity, example: str, *, zero: bool = False
) -> tuple[float, str]:
    """Parse `value` into a number and its unit symbol, which is "" if it has none.

    The number must be positive, or non-negative if `zero` is true.
    """
    unit = ""
    if isinstance(value, str):
        try:
            value, unit = quantity.parse_amount(value) or (float(value), "")
        except ValueError:
            raise ValueError(
                f'{name} must be a number, or one with a unit such as "{example}", got {value!r}'
            ) from None
    return validate_float(name, value, zero=zero, most=MAX_LOSS), unit


def parse_duration(name: str, value: Any, network: Network, *, zero: bool = False) -> float:
    """Return `value` in the network's delay unit, from a number in it or a string like "20us"."""
    amount, unit = parse_amount(name, value, DURATION, "50ms", zero=zero)
    time_unit = get_time_unit(network)
    return amount * DURATION.get_size(unit or time_unit) / DURATION.get_size(time_unit)


def parse_capacity(value: Any, network: Network, mbps_per_unit: float | None) -> float:
    """Return `value` in the network's capacity unit, from a number or a string such as "100G".

    `mbps_per_unit` is the size of that unit, if the traffic model has determined it.
    """
    amount, unit = parse_amount("capacity", value, DATA_RATE, "100G")
    network_unit = network.units.get("capacity", DATA_RATE.base_unit)
    if unit and network_unit not in DATA_RATE.units:
        raise ValueError(f"capacity is in {unit}, but the network's are in {network_unit}")
    if unit:
        return (
            amount * DATA_RATE.get_size(unit) / (mbps_per_unit or DATA_RATE.get_size(network_unit))
        )
    column = (
        roles.CAPACITY.find_heading(name for name in network.edge_data if name != "capacity") or ""
    )
    column_unit = DATA_RATE.find_unit(column)
    if column_unit not in ("", network_unit):
        raise ValueError(
            f"capacity = {amount:g} is ambiguous, as the network's column {column} was converted "
            f'to {network_unit}; write "{amount:g} {column_unit}" or "{amount:g} {network_unit}"'
        )
    return amount
