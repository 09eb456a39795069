"""No output costs an input, a result or the terminal."""

import os
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import graphs
import routing
from graphs.io import files
from tests.helpers import ROOT, command

TRACE = "time,a->b,a->c,c->b\n0,5,1,1\n1,1,2,2\n2,5,1,1\n"
POLICY = """
import routing
class Hops(routing.WeightPolicy):
    def __init__(self, network, source, target, table=None):
        super().__init__(network, source, target)
    def weights(self):
        return "hops"
"""
QUICK = ["--policies", "static", "--seeds", "1", "--rounds", "2"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "hops", raising=False)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    (tmp_path / "matrices").mkdir()
    for name, text in {
        "net.csv": "source,target,delay\na,b,1\na,c,1\nc,b,1\n",
        "a.csv": TRACE,
        "study.toml": 'network = "net.csv"\npolicies = "static"\nrounds = 2',
        "hops.py": POLICY,
        "matrices/rtt_1": "0 1\n1 0\n",
        "matrices/rtt_2": "0 2\n2 0\n",
        "x_net.tntp": "<NUMBER OF NODES> 2\n<NUMBER OF LINKS> 1\n<END OF METADATA>\n"
        "1 2 10 1 1 0.15 4 0 0 1 ;\n",
        "x_node.tntp": "node x y ;\n1 0 0 ;\n2 1 1 ;\n",
    }.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def assert_refused(arguments, message):
    from typer.testing import CliRunner

    from routing.cli import app

    with pytest.raises(ValueError, match=message):
        CliRunner().invoke(app, arguments.split(), catch_exceptions=False)


@pytest.mark.parametrize("link", [os.link, os.symlink])
@pytest.mark.parametrize(
    ("arguments", "read"),
    [
        ("compare net.csv --losses replay:file=a.csv", "a.csv"),
        ("run study.toml", "study.toml"),
        ("run study.toml", "net.csv"),
        ("compare matrices", "matrices/rtt_2"),
        ("compare x_net.tntp", "x_node.tntp"),
        ("compare net.csv --policies hops.Hops", "hops.py"),
        ("compare net.csv --policies hops.Hops:table=a.csv", "a.csv"),
    ],
)
def test_command_output_refuses_to_overwrite_input(folder, arguments, read, link):
    before = (folder / read).read_bytes()
    link(read, "out.csv")
    assert_refused(f"{arguments} --export out.csv", "out.csv is one of the inputs")
    assert (folder / "out.csv").read_bytes() == before


def test_export_refuses_to_overwrite_input(folder):
    comparison = routing.Experiment(graphs.load_trace("a.csv"), policies="static").run()
    for writer, name in [("export", "b.csv"), ("write_report", "b.html"), ("plot", "b.png")]:
        (folder / name).symlink_to("a.csv")
        with pytest.raises(ValueError, match="one of the inputs"):
            getattr(routing.reports, writer)(comparison, name)
    assert (folder / "a.csv").read_text() == TRACE
    for _ in range(2):  # an earlier output is no input
        routing.reports.export(comparison, "runs.csv")


def test_two_outputs_cannot_share_a_file(folder):
    (folder / "r.html").symlink_to("r.csv")
    assert_refused("compare net.csv --export r.csv --report r.html", "are the same file")
    assert_refused("compare net.csv --export r.csv --out r.csv", "are the same file")


def test_export_size_grows_linearly(tmp_path):
    sizes = []
    for nodes in (5, 10):
        experiment = routing.Experiment(
            f"grid:{nodes}x2", pairs="all", policies="static", rounds=2, seeds=1
        )
        listed = routing.Experiment(
            experiment.network, pairs=experiment.pairs, policies="static", rounds=2, seeds=1
        )
        routing.reports.export(listed.run(), tmp_path / "runs.csv")
        sizes.append((tmp_path / "runs.csv").stat().st_size / len(listed.pairs))
    assert sizes[1] < 1.1 * sizes[0]


def test_control_characters_are_escaped(folder):
    network = graphs.Network.from_edges(["a\x1b[2J\x07"], ["b\x9b\n"], delay=[1])
    graphs.save(network, "odd.json")
    process = command("compare", "odd.json", *QUICK, "--plot", "odd.png")
    wrong = command("compare", "odd.json", "--source", "z")
    assert process.returncode == 0
    assert (folder / "odd.png").exists()
    for text in (process.stdout, wrong.stderr, command("info", "odd.json").stdout):
        assert r"a\x1b[2J\x07" in text
        assert not {*"\x1b\x07\x9b"} & {*text}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_plot_failure_gives_a_one_line_error_and_keeps_the_results(folder):
    import resource

    process = command(
        *["compare", "net.csv", *QUICK, "--plot", "p.png", "--export", "runs.csv"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30)),
    )
    assert "static" in process.stdout
    assert (folder / "runs.csv").exists()
    (line,) = [line for line in process.stderr.splitlines() if not line.startswith("Compiling")]
    assert process.returncode == 2
    assert "p.png: it could not be drawn" in line


def test_save_removes_temporary_files_of_killed_saves(tmp_path):
    killed = "import os, sys; from graphs.io import files; "
    killed += "os.fsync = lambda _: os.kill(os.getpid(), 9); files.write_bytes(sys.argv[1], b'new')"
    files.write_bytes(tmp_path / "saved", b"old")
    for _ in range(2):
        process = subprocess.run([sys.executable, "-c", killed, tmp_path / "saved"], cwd=ROOT)
        assert process.returncode == -signal.SIGKILL
    assert (tmp_path / "saved").read_bytes() == b"old"
    files.write_bytes(tmp_path / "saved", b"newer")
    assert [file.name for file in tmp_path.iterdir()] == ["saved"]


def test_concurrent_saves_all_succeed(tmp_path):
    contents = [bytes([i]) * 10_000 for i in range(100)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda content: files.write_bytes(tmp_path / "saved", content), contents))
    assert [file.read_bytes() in contents for file in tmp_path.iterdir()] == [True]


def test_save_refuses_to_replace_a_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe.json")
    with pytest.raises(ValueError, match="a pipe or a device"):
        graphs.save(graphs.load("grid:2x2"), tmp_path / "pipe.json")
    assert stat.S_ISFIFO((tmp_path / "pipe.json").stat().st_mode)
