import numpy as np
import pytest

import graphs
import routing
from graphs.flows import Laplacian


@pytest.mark.parametrize("seed", range(20))
def test_solutions_match_a_dense_solver(seed):
    random = np.random.default_rng(seed)
    tails = random.integers(30, size=70)
    heads = (tails + random.integers(1, 30, size=70)) % 30
    weights, right_hand_side = random.random(70) * (random.random(70) < 0.7), random.normal(size=30)
    incidence, solution = np.eye(30)[tails] - np.eye(30)[heads], np.empty(30)
    Laplacian(30, tails, heads).solve_system(weights, 0.01, right_hand_side, solution)
    matrix = incidence.T * weights @ incidence + 0.01 * np.eye(30)
    assert solution == pytest.approx(np.linalg.solve(matrix, right_hand_side))


def test_flow_is_solved_with_high_degree_nodes_and_refused_on_a_huge_grid():
    middles = list(range(3000))
    network = graphs.Network.from_edges(["s"] * 3000 + middles, middles + ["t"] * 3000)
    assert routing.FlowOGD(network, "s", "t").flow() == pytest.approx(1 / 3000, rel=1e-3)
    with pytest.raises(graphs.TooLarge, match="use FTPL"):
        routing.FlowOGD(graphs.load("grid:200x200"), 0, 39_999)
