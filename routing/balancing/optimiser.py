"""Several updates at once, against recent traffic matrices."""

from __future__ import annotations

import numpy as np

from graphs.jit import Floats, Matrix, Struct, kernel, wide
from graphs.jit.vectors import fill_array, sum_of
from graphs.network import Network
from graphs.search.splits import Splits
from routing.balancing.link_weights import LinkWeights
from routing.balancing.splits import MIN_GAIN, SplitRatioUpdater
from routing.estimates.state import State

SCENARIO_COUNT = 8
"""Each array has a column for each scenario, so that the innermost loops vectorise."""


class ScenarioLoading(Struct):
    """Recent traffic matrices, on the split ratios of one `SplitRatioUpdater`.

    Routing that is fitted to one matrix balances a link with whichever demands happen to add up.
    Fitted to several, it splits the demands that vary, and so holds for the next matrix too.
    """

    updater: SplitRatioUpdater
    volumes: Matrix  # by destination and origin
    flows: Matrix  # likewise: what passes through each node
    mean_weights: Matrix  # scratch by node

    def __init__(self, network: Network, updater: SplitRatioUpdater) -> None:
        row_count = len(updater.bushes.splits.roots) * network.n_nodes
        super().__init__(
            updater=updater,
            volumes=np.zeros((row_count, SCENARIO_COUNT)),
            flows=np.zeros((row_count, SCENARIO_COUNT)),
            mean_weights=np.zeros((network.n_nodes, SCENARIO_COUNT)),
        )

    @kernel(fuse=True)
    def add_loads(self, loads: Matrix) -> None:
        """Add each edge's load if nothing were dropped, and write `flows`."""
        splits = self.updater.bushes.splits
        node_count = len(self.mean_weights)
        for k in range(len(splits.roots)):
            volumes = self.volumes[k * node_count :]
            flows = self.flows[k * node_count :]
            for node in range(node_count):
                for scenario in range(SCENARIO_COUNT):
                    flows[node, scenario] = volumes[node, scenario]
            for position in range(splits.stop[k] - 1, splits.start[k] - 1, -1):
                arc = wide(position)
                tail = splits.tail[arc]
                head = splits.head[arc]
                edge = splits.edge[arc]
                share = splits.share[arc]
                if share > 0:
                    for scenario in range(SCENARIO_COUNT):
                        amount = share * flows[tail, scenario]
                        loads[edge, scenario] += amount
                        flows[head, scenario] += amount

    @kernel(fuse=True, reorder=True)
    def shift_traffic(self, weights: Matrix, summed_weights: Floats, update_index: int) -> None:
        """After `add_loads`, one update of every destination.

        A next hop's weight is its gradient: the sum over the scenarios of the node's flow times the
        weight of its paths. `summed_weights` only decides which edges may join a bush.
        """
        updater = self.updater
        splits = updater.bushes.splits
        mean_weights = self.mean_weights
        for k in range(len(splits.roots)):
            updater.update_bush(k, summed_weights, update_index)
            flows = self.flows[k * len(mean_weights) :]
            fill_array(mean_weights[splits.roots[k]], 0.0)
            start = splits.start[k]
            while start < splits.stop[k]:
                node = splits.tail[start]
                fill_array(mean_weights[node], 0.0)
                least_gradient = np.inf
                mean_gradient = 0.0
                arc = start
                while arc < splits.stop[k] and splits.tail[arc] == node:
                    head = splits.head[wide(arc)]
                    edge = splits.edge[wide(arc)]
                    share = splits.share[wide(arc)]
                    gradient = 0.0
                    for scenario in range(SCENARIO_COUNT):
                        weight = weights[edge, scenario] + mean_weights[head, scenario]
                        mean_weights[node, scenario] += share * weight
                        gradient += flows[node, scenario] * weight
                    updater.hop_weights[arc - start] = gradient
                    least_gradient = min(least_gradient, gradient)
                    mean_gradient += share * gradient
                    arc += 1
                if least_gradient < mean_gradient * (1 - MIN_GAIN):
                    updater.move_traffic(k, start, arc, update_index)
                start = arc


DISCOUNT = 0.7
LATEST_BOOST = 3.0
"""A matrix counts for this much of the next newer one, and the latest for this many times more."""
PEAK_TOLERANCE = 1.002


class ScenarioOptimiser(State):
    """The steps overshoot now and then, so it returns to the last split ratios that were good."""

    loading: ScenarioLoading
    link_weights: LinkWeights
    volumes: Matrix  # the same array as the loading's
    residuals: Matrix  # by edge and scenario: the measured load that its matrix does not explain
    importance: Floats  # by scenario, from the latest
    scenario_count: int
    step_count: int
    utilisation: Matrix
    weights: Matrix
    summed_weights: Floats
    checkpoint: Splits

    persistent_fields = ("volumes", "residuals", "scenario_count", "step_count")

    def __init__(
        self, network: Network, updater: SplitRatioUpdater, link_weights: LinkWeights
    ) -> None:
        loading = ScenarioLoading(network, updater)
        super().__init__(loading=loading, link_weights=link_weights, volumes=loading.volumes)
        shape = (3, network.n_edges, SCENARIO_COUNT)
        self.residuals, self.utilisation, self.weights = np.zeros(shape)
        self.summed_weights = np.zeros(network.n_edges)
        importance = DISCOUNT ** np.arange(SCENARIO_COUNT)
        importance[0] *= LATEST_BOOST
        self.importance = importance / importance.sum()
        self.checkpoint = Splits(updater.bushes.splits.roots, network.n_edges + network.n_nodes)

    def add_scenario(self, volumes: Floats, residuals: Floats) -> None:
        """It replaces the oldest. The first stands for all of them."""
        for history, latest in ((self.volumes, volumes), (self.residuals, residuals)):
            history[:, 1:] = history[:, :-1] if self.scenario_count else latest[:, None]
            history[:, 0] = latest
        self.scenario_count += 1

    @kernel
    def optimise_splits(self, step_count: int, before: Floats, after: Floats) -> None:
        """`before` and `after` get each edge's utilisation under the latest matrix."""
        splits = self.loading.updater.bushes.splits
        best_score = np.inf
        is_acceptable = True
        for step in range(step_count + 1):
            self._predict_utilisation()
            score = self.link_weights.write_weights(self.utilisation, self.importance, self.weights)
            is_acceptable = score <= PEAK_TOLERANCE * best_score
            best_score = min(best_score, score)
            if is_acceptable:
                _copy_splits(splits, self.checkpoint)
                for edge in range(len(after)):
                    after[edge] = self.utilisation[edge, 0]
                    if step == 0:
                        before[edge] = after[edge]
            if step < step_count:
                for edge in range(len(self.weights)):
                    self.summed_weights[edge] = sum_of(self.weights[edge])
                self.loading.shift_traffic(self.weights, self.summed_weights, self.step_count)
                self.step_count += 1
        if not is_acceptable:
            _copy_splits(self.checkpoint, splits)

    @kernel(inline=True)
    def _predict_utilisation(self) -> None:
        utilisation = self.utilisation
        for edge in range(len(utilisation)):
            fill_array(utilisation[edge], 0.0)
        self.loading.add_loads(utilisation)
        for edge in range(len(utilisation)):
            for scenario in range(SCENARIO_COUNT):
                load = max(utilisation[edge, scenario] + self.residuals[edge, scenario], 0.0)
                utilisation[edge, scenario] = load / self.link_weights.capacity[edge]


@kernel
def _copy_splits(source: Splits, destination: Splits) -> None:
    """Both have the same `start`."""
    for k in range(len(source.roots)):
        destination.stop[k] = source.stop[k]
        for arc in range(source.start[k], source.stop[k]):
            destination.set_arc(
                arc, source.tail[arc], source.head[arc], source.edge[arc], source.share[arc]
            )
