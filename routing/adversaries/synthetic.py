"""Synthetic losses: random variation around each link's delay, and adversarial sequences."""

from __future__ import annotations

import copy
import math
from typing import Self

import numpy as np

from graphs.jit import Floats, Matrix, kernel
from graphs.jit.randomness import derive_subkey, draw_uniform
from graphs.jit.vectors import exp, log
from graphs.network import Network, Node
from graphs.problem import Problem
from graphs.validation import validate_bool, validate_float
from routing.adversaries.adversary import Adversary
from routing.losses import MAX_LOSS

PARETO_SHAPE = 1.5


@kernel(inline=True)
def draw_jitter(key: int, edge: int, spread: float) -> float:
    """Return a factor drawn uniformly from [1 - spread, 1 + spread]."""
    return 1 + spread * (2 * draw_uniform(key, edge) - 1)


class AroundDelay(Adversary):
    def __init__(self, network: Network, spread: float, seed: int) -> None:
        super().__init__(network, seed)
        self.delay = network.delay
        self.spread = validate_float("spread", spread, zero=True, most=1)

    def extend_to(self, network: Network) -> Self:
        clone = copy.copy(self)
        clone.network = network
        clone.delay = network.delay
        return clone


class Noise(AroundDelay):
    """Each round, each link's delay times an independent factor of mean 1.

    Args:
        spread: the factor is uniform within this of 1.
        heavy_tailed: make it 1 - spread plus a Pareto tail of infinite variance instead.
    """

    def __init__(
        self, network: Network, *, spread: float = 0.5, heavy_tailed: bool = False, seed: int = 0
    ) -> None:
        super().__init__(network, spread, seed)
        self.heavy_tailed = validate_bool("heavy_tailed", heavy_tailed)

    def block(self, start: int, out: Matrix) -> Matrix:
        _fill_noise(self.delay, self.spread, self.heavy_tailed, self.key, start, out)
        return out


@kernel
def _fill_noise(
    delay: Floats, spread: float, heavy_tailed: bool, key: int, start: int, out: Matrix
) -> None:
    for row in range(len(out)):
        losses = out[row]
        round_key = derive_subkey(key, start + row)
        if heavy_tailed:
            for edge in range(len(delay)):
                tail = (PARETO_SHAPE - 1) * (
                    exp(log(draw_uniform(round_key, edge)) / -PARETO_SHAPE) - 1
                )
                losses[edge] = delay[edge] * (1 - spread + spread * max(tail, 0.0))
        else:
            for edge in range(len(delay)):
                losses[edge] = delay[edge] * draw_jitter(round_key, edge, spread)


class Drift(AroundDelay):
    """Delays that drift smoothly.

    Args:
        period: every this many rounds, each link gets a new target level.
        amplitude: levels are uniform within this share of the delay.
        spread: noise on top, as for `Noise`.
    """

    def __init__(
        self,
        network: Network,
        *,
        period: float = 250,
        amplitude: float = 0.8,
        spread: float = 0.1,
        seed: int = 0,
    ) -> None:
        super().__init__(network, spread, seed)
        self.period = validate_float("period", period)
        self.amplitude = validate_float("amplitude", amplitude, zero=True, most=1)

    def block(self, start: int, out: Matrix) -> Matrix:
        _fill_drift(self.delay, self.spread, self.period, self.amplitude, self.key, start, out)
        return out


@kernel
def _fill_drift(
    delay: Floats, spread: float, period: float, amplitude: float, key: int, start: int, out: Matrix
) -> None:
    for row in range(len(out)):
        losses = out[row]
        round_key = derive_subkey(key, start + row)
        elapsed_periods = (start + row) / period
        period_index = int(elapsed_periods)
        start_key = derive_subkey(~key, period_index)
        end_key = derive_subkey(~key, period_index + 1)
        blend = 0.5 - 0.5 * math.cos(math.pi * (elapsed_periods - period_index))
        for edge in range(len(delay)):
            start_level = draw_jitter(start_key, edge, amplitude)
            end_level = draw_jitter(end_key, edge, amplitude)
            level = (1 - blend) * start_level + blend * end_level
            losses[edge] = delay[edge] * level * draw_jitter(round_key, edge, spread)


class Bursts(AroundDelay):
    """Bursts of congestion that multiply a link's delay.

    Args:
        chance: the share of the time that a link is congested.
        duration: a burst's length in rounds.
        factor: the delay's multiplier during a burst.
        spread: noise on top, as for `Noise`.
    """

    def __init__(
        self,
        network: Network,
        *,
        chance: float = 0.1,
        duration: float = 40,
        factor: float = 5,
        spread: float = 0.1,
        seed: int = 0,
    ) -> None:
        super().__init__(network, spread, seed)
        self.chance = validate_float("chance", chance, zero=True, most=1)
        self.duration = validate_float("duration", duration)
        self.factor = validate_float("factor", factor)

    def block(self, start: int, out: Matrix) -> Matrix:
        _fill_bursts(
            self.delay, self.spread, self.chance, self.duration, self.factor, self.key, start, out
        )
        return out


@kernel
def _fill_bursts(
    delay: Floats,
    spread: float,
    probability: float,
    duration: float,
    factor: float,
    key: int,
    start: int,
    out: Matrix,
) -> None:
    phase_key = derive_subkey(~key, 0)
    burst_key = derive_subkey(~key, 1)
    for row in range(len(out)):
        losses = out[row]
        round_key = derive_subkey(key, start + row)
        elapsed = (start + row) / duration
        for edge in range(len(delay)):
            burst_index = int(elapsed + draw_uniform(phase_key, edge))
            congested = draw_uniform(burst_key, (burst_index << 32) + edge) < probability
            losses[edge] = (
                delay[edge] * (factor if congested else 1.0) * draw_jitter(round_key, edge, spread)
            )


class Trap(Adversary):
    """Two routes alternate in cost, each rising as it becomes the leader, so FTL always pays.

    The edges where they diverge cost 0 and 1/2 in the first round, then 1 and 0, 0 and 1, and so
    on. The rest of the two routes is free, and every other edge costs 1.
    """

    def __init__(self, network: Network, source: Node, target: Node, *, seed: int = 0) -> None:
        super().__init__(network, seed)
        problem = Problem.of(network, source, target)
        self.unit = "loss"
        static_edges = problem.static_path.edges
        overlap = np.full(network.n_edges, 1 / network.n_nodes)
        overlap[static_edges] = 2
        alternative_edges = problem.shortest_path(overlap).edges
        self.fork = next(
            ([a, b] for a, b in zip(static_edges, alternative_edges, strict=False) if a != b), None
        )
        if self.fork is None:
            raise ValueError(
                f"the trap needs two routes from {source} to {target}, and there is one"
            )
        self.steady = np.ones(network.n_edges)
        self.steady[static_edges] = self.steady[alternative_edges] = 0

    def block(self, start: int, out: Matrix) -> Matrix:
        odd = np.arange(start, start + len(out)) % 2
        out[:] = self.steady
        out[:, self.fork] = np.column_stack([odd, 1 - odd])
        if start == 0:
            out[0, self.fork] = 0, 0.5
        return out


class Coins(Adversary):
    """A fair coin, 0 or 1, on every edge. No policy can have regret below the order of sqrt(T)."""

    def __init__(self, network: Network, *, seed: int = 0) -> None:
        super().__init__(network, seed)
        self.unit = "loss"

    def block(self, start: int, out: Matrix) -> Matrix:
        _fill_coins(self.key, start, out)
        return out


@kernel
def _fill_coins(key: int, start: int, out: Matrix) -> None:
    for row in range(len(out)):
        losses = out[row]
        round_key = derive_subkey(key, start + row)
        for edge in range(len(losses)):
            losses[edge] = derive_subkey(round_key, edge) < 0


class Reactive(Adversary):
    """Each link costs its delay, plus `penalty` if the policy used it in the previous round.

    Args:
        penalty: by default the largest delay.
    """

    def __init__(self, network: Network, *, penalty: float | None = None, seed: int = 0) -> None:
        super().__init__(network, seed)
        self.delay = network.delay
        resolved_penalty = self.delay.max() or 1.0 if penalty is None else penalty
        self.penalty = validate_float("penalty", resolved_penalty, most=MAX_LOSS)
        self.notes = (
            f"the previous round's route costs {self.penalty:.3g} {self.unit} more on each link",
        )

    def block(self, start: int, out: Matrix) -> Matrix:
        out[:] = self.delay
        return out
