"""The split ratios that minimise the peak utilisation, by linear programming with HiGHS."""

from __future__ import annotations

import graphlib
from collections.abc import Callable

import numpy as np

from graphs.jit import Floats
from graphs.network import Network
from graphs.search.adjacency import Adjacency, find_usable_edges
from graphs.validation import validate_integer
from routing.traffic.loading import Loading
from routing.traffic.model import Conditions

MAX_VARIABLES = 500_000
TRICKLE = 1e-9


def solve_min_max(
    network: Network,
    loading: Loading,
    conditions: Conditions,
    background: Floats,
    check_cancelled: Callable[[], None],
) -> None:
    """Write to `loading.splits` the flow of minimum peak utilisation, breaking ties by delay.

    There is one variable per destination and edge: a fraction of that destination's traffic.
    """
    import highspy
    from scipy import sparse

    node_count = network.n_nodes
    tails = network.tails
    heads = network.heads
    splits = loading.splits
    validate_integer(
        "min-max's destinations times edges", len(splits.roots) * len(tails), most=MAX_VARIABLES
    )
    curves = conditions.curves
    usable = ~conditions.down & ~network.drained
    arcs = []
    supply = np.zeros((len(splits.roots), node_count))
    for k, root in enumerate(splits.roots.tolist()):
        allowed = find_usable_edges(root, tails, heads, network.endpoint_only) & usable
        connected = Adjacency(node_count, heads, tails, allowed).count_hops(root) >= 0
        loading.inject_demands(k, supply[k])
        supply[k] *= connected
        arcs.append(np.flatnonzero(allowed & connected[heads] & supply[k].any()))
    volumes = np.maximum(supply.sum(axis=1), 1e-300)
    root_index = np.repeat(np.arange(len(arcs)), [len(a) for a in arcs])
    edge = np.concatenate(arcs)
    utilisation = volumes[root_index] / curves.capacity[edge]
    column = np.arange(len(edge))
    splits.stop[:] = splits.start
    if not len(edge):
        return
    unit = np.median(utilisation)
    head_is_not_root = heads[edge] != splits.roots[root_index]
    rows = (
        root_index * node_count + tails[edge],
        (root_index * node_count + heads[edge])[head_is_not_root],
        supply.size + edge,
    )
    matrix = sparse.csc_array(
        (
            np.r_[
                np.ones(len(edge)),
                -np.ones(head_is_not_root.sum()),
                utilisation / unit,
                -np.ones(len(tails)),
            ],
            (
                np.r_[*rows, supply.size + np.arange(len(tails))],
                np.r_[column, column[head_is_not_root], column, np.full(len(tails), len(edge))],
            ),
        )
    )
    balance = (supply / volumes[:, None]).ravel()
    upper_bounds = -background / curves.capacity / unit
    highs = highspy.Highs()
    zeros = np.zeros(len(edge) + 1)
    highs.setOptionValue("output_flag", False)
    highs.cbSimplexInterrupt.subscribe(lambda _: check_cancelled())
    highs.cbIpmInterrupt.subscribe(lambda _: check_cancelled())
    highs.addRows(
        matrix.shape[0],
        np.r_[balance, upper_bounds - np.inf],
        np.r_[balance, upper_bounds],
        0,
        [],
        [],
        [],
    )
    peak_objective = np.r_[zeros[1:], 1.0]
    highs.addCols(
        len(zeros),
        peak_objective,
        zeros,
        zeros + np.inf,
        matrix.nnz,
        matrix.indptr,
        matrix.indices,
        matrix.data,
    )
    mean_delay = curves.delay[~network.drained].mean() or 1.0
    delay = curves.delay[edge] / mean_delay + 1e-3  # so that no cycle has zero cost
    for costs in (
        peak_objective,
        np.r_[delay * np.maximum(volumes[root_index] / volumes.max(), 1e-3), 0.0],
    ):
        highs.changeColsCost(len(costs), np.arange(len(costs), dtype=np.int32), costs)
        highs.setOptionValue("solver", "ipm" if len(edge) > 5000 else "simplex")
        highs.run()
        if highs.getModelStatus() != highspy.HighsModelStatus.kOptimal:
            raise ValueError(f"min-max failed: {highs.modelStatusToString(highs.getModelStatus())}")
        flows = np.array(highs.getSolution().col_value)
        highs.changeColBounds(len(edge), 0.0, flows[-1] * (1 + 1e-7))
    for k, edges in enumerate(arcs):
        _list_flow(network, loading, k, edges, flows[:-1][root_index == k])


def _list_flow(
    network: Network, loading: Loading, k: int, edges: np.ndarray, flows: Floats
) -> None:
    """Append destination `k`'s `flows` to `loading.splits`, as shares.

    A node whose flow is below the solver's tolerance takes the fewest hops to a node with flow.
    """
    tails = network.tails.tolist()
    heads = network.heads.tolist()
    root = int(loading.splits.roots[k])
    out_flows: dict[int, dict[int, float]] = {root: {}}
    for edge, flow in zip(edges[flows > TRICKLE].tolist(), flows[flows > TRICKLE], strict=True):
        out_flows.setdefault(tails[edge], {})[edge] = flow
    successors = {
        node: [heads[edge] for edge in edge_flows] for node, edge_flows in out_flows.items()
    }
    listed = {root}

    def append_node(node: int, edge_flows: dict[int, float]) -> None:
        for edge, flow in edge_flows.items():
            loading.splits.append_arc(k, node, heads[edge], edge, flow / sum(edge_flows.values()))
            listed.add(node)

    for node in graphlib.TopologicalSorter(successors).static_order():
        append_node(
            node, {edge: f for edge, f in out_flows.get(node, {}).items() if heads[edge] in listed}
        )
    while frontier := {
        tails[e]: e for e in edges.tolist() if heads[e] in listed and tails[e] not in listed
    }:
        for node, edge in frontier.items():
            append_node(node, {edge: 1.0})
