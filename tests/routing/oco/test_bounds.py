"""A bound is reported only where its assumptions held, and then it is true."""

import math

import numpy as np
import pytest

from routing import oco

SIMPLEX, ROUNDS = oco.Simplex(2), 400


def make_portfolio_losses(returns):
    return [oco.Custom(lambda w, r=r: -np.log(r @ w), lambda w, r=r: -r / (r @ w)) for r in returns]


def generate_adaptive_losses(learner, rounds, scale=1):
    return (scale * np.eye(2)[learner.choose().argmax()] for _ in range(rounds))


def test_ftpl_minimises_the_true_losses():
    run = oco.run(oco.FTPL(SIMPLEX, horizon=10_000, seed=0), [oco.Quadratic([0.5, 0.5])] * 10_000)
    assert run.regret < 200
    assert run.bound is None


@pytest.mark.parametrize("fresh", [False, True])
def test_ftpl_has_no_bound_against_adaptive_losses(fresh):
    learner = oco.FTPL(SIMPLEX, horizon=ROUNDS, fresh=fresh, seed=0)
    run = oco.run(learner, generate_adaptive_losses(learner, ROUNDS))
    assert run.regret > ROUNDS / 3
    assert run.bound is None
    assert learner.regret_bound is None


def test_ftpl_needs_losses_within_a_range_of_loss_bound():
    rows = [0, 1], [5, 6], [-1, 1]
    bounds = [oco.run(oco.FTPL(SIMPLEX, horizon=9), [row] * 9).bound for row in rows]
    assert bounds[0] == bounds[1] > 0
    assert bounds[2] is None


def test_newton_step_checks_its_assumptions():
    def bound(losses, **tuning):
        return oco.run(oco.OnlineNewtonStep(SIMPLEX, exp_concavity=1, **tuning), losses).bound

    swings = make_portfolio_losses(np.array([[1, 1e-3]] * 30 + [[1e-3, 1]] * 30))
    assert bound(swings) is None
    assert bound(swings, lipschitz=1001) > 0
    assert bound([[0, 1]] * 50) is None
    assert bound([oco.Custom(lambda w: w[1], lambda w: [0, 1])] * 50) is None


def test_overridden_method_is_called_and_has_no_inherited_bound():
    class Uniform(oco.MirrorDescent):
        def choose(self):
            return np.array([0.5, 0.5])

    patched, losses = oco.Hedge(2, horizon=100), np.array([[0, 1.0]] * 100)
    patched.choose = lambda: [0.5, 0.5]
    for learner in (Uniform(SIMPLEX, oco.Entropy(), horizon=100), patched):
        run = oco.run(learner, losses)
        assert (run.regret, run.bound) == (50, None)


def test_increasing_step_size_has_no_bound():
    assert oco.run(oco.Hedge(2, eta=lambda t: t), [[0, 1]] * 5).bound is None


def test_bandits_check_their_stated_limits():
    def bound(cls, loss):
        return oco.run(cls(oco.Ball(2), horizon=20, seed=0), [loss] * 20).bound

    assert bound(oco.OnePoint, oco.Linear([1, 0])) > 0 < bound(oco.TwoPoint, oco.Linear([1, 0], 9))
    assert bound(oco.OnePoint, oco.Linear([1, 0], 9)) is bound(oco.TwoPoint, [2, 0]) is None


def test_two_point_feedback_costs_the_square_root_of_the_dimension():
    size, rounds = 100, 3000
    run = oco.run(oco.TwoPoint(oco.Ball(size), horizon=rounds, seed=0), [np.eye(size)[0]] * rounds)
    assert run.regret < math.sqrt(size * rounds) < run.bound < 3 * math.sqrt(size * rounds)


LEARNERS = {
    "ftl": lambda T, seed: oco.FTL(SIMPLEX),
    "hedge": lambda T, seed: oco.Hedge(2, horizon=T),
    "eager hedge": lambda T, seed: oco.Hedge(2, horizon=T, lazy=False),
    "euclidean experts": lambda T, seed: oco.EuclideanExperts(2, horizon=T),
    "ogd": lambda T, seed: oco.OGD(SIMPLEX, horizon=T),
    "shrinking": lambda T, seed: oco.OGD(SIMPLEX, eta=oco.InverseRoot()),
    "given step": lambda T, seed: oco.OGD(SIMPLEX, eta=lambda t: t**-0.6),
    "given lazy step": lambda T, seed: oco.Hedge(2, eta=lambda t: t**-0.4),
    "ftrl": lambda T, seed: oco.FTRL(SIMPLEX, oco.Entropy(), horizon=T),
    "adaftrl": lambda T, seed: oco.AdaFTRL(SIMPLEX),
    "adada": lambda T, seed: oco.AdaDA(SIMPLEX, oco.Entropy()),
    "adaomd": lambda T, seed: oco.AdaOMD(SIMPLEX),
    "adagrad": lambda T, seed: oco.AdaGrad(SIMPLEX),
    "full adagrad": lambda T, seed: oco.AdaGrad(SIMPLEX, full=True),
    "adareg": lambda T, seed: oco.AdaReg(SIMPLEX, lambda h: 1 / h),
    "newton": lambda T, seed: oco.OnlineNewtonStep(SIMPLEX, exp_concavity=1, lipschitz=3),
    "laplace": lambda T, seed: oco.FTPL(SIMPLEX, horizon=T, seed=seed),
    "geometric": lambda T, seed: oco.FTPL(SIMPLEX, noise="geometric", horizon=T, seed=seed),
    "fresh": lambda T, seed: oco.FTPL(SIMPLEX, fresh=True, horizon=T, seed=seed),
    "one point": lambda T, seed: oco.OnePoint(SIMPLEX, horizon=T, lipschitz=3, seed=seed),
    "two point": lambda T, seed: oco.TwoPoint(SIMPLEX, horizon=T, lipschitz=3, seed=seed),
}
CLOSED_FORM = "linear", "alternating", "reacting", "quadratic"
SOLVED = "squared", "absolute", "hinge", "custom"
SOLVING = {"ftl", "ftrl", "adaftrl", "laplace", "geometric", "fresh"}
PROJECTING = {"full adagrad", "adareg", "newton"}


def make_loss_sequence(kind, learner, rounds, scale):
    rows, root = np.random.default_rng(0).random((rounds, 2)) * [1, 0.5], math.sqrt(scale)
    return {
        "linear": lambda: scale * rows,
        "alternating": lambda: scale * np.r_[[[0, 0.5]], np.tile([[1, -1], [-1, 1]], (rounds, 1))],
        "reacting": lambda: generate_adaptive_losses(learner, rounds, scale),
        "quadratic": lambda: [oco.Quadratic(x, scale) for x in rows],
        "squared": lambda: [oco.Squared(root * x, root * 0.4) for x in rows],
        "absolute": lambda: [oco.Absolute(scale * x, scale * 0.4) for x in rows],
        "hinge": lambda: [oco.Hinge(scale * (x - 0.3), 1) for x in rows],
        "custom": lambda: make_portfolio_losses(rows + 1 / scale),
    }[kind]()


def check_every_loss(name, scale, few, many, seeds):
    """Returns how many of the kinds of loss got a bound."""
    bounded = 0
    for kind in (*CLOSED_FORM, *SOLVED):
        rounds = few if name in PROJECTING or (name in SOLVING and kind in SOLVED) else many
        runs = []
        for seed in range(seeds):
            learner = LEARNERS[name](rounds, seed)
            run = oco.run(learner, make_loss_sequence(kind, learner, rounds, scale))
            if run.bound is not None:
                runs.append((run.regret, run.bound + 1e-12 * abs(run.loss).sum()))
            if run.bound is None or not learner.randomised:
                break
        if runs:
            regret, bound = np.mean(runs, axis=0)
            assert regret <= bound, kind
            bounded += 1
    return bounded


@pytest.mark.parametrize("name", LEARNERS)
def test_mean_regret_is_under_every_reported_bound(name):
    bounded = sum(check_every_loss(name, s, few=6, many=100, seeds=4) for s in (1e-9, 1, 1e9))
    assert (bounded > 0) == (name not in ("ftl", "adareg"))
