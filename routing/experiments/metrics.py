"""The metrics of a run: how each is named, computed, averaged and shown."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from graphs.jit import Flags, Floats
from routing.events.timeline import Window
from routing.experiments.records import Summary
from routing.simulation.result import Result, compute_quantiles


@dataclass(frozen=True)
class Metric:
    """One figure. Rows, tables, JSON, exports and reports all follow from these declarations."""

    key: str
    heading: str
    unit: Literal["loss", "count", "share", "utilisation", ""] = ""
    """With "loss", the heading also states the losses' own unit."""
    compute: Callable[[Any], Any] | None = None
    """Its value for a whole run. It takes one pair's `Result`, or the network's `LoadWindow`."""
    compute_window: Callable[[Any], Any] | None = None
    """Its value during an event. It takes a `PairWindow` or a `LoadWindow`."""
    has_baseline: bool = True
    """Whether an event's row also has `baseline_KEY`, the value without the events."""
    change_of: str = ""
    """The key of the metric whose change during an event this is."""
    caption: str = ""
    """What sentences and titles call it, if not `heading`."""
    digits: int = 4
    signed: bool = False
    average: Literal["known", "all"] = "known"
    """Its mean is over the runs that have a value, or is None unless all have one."""
    interval: bool = False
    """Whether a row also has `KEY_ci`, the 95% half-width over seeds."""
    tables: tuple[Literal["run", "event", "notes"], ...] = ("run",)
    """It is a column for the whole run or each event's window, or fills the {} in its `note`."""
    needs: tuple[str, ...] = ()
    """The column is left out where the metrics with these keys are 0 or None in every row."""
    note: str = ""

    def is_needed(self, rows: Sequence[Summary]) -> bool:
        keys = [prefix + key for key in self.needs for prefix in ("", "baseline_")]
        return not keys or any(row.get(key) for row in rows for key in keys)


def measure_run(metrics: Sequence[Metric], run: Any) -> Summary:
    return {metric.key: metric.compute(run) for metric in metrics if metric.compute}


def measure_window(metrics: Sequence[Metric], window: Any, baseline_window: Any) -> Summary:
    """The figures during an event, those without the events, and the changes."""
    row = {}
    baseline = {}
    for metric in metrics:
        if metric.compute_window is not None:
            row[metric.key] = metric.compute_window(window)
            if metric.has_baseline:
                baseline[f"baseline_{metric.key}"] = metric.compute_window(baseline_window)
    changes = {
        metric.key: row[metric.change_of] - baseline[f"baseline_{metric.change_of}"]
        for metric in metrics
        if metric.change_of
    }
    return row | baseline | changes


def describe_cost(metrics: Sequence[Metric], rows: Sequence[Summary]) -> str:
    """What `mean_cost` is called in these rows: it is the latency unless traffic is charged."""
    (cost,) = (metric for metric in metrics if metric.key == "mean_cost")
    return cost.caption if cost.is_needed(rows) else "mean latency"


def average_runs(runs: Sequence[Summary], seeds: int, metrics: Sequence[Metric]) -> Summary:
    """The mean over seeds of the mean over parts. `runs` go through the seeds for each part.

    Whatever is not a metric, such as a setting, is averaged as well if it is a number.
    """
    row: Summary = {}
    declared = {metric.key: metric for metric in metrics}
    for key in runs[0]:
        values = [run[key] for run in runs]
        metric = declared.get(key) or Metric(key, key)
        same = all(value == values[0] for value in values)
        if any(isinstance(value, str | bool) for value in values):
            row[key] = values[0] if same else "varies"
            continue
        table = np.array(values, float).reshape(-1, seeds)
        known = ~np.isnan(table)
        by_seed = np.nanmean(table[:, known.any(axis=0)], axis=0) if known.any() else []
        void = not (known.all() if metric.average == "all" else known.any())
        row[key] = None if void else values[0] if same else float(np.mean(by_seed))
        if metric.interval:
            row[f"{key}_ci"] = float(compute_half_width(by_seed)) if len(by_seed) > 1 else None
    return row | {key: None for key in row if key.endswith("_ci") and has_heavy_tail(row)}


def has_heavy_tail(row: Summary) -> bool:
    """With noise drawn once, a few seeds in a hundred can have linear regret and set the mean."""
    return row.get("resample") is False


def compute_half_width(samples: Any) -> Any:
    """Half the 95% Student interval of the mean along the first axis; NaN for one sample."""
    from scipy.special import stdtrit

    count = len(samples)
    if count < 2:
        return np.nan * np.sum(samples, axis=0)
    spread = np.std(samples - samples[0], axis=0, ddof=1)
    return stdtrit(count - 1, 0.975) * spread / math.sqrt(count)


@dataclass
class PairWindow:
    """Some rounds of a run, to be compared with the same rounds of another."""

    result: Result
    rounds: slice
    is_delivered: Flags
    """In both runs."""
    has_path: Flags
    """Whether some path was up, in both runs."""
    timeout: float
    """The same for both runs, or a round that both lost would seem to have changed."""

    @property
    def loss(self) -> Floats:
        return self.result.loss[self.rounds]

    @property
    def cost(self) -> Floats:
        return self.result._cost[self.rounds]

    @property
    def route_numbers(self) -> NDArray[np.int32]:
        return self.result.route_numbers[self.rounds]

    @cached_property
    def tail_latencies(self) -> list[float]:
        """The 95th and the 99th percentile."""
        return compute_quantiles(self.loss[self.is_delivered], [0.95, 0.99])

    def count_lost(self) -> int:
        return int((np.isnan(self.loss) & (self.route_numbers >= 0)).sum())

    def count_switches(self) -> int:
        numbers = self.result.route_numbers[max(self.rounds.start - 1, 0) : self.rounds.stop]
        return int(np.count_nonzero(np.diff(numbers[numbers >= 0])))

    def compute_mean_cost(self) -> float:
        return _compute_mean(np.nan_to_num(self.cost[self.has_path], nan=self.timeout))


def _compute_mean(values: Floats) -> float:
    return values.mean().item() if len(values) else np.nan


def _flag_rounds_with_path(result: Result, rounds: slice = slice(None)) -> Flags:
    return ~np.isnan(result._hindsight.loss[rounds])


def _count_charged(result: Result) -> int:
    if not (result.lost or result.unreachable):
        return 0
    return int(np.isnan(result.loss[_flag_rounds_with_path(result)]).sum())


def _declare_attribute(key: str, heading: str, unit: Any = "", **fields: Any) -> Metric:
    """A metric that is the attribute `key` of a `Result`."""
    return Metric(key, heading, unit, attrgetter(key), **fields)


def _declare_change(key: str, heading: str, **fields: Any) -> Metric:
    return Metric(
        f"{key}_change", heading, change_of=key, digits=3, signed=True, tables=("event",), **fields
    )


PAIR_METRICS = (
    _declare_attribute(
        "lost",
        "lost",
        "count",
        compute_window=PairWindow.count_lost,
        tables=("run", "event"),
        needs=("lost",),
    ),
    _declare_attribute(
        "unreachable",
        "unreachable",
        "count",
        compute_window=lambda window: int((window.route_numbers < 0).sum()),
        tables=("run", "event"),
        needs=("unreachable",),
    ),
    _declare_attribute(
        "dropped",
        "dropped",
        "share",
        needs=("dropped",),
        note="Dropped is the share of the traffic that full links drop. "
        "Mean cost and regret charge it a timeout.",
    ),
    Metric(
        "drop_charges",
        "charges for dropped traffic",
        "loss",
        compute_window=lambda window: float(np.nansum(window.cost - window.loss)),
        tables=(),
    ),
    Metric(
        "charged",
        "rounds not delivered although a path was up",
        "count",
        _count_charged,
        lambda window: int(np.isnan(window.loss[window.has_path]).sum()),
        tables=(),
    ),
    _declare_attribute(
        "timeout",
        "timeout",
        "loss",
        tables=("notes",),
        needs=("charged",),
        note="A round that is not delivered although a path is up is left out of the latencies; "
        "mean cost and regret charge it a timeout of {}.",
    ),
    _declare_attribute(
        "mean_cost",
        "mean cost",
        "loss",
        compute_window=PairWindow.compute_mean_cost,
        caption="mean cost (latency, with lost traffic charged)",
        interval=True,
        tables=("run", "event"),
        needs=("charged", "dropped", "drop_charges"),
    ),
    _declare_attribute(
        "mean_loss",
        "mean",
        "loss",
        compute_window=lambda window: _compute_mean(window.loss[window.is_delivered]),
        interval=True,
        tables=("run", "event"),
    ),
    _declare_change("mean_loss", "Δ mean", interval=True),
    _declare_attribute(
        "p95", "p95", compute_window=lambda window: window.tail_latencies[0], interval=True
    ),
    _declare_change("p95", "Δ p95"),
    _declare_attribute(
        "p99", "p99", compute_window=lambda window: window.tail_latencies[1], interval=True
    ),
    _declare_change("p99", "Δ p99"),
    _declare_attribute(
        "regret",
        "regret",
        "loss",
        digits=3,
        interval=True,
        note="Regret is the total above that of the best fixed path in hindsight, "
        "rerouted around any failure.",
    ),
    _declare_attribute("best_loss", "best fixed path's total", "loss", tables=()),
    _declare_attribute("bound", "bound", digits=2, average="all", needs=("bound",)),
    _declare_attribute(
        "switches",
        "switches",
        "count",
        compute_window=PairWindow.count_switches,
        interval=True,
        tables=("run", "event"),
    ),
    Metric(
        "settle",
        "settle",
        "count",
        tables=("event",),
        note="Settle: rounds until a policy first takes the route that it then keeps to.",
    ),
    _declare_attribute("us_per_round", "µs/round", digits=2),
)


def summarise_run(metrics: Sequence[Metric], result: Result) -> Summary:
    return measure_run(metrics, result) | {"settings": result.settings}


def summarise_windows(
    metrics: Sequence[Metric], result: Result, baseline: Result, windows: Sequence[Window]
) -> list[Summary]:
    """With and without the events: in each one's window, and last over the whole run."""
    settle_times = [_compute_settle_time(result, window) for window in windows]
    settle_times.append(max((time for time in settle_times if time is not None), default=None))
    spans = [slice(window.start, window.end) for window in windows] + [slice(0, result.rounds)]
    rows = []
    for rounds, settle_time in zip(spans, settle_times, strict=True):
        is_delivered = ~np.isnan(result.loss[rounds] + baseline.loss[rounds])
        has_path = _flag_rounds_with_path(result, rounds) & _flag_rounds_with_path(baseline, rounds)
        window, baseline_window = (
            PairWindow(run, rounds, is_delivered, has_path, result.timeout)
            for run in (result, baseline)
        )
        rows.append(measure_window(metrics, window, baseline_window) | {"settle": settle_time})
    return rows


def _compute_settle_time(result: Result, window: Window) -> int | None:
    """Rounds until the policy first takes the route that it uses most in the second half."""
    numbers = result.route_numbers[window.start : window.end]
    second_half = numbers[len(numbers) // 2 :]
    second_half = second_half[second_half >= 0]
    if not window.sudden or not len(second_half):
        return None
    return int(np.argmax(numbers == np.bincount(second_half).argmax()))
