"""Hedge, weight pushing, the linear programs, and what a round of each policy costs."""

import numpy as np
import pytest
from scipy.sparse import csr_array

import graphs
import routing
from routing.registry import POLICIES, get_policy_class


def make_grid_case(size, rounds):
    network = graphs.load(f"grid-dag:{size}x{size}")
    return network, np.random.default_rng(0).uniform(0.2, 0.8, (rounds, network.n_edges))


@pytest.fixture
def simulated(timed):
    def measure(cell, cls, network, losses, per=1, rival=False, **options):
        def setup():
            return cls(network, *graphs.far_pair(network), seed=0, **options), losses

        result = timed(*cell, routing.simulate, setup, per * len(losses), rival=rival)
        assert result.rounds == len(losses)

    return measure


@pytest.mark.parametrize(("size", "paths"), [(10, "48,620"), (12, "705,432")])
@pytest.mark.parametrize("name", ["numpy Hedge", "`Hedge`", "`FTPL`"])
def test_hedge_round_time_against_ftpl(timed, simulated, name, size, paths):
    network, losses = make_grid_case(size, 20_000 if name == "`FTPL`" else 100)
    cell = "hedge", f"`{network.name}`, {paths} paths", name
    if name != "numpy Hedge":
        simulated(cell, getattr(routing, name.strip("`")), network, losses, horizon=len(losses))
        return
    hedge_policy = routing.Hedge(network, *graphs.far_pair(network), horizon=len(losses))
    edges = hedge_policy.paths.edges.astype(np.int32)
    first = hedge_policy.paths.first.astype(np.int32)
    matrix = csr_array((np.ones(len(edges)), edges, first))
    random = np.random.default_rng(0)

    def hedge():
        totals = np.zeros(len(hedge_policy.paths))
        for loss in losses:
            cumulative_weights = np.exp(
                hedge_policy.learner.rate * (totals.min() - totals)
            ).cumsum()
            cumulative_weights.searchsorted(cumulative_weights[-1] * random.random())
            totals += matrix @ loss
        return np.diff(cumulative_weights, prepend=0) / cumulative_weights[-1]

    rival_probabilities = timed(*cell, hedge, per=len(losses), rival=True)
    routing.simulate(hedge_policy, losses[:-1])
    assert hedge_policy.probabilities() == pytest.approx(rival_probabilities, abs=1e-12)


@pytest.mark.parametrize("name", ["sndlib/geant", "grid-dag:12x12", "gabriel/500/0"])
@pytest.mark.parametrize("policy", ["lp", "lp-warm"])
def test_linear_program_round_time(simulated, name, policy):
    network = graphs.load(name)
    cold_start = policy == "lp"
    losses = routing.adversaries.Noise(network).losses(100 if cold_start else 1000)
    options = {"horizon": 1000, "loss_bound": 2 * network.delay.max(), **POLICIES[policy].options}
    cell = "lp", f"`{name}`", f"`{policy}`"
    simulated(cell, routing.PolytopeFTPL, network, losses, rival=cold_start, **options)


@pytest.mark.parametrize("size", [12, 100, 500])
@pytest.mark.parametrize("tuning", ["auto", "theory"])
def test_weight_pushing_round_time(simulated, size, tuning):
    network, losses = make_grid_case(size, 5_000_000 // size**2)
    options = {"horizon": len(losses)} if tuning == "theory" else {}
    cell = "pushing", f"`{network.name}`, {network.n_edges:,} edges", tuning
    simulated(cell, routing.WeightPushing, network, losses, per=network.n_edges, **options)


@pytest.mark.parametrize("name", ["sndlib/germany50", "caida/2024-08/7018", "backbone/world"])
@pytest.mark.parametrize(
    "policy", [name for name in POLICIES if name not in ("hedge", "exp3", "lp")]
)
def test_round_time_of_each_policy(simulated, name, policy):
    network = graphs.load(name)
    losses = routing.adversaries.Drift(network).losses(2_000_000 // network.n_edges)
    cell = "policies", f"`{policy}`", f"`{name}`, {network.n_edges:,} edges"
    simulated(cell, get_policy_class(policy), network, losses, **POLICIES[policy].options)
