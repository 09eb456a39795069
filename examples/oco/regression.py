"""Online regression with the absolute loss, on features of very different sizes."""

import numpy as np

from routing import oco

random = np.random.default_rng(0)
inputs = random.normal(size=(2000, 3)) * [10, 1, 0.3]
targets = inputs @ [0.1, -0.5, 0.8] + random.laplace(0, 0.1, 2000)
losses = [oco.Absolute(x, y) for x, y in zip(inputs, targets, strict=True)]

box = oco.Box(3, -1, 1)
for name, learner in {"OGD": oco.OGD(box), "AdaGrad": oco.AdaGrad(box)}.items():
    run = oco.run(learner, losses)
    print(f"{name:8} regret {run.regret:.0f}, bound {run.bound:.0f},", learner.choose().round(2))
print("best in hindsight:", run.best_point.round(2))
