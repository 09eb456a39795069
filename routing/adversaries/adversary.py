"""The base class of all sources of losses."""

from __future__ import annotations

import copy
import math
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from graphs.jit import Flags, Floats, Ints, Matrix
from graphs.jit.randomness import derive_key
from graphs.network import Network
from graphs.path import Path
from graphs.problem import Problem
from graphs.validation import validate_integer
from routing.traffic.link_costs import OwnLoad

BLOCK_ENTRIES = 1 << 18
"""The number of losses in a block: enough to amortise Python's overhead, yet fit in the cache."""
KEPT_ENTRIES = 1 << 20
"""The maximum number of a user's losses to which a result holds a strong reference."""


class Block(NamedTuple):
    """The losses of consecutive rounds, valid until the next block is requested."""

    start: int
    losses: Matrix
    signals: tuple[Flags, Flags] | None = None
    """The edges whose failure the routers have signalled, and those whose failure they will."""
    own: OwnLoad | None = None


@dataclass(frozen=True, eq=False)
class Change:
    """A change to some edges or demands, from round `start` up to `end`."""

    start: int
    end: int
    edges: Ints
    down: bool = False
    detect: int | None = None
    """Rounds until the routers signal the failure; by default the run's, or else none."""
    slowdown: float = 1.0
    extra_delay: float = 0.0
    capacity_factor: float = 1.0
    capacity: float = math.nan
    surge: Floats | None = None
    """A factor for each of the traffic's demands."""


class Segment(NamedTuple):
    """The rounds from `start` up to `stop`, in which the same changes are active."""

    start: int
    stop: int
    changes: tuple[Change, ...]
    down: Flags
    signalled: Flags
    """The edges in `down` whose failure has been detected."""


class Adversary:
    """A source of losses. A subclass implements `block`, which must be deterministic."""

    rounds: int | None = None
    """The number of rounds, or None if it is unbounded."""
    times: NDArray[Any] | None = None
    zone: Any = None
    """The time zone in which the user gave `times`."""
    notes: tuple[str, ...] = ()
    """The model's assumptions."""
    in_place = False
    """Whether `block` returns rows of a stored array, at no cost."""
    lasting = True
    """Whether the losses can be regenerated at any later time, whatever the caller does."""
    foreseeable = True
    """Whether a round's losses are known before the earlier rounds are played."""
    signalling = False
    """Whether its blocks come with signals."""
    carries_own = False
    """Whether the pair's own traffic loads the route that is played."""
    penalty = 0.0
    """The loss that the round loop adds to each edge of the previous round's path."""

    def __init__(self, network: Network, seed: int = 0) -> None:
        self.network = network
        self.seed = seed
        self.key = derive_key(seed, "losses")
        self.unit = network.delay_unit

    def block(self, start: int, out: Matrix) -> Matrix:
        """Return the losses of `len(out)` rounds from `start`, in `out` or in another array."""
        raise NotImplementedError

    @property
    def samples(self) -> Matrix | None:
        """The (T, M) losses that it replays, if any."""
        return None

    @property
    def depends_on_pair(self) -> bool:
        """Whether two pairs with the same seed can see different losses."""
        return self.reacts

    @property
    def reacts(self) -> bool:
        """Whether the losses depend on the paths played."""
        return self.penalty > 0 or self.carries_own or not self.foreseeable

    def set_path_source(self, previous: Callable[[], Path | None]) -> None:
        """Register `previous`, which returns the previous round's path in the coming run."""

    def bind_to_pair(
        self, problem: Problem, detect: int | None, timeout: float | None
    ) -> Adversary:
        """Return these losses for the node pair of `problem`, with the run's options."""
        return self

    def create_reference(self) -> Callable[[], Adversary | None]:
        """Return a reference to losses that are not `lasting`, which retains little memory."""
        return weakref.ref(self)

    def iterate_blocks(self, rounds: int, longer: int = 1) -> Iterator[Block]:
        edge_count = self.network.n_edges
        block_size = self._get_block_size() * longer
        buffer = np.empty((min(block_size, rounds), edge_count))
        for start in range(0, rounds, block_size):
            yield self.get_block(start, buffer[: rounds - start])

    def get_block(self, start: int, out: Matrix) -> Block:
        block = self.block(start, out)
        if np.shape(block) != out.shape:
            raise ValueError(
                f"{type(self).__name__}.block gave shape {np.shape(block)}, not {out.shape}"
            )
        if self.penalty and block is not out:  # the round loop will write into it
            out[:], block = block, out
        return Block(start, np.ascontiguousarray(block, float))

    def _get_block_size(self) -> int:
        return max(BLOCK_ENTRIES // self.network.n_edges, 1)

    def losses(self, rounds: int | None = None) -> Matrix:
        """Return the losses of the first `rounds` rounds as one (T, M) array."""
        if self.reacts:
            raise ValueError(
                f"{type(self).__name__}'s losses depend on the paths played, so they are no fixed "
                "array; pass the adversary itself to simulate"
            )
        return np.array(
            self.block(0, np.empty((self.resolve_round_count(rounds), self.network.n_edges)))
        )

    def find_largest_loss(self, rounds: int) -> float:
        """Return the maximum finite loss in the first `rounds` rounds, including the penalty."""
        peaks = (
            np.max(b.losses, where=b.losses < np.inf, initial=0)
            for b in self.iterate_blocks(rounds)
        )
        return float(max(peaks)) + self.penalty

    def resolve_round_count(self, rounds: int | None) -> int:
        """Return `rounds` after validation or, if it is None, the number available."""
        if rounds is None and self.rounds is None:
            raise ValueError(
                f"{type(self).__name__} can go on for ever: say how many rounds to run"
            )
        round_count = validate_integer(
            "rounds", self.rounds if rounds is None else rounds, most=200_000_000
        )
        if self.rounds is not None and round_count > self.rounds:
            raise ValueError(
                f"{round_count:,} rounds were asked for, but the losses have only {self.rounds:,}"
            )
        return round_count

    def copy_with_seed(self, seed: int) -> Self:
        """Return a copy of the model with a different `seed`."""
        clone = copy.copy(self)
        clone.seed = seed
        clone.key = derive_key(seed, "losses")
        return clone

    def extend_to(self, network: Network) -> Adversary | None:
        """Return these losses on a `network` with appended edges, or None if unsupported."""
        return None

    def apply_changes(self, segment: Segment, network: Network) -> Adversary:
        """Return these losses under `segment.changes`. The result fills the array it is given."""
        return _ChangedLosses(self, network, segment.changes)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} losses on {self.network.name}>"


class _ChangedLosses(Adversary):
    """Losses with no model of load: a change affects only its own edges."""

    def __init__(self, base: Adversary, network: Network, changes: tuple[Change, ...]) -> None:
        super().__init__(network, base.seed)
        self.base = base
        self.changes = changes

    def block(self, start: int, out: Matrix) -> Matrix:
        edge_count = self.base.network.n_edges
        if edge_count < self.network.n_edges:  # an added edge has its declared delay
            out[:, :edge_count] = self.base.block(start, np.empty((len(out), edge_count)))
            factor = self.network.get_delay_factor(self.base.unit)
            out[:, edge_count:] = self.network.delay[edge_count:] * factor
        elif (losses := self.base.block(start, out)) is not out:
            out[:] = losses
        for change in self.changes:
            if change.slowdown != 1 or change.extra_delay:
                out[:, change.edges] = out[:, change.edges] * change.slowdown + change.extra_delay
        return out
