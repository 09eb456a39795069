"""Convex sets, and the compiled projections and linear oracles of the box, ball and simplex."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from graphs.jit import Floats, Matrix, Struct, kernel
from graphs.jit.vectors import copy_array, dot, exp, fill_array, find_maximum
from graphs.validation import validate_float, validate_integer
from routing.oco.conic import Program, Region
from routing.oco.losses import validate_vector

BOX, BALL, SIMPLEX = range(3)


class Shape(Struct):
    kind: int
    low: Floats
    high: Floats
    radius: float

    def __init__(self, **fields: object) -> None:
        super().__init__(**{"low": (), "high": (), **fields})

    @kernel
    def project_point(self, point: Floats, scale: Floats, out: Floats) -> None:
        """Minimise the sum of (out - point)^2 / scale."""
        if self.kind == BOX:
            for i in range(len(out)):
                out[i] = min(max(point[i], self.low[i]), self.high[i])
        elif self.kind == BALL:
            _project_onto_ball(point, scale, self.radius, out)
        else:
            _project_onto_simplex(point, scale, out)

    @kernel
    def project_logs(self, logs: Floats, out: Floats) -> None:
        """Minimise the relative entropy to exp(logs), on the simplex."""
        normaliser = 1 / _exponentiate_logs(logs, find_maximum(logs), out)
        for i in range(len(out)):
            out[i] *= normaliser

    @kernel
    def minimise_linear(self, costs: Floats, out: Floats) -> None:
        """Minimise costs . out. Ties go to the lowest index on a simplex, and to `low` on a box."""
        if self.kind == BOX:
            for i in range(len(out)):
                out[i] = self.high[i] if costs[i] < 0 else self.low[i]
        elif self.kind == BALL:
            norm = math.sqrt(dot(costs, costs))
            for i in range(len(out)):
                out[i] = -self.radius * costs[i] / norm if norm else 0.0
        else:
            best_index = 0
            min_cost = costs[0]
            for i in range(len(out)):
                if costs[i] < min_cost:
                    best_index = i
                    min_cost = costs[i]
            fill_array(out, 0.0)
            out[best_index] = 1.0


@kernel(reorder=True)
def _exponentiate_logs(logs: Floats, max_log: float, out: Floats) -> float:
    total = 0.0
    for i in range(len(out)):
        weight = out[i] = exp(logs[i] - max_log)
        total += weight
    return total


@kernel(reorder=True)
def _project_onto_ball(point: Floats, scale: Floats, radius: float, out: Floats) -> None:
    """out = point / (1 + multiplier * scale), by Newton's method on the nearly linear 1 / |out|."""
    copy_array(point, out)
    multiplier = 0.0
    for _ in range(100):
        squared_norm = dot(out, out)
        decrease_rate = 0.0
        if squared_norm <= radius * radius * (1 + 1e-15):
            return
        for i in range(len(out)):
            decrease_rate += out[i] * out[i] * scale[i] / (1 + multiplier * scale[i])
        multiplier += (math.sqrt(squared_norm) / radius - 1) * squared_norm / decrease_rate
        for i in range(len(out)):
            out[i] = point[i] / (1 + multiplier * scale[i])


@kernel
def _project_onto_simplex(point: Floats, scale: Floats, out: Floats) -> None:
    """Write max(point - threshold * scale, 0), with Michelot's threshold for a sum of 1."""
    for i in range(len(out)):
        out[i] = (point[i] - 1) / scale[i]
    lower_bound = find_maximum(out)  # of the threshold; subtracting it preserves precision
    for i in range(len(out)):
        out[i] = point[i] / scale[i] - lower_bound
    threshold = -math.inf
    next_threshold = _find_threshold(out, scale, -math.inf)
    while next_threshold > threshold:
        threshold = next_threshold
        next_threshold = _find_threshold(out, scale, next_threshold)
    for i in range(len(out)):
        out[i] = scale[i] * max(out[i] - threshold, 0.0)


@kernel(reorder=True)
def _find_threshold(values: Floats, scale: Floats, threshold: float) -> float:
    total = 0.0
    total_weight = 0.0
    for i in range(len(values)):
        weight = scale[i] if values[i] > threshold else 0.0
        total += weight * values[i]
        total_weight += weight
    return (total - 1) / total_weight


class Domain:
    """A convex set: `shape` projects, `region` holds solver constraints, `low`/`high` bound it."""

    shape: Shape
    region: Region
    low: Floats
    high: Floats
    mass: float | None = None
    """The maximum sum of coordinates, or None if the entropy is not a valid regulariser."""

    @property
    def dimension(self) -> int:
        return len(self.low)

    @property
    def diameter(self) -> float:
        """An upper bound on the Euclidean distance between two points of the set."""
        return float(np.linalg.norm(self.high - self.low))

    @cached_property
    def middle(self) -> Floats:
        return self.project((self.low + self.high) / 2)

    def compute_reach(self, center: Floats) -> float:
        """Return an upper bound on the Euclidean distance from `center` to a point of the set."""
        return float(np.linalg.norm(np.maximum(self.high - center, center - self.low)))

    def project(self, point: ArrayLike, metric: ArrayLike | None = None) -> Floats:
        """Minimise (w - point)' H (w - point), for H the identity, a diagonal or a matrix."""
        point = validate_vector("the point", point, self.dimension)
        out = np.zeros(self.dimension)
        weights = np.ones(self.dimension) if metric is None else np.asarray(metric, float)
        if not (weights if weights.ndim == 1 else np.linalg.eigvalsh(weights)).min() > 0:
            raise ValueError("the metric must be positive definite")
        if weights.ndim == 1:
            self.shape.project_point(
                point, 1 / validate_vector("the metric", weights, self.dimension), out
            )
            return out
        nearest = self.project(point)
        if np.allclose(nearest, point, 0, 1e-14 * self.region.width):
            return nearest
        return self._find_nearest(point, *np.linalg.eigh(weights))

    def _find_nearest(self, point: Floats, weights: Floats, axes: Matrix) -> Floats:
        program = Program(self.region)
        root = (axes * np.sqrt(weights)).T
        program.squares = np.column_stack([root, -root @ point])
        return program.find_minimiser(self.project(point))

    def project_entropic(self, point: ArrayLike) -> Floats:
        """Minimise the relative entropy to a positive point."""
        self.require_entropy()
        point = validate_vector("the point", point, self.dimension)
        out = np.zeros(self.dimension)
        if (point <= 0).any():
            raise ValueError("an entropic projection needs a positive point")
        self.shape.project_logs(np.log(point), out)
        return out

    def minimise(self, costs: ArrayLike) -> Floats:
        """Return a point that minimises costs . w (the linear oracle)."""
        out = np.zeros(self.dimension)
        self.shape.minimise_linear(validate_vector("the costs", costs, self.dimension), out)
        return out

    def require_entropy(self) -> float:
        if self.mass is None:
            raise ValueError(f"the entropy needs a Simplex or Flows, not a {type(self).__name__}")
        return self.mass

    def find_inner_ball(self) -> tuple[Floats, float]:
        """Return the centre and the radius of a ball inside the set."""
        return (self.low + self.high) / 2, float((self.high - self.low).min() / 2)

    def project_direction(self, direction: Floats) -> Floats:
        """Return the component of `direction` that is parallel to the set's affine hull."""
        return direction


class Box(Domain):
    """low <= w <= high, each a number or a vector."""

    def __init__(self, dimension: int, low: ArrayLike = 0.0, high: ArrayLike = 1.0) -> None:
        size = validate_integer("dimension", dimension)
        self.low, self.high = (
            validate_vector("a corner", np.full(size, end) if np.ndim(end) == 0 else end, size)
            for end in (low, high)
        )
        if (self.low > self.high).any():
            raise ValueError("the box is empty: low is above high")
        self.shape = Shape(kind=BOX, low=self.low, high=self.high)
        self.region = Region(self.low, self.high, np.zeros((0, size)), np.zeros(0))


class Ball(Domain):
    """|w| <= radius"""

    def __init__(self, dimension: int, radius: float = 1.0) -> None:
        self.radius = validate_float("radius", radius)
        self.high = np.full(validate_integer("dimension", dimension), self.radius)
        self.low, self.shape = -self.high, Shape(kind=BALL, radius=self.radius)
        self.region = Box(dimension, self.low, self.high).region._replace(radius=self.radius)

    @property
    def diameter(self) -> float:
        return 2 * self.radius

    def compute_reach(self, center: Floats) -> float:
        return self.radius + float(np.linalg.norm(center))

    def _find_nearest(self, point: Floats, weights: Floats, axes: Matrix) -> Floats:
        """Project in the metric's eigenbasis, where it is diagonal and the ball is unchanged."""
        return axes @ self.project(point @ axes, weights)


class Simplex(Domain):
    """w >= 0 with sum 1: a distribution over experts."""

    mass = 1.0

    def __init__(self, dimension: int) -> None:
        self.high = np.ones(validate_integer("dimension", dimension))
        self.low = 0 * self.high
        self.shape = Shape(kind=SIMPLEX)
        self.region = Region(self.low, self.high, self.high[None], np.ones(1), equal=True)

    @property
    def diameter(self) -> float:
        return math.sqrt(2)

    def compute_reach(self, center: Floats) -> float:
        return math.sqrt(center @ center + 1 - 2 * center.min())

    def find_inner_ball(self) -> tuple[Floats, float]:
        return self.high / self.dimension, (self.dimension > 1) / self.dimension

    def project_direction(self, direction: Floats) -> Floats:
        return direction - direction.mean()


def as_domain(domain: object) -> Domain:
    if not isinstance(domain, Domain):
        raise ValueError(f"expected a domain, such as Simplex(5) or Ball(5), not {domain!r}")
    return domain
