"""With default arguments, `Router` follows shifts, ignores noise and survives bad clocks."""

import math

import numpy as np
import pytest
from pytest import approx

import graphs
import routing
from tests.routing.policies.overlay import CONDITIONS, Mesh, measure_mesh

DIRECT, FIRST_HOP, SECOND_HOP = ("s", "t"), ("s", "a"), ("a", "t")
EPOCH = 1.8e9


class Triangle:
    """A direct link of 20 ms beside two hops of 15 ms, each probed once a second."""

    def __init__(self, **options):
        network = graphs.Network.from_edges("ssa", "tat")
        self.router = routing.Router(network, "s", **options)
        self.latencies = {DIRECT: 20.0, FIRST_HOP: 15.0, SECOND_HOP: 15.0}
        self.clock_offsets = dict.fromkeys(self.latencies, 0)
        self.now = EPOCH
        self.random = np.random.default_rng(0)

    def probe(self, rounds=1, step=1):
        for _ in range(rounds):
            self.now += step
            for link, latency in self.latencies.items():
                jitter = self.random.uniform(0.98, 1.02)
                self.router.observe(link, latency * jitter, self.now + self.clock_offsets[link])

    def is_direct(self):
        return len(self.router.route("t")) == 1

    def count_probes_to_leave(self, latency):
        self.latencies[DIRECT] = latency
        for count in range(1, 100):
            self.probe()
            if not self.is_direct():
                return count
        return math.inf


@pytest.mark.parametrize("condition", CONDITIONS)
@pytest.mark.parametrize("seed", range(1000, 1006))
def test_mesh_is_stable_and_leaves_slow_and_dead_links(condition, seed):
    changes, slow_probes, dead_probes = measure_mesh(routing.Router, seed, **CONDITIONS[condition])
    assert changes <= 0.3
    assert slow_probes <= 5
    assert dead_probes <= 4


@pytest.mark.parametrize(("before", "after"), [(20, 220), (220, 20), (20, 26)])
@pytest.mark.parametrize("history", [3, 400])
def test_estimate_follows_a_shift_and_stays_within_its_levels(before, after, history):
    triangle = Triangle()
    triangle.latencies[DIRECT] = before
    triangle.probe(history)
    triangle.latencies[DIRECT] = after
    for count in range(1, 30):
        triangle.probe()
        estimate = triangle.router.estimate(DIRECT)
        assert 0.97 * min(before, after) < estimate < 1.03 * max(before, after)
        assert count < 4 or estimate == approx(after, rel=0.03)


def test_shift_is_followed_after_a_history_of_bursts():
    triangle = Triangle()
    for length in triangle.random.integers(1, 4, 60):
        triangle.latencies[DIRECT] = 120.0
        triangle.probe(length)
        triangle.latencies[DIRECT] = 20.0
        triangle.probe(25)
    triangle.probe(100)
    assert triangle.is_direct()
    assert triangle.count_probes_to_leave(220.0) <= 5


@pytest.mark.parametrize("switch_cost", [None, 0])
@pytest.mark.parametrize("history", [2, 10, 400])
@pytest.mark.parametrize("spike", [60.0, 1e17])
def test_single_spike_changes_no_route(switch_cost, history, spike):
    triangle = Triangle(switch_cost=switch_cost)
    triangle.probe(history)
    for latency in [spike] + [20.0] * 50:
        triangle.latencies[DIRECT] = latency
        triangle.probe()
        assert triangle.is_direct()


@pytest.mark.parametrize("history", [0, 50])
def test_only_three_lost_probes_in_a_row_cut_a_node_off(history):
    triangle = Triangle()
    triangle.probe(history)
    triangle.latencies[FIRST_HOP] = math.inf
    triangle.probe(2)
    assert triangle.router.route("a").nodes == ("s", "a")
    triangle.probe()
    with pytest.raises(graphs.NoPath):
        triangle.router.route("a")


def test_link_that_has_never_answered_is_a_last_resort():
    triangle = Triangle()
    assert triangle.count_probes_to_leave(math.inf) == 1


@pytest.mark.parametrize("unit", [1e-6, 1e3])
def test_default_switch_cost_is_scale_invariant(unit):
    tables = []
    for scale in (1, unit):
        mesh = Mesh(0, jitter=0.3)
        mesh.delays *= scale
        router = routing.Router(mesh.network, 0)
        tables.append([mesh.probe(router) or router.table() for _ in range(60)])
    assert tables[0] == tables[1]


def test_assigned_switch_cost_takes_effect():
    triangle = Triangle()
    triangle.probe(10)
    triangle.router.switch_cost = 1e9
    assert triangle.count_probes_to_leave(220.0) == math.inf
    triangle.router.switch_cost = None
    assert not triangle.is_direct()
    with pytest.raises(ValueError, match="switch_cost must be"):
        triangle.router.switch_cost = -1


@pytest.mark.parametrize(("latency", "limit"), [(220.0, 5), (math.inf, 4)])
def test_updates_continue_after_the_clock_steps_back_an_hour(latency, limit):
    triangle = Triangle()
    triangle.probe(100)
    triangle.now -= 3600
    assert triangle.count_probes_to_leave(latency) <= limit


def test_updates_continue_after_the_clock_steps_back_half_a_minute():
    triangle = Triangle()
    triangle.probe(100)
    triangle.now -= 30
    assert triangle.count_probes_to_leave(220.0) <= 7


@pytest.mark.parametrize("max_age", [None, 30])
@pytest.mark.parametrize("link", [DIRECT, SECOND_HOP])
def test_updates_continue_after_one_timestamp_in_milliseconds(link, max_age):
    triangle = Triangle(max_age=max_age)
    triangle.probe(100)
    triangle.router.observe(link, triangle.latencies[link], 1000 * triangle.now)
    triangle.probe(2)
    assert triangle.is_direct()
    assert triangle.count_probes_to_leave(220.0) <= 5


@pytest.mark.parametrize("offset", [30, 86_400, -86_400])
def test_peers_clock_changes_no_estimate(offset):
    synchronised, skewed = Triangle(max_age=10), Triangle(max_age=10)
    skewed.clock_offsets[SECOND_HOP] = offset
    for triangle in (synchronised, skewed):
        triangle.probe(100)
        assert triangle.count_probes_to_leave(220.0) <= 5
    assert skewed.router.estimate(DIRECT) == synchronised.router.estimate(DIRECT)


def test_link_unreported_for_a_day_is_a_last_resort():
    triangle = Triangle()
    triangle.latencies[DIRECT] = 50.0
    triangle.probe(100)
    assert not triangle.is_direct()
    del triangle.latencies[SECOND_HOP]
    triangle.now += 86_400
    triangle.probe(4)
    assert triangle.is_direct()
    triangle.latencies[DIRECT] = math.inf
    triangle.probe(3)
    assert not triangle.is_direct()


def test_pause_in_all_probing_changes_no_route():
    mesh = Mesh(1)
    changes = []
    router = routing.Router(mesh.network, 0)
    mesh.probe(router, 100)
    router.on_change = lambda *change: changes.append(change)
    mesh.second += 86_400
    mesh.probe(router, 1)
    assert changes == []


@pytest.mark.parametrize("history", [0, 30])
@pytest.mark.parametrize("is_first_sample", [True, False])
def test_extreme_outlier_on_an_unrelated_link_changes_no_route(history, is_first_sample):
    tables = []
    for sample in (30.0, 1e17):
        mesh = Mesh(2, loss_rate=0.02)
        router = routing.Router(mesh.network, 0, switch_cost=0)
        router.add_link(3, "leaf", two_way=False)
        if not is_first_sample:
            router.observe((3, "leaf"), 30.0, 0)
        mesh.probe(router, history)
        router.observe((3, "leaf"), sample, mesh.second)
        mesh.probe(router)
        tables.append([(router.route(node), router.backup(node)) for node in range(1, 8)])
    assert tables[0] == tables[1]
