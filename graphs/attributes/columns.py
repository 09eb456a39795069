"""Named columns, their declared units, and the record of which ones a reader has used.

Units that are declared outside a heading: by an option, a column or a graph attribute.
Each is moved into the heading of the column that it describes, where the later stages find it.
"""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphs.attributes import roles
from graphs.attributes.options import Condition, Reading
from graphs.attributes.roles import Role
from graphs.attributes.units import (
    DATA_RATE,
    DISTANCE,
    DURATION,
    VEHICLE_RATE,
    VELOCITY,
    Quantity,
    normalise_heading,
)
from graphs.validation import format_list, format_quantity, make_unknown_name_error

MAX_LISTED_COLUMNS = 200


@dataclass(kw_only=True)
class Columns(ABC):
    """The rows of any source. A subclass knows how the cells are stored."""

    data: dict[str, Any]
    lines: NDArray[np.int64]
    """For each row, its number in the source."""
    row_label: str = "line"
    notes: list[str] = field(default_factory=list)
    used: set[str] = field(default_factory=set)
    ignored: set[str] = field(default_factory=set)
    filtered: dict[str, Condition] = field(default_factory=dict)
    """The entries of the option `where`, by the column on which each has selected rows."""
    aliases: dict[str, str] = field(default_factory=dict)
    """For each renamed column, its present name by its original, normalised heading."""

    @abstractmethod
    def encode_column(self, name: str) -> tuple[list[Any], NDArray[np.int64]]:
        """The column's distinct cells, and each row's index among them."""

    @abstractmethod
    def get_cell(self, name: str, row: int) -> Any: ...

    @abstractmethod
    def is_numeric(self, name: str) -> bool: ...

    @abstractmethod
    def scale_column(self, name: str, quantity: Quantity, symbols: NDArray[np.str_]) -> None:
        """Convert a column to the base unit, from a unit for each row."""

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def names(self) -> list[str]:
        return [name for name in self.data if name not in self.ignored]

    @property
    def unused_names(self) -> list[str]:
        return [name for name in self.names if name not in self.used]

    @property
    def unresolved_names(self) -> list[str]:
        """The columns that neither a reader nor an option has dealt with."""
        return [name for name in self.unused_names if name not in self.filtered]

    def find_name(self, spelling: object) -> str | None:
        """The column with this heading, in any letter case and punctuation."""
        if str(spelling) in self.data:
            return str(spelling)
        names = {normalise_heading(name): name for name in reversed(self.data)} | self.aliases
        normalised = normalise_heading(str(spelling))
        name = names.get(normalised) or names.get(f"column_{normalised}")
        return name if name in self.data else None

    def get_name(self, spelling: object) -> str:
        if (name := self.find_name(spelling)) is None:
            raise make_unknown_name_error("column", spelling, self.data)
        return name

    def claim_column(self, role: Role, spelling: str | None = None) -> str | None:
        """Mark as used, and return, the column that an option names or else the one for `role`."""
        name = self.get_name(spelling) if spelling else role.find_heading(self.unused_names)
        if name is not None:
            self.used.add(name)
        return name

    def rename_column(self, name: str, new_name: str) -> None:
        if new_name != name and new_name in self.data:
            raise ValueError(f"the columns {name} and {new_name} hold the same thing; remove one")
        self.data = {new_name if key == name else key: cells for key, cells in self.data.items()}
        self.aliases = {key: new_name if old == name else old for key, old in self.aliases.items()}
        self.aliases[normalise_heading(name)] = new_name
        if name in self.used:
            self.used = self.used - {name} | {new_name}
        if name in self.filtered:
            self.filtered[new_name] = self.filtered.pop(name)

    def select_rows(self, rows: NDArray[np.int64]) -> None:
        self.data = {name: cells.take(rows) for name, cells in self.data.items()}
        self.lines = self.lines[rows]

    def remove_rows(self, is_removed: NDArray[np.bool_], noun: str, reason: str) -> None:
        if is_removed.any():
            self.notes.append(f"{format_quantity(is_removed.sum(), noun)} {reason} left out")
            self.select_rows(np.flatnonzero(~is_removed))

    def locate_row(self, row: int | np.integer[Any]) -> str:
        return f"{self.row_label} {self.lines[row]}"

    def reject_rows(self, name: str, is_invalid: NDArray[np.bool_], problem: str) -> None:
        """Raise for the first row that `is_invalid`, with its cell in the column `name`."""
        if is_invalid.any():
            row = int(is_invalid.argmax())
            cell = self.get_cell(name, row)
            text = "" if cell in ("", None) else f" {str(cell)[:40]!r}"
            raise ValueError(f"{self.locate_row(row)}: {name}{text} {problem}")

    def normalise_column(self, name: str) -> tuple[list[str], NDArray[np.int64]]:
        """`encode_column`, with each distinct cell as `normalise_cell` gives it."""
        cells, codes = self.encode_column(name)
        return [normalise_cell(cell) for cell in cells], codes

    def note_unused(self, subject: str = "columns") -> None:
        resolved = self.used | self.filtered.keys()
        if names := [name for name in self.data if name not in resolved]:
            self.notes.append(f"{subject} not used: {format_list(names, MAX_LISTED_COLUMNS)}")

    def apply_filters(self, reading: Reading) -> None:
        """Apply the entries of the options `ignore` and `where` that name one of these columns."""
        self.apply_ignored(reading)
        for name, condition in self.list_conditions(reading):
            is_kept = self.evaluate_condition(name, condition)
            if not is_kept.any():
                raise ValueError(
                    f"the option where leaves no row: {name} holds {self.describe_values(name)}"
                )
            self.filtered[name] = condition
            self.remove_rows(~is_kept, "row", f"with another {name}")

    def apply_ignored(self, reading: Reading) -> None:
        reading.column_log.headings += self.data
        for spelling in reading.parse_ignored():
            if (name := self.find_name(spelling)) is not None:
                reading.column_log.matched.add(spelling)
                self.ignored.add(name)

    def list_conditions(self, reading: Reading) -> list[tuple[str, Condition]]:
        conditions = []
        for condition in reading.parse_conditions():
            if (name := self.find_name(condition.column)) is not None:
                reading.column_log.matched.add(condition.column)
                conditions.append((name, condition))
        return conditions

    def evaluate_condition(self, name: str, condition: Condition) -> NDArray[np.bool_]:
        spellings, codes = self.normalise_column(name)
        values = [normalise_cell(value) for value in condition.values]
        return np.isin(spellings, values)[codes] != condition.is_negated

    def describe_values(self, name: str) -> str:
        return format_list(sorted(map(repr, format_cells(self.encode_column(name)[0]))), 6)


def format_cells(cells: Iterable[Any]) -> list[str]:
    """Cells as users typed them: 7 for 7.0, and nothing for NaN."""
    texts = []
    for cell in cells:
        if cell is None or cell != cell:
            texts.append("")
        else:
            texts.append(f"{cell:.15g}" if isinstance(cell, float) else str(cell).strip())
    return texts


def normalise_cell(cell: Any) -> str:
    """A cell's text, without the differences in letter case and in how a number was stored."""
    return format_cells([cell])[0].casefold().removesuffix(".0")


_ROLES_WITH_UNITS = (*roles.MEASURES, roles.SPEED, roles.BUFFER)
_QUANTITIES = (DATA_RATE, DURATION, DISTANCE, VELOCITY, VEHICLE_RATE)


def apply_units(
    columns: Columns,
    reading: Reading,
    graph_attributes: Mapping[str, Any] | None = None,
    value_name: str | None = None,
) -> set[str]:
    """Apply every declared unit, and return the `graph_attributes` that held one.

    An option overrides a column of units, which overrides a heading, which overrides the graph.

    Args:
        value_name: a series' column of values, which a column headed only "unit" describes.
    """
    if value_name is not None:
        columns.aliases["value"] = value_name
    option_targets = set()
    for subject, spelling in reading.parse_units().items():
        for name in _find_targets(columns, subject):
            reading.column_log.matched.add(subject)
            option_targets.add(_set_units(columns, name, [spelling], "the option units"))
    for unit_name in roles.UNIT.find_all(columns.unused_names):
        _apply_unit_column(columns, unit_name, reading, option_targets)
    applied = set()
    for attribute in roles.UNIT.find_all(graph_attributes or ()):
        spelling = str((graph_attributes or {})[attribute])
        for name in _find_described_columns(columns, attribute, [spelling]):
            applied.add(attribute)
            if not _has_unit(name):
                _set_units(columns, name, [spelling], f"the graph attribute {attribute}", attribute)
    return applied


def _apply_unit_column(
    columns: Columns, unit_name: str, reading: Reading, option_targets: set[str]
) -> None:
    cells, codes = columns.encode_column(unit_name)
    spellings = format_cells(cells)
    targets = _find_described_columns(columns, unit_name, spellings)
    targets = [name for name in targets if not _is_superseded(columns, name, reading)]
    for name in targets:
        if name not in option_targets:
            _set_units(columns, name, spellings, f"the column {unit_name}", unit_name, codes)
    if targets:
        del columns.data[unit_name]  # a copy of the network must not be converted again


def _find_described_columns(columns: Columns, unit_name: str, spellings: list[str]) -> list[str]:
    """The columns that a heading such as length_unit, with these cells, is about."""
    filled = [spelling for spelling in spellings if spelling]
    subject = re.sub(r"(^|_)(unit_of_measure|units?|uom)($|_)", "", normalise_heading(unit_name))
    if not filled:
        return []
    if subject:
        targets = _find_targets(columns, subject)
        return [name for name in targets if _is_measure(name) or _find_quantity(name, filled)]
    if "value" in columns.aliases:
        return _find_targets(columns, "value")
    candidates = [
        name
        for name in columns.names
        if (_is_measure(name) or roles.SPEED.matches_heading(name)) and _find_quantity(name, filled)
    ]
    candidates = [name for name in candidates if not _has_unit(name)] or candidates
    if len({_strip_direction(name) for name in candidates}) > 1:
        raise ValueError(
            f"{unit_name} may be the unit of any of {format_list(candidates)}; "
            f"head it like {candidates[0]}_unit"
        )
    return candidates


def _find_targets(columns: Columns, subject: str) -> list[str]:
    """The column that `subject` names by heading or by role, with its reverse direction's."""
    name = columns.find_name(subject)
    stem = normalise_heading(subject if name is None else name)
    stems = {
        name: _strip_direction(name)
        for name in columns.names
        if not roles.UNIT.matches_heading(name)
    }
    if name is None and stem not in stems.values():
        subject_roles = [role for role in _ROLES_WITH_UNITS if role.matches_heading(subject)]
        if stem == "time":
            subject_roles = [roles.TRAVEL_TIME, roles.DELAY]
        matches = (role.find_heading(set(stems.values())) for role in subject_roles)
        stem = next(filter(None, matches), "")
    return [other for other in stems if other == name or stems[other] == stem]


def _strip_direction(name: str) -> str:
    marker = roles.split_direction(name)
    return normalise_heading(name) if marker is None else marker.stem


def _is_measure(name: str) -> bool:
    return any(role.find_heading([name]) for role in roles.MEASURES)


def _has_unit(name: str) -> bool:
    return any(quantity.find_unit(name) for quantity in _QUANTITIES)


def _is_superseded(columns: Columns, name: str, reading: Reading) -> bool:
    """Whether the capacity is under another heading, as the Zoo's LinkSpeedRaw is for LinkSpeed."""
    capacity_name = roles.CAPACITY.find_heading(columns.names)
    return (
        capacity_name is not None
        and normalise_heading(capacity_name) == f"{normalise_heading(name)}_raw"
        and reading.capacity is None
    )


def _find_quantity(name: str, spellings: list[str]) -> Quantity | None:
    """The quantity that suits the heading `name` and has all these units."""
    quantities = [
        role.quantity
        for role in (roles.BUFFER, *roles.MEASURES)
        if role.quantity and role.find_heading([name])
    ]
    if DATA_RATE in quantities:
        quantities.append(VEHICLE_RATE)
    for quantity in quantities or _QUANTITIES:
        if all(quantity.parse_unit(spelling) for spelling in spellings):
            return quantity
    return None


def _set_units(
    columns: Columns,
    name: str,
    spellings: list[str],
    origin: str,
    ignorable: str | None = None,
    codes: Any = None,
) -> str:
    """Put a unit in the heading `name`, and return the new heading.

    With `codes`, each row has its own unit among `spellings`.
    """
    quantity = _find_quantity(name, [text for text in spellings if text] or spellings)
    if quantity is None:
        remedy = f", or give --ignore {normalise_heading(ignorable)}" if ignorable else ""
        raise ValueError(
            f"{origin} gives {name} in {format_list(map(repr, spellings))}, which is not a known "
            f"unit for it; write one such as ms, km or Mbps{remedy}"
        )
    symbols = [quantity.parse_unit(spelling) for spelling in spellings]
    if len(set(symbols)) == 1:
        new_name = quantity.set_unit(name, symbols[0])
    else:
        row_symbols = np.array([symbol or quantity.find_unit(name) for symbol in symbols])[codes]
        columns.scale_column(name, quantity, row_symbols)
        new_name = quantity.set_unit(name)
    columns.rename_column(name, new_name)
    columns.notes.append(f"the unit of {name} is from {origin}")
    return new_name
