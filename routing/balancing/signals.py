"""The measurements that `Balancer.update` takes: their validation, and their lag."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from graphs.demands import Demands
from graphs.jit import Floats, Ints
from graphs.network import Network
from routing.estimates.state import State
from routing.losses import MAX_LOSS, find_finite_peak, make_loss_error, parse_loss_row

MAX_DROP_SHARE = 1 - 1e-9
MAX_UTILISATION = 10
"""More is a percentage, or a counter that has wrapped."""


class Signals(NamedTuple):
    """Each array has a value for each edge: NaN if it was not measured, inf if it is down."""

    delays: Floats | None = None
    utilisation: Floats | None = None
    dropped: Floats | None = None
    demands: Demands | None = None

    def find_down_ranks(self, previous: Ints) -> Ints:
        """For each edge, the rank of the signal that has marked it down, or 0 if it is up.

        A failed link's counters read 0, so a number clears only the marks of its own rank or less:
        `dropped` has rank 1, `utilisation` 2 and `delays` 3.
        """
        ranks = previous.copy()
        marks = np.zeros_like(previous)
        for rank, row in enumerate((self.dropped, self.utilisation, self.delays), start=1):
            if row is not None:
                ranks[~np.isnan(row) & (previous <= rank)] = 0
                marks[row >= (1 if row is self.dropped else np.inf)] = rank
        return np.maximum(ranks, marks)

    def get_drop_shares(self, edge_count: int) -> Floats:
        """0 where none was measured."""
        if self.dropped is None:
            return np.zeros(edge_count)
        return np.where(self.dropped < np.inf, np.minimum(self.dropped, MAX_DROP_SHARE), 0.0)

    def compute_arriving_utilisation(self) -> Floats | None:
        """With what each edge dropped added to what it carried; None if no edge was measured."""
        if self.utilisation is None or not (self.utilisation < np.inf).any():
            return None
        carried = np.where(self.utilisation < np.inf, self.utilisation, np.nan)
        # A utilisation above 1 already includes the drops.
        return np.maximum(
            carried, np.minimum(carried, 1) / (1 - self.get_drop_shares(len(carried)))
        )


def read_signals(
    network: Network,
    round_: int,
    goal: str,
    delays: Any,
    utilisation: Any,
    dropped: Any,
    demands: Any,
) -> Signals:
    if goal == "total" and (utilisation is not None or demands is not None):
        raise ValueError('goal="total" takes marginal costs as delays, not utilisation or demands')
    # The least peak does not depend on the unit of utilisation, but a limit does.
    max_utilisation = MAX_UTILISATION if goal == "latency" else MAX_LOSS
    if delays is None and utilisation is None and dropped is None and demands is None:
        raise ValueError("update needs at least one of delays, utilisation, dropped and demands")
    if delays is not None:
        delays = parse_loss_row(network, delays, round_)
        if find_finite_peak(delays) > MAX_LOSS:
            raise make_loss_error(network, round_, delays, MAX_LOSS)
    return Signals(
        delays,
        _read_shares(network, round_, "utilisation", utilisation, max_utilisation),
        _read_shares(network, round_, "dropped", dropped, 1.0),
        None if demands is None else _read_matrix(network, demands),
    )


def _read_shares(
    network: Network, round_: int, name: str, values: Any, maximum: float
) -> Floats | None:
    if values is None:
        return None
    try:
        row = parse_loss_row(network, values, round_, "value", "values")
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
    if find_finite_peak(row) > maximum:
        edge = np.argmax((row < 0) | ((row > maximum) & (row < np.inf)))
        raise ValueError(
            f"round {round_}: link {network.label(edge)} has {name} {row[edge]:g}, "
            "but it must be a share, such as 0.8 for 80%"
        )
    return row


def _read_matrix(network: Network, demands: Any) -> Demands:
    """From a square array by node index, a mapping from pairs, or what `load_demands` reads."""
    if hasattr(demands, "to_dict") and demands.ndim == 1:
        demands = demands.to_dict()
    if isinstance(demands, Mapping):
        if not all(isinstance(pair, tuple) and len(pair) == 2 for pair in demands):
            raise ValueError("a mapping of demands must have (source, target) pairs as its keys")
        ends = np.array([[*map(network.node_index, pair)] for pair in demands]).reshape(-1, 2)
        demands = Demands(ends[:, 0], ends[:, 1], np.array(list(demands.values())))
    elif isinstance(demands, np.ndarray | list):
        size = network.n_nodes
        if np.shape(demands) != (size, size):
            raise ValueError(f"demands has shape {np.shape(demands)}, expected ({size}, {size})")
        origins, destinations = np.indices((size, size)).reshape(2, -1)
        demands = Demands(origins, destinations, np.ravel(demands))
    elif not isinstance(demands, Demands):
        from graphs.io.loading import load_demands

        demands = load_demands(demands, network)
    demands.check(network.nodes)
    if (demands.volumes > MAX_LOSS).any():
        raise ValueError(f"a demand is {demands.volumes.max():g}, past the limit of {MAX_LOSS:g}")
    if demands.volumes.ndim == 2:
        if len(demands.volumes) > 1:
            raise ValueError(
                f"demands has {len(demands.volumes):,} matrices; pass one in each update"
            )
        demands = demands.replace(volumes=demands.volumes[0], times=None)
    return demands


MIN_VISIBLE_CHANGE = 0.04
"""A change must move some link by this share of the peak utilisation, to be looked for."""
MIN_CORRELATION = 0.5
CLEAR_CORRELATION = 0.9
MIN_TRAFFIC_CHANGE = 0.7
"""A change in another direction, of this size beside the expected one, is the traffic's own."""
MAX_UNSTATED_LAG = 16
OVERSHOOT = 1.03
MIN_TRUST = 0.1
TRUST_RECOVERY = 1.02
MAX_POSTPONEMENTS = 3
"""Failures restart the wait. After this many lags without a usable measurement, any is accepted."""


class LagGate(State):
    """Acting twice on one overload overshoots, so older measurements are ignored.

    Those within the stated lag are known to be old. Past it, a measurement is old if the change
    that was predicted for the links has not yet appeared. The lag that this reveals is then
    assumed for the changes that are too small to see.
    """

    stated_lag: int
    observed_lag: int
    age: int  # measurements since the last change
    ignored_count: int  # since the last usable one
    trust: float  # a factor on the size of a change, which falls when one raises the peak
    last_peak: float
    baseline: Floats  # each edge's utilisation before the last change
    expected_change: Floats  # all 0 unless it is large enough to look for

    persistent_fields = ("observed_lag", "age", "ignored_count", "trust", "last_peak")
    persistent_edge_fields = ("baseline", "expected_change")

    def __init__(self, edge_count: int, stated_lag: int) -> None:
        super().__init__(stated_lag=stated_lag, age=stated_lag, trust=1.0, last_peak=np.inf)
        self.baseline, self.expected_change = np.zeros((2, edge_count))

    def record_change(self, before: Floats | None = None, after: Floats | None = None) -> None:
        """Routing has changed; the arguments are the utilisations that a model predicts."""
        self.age = 0
        self.expected_change[:] = 0
        if before is None or after is None:
            return
        if np.abs(after - before).max() > MIN_VISIBLE_CHANGE * before.max():
            self.baseline[:] = before
            self.expected_change[:] = after - before

    def record_peak(self, peak: float, limit: float) -> None:
        """Take the peak utilisation of an admitted measurement. A stated lag needs no damping."""
        if not self.stated_lag and peak > OVERSHOOT * max(self.last_peak, limit):
            self.trust = max(self.trust / 2, MIN_TRUST)
        else:
            self.trust = min(self.trust * TRUST_RECOVERY, 1.0)
        self.last_peak = peak

    def admit_measurement(self, utilisation: Floats | None = None) -> bool:
        """Count one measurement, and return whether to act on it."""
        self.age += 1
        self.ignored_count += 1
        lag = max(self.stated_lag, self.observed_lag)
        is_usable = self.age > lag
        if utilisation is not None and self.age > self.stated_lag and self.expected_change.any():
            is_usable = self._is_change_visible(utilisation)
            lag = max(self.stated_lag, MAX_UNSTATED_LAG)
            is_usable |= self.age > lag
        if is_usable or self.ignored_count > MAX_POSTPONEMENTS * (lag + 1):
            self.ignored_count = 0
            return True
        return False

    def _is_change_visible(self, utilisation: Floats) -> bool:
        is_measured = ~np.isnan(utilisation)
        change = (utilisation - self.baseline)[is_measured]
        expected = self.expected_change[is_measured]
        size = float(np.linalg.norm(change))
        expected_size = float(np.linalg.norm(expected))
        projection = float(change @ expected) / (expected_size or 1.0)
        if projection > max(MIN_CORRELATION * size, expected_size / 2):
            # An earlier change may only now be arriving, so the estimate falls only gradually.
            if self.age == 1:
                self.observed_lag = max(self.observed_lag - 1, 0)
            self.observed_lag = max(self.observed_lag, self.age - 1)
            return self.age > self.observed_lag
        # A weak but clear response, or a change in the traffic itself, says nothing of the lag.
        is_clear = projection > CLEAR_CORRELATION * size and size > 1e-3 * expected_size
        return (
            is_clear or size >= MIN_TRAFFIC_CHANGE * expected_size
        ) and self.age > self.observed_lag
