"""1,000 experts, one of whom is right a little more often than the rest."""

import numpy as np

from routing import oco

EXPERTS, ROUNDS = 1000, 10_000


def compare(seed=0):
    chances = np.r_[0.4, np.full(EXPERTS - 1, 0.5)]
    losses = (np.random.default_rng(seed).random((ROUNDS, EXPERTS)) < chances).astype(float)
    simplex = oco.Simplex(EXPERTS)
    learners = {
        "Hedge (entropy)": oco.Hedge(EXPERTS, horizon=ROUNDS),
        "Euclidean": oco.EuclideanExperts(EXPERTS, horizon=ROUNDS),
        "FTPL, Laplace": oco.FTPL(simplex, horizon=ROUNDS, seed=seed),
        "FTPL, geometric": oco.FTPL(simplex, noise="geometric", horizon=ROUNDS, seed=seed),
    }
    return {name: oco.run(learner, losses) for name, learner in learners.items()}


if __name__ == "__main__":
    for name, run in compare().items():
        print(f"{name:16} regret {run.regret:6.0f}, bound {run.bound:6.0f}")
