"""Columns of flags, states and shared-risk groups."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphs.attributes import roles
from graphs.attributes.columns import Columns
from graphs.attributes.units import normalise_heading

FORWARD = 1
BOTH = 0
BACKWARD = -1

TRUE_WORDS = ("true", "yes", "y", "t", "1", "on", "x", "set")
FALSE_WORDS = ("false", "no", "n", "f", "0", "off", "unset")
_BLANK_WORDS = ("", "-", "na", "n/a", "nan", "null", "none")
_UP_STATES = re.compile(
    "active|up|up_up|enabled|connected|in_?service|operational|ok(ay)?|success(ful)?|succeeded"
    "|online|live|prod(uction)?|installed|open|full(_.*)?|established|current|existing|lit|in_use"
    "|reachable|alive|pass(ed)?|good|healthy|normal|running|completed?|reply|true|yes"
)
_DOWN_STATES = re.compile(
    "plan(ned)?|proposed|future|under_construction|(.*_)?down|disabled|inactive|shut(down)?"
    "|decommissioned|retired|removed|deleted|cancell?ed|offline|out_of_service|disconnected"
    "|closed|fail(ed|ure)?|(request_)?timed?_?out|(.*_)?unreachable|no_(reply|response)"
)
"""These mean the same in any column."""
_DOWN_STATUSES = re.compile("provisioning|ordered|pending|lost|error|dead|dropped|false|no")
"""These mean down only under a heading such as status."""
_MAX_STATE_COUNT = 50

_DIRECTION_WORDS = (
    dict.fromkeys(("forward", "oneway", "directed", "unidirectional", "ab", "ft", "->"), FORWARD)
    | dict.fromkeys(("both", "twoway", "undirected", "bidirectional", "mutual", "b", "<->"), BOTH)
    | dict.fromkeys(("backward", "reverse", "ba", "tf", "<-", "-1"), BACKWARD)
)
_DIRECTION_COLUMNS: Mapping[roles.Role, Mapping[str, int]] = {
    roles.ONE_WAY: dict.fromkeys(TRUE_WORDS, FORWARD)
    | dict.fromkeys(FALSE_WORDS, BOTH)
    | _DIRECTION_WORDS,
    roles.TWO_WAY: dict.fromkeys(TRUE_WORDS, BOTH) | dict.fromkeys(FALSE_WORDS, FORWARD),
    roles.DIRECTION: _DIRECTION_WORDS | {"1": FORWARD, "0": BOTH},
    roles.EDGE_TYPE: {"directed": FORWARD, "undirected": BOTH},
}


def find_inactive_rows(columns: Columns, hint: str = "") -> tuple[NDArray[np.bool_], list[str]]:
    """Flag the rows that are out of service or failed, and name the columns that say so.

    A column that may hold a state, but whose cells are not all understood, raises an error,
    which ends with `hint`.
    """
    is_inactive = np.zeros(len(columns), bool)
    names = []
    for name in sorted(columns.unused_names):
        condition = columns.filtered.get(name)
        if (condition and not condition.is_negated) or not _may_hold_states(columns, name):
            continue
        spellings, codes = columns.normalise_column(name)
        states = _parse_states(name, spellings)
        if states is None:
            continue
        heading = normalise_heading(name)
        remedy = f"choose the rows with --where {heading}=VALUE, or give --ignore {heading}{hint}"
        is_unknown = np.array([state is None and not condition for state in states])[codes]
        columns.reject_rows(
            name,
            is_unknown,
            f"may or may not be in service (the column holds {columns.describe_values(name)}); "
            + remedy,
        )
        is_down = np.array([state is False for state in states])[codes]
        if is_down.all():
            columns.reject_rows(name, is_down, f"marks every row as out of service; {remedy}")
        columns.used.add(name)
        if is_down.any():
            is_inactive |= is_down
            names.append(name)
    if is_inactive.all() and names:
        raise ValueError(f"every row is out of service by {' or '.join(names)}; --ignore one")
    return is_inactive, names


def _may_hold_states(columns: Columns, name: str) -> bool:
    if roles.is_flag(name) or roles.POSSIBLE_STATUS.matches_heading(name):
        return True
    if roles.IDENTIFIER.is_mentioned(name) or roles.COMMENT.is_mentioned(name):
        return False
    return not columns.is_numeric(name) and roles.STATUS.find_heading(columns.names) is None


def _parse_states(name: str, spellings: list[str]) -> list[bool | None] | None:
    """For each spelling, whether it means in service, or None if that is unknown.

    The result is None if the column holds no states.
    """
    if roles.ERROR_CODE.matches_heading(name):
        return _parse_error_codes(spellings)
    if len(spellings) > _MAX_STATE_COUNT and not roles.STATUS.matches_heading(name):
        return None
    if roles.ENABLED.matches_heading(name) or roles.DISABLED.matches_heading(name):
        return _parse_flags(spellings, roles.ENABLED.matches_heading(name))
    words = [normalise_heading(spelling) for spelling in spellings]
    if normalise_heading(name) in ("error", "err", "timeout", "lost"):
        return None if len(spellings) == 1 else _parse_flags(spellings, true_is_up=False)
    states = [True if text in _BLANK_WORDS else _parse_state(text) for text in spellings]
    if roles.STATUS.matches_heading(name):
        return None if states == [None] else states
    has_down_state = any(_DOWN_STATES.fullmatch(word) for word in words)
    if roles.POSSIBLE_STATUS.matches_heading(name):
        has_up_state = any(len(word) > 2 and _UP_STATES.fullmatch(word) for word in words)
        return states if has_down_state or has_up_state else None  # OK may be Oklahoma
    if not has_down_state:
        return None
    if [word for word in words if _DOWN_STATES.fullmatch(word)] == ["down"] and "up" not in words:
        return None  # a name, as of a county
    return [None if _DOWN_STATES.fullmatch(word) else True for word in words]


def _parse_state(spelling: str) -> bool | None:
    word = normalise_heading(spelling)
    if _UP_STATES.fullmatch(word):
        return True
    if _DOWN_STATES.fullmatch(word) or _DOWN_STATUSES.fullmatch(word):
        return False
    return None


def _parse_error_codes(spellings: list[str]) -> list[bool | None] | None:
    states: list[bool | None] = []
    for spelling in spellings:
        if spelling in ("0", *_BLANK_WORDS):
            states.append(True)
        else:
            states.append(False if re.fullmatch(r"-?\d", spelling) else _parse_state(spelling))
    return None if states == [None] else states


def _parse_flags(spellings: list[str], true_is_up: bool) -> list[bool | None] | None:
    filled = [spelling for spelling in spellings if spelling not in _BLANK_WORDS]
    is_flag = [spelling in TRUE_WORDS + FALSE_WORDS for spelling in filled]
    has_digits = any(spelling[0].isdigit() for spelling in filled)
    has_state = any(is_flag) or any(_parse_state(spelling) is not None for spelling in filled)
    if not has_state or (has_digits and not all(is_flag)):
        return None  # an amount or a date, such as the speed under "up"
    is_blank_up = not true_is_up or set(filled).issubset(FALSE_WORDS)
    states: list[bool | None] = []
    for spelling in spellings:
        if spelling in _BLANK_WORDS:
            states.append(is_blank_up or None)
        elif spelling in TRUE_WORDS + FALSE_WORDS:
            states.append((spelling in TRUE_WORDS) == true_is_up)
        else:
            states.append(_parse_state(spelling))
    return states


def read_flags(columns: Columns, name: str) -> NDArray[np.bool_]:
    """A column of true and false, in which an empty cell is false."""
    spellings, codes = columns.normalise_column(name)
    is_known = np.isin(spellings, TRUE_WORDS + FALSE_WORDS + _BLANK_WORDS)
    remedy = f"write one of these, or give --ignore {normalise_heading(name)}"
    columns.reject_rows(name, ~is_known[codes], f"is neither true nor false; {remedy}")
    columns.used.add(name)
    return np.isin(spellings, TRUE_WORDS)[codes]


def read_directions(
    columns: Columns, reads_numbers: bool = True
) -> tuple[str, NDArray[np.int64]] | None:
    """The column of directions, if there is one, and `FORWARD`, `BOTH` or `BACKWARD` by row.

    Without `reads_numbers`, numbers under "direction" are something else, such as bearings.
    """
    for role, meanings in _DIRECTION_COLUMNS.items():
        for name in role.find_all(columns.unused_names):
            if role is roles.DIRECTION and not reads_numbers and columns.is_numeric(name):
                continue
            cells, codes = columns.normalise_column(name)
            spellings = [re.sub("[-_ ]way", "way", cell) for cell in cells]
            if role is roles.DIRECTION or "b" in spellings:  # from, to or both, as in HERE's maps
                meanings = {**meanings, "f": FORWARD, "t": BACKWARD}
            if not any(spelling in meanings for spelling in spellings):
                continue
            if normalise_heading(name).startswith("one"):
                meanings = {**meanings, "": BOTH}
            is_known = np.isin(spellings, list(meanings))
            remedy = f"write forward, backward or both, or give --ignore {normalise_heading(name)}"
            columns.reject_rows(name, ~is_known[codes], f"is not a direction; {remedy}")
            columns.used.add(name)
            return name, np.array([meanings[spelling] for spelling in spellings])[codes]
    return None


def check_multiplier(columns: Columns, subject: str) -> None:
    """Ask about a column such as quantity, which `subject` may or may not already include."""
    for name in roles.MULTIPLIER.find_all(columns.unresolved_names):
        spellings, codes = columns.normalise_column(name)
        if columns.is_numeric(name):
            columns.reject_rows(
                name,
                ~np.isin(spellings, ["1", ""])[codes],
                f"may multiply the {subject}; write the total {subject}, "
                f"and give --ignore {normalise_heading(name)}",
            )


_NO_GROUP = ("", "-", "n/a", "na", "nan", "none", "null")


def parse_risk_groups(cells: Sequence[Any]) -> list[list[str]]:
    """The groups that each cell names.

    >>> parse_risk_groups(["duct 1; Rhine bridge", "101 102", 7.0, ""])
    [['duct 1', 'Rhine bridge'], ['101', '102'], ['7'], []]
    """
    listed = [_split_entries(cell) for cell in cells]
    alone = {entry for entries in listed for entry in entries}
    return [
        [name for entry in entries for name in _split_names(entry, alone)] for entries in listed
    ]


def _split_entries(cell: Any) -> list[str]:
    text = f"{cell:.15g}" if isinstance(cell, float) else str(cell).replace("\xa0", " ").strip()
    text = text[1:-1] if text[:1] + text[-1:] in ("[]", "()", "{}") else text
    entries = (entry.strip(" \t'\"") for entry in re.split(r"[,;|\n]", text))
    return [entry for entry in entries if entry.lower() not in _NO_GROUP]


def _split_names(entry: str, alone: set[str]) -> list[str]:
    """A space or a slash may lie inside a name, so it only parts words that are plainly names."""
    words = [word for word in re.split(r"[\s/+&:]+", entry) if word]
    alike = len({re.sub(r"\d+|(?<![A-Za-z])[A-Za-z]$", "#", word) for word in words}) == 1
    numbered = all(re.search(r"\d", word) for word in words) and "/" not in entry
    return words if alike or numbered or alone.issuperset(words) else [entry]
