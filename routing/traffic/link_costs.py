"""Link cost as a function of load.

The mean wait and the drop probability of a FIFO drop-tail queue with Poisson arrivals.
Both are diffusion approximations of an M/G/1 queue whose wait is bounded by a buffer. They depend
on the `utilisation` u and on the `depth` K: the buffer divided by the Pollaczek-Khinchine wait at
half load. For packets of one size, K is twice the number of packets that the buffer holds.
"""

from __future__ import annotations

import copy
import math
from functools import cache
from typing import Any, Self

import numpy as np

from graphs.jit import Flags, Floats, Matrix, Struct, kernel
from graphs.jit.vectors import exp, log
from graphs.network import Network

MIN_UTILISATION = 1e-9
SERIES_RADIUS = 1e-2
"""Within this distance of 0, a closed form loses digits to cancellation and its series is used."""


@kernel
def compute_occupancy(utilisation: float, depth: float) -> float:
    """Return the mean wait over the buffer: 1 / (1 - exp(-x)) - 1 / x, with x = K (1 - 1 / u).

    It is the Pollaczek-Khinchine mean below saturation, 1/2 at u = 1, and tends to 1 above it.
    """
    drift = depth * (1 - 1 / max(utilisation, MIN_UTILISATION))
    if abs(drift) < SERIES_RADIUS:
        return 0.5 + drift / 12 - drift**3 / 720
    return -1 / math.expm1(-drift) - 1 / drift


@kernel
def compute_occupancy_slope(utilisation: float, depth: float) -> float:
    """Return the derivative of `compute_occupancy` with respect to `utilisation`."""
    utilisation = max(utilisation, MIN_UTILISATION)
    drift = depth * (1 - 1 / utilisation)
    if abs(drift) < SERIES_RADIUS:
        slope = 1 / 12 - drift**2 / 240
    else:
        slope = 1 / drift**2 - 0.25 / math.sinh(drift / 2) ** 2
    return slope * depth / utilisation**2


@kernel
def compute_drop_probability(utilisation: float, depth: float) -> float:
    """Return (1 - 1 / u) / (1 - u ** -(K + 2)), which tends to 1 - 1 / u above saturation.

    The exponent matches that of `compute_occupancy` to first order at u = 1. Its 2 counts the
    packet in service, so that with no buffer the result is Erlang's exact u / (1 + u).
    """
    utilisation = max(utilisation, MIN_UTILISATION)
    if utilisation == 1:
        return 1 / (depth + 2)
    return (1 - utilisation) / utilisation / math.expm1(-(depth + 2) * math.log(utilisation))


@kernel
def compute_marginal_drop(utilisation: float, depth: float) -> float:
    """Return the derivative of u times the drop probability: the drops per extra unit of load."""
    utilisation = max(utilisation, MIN_UTILISATION)
    order = depth + 2
    exponent = order * math.log(utilisation)
    if abs(exponent) < SERIES_RADIUS:
        return (1 + 1 / order) / 2 + (1 - 1 / order**2) * exponent / 6
    excess = 1 - 1 / utilisation
    return -1 / math.expm1(-exponent) - excess * order * 0.25 / math.sinh(exponent / 2) ** 2


UNBOUNDED_DEPTH = 25.0
"""Where depth x (1 - utilisation) exceeds this, the buffer's effect is below exp(-25)."""
FLUID_DEPTH = 1e15
"""The depth of a link with `queue=0`, which drops exactly its excess."""
MAX_MARGINAL_DEPTH = 1e8
"""At a greater depth, the marginal cost is numerically a step and has no equilibrium."""
MIN_DROP_PROBABILITY = 1e-9
"""A smaller probability counts as 0, so that a lossless network is reported as such."""


def is_road_network(network: Network) -> bool:
    columns = [network.edge_data.get(name) for name in ("b", "power")]
    return all(column is not None and column.dtype == float for column in columns)


class LinkCostModel(Struct):
    """A packet link's latency is its delay plus a packet's transmission time and queueing delay.

    A road's latency is `delay * (1 + b * u ** power)` at utilisation u, and it drops nothing.
    """

    delay: Floats
    capacity: Floats
    buffer: Floats  # the longest wait
    has_sized_buffer: Flags  # sized as an amount of data, so its wait depends on the capacity
    # Amounts of data, in the unit of capacity times that of delay:
    packet_volume: float  # of the mean packet
    residual_volume: float  # the mean remainder of the packet in service
    measured_wait: float  # at half load; if the user specified it, the two volumes are 0
    timeout: float  # the cost charged to a policy for dropped traffic
    is_road: bool
    b: Floats
    power: Floats
    slowdown: Floats  # events multiply the latency by this,
    extra: Floats  # and add this

    def __init__(self, network: Network, capacity: Floats, **queue_fields: Any) -> None:
        edge_count = network.n_edges
        no_buffers = {"buffer": np.zeros(edge_count), "has_sized_buffer": np.zeros(edge_count)}
        super().__init__(delay=network.delay, capacity=capacity, **no_buffers | queue_fields)
        self.is_road = is_road_network(network)
        self.slowdown = np.ones(edge_count)
        self.extra = np.zeros(edge_count)
        for name in ("b", "power"):
            values = network.edge_data[name] if self.is_road else np.zeros(edge_count)
            if (values < 0).any():
                raise ValueError(
                    f"link {network.label((values < 0).argmax())} has a negative {name}"
                )
            known = ~np.isnan(values)  # a link added by an event gets the median
            setattr(self, name, np.where(known, values, np.median(values[known])))

    def replace(self, **fields: Any) -> Self:
        clone = copy.copy(self)
        for name, value in fields.items():
            setattr(clone, name, value)
        return clone

    def copy_with_capacity(self, capacity: Floats) -> Self:
        buffer_scale = np.where(self.has_sized_buffer, self.capacity / capacity, 1.0)
        return self.replace(capacity=capacity, buffer=buffer_scale * self.buffer)

    def compute_max_queueing_delay(self) -> Floats:
        """Return each link's transmission time plus its wait in a full buffer."""
        return self.buffer + self.packet_volume / self.capacity

    def compute_lossless_loads(self) -> Floats:
        """Return, for each link, a load below which it drops nothing."""
        if self.is_road:
            return np.full(len(self.capacity), np.inf)
        backlog = self.residual_volume + self.measured_wait * self.capacity
        return self.capacity - UNBOUNDED_DEPTH * backlog / np.maximum(self.buffer, 1e-200)

    @kernel(inline=True)
    def compute_latency(self, edge: int, load: float) -> float:
        if self.is_road:
            latency = self.delay[edge] * (1 + self._compute_congestion(edge, load))
        elif self._is_unbounded(edge, load):
            latency = self._compute_unbounded_latency(edge, load)
        else:
            capacity = self.capacity[edge]
            wait = self.buffer[edge] * compute_occupancy(load / capacity, self._get_depth(edge))
            latency = self.delay[edge] + self.packet_volume / capacity + wait
        return latency * self.slowdown[edge] + self.extra[edge]

    @kernel(inline=True)
    def compute_drop_share(self, edge: int, load: float) -> float:
        """Return the fraction of `load` that `edge` drops."""
        if self.is_road or self._is_unbounded(edge, load):
            return 0.0
        probability = compute_drop_probability(load / self.capacity[edge], self._get_depth(edge))
        return probability if probability > MIN_DROP_PROBABILITY else 0.0

    @kernel(inline=True)
    def compute_pass_rate(self, edge: int, load: float) -> float:
        """Return 1 - `compute_drop_share`, avoiding cancellation under extreme overload."""
        capacity = self.capacity[edge]
        return capacity / load if load > 1e6 * capacity else 1 - self.compute_drop_share(edge, load)

    @kernel(inline=True)
    def compute_cost(self, edge: int, load: float) -> float:
        """Return the cost that a policy observes: the latency plus the expected timeout."""
        return self.compute_latency(edge, load) + self.timeout * self.compute_drop_share(edge, load)

    @kernel(inline=True)
    def compute_slope(self, edge: int, load: float) -> float:
        """Return the derivative of `compute_cost` with respect to `load`."""
        slope = self._compute_latency_slope(edge, load)
        dropped = self.compute_drop_share(edge, load)
        if dropped > 0:
            marginal = compute_marginal_drop(load / self.capacity[edge], self._get_depth(edge))
            slope += self.timeout * (marginal - dropped) / load
        return slope

    @kernel(shared=True)
    def compute_marginal_cost(self, edge: int, load: float) -> float:
        """Return the derivative of the total cost, made continuous and non-decreasing in `load`.

        The derivative spikes as the buffer fills, and then falls back to its limit: a full buffer
        plus the timeout. It is capped at that limit.
        """
        marginal = self.compute_latency(edge, load) + load * self._compute_latency_slope(edge, load)
        if self.is_road:
            return marginal
        capacity = self.capacity[edge]
        if not self._is_unbounded(edge, load):
            depth = min(self._get_depth(edge), MAX_MARGINAL_DEPTH)
            marginal += self.timeout * compute_marginal_drop(load / capacity, depth)
        max_latency = self.delay[edge] + self.packet_volume / capacity + self.buffer[edge]
        return min(marginal, max_latency * self.slowdown[edge] + self.extra[edge] + self.timeout)

    @kernel(shared=True)
    def write_costs(self, loads: Floats, marginal: bool, out: Floats) -> None:
        if marginal:
            for edge in range(len(out)):
                out[edge] = self.compute_marginal_cost(edge, loads[edge])
            return
        if self.is_road:
            for edge in range(len(out)):
                out[edge] = self.compute_latency(edge, loads[edge])
            return
        # Most links are far from full, and this first pass vectorises.
        saturated_count = 0
        for edge in range(len(out)):
            latency = self._compute_unbounded_latency(edge, loads[edge])
            out[edge] = latency * self.slowdown[edge] + self.extra[edge]
            saturated_count += not self._is_unbounded(edge, loads[edge])
        if saturated_count:
            for edge in range(len(out)):
                if not self._is_unbounded(edge, loads[edge]):
                    out[edge] = self.compute_cost(edge, loads[edge])

    @kernel
    def write_latencies_and_drops(self, loads: Floats, latencies: Floats, drops: Floats) -> None:
        for edge in range(len(loads)):
            latencies[edge] = self.compute_latency(edge, loads[edge])
            drops[edge] = self.compute_drop_share(edge, loads[edge])

    @kernel(inline=True)
    def _compute_congestion(self, edge: int, load: float) -> float:
        """Return a road's congestion term, b * u ** power."""
        utilisation = max(load / self.capacity[edge], 1e-300)
        return self.b[edge] * exp(min(self.power[edge] * log(utilisation), 200.0))

    @kernel(inline=True)
    def _get_half_load_backlog(self, edge: int) -> float:
        """Return the wait at half load times the capacity."""
        return self.residual_volume + self.measured_wait * self.capacity[edge]

    @kernel(inline=True)
    def _get_depth(self, edge: int) -> float:
        backlog = self._get_half_load_backlog(edge)
        return self.buffer[edge] * self.capacity[edge] / backlog if backlog else FLUID_DEPTH

    @kernel(inline=True)
    def _is_unbounded(self, edge: int, load: float) -> bool:
        """Return whether the queue behaves as if its buffer were infinite."""
        spare = self.capacity[edge] - load
        return self.buffer[edge] * spare > UNBOUNDED_DEPTH * self._get_half_load_backlog(edge)

    @kernel(inline=True)
    def _compute_unbounded_latency(self, edge: int, load: float) -> float:
        """Return the latency with the Pollaczek-Khinchine wait, using a single division."""
        capacity = self.capacity[edge]
        spare = capacity - load
        volume = self.packet_volume * spare + self._get_half_load_backlog(edge) * load
        return self.delay[edge] + volume / (capacity * spare)

    @kernel(inline=True)
    def _compute_latency_slope(self, edge: int, load: float) -> float:
        capacity = self.capacity[edge]
        if self.is_road:
            load = max(load, 1e-9 * capacity)
            congestion = self._compute_congestion(edge, load)
            slope = self.delay[edge] * self.power[edge] * congestion / load
        elif self._is_unbounded(edge, load):
            slope = self._get_half_load_backlog(edge) / (capacity - load) ** 2
        else:
            occupancy_slope = compute_occupancy_slope(load / capacity, self._get_depth(edge))
            slope = self.buffer[edge] * occupancy_slope / capacity
        return slope * self.slowdown[edge]


class OwnLoad(Struct):
    """The data that the round loop needs to load the played route, for a block of rounds."""

    curves: LinkCostModel
    background: Matrix  # each edge's arriving load, excluding that route's traffic
    volumes: Floats  # by round

    @classmethod
    @cache
    def create_empty(cls) -> OwnLoad:
        placeholder = LinkCostModel(Network.from_edges([0], [1]), np.ones(1))
        return cls(curves=placeholder, background=np.zeros((0, 0)), volumes=())
