"""Write the files that every later release must open: `python -m tests.frozen.freeze FOLDER`.

Run it once at each release that has a new format version. Its files are never written again.
"""

import json
import shutil
import sys
from pathlib import Path

import numpy as np

import graphs
import routing
from tests.helpers import ROOT, random_multigraph, rough_losses, step

BEFORE, AFTER = 100, 50
THEORY = {"horizon": 200, "loss_bound": 2}
TUNED = ("FTPL", "PolytopeFTPL", "Hedge", "WeightPushing", "FlowOGD", "ComponentHedge", "Exp3")
UNTUNED = ("FTL", "DiscountedLeader", "Tracker", "Thompson", "Static", "ECMP")
VARIANTS = [
    *((name, {}) for name in UNTUNED),
    *((name, tuning) for name in (*TUNED, "SemiBanditFTPL") for tuning in ({}, THEORY)),
    ("FTPL", {"eta": 0.3}),
    ("FTPL", {"incremental": False}),
    ("FTPL", {**THEORY, "resample": True}),
    ("FTPL", {**THEORY, "noise": "exponential"}),
    ("FTPL", {**THEORY, "noise": "uniform"}),
    ("PolytopeFTPL", {"solver": "highs"}),
    ("Hedge", {"k_shortest": 3}),
    ("Hedge", {"max_hops": 4, "eta": 0.3}),
    ("WeightPushing", {"max_hops": 4, "eta": 0.3}),
    ("DiscountedLeader", {"discount": 0.5}),
    ("Tracker", {"switch_cost": 0.4}),
    ("Static", {"metric": "hops"}),
    ("EWMA", {}),
]


def whole_network():
    """A network with everything that a file has to hold."""
    network = graphs.Network.from_edges(
        ["s", "s", 7, 7, ("x", 1)],
        [7, 7, ("x", 1), "Zürich", "Zürich"],
        delay=[1.5, 2, 0, 4, 1e-7],
        capacity=[10, np.nan, 30, 40, 50],
        owner=["a", "=b", "", "c,d", "007"],
    )
    return network.two_way(np.array([True, False, True, True, False])).replace(
        node_data={"lon": np.array([1.0, 2, np.nan, 4]), "lat": np.array([5.0, 6, np.nan, 8])},
        endpoint_only=np.array([True, False, False, False]),
        demands=graphs.Demands.of([(0, 3, 2.5), (1, 2, 1)]),
        name="frozen",
        units={"capacity": "Mbit/s"},
        notes=("a note",),
    )


def freeze_policies(directory):
    """With cycles they are saved between rounds; on a DAG, between `choose` and `update`."""
    expected = {}
    for shape, network in (("cycles", random_multigraph(2)), ("dag", random_multigraph(1, True))):
        trap = routing.adversaries.Trap(network, 0, 5).losses(BEFORE + AFTER)
        losses = 0.3 * rough_losses(0, BEFORE + AFTER, network.n_edges) + trap
        np.save(directory / f"{shape}.npy", losses[BEFORE:])
        for number, (name, options) in enumerate(VARIANTS):
            policy = getattr(routing, name)(network, 0, 5, seed=number, **options)
            step(policy, losses[:BEFORE])
            if shape == "dag":
                policy.choose(down=np.flatnonzero(np.isinf(losses[BEFORE])))
            file = f"{shape}-{number:02}-{name}.policy"
            policy.save(directory / file)
            paths = step(policy, losses[BEFORE:])
            expected[file] = [path and path.edges.tolist() for path in paths]
    lines = [f"{json.dumps(file)}: {json.dumps(paths)}" for file, paths in expected.items()]
    (directory / "paths.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def feed_router(router, losses, first):
    """Each round's routes to node 5, after its probes."""
    paths = []
    for second, row in enumerate(losses, first):
        for edge, latency in enumerate(row.tolist()):
            router.observe(edge, latency, second)
        paths.append((path := router.table().get(5)) and path.edges.tolist())
    return paths


def feed_balancer(balancer, losses, _):
    """Each round's shares at node 0 for node 5, after its delays."""
    shares = []
    for row in losses:
        balancer.update(row)
        shares.append([round(share, 9) for share in balancer.split_ratios(0, 5).values()])
    return shares


def feed_counters(balancer, losses, _):
    """The same, with the losses also taken as utilisations."""
    shares = []
    for row in losses:
        balancer.update(row, utilisation=row)
        shares.append([round(share, 6) for share in balancer.split_ratios(0, 5).values()])
    return shares


SERVICES = {"router": feed_router, "balancer": feed_balancer, "counter-balancer": feed_counters}


def freeze_services(directory):
    network = random_multigraph(2)
    losses = rough_losses(1, BEFORE + AFTER, network.n_edges)
    np.save(directory / "services.npy", losses[BEFORE:])
    capacities = {**network.edge_data, "capacity": np.full(network.n_edges, 10)}
    services = (
        routing.Router(network, 0, switch_cost=0.2),
        routing.Balancer(network),
        routing.Balancer(network.replace(edge_data=capacities), max_utilisation=0.7, lag=1),
    )
    for service, (name, feed) in zip(services, SERVICES.items(), strict=True):
        feed(service, losses[:BEFORE], 0)
        service.save(directory / f"{name}.service")
        (directory / f"{name}.json").write_text(json.dumps(feed(service, losses[BEFORE:], BEFORE)))


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir()
    freeze_policies(folder)
    freeze_services(folder)
    for extension in ("graphml", "json", "csv"):
        graphs.save(whole_network(), folder / f"network.{extension}")
    for scenario in ROOT.glob("examples/*.toml"):
        shutil.copy(scenario, folder)
