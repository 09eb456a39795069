"""A list of events, resolved against one network and one source of losses."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from graphs.validation import format_quantity
from routing.adversaries.adversary import Adversary
from routing.adversaries.environment import Environment
from routing.adversaries.traffic import Traffic
from routing.events.clock import Clock
from routing.events.kinds import Add, Outage, Random, read_event


class Window(NamedTuple):
    """The rounds of an event, from `start` up to but not including `end`."""

    event: str
    start: int
    end: int
    sudden: bool = True
    """Whether the event takes effect at `start`, and not at random times."""

    @property
    def middle(self) -> int:
        return (self.start + self.end) // 2

    def find_overlapping(self, windows: Sequence[Window]) -> list[str]:
        """Return the names of the other events whose `windows` overlap this one."""
        others = (other for other in windows if other is not self)
        return [o.event for o in others if o.start < self.end and self.start < o.end]


class Timeline:
    def __init__(self, tables: Sequence[Mapping[str, Any]], losses: Adversary, rounds: int) -> None:
        if not losses.foreseeable:
            raise ValueError("events cannot be laid over a function that reacts to the path")
        self.tables = [dict(table) if isinstance(table, Mapping) else table for table in tables]
        self.rounds = rounds
        self.network = losses.network
        self.events = []
        self.windows = []
        self._networks = {}
        for index, table in enumerate(tables):
            with _number_event_in_errors(index):
                event = read_event(table)
                start, end = event.resolve_window(losses, rounds)
                self.network = event.extend_network(self.network, losses)
            if isinstance(event, Add):
                self._networks[index] = self.network
            self.events.append(event)
            name = event.name or event.describe_event()
            self.windows.append(Window(name, start, end, not isinstance(event, Random)))
        self.apply_to(losses)
        timestamps = [
            t for e in self.events for t in (e.start, e.end) if not isinstance(t, int | None)
        ]
        self._zones = [Clock(losses).parse_time(time).tzinfo for time in timestamps]
        self.zone = next(filter(None, self._zones), None)

    def apply_to(self, losses: Adversary) -> Environment:
        """Return `losses`, with their own seed, under the events."""
        changes = []
        for index, event in enumerate(self.events):
            with _number_event_in_errors(index):
                changes += event.list_changes(
                    self._networks.get(index, self.network), losses, self.rounds, index
                )
        return Environment(losses, self.network, changes)

    def list_assumptions(self, losses: Adversary, detect: int | None) -> list[str]:
        notes = []
        for event, window in zip(self.events, self.windows, strict=True):
            if isinstance(event, Outage):
                has_own_delay = event.detect is not None
                subject = f"“{window.event}”" if has_own_delay else "a failure"
                notes.append(
                    f"{subject} is detected after {format_quantity(delay, 'round')}, "
                    "and traffic that is sent over it until then is lost"
                    if (delay := event.detect if has_own_delay else detect)
                    else f"{subject} is signalled at once, before any policy chooses (detect = 0)"
                )
        if not isinstance(losses, Traffic):
            notes.append("no load shifts: the other links keep the delays that they would have had")
        if None in self._zones and (self.zone or Clock(losses).zone):
            notes.append("an event's time that has no zone is read as UTC")
        for index, network in self._networks.items():
            delay = network.delay[-1] * network.get_delay_factor(losses.unit)
            attributes = [f"delay {delay:.3g} {losses.unit}".strip()]
            if network.default_metric != "delay":
                attributes.append(
                    f"{network.default_metric} {network.weights(network.default_metric)[-1]:.3g}"
                )
            if isinstance(losses, Traffic) and not network.edge_data["capacity"][-1] > 0:
                attributes.append("the median capacity")
            notes.append(f"{self.events[index].describe_event()} with {', '.join(attributes)}")
        return notes


@contextmanager
def _number_event_in_errors(index: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"event {index + 1}: {error}") from None
