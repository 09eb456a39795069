"""The unit parser: units at the end of a heading, after a number, or on their own."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

AVERAGES = frozenset({"avg", "average", "mean", "median", "p50"})
SPREADS = frozenset({
    "min", "max", "minimum", "maximum", "std", "stddev", "stdev", "sd", "mdev", "var", "variation",
    "variance", "jitter", "p90", "p95", "p99",
})  # fmt: skip
AMOUNT_PATTERN = r"(?P<number>.*\d\.?)[\s\xa0]*(?P<unit>[^\d\s.,][^\d]*)"
"""A number and its unit, as in 8.5 ms."""

_STATISTICS = "|".join(sorted(AVERAGES | SPREADS))
_PER_SECOND = "_(s|sec|second|per_sec|per_second)"


@lru_cache(maxsize=100_000)  # a wide table's headings are searched several times
def normalise_heading(heading: str) -> str:
    """A heading without its letter case, padding and punctuation.

    A capital B means bytes, so it is spelt out before the case is lost.

    >>> normalise_heading("RTT (µs)"), normalise_heading("Traffic (Bps)")
    ('rtt_us', 'traffic_bytes_s')
    """
    text = str(heading).replace("µ", "u").replace("μ", "u").replace("%", " pct ")
    text = re.sub(r"([kKMGT])(i?)B(ps|/s(ec)?)", r"\1\2bytes/s", text)
    text = re.sub(r"(?<![A-Za-z])B(ps|/s(ec)?)\b", "bytes/s", text)
    text = re.sub(r"(?<=uffer)(.*\W[KMG])b\b", r"\1bit", text)
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text)
    return re.sub(r"[\W_]+", "_", text.casefold()).strip("_")


@lru_cache(maxsize=100_000)
def split_words(heading: str) -> frozenset[str]:
    return frozenset(normalise_heading(heading).split("_"))


class Unit(NamedTuple):
    size: float
    """In its quantity's base unit."""
    pattern: str
    """Its normalised spellings. The first alternative is a literal."""


@dataclass(frozen=True, eq=False)
class Quantity:
    """A physical dimension and its units by symbol. The first is the base unit."""

    units: Mapping[str, Unit]

    @property
    def base_unit(self) -> str:
        return next(iter(self.units))

    @property
    def pattern(self) -> str:
        return "|".join(unit.pattern for unit in self.units.values())

    def get_size(self, symbol: str) -> float:
        """The size of a unit in the base unit, or 1 if `symbol` is unknown."""
        return self.units[symbol].size if symbol in self.units else 1.0

    def find_unit(self, heading: str) -> str:
        """The symbol of the unit that ends `heading`, as in rtt_us and rtt_us_avg, or ""."""
        return _split_heading(self, heading)[1]

    def parse_unit(self, spelling: str) -> str:
        """The symbol of a unit that is spelt on its own, or ""."""
        for symbol, unit in self.units.items():
            if spelling == symbol or re.fullmatch(unit.pattern, normalise_heading(spelling)):
                return symbol
        return ""

    def parse_amount(self, text: str) -> tuple[float, str] | None:
        """The number and the unit's symbol in a text such as "8.5 ms", or None."""
        match = re.fullmatch(AMOUNT_PATTERN, text.strip())
        if match is None or not (symbol := self.parse_unit(match["unit"])):
            return None
        try:
            return float(match["number"]), symbol
        except ValueError:
            return None

    def set_unit(self, heading: str, symbol: str = "") -> str:
        """`heading` with this unit, by default the base unit, in place of any that it has."""
        stem, old_symbol = _split_heading(self, heading)
        if not (old_symbol and stem):
            stem = heading
        return f"{stem}_{self.units[symbol or self.base_unit].pattern.partition('|')[0]}"


@lru_cache(maxsize=100_000)
def _split_heading(quantity: Quantity, heading: str) -> tuple[str, str]:
    """The normalised `heading` up to its unit, and the unit's symbol."""
    normalised = normalise_heading(heading)
    for symbol, unit in quantity.units.items():
        if match := re.search(f"(^|_)({unit.pattern})(_({_STATISTICS}))?$", normalised):
            return normalised[: match.start()], symbol
    return normalised, ""


DURATION = Quantity({
    "ms": Unit(1, "ms|m_s|msecs?|millis|milliseconds?"),
    "us": Unit(1e-3, "us|u_s|usecs?|micros|microseconds?"),
    "ns": Unit(1e-6, "ns|nsecs?|nanoseconds?"),
    "s": Unit(1e3, "s|secs?|seconds?"),
    "min": Unit(6e4, "minutes|minute|mins"),  # in a heading, min is more often the minimum
    "h": Unit(3.6e6, "h|hrs?|hours?"),
})  # fmt: skip
DISTANCE = Quantity({
    "km": Unit(1, "km|kms|kilomet(er|re)s?"),
    "m": Unit(1e-3, "m|met(er|re)s?"),
    "cm": Unit(1e-5, "cm|centimet(er|re)s?"),
    "nmi": Unit(1.852, "nmi|nautical_miles?"),
    "mi": Unit(1.609344, "mi|miles?"),
    "ft": Unit(0.0003048, "ft|feet|foot"),
    "yd": Unit(0.0009144, "yd|yds|yards?"),
    "in": Unit(0.0000254, "inches|inch"),
})  # fmt: skip
DATA_RATE = Quantity({
    "Mbit/s": Unit(1, f"mbps|(m|mb|mbits?|megabits?)({_PER_SECOND})?"),
    "Gbit/s": Unit(1e3, f"gbps|(g|gb|gbits?|gigabits?)({_PER_SECOND})?|ge|gb_?e|gig(_?e)?"),
    "kbit/s": Unit(1e-3, f"kbps|(k|kb|kbits?|kilobits?)({_PER_SECOND})?"),
    "Tbit/s": Unit(1e6, f"tbps|(tb|tbits?|terabits?)({_PER_SECOND})?"),
    "bit/s": Unit(1e-6, f"bps|(b|bits?){_PER_SECOND}|speed_raw"),
    "B/s": Unit(8e-6, f"bytes_s|(bytes?|octets?){_PER_SECOND}"),
    "kB/s": Unit(8e-3, f"kbytes_s|(k|kilo)bytes?{_PER_SECOND}"),
    "MB/s": Unit(8, f"mbytes_s|(m|mega)bytes?{_PER_SECOND}"),
    "GB/s": Unit(8e3, f"gbytes_s|(g|giga)bytes?{_PER_SECOND}"),
    "TB/s": Unit(8e6, f"tbytes_s|(t|tera)bytes?{_PER_SECOND}"),
    "KiB/s": Unit(8e-6 * 2**10, "kibytes_s"),
    "MiB/s": Unit(8e-6 * 2**20, "mibytes_s"),
    "GiB/s": Unit(8e-6 * 2**30, "gibytes_s"),
})  # fmt: skip
VEHICLE_RATE = Quantity({"vehicles/h": Unit(1, "vph|(veh|vehicles|pcu|pce)(_per)?_(h|hr|hour)")})
VELOCITY = Quantity({
    "km/h": Unit(1, "kph|kmh|kmph|km_h|km_hr"),
    "mph": Unit(1.609344, "mph|mi_h|miles_per_hour"),
    "knots": Unit(1.852, "knots|knot"),
    "m/s": Unit(3.6, "mps|m_s"),
})  # fmt: skip
DATA_SIZE = Quantity({
    "B": Unit(1, "b|bytes?|octets?"),
    "kB": Unit(1e3, "kb|k_b|kbytes?"),
    "MB": Unit(1e6, "mb|mbytes?"),
    "GB": Unit(1e9, "gb|gbytes?"),
    "KiB": Unit(2**10, "kib|ki_b"),
    "MiB": Unit(2**20, "mib|mi_b"),
    "bit": Unit(1 / 8, "bit|bits"),
    "kbit": Unit(1e3 / 8, "kbit|kbits"),
    "Mbit": Unit(1e6 / 8, "mbit|mbits"),
    "Gbit": Unit(1e9 / 8, "gbit|gbits"),
})  # fmt: skip
BUFFER_SIZE = Quantity(
    {**DURATION.units, **DATA_SIZE.units, "packets": Unit(1, "packets|packet|pkts?|p")}
)
"""A time, an amount of data or a count of packets. Each unit's size is within its own kind."""
PERCENTAGE = Quantity({"%": Unit(1, "pct|perc|percent|percentage")})


def find_time_unit(heading: str) -> str:
    """The unit of a column that is known to hold times, so that min can only be minutes."""
    if normalise_heading(heading).endswith("_min"):
        return DURATION.find_unit(heading) or "min"
    return DURATION.find_unit(heading)
