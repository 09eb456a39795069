"""Results keyed by name, so that they can be compared whatever the order of rows."""

import json

import numpy as np
from typer.testing import CliRunner

from routing.cli import app
from tests.helpers import ROOT

CASES = ROOT / "tests" / "cases"


def run_json(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def run_static(network, *options):
    """The row of static routing, and the loads of the links that carry traffic."""
    result = run_json("load", CASES / network, "--policies", "static", *options)
    loads = {"-".join(row["link"][:2]): row["policies"][0]["load"] for row in result["links"]}
    return result["policies"][0], {link: load for link, load in loads.items() if load}


def label_edges(network):
    return [f"{tail}-{head}" for tail, head, *_ in map(network.link, range(network.n_edges))]


def map_edges(network, attribute="delay"):
    return dict(zip(label_edges(network), network.edge_data[attribute].tolist(), strict=True))


def map_series(trace):
    columns = np.nan_to_num(trace.values, nan=-1, posinf=np.inf).T.tolist()
    return dict(zip(label_edges(trace.network), columns, strict=True))


def map_demands(demands, network):
    ends = zip(demands.origins, demands.destinations, strict=True)
    labels = [
        f"{network.nodes[origin]}-{network.nodes[destination]}" for origin, destination in ends
    ]
    return dict(zip(labels, demands.volumes.T.tolist(), strict=True))
