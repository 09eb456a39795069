"""Tables as plain text cells, for the terminal and the page alike."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field
from typing import Any

Row = dict[str, Any]
ROUNDING_ERROR = 1e-12
"""A smaller figure is what remains of a difference between equal sums."""
CONTROL_CHARACTERS = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)

DEFAULT_MAX_ROWS = 10


@dataclass
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    footnotes: list[str] = field(default_factory=list)
    text_columns: int = 1
    """How many columns on the left hold text rather than numbers."""
    shown: int | None = None
    """How many rows a page shows before it is asked for the rest; by default, all."""


def escape_controls(text: str) -> str:
    """The text with its control characters spelt out, so that a terminal does not obey them."""
    return CONTROL_CHARACTERS.sub(lambda found: ascii(found[0])[1:-1], text)


def format_number(value: float | None, digits: int = 4, sign: bool = False) -> str:
    """About `digits` significant digits, without an exponent unless the number is extreme."""
    if value is None or math.isnan(value):
        return "-"
    if abs(value) < ROUNDING_ERROR:
        value = 0
    plus = "+" if sign and value else ""
    if value == 0 or not 1e-4 <= abs(value) < (1e9 if digits > 2 else 1e5):
        return f"{value:{plus}.{min(digits, 3)}g}"
    decimals = max(digits - 1 - math.floor(math.log10(abs(value))), 0)
    return f"{value:{plus},.{decimals}f}"


def format_setting(value: object) -> str:
    """A swept value, with all the digits that the user gave."""
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def format_count(value: float | None) -> str:
    """A count, or a mean of counts."""
    if value is None:
        return "-"
    return f"{value:,.0f}" if value == int(value) or value >= 100 else f"{value:.1f}"


def format_share(value: float | None) -> str:
    """Of the traffic. A little is never shown as none."""
    if value is None or math.isnan(value):
        return "-"
    return "0%" if not value else "<0.01%" if value < 1e-4 else f"{value:.{1 + (value < 0.01)}%}"


def format_percent(utilisation: float | None) -> str:
    return "-" if utilisation is None or math.isnan(utilisation) else f"{utilisation:,.0%}"


def describe_links_over(links: int, limit: float) -> str:
    subject = {0: "No link passes", 1: "1 link passes"}.get(links, f"{links:,} links pass")
    return f"{subject} {100 * limit:g}%"


def append_interval(text: str, spread: float | None) -> str:
    """The interval has its figure's decimals, and is left out where it rounds to nothing."""
    spread = spread or 0
    decimals = len(text.partition(".")[2])
    if "e" in text:
        return f"{text} ±{spread:.1g}" if spread else text
    return f"{text} ±{spread:,.{decimals}f}" if round(spread, decimals) else text


def append_unit(heading: str, unit: str) -> str:
    return f"{heading} ({unit})" if unit else heading
