"""Finished runs on disk, under a digest of all that they depend on.

A user's own code has no digest, as it may read files or other state that cannot be observed.
"""

from __future__ import annotations

import hashlib
import json
import sys
import time
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from pathlib import Path
from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np

from graphs.io import files
from routing.adversaries.adversary import Adversary
from routing.experiments.plan import Job
from routing.experiments.records import Summary

PACKAGES = ("graphs", "routing")
LIBRARIES = ("numpy", "numba", "scipy", "highspy", "clarabel")
_TRUSTED_PACKAGES = {*PACKAGES, *LIBRARIES, *sys.stdlib_module_names}


class FingerprintError(ValueError):
    """A value could change without its digest changing."""


def compute_package_digest() -> str:
    """Of this package's sources, which must be those that were imported."""
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in PACKAGES:
            file = Path(getattr(module, "__file__", None) or "")
            if file.is_file() and files.IMPORTED_AT < file.stat().st_mtime <= time.time():
                message = f"{file} has changed since it was imported; start Python again"
                raise FingerprintError(message)
    digest = hashlib.sha256()
    for package in PACKAGES:
        for file in sorted((Path(__file__).parents[2] / package).rglob("*.py")):
            digest.update(file.read_bytes())
    return digest.hexdigest()


def compute_fingerprint(value: Any) -> str:
    """The same text for the same value, under the same versions of all code."""
    versions = [compute_package_digest(), sys.version, *map(version, LIBRARIES)]
    try:
        return _Hasher().hash_value([versions, value])
    except RecursionError:
        raise FingerprintError("a value is nested too deeply") from None


class _Hasher:
    def __init__(self) -> None:
        self.visited: dict[int, tuple[int, Any]] = {}  # a reference keeps each id unique

    def hash_value(self, value: Any) -> str:
        if value is None or value is ... or type(value) in (str, bytes, int, float, bool, complex):
            return repr(value)
        if type(value) is not tuple:
            if id(value) in self.visited:
                return f"#{self.visited[id(value)][0]}"
            self.visited[id(value)] = len(self.visited), value
        parts = [type(value).__name__, *map(self.hash_value, _list_parts(value))]
        return hashlib.sha256(",".join(parts).encode()).hexdigest()


def _list_parts(value: Any) -> Iterable[Any]:
    if type(value) in (list, tuple):
        return value
    if type(value) in (set, frozenset):
        return sorted(value, key=repr)
    if type(value) is dict:
        return value.items()
    if isinstance(value, np.ndarray) and value.dtype != object:
        content = hashlib.sha256(np.ascontiguousarray(value).view(np.uint8).data)
        return value.shape, value.dtype.str, content.digest(), getattr(value, "mask", None)
    if isinstance(value, type | FunctionType | BuiltinFunctionType):
        module = str(value.__module__)
        if module.partition(".")[0] not in _TRUSTED_PACKAGES:
            raise FingerprintError(
                f"{value.__qualname__} is your own code, whose inputs are unknown"
            )
        cells = getattr(value, "__closure__", None) or ()
        return module, value.__qualname__, [cell.cell_contents for cell in cells]
    if isinstance(value, Adversary):
        # The built-in ones keep nothing but caches under private names.
        return type(value), {name: part for name, part in vars(value).items() if name[0] != "_"}
    try:
        recipe = value.__reduce_ex__(4)
    except TypeError:
        raise FingerprintError(f"a {type(value).__name__} cannot be compared") from None
    if isinstance(recipe, str):
        return type(value), recipe
    return [list(part) if isinstance(part, Iterator) else part for part in recipe]


class Store:
    def __init__(self, out: files.File, dependencies: Any) -> None:
        self.directory = Path(out, compute_fingerprint(dependencies)[:20])
        with files.name_file_in_errors(out):
            self.directory.mkdir(parents=True, exist_ok=True)

    def read_summaries(self, jobs: list[Job]) -> dict[Job, list[Summary]]:
        found = {}
        for job in jobs:
            try:
                found[job] = json.loads(self._get_job_path(job).read_bytes())["runs"]
            except (FileNotFoundError, ValueError, KeyError, TypeError):
                continue  # missing or damaged: run it again
        return found

    def write_summaries(self, job: Job, summaries: list[Summary]) -> None:
        text = json.dumps({"runs": summaries}, default=lambda number: number.item())
        files.write_bytes(self._get_job_path(job), text.encode())

    def _get_job_path(self, job: Job) -> Path:
        return self.directory / "losses{}-part{}-seed{}.json".format(*job)
