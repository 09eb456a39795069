"""The docs' tables on whole networks that learn. Those on measured data need ../shared/data."""

import itertools
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import graphs
from bench.docs import markdown, publish
from routing import Balancer, simulate_load
from tests.helpers import DATA
from tests.routing.load import limits
from tests.routing.load.reference import NAMED, ZOO, busiest_failure, named_network

MAX_NODES = 100
MAX_FLOWS = 20_000
"""Nodes times edges. Past this, the linear programs take several seconds."""
LEAST_PEAK = 0.7
LIMIT = 0.8
CONDITIONS = {
    "Exact counters": ("balancer", {}),
    "3% noise": ("balancer", {"spread": 0.03}),
    "3% noise, lag 3": ("balancer", {"spread": 0.03, "lag": 3}),
    "3% noise, lag 10": ("balancer", {"spread": 0.03, "lag": 10}),
    "3% noise, lag 5 not stated": ("balancer:lag=0", {"spread": 0.03, "lag": 5}),
}


def measure_limit(name):
    """For each of `CONDITIONS`: the late peak, the latency over the least, and the overshoot."""
    network = graphs.load(name)
    is_large = network.n_nodes > MAX_NODES or network.n_nodes * network.n_edges > MAX_FLOWS
    if is_large or network.n_links < network.n_nodes:  # a tree offers no choice
        return None
    if simulate_load(network, "static", 1).cut_off[0]:
        return None
    network = limits.scale_to_least_peak(network, LEAST_PEAK)
    least_latency = limits.solve_least_latency(network, LIMIT)
    results = []
    for policy, options in CONDITIONS.values():
        run = simulate_load(network, policy, workers=1, **options)
        overshoot = run.utilisation.max() / max(run.utilisation[0], LIMIT)
        latency = run.mean("latency", 200) / least_latency
        results.append((run.utilisation[200:].max(), latency, overshoot))
    return results


def publish_limit_table():
    """The first Gabriel graph of each size stands for the others."""
    names = [k for k in graphs.catalogue.names() if "gabriel" not in k or k.endswith("/0")]
    tuned_on = [name for name in names if name.startswith("topozoo")][::3]
    names = [name for name in names if name not in tuned_on]
    if DATA.is_dir():
        names += [DATA / NAMED[name] for name in ("Janetbackbone", "Uninett2010")]
    with ProcessPoolExecutor() as pool:
        results = np.array([result for result in pool.map(measure_limit, names) if result])
    rows = []
    for condition, (peaks, latencies, overshoots) in zip(
        CONDITIONS, results.transpose(1, 2, 0), strict=True
    ):
        rows.append(
            [
                condition,
                f"{np.mean(peaks <= 0.82):.1%}",
                f"{peaks.max():.1%}",
                f"{np.mean(latencies <= 1.03):.1%}",
                f"{np.median(latencies):.3f}",
                f"{overshoots.max():.2f}",
            ]
        )
    header = ["peak at most 82%", "worst peak", "latency within 3%", "median latency"]
    publish("limit", markdown([f"{len(results)} networks", *header, "worst overshoot"], rows))


def publish_tracking_table():
    policies = {
        "`ecmp`": "ecmp",
        "`signal=counters`": "balancer:goal=utilisation",
        "`signal=demands`": "balancer:goal=utilisation:signal=demands",
    }
    rows = []
    for name, label in (("geant", "GEANT"), ("abilene", "Abilene")):
        network = graphs.load(DATA / name / "links.csv")
        demands = graphs.load_demands(DATA / name / "demands.npz", network)
        optimum = simulate_load(network, "min-max", demands=demands).utilisation
        for mean_optimum in (0.5, optimum.mean(), 5):
            scale = mean_optimum / optimum.mean()
            scaled = demands.replace(volumes=scale * demands.volumes)
            runs = [simulate_load(network, policy, demands=scaled) for policy in policies.values()]
            ratios = [f"{np.mean(run.utilisation / (scale * optimum)):.3f}" for run in runs]
            rows.append(
                [label + (", as measured" if scale == 1 else ""), f"{mean_optimum:.0%}", *ratios]
            )
    publish("tracking", markdown(["", "mean optimum", *policies], rows))


def publish_delay_table():
    random = np.random.default_rng(1)
    networks = []
    for count in (2, 3, 4) * 10:
        delays = random.uniform(1, random.choice([3, 10, 25]), count)
        ends = "s" * count, "t" * count
        networks.append(graphs.Network.from_edges(*ends, delay=delays, capacity=1000, weight=1))
    rows = []
    for lag in (0, 3, 10):
        columns = [[], [], []]
        for network in networks:
            demands = graphs.Demands([0], [1], [800 * network.n_edges])
            options = {"demands": demands, "engine": "packet", "lag": lag}
            columns[0].append(
                simulate_load(network, "balancer:signal=delay", **options).mean("dropped")
            )
            for column, unmeasured in ((1, None), (2, 0)):
                dropped = limits.simulate_fluid_queues(Balancer(network), lag, unmeasured, 300)
                columns[column].append(dropped.mean())
        rows.append([f"Lag {lag}", *(f"{np.mean(c):.2%} ({np.max(c):.2%})" for c in columns)])
    publish("delays", markdown(["", "packets", "fluid queues", "with one link unmeasured"], rows))


def publish_road_table():
    policies = ["ecmp", "ftl", "tracker", "weight-pushing", "balancer"]
    rows = []
    for name in itertools.filterfalse(ZOO.__contains__, NAMED):
        network = named_network(name)
        equilibrium = simulate_load(network, "equilibrium", 1)
        ratios = [
            simulate_load(network, policy).mean("latency", 200) / equilibrium.latency[0]
            for policy in policies
        ]
        events = [busiest_failure(network, equilibrium.peak_utilisation, start=300)]
        run, best = (
            simulate_load(network, p, 401, events=events) for p in ("balancer", "equilibrium")
        )
        ratios.append(run.latency[400] / best.latency[400])
        rows.append([name, *(f"{ratio:.3f}" for ratio in ratios)])
    header = ["", *(f"`{policy}`" for policy in policies), "`balancer` after a failure"]
    publish("roads", markdown(header, rows))


if __name__ == "__main__":
    publish_limit_table()
    publish_delay_table()
    if DATA.is_dir():
        publish_tracking_table()
        publish_road_table()
