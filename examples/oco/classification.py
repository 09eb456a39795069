"""Online classification with the hinge loss, on the unit ball."""

import numpy as np

from routing import oco

random = np.random.default_rng(0)
inputs = random.normal(size=(2000, 5))
labels = np.sign(inputs @ [2, -1, 0, 1, 0] + random.normal(0, 0.5, 2000))
losses = [oco.Hinge(x, y) for x, y in zip(inputs, labels, strict=True)]

for name, learner in {"OGD": oco.OGD(oco.Ball(5)), "AdaGrad": oco.AdaGrad(oco.Ball(5))}.items():
    run = oco.run(learner, losses, keep_points=True)
    wrong = np.mean(np.sign((run.points * inputs).sum(axis=1)) != labels)
    print(f"{name:8} {wrong:.1%} wrong, regret {run.regret:.0f}, bound {run.bound:.0f}")
