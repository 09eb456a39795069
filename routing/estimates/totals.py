"""Cumulative losses, with missing values imputed."""

from __future__ import annotations

from typing import Any, ClassVar, Self

import numpy as np

from graphs.jit import Floats, Indices, Ints, kernel
from graphs.jit.vectors import add_array, allocate_aligned
from graphs.network import Network
from routing.estimates.levels import TINY
from routing.estimates.prior import Prior
from routing.estimates.state import State
from routing.losses import find_finite_peak


class LinkTotals(State):
    """`totals` is `opening` plus the cumulative loss. `opening` is FTPL's noise, or else 0.

    A missing value or a timeout is imputed as the edge's mean or, with no sample yet, its prior.
    """

    weights: Floats  # the routing weights; in this class, an alias of `totals`
    totals: Floats
    opening: Floats
    guessed: Floats  # the part of `totals` that was not measured
    missed: Floats  # rounds without a measurement
    prior: Prior
    rounds: int
    largest: float
    squared_peaks: float  # the sum over rounds of the largest loss, squared
    unseen: int  # the number of edges never measured
    # The last round, if it needed imputation or had first samples:
    filled: Floats
    known: Floats  # scratch
    n_gaps: int
    debuts: Indices  # edges measured for the first time, but not in the first round
    n_debuts: int

    persistent_fields: ClassVar[tuple[str, ...]] = ("rounds", "largest", "squared_peaks", "unseen")
    persistent_edge_fields: ClassVar[tuple[str, ...]] = ("totals", "guessed", "missed")

    def __init__(self, network: Network, **fields: Any) -> None:
        totals = allocate_aligned(network.n_edges)
        array_names = ("opening", "guessed", "missed", "filled", "known")
        fields = {
            "weights": totals,
            **{name: np.zeros(len(totals)) for name in array_names},
            **fields,
        }
        debuts = np.empty(len(totals) + 1, np.uint32)
        super().__init__(totals=totals, debuts=debuts, prior=Prior(network), **fields)

    def open_with(self, weights: Floats) -> None:
        self.opening[:] = self.totals[:] = self.guessed[:] = weights

    def inherit_state(self, old: Self, old_edges: Ints) -> None:
        """A new edge counts as unmeasured in every round so far."""
        super().inherit_state(old, old_edges)
        is_new = old_edges < 0
        self.missed[is_new] = self.rounds
        shift = np.where(is_new, 0.0, self.opening - old.opening[old_edges])
        shift[is_new] = self.rounds * self.compute_means()[is_new]
        self.totals[:] = np.maximum(self.totals + shift, self.opening)
        self.guessed += shift
        self.unseen = int((self.missed == self.rounds).sum()) if self.rounds else 0

    def compute_means(self) -> Floats:
        """Return the value that would be imputed for a missing loss on each edge."""
        means = np.empty(len(self.totals))
        self._write_means(np.full(len(means), np.nan), means)
        return means

    @kernel(shared=True)
    def record_losses(self, losses: Floats, peak: float) -> None:
        """Add a round of `losses`. `peak` is their maximum, or infinity if any may be missing."""
        self.n_gaps = self.n_debuts = 0
        if peak == np.inf or self.unseen:
            peak = self._fill_gaps(losses)
        add_array(self.totals, self.filled if self.n_gaps else losses)
        self.largest = max(self.largest, peak)
        self.squared_peaks += peak * peak
        self.rounds += 1
        self._update_weights(self.filled if self.n_gaps else losses)

    @kernel(inline=True)
    def _update_weights(self, losses: Floats) -> None:
        """Update `weights`, in subclasses where they differ from `totals`."""

    @kernel(inline=True)
    def _get_mean(self, edge: int) -> float:
        return max(self.totals[edge] - self.guessed[edge], 0.0) / (self.rounds - self.missed[edge])

    @kernel(shared=True)
    def _write_means(self, losses: Floats, means: Floats) -> None:
        """Write `means`. An edge with no earlier sample gets its loss if finite, else its prior."""
        known = self.known
        prior = self.prior
        for edge in range(len(means)):
            is_sampled = self.missed[edge] < self.rounds
            means[edge] = self._get_mean(edge) if is_sampled else losses[edge]
            known[edge] = is_sampled | (losses[edge] < np.inf)
        prior.fit_levels(means, known)
        for edge in range(len(means)):
            imputed = prior.estimate_delay(edge) if prior.count else 0.0  # 0 favours no path
            means[edge] = means[edge] if known[edge] else imputed

    @kernel
    def _fill_gaps(self, losses: Floats) -> float:
        """Write `filled`, and return the maximum measured loss."""
        missed = self.missed
        guessed = self.guessed
        filled = self.filled
        rounds = self.rounds
        self._write_means(losses, filled)
        if self.unseen:
            for edge in range(len(losses)):
                self.debuts[self.n_debuts] = edge
                self.n_debuts += (missed[edge] == rounds) & (losses[edge] < np.inf)
        missing_count = unseen_count = 0
        for edge in range(len(losses)):  # branch-free, as missing values are unpredictable
            is_missing = not losses[edge] < np.inf
            unseen_count += is_missing & (missed[edge] == rounds)
            guessed[edge] += filled[edge] if is_missing else 0.0
            filled[edge] = filled[edge] if is_missing else losses[edge]
            missed[edge] += is_missing
            missing_count += is_missing
        self.n_gaps = missing_count
        self.unseen = unseen_count
        return find_finite_peak(losses)


class FadingTotals(LinkTotals):
    """weights <- discount * weights + losses, so `weights / span` is each edge's recent level."""

    discount: float
    span: float

    persistent_fields = (*LinkTotals.persistent_fields, "span")
    persistent_edge_fields = (*LinkTotals.persistent_edge_fields, "weights")

    def __init__(self, network: Network, discount: float) -> None:
        super().__init__(network, discount=discount, weights=allocate_aligned(network.n_edges))

    def inherit_state(self, old: Self, old_edges: Ints) -> None:
        super().inherit_state(old, old_edges)
        self.weights[old_edges < 0] = self.span * self.compute_means()[old_edges < 0]

    @kernel(inline=True)
    def _update_weights(self, losses: Floats) -> None:
        """Discount `weights` and add `losses`. An edge's first sample replaces imputed values."""
        weights = self.weights
        discount = self.discount
        for edge in range(len(weights)):
            previous = weights[edge] if weights[edge] > TINY else 0.0
            weights[edge] = discount * previous + losses[edge]
        self.span = discount * self.span + 1
        for new_edge in self.debuts[: self.n_debuts]:
            weights[new_edge] = losses[new_edge] * self.span
