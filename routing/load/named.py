"""`simulate_load`, and the mapping from a policy's name to its whole-network routing."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from graphs.network import Network, require_network
from routing.adversaries.environment import Environment
from routing.adversaries.traffic import Traffic
from routing.load.base import EvenSplit, NetworkRouting, Setting
from routing.load.loop import play_load
from routing.load.policies import (
    PerDemand,
    SharedDiscounted,
    SharedFTL,
    SharedFTPL,
    SharedTracker,
    SharedWeightPushing,
)
from routing.load.result import LoadRun
from routing.simulation.feedback import Feedback
from routing.specs import options
from routing.specs.policies import PolicySpec, read_policies
from routing.traffic.queues import DEFAULT_PACKET_SIZE

DEFAULT_ROUNDS = 300
SHARED: dict[str, type] = {
    "static": EvenSplit,
    "ecmp": EvenSplit,
    "ftl": SharedFTL,
    "ftpl": SharedFTPL,
    "discounted": SharedDiscounted,
    "weight-pushing": SharedWeightPushing,
    "tracker": SharedTracker,
}
"""Any other policy for a pair, or one of these with other options, runs once for each demand."""


def build_network_routing(spec: PolicySpec, setting: Setting) -> NetworkRouting:
    """Return the whole-network routing for the policy `spec`."""
    if issubclass(spec.cls, NetworkRouting):
        return spec.cls(setting, **spec.arguments)
    if spec.entry.is_oracle:
        raise ValueError(f"{spec.name} is one pair's yardstick; the network's is equilibrium")
    find_largest_cost = partial(_find_largest_cost, spec, setting)
    arguments = dict(spec.arguments)
    if spec.tuning == "theory":
        arguments = {"horizon": setting.rounds, **arguments}
        arguments["loss_bound"] = (
            find_largest_cost() if spec.needs_largest_loss else arguments["loss_bound"]
        )
    cls = SHARED.get(spec.policy)
    if cls and arguments.keys() <= {*options.list_parameters(cls)}:
        return cls(setting, **arguments)
    return PerDemand(
        setting,
        lambda pair, seed: spec.build_policy(pair, seed, setting.rounds, find_largest_cost, True),
    )


def _find_largest_cost(spec: PolicySpec, setting: Setting) -> float:
    curves = setting.model.curves
    if curves.is_road:
        raise ValueError(f"a road's delay has no limit, so {spec.name} needs a loss_bound")
    latencies = curves.delay + curves.compute_max_queueing_delay()
    return float(
        latencies[~setting.model.network.drained].max() + (setting.timeout or curves.timeout)
    )


def simulate_load(
    network: Network,
    policy: Any,
    rounds: int | None = None,
    demands: Any = None,
    share: float = 1.0,
    queue: float | str | None = None,
    seed: int = 0,
    *,
    load: float | None = None,
    packet_size: Any = DEFAULT_PACKET_SIZE,
    buffer: float | str | None = None,
    engine: str = "flow",
    round_duration: float | str | None = None,
    sources: str = "poisson",
    day: float = 288,
    swing: float = 0.0,
    spread: float = 0.0,
    events: Sequence[Mapping[str, Any]] = (),
    lag: int = 0,
    detect: int | None = None,
    timeout: float | None = None,
    workers: int | None = None,
    progress: Callable[[float], None] | None = None,
) -> LoadRun:
    """Route all demands round by round, with a policy that learns from what the links measure.

    Args:
        policy: a name with options, such as "balancer:goal=total", or a class.
        rounds: by default 300, or the length of a series of demands.
        demands: a file, a DataFrame or `graphs.Demands`; by default the network's.
        share: how much of each demand follows the policy; the rest takes ECMP.
        packet_size, buffer, queue, engine, round_duration, sources: as for `adversaries.Traffic`.
        load, day, swing: likewise. One matrix is steady unless `swing` asks for a daily cycle.
        spread: links measure their load with an error uniform within this share.
        events: tables, as in a scenario file.
        lag, detect, timeout: as for `simulate`.
        workers: threads for a large network; by default one per core. Results do not depend on it.
        progress: a callback that receives the completed fraction of the run.

    >>> import graphs
    >>> net = graphs.Network.from_edges("ss", "tt", delay=[1, 1], capacity=10)
    >>> simulate_load(net, "static", demands=graphs.Demands([0], [1], [12])).loads
    array([6., 6.])
    """
    require_network(network)
    specs = read_policies(policy, "auto", whole_network=True)
    if len(specs) > 1:
        raise ValueError("simulate_load runs one policy; an Experiment compares several")
    feedback = Feedback(lag=lag, detect=detect, timeout=timeout)
    traffic = Traffic(
        network,
        demands=demands,
        load=load,
        packet_size=packet_size,
        buffer=buffer,
        queue=queue,
        engine=engine,
        round_duration=round_duration,
        sources=sources,
        day=day,
        swing=swing,
        spread=spread,
        seed=seed,
    )
    rounds = traffic.resolve_round_count(
        traffic.rounds or DEFAULT_ROUNDS if rounds is None else rounds
    )
    losses: Traffic | Environment = traffic
    if events:
        from routing.events.timeline import Timeline  # it needs pydantic, which is slow to import

        losses = Timeline(events, traffic, rounds).apply_to(traffic)
    completed_rounds = 0.0

    def report_progress(round_count: float) -> None:
        nonlocal completed_rounds
        completed_rounds += round_count
        if progress:
            progress(min(completed_rounds / rounds, 1.0))

    return play_load(
        partial(build_network_routing, specs[0]),
        losses,
        rounds,
        share=share,
        seed=seed,
        feedback=feedback,
        workers=workers,
        report_progress=report_progress,
    )
