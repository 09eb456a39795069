"""What users stored with a release opens, whole, and goes on as it would have."""

import json
from pathlib import Path

import numpy as np
import pytest

import graphs
import routing
from routing.serialization import VERSION
from tests.frozen.freeze import BEFORE, SERVICES, whole_network
from tests.helpers import policy_classes, step

CURRENT_FORMAT = Path(__file__).parent / f"format{VERSION}"
CURRENT_FILES = sorted([*CURRENT_FORMAT.glob("*.policy"), *CURRENT_FORMAT.glob("*.service")])


def parametrize_frozen_files(pattern):
    files = sorted(Path(__file__).parent.glob(f"format*/{pattern}"))
    return pytest.mark.parametrize("file", files, ids=lambda f: f"{f.parent.name}/{f.name}")


@parametrize_frozen_files("*.policy")
def test_saved_policy_continues_exactly(file):
    policy = routing.load_policy(file)
    assert policy.rounds == BEFORE
    paths = step(policy, np.load(file.with_name(file.name.partition("-")[0] + ".npy")))
    expected = json.loads(file.with_name("paths.json").read_text())[file.name]
    if file.parent != CURRENT_FORMAT and isinstance(policy, routing.Tracker):
        pytest.skip("its algorithm has changed: another test covers what it had learnt")
    assert [path and path.edges.tolist() for path in paths] == expected


@parametrize_frozen_files("*.service")
def test_saved_router_or_balancer_continues_exactly(file):
    if file.parent != CURRENT_FORMAT:
        pytest.skip("its update rule has changed: the next tests cover what it had learnt")
    losses = np.load(file.with_name("services.npy"))
    actual = SERVICES[file.stem](routing.load_policy(file), losses, BEFORE)
    assert actual == json.loads(file.with_suffix(".json").read_text())


@parametrize_frozen_files("router.service")
def test_saved_router_restores_its_learnt_state(file):
    router = routing.load_policy(file)
    migrated = router._export_state()
    with np.load(file) as saved:
        keys = set(saved.files) - {"header", "network", "forecast.now", "forecast.probed_at"}
        for key in keys:
            np.testing.assert_array_equal(migrated[key], saved[key], err_msg=key)
        is_down = saved["forecast.failures.reported"]
    assert [router.estimate(edge) == np.inf for edge in range(len(is_down))] == is_down.tolist()
    assert router.switch_cost == 0.2
    assert any(SERVICES["router"](router, np.load(file.with_name("services.npy")), BEFORE))


@parametrize_frozen_files("*balancer.service")
def test_saved_balancer_restores_its_split_ratios(file):
    balancer = routing.load_policy(file)
    with np.load(file) as saved:
        cuts = saved["sizes"].cumsum()[:-1]
        saved_arcs = zip(np.split(saved["edge"], cuts), np.split(saved["share"], cuts), strict=True)
    for destination, (edges, shares) in zip(balancer.destinations, saved_arcs, strict=True):
        ratios = {
            link: r for hops in balancer.table(destination).values() for link, r in hops.items()
        }
        links = map(balancer.network.link, edges[shares > 0])
        assert ratios == dict(zip(links, shares[shares > 0], strict=True))
    assert balancer.rounds == BEFORE
    balancer.update(np.ones(balancer.network.n_edges))
    assert sum(balancer.split_ratios(0, 5).values()) == pytest.approx(1)


def read_saved_keys(file):
    with np.load(file) as saved:
        return set(saved.files)


@pytest.mark.parametrize("file", CURRENT_FILES, ids=lambda file: file.name)
def test_save_writes_exactly_the_frozen_keys(file, tmp_path):
    routing.load_policy(file).save(tmp_path / "saved")
    assert read_saved_keys(tmp_path / "saved") == read_saved_keys(file)


def test_every_saveable_class_has_a_file_in_the_current_format():
    frozen_classes = {type(routing.load_policy(file)) for file in CURRENT_FILES}
    assert frozen_classes == {*policy_classes(), routing.Router, routing.Balancer}


@parametrize_frozen_files("*Tracker.policy")
def test_saved_tracker_restores_its_learnt_state(file):
    with np.load(file) as saved:
        first = "samples.loose" in saved
        last = saved["samples.loose" if first else "forecast.levels.last"]
        totals = saved[f"safety_net.{'ledger' if first else 'estimate'}.totals"]
    policy = routing.load_policy(file)
    assert policy.learner.forecast.levels.last.tolist() == last.tolist()
    assert policy.learner.safety_net.estimate.totals.tolist() == totals.tolist()
    assert (policy.rounds, sum(policy.trust.values())) == (BEFORE, pytest.approx(1))


@parametrize_frozen_files("network.*")
def test_saved_network_loads_with_all_attributes(file):
    loaded, saved = graphs.load(file), whole_network()
    assert loaded == saved
    assert (loaded.name, loaded.units, loaded.notes) == (saved.name, saved.units, saved.notes)


@parametrize_frozen_files("*.toml")
def test_frozen_scenario_loads_and_runs(file):
    comparison = routing.load_scenario(file, seeds=1).run()
    assert comparison.differences
    assert all(row["mean_cost"] > 0 for row in comparison.rows)
