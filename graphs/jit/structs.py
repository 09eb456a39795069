"""`Struct`: an object whose fields and methods work alike in Python and in kernels.

A kernel receives one pointer to a table of 8-byte words: a word for a scalar or a nested struct,
and address and shape for an array. So passing any amount of state costs one argument. numba's
own `jitclass` cannot be cached, and its `structref` counts a reference at each field access.
"""

import operator
import struct as binary
from array import array
from collections.abc import Callable
from ctypes import c_int64
from functools import cache
from operator import attrgetter
from typing import Any, ClassVar, NamedTuple, get_origin, get_type_hints

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import lower_builtin, lower_getattr_generic, lower_setattr_generic
from numba.core.typing import templates
from numba.extending import NativeValue, models, register_model, type_callable, unbox

from graphs.jit.kernels import Kernel, compute_source_digest, get_native_type
from graphs.validation import make_unknown_name_error

FIRST_SLOT = object.__basicsize__
"""The byte offset at which an array stores its data pointer, and a struct its table pointer."""

_WORD = ir.IntType(64)


class Field(NamedTuple):
    offset: int
    type: Any


class StructType(types.Type):  # type: ignore[misc]
    def __init__(self, cls: Any) -> None:
        self.cls = cls
        super().__init__(f"{cls.__module__}.{cls.__qualname__}")

    @property
    def key(self) -> Any:
        return self.cls  # a class redefined under the same name may have other fields


class TupleType(types.Type):  # type: ignore[misc]
    """Any number of structs of one class, stored as a pointer to their addresses and a count."""

    def __init__(self, cls: Any) -> None:
        self.cls = cls
        super().__init__(f"tuple of {cls.__module__}.{cls.__qualname__}")

    key = StructType.key


@register_model(StructType)
@register_model(TupleType)
class _Pointer(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _WORD.as_pointer())


@unbox(StructType)  # type: ignore[untyped-decorator]
def _unbox_struct(struct: StructType, instance: Any, c: Any) -> Any:
    words = c.builder.bitcast(instance, _WORD.as_pointer())
    address = c.builder.load(_get_slot_pointer(c.builder, words, FIRST_SLOT // 8, c.pyapi.pyobj))
    return NativeValue(c.builder.bitcast(c.pyapi.long_as_voidptr(address), _WORD.as_pointer()))


@type_callable(operator.getitem)  # type: ignore[untyped-decorator]
def _type_item(context: Any) -> Any:
    return lambda parts, index: parts.cls._numba_type_ if isinstance(parts, TupleType) else None


@lower_builtin(operator.getitem, TupleType, types.Integer)  # type: ignore[untyped-decorator]
def _lower_item(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    index = context.cast(builder, arguments[1], signature.args[1], types.intp)
    table = builder.load(
        _get_slot_pointer(builder, arguments[0], 0, _WORD.as_pointer().as_pointer())
    )
    return builder.load(builder.gep(table, [index]))


@type_callable(len)  # type: ignore[untyped-decorator]
def _type_length(context: Any) -> Any:
    return lambda parts: types.intp if isinstance(parts, TupleType) else None


@lower_builtin(len, TupleType)  # type: ignore[untyped-decorator]
def _lower_length(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.load(_get_slot_pointer(builder, arguments[0], 1, _WORD))


@templates.infer_getattr
class _Attributes(templates.AttributeTemplate):  # type: ignore[misc]
    key = StructType

    def generic_resolve(self, struct: StructType, name: str) -> Any:
        if name in struct.cls._fields:
            return struct.cls._fields[name].type
        method = getattr(struct.cls, name, None)
        if not isinstance(method, Kernel):
            return None
        compiled = method.get_compile_result(struct.cls)
        signature = compiled.signature

        class Call(templates.AbstractTemplate):  # type: ignore[misc]
            key = _Method(struct, name)

            def generic(self, arguments: Any, keywords: Any) -> Any:
                return signature.replace(args=signature.args[1:], recvr=struct)

        @lower_builtin(Call.key, struct, types.VarArg(types.Any))  # type: ignore[untyped-decorator]
        def call(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            if not method.shared:
                context.add_linking_libs([compiled.library])
                return context.call_internal(builder, compiled.fndesc, signature, arguments)
            shape = signature.return_type, signature.args
            pointer = context.call_conv.get_function_type(*shape).as_pointer()
            function = builder.load(
                _get_slot_pointer(builder, arguments[0], struct.cls._shared[name], pointer)
            )
            status, value = context.call_conv.call_function(builder, function, *shape, arguments)
            with cgutils.if_unlikely(builder, status.is_error):
                context.call_conv.return_status_propagate(builder, status)
            return value

        return types.BoundFunction(Call, struct)


class _Method(NamedTuple):
    struct: StructType
    name: str


def _get_slot_pointer(builder: Any, table: Any, offset: int, llvm_type: Any) -> Any:
    return builder.bitcast(builder.gep(table, [_WORD(offset)]), llvm_type.as_pointer())


@lower_getattr_generic(StructType)  # type: ignore[untyped-decorator]
def _read_field(context: Any, builder: Any, struct: StructType, table: Any, name: str) -> Any:
    offset, kind = struct.cls._fields[name]
    if isinstance(kind, TupleType):
        return _get_slot_pointer(builder, table, offset, _WORD)
    if not isinstance(kind, types.Array):
        pointer = _get_slot_pointer(builder, table, offset, context.get_data_type(kind))
        return context.unpack_value(builder, kind, pointer)
    element = context.get_data_type(kind.dtype)
    shape = [
        builder.load(_get_slot_pointer(builder, table, offset + 1 + i, _WORD))
        for i in range(kind.ndim)
    ]
    size = _WORD(context.get_abi_sizeof(element))
    view = context.make_array(kind)(context, builder)
    context.populate_array(
        view,
        data=builder.load(_get_slot_pointer(builder, table, offset, element.as_pointer())),
        shape=shape,
        strides=[*(builder.mul(length, size) for length in shape[1:]), size],
        itemsize=size,
        meminfo=None,
    )
    return view._getvalue()


@lower_setattr_generic(StructType)  # type: ignore[untyped-decorator]
def _write_field(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    offset, kind = signature.args[0].cls._fields[name]
    if not isinstance(kind, types.Number | types.Boolean):  # nothing would keep the value alive
        raise TypeError(f"a kernel can assign only numbers and flags, not the field {name}")
    value = context.cast(builder, arguments[1], signature.args[1], kind)
    pointer = _get_slot_pointer(builder, arguments[0], offset, context.get_data_type(kind))
    context.pack_value(builder, kind, value, pointer)


_Writer = Callable[[Any, Any], None]


class _StructMeta(type):
    def __call__(cls: Any, *arguments: Any, **keywords: Any) -> Any:
        """Reject a struct with an unset field, whose null pointer a kernel would dereference."""
        struct = type.__call__(cls, *arguments, **keywords)
        if cls.compiles and not cls._references <= vars(struct).keys():
            missing_fields = ", ".join(sorted(cls._references - vars(struct).keys()))
            raise TypeError(f"{cls.__name__} was made without its field {missing_fields}")
        return struct


class Struct(metaclass=_StructMeta):
    """Subclass it, annotate the fields and mark the methods with `@kernel`.

    Fields are `int`, `float`, `bool`, the array types of `graphs.jit`, structs, and tuples of
    structs. Scalars start at zero; the others must be set by `__init__`. Kernels may assign scalars
    and the contents of arrays. An attribute annotated with any other type is Python-only.

    A kernel calls a nested struct's methods by its declared class, so the field rejects
    subclasses: redeclare it in a subclass of its owner. With `compiles=False`, a subclass's
    methods run in the interpreter, may call any Python, and are exempt from these rules.
    """

    __slots__ = ("__dict__", "__weakref__", "_address")

    compiles: ClassVar[bool] = True
    _fields: ClassVar[dict[str, Field]] = {}
    _writers: ClassVar[dict[str, _Writer]] = {}
    _references: ClassVar[frozenset[str]] = frozenset()
    _shared: ClassVar[dict[str, int]] = {}
    _size: ClassVar[int] = 0
    _sources: ClassVar[bytes | None]
    _numba_type_: ClassVar[Any]
    _tuple_type: ClassVar[Any]

    def __init_subclass__(cls, compiles: bool = True) -> None:
        cls.compiles, cls._sources = (
            compiles and cls.compiles,
            compute_source_digest(cls.__module__),
        )
        cls._numba_type_, cls._tuple_type = StructType(cls), TupleType(cls)
        cls._fields = {}
        cls._writers = {}
        cls._size = 0
        for name, hint in get_type_hints(cls, include_extras=True).items():
            if get_origin(hint) is not ClassVar:
                cls._declare_field(name, get_native_type(hint))
        cls._references = frozenset(
            name for name, field in cls._fields.items() if not _is_scalar(field.type)
        )
        shared = [name for name in dir(cls) if getattr(getattr(cls, name, 0), "shared", False)]
        cls._shared = {name: cls._size + position for position, name in enumerate(shared)}

    @classmethod
    def _declare_field(cls, name: str, kind: Any) -> None:
        offset = cls._size
        if kind is None:
            cls._writers[name] = lambda struct, value: struct.__dict__.update({name: value})
            return
        cls._fields[name] = Field(offset, kind)
        if _is_scalar(kind):
            reader, cls._writers[name] = _make_scalar_accessors(offset, kind)
            setattr(cls, name, property(reader))
            cls._size += 1
        elif isinstance(kind, types.Array):
            cls._writers[name] = _make_array_writer(name, offset, kind)
            cls._size += 1 + kind.ndim
        else:
            cls._writers[name] = _make_struct_writer(name, offset, kind, exact=cls.compiles)
            cls._size += 2 if isinstance(kind, TupleType) else 1

    def __init__(self, **fields: Any) -> None:
        cls: Any = type(self)
        words = _create_blank_table(cls)[:]
        vars(self).update(_words=words, _reals=memoryview(words).cast("B").cast("d"))
        object.__setattr__(self, "_address", words.buffer_info()[0])
        for name, value in fields.items():
            (cls._writers.get(name) or _raise_unknown_field(self, name))(self, value)

    def __setattr__(self, name: str, value: Any) -> None:
        if writer := self._writers.get(name):
            writer(self, value)
        elif self.compiles:
            _raise_unknown_field(self, name)
        else:
            object.__setattr__(self, name, value)

    def count_bytes(self) -> int:
        """Return the size of the arrays in this struct and nested ones, each counted once."""
        sizes = {}
        pending = [self]
        while pending:
            for value in vars(pending.pop()).values():
                if isinstance(value, np.ndarray):
                    sizes[value.ctypes.data] = value.nbytes
                parts = value if isinstance(value, tuple) else [value]
                pending += [part for part in parts if isinstance(part, Struct)]
        return sum(sizes.values())

    def __reduce__(self) -> tuple[Any, ...]:
        # The table holds addresses, so a copy must write its own.
        fields = {name: getattr(self, name) for name in self._writers if hasattr(self, name)}
        return _rebuild_struct, (type(self), fields)


def _raise_unknown_field(struct: Struct, name: str) -> Any:
    raise AttributeError(
        str(make_unknown_name_error(f"field of {type(struct).__name__}", name, struct._writers))
    )


@cache
def _create_blank_table(cls: Any) -> "array[int]":
    """Return a table of zeros for the fields, followed by the address of each shared method."""
    results = [getattr(cls, name).get_compile_result(cls) for name in cls._shared if cls.compiles]
    addresses = [r.library.get_pointer_to_function(r.fndesc.llvm_func_name) for r in results]
    return array("q", [0] * cls._size + (addresses or [0]))


def _rebuild_struct(cls: type[Struct], fields: dict[str, Any]) -> Struct:
    struct = cls.__new__(cls)
    Struct.__init__(struct, **fields)
    return struct


def _is_scalar(kind: Any) -> bool:
    return isinstance(kind, types.Number | types.Boolean)


def _make_scalar_accessors(offset: int, kind: Any) -> tuple[Callable[[Any], Any], _Writer]:
    is_float = kind == types.float64
    view = attrgetter("_reals" if is_float else "_words")
    convert = float if is_float else int

    def write(struct: Any, value: Any) -> None:
        view(struct)[offset] = convert(value)

    if kind is types.boolean:
        return lambda struct: bool(struct._words[offset]), write
    return lambda struct: view(struct)[offset], write


def _read_first_slot(value: Any) -> int:
    """Return the word at `FIRST_SLOT`, which for an array is its data pointer.

    `array.ctypes.data` would double a policy's set-up time.
    """
    return c_int64.from_address(id(value) + FIRST_SLOT).value


def _make_array_writer(name: str, offset: int, kind: Any) -> _Writer:
    dtype = np.dtype(str(kind.dtype))
    ndim = kind.ndim
    write_words = binary.Struct(f"{1 + kind.ndim}q").pack_into

    def write(struct: Any, value: Any) -> None:
        value = np.ascontiguousarray(value, dtype)
        if value.ndim != ndim:
            raise TypeError(f"{name} needs {ndim} dimensions, not {value.ndim}")
        write_words(struct._words, 8 * offset, _read_first_slot(value), *value.shape)
        struct.__dict__[name] = value  # this reference keeps the array alive

    return write


def _make_struct_writer(name: str, offset: int, kind: Any, exact: bool) -> _Writer:
    def get_address(part: Any) -> int:
        if type(part) is not kind.cls and (exact or not isinstance(part, kind.cls)):
            raise TypeError(f"{name} must be a {kind.cls.__name__}, not a {type(part).__name__}")
        return part._address

    def write(struct: Any, value: Any) -> None:
        if isinstance(kind, TupleType):
            value = tuple(value)
            table = struct.__dict__[f"_{name}_table"] = array("q", map(get_address, value))
            struct._words[offset], struct._words[offset + 1] = table.buffer_info()
        else:
            struct._words[offset] = get_address(value)
        struct.__dict__[name] = value

    return write


def _check_layout() -> None:
    sample = np.zeros(1)
    struct = Struct()
    expected = (sample.ctypes.data, id(struct._address))  # type: ignore[attr-defined]
    if (_read_first_slot(sample), _read_first_slot(struct)) != expected:
        raise ImportError("ftpl-routing does not know how this Python and numpy lay out objects")


_check_layout()
