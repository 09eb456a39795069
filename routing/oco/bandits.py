"""Bandit gradient descent, with gradients estimated from loss values alone."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from graphs.jit import Floats
from graphs.validation import validate_float, validate_integer
from routing.oco.descent import OGD
from routing.oco.domains import Domain, Simplex, as_domain
from routing.oco.learner import Learner
from routing.oco.losses import Loss, as_loss, validate_vector


class Probing(Learner):
    """Plays `delta` away from the OGD iterate, which is shrunk to keep the probes feasible."""

    signs: tuple[int, ...]
    randomised = True
    loss_bound = math.inf

    def __init__(self, domain: Domain, horizon: int, lipschitz: float, seed: int | None) -> None:
        self.domain = as_domain(domain)
        self.horizon = validate_integer("horizon", horizon)
        self.center, self.room = domain.find_inner_ball()
        if not self.room > 0:
            raise ValueError(
                f"bandit feedback needs room to probe, and this {type(domain).__name__} has none"
            )
        self.lipschitz = validate_float("lipschitz", lipschitz)
        self.bias = self.lipschitz * (3 + domain.diameter / self.room)
        """Probing adds at most this times `delta` to the regret per round."""
        self.freedom = domain.dimension - isinstance(domain, Simplex)
        self.random = np.random.default_rng(seed)
        self._draw_direction()

    def _tune_step(self, delta: float, estimate_size: float) -> None:
        """Set `delta` and the OGD step. `estimate_size` bounds the gradient estimate's RMS norm."""
        self.delta = delta
        self.estimate_size = estimate_size
        self.descent = OGD(self.domain, horizon=self.horizon, lipschitz=estimate_size)

    @property
    def rounds(self) -> int:
        return self.descent.rounds

    def _draw_direction(self) -> None:
        direction = self.domain.project_direction(
            self.random.standard_normal(self.domain.dimension)
        )
        self.direction = direction / np.linalg.norm(direction)

    def probes(self) -> list[Floats]:
        """Return the points at which to evaluate this round's loss. `choose` returns the first."""
        inner = self.center + (1 - self.delta / self.room) * (self.descent.choose() - self.center)
        return [inner + sign * self.delta * self.direction for sign in self.signs]

    def choose(self) -> Floats:
        return self.probes()[0]

    def update(self, loss: Loss | ArrayLike) -> None:
        """Update from the loss's values at `probes`, given directly or evaluated from a `Loss`."""
        max_gradient_norm = 0.0
        if isinstance(loss, Loss):
            loss, gradients = zip(
                *map(as_loss(loss, len(self.center)).at, self.probes()), strict=True
            )
            max_gradient_norm = max(
                math.hypot(*self.domain.project_direction(gradient)) for gradient in gradients
            )
        values = validate_vector("the loss's values", loss, len(self.signs))
        slope = values @ self.signs / (len(self.signs) * self.delta)
        max_gradient_norm = max(max_gradient_norm, float(abs(slope)) * (len(values) == 2))
        bound_ratio = max(max_gradient_norm / self.lipschitz, abs(values).max() / self.loss_bound)
        self.assumptions_held &= bool(bound_ratio <= 1 + 1e-6)
        self.descent.update(self.freedom * slope * self.direction)
        self._draw_direction()

    def _compute_bound(self) -> float:
        eta = self.descent.eta
        rounds = max(self.horizon, self.rounds)
        regret_per_round = eta * self.estimate_size**2 / 2 + self.bias * self.delta
        return self.domain.diameter**2 / (2 * eta) + regret_per_round * rounds


class OnePoint(Probing):
    """g = (d / delta) f(w + delta u) u (Flaxman, Kalai and McMahan, 2005).

    Args:
        loss_bound, lipschitz: bounds on the losses' size and on their gradients' norm.
    """

    signs = (1,)

    def __init__(
        self,
        domain: Domain,
        *,
        horizon: int,
        loss_bound: float = 1.0,
        lipschitz: float = 1.0,
        seed: int | None = None,
    ) -> None:
        super().__init__(domain, horizon, lipschitz, seed)
        self.loss_bound = validate_float("loss_bound", loss_bound)
        size = self.freedom * self.loss_bound
        delta = min(math.sqrt(domain.diameter * size / self.bias) / horizon**0.25, self.room / 2)
        self._tune_step(delta, size / delta)


class TwoPoint(Probing):
    """g = (d / 2 delta) (f(w + delta u) - f(w - delta u)) u (Shamir, 2017)."""

    signs = (1, -1)

    def __init__(
        self, domain: Domain, *, horizon: int, lipschitz: float = 1.0, seed: int | None = None
    ) -> None:
        super().__init__(domain, horizon, lipschitz, seed)
        # Poincare's inequality on the sphere bounds g's mean squared norm by d^2 G^2 / (d - 1).
        size = lipschitz * self.freedom / math.sqrt(max(self.freedom - 1, 1))
        self._tune_step(self.room / (1 + math.sqrt(horizon)), size)
