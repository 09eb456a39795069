"""A series' times: numbers or dates in any spelling and zone, and their grouping into rounds."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pandas.tseries.api import guess_datetime_format

from graphs.attributes import roles
from graphs.attributes.options import Reading
from graphs.attributes.units import DURATION, find_time_unit, normalise_heading, split_words
from graphs.io.tables.table import Table, join_cells, looks_like_number, to_flags
from graphs.times import infer_ticks_per_second
from graphs.validation import validate_float

OFFSETS = {
    "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2, "MEZ": 1, "MESZ": 2,
    "EET": 2, "EEST": 3, "MSK": 3, "WAT": 1, "CAT": 2, "SAST": 2, "EAT": 3, "PKT": 5, "ICT": 7,
    "WIB": 7, "SGT": 8, "HKT": 8, "AWST": 8, "JST": 9, "KST": 9, "ACST": 9.5, "ACDT": 10.5,
    "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13, "BRT": -3, "ART": -3, "EST": -5, "EDT": -4,
    "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "AKST": -9, "AKDT": -8, "HST": -10,
}  # fmt: skip
"""In hours. Abbreviations in wide use for several zones, such as IST, are left out."""
CLOCK_CHANGE_MONTHS = (4, 10, 11)
"""When clocks go back, in either hemisphere."""

_CLOCK = r"(\d:\d\d(?:[.,]\d+)?(?:\s*[AaPp][Mm])?)"
_OFFSET = r"(Z|[+-]\d\d?(?::?\d\d)?)\b"
_ABBREVIATION = _CLOCK + r"\s*\(?(?![AP]M\b)([A-Z]{2,5})\b\)?"
_ZONE_NAME = r"[\s\[]([A-Z][A-Za-z]+/[\w/+-]+)\]?$"


def normalise_zones(spellings: pd.Series) -> tuple[pd.Series, str | None]:
    """The timestamps with no zone but an offset, and the zone that they named, if any.

    pandas reads abbreviations differently from version to version, or drops them.
    """
    zone_names = spellings.str.extract(_ZONE_NAME)[0].dropna().unique()
    if len(zone_names) > 1:
        raise ValueError(
            f"the times are in both {zone_names[0]} and {zone_names[1]}; write their offsets"
        )
    spellings = spellings.str.replace(_ZONE_NAME, "", regex=True)
    # dateutil would take GMT+2 in the POSIX sense, as two hours behind.
    spellings = spellings.str.replace(r"\s*(?:GMT|UTC)(?=[+-]\d)", " ", regex=True)
    spellings = spellings.str.replace(
        rf"{_CLOCK}\s*{_OFFSET}\s+\(?[A-Z][^\d]*$", r"\1\2", regex=True
    )
    used = set(spellings.str.extract(_ABBREVIATION)[1].dropna())
    offsets = OFFSETS | ({"CST": -6} if "CDT" in used else {})  # else it may be China's
    for name in sorted(used - offsets.keys()):
        raise ValueError(f"the time zone {name} is unknown or ambiguous; write it like +05:30")

    def replace_abbreviation(match: re.Match[str]) -> str:
        return f"{match[1]} {_format_offset(round(60 * offsets[match[2]]))}"

    spellings = (
        spellings.str.replace(_ABBREVIATION, replace_abbreviation, regex=True)
        if used
        else spellings
    )
    return spellings, next(iter(zone_names), None)


def find_offset(timestamp: str) -> str | None:
    """A timestamp's offset, as "UTC" or like "+02:00"."""
    match = re.search(rf"{_CLOCK}\s*{_OFFSET}", timestamp)
    if match is None:
        return None
    digits = re.sub(r"\D", "", match[2])
    hours, minutes = divmod(int(digits), 100) if len(digits) > 2 else (int(digits or 0), 0)
    total_minutes = (60 * hours + minutes) * (-1 if match[2][0] == "-" else 1)
    return _format_offset(total_minutes) if total_minutes else "UTC"


def convert_to_utc(times: NDArray[Any], zone: str, series: NDArray[np.int64]) -> NDArray[Any]:
    """Local `times` in UTC. In a repeated hour, the order of each series' rows tells them apart."""
    local_times = pd.DatetimeIndex(times)
    try:
        is_ambiguous = local_times.tz_localize(zone, "NaT", "shift_forward").isna()
    except (KeyError, ValueError):
        raise ValueError(f"the time zone {zone} is unknown; write it like Europe/Berlin") from None
    is_second_pass = np.zeros(len(times), bool)
    if is_ambiguous.any():
        rows = np.flatnonzero(is_ambiguous)
        if times[0] > times[-1]:  # newest first
            rows = rows[::-1]
        frame = _create_frame(times[rows], series[rows])
        repeats = frame.groupby(["series", "time"]).time
        sizes = repeats.transform("size")
        has_stepped_back = _flag_back_steps(frame).groupby([frame.series, frame.day]).cummax()
        is_second_pass[rows] = np.where(
            sizes > 1, 2 * repeats.cumcount() >= sizes, has_stepped_back
        )
    converted = local_times.tz_localize(zone, ~is_second_pass, "NaT")
    if converted.hasnans:
        time = local_times[converted.isna().argmax()]
        raise ValueError(f"the time {time} does not exist in {zone}, whose clocks skipped it")
    return converted.tz_convert(None).to_numpy()


def check_repeated_hour(times: NDArray[Any], series: NDArray[np.int64]) -> None:
    """Ask for the zone of local `times` that pass twice through one hour of a Sunday night."""
    minutes = times.astype("datetime64[m]").view(np.int64)
    first_sunday = 3 * 24 * 60  # of 1970
    rows = np.flatnonzero((minutes - first_sunday) % (7 * 24 * 60) < 6 * 60)
    rows = rows[pd.DatetimeIndex(times[rows]).month.isin(CLOCK_CHANGE_MONTHS)]
    if not len(rows):
        return
    if times[0] > times[-1]:
        rows = rows[::-1]
    frame = _create_frame(times[rows], series[rows])
    sizes = frame.groupby(["series", "time"]).time.transform("size")
    is_doubled = sizes >= 2 * sizes.groupby([frame.series, frame.day]).transform("min")
    for evidence in (is_doubled, _flag_back_steps(frame)):
        for _, repeated in frame[evidence].groupby("day").time:
            if repeated.max() - repeated.min() < pd.Timedelta(hours=1):
                raise ValueError(
                    f"the times pass twice through {repeated.min()}, as when clocks go back; name "
                    "their zone with an option such as --timezone Europe/Berlin, or combine "
                    "repeated rows with --repeats mean"
                )


def _create_frame(times: NDArray[Any], series: NDArray[np.int64]) -> pd.DataFrame:
    return pd.DataFrame({"series": series, "time": times, "day": times.astype("datetime64[D]")})


def _flag_back_steps(frame: pd.DataFrame) -> pd.Series:
    return frame.time < frame.groupby(["series", "day"]).time.cummax()


def _format_offset(minutes: int) -> str:
    return f"{'-' if minutes < 0 else '+'}{abs(minutes) // 60:02}:{abs(minutes) % 60:02}"


SERIAL_DAY_RANGE = (24_107, 73_051)
"""From 1970 to 2100, as spreadsheets count days from either of their epochs."""

_DAY_AND_MONTH = re.compile(r"(\d{1,2})([/.-])(\d{1,2})\2\d{2,4}")
_COMPACT_DATE = re.compile(r"(19|20)\d\d[01]\d[0-3]\d([0-2]\d([0-5]\d){0,2})?")
_TIME_OF_DAY = re.compile(r"\d{1,2}:\d\d(:\d\d([.,]\d+)?)?")
_DATE_START = r"\d{1,4}[-/.]\d\d?[-/.]\d{2,4}|\d{9}"
_TIME_WORDS = {"time", "timestamp", "ts", "epoch", "unix", "unixtime", "at", "clock", "created"}


class Times(NamedTuple):
    values: NDArray[Any]
    """For each row a number, a datetime64 (in UTC if it had a zone) or a time of day."""
    zone: str | None = None
    unit: str = ""
    """The unit of numbers, if their heading gives one."""
    is_clock: bool = True
    """Times from a clock, unlike a count of rounds, may be misaligned between links."""
    local_zone: str | None = None
    """The zone that the timestamps name, while `values` are still local."""


def find_time_column(table: Table, reading: Reading) -> str | None:
    """By its heading, or else the first column of dates or of Unix times."""
    names = table.names
    if reading.time:
        return table.get_name(reading.time)
    if matches := roles.TIME.find_all(names):
        if normalise_heading(matches[0]) == "seq":  # which may count the probes of one time
            is_date = {name: re.match(_DATE_START, table.get_first_text(name)) for name in matches}
            return next(filter(is_date.get, matches), matches[0])
        return matches[0]
    if not table.has_header and re.fullmatch(
        r"1\d{9}(\d{3})*(\.\d+)?", table.get_first_text(names[0])
    ):
        return names[0] if len(names) == 4 else None
    for name in names[:50]:
        text = table.get_first_text(name)
        if re.match(r"\d{1,4}[-/.]\d\d?[-/.]\d{2,4}(?![\d.])", text):
            return name
        if split_words(name) & _TIME_WORDS and re.match(r"\d{9}", text):
            return name
    return None


def read_times(table: Table, name: str, reading: Reading, series: NDArray[np.int64]) -> Times:
    """The column `name`, in UTC if a zone is known. `series` has each row's link or pair."""
    times = _parse_column(table, name, reading.dates)
    if times.values.dtype.kind == "M" and roles.DATE.matches_heading(name):
        for role, unit in ((roles.HOUR, "h"), (roles.MINUTE, "m")):
            if (part_name := table.claim_column(role)) is not None:
                times = times._replace(values=times.values + _read_offsets(table, part_name, unit))
    is_local = times.values.dtype.kind == "M" and times.zone is None
    zone = times.local_zone or reading.timezone or (_find_zone_name(table) if is_local else None)
    if zone is not None and is_local:
        return Times(convert_to_utc(times.values, zone, series), zone)
    if reading.timezone is not None:
        raise ValueError(f"the option timezone applies only to dates with no zone, unlike {name}")
    if is_local and reading.repeats is None:
        check_repeated_hour(times.values, series)
    return times


def _read_offsets(table: Table, name: str, unit: Any) -> NDArray[np.timedelta64]:
    """A column of hours or minutes beside one of dates, as numbers or as 14:30."""
    table.require_cells(name)
    if ":" in table.get_first_text(name):
        return _parse_column(table, name, None).values
    return pd.to_timedelta(table.read_numbers(name), unit).to_numpy("timedelta64[ns]")


def _find_zone_name(table: Table) -> str | None:
    """The zone in a column of its own."""
    name = table.claim_column(roles.TIME_ZONE)
    if name is None:
        return None
    zones = set(table.encode_column(name)[0]) - {"", None}
    if len(zones) > 1:
        raise ValueError(
            f"{name} holds several zones, {table.describe_values(name)}; write each time's offset, "
            f"or give --ignore {name}"
        )
    return next(map(str, zones), None)


def _parse_column(table: Table, name: str, date_order: str | None) -> Times:
    table.used.add(name)
    date_name = roles.DATE.find_heading(table.names)
    if (
        date_name
        and roles.CLOCK.matches_heading(name)
        and re.match(r"\d\d?:", table.get_first_text(name))
    ):
        days = table.data[date_name].cast(pa.string())
        days = pc.replace_substring_regex(days, r" 00:00:00(\.0*)?$", "")  # as a workbook has it
        table.data[name] = join_cells(days, table.data[name])
        table.used.add(date_name)
    table.require_cells(name)
    cells = table.data[name]
    zone = "UTC" if split_words(name) & {"utc", "gmt"} else None
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        values = cells.to_numpy(zero_copy_only=False).astype("datetime64[ns]")
        return Times(values, getattr(cells.type, "tz", None) or zone)
    if pa.types.is_duration(cells.type):
        return Times(cells.to_numpy().astype("timedelta64[ns]"))
    first_text = table.get_first_text(name)
    if looks_like_number(first_text) and not _DAY_AND_MONTH.match(first_text):
        values = _parse_numbers(table, name)
        is_clock = not roles.COUNTER.matches_heading(name)
        if is_clock:
            values = _convert_numeric_dates(values, name, table.workbook_epoch)
        return Times(values, zone, find_time_unit(name), is_clock)
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):  # quick, for the usual spelling
        return Times(cells.cast(pa.large_string()).cast(pa.timestamp("ns")).to_numpy(), zone)
    encoded = cells.cast(pa.large_string()).dictionary_encode()
    texts = pd.Series(encoded.dictionary.to_pylist(), dtype=object)
    spellings, zone_name = normalise_zones(texts)
    distinct_times = _parse_dates(spellings, date_order, table, name)
    values = distinct_times[encoded.indices.to_numpy()]
    table.reject_rows(name, np.isnat(values), "is not a date; write it like 2024-03-01 14:30+01:00")
    offset = find_offset(spellings[distinct_times.argmin()])
    if zone_name and not offset:
        return Times(values, local_zone=zone_name)
    return Times(values, zone_name or offset or zone)


def _parse_numbers(table: Table, name: str) -> NDArray[Any]:
    with suppress(pa.ArrowInvalid):  # a float would round Unix times in ns
        return table.data[name].cast(pa.int64()).to_numpy()
    times = table.read_numbers(name)
    table.reject_rows(name, ~np.isfinite(times), "is not a time")
    are_integers = (times == np.rint(times)).all() and abs(times).max() < 2**63
    return times.astype(np.int64) if are_integers else times


def _convert_numeric_dates(times: NDArray[Any], heading: str, epoch: str | None) -> NDArray[Any]:
    """Dates, if `times` are dates without separators or a spreadsheet's serial days."""
    if times.dtype.kind == "i" and _COMPACT_DATE.fullmatch(str(times[0])):
        codes, distinct = pd.factorize(times)
        padded = pd.Series(distinct).astype(str) + "0" * (14 - len(str(times[0])))
        dates = pd.to_datetime(padded, format="%Y%m%d%H%M%S", errors="coerce")
        if dates.notna().all() and padded.str.fullmatch(_COMPACT_DATE.pattern).all():
            return dates.to_numpy("datetime64[ns]")[codes]
    if _are_serial_days(times, heading, is_in_workbook=epoch is not None):
        # Days are written with few decimals, so they are rounded to seconds unless that merges any.
        would_merge = len(np.unique(np.rint(times * 86_400))) < len(np.unique(times))
        offsets = np.round(times * 86_400_000.0, 0 if would_merge else -3).astype("timedelta64[ms]")
        return (np.datetime64(epoch or "1899-12-30") + offsets).astype("datetime64[ns]")
    return times


def _are_serial_days(times: NDArray[Any], heading: str, is_in_workbook: bool) -> bool:
    """Numbers of this size may also be seconds, but those would lie further apart."""
    low, high = SERIAL_DAY_RANGE
    if find_time_unit(heading) or not low < times.min() <= times.max() < high:
        return False
    if "date" in heading.lower():
        return True
    steps = np.diff(np.unique(times))
    if is_in_workbook and times.dtype.kind == "f":
        return not len(steps) or bool(np.median(steps) <= 1)
    return bool(len(steps) and steps.min() < 0.05 and steps.max() < 0.5)


def _parse_dates(
    spellings: pd.Series, date_order: str | None, table: Table, name: str
) -> NDArray[Any]:
    example = spellings[0]
    if _TIME_OF_DAY.fullmatch(example):
        clocks = spellings.str.replace(",", ".").str.replace(r"^(\d+:\d+)$", r"\1:00", regex=True)
        times = pd.to_timedelta(clocks, errors="coerce").to_numpy("timedelta64[ns]")
        if (np.diff(np.sort(times)) > np.timedelta64(12, "h")).any():
            raise ValueError(f"{name} seems to cross midnight; add a date column")
        return times
    if re.match(r"\d\d-\d\d-\d\d\b", example) and date_order is None:
        raise ValueError(
            f"{table.locate_row(0)}: {example!r} may start with a year, a day or a month; "
            "write the year in full, or give --dates"
        )
    is_day_first = False
    if _DAY_AND_MONTH.search(example) and not re.match(r"\d{4}", example):
        is_day_first = _choose_date_order(spellings, date_order, table, name) == "day-first"
    dates = pd.Series(pd.NaT, spellings.index, "datetime64[ns, UTC]")
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        for date_format in _list_formats(example, is_day_first):
            is_pending = dates.isna()
            parsed = pd.to_datetime(
                spellings[is_pending],
                format=date_format,
                dayfirst=is_day_first,
                utc=True,
                errors="coerce",
            )
            dates[is_pending] = parsed.where(parsed.dt.year.between(1700, 2200))
    return dates.dt.tz_localize(None).to_numpy()


def _list_formats(example: str, is_day_first: bool) -> Iterator[str]:
    """From the quickest to the most lenient."""
    yield "ISO8601"
    guess = guess_datetime_format(example, dayfirst=is_day_first)
    if guess:
        has_both = "%m" in guess and "%d" in guess
        if not has_both or (guess.index("%d") < guess.index("%m")) == is_day_first:
            yield guess
    yield "mixed"


def _choose_date_order(spellings: pd.Series, option: str | None, table: Table, name: str) -> str:
    def reject_first(is_invalid: pd.Series, problem: str) -> None:
        is_example = pc.equal(table.data[name], spellings[is_invalid.idxmax()])
        table.reject_rows(name, to_flags(is_example), problem)

    parts = spellings.str.extract(_DAY_AND_MONTH.pattern)
    first = pd.to_numeric(parts[0])
    second = pd.to_numeric(parts[2])
    violations = {"day-first": second > 12, "month-first": first > 12}
    orders = [order for order in violations if not violations[order].any()]
    if option is None and len(orders) == 2 and parts[1][0] != "." and (first != second).any():
        reject_first(first != second, "could be day-first or month-first; say which with --dates")
    order = option or next(iter(orders), "day-first")
    if order not in orders:
        reject_first(violations[order], f"is not a {order} date")
    return order


def bin_times(times: Times, interval: str | float) -> tuple[NDArray[np.int64], Any, Any]:
    """Each time's round, when round 0 starts, and a round's length. Rounds align with the clock."""
    is_bare = re.fullmatch(r"[\d.]+", str(interval).strip()) is not None
    try:
        span = pd.Timedelta(seconds=float(interval)) if is_bare else pd.Timedelta(str(interval))
    except ValueError:
        raise ValueError(
            f"cannot read the interval {interval!r}; write it like 30s, 5min or 1h"
        ) from None
    seconds = validate_float("interval", span / pd.Timedelta(seconds=1))
    values = times.values
    if values.dtype.kind in "mM":
        step = span.as_unit("ns").value
        rounds = values.view(np.int64) // step
        start = np.array(rounds.min() * step).view(values.dtype)
        return rounds - rounds.min(), start, np.timedelta64(step, "ns")
    # A bare interval is in the column's own unit, which is otherwise its heading's or Unix time's.
    tick_rate = (
        1000 / DURATION.get_size(times.unit) if times.unit else infer_ticks_per_second(values)
    )
    length = float(interval) if is_bare else round(seconds * tick_rate, 9)
    rounds = np.floor(values / length + 1e-9).astype(np.int64)
    if not (is_bare or times.unit) and rounds.max() == rounds.min() and values.max() < 1e8:
        raise ValueError(
            f"as seconds, all times fall in one round of {interval}; "
            "give --interval as a bare number in their own unit"
        )
    if length.is_integer():
        length = int(length)
    return rounds - rounds.min(), rounds.min() * length, length
