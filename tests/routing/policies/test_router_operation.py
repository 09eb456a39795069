"""`Router`'s constraints, callbacks, explanations and changes of topology."""

import inspect
import math
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from pytest import approx

import graphs
import routing
from routing.policies import router as router_module
from tests.helpers import ROOT, brute_force_paths, random_multigraph
from tests.routing.policies.overlay import Mesh

TRIANGLE = graphs.Network.from_edges("ssa", "tat", delay=[20, 15, 15])


def probe_all(router, latencies, seconds):
    for second in seconds:
        for edge, latency in enumerate(latencies):
            router.observe(edge, latency, second)


@pytest.mark.parametrize("max_hops", [1, 2, 3, None])
@pytest.mark.parametrize("no_transit", [(), (2,), (0, 1, 4)])
def test_constrained_routes_and_rivals_match_brute_force(max_hops, no_transit):
    for seed in range(15):
        network = random_multigraph(seed)
        delays = np.random.default_rng(seed).random(network.n_edges)
        router = routing.Router(network, 0, 0, max_hops=max_hops, no_transit=no_transit)
        probe_all(router, delays, [0])
        table = router.table()
        for target in range(1, 6):
            allowed = [
                edges
                for edges in brute_force_paths(network, 0, target)
                if len(edges) <= (max_hops or 9)
                and set(network.heads[edges[:-1]]).isdisjoint(no_transit)
            ]
            costs = sorted(delays[edges].sum() for edges in allowed)
            assert (target in table) == bool(allowed)
            if allowed:
                explanation = router.explain_route(target)
                rivals = [explanation.rival.latency] if explanation.rival else []
                assert [explanation.route.latency, *rivals] == approx(costs[:2])
                assert router.backup(target).edges.tolist() in allowed


@pytest.mark.parametrize("switch_cost", [None, 300])
def test_held_routes_keep_the_hop_limit_and_never_loop(switch_cost):
    mesh = Mesh(0)
    router = routing.Router(mesh.network, 0, switch_cost, max_hops=3)
    for _ in range(60):
        mesh.delays = 200 * mesh.random.random(len(mesh.delays)) ** 4
        mesh.probe(router, 3)
        for target, path in router.table().items():
            assert graphs.Path.through(mesh.network, path.nodes) == path
            assert path.nodes[-1] == target
            assert len(set(path.nodes)) == len(path) + 1 <= 4


def test_max_age_takes_a_link_down_until_its_next_probe():
    router = routing.Router(TRIANGLE, "s", max_age=60)
    probe_all(router, [50, 15, 15], [0])
    probe_all(router, [50, 15], [59])
    assert router.route("t").nodes == ("s", "a", "t")
    probe_all(router, [50, 15], [61])
    assert router.route("t").nodes == ("s", "t")
    assert router.estimate(("a", "t")) == math.inf
    probe_all(router, [50, 15, 15], [62, 63])
    assert router.route("t").nodes == ("s", "a", "t")


def test_max_age_expires_live_probes_with_no_further_probe(monkeypatch):
    router = routing.Router(TRIANGLE, "s", max_age=60)
    probe_all(router, [20, 15, 15], [None])
    assert len(router.table()) == 2
    later = time.time() + 61
    monkeypatch.setattr(time, "time", lambda: later)
    assert router.table() == {}


def test_on_change_reports_each_change_once():
    changes = []

    def record(target, old, new):
        changes.append((target, old and "".join(old.nodes), new and "".join(new.nodes)))

    router = routing.Router(TRIANGLE, "s", on_change=record)
    probe_all(router, [20, 15, 15], range(10))
    probe_all(router, [90, 15, 15], range(10, 20))
    router.add_link("t", "b")
    router.remove_node("a")
    assert changes == [
        ("t", "st", "sat"),
        ("b", None, "satb"),
        ("t", "sat", "st"),
        ("a", "sa", None),
        ("b", "satb", "stb"),
    ]


def test_on_change_may_change_the_router():
    router = routing.Router(TRIANGLE, "s")
    changes = []

    def remove_new_node(target, old, new):
        changes.append((target, new is not None))
        if new is not None:
            router.remove_node(target)

    router.on_change = remove_new_node
    router.add_link("s", "b")
    assert changes == [("b", True), ("b", False)]


def test_explanation_gives_the_reason_for_each_change():
    router = routing.Router(TRIANGLE, "s")
    assert "never probed" in str(router.explain_route("t"))
    probe_all(router, [20, 15, 15], range(10))
    assert router.explain_route("t").last_change.reason == "first"
    probe_all(router, [90, 15, 15], range(10, 20))
    change = router.explain_route("t").last_change
    assert change.reason == "cheaper"
    assert 30 < change.gain < 61
    assert 10 < change.at < 14
    probe_all(router, [90, math.inf], range(20, 25))
    explanation = router.explain_route("t")
    assert (explanation.last_change.reason, explanation.last_change.at) == ("unavailable", 22)
    assert explanation.rival is None


def test_explanation_gives_each_links_loss_and_age_and_why_a_route_is_held():
    router = routing.Router(TRIANGLE, "s", switch_cost=1e6)
    probe_all(router, [40, 15, 15], [0])
    for second in range(1, 1001):
        probe_all(router, [40 if second % 10 != 5 else math.inf, 15], [second])
        router.observe(("a", "t"), 15.0 if second <= 990 else math.nan, second)
    explanation = router.explain_route("t")
    assert explanation.route.links[0].loss == approx(0.1, abs=0.01)
    assert [link.age for link in explanation.rival.links] == [0, 10]
    assert "a change costs 1e+06" in str(explanation)


def test_backup_avoids_the_routes_risk_groups():
    network = graphs.Network.from_edges(
        "ssasb", "tatbt", delay=[1, 1, 1, 5, 5], srlg=["duct", "duct", "", "", ""]
    )
    assert routing.Router(network, "s").backup("t").nodes == ("s", "b", "t")


def test_key_adds_a_second_uplink_and_the_first_keeps_its_name():
    router = routing.Router(TRIANGLE, "s")
    router.observe(("s", "t"), 20.0)
    for _ in range(2):
        router.add_link("s", "t", key="lte")
    router.observe(("s", "t", "lte"), 5.0)
    assert router.network.n_edges == 5
    assert router.route("t").links == (("s", "t", "lte"),)
    assert router.estimate(("s", "t")) == approx(20)


def test_name_with_the_text_of_an_integer_node_is_that_node():
    router = routing.Router(graphs.Network.from_edges([0, 1], [1, 2]), 0)
    router.add_link("2", 3)
    router.add_link("3", "0")
    assert router.network.nodes == (0, 1, 2, 3)
    assert router.route(3).nodes == (0, 3)


def test_link_can_be_added_after_the_last_parallel_one_is_removed():
    router = routing.Router(graphs.Network.from_edges("ss", "tt"), "s")
    router.remove_link(("s", "t", 0))
    router.remove_link(("s", "t"))
    router.add_link("s", "t")
    assert router.route("t").nodes == ("s", "t")


def test_late_probe_of_a_removed_link_is_ignored_after_a_reload(tmp_path):
    router = routing.Router(TRIANGLE, "s", no_transit=["a"])
    router.remove_node("a")
    router.save(tmp_path / "router")
    router = routing.load_policy(tmp_path / "router", cls=routing.Router)
    router.observe(("a", "t"), 1.0)
    router.observe_path(["s", "a", "t"], 1.0)
    assert "after 0 probes" in repr(router)
    router.add_link("s", "a")
    assert router.no_transit == ("a",)


def test_consecutive_edits_build_the_routes_once(monkeypatch):
    router = routing.Router(TRIANGLE, "s")
    builds = []
    build = router_module.SourceRoutes
    monkeypatch.setattr(router_module, "SourceRoutes", lambda *a: builds.append(1) or build(*a))
    for node in range(500):
        router.add_link(node - 1 if node else "t", node)
    assert len(router.route(499)) == 501
    for node in range(100, 500):
        router.remove_node(node)
    assert len(router.table()) == 102
    assert len(builds) == 2


BAD_VALUES = [None, [[]], {}, object(), -1.5, 10**400, "x", ("s", []), np.ones((2, 2)), b"s"]
CALLS = {
    "observe": [("s", "t"), 1.0, 0],
    "observe_path": [["s", "t"], 1.0, 0],
    "route": ["t"],
    "backup": ["t"],
    "explain_route": ["t"],
    "estimate": [("s", "t")],
    "probes": [1],
    "add_node": ["b"],
    "add_link": ["s", "b", 1.0, True, "key"],
    "remove_link": [("s", "t")],
    "remove_node": ["a"],
    "set_network": [TRIANGLE],
    "with_network": [TRIANGLE],
    "save": ["file"],
}


@pytest.mark.parametrize("method", CALLS)
def test_invalid_argument_raises_only_value_error_and_preserves_state(
    method, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for index in range(len(CALLS[method])):
        for value in BAD_VALUES:
            router = routing.Router(TRIANGLE, "s")
            arguments = [*CALLS[method][:index], value, *CALLS[method][index + 1 :]]
            try:
                getattr(router, method)(*arguments)
            except ValueError:
                assert router.network == TRIANGLE
            assert router.with_network(TRIANGLE).table().keys() == {"a", "t"}


@pytest.mark.parametrize("name", inspect.signature(routing.Router).parameters)
@pytest.mark.parametrize("value", [[[]], object(), -1.5, "x"], ids=lambda v: type(v).__name__)
def test_invalid_option_raises_value_error(name, value):
    with pytest.raises(ValueError, match=r"."):
        routing.Router(**{"network": TRIANGLE, "source": "s", name: value})


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_child_can_route_after_a_fork_while_another_thread_holds_the_lock():
    is_in_callback = threading.Event()

    def block(*_):
        is_in_callback.set()
        time.sleep(0.3)

    router = routing.Router(TRIANGLE, "s", on_change=block)
    thread = threading.Thread(target=router.add_link, args=("s", "b"))
    thread.start()
    is_in_callback.wait()
    process_id = os.fork()
    if process_id == 0:
        signal.alarm(10)
        os._exit(len(router.table()))
    thread.join()
    assert os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1]) == 3


TYPED_PROGRAM = """
import graphs, routing

def load_router(file: str) -> routing.Router:
    return routing.load_policy(file, cls=routing.Router)

def get_address(router: routing.Router, addresses: dict[str, int]) -> int:
    names: list[str] = sorted(router.table())
    tail, head = router.probes(1)[0]
    return addresses[router.route(names[0]).nodes[1]] + addresses[tail] + len(head.upper())
"""


def test_users_program_passes_strict_type_checking(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "program.py").write_text(TYPED_PROGRAM)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "program.py"]
    environment = {**os.environ, "MYPYPATH": str(ROOT)}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def test_expiry_is_announced_and_survives_an_assignment(monkeypatch):
    changes = []
    router = routing.Router(TRIANGLE, "s", max_age=60, on_change=lambda *c: changes.append(c))
    probe_all(router, [20, 15, 15], [None])
    later = time.time() + 3600
    monkeypatch.setattr(time, "time", lambda: later)
    assert router.table() == {}
    assert [new for _, _, new in changes] == [None, None]
    router.switch_cost = 1
    router.observe(("a", "t"), 15.0, later)
    assert router.table() == {}


def test_link_with_no_probe_within_max_age_is_a_last_resort():
    router = routing.Router(TRIANGLE, "s", max_age=10)
    router.add_link("s", "t", delay=1, key="unprobed")
    probe_all(router, [20, 15, 15], range(5))
    assert router.route("t").links == (("s", "t", "unprobed"),)
    probe_all(router, [20, 15, 15], range(5, 15))
    assert router.route("t").links == (("s", "t", 0),)


def test_path_that_loses_every_probe_is_left_and_taken_again_once_it_answers():
    router = routing.Router(TRIANGLE, "s")
    hop_counts = []
    for second in range(400):
        router.observe_path(["s", "a", "t"], math.inf if 100 <= second < 300 else 20, second)
        router.observe_path(["s", "t"], 300, second)
        hop_counts.append(len(router.route("t")))
    assert set(hop_counts[:100] + hop_counts[301:]) == {2}
    assert set(hop_counts[102:300]) == {1}


def test_backlog_of_answers_does_not_end_an_outage():
    router = routing.Router(TRIANGLE, "s")
    probe_all(router, [math.inf, 15, 15], range(300, 310))
    probe_all(router, [20], range(200, 210))
    assert router.estimate(("s", "t")) == math.inf


def test_late_timeouts_of_a_removed_uplink_do_not_count_against_the_other():
    router = routing.Router(graphs.Network.from_edges("s", "t"), "s")
    router.add_link("s", "t", key="lte")
    probe_all(router, [20, 50], [0])
    router.remove_link(("s", "t"))
    for second in (1, 2, 3):
        router.observe(("s", "t"), math.inf, second)
    assert router.estimate(router.route("t")) == approx(50)
    assert router.probes(1) == [("s", "t", "lte")]


def test_added_link_may_join_a_risk_group():
    router = routing.Router(TRIANGLE, "s")
    router.add_link("s", "b", delay=1, srlg="duct")
    router.add_link("b", "t", delay=1)
    router.add_link("s", "c", delay=2, srlg="duct")
    router.add_link("c", "t", delay=2)
    assert router.backup("t").nodes == ("s", "t")


def test_query_between_edits_changes_no_default_delay():
    networks = []
    for is_queried in (False, True):
        router = routing.Router(TRIANGLE, "s")
        for node in (1, 2, 3, 1.0):
            router.add_link("s", node, delay=100)
        if is_queried:
            router.table()
        router.add_link("a", "z")
        networks.append(router.network)
    assert networks[0] == networks[1]


def test_async_callback_is_refused():
    async def record(*_):
        pass

    with pytest.raises(ValueError, match="async"):
        routing.Router(TRIANGLE, "s", on_change=record)
