"""Small random networks under load, and slow, plain answers about them."""

import networkx as nx
import numpy as np
from scipy.special import softmax
from scipy.stats import truncexpon

import graphs
from tests.helpers import DATA, ROOT

ZOO = ["Abilene", "Geant2012", "Janetbackbone", "TLex", "Uninett2010"]
NAMED = {
    "Sioux Falls": "tntp/SiouxFalls_net.tntp",
    "Anaheim": "tntp/Anaheim_net.tntp",
    "Barcelona": "roads/Barcelona_net.tntp",
    **{name: f"repetita/{name}.graph" for name in ZOO},
}


def named_network(name):
    """A city, or one of REPETITA's networks at 90% of its demands."""
    network = graphs.load(DATA / NAMED[name])
    volumes = network.demands.volumes * (0.9 if name in ZOO else 1)
    return network.replace(demands=network.demands.replace(volumes=volumes))


def case(name, demands=None):
    directory = ROOT / "tests/cases"
    network = graphs.load(directory / f"{name}.csv")
    file = directory / f"{demands or name}-demands.csv"
    return network.replace(demands=one_way(graphs.load_demands(file, network)))


def one_way(demands):
    """With an empty demand in return, as a network's own are otherwise taken to flow both ways."""
    origins, destinations, volumes = demands
    volumes = np.concatenate([volumes, 0 * volumes[..., :1]], axis=-1)
    return graphs.Demands([*origins, destinations[0]], [*destinations, origins[0]], volumes)


def random_network(seed, volume=1.0, zeros=False, target=None, rounds=None, nodes=8, links=15):
    """Ties, parallel links and self-loops. By its seed it is two-way, or has endpoint-only nodes.

    With `zeros`, some links weigh nothing. With a `target`, all demands go there.
    """
    random = np.random.default_rng(seed)
    data = {
        "weight": random.integers(1 - zeros, 4, links).astype(float),
        "delay": random.integers(1 - zeros, 6, links).astype(float),
        "capacity": random.choice([10.0, 20, 40], links),
    }
    network = graphs.Network(tuple(range(nodes)), *random.integers(nodes, size=(2, links)), data)
    network = network.two_way(None if seed % 2 else random.random(links) < 0.5)
    pairs = ~np.eye(nodes, dtype=bool) & (random.random((nodes, nodes)) < 0.6)
    if target is not None:
        pairs = np.outer(np.arange(nodes) != target, np.arange(nodes) == target)
    origins, destinations = np.nonzero(pairs)
    volumes = volume * random.random((rounds, len(origins)) if rounds else len(origins))
    return network.replace(
        demands=one_way(graphs.Demands(origins, destinations, volumes)),
        endpoint_only=random.random(nodes) < 0.25 if seed % 3 == 0 else None,
    )


def failure_of(network, edges, **fields):
    links = [network.link(edge) for edge in edges]
    return {"kind": "fail", "links": links, "one_way": True, **fields}


def edges_at(network, node):
    return np.flatnonzero((network.tails == node) | (network.heads == node))


def busiest_failure(network, utilisation, **fields):
    """An event: the busiest link that is not a bridge fails, both ways."""
    ends = list(zip(network.tails.tolist(), network.heads.tolist(), strict=True))
    graph = nx.MultiGraph([ends[edges[0]] for edges in network.list_physical_links()])
    bridges = {frozenset(bridge) for bridge in nx.bridges(graph)}
    edge = next(e for e in np.argsort(-utilisation) if frozenset(ends[e]) not in bridges)
    return failure_of(network, network.get_both_directions(edge), **fields)


def towards(network, target, weights, down=()):
    """Each node's distance to the target, and the (tail, head, edge) that lie on shortest paths."""
    closed, graph = network.endpoint_only, nx.MultiDiGraph()
    graph.add_node(target)
    for edge, (tail, head) in enumerate(zip(network.tails, network.heads, strict=True)):
        passable = closed is None or not closed[head] or head == target
        if passable and edge not in down and tail not in (head, target):
            graph.add_edge(head, tail, edge, weight=weights[edge])
    distance = nx.single_source_dijkstra_path_length(graph, target)
    return distance, [
        (tail, head, edge)
        for head, tail, edge in graph.edges(keys=True)
        if head in distance and distance[head] + weights[edge] == distance[tail]
    ]


def ecmp_paths(network, down=()):
    """(demand, share of it, edges) for every path that ECMP uses."""
    weights, paths = network.weights(network.default_metric), []

    def walk(demand, arcs, node, share, edges):
        onward = [(head, edge) for tail, head, edge in arcs if tail == node]
        if edges and not onward:
            paths.append((demand, share, edges))
        for head, edge in onward:
            walk(demand, arcs, head, share / len(onward), [*edges, edge])

    origins, destinations, _ = network.demands
    arcs = {target: towards(network, target, weights, down)[1] for target in set(destinations)}
    for demand, (origin, target) in enumerate(zip(origins, destinations, strict=True)):
        walk(demand, arcs[target], origin, 1.0, [])
    return paths


def loads_of(paths, volumes, passed):
    """What reaches each edge, if each passes on this share."""
    loads = np.zeros(len(passed))
    for demand, share, edges in paths:
        loads[edges] += volumes[demand] * share * np.cumprod([1, *passed[edges[:-1]]])
    return loads


def passed_shares(paths, volumes, capacity, queue):
    """The share that each edge passes on, by small steps to the fixed point."""
    passed = np.ones(len(capacity))
    for _ in range(2000):
        target = 1 - compute_drop_probability(loads_of(paths, volumes, passed) / capacity, queue)
        if np.allclose(target, passed, rtol=1e-9, atol=0):
            return target
        passed += 0.5 * (target - passed)
    raise AssertionError("the drops did not converge")


def compute_drop_probability(utilisation, queue, buffer=50):
    """The blocking probability of a birth-death chain, summed state by state."""
    states = np.arange(round(buffer / queue) + 2)
    return softmax(np.outer(np.log(np.maximum(utilisation, 1e-30)), states), axis=1)[:, -1]


def packet_latency(network, loads, queue, buffer=50):
    """The wait is the mean of an exponential distribution that is truncated at the buffer."""
    utilisation = np.maximum(loads / network.edge_data["capacity"], 1e-12)
    rate = (1 - utilisation) / (utilisation * queue)
    mean = truncexpon.mean(np.abs(rate) * buffer, scale=1 / np.abs(rate))
    return network.delay + np.where(rate > 0, mean, buffer - mean)


def make_slow_queue_options(network):
    """Queues that are long beside the delays, so that latency warns of a link that fills."""
    if "b" in network.edge_data:
        return {}
    queue = np.median(network.delay[network.delay > 0]) / 4
    return {"queue": queue, "buffer": 400 * queue}


def reachable(network, down=()):
    """For each demand, whether it has a path."""
    origins, destinations, _ = network.demands
    found = {end: towards(network, end, network.delay, down)[0] for end in set(destinations)}
    return np.array([start in found[end] for start, end in zip(origins, destinations, strict=True)])
