"""`check_policy`: the contract that every policy must satisfy, as checks to run on any class."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from graphs.jit import Matrix
from graphs.network import Network
from graphs.path import Path
from graphs.problem import Problem
from graphs.validation import NoPath
from routing.policies.base.policy import Policy
from routing.simulation import NeedsMoreFeedback, simulate

ROUNDS = 40
# Cycles, parallel links, a self-loop, a dead end and a link of no delay. Edges 0 to 2 leave s.
NETWORK = Network.from_edges("sssabbaabt", "aabbatttba", delay=[1, 2, 2, 0, 1, 2, 4, 3, 1, 1])


class ContractError(AssertionError):
    """A policy violates the contract; the message has one line per violation."""


class Trial:
    """Creates new policy instances and runs them on fixed losses."""

    def __init__(self, factory: Callable[..., Any], options: dict[str, Any]) -> None:
        parameters = inspect.signature(factory).parameters.values()
        accepts_seed = any(p.name == "seed" or p.kind == p.VAR_KEYWORD for p in parameters)
        self.new = partial(
            factory, NETWORK, "s", "t", **({"seed": 7} if accepts_seed else {}) | options
        )
        self.losses: Matrix = np.random.default_rng(0).random((ROUNDS, NETWORK.n_edges))

    def play_rounds(self, policy: Any, losses: Iterable[Any] | None = None) -> list[Path]:
        paths = []
        for row in self.losses.copy() if losses is None else losses:
            paths.append(policy.choose())
            policy.update(row)
        return paths


def _require_condition(condition: object, message: str) -> None:
    if not condition:
        raise ContractError(message)


def _expect_error(error: type[Exception], action: Callable[..., object], *arguments: Any) -> bool:
    try:
        action(*arguments)
    except error:
        return True
    return False


def returns_simple_paths(trial: Trial) -> None:
    problem = Problem.of(NETWORK, "s", "t")
    for path in trial.play_rounds(trial.new()):
        _require_condition(
            isinstance(path, Path), f"choose returned {path!r}; return a graphs.Path"
        )
        _require_condition(
            problem.is_path(path.edges), f"{path!r} is not a simple path from s to t"
        )


def is_reproducible(trial: Trial) -> None:
    same = trial.play_rounds(trial.new()) == trial.play_rounds(trial.new())
    _require_condition(
        same, "the same seed gave two different runs; is a global generator or shared state in use?"
    )


def chooses_once_a_round(trial: Trial) -> None:
    policy = trial.new()
    for losses in trial.losses.copy():
        same = policy.choose() == policy.choose()
        _require_condition(
            same, "a second choose gave another path; draw random numbers once a round"
        )
        policy.update(losses)


def avoids_down_edges(trial: Trial) -> None:
    policy = trial.new()
    for round_, losses in enumerate(trial.losses.copy()):
        edge = int(policy.choose().edges[-(round_ % 2)])
        _require_condition(
            edge not in policy.choose(down=[edge]).edges,
            "choose(down=...) used an edge that is down",
        )
        policy.update(losses)


def reports_no_path(trial: Trial) -> None:
    policy = trial.new()
    _require_condition(
        _expect_error(NoPath, policy.choose, [0, 1, 2]),
        "with every path down, choose must raise graphs.NoPath",
    )
    policy.update(np.r_[[np.inf] * 3, trial.losses[0, 3:]])
    policy.choose(down=[])


def reads_inf_as_down(trial: Trial) -> None:
    policy = trial.new()
    for losses in trial.losses.copy():
        edge = policy.choose().edges[0]
        losses[edge] = np.inf
        policy.update(losses)
        _require_condition(
            edge not in policy.choose().edges,
            "choose used an edge last reported as inf, which means down",
        )


def does_not_reward_gaps(trial: Trial) -> None:
    """Edge 2 has a high loss, then a long gap. If the gap counted as 0, it would rank best."""
    for gap, name in ((np.nan, "NaN"), (np.inf, "inf")):
        use_counts = []
        for gap_loss in (1.0, gap):
            losses = np.full((400, NETWORK.n_edges), 0.2)
            losses[:, 2] = 1.0
            losses[40:380, 2] = gap_loss
            use_counts.append(
                sum(2 in path.edges for path in trial.play_rounds(trial.new(), losses)[381:])
            )
        _require_condition(
            use_counts[1] <= use_counts[0] + 10,
            f"a bad edge looks good after a spell of {name}; is that counted as 0?",
        )


def rejects_bad_losses(trial: Trial) -> None:
    policy = trial.new()
    paths = []
    for losses in trial.losses.copy():
        paths.append(policy.choose())
        for invalid_losses, description in (
            (np.r_[1 - losses[:-1], -1.0], "a negative loss"),
            (losses[1:], "too few losses"),
        ):
            _require_condition(
                _expect_error(ValueError, policy.update, invalid_losses),
                f"update must raise ValueError for {description}",
            )
        policy.update(losses)
    _require_condition(
        paths == trial.play_rounds(trial.new()),
        "a rejected update changed the policy; check before you learn",
    )


def leaves_the_losses_alone(trial: Trial) -> None:
    policy = trial.new()
    buffer = np.empty(NETWORK.n_edges)
    paths = []
    for losses in trial.losses:
        paths.append(policy.choose())
        buffer[:] = losses
        policy.update(buffer)
        _require_condition(np.array_equal(buffer, losses), "update wrote into the caller's array")
        buffer[:] = 1 - losses
    _require_condition(
        paths == trial.play_rounds(trial.new()), "the policy keeps the caller's array; copy it"
    )


def steps_as_it_simulates(trial: Trial) -> None:
    result = simulate(trial.new(), trial.losses, detect=0)
    same = list(map(result.path, range(ROUNDS))) == trial.play_rounds(trial.new())
    _require_condition(same, "choose(down=[]) and choose() gave different runs")


def runs_on_the_feedback_that_it_accepts(trial: Trial) -> None:
    losses = np.where(
        trial.losses < 0.05, np.inf, np.where(trial.losses > 0.9, np.nan, trial.losses)
    )
    for kind, probes in (("full", 0), ("route", 0), ("route", 2), ("total", 0)):
        options: Any = {"feedback": kind, "probes": probes, "lag": 2}
        with suppress(NeedsMoreFeedback):
            runs = [simulate(trial.new(), losses, **options).route_numbers for _ in range(2)]
            _require_condition(
                np.array_equal(runs[0], runs[1]), f"under {kind} feedback, one seed gave two runs"
            )


def can_be_copied(trial: Trial) -> None:
    policy = trial.new()
    trial.play_rounds(policy)
    clone = copy.deepcopy(policy)
    _require_condition(
        trial.play_rounds(clone) == trial.play_rounds(policy),
        "a deep copy did not continue as the original did",
    )


def learns_without_choosing(trial: Trial) -> None:
    policy = trial.new()
    for losses in trial.losses.copy():
        policy.update(losses)
    policy.choose()


CHECKS = (
    returns_simple_paths, is_reproducible, chooses_once_a_round, avoids_down_edges, reports_no_path,
    reads_inf_as_down, does_not_reward_gaps, rejects_bad_losses, leaves_the_losses_alone,
    steps_as_it_simulates, can_be_copied, runs_on_the_feedback_that_it_accepts,
    learns_without_choosing,
)  # fmt: skip


def check_policy(
    factory: Callable[..., Any], *, partial_feedback: bool = False, **options: Any
) -> None:
    """Raise `ContractError` unless `factory(network, source, target)` satisfies the contract.

    `factory` is also passed `options`, and a `seed` if it accepts one.
    With `partial_feedback`, the policy may require a `choose` before each `update`.
    """
    trial = Trial(factory, options)
    violations = []
    sample = trial.new()
    partial_feedback |= isinstance(sample, Policy) and sample.learner.needs_choice
    for check in CHECKS[: -1 if partial_feedback else None]:
        try:
            check(trial)
        except ContractError as error:
            violations.append(f"{check.__name__}: {error}")
        except Exception as error:
            violations.append(f"{check.__name__}: raised {error!r}")
        if violations and check in (returns_simple_paths, is_reproducible):
            break  # the other checks depend on these
    if violations:
        raise ContractError(
            "\n  ".join([f"{type(sample).__name__} breaks the policy contract:", *violations])
        )
