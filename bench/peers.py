"""Other programs that load a whole network, each set up as it runs fastest."""

import dataclasses

import ngraph
import numpy as np
import pandas as pd
from aequilibrae.matrix import AequilibraeMatrix
from aequilibrae.routing import Network
from aequilibrae.traffic import TrafficAssignment, TrafficClass
from aequilibrae.traffic.vdf import bpr
from ngraph.analysis.functions import build_demand_placement_inputs, demand_placement_analysis


class Aequilibrae:
    """Traffic assignment on a road network, on one core, with its graph compacted."""

    def __init__(self, network):
        origins, destinations, volumes = network.demands
        zones = np.union1d(origins, destinations)
        data = network.edge_data
        if closed := network.endpoint_only is not None and bool(network.endpoint_only.any()):
            zones = np.union1d(zones, np.flatnonzero(network.endpoint_only))
        links = {
            "link_id": np.arange(network.n_edges) + 1,
            "a_node": network.tails + 1,
            "b_node": network.heads + 1,
            "direction": 1,
            "modes": "c",
            "time": np.maximum(network.delay, 1e-9),  # it refuses a time of 0
            "capacity": data["capacity"],
            "b": data["b"],
            "power": np.where(data["b"] > 0, data["power"], 1.0),  # and a power of 0
        }
        self.network = Network(pd.DataFrame(links), centroids=zones + 1)
        trips = np.zeros((len(zones), len(zones)))
        matrix = AequilibraeMatrix(index=zones + 1)
        np.add.at(trips, (zones.searchsorted(origins), zones.searchsorted(destinations)), volumes)
        matrix["trips"] = trips
        options = {"compact": True, "remove_dead_ends": True, "block_centroid_flows": closed}
        self.cars = TrafficClass(mode="c", cost="time", demand=matrix, graph_options=options)

    def latency(self, algorithm, iterations, gap=0.0):
        """The mean over all trips, once it stops."""
        links = TrafficAssignment(
            network=self.network,
            classes=[self.cars],
            time_field="time",
            capacity_field="capacity",
            vdf=bpr,
            name_mapping={"alpha": "b", "beta": "power"},
            algorithm=algorithm,
        ).execute(max_iterations=iterations, rgap=gap, cores=1, log_specification=False)
        trips = self.cars.demand["trips"]
        return links["PCE_AB"] @ links["Congested_Time_AB"] / (trips.sum() - trips.trace())


class NetGraph:
    """Lossy ECMP on a network whose links are alike both ways, with one context for all calls.

    A full link serves the demands in turn, where ours drops from all in proportion. The total that
    is dropped is the same while at most one edge is full.
    """

    def __init__(self, network):
        self.network = ngraph.Network()
        self.names = {}
        for node in range(network.n_nodes):
            self.network.add_node(ngraph.Node(f"n{node}"))
        weights = network.weights(network.default_metric)
        capacity = network.edge_data["capacity"]
        for edge, back in network.list_physical_links():
            assert (weights[edge], capacity[edge]) == (weights[back], capacity[back])
            ends = f"n{network.tails[edge]}", f"n{network.heads[edge]}"
            link = ngraph.Link(*ends, capacity=float(capacity[edge]), cost=float(weights[edge]))
            self.network.add_link(link)
            self.names[edge] = self.names[back] = link.id
        each = {"mode": "pairwise", "flow_policy": "SHORTEST_PATHS_ECMP_LOSSY"}
        self.demands = [
            {"source": f"^n{origin}$", "target": f"^n{destination}$", "volume": volume, **each}
            for origin, destination, volume in zip(*network.demands, strict=True)
            if origin != destination
        ]
        inputs = build_demand_placement_inputs(self.network, self.demands)
        self.context, self.expansion, self.ends = inputs

    def undelivered(self, edges, scale=1.0):
        """The share of the traffic, with these edges' links down and the demands scaled."""
        expansion = self.expansion
        if scale != 1:
            scaled = [dataclasses.replace(d, volume=d.volume * scale) for d in expansion.demands]
            expansion = dataclasses.replace(expansion, demands=scaled)
        result = demand_placement_analysis(
            self.network,
            set(),
            {self.names[edge] for edge in edges},
            self.demands,
            context=self.context,
            expansion=expansion,
            resolved_ids=self.ends,
        )
        return 1 - result.summary.overall_ratio
