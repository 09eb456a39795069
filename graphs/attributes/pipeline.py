"""The stages that turn a parser's rows into a network, in their order."""

from numbers import Real

import numpy as np

from graphs.attributes import roads, roles
from graphs.attributes.columns import apply_units
from graphs.attributes.directions import expand_directions
from graphs.attributes.flags import check_multiplier, find_inactive_rows
from graphs.attributes.links import LinkTable, apply_node_attributes
from graphs.attributes.measures import (
    ZERO_PROBE_MESSAGE,
    apply_zero_rule,
    derive_measures,
    may_be_duration,
)
from graphs.attributes.options import MEASURE_OPTIONS, Reading
from graphs.attributes.units import normalise_heading, split_words
from graphs.multigraph import Graph
from graphs.validation import format_list, format_quantity


def build_network(
    cls: type[Graph], links: LinkTable, reading: Reading, estimates_delay: bool = True
) -> Graph:
    """Classify every column of `links`, apply those that change the result, and build a `cls`."""
    if not links.is_table:  # a table has had these before its cells became numbers
        _apply_options(links, reading)
    links.used.update(roles.RISK_GROUPS.find_all(links.names), roles.BUFFER.find_all(links.names))
    is_inactive_node = apply_node_attributes(links, reading)
    is_road = roads.is_road_table(links, reading)
    _check_parallel_rows(links)
    # Directions are inferred from all rows, or an edge that is down could return as a twin.
    expand_directions(links, reading.directed, roads.is_street_map(links))
    is_removed = is_inactive_node[links.tails] | is_inactive_node[links.heads]
    links.remove_rows(is_removed, "link", "at nodes that are out of service or not selected")
    is_inactive, status_names = find_inactive_rows(links)
    links.remove_rows(is_inactive, "link", f"out of service by {' or '.join(status_names)}")
    if is_road:
        roads.remove_closed_roads(links)
        roads.derive_road_columns(links, reading)
    else:
        if roles.CAPACITY.find_heading(links.names):
            check_multiplier(links, "capacity")
        if links.is_table:
            _remove_unanswered_probes(links, reading.zeros)
    derive_measures(links, reading, estimates_delay)
    links.note_unused()
    if links.graph_attributes:
        links.notes.append(f"graph attributes not used: {format_list(links.graph_attributes)}")
    return links.create_network(cls)


def revise_network(network: Graph, reading: Reading) -> Graph:
    """A finished network with the rows, delay, capacity or metric that `reading` chooses."""
    links = LinkTable.from_network(network)
    links.apply_filters(reading)
    apply_units(links, reading)
    has_options = any(getattr(reading, name) for name in (*MEASURE_OPTIONS, "zeros"))
    if has_options or links.aliases or np.isnan(links.data.get("delay", 0)).any():
        links.used.update({"capacity"}.intersection(links.names))
        derive_measures(links, reading)
    elif not (links.filtered or links.ignored):
        return network
    return links.create_network(type(network))


def _apply_options(links: LinkTable, reading: Reading) -> None:
    attributes = links.graph_attributes
    for spelling in reading.parse_ignored():
        for name in [n for n in attributes if normalise_heading(n) == normalise_heading(spelling)]:
            del attributes[name]
            reading.column_log.matched.add(spelling)
    _apply_defaults(links)
    links.apply_filters(reading)
    for name in apply_units(links, reading, attributes):
        del attributes[name]
    links.candidates += [
        name
        for name in links.numeric_names
        if may_be_duration(name) and not roles.IDENTIFIER.is_mentioned(name)
    ]
    links.candidates += [
        name
        for name in links.names
        if roles.CAPACITY.is_mentioned(name) or normalise_heading(name) in ("speed", "link_speed")
    ]
    for name, value in attributes.items():
        is_factor = not split_words(name).isdisjoint({"scale", "factor", "multiplier"})
        if is_factor and value != 1 and any(r.is_mentioned(name) for r in roles.MEASURES[:2]):
            raise ValueError(
                f"the graph attribute {name} = {value} may multiply the links' values; "
                f"apply it to them, and give --ignore {normalise_heading(name)}"
            )


def _apply_defaults(links: LinkTable) -> None:
    """Fill empty cells from graph attributes such as default_capacity."""
    for attribute, value in list(links.graph_attributes.items()):
        words = normalise_heading(attribute).split("_")
        stem = "_".join(word for word in words if word not in ("default", "edge", "link"))
        if "default" not in words or not roles.requires_numbers(stem) or value is None:
            continue
        try:
            default = float(value if isinstance(value, Real) else str(value))
        except ValueError:
            raise ValueError(f"the graph attribute {attribute} {value!r} is not a number") from None
        role = next(role for role in (*roles.MEASURES, roles.METRIC) if role.matches_heading(stem))
        name = role.find_heading(links.names)
        if name is not None and role.find_unit(name) != role.find_unit(stem):
            continue
        values = np.full(len(links), np.nan) if name is None else links.get_numbers(name)
        links.data[name or stem] = np.where(np.isnan(values), default, values)
        del links.graph_attributes[attribute]


def _check_parallel_rows(links: LinkTable) -> None:
    """Ask about a table's rows that would become parallel links, but may be samples or versions."""
    if not links.is_table or links.keys is not None:
        return
    snapshot_names = roles.SNAPSHOT.find_all(links.unresolved_names)
    may_be_samples = _may_be_samples(links)
    if not snapshot_names and not may_be_samples:
        return
    pairs = links.tails * len(links.nodes) + links.heads
    pair_count = len(np.unique(pairs))
    summary = f"{len(links):,} rows join only {format_quantity(pair_count, 'pair')} of nodes"
    if may_be_samples and len(links) >= 2 * pair_count > 2:
        raise ValueError(
            f"{summary}; name the column of times with --time or, if they are parallel links, "
            "the one that tells them apart with --key"
        )
    for name in snapshot_names:
        _, codes = links.encode_column(name)
        if len(np.unique(pairs * (codes.max() + 1) + codes)) >= 1.5 * pair_count:
            raise ValueError(
                f"{summary}, and differ in {name} ({links.describe_values(name)}); choose one "
                f"with --where {name}=VALUE or, if they are parallel links, give --ignore {name}"
            )


def _may_be_samples(links: LinkTable) -> bool:
    names = links.names
    delay_name = roles.DELAY.find_heading(names)
    if delay_name is None or roles.CAPACITY.find_heading(names) or roles.METRIC.find_heading(names):
        return False
    if any(name != delay_name and name in links.unresolved_names for name in links.candidates):
        return True
    return len(links.data) == 1 and not split_words(delay_name).isdisjoint({"rtt", "ping"})


def _find_probe_column(links: LinkTable) -> str | None:
    """The column of delays, if probes measured them: then a 0 may be one that failed."""
    if links.format == "square table":
        return "delay"
    name = roles.DELAY.find_heading(filter(roles.may_time_out, links.numeric_names))
    if name is None or "latency" not in split_words(name):
        return name
    has_loss = any("loss" in split_words(other) for other in links.names)
    return name if has_loss or np.inf in links.data[name] else None


def _remove_unanswered_probes(links: LinkTable, zeros: str | None) -> None:
    name = _find_probe_column(links)
    if name is None:
        if zeros is not None and not roles.CAPACITY.find_heading(links.names):
            raise ValueError(
                "the option zeros applies to an edge list only with RTTs or capacities"
            )
        return
    values = links.data[name].copy()
    is_ambiguous = (values == 0) & (links.tails != links.heads)
    if zeros is None and is_ambiguous.any() and (values > 0).any():
        label = links.label_row(is_ambiguous.argmax())
        raise ValueError(f"the latency of 0 on {label} {ZERO_PROBE_MESSAGE}")
    apply_zero_rule(values, zeros or "cost", links.notes)
    links.data[name] = values
    if (is_down := np.isinf(values)).any():
        links.notes.append(
            f"{format_quantity(links.count_links(is_down), 'link')} with no answer left out"
        )
        links.select_rows(np.flatnonzero(~is_down))
