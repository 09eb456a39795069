"""Policies written in Python: `WeightPolicy`, and the adapter for any class with two methods."""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from typing import Any, ClassVar, Protocol

import numpy as np
from numpy.typing import ArrayLike

from graphs.jit import Flags, Floats, Indices
from graphs.network import Edge, Network, Node
from graphs.path import Path
from graphs.validation import NoPath
from routing.losses import LOST_ROUND
from routing.policies.base.learner import Learner, TotalsLearner
from routing.policies.base.policy import Policy


class Interpreted(TotalsLearner, compiles=False):
    def __init__(self, policy: WeightPolicy) -> None:
        super().__init__(policy.problem, policy._key, explores=policy.needs != "full")
        self.policy = policy
        self.shared_out = np.full(policy.network.n_edges, np.nan)

    def select_route(self) -> bool:
        policy = self.policy
        policy.random = np.random.default_rng([policy.seed, policy.rounds])
        weights = policy.network.weights(policy.weights())
        policy.problem.check_signs(weights, f"{type(policy).__name__}.weights: ")
        return self.select_shortest_path(weights)

    def observe_total(self, edges: Indices, total: float) -> None:
        """Apportion `total` to `edges` in proportion to their mean losses."""
        means = self.estimate.compute_means()[edges]
        proportions = means if means.any() else self.estimate.prior.declared[edges]
        shares = (
            proportions / proportions.sum()
            if proportions.any()
            else np.ones(len(edges)) / len(edges)
        )
        lost_round_cost = LOST_ROUND * (means.sum() or np.nan)
        self.shared_out[edges] = shares * (lost_round_cost if total == np.inf else total)

    def observe_losses(self, losses: Floats, largest: float) -> None:
        if largest == np.inf:
            losses = np.where(np.isnan(losses), self.shared_out, losses)
        self.shared_out[:] = np.nan
        self.estimate.record_losses(losses, largest)
        self.policy.measured = losses < np.inf
        self.policy.learn((self.estimate.filled if self.estimate.n_gaps else losses).copy())


class WeightPolicy(Policy):
    """Subclass it with `weights` and `learn`; it handles failures, gaps, ties and validation.

    >>> class LastRound(WeightPolicy):
    ...     last = "delay"
    ...     def weights(self):
    ...         return self.last
    ...     def learn(self, losses):
    ...         self.last = losses
    >>> import routing
    >>> routing.check_policy(LastRound)
    """

    random: np.random.Generator
    """The random generator for `weights`, determined by the seed and the round index."""
    measured: Flags
    """For `learn`: the edges whose losses are measurements, and not estimates."""
    needs: ClassVar[str | None] = "total"

    def __init__(
        self, network: Network, source: Node, target: Node, *, seed: int | None = None
    ) -> None:
        super().__init__(network, source, target, seed)
        self._built_in = {
            *vars(self),
            "_built_in",
            "learner",
            "measured",
            "_choose",
            "_update",
            "_path",
        }
        self.learner = Interpreted(self)

    def weights(self) -> str | ArrayLike:
        """Return a weight per edge, or an attribute name. Negative weights require a DAG."""
        raise NotImplementedError

    def learn(self, losses: Floats) -> None:
        """Learn from a round's `losses`, in which unmeasured and failed edges have estimates."""

    def with_network(self, network: Network) -> Any:
        raise ValueError(f"{type(self).__name__} must define with_network to say what carries over")

    def __reduce__(self) -> tuple[Any, ...]:
        user_attributes = {
            name: value for name, value in vars(self).items() if name not in self._built_in
        }
        return (
            _rebuild_policy,
            (
                type(self),
                (self.network, self.source, self.target),
                self.seed,
                self._export_state(),
            ),
            user_attributes,
        )


def _rebuild_policy(
    cls: type[WeightPolicy], topology: tuple[Network, Node, Node], seed: int, state: Any
) -> WeightPolicy:
    policy = cls.__new__(cls)
    WeightPolicy.__init__(policy, *topology, seed=seed)
    policy.learner.restore_state(state)
    return policy


class RoutingPolicy(Protocol):
    """The interface that `simulate` requires of a policy."""

    def choose(self, down: Iterable[Edge] | None = None) -> Path: ...
    def update(self, losses: Floats) -> None: ...


class Delegate(Learner, compiles=False):
    """Calls a user's policy. It passes `down` only if `is_told`; else the policy infers it."""

    def __init__(self, wrapper: Policy, policy: Any) -> None:
        super().__init__(wrapper.problem, 0)
        self.policy = policy
        self.problem = wrapper.problem
        self.name = type(policy).__name__
        parameters = inspect.signature(policy.choose).parameters.values()
        self.takes_down = bool(parameters)
        self.is_told = any(p.default is p.empty and p.kind < p.VAR_POSITIONAL for p in parameters)
        self.checked: object = None
        self.has_total = False

    def select_route(self) -> bool:
        down = self.outages.down
        kwargs = {"down": np.flatnonzero(down).tolist()} if self.is_told and self.takes_down else {}
        try:
            path = self.policy.choose(**kwargs)
        except NoPath:
            if self.select_shortest_path(self.metric) and self.is_told:
                raise ValueError(
                    f"{self._describe_round()} raised NoPath, but a path is up"
                ) from None
            return False
        if path is not self.checked:
            if not isinstance(path, Path) or not self.problem.is_path(path.edges):
                raise ValueError(
                    f"{self._describe_round()} returned {path!r}, which is not a simple "
                    f"graphs.Path from {self.problem.source} to {self.problem.target}"
                )
            self.checked = path
        if self.is_told and down[path.edges].any():
            if not self.select_shortest_path(self.metric):
                return False
            link = self.problem.network.label(path.edges[down[path.edges]][0])
            raise ValueError(f"{self._describe_round()} used the link {link}, which is in `down`")
        self.route.set_edges(path.edges)
        return True

    def observe_total(self, edges: Indices, total: float) -> None:
        self.has_total = True
        if len(edges):
            self.policy.update_path(Path(self.problem.network, edges), float(total))

    def observe_losses(self, losses: Floats, largest: float) -> None:
        if not (self.has_total and np.isnan(losses).all()):
            self.policy.update(losses.copy())

    def pick_probes(self, out: Indices) -> int:
        if not callable(getattr(self.policy, "probes", None)):
            return self.pick_probes_round_robin(out)
        edges = self.problem.network.get_edge_indices(self.policy.probes(len(out)))[: len(out)]
        out[: len(edges)] = edges
        return len(edges)

    def _describe_round(self) -> str:
        return f"round {self.rounds}: {self.name}.choose"


class Adapter(Policy):
    """Wraps any object with `choose` and `update`, and checks each path that it returns."""

    def __init__(self, policy: RoutingPolicy) -> None:
        self.policy = policy
        if not all(
            callable(getattr(policy, method_name, None)) for method_name in ("choose", "update")
        ) or isinstance(policy, type):
            raise ValueError(
                f"{policy!r} is not a policy: expected an object with choose and update"
            )
        if all(hasattr(policy, name) for name in ("network", "source", "target")):
            topology: Any = [getattr(policy, name) for name in ("network", "source", "target")]
        else:
            path = policy.choose()
            if not isinstance(path, Path) or not len(path):
                raise ValueError(
                    f"{type(policy).__name__}.choose returned {path!r}, not a graphs.Path"
                )
            topology = path.network, path.nodes[0], path.nodes[-1]
        super().__init__(topology[0], topology[1], topology[2], seed=0)
        self.learner = Delegate(self, policy)
        if isinstance(policy, Policy):
            self._lock = policy._lock


def as_policy(policy: RoutingPolicy) -> Policy:
    """Return `policy` if all its logic is in its learner, or else an `Adapter` for it."""
    if isinstance(policy, Policy):
        methods = [
            getattr(type(policy), method)
            for method in ("choose", "update", "update_path", "probes")
        ]
        if all(method.__module__.startswith("routing.") for method in methods):
            return policy
    return Adapter(policy)
