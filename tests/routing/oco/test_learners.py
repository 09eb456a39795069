import copy
import math

import numpy as np
import pytest
from noregret import regret_minimizers as noregret
from scipy.optimize import minimize_scalar

from routing import oco
from tests.routing.oco.test_domains import DOMAINS, violation

UNIT = oco.Box(1)
EXAMPLE_1 = [oco.Linear([0.5])] + [
    oco.Linear([1.0]) if t % 2 else oco.Linear([-1.0], 1) for t in range(2, 101)
]
TWO_LINKS = np.array([[0, 0.5]] + [[0, 1] if t % 2 else [1, 0] for t in range(2, 101)], float)


def points(learner, losses):
    return oco.run(learner, losses, keep_points=True).points


def test_ftl_and_hedge_have_the_known_regret_on_example_1():
    assert oco.run(oco.FTL(UNIT, start=[0.3]), EXAMPLE_1).regret == pytest.approx(99 / 2 + 0.3 / 2)
    assert oco.run(oco.Hedge(2, eta=0.1), TWO_LINKS).regret == pytest.approx(1.487242, abs=1e-6)


@pytest.mark.parametrize(("noise", "expected"), [("laplace", 1.486997), ("geometric", 2.842105)])
def test_ftpl_has_the_known_mean_regret_on_example_1(noise, expected):
    regrets = np.array(
        [
            oco.run(oco.FTPL(oco.Simplex(2), noise=noise, eta=0.1, seed=s), TWO_LINKS).regret
            for s in range(10_000)
        ]
    )
    assert regrets.mean() == pytest.approx(expected, abs=4 * regrets.std() / 100)


def test_geometric_ftpl_keeps_its_expert():
    runs = [
        points(
            oco.FTPL(oco.Simplex(3), noise="geometric", eta=0.2, seed=s),
            np.array([[1.0, 0, 0]] * 2),
        )
        for s in range(2000)
    ]
    assert 1 > np.mean([np.array_equal(*run) for run in runs]) > 1 - 0.2


def test_ftl_has_the_known_points_and_regret_on_example_2():
    run = oco.run(oco.FTL(UNIT), [oco.Quadratic([t % 2]) for t in range(100)], keep_points=True)
    assert run.points[:6, 0] == pytest.approx([1 / 2, 0, 1 / 2, 1 / 3, 1 / 2, 2 / 5])
    assert run.regret == pytest.approx(1.776063, abs=1e-6)


def test_ftrl_has_the_known_points_and_regret_on_example_3():
    eta = 0.4  # Q = (w - 1/2)^2 / eta is the Euclidean regulariser at half that step
    run = oco.run(oco.FTRL(UNIT, oco.Euclidean(0.5), eta=eta / 2), EXAMPLE_1, keep_points=True)
    assert run.points[:3, 0] == pytest.approx([0.5, 0.5 - eta / 4, 0.5 + eta / 4])
    assert run.regret == pytest.approx(1 / 4 + 99 * eta / 4)


def test_eager_and_lazy_updates_match_their_closed_forms():
    third_points = [
        points(oco.OGD(oco.Box(1, -1, 1), eta=1, lazy=lazy), [[2], [-1], [0]])[2, 0]
        for lazy in (False, True)
    ]
    assert third_points == [0, -1]
    losses = np.random.default_rng(0).normal(size=(200, 6))
    learners = [
        oco.Hedge(6, eta=0.3),
        oco.Hedge(6, eta=0.3, lazy=False),
        oco.FTRL(oco.Simplex(6), oco.Entropy(), eta=0.3),
    ]
    weights = np.exp(-0.3 * (losses.cumsum(axis=0) - losses))
    for learner in learners:
        assert points(learner, losses) == pytest.approx(
            weights / weights.sum(axis=1, keepdims=True)
        )


def curved_losses(seed, dimension, rounds):
    random = np.random.default_rng(seed)
    kinds = [oco.Hinge, oco.Absolute, oco.Squared, oco.Linear, lambda x, y: oco.Quadratic(x)]
    return [
        kinds[t % 5](random.normal(size=dimension) / math.sqrt(dimension), random.choice([-1, 1]))
        for t in range(rounds)
    ]


@pytest.mark.parametrize("name", DOMAINS)
def test_lazy_descent_is_ftrl_on_linearised_losses(name):
    domain = DOMAINS[name]
    lazy, gradients = oco.OGD(domain, eta=0.2, lazy=True), []
    for loss in curved_losses(0, domain.dimension, 15):
        gradients.append(loss.at(lazy.choose())[1])
        lazy.update(loss)
    # Far from its kink a hinge is linear, but FTRL must call its solver for it.
    leader = oco.FTRL(domain, oco.Euclidean(), eta=0.2)
    leader.update(oco.Hinge(np.zeros(domain.dimension), 1))
    for gradient in gradients:
        leader.update(gradient)
    assert leader.choose() == pytest.approx(lazy.choose(), abs=1e-5)


@pytest.mark.parametrize("entropic", [False, True])
def test_regret_satisfies_the_ftrl_inequality(entropic):
    domain = oco.Simplex(4)
    penalty = (lambda w: w @ np.log(np.maximum(w, 1e-300))) if entropic else (lambda w: w @ w / 2)
    for seed in range(3):
        losses, learner = (
            curved_losses(seed, 4, 25),
            oco.FTRL(domain, oco.Entropy() if entropic else oco.Euclidean(), eta=0.5),
        )
        run = oco.run(learner, losses, keep_points=True)
        following = [*run.points[1:], learner.choose()]
        drift = run.loss.sum() - sum(loss(w) for loss, w in zip(losses, following, strict=True))
        assert run.regret <= drift + (penalty(run.best_point) - penalty(run.points[0])) / 0.5 + 1e-6


def test_best_fixed_point_is_exact():
    losses = [*curved_losses(1, 1, 40), oco.Custom(lambda w: math.exp(w[0]), np.exp)]
    optimum = minimize_scalar(
        lambda w: sum(loss([w]) for loss in losses), bounds=(-2, 2), options={"xatol": 1e-10}
    )
    assert oco.run(oco.OGD(oco.Box(1, -2, 2)), losses).best_loss == pytest.approx(
        optimum.fun, abs=1e-6
    )


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda: oco.Hedge(7, eta=0.3), noregret.MultiplicativeWeightsUpdate),
        (lambda: oco.OGD(oco.Simplex(7), eta=0.3), noregret.OnlineGradientDescent),
        (
            lambda: oco.FTRL(oco.Simplex(7), oco.Euclidean(), eta=0.3),
            noregret.EuclideanRegularization,
        ),
    ],
)
def test_points_match_noregret(ours, theirs):
    losses, rival = np.random.default_rng(0).random((300, 7)), theirs(7, 0.3)
    for point, loss in zip(points(ours(), losses), losses, strict=True):
        assert point == pytest.approx(rival.next_strategy(), abs=1e-10)
        rival.observe_utility(-loss)


LEARNERS = {
    "eager": lambda d, T: oco.OGD(d, horizon=T),
    "lazy": lambda d, T: oco.OGD(d, horizon=T, lazy=True),
    "shrinking": lambda d, T: oco.OGD(d, eta=oco.InverseRoot()),
    "shrinking lazy": lambda d, T: oco.OGD(d, eta=oco.InverseRoot(), lazy=True),
    "ftrl": lambda d, T: oco.FTRL(d, oco.Euclidean(), horizon=T),
    "adaftrl": lambda d, T: oco.AdaFTRL(d),
    "adada": lambda d, T: oco.AdaDA(d),
    "adaomd": lambda d, T: oco.AdaOMD(d),
    "adagrad": lambda d, T: oco.AdaGrad(d),
    "full adagrad": lambda d, T: oco.AdaGrad(d, full=True),
    "entropy": lambda d, T: (
        oco.MirrorDescent(d, oco.Entropy(), horizon=T) if d.mass else oco.OGD(d)
    ),
    "adaptive entropy": lambda d, T: oco.AdaDA(d, oco.Entropy() if d.mass else None),
}


@pytest.mark.parametrize("make", LEARNERS)
@pytest.mark.parametrize("name", DOMAINS)
def test_regret_is_under_the_bound_and_points_are_feasible(name, make):
    domain, rounds = DOMAINS[name], 100
    learner = LEARNERS[make](domain, rounds)
    observed_learner, adversarial_losses, middle = (
        copy.deepcopy(learner),
        [],
        domain.project((domain.low + domain.high) / 2),
    )
    for t in range(rounds):  # push wherever the learner has just gone
        direction = (
            observed_learner.choose() - middle + 1e-3 * np.cos(t + np.arange(domain.dimension))
        )
        adversarial_losses.append(direction / np.linalg.norm(direction))
        observed_learner.update(adversarial_losses[-1])
    for losses in (np.array(adversarial_losses), curved_losses(0, domain.dimension, 30)):
        run = oco.run(copy.deepcopy(learner), losses, keep_points=True)
        assert run.regret <= run.bound
        assert max(violation(domain, point) for point in run.points) < 1e-8


def test_compiled_runs_match_stepping():
    losses = curved_losses(3, 4, 50)
    for make in LEARNERS.values():
        stepped = make(DOMAINS["ball"], 50)
        for point, loss in zip(points(make(DOMAINS["ball"], 50), losses), losses, strict=True):
            assert point == pytest.approx(stepped.choose(), abs=1e-12)
            stepped.update(loss)


def test_expert_bounds_match_the_textbook():
    experts, rounds = 1000, 2000
    losses = np.random.default_rng(0).integers(2, size=(rounds, experts)).astype(float)
    harmonic = sum(1 / k for k in range(1, experts + 1))
    for learner, bound in [
        (oco.Hedge(experts, horizon=rounds), 2 * math.sqrt(rounds * math.log(experts))),
        (oco.EuclideanExperts(experts, horizon=rounds), 1.5 * math.sqrt(experts * rounds)),
        (
            oco.FTPL(oco.Simplex(experts), horizon=rounds, seed=0),
            3 * math.sqrt(rounds * (1 + math.log(experts))),
        ),
        (
            oco.FTPL(oco.Simplex(experts), noise="geometric", horizon=rounds, seed=0),
            2 * math.sqrt(rounds * harmonic),
        ),
    ]:
        run = oco.run(learner, losses)
        assert run.regret < run.bound == pytest.approx(bound)


def test_ftpl_on_a_polytope_is_ftpl_on_the_same_box():
    losses, as_polytope = (
        np.random.default_rng(0).normal(size=(30, 3)),
        oco.Polytope(np.r_[np.eye(3), -np.eye(3)], [1, 1, 1, 0, 0, 0]),
    )
    runs = [
        points(oco.FTPL(domain, horizon=30, seed=1), losses) for domain in (oco.Box(3), as_polytope)
    ]
    assert runs[0] == pytest.approx(runs[1])


def test_newton_step_has_logarithmic_regret():
    random = np.random.default_rng(0)
    inputs = random.normal(size=(3000, 3))
    inputs /= np.linalg.norm(inputs, axis=1, keepdims=True)
    losses = [
        oco.Squared(x, np.clip(x @ [0.5, -0.3, 0.1] + random.normal(0, 0.1), -1, 1)) for x in inputs
    ]
    run = oco.run(oco.OnlineNewtonStep(oco.Ball(3), exp_concavity=1 / 8, lipschitz=4), losses)
    assert 0 < run.regret < run.bound < 5 * (8 + 4 * 2) * 3 * math.log(3000)


@pytest.mark.parametrize("cls", [oco.OnePoint, oco.TwoPoint])
@pytest.mark.parametrize("name", ["ball", "simplex", "polytope"])
def test_bandit_learners_need_only_values(cls, name):
    domain = DOMAINS[name]
    loss = oco.Linear(np.eye(domain.dimension)[0] / 2)
    run = oco.run(cls(domain, horizon=4000, seed=0), [loss] * 4000, keep_points=True)
    assert run.regret < run.bound
    assert run.loss[-1000:].mean() < run.loss[:1000].mean()
    assert max(violation(domain, point) for point in run.points[::20]) < 1e-9
    bandit_learner = cls(domain, horizon=4000, seed=0)
    for point in run.points[:50]:
        assert bandit_learner.choose() == pytest.approx(point)
        bandit_learner.update([loss(probe) for probe in bandit_learner.probes()])


def test_loss_generator_may_adapt_and_a_warm_started_learner_has_no_bound():
    learner = oco.FTL(oco.Simplex(2))
    assert oco.run(learner, (np.eye(2)[learner.choose().argmax()] for _ in range(100))).regret > 49
    hedge = oco.Hedge(2, horizon=100)
    clone = copy.copy(hedge)
    assert [oco.run(one, TWO_LINKS).bound is None for one in (hedge, hedge, clone)] == [
        False,
        True,
        False,
    ]


@pytest.mark.parametrize("scale", [1e-10, 1, 1e10])
def test_hindsight_is_exact_at_any_scale(scale):
    inputs = scale * np.random.default_rng(0).normal(size=(50, 3))
    losses = [oco.Absolute(x, x @ [0.2, 0.3, 0.1]) for x in inputs]
    assert oco.run(oco.OGD(oco.Ball(3)), losses).best_point == pytest.approx([0.2, 0.3, 0.1])


def test_smooth_custom_losses_are_minimised_in_many_dimensions():
    centers = np.random.default_rng(0).normal(size=(20, 60))
    losses = [
        oco.Custom(lambda w, c=c: ((w - c) ** 2).sum(), lambda w, c=c: 2 * (w - c)) for c in centers
    ]
    assert oco.run(oco.OGD(oco.Ball(60, 10)), losses).best_point == pytest.approx(
        centers.mean(axis=0)
    )


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_best_point_is_exact_in_any_unit(scale):
    def best(domain, losses):
        return oco.run(oco.OGD(domain), losses).best_loss

    kinks = [
        oco.Custom(lambda w, c=c: scale * abs(w[0] - c), lambda w, c=c: scale * np.sign(w - c))
        for c in (0.3, 0.5, 0.9)
    ]
    assert best(oco.Ball(1), kinks) / scale == pytest.approx(0.6)
    features = np.random.default_rng(1).normal(size=(8, 3))
    labels = np.sign(features[:, 0] * features[:, 1])
    stretched = best(oco.Ball(3, scale), list(map(oco.Absolute, features, scale * labels)))
    assert stretched / scale == pytest.approx(
        best(oco.Ball(3), list(map(oco.Absolute, features, labels)))
    )
    steep, default = (list(map(oco.Hinge, s * features, labels)) for s in (1e9, 1e3))
    assert best(oco.Ball(3), steep) == pytest.approx(best(oco.Ball(3), default), rel=1e-5)


def test_invalid_row_stops_the_run_without_updating_the_learner():
    learner = oco.OGD(oco.Ball(2))
    with pytest.raises(ValueError, match="round 1"):
        oco.run(learner, np.array([[1, 1], [np.nan, 1]]))
    assert learner.rounds == 1
    assert learner.choose() == pytest.approx([-(0.5**0.5)] * 2)
