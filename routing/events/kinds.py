"""What-if events, as a scenario file's `[[events]]` describe them, and their validation."""

from __future__ import annotations

import datetime
from collections.abc import Hashable, Mapping
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    InstanceOf,
    NonNegativeFloat,
    PositiveFloat,
    StrictInt,
    ValidationError,
    model_validator,
)

from graphs.attributes.links import compute_great_circle_km
from graphs.attributes.measures import MS_PER_KM
from graphs.jit import Ints
from graphs.jit.randomness import derive_key
from graphs.network import Network
from graphs.validation import format_list, make_unknown_name_error, validate_integer
from routing.adversaries.adversary import Adversary, Change
from routing.adversaries.traffic import Traffic
from routing.events.clock import Clock
from routing.traffic.units import parse_capacity, parse_duration


class Schema(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def validate_table(cls, table: dict[str, Any]) -> Self:
        for key in table:
            if key not in cls.model_fields:
                raise make_unknown_name_error("key", key, cls.model_fields)
        try:
            return cls(**table)
        except ValidationError as error:
            first_error = error.errors()[0]
        message = first_error["msg"].removeprefix("Value error, ")
        if first_error["type"] == "missing" and len(first_error["loc"]) == 1:
            raise ValueError(f"the key {first_error['loc'][0]!r} is missing")
        if not first_error["loc"]:
            raise ValueError(message)
        key = str(first_error["loc"][0])
        expected = cls.model_fields[key].description
        raise ValueError(
            f"{key} = {table[key]!r}: {f'expected {expected}' if expected else message.lower()}"
        )


MAX_OUTAGES = 1_000_000

EventTime = StrictInt | InstanceOf[datetime.time] | InstanceOf[datetime.date] | str
Name = Annotated[tuple[Hashable, ...], Field(min_length=2, max_length=3)]
_LINK = '["from", "to"], or ["from", "to", key] among parallel links'
_RATE = 'a positive number, or a rate such as "100G"'


class Event(Schema):
    """An event from `start` up to but not including `end`; by default, the whole run."""

    kind: ClassVar[str]
    start: EventTime = Field(0, description="a whole number of rounds, or a timestamp")
    end: EventTime | None = Field(None, description="a whole number of rounds, or a timestamp")
    name: str | None = None

    def resolve_window(self, losses: Adversary, rounds: int) -> tuple[int, int]:
        clock = Clock(losses)
        start = clock.round_at(self.start)
        end = rounds if self.end is None else clock.round_at(self.end)
        if not isinstance(self.end, int):
            end = min(end, rounds)
        if start == end and not isinstance(self.start, int):
            raise ValueError(
                f"no round of the run starts between {self.start} and {self.end or 'its end'}"
            )
        if not 0 <= start < end <= rounds:
            raise ValueError(
                f"start = {self.start} and end = {rounds if self.end is None else self.end} "
                f"are not a range within the {rounds:,} rounds; "
                f"use 0 <= start < end <= {rounds}, or run more rounds"
            )
        return start, end

    def extend_network(self, network: Network, losses: Adversary) -> Network:
        """Return `network` with any link that this event adds."""
        return network

    def list_changes(
        self, network: Network, losses: Adversary, rounds: int, position: int
    ) -> list[Change]:
        raise NotImplementedError

    def describe_event(self) -> str:
        raise NotImplementedError


class LinkEvent(Event):
    """Affects links, in both directions unless `one_way`, and all links of nodes and groups."""

    link: Name | None = Field(None, description=_LINK)
    links: list[Name] = Field([], description=f"a list of links, each {_LINK}")
    node: Hashable = None
    nodes: list[Hashable] = Field([], description="a list of nodes")
    group: Hashable = None
    groups: list[Hashable] = Field([], description="a list of shared-risk groups")
    one_way: bool = False

    def list_targets(self) -> tuple[list[tuple[Hashable, ...]], list[Hashable], list[Hashable]]:
        links = self.links if self.link is None else [*self.links, self.link]
        nodes = self.nodes if self.node is None else [*self.nodes, self.node]
        return links, nodes, self.groups if self.group is None else [*self.groups, self.group]

    def group_edges(self, network: Network) -> list[Ints]:
        """Return an array of edges for each link, each node and each shared-risk group."""
        links, nodes, groups = self.list_targets()
        edge_groups = [np.array([network.edge_index(link)]) for link in links]
        if not self.one_way:
            edge_groups = [network.get_both_directions(edge) for (edge,) in edge_groups]
        for node in map(network.node_index, nodes):
            edge_groups.append(np.flatnonzero((network.tails == node) | (network.heads == node)))
        return [*edge_groups, *(_list_members(network, group) for group in groups)]

    def list_edges(self, network: Network) -> Ints:
        if not any(self.list_targets()):
            raise ValueError("say where it happens, with link, links, node, nodes, group or groups")
        return np.unique(np.concatenate(self.group_edges(network)))

    def describe_target(self) -> str:
        links, nodes, groups = self.list_targets()
        separator = " -> " if self.one_way else " - "
        names = [f"{link[0]}{separator}{link[1]}" for link in links]
        return format_list(
            [*names, *(f"node {n}" for n in nodes), *(f"group {g}" for g in groups)], 3
        )


class Outage(LinkEvent):
    """The routers signal it after `detect` rounds; by default the run's, or else at once."""

    detect: StrictInt | None = Field(None, ge=0, le=10**9, description="a whole number of rounds")


class Fail(Outage):
    kind = "fail"

    def list_changes(
        self, network: Network, losses: Adversary, rounds: int, position: int
    ) -> list[Change]:
        return [
            Change(
                *self.resolve_window(losses, rounds),
                self.list_edges(network),
                down=True,
                detect=self.detect,
            )
        ]

    def describe_event(self) -> str:
        return f"{self.describe_target()} fails"


class Slow(LinkEvent):
    """The loss becomes `factor` times itself, plus `add`."""

    kind = "slow"
    factor: PositiveFloat = 1.0
    add: NonNegativeFloat = 0.0

    @model_validator(mode="after")
    def _validate_effect(self) -> Self:
        if not {"factor", "add"} & self.model_fields_set:
            raise ValueError("give a factor, or a delay to add")
        return self

    def list_changes(
        self, network: Network, losses: Adversary, rounds: int, position: int
    ) -> list[Change]:
        return [
            Change(
                *self.resolve_window(losses, rounds),
                self.list_edges(network),
                slowdown=self.factor,
                extra_delay=self.add,
            )
        ]

    def describe_event(self) -> str:
        return (
            f"{self.describe_target()} slows"
            + (f" x{self.factor:g}" if self.factor != 1 else "")
            + (f" +{self.add:g}" if self.add else "")
        )


class Capacity(LinkEvent):
    """The capacity becomes `capacity`, or `factor` times itself."""

    kind = "capacity"
    factor: PositiveFloat | None = None
    capacity: PositiveFloat | str | None = Field(None, description=_RATE)

    def list_changes(
        self, network: Network, losses: Adversary, rounds: int, position: int
    ) -> list[Change]:
        _require_traffic(losses, self)
        if (self.factor is None) == (self.capacity is None):
            raise ValueError("give either a factor or a capacity")
        return [
            Change(
                *self.resolve_window(losses, rounds),
                self.list_edges(network),
                capacity_factor=self.factor or 1.0,
                capacity=_read_capacity(self.capacity, network, losses),
            )
        ]

    def describe_event(self) -> str:
        if self.factor:
            return f"{self.describe_target()} has capacity x{self.factor:g}"
        amount = f"{self.capacity:g}" if isinstance(self.capacity, float) else self.capacity
        return f"{self.describe_target()} has capacity {amount}"


class Surge(Event):
    """Demands grow by `factor`: all of them, or those from `source`, to `target`, or both."""

    kind = "surge"
    factor: NonNegativeFloat
    source: Hashable = None
    target: Hashable = None

    def list_changes(
        self, network: Network, losses: Adversary, rounds: int, position: int
    ) -> list[Change]:
        origins, destinations, _ = _require_traffic(losses, self).demands
        is_affected = np.ones(len(origins), bool)
        for node, endpoints in ((self.source, origins), (self.target, destinations)):
            if node is not None:
                is_affected &= endpoints == network.node_index(node)
        if not is_affected.any():
            raise ValueError("there is no such demand to surge")
        return [
            Change(
                *self.resolve_window(losses, rounds),
                np.zeros(0, int),
                surge=np.where(is_affected, self.factor, 1.0),
            )
        ]

    def describe_event(self) -> str:
        endpoints = "".join(
            f" {preposition} {node}"
            for preposition, node in (("from", self.source), ("to", self.target))
            if node is not None
        )
        return f"demand{endpoints} surges x{self.factor:g}"


class Add(Event):
    """A new link. By default, its endpoints' positions give its delay, and that its metric."""

    kind = "add"
    link: tuple[Hashable, Hashable] = Field(description='["from", "to"]')
    delay: NonNegativeFloat | str | None = None
    capacity: PositiveFloat | str | None = Field(None, description=_RATE)
    metric: NonNegativeFloat | None = None
    weight: NonNegativeFloat | None = None
    """A synonym of `metric`."""
    one_way: bool = False

    def extend_network(self, network: Network, losses: Adversary) -> Network:
        if self.metric is not None and self.weight is not None:
            raise ValueError("metric and weight are synonyms: give only one")
        metric = self.weight if self.metric is None else self.metric
        tail, head = map(network.node_index, self.link)
        delay = self._resolve_delay(network, losses, tail, head)
        attribute = network.default_metric
        if metric is None and attribute == "hops":
            metric = 1.0
        elif metric is None and attribute != "delay":
            usable = ~network.drained
            total_delay = network.delay[usable].sum() or 1.0
            metric = delay * network.weights(attribute)[usable].sum() / total_delay
        data = {"delay": delay, "capacity": _read_capacity(self.capacity, network, losses)}
        if metric is not None:
            if attribute in ("hops", "delay"):  # the metric now needs an attribute of its own
                attribute = "metric"
                columns = {"delay": network.delay, attribute: network.delay}
                units = {**network.units, "delay": network.delay_unit}
                network = network.replace(
                    edge_data={**network.edge_data, **columns}, metric=attribute, units=units
                )
            data[attribute] = metric
        return network.add_link(tail, head, data, two_way=not self.one_way)

    def _resolve_delay(self, network: Network, losses: Adversary, tail: int, head: int) -> float:
        if isinstance(self.delay, str):
            return parse_duration("delay", self.delay, network, zero=True)
        if self.delay is not None:
            return self.delay / network.get_delay_factor(losses.unit)
        if losses.rounds and not isinstance(losses, Traffic):
            raise ValueError(
                "a replayed trace has no measurements for an added link: give it a delay"
            )
        if {"lon", "lat"} <= network.node_data.keys() and network.delay_unit == "ms":
            (km,) = compute_great_circle_km(network.node_data, np.array([tail]), np.array([head]))
            if km >= 0:
                return MS_PER_KM * km
        raise ValueError(
            "the link's ends have no positions to derive a delay from: give it a delay"
        )

    def list_changes(
        self, network: Network, losses: Adversary, rounds: int, position: int
    ) -> list[Change]:
        """Mark the link, the last edges of `network`, as down outside the event's window."""
        start, end = self.resolve_window(losses, rounds)
        edges = np.arange(network.n_edges - (1 if self.one_way else 2), network.n_edges)
        return [
            Change(a, b, edges, down=True, detect=0)
            for a, b in ((0, start), (end, rounds))
            if a < b
        ]

    def describe_event(self) -> str:
        return f"{self.link[0]} - {self.link[1]} is added"


class Random(Outage):
    """Each link, node or group, or by default every link, fails and is repaired independently.

    `mttf` and `mttr` are the mean times to fail and to repair, in rounds; both are geometric.
    """

    kind = "random"
    mttf: float = Field(ge=1)
    mttr: float = Field(ge=1)

    def list_changes(
        self, network: Network, losses: Adversary, rounds: int, position: int
    ) -> list[Change]:
        start, end = self.resolve_window(losses, rounds)
        groups = (
            self.group_edges(network) if any(self.list_targets()) else network.list_physical_links()
        )
        cycle_count = (end - start) / (self.mttf + self.mttr)
        validate_integer(
            "the number of random outages",
            int(cycle_count * len(groups)),
            least=0,
            most=MAX_OUTAGES,
        )
        generator = np.random.default_rng(abs(derive_key(losses.seed, f"failures {position}")))
        changes = []
        for edges in groups:
            failure_round = start
            while (failure_round := failure_round + int(generator.geometric(1 / self.mttf))) < end:
                repair_round = min(failure_round + int(generator.geometric(1 / self.mttr)), end)
                changes.append(
                    Change(failure_round, repair_round, edges, down=True, detect=self.detect)
                )
                failure_round = repair_round
        return changes

    def describe_event(self) -> str:
        times = f"mttf {self.mttf:g}, mttr {self.mttr:g}"
        return f"random failures of {self.describe_target() or 'every link'} ({times})"


EVENTS: dict[str, type[Event]] = {
    cls.kind: cls for cls in (Fail, Slow, Capacity, Surge, Add, Random)
}


def read_event(table: Mapping[str, Any]) -> Event:
    if not isinstance(table, Mapping) or "kind" not in table:
        raise ValueError(f"an event needs a kind: {format_list(EVENTS)}")
    kind = str(table["kind"])
    if kind not in EVENTS:
        raise make_unknown_name_error("kind of event", kind, EVENTS)
    return EVENTS[kind].validate_table(
        {key: value for key, value in table.items() if key != "kind"}
    )


def _read_capacity(capacity: float | str | None, network: Network, losses: Adversary) -> float:
    """Return `capacity` in the unit of the network's capacities, or NaN if it is None."""
    if capacity is None:
        return np.nan
    mbps_per_unit = losses.model.mbps_per_unit if isinstance(losses, Traffic) else None
    return parse_capacity(capacity, network, mbps_per_unit)


def _list_members(network: Network, group: Hashable) -> Ints:
    risk_groups = network.risk_groups()
    if not risk_groups:
        raise ValueError(f"{network.name} has no shared-risk groups; give it an srlg column")
    if str(group) not in risk_groups:
        raise make_unknown_name_error("shared-risk group", group, risk_groups)
    return risk_groups[str(group)]


def _require_traffic(losses: Adversary, event: Event) -> Traffic:
    if not isinstance(losses, Traffic):
        kind = "a replayed trace has" if losses.rounds else "these losses have"
        raise ValueError(
            f'{kind} no load to move, so a {event.kind} event needs losses of kind "traffic"'
        )
    return losses
