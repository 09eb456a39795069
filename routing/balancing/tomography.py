"""Estimating the traffic matrix from the links' loads and the split ratios that caused them."""

from __future__ import annotations

import numpy as np

from graphs.demands import Demands
from graphs.jit import Floats, Ints, kernel, wide
from graphs.jit.vectors import fill_array
from graphs.network import Network
from graphs.search.splits import Splits
from routing.traffic.loading import Group, Loading

ITERATIONS = 4
FIRST_ITERATIONS = 20
HEAVY_DROP_ITERATIONS = 80
HEAVY_DROP_PASS_RATE = 0.7
"""Where an edge passes less, it hides its traffic from later ones, and the fit is slower."""
MIN_PRIOR_SHARE = 1e-3
"""No demand falls below this share of its prior, as a multiplicative update cannot leave 0."""
MIN_DEMAND_SHARE = 1e-9
"""The same for a measured matrix, so that a node with no traffic still finds its best next hop."""


class TrafficEstimate:
    """A volume from each node to each of the destinations of `splits`.

    It starts from a gravity model by capacity, and follows the loads by expectation maximisation
    (Vardi, 1996). Loads do not determine the matrix, but each change of routing reveals more.
    """

    def __init__(self, network: Network, capacity: Floats, splits: Splits) -> None:
        node_count = network.n_nodes
        self.rows: Ints = np.full(node_count, -1)
        self.rows[splits.roots] = np.arange(len(splits.roots))
        origins = np.tile(np.arange(node_count), len(splits.roots))
        destinations = np.repeat(splits.roots, node_count)
        group = Group.from_demands(np.arange(len(origins)), origins, destinations)
        self.loading = Loading(network, group, splits)
        self.volumes = self.loading.volumes
        sent = np.bincount(network.tails, capacity, node_count)
        received = np.bincount(network.heads, capacity, node_count)
        self.prior = sent[origins] * received[destinations] * (origins != destinations)
        self.prior /= self.prior.sum() or 1.0
        self.no_drops = np.ones(network.n_edges)

    def predict_loads(self, pass_rates: Floats | None = None) -> Floats:
        """What reaches each edge, if each passes on this share of it; by default all."""
        self.loading.propagate_traffic(self.no_drops if pass_rates is None else pass_rates)
        return self.loading.loads.copy()

    def add_upstream_drops(self, loads: Floats, pass_rates: Floats) -> Floats:
        """What would reach each edge if nothing were dropped, from the `loads` that do."""
        if pass_rates.min() == 1:
            return loads
        arriving = self.predict_loads(pass_rates)
        factors = np.ones(len(loads))
        np.divide(self.predict_loads(), arriving, out=factors, where=arriving > 0)
        return loads * factors

    def set_demands(self, demands: Demands) -> None:
        """Take a measured matrix. Traffic to other destinations is ignored."""
        origins, destinations, volumes = demands
        is_own = (self.rows[destinations] >= 0) & (origins != destinations)
        indices = self.rows[destinations] * len(self.rows) + origins
        self.volumes[:] = np.bincount(indices[is_own], volumes[is_own], len(self.volumes))
        self.volumes += MIN_DEMAND_SHARE * self.volumes.sum() * self.prior

    def fit_loads(self, loads: Floats, pass_rates: Floats) -> None:
        """Follow the `loads` that reach the edges, which are NaN where they were not measured."""
        is_measured = ~np.isnan(loads)
        iterations = ITERATIONS
        is_first_fit = not self.volumes.any()
        if is_first_fit:
            self.volumes[:] = self.prior
            iterations = FIRST_ITERATIONS
        if pass_rates.min() < HEAVY_DROP_PASS_RATE:
            iterations = HEAVY_DROP_ITERATIONS
        predicted_total = self.predict_loads(pass_rates)[is_measured].sum()
        if predicted_total == 0:
            return
        if is_first_fit or is_measured.mean() > 0.5:  # a few edges say little about the total
            self.volumes *= loads[is_measured].sum() / predicted_total
        np.maximum(
            self.volumes, MIN_PRIOR_SHARE * self.volumes.sum() * self.prior, out=self.volumes
        )
        _rescale_demands(self.loading, loads, pass_rates, iterations)


@kernel
def _rescale_demands(loading: Loading, loads: Floats, pass_rates: Floats, iterations: int) -> None:
    """Multiply each demand by the mean, over the edges it crosses, of measured / predicted load."""
    splits = loading.splits
    ratios = loading.loads
    ratio_sums = loading.flow
    hop_counts = loading.other
    for _ in range(iterations):
        loading.propagate_traffic(pass_rates)
        for edge in range(len(ratios)):
            ratios[edge] = loads[edge] / ratios[edge] if ratios[edge] > 0 else np.nan
        for k in range(len(splits.roots)):
            fill_array(ratio_sums, 0.0)
            fill_array(hop_counts, 0.0)
            for arc in range(wide(splits.start[k]), wide(splits.stop[k])):
                tail = splits.tail[arc]
                head = splits.head[arc]
                edge = splits.edge[arc]
                ratio_sum = pass_rates[edge] * ratio_sums[head]
                hop_count = pass_rates[edge] * hop_counts[head]
                if ratios[edge] < np.inf:
                    ratio_sum += ratios[edge]
                    hop_count += 1
                ratio_sums[tail] += splits.share[arc] * ratio_sum
                hop_counts[tail] += splits.share[arc] * hop_count
            for demand in range(loading.first[k], loading.first[k + 1]):
                origin = loading.origins[demand]
                if hop_counts[origin] > 0:
                    loading.volumes[demand] *= ratio_sums[origin] / hop_counts[origin]
