"""Each policy plays what its rule says, checked against brute force and closed forms."""

import math

import numpy as np
import pytest

import graphs
import routing
from routing.adversaries import Noise
from tests.helpers import (
    brute_force_paths,
    paths_of,
    policy_classes,
    random_multigraph,
    rough_losses,
    step,
)

TUNINGS = [
    {},
    {"incremental": False},
    {"horizon": 60},
    {"horizon": 60, "resample": True},
    {"horizon": 60, "noise": "exponential"},
    {"horizon": 60, "noise": "uniform"},
]


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
@pytest.mark.parametrize("dag", [False, True])
@pytest.mark.parametrize("tuning", TUNINGS, ids=str)
def test_ftpl_plays_the_optimum_of_its_weights(tuning, dag, scale):
    for seed in range(8):
        network = random_multigraph(seed, dag)
        all_paths = brute_force_paths(network, 0, 5)
        policy = routing.FTPL(network, 0, 5, seed=seed, loss_bound=scale, **tuning)
        for losses in rough_losses(seed, 60, network.n_edges, scale):
            up = [path for path in all_paths if not np.isinf(losses[path]).any()]
            if up:
                path, weights = policy.choose(np.isinf(losses)), policy.weights
                assert path.edges.tolist() in up
                assert path.cost(weights) == pytest.approx(
                    min(weights[p].sum() for p in up), rel=1e-11, abs=0
                )
            else:
                with pytest.raises(graphs.NoPath):
                    policy.choose(np.isinf(losses))
            policy.update(losses)


def test_ftl_imputes_missing_losses_from_estimates():
    network = graphs.Network.from_edges("sss", "ttt", delay=[1, 4, 3])
    policy = routing.FTPL(network, "s", "t")
    for losses in ([2, 8, np.nan], [4, np.inf, np.nan], [np.nan, 2, 1], [1, np.nan, np.nan]):
        policy.update(losses)
    assert policy.weights.tolist() == [2 + 4 + 3 + 1, 8 + 8 + 2 + 5, 6 + 6 + 1 + 1]


@pytest.mark.parametrize("discount", [0, 0.5, 0.9, 1])
def test_discounted_leader_follows_its_recurrence(discount):
    network = random_multigraph(4)
    all_paths, weights = brute_force_paths(network, 0, 5), np.zeros(network.n_edges)
    losses = rough_losses(0, 80, network.n_edges, gaps=False)
    for path, row in zip(
        step(routing.DiscountedLeader(network, 0, 5, discount=discount), losses),
        losses,
        strict=True,
    ):
        assert path.cost(weights) == pytest.approx(min(weights[p].sum() for p in all_paths))
        weights = discount * weights + row


@pytest.mark.parametrize("solver", ["linprog", "highs"])
@pytest.mark.parametrize("scale", [1e-9, 1e9])
@pytest.mark.parametrize("tuning", [{}, {"horizon": 30}], ids=str)
def test_polytope_ftpl_chooses_the_same_paths_as_ftpl(solver, scale, tuning):
    for seed in range(6):
        network = random_multigraph(seed, dag=seed % 2)
        losses, options = (
            rough_losses(seed, 30, network.n_edges, scale),
            {"seed": seed, "loss_bound": scale, **tuning},
        )
        expected = step(routing.FTPL(network, 0, 5, **options), losses)
        assert (
            step(routing.PolytopeFTPL(network, 0, 5, solver=solver, **options), losses) == expected
        )


@pytest.mark.parametrize("tuning", [{}, {"horizon": 40}, {"eta": 30.0}, {"max_hops": 3}], ids=str)
def test_weight_pushing_has_the_hedge_distribution_on_dags(tuning):
    for seed in range(6):
        network = random_multigraph(seed, dag=True)
        if graphs.count_paths(graphs.Problem(network, 0, 5), max_hops=3) < 2:
            continue
        hedge, pushing = (
            cls(network, 0, 5, seed=0, **tuning) for cls in (routing.Hedge, routing.WeightPushing)
        )
        for losses in np.random.default_rng(seed).random((40, network.n_edges)):
            assert pushing.probabilities() == pytest.approx(hedge.probabilities(), abs=1e-9)
            hedge.update(losses)
            pushing.update(losses)


def test_self_tuned_hedge_is_adahedge():
    network = graphs.load("grid-dag:3x3")
    policy = routing.Hedge(network, 0, 8, seed=0)
    incidence = np.array([np.isin(np.arange(12), path.edges) for path in policy.paths])
    totals, gaps = np.zeros(6), 0.0
    for losses in np.random.default_rng(0).random((50, 12)):
        rate = math.log(6) / gaps if gaps else math.inf
        weights = np.exp(-rate * (totals - totals.min())) if gaps else np.ones(6)
        weights /= weights.sum()
        assert policy.probabilities() == pytest.approx(weights)
        loss = incidence @ losses
        gaps += weights @ loss - (
            -math.log(weights @ np.exp(-rate * loss)) / rate if gaps else loss.min()
        )
        totals += loss
        policy.update(losses)


@pytest.mark.parametrize("cls", [routing.Hedge, routing.WeightPushing])
def test_sampled_paths_follow_the_reported_probabilities(cls):
    network, history = graphs.load("grid-dag:3x3"), np.random.default_rng(0).random(12)
    order, counts = list(graphs.simple_paths(graphs.Problem(network, 0, 8))), np.zeros(6)
    policy = cls(network, 0, 8, eta=5.0, seed=0)
    policy.update(history)
    for path in paths_of(routing.simulate(policy, np.zeros((20_000, 12)))):
        counts[order.index(path)] += 1
    assert counts / 20_000 == pytest.approx(policy.probabilities(), abs=0.012)


def test_weight_pushing_handles_very_large_path_counts():
    network = graphs.load("parallel:2x2000")
    policy = routing.WeightPushing(network, 0, 2000, seed=0)
    assert policy.log_paths == pytest.approx(2000 * math.log(2))
    assert 900 < (policy.choose().edges % 2).sum() < 1100


def test_hedge_too_large_error_lists_the_alternatives():
    network = graphs.load("grid:9x9")
    with pytest.raises(graphs.TooLarge, match=r"max_hops.*k shortest.*WeightPushing"):
        routing.Hedge(network, 0, 80)
    assert len(routing.Hedge(network, 0, 80, max_hops=16).paths) == math.comb(16, 8)
    assert len(routing.Hedge(network, 0, 80, k_shortest=7).paths) == 7


@pytest.mark.filterwarnings("ignore:only the route")
@pytest.mark.parametrize("cls", policy_classes())
def test_stepping_matches_simulate(cls, monkeypatch):
    for seed, entries in enumerate([1, 100, 10_000]):
        monkeypatch.setattr("routing.adversaries.adversary.BLOCK_ENTRIES", entries)
        network = random_multigraph(seed, dag=seed == 1)
        losses = rough_losses(seed, 80, network.n_edges)
        stepped = step(cls(network, 0, 5, seed=seed), losses)
        assert (
            paths_of(routing.simulate(cls(network, 0, 5, seed=seed), losses, detect=0)) == stepped
        )
        all_paths = brute_force_paths(network, 0, 5)
        for path, row in zip(stepped, losses, strict=True):
            up = [p for p in all_paths if not np.isinf(row[p]).any()]
            assert path.edges.tolist() in up if up else path is None


def test_static_routing_reroutes_and_returns():
    network = graphs.Network.from_edges("ssa", "tat", delay=[9, 1, 1], ospf_weight=[1, 5, 5])
    policy = routing.Static(network, "s", "t")
    assert [len(policy.choose(down)) for down in ([], [("s", "t")], [])] == [1, 2, 1]
    assert len(routing.Static(network, "s", "t", metric="delay").choose()) == 2


def test_ecmp_splits_evenly_at_each_hop():
    network = graphs.Network.from_edges("ssaab", "tatbt", delay=[0.3, 0.1, 0.2, 0.1, 0.1])
    result = routing.simulate(routing.ECMP(network, "s", "t", seed=0), Noise(network), 8000)
    shares = result.routes_frame().set_index("path")["rounds"] / 8000
    assert shares.to_dict() == pytest.approx(
        {"s -> t": 0.5, "s -> a -> t": 0.25, "s -> a -> b -> t": 0.25}, abs=0.02
    )


@pytest.mark.parametrize(
    "cls", [routing.FTL, routing.FTPL, routing.Tracker, routing.DiscountedLeader]
)
def test_policy_without_observations_starts_on_the_static_path(cls):
    network = graphs.load("grid:5x5")
    static = routing.Static(network, 0, 24)
    down = static.choose().edges[:1]
    assert cls(network, 0, 24).choose() == static.choose()
    assert cls(network, 0, 24).choose(down) == static.choose(down)


@pytest.mark.parametrize("cls", [routing.FlowOGD, routing.ComponentHedge])
def test_flow_policies_sample_their_own_loop_free_flow(cls):
    network = graphs.load("grid:4x4")
    policy = cls(network, 0, 15, eta=0.3, seed=0)
    policy.update(np.random.default_rng(0).random(network.n_edges))
    flow, used = policy.flow(), np.zeros(network.n_edges)
    balance = np.bincount(network.tails, flow) - np.bincount(network.heads, flow)
    assert balance == pytest.approx([1, *[0] * 14, -1], abs=1e-7)
    assert sum(
        share for link, share in policy.split_ratios().items() if link[0] == 0
    ) == pytest.approx(1)
    for path in paths_of(routing.simulate(policy, np.zeros((5000, network.n_edges)))):
        used[path.edges] += 1 / 5000
    assert used == pytest.approx(flow, abs=0.03)


def test_ftpl_prunes_its_search_once_the_totals_stabilise():
    network = graphs.load("grid:30x30")
    policy = routing.FTPL(network, 0, 899, seed=0)
    routing.simulate(policy, Noise(network), 3000)
    pruned_search = policy.learner.search.pruned_search
    assert pruned_search.is_pruned
    assert pruned_search.pruned.size < network.n_nodes / 2


def test_thompson_exploration_grows_with_sample_variance():
    def tries(spread):
        """Of a link whose mean is the worse, after 50 samples of each."""
        count = 0
        for seed in range(60):
            policy = routing.Thompson(graphs.load("parallel:2"), 0, 1, seed=seed)
            for turn in range(100):
                policy.choose(down=[turn % 2])
                policy.update([10, 11 + spread * (-1) ** (turn // 2)])
            count += policy.choose(down=[]).edges[0]
        return count

    assert tries(0) <= 1
    assert tries(10) >= 8
