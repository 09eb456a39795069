"""The convex learners against noregret and numpy, and the LP against the projection."""

import highspy
import numpy as np
import pytest
from noregret.regret_minimizers import MultiplicativeWeightsUpdate, OnlineGradientDescent
from scipy.sparse import csr_array

from routing import oco
from routing.oco.conic import Program

ETA = 0.05


def run_numpy_hedge(losses):
    totals = np.zeros(losses.shape[1])
    paid = 0.0
    for loss in losses:
        weights = np.exp(ETA * (totals.min() - totals))
        paid += weights @ loss / weights.sum()
        totals += loss
    return paid


def run_numpy_descent(losses):
    ranks = np.arange(1, losses.shape[1] + 1)
    point = np.full(len(ranks), 1 / len(ranks))
    paid = 0.0
    for loss in losses:
        paid += point @ loss
        point = point - ETA * loss
        point = np.maximum(point - ((np.sort(point)[::-1].cumsum() - 1) / ranks).max(), 0)
    return paid


def run_noregret(cls, losses):
    learner = cls(losses.shape[1], ETA)
    paid = 0.0
    for loss in losses:
        paid += learner.next_strategy() @ loss
        learner.observe_utility(-loss)
    return paid


@pytest.mark.parametrize("name", ["noregret", "numpy", "`oco.run`"])
@pytest.mark.parametrize(("experts", "rounds"), [(10, 10_000), (100_000, 200)])
@pytest.mark.parametrize("learner", ["Hedge", "OGD"])
def test_runner_time_against_numpy_and_noregret(timed, learner, experts, rounds, name):
    losses = np.random.default_rng(0).random((rounds, experts))
    hedge = learner == "Hedge"
    actions = {
        "noregret": lambda: run_noregret(
            MultiplicativeWeightsUpdate if hedge else OnlineGradientDescent, losses
        ),
        "numpy": lambda: (run_numpy_hedge if hedge else run_numpy_descent)(losses),
        "`oco.run`": lambda: oco.run(
            oco.Hedge(experts, eta=ETA) if hedge else oco.OGD(oco.Simplex(experts), eta=ETA), losses
        ).loss.sum(),
    }
    cell = "oco", f"{learner}, {experts:,} experts", name
    paid = timed(*cell, actions[name], per=rounds, rival=name != "`oco.run`")
    assert paid == pytest.approx(actions["numpy"]())


@pytest.mark.parametrize(
    "method",
    [
        "LP, `linprog`",
        "projection, `nnls`",
        "LP, Clarabel",
        "projection, Clarabel",
        "LP, warm HiGHS",
        "projection, warm HiGHS",
    ],
)
@pytest.mark.parametrize(("dimension", "faces"), [(10, 60), (100, 600)])
def test_linear_program_time_against_projection(timed, dimension, faces, method):
    random = np.random.default_rng(0)
    polytope = oco.Polytope(random.normal(size=(faces, dimension)), np.ones(faces))
    losses = random.random((1020, dimension)) - random.random(dimension)
    totals = losses.cumsum(axis=0)[1000:] / 30
    projecting = method.startswith("projection")
    highs = highspy.Highs()
    column_indices = np.arange(dimension, dtype=np.int32)
    rows = csr_array(polytope.A)
    highs.setOptionValue("output_flag", False)
    highs.addVars(dimension, polytope.low - 1, polytope.high + 1)
    highs.addRows(
        faces, np.full(faces, -np.inf), polytope.b, rows.nnz, rows.indptr, rows.indices, rows.data
    )
    if projecting:
        highs.passHessian(
            dimension, dimension, 1, np.arange(dimension + 1), column_indices, np.ones(dimension)
        )

    def answer(total):
        if "Clarabel" in method:
            program = Program(polytope.region)
            program.linear = total
            program.curvature = projecting / 2
            return program.find_minimiser(polytope.middle)
        if "HiGHS" in method:
            highs.changeColsCost(dimension, column_indices, total)
            highs.run()
            return np.array(highs.getSolution().col_value)
        return polytope.project(-total) if projecting else polytope.minimise(total)

    cell = "polytope", f"{dimension} dimensions, {faces} faces", method
    points = timed(*cell, lambda: list(map(answer, totals)), per=len(totals), repeats=2)
    assert points[-1] == pytest.approx(
        polytope.project(-totals[-1]) if projecting else polytope.minimise(totals[-1]), abs=1e-4
    )
