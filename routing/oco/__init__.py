"""Online convex optimisation: a domain, a regulariser, a step schedule, and eager or lazy.

>>> learner = MirrorDescent(Simplex(2), Entropy(), eta=1.0)
>>> learner.update(Linear([0.0, 1.0]))
>>> learner.choose().round(3).tolist()
[0.731, 0.269]
"""

from routing.oco.adareg import AdaGrad, AdaReg, OnlineNewtonStep
from routing.oco.bandits import OnePoint, TwoPoint
from routing.oco.descent import (
    FTL,
    FTPL,
    FTRL,
    OGD,
    AdaDA,
    AdaFTRL,
    AdaOMD,
    EuclideanExperts,
    Hedge,
    MirrorDescent,
)
from routing.oco.domains import Ball, Box, Domain, Simplex
from routing.oco.learner import Adaptive, Constant, Entropy, Euclidean, InverseRoot, Learner
from routing.oco.losses import Absolute, Custom, Hinge, Linear, Loss, Quadratic, Squared
from routing.oco.polytopes import Flows, Polytope
from routing.oco.runner import Run, run

__all__ = [
    "FTL", "FTPL", "FTRL", "OGD", "Absolute", "AdaDA", "AdaFTRL", "AdaGrad", "AdaOMD", "AdaReg",
    "Adaptive", "Ball", "Box", "Constant", "Custom", "Domain", "Entropy", "Euclidean",
    "EuclideanExperts", "Flows", "Hedge", "Hinge", "InverseRoot", "Learner", "Linear", "Loss",
    "MirrorDescent", "OnePoint", "OnlineNewtonStep", "Polytope", "Quadratic", "Run", "Simplex",
    "Squared", "TwoPoint", "run",
]  # fmt: skip
