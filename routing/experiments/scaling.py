"""What a round costs as the number of paths explodes, and how regret grows with the rounds."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphs.enumeration import count_paths
from graphs.problem import Problem
from graphs.validation import TooLarge, validate_float
from routing.experiments.experiment import Experiment
from routing.experiments.records import Progress, Results, Summary
from routing.policies.custom import as_policy
from routing.registry import CHEAPEST_POLICY, ROUND_POLICIES, SIZE_POLICIES
from routing.simulation import simulate_together
from routing.specs.policies import PolicySpec, read_policies

FAMILIES = {
    "grid-dag": [f"grid-dag:{n}x{n}" for n in (3, 4, 6, 8, 9, 10, 11, 12, 24, 48, 96)],
    "grid": [f"grid:{n}x{n}" for n in (3, 4, 5, 8, 16, 32, 64)],
    "layered": [f"layered:{n}x4" for n in (2, 4, 6, 7, 8, 9, 30, 100, 1000)],
    "parallel": [f"parallel:{n}" for n in (10, 100, 1000, 3000, 10_000, 30_000)],
    "random-dag": [f"random-dag:{n}" for n in (10, 20, 30, 40, 300, 1000, 5000)],
}
HORIZONS = (100, 300, 1000, 3000, 10_000, 30_000, 100_000)
FITTED_POINTS = 4
"""Slopes are fitted to the largest sizes, where fixed costs matter least."""


@dataclass(frozen=True)
class Scaling(Results):
    vary: str
    rows: list[Summary]
    slopes: list[Summary]
    about: Summary


class _BudgetExceeded(Exception):
    pass


def scale_size(
    *given: Any,
    policies: Any = SIZE_POLICIES,
    losses: Any = "noise",
    rounds: int = 1000,
    tuning: str = "theory",
    budget: float = 1.5,
    progress: Progress = None,
    **options: Any,
) -> Scaling:
    """Time each policy on each network, on identical losses, for at most `budget` seconds a run.

    A family's name stands for its members. The other options are those of `Experiment`.
    """
    if "seeds" in options:
        raise ValueError("sizes are timed on one seed; seeds go with --vary rounds")
    networks = [
        n
        for name in given or ["grid-dag"]
        for n in (FAMILIES[name] if name in list(FAMILIES) else [name])
    ]
    specs = read_policies(policies, tuning)
    rows = []
    validate_float("budget", budget)
    # A first, tiny run loads the compiled code and the solvers, so that no time includes that.
    Experiment(
        "parallel:2", policies=policies, rounds=2, seeds=1, tuning=tuning, losses="coins"
    ).run()
    for network in networks:
        setting = Experiment(
            network, losses=losses, policies=CHEAPEST_POLICY, rounds=rounds, seeds=1, **options
        )
        problem = Problem.of(setting.network, *setting.pairs[0])
        try:
            paths = count_paths(problem)
        except TooLarge:
            paths = math.nan
        for spec in specs:
            size = {
                "network": setting.network.name,
                "M": problem.n_edges,
                "K": paths,
                "name": spec.name,
            }
            rows.append(size | _measure_policy(spec, setting, problem, budget))
            if progress:
                progress(len(rows) / (len(networks) * len(specs)))
    slopes = [
        _fit_slope(
            rows, c.name, "K" if c.entry.visits == "paths" else "M", "us_per_round", FITTED_POINTS
        )
        for c in specs
    ]
    about = {
        "losses": setting.models[0].name,
        "rounds": rounds,
        "tuning": tuning,
        "budget": budget,
    }
    return Scaling("size", rows, slopes, about)


def _measure_policy(
    spec: PolicySpec, setting: Experiment, problem: Problem, budget: float
) -> Summary:
    adversary = setting.build_adversary()
    largest = adversary.find_largest_loss(setting.rounds)
    slices: list[tuple[int, float]] = []  # the first is one round: a cold start, counted as set-up

    def check_budget(rounds: int, spent: float) -> None:
        slices.append((rounds, spent))
        played, seconds = np.sum(slices, axis=0)
        if seconds - slices[0][1] > budget and played < setting.rounds:
            raise _BudgetExceeded

    began = time.perf_counter()
    try:
        policy = spec.build_policy(problem, 0, setting.rounds, lambda: largest, adversary.reacts)
    except TooLarge as error:
        return {"label": spec.get_label(), "skipped": str(error)}
    row: Summary = {
        "setup_ms": 1e3 * (time.perf_counter() - began),
        "memory_kb": as_policy(policy).learner.count_bytes() / 1e3,
    }
    try:
        (result,) = simulate_together([policy], adversary, setting.rounds, watch=check_budget)
        row |= {"regret": result.regret, "bound": result.bound}
    except _BudgetExceeded:
        row |= {"regret": None, "bound": None}
    played, seconds = np.sum(slices[1:] if setting.rounds > 1 else slices, axis=0)
    row["setup_ms"] += 1e3 * slices[0][1]
    return {
        "label": spec.get_label([as_policy(policy).settings]),
        "rounds": sum(rounds for rounds, _ in slices),
        "us_per_round": float(1e6 * seconds / played),
        **row,
    }


def scale_rounds(
    *given: Any,
    rounds: int | None = None,
    policies: Any = ROUND_POLICIES,
    losses: Any = "coins",
    seeds: int = 100,
    tuning: str = "theory",
    progress: Progress = None,
    **options: Any,
) -> Scaling:
    """Mean regret at each horizon, with the policies tuned anew for it, beside their bounds."""
    if len(given) > 1 or "budget" in options:
        raise ValueError(
            "varying the rounds takes one network, and no budget: use --rounds and --seeds"
        )
    network = given[0] if given else "grid-dag:4x4"
    if rounds is None:
        setting = Experiment(network, losses=losses, policies=CHEAPEST_POLICY, **options)
        rounds = setting.build_adversary().rounds or HORIZONS[-1]
    horizons = [*(t for t in HORIZONS if t < rounds), rounds]
    rows: list[Summary] = []
    for position, horizon in enumerate(horizons, 1):
        experiment = Experiment(
            network,
            losses=losses,
            policies=policies,
            rounds=horizon,
            seeds=seeds,
            tuning=tuning,
            **options,
        )
        rows += [{"T": horizon, **row} for row in experiment.run().rows]
        if progress:
            progress(sum(horizons[:position]) / sum(horizons))
    slopes = [_fit_slope(rows, c.name, "T", "regret", len(horizons)) for c in experiment.policies]
    about = {
        "network": experiment.network.name,
        "losses": experiment.models[0].name,
        "seeds": seeds,
        "tuning": tuning,
    }
    return Scaling("rounds", rows, slopes, about)


def _fit_slope(rows: Sequence[Summary], name: str, x: str, y: str, points: int) -> Summary:
    """The exponent of the power law that fits the last `points` best."""
    own = [row for row in rows if row["name"] == name]
    known = sorted(
        (row[x], row[y]) for row in own if (row.get(y) or 0) > 0 and 0 < row[x] < math.inf
    )[-points:]
    fits = len({size for size, _ in known}) > 1
    slope = float(np.polyfit(*np.log(known).T, 1)[0]) if fits else None  # type: ignore[call-overload]
    return {"name": name, "label": own[0]["label"], "of": y, "against": x, "slope": slope}
