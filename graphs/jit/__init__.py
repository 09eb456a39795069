"""The building blocks of compiled code: kernels, structs and their array types."""

from graphs.jit.kernels import (
    Flags,
    Floats,
    IndexMatrix,
    Indices,
    Ints,
    Matrix,
    get_entry_point,
    kernel,
    signed,
    unsigned,
    wide,
)
from graphs.jit.structs import Struct

__all__ = [
    "Flags",
    "Floats",
    "IndexMatrix",
    "Indices",
    "Ints",
    "Matrix",
    "Struct",
    "get_entry_point",
    "kernel",
    "signed",
    "unsigned",
    "wide",
]
