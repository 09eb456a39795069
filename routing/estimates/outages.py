"""Inference of which edges are down, from reported losses."""

from __future__ import annotations

import numpy as np

from graphs.jit import Flags, Floats, Ints, kernel
from graphs.search import EdgeMask
from routing.estimates.state import State

LONGEST_WAIT = 40
"""The maximum number of rounds between retries of a down edge. Each retry may lose a round."""


class Outages(State):
    """An edge with an infinite reported loss is down until a finite loss is reported for it.

    If only the route in use is measured, that report would never arrive. The edge is then retried
    after a backoff, which doubles each time that the edge is still down.
    """

    mask: EdgeMask  # for the current round
    down: Flags  # alias of `mask.down`
    reported: Flags
    any_reported: bool
    retrying: bool
    wait: Ints
    waited: Ints
    scratch: Flags

    persistent_fields = ("any_reported", "retrying")
    persistent_edge_fields = ("down", "reported", "wait", "waited")

    def __init__(self, n_edges: int) -> None:
        mask, (reported, scratch) = EdgeMask(n_edges), np.zeros((2, n_edges), bool)
        super().__init__(mask=mask, down=mask.down, reported=reported, scratch=scratch)
        self.wait, self.waited = np.zeros((2, n_edges), int)

    def refresh_derived(self) -> None:
        self.mask.count = int(self.down.sum())

    @kernel(inline=True)
    def infer_mask(self) -> None:
        """Set `mask` from the reported losses, for a caller that supplies no mask."""
        if self.mask.count or self.any_reported:
            self.list_dead(self.scratch)
            self.mask.set_down(self.scratch)

    @kernel(shared=True)
    def list_dead(self, is_down: Flags) -> None:
        reported = self.reported
        wait = self.wait
        waited = self.waited
        for edge in range(len(is_down)):
            is_down[edge] = reported[edge] & (
                (waited[edge] < max(wait[edge], 1)) | (not self.retrying)
            )

    @kernel(shared=True)
    def record_reports(self, losses: Floats, retrying: bool) -> None:
        """Record a round of `losses`. NaN is a missing report and leaves the status unchanged."""
        down_count = 0
        for edge in range(len(losses)):
            down_count += self.report_one(edge, losses[edge])
        self.any_reported = down_count > 0
        self.retrying = retrying

    @kernel(inline=True)
    def report_one(self, edge: int, loss: float) -> bool:
        reported = self.reported
        wait = self.wait
        waited = self.waited
        is_down = loss == np.inf
        is_missing = np.isnan(loss)
        next_backoff = min(2 * wait[edge], LONGEST_WAIT) if reported[edge] else 1
        wait[edge] = next_backoff if is_down else wait[edge]
        waited[edge] = waited[edge] + 1 if is_missing else 0
        reported[edge] = is_down | (reported[edge] & is_missing)
        return reported[edge]
