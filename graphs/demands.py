"""Demands: the traffic volume between each pair of nodes."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Iterator, Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from graphs.times import as_dates

_OWNED_ARRAYS: WeakValueDictionary[int, NDArray[Any]] = WeakValueDictionary()
"""The arrays that some `Demands` owns, by id. Another one may share them without a copy.

The read-only flag does not prove ownership: a caller's array may have a writeable base or view.
"""


def _take_ownership(array: NDArray[Any]) -> NDArray[Any]:
    """Make `array`, to which no caller has a reference, read-only and shareable."""
    array.flags.writeable = False
    _OWNED_ARRAYS[id(array)] = array
    return array


def _copy_unless_owned(values: Any, dtype: DTypeLike | None = None) -> NDArray[Any]:
    """Return `values` as a read-only, C-contiguous array that no caller can modify."""
    is_owned = id(values) in _OWNED_ARRAYS and not values.flags.writeable
    if is_owned and (dtype is None or values.dtype == dtype):
        return values
    return _take_ownership(np.array(values, dtype, order="C"))


@dataclasses.dataclass(frozen=True, eq=False)
class Demands:
    """Traffic between node indices: `volumes` has one entry per pair, or one such row per round.

    The arrays are read-only copies of the arguments, because kernels index with them unchecked.

    >>> origins, destinations, volumes = Demands([0, 1], [1, 2], [5, 7])
    >>> volumes
    array([5., 7.])
    """

    origins: NDArray[np.int64]
    destinations: NDArray[np.int64]
    volumes: NDArray[np.float64]
    times: NDArray[Any] | None = None
    """A time for each round of a series. Dates are in UTC if the input had a time zone."""
    notes: tuple[str, ...] = ()
    """The assumptions made while reading the demands."""
    zone: str | None = None
    """The time zone of the input times: a name, or an offset such as "+02:00"."""
    unit: str | None = None
    """The unit of `volumes`, such as "Mbit/s", if their source named one."""

    def __post_init__(self) -> None:
        fields = vars(self)
        for name in ("origins", "destinations"):
            ends = np.asarray(fields[name])
            if ends.ndim != 1 or ends.dtype.kind not in "iuf" or (ends != np.floor(ends)).any():
                raise ValueError(f"the demands' {name} must be a list of node indices")
            fields[name] = _copy_unless_owned(ends, np.int64)
        try:
            fields["volumes"] = _copy_unless_owned(self.volumes, np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(f"the demands' volumes must be numbers: {error}") from None
        fields["times"] = None if self.times is None else _copy_unless_owned(self.times)
        fields["notes"] = tuple(self.notes)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # pickle and deepcopy have already copied the arrays, but leave them writeable.
        vars(self).update(state)
        for value in state.values():
            if isinstance(value, np.ndarray):
                _take_ownership(value)

    @classmethod
    def of(cls, rows: ArrayLike) -> Demands | None:
        """Create demands from (origin, destination, volume) `rows`; None if there are no rows."""
        origins, destinations, volumes = np.array(rows, float).reshape(-1, 3).T
        return cls(origins, destinations, volumes) if len(volumes) else None

    @property
    def dates(self) -> NDArray[np.datetime64] | None:
        """`times` as datetime64, if they are dates or Unix times."""
        return as_dates(self.times)

    def replace(self, **fields: Any) -> Demands:
        """Return a copy with `fields` replaced. Unchanged arrays are shared."""
        return dataclasses.replace(self, **fields)

    def check(self, nodes: Sequence[Hashable]) -> None:
        """Raise `ValueError` unless these are well-formed demands among `nodes`."""
        n_pairs = len(self.origins)
        shape = self.volumes.shape
        if len(self.destinations) != n_pairs:
            raise ValueError(
                f"the demands have {n_pairs:,} origins but {len(self.destinations):,} destinations"
            )
        if len(shape) not in (1, 2) or shape[-1] != n_pairs or shape[:-1] == (0,):
            raise ValueError(
                f"the demands' volumes have shape {shape}, "
                f"where ({n_pairs},) or (rounds, {n_pairs}) is needed"
            )
        if self.times is not None and (len(shape) == 1 or self.times.shape != shape[:1]):
            raise ValueError(
                f"the demands need a time for each row of a series, but the times have shape "
                f"{self.times.shape} and the volumes {shape}"
            )
        for ends in (self.origins, self.destinations):
            if (out_of_range := (ends < 0) | (ends >= len(nodes))).any():
                raise ValueError(
                    f"the demands' ends must index the {len(nodes):,} nodes, "
                    f"but demand {out_of_range.argmax()} has {ends[out_of_range][0]}"
                )
        if not (valid := np.isfinite(self.volumes) & (self.volumes >= 0)).all():
            *round_, pair = np.unravel_index(valid.argmin(), shape)
            raise ValueError(
                "demands must be finite numbers of at least 0, but the one from "
                f"{nodes[self.origins[pair]]} to {nodes[self.destinations[pair]]} is "
                f"{self.volumes[*round_, pair]:g}" + "".join(f" in round {t}" for t in round_)
            )

    def __iter__(self) -> Iterator[NDArray[Any]]:
        return iter((self.origins, self.destinations, self.volumes))
