"""The exact values and the bounds of the theory."""

import itertools
import math

import numpy as np
import pytest

import graphs
import routing
from routing.adversaries import Coins, Noise, Reactive, Trap
from tests.helpers import DATA, needs_data, paths_of

TWO, FIVE = graphs.load("parallel:2"), graphs.load("parallel:5")
EXAMPLE_1 = Trap(TWO, 0, 1)


def compute_regrets(make, losses, rounds, seeds):
    return np.array([routing.simulate(make(seed), losses, rounds).regret for seed in range(seeds)])


def test_example_1_is_the_trap_on_two_links():
    assert EXAMPLE_1.losses(4).tolist() == [[0, 0.5], [1, 0], [0, 1], [1, 0]]
    assert routing.simulate(routing.FTL(TWO, 0, 1), EXAMPLE_1, 100).regret == 99 / 2


@pytest.mark.parametrize("name", ["sndlib/geant", "grid:5x5", "grid-dag:4x4", "topozoo/Abilene"])
def test_trap_gives_ftl_linear_regret_on_any_graph(name):
    network = graphs.load(name)
    ends = graphs.far_pair(network)
    assert routing.simulate(routing.FTL(network, *ends), Trap(network, *ends), 1000).regret >= 499


@pytest.mark.parametrize("cls", [routing.Hedge, routing.WeightPushing])
def test_hedge_has_the_known_expected_regret_on_example_1(cls):
    policy, expected = cls(TWO, 0, 1, eta=0.1), 0.0
    for losses in EXAMPLE_1.losses(100):
        expected += policy.probabilities() @ losses
        policy.update(losses)
    assert expected - 49.5 == pytest.approx(1.487242, abs=1e-6)


def test_laplace_ftpl_has_the_known_mean_regret_on_example_1():
    regrets = compute_regrets(
        lambda seed: routing.FTPL(TWO, 0, 1, eta=0.1, seed=seed), EXAMPLE_1.losses(100), 100, 4000
    )
    assert regrets.mean() == pytest.approx(1.486997, abs=4 * regrets.std() / math.sqrt(4000))


def test_laplace_ftpl_is_stable_on_a_dag():
    network, eta, draws = graphs.load("grid-dag:2x3"), 0.3, 3000
    losses = np.zeros((2, network.n_edges))
    losses[0, graphs.shortest_path(network, 0, 5).edges] = 1
    runs = [
        paths_of(routing.simulate(routing.FTPL(network, 0, 5, eta=eta, seed=s), losses))
        for s in range(draws)
    ]
    before, after = zip(*runs, strict=True)
    for path in set(before):
        assert before.count(path) <= math.exp(3 * eta) * after.count(path)


@pytest.mark.parametrize(
    "cls", [routing.FTL, routing.FTPL, routing.Hedge, routing.Tracker, routing.Static]
)
def test_every_policy_has_the_same_regret_on_fair_coins(cls):
    all_sequences = [np.reshape(bits, (4, 2)) for bits in itertools.product([0.0, 1.0], repeat=8)]
    mean = np.mean(
        [routing.simulate(cls(TWO, 0, 1, seed=3), losses).regret for losses in all_sequences]
    )
    assert mean == pytest.approx(4 * math.comb(8, 4) / (2 * 4**4)) == 0.546875


@pytest.mark.parametrize("name", ["grid-dag:4x4", "grid:3x3", "parallel:5"])
@pytest.mark.parametrize(
    ("cls", "options"),
    [
        (routing.FTPL, {}),
        (routing.FTPL, {"horizon": 3000}),
        (routing.FTPL, {"horizon": 3000, "noise": "exponential"}),
        (routing.FTPL, {"horizon": 3000, "noise": "uniform"}),
        (routing.Hedge, {}),
        (routing.Hedge, {"horizon": 3000}),
        (routing.WeightPushing, {"horizon": 3000}),
        (routing.FlowOGD, {"horizon": 3000}),
    ],
)
def test_mean_regret_is_under_the_bound(name, cls, options):
    network = graphs.load(name)
    ends = graphs.far_pair(network)
    for losses in (Trap(network, *ends), Coins(network)):
        results = [
            routing.simulate(cls(network, *ends, seed=s, **options), losses.copy_with_seed(s), 3000)
            for s in range(20)
        ]
        assert np.mean([r.regret for r in results]) < np.mean([r.bound for r in results])


def test_bounds_match_the_textbook():
    network = graphs.load("grid-dag:4x4")
    spread = 1 + math.log(24)
    ftpl = routing.FTPL(network, 0, 15, horizon=500, loss_bound=2)
    assert ftpl.eta == pytest.approx(math.sqrt(spread / (6 * 500)))
    assert ftpl.regret_bound == pytest.approx(2 * 3 * 6 * math.sqrt(6 * 500 * spread))
    assert routing.Hedge(network, 0, 15, horizon=500).regret_bound == pytest.approx(
        2 * 6 * math.sqrt(500 * math.log(20))
    )
    component = routing.ComponentHedge(network, 0, 15, horizon=500, seed=0)
    assert component.regret_bound == pytest.approx(6 * math.sqrt(2 * 500 * (1 + math.log(4))))
    assert routing.simulate(component, Trap(network, 0, 15), 500).regret < component.regret_bound


def test_noise_on_cycles_is_non_negative_with_the_stated_mean():
    network = graphs.load("grid:40x40")
    policy = routing.FTPL(network, 0, 1599, eta=1.0, seed=0)
    edges = policy.problem.n_edges
    assert policy.weights.min() >= 0
    assert policy.weights.mean() == pytest.approx(
        (2 * edges * math.log(edges) + 1) / (2 * edges - 1), abs=0.07
    )


@pytest.mark.parametrize(
    ("cls", "rounds", "limit"),
    [(routing.FTPL, 10_000, 400), (routing.Tracker, 10_000, 500), (routing.Tracker, 100_000, 1600)],
)
def test_self_tuning_withstands_adversarial_losses(cls, rounds, limit):
    assert (
        compute_regrets(lambda seed: cls(TWO, 0, 1, seed=seed), EXAMPLE_1, rounds, 20).mean()
        < limit
    )
    assert (
        compute_regrets(lambda seed: cls(FIVE, 0, 1, seed=seed), Reactive(FIVE), rounds, 20).mean()
        < limit
    )


def test_adaptive_adversary_requires_resampled_noise():
    assert routing.simulate(routing.FTL(FIVE, 0, 1), Reactive(FIVE), 10_000).regret > 3500
    fixed_noise, resampled_noise = (
        routing.simulate(
            routing.FTPL(FIVE, 0, 1, horizon=50_000, loss_bound=2, resample=resample, seed=0),
            Reactive(FIVE),
            50_000,
        )
        for resample in (False, True)
    )
    assert fixed_noise.bound is None
    assert resampled_noise.regret < resampled_noise.bound < fixed_noise.regret


@pytest.mark.parametrize("cls", [routing.FTPL, routing.Tracker, routing.Hedge, routing.Thompson])
def test_self_tuning_is_scale_invariant(cls):
    network = graphs.load("grid:3x3")
    losses = Trap(network, 0, 8).losses(300) + Noise(network).losses(300) / 64
    runs = [
        paths_of(routing.simulate(cls(network, 0, 8, seed=1), losses * scale))
        for scale in (1, 2.0**-30, 2.0**30)
    ]
    assert runs[0] == runs[1] == runs[2]


@needs_data
def test_self_tuned_ftpl_is_ftl_on_seattle():
    trace = graphs.load_trace(DATA / "seattle/rtt.npz")
    for ends in [(3, 40), (0, 1), (17, 62), (90, 5)]:
        ftpl, ftl = routing.simulate_together(
            [cls(trace.network, *ends) for cls in (routing.FTPL, routing.FTL)], trace
        )
        assert paths_of(ftpl) == paths_of(ftl)


def test_no_bound_is_claimed_where_none_holds():
    policy = routing.FTPL(TWO, 0, 1, horizon=10)
    policy.choose(down=[0])
    policy.update([0, 1])
    assert policy.regret_bound is None
    assert routing.simulate(routing.Hedge(TWO, 0, 1, k_shortest=1), [[1, 0]] * 9).bound is None
    assert routing.simulate(routing.FTPL(TWO, 0, 1), [[1, -0.0]] * 9).bound is not None
    with pytest.raises(ValueError, match="noise's scale"):
        routing.FTPL(TWO, 0, 1, eta=1e-310)
