"""`Tracker`'s defaults, and the `EWMA` and `Static` baselines that it is compared with."""

import copy

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import graphs
import routing
from graphs.validation import validate_float
from tests.helpers import step
from tests.routing.policies.overlay import Mesh

TWO_LINKS = graphs.Network.from_edges("ss", "tt", delay=[20, 30])


@pytest.mark.parametrize("seed", range(5))
def test_tracker_ignores_spikes_and_leaves_a_link_that_slows(seed):
    mesh = Mesh(seed, spike_rate=0.01)
    tracker = routing.Tracker(mesh.network, 0, 5, seed=seed)
    result = routing.simulate(tracker, np.array([mesh.sample() for _ in range(400)]))
    assert result.switches <= 3
    edge = tracker.choose().edges[0]
    mesh.delays[edge] += 200
    for _ in range(5):
        tracker.update(mesh.sample())
    assert edge not in tracker.choose().edges


def test_assigned_switch_cost_takes_effect_and_is_saved(tmp_path):
    tracker = routing.Tracker(TWO_LINKS, "s", "t", seed=0)
    tracker.switch_cost = 1e9
    for losses in [[20, 30]] * 10 + [[90, 30]] * 10:
        tracker.update(losses)
    assert tracker.choose().edges.tolist() == [0]
    tracker.save(tmp_path / "tracker")
    assert routing.load_policy(tmp_path / "tracker").switch_cost == 1e9


@pytest.mark.parametrize("seed", range(40))
def test_tracker_finds_the_best_path_of_a_bernoulli_grid_from_route_feedback(seed):
    network = graphs.load("grid-dag:5x5")
    ends = network.nodes[0], network.nodes[-1]
    random = np.random.default_rng(seed)
    best = routing.Static(network, *ends, metric=random.random(network.n_edges)).choose()
    means = np.full(network.n_edges, 0.6)
    means[best.edges] = 0.4
    losses = 1.0 * (random.random((20_000, network.n_edges)) < means)
    result = routing.simulate(routing.Tracker(network, *ends, seed=seed), losses, feedback="route")
    assert np.mean([result.path(round_) == best for round_ in range(19_500, 20_000)]) > 0.8


@pytest.mark.parametrize(("hysteresis", "min_gain"), [(0, 0), (0.1, 0), (0.02, 4)])
def test_ewma_matches_pandas_and_networkx(hysteresis, min_gain):
    mesh = Mesh(3, spike_rate=0.05, jitter=0.2)
    network = mesh.network
    losses = np.array([mesh.sample() for _ in range(200)])
    averages = pd.DataFrame(losses).ewm(alpha=0.3, adjust=False).mean().to_numpy()
    policy = routing.EWMA(network, 0, 5, 0.3, hysteresis, min_gain)
    expected = policy.choose()
    for row, weights in zip(losses, averages, strict=True):
        policy.update(row)
        graph = nx.DiGraph()
        graph.add_weighted_edges_from(zip(network.tails, network.heads, weights, strict=True))
        best = graphs.Path.through(network, nx.dijkstra_path(graph, 0, 5))
        gain = expected.cost(weights) - best.cost(weights)
        if gain >= max(hysteresis * best.cost(weights), min_gain):
            expected = best
        assert policy.choose() == expected


@pytest.mark.parametrize("keys", [("fibre", "satellite"), ("wire", "satellite")])
def test_static_takes_the_parallel_link_that_was_first_measured_as_quicker(keys, tmp_path):
    rows = [
        f"{second},s,t,{key},{delay}"
        for second in range(5)
        for key, delay in zip(keys, (10, 600), strict=True)
    ]
    (tmp_path / "trace.csv").write_text("\n".join(["time,source,target,key,rtt_ms", *rows]))
    trace = graphs.load_trace(tmp_path / "trace.csv")
    for name, mean_loss in (("Static", 10), ("Tracker", 10)):
        policy = getattr(routing, name)(trace.network, "s", "t", seed=0)
        assert routing.simulate(policy, trace.values).mean_loss == mean_loss


@pytest.mark.parametrize("seed", range(8))
def test_copied_tracker_continues_exactly_when_feedback_alternates(seed):
    random = np.random.default_rng(seed)
    tracker = routing.Tracker(graphs.load("parallel:5"), 0, 1, seed=0)
    clone = copy.deepcopy(tracker)
    for round_ in range(200):
        route = tracker.choose()
        assert clone.choose() == route
        losses = random.uniform(20, 30, 5)
        if round_ // 10 % 2:
            losses[np.arange(5) != route.edges[0]] = np.nan
        tracker.update(losses)
        clone.update(losses)
        clone = copy.deepcopy(clone)


def test_shared_forecast_gives_the_same_routes_on_sparse_losses():
    network = graphs.load("parallel:8")
    losses = routing.adversaries.Drift(network, seed=2).losses(400)
    losses[np.random.default_rng(2).random(losses.shape) < 0.7] = np.nan
    standalone, sharing = (routing.Tracker(network, 0, 1, seed=0) for _ in range(2))
    sharing._share_estimate(losses, lambda _, compute: compute())
    assert step(sharing, losses) == step(standalone, losses)


@pytest.mark.parametrize("value", [10**400, -(10**400)], ids=["positive", "negative"])
def test_integer_too_large_for_a_float_is_refused(value):
    with pytest.raises(ValueError, match="must be a positive number"):
        validate_float("rate", value)
