"""The simulation of one policy over the blocks of a run, and its compiled inner loop."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from graphs.jit import get_entry_point, kernel
from graphs.jit.vectors import find_peak
from routing.losses import make_loss_error
from routing.policies.base.learner import Learner
from routing.policies.base.policy import Policy
from routing.policies.baselines import Clairvoyant
from routing.policies.custom import Delegate
from routing.simulation.accumulator import LossAccumulator
from routing.simulation.feedback import TOTAL, Feedback, FeedbackQueue
from routing.simulation.log import RoundLog

Watcher = Callable[[int, float], None]
"""A progress callback, given the rounds just played and their seconds. Raising stops the run."""

SLICE_SECONDS = 0.02
"""The target duration of one kernel call, because kernels cannot be interrupted."""


@kernel
def play_rounds(
    learner: Learner,
    accumulator: LossAccumulator,
    queue: FeedbackQueue,
    log: RoundLog,
    first: int,
    last: int,
) -> int:
    """Play rows `first` to `last` of the current block, and return the first row not played.

    It returns early for an invalid loss, a gap that is not yet filled, or a full log.
    """
    outages = learner.outages
    route = learner.route
    for row in range(first, last):
        # 1. Validate the round's losses, and add them to the comparator's totals.
        if row == accumulator.scanned:
            accumulator.scan_rows(row + 1)
        if log.is_full() or accumulator.first_gap < len(accumulator.losses):
            return row
        if accumulator.penalty > 0:
            accumulator.apply_penalty(row, log, log.rounds)
        losses = accumulator.losses[row]
        largest = accumulator.peaks[row]
        if learner.exceeds_bound(losses, largest):
            return row
        accumulator.prefetch_row(row)

        # 2. Declare the failures that the policy can know of, and let it select a route.
        if largest == np.inf or outages.mask.count or outages.any_reported:
            queue.declare_outages(outages, losses, accumulator.signalled, accumulator.silent)
        if queue.previews:
            accumulator.write_preview(row)
            learner.preview_losses(accumulator.preview)
        reachable = learner.begin_round()
        played = route.edges[: route.length if reachable else 0]

        # 3. Load the route with the pair's own traffic, and record its cost.
        if len(accumulator.own.volumes):
            log.drop_charges[log.rounds] = accumulator.apply_own_load(row, played)
            log.dropped[log.rounds] = accumulator.dropped
            largest = accumulator.peaks[row]
        log.record_round(route, reachable, accumulator.paid[row])

        # 4. Deliver the feedback. Full, immediate feedback bypasses the queue.
        slot = -1
        if largest == np.inf or queue.any_dead or not queue.is_transparent:
            if len(queue.probes):
                queue.n_probes = learner.pick_probes(queue.probes)
            slot = queue.send_feedback(losses, played, accumulator.signalled, accumulator.silent)
            if slot < 0:
                continue
            if queue.kind == TOTAL:
                learner.observe_total(queue.paths[slot, : queue.hops[slot]], queue.totals[slot])
            losses = queue.rows[slot]
            largest = find_peak(queue.rows[slot])
        learner.end_round(losses, largest)
        if slot >= 0:
            queue.trust_signals(outages, slot)
    return last


class PairSimulator:
    def __init__(self, policy: Policy, rounds: int, feedback: Feedback, signalling: bool) -> None:
        """Set up a run. If `signalling`, the losses include the routers' failure signals."""
        self.policy = policy
        self.log = RoundLog(policy.problem, rounds)
        if policy.needs is None:  # it uses only failure reports, like a routing protocol
            feedback = replace(feedback, kind="full", probes=0)
        if isinstance(policy, Clairvoyant):
            feedback = Feedback(detect=0)
        if isinstance(policy.learner, Delegate):
            policy.learner.is_told |= signalling or feedback.detect == 0
        self.queue = FeedbackQueue(policy.problem, feedback, rounds, signalling)
        self.queue.previews = isinstance(policy, Clairvoyant)
        self.seconds = 0.0
        self._stride = 1
        self._play = get_entry_point(play_rounds, type(policy.learner))

    def play_block(self, accumulator: LossAccumulator, watch: Watcher | None = None) -> None:
        learner = self.policy.learner
        log = self.log
        row = 0
        row_count = len(accumulator.losses)
        if len(accumulator.own.volumes) and not len(log.dropped):
            log.drop_charges, log.dropped = np.zeros((2, len(log.loss)))
        while row < row_count:
            stop_row = min(row + self._stride, row_count)
            cpu_start = time.thread_time()
            wall_start = time.perf_counter()
            next_row = self._play(learner, accumulator, self.queue, log, row, stop_row)
            cpu_seconds = time.thread_time() - cpu_start
            wall_seconds = time.perf_counter() - wall_start
            self.seconds += cpu_seconds
            if accumulator.first_gap < row_count:
                accumulator.finish_scan()
            elif log.is_full():
                log.grow_buffers()
            elif next_row < stop_row:
                raise make_loss_error(
                    self.policy.network,
                    log.rounds,
                    accumulator.losses[next_row],
                    learner.loss_bound,
                )
            elif stop_row - row == self._stride or wall_seconds > SLICE_SECONDS:
                # A policy in Python may wait for input, which takes no CPU time.
                round_seconds = ((cpu_seconds if learner.compiles else wall_seconds) + 1e-9) / (
                    stop_row - row
                )
                self._stride = int(min(SLICE_SECONDS / round_seconds, 64 * (stop_row - row))) or 1
            if watch:
                watch(next_row - row, cpu_seconds)
            row = next_row
