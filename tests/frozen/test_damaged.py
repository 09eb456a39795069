"""A saved file with an integer out of range is refused, or works. It never crashes a kernel."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import routing
from routing.serialization import VERSION, Archive
from tests.frozen.freeze import BEFORE, SERVICES
from tests.helpers import step

DIRECTORY = Path(__file__).parent / f"format{VERSION}"
FILES = sorted([*DIRECTORY.glob("cycles-*.policy"), *DIRECTORY.glob("*.service")])


def list_damaged_archives(archive):
    for key, values in archive.arrays.items():
        if values.dtype.kind in "iu" and values.size:
            replacements = [np.full(values.shape, value) for value in (10**9, -(10**9), 0, 1)]
            if values.ndim == 1:
                replacements += [np.tile(values, 1000), values[::-1]]
            for replacement in replacements:
                yield archive._replace(arrays={**archive.arrays, key: replacement})


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.name)
def test_integer_out_of_range_is_refused_or_harmless(file, tmp_path):
    is_service = file.suffix == ".service"
    losses = np.load(DIRECTORY / ("services.npy" if is_service else "cycles.npy"))[:10]
    refusals = []
    for archive in list_damaged_archives(Archive.parse_bytes(file.read_bytes())):
        archive.write_file(tmp_path / "damaged")
        try:
            policy = routing.load_policy(tmp_path / "damaged")
        except ValueError as error:
            refusals.append(error)
            continue
        with suppress(ValueError):
            if is_service:
                SERVICES[file.stem](policy, losses, BEFORE)
            else:
                step(policy, losses)
    assert refusals
