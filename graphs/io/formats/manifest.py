"""What `save` adds to a standard file so that it loads back whole.

The file's own records stay the truth about links, so it can still be edited with other tools.
The manifest holds the rest: the names' types, units, notes, zones and demands.
"""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from graphs.attributes.links import LinkTable, pair_equal_ids
from graphs.attributes.records import Records, list_rows, make_hashable
from graphs.io.files import MANIFEST_KEY
from graphs.network import Demands, Network

VERSION = 1
TWIN = "ftpl_twin"
"""The attribute that pairs the two edges of a link when they are written one by one."""


def create_records(network: Network) -> Records:
    """The network as records whose ids are text, with the manifest among the graph's attributes."""
    ids = [str(node) for node in network.nodes]
    if len(set(ids)) < len(ids):
        raise ValueError("cannot save a network in which two nodes' names read the same as text")
    for name in {"source", "target", "key", MANIFEST_KEY, TWIN} & network.edge_data.keys():
        raise ValueError(f"cannot save an edge attribute called {name!r}: rename it")
    edges = np.arange(network.n_edges)
    twins = network.twins
    is_two_way = twins is not None and network.symmetric and np.array_equal(twins, edges ^ 1)
    columns = dict(network.edge_data)
    if network.given_keys is not None:
        columns["key"] = np.array([json.dumps(key) for key in network.keys], object)
    if twins is not None and not is_two_way:
        columns[TWIN] = np.where(twins < 0, np.nan, np.minimum(twins, edges))
    rows = zip(
        network.tails.tolist(), network.heads.tolist(), list_rows(columns, len(edges)), strict=True
    )
    links = [(ids[tail], ids[head], data) for tail, head, data in rows]
    if is_two_way:
        links = links[::2]
    endpoints = np.flatnonzero([] if network.endpoint_only is None else network.endpoint_only)
    manifest = {
        "version": VERSION,
        "name": network.name,
        "two_way": is_two_way,
        "names": [node for node in network.nodes if not isinstance(node, str)],
        "edge_data": {name: data.dtype != float for name, data in network.edge_data.items()},
        "node_data": {name: data.dtype != float for name, data in network.node_data.items()},
        "endpoint_only": [ids[node] for node in endpoints],
        "units": dict(network.units),
        "notes": network.notes,
        "metric": network.metric,
        "unread": network.unread,
        **_describe_demands(network.demands, ids),
    }
    try:
        text = json.dumps(manifest, separators=(",", ":"))
    except TypeError as error:
        raise ValueError(
            f"cannot save: node names must be text, numbers or tuples ({error})"
        ) from None
    nodes = zip(ids, list_rows(network.node_data, network.n_nodes), strict=True)
    return Records(list(nodes), list(links), [is_two_way] * len(links), {MANIFEST_KEY: text})


def read_records(records: Records) -> LinkTable | Network:
    """The saved network if `records` hold a manifest, or else their links."""
    return (
        restore_network(records) if MANIFEST_KEY in records.graph else records.create_link_table()
    )


def restore_network(records: Records) -> Network:
    manifest = parse_manifest(records.graph[MANIFEST_KEY])
    links = records.create_link_table(False, manifest["node_data"], manifest["edge_data"])
    twin_ids = links.data.pop(TWIN, None)
    network = links.create_network(Network)
    if links.is_two_way is not None:
        network = network.two_way(links.is_two_way)
    typed_names = {str(name): name for name in map(make_hashable, manifest["names"])}
    endpoints = set(manifest["endpoint_only"])
    keys = network.given_keys
    return network.replace(
        nodes=tuple(typed_names.get(str(node), node) for node in network.nodes),
        twins=network.twins if twin_ids is None else pair_equal_ids(twin_ids),
        given_keys=keys and tuple(make_hashable(json.loads(str(key))) for key in keys),
        endpoint_only=np.array([node in endpoints for node in network.nodes])
        if endpoints
        else None,
        demands=_restore_demands(manifest, network),
        name=manifest["name"],
        format=MANIFEST_KEY,
        units=manifest["units"],
        notes=tuple(manifest["notes"]),
        metric=manifest.get("metric"),
        unread=tuple(manifest.get("unread", ())),
    )


def parse_manifest(text: str) -> dict[str, Any]:
    try:
        manifest = json.loads(text)
        version = manifest["version"]
    except (ValueError, KeyError, TypeError):
        raise ValueError(
            f"its {MANIFEST_KEY} entry is damaged; remove that to load the links alone"
        ) from None
    if version != VERSION:
        raise ValueError(f"it has format version {version}; upgrade ftpl-routing to read it")
    return manifest


def _describe_demands(demands: Demands | None, ids: list[str]) -> dict[str, Any]:
    entries: dict[str, Any] = dict.fromkeys(["demands", "volumes", "demand_times"])
    if demands is None:
        return entries
    ends = (demands.origins, demands.destinations)
    entries["demands"] = [[ids[node] for node in nodes] for nodes in ends]
    entries["volumes"] = demands.volumes.tolist()
    if (times := demands.times) is not None:
        ticks = times.astype(np.int64) if times.dtype.kind in "mM" else times
        entries["demand_times"] = {
            "times": ticks.tolist(),
            "type": str(times.dtype),
            "zone": demands.zone,
        }
    return entries


def _restore_demands(manifest: Mapping[str, Any], network: Network) -> Demands | None:
    if not manifest["demands"]:
        return None
    indices = {node: index for index, node in enumerate(network.nodes)}
    origins, destinations = (np.array([indices[n] for n in nodes]) for nodes in manifest["demands"])
    demands = Demands(origins, destinations, np.array(manifest["volumes"], float))
    if entry := manifest.get("demand_times"):
        times = np.array(entry["times"]).astype(entry["type"])
        demands = demands.replace(times=times, zone=entry["zone"])
    return demands
