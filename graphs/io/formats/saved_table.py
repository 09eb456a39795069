"""The CSV that `save` writes: a plain edge list, with the manifest in one more column."""

import csv
import io
import json

from graphs.attributes.records import Records
from graphs.io.files import MANIFEST_KEY
from graphs.io.formats import manifest
from graphs.io.tables.table import Table, escape_formula, unescape_formula
from graphs.network import Network


def write_table(network: Network) -> bytes:
    """The first cell of the last column holds the nodes and the manifest."""
    if not network.n_edges:
        raise ValueError("cannot save a network without links as an edge list")
    records = manifest.create_records(network)
    record_names = (name for _, _, data in records.links for name in data)
    names = list(dict.fromkeys([*network.edge_data, *record_names]))
    last_cell = json.dumps({**json.loads(records.graph[MANIFEST_KEY]), "nodes": records.nodes})
    stream = io.StringIO()
    writer = csv.writer(stream, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(escape_formula, ["source", "target", *names, MANIFEST_KEY]))
    for tail, head, data in records.links:
        cells = [tail, head, *(data.get(name, "") for name in names), last_cell]
        writer.writerow(map(escape_formula, cells))
        last_cell = ""
    return stream.getvalue().encode()


def read_saved_table(table: Table, directed: bool | None) -> Network:
    columns = {
        unescape_formula(name): [unescape_formula(cell) for cell in cells.to_pylist()]
        for name, cells in zip(table.data, table.untrimmed_columns, strict=True)
    }
    text = max(columns.pop(MANIFEST_KEY))
    entries = manifest.parse_manifest(text)
    for name in table.data:
        if entries["edge_data"].get(name) is False:
            columns[name] = table.read_numbers(name).tolist()
    nodes = dict(entries["nodes"])
    links = []
    for cells in zip(*columns.values(), strict=True):
        row = dict(zip(columns, cells, strict=True))
        tail = row.pop("source")
        head = row.pop("target")
        nodes.setdefault(tail, {})
        nodes.setdefault(head, {})
        links.append((tail, head, row))
    is_two_way = entries["two_way"] if directed is None else not directed
    records = Records(list(nodes.items()), links, [is_two_way] * len(links), {MANIFEST_KEY: text})
    return manifest.restore_network(records)
