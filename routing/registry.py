"""The names of policies and losses on the command line and in scenario files."""

import importlib
from typing import Any, NamedTuple


class Entry(NamedTuple):
    cls: str
    summary: str
    options: dict[str, Any] = {}  # noqa: RUF012
    is_oracle: bool = False
    """It cannot be deployed, so no finding calls it the best."""
    visits: str = "edges"
    """What a round iterates over: "edges", all "paths", or the "arcs" of an unrolled network."""
    steady: bool = False
    """It takes a seed for one pair, but draws nothing when it routes the whole network."""


POLICIES = {
    "tracker": Entry("Tracker", "forecasts each link; the one to deploy", steady=True),
    "ftpl": Entry("FTPL", "Follow the Perturbed Leader"),
    "ftl": Entry("FTL", "Follow the Leader, with no noise and no guarantee", steady=True),
    "discounted": Entry("DiscountedLeader", "the leader under losses that fade", steady=True),
    "ewma": Entry("EWMA", "moving averages with hysteresis, as overlays use", steady=True),
    "hedge": Entry("Hedge", "exponential weights over listed paths", visits="paths"),
    "weight-pushing": Entry(
        "WeightPushing", "Hedge's law without listing the paths", visits="arcs", steady=True
    ),
    "lp": Entry("PolytopeFTPL", "FTPL as a linear program, solved afresh", {"solver": "linprog"}),
    "lp-warm": Entry("PolytopeFTPL", "the same, warm-started", {"solver": "highs"}),
    "flow-ogd": Entry("FlowOGD", "split ratios by gradient descent"),
    "component-hedge": Entry("ComponentHedge", "split ratios by entropic mirror descent"),
    "semi-bandit-ftpl": Entry("SemiBanditFTPL", "FTPL that sees only its own route"),
    "thompson": Entry("Thompson", "Thompson sampling; sees only its own route"),
    "exp3": Entry("Exp3", "exponential weights that see only their path's total", visits="paths"),
    "static": Entry("Static", "shortest path on a fixed metric", steady=True),
    "ecmp": Entry("ECMP", "equal-cost multipath on a fixed metric", steady=True),
    "clairvoyant": Entry("Clairvoyant", "each round's best path: a yardstick", is_oracle=True),
}

# These route all demands at once, so only the whole network has them.
NETWORK_POLICIES = {
    "balancer": Entry(
        "routing.load.policies.Balancing", "split ratios that keep links under a limit"
    ),
    "equilibrium": Entry(
        "routing.load.oracles.Wardrop", "no path in use is slower than another", is_oracle=True
    ),
    "optimum": Entry("routing.load.oracles.Optimum", "the least total delay", is_oracle=True),
    "min-max": Entry("routing.load.oracles.MinMax", "the least peak utilisation", is_oracle=True),
}

# The policies that each study runs by default.
DEFAULT_POLICIES = (
    "static", "ftl", "ftpl:tuning=auto", "ftpl:tuning=theory", "hedge", "weight-pushing", "tracker",
    "clairvoyant",
)  # fmt: skip
PARTIAL_FEEDBACK_POLICIES = (
    "static",
    "exp3",
    "semi-bandit-ftpl",
    "thompson",
    "tracker",
    "clairvoyant",
)
LOAD_POLICIES = "static,balancer,tracker,equilibrium"
FAILURE_POLICIES = "static,tracker"
SIZE_POLICIES = "ftpl,ftpl:incremental=false,hedge,weight-pushing,lp,lp-warm"
ROUND_POLICIES = "ftpl,hedge"
CHEAPEST_POLICY = "static"

LOSSES = {
    "noise": Entry("Noise", "independent noise around each link's delay"),
    "drift": Entry("Drift", "delays that wander slowly"),
    "bursts": Entry("Bursts", "spells of congestion"),
    "traffic": Entry("Traffic", "queueing under a daily cycle of demands"),
    "trap": Entry("Trap", "gives Follow the Leader linear regret"),
    "coins": Entry("Coins", "fair coins: the lower bound"),
    "reactive": Entry("Reactive", "loads the previous round's route"),
}


def get_policy_class(name: str) -> Any:
    return getattr(importlib.import_module("routing"), POLICIES[name].cls)


def list_policy_classes() -> dict[str, Any]:
    return {entry.cls: get_policy_class(name) for name, entry in POLICIES.items()}


def get_adversary_class(kind: str) -> Any:
    return getattr(importlib.import_module("routing.adversaries"), LOSSES[kind].cls)
