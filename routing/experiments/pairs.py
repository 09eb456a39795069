"""The scope in which each policy routes one pair at a time, and what its pairs share."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np

from graphs.jit import Matrix
from graphs.network import Network, Node
from graphs.problem import Problem, far_pair, list_connected_pairs
from graphs.validation import NoPath, TooLarge, validate_integer
from routing.adversaries.adversary import Adversary
from routing.experiments import sketches
from routing.experiments.metrics import PAIR_METRICS, summarise_run, summarise_windows
from routing.experiments.plan import Job, Plan, Scope, Watch, to_keywords
from routing.experiments.records import Summary
from routing.simulation import Feedback, Result, simulate_together
from routing.specs.policies import PolicySpec

MAX_SHARED_LOSSES = 40_000_000
"""The losses that all workers may hold at once. Their estimates take up to twice as much."""
MIN_SHARING_BATCH_SIZE = 3
MAX_PAIRS = 5_000_000
ROUNDS_IN_MEMORY = 10_000_000
"""Policies share one pass over the losses while their records add up to no more than this."""


class BatchLosses(Adversary):
    """Losses that are generated once for a batch of pairs, and the estimates derived from them."""

    in_place = True

    def __init__(self, source: Adversary, rounds: int) -> None:
        super().__init__(source.network, source.seed)
        self.values = source.losses(rounds)
        self.rounds = rounds
        self.times = source.times
        self.zone = source.zone
        self.unit = source.unit
        self._has_failures = bool(np.isinf(self.values).any())
        self._largest_loss = super().find_largest_loss(rounds)
        self._estimates: dict[str, Any] = {}

    def block(self, start: int, out: Matrix) -> Matrix:
        return self.values[start : start + len(out)]

    def find_largest_loss(self, rounds: int) -> float:
        return self._largest_loss

    def share_estimates(self, policy: Any, feedback: Feedback) -> None:
        """Let a built-in policy reuse estimates, if every pair observes the same losses."""
        is_built_in = type(policy).__module__.startswith("routing.")
        if is_built_in and feedback.kind == "full" and not feedback.lag and not self._has_failures:
            policy._share_estimate(self.values, self._get_estimate)

    def _get_estimate(self, name: str, compute: Callable[[], Any]) -> Any:
        if name not in self._estimates:
            self._estimates[name] = compute()
        return self._estimates[name]


class Pairs(Scope):
    metrics = PAIR_METRICS

    def __init__(
        self, network: Network, source: Node | None, target: Node | None, pairs: Any
    ) -> None:
        self.notes = []
        if pairs is None:
            pairs = [far_pair(network, source, target)]
            if source is None or target is None:
                self.notes.append("{} and {} were picked as a far-apart pair".format(*pairs[0]))
        elif source is not None or target is not None:
            raise ValueError("give source and target, or pairs, but not both")
        if not isinstance(pairs, str):
            self.parts = self.given = _parse_pairs(network, list(pairs))
        elif pairs == "all":
            self.parts = self._list_connected_pairs(network)
            self.given = pairs
        else:
            raise ValueError(
                f'pairs must be "all", "demands" or a list of [source, target], not {pairs!r}'
            )
        count = len(self.parts)
        self.name = "{} to {}".format(*self.parts[0]) if count == 1 else f"{count:,} pairs"

    def _list_connected_pairs(self, network: Network) -> list[tuple[Node, ...]]:
        nodes = network.n_nodes
        every = validate_integer("the number of pairs", nodes * (nodes - 1), most=MAX_PAIRS)
        pairs = list_connected_pairs(network)
        if not pairs:
            raise NoPath(f"no two nodes of {network.name} are connected")
        if len(pairs) < every:
            self.notes.append(
                f"{every - len(pairs):,} of the {every:,} pairs have no path and are left out"
            )
        return [*pairs]

    def find_skip_reason(self, plan: Plan, spec: PolicySpec, named: bool) -> str | None:
        losses = plan.build_adversary()
        problem = Problem.of(plan.network, *self.parts[0])
        if spec.needs_largest_loss and not losses.foreseeable:
            return "these losses react, so give it a loss_bound"
        try:
            if not named:
                runs = len(plan.models) * len(self.parts) * len(plan.seeds)
                spec.refuse_if_slow(problem, runs * plan.rounds)
            plan.feedback.validate_policy(
                spec.build_policy(problem, 0, plan.rounds, lambda: 1.0, losses.reacts)
            )
        except TooLarge as error:
            return str(error)
        return None

    def can_share_losses(self, plan: Plan, model: int, worker_count: int) -> bool:
        """Pairs are batched if their losses are the same, and fit in memory."""
        losses = plan.models[model].model
        is_shared = isinstance(losses, Adversary) and not losses.depends_on_pair
        loss_count = plan.rounds * plan.network.n_edges * worker_count
        return is_shared and not plan.timeline and loss_count <= MAX_SHARED_LOSSES

    def run_task(self, plan: Plan, jobs: list[Job], watch: Watch = None) -> Iterator[list[Summary]]:
        shared_losses = None
        if len(jobs) >= MIN_SHARING_BATCH_SIZE:
            shared_losses = BatchLosses(plan.build_adversary(jobs[0]), plan.rounds)
        for job in jobs:
            yield self._run_job(plan, job, shared_losses, watch)

    def _run_job(
        self, plan: Plan, job: Job, shared_losses: BatchLosses | None, watch: Watch
    ) -> list[Summary]:
        """With events there are two scenarios: with them, and the baseline without them."""
        rounds = plan.rounds
        baseline = shared_losses or plan.build_adversary(job)
        scenarios = [plan.timeline.apply_to(baseline), baseline] if plan.timeline else [baseline]
        problems = [Problem.of(scenario.network, *self.parts[job.part]) for scenario in scenarios]
        # One bound for both scenarios gives both the same noise.
        largest = cache(lambda: max(scenario.find_largest_loss(rounds) for scenario in scenarios))
        done = {name: {"skipped": reason} for name, reason in plan.skipped.items()}
        waiting = [spec for spec in plan.policies if spec.name not in done]
        together = max(ROUNDS_IN_MEMORY // (rounds * len(scenarios)), 1)
        for start in range(0, len(waiting), together):
            built = {}
            for spec in waiting[start : start + together]:
                try:
                    built[spec.name] = [
                        spec.build_policy(p, job.seed, rounds, largest, baseline.reacts)
                        for p in problems
                    ]
                except TooLarge as error:
                    done[spec.name] = {"skipped": str(error)}
            feedback = plan.get_feedback(job)
            if shared_losses:
                for (policy,) in built.values():
                    shared_losses.share_estimates(policy, feedback)
            by_scenario = [
                simulate_together(policies, scenario, rounds, watch, **to_keywords(feedback))
                for scenario, policies in zip(
                    scenarios, zip(*built.values(), strict=True), strict=False
                )
            ]
            for name, *results in zip(built, *by_scenario, strict=True):
                done[name] = _summarise_policy(plan, job, built[name][0], *results)
        return [done[spec.name] for spec in plan.policies]


def _parse_pairs(network: Network, pairs: list[Any]) -> list[tuple[Node, ...]]:
    if not pairs or any(isinstance(pair, str) or len(pair) != 2 for pair in pairs):
        raise ValueError(f"pairs must be a list of [source, target], not {pairs!r}")
    problems = (Problem.of(network, *pair) for pair in pairs)
    return list(dict.fromkeys((problem.source, problem.target) for problem in problems))


def _summarise_policy(
    plan: Plan, job: Job, policy: Any, result: Result, baseline: Result | None = None
) -> Summary:
    summary = summarise_run(plan.scope.metrics, result)
    if baseline:
        summary["baseline"] = summarise_run(plan.scope.metrics, baseline)
        summary["windows"] = summarise_windows(plan.scope.metrics, result, baseline, plan.windows)
    if plan.sketched:
        summary["sketch"] = sketches.sketch_pair_run(plan, job, policy, result, baseline)
    return summary
