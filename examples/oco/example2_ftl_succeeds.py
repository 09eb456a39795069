"""Curved losses steady Follow the Leader: its regret grows only as ln T."""

from figure import draw

from routing import oco

losses = [oco.Quadratic([t % 2]) for t in range(100)]  # w^2 and (1 - w)^2 in turn
run = oco.run(oco.FTL(oco.Box(1)), losses, keep_points=True)
draw(run, "FTL on alternating quadratic losses", "example2.png")
