"""An engine's outcome for a round, and the measurements available to a policy."""

from __future__ import annotations

from typing import NamedTuple, Protocol

import numpy as np

from graphs.jit import Floats, kernel
from routing.adversaries.synthetic import draw_jitter
from routing.traffic.model import Conditions


class LinkCounters(NamedTuple):
    """The counters that routers export for each edge."""

    delays: Floats
    utilisation: Floats
    """The carried load, as a fraction of the capacity."""
    dropped: Floats
    """The fraction of the arriving traffic that is dropped."""


class Noise(NamedTuple):
    spread: float
    key: int

    def add_noise(self, values: Floats) -> Floats:
        """Return `values` with a relative error that is uniform in [-spread, spread]."""
        if not self.spread:
            return values
        perturbed = values.copy()
        _apply_jitter(perturbed, self.spread, self.key)
        return perturbed


class Engine(Protocol):
    def measure_costs(self, marginal: bool, noise: Noise) -> Floats: ...

    def measure_counters(self, noise: Noise) -> LinkCounters: ...


class Instruments(NamedTuple):
    """An edge reads inf if it is known to be down, and NaN if it is down but not yet detected."""

    engine: Engine
    conditions: Conditions
    noise: Noise
    volumes: Floats

    def measure_costs(self, marginal: bool = False) -> Floats:
        """Return each edge's latency plus its charge for drops, or the `marginal` cost of that."""
        return self._mask_unmeasured(self.engine.measure_costs(marginal, self.noise))

    def measure_counters(self) -> LinkCounters:
        return LinkCounters(*map(self._mask_unmeasured, self.engine.measure_counters(self.noise)))

    def measure_volumes(self) -> Floats:
        """Return each demand's volume, with measurement noise."""
        return self.noise.add_noise(self.volumes)

    def _mask_unmeasured(self, values: Floats) -> Floats:
        if self.conditions.down.any():
            values[self.conditions.down] = np.nan
            values[self.conditions.known] = np.inf
        return values


@kernel
def _apply_jitter(values: Floats, spread: float, key: int) -> None:
    for index in range(len(values)):
        values[index] *= draw_jitter(key, index, spread)


class RoundOutcome(NamedTuple):
    """The mean latency of delivered traffic, and the undelivered fractions by cause."""

    latency: float
    dropped: float
    cut_off: float
    lost: float


def divide_or_nan(numerators: Floats, denominators: Floats) -> Floats:
    """Return the quotients, with NaN where the denominator is 0."""
    return numerators / np.where(denominators > 0, denominators, np.nan)
