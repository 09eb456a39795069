"""What an experiment found, for pairs or for the whole network."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphs.jit import Floats
from graphs.network import Network, Node
from routing.events.timeline import Window
from routing.experiments.executor import execute_jobs
from routing.experiments.metrics import average_runs
from routing.experiments.plan import Job, Plan
from routing.experiments.records import Results, Summary, get_versions, to_json_value
from routing.experiments.sketches import check_regret, compute_bin_edges
from routing.experiments.utilisation import is_over
from routing.experiments.whole_network import WholeNetwork, get_traffic
from routing.load.result import DemandResults, build_split_frame

if TYPE_CHECKING:
    import pandas as pd

NESTED = ("baseline", "windows", "sketch", "settings", "links", "demands", "splits")
ENDS = ("source", "target")


class Harm(NamedTuple):
    """One part under one model of the losses, as means over seeds.

    With events, each figure is what they added over the whole run.
    """

    model: int
    part: int
    unreachable: float
    lost: float
    """Under the policy that lost most."""
    costs: dict[int, float]
    """By the position of each policy that is judged, its mean latency with lost rounds charged."""

    @property
    def severity(self) -> tuple[float, ...]:
        """Among those that nothing harmed, the ones that gained most come first."""
        costs = [0.0, *self.costs.values()]
        return self.unreachable, max(costs), -min(costs)


def rank_by_harm(plan: Plan, runs: dict[Job, list[Summary]]) -> list[Harm]:
    harms = []
    for model, part in dict.fromkeys(job[:2] for job in runs):
        by_policy = zip(*(runs[Job(model, part, seed)] for seed in plan.seeds), strict=True)
        ran = {i: own for i, own in enumerate(by_policy) if "skipped" not in own[0]}
        judged = {i: own for i, own in ran.items() if not plan.policies[i].entry.is_oracle} or ran
        unreachable, lost, costs = (
            {
                i: _compute_mean([_get_increase(run, key) for run in own])
                for i, own in judged.items()
            }
            for key in ("unreachable", "lost", "mean_cost")
        )
        worst_counts = max(unreachable.values(), default=0), max(lost.values(), default=0)
        harms.append(
            Harm(model, part, *worst_counts, {i: c for i, c in costs.items() if not np.isnan(c)})
        )
    return sorted(harms, key=lambda harm: harm.severity, reverse=True)


def _get_increase(run: Summary, key: str) -> float:
    if "windows" not in run:
        return run[key]
    return run["windows"][-1][key] - run["windows"][-1][f"baseline_{key}"]


def _compute_mean(values: list[float]) -> float:
    known = [value for value in values if not np.isnan(value)]
    return sum(known) / len(known) if known else np.nan


class Comparison(Results):
    """Each figure is a mean over seeds of the mean over pairs; `NAME_ci` is its 95% half-width.

    Attributes:
        rows: a dict for each policy and each swept value of the losses.
        baseline: with events, the same without them.
        differences: with events, a dict for each window and row; the whole run comes last.
    """

    def __init__(
        self, plan: Plan, runs: dict[Job, list[Summary]], workers: int | None = None
    ) -> None:
        self.experiment = plan
        self.runs = runs
        self.metrics = plan.scope.metrics
        self._workers = workers
        self._sketched = {plan.sketched: dict(runs)}
        self.unit = plan.build_adversary().unit
        self.rows = self._build_rows(lambda run: run)
        self.baseline = self._build_rows(lambda run: run["baseline"]) if plan.timeline else None
        self.windows = [*plan.windows, Window("whole run", 0, plan.rounds)] if plan.timeline else []
        self.differences = [
            {"window": i, "event": window.event, "start": window.start, "end": window.end, **row}
            for i, window in enumerate(self.windows)
            for row in self._build_rows(lambda run, i=i: run["windows"][i])  # type: ignore[misc]
            if "skipped" not in row
        ]

    @cached_property
    def labels(self) -> list[str]:
        """Each policy's label, without the swept values of the losses."""
        by_policy = zip(self.experiment.policies, *self.runs.values(), strict=True)
        return [
            spec.get_label([run.get("settings", {}) for run in runs]) for spec, *runs in by_policy
        ]

    @cached_property
    def harms(self) -> list[Harm]:
        """Each pair under each value of the losses, from the one that came to the most harm."""
        return rank_by_harm(self.experiment, self.runs)

    def curves(self, pair: Sequence[Node] | None = None, regret: str = "hindsight") -> pd.DataFrame:
        """A row for each value of the losses, seed, policy and bin of rounds, for one's own charts.

        There are about 250 bins. `round` is a bin's last, `loss` its mean, `undelivered` the share
        of its rounds that were lost or unreachable, and `regret` and `bound` are at its end.
        With events, `baseline` is the loss without them.

        Args:
            pair: by default, the one that came to the most harm.
            regret: against the best fixed path in "hindsight", the best one of each "prefix" of
                the run, or the "clairvoyant".
        """
        import pandas as pd

        plan = self.experiment
        part = self.harms[0].part
        if pair is not None:
            ends = tuple(plan.network.nodes[plan.network.node_index(node)] for node in pair)
            if ends not in plan.pairs:
                raise ValueError(f"{pair!r} is not one of the experiment's pairs")
            part = plan.pairs.index(ends)
        rounds = compute_bin_edges(plan)[1:] - 1
        when = {"round": rounds}
        if (times := plan.build_adversary().times) is not None:
            when["time"] = times[rounds]
        keys = [
            "loss",
            "undelivered",
            *(["baseline"] if plan.timeline else []),
            "regret",
            "bound",
        ]
        frames = [
            pd.DataFrame(where | when | {key: run["sketch"][key] or np.nan for key in keys})
            for where, run in self._label_runs(
                self._load_sketches(range(len(plan.models)), part, regret)
            )
            if "sketch" in run
        ]
        return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()

    def get_sketches(self, model: int, part: int, regret: str) -> dict[str, list[Summary]]:
        """By label, each seed's curves."""
        by_policy = zip(
            self.labels, *self._load_sketches([model], part, regret).values(), strict=True
        )
        return {k: [r["sketch"] for r in runs] for k, *runs in by_policy if "sketch" in runs[0]}

    def get_configuration(self) -> Summary:
        """What it takes to repeat the experiment."""
        plan = self.experiment
        return to_json_value(
            {
                "network": plan.network.name,
                "losses": " | ".join(model.name for model in plan.models),
                **plan.given,
                "pairs": plan.scope.given,
                "policies": [spec.name for spec in plan.policies],
                "rounds": plan.rounds,
                "seeds": plan.seeds,
                **plan.feedback_options,
                "events": plan.events,
            }
        )

    def to_dict(self) -> Summary:
        """What `--json` prints."""
        plan = self.experiment
        found = self.get_configuration()
        if len(plan.scope.parts) == 1:
            found |= zip(ENDS, plan.scope.parts[0], strict=False)
        found["policies"] = self.rows
        if self.baseline:
            found |= {"differences": self.differences, "baseline": self.baseline}
        about = {"unit": self.unit, "assumptions": plan.assumptions, "versions": get_versions()}
        return to_json_value(found | about)

    def to_frame(self) -> pd.DataFrame:
        """A row for each run: losses, pair, seed, policy and, with events, with or without them.

        The figures for the first event's window are in the columns `event1_...`, and so on.
        """
        import pandas as pd

        records = []
        clock = self.experiment.clock
        events = {
            f"event{number}": f"{window.event}, {clock.format_span(window.start, window.end)}"
            for number, window in enumerate(self.experiment.windows, 1)
        }
        for where, run in self._label_runs(self.runs):
            with_events = where | ({"events": True} if events else {}) | _flatten_summary(run)
            baseline = {}
            for column, figures in zip(events, run.get("windows", ()), strict=False):
                with_events[column] = baseline[column] = events[column]
                for key, value in figures.items():
                    plain = key.removeprefix("baseline_")
                    (with_events if plain == key else baseline)[f"{column}_{plain}"] = value
            records.append(with_events)
            if "baseline" in run:
                records.append(
                    where | {"events": False} | _flatten_summary(run["baseline"]) | baseline
                )
        return pd.DataFrame(records)

    def links_frame(self) -> pd.DataFrame:
        """Under traffic, a row for each link: its peak utilisation on static routes."""
        import pandas as pd

        plan = self.experiment
        frames = []
        for position, losses in enumerate(plan.models):
            for network, peaks, with_events in plan.compute_static_peaks(position):
                where = {"losses": losses.name, **losses.swept}
                where |= {"events": with_events} if plan.timeline else {}
                names = list(map(network.label, range(network.n_edges)))
                frames.append(pd.DataFrame(where | {"link": names, "link_peak_utilisation": peaks}))
        return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()

    def to_export_frames(self) -> dict[str, pd.DataFrame]:
        """A frame for each kind of record."""
        return {"run": self.to_frame(), "link": self.links_frame()}

    def __repr__(self) -> str:
        return self._build_report().format_text()

    def _load_sketches(
        self, models: Sequence[int], part: int, regret: str
    ) -> dict[Job, list[Summary]]:
        """These jobs with their sketches. Those that were made without are run again."""
        plan = copy.copy(self.experiment)
        known = self._sketched.setdefault(regret, {})
        plan.sketched = check_regret(regret)
        jobs = [Job(model, part, seed) for model, seed in itertools.product(models, plan.seeds)]
        missing = [job for job in jobs if job not in known]
        if not plan.models[0].is_pure:
            known |= {
                job: [_select_regret(run, regret) for run in self.runs[job]] for job in missing
            }
        elif missing:
            known |= execute_jobs(plan, missing, self._workers)
        return {job: known[job] for job in jobs}

    def _label_runs(self, runs: dict[Job, list[Summary]]) -> Iterator[tuple[Summary, Summary]]:
        """Each run, after the columns that tell it from the others."""
        plan = self.experiment
        for job, summaries in runs.items():
            losses = plan.models[job.model]
            ends = dict(zip(ENDS, map(str, plan.scope.parts[job.part]), strict=False))
            where = {"losses": losses.name, **losses.swept, **ends, "seed": job.seed}
            for spec, summary in zip(plan.policies, summaries, strict=True):
                yield where | {"policy": spec.name}, summary

    def _build_rows(self, pick: Callable[[Summary], Summary]) -> list[Summary]:
        plan = self.experiment
        rows = []
        for position, model in enumerate(plan.models):
            jobs = [summaries for job, summaries in self.runs.items() if job.model == position]
            for spec, runs in zip(plan.policies, zip(*jobs, strict=True), strict=True):
                label = spec.get_label([run.get("settings", {}) for run in runs], model.swept)
                swept = {"losses": model.swept} if model.swept else {}
                rows.append(
                    {"name": spec.name, "label": label, **swept, **self._compute_mean(runs, pick)}
                )
        return rows

    def _compute_mean(self, runs: Sequence[Summary], pick: Callable[[Summary], Summary]) -> Summary:
        if skipped := next((run for run in runs if "skipped" in run), None):
            return skipped
        return average_runs(
            [_flatten_summary(pick(run)) for run in runs], len(self.experiment.seeds), self.metrics
        )


def _flatten_summary(run: Summary) -> Summary:
    return {key: value for key, value in run.items() if key not in NESTED} | run.get("settings", {})


def _select_regret(run: Summary, regret: str) -> Summary:
    """`run`, with the curve of this kind of regret, from among those that it recorded."""
    if "sketch" not in run:
        return run
    sketch = run["sketch"] | {"regret": run["sketch"]["regrets"][regret]}
    if regret == "clairvoyant":
        sketch["bound"] = None
    return run | {"sketch": sketch}


class LoadComparison(Comparison):
    """Each direction of a link counts as a link. Its figures are means over seeds."""

    @property
    def over(self) -> float:
        """The utilisation past which a link is listed."""
        assert isinstance(self.experiment.scope, WholeNetwork)
        return self.experiment.scope.over

    @property
    def network(self) -> Network:
        """With any links that the events add."""
        return (self.experiment.timeline or self.experiment).network

    @cached_property
    def by_row(self) -> dict[int, list[Summary]]:
        """Each seed's run, by position in `rows`, for the policies that were not skipped."""
        plan = self.experiment
        return {
            row: [self.runs[Job(model, 0, seed)][policy] for seed in plan.seeds]
            for row in range(len(self.rows))
            for model, policy in [divmod(row, len(plan.policies))]
            if "skipped" not in self.rows[row]
        }

    @cached_property
    def loads(self) -> dict[int, dict[str, Floats]]:
        """By row, each edge's last `load` and `utilisation`, `peak_utilisation`, `rounds_over`."""
        return {
            row: {key: np.mean([r["links"][key] for r in runs], axis=0) for key in runs[0]["links"]}
            for row, runs in self.by_row.items()
        }

    @cached_property
    def links(self) -> list[Summary]:
        """From the busiest: its name, whether it is `over` the limit, and each row's figures."""
        if not self.loads:
            return []
        peaks = np.max([own["peak_utilisation"] for own in self.loads.values()], axis=0)
        return [
            {
                "link": self.network.link(edge),
                "peak_utilisation": float(peaks[edge]),
                "over": bool(is_over(peaks[edge], self.over)),
                "policies": [
                    {key: self.rows[row][key] for key in ("name", "label")}
                    | {key: float(values[edge]) for key, values in own.items()}
                    for row, own in self.loads.items()
                ],
            }
            for edge in np.argsort(-peaks, kind="stable").tolist()
        ]

    @cached_property
    def demand_columns(self) -> dict[int, dict[str, Floats]]:
        """By row: each demand's volume and results, as means over the seeds that have a value."""
        results: dict[int, dict[str, Floats]] = {}
        for row, runs in self.by_row.items():
            results[row] = {}
            for name in runs[0]["demands"]:
                values = np.ma.masked_invalid([run["demands"][name] for run in runs])
                results[row][name] = values.mean(axis=0).filled(np.nan)
        return results

    @cached_property
    def demand_results(self) -> list[Summary]:
        """A dict for each row and demand: the policy, the ends, the volume and the results."""
        records = []
        for row, columns in self.demand_columns.items():
            policy = {key: self.rows[row][key] for key in ("name", "label")}
            ends = self.get_demand_ends(row // len(self.experiment.policies))
            table = ends | {name: values.tolist() for name, values in columns.items()}
            for values in zip(*table.values(), strict=True):
                records.append(policy | dict(zip(table, values, strict=True)))
        return records

    def get_demand_ends(self, model: int) -> dict[str, list[Any]]:
        """Each demand's `source` and `target`, under one model of the traffic."""
        origins, destinations, _ = get_traffic(self.experiment, model).demands
        nodes = self.network.nodes
        return {
            "source": [nodes[origin] for origin in origins.tolist()],
            "target": [nodes[destination] for destination in destinations.tolist()],
        }

    def to_demand_frame(self) -> pd.DataFrame:
        """A row for each demand in each run, with the columns of `LoadRun.to_demand_frame`."""
        import pandas as pd

        frames = []
        for job, summaries in self.runs.items():
            ends = self.get_demand_ends(job.model)
            for where, run in self._label_runs({job: summaries}):
                if "demands" in run:
                    frames.append(pd.DataFrame(where | ends | run["demands"]))
        return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()

    def to_split_frame(self) -> pd.DataFrame:
        """Each run's split ratios in its last round, as in `LoadRun.to_split_frame`."""
        import pandas as pd

        if not self.experiment.keeps_splits:
            raise ValueError("the split ratios were not kept; use run(keep_splits=True)")
        frames = []
        for where, run in self._label_runs(self.runs):
            if "splits" in run:
                frame = build_split_frame(self.network, run["splits"])
                frames.append(pd.DataFrame(where | dict(frame.items())))
        return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()

    def curves(self, pair: Sequence[Node] | None = None, regret: str = "hindsight") -> pd.DataFrame:
        """A row for each value of the losses, seed, policy and bin of rounds.

        `utilisation` is the bin's highest; `latency`, `undelivered` and `moved` are its means.
        With events, the same without them are `baseline_latency` and so on.
        """
        import pandas as pd

        if pair is not None:
            raise ValueError("the whole network's curves are of all demands, not of a pair")
        rounds = compute_bin_edges(self.experiment)[1:] - 1
        when: dict[str, Any] = {"round": rounds}
        if (times := self.experiment.build_adversary().times) is not None:
            when["time"] = times[rounds]
        frames = [
            pd.DataFrame(where | when | run["sketch"]["series"])
            for where, run in self._label_runs(self.runs)
            if "sketch" in run
        ]
        return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()

    def links_frame(self) -> pd.DataFrame:
        """A row for each link in each run."""
        import pandas as pd

        names = {"link": list(map(self.network.label, range(self.network.n_edges)))}
        frames = [
            pd.DataFrame(where | names | {f"link_{key}": v for key, v in run["links"].items()})
            for where, run in self._label_runs(self.runs)
            if "links" in run
        ]
        return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()

    def to_export_frames(self) -> dict[str, pd.DataFrame]:
        """The demands' results have a prefix, as the runs have columns with the same names."""
        frame = self.to_demand_frame()
        if not frame.empty:
            names = {name: f"demand_{name}" for name in ("volume", *DemandResults._fields)}
            frame = frame.astype({"source": str, "target": str}).rename(columns=names)
        return super().to_export_frames() | {"demand": frame}

    def get_configuration(self) -> Summary:
        return super().get_configuration() | {"over": self.over}

    def to_dict(self) -> Summary:
        return super().to_dict() | to_json_value(
            {"links": self.links, "demand_results": self.demand_results}
        )
