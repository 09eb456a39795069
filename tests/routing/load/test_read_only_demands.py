"""Every consumer of a series accepts its read-only arrays, which kernels refuse as arguments."""

import numpy as np
import pytest

import graphs
import routing

NETWORK = graphs.Network.from_edges("ABA", "BCC", directed=False, delay=1, capacity=10)
# The capacities are declared, so the series is not rescaled into a new array. Round 1 overloads.
SERIES = graphs.Demands([0, 1], [2, 2], [[4, 1], [15, 2], [3, 3]])


def test_simulation_ignores_later_changes_to_the_callers_arrays():
    origins = np.array([0])
    network = NETWORK.replace(demands=graphs.Demands(origins, [2], [4]))
    expected = routing.simulate_load(network, "static", 2).loads
    origins[0] = 10**9
    assert routing.simulate_load(network, "static", 2).loads.tolist() == expected.tolist()


@pytest.mark.parametrize(
    "policy", ["static", "balancer", "tracker", "thompson", "equilibrium", "optimum", "min-max"]
)
def test_simulate_load_accepts_a_read_only_series(policy):
    assert routing.simulate_load(NETWORK, policy, demands=SERIES).rounds == 3


def test_rank_failures_accepts_a_read_only_series():
    assert len(routing.rank_failures(NETWORK, demands=SERIES).links) == 3


def test_pair_experiment_accepts_a_read_only_series():
    experiment = routing.Experiment(NETWORK, "A", "C", demands=SERIES, policies="static", seeds=1)
    assert experiment.run().rows[0]["mean_loss"] > 0
