"""What the charts need of a run: a few hundred numbers, however long it was."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphs.jit import Floats, Ints
from graphs.validation import make_unknown_name_error
from routing.adversaries.replay import Replay
from routing.experiments.plan import Job, Plan
from routing.experiments.records import Summary
from routing.load.result import LoadRun
from routing.simulation.result import Result, compute_quantiles

BINS = 250
FRAMES = 60
MAX_STATE_FRAMES = 400
"""Of more changes of state than this, a map shows an even sample."""
MAX_MAP_VALUES = 450_000
"""A map of loads holds about this many: one for each edge, frame and choice."""
QUANTILE_LEVELS = np.r_[np.linspace(0, 0.99, 100), 0.995, 0.999, 1]
REGRETS = {
    "hindsight": "the best fixed path of the whole run",
    "prefix": "the best fixed path so far",
    "clairvoyant": "each round's best path",
}


def check_regret(kind: str) -> str:
    if kind not in REGRETS:
        raise make_unknown_name_error("kind of regret", kind, REGRETS)
    return kind


def compute_bin_edges(plan: Plan) -> Ints:
    """Even bins, cut again at every event and pause, so that a short one is not averaged away."""
    cuts = [side for window in plan.windows for side in (window.start, window.end)]
    cuts += plan.clock.pauses[plan.clock.pauses < plan.rounds].tolist()
    return np.unique(np.r_[np.linspace(0, plan.rounds, BINS + 1), cuts].astype(int))


def select_route_frames(plan: Plan) -> Ints:
    """The rounds that the map can show: even steps, each event's middle, and changes of state."""
    steps = np.linspace(0, plan.rounds - 1, FRAMES)
    inner = [r for window in plan.windows[:FRAMES] for r in (window.middle, window.end - 1)]
    changes = _thin_evenly(find_state_changes(plan), MAX_STATE_FRAMES)
    return np.unique(np.r_[steps, inner, changes].astype(int))


def select_load_frames(plan: Plan) -> Ints:
    """As many as a map of every link's load has room for; the ends and the events come first."""
    budget = MAX_MAP_VALUES // (plan.network.n_edges * len(plan.models) * len(plan.policies))
    event_rounds = [r for window in plan.windows[:FRAMES] for r in (window.start, window.end - 1)]
    required = list(dict.fromkeys([plan.rounds - 1, 0, *event_rounds]))[: max(budget, 1)]
    change_budget = min(max(budget - len(required), 0), MAX_STATE_FRAMES)
    changes = _thin_evenly(np.setdiff1d(find_state_changes(plan), required), change_budget)
    step_count = np.clip(budget - len(required) - len(changes), 0, FRAMES)
    steps = np.linspace(0, plan.rounds - 1, step_count)
    return np.unique(np.r_[required, changes, steps].astype(int))


def find_state_changes(plan: Plan) -> Ints:
    """For the first seed, the rounds in which an event or a trace changes some link's state."""
    losses = plan.build_adversary(Job(0, 0, plan.seeds[0]))
    rounds = []
    if losses.samples is not None:
        is_down = np.isinf(losses.samples[: plan.rounds])
        rounds += (np.flatnonzero((is_down[1:] != is_down[:-1]).any(axis=1)) + 1).tolist()
    if plan.timeline:
        changes = plan.timeline.apply_to(losses).changes
        rounds += [round_ for change in changes for round_ in (change.start, change.end)]
    return np.unique([round_ for round_ in rounds if round_ < plan.rounds]).astype(np.int64)


def _thin_evenly(rounds: Ints, max_count: int) -> Ints:
    return rounds[np.linspace(0, len(rounds) - 1, min(max_count, len(rounds))).round().astype(int)]


def compute_trace_peaks(plan: Plan) -> Floats | None:
    """In a replay, each round's largest sample: inf if a link is down, and NaN if it has none."""
    losses = plan.models[0].model
    return np.fmax.reduce(losses.values[: plan.rounds], 1) if isinstance(losses, Replay) else None


def average_bins(values: Floats, edges: Ints) -> list[float]:
    """Each bin's mean, over the rounds that have a value."""
    known = ~np.isnan(values)
    counts = np.add.reduceat(known, edges[:-1], dtype=int)
    totals = np.add.reduceat(np.where(known, values, 0), edges[:-1])
    return (totals / np.where(counts, counts, np.nan)).tolist()


def sketch_pair_run(
    plan: Plan, job: Job, policy: Any, result: Result, baseline: Result | None
) -> Summary:
    edges = compute_bin_edges(plan)
    bounded = result.bound is not None and plan.sketched != "clairvoyant"
    drawn: Summary = {
        "loss": average_bins(result.loss, edges),
        "undelivered": average_bins(1.0 * np.isnan(result.loss), edges),
        "regret": result.regret_against(str(plan.sketched))[edges[1:] - 1].tolist(),
        "quantiles": compute_quantiles(result.loss, QUANTILE_LEVELS),
        "bound": [policy.compute_bound(int(t)) for t in edges[1:]] if bounded else None,
    }
    if not plan.models[job.model].is_pure:  # such a run cannot be repeated for another kind
        drawn["regrets"] = {k: result.regret_against(k)[edges[1:] - 1].tolist() for k in REGRETS}
    if baseline:
        drawn["baseline"] = average_bins(baseline.loss, edges)
    if job.seed == plan.seeds[0]:
        frames = select_route_frames(plan)
        drawn["routes"] = [path.edges.tolist() if path else [] for path in map(result.path, frames)]
        drawn["latencies"] = result.loss[frames].tolist()
    return drawn


def sketch_load_run(plan: Plan, run: LoadRun, baseline: LoadRun | None) -> Summary:
    edges = compute_bin_edges(plan)
    series = dict[str, list[float]]()
    for prefix, own in ("", run), ("baseline_", baseline):
        if own:
            series |= {
                f"{prefix}latency": average_bins(own.latency, edges),
                f"{prefix}utilisation": np.maximum.reduceat(own.utilisation, edges[:-1]).tolist(),
                f"{prefix}undelivered": average_bins(own.dropped + own.cut_off + own.lost, edges),
                f"{prefix}moved": average_bins(own.moved, edges),
            }
    return {"series": series, "frames": [used.round(4).tolist() for used in run.frames.values()]}
