"""Components of a convex learner: its interface, regularisers and step schedules."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from graphs.jit import Floats, Struct, kernel
from graphs.jit.vectors import as_bits, dot, from_bits
from graphs.validation import validate_float
from routing.oco.domains import Domain, Shape, as_domain
from routing.oco.losses import Linear, Loss, NegativeEntropy, Quadratic, as_loss, validate_vector
from routing.oco.programs import Total

CONSTANT, INVERSE_ROOT, ADAPTIVE, PER_COORDINATE, GIVEN = range(5)


@dataclass(frozen=True)
class Euclidean:
    """q(w) = |w - center|^2 / 2. Gradients are measured in the Euclidean norm."""

    center: ArrayLike = 0.0

    def get_origin(self, domain: Domain) -> Floats:
        """Return the dual point of q's unconstrained minimiser."""
        return (
            np.full(domain.dimension, self.center, float)
            if np.ndim(self.center) == 0
            else validate_vector("center", self.center, domain.dimension)
        )

    def compute_range(self, domain: Domain) -> tuple[float, float]:
        """Return a bound on q's range over `domain`, and the inverse of its strong convexity."""
        return domain.compute_reach(self.get_origin(domain)) ** 2 / 2, 1.0

    def as_loss(self, domain: Domain) -> Loss:
        return Quadratic(self.get_origin(domain), 0.5)


@dataclass(frozen=True)
class Entropy:
    """q(w) = the sum of w ln w - w. Gradients are measured in the maximum norm."""

    def get_origin(self, domain: Domain) -> Floats:
        return np.zeros(domain.dimension)

    def compute_range(self, domain: Domain) -> tuple[float, float]:
        mass = domain.require_entropy()
        if mass == 1:
            return math.log(domain.dimension), mass
        return mass * (1 + math.log(domain.dimension / mass)), mass

    def as_loss(self, domain: Domain) -> Loss:
        return NegativeEntropy(self.get_origin(domain), 0)


Regulariser = Euclidean | Entropy | Loss
Increments = Callable[[int, Floats, Floats], Loss]
"""Maps the last round's number, point and gradient to a term to add to the regulariser."""
Step = Callable[[int], float]
"""Maps a round number, counted from 1, to eta."""


@dataclass(frozen=True)
class Schedule:
    """A step size schedule. With no `scale`, the learner derives one from its regret bound."""

    scale: float | None = None
    kind: ClassVar[int]

    def __post_init__(self) -> None:
        if self.scale is not None:
            validate_float("eta", self.scale)


class Constant(Schedule):
    """eta = scale"""

    kind = CONSTANT


class InverseRoot(Schedule):
    """eta = scale / sqrt(t)"""

    kind = INVERSE_ROOT


class Adaptive(Schedule):
    """eta = scale / sqrt(the sum of the gradients' squared norms)"""

    kind = ADAPTIVE


class PerCoordinate(Schedule):
    """`Adaptive`, applied to each coordinate separately."""

    kind = PER_COORDINATE


TINY = 1e-100
_VECTORS = "origin", "dual", "point", "gradients", "coordinate_squares"


class Mirror(Struct):
    """Lazy: dual = origin - eta * (all gradients). Eager: dual = grad q(point) - eta * gradient.

    The point is the dual's Bregman projection or, with `greedy`, the linear oracle's answer.
    """

    shape: Shape
    entropic: bool
    lazy: bool
    greedy: bool
    schedule: int
    scale: float
    eta: float
    origin: Floats
    gradients: Floats  # the sum of the gradients
    coordinate_squares: Floats
    stretch: Floats  # each coordinate's step size divided by eta
    dual: Floats
    point: Floats
    rounds: int
    squares: float  # the sum of the gradients' squared norms
    largest: float  # the maximum gradient norm or, with `greedy`, range of a gradient's entries
    diameter: float
    stability: float  # the sum over rounds of min(eta |g|^2 / 2, diameter |g|), for the bound

    @kernel
    def take_step(self, gradient: Floats) -> None:
        self._set_eta(gradient)
        dual = self.dual
        eta = self.eta
        stretch = self.stretch
        gradients = self.gradients
        if self.lazy:
            origin = self.origin
            for i in range(len(dual)):
                gradients[i] += gradient[i]
                dual[i] = origin[i] - eta * gradients[i]
        else:
            # An entropic dual is ln(point), up to a shift that the projection undoes.
            start = dual if self.entropic else self.point
            for i in range(len(dual)):
                gradients[i] += gradient[i]
                dual[i] = start[i] - eta * stretch[i] * gradient[i]
        self.update_point()

    @kernel
    def update_point(self) -> None:
        if self.greedy:
            for i in range(len(self.dual)):
                self.dual[i] = -self.dual[i]
            self.shape.minimise_linear(self.dual, self.point)
        elif self.entropic:
            self.shape.project_logs(self.dual, self.point)
        else:
            self.shape.project_point(self.dual, self.stretch, self.point)

    @kernel
    def _set_eta(self, gradient: Floats) -> None:
        norm = (
            _compute_spread(gradient)
            if self.greedy
            else _compute_dual_norm(gradient, self.entropic)
        )
        self.stability += min(self.eta * norm * norm / 2, self.diameter * norm)
        self.rounds += 1
        self.squares += norm * norm
        self.largest = max(self.largest, norm)
        if self.schedule == INVERSE_ROOT:
            self.eta = self.scale / math.sqrt(self.rounds + self.lazy)
        elif self.schedule == ADAPTIVE:
            self.eta = self.scale / math.sqrt(self.squares + TINY)
        elif self.schedule == GIVEN:
            self.eta = self.scale
        elif self.schedule == PER_COORDINATE:
            _compute_scaling(gradient, self.coordinate_squares, self.squares, self.stretch)


class SolvedMirror(Mirror, compiles=False):
    """An interpreted `Mirror`, for a shape that calls a solver."""


@kernel
def _compute_dual_norm(gradient: Floats, use_max_norm: bool) -> float:
    if not use_max_norm:
        return math.sqrt(dot(gradient, gradient))
    max_bits = 0
    for i in range(len(gradient)):
        max_bits = max(max_bits, as_bits(abs(gradient[i])))
    return from_bits(max_bits)


@kernel
def _compute_spread(gradient: Floats) -> float:
    low = high = gradient[0]
    for entry in gradient:
        low = min(low, entry)
        high = max(high, entry)
    return high - low


@kernel
def _compute_scaling(gradient: Floats, squares: Floats, total: float, stretch: Floats) -> None:
    for i in range(len(gradient)):
        squares[i] += gradient[i] * gradient[i]
        stretch[i] = 1 / math.sqrt(squares[i] + 1e-12 * total + TINY)


class Learner:
    """`choose` returns this round's point; `update` takes its loss, or a linear loss's vector."""

    domain: Domain
    randomised = False
    """Whether the regret bound requires an oblivious adversary."""
    assumptions_held = True

    def choose(self) -> Floats:
        raise NotImplementedError

    def update(self, loss: Loss | ArrayLike) -> None:
        raise NotImplementedError

    def __copy__(self) -> Self:
        return copy.deepcopy(self)

    @property
    def is_altered(self) -> bool:
        """Whether a subclass or the instance overrides `choose`, `update` or `probes`."""
        user_classes = [
            cls for cls in type(self).__mro__ if not cls.__module__.startswith("routing.oco")
        ]
        return any(
            {"choose", "update", "probes"} & set(vars(owner)) for owner in [self, *user_classes]
        )

    @property
    def regret_bound(self) -> float | None:
        """A bound on (expected) regret at the horizon, or else so far; None if none applies."""
        return self._compute_bound() if self.assumptions_held and not self.is_altered else None

    def _compute_bound(self) -> float | None:
        return None

    def check_hindsight(self, regret: float, linearised: Floats) -> None:
        """Check assumptions that need the best point, from each round's `linearised` regret.

        `linearised` holds gradient . (point - best point) by round.
        """


class MirrorLearner(Learner):
    """Steps a `Mirror` or, where that is insufficient, minimises `total` plus a penalty."""

    linearises = True
    """Whether the update uses only the losses' gradients."""
    general = False
    """Whether the update has components that `mirror` alone cannot apply."""

    def __init__(self, domain: Domain, origin: Floats | None = None, **fields: Any) -> None:
        self.domain = as_domain(domain)
        self.total = Total(domain)
        self.mirror = (Mirror if domain.shape.compiles else SolvedMirror)(
            shape=domain.shape,
            stretch=np.ones(domain.dimension),
            **{name: np.zeros(domain.dimension) for name in _VECTORS},
            **fields,
        )
        if origin is not None:
            self.mirror.origin[:] = self.mirror.dual[:] = origin
        self.mirror.update_point()

    def choose(self) -> Floats:
        return self.mirror.point.copy()

    def update(self, loss: Loss | ArrayLike) -> None:
        loss = as_loss(loss, self.domain.dimension)
        played = self.mirror.point.copy()
        gradient = loss.at(played)[1]
        if self.total.is_linear and self.mirror.lazy:  # `run` may have stepped the mirror alone
            self.total.program.linear = self.mirror.gradients.copy()
        if self.general:
            self._prepare_step(played, gradient)
        self.mirror.take_step(gradient)
        if self.mirror.lazy and (self.general or not self.linearises):
            self.total.add_loss(Linear(gradient) if self.linearises else loss)
        if self._needs_solver:
            self.mirror.point[:] = self._build_objective(played, gradient).find_minimiser(played)

    def _prepare_step(self, played: Floats, gradient: Floats) -> None:
        """Apply the user-supplied components before `mirror` takes its step."""

    @property
    def _needs_solver(self) -> bool:
        return not self.total.is_linear

    def _build_objective(self, played: Floats, gradient: Floats) -> Total:
        return self.total

    @property
    def rounds(self) -> int:
        return self.mirror.rounds

    def can_compile(self, linear: bool) -> bool:
        """Return whether compiled `mirror` steps suffice, for `linear` or nonlinear losses."""
        is_exact = self.linearises or (linear and self.total.is_linear)
        return is_exact and self.mirror.compiles and not (self.general or self.is_altered)
