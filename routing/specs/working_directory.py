"""Imports from the working directory, restricted to named policies and what they import.

With the directory on `sys.path`, any library's optional import could execute a file there: pandas
tries `import bottleneck`, for example.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import FrameType, ModuleType

IMPORT_MACHINERY = ("importlib", "pkgutil", "runpy")
"""The packages that import on behalf of their caller."""


class WorkingDirectoryFinder:
    """A finder for the end of `sys.meta_path`, so that it never shadows an installed module."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._policy_modules: set[str] = set()
        self._local_modules: set[str] = set()  # the top-level names found in `directory`

    def allow_module(self, module_name: str) -> None:
        """Let the module `module_name` be imported from `directory`, and import from there."""
        self._policy_modules.add(module_name)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if path is not None:  # a submodule, which is found through its package's __path__
            return None
        if not self._is_import_allowed(name, _get_importer_name(inspect.currentframe())):
            return None
        spec = PathFinder.find_spec(name, [str(self.directory)])
        if spec is not None:
            self._local_modules.add(name)
        return spec

    def _is_import_allowed(self, name: str, importer_name: str) -> bool:
        if name in map(_get_top_level_name, tuple(self._policy_modules)):
            return True
        if importer_name in self._policy_modules:
            return True
        return _get_top_level_name(importer_name) in self._local_modules


def install_finder() -> None:
    """Let policies be named from the current working directory, if it still exists."""
    try:
        directory = Path.cwd()
    except OSError:
        return
    sys.meta_path.append(WorkingDirectoryFinder(directory))


def allow_policy_import(class_path: str) -> None:
    """Allow the module of `class_path`, such as "mine.Hops". A no-op without `install_finder`."""
    module_name = class_path.rpartition(".")[0]
    for finder in sys.meta_path:
        if isinstance(finder, WorkingDirectoryFinder):
            finder.allow_module(module_name)


def _get_top_level_name(module_name: str) -> str:
    return module_name.partition(".")[0]


def _get_importer_name(finder_frame: FrameType | None) -> str:
    """Return the name of the module whose import led to `finder_frame`, or "" if it is unknown."""
    frame = finder_frame.f_back if finder_frame else None
    while frame is not None:
        module_name = str(frame.f_globals.get("__name__", ""))
        if _get_top_level_name(module_name) not in IMPORT_MACHINERY:
            return module_name
        if frame.f_code.co_name in ("create_module", "exec_module"):
            return ""  # an extension module that is initialising, which has no frame of its own
        frame = frame.f_back
    return ""
