"""The result of one run of a whole network."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graphs.demands import Demands
from graphs.jit import Floats, Ints
from graphs.network import Network
from routing.traffic.loading import Loading

if TYPE_CHECKING:
    import pandas as pd


def collect_split_columns(parts: Sequence[Loading], is_by_demand: bool) -> dict[str, NDArray[Any]]:
    """Return the `destination`, `edge` and `ratio` of each next hop in use; nodes are indices.

    If each route `is_by_demand`, there is also its `source`.
    """
    tables = []
    for part in parts:
        splits = part.splits.copy_compact()
        arc_counts = splits.stop - splits.start
        table: dict[str, NDArray[Any]] = (
            {"source": part.origins.repeat(arc_counts)} if is_by_demand else {}
        )
        table["destination"] = splits.roots.repeat(arc_counts)
        table |= {"edge": splits.edge, "ratio": splits.share}
        tables.append({name: values[splits.share > 0] for name, values in table.items()})
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


def build_split_frame(network: Network, columns: Mapping[str, Any]) -> pd.DataFrame:
    """Return the `columns` of `collect_split_columns` as a frame, with names for indices."""
    import pandas as pd

    nodes = pd.Series(network.nodes).to_numpy()
    edges = np.asarray(columns["edge"], int)
    endpoint_columns = [name for name in ("source", "destination") if name in columns]
    return pd.DataFrame(
        {
            "node": nodes[network.tails[edges]],
            **{name: nodes[np.asarray(columns[name], int)] for name in endpoint_columns},
            "next_hop": nodes[network.heads[edges]],
            "key": pd.Series(network.keys).to_numpy()[edges],
            "ratio": columns["ratio"],
        }
    )


if TYPE_CHECKING:
    import pandas as pd

SERIES = ("latency", "utilisation", "dropped", "cut_off", "lost", "moved", "cost")
MIN_OSCILLATION_ROUNDS = 8
"""In fewer rounds, an oscillation is indistinguishable from a transient response."""
MIN_SWING = 0.1
QUIET = 0.02
"""Routing has settled once no round moves more than this share of the traffic."""


class DemandResults(NamedTuple):
    """A value for each demand, over the whole run; NaN where it has no traffic."""

    mean_latency: Floats
    dropped: Floats
    cut_off: Floats
    lost: Floats
    p99_latency: Floats | None = None
    jitter: Floats | None = None
    """The standard deviation of its packets' latencies."""

    def get_columns(self) -> dict[str, Floats]:
        return {name: values for name, values in self._asdict().items() if values is not None}


class PacketCounts(NamedTuple):
    """A count for each round. The first round's `sent` includes those in flight as it starts."""

    sent: Ints
    delivered: Ints
    dropped: Ints
    cut_off: Ints
    lost: Ints
    in_flight: Ints
    """At the end of the round."""
    hops: Ints
    """How many times a link accepted a packet."""


@dataclass(repr=False, eq=False)
class LoadRun:
    """The first seven have a value for each round, and the loads one for each edge.

    Attributes:
        latency: the mean over the traffic that is delivered, weighted by its volume.
        utilisation: of the busiest edge: its load if nothing were dropped, over its capacity.
        dropped, cut_off, lost: the shares of the traffic that full links drop, that have no path,
            and that are sent over a failed link before it is detected.
        moved: the share that takes another route than in the round before.
        cost: the mean over all traffic, with what is not delivered charged `timeout`.
        loads, carried: in the last round, if nothing were dropped, and as it gets through.
        peak_utilisation: each edge's highest in any round.
        rounds_over: for each edge, the rounds above the experiment's limit, or else above 100%.
        demands: with each one's mean volume over the rounds.
        packets: None unless the engine simulated them.
        frames: by round, each edge's utilisation in the rounds that were asked for; NaN if down.
    """

    network: Network
    latency: Floats
    utilisation: Floats
    dropped: Floats
    cut_off: Floats
    lost: Floats
    moved: Floats
    cost: Floats
    volume: Floats
    loads: Floats
    carried: Floats
    capacity: Floats
    peak_utilisation: Floats
    rounds_over: NDArray[np.int64]
    timeout: float
    demands: Demands
    demand_results: DemandResults
    packets: PacketCounts | None
    split_columns: dict[str, NDArray[Any]]
    us_per_round: float = 0.0
    frames: dict[int, Floats] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    @property
    def rounds(self) -> int:
        return len(self.latency)

    def mean(self, name: str, start: int = 0, end: int | None = None) -> float:
        """Return the traffic-weighted mean of the series `name` over rounds `start` to `end`."""
        values = getattr(self, name)[start:end]
        weights = self.volume[start:end]
        if self.packets is not None and name not in ("utilisation", "moved"):
            counts = self.packets
            finished = counts.delivered + counts.dropped + counts.cut_off + counts.lost
            weights = finished[start:end].astype(float)
        if name == "latency":
            weights = weights * (1 - self.dropped - self.cut_off - self.lost)[start:end]
        is_valid = ~np.isnan(values) & (weights > 0)
        return (
            float(np.average(values[is_valid], weights=weights[is_valid]))
            if is_valid.any()
            else np.nan
        )

    def settle(self, start: int = 0, end: int | None = None) -> int | None:
        """Return the rounds from `start` until the routes converge, or None if they never do.

        The final stable interval must span a tenth of the rounds, and exceed every earlier one.
        """
        active_rounds = np.flatnonzero(self.moved[start:end] > QUIET)
        if not len(active_rounds):
            return 0
        round_count = len(self.moved[start:end])
        last_active = int(active_rounds[-1])
        is_pause = round_count - last_active <= np.diff(active_rounds).max(initial=0)
        return None if is_pause or last_active >= max(0.9 * round_count - 1, 1) else last_active

    def is_oscillating(self, start: int = 0, end: int | None = None) -> bool:
        """Return whether the routes oscillate in the second half of rounds `start` to `end`.

        Either much traffic moves in each round or, under steady demands, the routes keep moving
        and the peak utilisation both rises and falls by `MIN_SWING`.
        """
        rounds = np.arange(self.rounds)[start:end]
        if len(rounds) < MIN_OSCILLATION_ROUNDS:
            return False
        later_half = rounds[len(rounds) // 2 :]
        moved = self.moved[later_half]
        if np.median(moved) > QUIET:
            return True
        if np.ptp(self.volume[later_half]) > 0 or np.count_nonzero(moved) < len(moved) / 2:
            return False
        utilisation = self.utilisation[later_half]
        rise = (utilisation - np.minimum.accumulate(utilisation)).max()
        fall = (np.maximum.accumulate(utilisation) - utilisation).max()
        return bool(min(rise, fall) > MIN_SWING)

    def to_split_frame(self) -> pd.DataFrame:
        """Return the last round's split ratios: a row for each node, destination and next hop."""
        return build_split_frame(self.network, self.split_columns)

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each round."""
        import pandas as pd

        return pd.DataFrame({name: getattr(self, name) for name in SERIES}).rename_axis("round")

    def to_demand_frame(self) -> pd.DataFrame:
        """Return a row for each demand: its endpoints, mean volume and `DemandResults`."""
        import pandas as pd

        origins, destinations, volumes = self.demands
        nodes = pd.Series(self.network.nodes).to_numpy()
        columns = {"source": nodes[origins], "target": nodes[destinations], "volume": volumes}
        return pd.DataFrame(columns | self.demand_results.get_columns())

    def __repr__(self) -> str:
        undelivered = sum(self.mean(name) for name in ("dropped", "cut_off", "lost"))
        return (
            f"<{self.rounds:,} round{'s' * (self.rounds != 1)} on {self.network.name}: "
            f"latency {self.mean('latency'):.4g} {self.network.delay_unit}, "
            f"peak utilisation {self.utilisation.max():.0%}, "
            f"{undelivered:.2%} of the traffic not delivered>"
        )
