import highspy
import numpy as np
import pytest
from scipy.optimize import NonlinearConstraint, minimize
from scipy.sparse import csr_array

import graphs
from routing import oco
from tests.helpers import random_multigraph

RANDOM = np.random.default_rng(0)
DOMAINS = {
    "box": oco.Box(4, [-1, 0, 0, 2], [1, 0.5, 3, 2.5]),
    "ball": oco.Ball(4, 2),
    "simplex": oco.Simplex(5),
    "polytope": oco.Polytope(
        np.r_[RANDOM.normal(size=(12, 4)), np.eye(4), -np.eye(4)], np.ones(20)
    ),
    "dag": oco.Flows(graphs.load("grid-dag:3x3"), 0, 8),
    "cycles": oco.Flows(random_multigraph(3, edges=8), 0, 5),
}


def solve_with_general_solver(domain, hessian, linear):
    """HiGHS or, for the ball, SLSQP: they share nothing with the projections."""
    _, _, a, b, equal, radius = domain.region
    if radius:
        inside = NonlinearConstraint(lambda w: w @ w, 0, radius**2, lambda w: 2 * w)
        objective = lambda w: (w @ hessian @ w / 2 + linear @ w, hessian @ w + linear)  # noqa: E731
        return minimize(objective, 0 * linear, jac=True, constraints=inside, tol=1e-14).x
    highs, size = highspy.Highs(), domain.dimension
    highs.setOptionValue("output_flag", False)
    highs.addCols(size, linear, domain.low, domain.high, 0, [], [], [])
    rows, minimum = csr_array(a), b - (0 if equal else np.inf)
    highs.addRows(len(b), minimum, b, rows.nnz, rows.indptr, rows.indices, rows.data)
    upper = csr_array(np.triu(hessian))
    if upper.nnz:
        highs.passHessian(size, upper.nnz, 1, upper.indptr, upper.indices, upper.data)
    highs.run()
    return np.array(highs.getSolution().col_value)


def violation(domain, point):
    low, high, a, b, equal, radius = domain.region
    excess = np.r_[abs(a @ point - b) if equal else a @ point - b, low - point, point - high]
    return max([*excess, np.linalg.norm(point) - radius if radius else 0])


@pytest.mark.parametrize("norm", ["euclidean", "diagonal", "matrix"])
@pytest.mark.parametrize("name", DOMAINS)
def test_projections_are_optimal(name, norm):
    domain, random = DOMAINS[name], np.random.default_rng(1)
    for spread in (0.3, 3, 3, 3000):
        point, root = (
            random.normal(0, spread, domain.dimension),
            random.normal(size=(domain.dimension,) * 2),
        )
        metric = {
            "euclidean": None,
            "diagonal": random.uniform(0.1, 5, len(point)),
            "matrix": root @ root.T + np.eye(len(point)),
        }[norm]
        matrix = (
            np.eye(len(point))
            if metric is None
            else np.diag(metric)
            if metric.ndim == 1
            else metric
        )
        nearest = domain.project(point, metric)
        slope = matrix @ (nearest - point)
        assert violation(domain, nearest) < 1e-9
        assert slope @ (domain.minimise(slope) - nearest) > -1e-7 * (1 + abs(slope).max())
        if spread < 10:
            other = solve_with_general_solver(domain, matrix, -matrix @ point)
            assert nearest == pytest.approx(other, abs=1e-5)


@pytest.mark.parametrize("name", ["simplex", "dag", "cycles"])
def test_entropic_projections_are_optimal(name):
    domain = DOMAINS[name]
    for seed in range(5):
        point = np.random.default_rng(seed).lognormal(0, 2, domain.dimension)
        nearest = domain.project_entropic(point)
        slope = np.log(np.maximum(nearest, 1e-300) / point) * (domain.high > 0)
        assert violation(domain, nearest) < 1e-9
        assert slope @ (domain.minimise(slope) - nearest) > -1e-6


@pytest.mark.parametrize("name", DOMAINS)
def test_linear_oracles_match_a_general_solver(name):
    domain = DOMAINS[name]
    costs = np.random.default_rng(2).normal(size=domain.dimension)
    other = solve_with_general_solver(domain, np.zeros((len(costs),) * 2), costs)
    assert costs @ domain.minimise(1e-9 * costs) == pytest.approx(costs @ other, abs=1e-6)


def test_invalid_domain_error_names_the_cause():
    with pytest.raises(ValueError, match="polytope is empty"):
        oco.Polytope([[1], [-1]], [0, -1])
    with pytest.raises(ValueError, match="polytope is unbounded"):
        oco.Polytope([[1, 0], [-1, 0], [0, 1]], [1, 1, 1])
    with pytest.raises(ValueError, match="entropy needs a Simplex or Flows"):
        oco.MirrorDescent(oco.Ball(2), oco.Entropy(), eta=1)
    with pytest.raises(ValueError, match="dimension 3, but the domain has 2"):
        oco.Hedge(2).update([1, 2, 3])
