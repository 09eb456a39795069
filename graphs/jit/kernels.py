"""`@kernel`: compile a function for its annotated types on first use, and cache the result.

Kernels release the GIL, keep NaN and infinity, and cannot allocate: without reference counting a
call between two of them costs what it would in C.
"""

import hashlib
import os
import pickle
import re
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from importlib import machinery
from pathlib import Path
from types import FunctionType, MethodType
from typing import Annotated, Any, TypeVar, cast, get_args, get_origin, get_type_hints, overload

import numba
import numpy as np
import platformdirs
from numba.core import caching, serialize
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numpy.typing import NDArray

PACKAGES = ("graphs", "routing")
ROOT = Path(__file__).parents[2]

_IMPORT = re.compile(rf"^from ((?:{'|'.join(PACKAGES)})[\w.]*) import ([\w, ]*)".encode(), re.M)
_CHECKSUM_BYTES = hashlib.sha256().digest_size


@cache
def compute_source_digest(module: str) -> bytes | None:
    """Return a hash of `module` and its transitive imports, or None if it is outside `PACKAGES`.

    numba's own cache detects edits to a function's own file, but not to the files of its callees.
    """
    if module.partition(".")[0] not in PACKAGES or not _read_source(module)[0]:
        return None
    dependencies = {module}
    pending = [module]
    while pending:
        new_imports = _read_source(pending.pop())[1] - dependencies
        dependencies |= new_imports
        pending += new_imports
    return hashlib.sha256(b"".join(_read_source(name)[0] for name in sorted(dependencies))).digest()


@cache
def _read_source(module: str) -> tuple[bytes, frozenset[str]]:
    """Return the hash of `module`'s source and the names it imports, some of which are modules."""
    stem = os.path.join(ROOT, *module.split("."))  # noqa: PTH118 (pathlib would slow each import)
    for file in (f"{stem}.py", f"{stem}/__init__.py"):
        with suppress(OSError), open(file, "rb") as stream:  # noqa: PTH123
            text = stream.read()
            imports = [(parent.decode(), names.decode()) for parent, names in _IMPORT.findall(text)]
            qualified_names = {
                f"{parent}.{name.strip()}"
                for parent, imported in imports
                for name in imported.split(",")
            }
            return hashlib.sha256(text).digest(), frozenset(
                qualified_names | {name for name, _ in imports}
            )
    return b"", frozenset()


def get_python_abi() -> tuple[str, ...]:
    """Identify the interpreter's binary interface, whose object layout is compiled into kernels.

    `cache_tag` is "cpython-314" for both 3.14 and the free-threaded 3.14t. The suffixes of
    extension modules include the ABI flags on every platform.
    """
    return (sys.implementation.cache_tag, *machinery.EXTENSION_SUFFIXES)


@cache
def get_cache_directory() -> Path:
    """Return a directory specific to the CPU, compiler and Python ABI.

    Machines that differ in these may share a home directory.
    """
    machine = cpu_target.target_context.codegen().magic_tuple()
    compiler = numba.__version__, get_python_abi(), numba.config.BOUNDSCHECK
    root = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("ftpl-routing")
    return Path(root, hashlib.sha256(repr((machine, compiler)).encode()).hexdigest()[:16])


class KernelCache(caching.NullCache):  # type: ignore[misc]
    """The cache file of one kernel. Its checksum prevents corrupt machine code from running."""

    def __init__(self, name: str, sources: bytes) -> None:
        self.file = (
            get_cache_directory() / f"{name}-{hashlib.sha256(sources).hexdigest()[:16]}.code"
        )

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        try:
            content = self.file.read_bytes()
        except OSError:
            return None
        checksum = content[:_CHECKSUM_BYTES]
        code = content[_CHECKSUM_BYTES:]
        if hashlib.sha256(code).digest() != checksum:
            return None
        return CompileResult._rebuild(context, *pickle.loads(code))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:  # they hold this process's addresses
            return
        code = serialize.dumps(compiled._reduce())
        temporary_file = self.file.with_name(f"{uuid.uuid4().hex}.tmp")
        with suppress(OSError):
            self.file.parent.mkdir(parents=True, exist_ok=True)
            try:
                temporary_file.write_bytes(hashlib.sha256(code).digest() + code)
                temporary_file.replace(self.file)
            finally:
                temporary_file.unlink(missing_ok=True)


if numba.config.DISABLE_JIT:
    raise ImportError("ftpl-routing runs on compiled code: unset NUMBA_DISABLE_JIT")

Floats = Annotated[NDArray[np.float64], numba.float64[::1]]
Matrix = Annotated[NDArray[np.float64], numba.float64[:, ::1]]
Ints = Annotated[NDArray[np.int64], numba.int64[::1]]
# Unsigned, so that indexing with one needs no check for a negative.
Indices = Annotated[NDArray[np.uint32], numba.uint32[::1]]
IndexMatrix = Annotated[NDArray[np.uint32], numba.uint32[:, ::1]]
Flags = Annotated[NDArray[np.bool_], numba.boolean[::1]]

# Casts for indices in kernels, where mixing signed and unsigned 64-bit integers gives a float.
unsigned = cast(Callable[[Any], int], np.uint32)
signed = cast(Callable[[Any], int], np.int64)
wide = cast(Callable[[Any], int], np.uint64)  # for indices that may pass 2 ** 32

Function = TypeVar("Function", bound=Callable[..., Any])

_SCALARS = {int: numba.int64, float: numba.float64, bool: numba.boolean, type(None): numba.void}


def get_native_type(hint: Any) -> Any:
    """Return the numba type of the annotation `hint`, or None if it has none."""
    if get_origin(hint) is Annotated:
        return get_args(hint)[1]
    if get_origin(hint) is tuple and get_args(hint)[-1] is ...:
        return getattr(get_args(hint)[0], "_tuple_type", None)
    if get_origin(hint) is tuple:
        return numba.types.BaseTuple.from_types([get_native_type(part) for part in get_args(hint)])
    return _SCALARS.get(hint) or getattr(hint, "_numba_type_", None)


class Kernel:
    """A function compiled lazily; as a method, once for each class that it is called on."""

    def __init__(self, function: Any, options: dict[str, Any], shared: bool) -> None:
        self.function = function
        self.options = options
        self.shared = shared
        self.__doc__ = function.__doc__
        # Hash at import time, because the file may be edited before compilation.
        self._sources = compute_source_digest(function.__module__)
        self._compiled: dict[type | None, Any] = {}

    def get_callable(self, owner: Any = None) -> Any:
        """Return the compiled function, with `owner`, if given, as its first argument's class."""
        if owner is not None and not owner.compiles:
            return self.function
        if owner not in self._compiled:
            with global_compiler_lock:
                if owner not in self._compiled:
                    self._compiled[owner] = self._compile_function(owner)
        return self._compiled[owner]

    def get_compile_result(self, owner: type) -> Any:
        """Return numba's `CompileResult` for the single overload compiled for `owner`."""
        (result,) = self.get_callable(owner).overloads.values()
        return result

    def _compile_function(self, owner: Any) -> Any:
        source = self.function
        hints = get_type_hints(source, include_extras=True)
        names = source.__code__.co_varnames[: source.__code__.co_argcount]
        function = FunctionType(source.__code__, source.__globals__)
        function.__qualname__ = source.__qualname__
        if owner is not None:
            hints[names[0]] = owner
            function.__qualname__ += f".{owner.__name__}"
        dispatcher = numba.njit(
            error_model="numpy", no_cfunc_wrapper=True, _nrt=False, **self.options
        )(function)
        owner_digest = owner._sources if owner else self._sources
        if self._sources and owner_digest:
            dispatcher._cache = KernelCache(function.__qualname__, self._sources + owner_digest)
        dispatcher.compile(
            get_native_type(hints["return"])(*(get_native_type(hints[n]) for n in names))
        )
        dispatcher.disable_compile()
        return dispatcher

    @property
    def _numba_type_(self) -> Any:
        return numba.types.Dispatcher(self.get_callable())

    def __call__(self, *arguments: Any) -> Any:
        return self.get_callable()(*arguments)

    def __get__(self, instance: Any, owner: type) -> Any:
        return self if instance is None else MethodType(self.get_callable(owner), instance)


@overload
def kernel(function: Function, /) -> Function: ...
@overload
def kernel(
    *,
    inline: bool = ...,
    reorder: bool = ...,
    fuse: bool = ...,
    shared: bool = ...,
    brief: bool = ...,
) -> Callable[[Function], Function]: ...
def kernel(
    function: Any = None,
    /,
    *,
    inline: bool = False,
    reorder: bool = False,
    fuse: bool = False,
    shared: bool = False,
    brief: bool = False,
) -> Any:
    """Compile a function or a `Struct`'s method.

    `inline` inlines it into its callers. `reorder` allows sums to be reassociated, so that they
    vectorise. `fuse` allows fused multiply-add. A `shared` method is called through a pointer, so
    that callers do not recompile it. A `brief` or `inline` kernel holds the GIL when Python calls
    it, as releasing the GIL to another thread would take longer than the kernel itself.
    """
    liberties = {"reassoc", "nsz"} if reorder else {"contract"} if fuse else False
    options = {"forceinline": inline, "fastmath": liberties, "nogil": not (brief or inline)}
    make = partial(Kernel, options=options, shared=shared)
    return make(function) if function else make


def get_entry_point(function: Function, owner: Any) -> Function:
    """Return the entry point of `function` for `owner`, which does not check argument types."""
    method: Any = function
    return method.get_compile_result(owner).entry_point if owner.compiles else method.function
