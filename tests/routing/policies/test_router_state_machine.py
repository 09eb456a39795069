"""Random calls of every `Router` method, against a model of its links."""

import math
import pickle
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import networkx as nx
import pytest

import graphs
import routing

NAMES = [0, 1, 2, 3, 4, "a", "b", "c"]
LATENCIES = [0.0, 1e-300, 1.0, 2.0, 5.0, 50.0, 1e17, 1e100, math.inf, math.inf, math.nan]
START = graphs.Network.from_edges([0, 0, 1, 1], [1, 2, 2, 2], directed=False)


class Machine:
    """`model` is the links that the router should have, by the text of their names."""

    def __init__(self, seed, directory, router=None):
        self.random = random.Random(seed)
        self.file = directory / f"router-{seed}"
        self.router = router or routing.Router(
            START,
            0,
            self.random.choice([None, 0, 3]),
            max_hops=self.random.choice([None, None, 2, 3]),
            no_transit=self.random.choice([(), (1,)]),
            max_age=self.random.choice([None, None, 20]),
        )
        self.model = list_links(self.router.network)
        self.networks = [START]
        self.now = 0.0

    def pick_node(self):
        node = self.random.choice(NAMES)
        return self.random.choice([node, str(node)])

    def pick_link(self):
        return self.random.choice(sorted(self.model) or [("0", "1", "0")])

    def pick_time(self):
        self.now += self.random.choice([0, 0, 1, 1, 1, 30, -4000, 1e9])
        return self.now

    def observe(self):
        for _ in range(self.random.randrange(20)):
            self.router.observe(self.pick_link(), self.random.choice(LATENCIES), self.pick_time())

    def observe_path(self):
        for path in self.router.table().values():
            self.router.observe_path(path, self.random.choice(LATENCIES), self.pick_time())

    def add_node(self):
        self.router.add_node(self.pick_node())

    def add_link(self):
        tail, head = self.pick_node(), self.pick_node()
        key = self.random.choice([None, None, "lte", 7])
        two_way = self.random.random() < 0.7
        self.router.add_link(tail, head, self.random.choice([None, 0, 4]), two_way, key)
        for ends in [(str(tail), str(head)), (str(head), str(tail))][: 2 if two_way else 1]:
            if key is not None or ends not in {link[:2] for link in self.model}:
                self.model.add((*ends, str(key or 0)))

    def remove_link(self):
        if self.model:
            link = self.pick_link()
            self.router.remove_link(link, two_way=False)
            self.model.remove(link)
            if self.random.random() < 0.5:
                self.router.observe(link, 1.0, self.now)

    def remove_node(self):
        node = self.pick_node()
        with suppress(ValueError):
            self.router.remove_node(node)
            self.model = {link for link in self.model if str(node) not in link[:2]}

    def set_network(self):
        self.networks.append(self.router.network)
        network = self.random.choice(self.networks)
        self.router.set_network(network)
        self.model = list_links(network)

    def with_network(self):
        self.check_routes(self.router.with_network(self.random.choice(self.networks)))

    def set_switch_cost(self):
        self.router.switch_cost = self.random.choice([None, 0, 1e6])

    def query(self):
        for target in self.router.table():
            self.router.estimate(self.router.backup(target))
            str(self.router.explain_route(target))
        for link in self.router.probes(3):
            self.router.estimate(link)

    def reload(self):
        self.router.save(self.file)
        table = self.router.table()
        self.router = pickle.loads(pickle.dumps(routing.load_policy(self.file)))
        assert self.router.table() == table

    def check_routes(self, router):
        network = router.network
        graph = nx.DiGraph()
        graph.add_node(0)
        for edge in range(network.n_edges):
            tail, head, *_ = network.link(edge)
            if router.estimate(edge) < math.inf and tail not in router.no_transit:
                graph.add_edge(tail, head)
        reachable = nx.single_source_shortest_path_length(graph, 0, router.max_hops)
        table = router.table()
        assert table.keys() == reachable.keys() - {0}
        for target, route in table.items():
            for path in (route, router.backup(target)):
                assert nx.is_simple_path(graph, list(path.nodes))
                assert (
                    network.tails[path.edges[1:]].tolist()
                    == network.heads[path.edges[:-1]].tolist()
                )
                assert (path.nodes[0], path.nodes[-1]) == (0, target)
                assert len(path) <= (router.max_hops or len(NAMES))

    def step(self):
        actions = [self.observe] * 4 + [self.add_link] * 5
        actions += [self.observe_path, self.add_node, self.remove_link, self.remove_link]
        actions += [self.remove_node, self.set_network, self.with_network, self.set_switch_cost]
        self.random.choice([*actions, self.query, self.reload])()


def list_links(network):
    return {
        (*map(str, network.link(edge)[:2]), str(network.keys[edge]))
        for edge in range(network.n_edges)
    }


@pytest.mark.parametrize("seed", range(16))
def test_random_calls_keep_the_routes_valid(seed, tmp_path):
    machine = Machine(seed, tmp_path)
    for _ in range(50):
        for _ in range(4):
            machine.step()
        assert list_links(machine.router.network) == machine.model
        machine.check_routes(machine.router)


@pytest.mark.parametrize("seed", range(3))
def test_threads_may_interleave_every_call(seed, tmp_path):
    shared = Machine(seed, tmp_path)
    router = shared.router
    announced = router.table()

    def record(target, old, new):
        previous = announced.pop(target, None)
        assert (previous and previous.nodes) == (old and old.nodes)
        if new is not None:
            announced[target] = new

    router.on_change = record

    def run_machine(thread_seed):
        machine = Machine(thread_seed, tmp_path, router)
        machine.reload = lambda: router.save(machine.file)
        for _ in range(200):
            with suppress(ValueError):  # another thread removed its link or node
                machine.step()

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(run_machine, range(100 * seed, 100 * seed + 3)))
    shared.check_routes(router)
    assert {node: path.nodes for node, path in announced.items()} == {
        node: path.nodes for node, path in router.table().items()
    }
