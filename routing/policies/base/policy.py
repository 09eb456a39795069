"""The public base class of policies, which validates input and steps a `Learner`."""

from __future__ import annotations

import secrets
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy import ascontiguousarray, ndarray
from numpy.typing import ArrayLike

from graphs.jit import Floats, Matrix, get_entry_point
from graphs.jit.randomness import derive_key
from graphs.network import Edge, Link, Network, Node
from graphs.path import Path
from graphs.problem import Problem
from graphs.validation import NoPath, validate_integer
from routing.losses import (
    get_path_edges,
    make_loss_error,
    parse_down_flags,
    parse_loss_row,
    validate_total,
)
from routing.policies.base.learner import NO_PATH, NOT_CHOSEN, REJECTED, Learner
from routing.policies.base.persistence import Persistent

_FLOAT = np.dtype(float)


FEEDBACK = ("total", "route", "full")
"""Feedback kinds, least informative first: the route's total, its edges' losses, all losses."""


class NeedsMoreFeedback(ValueError):
    """The feedback is less informative than the policy requires."""


class Policy(Persistent):
    """Picks a path from `source` to `target` each round, and learns from the links' losses."""

    learner: Learner
    needs: ClassVar[str | None] = "full"
    """The minimum feedback kind that the policy requires, or None if it does not learn."""

    def __init__(
        self, network: Network, source: Node, target: Node, seed: int | None, **options: Any
    ) -> None:
        if not isinstance(network, Network):
            raise ValueError(
                f"expected a Network, not {type(network).__name__}; "
                "make one with graphs.load, Network.from_edges or Network.from_networkx"
            )
        self.problem = Problem.of(network, source, target)
        self.network = network
        self.source = self.problem.source
        self.target = self.problem.target
        self.seed = (
            secrets.randbits(63) if seed is None else validate_integer("seed", seed, least=0)
        )
        self.options = options
        self._key = derive_key(self.seed, "policy")
        self._shape = (network.n_edges,)
        self._version = NO_PATH - 1
        super().__init__()
        self._acquire = self._lock.acquire
        self._release = self._lock.release

    def choose(self, down: Iterable[Edge] | None = None) -> Path:
        """Return this round's path, avoiding `down`: by default, the edges last reported as inf."""
        self._acquire()  # twice as fast as `with`
        try:
            if down is not None:
                self.learner.outages.mask.set_down(parse_down_flags(self.network, down))
            version = self._choose(self.learner, down is not None)
            if version != self._version:
                if version == NO_PATH:
                    raise self.problem.make_no_path_error()
                self._path = Path(self.network, self.learner.route.get_edges())
                self._version = version
            return self._path
        finally:
            self._release()

    def update(self, losses: ArrayLike | Mapping[Any, float]) -> None:
        """End the round with a loss for each edge: NaN if unmeasured, inf if down.

        `losses` may also map edges, such as `(tail, head)`, to losses; the others are unmeasured.
        """
        if type(losses) is ndarray and losses.dtype is _FLOAT and losses.shape == self._shape:
            row = ascontiguousarray(losses)  # numpy's attributes are slow to look up
        else:
            row = parse_loss_row(self.network, losses, self.rounds)
        self._acquire()
        try:
            status = self._update(self.learner, row)
        finally:
            self._release()
        if status:
            self._report_outcome(status, row)

    def update_path(self, path: Path | Iterable[Node], total: float) -> None:
        """End the round with only the `total` of a current or earlier `path`: inf if lost."""
        require_feedback(self, "total")
        edges = get_path_edges(self.network, path)
        total = validate_total(total)
        with self._lock:
            self.learner.observe_total(edges, total)
            self.update(np.full(self._shape, np.nan))

    def probes(self, count: int) -> list[Link]:
        """Return up to `count` links to measure in this round, besides those of the path."""
        edges = np.zeros(
            min(validate_integer("count", count, least=0), self.network.n_edges), np.uint32
        )
        with self._lock:
            with suppress(NoPath):
                self._decide_quietly()
            probe_count = self.learner.pick_probes(edges)
        return [self.network.link(edge) for edge in edges[:probe_count]]

    @property
    def rounds(self) -> int:
        """The number of completed rounds."""
        return self.learner.rounds

    @property
    def settings(self) -> dict[str, Any]:
        """The tuning parameters in use, including derived values."""
        return {}

    @property
    def regret_bound(self) -> float | None:
        """A bound on expected regret at the horizon or, with none, so far; None if none holds."""
        return self.compute_bound(max(self.rounds, self.options.get("horizon") or 0))

    def compute_bound(self, rounds: int) -> float | None:
        """Return the regret bound after `rounds` rounds, for the loss magnitudes seen so far."""
        return None

    def has_valid_bound(self, best: Path, reacting: bool) -> bool:
        """Return whether the bound holds against `best`, with adaptive losses if `reacting`."""
        return True

    def with_network(self, network: Network) -> Self:
        """Return a copy on a changed `network`. Links keep their learnt state, matched by name."""
        clone = type(self)(
            network, self.source, self.target, seed=self.seed, **self._translate_options(network)
        )
        with self._lock:
            clone.learner.inherit_state(self.learner, network.match_edges(self.network))
        clone.learner.refresh_all()
        for route in clone.learner.iterate_routes():
            if not clone.problem.is_path(route.get_edges()):
                route.set_edges(clone.problem.static_path.edges)
                route.commit_edges()
        return clone

    def _get_saved_name(self) -> str:
        name = type(self).__name__
        if not type(self).__module__.startswith("routing."):
            raise ValueError(f"only built-in policies can be saved, not {name}; pickle it instead")
        return name

    def _get_topology(self) -> tuple[Network, dict[str, int]]:
        return self.network, {"source": self.problem.start, "target": self.problem.end}

    def _get_options(self) -> dict[str, Any]:
        return {"seed": self.seed, **self.options}

    def _decide_quietly(self) -> None:
        """Compute this round's route without recording a call of `choose`."""
        learner = self.learner
        chosen = self.learner.chosen
        version = self._choose(learner, chosen)
        learner.unanswered -= 1
        if not chosen:
            learner.chosen = False
            learner.decided_for = -1
        if version == NO_PATH:
            raise self.problem.make_no_path_error()

    def _export_state(self) -> dict[str, Any]:
        with self._lock:
            return self.learner.export_state()

    def _restore_state(self, arrays: Mapping[str, Any]) -> None:
        self.learner.restore_state(arrays)
        if not all(
            self.problem.is_path(route.get_edges()) for route in self.learner.iterate_routes()
        ):
            raise LookupError("a route in it is not a path")

    def _share_estimate(
        self, losses: Matrix, shared_cache: Callable[[str, Callable[[], Any]], Any]
    ) -> None:
        """Reuse other pairs' estimates. Call it before a single run on exactly `losses`."""

    def _translate_options(self, network: Network) -> dict[str, Any]:
        return self.options

    def __repr__(self) -> str:
        scalar_options = {name: value for name, value in self.options.items() if np.isscalar(value)}
        options = "".join(f", {name}={value!r}" for name, value in scalar_options.items())
        endpoints = f"{self.network.name!r}, {self.source!r}, {self.target!r}"
        return f"<{type(self).__name__}({endpoints}{options}) after {self.rounds:,} rounds>"

    @cached_property
    def _choose(self) -> Callable[[Learner, bool], int]:
        return get_entry_point(type(self.learner).choose_route, type(self.learner))

    @cached_property
    def _update(self) -> Callable[[Learner, Floats], int]:
        return get_entry_point(type(self.learner).update_losses, type(self.learner))

    def _report_outcome(self, status: int, losses: Floats) -> None:
        name = type(self).__name__
        if status == REJECTED:
            raise make_loss_error(self.network, self.rounds, losses, self.learner.loss_bound)
        if status == NOT_CHOSEN:
            raise ValueError(
                f"{name} learns from the path that it played: call choose before update"
            )
        if self.needs:
            warnings.warn(
                f"only the route in use is being measured, and {name} does not explore the others; "
                "probe every link, or use Tracker",
                stacklevel=3,
            )


def require_feedback(policy: object, given: str) -> None:
    """Raise `NeedsMoreFeedback` if `policy` requires more than the feedback kind `given`.

    A user-defined class may declare its requirement in a `needs` attribute.
    """
    required_kind = getattr(policy, "needs", "total" if hasattr(policy, "update_path") else "route")
    if required_kind in FEEDBACK and FEEDBACK.index(required_kind) > FEEDBACK.index(given):
        reason = (
            "has no update_path, so it "
            if not hasattr(policy, "update_path") and given == "total"
            else ""
        )
        raise NeedsMoreFeedback(
            f"{type(policy).__name__} {reason}needs {required_kind} feedback, "
            f"and is given {given}; Tracker learns from any"
        )
