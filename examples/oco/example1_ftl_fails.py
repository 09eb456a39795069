"""Linear losses that alternate make Follow the Leader jump to the wrong end every round."""

from figure import draw

from routing import oco

# w / 2, and then 1 - w and w in turn.
LOSSES = [oco.Linear([0.5])] + [
    oco.Linear([1]) if t % 2 else oco.Linear([-1], 1) for t in range(2, 101)
]

if __name__ == "__main__":
    run = oco.run(oco.FTL(oco.Box(1)), LOSSES, keep_points=True)
    draw(run, "FTL on alternating linear losses", "example1.png")
