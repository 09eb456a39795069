"""A table whose cells stay text until numbers are asked for, and the parsing of those numbers."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from graphs.attributes import roles
from graphs.attributes.columns import Columns
from graphs.attributes.units import AMOUNT_PATTERN, DURATION, Quantity, normalise_heading
from graphs.validation import format_list

MISSING_WORDS = (
    "", "na", "n/a", "#n/a", "nan", "null", "none", "undefined", "-", "--", "\u2013", "\u2014",
)  # fmt: skip
TIMEOUT_WORDS = (
    "timeout", "time out", "time-out", "timed out", "timedout", "timed_out", "request timed out",
    "t/o", "lost", "loss", "down", "unreachable", "fail", "failed", "no reply", "no response",
    "dropped", "*", "∞",
)  # fmt: skip
SPREADSHEET_ERROR = r"#(N/A|DIV/0!|REF!|VALUE!|NAME\?|NUM!|NULL!|SPILL!|CALC!)"

_STRICT_NUMBER = r"(?i)[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)"
_LOOSE_NUMBER = re.compile(r"(?i)[+-]?(\d[\d.,\xa0\u202f]*|\.\d+)(e[+-]?\d+)?|\+?inf")
_LOOSE_AMOUNT = re.compile(r"(?i)[\d.,]+\s?([mµμun]?s|[kmgt](b|bps|bit|bit/s|b/s|e)?|bps|km|%)")
_SPACED_NUMBER = r"[+-]?\d{1,3}([ '\x{a0}\x{202f}]\d{3})+([.,]\d*)?"
_FORMULA = re.compile(r"'*[=+\-@\t\r]")

RejectCells = Callable[[Any, str], None]
"""Raises for the first flagged cell, if there is one, with a description of the problem."""


def looks_like_number(cell: str) -> bool:
    return _LOOSE_NUMBER.fullmatch(cell) is not None


def looks_like_amount(cell: str) -> bool:
    """Whether `cell` is a number, with or without a common unit."""
    return looks_like_number(cell) or _LOOSE_AMOUNT.fullmatch(cell) is not None


def is_text(cells: pa.Array) -> bool:
    return pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)


def match_cells(cells: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(cells, f"^(?:{pattern})$")


def to_flags(mask: Any) -> NDArray[np.bool_]:
    return pa.array(mask).fill_null(False).to_numpy(zero_copy_only=False)


def escape_formula(cell: object) -> object:
    """`cell`, behind an apostrophe if a spreadsheet would run it as a formula."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def unescape_formula(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


@dataclass(frozen=True)
class Notation:
    """What a whole table shows about its decimal mark."""

    given_mark: str | None
    proven_marks: frozenset[str]
    """The marks that some cell proves to be in use."""
    separator: str

    def is_point_decimal(self) -> bool:
        """Whether a point can only be a decimal point."""
        if self.given_mark:
            return self.given_mark == "."
        return self.separator == "," or (self.separator != ";" and "," not in self.proven_marks)

    def choose_mark(self, cells: pa.Array, reject: RejectCells) -> str:
        if mark := self.given_mark or find_decimal_mark(cells):
            return mark
        if len(self.proven_marks) == 1:
            return min(self.proven_marks)
        # Every mark now has three digits after it. If all cells have one, no reading changes
        # their order, and digits such as 12,345 are a measurement rather than round thousands.
        if self.separator == ";" and not pc.all(match_cells(cells, r".*00|0|-1|inf")).as_py():
            for mark in ",.":
                if pc.all(match_cells(cells, rf"\d+\{mark}\d+|0|-1|inf")).as_py():
                    return mark
        marks = "," if self.is_point_decimal() else ".,"
        reject(
            match_cells(cells, rf"[+-]?\d+[{marks}]\d+"),
            "is ambiguous: say with --decimal whether a point or a comma is decimal",
        )
        return "."


def parse_numbers(
    cells: pa.Array,
    notation: Notation,
    quantity: Quantity | None,
    has_timeouts: bool,
    reject: RejectCells,
) -> tuple[NDArray[np.float64], NDArray[np.float64] | None]:
    """Floats, with NaN for an empty cell; and if any cell has a unit, each unit's size or NaN."""
    if pa.types.is_duration(cells.type):
        return cells.to_numpy(zero_copy_only=False) / np.timedelta64(1, "ms"), np.ones(len(cells))
    unit_sizes = None
    if is_text(cells):
        cells = pc.if_else(_match_words(cells, MISSING_WORDS), None, cells)
        remainders = pc.ascii_trim(cells, "0123456789.eE+-infINF")
        is_irregular = pc.any(pc.not_equal(remainders, "")).as_py()
        if is_irregular and has_timeouts:
            cells = pc.if_else(_match_words(cells, TIMEOUT_WORDS), "inf", cells)
        if is_irregular and quantity is not None:
            cells, unit_sizes = _strip_units(cells, quantity)
        if is_irregular or (
            not notation.is_point_decimal() and pc.any(pc.match_substring(cells, ".")).as_py()
        ):
            cells = _normalise_notation(cells, notation, reject)
    try:
        numbers = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False, writable=True)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        remedy = "; write inf for a timeout, or leave the cell empty" if has_timeouts else ""
        is_invalid = pc.invert(match_cells(cells.cast(pa.string()), _STRICT_NUMBER))
        reject(is_invalid, f"is not a number{remedy}")
        raise ValueError(f"expected numbers, not {cells.type}") from None
    if has_timeouts:
        numbers[numbers == -1] = np.inf
    return numbers, unit_sizes


def find_decimal_mark(cells: pa.Array) -> str | None:
    """The decimal mark, if some cell can be read in only one way."""
    for mark, other in ((",", "."), (".", ",")):
        ungrouped = (
            rf"\d*\{mark}(\d{{1,2}}|\d{{4,}})|(0|\d{{4,}})\{mark}\d+|\d\{mark}\d+[eE][+-]?\d+"
        )
        grouped = rf"\d{{1,3}}(\{other}\d{{3}})+\{mark}\d+|\d{{1,3}}(\{other}\d{{3}}){{2,}}"
        if pc.any(match_cells(cells, rf"[+-]?({ungrouped}|{grouped})")).as_py():
            return mark
    return None


def _strip_units(
    cells: pa.Array, quantity: Quantity
) -> tuple[pa.Array, NDArray[np.float64] | None]:
    parts = pc.extract_regex(cells, f"^{AMOUNT_PATTERN}$")
    units = pc.struct_field(parts, "unit").dictionary_encode("encode")
    symbols = [quantity.parse_unit(unit or "") for unit in units.dictionary[:100].to_pylist()]
    if not any(symbols):
        return cells, None
    sizes = np.full(len(units.dictionary), np.nan)
    sizes[: len(symbols)] = [quantity.get_size(symbol) if symbol else np.nan for symbol in symbols]
    row_sizes = sizes[units.indices.to_numpy()]
    return pc.if_else(np.isnan(row_sizes), cells, pc.struct_field(parts, "number")), row_sizes


def _normalise_notation(cells: pa.Array, notation: Notation, reject: RejectCells) -> pa.Array:
    """`cells` with a decimal point, and no separator between thousands."""
    unspaced = pc.replace_substring_regex(cells, r"[^\d.,+-]", "")
    cells = pc.if_else(match_cells(cells, _SPACED_NUMBER), unspaced, cells)
    mark = notation.choose_mark(cells, reject)
    thousands = "," if mark == "." else "."
    is_grouped = match_cells(cells, rf"[+-]?[1-9]\d{{0,2}}(\{thousands}\d{{3}})+(\{mark}\d*)?")
    cells = pc.if_else(is_grouped, pc.replace_substring(cells, thousands, ""), cells)
    return pc.replace_substring(cells, mark, ".")


def _match_words(cells: pa.Array, words: tuple[str, ...]) -> pa.Array:
    return pc.is_in(pc.ascii_lower(cells), pa.array(words))


_WHOLE_FLOAT = r"(\d{1,15}\.0|\dE\+0\d)"


@dataclass(kw_only=True)
class Table(Columns):
    """Columns as Arrow arrays."""

    has_header: bool = True
    separator: str = ","
    decimal_mark: str | None = None
    """If the user gave it."""
    untrimmed_columns: Sequence[pa.Array] = ()
    preamble: list[str] = field(default_factory=list)
    """The titles and comments above the header."""
    repeated_names: set[str] = field(default_factory=set)
    """Headings that occur twice. The later column has a suffix in `data`."""
    workbook_epoch: str | None = None
    """For a workbook's sheet, the date that its serial day 0 stands for."""
    is_frame: bool = False

    @classmethod
    def from_columns(
        cls, names: Sequence[str], columns: Sequence[pa.Array], **fields: Any
    ) -> Table:
        data = {}
        repeated_names = set()
        for index, (name, cells) in enumerate(zip(names, columns, strict=True), 1):
            if name in data:
                repeated_names.add(name)
                name = f"{name} (column {index})"
            data[name] = cells
        return cls(data=data, repeated_names=repeated_names, **fields)

    def find_name(self, spelling: object) -> str | None:
        """The column with this heading or, failing that, this number, counted from 1."""
        name = super().find_name(spelling)
        if name is None and str(spelling).isdigit() and 1 <= int(str(spelling)) <= len(self.data):
            return list(self.data)[int(str(spelling)) - 1]
        return name

    def find_ends(self, option: Sequence[str] | None) -> tuple[str, str] | None:
        """The two columns of node names."""
        if option is None:
            return roles.find_ends(self.names)
        if isinstance(option, str):
            option = option.split(",")
        if len(option) != 2:
            raise ValueError(f"ends must name two columns, not {option!r}")
        return self.get_name(option[0]), self.get_name(option[1])

    def get_cell(self, name: str, row: int) -> Any:
        return self.data[name][row].as_py()

    def get_first_text(self, name: str) -> str:
        return str(self.get_cell(name, 0))

    def encode_column(self, name: str) -> tuple[list[Any], NDArray[np.int64]]:
        cells = self.data[name]
        if pa.types.is_nested(cells.type) or pa.types.is_null(cells.type):
            cells = pa.array(["" if cell is None else str(cell) for cell in cells.to_pylist()])
        encoded = cells.dictionary_encode("encode")
        return encoded.dictionary.to_pylist(), encoded.indices.to_numpy().astype(np.int64)

    def is_numeric(self, name: str) -> bool:
        """Whether most of the first cells that are filled in are numbers."""
        cells = self.data[name]
        texts = (str(cell).lower() for cell in cells[:1000].to_pylist())
        filled = [text for text in texts if text not in MISSING_WORDS + TIMEOUT_WORDS]
        if not filled and is_text(cells):  # a sparse column
            is_filled = pc.invert(pc.is_in(pc.ascii_lower(cells), pa.array(MISSING_WORDS)))
            filled = [
                text.lower() for text in cells.filter(is_filled)[:1000].drop_null().to_pylist()
            ]
        number_count = sum(map(looks_like_amount, filled))
        return pa.types.is_duration(cells.type) or 2 * number_count >= len(filled)

    def scale_column(self, name: str, quantity: Quantity, symbols: NDArray[np.str_]) -> None:
        is_timeout = to_flags(pc.equal(self.data[name].cast(pa.string()), "-1"))
        self.data[name] = join_cells(self.data[name], pa.array(np.where(is_timeout, "", symbols)))
        amounts, _ = self.read_amounts([name], quantity, has_timeouts=quantity is DURATION)
        self.data[name] = pa.array(amounts[:, 0])

    def require_cells(self, name: str) -> None:
        cells = self.data[name]
        if is_text(cells):
            is_empty = pc.equal(cells, "").fill_null(True)
        else:
            is_empty = cells.is_null(nan_is_null=True)
        self.reject_rows(name, to_flags(is_empty), "is empty")

    def reject_cells(
        self, names: Sequence[str], is_invalid: NDArray[np.bool_], problem: str
    ) -> None:
        """`reject_rows` for several columns, with flags by [row, column]."""
        if is_invalid.any():
            column = int(is_invalid.argmax()) % len(names)
            self.reject_rows(names[column], is_invalid[:, column], problem)

    def check_unique(self, names: Sequence[str]) -> None:
        for name in self.repeated_names.intersection(names):
            raise ValueError(f"two columns are headed {name!r}; rename one")

    def stack_columns(self, names: Sequence[str], as_labels: bool = False) -> pa.Array:
        """These columns' cells, one column after another."""
        self.check_unique(names)
        parts = [self.data[name] for name in names]
        types = {part.type for part in parts}
        if len(types) > 1:
            are_numbers = all(pa.types.is_integer(t) or pa.types.is_floating(t) for t in types)
            common_type = pa.float64() if are_numbers and not as_labels else pa.large_string()
            parts = [part.cast(common_type) for part in parts]
        return pa.concat_arrays(parts) if len(parts) > 1 else parts[0]

    def read_labels(self, *names: str) -> tuple[list[Any], NDArray[np.int64]]:
        """The distinct names in these columns, as they first appear, and codes by [column, row]."""
        for name in names:
            self.require_cells(name)
        row_major = np.arange(len(self) * len(names)).reshape(len(names), -1).T.ravel()
        encoded = self.stack_columns(names, as_labels=True).take(row_major).dictionary_encode()
        labels = encoded.dictionary
        codes = encoded.indices.to_numpy().astype(np.int64)
        if is_text(labels):
            if (unified := _unify_spellings(labels)) is not labels:
                merged = unified.dictionary_encode()
                labels = merged.dictionary
                codes = merged.indices.to_numpy().astype(np.int64)[codes]
            self._note_case_variants(labels)
            is_invalid = to_flags(match_cells(labels, f"-|{SPREADSHEET_ERROR}"))
            if is_invalid.any():
                self.reject_cells(names, is_invalid[codes].reshape(len(self), -1), "is not a name")
        return labels.to_pylist(), codes.reshape(-1, len(names)).T

    def read_numbers(self, name: str) -> NDArray[np.float64]:
        """The column as floats, with NaN for an empty cell."""
        return self.read_amounts([name])[0][:, 0]

    def read_amounts(
        self,
        names: Sequence[str],
        quantity: Quantity | None = None,
        unit: str = "",
        has_timeouts: bool = False,
    ) -> tuple[NDArray[np.float64], str]:
        """The columns' numbers by [row, column], and their unit.

        That is `unit`, the headings'. If they have none but cells do, it is the base unit.
        With `has_timeouts`, -1 and words such as "timeout" are inf.
        """

        def reject_cells(mask: Any, problem: str) -> None:
            self.reject_cells(names, to_flags(mask).reshape(len(names), -1).T, problem)

        cells = self.stack_columns(names)
        numbers, sizes = parse_numbers(cells, self._notation, quantity, has_timeouts, reject_cells)
        if sizes is not None and quantity is not None:
            is_bare = np.isnan(sizes)
            if not unit:
                reject_cells(
                    is_bare & np.isfinite(numbers) & (numbers != 0), "has no unit, unlike others"
                )
                unit = quantity.base_unit
            numbers = np.where(is_bare, numbers, numbers * sizes / quantity.get_size(unit))
        return np.ascontiguousarray(numbers.reshape(len(names), -1).T), unit

    def check_preamble_unit(self, name: str, quantity: Quantity) -> None:
        """Ask if a title mentions a non-default unit, when the column `name` has none."""
        for line in self.preamble:
            for spelling in re.findall(
                r"(?i)(?:\bin\s+|\bunits?\s*[:=]\s*|[(\[])([^\W\d][\w/]+)", line
            ):
                symbol = "" if spelling.isupper() else quantity.parse_unit(spelling)
                if symbol and symbol != quantity.base_unit:
                    raise ValueError(
                        f"a line above the header mentions {spelling}, but {name} has no unit; "
                        f"give --units {normalise_heading(name)}={symbol}, or the unit that it has"
                    )

    def _note_case_variants(self, labels: pa.Array) -> None:
        lowered = pc.utf8_lower(labels).dictionary_encode()
        if len(lowered.dictionary) < len(labels):
            codes = lowered.indices.to_numpy()
            variants = labels.filter(codes == np.bincount(codes).argmax()).to_pylist()
            note = f"names that differ only in letter case are kept apart: {format_list(variants)}"
            if note not in self.notes:
                self.notes.append(note)

    @cached_property
    def _notation(self) -> Notation:
        columns = list(self.data.values())[:50]
        marks = (find_decimal_mark(cells[:1000]) for cells in columns if is_text(cells))
        return Notation(self.decimal_mark, frozenset(filter(None, marks)), self.separator)


def join_cells(cells: pa.Array, suffixes: pa.Array) -> pa.Array:
    """Each of `cells` as text, followed by its suffix wherever it ends in a digit."""
    cells = cells.cast(pa.string())
    joined = pc.binary_join_element_wise(cells, suffixes.cast(pa.string()).fill_null(""), " ")
    return pc.utf8_trim_whitespace(pc.if_else(match_cells(cells, r".*\d"), joined, cells))


def _unify_spellings(labels: pa.Array) -> pa.Array:
    """Distinct labels, spelt the same where they differ only in how they were stored."""
    is_ascii = pc.all(pc.string_is_ascii(labels)).as_py()
    if is_ascii and not pc.any(match_cells(labels, _WHOLE_FLOAT)).as_py():
        return labels
    spellings: dict[str, str] = {}
    keys = []
    for label in labels.to_pylist():
        # Accents, spaces and digits each have several encodings, and 7 may be saved as 7.0.
        key = unicodedata.normalize("NFKC", label)
        if re.fullmatch(_WHOLE_FLOAT, key):
            key = f"{float(key):.0f}"
        keys.append(key)
        spellings[key] = key if key in spellings else unicodedata.normalize("NFC", label)
    return pa.array([spellings[key] for key in keys])
