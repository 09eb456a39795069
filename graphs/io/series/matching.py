"""Matching the series that a reader found to a network's edges, to make a trace."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphs.attributes.columns import format_cells
from graphs.attributes.directions import expand_directions
from graphs.attributes.links import LinkTable, select_keys
from graphs.attributes.measures import apply_zero_rule
from graphs.attributes.options import Reading
from graphs.attributes.units import normalise_heading
from graphs.io.trace import Trace
from graphs.multigraph import fold_name, format_link
from graphs.network import FIRST_SAMPLE, Link, Network
from graphs.validation import format_list, format_quantity

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]


@dataclass
class LinkSeries:
    """A column of `values` for each of the `links`, which are still only names."""

    links: list[Link]
    values: Floats
    format: str
    times: NDArray[Any] | None = None
    unit: str = ""
    notes: list[str] = field(default_factory=list)
    nodes: tuple[Any, ...] | None = None
    """Given by matrices, whose entries are always one-way."""
    zero_meaning: str | None = "cost"
    """The default of the option `zeros`, or None if the reader has already applied it."""
    loss_probabilities: Floats | None = None
    zone: str | None = None


def build_trace(series: LinkSeries, network: Network | None, reading: Reading, name: str) -> Trace:
    """The trace on `network` or, if that is None, on a network called `name` of its own links."""
    notes = series.notes
    _check_non_negative(series)
    if series.zero_meaning is not None:
        apply_zero_rule(series.values, reading.zeros or series.zero_meaning, notes)
    values, probed = _select_probed_links(series, reading, has_network=network is not None)
    links = [series.links[index] for index in probed]
    if network is None:
        network, columns = _create_network(links, series.nodes, reading)
        network = network.replace(name=name, format=series.format)
    else:
        network, columns = _match_links(network, links, reading, notes)
    if not np.array_equal(columns, np.arange(values.shape[1])):
        values = values.take(columns, axis=1)
        values[:, columns < 0] = network.delay[columns < 0] * network.get_delay_factor(series.unit)
    values = np.ascontiguousarray(values)
    lost = None
    if series.loss_probabilities is not None:
        lost = _order_losses(series.loss_probabilities[:, probed], columns, values, notes)
    if network.default_metric == "hops":
        first_samples = values[np.isfinite(values).argmax(axis=0), np.arange(network.n_edges)]
        first_samples[np.isinf(first_samples)] = np.nan
        network = network.replace(edge_data={**network.edge_data, FIRST_SAMPLE: first_samples})
    return Trace(network, values, series.times, series.unit, tuple(notes), lost, series.zone)


def _check_non_negative(series: LinkSeries) -> None:
    if (series.values < 0).any():
        row, column = np.argwhere(series.values < 0)[0]
        time = f"round {row}" if series.times is None else f"time {series.times[row]}"
        link = format_link(series.links[column])
        raise ValueError(f"{time}: link {link} is negative: {series.values[row, column]:g}")


def _select_probed_links(
    series: LinkSeries, reading: Reading, has_network: bool
) -> tuple[Floats, Ints]:
    """The values of the links that have any, with the option `missing` applied, and those links."""
    values = series.values
    is_gap = np.isnan(values)
    keeps_all = reading.missing == "down" and series.nodes is None
    probed = np.flatnonzero(~is_gap.all(axis=0) | keeps_all)
    if not len(probed):
        raise ValueError("the trace has no measurements")
    if unprobed_count := len(series.links) - len(probed):
        values = values[:, probed]
        is_gap = is_gap[:, probed]
        if not has_network and series.nodes is None:
            series.notes.append(
                f"{format_quantity(unprobed_count, 'link')} with no measurement left out"
            )
    if is_gap.any():
        series.notes.append(_describe_gaps(is_gap, [series.links[i] for i in probed], reading))
        if reading.missing == "down":
            values[is_gap] = np.inf
    return values, probed


def _describe_gaps(is_gap: NDArray[np.bool_], links: list[Link], reading: Reading) -> str:
    # With a measured round put before and after each link's series, gaps start and end in turn.
    changes = np.flatnonzero(np.diff(np.pad(is_gap.T, ((0, 0), (1, 1))).ravel()))
    lengths = changes[1::2] - changes[::2]
    link, start = divmod(int(changes[2 * lengths.argmax()]), len(is_gap) + 2)
    meaning = "unmeasured (--missing down makes them timeouts)"
    if reading.missing == "down":
        meaning = "timeouts"
    return (
        f"{format_quantity(lengths.sum(), 'missing value')} ({is_gap.mean():.2%}) "
        f"in {format_quantity(len(lengths), 'gap')} read as {meaning}; the longest is "
        f"{format_quantity(lengths.max(), 'round')}, on {format_link(links[link])} "
        f"from round {start:,}"
    )


def _order_losses(
    probabilities: Floats, columns: Ints, values: Floats, notes: list[str]
) -> Floats | None:
    """The probabilities of loss by edge, unless every round is either lost or delivered."""
    lost = np.where(np.isinf(values), 1.0, np.where(columns < 0, 0.0, probabilities[:, columns]))
    is_partial = (lost > 0) & (lost < 1)
    if not is_partial.any():
        return None
    notes.append(
        f"{format_quantity(is_partial.sum(), 'value')} with some packet loss, "
        f"{lost[is_partial].mean():.1%} on average, "
        "which is the chance that a round on that link is lost"
    )
    return np.ascontiguousarray(lost)


def _create_network(
    links: list[Link], nodes: tuple[Any, ...] | None, reading: Reading
) -> tuple[Network, Ints]:
    """The network that `links` make, and each edge's index among them."""
    tails = [link[0] for link in links]
    heads = [link[1] for link in links]
    if nodes is not None:
        indices = {node: index for index, node in enumerate(nodes)}
        ends = (np.array([indices[node] for node in names]) for names in (tails, heads))
        return Network(nodes, *ends), np.arange(len(links))  # type: ignore[arg-type]
    rows = Network.from_edges(tails, heads)
    if all(len(link) == 3 for link in links):
        rows = rows.replace(given_keys=tuple(link[2] for link in links))
    table = LinkTable.from_network(rows)
    expand_directions(table, reading.directed)
    return table.create_network(Network), table.lines


def _match_links(
    network: Network, links: list[Link], reading: Reading, notes: list[str]
) -> tuple[Network, Ints]:
    """The network without any dropped links, and each edge's series; -1 is its fixed delay."""
    network = _apply_key(network, reading.key)
    columns = _match_names(network, links, reading, notes)
    if network.twins is not None:
        uses_reverse = (columns < 0) & (network.twins >= 0) & (columns[network.twins] >= 0)
        columns[uses_reverse] = columns[network.twins[uses_reverse]]
        if uses_reverse.any():
            count = format_quantity(uses_reverse.sum(), "two-way link")
            notes.append(f"{count} probed one way only: that series serves both ways")
    is_unprobed = (columns < 0) & (network.tails != network.heads)
    if not is_unprobed.any():
        return network, columns
    unprobed_links = network.links[is_unprobed[network.links]]
    summary = f"{format_quantity(len(unprobed_links), 'link')} never probed"
    if reading.unprobed == "drop":
        notes.append(f"{summary}: dropped")
        return network.select_edges(np.flatnonzero(~is_unprobed)), columns[~is_unprobed]
    if reading.unprobed == "delay":
        notes.append(f"{summary}: given their fixed delay, in ms unless the trace names its unit")
        return network, columns
    raise ValueError(
        f"{summary}: {format_list(map(network.label, unprobed_links), 4)}; "
        "--unprobed drop removes them, and --unprobed delay gives them their fixed delay"
    )


def _apply_key(network: Network, key: str | None) -> Network:
    """The network's parallel links go by the same column as the trace's, if it has that."""
    if key is None or (cells := network.edge_data.get(normalise_heading(key))) is None:
        return network
    keys = select_keys(network.tails, network.heads, format_cells(cells.tolist()))
    return network.replace(given_keys=keys or network.given_keys)


def _match_names(network: Network, links: list[Link], reading: Reading, notes: list[str]) -> Ints:
    nodes = network.folded_names | {str(node): node for node in network.nodes}
    columns = np.full(network.n_edges, -1)
    unknown_links = []
    for column, link in enumerate(links):
        tail, head = (nodes.get(str(end), nodes.get(fold_name(end))) for end in link[:2])
        if tail is not None and head is not None and network.find_edges_between(tail, head):
            edge = network.edge_index((tail, head, *link[2:]))
            if columns[edge] >= 0:
                label = network.label(edge)
                raise ValueError(f"link {label} has a second series, {format_link(link)}")
            columns[edge] = column
        elif link[0] != link[1]:
            unknown_links.append(format_link(link))
    if unknown_links:
        summary = (
            f"{format_quantity(len(unknown_links), 'link')} of the trace not in {network.name}"
        )
        if reading.extra != "ignore" or (columns < 0).all():
            raise ValueError(
                f"{summary}: {format_list(unknown_links, 4)}; --extra ignore skips them"
            )
        notes.append(f"{summary}: ignored")
    return columns
