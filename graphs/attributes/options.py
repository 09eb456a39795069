"""The options that settle what a file leaves open."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from graphs.validation import make_unknown_name_error, validate_bool

MEASURE_OPTIONS = ("delay", "capacity", "metric")
"""These apply to any network."""
COLUMN_OPTIONS = ("where", "ignore", "units")
"""Each entry of these names a column, and applies to every file that has it."""
TABLE_OPTIONS = (*COLUMN_OPTIONS, "sheet", "decimal")
TIME_OPTIONS = ("time", "interval", "dates", "timezone", "repeats")
MATCHING_OPTIONS = ("missing", "zeros", "unprobed", "extra")
"""These apply to any trace."""
GRAPH_OPTIONS = (*MEASURE_OPTIONS, *COLUMN_OPTIONS, "zeros")
"""These apply to a topology in any format."""
NETWORK_OPTIONS = (*GRAPH_OPTIONS, "sheet", "decimal", "directed", "ends", "key", "nodes")
TRACE_OPTIONS = (*TABLE_OPTIONS, *TIME_OPTIONS, *MATCHING_OPTIONS, "ends", "key", "value", "loss")
DEMAND_OPTIONS = (*TABLE_OPTIONS, *TIME_OPTIONS, "ends", "value", "nodes")
FILE_OPTIONS = {
    "network": (*NETWORK_OPTIONS, *TIME_OPTIONS, "value"),
    "losses": TRACE_OPTIONS,
    "demands": DEMAND_OPTIONS,
}
"""The options that can be aimed at each file of a command, as in `demands_ends`."""
CHOICES = {
    "missing": ("unmeasured", "down"),
    "zeros": ("cost", "unmeasured", "down"),
    "loss": ("percent", "fraction", "none"),
    "unprobed": ("error", "drop", "delay"),
    "extra": ("error", "ignore"),
    "dates": ("day-first", "month-first"),
    "decimal": ("point", "comma"),
    "repeats": ("sum", "mean"),
}


class Condition(NamedTuple):
    """One entry of the option `where`."""

    column: str
    values: list[Any]
    is_negated: bool


@dataclass
class ColumnLog:
    """Which of the columns that options name have been found, over one or several files."""

    requested: set[str] = field(default_factory=set)
    matched: set[str] = field(default_factory=set)
    headings: list[str] = field(default_factory=list)
    depth: int = 0

    @contextmanager
    def check_matches(self) -> Iterator[None]:
        """On leaving the outermost use, raise if a requested column was in no file."""
        self.depth += 1
        try:
            yield
        finally:
            self.depth -= 1
        if self.depth == 0 and (unmatched := self.requested - self.matched):
            raise make_unknown_name_error("column", min(unmatched), self.headings)


@dataclass(frozen=True)
class Reading:
    """Each is a keyword of the loaders, and a command-line option of the same name."""

    delay: str | None = None
    """The edge attribute to use as delay, or "none"."""
    directed: bool | None = None
    """Whether a table's rows are one-way links."""
    ends: Sequence[str] | None = None
    """The two columns that name a link's ends."""
    time: str | None = None
    """The time column."""
    value: str | None = None
    """The column of measurements or volumes, or their array's key in an .npz file."""
    interval: str | float | None = None
    """Average over rounds of this length, such as "5min"."""
    dates: str | None = None
    """How to read 01/02/2024: "day-first" or "month-first"."""
    missing: str | None = None
    """What an empty cell means: "unmeasured" (the default) or "down"."""
    zeros: str | None = None
    """What a latency or a capacity of zero means: a "cost", "unmeasured" or "down"."""
    unprobed: str | None = None
    """For the network's links that a trace lacks: "error", "drop" them, or use their "delay"."""
    extra: str | None = None
    """For a trace's links that the network lacks: "error" or "ignore"."""
    capacity: str | None = None
    """The edge attribute to use as capacity, or "none"."""
    metric: str | None = None
    """The edge attribute that static routing minimises, or "none" for the delay."""
    key: str | None = None
    """The column that tells parallel links apart."""
    loss: str | None = None
    """What a trace's column of packet loss holds: a "percent" or a "fraction"; "none" skips it."""
    sheet: str | None = None
    """A workbook's sheet, by name or by number from 1."""
    decimal: str | None = None
    """The decimal mark: "point" or "comma"."""
    where: Mapping[str, Any] | Sequence[str] | None = None
    """The rows to read: {"status": ["Active", "Standby"]}, "status=Active,Standby" or "a!=b"."""
    ignore: Sequence[str] | None = None
    """Columns and attributes to read as if they were absent."""
    units: Mapping[str, str] | Sequence[str] | None = None
    """The units of columns: {"length": "km"} or "length=km"."""
    nodes: str | os.PathLike[str] | None = None
    """A table of nodes, or "none". For an array of demands without names, "positions"."""
    timezone: str | None = None
    """The zone of local times, such as "Europe/Berlin"."""
    repeats: str | None = None
    """What to do with rows of the same pair and time: "sum" or "mean"."""
    column_log: ColumnLog = field(default_factory=ColumnLog, repr=False, compare=False)

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if getattr(self, name) not in (None, *choices):
                raise make_unknown_name_error(f"value for {name}", getattr(self, name), choices)
        if self.directed is not None:
            validate_bool("directed", self.directed)
        self.column_log.requested.update(
            self.parse_ignored(),
            self.parse_units(),
            (condition.column for condition in self.parse_conditions()),
        )

    @classmethod
    def from_options(cls, options: Mapping[str, Any], log: ColumnLog | None = None) -> Reading:
        for name in sorted(options.keys() - set(OPTION_NAMES)):
            raise make_unknown_name_error("option", name, OPTION_NAMES)
        return cls(**options, column_log=log or ColumnLog())

    def reject_other_options(self, options: Iterable[str], subject: str) -> None:
        """Refuse any other option that was given, as the reader of `subject` would ignore it."""
        allowed = set(options)
        if self.column_log.depth > 1:  # another file may have the columns
            allowed.update(COLUMN_OPTIONS)
        for name in OPTION_NAMES:
            if getattr(self, name) is not None and name not in allowed:
                raise ValueError(f"the option {name} does not apply to {subject}")

    def parse_ignored(self) -> list[str]:
        return [
            name.strip()
            for entry in list_entries("ignore", self.ignore)
            for name in str(entry).split(",")
        ]

    def parse_units(self) -> dict[str, str]:
        units: dict[str, str] = {}
        for entry in list_entries("units", self.units):
            if isinstance(entry, Mapping):
                units |= {str(column): str(unit) for column, unit in entry.items()}
            else:
                units |= dict(_split_assignment("units", t, "length=km") for t in entry.split(","))
        return units

    def parse_conditions(self) -> list[Condition]:
        conditions = []
        for entry in list_entries("where", self.where):
            if isinstance(entry, Mapping):
                for column, value in entry.items():
                    values = list(value) if isinstance(value, list | tuple | set) else [value]
                    conditions.append(Condition(str(column), values, is_negated=False))
            else:
                column, text = _split_assignment("where", entry, "status=Active")
                values = list(dict.fromkeys([*text.split(","), text]))
                conditions.append(Condition(column.rstrip("! "), values, column.endswith("!")))
        return conditions


OPTION_NAMES = tuple(option.name for option in fields(Reading) if option.name != "column_log")


def list_entries(option: str, value: object) -> list[Any]:
    """The value of one of `COLUMN_OPTIONS`, as a list of texts and mappings."""
    if value is None:
        return []
    entries = value if isinstance(value, list | tuple | set) else [value]
    if not all(isinstance(entry, str | int | Mapping) for entry in entries):
        raise ValueError(f"{option} must be text or a list of texts, got {value!r}")
    return [entry if isinstance(entry, Mapping) else str(entry) for entry in entries]


def _split_assignment(option: str, text: str, example: str) -> tuple[str, str]:
    column, separator, value = text.partition("=")
    if not separator or not column.strip():
        raise ValueError(f"{option} must be written like {example}, got {text!r}")
    return column.strip(), value.strip()
