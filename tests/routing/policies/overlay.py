"""A probed mesh, and a router's behaviour on it beside an EWMA's."""

import math

import numpy as np

import graphs
import routing

CONDITIONS = {
    "5% jitter": {},
    "and 1% spikes": {"spike_rate": 0.01},
    "and 1% loss": {"loss_rate": 0.01},
}
STEADY_ROUNDS = 400


class Mesh:
    """Eight hosts, each link probed once a second. The routes start at host 0."""

    def __init__(self, seed, spike_rate=0.0, loss_rate=0.0, jitter=0.05):
        self.random = np.random.default_rng(seed)
        points = self.random.random(8) + 1j * self.random.random(8)
        tails, heads = np.nonzero(~np.eye(8, dtype=bool))
        distances = abs(points[tails] - points[heads])
        self.delays = (5 + 60 * distances) * self.random.uniform(1, 1.6, len(tails))
        self.network = graphs.Network.from_edges(tails, heads)
        self.spike_rate = spike_rate
        self.loss_rate = loss_rate
        self.jitter = jitter
        self.second = 0

    def sample(self):
        size = len(self.delays)
        row = self.delays * np.exp(self.jitter * self.random.standard_normal(size))
        row += 200 * (self.random.random(size) < self.spike_rate)
        row[self.random.random(size) < self.loss_rate] = math.inf
        return row

    def probe(self, router, rounds=1):
        for _ in range(rounds):
            self.second += 1
            for edge, latency in enumerate(self.sample().tolist()):
                router.observe(edge, latency, self.second)

    def count_probes_until(self, router, condition, limit=200):
        for count in range(1, limit):
            self.probe(router)
            if condition():
                return count
        return limit


class EWMARouter:
    """One `EWMA` for each destination, which skips a lost probe and is down after three."""

    def __init__(self, network, source):
        self.policies = {node: routing.EWMA(network, source, node) for node in network.nodes[1:]}
        self.row = np.zeros(network.n_edges)
        self.timeout_counts = np.zeros(network.n_edges)

    def observe(self, edge, latency, at):
        self.timeout_counts[edge] = self.timeout_counts[edge] + 1 if latency == math.inf else 0
        self.row[edge] = math.nan if 0 < self.timeout_counts[edge] < 3 else latency
        if edge == len(self.row) - 1:
            for policy in self.policies.values():
                policy.update(self.row)

    def route(self, target):
        return self.policies[target].choose()

    def table(self):
        return {target: self.route(target) for target in self.policies}


def measure_mesh(make_router, seed, **conditions):
    """Route changes for each destination in 100 steady rounds, and the probes that it takes to
    leave a link that gains 200 ms and a link that dies.
    """
    mesh = Mesh(seed, **conditions)
    router = make_router(mesh.network, 0)
    mesh.probe(router)
    table = router.table()
    change_count = 0
    for _ in range(STEADY_ROUNDS):
        mesh.probe(router)
        previous, table = table, router.table()
        change_count += sum(table[target] != previous[target] for target in table)
    probe_counts = []
    for target, extra_delay in ((5, 200), (6, math.inf)):
        edge = router.route(target).edges[-1]
        mesh.delays[edge] += extra_delay

        def has_left(edge=edge, target=target):
            return edge not in router.route(target).edges

        probe_counts.append(mesh.count_probes_until(router, has_left))
    return 100 * change_count / STEADY_ROUNDS / len(table), *probe_counts
