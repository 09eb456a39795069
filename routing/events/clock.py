"""Conversion between round indices and timestamps."""

from __future__ import annotations

import datetime
from functools import cached_property
from typing import Any

import numpy as np

from graphs.jit import Ints
from graphs.times import as_dates
from routing.adversaries.adversary import Adversary

EventTime = int | datetime.time | datetime.date | str
EPOCH = np.datetime64(0, "us")
LONG_PAUSE = 3
"""A pause is an interval between rounds longer than this multiple of the median interval."""
MOST_PAUSES = 100


class Clock:
    """`times` holds each round's time in UTC, or is None if the rounds have no timestamps.

    Times are displayed in `zone`, which defaults to the time zone of `losses`.
    """

    def __init__(self, losses: Adversary, zone: datetime.tzinfo | str | None = None) -> None:
        times = losses.times
        self.zone = zone or losses.zone
        self.dated = times is None or times.dtype.kind != "m"
        self.times: Any = as_dates(times) if self.dated else EPOCH + times  # type: ignore[operator]
        if times is not None and self.times is not None and times.dtype.kind not in "mM":
            self.zone = self.zone or datetime.UTC  # Unix times

    def round_at(self, time: EventTime) -> int:
        """Return the index of the first round at or after `time`."""
        if isinstance(time, int):
            return time
        if self.times is None:
            raise ValueError(f"{time} is not a round's number, and these losses have no times")
        timestamp = self.parse_time(time).to_datetime64()
        tolerance = np.diff(self.times).max(initial=self._step)
        if not self.times[0] - tolerance <= timestamp <= self.times[-1] + tolerance:
            span = self.format_span(0, len(self.times))
            raise ValueError(f"{time} is outside the trace, which runs from {span}")
        return int(self.times.searchsorted(timestamp))

    def parse_time(self, time: EventTime) -> Any:
        """Return `time` as a pandas Timestamp; a naive one represents UTC."""
        import pandas as pd

        try:
            if self.dated:
                return pd.to_datetime(str(time), format="ISO8601")
            return pd.Timestamp(f"1970-01-01 {datetime.time.fromisoformat(str(time))}")
        except ValueError:
            example = "2024-03-01 14:30" if self.dated else "14:30:00"
            raise ValueError(
                f"cannot read {str(time)!r} as a time; write it like {example}"
            ) from None

    def format_round(self, round_: int) -> str:
        """Return a label such as "round 78" or "2024-03-01 14:30 UTC"."""
        if self.times is None:
            return f"round {round_:,}"
        return " ".join(filter(None, self._format_time(self.times[round_])))

    def format_span(self, start: int, end: int) -> str:
        """Return a label such as "rounds 78 to 120" or "2024-03-01 14:30 to 18:00 UTC"."""
        if self.times is None:
            return f"rounds {start:,} to {end:,}"
        (day, time, zone), end_parts = (
            self._format_time(self.times[start]),
            self._format_time(self._resolve_end(end)),
        )
        words = (
            day,
            time,
            zone * (zone != end_parts[2]),
            "to",
            end_parts[0] * (end_parts[0] != day),
            *end_parts[1:],
        )
        return " ".join(filter(None, words))

    def find_round(self, round_: int, end: bool = False) -> int:
        """Return the axis coordinate, in rounds or ms, of the start of `round_`.

        If `end` is true, return that of the end of the previous round instead.
        """
        if self.times is None:
            return int(round_)
        time = self._resolve_end(round_) if end and round_ else self.times[round_]
        return int((time + self._axis_offset - EPOCH) // np.timedelta64(1, "ms"))

    @property
    def axis_title(self) -> str:
        """The title of the time axis.

        The axis keeps the first round's UTC offset, so that it stays monotonic when clocks go back.
        """
        if self.times is None:
            return "round"
        day, _, zone = self._format_time(self.times[0])
        return "time" + (f" ({zone})" if zone else "") + (f", from {day}" if day else "")

    @cached_property
    def pauses(self) -> Ints:
        """The indices of the rounds that follow a long pause."""
        if self.times is None:
            return np.zeros(0, int)
        steps = np.diff(self.times)
        longest = np.argsort(steps)[-MOST_PAUSES:]
        return longest[steps[longest] > LONG_PAUSE * self._step] + 1

    @cached_property
    def _step(self) -> Any:
        steps = np.diff(self.times)
        return np.sort(steps)[(len(steps) - 1) // 2] if len(steps) else np.timedelta64(1, "m")

    @cached_property
    def _axis_offset(self) -> Any:
        return np.timedelta64(self._localise_time(self.times[0]).utcoffset() or 0, "us")

    @cached_property
    def _precision(self) -> str:
        units = {"minutes": np.timedelta64(1, "m"), "seconds": np.timedelta64(1, "s")}
        exact_units = (
            name for name, unit in units.items() if not ((self.times - EPOCH) % unit).any()
        )
        return next(exact_units, "milliseconds" if self._step < units["seconds"] else "seconds")

    def _resolve_end(self, end: int) -> Any:
        is_segment_end = end == len(self.times) or end in self.pauses
        return self.times[end - 1] + self._step if is_segment_end else self.times[end]

    def _localise_time(self, time: Any) -> Any:
        import pandas as pd

        return pd.Timestamp(time, tz="UTC").tz_convert(self.zone)

    def _format_time(self, time: Any) -> tuple[str, str, str]:
        local = self._localise_time(time)
        day = local.date().isoformat() if self.dated else ""
        return day, local.time().isoformat(self._precision), local.tzname() or ""
