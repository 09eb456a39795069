"""Option syntax: `name:key=value:key=value`, or a table whose lists are swept."""

from __future__ import annotations

import inspect
import itertools
import json
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from graphs.validation import make_unknown_name_error, validate_float

GIVEN_BY_EXPERIMENT = ("self", "network", "source", "target", "seed", "setting")


def parse_spec(text: str) -> tuple[str, dict[str, Any]]:
    name, *pieces = re.split(r"[:,]\s*(?=[\w-]+\s*=)", text.strip())
    pairs = (piece.split("=", 1) for piece in pieces)
    return name, {
        key.strip().replace("-", "_"): _parse_value(value.strip()) for key, value in pairs
    }


def format_spec(name: str, options: Mapping[str, Any]) -> str:
    """Return the string that `parse_spec` parses into `name` and `options`."""
    return name + "".join(f":{key}={_format_value(value)}" for key, value in options.items())


def split_list(text: str) -> list[str]:
    """Split a list such as `ftpl:eta=0.1,noise=uniform,hedge` into names with their options."""
    pieces = re.split(r",(?!\s*[\w-]+\s*=)(?![^\[]*\])", text)
    return [piece.strip() for piece in pieces if piece.strip()]


def expand_options(options: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return the Cartesian product of `options` over the values that are lists."""
    choices = [value if isinstance(value, list) else [value] for value in options.values()]
    for key, values in zip(options, choices, strict=True):
        if not values:
            raise ValueError(f"{key} is an empty list")
    return [dict(zip(options, values, strict=True)) for values in itertools.product(*choices)]


@lru_cache
def list_parameters(cls: type) -> tuple[str, ...]:
    """Return the named parameters of `cls`, and of the bases to which it forwards `**kwargs`."""
    names: list[str] = []
    for base in cls.__mro__[:-1]:
        parameters = inspect.signature(base).parameters.values()
        names += [p.name for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
        if all(p.kind != p.VAR_KEYWORD for p in parameters):
            break
    return tuple(dict.fromkeys(names))


def check_names(owner: str, options: Iterable[str], known: Iterable[str]) -> None:
    allowed = [name for name in known if name not in GIVEN_BY_EXPERIMENT]
    for name in options:
        if name not in allowed:
            raise (
                make_unknown_name_error(f"option of {owner}", name, allowed)
                if allowed
                else ValueError(f"{owner} takes no options")
            )


def parse_fraction(name: str, value: Any, most: float = 1) -> float:
    """Parse `value` as a number such as 0.8, or a percentage such as "80%"."""
    amount = _parse_value(value.removesuffix("%").strip()) if isinstance(value, str) else value
    try:
        amount = validate_float(name, amount, zero=True) / (100 if str(value).endswith("%") else 1)
        return validate_float(name, amount, zero=True, most=most)
    except ValueError:
        raise ValueError(
            f"{name} must be from 0 to {most:.0%}, written like 80% or 0.8, not {value!r}"
        ) from None


def _parse_value(text: str) -> Any:
    if text.startswith("[") and text.endswith("]"):
        return [_parse_value(item.strip()) for item in text[1:-1].split(",")]
    for convert in (int, float, lambda word: {"true": True, "false": False}[word.lower()]):
        try:
            return convert(text)
        except (ValueError, KeyError):
            pass
    return text


def _format_value(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"[{','.join(map(_format_value, value))}]"
    return json.dumps(value) if isinstance(value, bool) else str(value)
