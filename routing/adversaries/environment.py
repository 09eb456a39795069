"""The environment of a run: an adversary's losses under failures and other changes."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterator
from typing import Self

import numpy as np

from graphs.jit import Flags, Ints, Matrix
from graphs.network import Network
from graphs.problem import Problem
from routing.adversaries.adversary import Adversary, Block, Change, Segment
from routing.adversaries.traffic import Traffic


class Environment(Adversary):
    """`base` under `changes`, on a `network` that may have edges appended."""

    signalling = True

    def __init__(self, base: Adversary, network: Network, changes: list[Change]) -> None:
        super().__init__(network, base.seed)
        self.base = base if network is base.network else base.extend_to(network) or base
        self.rounds = base.rounds
        self.times = base.times
        self.zone = base.zone
        self.unit = base.unit
        self.changes = changes
        self.penalty = base.penalty
        self.lasting = base.lasting
        self._set_detection_delay(0)

    def bind_to_pair(
        self, problem: Problem, detect: int | None, timeout: float | None
    ) -> Adversary:
        clone = self.copy_with_detection(detect)
        clone.base = self.base.bind_to_pair(problem, detect, timeout)
        clone.carries_own = clone.base.carries_own
        return clone

    def copy_with_detection(self, detect: int | None) -> Self:
        """Return a copy with `detect` as the delay of the failures that specify none."""
        clone = copy.copy(self)
        clone._set_detection_delay(detect or 0)
        return clone

    @property
    def depends_on_pair(self) -> bool:
        return True  # `bind_to_pair` sets the detection delay

    def require_traffic(self) -> Traffic:
        """Return `base`, for a caller that needs its demands."""
        if not isinstance(self.base, Traffic):
            raise ValueError('the whole network needs losses of kind "traffic", which have demands')
        return self.base

    def block(self, start: int, out: Matrix) -> Matrix:
        for segment in self.iterate_segments(start, start + len(out)):
            self._fill_block(segment, out[segment.start - start : segment.stop - start])
        return out

    def iterate_blocks(self, rounds: int, longer: int = 1) -> Iterator[Block]:
        """Yield blocks that end wherever the conditions change."""
        size = self._get_block_size()
        buffer = np.empty((min(size, rounds), self.network.n_edges))
        for start in range(0, rounds, size):
            for segment in self.iterate_segments(start, min(start + size, rounds)):
                yield self._fill_block(segment, buffer[: segment.stop - segment.start])

    def iterate_segments(self, start: int, stop: int) -> Iterator[Segment]:
        """Split rounds `start` to `stop` wherever a change starts, ends or is detected."""
        candidates = self._find_active_changes(start, stop, np.arange(len(self.changes)))
        boundaries = np.unique(
            np.r_[start, stop, self._spans[candidates].ravel().clip(start, stop)]
        )
        for segment_start, segment_stop in itertools.pairwise(boundaries.tolist()):
            active = self._find_active_changes(segment_start, segment_stop, candidates)
            detected = active[self._spans[active, 2] <= segment_start]
            yield Segment(
                segment_start,
                segment_stop,
                tuple(self.changes[index] for index in active),
                self._find_down_edges(active),
                self._find_down_edges(detected),
            )

    def get_down_edges(self, round_: int) -> Flags:
        return next(self.iterate_segments(round_, round_ + 1)).down

    def _set_detection_delay(self, default_delay: int) -> None:
        spans = []
        for change in self.changes:
            delay = default_delay if change.detect is None else change.detect
            spans.append((change.start, change.end, change.start + delay))
        self._spans = np.array(spans, int).reshape(-1, 3)  # the rounds of start, end and detection
        # A change may last for many blocks, and applying it can require rerouting all demands.
        self._cached: tuple[tuple[Change, ...], Adversary] | None = None

    def _find_active_changes(self, start: int, stop: int, candidates: Ints) -> Ints:
        spans = self._spans[candidates]
        return candidates[(spans[:, 0] < stop) & (spans[:, 1] > start)]

    def _find_down_edges(self, change_indices: Ints) -> Flags:
        down = np.zeros(self.network.n_edges, bool)
        for index in change_indices:
            change = self.changes[index]
            down[change.edges] |= change.down
        return down

    def _fill_block(self, segment: Segment, out: Matrix) -> Block:
        cached = self._cached
        if cached is None or cached[0] != segment.changes:
            cached = self._cached = segment.changes, self.base.apply_changes(segment, self.network)
        own_load = cached[1].get_block(segment.start, out).own
        out[:, segment.down] = np.inf
        signals = segment.signalled, segment.down & ~segment.signalled
        return Block(segment.start, out, signals, own_load)


def as_environment(losses: Adversary) -> Environment:
    """Return `losses` as an environment, which has no changes if it was not one."""
    return losses if isinstance(losses, Environment) else Environment(losses, losses.network, [])
