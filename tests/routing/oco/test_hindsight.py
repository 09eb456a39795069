"""The best fixed point, against answers that share nothing with the solver."""

from fractions import Fraction
from itertools import product

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit

import graphs
from routing import oco
from tests.helpers import random_multigraph
from tests.routing.oco.exact import exact_minimum

SCALES = 10.0 ** np.array([-9, -6, -3, 0, 0, 3, 6, 9])
EYE = np.eye(3)


class Still:
    def __init__(self, domain):
        self.domain = domain

    def choose(self):
        return self.domain.middle

    def update(self, loss):
        pass


def run_fixed_learner(domain, losses):
    return oco.run(Still(domain), losses)


def wrap_as_custom_losses(losses):
    return [oco.Custom(loss, lambda w, loss=loss: loss.at(w)[1]) for loss in losses]


KINDS = {
    "linear": oco.Linear,
    "squared": oco.Squared,
    "absolute": oco.Absolute,
    "hinge": lambda x, y: oco.Hinge(x, np.sign(y)),
    "quadratic": lambda x, y: oco.Quadratic(x, abs(y)),
}


def make_mixed_scale_problem(shape, kind, mixed, seed):
    """A domain, the same as A w <= b, and five losses."""
    random = np.random.default_rng([seed, *f"{shape}{kind}{mixed}".encode()])
    features, labels, widths = random.normal(size=(5, 3)), random.normal(size=5), np.ones(3)
    if mixed == "features":
        features *= random.choice(SCALES, 3)
    elif mixed == "rounds":
        weights = random.choice(SCALES, 5)
        features, labels = features * weights[:, None], labels * weights
    else:
        widths = random.choice(SCALES, 3)
    loss_factories = KINDS.values() if kind == "all" else [KINDS[kind]] * 5
    losses = [make(x, y) for make, x, y in zip(loss_factories, features, labels, strict=True)]
    if shape == "box":
        return oco.Box(3, -widths, widths), np.r_[EYE, -EYE], np.r_[widths, widths], losses
    if shape == "simplex":
        return oco.Simplex(3), np.r_[-EYE, [[1] * 3, [-1] * 3]], np.r_[0, 0, 0, 1, -1], losses
    rows = np.r_[-EYE, random.uniform(0.2, 1, (1, 3)), random.normal(size=(1, 3))] / widths
    return oco.Polytope(rows, np.ones(5)), rows, np.ones(5), losses


def assert_minimal(run, losses, rows, limits):
    """To 1e-7 of the losses, or to what the last digits of the point are worth."""
    point = run.best_point
    rounding = sum(
        abs(loss(point + 1e-13 * np.sign(loss.data) * abs(point) * side) - loss(point))
        for loss in losses
        for side in (1, -1)
    )
    allowed = 1e-7 * sum(abs(loss(point)) for loss in losses) + rounding
    assert run.best_loss == pytest.approx(exact_minimum(losses, rows, limits), abs=allowed)


@pytest.mark.parametrize("mixed", ["features", "rounds", "widths"])
@pytest.mark.parametrize("kind", [*KINDS, "all"])
@pytest.mark.parametrize("shape", ["box", "simplex", "polytope"])
def test_mixed_scales_agree_with_rational_arithmetic(shape, kind, mixed):
    domain, rows, limits, losses = make_mixed_scale_problem(shape, kind, mixed, seed=0)
    assert_minimal(run_fixed_learner(domain, losses), losses, rows, limits)


@pytest.mark.parametrize("kind", ["squared", "absolute"])
@pytest.mark.parametrize("shape", ["box", "simplex", "polytope"])
def test_custom_losses_are_minimised_at_mixed_scales(shape, kind):
    domain, rows, limits, losses = make_mixed_scale_problem(shape, kind, "features", seed=1)
    assert_minimal(run_fixed_learner(domain, wrap_as_custom_losses(losses)), losses, rows, limits)


@pytest.mark.parametrize("scale", [1e-9, 1e6, 1e9])
@pytest.mark.parametrize("cls", [oco.Box, oco.Ball])
def test_least_squares_is_minimised_with_one_feature_scaled(cls, scale):
    random = np.random.default_rng(0)
    features = random.normal(size=(200, 4))
    labels = features @ [0.3, -0.2, 0.1, 0.4] + random.normal(0, 0.1, 200)
    capacity = max(1, 1 / scale)
    domain = oco.Box(4, -capacity, capacity) if cls is oco.Box else oco.Ball(4, capacity)
    run = run_fixed_learner(domain, list(map(oco.Squared, features * [scale, 1, 1, 1], labels)))
    assert run.best_loss == pytest.approx(np.linalg.lstsq(features, labels)[1][0], rel=1e-9)


@pytest.mark.parametrize("custom", [False, True])
def test_minimum_on_the_ball_boundary_is_found_at_mixed_scales(custom):
    random, units = np.random.default_rng(0), np.array([1e9, 1, 1e-9, 1, 1e4])
    features, labels = random.normal(size=(30, 5)), random.normal(0, 9, 30)
    inside = {"type": "ineq", "fun": lambda z: 0.25 - (z / units) @ (z / units)}
    free = [0, 1, 3, 4]  # the third feature is worth under 1e-8
    units = units[free]
    other = minimize(
        lambda z: ((features[:, free] @ z - labels) ** 2).mean(),
        np.zeros(4),
        constraints=inside,
        tol=1e-13,
    )
    losses = list(map(oco.Squared, features * [1e9, 1, 1e-9, 1, 1e4], labels))
    run = run_fixed_learner(oco.Ball(5, 0.5), wrap_as_custom_losses(losses) if custom else losses)
    assert run.best_loss == pytest.approx(30 * other.fun, rel=1e-8)
    assert np.linalg.norm(run.best_point) == pytest.approx(0.5)


def test_minimum_of_zero_is_verified():
    features = np.random.default_rng(0).normal(size=(4, 12)) * np.logspace(0, 6, 12)
    logistic = [
        oco.Custom(lambda w, x=x: np.logaddexp(0, -x @ w), lambda w, x=x: -x * expit(-x @ w))
        for x in features
    ]
    fitted = [oco.Squared(x, 1) for x in features]
    for losses in (
        logistic,
        fitted,
        wrap_as_custom_losses(fitted),
        [oco.Hinge(x, 1) for x in features],
    ):
        assert 0 <= run_fixed_learner(oco.Ball(12), losses).best_loss < 1e-15


def test_one_expensive_link_does_not_mask_the_cheapest_path():
    flows = oco.Flows(graphs.Network.from_edges("ssabs", "abttt"), "s", "t")
    for costs in ([1, 2, 1, 2, 1e9], [2, 1, 2, 1, 1e9]):
        assert flows.minimise(costs) @ costs == 2


@pytest.mark.parametrize("signs", [[1], [1, -1]])
@pytest.mark.parametrize("seed", range(5))
def test_flows_with_cycles_agree_with_brute_force(seed, signs):
    random, network = np.random.default_rng(seed), random_multigraph(3, edges=5)
    flows = oco.Flows(network, 0, 5)
    integer_points = np.array(list(product(*(range(int(top) + 1) for top in flows.high))))
    integer_points = integer_points[
        (integer_points @ flows.region.rows.T == flows.region.limits).all(axis=1)
    ]
    costs = random.choice(SCALES, flows.dimension) * random.choice(signs, flows.dimension)
    costs *= random.uniform(1, 2, flows.dimension)

    def exactly(flow):
        return sum(map(Fraction, costs * flow))

    assert exactly(flows.minimise(costs)) == min(map(exactly, integer_points))


def test_flows_with_curved_losses_are_the_simplex_on_parallel_links():
    _, rows, limits, losses = make_mixed_scale_problem("simplex", "all", "features", seed=2)
    flows = oco.Flows(graphs.Network.from_edges("sss", "ttt"), "s", "t")
    assert_minimal(run_fixed_learner(flows, losses), losses, rows, limits)


def test_unverifiable_minimum_is_an_error(monkeypatch):
    from routing.oco.conic import Program

    attempt = Program._call_solver
    monkeypatch.setattr(Program, "_call_solver", lambda *a: (np.zeros(2), attempt(*a)[1]))
    with pytest.raises(ValueError, match="could not be verified"):
        run_fixed_learner(oco.Ball(2), [oco.Absolute([1, 2], 1)])


def test_nonconvex_custom_loss_is_an_error():
    concave_loss = oco.Custom(lambda w: -((w[0] - 0.4) ** 2), lambda w: -2 * (w - 0.4))
    with pytest.raises(ValueError, match="not convex"):
        run_fixed_learner(oco.Box(1), [concave_loss])


def test_regret_curve_is_against_each_prefix():
    losses = np.array([[0, 1.0]] * 400 + [[1, 0]] * 800)
    run = oco.run(oco.FTL(oco.Simplex(2), start=[1, 0]), losses, regret_curve=True)
    assert run.regret_curve == pytest.approx(run.loss.cumsum() - losses.cumsum(axis=0).min(axis=1))
    assert run.regret_curve[399] == 0
    domain, _, _, curved = make_mixed_scale_problem("box", "all", "features", seed=3)
    assert oco.run(oco.OGD(domain), curved, regret_curve=True).regret_curve == pytest.approx(
        [oco.run(oco.OGD(domain), curved[:t]).regret for t in range(1, 6)]
    )
