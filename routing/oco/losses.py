"""Convex losses. A built-in loss is a kind, a vector and a scalar, so that kernels can use it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from graphs.jit import Floats, Matrix, kernel
from graphs.jit.vectors import dot
from graphs.validation import validate_float

LINEAR, QUADRATIC, SQUARED, HINGE, ABSOLUTE, ENTROPY, CUSTOM = range(7)
LARGEST = 1e100
"""The maximum magnitude of an input, chosen so that no square overflows."""


def validate_vector(name: str, values: ArrayLike, size: int | None = None) -> Floats:
    """Return `values` as a new vector of finite floats, of length `size` if that is given."""
    try:
        array = np.array(values, float, ndmin=1)
    except TypeError:
        raise ValueError(f"{name} must be numbers, not {values!r}") from None
    if array.ndim != 1 or size not in (None, len(array)):
        raise ValueError(
            f"{name} has shape {array.shape}, but must be a vector"
            + (f" of {size}" if size else "")
        )
    if not (is_valid := (array <= LARGEST) & (array >= -LARGEST)).all():
        raise ValueError(
            f"{name} must be finite and within {LARGEST:g}, but entry {is_valid.argmin()} is not"
        )
    return array


@kernel
def evaluate_loss(kind: int, data: Floats, scalar: float, point: Floats, gradient: Floats) -> float:
    """Return the loss at `point`, and write a subgradient to `gradient`."""
    if kind == QUADRATIC:
        for i in range(len(point)):
            gradient[i] = 2 * scalar * (point[i] - data[i])
        return dot(gradient, gradient) / (4 * scalar)
    score = dot(data, point)
    if kind == LINEAR:
        value = score + scalar
        slope = 1.0
    elif kind == SQUARED:
        value = (score - scalar) ** 2
        slope = 2 * (score - scalar)
    elif kind == HINGE:
        value = max(1 - scalar * score, 0.0)
        slope = -scalar if scalar * score < 1 else 0.0
    else:
        value = abs(score - scalar)
        slope = np.sign(score - scalar)
    for i in range(len(point)):
        gradient[i] = slope * data[i]
    return value


class Loss:
    kind: ClassVar[int]

    def __init__(self, data: ArrayLike, scalar: float) -> None:
        self.data = validate_vector(f"{type(self).__name__}'s vector", data)
        (self.scalar,) = validate_vector(f"{type(self).__name__}'s number", scalar, 1)

    def at(self, point: ArrayLike) -> tuple[float, Floats]:
        """Return the value and a subgradient at `point`."""
        point = validate_vector("the point for this loss", point, len(self.data))
        gradient = np.empty_like(point)
        return evaluate_loss(self.kind, self.data, self.scalar, point, gradient), gradient

    def __call__(self, point: ArrayLike) -> float:
        return self.at(point)[0]


class Linear(Loss):
    """g . w + constant"""

    kind = LINEAR

    def __init__(self, g: ArrayLike, constant: float = 0.0) -> None:
        super().__init__(g, constant)


class Quadratic(Loss):
    """weight * |w - center|^2"""

    kind = QUADRATIC

    def __init__(self, center: ArrayLike, weight: float = 1.0) -> None:
        super().__init__(center, validate_float("weight", weight))


class Squared(Loss):
    """(w . x - y)^2, written `Squared(x, y)`."""

    kind = SQUARED


class Hinge(Loss):
    """max(0, 1 - y w . x), written `Hinge(x, y)` with y = 1 or -1."""

    kind = HINGE


class Absolute(Loss):
    """|w . x - y|, written `Absolute(x, y)`."""

    kind = ABSOLUTE


class Custom(Loss):
    """A user-defined convex function and its subgradient."""

    kind = CUSTOM

    def __init__(
        self, value: Callable[[Floats], Any], subgradient: Callable[[Floats], ArrayLike]
    ) -> None:
        if not (callable(value) and callable(subgradient)):
            raise ValueError("a custom loss needs two functions: its value and its subgradient")
        self.value = value
        self.subgradient = subgradient

    def at(self, point: ArrayLike) -> tuple[float, Floats]:
        point = validate_vector("the point", point)
        (value,) = validate_vector("the loss's value", self.value(point.copy()), 1)
        return float(value), validate_vector("the subgradient", self.subgradient(point), len(point))


class NegativeEntropy(Loss):
    """The sum of w ln w - w. Only a `Program` evaluates it."""

    kind = ENTROPY


def check_tangents(values: ArrayLike, tangents: Matrix) -> None:
    """Raise ValueError if a tangent's height (a row sum) exceeds its value, violating convexity."""
    sizes = abs(tangents).sum(axis=1) + np.abs(values)
    if (tangents.sum(axis=1) - values > 1e-6 * sizes + 1e-12 * sizes.max(initial=0)).any():
        raise ValueError("a custom loss is not convex, or its subgradient is not that of its value")


def as_loss(loss: Loss | ArrayLike, dimension: int) -> Loss:
    """Return `loss` as a `Loss` of the given `dimension`. A plain vector becomes `Linear`."""
    loss = loss if isinstance(loss, Loss) else Linear(loss)
    if not isinstance(loss, Custom) and len(loss.data) != dimension:
        raise ValueError(f"the loss has dimension {len(loss.data)}, but the domain has {dimension}")
    return loss
