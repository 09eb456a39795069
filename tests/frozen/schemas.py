"""The schemas of `--json` and `--export`. To add new keys: `python -m tests.frozen.schemas`.

That command only adds to schemas.json. If a key was removed or retyped, it writes nothing.

For each case, the file has up to three sections:

- "json": the JSON types at each key path. `[]` is an array's element, and `*` is any key of an
  object whose keys are data, such as the names of policies.
- "records": for each column of the CSV and Parquet exports, the kinds of record that fill it.
- "parquet": each column's type.

So that no schema depends on values, integers and floats are both "number", and null is not a type.
A key that is null throughout a run must exist, and matches any frozen type. A new key of that kind
is frozen as "", which matches any type: write its type into the file.
"""

import json
import sys
import tempfile
from pathlib import Path

import pandas as pd
import pyarrow.parquet
from typer.testing import CliRunner

from routing.cli import app

SCHEMA_FILE = Path(__file__).with_name("schemas.json")
SEPARATOR = " | "

SCENARIO = """
network = "links.csv"
demands = "series.csv"
seeds = 2
{scope}

[losses]
kind = "traffic"
load = [{load}, {higher_load}]

[[events]]
kind = "fail"
link = ["A", "B"]
start = 4
end = 8

[[events]]
kind = "surge"
target = "D"
factor = 1.5
start = 6
end = 10

[[events]]
kind = "add"
link = ["A", "D"]
delay = 20
start = 9

[[events]]
kind = "random"
mttf = 1000
mttr = 2
"""
LINKS = """src,dst,capacity,latency_ms,srlg
A,B,1000,5,north
B,D,1000,5,north
A,C,1000,6,south
C,D,1000,6,south
D,E,1000,1,spur
"""
TRAFFIC = "{directory}/links.csv --demands {directory}/series.csv --losses traffic:load={load}"
PAIR = "--source A --target D"
CASES = {
    "compare": f"compare {TRAFFIC} {PAIR} --seeds 2",
    "compare, all pairs": "compare grid:2x2 --all-pairs --policies static --rounds 5 --seeds 2",
    "compare, skipped policy": "compare grid:9x9 --rounds 5 --seeds 1",
    "load": f"load {TRAFFIC} --seeds 2",
    "run, pair": "run {directory}/pair.toml",
    "run, whole network": "run {directory}/network.toml",
    "failures, all demands": f"failures {TRAFFIC} --fail links,nodes,groups",
    "failures, pair": f"failures {TRAFFIC} {PAIR} --fail links,nodes,groups",
    "scaling, size": "scaling grid-dag:3x3 grid-dag:24x24 --policies ftpl,hedge --rounds 5",
    "scaling, rounds": "scaling grid-dag:3x3 --vary rounds --rounds 120 --seeds 2",
    "info": "info {directory}/links.csv --demands {directory}/series.csv",
    "info, trace": "info {directory}/trace.csv",
    "info, no path": "info grid-dag:3x3 --source 8 --target 0",
    "list": "list",
    "list, networks": "list sndlib/gea",
}
EXPORTING_COMMANDS = ("compare", "load", "run", "failures")
DATA_KEYED_PATHS = {
    "info": ("edge_attributes",),
    "list": ("policies", "network policies", "losses", "generators", "catalogue"),
}
JSON_TYPES = {
    dict: "object",
    list: "array",
    str: "string",
    bool: "boolean",
    int: "number",
    float: "number",
}


def write_inputs(directory, load):
    series = ["time,src,dst,mbps"]
    trace = ["time,A->B,B->C"]
    for hour in range(12):
        time = f"2024-01-01T{hour:02}:00:00+01:00"
        series.append(f"{time},A,D,{400 + hour}")
        series.append(f"{time},C,E,100")
        trace.append(f"{time},{1 + hour},2")
    (directory / "links.csv").write_text(LINKS)
    (directory / "series.csv").write_text("\n".join(series))
    (directory / "trace.csv").write_text("\n".join(trace))
    scopes = {
        "pair": 'source = "A"\ntarget = "D"\npolicies = ["static", "ftpl", "tracker"]',
        "network": 'pairs = "demands"\npolicies = ["static", "balancer", "tracker"]',
    }
    for name, scope in scopes.items():
        scenario = SCENARIO.format(scope=scope, load=load, higher_load=1.1 * load)
        (directory / f"{name}.toml").write_text(scenario)


def run_command(arguments):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def collect_json_types(value, data_keyed_paths=(), path="", types_by_path=None):
    """Map the key path of everything in `value` to the set of its non-null JSON types."""
    if types_by_path is None:
        types_by_path = {}
    if path:
        types = types_by_path.setdefault(path, set())
        if value is not None:
            types.add(JSON_TYPES[type(value)])
    if isinstance(value, list):
        types_by_path.setdefault(f"{path}[]", set())
        for element in value:
            collect_json_types(element, data_keyed_paths, f"{path}[]", types_by_path)
    elif isinstance(value, dict):
        for key, member in value.items():
            component = "*" if path in data_keyed_paths else key
            member_path = f"{path}.{component}" if path else component
            collect_json_types(member, data_keyed_paths, member_path, types_by_path)
    return types_by_path


def collect_record_kinds(frame):
    """Map each column to the kinds of record in which it is not empty."""
    filled = frame.notna() & frame.astype(object).fillna("").ne("")
    return {column: set(frame["record"][filled[column]]) for column in frame}


def collect_parquet_types(table):
    types_by_column = {}
    for name in table.column_names:
        values = table[name].drop_null().to_pylist()
        types_by_column[name] = {JSON_TYPES[type(value)] for value in values}
    return types_by_column


def observe_schema(case, directory, load=0.7):
    """Run `case` with its busiest link at utilisation `load`, and return its sections."""
    write_inputs(directory, load)
    arguments = [word.format(directory=directory, load=load) for word in CASES[case].split()]
    command = arguments[0]
    if command not in EXPORTING_COMMANDS:
        output = json.loads(run_command([*arguments, "--json"]))
        return {"json": collect_json_types(output, DATA_KEYED_PATHS.get(command, ()))}
    csv_file = directory / "export.csv"
    parquet_file = directory / "export.parquet"
    output = json.loads(run_command([*arguments, "--json", "--export", str(csv_file)]))
    run_command([*arguments, "--json", "--export", str(parquet_file)])
    table = pyarrow.parquet.read_table(parquet_file)
    records = collect_record_kinds(pd.read_csv(csv_file, keep_default_na=False))
    assert records == collect_record_kinds(table.to_pandas()), "CSV and Parquet exports differ"
    return {
        "json": collect_json_types(output),
        "records": records,
        "parquet": collect_parquet_types(table),
    }


def find_breaking_changes(frozen, observed):
    """Describe each key of one case's `frozen` schema that `observed` lacks or has retyped."""
    changes = []
    for section, entries in frozen.items():
        for key, expected in entries.items():
            actual = observed.get(section, {}).get(key)
            if actual is None:
                changes.append(f"{section}: {key} was removed")
            elif actual and expected and not is_compatible(section, expected, actual):
                changes.append(f"{section}: {key} was {sorted(expected)}, is {sorted(actual)}")
    return changes


def is_compatible(section, expected, actual):
    if section == "records":  # filling a column in one more kind of record is an addition
        return expected <= actual
    return expected == actual


def find_additions(frozen, observed):
    """Describe each key, or kind of record, that is in `observed` but not in `frozen`."""
    additions = []
    for section, entries in observed.items():
        for key, actual in entries.items():
            expected = frozen.get(section, {}).get(key)
            if expected is None:
                additions.append(f"{section}: {key} is not frozen")
            elif section == "records" and expected and actual > expected:
                additions.append(f"{section}: {key} is not frozen for {sorted(actual - expected)}")
    return additions


def read_schemas(file=SCHEMA_FILE):
    schemas = json.loads(file.read_text("utf-8"))
    for sections in schemas.values():
        for entries in sections.values():
            for key, text in entries.items():
                entries[key] = set(text.split(SEPARATOR)) - {""}
    return schemas


def extend_schema_file(observed_by_case, file=SCHEMA_FILE):
    """Add the new keys to `file`. Raise ValueError, and write nothing, on a breaking change."""
    schemas = read_schemas(file)
    changes = []
    for case, frozen in schemas.items():
        for change in find_breaking_changes(frozen, observed_by_case.get(case, {})):
            changes.append(f"{case}: {change}")
    if changes:
        raise ValueError(
            "\n".join([f"{file.name} is unchanged; keys may only be added:", *changes])
        )
    for case, observed in observed_by_case.items():
        for section, entries in observed.items():
            frozen_entries = schemas.setdefault(case, {}).setdefault(section, {})
            for key, actual in entries.items():
                frozen_entries.setdefault(key, set()).update(actual)
    text = json.dumps(
        schemas, indent=2, sort_keys=True, default=lambda names: SEPARATOR.join(sorted(names))
    )
    file.write_text(text + "\n", "utf-8")


def main():
    observed_by_case = {}
    for case in CASES:
        with tempfile.TemporaryDirectory() as directory:
            observed_by_case[case] = observe_schema(case, Path(directory))
    try:
        extend_schema_file(observed_by_case)
    except ValueError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
