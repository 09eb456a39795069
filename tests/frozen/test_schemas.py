"""`--json` and `--export` have exactly the keys and types in schemas.json."""

import json

import pytest

from routing.cli import app
from tests.frozen.schemas import (
    CASES,
    collect_json_types,
    extend_schema_file,
    find_additions,
    find_breaking_changes,
    observe_schema,
    read_schemas,
)

TRAFFIC_CASES = [case for case, arguments in CASES.items() if "{directory}" in arguments]


def assert_schema_matches(case, observed):
    frozen = read_schemas()[case]
    assert find_breaking_changes(frozen, observed) == []
    assert find_additions(frozen, observed) == [], "run python -m tests.frozen.schemas"


@pytest.mark.parametrize("case", CASES)
def test_output_matches_the_frozen_schema(case, tmp_path):
    assert_schema_matches(case, observe_schema(case, tmp_path))


@pytest.mark.parametrize("load", [0.01, 5])
@pytest.mark.parametrize("case", [case for case in TRAFFIC_CASES if not case.startswith("info")])
def test_schema_is_the_same_with_and_without_dropped_traffic(case, load, tmp_path):
    assert_schema_matches(case, observe_schema(case, tmp_path, load))


def test_every_command_with_json_output_is_frozen():
    commands = {command.name or command.callback.__name__ for command in app.registered_commands}
    assert {arguments.split()[0] for arguments in CASES.values()} == commands - {"compile"}
    assert read_schemas().keys() == CASES.keys()


@pytest.fixture
def schema_file(tmp_path):
    file = tmp_path / "schemas.json"
    file.write_text(json.dumps({"case": {"json": {"cost": "number"}}}))
    return file


def make_observation(output):
    return {"case": {"json": collect_json_types(output)}}


@pytest.mark.parametrize("cost", [1, 1.5, None])
def test_regeneration_adds_keys_and_keeps_frozen_types(schema_file, cost):
    extend_schema_file(make_observation({"cost": cost, "rows": [{"name": "a"}]}), schema_file)
    expected = {"cost": "number", "rows": "array", "rows[]": "object", "rows[].name": "string"}
    assert json.loads(schema_file.read_text()) == {"case": {"json": expected}}


@pytest.mark.parametrize(
    ("observed", "message"),
    [
        (make_observation({"added": 1}), "cost was removed"),
        (make_observation({"cost": "1"}), r"cost was \['number'\], is \['string'\]"),
        (make_observation({"cost": True}), r"cost was \['number'\], is \['boolean'\]"),
        ({}, "cost was removed"),
    ],
)
def test_regeneration_refuses_to_remove_or_retype_a_key(schema_file, observed, message):
    original = schema_file.read_text()
    with pytest.raises(ValueError, match=message):
        extend_schema_file(observed, schema_file)
    assert schema_file.read_text() == original


def test_new_key_is_reported_even_if_null():
    assert find_additions({"json": {}}, {"json": {"cost": set()}}) == ["json: cost is not frozen"]


def test_column_may_gain_but_not_lose_a_kind_of_record():
    narrow = {"records": {"seed": {"run"}}}
    wide = {"records": {"seed": {"run", "link"}}}
    assert find_breaking_changes(narrow, wide) == []
    assert len(find_additions(narrow, wide)) == 1
    assert len(find_breaking_changes(wide, narrow)) == 1
