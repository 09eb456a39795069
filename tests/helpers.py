"""Independent answers and small inputs that many tests share."""

import subprocess
import sys
from pathlib import Path

import networkx as nx
import numpy as np
import pytest

import graphs
import routing
from routing.reports.builder import build_report

ROOT = Path(__file__).parents[1]
DATA = ROOT.parent / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the public data sets are not present")


def list_sentences(results):
    return [finding.text for finding in build_report(results).findings]


def policy_classes():
    """Every public policy that can be stepped, found by looking."""
    found = [getattr(routing, name) for name in routing.__all__]
    abstract = (routing.Policy, routing.WeightPolicy, routing.Clairvoyant)
    return [
        c
        for c in found
        if isinstance(c, type) and issubclass(c, routing.Policy) and c not in abstract
    ]


def random_multigraph(seed, dag=False, nodes=6, edges=16):
    """Cycles, parallel links, self-loops and zero delays, with a path from 0 to the last node."""
    random = np.random.default_rng(seed)
    tails, heads = random.integers(nodes, size=(2, edges))
    if dag:
        tails, heads = np.minimum(tails, heads), np.maximum(tails, heads)
    tails, heads = np.r_[tails, np.arange(nodes - 1)], np.r_[heads, np.arange(1, nodes)]
    return graphs.Network.from_edges(tails, heads, delay=random.integers(4, size=len(tails)))


def brute_force_paths(network, source, target):
    """Every simple path's edge indices, by networkx."""
    graph = nx.MultiDiGraph()
    for edge, (tail, head) in enumerate(zip(network.tails, network.heads, strict=True)):
        graph.add_edge(network.nodes[tail], network.nodes[head], key=edge)
    return [[key for _, _, key in path] for path in nx.all_simple_edge_paths(graph, source, target)]


def rough_losses(seed, rounds, edges, scale=1.0, gaps=True):
    """Zeros and ties, and spells in which links are down or unmeasured."""
    random = np.random.default_rng(seed)
    losses = scale * random.integers(4, size=(rounds, edges)) * random.choice([1 / 3, 0.3], edges)
    for gap in (np.inf, np.nan) if gaps else ():
        spells = random.random((rounds // 4 + 1, edges)) < 0.1
        losses[np.repeat(spells, 4, axis=0)[:rounds]] = gap
    return losses


def step(policy, losses):
    """Each round's path, or None, by `choose` and `update`."""
    paths = []
    for row in losses:
        try:
            paths.append(policy.choose(down=np.flatnonzero(np.isinf(row))))
        except graphs.NoPath:
            paths.append(None)
        policy.update(row)
    return paths


def step_unwarned(policy, losses):
    """The same, for a policy that learns of a failure only from the losses."""
    paths = []
    for row in losses:
        try:
            paths.append(policy.choose())
        except graphs.NoPath:
            paths.append(None)
        policy.update(row)
    return paths


def paths_of(result):
    return [result.path(round_) for round_ in range(result.rounds)]


def command(*arguments, **options):
    """Run `routing` as a user would."""
    call = [sys.executable, "-m", "routing", *map(str, arguments)]
    return subprocess.run(call, capture_output=True, text=True, timeout=300, **options)
