"""What a long-running program relies on."""

import copy
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest

import graphs
import routing
from routing.adversaries import Bursts, Drift, Noise, Traffic, Trap
from tests.helpers import (
    DATA,
    ROOT,
    needs_data,
    paths_of,
    policy_classes,
    random_multigraph,
    rough_losses,
    step,
)

GEANT, ENDS = graphs.load("sndlib/geant"), ("ie1.ie", "gr1.gr")
VARIANTS = [(cls, {}) for cls in policy_classes()] + [
    (routing.FTPL, {"horizon": 200, "loss_bound": 2}),
    (routing.PolytopeFTPL, {"solver": "highs"}),
    (routing.Tracker, {"switch_cost": 0.4}),
    (routing.Hedge, {"k_shortest": 3}),
    (routing.SemiBanditFTPL, {"horizon": 200, "loss_bound": 2}),
]
CONTINUE = """
import pathlib, sys, numpy, routing
from tests.helpers import step
folder = pathlib.Path(sys.argv[1])
for file in sorted(folder.glob("*.policy")):
    paths = step(routing.load_policy(file), numpy.load(folder / "later.npy"))
    print([path and path.edges.tolist() for path in paths])
"""


def test_every_policy_continues_exactly_in_another_process(tmp_path):
    network = random_multigraph(2)
    losses = rough_losses(0, 200, network.n_edges) + Trap(network, 0, 5).losses(200)
    np.save(tmp_path / "later.npy", losses[100:])
    expected = []
    for number, (cls, options) in enumerate(VARIANTS):
        policy = cls(network, 0, 5, **options)
        step(policy, losses[:100])
        policy.save(tmp_path / f"{number:02}.policy")
        expected.append(str([p and p.edges.tolist() for p in step(policy, losses[100:])]))
    other = subprocess.run(
        [sys.executable, "-c", CONTINUE, tmp_path], cwd=ROOT, capture_output=True, text=True
    )
    assert other.stdout.splitlines() == expected, other.stderr


@pytest.mark.parametrize(("cls", "options"), VARIANTS)
def test_copies_continue_exactly_even_in_mid_round(cls, options):
    network = random_multigraph(5)
    losses = rough_losses(1, 60, network.n_edges)
    policy = cls(network, 0, 5, **options)
    step(policy, losses[:30])
    size = len(pickle.dumps(policy))
    clones = [policy.with_network(network)]
    for waiting in (policy, *clones):
        waiting.choose(down=[0])
    clones += [copy.copy(policy), copy.deepcopy(policy), pickle.loads(pickle.dumps(policy))]
    runs = []
    for clone in (policy, *clones):
        clone.update(losses[30])
        runs.append(step(clone, losses[31:]))
    assert all(run == runs[0] for run in runs)
    assert len(pickle.dumps(policy)) < size + 200


@pytest.mark.parametrize(("cls", "options"), VARIANTS)
def test_every_policy_migrates_to_a_changed_network(cls, options):
    policy = cls(random_multigraph(1, dag=True), 0, 5, seed=0, **options)
    step(policy, rough_losses(0, 20, policy.network.n_edges))
    changed = random_multigraph(2, nodes=7)
    moved = policy.with_network(changed)
    assert moved.rounds == 20
    paths = step(moved, rough_losses(0, 20, changed.n_edges, gaps=False))
    assert all(moved.problem.is_path(path.edges) for path in paths)


def test_format_version_1_file_loads():
    policy = routing.load_policy(ROOT / "tests/frozen/tracker-v1.policy")
    assert (policy.rounds, policy.switch_cost, policy.choose().nodes) == (30, 0.1, ("s", "a", "t"))


def test_invalid_policy_files_are_refused(tmp_path):
    file = tmp_path / "policy"
    routing.Tracker(GEANT, *ENDS).save(file)
    content = file.read_bytes()
    with pytest.raises(ValueError, match="another network"):
        routing.load_policy(file, graphs.load("sndlib/polska"))
    assert routing.load_policy(file, GEANT).network is GEANT
    with zipfile.ZipFile(file) as archive:
        middle = archive.getinfo("network.npy").header_offset + 300
    for damaged in (
        b"",
        b"hello",
        content[:-200],
        content[:middle] + b"\xff" + content[middle + 1 :],
        pickle.dumps([1]),
    ):
        file.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"damaged|empty"):
            routing.load_policy(file)
    assert [path.name for path in tmp_path.iterdir()] == ["policy"]


def test_updates_by_name_leave_the_rest_unmeasured():
    network = graphs.Network.from_edges("ssa", "tat")
    named, listed = routing.FTPL(network, "s", "t"), routing.FTPL(network, "s", "t")
    named.update({("s", "t"): 5, ("a", "t"): np.inf})
    listed.update([5, np.nan, np.inf])
    assert named.weights.tolist() == listed.weights.tolist()
    named.update({("s", "t"): 99})
    assert named.choose().nodes == ("s", "t")  # silence does not bring a dead link back
    with pytest.raises(ValueError, match="round 2: link s -> a has loss -1"):
        named.update({("s", "a"): -1})
    with pytest.raises(ValueError, match=r"round 0: link a -> t has loss 3.*loss_bound is 1"):
        routing.FTPL(network, "s", "t", horizon=10).update([0, 0, 3])


@pytest.mark.parametrize("gap", [np.nan, np.inf])
@pytest.mark.parametrize(
    "cls", [routing.Tracker, routing.FTPL, routing.DiscountedLeader, routing.Hedge]
)
def test_slow_link_estimate_survives_a_long_gap(cls, gap):
    losses = np.random.default_rng(0).uniform([0.9, 1.9], [1.1, 2.1], (1300, 2))
    losses[100:1100, 1] = gap
    result = routing.simulate(cls(graphs.load("parallel:2"), 0, 1, seed=0), losses)
    assert {path.edges[0] for path in paths_of(result)[100:]} == {0}


@pytest.mark.parametrize("when", [0, 5, 300, 5000])
@pytest.mark.parametrize("spread", [0, 0.05])
def test_tracker_recovers_from_an_extreme_outlier(when, spread):
    best, lost = graphs.shortest_path(GEANT, *ENDS), 0
    for seed in range(10):
        losses = Noise(GEANT, spread=spread, seed=seed).losses(when + 150)
        corrupted = losses.copy()
        corrupted[when, best.edges[seed % len(best)]] = 1e12
        # With noise a near tie takes some rounds, so compare with the run without that sample.
        baseline, with_events = (
            paths_of(routing.simulate(routing.Tracker(GEANT, *ENDS, seed=seed), run))[when + 50 :]
            for run in (losses, corrupted)
        )
        lost += baseline.count(best) - with_events.count(best)
    assert lost <= (50 if spread else 0)


def test_tracker_finds_an_added_link_without_relearning():
    old = graphs.Network.from_edges("ssabc", "abcct", delay=[1, 9, 1, 1, 1])
    true_delays = {("s", "a"): 9, ("s", "b"): 1, ("a", "c"): 1, ("b", "c"): 1, ("c", "t"): 5}
    policy = routing.Tracker(old, "s", "t", seed=0)
    for _ in range(2000):
        policy.update(true_delays)
    policy = policy.with_network(
        graphs.Network.from_edges("bcbass", "ttccba", delay=[99, 1, 1, 1, 9, 1])
    )
    assert "".join(policy.choose().nodes) == "sbct"
    for _ in range(3):
        policy.update({**true_delays, ("b", "t"): 2})
    assert "".join(policy.choose().nodes) == "sbt"


def compare_with_discounts(network, pairs, losses, rounds=None, switch_cost=0.0):
    """Summed costs of Tracker, of plain Tracker, of each discount, and of the best path."""
    totals = 0
    for seed, ends in enumerate(pairs):
        policies = [
            routing.Tracker(network, *ends, seed=seed, switch_cost=cost)
            for cost in (switch_cost, 0)
        ]
        policies += [
            routing.DiscountedLeader(network, *ends, discount=g)
            for g in (0, 0.5, 0.8, 0.95, 0.99, 1)
        ]
        results = routing.simulate_together(policies, losses, rounds)
        totals += np.array(
            [*(r.total_loss + switch_cost * r.switches for r in results), results[0].best_loss]
        )
    return totals


@pytest.mark.parametrize("model", [Noise, Drift, Bursts, Traffic])
def test_tracker_matches_the_best_discount(model):
    pairs = [(GEANT.nodes[i], GEANT.nodes[-1 - i]) for i in range(10)]
    tracker, _, *discounts, _ = compare_with_discounts(GEANT, pairs, model(GEANT), 2000)
    assert tracker < 1.03 * min(discounts)


@needs_data
def test_tracker_beats_the_best_fixed_path_on_seattle():
    trace, random = graphs.load_trace(DATA / "seattle/rtt.npz"), np.random.default_rng(0)
    pairs = [random.choice(99, 2, replace=False) for _ in range(25)]
    tracker, _, *discounts, best_fixed = compare_with_discounts(trace.network, pairs, trace)
    assert tracker < min(0.75 * best_fixed, 1.03 * min(discounts))
    holding, plain, *_, ftl, _ = compare_with_discounts(
        trace.network, pairs, trace, switch_cost=0.3
    )
    assert holding < min(plain, ftl)


def test_prohibitive_switch_cost_switches_only_on_failure():
    losses = Bursts(GEANT).losses(1000)
    assert routing.simulate(routing.Tracker(GEANT, *ENDS, switch_cost=1e9), losses).switches == 0
    losses[500:, graphs.shortest_path(GEANT, *ENDS).edges[-1]] = np.inf
    assert routing.simulate(routing.Tracker(GEANT, *ENDS, switch_cost=1e9), losses).switches == 1


@pytest.mark.parametrize("cls", [routing.Thompson, routing.SemiBanditFTPL])
def test_partial_feedback_learns_from_its_own_route_alone(cls):
    curve = np.mean(
        [
            routing.simulate(cls(GEANT, *ENDS, seed=s), Noise(GEANT, seed=s), 20_000).regret_curve
            for s in range(4)
        ],
        axis=0,
    )
    assert curve[-1] / 20_000 < 0.7 * curve[1999] / 2000 < 0.7**2 * curve[199] / 200
    losses, policy = Noise(GEANT).losses(300), cls(GEANT, *ENDS, seed=0)
    for path, row in zip(step(cls(GEANT, *ENDS, seed=0), losses), losses, strict=True):
        assert policy.choose() == path
        policy.update(dict(zip(path.links, row[path.edges], strict=True)))
    with pytest.raises(ValueError, match="call choose before update"):
        policy.update(losses[0])


def test_measuring_only_the_current_route_is_reported():
    policy = routing.FTPL(GEANT, *ENDS)
    with pytest.warns(UserWarning, match="use Tracker"):
        for _ in range(25):
            policy.update(dict.fromkeys(policy.choose().links, 1.0))


def test_lasting_small_gain_overcomes_a_switch_cost():
    losses = np.array([[14, 12.0]] * 50 + [[10, 12]] * 2000)
    for seed in range(6):
        policy = routing.Tracker(graphs.load("parallel:2"), 0, 1, switch_cost=30, seed=seed)
        assert routing.simulate(policy, losses).regret < 200


def test_tracker_follows_a_link_that_is_seldom_probed():
    losses = np.tile([20, np.nan], (2000, 1))
    losses[:1000:10, 1], losses[1000::10, 1] = 50, 10
    result = routing.simulate(routing.Tracker(graphs.load("parallel:2"), 0, 1, seed=0), losses)
    assert [path.edges[0] for path in paths_of(result)[1020:]].count(0) < 10


@pytest.mark.parametrize("cls", [routing.Thompson, routing.SemiBanditFTPL])
def test_partial_feedback_recovers_from_an_extreme_outlier(cls):
    losses = np.tile([10.0, 20, 30], (5000, 1))
    losses[500] = 1e12
    result = routing.simulate(cls(graphs.load("parallel:3"), 0, 1, seed=0), losses)
    assert result.loss[-1000:].mean() < 11


def test_update_aligns_labelled_and_masked_losses():
    network, losses = graphs.Network.from_edges("ssa", "tat"), {("a", "t"): 1, ("s", "t"): 9}
    for update_argument in (losses, pd.Series(losses), np.ma.array([9, 0, 1], mask=[0, 1, 0])):
        policy = routing.FTPL(network, "s", "t")
        policy.update(update_argument)
        assert policy.weights.tolist() == [9, 5, 1]


def test_tracker_avoids_a_spiky_link_with_missing_probes():
    random = np.random.default_rng(0)
    true_delays = np.column_stack([10 + 200 * (random.random(5000) < 0.05), np.full(5000, 15)])
    probes = np.where(random.random(true_delays.shape) < 0.5, np.nan, true_delays)
    result = routing.simulate(routing.Tracker(graphs.load("parallel:2"), 0, 1, seed=0), probes)
    links = [result.path(t).edges[0] for t in range(5000)]
    assert true_delays[np.arange(5000), links].mean() < 16.5  # the spiky link's mean is 20


def test_tracker_shifts_to_its_fallback_expert_against_an_adaptive_adversary():
    five_link_network = graphs.load("parallel:5")
    baseline, under_adversary = (routing.Tracker(five_link_network, 0, 1, seed=0) for _ in range(2))
    routing.simulate(baseline, Drift(five_link_network), 3000)
    routing.simulate(under_adversary, routing.adversaries.Reactive(five_link_network), 3000)
    assert sum(baseline.trust.values()) == pytest.approx(1)
    assert baseline.trust["ftpl"] < 0.05 < under_adversary.trust["ftpl"]
