"""What a user waits for: reading files, and whole commands."""

import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import graphs
from routing import Experiment

EXAMPLES = Path(__file__).parents[1] / "examples"
COMMANDS = [
    "--help",
    "compare sndlib/geant --policies ftpl",
    "compare sndlib/geant",
    "compare backbone/world",
    "compare sndlib/geant --all-pairs --policies static,ftpl,tracker --rounds 2016 --seeds 1",
    "compare sndlib/geant --policies ftpl --rounds 10000000 --seeds 1",
    "compare gabriel/100/0 --all-pairs --policies static,ftpl,tracker --seeds 1",
    "load sndlib/geant",
    "load gabriel/200/0",
    "run geant-failure.toml --report report.html",
    "failures caida/2024-08/7018",
    "failures backbone/world",
    "scaling",
]
SWEEPS = {
    "462 pairs, 2,016 rounds": {"pairs": "all", "rounds": 2016, "seeds": 1},
    "200 seeds, 2,016 rounds": {"rounds": 2016, "seeds": 200},
    "16 seeds, 100,000 rounds": {"rounds": 100_000, "seeds": 16},
    "200 seeds, 2,016 rounds, `ftpl` alone": {"rounds": 2016, "seeds": 200, "policies": "ftpl"},
}


def get_exit_code(arguments, directory, **environment):
    shutil.copy(EXAMPLES / "geant-failure.toml", directory)
    call = [sys.executable, "-m", "routing", *arguments.split()]
    finished = subprocess.run(
        call, cwd=directory, capture_output=True, env=os.environ | environment
    )
    return finished.returncode


@pytest.fixture
def waited(timed):
    """What takes long is run once. The commands before it have compiled its code."""
    return lambda row, action, repeats=2: timed(
        "waits", row, "seconds", action, repeats=repeats, warm=repeats > 1
    )


@pytest.mark.parametrize("arguments", COMMANDS)
def test_command_wall_time(waited, tmp_path, arguments):
    repeats = 1 if arguments in COMMANDS[-2:] or "gabriel" in arguments else 2
    assert (
        waited(f"`routing {arguments}`", lambda: get_exit_code(arguments, tmp_path), repeats) == 0
    )


def test_first_run_time_with_empty_cache(waited, tmp_path):
    def cold():
        empty_cache = tempfile.mkdtemp(dir=tmp_path)
        return get_exit_code("compare sndlib/geant", tmp_path, NUMBA_CACHE_DIR=empty_cache)

    assert waited("The first `routing compare sndlib/geant`, compiling included", cold, 1) == 0


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("sweep", SWEEPS)
def test_sweep_time_by_thread_count(timed, workers, sweep):
    options = {"losses": "traffic", "policies": "static,ftpl,tracker"} | SWEEPS[sweep]
    experiment = Experiment("sndlib/geant", **options)
    cell = "threads", sweep, "1 thread" if workers == 1 else "2 threads"
    run = partial(experiment.run, workers=workers)
    assert timed(*cell, run, repeats=2, rival=workers == 1, warm=False).rows


@pytest.mark.parametrize("edges", [100_000, 1_000_000])
@pytest.mark.parametrize("kind", ["arrays", "CSV", "DIMACS"])
def test_network_load_time(waited, tmp_path, kind, edges):
    random = np.random.default_rng(0)
    tails, heads = random.integers(1, edges // 4, (2, edges))
    delays = random.integers(1, 1000, edges)
    rows = pd.DataFrame({"source": tails, "target": heads, "delay": delays})
    rows.to_csv(tmp_path / "links.csv", index=False)
    arcs = rows.set_axis(["a"] * edges).to_csv(sep=" ", header=False)
    (tmp_path / "links.gr").write_text(f"p sp {edges // 4} {edges}\n{arcs}")
    load = {
        "arrays": lambda: graphs.Network.from_edges(tails, heads, delay=delays),
        "CSV": lambda: graphs.load(tmp_path / "links.csv", directed=True),
        "DIMACS": lambda: graphs.load(tmp_path / "links.gr"),
    }[kind]
    assert waited(f"A network of {edges:,} edges from {kind}", load).n_edges == edges


@pytest.mark.parametrize("rounds", [1000, 10_000])
def test_trace_load_time(waited, tmp_path, rounds):
    links = np.tile(np.arange(500), rounds)
    file = tmp_path / "probes.csv"
    times = pd.date_range("2024-01-01", periods=rounds, freq="5min").strftime("%Y-%m-%d %H:%M:%S")
    rtt = np.random.default_rng(0).uniform(1, 99, len(links)).round(3)
    ends = {"source": links // 25, "target": links % 25 + 20}
    pd.DataFrame({"time": times.repeat(500), **ends, "rtt": rtt}).to_csv(file, index=False)
    trace = waited(f"A trace of {len(links):,} rows from CSV", lambda: graphs.load_trace(file))
    assert len(trace.values) == rounds
