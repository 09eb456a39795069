"""Loss parsing and validation: a number from 0 to a bound, NaN if unmeasured, or inf if down."""

import math
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from graphs.arrays import fill_masked, get_edge_labels
from graphs.jit import Flags, Floats, Indices, kernel
from graphs.jit.vectors import as_bits, from_bits
from graphs.network import Network, Node
from graphs.path import Path
from graphs.validation import to_float

MAX_LOSS = 1e100
"""Far above any measurement, and far enough below the maximum float that no total overflows."""
LOST_ROUND = 10
"""The default `timeout`, as a multiple of the cost of a delivered round."""


@kernel
def find_finite_peak(losses: Floats) -> float:
    """Return the maximum finite loss, or infinity if any loss is negative."""
    max_bits = 0
    for edge in range(len(losses)):
        loss = losses[edge]
        max_bits = max(max_bits, as_bits(np.inf if loss < 0 else loss if loss < np.inf else 0.0))
    return from_bits(max_bits)


def parse_loss_row(
    network: Network, losses: Any, round_: int, singular: str = "loss", plural: str = "losses"
) -> Floats:
    """Return a new loss array from one number per edge, or from a mapping (other edges get NaN).

    `singular` and `plural` name the values in error messages.
    """
    labels = get_edge_labels(losses)
    try:
        values = list(losses.values()) if isinstance(losses, Mapping) else fill_masked(losses)
        values = np.array(values, float, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"round {round_}: {plural} must be numbers: {error}") from None
    if labels is not None and values.ndim == 1:
        row = np.full(network.n_edges, np.nan)
        row[network.get_distinct_edges(labels)] = values
        return row
    if values.shape != (network.n_edges,):
        raise ValueError(
            f"round {round_}: expected a {singular} for each of the {network.n_edges} edges, "
            f"not shape {values.shape}"
        )
    return values


def require_node_list(nodes: object) -> None:
    if isinstance(nodes, str) or not isinstance(nodes, Iterable):
        raise ValueError(f"expected a graphs.Path or a list of its nodes, not {nodes!r}")


def get_path_edges(network: Network, path: Path | Iterable[Node]) -> Indices:
    """Return the edges of a node sequence, or of a `Path` on this network or an earlier version."""
    if not isinstance(path, Path):
        require_node_list(path)
        path = Path.through(network, path)
    edges = path.edges if path.network is network else network.get_edge_indices(path.links)
    if not len(edges) or len(set(edges.tolist())) < len(edges):
        raise ValueError("a measured path needs at least one link, and none of them twice")
    return edges.astype(np.uint32)


def validate_total(latency: Any) -> float:
    """Return `latency` as a float, checked to be from 0 to `MAX_LOSS`, NaN or infinity."""
    if type(latency) is float or (isinstance(latency, Real) and not isinstance(latency, bool)):
        value = to_float(latency)
        if not (value < 0 or MAX_LOSS < value < math.inf):
            return value
    raise ValueError(
        f"a latency is a number from 0 to {MAX_LOSS:g}, or inf for no answer, not {latency!r}"
    )


def parse_down_flags(network: Network, down: Any) -> Flags:
    """Return a boolean mask by edge, from a list of edges or from one boolean per edge."""
    if isinstance(down, str) or not isinstance(down, Iterable) or _is_one_link(network, down):
        indices = f", or edge indices, as in {list(down)}" if isinstance(down, tuple) else ""
        raise ValueError(f"down must be a list of links, as in [{down!r}]{indices}; not {down!r}")
    flags = np.zeros(network.n_edges, bool)
    labels = get_edge_labels(down)
    if isinstance(down, np.ndarray) and down.dtype == bool and down.shape == flags.shape:
        return down.copy()
    items = list(down.values() if isinstance(down, Mapping) else down)
    if items and all(isinstance(item, bool | np.bool_) for item in items):
        if labels is None and len(items) != len(flags):
            raise ValueError(f"down has {len(items):,} flags, but there are {len(flags):,} edges")
        flags[slice(None) if labels is None else network.get_distinct_edges(labels)] = items
        return flags
    edges = network.get_edge_indices(down if isinstance(down, Mapping) else items)
    flags[edges] = True
    if len(edges) == len(flags) > flags.sum() and edges.max() <= 1:
        raise ValueError(
            "down could be a mask of 0 and 1, or list edges 0 and 1; "
            "give booleans, or each edge once"
        )
    return flags


def _is_one_link(network: Network, down: Any) -> bool:
    """Return whether the tuple `down` could name one link, as `(7, 8)` may, rather than edges."""
    if not isinstance(down, tuple) or len(down) not in (2, 3):
        return False
    try:
        network.node_index(down[0]), network.node_index(down[1])
    except ValueError:
        return any(isinstance(part, str) for part in down)
    return True


def make_loss_error(network: Network, round_: int, losses: Floats, bound: float) -> ValueError:
    """Build the error for a round with a loss that is negative or above `bound`."""
    edge = np.argmax((losses < 0) | ((losses > bound) & (losses < np.inf)))
    if losses[edge] < 0:
        rule = "losses cannot be negative"
    elif bound < MAX_LOSS:
        rule = (
            f"loss_bound is {bound:g}; raise it, or leave out horizon and loss_bound to self-tune"
        )
    else:
        rule = f"the limit is {MAX_LOSS:g}; report a link that is down as inf"
    return ValueError(
        f"round {round_}: link {network.label(edge)} has loss {losses[edge]:g}, but {rule}"
    )
