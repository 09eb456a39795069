"""A table's columns as the attributes of links or nodes: numbers where they can be, else text."""

from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from graphs.attributes import roles
from graphs.attributes.links import ArrayColumns
from graphs.attributes.units import DURATION, PERCENTAGE, Quantity, normalise_heading
from graphs.io.tables.table import Table, is_text, to_flags


def convert_columns(table: Table, out: ArrayColumns) -> list[str]:
    """Add the unused columns to `out`, under normalised names.

    Returns the names of those that may be measures.
    """
    table.check_unique(table.unused_names)
    paired_names = {
        name for pair in roles.find_direction_pairs(table.names).values() for name in pair
    }
    candidates = []
    for index, heading in enumerate(table.data):
        if heading in table.used:
            continue
        name = normalise_heading(heading) or f"column_{index + 1}"
        if heading in table.ignored:
            out.notes.append(f"the column {heading} is ignored")
            continue
        new_name, values = _convert_column(table, heading, name, heading in paired_names)
        if new_name in out.data:
            raise ValueError(f"two columns are headed {heading!r}; rename one")
        out.data[new_name] = values
        out.aliases[name] = new_name
        out.aliases |= {alias: new_name for alias, old in table.aliases.items() if old == heading}
        if heading in table.filtered:
            out.filtered[new_name] = table.filtered[heading]
        if _may_be_measure(table, heading, values, is_first=index == 0):
            candidates.append(new_name)
    return candidates


def _convert_column(
    table: Table, heading: str, name: str, allows_negative: bool
) -> tuple[str, NDArray[Any]]:
    """A column's `name`, which gains a unit if only its cells had one, and its values."""
    is_numeric = table.is_numeric(heading)
    is_required = roles.requires_numbers(name)
    is_measure = any(role.find_heading([name]) for role in (*roles.MEASURES, roles.METRIC))
    if is_measure and is_text(table.data[heading]):
        is_error = to_flags(pc.equal(table.data[heading], "#N/A"))
        table.reject_rows(heading, is_error, "is a failed lookup; fill it in, or leave it empty")
    errors = []
    for quantity in _list_quantities(name, is_numeric):
        heading_unit = quantity.find_unit(name)
        try:
            amounts, unit = table.read_amounts(
                [heading], quantity, heading_unit, roles.may_time_out(name)
            )
        except ValueError as error:
            errors.append(error)
            continue
        if unit != heading_unit and roles.BUFFER.matches_heading(name):
            break  # its cells' units may be of several kinds, so they stay text
        if (is_required or roles.METRIC.matches_heading(name)) and not allows_negative:
            table.reject_rows(heading, amounts[:, 0] < 0, "is negative")
        return (name if unit == heading_unit else quantity.set_unit(name)), amounts[:, 0]
    if errors and (is_required or (is_measure and is_numeric)):
        raise errors[0]
    cells = table.data[heading].to_pylist()
    return name, np.array(["" if cell is None else str(cell) for cell in cells], object)


def _list_quantities(name: str, is_numeric: bool) -> list[Quantity]:
    """What a column's cells may be amounts of. One headed speed may hold 1Gbps or 30 mph."""
    if roles.RISK_GROUPS.matches_heading(name):
        return []
    named = [
        role.quantity
        for role in (*roles.MEASURES, roles.SPEED)
        if role.quantity and (role.matches_heading(name) or role.is_mentioned(name))
    ]
    if roles.TRAVEL_TIME.matches_heading(name):
        return [DURATION]
    if roles.requires_numbers(name) and named:
        return named
    if not (named or is_numeric or roles.requires_numbers(name)):
        return []
    if roles.BUFFER.matches_heading(name):
        return [DURATION]
    return [*named, *(role.quantity for role in roles.MEASURES if role.quantity), PERCENTAGE]


def _may_be_measure(table: Table, heading: str, values: NDArray[Any], is_first: bool) -> bool:
    if roles.IDENTIFIER.is_mentioned(heading):
        return False
    if values.dtype != float:  # numbers with a typo among them, but not addresses such as 10.0.0.1
        return table.is_numeric(heading) and table.get_first_text(heading).count(".") < 2
    is_row_number = is_first and len(values) > 1 and (np.diff(values) == 1).all()
    return not (np.isnan(values).all() or is_row_number or heading == "column 1")
