"""The limit on a link's utilisation, and each link's peak under static routing."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphs.jit import Floats
from routing.adversaries.environment import Environment, as_environment
from routing.adversaries.traffic import Traffic
from routing.specs.options import parse_fraction

DEFAULT_LIMIT = 0.8
MAX_LIMIT = 10
PHASE_BATCH_SIZE = 256
DISPLAY_PRECISION = 0.005
"""Tables show whole percentages, so a smaller excess must not decide a ranking."""


def parse_limit(over: float | str | None) -> float:
    return DEFAULT_LIMIT if over is None else parse_fraction("over", over, most=MAX_LIMIT)


def is_over(utilisation: Any, limit: float) -> Any:
    """A link that is exactly at the limit is not past it, whatever the rounding."""
    return utilisation > limit * (1 + 1e-9)


def compute_static_peaks(losses: Traffic | Environment, rounds: int) -> Floats:
    """Each edge's highest utilisation with all demands on static routes, without their noise."""
    environment = as_environment(losses)
    traffic = environment.require_traffic()
    model = traffic.model
    peaks = np.zeros(losses.network.n_edges)
    schedule = model.schedule
    for segment in environment.iterate_segments(0, rounds):
        first = segment.start
        last = segment.stop
        now = traffic.compute_conditions(segment)
        volumes = schedule.volumes[first:last] if schedule.rounds else schedule.volumes
        loads = model.compute_offered_loads(
            volumes * now.surge, model.compute_static_splits(now.down)
        )
        if not schedule.rounds:
            phases = schedule.compute_phases(first, min(last - first, int(schedule.day) + 1))
            parts = np.split(phases, range(PHASE_BATCH_SIZE, len(phases), PHASE_BATCH_SIZE))
            loads = np.array([(part @ loads).max(axis=0) for part in parts])
        peaks = np.maximum(peaks, loads.max(axis=0) / now.curves.capacity)
    return peaks
