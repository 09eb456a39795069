"""Losses from a user's own function, of which each run calls its own copy."""

from __future__ import annotations

import copy
import inspect
import pathlib
import sys
import sysconfig
import tempfile
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from graphs.jit import Floats, Matrix
from graphs.multigraph import Multigraph
from graphs.network import Network
from graphs.path import Path
from graphs.problem import Problem
from routing.adversaries.adversary import KEPT_ENTRIES, Adversary
from routing.adversaries.replay import Replay
from routing.losses import parse_loss_row


def is_user_module(module: ModuleType | None) -> bool:
    """Return whether `module` is outside this package, the stdlib and installed libraries."""
    name = getattr(module, "__name__", "__main__")
    members = getattr(module, "__dict__", {})
    locations = [members.get("__file__"), *members.get("__path__", ())]
    location = pathlib.Path(next(filter(None, locations), ""))
    return not (
        name.partition(".")[0] in ("graphs", "routing", *sys.builtin_module_names)
        or {"site-packages", "dist-packages"} & {*location.parts}
        or location.is_relative_to(sysconfig.get_path("stdlib"))
    )


class StateCopier:
    """`copy.deepcopy`, extended to a function's closure, defaults, attributes and globals.

    Networks, modules and what cannot be copied, such as an open file, are shared.
    """

    def __init__(self) -> None:
        self.memo: dict[int, Any] = {}
        self.namespaces: dict[int, dict[str, Any]] = {}

    def copy_value(self, value: Any) -> Any:
        if id(value) in self.memo:
            return self.memo[id(value)]
        if isinstance(value, Multigraph | ModuleType):
            return value
        if isinstance(value, FunctionType):
            module = sys.modules.get(value.__globals__.get("__name__", ""))
            return self._copy_function(value) if is_user_module(module) else value
        if isinstance(value, MethodType):
            return MethodType(self.copy_value(value.__func__), self.copy_value(value.__self__))
        if isinstance(value, partial):
            keywords = {name: self.copy_value(entry) for name, entry in value.keywords.items()}
            return partial(
                self.copy_value(value.func), *map(self.copy_value, value.args), **keywords
            )
        try:
            return copy.deepcopy(value, self.memo)
        except (TypeError, copy.Error):
            self.memo.pop(id(value), None)
            return value

    def _copy_function(self, function: FunctionType) -> FunctionType:
        namespace = self.namespaces.setdefault(id(function.__globals__), dict(function.__globals__))
        cells = function.__closure__ or ()
        new_cells = [cell for cell in cells if id(cell) not in self.memo]
        self.memo |= {id(cell): CellType() for cell in new_cells}
        closure = tuple(self.memo[id(cell)] for cell in cells)
        clone = FunctionType(function.__code__, namespace, function.__name__, None, closure)
        self.memo[id(function)] = clone
        for cell in new_cells:
            with suppress(ValueError):  # a variable that has no value yet
                self.memo[id(cell)].cell_contents = self.copy_value(cell.cell_contents)
        for name in _list_global_names(function.__code__) & namespace.keys():
            namespace[name] = self.copy_value(function.__globals__[name])
        if function.__defaults__:
            clone.__defaults__ = tuple(map(self.copy_value, function.__defaults__))
        if function.__kwdefaults__:
            clone.__kwdefaults__ = self._copy_entries(function.__kwdefaults__)
        vars(clone).update(self._copy_entries(vars(function)))
        return clone

    def _copy_entries(self, entries: dict[str, Any]) -> dict[str, Any]:
        return {name: self.copy_value(value) for name, value in entries.items()}


def _list_global_names(code: CodeType) -> set[str]:
    names = set(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names |= _list_global_names(constant)
    return names


class Custom(Adversary):
    """`function(round)` or, to react, `function(round, previous_path)` returns a round's losses.

    It is called once for each round, in order. Exact regret needs a second pass over the losses,
    so they are stored in a temporary file. A parameter named `seed` receives the adversary's seed.
    If `is_isolated`, a copy of the function is called, so that its own state never changes.
    """

    lasting = False

    def __init__(
        self,
        network: Network,
        function: Callable[..., ArrayLike],
        seed: int = 0,
        *,
        is_isolated: bool = False,
    ) -> None:
        super().__init__(network, seed)
        self.function = function
        self.is_isolated = is_isolated
        self.unit = ""
        parameters_by_name = dict(inspect.signature(function).parameters)
        self._call_with = {"seed": seed} if parameters_by_name.pop("seed", None) else {}
        parameters = parameters_by_name.values()
        required = [p for p in parameters if p.default is p.empty and p.kind < p.VAR_POSITIONAL]
        if not parameters or len(required) > 2:
            raise ValueError(
                "a function for losses takes the round, and may take the previous path"
            )
        self.foreseeable = len(required) < 2
        self.previous: Callable[[], Path | None] = lambda: None
        self.known = 0
        self._lock = threading.RLock()
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def copy_with_seed(self, seed: int) -> Self:
        return type(self)(self.network, self.function, seed, is_isolated=self.is_isolated)

    def bind_to_pair(
        self, problem: Problem, detect: int | None, timeout: float | None
    ) -> Adversary:
        """Return a fresh copy if the function reacts, as an earlier run's losses are invalid."""
        return self.copy_with_seed(self.seed) if self.reacts else self

    def create_reference(self) -> Callable[[], Adversary | None]:
        if self.known * self.network.n_edges > KEPT_ENTRIES:
            return super().create_reference()
        rows = self.block(0, np.empty((self.known, self.network.n_edges)))
        return Replay(self.network, rows).create_reference()

    def set_path_source(self, previous: Callable[[], Path | None]) -> None:
        self.previous = previous

    def _get_block_size(self) -> int:
        return 1 if self.reacts and not self.known else min(super()._get_block_size(), 1000)

    def block(self, start: int, out: Matrix) -> Matrix:
        row_bytes = out[0].nbytes
        with self._lock:
            while self.known < start + len(out):
                row = self._call_function(self.known)
                self._file.seek(self.known * row_bytes)
                self._file.write(row.data)
                self.known += 1
            self._file.seek(start * row_bytes)
            self._file.readinto(out.data)
        return out

    @cached_property
    def _callee(self) -> Callable[..., ArrayLike]:
        return StateCopier().copy_value(self.function) if self.is_isolated else self.function

    def _call_function(self, round_: int) -> Floats:
        arguments = (round_, self.previous()) if self.reacts else (round_,)
        losses = self._callee(*arguments, **self._call_with)
        return parse_loss_row(self.network, losses, round_)
