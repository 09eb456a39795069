"""Each edge's true loss in each round, with gaps imputed, and the totals for the comparator."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from graphs.jit import Flags, Floats, Indices, Ints, Matrix, Struct, kernel
from graphs.jit.vectors import (
    add_finite,
    add_four_finite,
    allocate_aligned,
    copy_array,
    prefetch_array,
)
from routing.adversaries.adversary import BLOCK_ENTRIES, Adversary, Block
from routing.estimates.prior import Prior
from routing.simulation.log import RoundLog
from routing.traffic.link_costs import OwnLoad


class NextSamples:
    """Looks up each edge's next sample, or else its last sample, or else the prior's estimate."""

    def __init__(self, adversary: Adversary, rounds: int) -> None:
        self.adversary = adversary
        self.rounds = rounds
        edge_count = adversary.network.n_edges
        self.values = np.zeros(edge_count)
        self.valid_until = np.full(edge_count, -1)
        self.step = max(BLOCK_ENTRIES // edge_count, 1)

    def from_round(self, start: int, expected: Ints) -> Floats:
        """Return samples from round `start`, valid for `expected` edges. Call in round order."""
        missing = self._find_samples(
            expected[self.valid_until[expected] < start], start, self.rounds
        )
        self.valid_until[missing] = self.rounds
        for block_start in range(start - self.step, -self.step, -self.step):
            if not len(missing):
                break
            block = self._get_rows(max(block_start, 0), block_start + self.step)
            missing = missing[self._record_samples(missing, block[::-1]) < 0]
        if len(missing):
            self.values[missing] = self._estimate_missing(missing)
        return self.values

    def _find_samples(self, edges: Ints, start: int, stop: int) -> Ints:
        """Search ahead for samples of `edges`, and return the edges that have none."""
        for block_start, block in self._iterate_blocks(
            range(start, stop, self.step) if len(edges) else ()
        ):
            rows = self._record_samples(edges, block)
            self.valid_until[edges[rows >= 0]] = block_start + rows[rows >= 0]
            if not len(edges := edges[rows < 0]):
                break
        return edges

    def _record_samples(self, edges: Ints, block: Matrix) -> Ints:
        """Store each edge's first sample in `block`, and return its row index, or -1."""
        sampled = block[:, edges] < np.inf
        rows = np.where(sampled.any(axis=0), sampled.argmax(axis=0), -1)
        self.values[edges[rows >= 0]] = block[rows[rows >= 0], edges[rows >= 0]]
        return rows

    def _estimate_missing(self, edges: Ints) -> Floats:
        sums, counts = np.zeros((2, len(self.values)))
        for _, block in self._iterate_blocks(range(0, self.rounds, self.step)):
            sums += block.sum(axis=0, where=block < np.inf)
            counts += (block < np.inf).sum(axis=0)
        prior = Prior(self.adversary.network)
        prior.fit_levels(sums / np.maximum(counts, 1), counts)
        return prior.get_ratio() * prior.declared[edges] + prior.get_offset()

    def _iterate_blocks(self, starts: Iterable[int]) -> Iterator[tuple[int, Matrix]]:
        return ((start, self._get_rows(start, start + self.step)) for start in starts)

    def _get_rows(self, start: int, stop: int) -> Matrix:
        out = np.empty((min(stop, self.rounds) - start, len(self.values)))
        return np.asarray(self.adversary.block(start, out))


FETCHED_AHEAD = 384
"""The approximate number of losses that a core can prefetch concurrently."""


class LossAccumulator(Struct):
    """Holds the losses of one block of rounds, and accumulates each edge's total."""

    losses: Matrix  # as measurable, with gaps
    paid: Matrix  # the same, with the gaps filled
    signalled: Flags  # see `Block`
    silent: Flags
    peaks: Floats  # by round: the largest loss, or infinity if there are gaps
    totals: Floats  # of `paid`, over the rounds in which the edge is up
    rounds_down: Floats
    penalty: float
    own: OwnLoad
    preview: Floats
    dropped: float  # the fraction of traffic dropped on the last route
    start: int
    scanned: int  # the number of rows of the block scanned so far
    first_gap: int  # the first scanned row with an unfilled gap
    has_unmeasured: bool  # whether any scanned row has a NaN
    any_unmeasured: bool  # in the run
    any_down: bool
    adversary: Adversary
    rounds: int
    next_samples: NextSamples | None  # None if future losses are not yet generated

    def __init__(self, adversary: Adversary, rounds: int, finished: bool = False) -> None:
        edge_count = adversary.network.n_edges
        super().__init__(
            totals=allocate_aligned(edge_count), rounds_down=np.zeros(edge_count), peaks=()
        )
        self.adversary = adversary
        self.rounds = rounds
        self.penalty = adversary.penalty
        self.losses = self.paid = np.zeros((0, edge_count))
        self.own = OwnLoad.create_empty()
        self.preview = np.empty(edge_count)
        self.signalled = self.silent = np.zeros(0, bool)
        is_future_known = finished or adversary.foreseeable
        self.next_samples = NextSamples(adversary, rounds) if is_future_known else None

    def open_block(self, block: Block, lazily: bool = False) -> None:
        """Load the next `block`. If `lazily`, scan each row when it is played and in cache."""
        row_count = len(block.losses)
        if len(self.peaks) < row_count:
            self.peaks = np.zeros(row_count)
        self.losses = self.paid = block.losses
        if block.own:
            self.own = block.own
        if block.signals:
            self.signalled, self.silent = block.signals
        self.start = block.start
        self.scanned = 0
        self.first_gap = row_count
        self.has_unmeasured = False
        if not lazily:
            self.finish_scan()

    def finish_scan(self) -> None:
        """Scan the remaining rows of the block, and impute the losses in its gaps."""
        block = self.losses
        self.scan_rows(len(block))
        if self.first_gap < len(block):
            next_losses = np.zeros(block.shape[1])
            if self.has_unmeasured:
                self.paid = block.copy()
                self.any_unmeasured = True
                if self.next_samples:
                    trailing_gap_edges = np.flatnonzero(~(block[-1] < np.inf))
                    next_losses[:] = self.next_samples.from_round(
                        self.start + len(block), trailing_gap_edges
                    )
            self._fill_gaps(next_losses)
            self.first_gap = len(block)

    def reopen_block(self, block: Block, played: RoundLog) -> None:
        """Load a `block` of a finished run, and reapply the responses to the `played` routes."""
        self.open_block(block)
        self.penalty = self.adversary.penalty
        if self.penalty or self.adversary.carries_own:
            self._replay_responses(played)
        self.penalty = 0.0
        self.own = OwnLoad.create_empty()

    def compute_means(self) -> Floats:
        """Return each edge's mean loss over the rounds in which it was up."""
        return self.totals / np.maximum(self.rounds - self.rounds_down, 1)

    @kernel(shared=True)
    def scan_rows(self, stop: int) -> None:
        """Find the peaks and the gaps of the rows before `stop`, and add them to the totals."""
        block = self.losses
        peaks = self.peaks
        start_row = self.scanned
        while self.scanned < stop:
            row = self.scanned
            if row + 4 <= len(block):
                add_four_finite(self.totals, block[row : row + 4], peaks[row:])
                self.scanned += 4
            else:
                peaks[row] = add_finite(self.totals, block[row])
                self.scanned += 1
        for row in range(start_row, self.scanned):
            if peaks[row] == np.inf:
                losses = block[row]
                unmeasured_count = 0
                down_count = 0
                for edge in range(len(losses)):
                    unmeasured_count += np.isnan(losses[edge])
                    down_count += losses[edge] == np.inf
                if unmeasured_count or down_count:
                    self.first_gap = min(self.first_gap, row)
                    self.has_unmeasured |= unmeasured_count > 0

    @kernel(inline=True)
    def prefetch_row(self, row: int) -> None:
        """Prefetch a row of the next scan, to overlap memory access with the policy's work."""
        if row + 4 < len(self.losses):
            prefetch_array(self.losses[row + 4, :FETCHED_AHEAD])

    @kernel
    def _fill_gaps(self, next_losses: Floats) -> None:
        """Fill the gaps backwards, starting from `next_losses`, the samples after the block."""
        totals = self.totals
        rounds_down = self.rounds_down
        failure_count = 0
        for row in range(len(self.losses) - 1, self.first_gap - 1, -1):
            losses = self.losses[row]
            paid = self.paid[row]
            for edge in range(len(losses)):
                rounds_down[edge] += losses[edge] == np.inf
                failure_count += losses[edge] == np.inf
            if self.has_unmeasured:
                for edge in range(len(losses)):
                    next_losses[edge] = losses[edge] if losses[edge] < np.inf else next_losses[edge]
                    totals[edge] += next_losses[edge] if np.isnan(losses[edge]) else 0.0
                    paid[edge] = next_losses[edge] if np.isnan(losses[edge]) else losses[edge]
        self.any_down |= failure_count > 0

    @kernel(shared=True)
    def apply_penalty(self, row: int, log: RoundLog, round_: int) -> None:
        """Add the penalty in `row` to the route that `log` records for round `round_ - 1`."""
        route_index = log.get_route_index(round_ - 1)
        for edge in log.edges[log.first[max(route_index, 0)] : log.first[route_index + 1]]:
            self._add_loss(row, edge, self.penalty)

    @kernel(shared=True)
    def apply_own_load(self, row: int, route: Indices) -> float:
        """Add the pair's own traffic to `route`, and return the cost charged for drops."""
        own_load = self.own
        cost_model = self.own.curves
        drop_charge = 0.0
        delivered_share = 1.0
        for edge in route:
            load = own_load.background[row, edge] + delivered_share * own_load.volumes[row]
            dropped = cost_model.compute_drop_share(edge, load)
            if own_load.volumes[row] > 0:
                self._add_loss(
                    row, edge, cost_model.compute_cost(edge, load) - self.losses[row, edge]
                )
            drop_charge = drop_charge + cost_model.timeout * dropped
            delivered_share = delivered_share * (1 - dropped)
        self.dropped = 1 - delivered_share
        return drop_charge

    @kernel(shared=True)
    def write_preview(self, row: int) -> None:
        """Write each edge's cost under the pair's own traffic to `preview`, for `Clairvoyant`."""
        own_load = self.own
        paid = self.paid[row]
        copy_array(paid, self.preview)
        if len(own_load.volumes):
            for edge in range(len(paid)):
                if paid[edge] < np.inf:
                    self.preview[edge] = own_load.curves.compute_cost(
                        edge, own_load.background[row, edge] + own_load.volumes[row]
                    )

    @kernel(inline=True)
    def _add_loss(self, row: int, edge: int, extra: float) -> None:
        losses = self.losses[row]
        if losses[edge] < np.inf:
            losses[edge] = max(losses[edge] + extra, 0.0)
            self.paid[row, edge] = losses[edge]
            self.totals[edge] += extra
            self.peaks[row] = max(self.peaks[row], losses[edge])

    @kernel
    def _replay_responses(self, played: RoundLog) -> None:
        for row in range(len(self.losses)):
            route_index = played.get_route_index(self.start + row)
            if self.penalty:
                self.apply_penalty(row, played, self.start + row)
            elif route_index >= 0:
                self.apply_own_load(
                    row, played.edges[played.first[route_index] : played.first[route_index + 1]]
                )
