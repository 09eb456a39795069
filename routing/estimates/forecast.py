"""One-step latency forecasts for each link, from one regression shared by all links."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from graphs.jit import Flags, Floats, Indices, Ints, Matrix, kernel, signed, wide
from graphs.jit.vectors import allocate_aligned, copy_array, fill_array, find_peak
from graphs.network import Network
from routing.estimates.levels import (
    MIN_BAND_SHARE,
    SLOW,
    AnomalyDetector,
    Levels,
    compute_freshness,
    compute_outlier_threshold,
)
from routing.estimates.prior import Prior
from routing.estimates.state import State

FADE = 0.99
"""The decay factor applied to the normal equations at each solve."""
RIDGE = 0.05
"""The ridge penalty towards `initial`: about the weight of one example 20% off its level."""


class Regression(State):
    """Online ridge regression, solved after every `batch` examples and more often at the start."""

    coefficients: Floats
    initial: Floats
    features: Floats  # of the next example; written by the caller
    products: Matrix  # lower triangle of the normal equations; last row: their right-hand side
    factor: Matrix
    size: int  # the number of features in use
    batch: int
    examples: int
    next_solve: int

    persistent_fields = ("coefficients", "products", "examples", "next_solve")

    def __init__(self, initial: ArrayLike, size: int, batch: int) -> None:
        coefficients = np.array(initial, float)
        capacity = len(coefficients) + 1
        super().__init__(coefficients=coefficients, initial=coefficients.copy(), size=size)
        self.products, self.factor = np.zeros((2, capacity, capacity))
        self.features = np.zeros(capacity)
        self.batch = batch
        self.next_solve = 8

    @kernel(inline=True)
    def add_example(self, target: float, factor: float) -> None:
        """Add an example, with `features` and `target` multiplied by `factor`."""
        features = self.features
        products = self.products
        size = self.size
        for row in range(size):
            features[row] *= factor
            products[-1, row] += target * factor * features[row]
            for column in range(row + 1):
                products[row, column] += features[row] * features[column]
        self.examples += 1

    @kernel(shared=True)
    def solve_if_due(self) -> None:
        """Solve the normal equations for `coefficients` once `examples` reaches `next_solve`.

        Uses an L D L' factorisation, with the right-hand side as the last row.
        """
        if self.examples < self.next_solve:
            return
        self.next_solve = self.examples + min(self.batch, self.examples // 2)
        products = self.products
        factor = self.factor
        size = self.size
        for column in range(size):
            penalty = RIDGE + 1e-6 * products[column, column]
            for row in range(column, size + 1):
                source_row = row if row < size else len(products) - 1
                entry = products[source_row, column]
                products[source_row, column] = FADE * entry if abs(entry) > 1e-100 else 0.0
                entry += (
                    penalty if row == column else penalty * self.initial[column] * (row == size)
                )
                for k in range(column):
                    entry -= factor[row, k] * factor[column, k] * factor[k, k]
                factor[row, column] = entry if row == column else entry / factor[column, column]
        for column in range(size - 1, -1, -1):
            coefficient = factor[size, column]
            for row in range(column + 1, size):
                coefficient -= factor[row, column] * self.coefficients[row]
            self.coefficients[column] = coefficient


OWN_FEATURES = 5
NODE_FEATURES = 3
LAST_SAMPLE = (1, 0, 1, 0, 0, *[0] * 2 * NODE_FEATURES)
"""The coefficients that forecast the last sample."""
MESH_DEGREE = 6
"""Below this many links per node, node means add little to a link's own history."""
WARM_UP = 30
MOST_EXAMPLES = 256
"""The regression's examples per round: about this many during `WARM_UP`, and fewer after it."""
WORST_ERROR = 10
"""The fit clips an error at this multiple of the forecast."""
CHUNK = 256
"""The number of links per block, chosen so that their levels fit the L1 cache."""
FORGIVEN = 1.0
"""The number of outages per link that the timeout risk ignores."""


class Forecast(State):
    """Forecasts `latency` as a link's slow level plus a weighted sum of features that decay.

    The features are the deviations of the link's faster levels from its slow level. In a mesh, they
    include the same over all links that leave its tail or enter its head, because congestion often
    affects a whole node.
    """

    latency: Floats
    levels: Levels
    anomalies: AnomalyDetector
    regression: Regression
    prior: Prior
    tails: Ints
    heads: Ints
    is_mesh: bool
    at_nodes: Matrix  # sums of the node features, and of their weights: by tail, then by head
    node_terms: Floats
    max_shared_level: float  # a link with a higher level is excluded from `at_nodes`
    typical: float  # a running median of the latencies
    outages: Floats  # a decaying count of each link's transitions from up to down
    any_outages: bool
    incomplete: bool  # some link's latest sample is stale or missing
    is_sparse: bool  # the last round measured fewer than half of the links
    complete_rounds: int  # consecutive, up to the latest round
    rounds: int
    examples: Indices
    tape: Matrix  # if it has rows: the precomputed result of `record_losses` for each round

    persistent_fields: ClassVar[tuple[str, ...]] = (
        "levels", "regression", "typical", "any_outages", "incomplete", "complete_rounds",
        "rounds", "anomalies", "is_sparse",
    )  # fmt: skip
    persistent_edge_fields: ClassVar[tuple[str, ...]] = ("outages",)

    def __init__(self, network: Network, **fields: Any) -> None:
        edge_count = network.n_edges
        node_count = network.n_nodes
        is_mesh = edge_count >= MESH_DEGREE * node_count
        feature_count = OWN_FEATURES + 2 * NODE_FEATURES * is_mesh
        super().__init__(
            latency=allocate_aligned(edge_count),
            levels=Levels(edge_count),
            anomalies=AnomalyDetector(edge_count),
            max_shared_level=np.inf,
            regression=Regression(
                LAST_SAMPLE,
                feature_count,
                batch=4 * max(min(edge_count // (32 if is_mesh else 64), MOST_EXAMPLES), 4),
            ),
            prior=Prior(network),
            tails=network.tails,
            heads=network.heads + node_count,
            is_mesh=is_mesh,
            at_nodes=np.zeros((2 * node_count * is_mesh, NODE_FEATURES + 1)),
            node_terms=np.zeros(2 * node_count * is_mesh),
            outages=np.zeros(edge_count),
            incomplete=True,
            tape=np.zeros((0, 0)),
            examples=np.zeros(edge_count + 1, np.uint32),
            **fields,
        )
        self.latency[:] = self.prior.declared

    def refresh_derived(self) -> None:
        if not self.levels.count.all():
            self.incomplete = True
            self.complete_rounds = 0
        self.update_shared_statistics()
        self.predict_latency()

    @kernel(shared=True)
    def record_losses(self, losses: Floats, max_loss: float, was_down: Flags) -> None:
        """Record one round of `losses` and update the forecast.

        `max_loss` is infinite if any loss may be missing. `was_down` marks links already down.
        """
        levels = self.levels
        # Under sparse feedback, leaving a link at a spike is how other links come to be measured.
        may_filter = not self.is_sparse
        self.is_sparse = max_loss == np.inf and _is_mostly_unmeasured(losses)
        if len(self.tape):
            tape_row = self.tape[self.rounds]
            edge_count = len(losses)
            copy_array(tape_row[:edge_count], self.latency)
            copy_array(tape_row[edge_count:-1], levels.clipped)
            levels.overall_ceiling = tape_row[-1]
            self.rounds = self.rounds + 1
            return
        anomalies = self.anomalies
        has_shifts = False
        for start in range(0, len(losses), CHUNK):
            samples = losses[start : start + CHUNK]
            forecasts = self.latency[start : start + CHUNK]
            has_shifts |= anomalies.filter_samples(start, samples, forecasts, levels, may_filter)
        self._fit_regression(losses, max_loss)
        self.complete_rounds = self.complete_rounds + 1 if max_loss < np.inf else 0
        for start in range(0, len(losses), CHUNK):
            samples = losses[start : start + CHUNK]
            filtered = anomalies.filtered[start : start + CHUNK]
            if self.complete_rounds > 2:
                levels.clip_samples(start, samples, True)
                levels.update_levels(start, filtered, True)
            else:
                levels.clip_samples(start, samples, False)
                levels.update_levels(start, filtered, False)
        if has_shifts:
            for edge in range(len(losses)):
                self.follow_shift(edge, losses[edge])
        anomalies.close_round()
        if max_loss == np.inf or self.any_outages:
            self._count_outages(losses, was_down)
        self.incomplete = max_loss == np.inf
        self.rounds += 1
        self.update_shared_statistics()
        self.predict_latency()

    @kernel(inline=True)
    def follow_shift(self, edge: int, sample: float) -> None:
        """Restart the edge's means at `sample`, if its latency has shifted."""
        if self.anomalies.has_shifted(edge) and sample < np.inf:
            self.levels.restart_recent_means(edge, sample)
            if self.anomalies.confirm_shift(edge):
                self.levels.restart_slow_mean(edge, self.anomalies.noise[edge])

    @kernel
    def write_tape(self, losses: Matrix, none_down: Flags, tape: Matrix) -> None:
        """Record rounds that have no timeout, and write the results to `tape` for replay."""
        edge_count = len(self.latency)
        for row in range(len(losses)):
            self.record_losses(losses[row], find_peak(losses[row]), none_down)
            copy_array(self.latency, tape[row])
            copy_array(self.levels.clipped, tape[row, edge_count:])
            tape[row, -1] = self.levels.overall_ceiling

    @kernel(shared=True)
    def update_shared_statistics(self) -> None:
        """Recompute the statistics shared by all links: overall ceiling, node sums and prior."""
        levels = self.levels
        levels.overall_ceiling = find_peak(levels.ceiling)
        if self.is_mesh:
            self.max_shared_level = compute_outlier_threshold(levels.slow)
            for row in range(len(self.at_nodes)):
                fill_array(self.at_nodes[row], 0.0)
            for edge in range(len(self.latency)):
                self.add_to_nodes(edge, 1.0)
        if self.incomplete:
            self.fit_prior()

    @kernel(inline=True)
    def fit_prior(self) -> None:
        slow = self.levels.slow
        self.prior.fit_below(slow, self.levels.count, compute_outlier_threshold(slow))

    @kernel(inline=True)
    def add_to_nodes(self, edge: int, sign: float) -> None:
        levels = self.levels
        sums = self.at_nodes
        is_shared = (levels.count[edge] > 0) & (levels.slow[edge] <= self.max_shared_level)
        weight = sign * compute_freshness(levels.recency[edge]) * is_shared
        slow = weight * levels.slow[edge]
        change = weight * levels.change[edge]
        deviation = weight * levels.last[edge] - slow
        for node in (self.tails[edge], self.heads[edge]):
            sums[node, 0] += deviation
            sums[node, 1] += slow
            sums[node, 2] += change
            sums[node, 3] += weight

    @kernel(shared=True, fuse=True)
    def predict_latency(self) -> None:
        """Write each link's forecast to `latency`."""
        levels = self.levels
        latency = self.latency
        coefficients = self.regression.coefficients
        recency = levels.recency
        count = levels.count
        if self.is_mesh:
            terms = self.node_terms
            sums = self.at_nodes
            tails = self.tails
            heads = self.heads
            for node in range(len(terms)):
                first_feature = OWN_FEATURES + NODE_FEATURES * (2 * node >= len(terms))
                terms[node] = 0.0
                for feature in range(NODE_FEATURES):
                    terms[node] += coefficients[first_feature + feature] * _get_node_mean(
                        sums, node, feature
                    )
            for edge in range(len(latency)):
                latency[edge] = terms[wide(tails[edge])] + terms[wide(heads[edge])]
        if self.incomplete or self.is_mesh:
            self._add_own_terms(False)
        else:
            self._add_own_terms(True)
        if self.incomplete:
            ratio = self.prior.get_ratio()
            offset = self.prior.get_offset()
            declared = self.prior.declared
            for edge in range(len(latency)):
                # As a link's samples age, a shift may have ended, and its declared delay is
                # weighted as one more sample.
                staleness = 1 - compute_freshness(recency[edge])
                shift = levels.slow[edge] - levels.retired_level[edge]
                blend = max(latency[edge] - staleness * levels.get_retired_share(edge) * shift, 0.0)
                prior_delay = ratio * declared[edge] + offset
                blend += staleness / (levels.get_total_count(edge) + 1) * (prior_delay - blend)
                latency[edge] = blend if count[edge] > 0 else prior_delay

    @kernel(inline=True, fuse=True)
    def _add_own_terms(self, is_simple: bool) -> None:
        """Write `latency` from each link's own features, plus any node terms that it holds.

        `is_simple` is a compile-time constant: there are no node terms and no stale samples.
        """
        levels = self.levels
        latency = self.latency
        coefficients = self.regression.coefficients
        last = levels.last
        quick = levels.quick
        medium = levels.medium
        slow = levels.slow
        change = levels.change
        recency = levels.recency
        node_weight = 1.0 * self.is_mesh
        is_sparse = self.is_sparse and not is_simple
        b0 = coefficients[0]
        b1 = coefficients[1]
        b2 = coefficients[2]
        b3 = coefficients[3]
        b4 = coefficients[4]
        for edge in range(len(latency)):
            edge_recency = 1.0 if is_simple else recency[edge]
            x0, x1, x2, x3, x4 = _compute_own_features(
                last[edge], quick[edge], medium[edge], slow[edge], change[edge], edge_recency
            )
            value = slow[edge] + b0 * x0 + b1 * x1 + b2 * x2 + b3 * x3 + b4 * x4
            value = value if is_simple else value + node_weight * latency[edge]
            latency[edge] = _clamp_forecast(
                value, last[edge], quick[edge], medium[edge], slow[edge], is_sparse
            )

    @kernel(inline=True)
    def _fit_regression(self, losses: Floats, max_loss: float) -> None:
        """Fit the regression to `losses`, on a subset of the links that rotates each round."""
        sample_count = len(losses)
        examples = self.examples
        if max_loss == np.inf:
            sample_count = 0
            for edge in range(len(losses)):
                examples[sample_count] = edge
                sample_count += losses[edge] < np.inf
        stride = self.get_sampling_stride(sample_count)
        for position in range(self.rounds % stride, sample_count, stride):
            edge = signed(examples[position]) if max_loss == np.inf else position
            self.fit_one(edge, losses[edge], self.at_nodes)
        self.regression.solve_if_due()

    @kernel(inline=True)
    def get_sampling_stride(self, sample_count: int) -> int:
        """Return the stride between fitted samples. It is odd, to cover both link directions."""
        example_count = MOST_EXAMPLES if self.rounds < WARM_UP else self.regression.batch // 4
        return max(sample_count // example_count, 1) | 1

    @kernel(shared=True)
    def predict_one(self, edge: int, at_nodes: Matrix) -> float:
        """Return the edge's forecast without the prior, and write `regression.features`."""
        levels = self.levels
        features = self.regression.features
        coefficients = self.regression.coefficients
        slow = levels.slow[edge]
        forecast = 0.0
        last = levels.last[edge]
        quick = levels.quick[edge]
        medium = levels.medium[edge]
        own_features = _compute_own_features(
            last, quick, medium, slow, levels.change[edge], levels.recency[edge]
        )
        for feature in range(OWN_FEATURES):
            features[feature] = own_features[feature]
        for feature in range(NODE_FEATURES * self.is_mesh):
            tail_feature = OWN_FEATURES + feature
            head_feature = OWN_FEATURES + NODE_FEATURES + feature
            features[tail_feature] = _get_node_mean(at_nodes, self.tails[edge], feature)
            features[head_feature] = _get_node_mean(at_nodes, self.heads[edge], feature)
        for feature in range(self.regression.size):
            forecast += coefficients[feature] * features[feature]
        return _clamp_forecast(slow + forecast, last, quick, medium, slow, self.is_sparse)

    @kernel(shared=True)
    def fit_one(self, edge: int, sample: float, at_nodes: Matrix) -> None:
        """Add `sample` to the regression, with its error relative to the latency.

        Errors are relative because the low-latency links are the ones in use.
        """
        levels = self.levels
        if self.anomalies.is_rare_outlier(edge, levels.count[edge]) and not self.is_sparse:
            return
        slow = levels.slow[edge]
        forecast = self.predict_one(edge, at_nodes)
        if levels.count[edge] == 0 or forecast + self.typical < 1e-200:
            return
        self.typical = self.typical * (1.05 if forecast > self.typical else 1 / 1.05) or forecast
        scale = forecast + 0.1 * max(self.typical, 0.1 * slow)
        sample = min(
            min(sample, 2 * levels.ceiling[edge] or sample), forecast + WORST_ERROR * scale
        )
        if not (self.anomalies.is_bursty() or self.is_sparse):
            # One link that is far from its level must not outweigh all the others.
            scale = max(scale, abs(forecast - slow) / MIN_BAND_SHARE)
        self.regression.add_example(sample - slow, 1 / scale)

    @kernel(shared=True)
    def _count_outages(self, losses: Floats, was_down: Flags) -> None:
        outages = self.outages
        nonzero_count = 0
        for edge in range(len(losses)):
            count = SLOW * outages[edge] + ((losses[edge] == np.inf) & (not was_down[edge]))
            outages[edge] = count if count > 0.01 else 0.0
            nonzero_count += count > 0.01
        self.any_outages = nonzero_count > 0

    @kernel(shared=True)
    def attribute_timeout(self, edges: Indices) -> None:
        """Count an outage on each of `edges`, since any of them may have caused the timeout."""
        for edge in edges:
            self.outages[edge] += 1
        self.any_outages = True

    @kernel(inline=True)
    def estimate_timeout_risk(self, edge: int) -> float:
        """Return the probability of a timeout, given that the last probe succeeded."""
        outages = self.outages[edge]
        return max(outages - FORGIVEN, 0.0) / (outages + self.levels.get_total_count(edge) + 1)

    @kernel(shared=True)
    def write_expected_costs(self, latencies: Floats, timeout: float, out: Floats) -> None:
        """Write to `out` each link's latency plus its timeout probability times `timeout`."""
        for edge in range(len(out)):
            out[edge] = latencies[edge] + timeout * self.estimate_timeout_risk(edge)

    @kernel(shared=True)
    def apportion_total(self, edges: Indices, total: float, samples: Floats) -> None:
        """Apportion a path's `total` to `samples`, splitting the residual by uncertainty."""
        levels = self.levels
        forecast_total = 0.0
        total_uncertainty = 0.0
        for edge in edges:
            jitter = (
                min(levels.change[edge] / levels.slow[edge], 1.0) if levels.count[edge] else 1.0
            )
            staleness = (1 - compute_freshness(levels.recency[edge])) * jitter
            samples[edge] = self.latency[edge] * (1 / (levels.count[edge] + 1) + jitter + staleness)
            forecast_total += self.latency[edge]
            total_uncertainty += samples[edge]
        sample_total = 0.0
        for edge in edges:
            share = samples[edge] / total_uncertainty if total_uncertainty > 0 else 1 / len(edges)
            samples[edge] = max(self.latency[edge] + share * (total - forecast_total), 0.0)
            sample_total += samples[edge]
        for edge in edges:
            samples[edge] = (
                samples[edge] * (total / sample_total) if sample_total > 0 else total / len(edges)
            )


@kernel(inline=True)
def _is_mostly_unmeasured(losses: Floats) -> bool:
    measured_count = 0
    for edge in range(len(losses)):
        measured_count += losses[edge] < np.inf
    return 2 * measured_count < len(losses)


@kernel(inline=True)
def _compute_own_features(
    last: float, quick: float, medium: float, slow: float, change: float, recency: float
) -> tuple[float, float, float, float, float]:
    freshness = compute_freshness(recency)
    jitter = min(change / (slow + 1e-300), 4.0)
    return (
        freshness * (last - medium),
        freshness * (quick - medium),
        recency * recency * (medium - slow),
        freshness * slow,
        freshness * (slow - last) * jitter,
    )


@kernel(inline=True)
def _clamp_forecast(
    forecast: float, last: float, quick: float, medium: float, slow: float, is_sparse: bool
) -> float:
    """Clamp `forecast` to the range of the link's last sample and its means.

    The quick mean is taken from before that sample, so that an alternating link can be forecast. If
    `is_sparse`, the link has few samples, so only a loose lower bound applies.
    """
    previous_quick = max(2 * quick - last, 0.0)
    minimum = min(min(last, previous_quick), min(medium, slow))
    maximum = max(max(last, previous_quick), max(medium, slow))
    return max(forecast, minimum / 2) if is_sparse else min(max(forecast, minimum), maximum)


@kernel(inline=True)
def _get_node_mean(sums: Matrix, node: int, feature: int) -> float:
    return sums[node, feature] / (max(sums[node, NODE_FEATURES], 0.0) + 1)
