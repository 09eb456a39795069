"""Losses that were measured, or computed beforehand."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from graphs.arrays import fill_masked, get_edge_labels
from graphs.io.trace import Trace
from graphs.jit import Matrix, kernel
from graphs.jit.randomness import derive_subkey, draw_uniform
from graphs.network import Network
from routing.adversaries.adversary import KEPT_ENTRIES, Adversary


class Replay(Adversary):
    """A (T, M) array of losses, which is read in place and never copied in full."""

    lasting = False
    lost: Matrix | None = None
    """The probability that a sample is lost, by round and link."""

    def __init__(self, network: Network, losses: ArrayLike) -> None:
        super().__init__(network)
        try:
            self.values = fill_masked(losses)
            if self.values.dtype.kind not in "biuf":
                self.values = self.values.astype(float)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"losses must be a (rounds, edges) array of numbers: {error}"
            ) from None
        if (labels := get_edge_labels(losses)) is not None and self.values.ndim == 2:
            columns = self.values
            self.values = np.full((len(self.values), network.n_edges), np.nan)
            self.values[:, network.get_distinct_edges(labels)] = columns
        if self.values.ndim != 2 or self.values.shape[1] != network.n_edges or not len(self.values):
            raise ValueError(
                f"losses have shape {self.values.shape}, but need a row for each round "
                f"and a column for each of the {network.n_edges} edges"
            )
        self.rounds = len(self.values)
        self.unit = ""
        flags = self.values.flags
        self.in_place = self.values.dtype == float and flags.c_contiguous and flags.aligned

    @classmethod
    def of(cls, trace: Trace) -> Replay:
        replay = cls(trace.network, trace.values)
        replay.times = trace.times
        replay.notes = trace.notes
        replay.unit = trace.unit
        replay.zone = trace.zone
        replay.lost = trace.lost
        replay.in_place &= trace.lost is None
        return replay

    @property
    def samples(self) -> Matrix:
        return self.values

    def create_reference(self) -> Callable[[], Adversary | None]:
        if self.values.size <= KEPT_ENTRIES:
            return lambda: self
        template = copy.copy(self)
        values = weakref.ref(self.values)
        del template.values

        def dereference_losses() -> Adversary | None:
            clone = copy.copy(template)
            clone.values = values()  # type: ignore[assignment]
            return None if clone.values is None else clone

        return dereference_losses

    def block(self, start: int, out: Matrix) -> Matrix:
        rows = self.values[start : start + len(out)]
        if self.in_place:
            return rows
        # A column-major array, as pandas gives, is faster to transpose once it is in the cache.
        out[:] = rows.copy("F") if self.values.flags.f_contiguous else rows
        if self.lost is not None:
            _drop_samples(
                np.array(self.lost[start : start + len(out)], float), self.key, start, out
            )
        return out


@kernel
def _drop_samples(probabilities: Matrix, key: int, start: int, out: Matrix) -> None:
    for row in range(len(out)):
        round_key = derive_subkey(key, start + row)
        for edge in range(out.shape[1]):
            out[row, edge] = (
                np.inf
                if draw_uniform(round_key, edge) < probabilities[row, edge]
                else out[row, edge]
            )
