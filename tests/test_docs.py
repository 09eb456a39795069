"""Every example in the README, the docs and examples/ runs."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from typer.testing import CliRunner

import graphs
import routing
from routing.cli import app
from tests.helpers import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r'(?ms)^```(\w+)(?: title="(.*?)")?\n(.*?)^```')


def run_command(*arguments):
    result = CliRunner().invoke(app, list(arguments), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text("utf-8"))
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_and_links(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    text, names, printed = page.read_text("utf-8"), {}, ""
    for language, title, code in BLOCK.findall(text):
        if title:
            (tmp_path / title).write_text(code, "utf-8")
        if language == "python":
            exec(code, names)
        elif language == "sh":
            printed += "".join(
                run_command(*shlex.split(line, comments=True)[1:]) for line in code.splitlines()
            )
        elif page.name == "formats.md" and title != "probes.csv":
            assert graphs.load(title).n_edges
        elif page.name in ("tutorial.md", "adaptive.md") and language == "text":
            assert code.split() == printed[printed.index(code[:40]) :].split()[: len(code.split())]
    for link, heading in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / link if link else page
        assert linked.exists()
        assert not heading or heading in anchors(linked), f"{link}#{heading}"


@pytest.mark.parametrize(
    ("package", "page"), [(graphs, "api.md"), (routing, "api.md"), (routing.oco, "oco.md")]
)
def test_every_public_name_is_documented(package, page):
    text = (ROOT / "docs" / page).read_text("utf-8")
    assert [name for name in package.__all__ if not re.search(rf"`{name}\b", text)] == []


@pytest.mark.parametrize(
    "scenario", sorted(ROOT.glob("examples/*.toml")), ids=lambda file: file.name
)
def test_example_scenarios(scenario):
    assert "without, then with the events" in run_command("run", str(scenario))


def run_script(name, directory):
    call = [sys.executable, ROOT / "examples" / name]
    return subprocess.run(
        call,
        cwd=directory,
        env={**os.environ, "PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
        check=True,
    ).stdout


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("example1_ftl_fails", "regret 49.75"),
        ("example2_ftl_succeeds", "regret 1.776063"),
        ("example3_regulariser", "regret 5.2"),
        ("experts", "Hedge"),
        ("classification", "% wrong"),
        ("regression", "best in hindsight"),
    ],
)
def test_convex_examples(script, expected, tmp_path):
    assert expected in run_script(f"oco/{script}.py", tmp_path)
    assert len(list(tmp_path.glob("*.png"))) == script.startswith("example")


def test_the_udp_client_avoids_a_lossy_relay_and_survives_a_death(tmp_path):
    """On a busy machine a late reply may cost a detour, so most requests must agree, not all."""
    output = run_script("udp_relays.py", tmp_path)
    best = {"all are up": "berlin", "berlin dies": "cairo", "it is back": "berlin"}
    for phase, relay in best.items():
        assert len(re.findall(rf"{phase}: via {relay} +\d+ ms", output)) >= 6, output
    assert "berlin dies: via berlin" not in output
