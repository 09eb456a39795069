"""The feedback that a policy receives for each round, and its delay."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from graphs.jit import Flags, Floats, IndexMatrix, Indices, Ints, Matrix, Struct, kernel
from graphs.jit.vectors import copy_array, fill_array
from graphs.problem import Problem
from graphs.validation import make_unknown_name_error, validate_float, validate_integer
from routing.estimates.outages import Outages
from routing.losses import MAX_LOSS
from routing.policies.base.policy import FEEDBACK, require_feedback

TOTAL, ROUTE, FULL = range(len(FEEDBACK))
MAX_WAITING = 200_000_000
"""The maximum number of losses buffered because of `lag`."""


@dataclass(frozen=True)
class Feedback:
    """The options of `simulate` that determine the feedback."""

    kind: str = "full"
    probes: int = 0
    lag: int = 0
    detect: int | None = None
    timeout: float | None = None

    def __post_init__(self) -> None:
        if self.kind not in FEEDBACK:
            raise make_unknown_name_error("feedback", self.kind, FEEDBACK[::-1])
        for name in ("probes", "lag", *(["detect"] if self.detect is not None else [])):
            object.__setattr__(
                self, name, validate_integer(name, getattr(self, name), least=0, most=10**9)
            )
        if self.timeout is not None:
            validate_float("timeout", self.timeout, most=MAX_LOSS)
        if self.probes and self.kind == "full":
            raise ValueError("full feedback measures every edge: probes go with route or total")

    def count_delayed_rounds(self, rounds: int, edges: int) -> int:
        """Return the number of rounds to buffer. Raise if their losses exceed `MAX_WAITING`."""
        delayed_rounds = min(self.lag, rounds)
        validate_integer(
            "lag times the number of edges", delayed_rounds * edges, least=0, most=MAX_WAITING
        )
        return delayed_rounds

    def validate_policy(self, policy: object) -> None:
        """Raise `NeedsMoreFeedback` unless `policy` can learn from this feedback kind."""
        require_feedback(policy, self.kind)


class FeedbackQueue(Struct):
    """A ring buffer of one policy's feedback. Round t uses slot t % (lag + 1).

    A failure is either *signalled* by the routers, who also signal its repair, or found from the
    feedback. Until it is detected, the edge reads as unmeasured.
    """

    kind: int
    detect: int
    is_transparent: bool  # a round in which all is up and measured bypasses the queue
    previews: bool  # the policy is shown the coming losses
    sent: int
    rows: Matrix
    totals: Floats
    paths: IndexMatrix
    hops: Ints
    signals: Matrix  # 1 where the row's infinity was signalled
    probes: Indices
    n_probes: int
    rounds_dead: Ints  # by edge: the current number of consecutive rounds down
    any_dead: bool
    down: Flags

    def __init__(self, problem: Problem, feedback: Feedback, rounds: int, signalling: bool) -> None:
        edge_count = problem.network.n_edges
        kind = feedback.kind
        slot_count = feedback.count_delayed_rounds(rounds, edge_count) + 1
        super().__init__(
            kind=FEEDBACK.index(kind),
            detect=1 if feedback.detect is None else feedback.detect,
            is_transparent=kind == "full" and not feedback.lag,
            rows=np.empty((slot_count, edge_count)),
            totals=np.empty(slot_count),
            paths=np.empty((slot_count, len(problem.nodes) * (kind == "total")), np.uint32),
            hops=np.zeros(slot_count, int),
            signals=np.zeros((slot_count, edge_count * signalling)),
            probes=np.empty(min(feedback.probes, edge_count), np.uint32),
            rounds_dead=np.zeros(edge_count, int),
            down=np.empty(edge_count, bool),
        )

    @kernel(shared=True)
    def declare_outages(
        self, outages: Outages, losses: Floats, signalled: Flags, silent: Flags
    ) -> None:
        """Before a decision, declare the edges that the policy can know to be down."""
        down = self.down
        if self.detect:
            outages.list_dead(down)
        else:
            for edge in range(len(down)):
                down[edge] = losses[edge] == np.inf
        for edge in range(len(signalled)):
            down[edge] = signalled[edge] | (down[edge] & (not (silent[edge] and self.detect == 0)))
        outages.mask.set_down(down)

    @kernel(shared=True)
    def send_feedback(
        self, losses: Floats, played: Indices, signalled: Flags, silent: Flags
    ) -> int:
        """Enqueue this round's feedback. Return the slot of the feedback now due, or -1."""
        slot = self.sent % len(self.rows)
        rounds_dead = self.rounds_dead
        down_count = 0
        row = self.rows[slot]
        for edge in range(len(losses)):
            rounds_dead[edge] = rounds_dead[edge] + 1 if losses[edge] == np.inf else 0
            down_count += losses[edge] == np.inf
        self.any_dead = down_count > 0
        if self.kind == FULL:
            copy_array(losses, row)
        else:
            fill_array(row, np.nan)
            for edge in played:
                row[edge] = losses[edge]
            for edge in self.probes[: self.n_probes]:
                row[edge] = losses[edge]
        if self.any_dead:
            for edge in range(len(losses)):
                undetected = rounds_dead[edge] < self.detect
                if len(signalled):
                    undetected = silent[edge] or (undetected and not signalled[edge])
                row[edge] = np.nan if rounds_dead[edge] and undetected else row[edge]
        for edge in range(len(signalled)):
            self.signals[slot, edge] = signalled[edge]
        if self.kind == TOTAL:
            self._keep_only_total(slot, played)
        self.sent += 1
        return self.sent % len(self.rows) if self.sent >= len(self.rows) else -1

    @kernel(inline=True)
    def _keep_only_total(self, slot: int, played: Indices) -> None:
        row = self.rows[slot]
        total = 0.0 if len(played) else np.nan
        lost = False
        for hop, edge in enumerate(played):
            self.paths[slot, hop] = edge
            total += row[edge]
            lost |= row[edge] == np.inf
            self.down[edge] = True
        for edge in self.probes[: self.n_probes]:
            self.down[edge] = False
        for edge in played:
            row[edge] = np.nan if self.down[edge] else row[edge]
        self.totals[slot], self.hops[slot] = np.inf if lost else total, len(played)

    @kernel(shared=True)
    def trust_signals(self, outages: Outages, slot: int) -> None:
        """Clear the reports of signalled failures, which end with their signal, not a report."""
        signals = self.signals[slot]
        for edge in range(len(signals)):
            outages.reported[edge] &= signals[edge] == 0
