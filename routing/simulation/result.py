"""The result of one run of one policy."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from graphs.jit import Floats
from graphs.path import Path
from graphs.search import TIE_TOLERANCE
from graphs.validation import make_unknown_name_error, validate_float
from routing.adversaries.adversary import Adversary
from routing.losses import LOST_ROUND
from routing.policies.custom import Adapter
from routing.simulation.feedback import Feedback
from routing.simulation.pair_loop import PairSimulator
from routing.simulation.regret import RegretCalculator

if TYPE_CHECKING:
    import pandas as pd

COMPARATORS = ("hindsight", "prefix", "clairvoyant")


def compute_quantiles(loss: Floats, shares: ArrayLike) -> list[float]:
    """Return the same as `np.nanquantile`, whose overhead alone equals a short run's time."""
    sorted_losses = np.sort(loss)
    last_index = int(sorted_losses.searchsorted(np.nan)) - 1
    if last_index < 0:
        return [np.nan] * np.size(shares)
    ranks = np.multiply(shares, last_index)
    lower_indices = ranks.astype(int)
    low = sorted_losses[lower_indices]
    high = sorted_losses[np.minimum(lower_indices + 1, last_index)]
    return (low + (ranks - lower_indices) * (high - low)).tolist()


class Result:
    """The losses, routes and regret of a run. Latencies cover only delivered rounds.

    Attributes:
        loss: each round's loss, NaN where it was not delivered.
        lost: how many rounds were sent over an edge that was down.
        unreachable: how many were not sent, as the policy knew of no path that was up.
        dropped: under traffic, the share that full links dropped, which regret also charges.
        timeout: what `regret` and `mean_cost` charge for either, if some path was in fact up.
        total_loss, best_loss, regret: this run's total, the comparator's, and the excess cost.
        mean_cost: the mean over the rounds in which some path was up, with those charges.
        best_path: the best fixed path in hindsight.
        bound: the policy's bound on expected regret, or None where none holds for this run.
        switches: how often the route changed.
        routes, route_numbers: the distinct routes, and each round's index among them, or -1.
        us_per_round: the policy's own time, without compiling or generating losses.
        times: each round's time, where the losses have times.
    """

    def __init__(
        self,
        simulator: PairSimulator,
        adversary: Adversary,
        calculator: RegretCalculator,
        feedback: Feedback,
    ) -> None:
        policy = simulator.policy
        log = simulator.log
        self.policy = type(policy.policy if isinstance(policy, Adapter) else policy).__name__
        self.source = policy.source
        self.target = policy.target
        self.settings = policy.settings
        self.loss = log.loss
        self.rounds = log.rounds
        self.unit = adversary.unit
        self.lost = log.lost
        self.unreachable = log.unreachable
        self.switches = log.switches
        self.routes = log.list_routes()
        self.route_numbers = log.numbers.view(np.int32)
        self.times = None if adversary.times is None else adversary.times[: self.rounds]
        self.us_per_round = 1e6 * simulator.seconds / self.rounds
        self._hindsight = calculator
        self._delivered_rounds = self.rounds - self.lost - self.unreachable
        self._cost = log.loss
        self.dropped = 0.0
        charges = 0.0
        if log.dropped.any():
            self.loss, is_delivered = log.loss - log.drop_charges, ~np.isnan(log.loss)
            self.dropped = float(log.dropped[is_delivered].sum()) / max(self._delivered_rounds, 1)
            charges = float(log.drop_charges[is_delivered].sum())
        self.total_loss = float(self._delivered.sum())
        self.best_loss = calculator.total
        self.best_path = calculator.path
        feasible_rounds = self.rounds - (
            np.isnan(calculator.loss).sum() if calculator.any_down else 0
        )
        self.timeout = feedback.timeout or LOST_ROUND * self.best_loss / max(
            int(feasible_rounds), 1
        )
        cost = (
            self.total_loss + charges + int(feasible_rounds - self._delivered_rounds) * self.timeout
        )
        self.mean_cost = cost / int(feasible_rounds) if feasible_rounds else np.nan
        # The two totals are summed in different orders, so equal ones differ by rounding.
        difference = cost - self.best_loss
        self.regret = difference if abs(difference) > TIE_TOLERANCE * self.best_loss else 0.0
        has_ideal_feedback = (
            feedback.kind == "full" and not feedback.lag and not calculator.any_gaps
        )
        has_bound = (
            has_ideal_feedback
            and not adversary.carries_own
            and policy.rounds == self.rounds
            and self.best_path
            and policy.has_valid_bound(self.best_path, adversary.reacts)
        )
        self.bound = policy.regret_bound if has_bound else None

    @property
    def _delivered(self) -> Floats:
        return self.loss[~np.isnan(self.loss)] if self.lost or self.unreachable else self.loss

    @property
    def mean_loss(self) -> float:
        return self.total_loss / self._delivered_rounds if self._delivered_rounds else np.nan

    def quantile(self, share: float) -> float:
        return compute_quantiles(self.loss, [validate_float("share", share, zero=True, most=1)])[0]

    @cached_property
    def p95(self) -> float:
        return self.quantile(0.95)

    @cached_property
    def p99(self) -> float:
        return self.quantile(0.99)

    @property
    def regret_curve(self) -> Floats:
        """The cumulative regret against the whole run's comparator; it ends at `regret`."""
        return self.regret_against("hindsight")

    def regret_against(self, comparator: str) -> Floats:
        """Return the cumulative regret against `comparator` after each round.

        "hindsight" is the best path for the whole run; "prefix" the best fixed path for the rounds
        so far, which gives the textbook's R_t; and "clairvoyant" each round's own best path.
        """
        if comparator not in COMPARATORS:
            raise make_unknown_name_error("comparator", comparator, COMPARATORS)
        calculator = self._hindsight
        cost = np.nan_to_num(self._cost, nan=self.timeout)
        if comparator == "prefix":
            return cost.cumsum() - calculator.compute_least_costs(cumulative=True)
        cost -= (
            calculator.loss if comparator == "hindsight" else calculator.compute_least_costs(False)
        )
        return np.nan_to_num(cost, copy=False).cumsum(out=cost)

    def path(self, round_: int) -> Path | None:
        """Return the route of `round_`, or None if the target was unreachable."""
        route = self.route_numbers[round_]
        return None if route < 0 else self.routes[route]

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each round: its time if known, loss, regret so far and route index."""
        import pandas as pd

        times = {} if self.times is None else {"time": self.times}
        columns = {
            **times,
            "loss": self.loss,
            "regret": self.regret_curve,
            "route": self.route_numbers,
        }
        return pd.DataFrame(columns).rename_axis("round")

    def routes_frame(self) -> pd.DataFrame:
        """Return a row for each distinct route, the most used first."""
        import pandas as pd

        route_indices = self.route_numbers[self.route_numbers >= 0]
        round_counts = np.bincount(route_indices, minlength=len(self.routes))
        delivered_indices = self.route_numbers[~np.isnan(self.loss)]
        with np.errstate(invalid="ignore"):  # a route may have lost all of its rounds
            mean = np.bincount(delivered_indices, self._delivered, len(round_counts)) / np.bincount(
                delivered_indices, minlength=len(round_counts)
            )
        frame = pd.DataFrame(
            {"path": list(map(str, self.routes)), "rounds": round_counts, "mean_loss": mean}
        )
        return frame.rename_axis("route").sort_values("rounds", ascending=False, kind="stable")

    def __repr__(self) -> str:
        unit = f" {self.unit}".rstrip()
        lines = [f"{self.policy} from {self.source} to {self.target}, {self.rounds:,} rounds"]
        if self.lost:
            lines.append(
                f"lost         {self.lost:,} rounds, each charged {self.timeout:.4g}{unit}"
            )
        if self.dropped:
            lines.append(f"dropped      {self.dropped:.2%} of the traffic")
        if self.unreachable:
            lines.append(f"unreachable  {self.unreachable:,} rounds, left out below")
        bound = "" if self.bound is None else f" (bound {self.bound:.4g})"
        lines += [
            f"loss         mean {self.mean_loss:.4g}, p95 {self.p95:.4g}, p99 {self.p99:.4g}{unit}",
            f"regret       {self.regret:.4g}{bound}",
            f"switches     {self.switches:,} among {len(self.routes):,} routes",
            f"time         {self.us_per_round:.3g} µs a round",
        ]
        return "\n  ".join(lines)
