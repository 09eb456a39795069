"""Synthetic networks. Each is a function of its sizes and its seed, with delays in ms."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphs.network import Network
from graphs.validation import make_unknown_name_error, validate_integer

MAX_GENERATED_EDGES = 20_000_000


def grid_dag(rows: int, columns: int, seed: int = 0) -> Network:
    """Generate a grid whose edges run right and down."""
    _check_edge_count(2 * rows * columns, rows=rows, columns=columns)
    index = np.arange(rows * columns).reshape(rows, columns)
    tails = np.concatenate([index[:, :-1].ravel(), index[:-1].ravel()])
    heads = np.concatenate([index[:, 1:].ravel(), index[1:].ravel()])
    order = np.argsort(tails, kind="stable")
    row, column = np.divmod(index.ravel(), columns)
    return _build_network(
        f"grid-dag:{rows}x{columns}", tails[order], heads[order], column, -row, seed
    )


def grid(rows: int, columns: int, seed: int = 0) -> Network:
    """Generate a grid of two-way links."""
    _check_edge_count(4 * rows * columns, rows=rows, columns=columns)
    return grid_dag(rows, columns, seed).two_way().replace(name=f"grid:{rows}x{columns}")


def layered(layers: int, width: int, seed: int = 0) -> Network:
    """Generate a source, fully connected layers and a target: `width ** layers` paths."""
    _check_edge_count(layers * width * width, layers=layers, width=width)
    inner = 1 + np.arange(layers * width).reshape(layers, width)
    tails = [np.zeros(width, int), np.repeat(inner[:-1], width), inner[-1]]
    heads = [inner[0], np.tile(inner[1:], width).ravel(), np.full(width, inner.size + 1)]
    layer, index = np.divmod(inner.ravel() - 1, width)
    x = np.r_[-1, layer, layers]
    y = np.r_[0, index - (width - 1) / 2, 0]
    name = f"layered:{layers}x{width}"
    return _build_network(name, np.concatenate(tails), np.concatenate(heads), x, y, seed)


def parallel(links: int, stages: int = 1, seed: int = 0) -> Network:
    """Generate `stages` stages in series, each of `links` parallel links of equal delay."""
    _check_edge_count(links * stages, links=links, stages=stages)
    tails = np.repeat(np.arange(stages), links)
    x = np.arange(stages + 1)
    network = _build_network(f"parallel:{links}x{stages}", tails, tails + 1, x, 0 * x, seed)
    return network.replace(edge_data={"delay": np.ones(len(tails))}, notes=())


def random_dag(nodes: int, degree: int = 3, seed: int = 0) -> Network:
    """Generate a chain with random forward shortcuts, with up to `degree` edges per node."""
    _check_edge_count(nodes * degree, nodes=nodes - 1, degree=degree)
    random = np.random.default_rng([seed, 1])
    tails = np.repeat(np.arange(nodes - 1), degree)
    heads = random.integers(tails + 1, np.minimum(tails + 4 * degree, nodes))
    heads[::degree] = tails[::degree] + 1
    tails, heads = np.divmod(np.unique(tails * nodes + heads), nodes)
    name = f"random-dag:{nodes}x{degree}"
    return _build_network(name, tails, heads, np.arange(nodes), random.random(nodes), seed)


def geometric(nodes: int, degree: int = 8, seed: int = 0) -> Network:
    """Generate random points in a 1,000 km square, each linked to those nearby."""
    from scipy.spatial import KDTree

    _check_edge_count(nodes * degree, nodes=nodes - 1, degree=degree)
    points = 1000 * np.random.default_rng(seed).random((nodes, 2))
    pairs = KDTree(points).query_pairs(
        1000 * np.sqrt(degree / np.pi / nodes), output_type="ndarray"
    )
    tails, heads = np.unique(pairs, axis=0).T
    km = np.linalg.norm(points[tails] - points[heads], axis=1)
    network = _build_network(
        f"geometric:{nodes}x{degree}", tails, heads, points[:, 0], points[:, 1], seed
    )
    notes = ("delay is 5 µs per km of link length",)
    return network.replace(edge_data={"km": km, "delay": 0.005 * km}, notes=notes).two_way()


GENERATORS: dict[str, tuple[Callable[..., Network], str]] = {
    "grid": (grid, "grid:8x8"),
    "grid-dag": (grid_dag, "grid-dag:8x8"),
    "layered": (layered, "layered:6x4"),
    "parallel": (parallel, "parallel:5"),
    "random-dag": (random_dag, "random-dag:50"),
    "geometric": (geometric, "geometric:200"),
}


def generate_network(recipe: str) -> Network:
    """Generate the network that `recipe` describes, such as "grid:8x8" or "grid:8x8:seed=3"."""
    kind, _, arguments = recipe.partition(":")
    if kind not in GENERATORS:
        raise make_unknown_name_error("generator", kind, GENERATORS)
    generator, example = GENERATORS[kind]
    match = re.fullmatch(r"(\d+)(?:x(\d+))?(?::seed=(\d+))?", arguments.lower())
    if not match or ("x" in example and not match[2]):
        raise ValueError(f"cannot read {recipe!r}: write it like {example} or {example}:seed=3")
    sizes = [int(size) for size in match.groups()[:2] if size]
    return generator(*sizes, seed=int(match[3] or 0)).replace(name=recipe)


def _check_edge_count(edge_count: int, **sizes: int) -> None:
    for name, size in sizes.items():
        validate_integer(f"the number of {name}", size)
    validate_integer("the number of edges to generate", edge_count, most=MAX_GENERATED_EDGES)


def _build_network(
    name: str, tails: NDArray[Any], heads: NDArray[Any], x: NDArray[Any], y: NDArray[Any], seed: int
) -> Network:
    return Network(
        tuple(range(len(x))),
        tails,
        heads,
        {"delay": np.random.default_rng(seed).uniform(2, 8, len(tails))},
        {"x": x, "y": y},
        name=name,
        format="generator",
        notes=("delays are drawn uniformly from 2 to 8 ms",),
    )
