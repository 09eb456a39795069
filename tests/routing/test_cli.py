import json
import os
import subprocess
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

from routing.cli import app
from tests.helpers import DATA, ROOT, command, needs_data


def printed(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_json_is_one_object_with_the_settings():
    output = json.loads(
        printed(
            "compare",
            "sndlib/geant",
            "--policies",
            "ftpl:tuning=theory,noise=uniform,lp-warm",
            "--rounds",
            30,
            "--json",
        )
    )
    first, second = output["policies"]
    assert {
        "name",
        "mean_loss",
        "regret",
        "switches",
        "unreachable",
        "us_per_round",
        "eta",
        "m",
        "bound",
    } <= first.keys()
    assert (first["tuning"], first["noise"], second["tuning"], second["solver"]) == (
        "theory",
        "uniform",
        "auto",
        "highs",
    )


def test_default_table_states_pair_units_and_tunings():
    text = printed("compare", "grid:9x9", "--rounds", 50)
    for expected in (
        "0 and 80 were picked",
        "mean (ms)",
        "ftpl (auto)",
        "ftpl (theory)",
        "hedge (auto) is skipped",
        "clairvoyant",
    ):
        assert expected in text


def test_trace_file_defines_its_network(tmp_path):
    np.savez(tmp_path / "rtt.npz", rtt=np.ones((5, 3, 3)))
    row = json.loads(
        printed(
            "compare",
            tmp_path / "rtt.npz",
            "--source",
            2,
            "--target",
            0,
            "--policies",
            "static",
            "--json",
        )
    )["policies"][0]
    assert (row["mean_loss"], row["metric"]) == (1, "hops")
    assert "5 rounds" in printed("info", tmp_path / "rtt.npz")


def test_info_list_failures_and_scaling_print_expected_output(tmp_path):
    assert "1,349 from be1.be to hr1.hr" in printed("info", "sndlib/geant")
    assert "weight-pushing" in printed("list")
    assert printed("list", "sndlib/gea").split() == ["sndlib/geant"]
    assert len(json.loads(printed("failures", "sndlib/geant", "--json"))["links"]) == 36
    assert "Δ tracker" in printed(
        "failures", "sndlib/abilene", "--source", "NYCMng", "--rounds", 20
    )
    assert "705,432" in printed(
        "scaling",
        "grid-dag:3x3",
        "grid-dag:12x12",
        "--policies",
        "ftpl",
        "--plot",
        tmp_path / "s.svg",
    )
    assert "slope" in (tmp_path / "s.svg").read_text()


def test_custom_policy_class_runs_by_name(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import routing\nclass Hops(routing.WeightPolicy):\n    def weights(self): return 'hops'"
    )
    process = command(
        "compare",
        "grid:3x3",
        "--policies",
        "mine.Hops",
        "--rounds",
        5,
        "--json",
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(ROOT)},
    )
    assert json.loads(process.stdout)["policies"][0]["switches"] == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("compare sndlib/gaent", "did you mean 'sndlib/geant'"),
        ("compare sndlib/geant --source ie.ie", "did you mean 'ie1.ie'"),
        ("compare sndlib/geant --policies ftlp", "did you mean 'ftl'"),
        ("compare sndlib/geant --rounds 0", "rounds must be a whole number of at least 1"),
        ("compare sndlib/geant --report nowhere/r.html", "does the folder nowhere exist"),
        ("compare grid-dag:3x3 --source 8 --target 0", "no path leads from 8 to 0"),
        ("run missing.toml", "missing.toml: No such file"),
    ],
)
def test_invalid_arguments_give_a_one_line_error(arguments, message):
    process = command(*arguments.split(), cwd=ROOT)
    lines = [line for line in process.stderr.splitlines() if not line.startswith("Compiling")]
    assert (process.returncode, process.stdout, len(lines)) == (2, "", 1)
    assert message in lines[0]


def test_cli_import_loads_no_numpy_numba_or_pandas():
    code = "import sys, routing.cli; print(sorted({'numpy', 'numba', 'pandas'} & set(sys.modules)))"
    assert (
        subprocess.run(
            [sys.executable, "-c", code], capture_output=True, text=True, cwd=ROOT
        ).stdout
        == "[]\n"
    )


def test_command_runs_without_a_writable_cache(tmp_path):
    (tmp_path / "file").touch()
    code = "import graphs; print(len(graphs.shortest_path(graphs.load('grid:3x3'), 0, 8)))"
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path / "file" / "cache")}
    assert (
        subprocess.run(
            [sys.executable, "-c", code], capture_output=True, text=True, cwd=ROOT, env=environment
        ).stdout
        == "4\n"
    )


@needs_data
def test_every_public_topology_runs_with_no_options():
    patterns = (
        "zoo/*.gml",
        "sndlib/*",
        "tntp/*_net.tntp",
        "rocketfuel/*.intra",
        "abilene/links.csv",
        "seattle/*.csv",
    )
    for file in [file for pattern in patterns for file in DATA.glob(pattern)]:
        assert json.loads(printed("compare", file, "--json"))["policies"][0]["mean_loss"] > 0
    week = json.loads(
        printed(
            "compare",
            DATA / "abilene/links.csv",
            "--demands",
            DATA / "abilene/demands.npz",
            "--json",
        )
    )
    assert week["rounds"] == 2016


def test_compile_needs_only_the_light_install():
    heavy = "pandas pyarrow altair vl_convert jinja2 topohub networkx highspy clarabel dask"
    program = (
        f"import sys; sys.modules.update(dict.fromkeys({heavy.split()}))\n"
        "from routing.cli import main; main()"
    )
    compiled, refused = (
        subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True)
        for arguments in (["compile"], ["info", "sndlib/geant"])
    )
    assert compiled.returncode == 0 and "is ready" in compiled.stdout, compiled.stderr
    assert refused.returncode == 2
    assert "needs the package" in refused.stderr
