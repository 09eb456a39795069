"""The command imports from the working directory only named policies and their own imports."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig

import pytest

from tests.helpers import ROOT

# -P leaves the working directory off sys.path, as the installed script does.
SCRIPT = ["-P", "-c", "from routing.cli import main; main()"]
MODULE = ["-m", "routing"]
# Optional imports of pandas, and imports that precede main().
STRAY_MODULES = ("bottleneck", "numexpr", "lazy_loader", "inspect", "typer")
STRAY_SOURCE = "open(__name__ + '.executed', 'w').close()\nraise ImportError\n"
POLICY_TEMPLATE = """
import routing
{imports}
class Hops(routing.WeightPolicy):
    def weights(self):
        {body}
"""
COMPARE = ["compare", "grid:3x3", "--rounds", "3", "--seeds", "1", "--json"]

for_each_launcher = pytest.mark.parametrize("launcher", [SCRIPT, MODULE], ids=["script", "module"])


@pytest.fixture
def directory(tmp_path):
    for name in STRAY_MODULES:
        (tmp_path / f"{name}.py").write_text(STRAY_SOURCE)
    (tmp_path / "links.csv").write_text("source,target,delay\na,b,1\nb,c,1\n")
    return tmp_path


def run_python(arguments, directory, python_path=(ROOT,)):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, python_path))}
    environment.pop("PYTHONSAFEPATH", None)
    process = subprocess.run(
        [sys.executable, *arguments],
        cwd=directory,
        env=environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


def write_policy(file, imports="", body="return 'hops'"):
    file.parent.mkdir(exist_ok=True)
    file.write_text(POLICY_TEMPLATE.format(imports=imports, body=body))


def get_policy_name(output):
    return json.loads(output)["policies"][0]["name"]


def list_executed_modules(directory):
    return [file.stem for file in directory.glob("*.executed")]


@pytest.mark.parametrize(
    "launcher", [SCRIPT, MODULE, ["-Bmrouting"]], ids=["script", "module", "joined-option"]
)
def test_info_executes_no_stray_module(directory, launcher):
    run_python([*launcher, "info", "links.csv"], directory)
    assert list_executed_modules(directory) == []


@for_each_launcher
def test_policy_that_imports_pandas_executes_no_stray_module(directory, launcher):
    imports = "import sys\nassert 'pandas' not in sys.modules\nimport pandas"
    write_policy(directory / "mine.py", imports)
    output = run_python([*launcher, *COMPARE, "--policies", "mine.Hops"], directory)
    assert get_policy_name(output) == "mine.Hops"
    assert list_executed_modules(directory) == []


@for_each_launcher
def test_policy_imports_local_modules_eagerly_lazily_and_transitively(directory, launcher):
    (directory / "eager.py").write_text("import transitive")
    (directory / "transitive.py").touch()
    (directory / "lazy.py").write_text(
        "import importlib\ndef get_metric(): return importlib.import_module('dynamic').METRIC"
    )
    (directory / "dynamic.py").write_text("METRIC = 'hops'")
    write_policy(directory / "mine.py", "import eager", "import lazy; return lazy.get_metric()")
    output = run_python([*launcher, *COMPARE, "--policies", "mine.Hops"], directory)
    assert get_policy_name(output) == "mine.Hops"


@pytest.mark.parametrize("has_init_file", [True, False])
def test_scenario_names_a_policy_in_a_local_package(directory, has_init_file):
    write_policy(directory / "package" / "mine.py", "from . import sibling")
    (directory / "package" / "sibling.py").write_text("import settings")
    (directory / "settings.py").touch()
    if has_init_file:
        (directory / "package" / "__init__.py").touch()
    (directory / "study.toml").write_text(
        'network = "links.csv"\npolicies = ["package.mine.Hops"]\nrounds = 3\nseeds = 1'
    )
    output = run_python([*SCRIPT, "run", "study.toml", "--json"], directory)
    assert get_policy_name(output) == "package.mine.Hops"
    assert list_executed_modules(directory) == []


def test_policy_on_the_python_path_imports_a_local_module(directory):
    write_policy(directory / "library" / "mine.py", "import settings")
    (directory / "settings.py").touch()
    arguments = [*SCRIPT, *COMPARE, "--policies", "mine.Hops"]
    output = run_python(arguments, directory, [ROOT, directory / "library"])
    assert get_policy_name(output) == "mine.Hops"


def test_run_of_a_local_policy_is_never_reused(directory):
    write_policy(directory / "mine.py", "import settings", "return settings.METRIC")
    arguments = ["-B", *SCRIPT, *COMPARE, "--policies", "mine.Hops", "--out", "runs"]
    for metric in ("hops", "delay"):
        (directory / "settings.py").write_text(f"METRIC = {metric!r}")
        run_python(arguments, directory)
        assert list(directory.glob("runs/*/*.json")) == []


def test_module_runs_in_an_uninstalled_checkout(directory):
    for package in ("graphs", "routing"):
        shutil.copytree(ROOT / package, directory / package)
    # -S skips the .pth file of an editable install, so only the dependencies are importable.
    dependencies = [sysconfig.get_path("purelib"), sysconfig.get_path("platlib")]
    output = run_python(["-S", *MODULE, "info", "links.csv", "--json"], directory, dependencies)
    assert json.loads(output)["nodes"] == 3
    assert list_executed_modules(directory) == []


def test_another_main_package_keeps_the_working_directory_on_its_path(tmp_path):
    (tmp_path / "application").mkdir()
    (tmp_path / "application" / "__init__.py").write_text("import routing")
    (tmp_path / "application" / "__main__.py").write_text("import settings")
    (tmp_path / "settings.py").write_text("print('imported')")
    assert run_python(["-m", "application", "routing"], tmp_path) == "imported\n"
