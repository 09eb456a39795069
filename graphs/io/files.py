"""Reading and writing whole files, with errors that name the file or its unsupported format."""

import gzip
import os
import re
import time
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from graphs.io import files
from graphs.validation import TooLarge

MAX_FILE_BYTES = 2_000_000_000
MANIFEST_KEY = "ftpl_routing"
"""The column or attribute that marks a network as saved by this package."""
IMPORTED_AT = time.time()
"""A source file that has changed since then may differ from the code in memory."""

File = str | os.PathLike[str]

inputs: set[str] = set()
"""Every file that this process has read data from, so that no result is written over one."""


class FileError(ValueError):
    """A file cannot be used; the message starts with its name."""


@contextmanager
def name_file_in_errors(file: File) -> Iterator[None]:
    """Report what goes wrong with a file as one line that starts with its name."""
    try:
        yield
    except FileError:
        raise
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise FileError(f"{file}: line {line} is not UTF-8 text; save the file as UTF-8") from None
    except (OSError, EOFError, zlib.error, ValueError) as error:
        reason = getattr(error, "strerror", None) or str(error)
        raise FileError(f"{file}: {' '.join(reason.split())}") from error


def get_suffix(file: File) -> str:
    """The file's extension in lower case, looking through ".gz"."""
    return Path(str(file).lower().removesuffix(".gz")).suffix


def get_stem(file: File) -> str:
    return Path(Path(file).stem).stem if str(file).lower().endswith(".gz") else Path(file).stem


def read_bytes(file: File) -> bytes:
    """A file's content, unpacked if its name ends in ".gz"."""
    chunks = []
    size = 0
    inputs.add(os.path.realpath(file))
    with (gzip.open if str(file).lower().endswith(".gz") else open)(file, "rb") as stream:
        while chunk := stream.read(1 << 24):
            chunks.append(chunk)
            size += len(chunk)
            if max(size, Path(file).stat().st_size) > MAX_FILE_BYTES:
                raise TooLarge(f"the file is past the limit of {MAX_FILE_BYTES / 1e9:g} GB")
    content = b"".join(chunks)
    if not content or content.isspace():
        raise ValueError("the file is empty")
    return content


def read_text(file: File) -> str:
    return read_bytes(file).decode("utf-8-sig")


def is_same_file(file: File, other: File) -> bool:
    """Whether two names lead to one file, which need not exist yet."""
    try:
        return Path(file).samefile(other)
    except OSError:
        return os.path.realpath(file) == os.path.realpath(other)


def resolve_replaceable(file: File) -> Path:
    """Where a name leads, unless that is a folder, a pipe or a device."""
    if not isinstance(file, str | os.PathLike):
        raise ValueError(f"expected a file's name, not {file!r}")
    if Path(file).exists() and not Path(file).is_file():
        raise FileError(f"{file}: cannot write there, as it is a folder, a pipe or a device")
    return Path(os.path.realpath(file))


def write_bytes(file: File, content: bytes) -> None:
    """Replace a file in one step, so that a crash leaves either the old one or the new.

    A file's drafts have a hidden folder, where the next save finds those of any that were killed.
    """
    path = resolve_replaceable(file)
    content = gzip.compress(content) if path.suffix.lower() == ".gz" else content
    drafts = path.with_name(f".{zlib.crc32(os.fsencode(path.name)):08x}.tmp")
    with name_file_in_errors(file):
        while True:
            with suppress(FileExistsError):
                drafts.mkdir()
            if drafts.is_symlink():
                raise ValueError(f"{drafts} is in the way")
            # A save that overlaps this one may clear its draft away. It then starts again.
            with suppress(FileNotFoundError):
                return _replace_file(path, content, drafts)


def _replace_file(path: Path, content: bytes, drafts: Path) -> None:
    draft = drafts / f"{uuid.uuid4().hex}.draft"
    earlier = list(drafts.glob("*.draft"))
    try:
        with draft.open("wb") as stream:
            if path.exists():
                draft.chmod(path.stat().st_mode)
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(path)
        for abandoned in earlier:
            abandoned.unlink(missing_ok=True)
    finally:
        draft.unlink(missing_ok=True)
        with suppress(OSError):
            drafts.rmdir()


TOPOLOGY_REMEDY = "save the links as CSV, GraphML, GML or node-link JSON"
PROBE_REMEDY = "make it a table with the columns time, source, target and rtt"
OTHER_JSON = (
    "this JSON is neither node-link JSON, which has a list of objects under 'nodes' and another "
    "under 'links', nor the answer to a Prometheus range query; save it as a CSV table"
)

_BINARY = (
    (rb"SQLite format", "SQLite is not read; export the table as CSV"),
    (rb"PK\x03\x04|BZh\d1AY|\xfd7zXZ|7z\xbc|\x28\xb5\x2f\xfd", "this is an archive; unpack it"),
    (rb"\x1f\x8b", "this is gzipped; end its name in .gz"),
    (rb"\x93NUMPY", "this is a numpy array; end its name in .npy"),
    (rb"\x89HDF", "HDF5 is not read; save the table as CSV or Parquet, or the arrays as .npz"),
    (rb"\x80[\x02-\x05]", "pickles are never loaded; save the table as CSV or Parquet"),
    (rb"%PDF", "PDF is not read; copy the table into a CSV file"),
    (
        rb"(?s)(?!\xff\xfe|\xfe\xff|(.\0){4}).*?[\0-\x08]",  # UTF-16 has such bytes, but is text
        "this is a binary file; those read are Parquet, xlsx, xls, ods, npy and npz",
    ),
)
_TEXT = (
    (rb"(?i)^\W*(strict\s+)?(di)?graph\b[^\n,;\[]*\s*\{", f"DOT is not read; {TOPOLOGY_REMEDY}"),
    (rb"\A\W*?[\[{]\s*(\"[^\"]*\"\s*:|[{\[])", OTHER_JSON),
    (rb"\A(---|%YAML.*)\s*$|^[\w-]+:\s*\n\s*(- |[\w-]+: )", f"YAML is not read; {TOPOLOGY_REMEDY}"),
    (rb"<gexf\b", f"GEXF is not read; {TOPOLOGY_REMEDY}"),
    (rb"(?i)<(html|table)\b", "HTML is not read; copy the table into a CSV file"),
    (rb"\A\W*<\?xml", f"the only XML read is GraphML and SNDlib's; {TOPOLOGY_REMEDY}"),
    (rb"(?i)^\*vertices\s+\d", f"Pajek is not read; {TOPOLOGY_REMEDY}"),
    (rb"\A%%MatrixMarket", f"Matrix Market is not read; {TOPOLOGY_REMEDY}"),
    (
        rb"^PING \S+|bytes from \S+|^Reply from \S+|^traceroute6? to |^Tracing route to "
        rb"|^\s*\d+\.\s?\|-- |^(\[[\d.]+\] )?\S+ +: +(\[\d+\],|xmt/rcv|[\d.-]+( [\d.-]+)*\s*$)",
        f"a log of ping, fping, mtr or traceroute is not read; {PROBE_REMEDY}",
    ),
)
_SUFFIXES = {".dot": "DOT", ".gv": "DOT", ".yaml": "YAML", ".yml": "YAML", ".toml": "TOML"}


def reject_binary(content: bytes) -> None:
    for pattern, message in _BINARY:
        if re.match(pattern, content[:4000]):
            raise ValueError(message)


def reject_other_text(content: bytes, file: Path) -> None:
    """Raise if this is not a table, though its lines might be split into cells."""
    for pattern, message in _TEXT:
        if re.search(pattern, content[:4000].rpartition(b"\n")[0] or content[:4000], re.MULTILINE):
            raise ValueError(message)
    if name := _SUFFIXES.get(files.get_suffix(file)):
        raise ValueError(f"{name} is not read; {TOPOLOGY_REMEDY}")
