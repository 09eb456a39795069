"""The link weights that traffic moves by, from measured loads or from delays alone.

Routing that responds to those weights minimises a soft maximum of utilisation.
"""

from __future__ import annotations

import numpy as np

from graphs.jit import Floats, Matrix, Struct, kernel
from graphs.jit.vectors import exp, log
from routing.balancing.splits import Damping
from routing.estimates.prior import LatestDelays
from routing.losses import LOST_ROUND, find_finite_peak

BARRIER_HEIGHT = 3.0
"""What a link at the limit adds to its delay, in mean path delays."""
MIN_BARRIER_GROWTH = 20.0
DETOUR_HOPS = 4
"""Above the limit the barrier must outweigh any delay. It grows by up to MIN_BARRIER_GROWTH times,
or by DETOUR_HOPS times the slowest link's delay in mean path delays, if that is more."""


class LinkWeights(Struct):
    """With a `limit` of 0 the goal is the least peak, and otherwise the least delay under it."""

    capacity: Floats
    limit: float
    sharpness: float  # Hedge's rate, for utilisations relative to the peak or the limit
    delays: Floats  # inf on the edges that are down
    error_rates: Floats  # the shares that edges drop although they are not full
    path_delay: float  # the traffic's mean, which sets the height of the barrier

    @kernel(fuse=True)
    def write_weights(self, utilisation: Matrix, importance: Floats, weights: Matrix) -> float:
        """Fill `weights`, which like `utilisation` has a row for each edge and a column for each
        scenario. Returns the mean by `importance` of the peak, or of the limit where that is more,
        plus a charge for what faulty edges drop.
        """
        max_delay = find_finite_peak(self.delays)
        max_exponent = log(max(MIN_BARRIER_GROWTH, DETOUR_HOPS * max_delay / self.path_delay))
        score = 0.0
        for scenario in range(len(importance)):
            busiest = 0
            peak = 1e-300
            for edge in range(len(utilisation)):
                if utilisation[edge, scenario] > peak and self.delays[edge] < np.inf:
                    busiest = edge
                    peak = utilisation[edge, scenario]
            reference = max(peak, self.limit)
            score += importance[scenario] * reference

            rate = self.sharpness / reference
            total = 1e-300
            for edge in range(len(utilisation)):
                exponent = min(rate * (utilisation[edge, scenario] - reference), 0.0)
                weights[edge, scenario] = exp(exponent)
                total += weights[edge, scenario]

            # The peak's gradient is made relative, so that a busy scenario counts for no more.
            scale = 1 / (total * reference)
            delay_scale = 0.0
            drop_penalty = LOST_ROUND * scale / self.capacity[busiest]
            if self.limit:
                exponent = min(self.sharpness * (reference / self.limit - 1), max_exponent)
                scale = BARRIER_HEIGHT * self.path_delay * exp(exponent) * self.capacity[busiest]
                delay_scale = 1.0
                drop_penalty = LOST_ROUND * self.path_delay
            error_load = 0.0
            for edge in range(len(utilisation)):
                error_load += self.error_rates[edge] * utilisation[edge, scenario]
                weight = scale * weights[edge, scenario] / self.capacity[edge]
                weight += delay_scale * self.delays[edge] + drop_penalty * self.error_rates[edge]
                weights[edge, scenario] = importance[scenario] * weight
                if self.delays[edge] == np.inf:
                    weights[edge, scenario] = np.inf
            score += importance[scenario] * LOST_ROUND * error_load
        return score


INSTANTANEOUS_DAMPING = Damping(min_step=0.003, growth=0.01, full_gain=0.2, recovery=0.005)
"""For costs that follow the load at once: a road's, and marginal ones."""
QUEUE_DAMPING = Damping(
    min_step=0.004,
    growth=0.03,
    full_gain=0.3,
    growth_delay=4,
    min_growth_delay=25,
    first_step=0.02,
    min_base=0.05,
)
"""For a packet link's delay. Its queue integrates the excess load, so large steps oscillate."""
MIN_QUEUE_ACTIVITY = 0.001
"""While some delay fluctuates by this share of the mean one, no step grows past the first."""
DROP_CHARGE = 200
"""In the slowest link's delays, so that a detour is taken before 1% is dropped."""
TREND_HORIZON = 20
"""A packet link is weighted by the delay that its trend would bring after this many updates."""


def compute_delay_weights(
    estimate: LatestDelays, dropped: Floats, has_instantaneous_costs: bool
) -> tuple[Floats, Damping]:
    """Each edge's weight, with a charge for the share that it `dropped`, and how to step."""
    delays = estimate.compute_pessimistic_delays()
    damping = INSTANTANEOUS_DAMPING
    if not has_instantaneous_costs:
        damping = QUEUE_DAMPING
        if estimate.noise.max() > MIN_QUEUE_ACTIVITY * delays.mean():
            damping = damping._replace(max_step=damping.first_step)
        delays = np.maximum(delays + TREND_HORIZON * estimate.trends, estimate.minima)
    return delays + DROP_CHARGE * (delays.max() or 1.0) * dropped, damping
