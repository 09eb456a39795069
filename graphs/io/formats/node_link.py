"""Node-link JSON, as networkx, d3 and NetJSON write it."""

import json
from collections.abc import Hashable
from pathlib import Path
from typing import Any

from graphs.attributes.links import LinkTable
from graphs.attributes.options import Reading
from graphs.attributes.records import Attributes, Records, make_hashable
from graphs.io.files import OTHER_JSON
from graphs.io.formats import manifest
from graphs.network import Network

ESCAPED_ID = "ftpl_id"
"""Stands in for a node attribute called id, a name that the format reserves."""


def read_node_link(content: bytes, file: Path, reading: Reading) -> LinkTable | Network:
    records = _parse_records(content)
    if records.is_two_way is not None and reading.directed is not None:
        raise ValueError('the option directed does not apply to JSON that has the key "directed"')
    return manifest.read_records(records)


def parse_saved_network(content: bytes) -> Network:
    """The inverse of `write_node_link`."""
    return manifest.restore_network(_parse_records(content))


def write_node_link(network: Network) -> bytes:
    records = manifest.create_records(network)
    nodes = [{**_rename_key(data, "id", ESCAPED_ID), "id": node} for node, data in records.nodes]
    document = {
        "directed": not any(records.is_two_way or ()),
        "multigraph": True,
        "graph": records.graph,
        "nodes": nodes,
        "edges": [{"source": tail, "target": head, **data} for tail, head, data in records.links],
    }
    return json.dumps(document, ensure_ascii=False).encode()


def _parse_records(content: bytes) -> Records:
    try:
        document = json.loads(content)
    except json.JSONDecodeError as error:
        if error.msg == "Extra data":
            raise ValueError(OTHER_JSON) from None
        raise ValueError(f"the JSON is damaged or cut short: {error}") from None
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None
    nodes = _pop_objects(document, "nodes")
    links = _pop_objects(document, "links", "edges")
    document.pop("multigraph", None)
    graph = dict(document.pop("graph", None) or {})
    records = Records(graph=document | graph)
    if (directed := records.graph.pop("directed", None)) is not None:
        records.is_two_way = [str(directed).lower() in ("false", "0")] * len(links)
    for index, node in enumerate(nodes):
        node_id = make_hashable(node.pop("id", index))
        records.nodes.append((node_id, _rename_key(node, ESCAPED_ID, "id")))
    for number, link in enumerate(links, 1):
        if not {"source", "target"} <= link.keys():
            raise ValueError(f"link {number} lacks a source or a target")
    ends = _resolve_ends([link.pop(end) for link in links for end in ("source", "target")], records)
    records.links = list(zip(ends[::2], ends[1::2], links, strict=True))
    return records


def _pop_objects(document: Any, *keys: str) -> list[Attributes]:
    for key in keys:
        items = document.get(key) if isinstance(document, dict) else None
        if isinstance(items, list) and all(isinstance(item, dict) for item in items):
            return document.pop(key)
    raise ValueError(OTHER_JSON)


def _resolve_ends(ends: list[Any], records: Records) -> list[Hashable]:
    """All links refer to nodes in the same way: by id or, as d3 may, by index or by name."""
    # Once d3 has laid a graph out, its links hold their nodes.
    references = [
        make_hashable(end.get("id", end.get("index", end)) if isinstance(end, dict) else end)
        for end in ends
    ]
    ids = [node for node, _ in records.nodes]
    by_name = {
        data["name"]: node for node, data in records.nodes if isinstance(data.get("name"), str)
    }
    lookups: list[dict[Any, Hashable]] = [
        {node: node for node in ids},
        dict(enumerate(ids)),
        by_name,
    ]
    for lookup in lookups:
        if len(lookup) == len(ids) and lookup.keys() >= set(references):
            return [lookup[reference] for reference in references]
    return references


def _rename_key(attributes: Attributes, key: str, new_key: str) -> Attributes:
    return {new_key if name == key else name: value for name, value in attributes.items()}
