"""What was understood from a network or a trace."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from graphs.attributes.measures import describe_drained_edges
from graphs.enumeration import count_paths
from graphs.io.file_options import FileOptions
from graphs.io.trace import Trace, format_time
from graphs.network import Demands, Network, Node
from graphs.problem import Problem, far_pair, label_components
from graphs.validation import NoPath, TooLarge, format_list, format_quantity
from routing.experiments.records import to_json_value
from routing.reports.tables import format_number

Facts = dict[str, Any]


def describe_network(
    name: str,
    source: Node | None,
    target: Node | None,
    losses: str | None,
    reading: Facts,
    demands: str | None = None,
) -> Facts:
    sources = {"losses": losses, "demands": demands}
    file_options = FileOptions(reading, name, [kind for kind in sources if sources[kind]])
    with file_options.check_columns():
        network, trace = file_options.read_network()
        if losses is not None:
            trace = file_options.read_trace(losses, network)
            network = trace.network
        if demands is not None:
            network = network.replace(demands=file_options.read_demands(demands, network))
    loops = network.tails[network.links] == network.heads[network.links]
    two_way = network.n_edges - network.n_links
    facts: Facts = {
        "name": network.name,
        "format": network.format,
        "nodes": network.n_nodes,
        "links": network.n_links,
        "edges": network.n_edges,
        "two_way_links": two_way,
        "self_loops": loops.sum(),
        "parallel_edges": network.n_edges
        - len(np.unique(network.tails * network.n_nodes + network.heads)),
        "components": len(np.unique(label_components(network, connection="weak"))),
        "strong_components": len(np.unique(label_components(network))),
        "first_nodes": network.nodes[:6],
        "edge_attributes": {name: _describe_attribute(network, name) for name in network.edge_data},
        "node_attributes": list(network.node_data),
        "demands": 0 if network.demands is None else len(network.demands.origins),
        "risk_groups": list(network.risk_groups()),
        "metric": network.default_metric,
        "pair": _describe_pair(network, source, target),
        "notes": [*network.notes, *describe_drained_edges(network.drained)],
    }
    if network.demands is not None:
        totals = np.atleast_1d(network.demands.volumes.sum(axis=-1))
        unit = network.units.get("capacity", "")
        facts["traffic"] = {
            **_describe_span(network.demands, len(totals)),
            **_describe_range(totals, unit),
        }
        facts["notes"] += network.demands.notes
    if isinstance(trace, Trace):
        down = np.isinf(trace.values)
        facts["trace"] = {
            **_describe_span(trace, len(trace.values)),
            **_describe_range(trace.values[np.isfinite(trace.values)], trace.unit),
            "lost": (down if trace.lost is None else trace.lost).mean(),
        }
        facts["notes"] += trace.notes
    return to_json_value(facts)


def _describe_span(series: Trace | Demands, rounds: int) -> Facts:
    times = series.times if series.dates is None else series.dates
    ends = None if times is None else [format_time(time) for time in times[[0, -1]]]
    return {"rounds": rounds, "times": ends, "zone": series.zone}


def _describe_attribute(network: Network, name: str) -> Facts:
    values = network.edge_data[name]
    if values.dtype != float:
        return {"text": True}
    unit = (
        network.delay_unit
        if name == "delay"
        else network.units.get(name, ("km" if name == "km" else ""))
    )
    return {**_describe_range(values[~np.isnan(values)], unit), "missing": np.isnan(values).sum()}


def _describe_range(values: Any, unit: str) -> Facts:
    lowest, median, highest = (
        np.quantile(values, [0, 0.5, 1], method="lower") if len(values) else [None] * 3
    )
    return {"unit": unit, "min": lowest, "median": median, "max": highest}


def _describe_pair(network: Network, source: Node | None, target: Node | None) -> Facts:
    try:
        problem = Problem.of(network, *far_pair(network, source, target))
    except NoPath as error:
        return {"paths": 0, "problem": str(error)}
    try:
        static_nodes = problem.shortest_path(network.compute_routing_weights()).nodes
    except NoPath:  # every path has a drained edge
        static_nodes = ()
    facts = {
        "source": problem.source,
        "target": problem.target,
        "static_path": static_nodes,
    }
    try:
        paths = count_paths(problem)
    except TooLarge as error:
        return {**facts, "paths": None, "problem": str(error)}
    if paths == np.inf:
        return {**facts, "paths": None, "problem": "there are more than 1e308 paths"}
    return {**facts, "paths": int(paths) if paths < 2**53 else paths}


def format_description(facts: Facts) -> Iterator[tuple[str, str]]:
    def format_range(amounts: Facts) -> str:
        if "text" in amounts:
            return "text"
        lowest, median, highest = (
            format_number(amounts[key], 3) for key in ("min", "median", "max")
        )
        missing = f"; missing on {amounts['missing']:,} edges" if amounts.get("missing") else ""
        return f"{lowest} to {highest} {amounts['unit']}".rstrip() + f", median {median}{missing}"

    def format_span(series: Facts) -> str:
        times = ", from {} to {}".format(*series["times"]) if series["times"] else ""
        return (
            format_quantity(series["rounds"], "round") + times + (" UTC" if series["zone"] else "")
        )

    one_way = facts["links"] - facts["two_way_links"]
    pair = facts["pair"]
    yield "network", f"{facts['name']} ({facts['format']})"
    yield (
        "size",
        f"{facts['nodes']:,} nodes, {facts['links']:,} links, {facts['edges']:,} directed edges",
    )
    yield "direction", f"{facts['two_way_links']:,} two-way and {one_way:,} one-way links"
    if facts["self_loops"] or facts["parallel_edges"]:
        yield (
            "",
            f"{facts['self_loops']:,} self-loops, {facts['parallel_edges']:,} parallel edges",
        )
    yield (
        "components",
        f"{facts['components']:,}"
        + (f" ({facts['strong_components']:,} strong)" if one_way else ""),
    )
    yield (
        "nodes",
        "; ".join(map(str, facts["first_nodes"])) + ("; ..." if facts["nodes"] > 6 else ""),
    )
    if facts["node_attributes"]:
        yield "", f"with {format_list(facts['node_attributes'])}"
    for position, (name, amounts) in enumerate(facts["edge_attributes"].items()):
        yield ("attributes" if position == 0 else ""), f"{name}: {format_range(amounts)}"
    yield "metric", f"static routing uses {facts['metric']}"
    if groups := facts["risk_groups"]:
        yield "risk groups", format_list(groups)
    if (traffic := facts.get("traffic")) is None:
        yield "demands", "none"
    elif traffic["rounds"] == 1:
        total = f"{format_number(traffic['max'], 3)} {traffic['unit']}".rstrip()
        yield "demands", f"{format_quantity(facts['demands'], 'pair')}, {total} in all"
    else:
        yield "demands", f"{format_quantity(facts['demands'], 'pair')} over {format_span(traffic)}"
        yield "", f"in all: {format_range(traffic)}"
    if trace := facts.get("trace"):
        yield "trace", format_span(trace)
        yield "", f"values: {format_range(trace)}"
        if trace["lost"]:
            yield "", f"lost: {trace['lost']:.2%}, over all links and rounds"
    if "problem" in pair:
        yield "paths", pair["problem"]
    else:
        paths = f"{pair['paths']:,}" if isinstance(pair["paths"], int) else f"{pair['paths']:.3g}"
        yield "paths", f"{paths} from {pair['source']} to {pair['target']}"
    if stops := pair.get("static_path"):
        shown = stops if len(stops) <= 12 else [*stops[:5], "...", *stops[-5:]]
        yield "", f"the static one has {len(stops) - 1:,} hops: {' -> '.join(map(str, shown))}"
