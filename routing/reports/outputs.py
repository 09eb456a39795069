"""Checking the outputs' names before the work that fills them."""

import itertools
import os
import sys
from pathlib import Path

from graphs.io import files

SUFFIXES = {
    "report": (".html", ".htm"),
    "plot": (".png", ".svg", ".pdf"),
    "export": (".csv", ".parquet"),
    "splits": (".csv", ".parquet"),
}


def check_outputs(**outputs: files.File) -> None:
    """Refuse names that are unfit, that clash, or that lead to a file that has been read."""
    for (kind, file), (other_kind, other) in itertools.combinations(outputs.items(), 2):
        if files.is_same_file(file, other):
            raise ValueError(f"--{kind} {file} and --{other_kind} {other} are the same file")
    for kind in [kind for kind in outputs if kind in SUFFIXES]:
        file = outputs[kind]
        if Path(file).exists() and any(files.is_same_file(file, read) for read in _list_inputs()):
            raise ValueError(f"{file} is one of the inputs; give the {kind} another name")
        if files.get_suffix(file) not in SUFFIXES[kind]:
            raise ValueError(f"{file}: the {kind}'s name must end in {' or '.join(SUFFIXES[kind])}")
        directory = files.resolve_replaceable(file).parent
        if not directory.is_dir() or not os.access(directory, os.W_OK):
            raise ValueError(
                f"{file}: cannot write there; does the folder {Path(file).parent} exist?"
            )


def _list_inputs() -> list[str]:
    modules = (getattr(module, "__dict__", {}) for module in list(sys.modules.values()))
    return [*files.inputs, *filter(None, (module.get("__file__") for module in modules))]
