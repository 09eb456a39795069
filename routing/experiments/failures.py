"""Failing each link, node or shared-risk group in turn, and ranking them by the harm done."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from graphs.attributes.pairing import rank_edges, rank_names
from graphs.jit import Floats, Ints
from graphs.network import Network
from graphs.validation import format_list, make_unknown_name_error, validate_integer
from routing.adversaries.traffic import Traffic
from routing.concurrency import count_workers
from routing.events.clock import Clock
from routing.experiments.models import open_losses
from routing.experiments.records import Progress, Results, Summary, get_versions, to_json_value
from routing.experiments.utilisation import is_over, parse_limit
from routing.registry import FAILURE_POLICIES
from routing.traffic.assignment import Assignment
from routing.traffic.failures import TOLERANCE, FailureStudy, evaluate_failures

KINDS = ("links", "nodes", "groups")
TRAFFIC_OPTIONS = ("demands", "packet_size", "buffer", "queue", "engine")


class Failure(NamedTuple):
    where: Summary
    """Its "link", "node" or "group", as an event names it."""
    name: str
    edges: Ints

    @property
    def row(self) -> Summary:
        return {"failure": self.name, "link": None} | self.where


@dataclass(frozen=True, repr=False)
class Ranking(Results):
    """Failures, from the most harmful.

    Attributes:
        links: a dict for each failure. They are ranked by the share that is cut off or dropped,
            and then by `utilisation` or, for one pair, by the added latency. Ties go by name.
        metric: what static routing minimises.
        normal: for all demands, the figures of `links` with nothing down. Its `cut_off` has no
            path at all, and is left out of theirs.
        loads: for all demands, a dict for each direction of a link, from the busiest: its `normal`
            and `worst` utilisation, whether that is `over` the limit, and the `failure`, `round`
            and `time` that cause it.
    """

    network: str
    scope: str
    unit: str
    links: list[Summary]
    assumptions: list[str]
    metric: str
    configuration: Summary
    over: float | None = None
    normal: Summary | None = None
    loads: list[Summary] = field(default_factory=list)
    traffic: Traffic | None = None
    edges: list[Ints] = field(default_factory=list)
    """Those that go down in each of `links`."""

    def to_dict(self) -> Summary:
        """What `--json` prints."""
        shown = {key: v for key, v in vars(self).items() if key not in ("traffic", "edges")}
        return to_json_value(shown | {"versions": get_versions()})

    def to_export_frames(self) -> dict[str, Any]:
        """A DataFrame for each kind of record."""
        import pandas as pd

        failures = []
        for row in self.links:
            record = {
                key: row[key] for key in row if key not in ("link", "node", "group", "policies")
            }
            if "busiest_link" in row:
                record["busiest_link"] = format_link_name(row["busiest_link"], "->")
            for policy in row.get("policies", ()):
                record[f"{policy['label']}_change"] = policy["mean_loss_change"]
            failures.append(record)
        links = [row | {"link": format_link_name(row["link"], "->")} for row in self.loads]
        return {"failure": pd.DataFrame(failures), "link": pd.DataFrame(links)}

    def __repr__(self) -> str:
        worst = format_list((row["failure"] for row in self.links), 3)
        return f"<{len(self.links):,} failures of {self.network}, from the worst: {worst}>"


def rank_failures(
    network: Any,
    *,
    fail: str | Iterable[str] = "links",
    over: float | str | None = None,
    workers: int | None = None,
    progress: Progress = None,
    **options: Any,
) -> Ranking:
    """Rank by the harm to all demands or, given a pair, policies or other losses, to those.

    Args:
        fail: any of "links", "nodes" and "groups" (shared-risk groups).
        over: the utilisation past which a link is listed; by default 0.8.
        options: those of `Experiment`.
    """
    kinds = _parse_kinds(fail)
    limit = parse_limit(over)
    options = {key: value for key, value in options.items() if value is not None}
    given = {"network": network, **options}
    given = {
        k: v for k, v in given.items() if isinstance(v, str | os.PathLike | dict | int | float)
    }
    given["fail"] = kinds
    if options.get("pairs") == "demands":
        del options["pairs"]
    if options.keys() <= {"losses", "reading", "seeds", "rounds", *TRAFFIC_OPTIONS}:
        traffic_options = {name: options.get(name) for name in TRAFFIC_OPTIONS}
        _, models = open_losses(
            network,
            options.get("losses"),
            options.get("reading"),
            default_kind="traffic",
            steady=True,
            **traffic_options,
        )
        if isinstance(traffic := models[0].model, Traffic):
            if models[1:]:
                raise ValueError("failures are ranked under one model of the traffic, not a sweep")
            if "seeds" in options:
                raise ValueError(
                    "seeds requires a pair or policies; all demands have no randomness"
                )
            traffic.require_flow_engine()
            traffic = _truncate_rounds(traffic, options.get("rounds"))
            failures = list_failures(traffic.network, kinds)
            study = evaluate_failures(
                traffic.model, [f.edges for f in failures], count_workers(workers), progress
            )
            return _rank_for_demands(traffic, failures, study, limit, given)
    if over is not None:
        raise ValueError("over applies to all demands, not to a pair, policies or other losses")
    return _rank_for_policies(network, kinds, options, given, workers, progress)


def list_failures(network: Network, kinds: list[str]) -> list[Failure]:
    """Links, then nodes, then groups, each sorted by name. This order breaks a ranking's ties."""
    failures = []
    if "links" in kinds:
        failures += _list_link_failures(network)
    if "nodes" in kinds:
        ends = np.r_[network.tails, network.heads]
        starts = np.bincount(ends, minlength=network.n_nodes).cumsum()[:-1]
        touching = np.split(np.argsort(ends, kind="stable") % network.n_edges, starts)
        for index in np.argsort(rank_names(network.nodes)).tolist():
            if len(touching[index]):
                node = network.nodes[index]
                failures.append(Failure({"node": node}, f"node {node}", np.unique(touching[index])))
    if "groups" in kinds:
        if not (groups := network.risk_groups()):
            raise ValueError(f"{network.name} has no shared-risk groups; give it an srlg column")
        failures += [Failure({"group": g}, f"group {g}", groups[g]) for g in sorted(groups)]
    if not failures:
        raise ValueError(f"{network.name} has no link between two nodes")
    return failures


def _list_link_failures(network: Network) -> list[Failure]:
    """A two-way link is named as written, and a pair of one-way edges by the first by name."""
    get_rank = rank_edges(network).tolist().__getitem__
    failures_by_rank = {}
    for edges in network.list_physical_links():
        first_written = int(edges[0])
        if network.tails[first_written] == network.heads[first_written]:
            continue
        first_by_name = min(edges.tolist(), key=get_rank)
        is_two_way = network.twins is not None and network.twins[first_written] >= 0
        link = network.link(first_written if is_two_way else first_by_name)
        failures_by_rank[get_rank(first_by_name)] = Failure(
            {"link": link}, format_link_name(link), edges
        )
    return [failures_by_rank[rank] for rank in sorted(failures_by_rank)]


def _rank_descending(values: Floats) -> Ints:
    """Dense ranks from the largest value. Neighbours within `TOLERANCE` share a rank.

    Rounding would not do: it separates equal values that lie on a rounding boundary.
    """
    order = np.argsort(-values)
    descending = values[order]
    gaps = -np.diff(descending, prepend=descending[0])
    ranks = np.empty(len(values), np.int64)
    ranks[order] = np.cumsum(gaps > TOLERANCE * np.maximum(np.abs(descending), 1))
    return ranks


def format_link_name(link: Any, joiner: str = "-") -> str:
    return f"{link[0]} {joiner} {link[1]}" + "".join(f" [{key}]" for key in link[2:])


def _parse_kinds(fail: str | Iterable[str]) -> list[str]:
    written = fail.split(",") if isinstance(fail, str) else list(fail) or [""]
    kinds = [str(word).strip().lower().removesuffix("s") + "s" for word in written]
    for word, kind in zip(written, kinds, strict=True):
        if kind not in KINDS:
            raise make_unknown_name_error("thing to fail", word, KINDS)
    return [kind for kind in KINDS if kind in kinds]


def _truncate_rounds(traffic: Traffic, rounds: int | None) -> Traffic:
    """Of a series. One matrix is the same in every round."""
    if rounds is None or not traffic.rounds:
        validate_integer("rounds", rounds or 1)
        return traffic
    clone = copy.copy(traffic)
    clone.model = copy.copy(traffic.model)
    schedule = clone.model.schedule = copy.copy(traffic.model.schedule)
    clone.rounds = schedule.rounds = traffic.resolve_round_count(rounds)
    schedule.volumes = schedule.volumes[:rounds]
    return clone


def _rank_for_demands(
    traffic: Traffic, failures: list[Failure], study: FailureStudy, limit: float, given: Summary
) -> Ranking:
    network = traffic.network
    clock = Clock(traffic)
    links = list(map(network.link, range(network.n_edges)))
    times: dict[int, str] = {}

    def describe_round(round_: int) -> Summary:
        if clock.times is not None and round_ not in times:
            times[round_] = clock.format_round(round_)
        return {"round": round_, "time": times.get(round_)}

    def build_row(figures: dict[str, float]) -> Summary:
        change = figures["mean_change"]
        return {
            **{key: figures[key] for key in ("cut_off", "dropped", "utilisation", "worst_change")},
            "undelivered": figures["undelivered"],
            "mean_loss_change": None if change != change else change,
            "busiest_link": links[int(figures["busiest"])],
            **describe_round(int(figures["round"])),
        }

    found = study.figures
    loss_ranks = _rank_descending(found["undelivered"])
    utilisation_ranks = _rank_descending(found["utilisation"])
    latency_ranks = _rank_descending(np.nan_to_num(found["mean_change"]))
    order = np.lexsort((latency_ranks, utilisation_ranks, loss_ranks)).tolist()
    edge_order = np.lexsort((rank_edges(network), _rank_descending(study.worst))).tolist()
    columns = np.array(list(found.values())).T.tolist()
    normal = study.normal.tolist()
    worst = study.worst.tolist()
    cause = study.cause.tolist()
    loads = [
        {
            "link": links[edge],
            "normal": normal[edge],
            "worst": worst[edge],
            "over": is_over(worst[edge], limit),
            "failure": None if cause[edge] < 0 else failures[cause[edge]].name,
            **describe_round(int(study.when[edge])),
        }
        for edge in edge_order
    ]
    unroutable_share = _compute_unroutable_share(traffic, int(study.baseline["round"]))
    baseline_losses = {
        "cut_off": unroutable_share,
        "undelivered": unroutable_share + study.baseline["undelivered"],
    }
    notes = [*network.notes, *traffic.notes, "routes are those after the routers have converged"]
    notes += ["a failed node's own traffic counts as cut off"] if "nodes" in given["fail"] else []
    return Ranking(
        network.name,
        "all demands",
        traffic.unit,
        [failures[i].row | build_row(dict(zip(found, columns[i], strict=True))) for i in order],
        notes,
        network.default_metric,
        to_json_value(given | {"over": limit}),
        limit,
        build_row(study.baseline | baseline_losses),
        loads,
        traffic,
        [failures[i].edges for i in order],
    )


def _compute_unroutable_share(traffic: Traffic, round_: int) -> float:
    """The share that has no path even with nothing down. No failure is blamed for it."""
    model = traffic.model
    assignment = Assignment([model.create_loading(model.static_splits)], model.curves)
    volumes = model.schedule.get_volumes(round_).copy()  # kernels refuse a read-only array
    assignment.set_volumes(volumes)
    assignment.compute_offered_loads()
    assignment.compute_loads()
    return assignment.cut_off if assignment.cut_off > 1e-11 else 0.0


def _rank_for_policies(
    network: Any,
    kinds: list[str],
    options: Summary,
    given: Summary,
    workers: int | None,
    progress: Progress,
) -> Ranking:
    """The harm to an experiment's policies when each is down for the run's second half."""
    from routing.experiments.experiment import Experiment  # slow to import, so only when needed

    default: Summary = {"policies": FAILURE_POLICIES, "seeds": 2, "default_losses": "traffic"}
    baseline = Experiment(network, **default | options)
    failures = list_failures(baseline.network, kinds)
    rows = []
    start = baseline.rounds // 2
    for done, failure in enumerate(failures, 1):
        experiment = baseline.copy_with_events([{"kind": "fail", **failure.where, "start": start}])
        comparison = experiment.run(workers=workers)
        event_rows = [row for row in comparison.differences if row["window"] == 0]
        if not event_rows:
            raise ValueError(comparison.rows[0]["skipped"])
        changes = [
            row["mean_loss_change"] for row in event_rows if row["mean_loss_change"] is not None
        ]
        cut_off = event_rows[0]["unreachable"] - event_rows[0]["baseline_unreachable"]
        runs = zip(comparison.rows, comparison.baseline or (), strict=True)
        dropped = [a["dropped"] - b["dropped"] for a, b in runs if "skipped" not in a]
        rows.append(
            {
                **failure.row,
                "cut_off": cut_off / (baseline.rounds - start),
                "dropped": max(float(np.mean(dropped)), 0.0)
                * baseline.rounds
                / (baseline.rounds - start),
                "mean_loss_change": float(np.mean(changes)) if changes else None,
                "policies": event_rows,
            }
        )
        if progress:
            progress(done / len(failures))
    rows.sort(key=lambda r: (-round(r["cut_off"] + r["dropped"], 9), -(r["mean_loss_change"] or 0)))
    assert experiment.timeline
    notes = experiment.timeline.list_assumptions(
        baseline.build_adversary(), baseline.feedback.detect
    )
    return Ranking(
        baseline.network.name,
        baseline.scope.name,
        comparison.unit,
        rows,
        [*baseline.assumptions, *notes],
        baseline.network.default_metric,
        to_json_value(given),
    )
