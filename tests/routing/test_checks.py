import numpy as np
import pytest

import graphs
import routing
from routing.registry import list_policy_classes as registered
from tests.helpers import policy_classes


@pytest.mark.parametrize("cls", policy_classes())
def test_every_policy_satisfies_the_contract_and_has_a_name(cls):
    routing.check_policy(cls)
    assert cls in registered().values()


class Sound:
    """Follow the Leader, written from scratch."""

    def __init__(self, network, source, target):
        self.network, self.source, self.target = network, source, target
        self.sums, self.samples = np.zeros((2, network.n_edges))
        self.dead = []

    def weights(self):
        return np.where(self.samples > 0, self.sums / np.maximum(self.samples, 1), 1.0)

    def choose(self, down=None):
        weights = self.weights()
        weights[self.dead if down is None else down] = np.inf
        return graphs.shortest_path(self.network, self.source, self.target, weights)

    def update(self, losses):
        if len(losses) != len(self.sums) or (losses < 0).any():
            raise ValueError("bad losses")
        self.sums += np.where(np.isfinite(losses), losses, 0)
        self.samples += np.isfinite(losses)
        self.dead = np.flatnonzero(np.isinf(losses))


class ReturnsNames(Sound):
    def choose(self, down=None):
        return super().choose(down).nodes


class Unseeded(Sound):
    def weights(self):
        return np.random.default_rng().random(len(self.sums))


class Redraws(Sound):
    def __init__(self, *ends):
        super().__init__(*ends)
        self.random = np.random.default_rng(0)

    def weights(self):
        return self.random.random(len(self.sums))


class IgnoresDown(Sound):
    def choose(self, down=None):
        return super().choose()


class ForgetsFailures(Sound):
    def choose(self, down=None):
        return super().choose(down or [])


class CountsGapsAsZero(Sound):
    def weights(self):
        return self.sums.copy()


class LearnsBeforeChecking(Sound):
    def update(self, losses):
        self.sums[: len(losses) - 1] += np.nan_to_num(losses[:-1], posinf=0)
        super().update(losses)


class Scribbles(Sound):
    def update(self, losses):
        super().update(losses)
        losses[:] = 0


def test_valid_policy_class_passes_the_check_and_simulates():
    routing.check_policy(Sound)
    network, losses = graphs.load("grid:3x3"), np.random.default_rng(0).random((50, 24))
    custom, built_in = (
        routing.simulate(cls(network, 0, 8), losses) for cls in (Sound, routing.FTL)
    )
    assert custom.loss[1:].tolist() == built_in.loss[1:].tolist()


@pytest.mark.parametrize(
    ("cls", "fault"),
    [
        (ReturnsNames, "return a graphs.Path"),
        (Unseeded, "same seed"),
        (Redraws, "second choose"),
        (IgnoresDown, "edge that is down"),
        (ForgetsFailures, "last reported as inf"),
        (CountsGapsAsZero, "counted as 0"),
        (LearnsBeforeChecking, "rejected update changed"),
        (Scribbles, "caller's array"),
    ],
)
def test_invalid_policy_class_raises_contract_error(cls, fault):
    with pytest.raises(routing.ContractError, match=fault):
        routing.check_policy(cls)


def test_simulate_refuses_a_path_over_a_down_link():
    with pytest.raises(ValueError, match=r"round 0: IgnoresDown.choose used the link 0 -> 1 \[0\]"):
        routing.simulate(IgnoresDown(graphs.load("parallel:2"), 0, 1), [[np.inf, 1]], detect=0)
