"""Topology files. To add a format, write a reader that returns a `LinkTable`, and list it."""

import pkgutil
import re
from pathlib import Path
from typing import NamedTuple

from graphs.attributes.links import LinkTable
from graphs.attributes.options import GRAPH_OPTIONS, Reading
from graphs.attributes.pipeline import build_network, revise_network
from graphs.io import files
from graphs.io.files import reject_binary
from graphs.io.trace import Trace
from graphs.network import Network
from graphs.validation import make_unknown_name_error


class Format(NamedTuple):
    reader: str
    """As module:function. It is imported on first use, as most readers need other libraries."""
    title: str
    suffixes: tuple[str, ...]
    signature: bytes
    """A pattern that finds the format near the start of a file, whatever its name."""
    options: tuple[str, ...] = ()
    """The options that it honours, beside those that any topology does."""


TABLE = Format(
    "edge_list:read_table_file",
    "table",
    (),
    rb'\A(PAR1|PK\x03\x04|\xd0\xcf)|"(result|error)Type"\s*:',
)
FORMATS = (
    TABLE,
    Format("graphml:read_graphml", "GraphML", (".graphml",), rb"<(\w+:)?graphml\b"),
    Format("sndlib:read_sndlib", "SNDlib XML", (".xml",), rb"<network\b"),
    Format(
        "node_link:read_node_link", "node-link JSON", (".json",), rb"\A\W*\{\s*\"", ("directed",)
    ),
    Format("networkx_text:read_gml", "GML", (".gml",), rb"^\W*graph\s*\[(?!\s*\w+\s*=)"),
    Format("sndlib:read_sndlib", "SNDlib native", (), rb"\?SNDlib|^NODES\s*\("),
    Format("tntp:read_tntp", "TNTP", (".tntp",), rb"<NUMBER OF (NODES|LINKS|ZONES)>"),
    Format("numbered:read_dimacs", "DIMACS", (".gr",), rb"^p\s+sp\s+\d"),
    Format(
        "networkx_text:read_edge_list",
        "networkx edge list",
        (),
        rb"\A\S+ \S+ \{.*\}\s*$",
        ("directed",),
    ),
    Format("numbered:read_repetita", "REPETITA", (".graph",), rb"\A\W*NODES\s+\d+\s*$"),
)
WRITERS = {
    ".graphml": "graphml:write_graphml",
    ".json": "node_link:write_node_link",
    ".csv": "saved_table:write_table",
}


def read_network(file: Path, reading: Reading) -> Network | Trace:
    with files.name_file_in_errors(file):
        content = files.read_bytes(file)
        file_format = detect_format(file, content)
        if file_format is not TABLE:  # whose options depend on its shape
            reject_binary(content)
            reading.reject_other_options(
                (*GRAPH_OPTIONS, "nodes", *file_format.options), file_format.title
            )
        result = pkgutil.resolve_name(f"{__name__}.{file_format.reader}")(content, file, reading)
        if isinstance(result, Network):
            title = "edge list" if file_format is TABLE else file_format.title
            reading.reject_other_options((*GRAPH_OPTIONS, "directed", "decimal"), "a saved network")
            return revise_network(result, reading).replace(format=title)
        if isinstance(result, Trace):
            return result
        if not len(result):
            advice = "; give it with --demands" if result.demands is not None else ""
            raise ValueError(f"this {file_format.title} file has no links{advice}")
        result.name = files.get_stem(file)
        if file_format is not TABLE:
            result.format = file_format.title
        return finish_links(result, reading)


def finish_links(links: LinkTable, reading: Reading) -> Network:
    """The network of `links`, with the table of nodes that the option `nodes` names."""
    if reading.nodes is not None and str(reading.nodes).lower() != "none":
        from graphs.io.formats.edge_list import attach_node_file

        attach_node_file(links, Path(reading.nodes), reading)
    network = build_network(Network, links, reading)
    if not network.n_edges:
        raise ValueError("it has no links that are in service and selected")
    return network


def detect_format(file: Path, content: bytes) -> Format:
    for file_format in FORMATS:
        if re.search(file_format.signature, content[:20_000], re.MULTILINE):
            return file_format
    return next((other for other in FORMATS if files.get_suffix(file) in other.suffixes), TABLE)


def save(network: Network, file: files.File) -> None:
    """Write GraphML, node-link JSON or CSV, by the file's extension. `load` gives it back equal."""
    if files.get_suffix(file) not in WRITERS:
        raise make_unknown_name_error("extension", files.get_suffix(file), WRITERS)
    write = pkgutil.resolve_name(f"{__name__}.{WRITERS[files.get_suffix(file)]}")
    files.write_bytes(file, write(network))
