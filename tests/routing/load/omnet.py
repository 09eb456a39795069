"""The OMNeT++ reference simulations, as networks with fixed paths."""

import numpy as np
import pandas as pd

import graphs
import routing
from tests.helpers import DATA

SAMPLES = range(4)
PACKET_SIZES = [300 / 8, 1700 / 8]
BUFFER = "32 packets"


def load_sample(sample):
    """The network and its flows. The data's unit of time is taken as 1 ms."""
    links = pd.read_csv(DATA / "omnet/links.csv").query("sample == @sample")
    flows = pd.read_csv(DATA / "omnet/flows.csv").query("sample == @sample")
    network = graphs.Network.from_edges(
        links.source, links.target, delay=0, capacity=links.capacity / 1000
    )
    demands = graphs.Demands(flows.source, flows.target, flows.rate / 1000)
    return network.replace(demands=demands), flows


def simulate_sample(sample, **options):
    """The run, with each flow on its recorded path, and the recorded flows."""
    network, flows = load_sample(sample)
    paths = {(flow.source, flow.target): flow.path.split() for flow in flows.itertuples()}

    class RecordedPath:
        def __init__(self, network, source, target):
            self.path = graphs.Path.through(network, paths[source, target])
            self.network, self.source, self.target = network, source, target

        def choose(self, down=()):
            return self.path

        def update(self, losses):
            pass

    run = routing.simulate_load(
        network, RecordedPath, 1, packet_size=PACKET_SIZES, buffer=BUFFER, **options
    )
    return run, flows


def compute_mean_error(actual, expected):
    return float(np.mean(np.abs(np.asarray(actual) / np.asarray(expected) - 1)))
