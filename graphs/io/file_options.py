"""Sharing one set of options among the files of a command: a network, a trace and demands."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from graphs.attributes.options import (
    COLUMN_OPTIONS,
    FILE_OPTIONS,
    OPTION_NAMES,
    ColumnLog,
    Reading,
    list_entries,
)
from graphs.demands import Demands
from graphs.io import files
from graphs.io.loading import read_demands, read_network_or_trace, read_trace
from graphs.io.trace import Trace
from graphs.network import Network
from graphs.validation import make_unknown_name_error

_NETWORK_FIRST = ("delay", "capacity", "metric", "directed", "ends", "sheet", "nodes")
_TEXT_SUFFIXES = (".csv", ".tsv", ".txt")


class FileOptions:
    """An option such as `demands_ends` is aimed at one file. Any other has a default file.

    Args:
        options: those of `graphs.Reading`, each perhaps after network_, losses_ or demands_.
        network: the network's file, name or object.
        series_kinds: which of "losses" and "demands" are read as well.
    """

    def __init__(
        self, options: Mapping[str, Any], network: Any, series_kinds: Collection[str]
    ) -> None:
        self.options = dict(options)
        self.network = network
        self.kinds = [kind for kind in ("losses", "demands") if kind in series_kinds]
        self.reads_network = isinstance(network, str | os.PathLike) or hasattr(network, "columns")
        self.column_log = ColumnLog()
        prefixed_names = {
            f"{kind}_{name}": kind for kind in FILE_OPTIONS for name in FILE_OPTIONS[kind]
        }
        for name in sorted(self.options.keys() - set(OPTION_NAMES)):
            if name not in prefixed_names:
                raise make_unknown_name_error("option", name, [*OPTION_NAMES, *prefixed_names])
            if prefixed_names[name] not in ("network", *self.kinds):
                raise ValueError(
                    f"the option {name} is for a file of {prefixed_names[name]}, but none is read"
                )

    def check_columns(self) -> AbstractContextManager[None]:
        """Read the files inside this context. It raises if an option's column was in none."""
        return self.column_log.check_matches()

    def read_network(self) -> tuple[Network, Trace | None]:
        """The network, and the trace if it came from one."""
        result = self.network
        if self.reads_network:
            with self._create_reading("network") as reading:
                result = read_network_or_trace(result, reading)
        if isinstance(result, Trace):
            return result.network, result
        if not isinstance(result, Network):
            raise ValueError(
                f"expected a Network, a Trace, a file or a name, not {type(result).__name__}"
            )
        return result, None

    def read_trace(self, source: Any, network: Network, **own_options: Any) -> Trace:
        with self._create_reading("losses", **own_options) as reading:
            return read_trace(source, network, reading)

    def read_demands(self, source: Any, network: Network) -> Demands:
        with self._create_reading("demands") as reading:
            return read_demands(source, network, reading)

    def _list_default_kinds(self, name: str) -> list[str]:
        """The files that the option `name` goes to if it is not aimed."""
        network = ["network"] if self.reads_network else []
        if name in COLUMN_OPTIONS:
            return network + self.kinds
        if name == "decimal" and self.kinds == ["demands"] and self._is_text_table():
            return network + self.kinds
        if name in _NETWORK_FIRST and network:
            return network
        series = [kind for kind in self.kinds if name in FILE_OPTIONS[kind]]
        return series[:1] or network or self.kinds[:1]

    def _is_text_table(self) -> bool:
        return (
            isinstance(self.network, str | os.PathLike)
            and files.get_suffix(self.network) in _TEXT_SUFFIXES
        )

    @contextmanager
    def _create_reading(self, kind: str, **own_options: Any) -> Iterator[Reading]:
        """The options of one file. An error's advice is rewritten so that it reaches that file."""
        options = {
            name: self.options[name]
            for name in OPTION_NAMES
            if name in self.options and kind in self._list_default_kinds(name)
        }
        prefixed = {name: self.options.get(f"{kind}_{name}") for name in FILE_OPTIONS[kind]}
        own_options |= {name: value for name, value in prefixed.items() if value is not None}
        own_columns = Reading.from_options(own_options).column_log.requested
        for name, value in own_options.items():
            if name in COLUMN_OPTIONS and name in options:
                value = list_entries(name, options[name]) + list_entries(name, value)
            options[name] = value
        log = self.column_log
        matched_earlier = log.matched
        log.matched = set()
        heading_count = len(log.headings)
        try:
            yield Reading.from_options(options, log)
        except ValueError as error:
            error.args = (self._prefix_option_names(str(error), kind, options),)
            raise
        for column in sorted(own_columns - log.matched):
            raise make_unknown_name_error(
                f"column of the {kind}", column, log.headings[heading_count:]
            )
        log.matched |= matched_earlier

    def _prefix_option_names(self, message: str, kind: str, options: Mapping[str, Any]) -> str:
        for name in FILE_OPTIONS[kind]:
            if self._list_default_kinds(name) != [kind]:
                message = re.sub(rf"--{name}\b", f"--{kind}-{name}", message)
                message = message.replace(f"({name}= in", f"({kind}_{name}= in")
        if (
            kind == "network"
            and self.kinds
            and re.search("unknown (column|sheet)|option sheet", message)
        ):
            for name in {"ends", "sheet"}.intersection(options):
                message += f"; to aim that option at the other file, write --{self.kinds[0]}-{name}"
        return message
