"""A trace: a measurement for each edge and round."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphs.network import Network
from graphs.times import as_dates
from graphs.validation import TooLarge

MAX_CELLS = 500_000_000


@dataclass(frozen=True, eq=False, repr=False)
class Trace:
    """`values[t, e]` is edge e's measurement in round t: NaN for none, inf if it was down."""

    network: Network
    values: NDArray[np.float64]
    times: NDArray[Any] | None = None
    unit: str = ""
    notes: tuple[str, ...] = ()
    lost: NDArray[np.float64] | None = None
    """Shaped like `values`: the chance that a round on the edge is lost, which is 1 where the value
    is inf. None if the trace has no chance between 0 and 1."""
    zone: str | None = None
    """The zone that the times came with: a name, or an offset such as "+02:00". They are in UTC."""

    @property
    def dates(self) -> NDArray[np.datetime64] | None:
        """`times` as datetime64, if they are dates or Unix times."""
        return as_dates(self.times)

    def __repr__(self) -> str:
        return f"<Trace of {len(self.values):,} rounds on {self.network!r}>"


def format_time(time: Any) -> str:
    return str(time).removesuffix(".000000000")


def check_series_size(round_count: int, link_count: int) -> None:
    if round_count * link_count > MAX_CELLS:
        raise TooLarge(
            f"{round_count:,} rounds of {link_count:,} links are past the limit of {MAX_CELLS:,} "
            "values; use a longer --interval, or look for a stray time"
        )
