"""`simulate`: run policies against losses, a block of rounds at a time."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from graphs.io.loading import load_trace
from graphs.io.trace import Trace
from graphs.network import Network
from routing.adversaries.adversary import Adversary
from routing.adversaries.custom import Custom
from routing.adversaries.replay import Replay
from routing.policies.base.policy import Policy
from routing.policies.custom import RoutingPolicy, as_policy
from routing.simulation.accumulator import LossAccumulator
from routing.simulation.feedback import Feedback
from routing.simulation.pair_loop import PairSimulator, Watcher
from routing.simulation.regret import RegretCalculator
from routing.simulation.result import Result


def simulate(
    policy: RoutingPolicy,
    losses: Any,
    rounds: int | None = None,
    feedback: str = "full",
    probes: int = 0,
    lag: int = 0,
    detect: int | None = None,
    timeout: float | None = None,
) -> Result:
    """Run `policy` from its current state against `losses`, and return the result.

    Args:
        losses: a (T, M) array; an adversary; a trace, as a file, a DataFrame or a `graphs.Trace`;
            or a function of the round and, if it takes two arguments, the previous path.
        feedback: what a round reveals: "full", "route" (the edges played) or "total" (their sum).
        probes: with less than full feedback, how many more edges the policy may measure.
        lag: how many rounds late feedback arrives.
        detect: how many rounds pass before a failure is known. By default an `inf` is learnt
            with its round's feedback, which is 1, and a `fail` event beforehand, which is 0.
        timeout: what regret charges for a lost round; by default ten of the comparator's.

    >>> import graphs, routing
    >>> net = graphs.load("parallel:2")
    >>> result = simulate(routing.FTL(net, 0, 1), routing.adversaries.Trap(net, 0, 1), rounds=101)
    >>> result.regret, result.switches
    (50.0, 99)
    """
    options = {"probes": probes, "lag": lag, "detect": detect, "timeout": timeout}
    return simulate_together([policy], losses, rounds, feedback=feedback, **options)[0]  # type: ignore[arg-type]


def simulate_together(
    policies: Sequence[RoutingPolicy],
    losses: Any,
    rounds: int | None = None,
    watch: Watcher | None = None,
    *,
    feedback: str = "full",
    probes: int = 0,
    lag: int = 0,
    detect: int | None = None,
    timeout: float | None = None,
) -> list[Result]:
    """Run `simulate` for several policies of one node pair, generating the losses once."""
    if not policies or len(set(map(id, policies))) < len(policies):
        raise ValueError("give at least one policy, and each of them only once")
    feedback_options = Feedback(feedback, probes, lag, detect, timeout)
    adapted_policies = [as_policy(policy) for policy in policies]
    for policy in policies:
        feedback_options.validate_policy(policy)
    problem = adapted_policies[0].problem
    if any(
        (p.network, p.source, p.target) != (problem.network, problem.source, problem.target)
        for p in adapted_policies
    ):
        raise ValueError("policies that run together need the same network, source and target")
    results: list[Result] = []
    while pending := adapted_policies[len(results) :]:
        adversary = as_adversary(losses, problem.network).bind_to_pair(
            problem, feedback_options.detect, timeout
        )
        batch = pending[:1] if adversary.reacts else pending
        with ExitStack() as locks:
            for policy in sorted(batch, key=id):  # a fixed lock order prevents deadlock
                locks.enter_context(policy._lock)
            results += _run_policies(
                batch, adversary, adversary.resolve_round_count(rounds), feedback_options, watch
            )
    return results


def _run_policies(
    policies: list[Policy],
    adversary: Adversary,
    rounds: int,
    feedback_options: Feedback,
    watch: Watcher | None,
) -> list[Result]:
    accumulator = LossAccumulator(adversary, rounds)
    simulators = [
        PairSimulator(policy, rounds, feedback_options, adversary.signalling) for policy in policies
    ]
    adversary.set_path_source(simulators[0].log.get_last_path)
    # With nothing generated or shared, blocks can be long and be scanned as they are played.
    scan_lazily = adversary.in_place and len(simulators) == 1
    for block in adversary.iterate_blocks(rounds, longer=16 if scan_lazily else 1):
        accumulator.open_block(block, lazily=scan_lazily)
        for simulator in simulators:
            simulator.play_block(accumulator, watch)
    calculator = RegretCalculator(policies[0].problem, accumulator, simulators[0].log, watch)
    return [Result(simulator, adversary, calculator, feedback_options) for simulator in simulators]


def as_adversary(losses: Any, network: Network) -> Adversary:
    """Convert any `losses` argument of `simulate` to an `Adversary`."""
    named_columns = hasattr(losses, "columns") and not all(
        isinstance(c, int) for c in losses.columns
    )
    if isinstance(losses, str | os.PathLike) or named_columns or getattr(losses, "ndim", 2) == 3:
        losses = load_trace(losses, network)
    if isinstance(losses, Trace):
        losses = Replay.of(losses)
    if isinstance(losses, type):
        raise ValueError(
            f"losses must be an instance, such as {losses.__name__}(network), not the class"
        )
    if not isinstance(losses, Adversary):
        return Custom(network, losses) if callable(losses) else Replay(network, losses)
    if not losses.network.has_same_edges(network):
        raise ValueError(
            f"the losses are for {losses.network!r}, "
            f"but the policy is on another network, {network!r}"
        )
    return losses
