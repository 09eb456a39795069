"""A network of ns.py's ports and wires, set up as it runs fastest."""

import bisect
import random

import networkx as nx
import numpy as np
import simpy
from ns.packet.dist_generator import DistPacketGenerator
from ns.port.port import Port
from ns.port.wire import Wire

BITS_PER_MS_AT_ONE_MBPS = 1000


class NsPyNetwork:
    """Poisson demands on unique shortest paths, with unbounded buffers. Times are in ms.

    It has one generator for each node, no wire where the delay is 0, a list for a forwarding
    table, and a sink that keeps only a sum. Each of those is quicker than ns.py's own element.
    """

    def __init__(self, network, packet_sizes, seed=0):
        self.environment = simpy.Environment()
        self.random = random.Random(seed)
        self.latency_sum = 0.0
        self.delivered_count = 0
        self.measure_from = 0.0
        switches = [Switch(self, network.n_nodes) for _ in network.nodes]
        self.ports = [
            self._build_link(network, edge, switches[network.heads[edge]])
            for edge in range(network.n_edges)
        ]
        graph = nx.DiGraph()
        for edge, weight in enumerate(network.weights(network.default_metric)):
            graph.add_edge(network.tails[edge], network.heads[edge], weight=weight, edge=edge)
        for source, paths in nx.all_pairs_dijkstra_path(graph):
            for target, path in paths.items():
                if target != source:
                    switches[source].ports[target] = self.ports[graph[source][path[1]]["edge"]]
        origins, destinations, volumes = network.demands
        rates = volumes * BITS_PER_MS_AT_ONE_MBPS / (8 * np.mean(packet_sizes))
        for origin in np.unique(origins):
            own = origins == origin
            ingress = Ingress(self, switches[origin], destinations[own], rates[own])
            self._build_generator(origin, ingress, packet_sizes)

    def run(self, warm_up, duration):
        """The count of packet-hops, and the mean latency after the warm-up."""
        self.measure_from = warm_up
        self.environment.run(until=warm_up + duration)
        hop_count = sum(port.packets_received for port in self.ports)
        return hop_count, self.latency_sum / self.delivered_count

    def _build_link(self, network, edge, far_switch):
        capacity = float(network.edge_data["capacity"][edge])
        port = Port(self.environment, rate=capacity * BITS_PER_MS_AT_ONE_MBPS)
        port.out = far_switch
        if delay := float(network.delay[edge]):
            port.out = Wire(self.environment, lambda: delay)
            port.out.out = far_switch
        return port

    def _build_generator(self, origin, ingress, packet_sizes):
        generator = DistPacketGenerator(
            self.environment,
            origin,
            lambda: self.random.expovariate(ingress.total_rate),
            lambda: self.random.choice(packet_sizes),
        )
        generator.out = ingress


class Ingress:
    """Gives each packet its destination, and the time that ns.py's generator stamps too early."""

    def __init__(self, simulation, switch, destinations, rates):
        self.simulation = simulation
        self.switch = switch
        self.destinations = destinations.tolist()
        self.cumulative_rates = rates.cumsum().tolist()
        self.total_rate = self.cumulative_rates[-1]

    def put(self, packet):
        mark = self.simulation.random.random() * self.total_rate
        packet.flow_id = self.destinations[bisect.bisect(self.cumulative_rates, mark)]
        packet.time = self.simulation.environment.now
        self.switch.put(packet)


class Switch:
    def __init__(self, simulation, node_count):
        self.simulation = simulation
        self.ports = [None] * node_count

    def put(self, packet):
        if port := self.ports[packet.flow_id]:
            port.put(packet)
            return
        simulation = self.simulation
        now = simulation.environment.now
        if now >= simulation.measure_from:
            simulation.latency_sum += now - packet.time
            simulation.delivered_count += 1
