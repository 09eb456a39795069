"""The loaders of networks, traces and demands. Readers that need pandas are imported on use."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from graphs import generators
from graphs.arrays import fill_masked
from graphs.attributes import roles
from graphs.attributes.links import LinkTable
from graphs.attributes.options import MATCHING_OPTIONS, MEASURE_OPTIONS, TABLE_OPTIONS, Reading
from graphs.attributes.pipeline import build_network, revise_network
from graphs.attributes.units import DATA_RATE
from graphs.demands import Demands
from graphs.io import files, formats
from graphs.io.series import matrices
from graphs.io.series.matching import LinkSeries, build_trace
from graphs.io.trace import Trace
from graphs.network import Network
from graphs.validation import make_unknown_name_error


def convert_demands(demands: Demands, network: Network) -> Demands:
    """`demands` in the unit of the capacities, with notes on what was assumed."""
    capacity_unit = network.units.get("capacity", "")
    notes = list(demands.notes)
    if demands.unit is None:
        name = (
            roles.CAPACITY.find_heading(name for name in network.edge_data if name != "capacity")
            or ""
        )
        if DATA_RATE.find_unit(name) not in ("", capacity_unit):
            raise ValueError(
                f"the demands name no unit, and the capacities were converted from {name} to "
                f"{capacity_unit}; put the demands' unit in their heading, as in mbps, "
                "or give it with an option such as --units value=Mbps"
            )
        if capacity_unit:
            notes.append(f"demands name no unit, so are taken in {capacity_unit}")
        return demands.replace(notes=tuple(notes))
    if not capacity_unit and demands.unit in DATA_RATE.units:
        capacity_unit = DATA_RATE.base_unit
        notes += _check_unitless_capacities(network, demands.unit)
    if demands.unit == capacity_unit or not capacity_unit:
        return demands.replace(notes=tuple(notes))
    if not {demands.unit, capacity_unit} <= DATA_RATE.units.keys():
        raise ValueError(
            f"the demands are in {demands.unit}, but the capacities are in {capacity_unit}"
        )
    notes.append(f"demands are converted from {demands.unit} to {capacity_unit}")
    factor = DATA_RATE.get_size(demands.unit) / DATA_RATE.get_size(capacity_unit)
    return demands.replace(volumes=demands.volumes * factor, notes=tuple(notes), unit=capacity_unit)


def _check_unitless_capacities(network: Network, demand_unit: str) -> list[str]:
    capacity = network.edge_data.get("capacity")
    if capacity is None or capacity.dtype != float or not (capacity > 0).any():
        return []
    median = np.median(capacity[capacity > 0])
    # Outside this range, the capacities may as well share the demands' unit.
    if demand_unit != DATA_RATE.base_unit and not 1e3 <= median < 1e6:
        raise ValueError(
            f"the demands are in {demand_unit}, but capacities such as {median:g} name no unit; "
            "put it in their heading, as in capacity_gbps"
        )
    return ["capacities name no unit, so are taken in Mbit/s"]


def load(source: Any, **options: Any) -> Network:
    """Load a file, a DataFrame, a catalogue key such as "sndlib/geant", or a recipe ("grid:8x8").

    The options are those of `graphs.Reading`. A trace gives the network of its own links.

    >>> load("sndlib/geant")
    <Network sndlib/geant: 22 nodes, 72 edges>
    """
    result = read_network_or_trace(source, Reading.from_options(options))
    return result.network if isinstance(result, Trace) else result


def load_trace(source: Any, network: Network | None = None, **options: Any) -> Trace:
    """Read a table, a DataFrame, a folder of matrices or an array, with the options of `Reading`.

    Links are matched to `network` by name. Without one, the trace's links are its own network.
    """
    return read_trace(source, network, Reading.from_options(options))


def load_demands(source: Any, network: Network, **options: Any) -> Demands:
    """The demands in a file, a folder, a DataFrame or a `Demands`, checked against `network`.

    Each flows one way, as written, and is in the unit of the network's capacities.
    The options are those of `graphs.Reading`.
    """
    return read_demands(source, network, Reading.from_options(options))


def read_network_or_trace(source: Any, reading: Reading) -> Network | Trace:
    with reading.column_log.check_matches():
        if hasattr(source, "columns"):
            from graphs.io.formats.edge_list import read_topology
            from graphs.io.tables.opening import open_frame

            result = read_topology(open_frame(source, reading), "trace", reading)
            return (
                formats.finish_links(result, reading) if isinstance(result, LinkTable) else result
            )
        if not isinstance(source, str | os.PathLike):
            raise ValueError(
                f"expected a file, a name or a DataFrame, not {type(source).__name__}; "
                "Network.from_networkx reads a graph"
            )
        name = os.fspath(source)
        if not (name and Path(name).exists()):
            return _read_named_network(name, reading)
        if Path(name).is_dir() or files.get_suffix(name) in matrices.ARRAY_SUFFIXES:
            return _read_trace(name, None, reading)
        return formats.read_network(Path(name), reading)


def read_trace(source: Any, network: Network | None, reading: Reading) -> Trace:
    with reading.column_log.check_matches():
        return _read_trace(source, network, reading)


def read_demands(source: Any, network: Network, reading: Reading) -> Demands:
    if not isinstance(network, Network):
        raise ValueError(f"demands need a Network, not {type(network).__name__}")
    with reading.column_log.check_matches():
        if isinstance(source, str | os.PathLike):
            with files.name_file_in_errors(source):
                return _check_demands(_read_demand_path(Path(source), network, reading), network)
        if hasattr(source, "columns"):
            from graphs.io.tables.opening import open_frame

            return _check_demands(
                _read_demand_table(open_frame(source, reading), network, reading), network
            )
        reading.reject_other_options((), "demands given as arrays")
        if not isinstance(source, Demands):
            raise ValueError(
                f"demands are a file, a DataFrame or a graphs.Demands, not {type(source).__name__}"
            )
        return _check_demands(source, network)


def _read_named_network(name: str, reading: Reading) -> Network:
    if re.match(r"[\w-]{2,}:", name):
        reading.reject_other_options(MEASURE_OPTIONS, "a generated network")
        network = generators.generate_network(name)
        if any(getattr(reading, option) for option in MEASURE_OPTIONS):
            return revise_network(network.replace(notes=()), reading)
        return network
    from graphs.io import catalogue

    key = {key.casefold(): key for key in catalogue.names()}.get(name.casefold())
    if key is not None:
        reading.reject_other_options(MEASURE_OPTIONS, "the catalogue")
        return build_network(Network, catalogue.read_links(key), reading)
    if Path(name).suffix or name.startswith((".", "/")):
        raise files.FileError(f"{name}: no such file")
    examples = [example for _, example in generators.GENERATORS.values()]
    raise make_unknown_name_error(
        "network", name, ["sndlib/geant", *examples, *catalogue.names()], most=4
    )


def _read_trace(source: Any, network: Network | None, reading: Reading) -> Trace:
    if network is not None and reading.directed is not None:
        raise ValueError("the option directed does not apply to a trace on a given network")
    if not isinstance(source, str | os.PathLike):
        return build_trace(_read_series(source, network, reading), network, reading, "trace")
    with files.name_file_in_errors(source):
        series = _read_series(Path(source), network, reading)
        return build_trace(series, network, reading, files.get_stem(source))


def _read_series(source: Any, network: Network | None, reading: Reading) -> LinkSeries:
    if not isinstance(source, Path) and not hasattr(source, "columns"):
        reading.reject_other_options(MATCHING_OPTIONS, "an array")
        return matrices.create_array_series(fill_masked(source), None, network)
    if isinstance(source, Path) and files.get_suffix(source) in matrices.ARRAY_SUFFIXES:
        reading.reject_other_options((*MATCHING_OPTIONS, "value"), "an array")
        return matrices.read_trace_arrays(source, network, reading)
    from graphs.io.series.directories import read_trace_directory
    from graphs.io.series.traces import read_series
    from graphs.io.tables.opening import open_frame, open_table

    if not isinstance(source, Path):
        return read_series(open_frame(source, reading), network, reading)
    if source.is_dir():
        reading.reject_other_options((*MATCHING_OPTIONS, *TABLE_OPTIONS), "a folder of matrices")
        return read_trace_directory(source, reading)
    return read_series(open_table(source, files.read_bytes(source), reading), network, reading)


def _read_demand_path(path: Path, network: Network, reading: Reading) -> Demands:
    if path.is_dir():
        from graphs.io.series.directories import read_demand_directory

        return read_demand_directory(path, lambda file: _read_demand_file(file, network, reading))
    demands = _read_demand_file(path, network, reading)
    if demands.times is not None and len(demands.times) == 1 and path.suffix != ".npz":
        return demands.replace(volumes=demands.volumes[0], times=None)
    return demands


def _read_demand_file(file: Path, network: Network, reading: Reading) -> Demands:
    if files.get_suffix(file) in matrices.ARRAY_SUFFIXES:
        reading.reject_other_options(("nodes", "value"), "demands given as arrays")
        demands = matrices.read_demand_arrays(file, network, reading)
        return convert_demands(demands, network) if demands.unit else demands
    from graphs.io.formats import sndlib, tntp
    from graphs.io.formats.numbered import read_repetita_demands
    from graphs.io.tables.opening import open_table

    content = files.read_bytes(file)
    if re.match(rb"\W*DEMANDS\s+\d+\s", content):
        reading.reject_other_options((), "REPETITA's demands")
        demands = read_repetita_demands(content.decode("utf-8-sig"), network.n_nodes)
        return convert_demands(demands, network)
    if re.search(rb"(?im)^\W*(<NUMBER OF ZONES>|Origin\s+\d+\s*$)", content[:20_000]):
        reading.reject_other_options((), "TNTP's trips")
        return tntp.read_trips(content.decode("utf-8-sig"), network.nodes)
    if re.search(rb"(?m)<network\b|\?SNDlib|^NODES\s*\(", content[:20_000]):
        reading.reject_other_options((), "SNDlib's demands")
        return convert_demands(sndlib.read_sndlib_demands(content, network), network)
    return _read_demand_table(open_table(file, content, reading), network, reading)


def _read_demand_table(table: Any, network: Network, reading: Reading) -> Demands:
    from graphs.io.series.demands import read_demand_table

    return convert_demands(read_demand_table(table, network, reading), network)


def _check_demands(demands: Demands, network: Network) -> Demands:
    if not len(demands.origins):
        raise ValueError("there are no demands between two different nodes")
    demands.check(network.nodes)
    return demands
