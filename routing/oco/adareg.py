"""AdaReg: steps preconditioned by G = epsilon I + sum of g g', projected in the matching norm."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from graphs.jit import Floats
from graphs.validation import validate_float, validate_integer
from routing.oco.descent import MirrorDescent
from routing.oco.domains import Domain, as_domain
from routing.oco.learner import Euclidean, Learner, PerCoordinate
from routing.oco.losses import CUSTOM, QUADRATIC, SQUARED, Loss, as_loss

MAX_DIMENSION = 5000


class FullMatrix(Learner):
    """w <- the projection of w - H g in the norm of H's inverse, where H has G's eigenvectors."""

    def __init__(self, domain: Domain, epsilon: float = 0.0) -> None:
        """With an `epsilon` of 0, G is regularised only enough to stay invertible."""
        self.domain = as_domain(domain)
        self.rounds = 0
        self.epsilon = validate_float("epsilon", epsilon, zero=True)
        size = validate_integer(
            "the dimension of a full matrix", domain.dimension, most=MAX_DIMENSION
        )
        self.outer = np.zeros((size, size))
        self.spectrum = np.zeros(size)
        self.point = domain.project(np.zeros(size))

    def choose(self) -> Floats:
        return self.point.copy()

    def update(self, loss: Loss | ArrayLike) -> None:
        loss = as_loss(loss, self.domain.dimension)
        value, gradient = loss.at(self.point)
        if gradient.any():
            self._check_assumptions(loss, value, gradient)
            self.outer += np.outer(gradient, gradient)
            eigenvalues, eigenvectors = np.linalg.eigh(self.outer)
            min_eigenvalue = (1e-13 if self.epsilon else 1e-10) * np.trace(
                self.outer
            )  # above rounding error
            self.spectrum = eigenvalues.clip(0) + max(self.epsilon, min_eigenvalue)
            steps = self._compute_steps()
            unprojected = self.point - eigenvectors @ (steps * (gradient @ eigenvectors))
            self.point = self.domain.project(unprojected, (eigenvectors / steps) @ eigenvectors.T)
        self.rounds += 1

    def _check_assumptions(self, loss: Loss, value: float, gradient: Floats) -> None:
        """Clear `assumptions_held` if this round violates the regret bound's assumptions."""

    def _compute_steps(self) -> Floats:
        """Return the eigenvalues of H, one for each eigenvalue of G."""
        raise NotImplementedError


class AdaReg(FullMatrix):
    """H minimises <H, G> + Phi(H), where Phi sums `potential` over the eigenvalues of H.

    `potential` is convex and decreasing: 1 / h gives AdaGrad, and -ln h the Newton step.
    """

    def __init__(self, domain: Domain, potential: Callable[[float], float], epsilon: float = 0.0):
        if not callable(potential):
            raise ValueError(f"the potential must be a function, not {potential!r}")
        super().__init__(domain, epsilon)
        self.potential = potential

    def _compute_steps(self) -> Floats:
        from scipy.optimize import minimize_scalar

        def cost(log_step: float, eigenvalue: float) -> float:
            return eigenvalue * math.exp(log_step) + self.potential(math.exp(log_step))

        solver_options = {"bounds": (-100, 100), "options": {"xatol": 1e-9}}
        log_steps = np.array(
            [minimize_scalar(cost, args=(e,), **solver_options).x for e in self.spectrum]
        )
        if abs(log_steps).max() > 99:
            raise ValueError("<H, G> + Phi(H) has no minimum: is the potential convex and falling?")
        return np.exp(log_steps)


class FullAdaGrad(FullMatrix):
    def __init__(self, domain: Domain, eta: float) -> None:
        super().__init__(domain)
        self.eta = validate_float("eta", eta)

    def _compute_steps(self) -> Floats:
        return self.eta / np.sqrt(self.spectrum)

    def _compute_bound(self) -> float:
        return (self.domain.diameter**2 / (2 * self.eta) + self.eta) * np.sqrt(self.spectrum).sum()


def AdaGrad(domain: Domain, *, full: bool = False, eta: float | None = None) -> Learner:
    """H ~ G ** -1/2, from G's diagonal or in `full`. The step is D / sqrt(2).

    D is the domain's diameter: for the diagonal, along its widest coordinate.
    """
    if not as_domain(domain).diameter:
        eta = eta or 1.0
    if full:
        return FullAdaGrad(domain, eta or domain.diameter / math.sqrt(2))
    step = PerCoordinate(eta or float((domain.high - domain.low).max()) / math.sqrt(2))
    return MirrorDescent(domain, Euclidean(), eta=step, lazy=False)


class OnlineNewtonStep(FullMatrix):
    """H ~ G ** -1, for exp-concave losses only (Hazan, Agarwal and Kale, 2007).

    Args:
        exp_concavity: an alpha for which exp(-alpha * loss) is concave on the domain.
        lipschitz: a bound on the gradients' norm.
    """

    def __init__(self, domain: Domain, *, exp_concavity: float, lipschitz: float = 1.0) -> None:
        self.lipschitz = validate_float("lipschitz", lipschitz)
        spread = self.lipschitz * validate_float("the diameter", as_domain(domain).diameter)
        self.gamma = min(1 / (4 * spread), validate_float("exp_concavity", exp_concavity)) / 2
        super().__init__(domain, epsilon=1 / (self.gamma * domain.diameter) ** 2)

    def _compute_steps(self) -> Floats:
        return 1 / (self.gamma * self.spectrum)

    def _check_assumptions(self, loss: Loss, value: float, gradient: Floats) -> None:
        """Check f(u) >= f(w) + g . (u - w) + gamma (g . (u - w))^2 / 2, as the proof requires."""
        has_curvature = loss.kind in (QUADRATIC, SQUARED) and 2 * self.gamma * value <= 1
        is_lipschitz = math.hypot(*gradient) <= self.lipschitz * (1 + 1e-9)
        self.assumptions_held &= is_lipschitz and (has_curvature or loss.kind == CUSTOM)

    def check_hindsight(self, regret: float, linearised: Floats) -> None:
        max_regret = linearised.sum() - self.gamma / 2 * linearised @ linearised
        self.assumptions_held &= bool(regret <= max_regret + 1e-9 * abs(linearised).sum())

    def _compute_bound(self) -> float:
        """Return (1 + ln det(G / epsilon)) / (2 gamma), which grows as dimension times ln T."""
        log_volume = np.log(np.maximum(self.spectrum / self.epsilon, 1)).sum()
        return float(1 + log_volume) / (2 * self.gamma)
