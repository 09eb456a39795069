"""What can go wrong with a Dask cluster, on one that the test starts on this machine."""

import json
import os
import subprocess
import sys
import time

import pytest

import routing
from tests.helpers import ROOT, command

distributed = pytest.importorskip("distributed")
ENVIRONMENT = {**os.environ, "PYTHONPATH": str(ROOT)}


def start_local_cluster(workers):
    return distributed.LocalCluster(
        n_workers=workers,
        processes=False,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )


def list_error_lines(stderr):
    return [line for line in stderr.splitlines() if not line.startswith("Compiling")]


def test_policy_in_the_working_directory_is_sent_to_workers(tmp_path):
    (tmp_path / "metric.py").write_text("NAME = 'hops'")
    (tmp_path / "local.py").write_text(
        "import metric, routing\n"
        "class Hops(routing.WeightPolicy):\n"
        "    def weights(self): return metric.NAME\n"
        "class Late(routing.WeightPolicy):\n"
        "    def weights(self): import metric; return metric.NAME\n"
    )
    with start_local_cluster(1) as cluster:
        call = ["compare", "grid:3x3", "--rounds", 5, "--scheduler", cluster.scheduler_address]
        sent, late = (
            command(*call, "--json", "--policies", name, cwd=tmp_path, env=ENVIRONMENT)
            for name in ("local.Hops", "local.Late")
        )
    assert json.loads(sent.stdout)["policies"][0]["switches"] == 0
    (line,) = list_error_lines(late.stderr)
    assert "lacks a module" in line
    assert "metric" in line


def test_whole_network_results_are_identical_on_a_cluster():
    events = [{"kind": "random", "mttf": 30, "mttr": 3}]
    study = routing.Experiment(
        "grid:3x3", pairs="demands", share=[0.5, 1], events=events, rounds=20, seeds=2
    )
    with start_local_cluster(1) as cluster:
        cluster_result = study.run(scheduler=cluster.scheduler_address)
    local_result = study.run()
    assert (cluster_result.links, cluster_result.differences) == (
        local_result.links,
        local_result.differences,
    )


def test_cluster_without_workers_is_reported_then_raises(monkeypatch):
    monkeypatch.setattr("routing.experiments.executor.WORKER_SECONDS", 0)
    with (
        start_local_cluster(0) as cluster,
        pytest.warns(UserWarning, match="no workers; waiting"),
        pytest.raises(ValueError, match="has no workers"),
    ):
        routing.Experiment("grid:3x3", policies="static").run(scheduler=cluster.scheduler_address)


def test_worker_with_different_sources_is_refused(monkeypatch):
    digests = iter(["the client's"])
    monkeypatch.setattr(
        "routing.experiments.executor.compute_package_digest", lambda: next(digests, "other")
    )
    with start_local_cluster(1) as cluster, pytest.raises(ValueError, match="another version"):
        routing.Experiment("grid:3x3", policies="static").run(scheduler=cluster.scheduler_address)


def test_lost_scheduler_gives_a_one_line_error():
    with start_local_cluster(0) as cluster:
        call = [sys.executable, "-m", "routing", "compare", "grid:3x3", "--policies", "static"]
        client = subprocess.Popen(
            [*call, "--scheduler", cluster.scheduler_address],
            stderr=subprocess.PIPE,
            text=True,
            env=ENVIRONMENT,
        )
        while len(cluster.scheduler.tasks) < 5 and client.poll() is None:
            time.sleep(0.02)
    lines = [
        line for line in list_error_lines(client.communicate(timeout=60)[1]) if "wait" not in line
    ]
    assert client.returncode == 2 and len(lines) == 1 and "was lost" in lines[0], lines
