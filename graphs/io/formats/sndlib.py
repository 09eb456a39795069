"""SNDlib's native and XML formats, for networks and for its dynamic traffic matrices."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from graphs.attributes.links import LinkTable
from graphs.attributes.options import Reading
from graphs.attributes.records import Records
from graphs.demands import Demands
from graphs.io.catalogue import NOT_GEOGRAPHIC
from graphs.io.formats.graphml import parse_xml
from graphs.network import Network
from graphs.validation import make_unknown_name_error

_UNITS = {
    "BITPERSEC": "bit/s",
    "KBITPERSEC": "kbit/s",
    "MBITPERSEC": "Mbit/s",
    "GBITPERSEC": "Gbit/s",
}
_NUMBER = r"[-+]?[\d.]+(?:[eE][-+]?\d+)?"
_ENDS = r"\S+\s*\(\s*(\S+)\s+(\S+?)\s*\)\s*"
_ENTRY_PATTERNS = {
    "NODES": rf"([^\s(]+)\s*(?:\(\s*(?:({_NUMBER})[\s,]+({_NUMBER})\s*)?\))?",
    "LINKS": rf"{_ENDS}({_NUMBER})(?:\s+{_NUMBER}){{3}}\s*\(([-+\d.eE\s]*)\)",
    "DEMANDS": rf"{_ENDS}({_NUMBER})\s+({_NUMBER})\s+\S+",
}


@dataclass
class Document:
    nodes: list[tuple[str, Any, Any]]
    """A name and two coordinates, which may be None."""
    links: list[tuple[str, str, float, list[float]]]
    """The ends, the installed capacity, and those of the modules on offer."""
    demands: list[tuple[str, str, float]]
    is_geographic: bool
    unit: str
    time: str


def read_sndlib(content: bytes, file: Path, reading: Reading) -> LinkTable:
    """Links have their installed capacity, or else that of their largest module.

    SNDlib keeps their direction in a separate model file. Its directed networks list every link
    both ways, and the others are two-way.
    """
    is_xml = b"<network" in content[:20_000] or ".xml" in file.suffixes
    document = _parse_xml(content) if is_xml else _parse_native(content)
    pairs = {(tail, head) for tail, head, *_ in document.links}
    is_directed = all((head, tail) in pairs for tail, head in pairs)
    axes = ("lon", "lat") if document.is_geographic else ("x", "y")
    matrix: dict[str, dict[str, float]] = {}
    for origin, destination, volume in document.demands:
        volumes = matrix.setdefault(origin, {})
        volumes[destination] = volumes.get(destination, 0) + volume
    links = Records(
        [(name, dict(zip(axes, position, strict=True))) for name, *position in document.nodes],
        [
            (tail, head, {"capacity": installed or max(modules, default=None)})
            for tail, head, installed, modules in document.links
        ],
        [not is_directed] * len(document.links),
        {"demands": matrix},
    ).create_link_table(use_labels=False)
    if is_directed:
        links.notes.append("links are one-way, as each is listed in both directions")
    if count := sum(not installed and bool(modules) for _, _, installed, modules in document.links):
        links.notes.append(
            f"capacity is the largest module on offer for {count} links with none installed"
        )
    if document.unit in _UNITS:
        links.units["capacity"] = _UNITS[document.unit]
    return links


def read_sndlib_demands(content: bytes, network: Network) -> Demands:
    """The file's demands on `network`. A dynamic matrix is a series of one round, with its time."""
    document = _parse_xml(content) if b"<network" in content[:20_000] else _parse_native(content)
    if document.unit and document.unit not in _UNITS:
        raise make_unknown_name_error("unit", document.unit, _UNITS)
    ends = [[network.node_index(node) for node in demand[:2]] for demand in document.demands]
    origins, destinations = np.array(ends, np.int64).reshape(-1, 2).T
    volumes = np.array([volume for _, _, volume in document.demands])
    demands = Demands(origins, destinations, volumes, unit=_UNITS.get(document.unit))
    if match := re.fullmatch(r"(\d{4})(\d\d)(\d\d)(?:-(\d\d)(\d\d))?", document.time):
        time = "{}-{}-{}T{}:{}".format(*match.groups("00"))
        demands = demands.replace(volumes=volumes[None], times=np.array([time], "datetime64[ns]"))
    return demands


def _parse_native(content: bytes) -> Document:
    text = content.decode("utf-8-sig")
    entries: dict[str, list[tuple[Any, ...]]] = {section: [] for section in _ENTRY_PATTERNS}
    for section, entry in _list_entries(text):
        entries[section].append(entry)
    nodes = [(name, x and float(x), y and float(y)) for name, x, y in entries["NODES"]]
    links = [
        (tail, head, float(installed), [float(size) for size in modules.split()[::2]])
        for tail, head, installed, modules in entries["LINKS"]
    ]
    demands = [
        (origin, destination, float(routing_unit) * float(value))
        for origin, destination, routing_unit, value in entries["DEMANDS"]
    ]
    name = re.search(r"#\s*network\s+(\S+)", text)
    is_geographic = all(x is None or (abs(x) <= 180 and abs(y) <= 90) for _, x, y in nodes)
    if name and name[1] in NOT_GEOGRAPHIC:
        is_geographic = False
    meta = dict(re.findall(r"(?m)^\s*(unit|time)\s*=[ \t]*([\w-]*)", text))
    return Document(
        nodes, links, demands, is_geographic, meta.get("unit", ""), meta.get("time", "")
    )


def _list_entries(text: str) -> Iterator[tuple[str, tuple[Any, ...]]]:
    section = ""
    depth = 0
    lines = text.splitlines()
    for line_number, raw_line in enumerate(lines, 1):
        line = raw_line.partition("#")[0].strip()
        if not line or line.startswith("?"):
            continue
        if depth == 0:
            if not re.fullmatch(r"[A-Z_]+\s*\(\s*\)?", line):
                raise ValueError(
                    f"line {line_number}: expected a section such as NODES (, not {line[:40]!r}"
                )
            section = line.partition("(")[0].strip()
        elif section in _ENTRY_PATTERNS and line != ")":
            entry = re.fullmatch(_ENTRY_PATTERNS[section], line)
            if entry is None:
                raise ValueError(f"line {line_number} is not an entry of {section}: {line[:60]!r}")
            yield section, entry.groups()
        depth += line.count("(") - line.count(")")
    if depth:
        raise ValueError(f"the file ends on line {len(lines)}, inside the section {section}")


def _parse_xml(content: bytes) -> Document:
    root = parse_xml(content, "network")
    nodes = []
    for node in root.iterfind("networkStructure/nodes/node"):
        x, y = (next(iter(_find_numbers(node, f"coordinates/{axis}")), None) for axis in "xy")
        nodes.append((node.get("id", ""), x, y))
    links = []
    for link in root.iterfind("networkStructure/links/link"):
        installed = sum(_find_numbers(link, "preInstalledModule/capacity"))
        modules = _find_numbers(link, "additionalModules/addModule/capacity")
        links.append((*_get_ends(link), installed, modules))
    demands = []
    for demand in root.iterfind("demands/demand"):
        routing_unit = math.prod(_find_numbers(demand, "routingUnit"))
        demands.append(
            (*_get_ends(demand), routing_unit * sum(_find_numbers(demand, "demandValue")))
        )
    return Document(
        nodes,
        links,
        demands,
        root.find("networkStructure/nodes[@coordinatesType='geographical']") is not None,
        root.findtext("meta/unit", "").strip(),
        root.findtext("meta/time", "").strip(),
    )


def _get_ends(element: Element) -> tuple[str, str]:
    return element.findtext("source", "").strip(), element.findtext("target", "").strip()


def _find_numbers(element: Element, path: str) -> list[float]:
    texts = [match.text or "" for match in element.iterfind(path)]
    try:
        return [float(text) for text in texts]
    except ValueError:
        raise ValueError(
            f"{element.tag} {element.get('id')}: {path} is not a number: {texts}"
        ) from None
