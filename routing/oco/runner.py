"""`run`: a learner against a sequence of losses, with exact regret against the best fixed point."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sized
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from graphs.jit import Floats, Ints, Matrix, Struct, kernel
from graphs.jit.vectors import copy_array
from routing.oco.domains import Domain, as_domain
from routing.oco.learner import Learner, Mirror, MirrorLearner
from routing.oco.losses import (
    LARGEST,
    LINEAR,
    Custom,
    Linear,
    Loss,
    as_loss,
    check_tangents,
    evaluate_loss,
    validate_vector,
)
from routing.oco.programs import Total

SLICE_ENTRIES = 1 << 22
"""The number of loss entries per kernel call, limited because a kernel cannot be interrupted."""


@dataclass(frozen=True)
class Run:
    regret: float
    bound: float | None
    best_loss: float
    best_point: Floats = field(repr=False)
    loss: Floats = field(repr=False)
    """The loss in each round."""
    points: Matrix | None = field(repr=False)
    """The point played in each round, or None without `keep_points`."""
    regret_curve: Floats | None = field(repr=False)
    """If requested, the regret after each round against the best point for the rounds so far."""


class Tape(Struct):
    """The input losses and the output points and loss values of a compiled run."""

    kinds: Ints
    data: Matrix
    scalars: Floats
    loss: Floats
    points: Matrix
    gradient: Floats

    @kernel
    def play_rounds(self, mirror: Mirror, first: int, last: int) -> int:
        """Play from round `first`. Return `last`, or the first round with an out-of-range loss."""
        for t in range(first, last):
            kind = self.kinds[t]
            data = self.data[t]
            gradient = self.gradient
            if len(self.points):
                copy_array(mirror.point, self.points[t])
            if kind == LINEAR:  # a linear loss's data is its gradient
                self.loss[t] = _evaluate_linear(data, mirror.point) + self.scalars[t]
                gradient = data
                if math.isnan(self.loss[t]):
                    return t
            else:
                self.loss[t] = evaluate_loss(kind, data, self.scalars[t], mirror.point, gradient)
            mirror.take_step(gradient)
        return last


@kernel(reorder=True)
def _evaluate_linear(data: Floats, point: Floats) -> float:
    """Return data . point, or NaN if `data` is out of range, in one pass over memory."""
    value = 0.0
    valid_count = 0
    for i in range(len(data)):
        value += data[i] * point[i]
        valid_count += abs(data[i]) <= LARGEST
    return value if valid_count == len(data) else math.nan


def run(
    learner: Any,
    losses: Iterable[Loss | ArrayLike],
    *,
    domain: Domain | None = None,
    keep_points: bool = False,
    regret_curve: bool = False,
) -> Run:
    """Run `learner` from its current state. Each row of a (T, n) array is a linear loss.

    A learner is any object with `choose` and `update`; pass `domain` if it has none. A generator is
    read one round at a time, so it may call the learner's `choose`. As in `simulate`, an invalid
    row of an array stops the run, after the earlier rounds have been learnt.

    >>> from routing import oco
    >>> run(oco.FTL(oco.Simplex(2)), [[0, 0.5], [1, 0], [0, 1]]).regret
    1.25
    """
    if not (hasattr(learner, "choose") and hasattr(learner, "update")) or isinstance(learner, type):
        raise ValueError(f"a learner is an object with `choose` and `update`, not {learner!r}")
    if not isinstance(losses, Iterable):
        raise ValueError(f"run takes a sequence of losses, not {losses!r}")
    learner_domain = getattr(learner, "domain", None)
    if not (domain or learner_domain) or (
        domain and learner_domain and domain is not learner_domain
    ):
        raise ValueError("give run a `domain=` if, and only if, the learner has none of its own")
    domain = as_domain(domain or learner_domain)
    is_new = getattr(learner, "rounds", 0) == 0
    dimension = domain.dimension
    total = Total(domain)
    loss_list = list[Loss]()
    if (
        isinstance(losses, np.ndarray)
        and losses.dtype != object
        and _can_compile(learner, [LINEAR])
    ):
        if losses.ndim != 2 or losses.shape[1] != dimension:
            raise ValueError(f"losses have shape {losses.shape}, but need {dimension} in each row")
        kinds = np.full(len(losses), LINEAR)
        scalars = np.zeros(len(losses))
        round_losses, points = _play_compiled(learner.mirror, kinds, losses, scalars, keep_points)
        # A new learner's gradient sum avoids a second pass over the losses.
        total.program.linear = learner.mirror.gradients if is_new else losses.sum(0, float)
        loss_list = list(map(Linear, losses)) if regret_curve else []
    else:
        if isinstance(losses, Sized):
            losses = loss_list = [as_loss(loss, dimension) for loss in losses]
        elif isinstance(learner, Learner) and learner.randomised:
            learner.assumptions_held = False  # the losses may depend on its points
        if loss_list and _can_compile(learner, [loss.kind for loss in loss_list]):
            columns = zip(*((loss.kind, loss.data, loss.scalar) for loss in loss_list), strict=True)
            kinds, data, scalars = map(np.array, columns)
            round_losses, points = _play_compiled(learner.mirror, kinds, data, scalars, keep_points)
        else:
            loss_list, round_losses, points = _play_interpreted(learner, domain, losses)
        for loss in loss_list:
            total.add_loss(loss)
    best_point = total.find_minimiser()
    best_loss = (
        math.fsum(loss(best_point) for loss in loss_list)
        if loss_list
        else total.program.linear @ best_point
    )
    regret = float(round_losses.sum() - best_loss)
    if any(isinstance(loss, Custom) for loss in loss_list):
        linearised = _compute_linearised_regrets(loss_list, points, best_point)
        if isinstance(learner, Learner):
            learner.check_hindsight(regret, linearised)
    return Run(
        regret,
        getattr(learner, "regret_bound", None) if is_new else None,
        float(best_loss),
        best_point,
        round_losses,
        points if keep_points else None,
        round_losses.cumsum() - list(_find_prefix_optima(domain, loss_list))
        if regret_curve
        else None,
    )


def _can_compile(learner: Any, kinds: list[int]) -> bool:
    built_in = Custom.kind not in kinds and isinstance(learner, MirrorLearner)
    return built_in and learner.can_compile(linear=set(kinds) == {LINEAR})


def _play_compiled(
    mirror: Mirror, kinds: Ints, data: Matrix, scalars: Floats, keep_points: bool
) -> tuple[Floats, Matrix]:
    rounds, dimension = data.shape
    round_losses = np.zeros(rounds)
    points = np.zeros((rounds * keep_points, dimension))
    tape = Tape(
        kinds=kinds,
        data=data,
        scalars=scalars,
        loss=round_losses,
        points=points,
        gradient=np.zeros(dimension),
    )
    stride = max(SLICE_ENTRIES // dimension, 1)
    for first in range(0, rounds, stride):
        last = min(first + stride, rounds)
        if (stop := tape.play_rounds(mirror, first, last)) < last:
            validate_vector(f"round {stop}'s loss", tape.data[stop])
    return round_losses, points


def _play_interpreted(
    learner: Any, domain: Domain, losses: Iterable[Loss | ArrayLike]
) -> tuple[list[Loss], Floats, Matrix]:
    loss_list = []
    round_losses = []
    points = []
    region = domain.region
    for t, loss in enumerate(losses):
        loss_list.append(as_loss(loss, domain.dimension))
        points.append(validate_vector(f"round {t}'s point", learner.choose(), domain.dimension))
        if not region.contains_point(points[-1]):
            name = type(domain).__name__
            raise ValueError(f"round {t}'s point, {points[-1]}, is outside the {name}")
        round_losses.append(loss_list[-1](points[-1]))
        learner.update(loss_list[-1])
    return loss_list, np.array(round_losses), np.array(points)


def _compute_linearised_regrets(losses: list[Loss], points: Matrix, best: Floats) -> Floats:
    """Return each round's gradient . (point - best), an upper bound on its regret by convexity."""
    evaluations = [loss.at(point) for loss, point in zip(losses, points, strict=True)]
    values, gradients = map(np.array, zip(*evaluations, strict=True))
    tangents = np.column_stack([values, gradients * best, -gradients * points])
    check_tangents([loss(best) for loss in losses], tangents)
    return (gradients * (points - best)).sum(axis=1)


def _find_prefix_optima(domain: Domain, losses: list[Loss]) -> Iterator[float]:
    total = Total(domain)
    best = None
    for loss in losses:
        total.add_loss(loss)
        best = total.find_minimiser(best)
        yield total.evaluate_point(best).value
