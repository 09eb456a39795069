"""Networks at a known least peak utilisation, and independent answers about them."""

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

import graphs
import routing


def scale_to_least_peak(network, least_peak, seed=0):
    """The network, with its demands scaled so that the best routing peaks at `least_peak`.

    Missing capacities are 10 Gbit/s, and missing demands follow a random gravity model.
    """
    if "capacity" not in network.edge_data:
        capacity = np.full(network.n_edges, 10_000)
        network = network.replace(edge_data={**network.edge_data, "capacity": capacity})
    if network.demands is None:
        sent, received = np.random.default_rng(seed).exponential(size=(2, network.n_nodes))
        origins, destinations = np.nonzero(~np.eye(network.n_nodes, dtype=bool))
        volumes = sent[origins] * received[destinations]
        network = network.replace(demands=graphs.Demands(origins, destinations, volumes))
    best = routing.simulate_load(network, "min-max", 1)
    volumes = best.demands.volumes * least_peak / best.utilisation[0]
    return network.replace(demands=best.demands.replace(volumes=volumes))


def compute_idle_latencies(network):
    """Each edge's delay plus the transmission time of 1,500 bytes."""
    return network.delay + 12 / network.edge_data["capacity"]


def solve_least_latency(network, limit):
    """The least mean idle latency with every edge under `limit`, by a flow for each destination."""
    origins, destinations, volumes = network.demands
    node_count, edge_count = network.n_nodes, network.n_edges
    unit = volumes.sum() / node_count
    supply = np.zeros((node_count, node_count))
    np.add.at(supply, (destinations, origins), volumes / unit)
    supply -= np.diag(supply.sum(axis=1))
    identity = sparse.eye_array(node_count, format="csr")
    incidence = (identity[network.tails] - identity[network.heads]).T
    utilisation = sparse.diags_array(unit / network.edge_data["capacity"])
    solution = linprog(
        np.tile(compute_idle_latencies(network), node_count),
        sparse.kron(np.ones((1, node_count)), utilisation),
        np.full(edge_count, limit),
        sparse.kron(identity, incidence),
        supply.ravel(),
    )
    return solution.fun / node_count


def simulate_fluid_queues(balancer, lag, unmeasured=None, rounds=400):
    """The share dropped in each round on parallel links at 80% load, from delays alone.

    Queues persist between rounds of 50 ms, and hold 50 ms.
    """
    network = balancer.network
    capacity = network.edge_data["capacity"]
    waits = np.zeros(network.n_edges)
    measurements = []
    dropped = []
    for round_ in range(rounds):
        ratios = balancer.split_ratios("s", "t")
        shares = np.array([ratios.get(network.link(edge), 0) for edge in range(network.n_edges)])
        loads = 0.8 * capacity.sum() * shares
        waits = np.maximum(waits + 50 * (loads / capacity - 1), 0)
        dropped.append(np.maximum(waits - 50, 0) @ capacity / 50 / loads.sum())
        waits = np.minimum(waits, 50)
        measurements.append(network.delay + waits)
        if unmeasured is not None:
            measurements[-1][unmeasured] = np.nan
        if round_ >= lag:
            balancer.update(measurements[round_ - lag])
    return np.array(dropped)
