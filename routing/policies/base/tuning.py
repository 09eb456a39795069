"""The tuning parameters of FTPL, Hedge and related policies."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from graphs.network import Network, Node
from graphs.validation import validate_float, validate_integer
from routing.losses import MAX_LOSS
from routing.policies.base.policy import Policy


@dataclass(frozen=True)
class Tuning:
    """With a `horizon` or an `eta` the step is fixed, as in the textbook; otherwise it adapts."""

    horizon: int | None
    loss_bound: float | None
    eta: float | None

    def __post_init__(self) -> None:
        if self.horizon is not None:
            validate_integer("horizon", self.horizon)
        if self.loss_bound is not None:
            validate_float("loss_bound", self.loss_bound, most=MAX_LOSS)
        if self.eta is not None:
            validate_float("eta", self.eta)

    @property
    def adapts(self) -> bool:
        return self.horizon is None and self.eta is None

    @property
    def unit(self) -> float:
        """The divisor that normalises losses to [0, 1]."""
        return self.loss_bound or 1.0

    @property
    def limit(self) -> float:
        """The largest loss to accept."""
        return self.loss_bound or (1.0 if self.horizon and not self.eta else MAX_LOSS)

    def get_largest_loss(self, seen: float) -> float:
        """Return the maximum loss for a regret bound, given the largest loss `seen`."""
        return self.limit if self.limit < MAX_LOSS else max(seen, self.unit)

    def describe_settings(self, eta: float | None, hops: int) -> dict[str, Any]:
        return {
            "tuning": "auto" if self.adapts else "theory",
            "eta": eta,
            "m": hops,
            "loss_bound": self.loss_bound,
        }

    def resolve_eta(self, compute_eta: Callable[[int], float]) -> float | None:
        """Return `eta`, or else `compute_eta(horizon)`, or None if the step adapts."""
        if self.eta is None and self.horizon is not None:
            return compute_eta(self.horizon)
        return self.eta


class TunedPolicy(Policy):
    """A policy that takes `horizon`, `loss_bound` and `eta`."""

    eta: float | None

    def __init__(
        self,
        network: Network,
        source: Node,
        target: Node,
        seed: int | None,
        tuning: Tuning,
        **options: Any,
    ) -> None:
        super().__init__(network, source, target, seed, **vars(tuning), **options)
        self.tuning = tuning
