"""A series as a directory with a file for each round."""

from __future__ import annotations

import io
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from graphs.attributes.options import Reading
from graphs.attributes.units import DURATION
from graphs.demands import Demands
from graphs.io import files
from graphs.io.series.matching import LinkSeries
from graphs.io.series.matrices import create_array_series
from graphs.io.tables.headings import Square, is_square, read_square
from graphs.io.tables.opening import open_table
from graphs.io.trace import check_series_size
from graphs.multigraph import fold_name
from graphs.validation import format_list, format_quantity


def read_trace_directory(directory: Path, reading: Reading) -> LinkSeries:
    """A square matrix in each file, with or without labels."""
    round_files, notes = _list_round_files(directory)
    squares: list[Square] = []
    for file in round_files:
        with files.name_file_in_errors(file):
            squares.append(_read_matrix(file, reading))
            _check_same_layout(squares[-1], squares[0])
            check_series_size(len(round_files), squares[-1].values.size)
    if squares[0].nodes:
        series = _stack_labelled_squares(squares)
    else:
        series = create_array_series(np.array([square.values for square in squares]), None, None)
    series.unit = squares[0].unit
    series.format = "folder of matrices"
    series.zero_meaning = "unmeasured"
    series.notes += notes
    return series


def read_demand_directory(directory: Path, read_file: Callable[[Path], Demands]) -> Demands:
    """One matrix in each file. A pair that a file lacks has no traffic in that round."""
    round_files, notes = _list_round_files(directory)
    matrices = []
    for file in round_files:
        with files.name_file_in_errors(file):
            matrices.append(read_file(file))
            if np.atleast_2d(matrices[-1].volumes).shape[0] != 1:
                raise ValueError("it holds a series, but each file of a directory is one round")
            if matrices[-1].unit != matrices[0].unit:
                raise ValueError(f"either it or {round_files[0].name} names no unit")
    ends = np.concatenate([matrix.origins << 32 | matrix.destinations for matrix in matrices])
    pairs, columns = np.unique(ends, return_inverse=True)
    check_series_size(len(matrices), len(pairs))
    sizes = [len(matrix.origins) for matrix in matrices]
    cells = np.repeat(np.arange(len(matrices)), sizes) * len(pairs) + columns
    entries = np.concatenate([matrix.volumes.ravel() for matrix in matrices])
    volumes = np.zeros((len(matrices), len(pairs)))
    np.add.at(volumes.reshape(-1), cells, entries)
    if empty_count := sizes.count(0):
        notes.append(f"{format_quantity(empty_count, 'file')} with no demands read as no traffic")
    file_times = [matrix.times for matrix in matrices if matrix.times is not None]
    times = None
    if len(file_times) == len(matrices):
        order = np.argsort(np.concatenate(file_times), kind="stable")
        times = np.concatenate(file_times)[order]
        volumes = volumes[order]
    all_notes = (*matrices[0].notes, *notes)
    return Demands(
        pairs >> 32, pairs & 0xFFFFFFFF, volumes, times, all_notes, unit=matrices[0].unit
    )


def _list_round_files(directory: Path) -> tuple[list[Path], list[str]]:
    """The one series of numbered files, in the order of those numbers, and notes on it."""
    families: dict[str, list[Path]] = {}
    for file in directory.iterdir():
        if file.is_file() and re.search(r"\d", file.name) and not file.name.startswith("."):
            template = re.sub(r"\d+", "#", file.name.lower().removesuffix(".gz"))
            families.setdefault(template, []).append(file)
    candidates = [family for family in families.values() if len(family) > 1]
    candidates = candidates or list(families.values())
    if len(candidates) != 1:
        problem = f"it has several: {format_list(families)}" if candidates else "it has none"
        raise ValueError(f"a folder should hold one series of numbered matrix files, and {problem}")
    round_files = sorted(candidates[0], key=lambda file: _extract_numbers(file.name))
    notes = [f"the rounds run from {round_files[0].name} to {round_files[-1].name}"]
    others = [family for family in families.values() if family is not candidates[0]]
    if others:
        names = format_list(file.name for family in others for file in family)
        notes.append(f"files outside the series are skipped: {names}")
    return round_files, notes


def _extract_numbers(name: str) -> list[float]:
    if re.search(r"(?<!\d)\d\d[-_.]\d\d[-_.](19|20)\d\d(?!\d)", name):
        raise ValueError(f"names like {name} do not sort by time; put the year first")
    return [float(number) for number in re.findall(r"\d+\.\d+(?![.\d]*\d)|\d+", name)]


def _read_matrix(file: Path, reading: Reading) -> Square:
    content = files.read_bytes(file)
    # numpy is ten times quicker on a small plain file; the table reader knows the other spellings.
    if not re.search(rb"[^\d\s.eE+-]|\t\t|\A\t", content) and reading.decimal is None:
        with suppress(ValueError):
            values = np.loadtxt(io.BytesIO(content), ndmin=2)
            return Square([], np.where(values == -1, np.inf, values), "")
    table = open_table(file, content, reading)
    if is_square(table):
        return read_square(table, DURATION, reading)
    if table.has_header:
        raise ValueError(
            f"line {table.lines[0] - 1} has headings that name no rows of a square table: "
            + format_list(table.names, 3)
        )
    return Square([], *table.read_amounts(table.names, DURATION, has_timeouts=True))


def _check_same_layout(square: Square, first: Square) -> None:
    if (bool(square.nodes), bool(square.unit)) != (bool(first.nodes), bool(first.unit)):
        raise ValueError("either it or the first file has labels or units that the other lacks")
    size = len(first.values)
    row_count, column_count = square.values.shape
    if not square.nodes and (row_count, column_count) != (size, size):
        raise ValueError(
            f"it has {row_count} rows of {column_count}, where {size} of {size} are expected"
        )


def _stack_labelled_squares(squares: list[Square]) -> LinkSeries:
    """Nodes are matched by name, as a provider adds and reorders its regions."""
    nodes = {fold_name(node): node for square in squares for node in square.nodes}
    indices = {key: index for index, key in enumerate(nodes)}
    check_series_size(len(squares), len(nodes) ** 2)
    cube = np.full((len(squares), len(nodes), len(nodes)), np.nan)
    for matrix, square in zip(cube, squares, strict=True):
        rows = [indices[fold_name(node)] for node in square.nodes]
        factor = DURATION.get_size(square.unit) / DURATION.get_size(squares[0].unit)
        matrix[np.ix_(rows, rows)] = square.values * factor
    return create_array_series(cube, np.array(list(nodes.values())), None)
