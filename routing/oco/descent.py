"""First-order learners: mirror descent, FTL, FTRL and FTPL."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from graphs.jit import Floats
from graphs.validation import (
    make_unknown_name_error,
    validate_bool,
    validate_float,
    validate_integer,
)
from routing.oco.domains import Domain, Simplex, as_domain
from routing.oco.learner import (
    ADAPTIVE,
    CONSTANT,
    GIVEN,
    PER_COORDINATE,
    TINY,
    Adaptive,
    Constant,
    Entropy,
    Euclidean,
    Increments,
    MirrorLearner,
    Regulariser,
    Schedule,
    Step,
)
from routing.oco.losses import Linear, Loss, as_loss, validate_vector
from routing.oco.programs import Total


class MirrorDescent(MirrorLearner):
    """Step against the gradient in the regulariser's dual space, and project back.

    Args:
        regulariser: `Euclidean()`, `Entropy()`, or any convex function written as a loss.
        eta: a number, a schedule or a function of the round; by default the theory's for
            `horizon`, or else `Adaptive`. With `increments` it is 1.
        increments: a function of (round, point, gradient), giving a loss to add to q / eta.
        lazy: step from the unprojected dual point, which is FTRL on the linearised losses.
        lipschitz: a bound on the gradients' norm, for the default step.
    """

    def __init__(
        self,
        domain: Domain,
        regulariser: Regulariser,
        *,
        eta: float | Schedule | Step | None = None,
        increments: Increments | None = None,
        lazy: bool = True,
        horizon: int | None = None,
        lipschitz: float = 1.0,
    ) -> None:
        if not isinstance(regulariser, Regulariser):
            raise ValueError(
                "the regulariser must be Euclidean(), Entropy() or a loss such as "
                f"Custom(value, gradient), not {regulariser!r}"
            )
        if not (increments is None or callable(increments)):
            raise ValueError("increments must be a function of (round, point, gradient)")
        self.regulariser = regulariser
        self.increments = increments
        self.lazy = lazy
        self.horizon = None if horizon is None else validate_integer("horizon", horizon)
        self.lipschitz = validate_float("lipschitz", lipschitz)
        self.domain = as_domain(domain)
        is_custom = isinstance(regulariser, Loss)
        is_entropic = isinstance(regulariser, Entropy)
        built_in = Euclidean() if isinstance(regulariser, Loss) else regulariser
        self._q = regulariser if isinstance(regulariser, Loss) else built_in.as_loss(domain)
        self._step = eta if callable(eta) else None
        self.general = bool(is_custom or increments or self._step)
        self.assumptions_held = not (is_custom or increments)  # their strong convexity is unknown
        if eta is None and horizon is None:
            eta = 1.0 if increments else Adaptive()
        schedule = eta if isinstance(eta, Schedule) else Constant(eta(1) if callable(eta) else eta)
        # A constant step has regret at most size / eta + eta * weight * G^2 * T.
        self._size, self._weight = built_in.compute_range(domain)
        if not lazy and not is_entropic:
            self._size = domain.diameter**2 / 2
            self._weight = 0.5
        scale = schedule.scale or self._get_default_scale(schedule)
        super().__init__(
            domain,
            built_in.get_origin(domain),
            entropic=is_entropic,
            lazy=lazy,
            schedule=GIVEN if self._step else schedule.kind,
            scale=scale,
            eta=scale / math.sqrt(TINY) if schedule.kind == ADAPTIVE else scale,
            diameter=2.0 if is_entropic else domain.diameter,
        )
        if is_custom:
            self.mirror.point[:] = self.total.copy_with_losses(
                (as_loss(self._q, domain.dimension), 1)
            ).find_minimiser()

    def _prepare_step(self, played: Floats, gradient: Floats) -> None:
        if self._step:
            eta = validate_float("eta", self._step(self.rounds + 1 + self.lazy))
            self.assumptions_held &= eta <= self.mirror.eta
            self.mirror.scale = eta
            if not self.lazy:  # an eager step uses this round's eta, a lazy one the next's
                self.mirror.eta = eta
        if self.increments:
            increment = self.increments(self.rounds + 1, played.copy(), gradient.copy())
            if not isinstance(increment, Loss):
                raise ValueError(f"an increment must be a loss, such as Quadratic: {increment!r}")
            self.total.add_loss(as_loss(increment, self.domain.dimension))
            self.total.is_linear = False

    @property
    def _needs_solver(self) -> bool:
        return isinstance(self.regulariser, Loss) or not self.total.is_linear

    def _build_objective(self, played: Floats, gradient: Floats) -> Total:
        """Return the objective whose minimiser is the next point, for the regulariser R.

        Lazy: the total loss + R. Eager: gradient . w + R's Bregman divergence from `played`.
        """
        total = self.total.copy_with_losses((self._q, 1 / self.mirror.eta))
        return (
            total
            if self.lazy
            else total.copy_with_losses((Linear(gradient - total.evaluate_point(played).slope), 1))
        )

    def _get_default_scale(self, schedule: Schedule) -> float:
        size = self._size or 1.0  # 0 if the domain is a single point
        if schedule.kind == CONSTANT:
            if self.horizon is None:
                raise ValueError("a constant step needs a scale or a horizon")
            return math.sqrt(size / (self._weight * self.horizon)) / self.lipschitz
        scale = math.sqrt(size / max(self._weight, 1))
        return scale if schedule.kind == ADAPTIVE else scale / self.lipschitz

    @property
    def eta(self) -> float:
        return self.mirror.eta

    def _compute_bound(self) -> float | None:
        mirror = self.mirror
        size = self._size
        if mirror.schedule == CONSTANT:
            max_gradient_norm = max(self.lipschitz, mirror.largest)
            rounds = max(mirror.rounds, self.horizon or 0)
            return size / mirror.eta + mirror.eta * self._weight * max_gradient_norm**2 * rounds
        if mirror.schedule == PER_COORDINATE:
            widths = self.domain.high - self.domain.low
            return (
                float((widths**2 / (2 * mirror.scale) + mirror.scale) @ (1 / mirror.stretch))
                if mirror.rounds
                else 0.0
            )
        if self.lazy:
            return size / mirror.eta + self._weight * mirror.stability
        if mirror.entropic:
            return None  # with a decreasing step, its regret can be linear
        if mirror.schedule == GIVEN:
            return size / mirror.eta + mirror.stability
        gradient_term = (
            math.sqrt(mirror.squares)
            if mirror.schedule == ADAPTIVE
            else mirror.largest**2 * math.sqrt(mirror.rounds)
        )
        return size / mirror.eta + mirror.scale * gradient_term


def OGD(domain: Domain, *, lazy: bool = False, **tuning: Any) -> MirrorDescent:
    """Online gradient descent. Eager, it is w <- project(w - eta g)."""
    return MirrorDescent(domain, Euclidean(), lazy=lazy, **tuning)


def Hedge(experts: int, **tuning: Any) -> MirrorDescent:
    """softmax(-eta L)"""
    return MirrorDescent(Simplex(experts), Entropy(), **tuning)


def EuclideanExperts(experts: int, *, horizon: int) -> MirrorDescent:
    """project(-eta L) with eta = 1 / sqrt(KT), for losses in [0, 1]."""
    eta = 1 / math.sqrt(validate_integer("experts", experts) * validate_integer("horizon", horizon))
    return OGD(Simplex(experts), lazy=True, eta=eta, horizon=horizon, lipschitz=math.sqrt(experts))


def tune_adaptively(scale: float | None, increments: Increments | None = None) -> dict[str, Any]:
    """Return tuning options under which q / eta grows with the gradients, or by `increments`."""
    return {"eta": scale if increments else Adaptive(scale), "increments": increments}


def AdaDA(
    domain: Domain, regulariser: Regulariser | None = None, scale: float | None = None, **own: Any
) -> MirrorDescent:
    """Dual averaging: lazy, with a regulariser that grows with the gradients or by `increments`."""
    return MirrorDescent(domain, regulariser or Euclidean(), **tune_adaptively(scale, **own))


def AdaOMD(
    domain: Domain, regulariser: Regulariser | None = None, scale: float | None = None, **own: Any
) -> MirrorDescent:
    """The eager counterpart of `AdaDA`."""
    return MirrorDescent(
        domain, regulariser or Euclidean(), lazy=False, **tune_adaptively(scale, **own)
    )


class FTL(MirrorLearner):
    """Follow the Leader: minimise the cumulative loss. It starts at `start` or `domain.middle`."""

    linearises = False

    def __init__(self, domain: Domain, *, start: ArrayLike | None = None) -> None:
        super().__init__(domain, greedy=True, lazy=True, eta=1.0)
        self.mirror.point[:] = domain.middle if start is None else domain.project(start)


class FTRL(MirrorDescent):
    """Follow the Regularised Leader: minimise the cumulative loss + q / eta."""

    linearises = False

    def __init__(self, domain: Domain, regulariser: Regulariser, **tuning: Any) -> None:
        super().__init__(domain, regulariser, lazy=True, **tuning)


def AdaFTRL(
    domain: Domain, regulariser: Regulariser | None = None, scale: float | None = None, **own: Any
) -> FTRL:
    """FTRL with a regulariser that grows with the gradients, or by `increments`."""
    return FTRL(domain, regulariser or Euclidean(), **tune_adaptively(scale, **own))


class FTPL(MirrorLearner):
    """Follow the Perturbed Leader: minimise the past total + noise . w.

    Args:
        noise: "laplace" of scale 1 / eta, added; "geometric" on 1, 2, ..., subtracted; or a
            function of (a numpy Generator, the dimension), which gives what to add at eta = 1.
        fresh: draw the noise anew each round, and not once.
        horizon, eta: one of them sets the noise, for losses in [0, loss_bound]. `eta` may be a
            function of the round. With neither, the user's own noise has eta = 1.
    """

    linearises = False
    randomised = True

    def __init__(
        self,
        domain: Domain,
        *,
        noise: str | Callable[[np.random.Generator, int], ArrayLike] = "laplace",
        fresh: bool = False,
        horizon: int | None = None,
        eta: float | Step | None = None,
        loss_bound: float = 1.0,
        seed: int | None = None,
    ) -> None:
        if not callable(noise) and str(noise) not in ("laplace", "geometric"):
            raise make_unknown_name_error("noise", noise, ("laplace", "geometric"))
        self.domain = as_domain(domain)
        self.random = np.random.default_rng(seed)
        self.noise = noise
        self.fresh = validate_bool("fresh", fresh)
        self.geometric = noise == "geometric"
        self.horizon = horizon
        self.loss_bound = validate_float("loss_bound", loss_bound)
        size = domain.dimension
        self._spread = (1 / np.arange(1, size + 1)).sum() if self.geometric else 1 + math.log(size)
        if eta is None and horizon is None and callable(noise):
            eta = 1.0
        elif eta is None:
            mass = domain.mass or np.maximum(domain.high, -domain.low).sum() or 1.0
            eta = math.sqrt(
                self._spread / (mass * validate_integer("horizon (or give eta)", horizon))
            )
            eta = min(eta, 1.0) if self.geometric else eta
        self._step = eta
        self.general = fresh or callable(eta)
        self.assumptions_held = isinstance(domain, Simplex) and not any(map(callable, (noise, eta)))
        super().__init__(domain, -self._draw_perturbation(1), greedy=True, lazy=True, eta=1.0)

    def _draw_perturbation(self, round: int) -> Floats:
        eta = self._step(round) if callable(self._step) else self._step
        self.eta = validate_float("eta", eta, most=1 if self.geometric else math.inf)
        size = self.domain.dimension
        generator = (
            self.random if self.fresh else copy.deepcopy(self.random)
        )  # a copy repeats its draws
        if self.geometric:
            return generator.geometric(self.eta, size).astype(float) * -self.loss_bound
        sample = (
            self.noise(generator, size) if callable(self.noise) else generator.laplace(size=size)
        )
        return validate_vector("the noise", np.multiply(sample, self.loss_bound / self.eta), size)

    def _prepare_step(self, played: Floats, gradient: Floats) -> None:
        self.mirror.origin[:] = -self._draw_perturbation(self.rounds + 2)

    def _build_objective(self, played: Floats, gradient: Floats) -> Total:
        return self.total.copy_with_losses((Linear(self.mirror.origin), -1))

    def _compute_bound(self) -> float | None:
        if not self.total.is_linear or self.mirror.largest > self.loss_bound:
            return None
        rounds = max(self.mirror.rounds, self.horizon or 0)
        penalty = (1 if self.geometric else 2) * self._spread / self.eta
        return self.loss_bound * (self.eta * rounds + penalty)
