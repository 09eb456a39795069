"""Validation of users' arguments, and the errors that it raises. It does not import numpy."""

import difflib
import math
import sys
from collections.abc import Hashable, Iterable
from numbers import Integral, Real
from typing import SupportsInt


class NoPath(ValueError):
    """No path joins the source to the target."""


class TooLarge(ValueError):
    """The input exceeds a stated size limit."""


def format_list(items: Iterable[object], most: int = 8) -> str:
    """Join the first `most` of `items` with commas, followed by a count of the rest."""
    texts = [str(item) for item in items]
    suffix = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + suffix


def make_unknown_name_error(
    kind: str, name: object, known: Iterable[object], most: int = 20
) -> ValueError:
    """Return the error for a `name` that is not in `known`, suggesting the closest matches."""
    spellings = {str(candidate).casefold(): str(candidate) for candidate in known}
    folded_name = str(name).casefold()
    matches = [candidate for candidate in spellings if folded_name and folded_name in candidate][:3]
    # Fuzzy matching costs microseconds per candidate, and a network may have millions of nodes.
    matches += difflib.get_close_matches(folded_name, list(spellings)[:20_000])
    message = f"unknown {kind} {name!r}"
    if matches:
        suggestions = [repr(spellings[candidate]) for candidate in dict.fromkeys(matches)]
        message += f"; did you mean {' or '.join(suggestions[:3])}?"
    if spellings and (not matches or len(spellings) <= most):
        message += f"{' C' if matches else '; c'}hoose from {format_list(spellings.values(), most)}"
    return ValueError(message)


def validate_integer(name: str, value: object, least: int = 1, most: float = math.inf) -> int:
    """Return `value` as an int, raising unless it is an integer from `least` to `most`."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
    if int(value) > most:
        raise TooLarge(f"{name} is {int(value):,}, past the limit of {most:,}")
    return int(value)


def to_float(value: Real | float) -> float:
    """Convert `value` to a float, clamping an integer that overflows to the finite range."""
    try:
        return float(value)
    except OverflowError:
        return -sys.float_info.max if value < 0 else sys.float_info.max


def validate_float(
    name: str, value: object, *, zero: bool = False, most: float = math.inf
) -> float:
    """Return `value` as a float, raising unless finite, positive (or 0 if `zero`) and <= `most`."""
    if isinstance(value, Real) and not isinstance(value, bool):
        checked = to_float(value)
        has_valid_sign = checked >= 0 if zero else checked > 0
        if has_valid_sign and checked < sys.float_info.max and checked <= most:
            return checked
    limit = f" of at most {most:g}" if most < math.inf else ""
    sign = "non-negative" if zero else "positive"
    raise ValueError(f"{name} must be a {sign} number{limit}, not {value!r}")


def validate_bool(name: str, value: object) -> bool:
    """Return `value` as a bool, raising unless it is true or false, as "no" would be truthy."""
    if not isinstance(value, Hashable) or value not in (True, False):
        raise ValueError(f"{name} must be true or false, not {value!r}")
    return bool(value)


def format_quantity(count: SupportsInt, noun: str) -> str:
    return f"{int(count):,} {noun}{'' if int(count) == 1 else 's'}"
