"""What all results share: their report, and their conversion to JSON."""

from __future__ import annotations

import math
import pkgutil
import platform
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import numpy as np

Summary = dict[str, Any]
"""Figures by their metrics' keys, as plain numbers: small enough to send and to keep."""
Progress = Callable[[float], None] | None
"""Is called with the share of the work that is done."""


class Results:
    """The results of a study. `routing.reports` renders any subclass that has a layout there."""

    def _repr_html_(self) -> str:
        return self._build_report().format_html()

    def _build_report(self) -> Any:
        # Reports are a layer above experiments, so they are resolved by name.
        return pkgutil.resolve_name("routing.reports.builder:build_report")(self)


def get_versions() -> dict[str, str]:
    packages = ("ftpl-routing", "numpy", "numba", "scipy", "topohub")
    return {"python": platform.python_version(), **{name: version(name) for name in packages}}


def to_json_value(value: Any) -> Any:
    """The value as strict JSON can hold it, with null for NaN."""
    if isinstance(value, dict):
        return {str(key): to_json_value(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_value(part) for part in value]
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)
