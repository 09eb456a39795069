"""Policies and losses that several threads share."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import graphs
import routing
from routing.adversaries import Coins, Custom
from tests.helpers import policy_classes

NETWORK = graphs.load("grid:4x4")
LOSSES = Coins(NETWORK).losses(50)


@pytest.mark.parametrize("cls", policy_classes())
def test_concurrent_policy_calls_are_serialised(cls, tmp_path):
    policy = cls(NETWORK, 0, 15, seed=0)
    routing.simulate(policy, LOSSES)
    until = time.monotonic() + 0.25

    def stepping(seed):
        random, rounds = np.random.default_rng(seed), 0
        while time.monotonic() < until:
            down = int(random.integers(NETWORK.n_edges))
            path = policy.choose(down=[down])
            assert policy.problem.is_path(path.edges)
            assert down not in path.edges
            policy.update(LOSSES[rounds % 50])
            rounds += 1
        return rounds

    def simulating_and_saving():
        rounds = 0
        while time.monotonic() < until:
            result = routing.simulate(policy, LOSSES)
            assert all(policy.problem.is_path(path.edges) for path in result.routes)
            policy.save(tmp_path / "policy")
            rounds += result.rounds
            assert routing.load_policy(tmp_path / "policy").rounds >= rounds
        return rounds

    with ThreadPoolExecutor(4) as pool:
        jobs = [
            *(pool.submit(stepping, seed) for seed in range(3)),
            pool.submit(simulating_and_saving),
        ]
    assert policy.rounds == 50 + sum(job.result() for job in jobs)


def test_threads_may_share_a_loss_function():
    def losses(round_):
        time.sleep(0)  # lets another thread in
        return LOSSES[round_ % 50] * round_

    def regret(adversary):
        return routing.simulate(routing.FTL(NETWORK, 0, 15), adversary, 3000).regret

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(regret, [Custom(NETWORK, losses)] * 4)) == {regret(losses)}
