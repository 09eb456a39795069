"""What an experiment is to run: its jobs, and the scope that says what each job routes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from graphs.attributes.measures import describe_drained_edges
from graphs.jit import Floats
from graphs.network import Network, Node
from routing.adversaries.adversary import Adversary
from routing.adversaries.traffic import Traffic
from routing.events.clock import Clock
from routing.events.timeline import Timeline, Window
from routing.experiments.metrics import Metric
from routing.experiments.models import LossModel
from routing.experiments.records import Summary
from routing.experiments.utilisation import compute_static_peaks
from routing.simulation import Feedback
from routing.specs.policies import PolicySpec

Watch = Callable[[float, float], None] | None
"""Is told the rounds just played, and the seconds that they took."""


def to_keywords(feedback: Feedback) -> dict[str, Any]:
    """As the keywords of `simulate`."""
    return {"feedback" if key == "kind" else key: value for key, value in vars(feedback).items()}


class Job(NamedTuple):
    """Every policy, on one model of the losses, one part of the scope and one seed."""

    model: int
    part: int
    seed: int


class Scope:
    """Whose traffic the policies route, and what is measured of it."""

    metrics: ClassVar[tuple[Metric, ...]]
    name: str
    given: Any
    """The value of `pairs` that asks for it."""
    parts: list[tuple[Node, ...]]
    """What is run apart and then averaged: each is a source and a target, or else empty."""
    notes: list[str]
    default_rounds = 1000

    def is_random(self, plan: Plan) -> bool:
        """Whether seeds can differ."""
        return True

    def can_share_losses(self, plan: Plan, model: int, worker_count: int) -> bool:
        """Return whether a batch of this loss model's jobs can generate its losses once."""
        return False

    def run_task(self, plan: Plan, jobs: list[Job], watch: Watch = None) -> Iterator[list[Summary]]:
        """Run `jobs`, which have the same loss model and seed, and yield the summaries of each.

        A policy's summary has why it is `skipped`, or else its metrics and `settings`.

        With events there are also `baseline`, the same without them, and `windows`, the metrics of
        each event and then of the whole run. If `plan.sketched`, `sketch` has what charts need.
        """
        raise NotImplementedError

    def find_skip_reason(self, plan: Plan, spec: PolicySpec, named: bool) -> str | None:
        """Why a policy is to be skipped, if it is. A mistake in its options is an error."""
        raise NotImplementedError


@dataclass(eq=False, repr=False)
class Plan:
    network: Network
    scope: Scope
    models: list[LossModel]
    policies: list[PolicySpec]
    seeds: list[int]
    feedback: Feedback
    given: dict[str, Any]
    """The arguments as the user wrote them, where the fields above do not say."""
    rounds: int = 0
    timeline: Timeline | None = None
    skipped: dict[str, str] = field(default_factory=dict)
    sketched: str | None = None
    """The kind of regret that each run is to be sketched with, if any."""
    keeps_splits: bool = False
    """Whether each of the whole network's runs keeps its last split ratios."""
    threads: int = 1
    """How many one job may use. They change no number."""

    def list_jobs(self) -> list[Job]:
        choices = range(len(self.models)), range(len(self.scope.parts)), self.seeds
        return [Job(*job) for job in itertools.product(*choices)]

    def build_adversary(self, job: Job = Job(0, 0, 0)) -> Adversary:  # noqa: B008
        """A job's losses, without the events."""
        return self.models[job.model].build_adversary(
            self.network, self.scope.parts[job.part], job.seed
        )

    def list_dependencies(self) -> list[Any]:
        """All that a job's outcome depends on, besides its seed."""
        return [
            self.network,
            type(self.scope),
            self.scope.parts,
            getattr(self.scope, "over", None),
            [(losses.name, losses.swept, losses.model) for losses in self.models],
            self.policies,
            self.seeds[0],  # its runs also keep their routes
            self.rounds,
            self.feedback,
            self.events,
            self.skipped,
            self.sketched,
            self.keeps_splits,
        ]

    @cached_property
    def clock(self) -> Clock:
        """It shows times in the zone in which the events were written, if they have one."""
        return Clock(self.build_adversary(), self.timeline.zone if self.timeline else None)

    @cached_property
    def pairs(self) -> list[tuple[Node, ...]]:
        return [part for part in self.scope.parts if part]

    def get_feedback(self, job: Job) -> Feedback:
        return replace(
            self.feedback, lag=self.models[job.model].swept.get("lag", self.feedback.lag)
        )

    @property
    def feedback_options(self) -> dict[str, Any]:
        """As the keywords of `Experiment`."""
        lags = dict.fromkeys(model.swept["lag"] for model in self.models if "lag" in model.swept)
        return to_keywords(self.feedback) | ({"lag": list(lags)} if lags else {})

    @property
    def events(self) -> list[Any]:
        return self.timeline.tables if self.timeline else []

    @property
    def windows(self) -> list[Window]:
        return self.timeline.windows if self.timeline else []

    @property
    def assumptions(self) -> list[str]:
        """Whatever was derived or assumed."""
        every = [self.build_adversary(Job(model, 0, 0)) for model in range(len(self.models))]
        notes = [*self.scope.notes, *self.network.notes]
        notes += describe_drained_edges(self.network.drained)
        notes += [note for losses in every for note in losses.notes]
        if self.timeline:
            notes += self.timeline.list_assumptions(every[0], self.feedback.detect)
            if isinstance(every[0], Traffic):
                for model in range(len(self.models)):
                    notes += self._summarise_background(model)
        return list(dict.fromkeys(notes))

    def compute_static_peaks(self, model: int) -> list[tuple[Network, Floats, bool]]:
        """Under traffic: each edge's peak utilisation, and whether that is with the events."""
        baseline = self.build_adversary(Job(model, 0, self.seeds[0]))
        if not isinstance(baseline, Traffic):
            return []
        scenarios: list[Any] = (
            [baseline, self.timeline.apply_to(baseline)] if self.timeline else [baseline]
        )
        return [
            (w.network, compute_static_peaks(w, self.rounds), w is not baseline) for w in scenarios
        ]

    def _summarise_background(self, model: int) -> list[str]:
        """What the events do to the traffic on static routes."""
        (_, before, _), (network, after, _) = self.compute_static_peaks(model)
        swept = self.models[model].setting
        return [
            (f"with {swept}, " if swept else "")
            + f"the loads above are without the events, which take static routing's peak from "
            f"{before.max():.0%} to {after.max():.0%}, on {network.label(after.argmax())}",
            *(
                ["background traffic reroutes at once, and demands with no path are dropped"]
                if self.pairs
                else []
            ),
        ]
