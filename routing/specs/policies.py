"""Specifications of an experiment's policies, from which each run builds new instances."""

from __future__ import annotations

import os
import pkgutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from graphs.enumeration import count_paths
from graphs.problem import Problem
from graphs.validation import TooLarge, make_unknown_name_error
from routing.policies.balancer import Balancer
from routing.registry import (
    DEFAULT_POLICIES,
    NETWORK_POLICIES,
    PARTIAL_FEEDBACK_POLICIES,
    POLICIES,
    Entry,
    get_policy_class,
)
from routing.simulation import Feedback, NeedsMoreFeedback
from routing.specs import options
from routing.specs.working_directory import allow_policy_import

TUNINGS = ("auto", "theory")
UNASKED_WORK = 300_000_000
"""The total paths or arcs that a policy selected by default may visit: one or two seconds."""


@dataclass(frozen=True)
class PolicySpec:
    name: str
    policy: str
    cls: Any
    arguments: dict[str, Any] = field(default_factory=dict)
    tuning: str | None = None

    @property
    def entry(self) -> Entry:
        return (POLICIES | NETWORK_POLICIES).get(self.policy) or Entry(
            self.policy, "the user's own class"
        )

    @property
    def needs_largest_loss(self) -> bool:
        return self.tuning == "theory" and "loss_bound" not in self.arguments

    @property
    def is_random(self) -> bool:
        """Whether the policy's routes depend on the seed, in a whole-network run."""
        return "seed" in options.list_parameters(self.cls) and not self.entry.steady

    @property
    def files(self) -> list[Path]:
        """The files that its options name, which a user's class may read."""
        names = [v for v in self.arguments.values() if isinstance(v, str | os.PathLike)]
        return [Path(name).resolve() for name in names if os.path.isfile(name)]  # noqa: PTH113

    def build_policy(
        self,
        problem: Problem,
        seed: int,
        rounds: int,
        largest_loss: Callable[[], float],
        reacting: bool,
    ) -> Any:
        arguments = dict(self.arguments)
        accepted = options.list_parameters(self.cls)
        if self.tuning == "theory":
            arguments.setdefault("horizon", rounds)
            if self.needs_largest_loss:
                arguments["loss_bound"] = largest_loss() or 1.0
            if reacting and "resample" in accepted:
                arguments.setdefault("resample", True)
        if "seed" in accepted:
            arguments["seed"] = seed
        try:
            return self.cls(problem.network, problem.source, problem.target, **arguments)
        except ValueError as error:
            if type(error) is ValueError:
                raise ValueError(f"{self.name}: {error}") from error
            raise

    def get_label(
        self, settings: Sequence[Mapping[str, Any]] = (), swept: Mapping[str, Any] = {}
    ) -> str:
        """Return the policy's name with its tuning, options, and any restriction in `settings`."""
        restrictions = {setting.get("paths") for setting in settings} - {None}
        shown_prefixes = ("tuning=", *((("max_hops=", "k_shortest=")) if restrictions else ()))
        details = [self.tuning] if self.tuning else []
        details += [
            option for option in self.name.split(":")[1:] if not option.startswith(shown_prefixes)
        ]
        if (
            self.tuning == "theory"
            and "resample" not in self.arguments
            and any(s.get("resample") for s in settings)
        ):
            details.append("fresh noise")
        details += map(str, restrictions) if len(restrictions) < 2 else ["hops limited"]
        details += [f"{key}={value}" for key, value in swept.items()]
        return f"{self.policy} ({', '.join(details)})" if details else self.policy

    def refuse_if_slow(self, problem: Problem, plays: int) -> None:
        """Raise `TooLarge` if `plays` rounds would take more than a few seconds."""
        budget_per_round = max(UNASKED_WORK // plays, 1)
        visits = self.entry.visits
        try:
            if visits == "paths":
                is_slow = (
                    count_paths(problem, limit=min(budget_per_round, 1_000_000)) > budget_per_round
                )
            else:
                is_slow = visits == "arcs" and 5 * self.cls.count_arcs(problem) > budget_per_round
        except TooLarge:
            is_slow = True
        if is_slow:
            advice = "name it in --policies"
            if visits == "paths":
                advice += f" or restrict it, as in {self.policy}:k_shortest=100 or :max_hops=N"
            raise TooLarge(f"too many paths to run unasked; {advice}")


def read_policies(policies: Any, tuning: str, whole_network: bool = False) -> list[PolicySpec]:
    """Parse `policies` from names with options, tables with a `name`, or classes."""
    if isinstance(policies, str):
        policies = options.split_list(policies)
    if not isinstance(policies, Iterable) or isinstance(policies, Mapping):
        policies = [policies]
    specs = [spec for policy in policies for spec in _read_spec(policy, tuning)]
    for spec in specs:
        if spec.policy in NETWORK_POLICIES and not whole_network:
            raise ValueError(
                f'{spec.policy} routes all demands: use `routing load`, or pairs = "demands"'
            )
    names = [spec.name for spec in specs]
    if not names or len(set(names)) < len(names):
        raise ValueError(
            f"{max(names, key=names.count)} is listed twice" if names else "no policy is named"
        )
    return specs


def list_default_policies(tuning: str, feedback: Feedback) -> list[PolicySpec]:
    """Return the default policies that can learn from `feedback`."""
    default = DEFAULT_POLICIES if feedback.kind == "full" else PARTIAL_FEEDBACK_POLICIES
    specs = []
    for spec in read_policies([name.replace(f":tuning={tuning}", "") for name in default], tuning):
        with suppress(NeedsMoreFeedback):
            feedback.validate_policy(spec.cls)
            specs.append(spec)
    return specs


def _read_spec(policy: Any, default_tuning: str) -> list[PolicySpec]:
    user_options: dict[str, Any] = {}
    if isinstance(policy, Mapping):
        user_options = dict(policy)
        if "name" not in user_options:
            raise ValueError(f"a policy's table needs a name: {user_options}")
        policy = user_options.pop("name")
    if isinstance(policy, str):
        policy, inline_options = options.parse_spec(policy)
        user_options = inline_options | user_options
    name, cls, preset_options = _find_policy_class(policy)
    accepted = options.list_parameters(cls)
    tunable = "horizon" in accepted and "loss_bound" in accepted
    options.check_names(name, user_options, [*accepted, *["tuning"] * tunable])
    specs = []
    for combination in options.expand_options(user_options):
        arguments = preset_options | combination
        fixed_step = bool({"horizon", "eta", "noise"} & arguments.keys())
        tuning = (
            arguments.pop("tuning", "theory" if fixed_step else default_tuning) if tunable else None
        )
        if tunable and tuning not in TUNINGS:
            raise make_unknown_name_error("tuning", tuning, TUNINGS)
        if tuning == "auto" and arguments.keys() & {"horizon", "eta"}:
            raise ValueError(f"{name} cannot tune itself and have a horizon or an eta")
        if "eta" in arguments and tunable:
            arguments.setdefault("horizon", None)
        specs.append(
            PolicySpec(options.format_spec(name, combination), name, cls, arguments, tuning)
        )
    return specs


def _find_policy_class(policy: Any) -> tuple[str, Any, dict[str, Any]]:
    if isinstance(policy, type):
        registered_name = _find_registered_name(policy)
        return (
            _find_policy_class(registered_name)
            if registered_name
            else (policy.__name__, policy, {})
        )
    if not isinstance(policy, str):
        raise ValueError(
            f"a policy is a name, a table or a class, which is built for each run; not {policy!r}"
        )
    name = policy.lower().replace("_", "-")
    if name in POLICIES:
        return name, get_policy_class(name), POLICIES[name].options
    if name in NETWORK_POLICIES:
        return name, pkgutil.resolve_name(NETWORK_POLICIES[name].cls), {}
    if "." not in policy:
        raise make_unknown_name_error("policy", policy, POLICIES | NETWORK_POLICIES)
    allow_policy_import(policy)
    try:
        cls = pkgutil.resolve_name(policy)
    except (ImportError, AttributeError) as error:
        raise ValueError(f"cannot import the policy {policy}: {error}") from None
    if registered_name := _find_registered_name(cls):
        return _find_policy_class(registered_name)
    if not (isinstance(cls, type) and hasattr(cls, "choose") and hasattr(cls, "update")):
        raise ValueError(f"{policy} is not a class with choose and update")
    return policy, cls, {}


def _find_registered_name(cls: Any) -> str | None:
    """Return the registered name of the built-in `cls` with default options, or None."""
    if cls is Balancer:
        return "balancer"
    for name, entry in POLICIES.items():
        is_match = entry.cls == getattr(cls, "__name__", "") and not entry.options
        if is_match and get_policy_class(name) is cls:
            return name
    return None
