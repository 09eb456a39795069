import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from pandas.testing import assert_frame_equal
from scipy import stats

import graphs
import routing
from routing.experiments.scaling import scale_rounds, scale_size

SWEEP = {
    "pairs": [("ie1.ie", "gr1.gr"), ("pt1.pt", "se1.se")],
    "losses": {"kind": "traffic", "load": [0.7, 0.9]},
    "policies": ["ftpl:tuning=theory", {"name": "tracker", "switch_cost": [0, 1]}],
    "events": [{"kind": "fail", "link": ["de1.de", "gr1.gr"], "start": 50}],
    "rounds": 20_000,
    "seeds": 6,
}


def get_result_frame(comparison):
    return comparison.to_frame().drop(columns="us_per_round")


@pytest.fixture(scope="module")
def expected():
    return get_result_frame(routing.Experiment("sndlib/geant", **SWEEP).run(workers=1))


def test_results_are_independent_of_thread_count(expected):
    assert len(expected) == 2 * 2 * 3 * 6 * 2
    assert_frame_equal(
        get_result_frame(routing.Experiment("sndlib/geant", **SWEEP).run(workers=2)),
        expected,
        check_exact=True,
    )


def test_cluster_results_are_identical_when_a_worker_dies(expected):
    distributed = pytest.importorskip("distributed")
    cluster_options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    }
    with distributed.LocalCluster(n_workers=0, **cluster_options) as cluster:
        start = [
            sys.executable,
            "-m",
            "dask",
            "worker",
            cluster.scheduler_address,
            "--host",
            "127.0.0.1",
            "--nthreads",
            "1",
        ]
        start += ["--no-nanny", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        workers = [subprocess.Popen(start, stderr=subprocess.DEVNULL) for _ in range(2)]
        try:
            cluster.wait_for_workers(2, timeout=60)
            kill_half_way = lambda share: share > 0.4 and workers[0].kill()  # noqa: E731
            comparison = routing.Experiment("sndlib/geant", **SWEEP).run(
                scheduler=cluster.scheduler_address, progress=kill_half_way
            )
            assert workers[0].wait(5) != 0
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
    assert_frame_equal(get_result_frame(comparison), expected, check_exact=True)


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_interrupted_sweep_keeps_completed_runs(tmp_path, stop):
    options = {"policies": "tracker", "rounds": 60_000, "seeds": 24}
    call = [sys.executable, "-m", "routing", "compare", "sndlib/geant", "--out", tmp_path]
    with subprocess.Popen(
        [*call, *(f"--{key}={value}" for key, value in options.items())],
        stderr=subprocess.PIPE,
        text=True,
    ) as sweep:
        while len(list(tmp_path.glob("*/*.json"))) < 4 and sweep.poll() is None:
            time.sleep(0.01)
        sweep.send_signal(stop)
        assert "Traceback" not in sweep.communicate(timeout=20)[1]
    stored_runs = {file: file.read_bytes() for file in tmp_path.glob("*/*.json")}
    assert 4 <= len(stored_runs) < 24
    experiment = routing.Experiment("sndlib/geant", **options)
    assert_frame_equal(
        get_result_frame(experiment.run(out=tmp_path)),
        get_result_frame(experiment.run()),
        check_exact=True,
    )
    assert all(file.read_bytes() == content for file, content in stored_runs.items())
    assert len(list(tmp_path.iterdir())) == 1


def test_changed_experiment_reuses_no_stored_run(tmp_path):
    network, losses = graphs.load("parallel:2"), np.ones((20, 2))
    changes = [
        {},
        {"losses": 2 * losses},
        {"losses": "noise"},
        {"losses": "noise:spread=0.1"},
        {"rounds": 10},
        {"tuning": "theory"},
        {"events": [{"kind": "fail", "link": [0, 1, 0]}]},
        {"network": network.replace(edge_data={"delay": np.array([1, 2])})},
    ]
    for change in changes * 2:
        routing.Experiment(
            **{"network": network, "losses": losses, "policies": "ftpl", **change}
        ).run(out=tmp_path)
    assert len(list(tmp_path.iterdir())) == len(changes)


@pytest.mark.parametrize("losses", ["drift", "traffic"])
def test_pairs_that_share_losses_and_a_forecast_match_separate_runs(losses):
    pairs = [("ie1.ie", "gr1.gr"), ("pt1.pt", "se1.se"), ("uk1.uk", "hu1.hu")]
    options = {"losses": losses, "policies": ["ftl", "tracker"], "rounds": 300, "seeds": 2}
    joint_results = get_result_frame(
        routing.Experiment("sndlib/geant", pairs=pairs, **options).run()
    )
    for source, target in pairs:
        separate_results = get_result_frame(
            routing.Experiment("sndlib/geant", source, target, **options).run()
        )
        rows = joint_results[joint_results["source"] == source]
        assert rows["mean_loss"].tolist() == separate_results["mean_loss"].tolist()


def test_rows_are_means_with_student_intervals():
    comparison = routing.Experiment(
        "grid:3x3", policies="ftpl:tuning=theory:resample=true", rounds=50, seeds=5
    ).run()
    network, regrets = graphs.load("grid:3x3"), []
    for seed in range(5):
        losses = routing.adversaries.Drift(network, seed=seed).losses(50)
        tuning = {"horizon": 50, "loss_bound": losses.max(), "resample": True}
        policy = routing.FTPL(network, *comparison.experiment.pairs[0], **tuning, seed=seed)
        regrets.append(routing.simulate(policy, losses).regret)
    row = comparison.rows[0]
    assert (row["regret"] - row["regret_ci"], row["regret"] + row["regret_ci"]) == pytest.approx(
        stats.ttest_1samp(regrets, 0).confidence_interval()
    )


def test_hedge_is_skipped_and_the_rest_run():
    rows = (
        routing.Experiment(
            "grid:9x9", losses="reactive", policies="hedge,ftpl", tuning="theory", rounds=20
        )
        .run()
        .rows
    )
    assert "WeightPushing" in rows[0]["skipped"]
    assert rows[1]["resample"]
    assert rows[1]["label"] == "ftpl (theory, fresh noise)"


def test_scaling_reports_sizes_budgets_and_the_square_root():
    study = scale_size(
        "grid-dag:3x3", "grid-dag:14x14", policies="ftpl,hedge,lp", rounds=500, budget=0.05
    )
    assert [(row["M"], row["K"]) for row in study.rows[::3]] == [(12, 6), (364, 10_400_600)]
    assert "skipped" in study.rows[4]
    assert study.rows[5]["regret"] is None
    assert study.rows[5]["us_per_round"] > 0
    assert [fit["slope"] for fit in scale_rounds(rounds=10_000, seeds=60).slopes] == pytest.approx(
        [0.5, 0.5], abs=0.07
    )


def test_policy_may_run_a_nested_simulation():
    class Backtester(routing.WeightPolicy):
        def weights(self):
            if self.rounds % 20 == 5:
                inner = routing.Tracker(self.network, self.source, self.target)
                routing.simulate(inner, routing.adversaries.Drift(self.network), 1000)
            return "delay"

    rows = routing.Experiment("grid:4x4", policies=[Backtester, "static"], rounds=50).run().rows
    assert rows[0]["mean_loss"] == rows[1]["mean_loss"]


def test_batched_pairs_match_pairs_that_run_alone():
    options = {"losses": "drift", "policies": "ftpl,tracker", "rounds": 60, "seeds": 2}
    experiment = routing.Experiment("grid:3x3", pairs="all", **options)
    batched = experiment.run(workers=2).to_frame().set_index(["source", "target"]).sort_index()
    for source, target in experiment.pairs[::17]:
        alone = routing.Experiment("grid:3x3", source, target, **options).run().to_frame()
        regrets = batched.loc[(str(source), str(target)), "regret"]
        assert sorted(regrets) == sorted(alone["regret"])
