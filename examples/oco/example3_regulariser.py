"""A regulariser gives the first example the curvature that it lacked."""

from example1_ftl_fails import LOSSES
from figure import draw

from routing import oco

eta = 0.2
# Q(w) = (w - 1/2)^2 / eta, and Euclidean has a factor 1/2, so its step is eta / 2.
learner = oco.FTRL(oco.Box(1), oco.Euclidean(center=0.5), eta=eta / 2)
draw(
    oco.run(learner, LOSSES, keep_points=True), "FTRL on alternating linear losses", "example3.png"
)
