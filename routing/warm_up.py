"""`compile_all`: fill the cache of compiled code ahead of time."""

import importlib
import inspect
from collections.abc import Iterator
from contextlib import suppress
from types import ModuleType
from typing import Any

from graphs.jit import Struct, get_entry_point
from graphs.jit.kernels import PACKAGES, ROOT, Kernel
from routing.policies.base.learner import Learner
from routing.simulation.pair_loop import play_rounds


def compile_all() -> None:
    """Compile every kernel and cache it, so that no later process on this machine has to."""
    for module in _import_jit_modules():
        for value in vars(module).values():
            if isinstance(value, Kernel) and value is not play_rounds:
                value.get_callable()
            elif inspect.isclass(value) and issubclass(value, Struct):
                _compile_methods(value)


def _import_jit_modules() -> Iterator[ModuleType]:
    """Import the modules that use `graphs.jit`, skipping any with a missing dependency."""
    for package in PACKAGES:
        for file in sorted((ROOT / package).rglob("*.py")):
            if b"from graphs.jit" in file.read_bytes():
                name = ".".join(file.relative_to(ROOT).with_suffix("").parts)
                with suppress(ModuleNotFoundError):
                    yield importlib.import_module(name.removesuffix(".__init__"))


def _compile_methods(struct: Any) -> None:
    methods = [member for _, member in inspect.getmembers(struct) if isinstance(member, Kernel)]
    if any("NotImplementedError" in method.function.__code__.co_names for method in methods):
        return  # an abstract class: only its subclasses are instantiated
    for method in methods:
        method.get_callable(struct)
    if issubclass(struct, Learner):
        get_entry_point(play_rounds, struct)
