"""Comparing, copying and unmasking users' arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray


def are_equal(left: NDArray[Any], right: NDArray[Any]) -> bool:
    return np.array_equal(left, right, equal_nan=left.dtype == right.dtype == float)


def freeze_array(name: str, values: Any, size: int, dtype: Any = None) -> NDArray[Any]:
    """Return a read-only copy with `size` entries, of floats or objects if `dtype` is None."""
    try:
        array = np.array(values, dtype)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be numbers: {error}") from None
    if dtype is None:
        array = array.astype(float if array.dtype.kind in "biuf" else object, copy=False)
    if array.ndim == 0:
        array = np.full(size, array)
    if array.shape != (size,):
        raise ValueError(f"{name} has shape {array.shape}, but {size} values are needed")
    array.flags.writeable = False
    return array


def get_edge_labels(values: Any) -> Any:
    """Return the edge labels of a mapping, a Series or a DataFrame's columns; None if positional.

    pandas' default labels (0, 1, 2 and so on) count as positional, so every edge must have a value.
    """
    if isinstance(values, Mapping):
        return values
    if not hasattr(values, "axes"):
        return None
    labels = values.axes[-1]
    return None if (getattr(labels, "start", 1), getattr(labels, "step", 0)) == (0, 1) else labels


def fill_masked(values: Any) -> NDArray[Any]:
    """Return `values` as an array, with masked entries as NaN, which means not measured."""
    return values.astype(float).filled(np.nan) if hasattr(values, "filled") else np.asarray(values)
