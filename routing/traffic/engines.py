"""Selection of the flow engine or the packet engine."""

from __future__ import annotations

from typing import Any, NamedTuple

from graphs.validation import make_unknown_name_error
from routing.traffic.model import TrafficModel
from routing.traffic.units import parse_duration

ENGINES = ("flow", "packet")
SOURCES = {"poisson": "Poisson", "on-off": "on-off"}
DEFAULT_ROUND_DURATION = "50ms"


class PacketSettings(NamedTuple):
    round_duration: float
    sources: str

    def describe_settings(self, time_unit: str) -> str:
        return (
            f"packets are simulated one by one, from {SOURCES[self.sources]} sources with no "
            f"congestion control, for round_duration = {self.round_duration:g} {time_unit} a round"
        )


def read_packet_settings(
    model: TrafficModel, engine: str, round_duration: Any, sources: str
) -> PacketSettings | None:
    """Validate the engine options. Return the packet settings, or None for the flow engine."""
    if str(engine).lower() not in ENGINES:
        raise make_unknown_name_error("engine", engine, ENGINES)
    if str(sources).lower() not in SOURCES:
        raise make_unknown_name_error("kind of sources", sources, SOURCES)
    if round_duration is None:
        round_duration = DEFAULT_ROUND_DURATION
    duration = parse_duration("round_duration", round_duration, model.network)
    settings = PacketSettings(duration, sources.lower())
    if engine.lower() == "flow":
        if settings.sources != "poisson":
            raise ValueError(
                f'sources="{sources}" requires engine="packet": the flow engine assumes Poisson'
            )
        return None
    if model.curves.is_road:
        raise ValueError(f'{model.network.name} is a road network, which requires engine="flow"')
    if model.queues.measured_wait is not None:
        raise ValueError(
            'queue requires engine="flow": with packets, the wait follows from packet_size'
        )
    return settings
