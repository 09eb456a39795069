"""A running sum of losses, and its verified minimiser."""

from __future__ import annotations

import copy
import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from graphs.jit import Floats
from routing.oco.conic import ROUNDING, TOLERANCE, Program
from routing.oco.domains import Domain
from routing.oco.losses import CUSTOM, LINEAR, Loss, check_tangents

MAX_STEPS = 500


class Sample(NamedTuple):
    """A sum evaluated at `point`. The sizes sum its terms' magnitudes, to bound rounding error."""

    point: Floats
    value: float
    size: float
    slope: Floats
    slope_size: Floats


class Total:
    """A sum of losses: built-in ones are accumulated in `program`, and custom ones in `custom`."""

    def __init__(self, domain: Domain) -> None:
        self.domain = domain
        self.program = Program(domain.region)
        self.is_linear = True
        self.custom: list[tuple[Loss, float]] = []

    def add_loss(self, loss: Loss, weight: float = 1.0) -> None:
        self.is_linear &= loss.kind == LINEAR
        if loss.kind == CUSTOM:
            self.custom.append((loss, weight))
        else:
            self.program.add_loss(loss, weight)

    def copy_with_losses(self, *weighted: tuple[Loss, float]) -> Total:
        """Return a copy with the (loss, weight) pairs in `weighted` added."""
        total = copy.copy(self)
        total.program = self.program.copy_with_terms()
        total.custom = list(self.custom)
        for loss, weight in weighted:
            total.add_loss(loss, weight)
        return total

    def evaluate_point(self, point: Floats, built_in: bool = True) -> Sample:
        parts = [weight * np.append(*loss.at(point)) for loss, weight in self.custom]
        if built_in:
            parts.append(
                np.append(
                    self.program.evaluate_point(point)[0], self.program.compute_subgradient(point)
                )
            )
        total = np.sum(parts, axis=0)
        sizes = np.abs(parts).sum(axis=0)
        return Sample(point, total[0], sizes[0], total[1:], sizes[1:])

    def find_minimiser(self, guess: Floats | None = None) -> Floats:
        """Return a verified minimiser of the sum."""
        domain = self.domain
        program = self.program
        if self.is_linear:
            return domain.minimise(program.linear)
        start = domain.middle if guess is None else guess
        if self.custom:
            with np.errstate(all="ignore"):  # the search may try points where a loss is infinite
                initial_sample = self._evaluate_towards(domain.middle, start)
                # A minimum of 0 has no magnitude, so it needs an absolute tolerance.
                absolute_tolerance = (
                    1e-16 * min(self.evaluate_point(domain.middle).size, 1) + 1e-100
                )
                return (self._run_cutting_planes if program.terms else self._descend_gradient)(
                    initial_sample, absolute_tolerance
                )
        has_other_terms = program.squares.size or program.terms or program.entropy
        if domain.shape.compiles and program.curvature and not has_other_terms:
            return domain.project(program.center - program.linear / (2 * program.curvature))
        return program.find_minimiser(start)

    def _evaluate_towards(self, start: Floats, end: Floats, ceiling: float = math.inf) -> Sample:
        """Backtrack from `end` to `start` until the sum is defined and at most `ceiling`."""
        for fraction in (1, 0.99, *0.25 ** np.arange(1, 40)):
            with suppress(ValueError, ArithmeticError):
                if (
                    sample := self.evaluate_point((1 - fraction) * start + fraction * end)
                ).value <= ceiling:
                    return sample
        return self.evaluate_point(start)

    def _descend_gradient(self, current: Sample, absolute_tolerance: float) -> Floats:
        """Minimise a smooth sum by projected gradient descent with the Barzilai-Borwein step.

        The minimum of a tangent over the domain is a lower bound, which verifies the result.
        """
        domain = self.domain
        values = [current.value]
        metric = np.ones(domain.dimension)
        noise = 0 * current.slope
        step = domain.diameter / (np.linalg.norm(current.slope) or 1.0)
        for iteration in range(MAX_STEPS):
            if iteration % max(domain.dimension, 5) == 4:
                (metric, noise), step = self._estimate_curvatures(current), 1.0
            # Gradient noise may hide a descent direction, unless the sum is 0 to within rounding.
            is_near_zero = current.size <= absolute_tolerance + ROUNDING * noise @ abs(
                current.point
            )
            slope = current.slope * (
                abs(current.slope) > ROUNDING * current.slope_size + is_near_zero * 1e3 * noise
            )
            gap = slope @ (current.point - domain.minimise(slope))
            if gap <= min(1e-13 * 1.2**iteration, TOLERANCE) * current.size + absolute_tolerance:
                return current.point
            try:
                target = domain.project(current.point - step * current.slope / metric, metric)
            except ValueError:
                break
            candidate = self._evaluate_towards(
                current.point, target, max(values[-10:]) + ROUNDING * current.size
            )
            displacement = candidate.point - current.point
            if iteration > 100 and min(values[-50:]) >= min(values[:-50]):
                break
            curvature = displacement @ (candidate.slope - current.slope)
            step = displacement @ (metric * displacement) / curvature if curvature > 0 else 2 * step
            current = candidate
            values.append(current.value)
        return self._run_cutting_planes(current, absolute_tolerance)

    def _estimate_curvatures(self, current: Sample) -> tuple[Floats, Floats]:
        """Return finite-difference estimates of the Hessian diagonal and slope rounding error."""
        point = current.point
        width = self.domain.region.width
        offsets = np.copysign(1e-6 * abs(point) + 1e-16 * width, self.domain.middle - point)
        diagonal = (abs(current.slope) + ROUNDING * current.size / width) / width
        noise = 0 * point
        for i, offset in enumerate(offsets):
            perturbed = self._evaluate_towards(point, point + offset * np.eye(1, len(point), i)[0])
            change = abs(perturbed.slope - current.slope)
            diagonal[i] = max(diagonal[i] * 1e-3, change[i] / abs(offset), 1e-90)
            noise += 1e6 * ROUNDING * change
        return diagonal, noise

    def _run_cutting_planes(self, best: Sample, absolute_tolerance: float) -> Floats:
        """Minimise by Kelley's method, modelling the custom losses as their tangents' maximum."""
        point = best.point
        cuts = np.zeros((0, len(best.point) + 1))
        for _ in range(MAX_STEPS):
            custom_sample = self.evaluate_point(point, built_in=False)
            check_tangents(custom_sample.value, cuts * np.append(point, 1))
            rounding = ROUNDING / 10 * (custom_sample.size + custom_sample.slope_size @ abs(point))
            cuts = np.vstack(
                [
                    cuts,
                    [
                        *custom_sample.slope,
                        custom_sample.value - custom_sample.slope @ point - rounding,
                    ],
                ]
            )
            target, bound, _ = self.program.copy_with_terms(cuts).search_minimiser(
                best.point, attempts=3
            )
            candidate = self._evaluate_towards(best.point, target)
            is_stalled = np.array_equal(candidate.point, point)
            point = candidate.point
            best = min(best, candidate, key=lambda sample: sample.value)
            rounding = 3 * ROUNDING * best.slope_size @ abs(best.point) + absolute_tolerance
            # At a kink of value 0, the remaining gap is only the cuts' rounding error.
            cut_error = 1e-12 * min(abs(cuts).max(), 1)
            rounding += cut_error if is_stalled or best.size <= 1e-8 * cut_error else 0
            if best.value - bound <= 3 * TOLERANCE * best.size + rounding:
                return best.point
            if is_stalled:
                break
        raise ValueError(
            f"the custom losses' minimum could not be verified within {MAX_STEPS} steps; "
            "are they convex, and either smooth or in a few dimensions of like scale?"
        )
