"""The rule for switching routes under a switching cost."""

from graphs.jit import kernel
from graphs.validation import validate_float
from routing.losses import MAX_LOSS

PAYBACK = 2
"""The number of further rounds for which a cost advantage is expected to last."""
RELATIVE = -1.0
"""The sentinel for `switch_cost=None` in kernels."""
SWITCH_COST_SHARE = 0.2
"""With `switch_cost=None`, a switch costs this share of the best route's latency."""


def validate_switch_cost(switch_cost: object) -> float | None:
    if switch_cost is None:
        return None
    return validate_float("switch_cost", switch_cost, zero=True, most=MAX_LOSS)


@kernel(inline=True)
def resolve_switch_cost(switch_cost: float, best_latency: float) -> float:
    return SWITCH_COST_SHARE * best_latency if switch_cost == RELATIVE else switch_cost


@kernel(inline=True)
def should_switch(accumulated_excess: float, excess: float, switch_cost: float) -> bool:
    """Return whether to switch, given this round's `excess` cost and the sum of earlier ones."""
    return excess > 0 and accumulated_excess + PAYBACK * excess > switch_cost


@kernel(inline=True)
def accumulate_excess(accumulated_excess: float, excess: float) -> float:
    """Add `excess` to the sum, or reset the sum to 0 if the route is the best again."""
    return accumulated_excess + excess if excess > 0 else 0.0
