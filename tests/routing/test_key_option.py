"""`--key` names the topology's parallel links when a file of demands is read too."""

import json

import pytest
from pytest import approx
from typer.testing import CliRunner

from routing.cli import app
from tests.helpers import ROOT

CASES = ROOT / "tests/cases"


def run_command(command, *options):
    files = [str(CASES / "circuits.csv"), "--demands", str(CASES / "circuits-demands.csv")]
    result = CliRunner().invoke(app, [command, *files, "--key", "circuit_id", *options])
    assert result.exit_code == 0, result.output
    return result.stdout


def test_failures_are_named_by_key():
    rows = json.loads(run_command("failures", "--json"))["links"]
    assert [row["failure"] for row in rows] == ["a - b [big]", "a - b [small]"]
    assert [row["dropped"] for row in rows] == approx([0.259, 0], abs=1e-3)


def test_load_names_the_busiest_link_by_key():
    assert "[small]" in run_command("load", "--policies", "static")


@pytest.mark.parametrize(
    "arguments", [["info"], ["compare", "--policies", "static", "--rounds", "5"]]
)
def test_other_commands_accept_key_with_demands(arguments):
    assert "circuits" in run_command(*arguments)
