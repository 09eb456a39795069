"""FTPL's noise distributions, and the regret bound of each."""

from __future__ import annotations

import math

from graphs.jit import Floats, Struct, kernel
from graphs.jit.randomness import compute_laplace_quantile, draw_uniform
from graphs.jit.vectors import log
from graphs.search import is_tied
from graphs.validation import make_unknown_name_error, validate_float
from routing.estimates.state import State
from routing.policies.base.tuning import Tuning

MAX_SCALE = 1e200
SIGNED_LAPLACE, LAPLACE, EXPONENTIAL, UNIFORM = range(4)
KINDS = {"laplace": LAPLACE, "exponential": EXPONENTIAL, "uniform": UNIFORM}


class Noise(Struct):
    """Noise of scale s keeps regret under `stability * b * b * T / s + penalty * s`.

    The textbook's Laplace noise is `signed`, which requires a DAG: otherwise it creates negative
    cycles. With cycles it is centred on ln M and conditioned on being non-negative instead.
    """

    scale: float  # of the noise that is resampled in each round; 0 for none
    kind: int
    n_edges: int
    stability: float
    penalty: float
    mean: float  # of the non-negative Laplace noise
    hops: int

    def __init__(self, name: str, edges: int, hops: int, signed: bool = False) -> None:
        if name not in KINDS:
            raise make_unknown_name_error("noise", name, KINDS)
        kind = SIGNED_LAPLACE if name == "laplace" and signed else KINDS[name]
        mean = (2 * edges * math.log(edges) + 1) / (2 * edges - 1)
        stability, penalty = {
            SIGNED_LAPLACE: (hops * hops, 2 * hops * (1 + math.log(edges))),
            LAPLACE: (hops * (hops + 1), hops * mean),
            EXPONENTIAL: (hops * edges, hops),
            UNIFORM: (hops * edges, hops / 2),
        }[kind]
        super().__init__(kind=kind, n_edges=edges, stability=stability, penalty=penalty)
        self.hops = hops
        self.mean = mean

    @classmethod
    def create_disabled(cls) -> Noise:
        return cls("laplace", 1, 1)

    def compute_eta(self, horizon: int) -> float:
        """Return the textbook's eta for Laplace noise, or else the eta that minimises the bound."""
        if self.kind in (SIGNED_LAPLACE, LAPLACE):
            return math.sqrt((1 + math.log(self.n_edges)) / (self.hops * horizon))
        return math.sqrt(self.penalty / (self.stability * horizon))

    @kernel(shared=True)
    def perturb_totals(self, totals: Floats, scale: float, key: int, out: Floats) -> None:
        """Write `totals + scale * noise` to `out`. The noise is a pure function of `key`."""
        if self.kind <= LAPLACE:
            truncated_mass = 0.5 / self.n_edges if self.kind == LAPLACE else 0.0
            centre = log(self.n_edges) if self.kind == LAPLACE else 0.0
            lower_bound = 0.0 if self.kind == LAPLACE else -math.inf
            for edge in range(len(out)):
                sample = centre + compute_laplace_quantile(
                    truncated_mass + (1 - truncated_mass) * draw_uniform(key, edge)
                )
                out[edge] = totals[edge] + scale * max(sample, lower_bound)
        else:
            is_uniform = self.kind == UNIFORM
            for edge in range(len(out)):
                sample = draw_uniform(key, edge)
                out[edge] = totals[edge] + scale * (sample if is_uniform else -log(sample))


def create_noise(
    name: str, tuning: Tuning, edge_count: int, hop_count: int, allows_negative: bool = False
) -> tuple[Noise, float | None]:
    """Return FTPL's noise at its initial scale, and eta, which is None if it is self-tuned."""
    noise = Noise(name, edge_count, hop_count, signed=allows_negative and not tuning.adapts)
    eta = tuning.resolve_eta(noise.compute_eta)
    if eta is not None:
        noise.scale = validate_float(
            "the noise's scale, loss_bound / eta,", tuning.unit / eta, most=MAX_SCALE
        )
    elif name != "laplace":
        raise ValueError(f"self-tuned FTPL has Laplace noise; give a horizon or eta for {name!r}")
    return noise, eta


class NoiseTuner(State):
    """Measures how far the summed gaps to the leader exceed 2 * largest_gap * sqrt(rounds).

    Stochastic losses stay under that allowance, so FTPL adds no noise on them.
    """

    total_gap: float
    largest_gap: float
    excess: float  # the maximum excess so far, to which the scale of the noise is proportional

    persistent_fields = ("total_gap", "largest_gap", "excess")

    @kernel(inline=True)
    def record_gap(self, played: float, best: float, rounds: int) -> None:
        if not is_tied(played, best):
            self.total_gap += played - best
            self.largest_gap = max(self.largest_gap, played - best)
            allowance = 2 * self.largest_gap * math.sqrt(rounds)
            self.excess = max(self.excess, self.total_gap - allowance)
