"""The text formats that networkx parses for us: GML, and what its `write_edgelist` writes."""

import re
from pathlib import Path

import networkx as nx

from graphs.attributes.links import LinkTable
from graphs.attributes.options import Reading
from graphs.attributes.records import Records

_IRREGULAR_GML = re.compile(
    r'(?P<string>"[^"]*")|(?P<dropped>#.*|\bmultigraph[ \t]+\d+)|(?P<graph>\bgraph\s*\[)'
    r"|(?P<key>\bkey\b)|(?P<exponent>(?<![\w.])\d+(?=[eE][+-]?\d))|(?P<special>\b(?:Inf|NaN)\b)"
)


def read_gml(content: bytes, file: Path, reading: Reading) -> LinkTable:
    """Real files have repeated labels and undeclared parallel links."""
    # GML is ASCII, with other characters as entities; people write UTF-8 all the same.
    text = content.decode("utf-8-sig").encode("ascii", "xmlcharrefreplace").decode()
    try:
        graph = nx.parse_gml(_IRREGULAR_GML.sub(_normalise_token, text), label=None)
    except (nx.NetworkXError, TypeError, AttributeError, IndexError, RecursionError) as error:
        reason = re.sub(r"at \((\d+), \d+\)", r"on line \1", str(error)[-200:])
        raise ValueError(f"the GML is damaged or cut short: {reason}") from None
    records = Records.from_networkx(graph)
    for _, _, attributes in records.links:
        attributes["key"] = attributes.pop("gml_key", None)
    return records.create_link_table()


def read_edge_list(content: bytes, file: Path, reading: Reading) -> LinkTable:
    """Two names and a dict on each line."""
    lines = content.decode("utf-8-sig").splitlines()
    try:
        graph = nx.parse_edgelist(lines, create_using=nx.MultiDiGraph)
    except TypeError as error:
        raise ValueError(str(error)) from None
    records = Records.from_networkx(graph)
    records.is_two_way = None
    return records.create_link_table(use_labels=False)


def _normalise_token(match: re.Match[str]) -> str:
    """A piece of GML as networkx needs it."""
    text = match[0]
    replacements = {
        "string": " ".join(text.splitlines()),  # yEd wraps labels
        "dropped": "",
        "graph": f"{text} multigraph 1 ",
        "key": "gml_key",  # or the keys of parallel links would have to differ
        "exponent": f"{text}.0",  # igraph writes 5e-05, which would be read as 5
        "special": text.upper(),
    }
    return replacements[str(match.lastgroup)]
