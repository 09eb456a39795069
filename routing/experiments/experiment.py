"""`Experiment`: the one configuration behind the command line, scenario files and Python."""

from __future__ import annotations

import copy
import os
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import Field, StrictFloat, StrictInt

from graphs.io import files
from graphs.io.files import File
from graphs.io.trace import Trace
from graphs.network import Network, Node
from graphs.validation import make_unknown_name_error, validate_integer
from routing.concurrency import count_workers
from routing.events.kinds import Schema
from routing.events.timeline import Timeline
from routing.experiments.executor import execute_jobs
from routing.experiments.models import open_losses
from routing.experiments.pairs import Pairs
from routing.experiments.plan import Plan, Scope
from routing.experiments.records import Progress
from routing.experiments.results import Comparison, LoadComparison
from routing.experiments.whole_network import WholeNetwork
from routing.registry import LOAD_POLICIES, LOSSES
from routing.simulation import Feedback
from routing.specs.policies import TUNINGS, list_default_policies, read_policies

DEFAULT_SEEDS = 4
DEFAULT_LOSSES = "drift"
MAX_RUNS = 5_000_000


class Experiment(Plan):
    """Policies compared on the same losses. Everything is checked here, before anything runs.

    Args:
        network: a `Network`, a `Trace`, or anything that `graphs.load` reads.
        source, target: the ends; by default a far-apart pair.
        pairs: several pairs instead, or "all"; or "demands", for all of the traffic at once.
        losses: a kind such as "traffic:load=0.9", a table with a `kind`, a file, or anything
            that `simulate` takes.
        demands: a file, a DataFrame or `graphs.Demands`. They imply losses of the kind "traffic".
        share: how much of each demand follows the policy; a list is swept.
        packet_size, buffer, queue, engine, round_duration, sources: as for `adversaries.Traffic`,
            which they imply. A list of packet sizes is a mix; a list of any other is swept.
        over: in the whole network, the utilisation past which a link is listed; by default 0.8.
        policies: names such as "ftpl:tuning=theory", tables with a `name`, or classes.
        seeds: how many, from 0, or a list. By default 4, or 1 if nothing is random.
        tuning: "auto" or "theory", for the policies that do not say.
        events: tables, as in a scenario file. Each run is then made with and without them.
        feedback, probes, lag, detect, timeout: what a policy is told and when, as in `simulate`.
            A list of lags is swept.
        reading: the options of `graphs.Reading`, for the files among the above.
        default_losses: the kind to use where neither `losses` nor `network` says.

    In a table of options, a list is swept.

    >>> comparison = Experiment("parallel:2", losses="trap", policies=["ftl"], rounds=101).run()
    >>> comparison.rows[0]["regret"]
    50.0
    """

    def __init__(
        self,
        network: Network | Trace | File,
        source: Node | None = None,
        target: Node | None = None,
        *,
        pairs: str | Iterable[Sequence[Node]] | None = None,
        losses: Any = None,
        demands: Any = None,
        share: Any = None,
        packet_size: Any = None,
        buffer: Any = None,
        queue: Any = None,
        engine: Any = None,
        round_duration: Any = None,
        sources: Any = None,
        over: float | str | None = None,
        policies: Any = None,
        rounds: int | None = None,
        seeds: int | Iterable[int] | None = None,
        tuning: str = "auto",
        events: Sequence[Mapping[str, Any]] = (),
        feedback: str = "full",
        probes: int = 0,
        lag: int | str | Sequence[int] = 0,
        detect: int | None = None,
        timeout: float | None = None,
        reading: Mapping[str, Any] | None = None,
        default_losses: str = DEFAULT_LOSSES,
    ) -> None:
        if tuning not in TUNINGS:
            raise make_unknown_name_error("tuning", tuning, TUNINGS)
        lags = _parse_lags(lag)
        told = Feedback(feedback, probes, max(lags), detect, timeout)
        is_whole = isinstance(pairs, str) and pairs == WholeNetwork.given
        if policies is None and not is_whole:
            specs = list_default_policies(tuning, told)
        else:
            specs = read_policies(LOAD_POLICIES if policies is None else policies, tuning, is_whole)
        files.inputs.update(str(file) for spec in specs for file in spec.files)
        traffic_options = {
            "demands": demands,
            "share": share,
            "packet_size": packet_size,
            "buffer": buffer,
            "queue": queue,
            "engine": engine,
            "round_duration": round_duration,
            "sources": sources,
        }
        named = {"network": network, "losses": losses, **traffic_options}
        written = str, os.PathLike, dict, list, int, float
        given = {key: value for key, value in named.items() if isinstance(value, written)}
        if isinstance(losses, list):
            del given["losses"]  # an array
        given |= {"reading": dict(reading or {}), "tuning": tuning}
        default = "traffic" if is_whole else default_losses
        network, models = open_losses(
            network, losses, reading, default_kind=default, steady=is_whole, **traffic_options
        )
        if len(lags) > 1:
            models = [replace(m, swept=m.swept | {"lag": lag}) for m in models for lag in lags]
        if is_whole and (source is not None or target is not None):
            raise ValueError("give source and target, or pairs, but not both")
        if over is not None and not is_whole:
            raise ValueError(f'over={over} requires the whole network, pairs="demands"')
        scope: Scope = WholeNetwork(over) if is_whole else Pairs(network, source, target, pairs)
        listed = _read_seeds(DEFAULT_SEEDS if seeds is None else seeds)
        super().__init__(network, scope, models, specs, listed, told, given)
        if len(scope.parts) == 1 or not all(model.is_pure for model in models):
            self.sketched = "hindsight"  # otherwise the pair that is drawn is run again
        runs = len(models) * len(scope.parts) * len(self.seeds) * len(specs)
        validate_integer("the number of runs", runs, most=MAX_RUNS)
        first = self.build_adversary()
        default_rounds = first.rounds or scope.default_rounds
        self.rounds = first.resolve_round_count(default_rounds if rounds is None else rounds)
        self.timeline = Timeline(events, first, self.rounds) if events else None
        for spec in specs:
            if reason := scope.find_skip_reason(self, spec, named=policies is not None):
                self.skipped[spec.name] = reason
        if seeds is None and not scope.is_random(self):
            self.seeds = [0]

    def run(
        self,
        *,
        workers: int | None = None,
        scheduler: str | None = None,
        out: File | None = None,
        progress: Progress = None,
        keep_splits: bool = False,
    ) -> Comparison:
        """Run on `workers` threads, by default one a core, or on a Dask `scheduler`.

        `out` is a folder that keeps each finished run, so that a repeat does only what is missing.
        `progress` is told the share that is done. `keep_splits` is for `to_split_frame`.
        """
        if keep_splits and not isinstance(self.scope, WholeNetwork):
            raise ValueError('split ratios require the whole network: pairs = "demands"')
        self.keeps_splits = keep_splits
        jobs = self.list_jobs()
        running = copy.copy(self)
        running.threads = 1 if scheduler else max(count_workers(workers) // len(jobs), 1)
        found = LoadComparison if isinstance(self.scope, WholeNetwork) else Comparison
        return found(self, execute_jobs(running, jobs, workers, scheduler, out, progress), workers)

    def copy_with_events(self, events: Sequence[Mapping[str, Any]]) -> Experiment:
        clone = copy.copy(self)
        clone.timeline = Timeline(events, self.build_adversary(), self.rounds)
        return clone


def _read_seeds(seeds: int | Iterable[int]) -> list[int]:
    if not isinstance(seeds, Iterable):
        return list(range(validate_integer("seeds", seeds, most=MAX_RUNS)))
    listed = list(dict.fromkeys(validate_integer("a seed", seed, least=0) for seed in seeds))
    if not listed:
        raise ValueError("seeds is an empty list")
    return listed


def _parse_lags(lag: int | str | Sequence[int]) -> list[int]:
    values: Any = lag if isinstance(lag, Iterable) else [lag]
    if isinstance(lag, str):
        values = [int(text) if text.strip().isdigit() else text for text in lag.split(",")]
    lags = list(dict.fromkeys(validate_integer("lag", value, least=0) for value in values))
    if not lags:
        raise ValueError("lag is an empty list")
    return lags


Name = StrictInt | str
Share = StrictFloat | str
Amount = StrictInt | StrictFloat | str


class Scenario(Schema):
    network: str | dict[str, Any] = Field(description="a name, a file, or a table with a file")
    source: Name | None = Field(None, description="a node's name, in quotes")
    target: Name | None = Field(None, description="a node's name, in quotes")
    pairs: str | list[tuple[Name, Name]] | None = Field(
        None, description='"all", "demands" or [["a", "b"], ...]'
    )
    losses: str | dict[str, Any] | None = Field(
        None, description="a kind, a file, or a [losses] table"
    )
    demands: str | list[str] | None = Field(None, description="a file")
    share: Share | list[Share] | None = Field(None, description="a share such as 0.5, or a list")
    packet_size: Amount | list[Amount] | list[list[Amount]] | None = Field(
        None, description="a size in bytes, or a list of equally likely ones"
    )
    buffer: Amount | list[Amount] | None = Field(
        None, description='a time or a size, such as "20ms" or "2MB", a column, or a list'
    )
    queue: Amount | list[Amount] | None = Field(None, description="a time, or a list")
    engine: str | list[str] | None = Field(None, description='"flow" or "packet", or a list')
    round_duration: Amount | list[Amount] | None = Field(None, description="a time, or a list")
    sources: str | list[str] | None = Field(None, description='"poisson" or "on-off", or a list')
    over: Share | None = Field(None, description='a utilisation, such as 0.8 or "80%"')
    policies: str | list[str | dict[str, Any]] | None = Field(
        None, description="a list of names or tables"
    )
    rounds: StrictInt | None = None
    seeds: StrictInt | list[StrictInt] | None = Field(
        None, description="a count or a list of seeds"
    )
    tuning: str = "auto"
    feedback: str = "full"
    probes: StrictInt = 0
    lag: StrictInt | list[StrictInt] = Field(0, description="a number of rounds, or a list")
    detect: StrictInt | None = None
    timeout: StrictFloat | None = None
    events: list[dict[str, Any]] = Field([], description="tables headed [[events]]")


def load_scenario(file: files.File, **overrides: Any) -> Experiment:
    """The experiment in a TOML file, whose paths are relative to it. Keywords replace its keys."""
    directory = Path(file).parent

    def resolve_path(name: Any) -> Any:
        """A file beside the scenario, or else the name as it is, such as a catalogue key."""
        if isinstance(name, list):
            return [resolve_path(part) for part in name]
        is_file = (
            name
            and isinstance(name, str)
            and ((directory / name).exists() or (Path(name).suffix and "=" not in name))
        )
        return str(directory / name) if is_file else name

    with files.name_file_in_errors(file):
        given = dict(Scenario.validate_table(tomllib.loads(files.read_text(file)) | overrides))
        network = given.pop("network")
        losses = given.pop("losses")
        reading = {}
        if isinstance(network, dict):
            reading = {key: value for key, value in network.items() if key != "file"}
            if "file" not in network:
                raise ValueError("the table [network] needs a file")
            network = network["file"]
            if reading.get("nodes") != "none" and "nodes" in reading:
                reading["nodes"] = resolve_path(reading["nodes"])
        if isinstance(losses, dict):
            losses = {
                key: resolve_path(v) if key in ("file", "demands") else v
                for key, v in losses.items()
            }
        elif losses not in LOSSES:
            losses = resolve_path(losses)
        given["demands"] = overrides.get("demands") or resolve_path(given["demands"])
        return Experiment(resolve_path(network), losses=losses, reading=reading, **given)
