"""Each form with the user's own parts, against the named form that it then is."""

import math

import numpy as np
import pytest
from scipy.special import softmax

from routing import oco
from tests.routing.oco.test_learners import curved_losses, points

ROWS = np.random.default_rng(0).normal(size=(20, 3))
BEFORE = ROWS.cumsum(axis=0) - ROWS
CURVED, BALL, SIMPLEX = curved_losses(0, 3, 12), oco.Ball(3), oco.Simplex(3)
OWN_ENTROPY = oco.Custom(lambda w: w @ np.log(w), lambda w: np.log(w) + 1)


@pytest.mark.parametrize(
    "make",
    [
        oco.FTRL,
        oco.MirrorDescent,
        lambda *parts, eta: oco.MirrorDescent(*parts, eta=eta, lazy=False),
    ],
)
def test_custom_entropy_regulariser_matches_hedge(make):
    run = oco.run(make(SIMPLEX, OWN_ENTROPY, eta=2), ROWS, keep_points=True)
    assert run.points == pytest.approx(softmax(-2 * BEFORE, axis=1), abs=1e-8)
    assert run.bound is None


def test_custom_regulariser_matches_euclidean_on_true_losses():
    custom = oco.FTRL(BALL, oco.Quadratic([0.1] * 3, 0.5), eta=0.3)
    named = oco.FTRL(BALL, oco.Euclidean(0.1), eta=0.3)
    assert points(custom, CURVED) == pytest.approx(points(named, CURVED), abs=1e-6)


def test_nonsmooth_regulariser_thresholds_the_point():
    elastic = oco.Custom(lambda w: abs(w).sum() + w @ w, lambda w: np.sign(w) + 2 * w)
    shrunk = np.sign(-BEFORE) * (abs(BEFORE) - 1).clip(0) / 2
    actual = points(oco.FTRL(oco.Box(3, -9, 9), elastic, eta=1), ROWS[:5])
    assert actual == pytest.approx(shrunk[:5], abs=1e-3)


@pytest.mark.parametrize("form", [oco.AdaFTRL, oco.AdaDA, oco.AdaOMD])
def test_custom_increments_match_a_decreasing_step_size(form):
    """Adding |w|^2 / 2 each round is the step 1 / t; an eager step sees its own round's too."""
    incremental = form(BALL, increments=lambda t, point, gradient: oco.Quadratic([0] * 3, 0.5))
    stepped = {
        oco.AdaFTRL: oco.FTRL(BALL, oco.Euclidean(), eta=lambda t: 1 / t),
        oco.AdaDA: oco.OGD(BALL, lazy=True, eta=lambda t: 1 / t),
        oco.AdaOMD: oco.OGD(BALL, eta=lambda t: 1 / (t + 1)),
    }[form]
    assert points(incremental, CURVED) == pytest.approx(points(stepped, CURVED), abs=1e-6)


def test_proximal_increments_give_gradient_descent_without_constraints():
    wide = oco.Box(3, -99, 99)
    proximal = oco.AdaDA(wide, increments=lambda t, point, gradient: oco.Quadratic(point, 0.5))
    descent = oco.OGD(wide, eta=lambda t: 1 / (t + 1))
    assert points(proximal, ROWS) == pytest.approx(points(descent, ROWS))


@pytest.mark.parametrize("lazy", [False, True])
def test_step_size_function_matches_the_named_schedule(lazy):
    custom, named = (
        oco.OGD(BALL, eta=eta, lazy=lazy) for eta in (lambda t: 0.3 / t**0.5, oco.InverseRoot(0.3))
    )
    assert points(custom, ROWS) == pytest.approx(points(named, ROWS))


def test_custom_potentials_match_the_named_learners():
    newton = oco.OnlineNewtonStep(BALL, exp_concavity=1)
    for custom, named in [
        (oco.AdaReg(BALL, lambda h: 0.25 / h), oco.AdaGrad(BALL, full=True, eta=0.5)),
        (oco.AdaReg(BALL, lambda h: -math.log(h) / newton.gamma, newton.epsilon), newton),
    ]:
        assert points(custom, ROWS) == pytest.approx(points(named, ROWS), abs=1e-5)


@pytest.mark.parametrize("fresh", [False, True])
def test_custom_noise_perturbs_the_leader_on_true_losses(fresh):
    random = np.random.default_rng(5)
    noise = random.normal(size=(20 if fresh else 1, 3))
    learner = oco.FTPL(oco.Box(3, -9, 9), noise=lambda r, n: r.normal(size=n), fresh=fresh, seed=5)
    actual = points(learner, list(map(oco.Quadratic, ROWS)))
    assert actual[1:] == pytest.approx((BEFORE - noise / 2)[1:] / np.arange(1, 20)[:, None])


def test_noise_drawn_once_grows_with_a_step_function():
    learner = oco.FTPL(SIMPLEX, eta=lambda t: 1 / t, seed=1)
    noise = np.outer(np.arange(1, 21), np.random.default_rng(1).laplace(size=3))
    assert (points(learner, ROWS).argmax(axis=1) == (BEFORE + noise).argmin(axis=1)).all()


class Descent:
    def __init__(self, project=BALL.project):
        self.point, self.project, self.rounds = np.zeros(3), project, 0

    def choose(self):
        return self.point

    def update(self, loss):
        self.point[:] = self.project(self.point - 0.5 * loss.at(self.point)[1])


class Subclassed(Descent, oco.Learner):
    domain = BALL


@pytest.mark.parametrize("cls", [Descent, Subclassed])
def test_learner_needs_only_two_methods_and_points_are_copied(cls):
    run = oco.run(cls(), ROWS, domain=BALL, keep_points=True)
    assert run.points == pytest.approx(points(oco.OGD(BALL, eta=0.5), ROWS))
    assert run.bound is None


@pytest.mark.parametrize("domain", [BALL, SIMPLEX, oco.Box(3), oco.Ball(3, 1e-9)])
def test_point_outside_the_domain_is_refused(domain):
    with pytest.raises(ValueError, match=r"round \d+'s point.*is outside the"):
        oco.run(Descent(project=np.array), ROWS, domain=domain)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: oco.run(Descent(), ROWS), "domain="),
        (lambda: oco.run(oco.OGD(BALL, eta=lambda t: 3 - t), ROWS), "eta must be a positive"),
        (lambda: oco.run(oco.AdaDA(BALL, increments=lambda *_: 1), ROWS), "must be a loss"),
        (lambda: oco.run(oco.AdaReg(BALL, lambda h: h), ROWS), "no minimum"),
        (lambda: oco.FTPL(BALL, noise=lambda random, n: 0.5), "noise has shape"),
        (lambda: oco.FTRL(BALL, lambda w: w @ w), "Custom"),
    ],
)
def test_invalid_component_error_names_the_cause(action, message):
    with pytest.raises(ValueError, match=message):
        action()
