"""The settings of packet links' queues: packet sizes, buffers and a measured wait."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphs.attributes import roles
from graphs.attributes.units import BUFFER_SIZE, DATA_SIZE, DURATION, normalise_heading
from graphs.jit import Floats
from graphs.network import Network
from graphs.validation import format_list, make_unknown_name_error, validate_integer
from routing.traffic.link_costs import LinkCostModel, is_road_network
from routing.traffic.units import get_time_unit, parse_amount, parse_duration

DEFAULT_PACKET_SIZE = 1500
DEFAULT_BUFFER_MS = 50.0
MAX_PACKET_SIZES = 2**16
BYTES_PER_MS_AT_ONE_MBPS = 125.0


class QueueSettings:
    """See `adversaries.Traffic` for `packet_size`, `buffer` and `queue`.

    Attributes:
        packet_sizes: the equally likely sizes, in bytes.
        byte_volume: one byte, in the unit of capacity times that of delay.
        measured_wait: `queue`, in the unit of delay, or None.
    """

    def __init__(
        self, network: Network, mbps_per_unit: float, packet_size: Any, buffer: Any, queue: Any
    ) -> None:
        self.time_unit = get_time_unit(network)
        self.ms_per_unit = DURATION.get_size(self.time_unit)
        self.byte_volume = 1 / (BYTES_PER_MS_AT_ONE_MBPS * mbps_per_unit * self.ms_per_unit)
        self.packet_sizes = _parse_packet_sizes(packet_size)
        self.measured_wait = None
        if queue is not None:
            self.measured_wait = parse_duration("queue", queue, network, zero=True)
        self.buffer_column = _find_buffer_column(network, buffer)
        self.uniform_buffer = DEFAULT_BUFFER_MS / self.ms_per_unit, self.time_unit
        if buffer is not None and self.buffer_column is None:
            if isinstance(buffer, str) and not re.search(r"\d", buffer):
                raise make_unknown_name_error(
                    "edge attribute for buffer", buffer, network.edge_data
                )
            amount, unit = _parse_buffer("buffer", buffer)
            self.uniform_buffer = amount, unit or self.time_unit

    @property
    def packet_volumes(self) -> Floats:
        """`packet_sizes`, in the unit of capacity times that of delay."""
        return self.packet_sizes * self.byte_volume

    def build_curves(self, network: Network, capacity: Floats) -> LinkCostModel:
        if is_road_network(network) or self.measured_wait == 0:
            return LinkCostModel(network, capacity)
        amounts, units = self._read_buffers(network)
        buffer = amounts.copy()
        for unit in set(units.tolist()):
            buffer[units == unit] *= self._get_unit_wait(unit, capacity[units == unit])
        fields: dict[str, Any] = {
            "buffer": buffer,
            "has_sized_buffer": ~np.isin(units, list(DURATION.units)),
        }
        if self.measured_wait is None:
            volumes = self.packet_volumes
            fields["packet_volume"] = volumes.mean()
            fields["residual_volume"] = np.mean(volumes**2) / (2 * volumes.mean())
        elif self.measured_wait > buffer.min() / 2:
            raise ValueError(
                f"queue = {self.measured_wait:g} {self.time_unit} is the wait at half load, so it "
                f"cannot exceed half of buffer = {buffer.min():g} {self.time_unit}; raise buffer"
            )
        else:
            fields["measured_wait"] = self.measured_wait
        return LinkCostModel(network, capacity, **fields)

    def describe_settings(self, network: Network) -> str:
        """Return the queueing assumption, as a note for reports."""
        if is_road_network(network):
            return "a road takes its free-flow time x (1 + b x utilisation ^ power)"
        if self.measured_wait == 0:
            return "links have no queue (queue = 0), and drop what exceeds their capacity"
        buffer = "{:g} {}".format(*self.uniform_buffer)
        if self.buffer_column is not None:
            cells = self._read_buffer_column(network)
            has_gaps = any(amount is None for amount, _ in cells)
            units = format_list(dict.fromkeys(unit for _, unit in cells))
            fallback = f", or {buffer} where that is empty" if has_gaps else ""
            buffer = f"the attribute {self.buffer_column}, in {units}{fallback}"
        if self.measured_wait is None:
            sizes = format_list(f"{size:,g}" for size in self.packet_sizes)
            basis = f"packet_size = {sizes} bytes"
        else:
            basis = f"queue = {self.measured_wait:g} {self.time_unit} at half load"
        return f"each link is a FIFO drop-tail queue, with {basis} and buffer = {buffer}"

    def _read_buffers(self, network: Network) -> tuple[Floats, NDArray[Any]]:
        """Return each edge's buffer size and its unit."""
        amounts = np.full(network.n_edges, self.uniform_buffer[0])
        units = np.full(network.n_edges, self.uniform_buffer[1], object)
        if self.buffer_column is not None:
            for edge, (amount, unit) in enumerate(self._read_buffer_column(network)):
                if amount is not None:
                    amounts[edge] = amount
                    units[edge] = unit
        return amounts, units

    def _get_unit_wait(self, unit: str, capacity: Any) -> Any:
        """Return the time that a link takes to drain one `unit` of its buffer."""
        if unit in DURATION.units:
            return DURATION.get_size(unit) / self.ms_per_unit
        byte_count = self.packet_sizes.mean() if unit == "packets" else DATA_SIZE.get_size(unit)
        return byte_count * self.byte_volume / capacity

    def _read_buffer_column(self, network: Network) -> list[tuple[float | None, str]]:
        """Return each edge's buffer size, which is None for an empty cell, and its unit."""
        assert self.buffer_column is not None
        column_unit = BUFFER_SIZE.find_unit(self.buffer_column) or self.time_unit
        cells: list[tuple[float | None, str]] = []
        for edge, cell in enumerate(network.edge_data[self.buffer_column].tolist()):
            if str(cell) in ("", "nan"):
                cells.append((None, column_unit))
                continue
            try:
                amount, unit = _parse_buffer(self.buffer_column, cell)
            except ValueError as error:
                raise ValueError(f"link {network.label(edge)}: {error}") from None
            if not (
                unit
                or BUFFER_SIZE.find_unit(self.buffer_column)
                or normalise_heading(self.buffer_column) == "buffer"
            ):
                raise ValueError(
                    f"the column {self.buffer_column} names no unit; end its heading in one, "
                    "such as _ms, _bytes or _packets"
                )
            cells.append((amount, unit or column_unit))
        return cells


def _parse_buffer(name: str, value: Any) -> tuple[float, str]:
    if isinstance(value, str):
        value = re.sub(r"(?<=[KMG])b\s*$", "bit", value)  # Mb is bits, where MB and mb are bytes
    return parse_amount(name, value, BUFFER_SIZE, '50ms", "2MB" or "64 packets', zero=True)


def _parse_packet_sizes(packet_size: Any) -> Floats:
    if isinstance(packet_size, str):
        sizes = packet_size.split(",")
    else:
        sizes = list(packet_size) if isinstance(packet_size, Iterable) else [packet_size]
    validate_integer("the number of sizes in packet_size", len(sizes), most=MAX_PACKET_SIZES)
    amounts = [parse_amount("packet_size", size, DATA_SIZE, "1500B") for size in sizes]
    return np.array([amount * DATA_SIZE.get_size(unit) for amount, unit in amounts])


def _find_buffer_column(network: Network, buffer: Any) -> str | None:
    """Return the attribute that `buffer` names or, if it is None, one with a buffer heading."""
    if buffer is None:
        return next(filter(roles.BUFFER.matches_heading, network.edge_data), None)
    if not isinstance(buffer, str):
        return None
    return next(
        (
            name
            for name in network.edge_data
            if normalise_heading(name) == normalise_heading(buffer)
        ),
        None,
    )
