"""The effect of each of many failures on all statically routed demands, in every round."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from graphs.attributes.pairing import rank_edges
from graphs.jit import Floats, Ints, Matrix, Struct, kernel
from graphs.jit.vectors import fill_array
from routing.traffic.assignment import Assignment
from routing.traffic.model import TrafficModel
from routing.traffic.static import StaticRoutes

FIGURES = (
    "cut_off", "dropped", "undelivered", "utilisation", "busiest", "round", "mean_change",
    "worst_change",
)  # fmt: skip
CUT_OFF, DROPPED, UNDELIVERED, UTILISATION, BUSIEST, ROUND, MEAN_CHANGE, WORST_CHANGE = range(8)
CHUNK_ARCS = 20_000_000
"""The approximate number of arcs processed between two progress reports."""
TOLERANCE = 1e-9
"""The relative tolerance for equal figures, as summation order changes their last bits."""


@dataclass(frozen=True)
class FailureStudy:
    """Utilisations refer to the offered load. Each figure is maximised separately over the rounds.

    Attributes:
        figures: an array over the failures for each of `FIGURES`. `cut_off`, `dropped` and
            their sum `undelivered` are shares of the traffic; `round` is the round with the most
            undelivered; `busiest` is an edge, with ties broken by name; the changes are in latency,
            for the mean of the delivered traffic and for the worst-affected demand.
        baseline: the same figures with nothing down.
        normal, worst: each edge's highest utilisation with nothing down, and under any failure.
        cause, when: the failure that gives `worst`, or -1 if none raises it, and its round.
    """

    figures: dict[str, Floats]
    baseline: dict[str, float]
    normal: Floats
    worst: Floats
    cause: Ints
    when: Ints


class FailureEvaluator(Struct):
    """One thread's copy of the routes, and the maximum utilisation it has recorded on each edge."""

    routes: StaticRoutes
    assignment: Assignment
    volumes: Matrix
    baseline_latencies: Matrix  # each demand's latency in each round, with nothing down
    baseline_cut_off: Floats
    latencies: Floats
    edges_by_name: Ints
    worst: Floats
    cause: Ints
    when: Ints

    @kernel
    def evaluate_failure(self, failed: Ints, failure_index: int, figures: Floats) -> bool:
        """Write the `figures` for the `failed` edges. Return False if no traffic is affected.

        The baseline, with `failure_index` -1 and no edge down, must be evaluated first.
        """
        assignment = self.assignment
        is_baseline = failure_index < 0
        if not (self.routes.avoid_edges(failed) or is_baseline):
            return False
        fill_array(figures, -1.0)
        figures[MEAN_CHANGE] = np.nan
        tie_breaker = -1.0
        for round_ in range(len(self.volumes)):
            if is_baseline or len(self.volumes) > 1:
                assignment.set_volumes(self.volumes[round_])
            assignment.compute_offered_loads()
            assignment.compute_loads()
            for edge in range(len(self.worst)):
                utilisation = assignment.offered[edge] / assignment.curves.capacity[edge]
                if utilisation > self.worst[edge] * (1 + TOLERANCE):
                    self.worst[edge] = utilisation
                    self.cause[edge] = failure_index
                    self.when[edge] = round_
            if is_baseline:
                assignment.compute_demand_costs(self.baseline_latencies[round_])
                self.baseline_cut_off[round_] = assignment.cut_off
            cut_off = assignment.cut_off - self.baseline_cut_off[round_]
            cut_off = cut_off if cut_off > 1e-11 else 0.0
            excess = cut_off + assignment.dropped - figures[UNDELIVERED]
            is_busier = assignment.utilisation > tie_breaker * (1 + TOLERANCE)
            if excess > 1e-12 or (excess > -1e-12 and is_busier):
                figures[UNDELIVERED] = cut_off + assignment.dropped
                figures[ROUND] = round_
                tie_breaker = assignment.utilisation
            if assignment.utilisation > figures[UTILISATION] * (1 + TOLERANCE):
                figures[UTILISATION] = assignment.utilisation
                figures[BUSIEST] = self._find_busiest_edge()
            figures[CUT_OFF] = max(figures[CUT_OFF], cut_off)
            figures[DROPPED] = max(figures[DROPPED], assignment.dropped)
            self._record_latency_changes(round_, figures)
        return True

    @kernel
    def _find_busiest_edge(self) -> int:
        """Return the first edge by name whose utilisation is within `TOLERANCE` of the peak."""
        assignment = self.assignment
        offered = assignment.offered
        capacity = assignment.curves.capacity
        threshold = assignment.utilisation * (1 - TOLERANCE)
        for edge in self.edges_by_name:
            if offered[edge] >= threshold * capacity[edge]:
                return edge
        return assignment.busiest

    @kernel
    def _record_latency_changes(self, round_: int, figures: Floats) -> None:
        latencies = self.latencies
        baseline_latencies = self.baseline_latencies[round_]
        volumes = self.volumes[round_]
        self.assignment.compute_demand_costs(latencies)
        total = volume = max_change = 0.0
        for demand in range(len(volumes)):
            change = latencies[demand] - baseline_latencies[demand]
            if volumes[demand] > 0 and not np.isnan(change):
                total = total + change * volumes[demand]
                volume = volume + volumes[demand]
                max_change = max(max_change, change)
        if volume > 0 and not total / volume <= figures[MEAN_CHANGE]:  # which starts as NaN
            figures[MEAN_CHANGE] = total / volume
        figures[WORST_CHANGE] = max(figures[WORST_CHANGE], max_change)


def evaluate_failures(
    model: TrafficModel,
    failures: Sequence[Ints],
    workers: int = 1,
    progress: Callable[[float], None] | None = None,
) -> FailureStudy:
    """Evaluate each of `failures`, an array of edges that fail together.

    A daily cycle is evaluated at its peak.
    """
    schedule = model.schedule
    edge_count = model.network.n_edges
    volumes = schedule.volumes if schedule.rounds else _compute_peak_volumes(model)
    baseline = np.zeros(len(FIGURES))
    representatives = _find_equivalent_failures(model, failures)
    figures = np.zeros((len(failures), len(FIGURES)))
    distinct = np.unique(representatives)
    chunk_size = max(
        CHUNK_ARCS // (len(volumes) * (len(model.static_splits.edge) + edge_count + 1000)), 1
    )
    chunks = iter(range(0, len(distinct), chunk_size))
    lock = threading.Lock()
    baseline_peaks = np.zeros(edge_count)
    edges_by_name = np.argsort(rank_edges(model.network))

    def run_worker(worker: int) -> FailureEvaluator:
        routes = model.create_static_routes()
        evaluator = FailureEvaluator(
            routes=routes,
            assignment=Assignment([model.create_loading(routes.splits)], model.curves),
            volumes=volumes,
            baseline_latencies=np.empty(volumes.shape),
            baseline_cut_off=np.empty(len(volumes)),
            latencies=np.empty(volumes.shape[1]),
            edges_by_name=edges_by_name,
            worst=np.zeros(edge_count),
            cause=np.full(edge_count, -1),
            when=np.zeros(edge_count, int),
        )
        baseline_figures = np.zeros(len(FIGURES))
        evaluator.evaluate_failure(np.zeros(0, int), -1, baseline_figures)
        baseline[:] = baseline_figures
        baseline_peaks[:] = evaluator.worst
        while True:
            with lock:
                start = next(chunks, None)
            if start is None:
                return evaluator
            for index in distinct[start : start + chunk_size].tolist():
                if not evaluator.evaluate_failure(
                    np.array(failures[index], int), index, figures[index]
                ):
                    figures[index] = baseline_figures
            if progress and not worker:
                progress(min(start + chunk_size, len(distinct)) / len(distinct))

    with ThreadPoolExecutor(workers) as pool:
        futures = [
            pool.submit(run_worker, w)
            for w in range(1, min(workers, -(-len(distinct) // chunk_size)))
        ]
        try:
            evaluators = [run_worker(0)]
        finally:
            with lock:
                chunks = iter(())
        evaluators += [future.result() for future in futures]
    worst, cause, when = (
        np.array([getattr(j, name) for j in evaluators]) for name in ("worst", "cause", "when")
    )
    # Ties go to the lowest failure index, whichever thread evaluated it.
    worst_worker = np.where(
        worst * (1 + TOLERANCE) >= worst.max(axis=0), cause, len(failures)
    ).argmin(axis=0)
    return FailureStudy(
        dict(zip(FIGURES, figures[representatives].T, strict=True)),
        dict(zip(FIGURES, baseline.tolist(), strict=True)),
        baseline_peaks,
        *(table[worst_worker, np.arange(edge_count)] for table in (worst, cause, when)),
    )


def compute_failure_utilisation(model: TrafficModel, failed: Ints, round_: int = 0) -> Floats:
    """Return each edge's utilisation with the `failed` edges down."""
    down = np.isin(np.arange(model.network.n_edges), failed)
    schedule = model.schedule
    volumes = (
        schedule.volumes[round_ : round_ + 1] if schedule.rounds else _compute_peak_volumes(model)
    )
    return (
        model.compute_offered_loads(volumes, model.compute_static_splits(down))[0]
        / model.curves.capacity
    )


def _compute_peak_volumes(model: TrafficModel) -> Matrix:
    """Return one row that holds each demand's own peak volume."""
    mean, with_cosine, with_sine = model.schedule.volumes
    return (mean + np.hypot(with_cosine, with_sine))[None]


def _find_equivalent_failures(model: TrafficModel, failures: Sequence[Ints]) -> Ints:
    """Return, for each failure, the index of the first failure with the same effect.

    Where two links meet at a node with no other link and no demand, either failure cuts both.
    """
    network = model.network
    parents = np.arange(len(failures))
    if network.twins is None:
        return parents
    degree = np.bincount(np.r_[network.tails, network.heads], minlength=network.n_nodes)
    degree[np.concatenate(tuple(model.schedule.demands)[:2])] = 0
    first_at_node: dict[int, int] = {}
    for index, edges in enumerate(failures):
        if len(edges) == 2 and network.twins[edges[0]] == edges[1]:
            for node in network.tails[edges].tolist():
                if degree[node] == 4:
                    roots = [
                        _find_root(parents, n)
                        for n in (first_at_node.setdefault(node, index), index)
                    ]
                    parents[max(roots)] = min(roots)
    return np.array([_find_root(parents, index) for index in range(len(failures))], int)


def _find_root(parents: Ints, index: int) -> int:
    while parents[index] != index:
        parents[index] = index = parents[parents[index]]
    return index
