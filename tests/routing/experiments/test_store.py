"""A stored run is reused only where it is certain to be the same."""

import json
import os
import shutil
import sys

import pytest

import graphs
import routing
from routing.experiments import cache
from tests.helpers import ROOT, command

NETWORK = graphs.Network.from_edges("aa", "bb", delay=[1, 2])
POLICY_SOURCE = """
import numpy as np, pandas as pd, routing
class Mine(routing.WeightPolicy):
    def weights(self):
        return np.array([pd.read_csv("table.csv").cost[0], 2])
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield tmp_path
    sys.modules.pop("mine", None)


def replace_in_file(file, old, new):
    file.write_text(file.read_text("utf-8").replace(old, new), "utf-8")


def run_policy(policy):
    experiment = routing.Experiment(NETWORK, losses=[[1, 2]] * 3, policies=policy, seeds=1)
    return experiment.run(out="runs").rows[0]


def test_runs_of_a_users_class_are_never_reused(folder):
    (folder / "mine.py").write_text(POLICY_SOURCE)
    for cost, expected_loss in ((1, 1), (5, 2)):
        (folder / "table.csv").write_text(f"cost\n{cost}")
        with pytest.warns(
            UserWarning, match="neither kept in runs nor reused, as Mine is your own"
        ):
            assert run_policy("mine.Mine")["mean_loss"] == expected_loss
    assert not (folder / "runs").exists()


def test_option_changes_the_fingerprint(folder):
    for policy in ("ewma:alpha=0.1", "ewma:alpha=0.2", "ewma:alpha=0.2"):
        run_policy(policy)
    assert len(list((folder / "runs").iterdir())) == 2


def test_another_process_reuses_runs_whatever_its_locale(folder):
    ascii_environment = {
        "LC_ALL": "C",
        "PYTHONUTF8": "0",
        "PYTHONCOERCECLOCALE": "0",
        "PYTHONPATH": str(ROOT),
    }
    call = ["compare", "parallel:2", "--policies", "ftpl", "--out", "runs", "--json"]
    first, second = (
        json.loads(command(*call, env=os.environ | ascii_environment).stdout) for _ in range(2)
    )
    assert first == second


def test_changed_package_source_invalidates_stored_runs(folder, monkeypatch):
    for package in cache.PACKAGES:
        shutil.copytree(ROOT / package, folder / package, ignore=lambda *_: ["__pycache__"])
    monkeypatch.setattr(cache, "__file__", str(folder / "routing/experiments/cache.py"))
    first = run_policy("static")
    assert run_policy("static") == first
    replace_in_file(folder / "graphs/path.py", "import", "import ")
    assert run_policy("static") != first
    monkeypatch.setattr("graphs.io.files.IMPORTED_AT", 0)
    with pytest.warns(UserWarning, match="has changed since it was imported"):
        run_policy("static")
