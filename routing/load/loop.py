"""The whole network's round: route, load, measure, learn."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import numpy as np

from graphs.demands import Demands
from graphs.jit import Floats
from graphs.jit.randomness import derive_subkey
from graphs.validation import validate_float, validate_integer
from routing.adversaries.environment import Environment, as_environment
from routing.adversaries.traffic import Traffic
from routing.concurrency import ForEach, count_workers, create_parallel_runner
from routing.load.base import EvenSplit, NetworkRouting, Setting
from routing.load.flow_engine import FlowEngine
from routing.load.instruments import Instruments, Noise, RoundOutcome
from routing.load.packet_engine import PacketEngine, check_packet_run_size
from routing.load.result import SERIES, LoadRun, collect_split_columns
from routing.simulation.feedback import Feedback
from routing.traffic.assignment import Assignment
from routing.traffic.model import Conditions

MAX_ROUNDS = 10_000_000
MIN_MOVED_SHARE = 1e-8
"""A smaller moved fraction is rounding error."""


def play_load(
    build: Callable[[Setting], NetworkRouting],
    losses: Traffic | Environment,
    rounds: int,
    *,
    share: float = 1.0,
    seed: int = 0,
    feedback: Feedback = Feedback(),  # noqa: B008 (it is frozen)
    frames: Collection[int] = (),
    utilisation_limit: float = 1.0,
    workers: int | None = None,
    report_progress: Callable[[float], None] = lambda _: None,
) -> LoadRun:
    """Run a routing under traffic, with any events. Its `spread` is noise on what is measured.

    `report_progress` receives the rounds done since its last call, which may be a fraction or 0.
    It can raise to stop the run.
    """
    environment = as_environment(losses).copy_with_detection(feedback.detect)
    traffic = environment.require_traffic()
    if feedback.kind != "full":
        raise ValueError("in the whole network every link is measured, so feedback must be full")
    rounds = validate_integer("rounds", losses.resolve_round_count(rounds), most=MAX_ROUNDS)
    feedback.count_delayed_rounds(rounds, traffic.network.n_edges)
    check_packet_run_size(environment, rounds)
    share = validate_float("share", share, zero=True, most=1)
    setting = Setting(
        traffic.model,
        share,
        rounds,
        seed,
        feedback.lag,
        lambda: report_progress(0.0),
        feedback.timeout,
        utilisation_limit,
    )
    with create_parallel_runner(count_workers(workers)) as for_each:
        loop = NetworkLoop(build(setting), traffic, feedback, frames, for_each, report_progress)
        start_time = time.perf_counter()
        for segment in environment.iterate_segments(0, rounds):
            loop.run_interval(segment.start, segment.stop, traffic.compute_conditions(segment))
    return loop.build_result(time.perf_counter() - start_time)


class NetworkLoop:
    """One run. The fluid `assignment` gives the offered loads, and the engine the outcomes."""

    def __init__(
        self,
        routing: NetworkRouting,
        traffic: Traffic,
        feedback: Feedback,
        frame_rounds: Collection[int],
        for_each: ForEach,
        report_progress: Callable[[float], None],
    ) -> None:
        setting = routing.setting
        model = traffic.model
        self.routing = routing
        self.traffic = traffic
        self.rounds = setting.rounds
        self.lag = feedback.lag
        self.timeout = feedback.timeout or model.curves.timeout
        self.for_each = for_each
        self.report_progress = report_progress

        self.routings = [routing]
        if setting.share < 1:
            self.routings.append(EvenSplit(replace(setting, share=1 - setting.share)))
        self.parts = [(owner, part) for owner in self.routings for part in range(len(owner.parts))]
        loadings = [owner.parts[part] for owner, part in self.parts]
        self.assignment = Assignment(loadings, model.curves)
        if self.rounds > 1:
            for loading in loadings:
                destination_count = max(len(loading.splits.roots), 1)
                loading.remember_routes(len(loading.splits.edge) // destination_count)

        demand_count = len(traffic.demands.origins)
        self.engine: FlowEngine | PacketEngine
        if traffic.packets is None:
            self.engine = FlowEngine(self.assignment, demand_count, for_each, report_progress)
        else:
            self.engine = PacketEngine(self.assignment, traffic, self.rounds, report_progress)

        self.series = {name: np.zeros(self.rounds) for name in (*SERIES, "volume")}
        self.offered_volumes = np.zeros(demand_count)
        self.peak_utilisation = np.zeros(model.network.n_edges)
        self.rounds_over = np.zeros(model.network.n_edges, np.int64)
        self.frame_rounds = sorted(frame_rounds, reverse=True)
        self.frames: dict[int, Floats] = {}
        self.pending_measurements = deque[Any]()

    def run_interval(self, start: int, stop: int, conditions: Conditions) -> None:
        """Run rounds `start` to `stop` under `conditions`, simulating identical rounds once."""
        assignment = self.assignment
        schedule = self.traffic.model.schedule
        conditions = conditions._replace(curves=conditions.curves.replace(timeout=self.timeout))
        assignment.curves = conditions.curves
        assignment.alive[:] = ~conditions.down
        is_changing = self.routing.learns or not schedule.is_steady
        round_count = 1 if is_changing or self.engine.has_memory else stop - start
        for round_ in range(start, stop, round_count):
            if round_ == start or not schedule.is_steady:
                volumes = schedule.get_volumes(round_) * conditions.surge
                assignment.set_volumes(volumes)
                self.offered_volumes += (stop - start if schedule.is_steady else 1) * volumes
            if round_ == start or is_changing:
                self._route_demands(round_, conditions)
            outcome = self.engine.run_rounds(round_, round_count, conditions)
            self._record_outcome(round_, round_ + round_count, outcome, conditions)
            if self.routing.learns:
                self._deliver_feedback(round_, conditions, volumes)

    def build_result(self, seconds: float) -> LoadRun:
        series = self.series
        undelivered = series["dropped"] + series["cut_off"] + series["lost"]
        series["cost"] = (1 - undelivered) * np.nan_to_num(series["latency"])
        series["cost"] += undelivered * self.timeout
        # Packets may all be in flight as a round ends, which says nothing of their cost.
        is_unknown = np.isnan(series["latency"]) & (undelivered == 0) & (series["volume"] > 0)
        series["cost"][is_unknown] = np.nan
        origins, destinations, _ = self.traffic.demands
        return LoadRun(
            self.traffic.network,
            **series,
            loads=self.assignment.offered,
            carried=self.engine.get_carried_loads(),
            capacity=self.assignment.curves.capacity,
            peak_utilisation=self.peak_utilisation,
            rounds_over=self.rounds_over,
            timeout=self.timeout,
            demands=Demands(origins, destinations, self.offered_volumes / self.rounds),
            demand_results=self.engine.collect_demand_results(self.offered_volumes),
            split_columns=collect_split_columns(self.routing.parts, self.routing.is_by_demand),
            packets=self.engine.packet_counts,
            us_per_round=1e6 * seconds / self.rounds,
            frames=self.frames,
            settings=self.routing.settings,
            notes=self.traffic.notes,
        )

    def _route_demands(self, round_: int, conditions: Conditions) -> None:
        assignment = self.assignment
        for routing in reversed(self.routings):  # static traffic first: oracles need its routes
            routing.prepare_round(conditions, assignment)
        self.for_each(self._route_part, len(self.parts))
        assignment.compute_loads()
        if round_ > 0:
            moved = sum(part.moved for part in assignment.parts) / (assignment.volume or 1.0)
            self.series["moved"][round_] = moved if moved > MIN_MOVED_SHARE else 0.0

    def _route_part(self, index: int) -> None:
        routing, part = self.parts[index]
        routing.write_splits(part)
        if self.rounds > 1:
            routing.parts[part].carry_and_compare(self.assignment.alive)
        else:
            routing.parts[part].propagate_traffic(self.assignment.alive)

    def _record_outcome(
        self, start: int, stop: int, outcome: RoundOutcome, conditions: Conditions
    ) -> None:
        assignment = self.assignment
        for name, value in zip(outcome._fields, outcome, strict=True):
            self.series[name][start:stop] = value
        self.series["utilisation"][start:stop] = assignment.utilisation
        self.series["volume"][start:stop] = assignment.volume
        limit = self.routing.setting.utilisation_limit
        assignment.record_utilisation(stop - start, limit, self.peak_utilisation, self.rounds_over)
        while self.frame_rounds and self.frame_rounds[-1] < stop:
            utilisation = assignment.offered / assignment.curves.capacity
            self.frames[self.frame_rounds.pop()] = np.where(conditions.down, np.nan, utilisation)

    def _deliver_feedback(self, round_: int, conditions: Conditions, volumes: Floats) -> None:
        spread = self.traffic.spread
        noise = Noise(spread, derive_subkey(self.traffic.key, round_) if spread else 0)
        instruments = Instruments(self.engine, conditions, noise, volumes)
        self.pending_measurements.append(self.routing.take_measurement(instruments))
        if len(self.pending_measurements) > self.lag:
            self.routing.learn_measurement(self.pending_measurements.popleft(), self.assignment)
