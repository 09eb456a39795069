"""Router, as a service would use it."""

import copy
import itertools
import math
from concurrent.futures import ThreadPoolExecutor

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import graphs
import routing
from routing.adversaries import Bursts, Noise
from tests.helpers import DATA, brute_force_paths, needs_data, random_multigraph

GEANT, SOURCE = graphs.load("sndlib/geant"), "ie1.ie"
MESH = graphs.Network.from_networkx(nx.complete_graph(9))
TWO = graphs.Network.from_edges("ssa", "tat", delay=[20, 10.7, 10.7])


def observe_all_edges(router, row, at):
    for edge in np.flatnonzero(~np.isnan(row)).tolist():
        router.observe(edge, row[edge], at)


def test_routes_and_backups_match_brute_force():
    for seed in range(40):
        network, random = random_multigraph(seed), np.random.default_rng(seed)
        delays = random.integers(4, size=network.n_edges) * 1.0
        delays[random.random(network.n_edges) < 0.15] = np.inf
        router = routing.Router(network, 0, switch_cost=0)
        for second in range(3):
            observe_all_edges(router, delays, second)
        table = router.table()
        for target in range(1, 6):
            up = [p for p in brute_force_paths(network, 0, target) if delays[p].sum() < np.inf]
            if not up:
                assert target not in table
                with pytest.raises(graphs.NoPath):
                    router.route(target)
                continue
            route, backup = router.route(target), router.backup(target)
            assert route == table[target]
            assert route.edges.tolist() in up
            assert router.estimate(route) == pytest.approx(min(delays[p].sum() for p in up))

            def shared(edges, route=route, network=network):
                path = graphs.Path(network, edges)
                reverse_links = {(head, tail) for tail, head in itertools.pairwise(route.nodes)}
                links = len({*edges} & {*route.edges}) + len(
                    reverse_links & {*itertools.pairwise(path.nodes)}
                )
                return links + len({*path.nodes} & {*route.nodes})

            best = min((shared(p), delays[p].sum()) for p in up)
            assert (shared(backup.edges), backup.cost(delays)) == best


@pytest.mark.parametrize("switch_cost", [0, 3, None])
@pytest.mark.parametrize("network", [GEANT, MESH], ids=["geant", "mesh"])
def test_queries_do_not_change_state_and_a_saved_router_continues(network, switch_cost, tmp_path):
    random, losses = np.random.default_rng(0), Bursts(network).losses(60).round()
    losses[random.random(losses.shape) < 0.03] = np.inf
    unqueried, queried = (routing.Router(network, network.nodes[0], switch_cost) for _ in range(2))
    for round_, row in enumerate(losses):
        for edge in random.permutation(len(row))[:50].tolist():
            at = round_ - 3 * random.random() ** 8
            unqueried.observe(edge, row[edge], at)
            queried.observe(edge, row[edge], at)
            for target in list(queried.table())[:1]:
                queried.backup(target), queried.probes(3), queried.estimate(edge)
        if round_ % 20 == 10:
            queried.save(tmp_path / "router")
            queried = copy.deepcopy(routing.load_policy(tmp_path / "router"))
            assert queried.table() == unqueried.table()
            assert queried.probes(5) == unqueried.probes(5)
    assert queried.table() == unqueried.table()
    assert [queried.estimate(e) for e in range(20)] == [unqueried.estimate(e) for e in range(20)]


@pytest.mark.parametrize("switch_cost", [0, 10])
def test_probes_may_arrive_singly_or_in_batches(switch_cost):
    losses, outcomes = Bursts(GEANT, spread=0.3).losses(400), []
    for singly in (False, True):
        router, paths, total = routing.Router(GEANT, SOURCE, switch_cost), [], 0
        for round_, row in enumerate(losses):
            total += router.route("gr1.gr").cost(row)
            for edge in range(72):
                router.observe(edge, row[edge], round_ + singly * edge / 72)
                paths += [router.route("gr1.gr")] if singly or edge == 71 else []
        outcomes.append((total, sum(a != b for a, b in itertools.pairwise(paths))))
    tracker = routing.simulate(
        routing.Tracker(GEANT, SOURCE, "gr1.gr", switch_cost=switch_cost, seed=0), losses
    )
    assert outcomes[0][0] == pytest.approx(outcomes[1][0], rel=0.02)
    assert outcomes[0][0] == pytest.approx(tracker.total_loss, rel=0.03)
    assert 0.5 < outcomes[0][1] / outcomes[1][1] < 2


def test_switch_cost_holds_a_route_until_it_fails():
    router = routing.Router(GEANT, SOURCE, switch_cost=1e9)
    tables = []
    for round_, row in enumerate(Bursts(GEANT).losses(100)):
        observe_all_edges(router, row, round_)
        tables.append(router.table())
    assert all(table == tables[0] for table in tables)
    for second in range(100, 103):
        router.observe(dead := tables[0]["gr1.gr"].links[-1], math.inf, second)
    assert dead not in router.route("gr1.gr").links


def test_estimate_is_stable_under_late_probes_and_probes_of_other_links():
    router = routing.Router(TWO, "s")
    for second in range(30):
        observe_all_edges(router, np.array([20 + 5 * (second > 25), 10.7, 10.7]), second)
    before = router.estimate(("s", "t"))
    router.observe(("s", "t"), math.inf, at=3)
    for _ in range(2000):
        router.observe(("s", "a"), 10.7, at=29)
    assert router.estimate(("s", "t")) == pytest.approx(before, rel=0.02)
    assert before > 23
    router.observe(("s", "a"), 10.7, at=5000)
    assert router.estimate(("s", "t")) < 22


def test_lossy_link_is_avoided_and_a_single_outage_is_tolerated():
    random, (lossy, repaired), lost = (
        np.random.default_rng(0),
        (routing.Router(TWO, "s") for _ in range(2)),
        0,
    )
    for second in range(1150):
        dropped = random.random() < 0.2
        lost += dropped and len(lossy.route("t")) == 1
        observe_all_edges(lossy, np.array([np.inf if dropped else 20, 10.7, 10.7]), second)
        observe_all_edges(
            repaired, np.array([np.inf if 100 <= second < 1100 else 20, 10.7, 10.7]), second
        )
    assert lost < 10
    assert len(repaired.route("t")) == 1


def test_probe_schedule_backs_off_a_dead_link_and_rotates_the_others():
    router, dead, offered = routing.Router(MESH, 0), (0, 1), []
    for second in range(600):
        offered.append(router.probes(8))
        for link in offered[-1]:
            router.observe(link, math.inf if link == dead else 1.0, second)
    gaps = np.diff([second for second, links in enumerate(offered) if dead in links])
    assert len(gaps) > 5
    assert gaps[-1] > 5 * gaps[0]
    assert len({link for links in offered[-200:] for link in links} | {dead}) == 8 * 8


def test_path_totals_combine_with_link_probes():
    router = routing.Router(TWO, "s")
    for second in range(50):
        router.observe(("s", "a"), 3.0, second)
        router.observe_path(["s", "a", "t"], 10.0, second)
    assert router.estimate(("a", "t")) == pytest.approx(7, rel=0.1)


def test_link_that_is_announced_again_keeps_its_name_and_its_probes():
    router = routing.Router(TWO, "s")
    router.observe(("s", "t"), 7.0)
    router.add_link("s", "t")
    router.add_link("t", "s")
    assert router.network.n_edges == TWO.n_edges + 1
    assert router.estimate(("s", "t")) == 7


def test_path_estimate_is_the_same_by_node_list():
    router = routing.Router(TWO, "s")
    observe_all_edges(router, np.array([20.0, 3, 4]), 0)
    assert router.estimate(router.route("t").nodes) == 7


@pytest.mark.parametrize("switch_cost", [0, 0.5])
def test_single_lost_probe_changes_no_route(switch_cost):
    router = routing.Router(TWO, "s", switch_cost)
    for second in range(60):
        observe_all_edges(router, np.array([math.inf if second == 2 else 1, 2, 2]), second)
    assert router.route("t").nodes == ("s", "t")


def test_timeouts_that_arrive_after_a_repair_are_not_new_outages():
    router = routing.Router(TWO, "s")
    for second in range(330):
        if 110 <= second < 310:
            router.observe(("s", "t"), math.inf, second - 10)
        observe_all_edges(router, np.array([math.nan if 100 <= second < 300 else 3, 2, 2]), second)
        assert second < 300 or router.route("t").nodes == ("s", "t")


def test_failure_is_detected_after_the_clock_steps_back(monkeypatch):
    router = routing.Router(TWO, "s")
    for now, latency in ((10_000.0, 1.0), *[(9_400.0, math.inf)] * 3):
        monkeypatch.setattr("time.time", lambda now=now: now)
        router.observe(("s", "t"), latency)
    assert router.estimate(("s", "t")) == math.inf


def test_routes_follow_added_and_removed_nodes_and_links():
    router = routing.Router(TWO, "s", switch_cost=0.5)
    observe_all_edges(router, np.array([20, 10.7, 10.7]), 0)
    old = router.route("t")
    router.add_link("s", "b", 1)
    router.add_link("b", "t", 1)
    assert router.route("t").nodes == ("s", "b", "t")
    assert router.estimate(old) == 20
    detour = router.route("t")
    router.remove_node("b")
    router.observe(("b", "t"), 1.0)  # it was still on its way
    router.observe_path(detour, 2.0)
    router.observe_path(list(detour.nodes), 2.0)
    assert router.estimate(detour) == math.inf
    router.remove_link(("s", "a"))
    assert router.table() == {"t": old}
    router.remove_link(("s", "t"))
    assert router.table() == {}
    assert router.with_network(TWO).route("a").nodes == ("s", "a")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((("s", "x"), 1.0), "unknown node 'x'"),
        ((("s", "t"), -1), "a latency is a number from 0"),
        ((("s", "t"), "3"), "a latency is a number from 0"),
        ((("s", "t"), 1.0, math.nan), "at must be a time"),
    ],
)
def test_invalid_probe_error_names_the_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        routing.Router(TWO, "s").observe(*arguments)


def test_router_is_thread_safe():
    router, losses = routing.Router(MESH, 0, switch_cost=0.1), Noise(MESH).losses(40)

    def work(seed):
        for row in losses:
            observe_all_edges(router, row, None)
            assert all(
                path.nodes[0] == 0 and path.nodes[-1] == end for end, path in router.table().items()
            )

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(3)))
    assert f"{3 * 40 * 72:,} probes" in repr(router)


@needs_data
def test_router_is_as_good_as_trackers_on_seattle():
    trace = graphs.load_trace(DATA / "seattle/rtt.npz")
    values, targets = trace.values[:200], ["3", "17", "40", "62", "90", "5"]
    router, paths = routing.Router(trace.network, "0", switch_cost=0), []
    for round_, row in enumerate(values):
        paths.append([router.route(target) for target in targets])
        observe_all_edges(router, row, 60.0 * round_)

    paid = pd.DataFrame(values).bfill().ffill().to_numpy()
    total = sum(path.cost(row) for routes, row in zip(paths, paid, strict=True) for path in routes)
    trackers = sum(
        routing.simulate(
            routing.Tracker(trace.network, "0", target, switch_cost=0, seed=0), values
        ).total_loss
        for target in targets
    )
    assert total == pytest.approx(trackers, rel=0.03)
