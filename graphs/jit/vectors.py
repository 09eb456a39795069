"""Loops over whole arrays, prefetching, and an `exp`, `log` and `sin` that vectorise."""

import math
from typing import Annotated, Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from graphs.jit import Floats, Matrix, kernel, signed

Bits = Annotated[np.uint64, numba.uint64]

_LN2_HIGH = 0.6931471803691238
_LN2_LOW = 1.9082149292705877e-10
_EXP_SERIES = tuple((1 / math.factorial(k), 1 / math.factorial(k + 1)) for k in range(12, -1, -2))
_ATANH_SERIES = tuple(2 / power for power in range(21, 0, -2))
_SINE_SERIES = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(10, -1, -1))
_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_INFINITY_BITS = np.float64(math.inf).view(np.uint64)


def allocate_aligned(size: int) -> Floats:
    """Return `size` zeros aligned to a cache line, so that no vector store straddles two lines."""
    padded = np.zeros(size + 8)
    return padded[-padded.ctypes.data // 8 % 8 :][:size]


@kernel(inline=True)
def as_bits(value: float) -> int:
    """Reinterpret the bits of `value` as an integer.

    This preserves the order of non-negative floats, and integer minima and maxima vectorise.
    """
    return signed(np.float64(value).view(np.int64))


@kernel(inline=True)
def from_bits(bits: int) -> float:
    return float(np.int64(bits).view(np.float64))


@kernel(inline=True, fuse=True)
def exp(x: float) -> float:
    """Return e ** x for x <= 700, to within rounding; 0 below -700 and for NaN."""
    clamped = x if x > -700.0 else -700.0
    exponent = np.rint(clamped * (1 / math.log(2)))
    remainder = clamped - exponent * _LN2_HIGH - exponent * _LN2_LOW
    square, even, odd = remainder * remainder, 0.0, 0.0  # two dependency chains run in parallel
    for even_term, odd_term in _EXP_SERIES:
        even = even * square + even_term
        odd = odd * square + odd_term
    series = even + odd * remainder
    # Adding 2 ** 52 leaves the biased exponent in the low bits, without a slow conversion.
    scale = from_bits(as_bits(exponent + (2.0**52 + 1023)) << 52)
    return series * scale if x > -700.0 else 0.0


@kernel(inline=True, fuse=True)
def log(x: float) -> float:
    """Return the natural logarithm of a positive, finite, normal `x`, to within rounding."""
    bits = as_bits(x)
    biased = signed(np.uint64(bits + ((1023 << 52) - _SQRT_HALF_BITS)) >> np.uint64(52))
    exponent = from_bits(biased | (1075 << 52)) - (
        2.0**52 + 1023
    )  # as in `exp`, with no conversion
    mantissa = from_bits(bits - ((biased - 1023) << 52))
    ratio = (mantissa - 1) / (mantissa + 1)
    series = 0.0
    for coefficient in _ATANH_SERIES:
        series = series * (ratio * ratio) + coefficient
    return series * ratio + exponent * math.log(2)


@kernel(inline=True, fuse=True)
def sin(x: float) -> float:
    """Return the sine of `x`, for |x| <= pi / 2, to within rounding."""
    series = 0.0
    for coefficient in _SINE_SERIES:
        series = series * (x * x) + coefficient
    return series * x


@kernel(inline=True)
def fill_array(values: Floats, value: float) -> None:
    for i in range(len(values)):
        values[i] = value


@kernel(inline=True)
def copy_array(source: Floats, destination: Floats) -> None:
    for i in range(len(source)):
        destination[i] = source[i]


@kernel(inline=True)
def add_array(totals: Floats, values: Floats) -> None:
    for i in range(len(totals)):
        totals[i] += values[i]


@kernel(reorder=True)
def sum_of(values: Floats) -> float:
    total = 0.0
    for i in range(len(values)):
        total += values[i]
    return total


@kernel(reorder=True)
def dot(left: Floats, right: Floats) -> float:
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@kernel
def find_minimum(values: Floats) -> float:
    """Return the minimum of `values`, which may have any sign but must not be NaN."""
    lowest = as_bits(math.inf)
    for i in range(len(values)):
        lowest = min(lowest, _flip_negative(as_bits(values[i])))
    return from_bits(_flip_negative(lowest))


@kernel
def find_maximum(values: Floats) -> float:
    """Return the maximum of `values`, which may have any sign but must not be NaN."""
    highest = _flip_negative(as_bits(-math.inf))
    for i in range(len(values)):
        highest = max(highest, _flip_negative(as_bits(values[i])))
    return from_bits(_flip_negative(highest))


@kernel(inline=True)
def _flip_negative(bits: int) -> int:
    """Reverse the integer order of negative floats' `bits`. The function is its own inverse."""
    return bits ^ ((bits >> 63) & (2**63 - 1))


@kernel(inline=True)
def find_peak(values: Floats) -> float:
    """Return the maximum of `values` if all are finite with a clear sign bit, else infinity.

    Read as unsigned integers, such floats keep their order and all others compare greater.
    """
    highest = np.uint64(0)
    for i in range(len(values)):
        highest = max(highest, _get_unsigned_bits(values[i]))
    return _as_peak(highest)


@kernel(inline=True)
def add_finite(totals: Floats, values: Floats) -> float:
    """Add to `totals` the `values` that `find_peak` accepts, and return its result, in one pass."""
    highest = np.uint64(0)
    for i in range(len(values)):
        highest = max(highest, _get_unsigned_bits(values[i]))
        totals[i] += _zero_non_finite(values[i])
    return _as_peak(highest)


@kernel(inline=True)
def add_four_finite(totals: Floats, rows: Matrix, peaks: Floats) -> None:
    """Apply `add_finite` to four `rows`, with a single pass over `totals`."""
    a = rows[0]
    b = rows[1]
    c = rows[2]
    d = rows[3]
    max_a = max_b = max_c = max_d = np.uint64(0)
    for i in range(len(totals)):
        max_a = max(max_a, _get_unsigned_bits(a[i]))
        max_b = max(max_b, _get_unsigned_bits(b[i]))
        max_c = max(max_c, _get_unsigned_bits(c[i]))
        max_d = max(max_d, _get_unsigned_bits(d[i]))
        totals[i] = (
            totals[i]
            + _zero_non_finite(a[i])
            + _zero_non_finite(b[i])
            + _zero_non_finite(c[i])
            + _zero_non_finite(d[i])
        )
    peaks[0], peaks[1] = _as_peak(max_a), _as_peak(max_b)
    peaks[2], peaks[3] = _as_peak(max_c), _as_peak(max_d)


@kernel(inline=True)
def _get_unsigned_bits(value: float) -> Bits:
    return np.float64(value).view(np.uint64)


@kernel(inline=True)
def _as_peak(bits: Bits) -> float:
    return float(np.uint64(min(bits, _INFINITY_BITS)).view(np.float64))


@kernel(inline=True)
def _zero_non_finite(value: float) -> float:
    return value if _get_unsigned_bits(value) < _INFINITY_BITS else 0.0


FLOATS_IN_A_LINE = 8


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch_line(typing: Any, values: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(values)(context, builder, arguments[0]).data
        address = builder.gep(data, [arguments[1]])
        word = ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        prefetch = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=function_type)
        builder.call(prefetch, [address, word(0), word(2), word(1)])  # read, L2 cache, data

    return types.void(values, types.intp), emit


@kernel(inline=True)
def prefetch_array(values: Floats) -> None:
    for index in range(0, len(values), FLOATS_IN_A_LINE):
        _prefetch_line(values, index)
