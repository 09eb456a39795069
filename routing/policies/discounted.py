"""The discounted leader: the shortest path under exponentially discounted losses."""

from __future__ import annotations

from typing import Any

from graphs.jit import kernel
from graphs.network import Network, Node
from graphs.search import UNVERSIONED
from graphs.validation import validate_float
from routing.estimates.totals import FadingTotals
from routing.policies.base.policy import Policy
from routing.policies.ftpl import PerturbedLeader


class FadingLeader(PerturbedLeader):
    estimate: FadingTotals

    @kernel(inline=True)
    def get_version(self) -> int:
        return UNVERSIONED  # these weights can decrease


class DiscountedLeader(Policy):
    """The shortest path under L <- discount * L + losses. It has no regret bound.

    Args:
        discount: from 0, which follows the last round alone, to 1, which forgets nothing.
    """

    def __init__(
        self,
        network: Network,
        source: Node,
        target: Node,
        *,
        discount: float = 0.9,
        seed: int | None = None,
    ) -> None:
        self.discount = validate_float("discount", discount, zero=True, most=1)
        super().__init__(network, source, target, seed, discount=discount)
        self.learner = FadingLeader(
            self.problem, self._key, estimate=FadingTotals(network, discount)
        )

    @property
    def settings(self) -> dict[str, Any]:
        return {"discount": self.discount}
