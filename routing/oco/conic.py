"""Convex programs: Clarabel computes a candidate point, and a dual bound verifies it.

A solver's tolerances are absolute, so it ignores terms that are small relative to others. Each
attempt is therefore centred on the best point so far, and rescaled for that point.
"""

from __future__ import annotations

import copy
from typing import Any, NamedTuple

import numpy as np

from graphs.jit import Floats, Matrix
from routing.oco.losses import ABSOLUTE, HINGE, LINEAR, QUADRATIC, SQUARED, Loss

TOLERANCE = 1e-8
"""The maximum duality gap of a verified value, relative to the sum of its terms' magnitudes."""
ROUNDING = 1e-14
UNITS = 1, 1, 1e3, 1e-3
"""The objective's scale relative to its magnitude. Each entry is used for six attempts."""
FAR = 1e4
"""The upper limit on a constraint's slack, in an attempt's scaled units."""


class Region(NamedTuple):
    """low <= w <= high, rows @ w <= limits (or, if `equal`, ==), and |w| <= radius if given."""

    low: Floats
    high: Floats
    rows: Any
    limits: Floats
    equal: bool = False
    radius: float = 0.0

    @property
    def width(self) -> Floats:
        return np.where(self.high > self.low, self.high - self.low, 1.0)

    def contains_point(self, point: Floats, share: float = 1e-7) -> bool:
        """Return whether `point` is feasible, up to rounding and `share` of each row's range."""
        rounding = 100 * ROUNDING * np.maximum(self.high, -self.low)
        excess = self.rows @ point - self.limits
        tolerance = abs(self.rows) @ (share * self.width + rounding)
        return bool(
            (abs(point - point.clip(self.low, self.high)) <= rounding).all()
            and ((abs(excess) if self.equal else excess) <= tolerance).all()
            and (not self.radius or np.linalg.norm(point) <= self.radius * (1 + share))
        )


def _compress_rows(rows: Matrix) -> Matrix:
    """Reduce `rows` by QR, preserving the sum of squares. Normal equations lose small rows."""
    from scipy.linalg import qr

    if len(rows) < 2 * rows.shape[1] + 20:
        return rows
    upper, order = qr(rows[np.argsort(-abs(rows).max(axis=1))], mode="r", pivoting=True)
    return upper[: rows.shape[1], np.argsort(order)]


class Program:
    """Minimise, over a region and with v = (w, 1), the sum of:

    linear . w + constant, curvature |w - center|^2, |squares @ v|^2,
    entropy * (the sum of w ln w - w), and the largest entry of term @ v for each of the `terms`.
    """

    def __init__(self, region: Region) -> None:
        self.region = region
        self.linear = 0 * region.low
        self.center = 0 * region.low
        self.constant = self.curvature = self.entropy = 0.0
        self.squares = self._pieces = np.zeros((0, len(region.low) + 1))
        self.terms: list[Matrix] = []
        self._firsts = self._owners = np.zeros(0, int)

    def add_loss(self, loss: Loss, weight: float) -> None:
        if loss.kind == LINEAR:
            self.linear = self.linear + weight * loss.data
            self.constant += weight * loss.scalar
        elif loss.kind == QUADRATIC:  # kept as a mean: expanding the square cancels far from 0
            old_curvature = self.curvature
            added_curvature = weight * loss.scalar
            offset = loss.data - self.center
            self.curvature += added_curvature
            self.constant += (
                old_curvature * added_curvature / self.curvature * float(offset @ offset)
            )
            self.center = (
                old_curvature * self.center + added_curvature * loss.data
            ) / self.curvature
        elif loss.kind == SQUARED:
            row = np.sqrt(weight) * np.append(loss.data, -loss.scalar)
            self.squares = _compress_rows(np.vstack([self.squares, row]))
        elif loss.kind == HINGE:
            self.terms.append(np.outer([weight, 0], np.append(-loss.scalar * loss.data, 1)))
        elif loss.kind == ABSOLUTE:
            self.terms.append(np.outer([weight, -weight], np.append(loss.data, -loss.scalar)))
        else:
            self.entropy += weight

    def copy_with_terms(self, *terms: Matrix) -> Program:
        program = copy.copy(self)
        program.terms = [*self.terms, *terms]
        return program

    @property
    def pieces(self) -> Matrix:
        """The rows of all `terms`, stacked."""
        if len(self._firsts) < len(self.terms):
            counts = list(map(len, self.terms))
            self._pieces = np.vstack(self.terms)
            self._firsts = np.cumsum([0, *counts[:-1]])
            self._owners = np.repeat(np.arange(len(counts)), counts)
        return self._pieces

    def _find_largest_pieces(self, by_piece: Floats) -> Floats:
        return np.maximum.reduceat(by_piece, self._firsts)

    def _evaluate_separable(self, point: Floats) -> Floats:
        logs = self.entropy and self.entropy * point * (np.log(point.clip(1e-300)) - 1)
        return self.curvature * (point - self.center) ** 2 + logs

    def evaluate_point(self, point: Floats) -> tuple[float, float, float]:
        """Return the value, the sum of its terms' magnitudes, and its rounding error."""
        v = np.append(point, 1)
        residuals = self.squares @ v
        piece_values = self.pieces @ v
        point_error = ROUNDING * abs(v)
        terms = self._find_largest_pieces(piece_values)
        residual_error = abs(self.squares) @ point_error
        parts = np.concatenate(
            [
                self.linear * point,
                residuals**2,
                terms,
                self._evaluate_separable(point),
                [self.constant],
            ]
        )
        term_errors = (
            self._find_largest_pieces(piece_values + abs(self.pieces) @ point_error) - terms
        )
        rounding = residual_error @ (2 * abs(residuals) + residual_error) + term_errors.sum()
        return (
            parts.sum(),
            abs(parts).sum(),
            rounding + self.curvature * point_error[:-1] @ point_error[:-1],
        )

    def compute_subgradient(self, point: Floats) -> Floats:
        v = np.append(point, 1)
        slope = 2 * (self.squares @ v) @ self.squares + sum(t[(t @ v).argmax()] for t in self.terms)
        logs = self.entropy and self.entropy * np.log(point.clip(1e-300))
        return slope[:-1] + self.linear + 2 * self.curvature * (point - self.center) + logs

    def find_minimiser(self, start: Floats) -> Floats:
        """Return the verified minimiser, searching from the feasible point `start`."""
        best, bound, verified = self.search_minimiser(start, attempts=24)
        if not verified:
            raise ValueError(
                f"the minimum could not be verified: it is between {bound:.9g} and "
                f"{self.evaluate_point(best)[0]:.9g}; bring the problem's scales closer together"
            )
        return best

    def search_minimiser(self, best: Floats, attempts: int) -> tuple[Floats, float, bool]:
        """Return the best point found, a lower bound on the minimum, and whether the gap closed."""
        value, size, rounding = self.evaluate_point(best)
        # A minimum of 0 has no magnitude, so later attempts fall back to the problem's scale.
        scale = (
            min(
                self.evaluate_point(self.region.low)[1] + self.evaluate_point(self.region.high)[1],
                1,
            )
            or 1.0
        )
        for attempt in range(attempts):
            unit = (max(size, scale * 1e-6 * (attempt >= 6)) or scale) * UNITS[attempt // 6]
            absolute_tolerance = 1e-16 * scale if attempt >= 6 else 1e-100
            point, duals = self._call_solver(best, unit, attempt)
            if (
                self.region.contains_point(point, 1e-12)
                and (evaluation := self.evaluate_point(point))[0] <= value
            ):
                best, (value, size, rounding) = point, evaluation
            for weight in (0, 1):  # only zero multipliers certify a minimum of 0
                bound = self.compute_lower_bound(best, *(weight * dual for dual in duals))
                if (
                    value - bound
                    <= min(1e-11 * 10**attempt, TOLERANCE) * size + rounding + absolute_tolerance
                ):
                    return best, bound, True
        return best, bound, False

    def compute_lower_bound(
        self, point: Floats, pulls: Floats, shares: Floats, prices: Floats, normal: Floats
    ) -> float:
        """Return a lower bound on the minimum by weak duality, valid for any multipliers.

        `pulls`, `shares`, `prices` and `normal` are the multipliers of the squares, the pieces, the
        rows and the ball.
        """
        low, high, rows, limits, equal, radius = self.region
        v = np.append(point, 1)
        pieces = self.pieces
        prices = prices if equal else prices.clip(0)
        shares = shares.clip(0) + np.where(pieces.any(axis=1), 1e-300, 1e-100)
        shares /= np.bincount(self._owners, shares)[self._owners]
        weighted = (pulls, self.squares[:, :-1]), (shares, pieces[:, :-1]), (prices, rows)
        slope = self.linear + normal + sum(dual @ matrix for dual, matrix in weighted)
        # A slope that cancels to within rounding is zero, however wide the domain is.
        slope[abs(slope) <= ROUNDING * sum(abs(d) @ abs(m) for d, m in weighted)] = 0
        if self.entropy:  # with an entropy term, the quadratic is replaced by its tangent
            linear_coefficients = slope + 2 * self.curvature * (point - self.center)
            minimiser = np.exp(np.minimum(-linear_coefficients / self.entropy, 0)).clip(low, high)
        elif self.curvature:
            minimiser = (self.center - slope / (2 * self.curvature)).clip(low, high)
        else:
            minimiser = np.where(slope > 0, low, high)
        return float(
            (self.linear + normal) @ point
            + pulls @ (self.squares @ v - pulls / 4)
            + shares @ (pieces @ v)
            + prices @ (rows @ point - limits)
            - radius * np.linalg.norm(normal)
            + slope @ (minimiser - point)
            + self._evaluate_separable(minimiser).sum()
            - bool(self.entropy) * self.curvature * ((minimiser - point) ** 2).sum()
            + self.constant
        )

    def _call_solver(self, start: Floats, unit: float, attempt: int) -> tuple[Floats, list[Floats]]:
        """Solve with Clarabel, with the objective scaled by `unit`. Return a point and its duals.

        The variables are the changes in w, in each residual and in each term, followed by an
        epigraph variable for each w ln w. Each coordinate is scaled so that a unit step changes one
        term by `unit`: the median, steepest or flattest term, depending on `attempt`.
        """
        import clarabel
        from scipy import sparse

        low, high, rows, limits, equal, radius = self.region
        size = len(start)
        root = np.sqrt(unit)
        v = np.append(start, 1)
        width = self.region.width
        squares = self.squares[:, :-1]
        slopes = self.pieces[:, :-1]
        root_curvature = np.full(size, np.sqrt(self.curvature))
        sensitivities = np.sort(
            abs(np.vstack([squares * root, root_curvature * root, slopes, self.linear])), 0
        )
        rank = (np.count_nonzero(sensitivities, axis=0) - 1).clip(0) * (0.5, 0, 1)[attempt % 3]
        step = width / np.maximum(
            width * sensitivities[-1 - rank.astype(int), range(size)] / unit, 1
        )

        residuals = self.squares @ v
        piece_values = self.pieces @ v
        terms = self._find_largest_pieces(piece_values)
        entropy_indices = np.flatnonzero((high > 0) & bool(self.entropy))
        first_term = size + len(residuals)
        identity = sparse.eye_array(first_term + len(terms) + len(entropy_indices), format="csr")
        w = sparse.diags_array(step) @ identity[:size]
        zero_row = 0 * identity[:1]
        coupling = [
            -root * identity[size:first_term],
            sparse.csr_array((len(limits), identity.shape[1])),
        ]
        coupling += [-unit * identity[first_term + self._owners]]
        linear = sparse.vstack(list(map(sparse.csr_array, (squares, rows, slopes)))) @ w
        matrix = sparse.vstack([linear + sparse.vstack(coupling), w, -w])
        slacks = [0 * residuals, limits - rows @ start, terms[self._owners] - piece_values]
        norms = abs(matrix).max(axis=1).toarray().ravel().clip(1e-200)
        blocks = [sparse.diags_array(1 / norms) @ matrix]
        right_sides = [
            np.minimum(np.concatenate([*slacks, high - start, start - low]) / norms, FAR)
        ]
        equalities = len(residuals) + equal * len(limits)
        cones = [clarabel.ZeroConeT(equalities), clarabel.NonnegativeConeT(len(norms) - equalities)]
        for height, i in enumerate(entropy_indices, first_term + len(terms)):  # height >= w ln w
            blocks += [identity[[height]], -w[[i]], zero_row]
            right_sides += [[0, start[i], 1]]
            cones += [clarabel.ExponentialConeT()]
        if radius:
            blocks += [zero_row, -w / radius]
            right_sides += [[1], start / radius]
            cones += [clarabel.SecondOrderConeT(size + 1)]
        linear_coefficients = (
            self.linear + 2 * self.curvature * (start - self.center) - self.entropy
        )
        costs = np.r_[
            linear_coefficients * step,
            2 * root * residuals,
            0 * terms + unit,
            0 * entropy_indices + self.entropy,
        ]
        hessian_diagonal = np.r_[
            2 * (root_curvature * step / root) ** 2,
            0 * residuals + 2,
            0 * terms,
            0 * entropy_indices,
        ]
        settings = clarabel.DefaultSettings()
        settings.verbose = settings.equilibrate_enable = False
        settings.static_regularization_constant = (1e-8, 1e-14)[attempt % 2]
        settings.iterative_refinement_abstol = settings.iterative_refinement_reltol = 1e-17
        settings.iterative_refinement_stop_ratio = 1.1
        settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = 1e-15
        objective = sparse.diags_array(hessian_diagonal, format="csc"), costs / unit
        constraints = sparse.vstack(blocks, format="csc"), np.concatenate(right_sides), cones
        solution = clarabel.DefaultSolver(*objective, *constraints, settings).solve()

        point = (start + step * np.nan_to_num(solution.x[:size])).clip(low, high)
        duals = unit * np.nan_to_num(solution.z)
        normal = 0 * start
        parts = np.split(duals[: len(norms)] / norms, np.cumsum(list(map(len, slacks))))
        if radius:
            point *= radius / max(float(np.linalg.norm(point)), radius)
            normal = -duals[-size:] / radius
        return point, [parts[0], parts[2], parts[1], normal]
