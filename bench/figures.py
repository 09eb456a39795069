"""The docs' pictures, and their tables of loss and regret.

The tables on measured data need a folder with seattle/ and abilene/, given as the argument.
"""

import functools
import math
import runpy
import sys
from pathlib import Path

import numpy as np

import graphs
import routing
from bench.docs import DOCS, markdown, publish
from routing.experiments.scaling import scale_rounds, scale_size
from tests.routing.policies import overlay

ROOT = Path(__file__).parents[1]
DATA = Path(sys.argv[1]) if len(sys.argv) > 1 else ROOT.parent / "shared" / "data"
POLICIES = [
    "clairvoyant", "tracker", "ewma", "discounted", "ftl", "ftpl", "ftpl:tuning=theory", "hedge",
    "weight-pushing", "flow-ogd", "component-hedge", "static", "ecmp",
]  # fmt: skip
MESH_SEEDS = range(2000, 2100)
PARTIAL = {
    "route": ["tracker", "thompson", "semi-bandit-ftpl"],
    "total": ["tracker"],
}


def random_pairs(network, count):
    every = [
        (source, target) for source in network.nodes for target in network.nodes if source != target
    ]
    return [every[i] for i in np.random.default_rng(0).permutation(len(every))[:count]]


def rows_of(network, seeds=1, **options):
    return routing.Experiment(network, seeds=seeds, **options).run().rows


def ratios(network, policies, **options):
    rows = rows_of(network, policies=policies, **options)
    return [f"{1 + row['regret'] / row['best_loss']:.3f}" for row in rows]


def choosing():
    geant = graphs.load("sndlib/geant")
    seattle = graphs.load_trace(DATA / "seattle/rtt.npz")
    abilene = graphs.load(DATA / "abilene/links.csv")
    week = {"kind": "traffic", "share": 0, "demands": DATA / "abilene/demands.npz"}
    columns = {
        "Seattle, 30 pairs": (seattle, random_pairs(seattle.network, 30), None, None),
        "Abilene": (abilene, "all", week, None),
        "Abilene, overloaded": (abilene, "all", week | {"load": 3}, None),
        **{
            kind: (geant, random_pairs(geant, 60), kind, 2000)
            for kind in ("noise", "drift", "bursts", "traffic", "coins", "reactive", "trap")
        },
    }
    cells = []
    partial = []
    for _name, (network, pairs, losses, rounds) in columns.items():
        run = functools.partial(ratios, network, pairs=pairs, losses=losses, rounds=rounds)
        if network is not seattle:  # which has its own table, of more pairs
            cells.append(run(POLICIES))
        edges = getattr(network, "network", network).n_edges
        partial.append(
            [ratio for kind, policies in PARTIAL.items() for ratio in run(policies, feedback=kind)]
            + run(["tracker"], feedback="route", probes=math.ceil(edges / 50))
            + run(["static"])
        )
    names = [f"`{policy}`" for policy in POLICIES]
    publish("choosing", markdown(["", *list(columns)[1:]], zip(names, *cells, strict=True)))
    names = [f"`{policy}`, {kind}" for kind, policies in PARTIAL.items() for policy in policies]
    names += ["`tracker`, route and 2% probed", "`static`"]
    publish("partial", markdown(["", *columns], zip(names, *partial, strict=True)))


def seattle():
    trace = graphs.load_trace(DATA / "seattle/rtt.npz")
    policies = [
        "tracker",
        "tracker:switch_cost=0",
        "tracker:switch_cost=0.3",
        "ewma",
        "discounted:discount=0",
        "static",
    ]
    rows = rows_of(trace, pairs=random_pairs(trace.network, 1000), policies=policies)
    body = [
        [
            f"`{row['name']}`",
            f"{1 + row['regret'] / row['best_loss']:.3f}",
            *(f"{row[key]:.3f}" for key in ("mean_loss", "p95", "p99")),
            f"{row['switches']:.0f}",
            f"{1 + (row['regret'] + 0.3 * row['switches']) / row['best_loss']:.3f}",
        ]
        for row in rows
    ]
    header = ["", "ratio", "mean, s", "p95, s", "p99, s", "switches"]
    publish("seattle", markdown([*header, "ratio, with 0.3 s a switch"], body))


def mesh():
    routers = {"`Router`": routing.Router, "`EWMA`": overlay.EWMARouter}
    body = []
    for condition, options in overlay.CONDITIONS.items():
        for name, make_router in routers.items():
            runs = [overlay.measure_mesh(make_router, seed, **options) for seed in MESH_SEEDS]
            changes, slow_probes, dead_probes = np.transpose(runs)
            body.append(
                [
                    f"{condition}, {name}",
                    f"{changes.mean():.2f}",
                    f"{changes.max():.2f}",
                    f"{np.median(slow_probes):.0f}, {slow_probes.max():.0f}",
                    f"{np.median(dead_probes):.0f}, {dead_probes.max():.0f}",
                ]
            )
    header = ["changes, mean", "changes, worst", "probes to leave a slow link", "and a dead one"]
    publish("mesh", markdown(["", *header], body))


def hostile():
    cases = {
        "trap, 2 links": ("parallel:2", "trap"),
        "reactive, 5 links": ("parallel:5", "reactive"),
    }
    columns = {
        f"{name}, T = {rounds:,}": rows_of(
            network, seeds=40, losses=losses, policies="ftl,ftpl,tracker", rounds=rounds
        )
        for name, (network, losses) in cases.items()
        for rounds in (10_000, 100_000)
    }
    body = [
        [f"`{rows[0]['name']}`", *(f"{row['regret']:,.0f}" for row in rows)]
        for rows in zip(*columns.values(), strict=True)
    ]
    publish("hostile", markdown(["", *columns], body))


def experts():
    compare = runpy.run_path(str(ROOT / "examples/oco/experts.py"))["compare"]
    runs = [compare(seed) for seed in range(20)]
    body = [
        [name, f"{np.mean([run[name].regret for run in runs]):,.0f}", f"{runs[0][name].bound:,.0f}"]
        for name in runs[0]
    ]
    publish("experts", markdown(["", "mean regret", "bound"], body))


def pictures():
    adaptive = ROOT / "examples/geant-adaptive.toml"
    answer = routing.load_scenario(adaptive, policies="static,balancer").run()
    routing.reports.plot(routing.reports.charts(answer)["utilisation"], DOCS / "images/load.png")
    charts = routing.reports.charts(routing.load_scenario(adaptive).run())
    routing.reports.plot(charts["latency"], DOCS / "images/load-latency.png")
    routing.reports.plot(charts["map"], DOCS / "images/load-map.png")
    charts = routing.reports.charts(
        routing.load_scenario(ROOT / "examples/geant-failure.toml").run()
    )
    routing.reports.plot(charts["latency"], DOCS / "images/failure.png")
    routing.reports.plot(charts["map"], DOCS / "images/routes.png")
    routing.reports.plot(scale_size(), DOCS / "images/scaling.png")
    routing.reports.plot(scale_rounds(), DOCS / "images/regret.png")


if __name__ == "__main__":
    for step in (pictures, mesh, hostile, experts, *(choosing, seattle) * DATA.is_dir()):
        step()
