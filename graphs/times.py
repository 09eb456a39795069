"""The times of a series' rounds: plain numbers, Unix times, dates or times of day."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

EARLIEST_UNIX_TIME = 1e8
LATEST_UNIX_TIME = 9e9
"""1973 and 2255, in seconds. No round index is this large."""


def infer_ticks_per_second(unix_times: NDArray[Any]) -> float:
    """Infer from their magnitude whether `unix_times` count s, ms, µs or ns; return ticks per s."""
    tick_rates = (1e9, 1e6, 1e3)
    return next((rate for rate in tick_rates if unix_times.max() > EARLIEST_UNIX_TIME * rate), 1)


def as_dates(times: NDArray[Any] | None) -> NDArray[np.datetime64] | None:
    """Return dates unchanged, and Unix times in s, ms, µs or ns as dates; otherwise None."""
    if times is None or times.dtype.kind not in "iuf":
        return times if times is not None and times.dtype.kind == "M" else None
    ticks = infer_ticks_per_second(times)
    if not EARLIEST_UNIX_TIME < times.min() / ticks <= times.max() / ticks < LATEST_UNIX_TIME:
        return None
    if times.dtype.kind == "f":  # a float holds a Unix time only to the microsecond
        return np.rint(times * (1e6 / ticks)).astype("datetime64[us]").astype("datetime64[ns]")
    return (times.astype(np.int64) * int(1e9 / ticks)).astype("datetime64[ns]")
