"""FTPL and Tracker against shortest-path libraries in a loop."""

import math

import numpy as np
import pytest

import graphs
import routing
from bench.cases import ROUNDS, benign, stepped
from bench.rivals import RIVALS
from graphs.jit import Floats, Matrix, kernel
from graphs.jit.vectors import add_array


@pytest.fixture(scope="module", params=ROUNDS)
def case(request):
    return benign(request.param)


@kernel
def accumulate_losses(totals: Floats, losses: Matrix) -> None:
    for row in range(len(losses)):
        add_array(totals, losses[row])


@pytest.mark.parametrize("name", RIVALS)
def test_rival_round_time(timed, case, name):
    solve = RIVALS[name](case.network, *case.indices)
    middle = len(case.losses) // 2
    before = case.losses[:middle].sum(axis=0)
    later = case.losses[middle:][: case.rival_rounds]

    def follow_the_leader(weights):
        for row in later:
            weights += row
            stops = solve(weights)
        return weights, stops

    cell, start = ("rivals", case.label, name), lambda: (before.copy(),)
    weights, stops = timed(*cell, follow_the_leader, start, len(later), rival=True)
    rival_path = graphs.Path.through(case.network, [case.network.nodes[stop] for stop in stops])
    policy = routing.FTL(case.network, *case.ends)
    stepped(policy, [before, *later])
    assert rival_path.cost(weights) == pytest.approx(policy.choose().cost(weights), rel=1e-12)


def test_loss_accumulation_round_time(timed, case):
    totals, cell = np.zeros(case.network.n_edges), ("ftpl", case.label, "the update alone")
    timed(*cell, accumulate_losses, lambda: (totals, case.losses), len(case.losses))
    assert totals.min() > 0


@pytest.mark.parametrize("how", ["simulate", "stepping"])
@pytest.mark.parametrize("tuning", ["auto", "theory"])
def test_ftpl_round_time(timed, case, tuning, how):
    options = {"horizon": len(case.losses)} if tuning == "theory" else {}
    policies = []

    def setup():
        policies[:] = [routing.FTPL(case.network, *case.ends, seed=0, **options)]
        return policies[0], case.losses

    action = routing.simulate if how == "simulate" else stepped
    timed("ftpl", case.label, f"{how}, {tuning}", action, setup, len(case.losses))
    assert policies[0].rounds == len(case.losses)


def test_tracker_round_time(timed, case):
    losses = case.losses[: 30 * case.rival_rounds]
    policies = []

    def setup():
        policies[:] = [routing.Tracker(case.network, *case.ends, seed=0)]
        return policies[0], losses

    timed("ftpl", case.label, "stepping `Tracker`", stepped, setup, len(losses), repeats=2)
    assert policies[0].rounds == len(losses)


@pytest.fixture(params=["fresh noise", "hostile"])
def noisy(request, case):
    """Noise that swamps the losses leaves nothing of the last search worth keeping.

    With fresh noise a round is one search. On the trap, self-tuned FTPL needs two.
    """
    rounds = max(case.rival_rounds, 40)
    adversarial = request.param == "hostile"
    trap = routing.adversaries.Trap(case.network, *case.ends)
    losses = trap.losses(rounds) if adversarial else case.losses[:rounds]
    return f"{case.label}; {request.param}", adversarial, losses


def test_ftpl_round_time_with_noise(timed, case, noisy):
    (row, adversarial, losses), policies = noisy, []
    options = {} if adversarial else {"horizon": len(case.losses), "resample": True}

    def setup():
        policies[:] = [routing.FTPL(case.network, *case.ends, seed=0, **options)]
        stepped(policies[0], losses[:30] if adversarial else [])  # until the noise is on
        return policies[0], losses

    timed("noise", row, "`simulate`", routing.simulate, setup, len(losses), repeats=2)
    assert policies[0].learner.noise.scale > 0


@pytest.mark.parametrize("name", ["rustworkx", "scipy", "Edsger"])
def test_rival_round_time_with_noise(timed, case, noisy, name):
    (row, adversarial, losses), edges = noisy, case.network.n_edges
    solve = RIVALS[name](case.network, *case.indices)
    random = np.random.default_rng(0)
    totals = np.zeros(edges)

    def perturbed_leader():
        for loss in losses[: case.rival_rounds]:
            share = random.uniform(0.5 / edges, 1, edges)
            noise = math.log(edges) - np.copysign(np.log(1 - abs(2 * share - 1)), 0.5 - share)
            weights = totals + 100 * np.maximum(noise, 0, out=noise)
            stops = solve(weights)
            if adversarial:
                solve(weights + loss)
            np.add(totals, loss, out=totals)
        return stops

    cell = "noise", row, name
    stops = timed(*cell, perturbed_leader, per=case.rival_rounds, repeats=2, rival=True)
    assert stops[-1] == case.indices[1]
