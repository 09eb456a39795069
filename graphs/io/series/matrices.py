"""Series as [round, from, to] arrays: in memory, in .npy and .npz files, or a file a round."""

from __future__ import annotations

import io
import math
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphs.attributes.options import Reading
from graphs.attributes.units import DATA_RATE, DURATION, Quantity
from graphs.demands import Demands
from graphs.io import files
from graphs.io.series.matching import LinkSeries
from graphs.io.trace import MAX_CELLS
from graphs.network import Network
from graphs.validation import TooLarge, format_list, make_unknown_name_error

ARRAY_SUFFIXES = (".npy", ".npz")
DEMAND_KEYS = ("demand", "demands")

Arrays = dict[str, NDArray[Any]]


def read_trace_arrays(file: Path, network: Network | None, reading: Reading) -> LinkSeries:
    arrays = _read_arrays(file)
    key = _choose_array(arrays, reading.value)
    if key in DEMAND_KEYS and reading.value is None:
        raise ValueError(
            f"it holds demands, {arrays[key].shape} by round, from and to, and not latencies; "
            f"give a network, with --demands {file.name}"
        )
    series = create_array_series(arrays[key], arrays.get("nodes"), network)
    series.times = _get_times(arrays, len(series.values))
    series.unit = _get_unit(arrays, key, DURATION)
    series.notes += _describe_unused(arrays, key)
    return series


def create_array_series(
    array: NDArray[Any], nodes: NDArray[Any] | None, network: Network | None
) -> LinkSeries:
    if array.ndim == 2 and network is not None and array.shape[1] == network.n_edges:
        links = [network.link(edge) for edge in range(network.n_edges)]
        return LinkSeries(links, array.astype(float), "array")
    _check_cube(array)
    names = _list_node_names(nodes, array.shape[1])
    tails, heads = np.nonzero(~np.eye(len(names), dtype=bool))
    values = array.reshape(len(array), -1).take(tails * len(names) + heads, axis=1)
    pairs = zip(tails.tolist(), heads.tolist(), strict=True)
    links = [(names[tail], names[head]) for tail, head in pairs]
    return LinkSeries(
        links, values.astype(float, copy=False), "[round, from, to] array", nodes=names
    )


def read_demand_arrays(file: Path, network: Network, reading: Reading) -> Demands:
    """A matrix for each round. Its nodes are under the key `nodes`, or are called 0 to n - 1."""
    arrays = _read_arrays(file)
    default_key = next((key for key in DEMAND_KEYS if key in arrays), None)
    key = _choose_array(arrays, reading.value or default_key)
    cube = arrays[key]
    _check_cube(cube)
    node_count = cube.shape[1]
    names = _list_node_names(arrays.get("nodes"), node_count)
    if reading.nodes not in (None, "positions"):
        raise make_unknown_name_error("value for nodes of an array", reading.nodes, ["positions"])
    if reading.nodes is None and ("nodes" in arrays or set(names) == set(map(str, network.nodes))):
        indices = np.array([network.node_index(name) for name in names])
    elif node_count != network.n_nodes:
        raise ValueError(
            f"it has {node_count} nodes and no 'nodes' key, but the network has {network.n_nodes}"
        )
    elif reading.nodes == "positions":
        indices = np.arange(node_count)
    else:
        raise ValueError(
            f"it has no 'nodes' key, and the network's nodes are not called 0 to {node_count - 1}; "
            f"add that key or, if its order is {format_list(network.nodes, 4)}, give "
            "--nodes positions"
        )
    origins, destinations = np.nonzero(~np.eye(node_count, dtype=bool))
    notes = _describe_unused(arrays, key)
    if cube.diagonal(axis1=1, axis2=2).any():
        notes.append("traffic from a node to itself crosses no link, and is left out")
    return Demands(
        indices[origins],
        indices[destinations],
        cube[:, origins, destinations],
        _get_times(arrays, len(cube)),
        tuple(notes),
        unit=_get_unit(arrays, key, DATA_RATE) or None,
    )


def _get_times(arrays: Arrays, round_count: int) -> NDArray[Any] | None:
    times = arrays.get("times")
    if times is not None and times.shape != (round_count,):
        raise ValueError(f"'times' has shape {times.shape}, but there are {round_count:,} rounds")
    return times


def _get_unit(arrays: Arrays, key: str, quantity: Quantity) -> str:
    """The unit under the key `unit`, or at the end of the array's own `key`."""
    if "unit" not in arrays:
        return quantity.find_unit(key)
    spelling = str(arrays["unit"].astype(str).item())
    if not (symbol := quantity.parse_unit(spelling)):
        raise make_unknown_name_error("unit", spelling, quantity.units)
    return symbol


def _describe_unused(arrays: Arrays, key: str) -> list[str]:
    names = [name for name in arrays if name not in (key, "nodes", "times", "unit")]
    return [f"arrays not used: {format_list(names)}"] if names else []


def _read_arrays(file: Path) -> Arrays:
    content = files.read_bytes(file)
    if content.startswith(b"\x93NUMPY"):
        return {"array": _read_array(io.BytesIO(content))}
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return {Path(name).stem: _read_array(archive.open(name)) for name in archive.namelist()}
    except (zipfile.BadZipFile, RuntimeError) as error:
        raise ValueError(f"it is cut short or is not a numpy file ({error})") from None


def _read_array(stream: Any) -> NDArray[Any]:
    npy = np.lib.format
    is_version_1 = npy.read_magic(stream) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    if dtype.hasobject:
        raise ValueError(
            "it holds pickled Python objects, which are never loaded; save plain arrays"
        )
    if math.prod(shape) * max(dtype.itemsize, 8) > 8 * MAX_CELLS:
        raise TooLarge(f"an array of shape {shape} is past the limit of {MAX_CELLS:,} values")
    stream.seek(0)
    return npy.read_array(stream, allow_pickle=False)


def _choose_array(arrays: Arrays, key: str | None) -> str:
    if key is not None:
        if key not in arrays:
            raise make_unknown_name_error("array", key, arrays)
        return key
    keys = [name for name in arrays if arrays[name].ndim == 3]
    keys = keys or [name for name in arrays if arrays[name].ndim == 2]
    if len(keys) != 1:
        shapes = format_list(f"{name} {array.shape}" for name, array in arrays.items())
        raise ValueError(
            f"expected one [round, from, to] array, or --value to pick one, among {shapes}"
        )
    return keys[0]


def _check_cube(array: NDArray[Any]) -> None:
    is_cube = array.ndim == 3 and array.shape[1] == array.shape[2] and array.size > 0
    if not is_cube or array.dtype.kind not in "biuf":
        raise ValueError(
            "expected numbers by [round, from, to], or by [round, edge] for a given network, "
            f"not {array.dtype} of shape {array.shape}"
        )


def _list_node_names(nodes: NDArray[Any] | None, node_count: int) -> tuple[str, ...]:
    if nodes is None:
        return tuple(map(str, range(node_count)))
    if nodes.shape != (node_count,):
        raise ValueError(
            f"'nodes' has shape {nodes.shape}, but the matrices have {node_count} rows"
        )
    return tuple(nodes.astype(str).tolist())
