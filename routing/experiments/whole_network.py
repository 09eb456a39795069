"""The scope in which each policy routes all demands at once, and loads the links."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

from graphs.jit import Floats
from graphs.validation import TooLarge
from routing.adversaries.environment import Environment, as_environment
from routing.adversaries.traffic import Traffic
from routing.events.kinds import Random
from routing.experiments.metrics import Metric, measure_run, measure_window
from routing.experiments.plan import Job, Plan, Scope, Watch
from routing.experiments.records import Summary
from routing.experiments.sketches import select_load_frames, sketch_load_run
from routing.experiments.utilisation import DISPLAY_PRECISION, is_over, parse_limit
from routing.load.base import Setting
from routing.load.loop import play_load
from routing.load.named import DEFAULT_ROUNDS, build_network_routing
from routing.load.packet_engine import check_packet_run_size
from routing.load.result import QUIET, LoadRun
from routing.specs.policies import PolicySpec

MAX_DEFAULT_ARCS = 30_000_000
"""A default oracle is skipped past this total of destinations times edges."""
UNDELIVERED = ("cut_off", "lost", "dropped")


@dataclass(frozen=True)
class LoadWindow:
    """The rounds of a run from `start` up to `end`."""

    run: LoadRun
    start: int
    end: int
    limit: float
    event_rounds: Sequence[int] = ()
    """Those in which a sudden event starts or ends."""

    @property
    def utilisation(self) -> Floats:
        return self.run.utilisation[self.start : self.end]

    def compute_mean(self, series: str) -> float:
        return self.run.mean(series, self.start, self.end)

    def compute_time_over(self) -> float:
        return float(is_over(self.utilisation, self.limit + DISPLAY_PRECISION).mean())

    def compute_settle_time(self) -> int | None:
        """The slowest of the intervals between events. Only the longest can show "never"."""
        inner = (round_ for round_ in self.event_rounds if self.start < round_ < self.end)
        intervals = [
            (end - start, self.run.settle(start, end))
            for start, end in pairwise(sorted({self.start, self.end, *inner}))
        ]
        if max(intervals, key=lambda interval: interval[0])[1] is None:
            return None
        return max(length if time is None else time for length, time in intervals)


def _declare_windowed(
    key: str, heading: str, unit: Any, compute: Callable[[LoadWindow], Any], **fields: Any
) -> Metric:
    """A metric that has a value for the whole run, and for each event."""
    fields.setdefault("tables", ("run", "event"))
    return Metric(key, heading, unit, compute, compute, **fields)


def _declare_mean(key: str, heading: str, unit: str, **fields: Any) -> Metric:
    compute = partial(LoadWindow.compute_mean, series=key.removeprefix("mean_"))
    return _declare_windowed(key, heading, unit, compute, **fields)


LOAD_METRICS = (
    _declare_mean("cut_off", "cut off", "share", needs=("cut_off",)),
    _declare_mean("lost", "lost", "share", needs=("lost",)),
    _declare_mean("dropped", "dropped", "share"),
    Metric(
        "timeout",
        "timeout",
        "loss",
        lambda window: window.run.timeout,
        tables=("notes",),
        needs=UNDELIVERED,
        note="Traffic is cut off if it has no path, lost if it is sent over a failed link before "
        "that is detected, and dropped at a full link. Latency leaves it out; cost "
        "charges it a timeout of {}.",
    ),
    _declare_mean(
        "mean_cost",
        "cost",
        "loss",
        caption="mean cost (latency, with lost traffic charged)",
        interval=True,
        needs=UNDELIVERED,
    ),
    _declare_mean("mean_latency", "latency", "loss", interval=True),
    _declare_windowed(
        "peak_utilisation",
        "peak load",
        "utilisation",
        lambda window: float(window.utilisation.max()),
    ),
    _declare_windowed(
        "final_utilisation",
        "final load",
        "utilisation",
        lambda window: float(window.utilisation[-1]),
        has_baseline=False,
        note="Peak and final load: the busiest link's utilisation, in any round and in the last.",
    ),
    _declare_windowed(
        "time_over",
        "time over",
        "share",
        LoadWindow.compute_time_over,
        needs=("time_over",),
        note="Time over: the share of the rounds in which some link passes the limit.",
    ),
    _declare_windowed(
        "oscillating",
        "oscillating",
        "share",
        lambda window: float(window.run.is_oscillating(window.start, window.end)),
        has_baseline=False,
        tables=(),
    ),
    Metric(
        "links_over",
        "links over",
        "count",
        lambda window: int(is_over(window.run.peak_utilisation, window.limit).sum()),
    ),
    _declare_mean(
        "moved",
        "moved",
        "share",
        has_baseline=False,
        note="Moved: the share of the traffic that changes route each round.",
    ),
    _declare_windowed(
        "settle",
        "settle",
        "count",
        LoadWindow.compute_settle_time,
        has_baseline=False,
        average="all",
        note=f"Settle: rounds after the start, or an event, until at most {QUIET:.0%} does; "
        "- if that never happens.",
    ),
    Metric("us_per_round", "µs/round", compute=lambda window: window.run.us_per_round, digits=2),
)


class WholeNetwork(Scope):
    metrics = LOAD_METRICS
    name = "all demands"
    given = "demands"
    default_rounds = DEFAULT_ROUNDS

    def __init__(self, over: float | str | None) -> None:
        self.parts = [()]
        self.notes = []
        self.over = parse_limit(over)

    def is_random(self, plan: Plan) -> bool:
        events = plan.timeline.events if plan.timeline else []
        traffics = [get_traffic(plan, model) for model in range(len(plan.models))]
        return (
            any(traffic.spread or traffic.packets for traffic in traffics)
            or any(isinstance(event, Random) for event in events)
            or any(spec.is_random for spec in plan.policies if spec.name not in plan.skipped)
        )

    def find_skip_reason(self, plan: Plan, spec: PolicySpec, named: bool) -> str | None:
        if plan.feedback.kind != "full":
            raise ValueError("in the whole network every link is measured: feedback must be full")
        traffic = get_traffic(plan)
        for model in range(len(plan.models)):
            baseline = get_traffic(plan, model)
            if baseline.packets is not None:
                losses = plan.timeline.apply_to(baseline) if plan.timeline else baseline
                check_packet_run_size(as_environment(losses), plan.rounds)
        if spec.entry.is_oracle and not named:
            solves = plan.rounds if not traffic.model.schedule.is_steady else 1
            if solves * _count_arcs(traffic) > MAX_DEFAULT_ARCS:
                return "it would be slow to solve in every round; name it in --policies"
        try:
            build_network_routing(spec, Setting(traffic.model, traffic.share, plan.rounds, 0))
        except TooLarge as error:
            return str(error)
        return None

    def run_task(self, plan: Plan, jobs: list[Job], watch: Watch = None) -> Iterator[list[Summary]]:
        for job in jobs:
            yield self._run_job(plan, job, watch)

    def _run_job(self, plan: Plan, job: Job, watch: Watch) -> list[Summary]:
        baseline = get_traffic(plan, job.model).copy_with_seed(job.seed)
        scenarios: list[Traffic | Environment] = (
            [plan.timeline.apply_to(baseline), baseline] if plan.timeline else [baseline]
        )
        frames = select_load_frames(plan).tolist() if job.seed == plan.seeds[0] else []
        play = partial(
            play_load,
            rounds=plan.rounds,
            share=baseline.share,
            seed=job.seed,
            feedback=plan.get_feedback(job),
            utilisation_limit=self.over,
            workers=plan.threads,
            report_progress=lambda round_count: watch(round_count, 0.0) if watch else None,
        )

        def summarise_policy(spec: PolicySpec) -> Summary:
            if spec.name in plan.skipped:
                return {"skipped": plan.skipped[spec.name]}
            build = partial(build_network_routing, spec)
            try:
                runs = [play(build, w, frames=frames * (w is scenarios[0])) for w in scenarios]
            except TooLarge as error:
                return {"skipped": str(error)}
            return self._summarise_scenarios(plan, *runs)

        return [summarise_policy(spec) for spec in plan.policies]

    def _summarise_scenarios(
        self, plan: Plan, run: LoadRun, baseline: LoadRun | None = None
    ) -> Summary:
        sudden_windows = [window for window in plan.windows if window.sudden]
        event_rounds = [round_ for w in sudden_windows for round_ in (w.start, w.end)]
        summary = self._summarise_run(run, event_rounds) | {
            "sketch": sketch_load_run(plan, run, baseline)
        }
        summary["links"] = {
            "load": run.loads.tolist(),
            "utilisation": (run.loads / run.capacity).tolist(),
            "peak_utilisation": run.peak_utilisation.tolist(),
            "rounds_over": run.rounds_over.tolist(),
        }
        columns = {"volume": run.demands.volumes} | run.demand_results.get_columns()
        summary["demands"] = {name: values.tolist() for name, values in columns.items()}
        if plan.keeps_splits:
            summary["splits"] = {name: v.tolist() for name, v in run.split_columns.items()}
        if baseline:
            spans = [*((window.start, window.end) for window in plan.windows), (0, plan.rounds)]
            summary["baseline"] = self._summarise_run(baseline, [])
            summary["windows"] = [
                measure_window(
                    self.metrics,
                    LoadWindow(run, start, end, self.over, event_rounds),
                    LoadWindow(baseline, start, end, self.over),
                )
                for start, end in spans
            ]
        return summary

    def _summarise_run(self, run: LoadRun, event_rounds: Sequence[int]) -> Summary:
        window = LoadWindow(run, 0, run.rounds, self.over, event_rounds)
        return measure_run(self.metrics, window) | {"settings": run.settings}


def get_traffic(plan: Plan, model: int = 0) -> Traffic:
    losses = plan.models[model]
    if not isinstance(losses.model, Traffic):
        raise ValueError(
            f'the whole network needs losses of kind "traffic", which have demands, '
            f"not {losses.name}"
        )
    return losses.model


def _count_arcs(traffic: Traffic) -> int:
    return len(traffic.model.group.roots) * traffic.network.n_edges
