"""GraphML. Declared types are not trusted: OSMnx writes numbers as strings and "3.0" as an int.

networkx's reader would reorder the links and merge parallel ones that share an id.
"""

from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError, SubElement, indent, tostring

from defusedxml import DefusedXmlException, ElementTree

from graphs.attributes.links import LinkTable
from graphs.attributes.options import Reading
from graphs.attributes.records import Attributes, Records
from graphs.io.formats import manifest
from graphs.network import Network

_BOOLEANS = {"true": 1, "false": 0}


def parse_xml(content: bytes, root_tag: str) -> Element:
    """The document without namespaces. Entities are refused."""
    try:
        root = ElementTree.fromstring(content)
    except DefusedXmlException:
        raise ValueError("the XML declares entities, which can expand without bound") from None
    except (ParseError, LookupError) as error:
        raise ValueError(f"the XML is damaged or cut short: {error}") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    if root.tag != root_tag:
        raise ValueError(f"the XML starts with <{root.tag}>, where <{root_tag}> is expected")
    return root


def read_graphml(content: bytes, file: Path, reading: Reading) -> LinkTable | Network:
    root = parse_xml(content, "graphml")
    graph = root.find("graph")
    if graph is None:
        raise ValueError("the GraphML has no <graph>")
    if len(root.findall("graph")) > 1:
        raise ValueError("the GraphML has several graphs; save each in a file of its own")
    if graph.find(".//hyperedge") is not None:
        raise ValueError("hyperedges are not read; replace each with a node and links to it")
    keys = {key.get("id"): key for key in root.findall("key")}
    defaults = [(key, key.findtext("default")) for key in keys.values() if key.findtext("default")]

    def read_attributes(element: Element) -> Attributes:
        entries = [
            entry for entry in defaults if entry[0].get("for", "all") in (element.tag, "all")
        ]
        entries += [
            (keys.get(data.get("key"), data), data.text) for data in element.findall("data")
        ]
        attributes = {}
        for key, text in entries:
            if text and not text.isspace():
                name = key.get("attr.name") or key.get("id") or key.get("key", "")
                is_boolean = key.get("attr.type") == "boolean"
                attributes[name] = _BOOLEANS.get(text.lower(), text) if is_boolean else text
        return attributes

    records = Records(graph=read_attributes(graph))
    for node in graph.iter("node"):
        label = " ".join(node.findtext("data/*/NodeLabel", "").split())  # where yEd keeps a name
        attributes = {"label": label} if label else {}
        records.nodes.append((node.get("id"), attributes | read_attributes(node)))
    # A graph nested in a node has its own default direction.
    default_directions = {
        edge: owner.get("edgedefault", graph.get("edgedefault"))
        for owner in graph.iter("graph")
        for edge in owner.findall("edge")
    }
    records.is_two_way = []
    for edge in filter(default_directions.__contains__, graph.iter("edge")):
        records.links.append((edge.get("source"), edge.get("target"), read_attributes(edge)))
        direction = edge.get("directed", default_directions[edge])
        records.is_two_way.append(direction not in ("true", "1", "directed"))
    return manifest.read_records(records)


def write_graphml(network: Network) -> bytes:
    records = manifest.create_records(network)
    root = Element("graphml", xmlns="http://graphml.graphdrawing.org/xmlns")
    graph = Element(
        "graph", edgedefault="undirected" if any(records.is_two_way or ()) else "directed"
    )
    key_ids: dict[tuple[str, str], str] = {}

    def write_attributes(element: Element, attributes: Any) -> None:
        for name, value in attributes.items():
            if (element.tag, name) not in key_ids:
                key_ids[element.tag, name] = f"d{len(key_ids)}"
                type_name = "double" if isinstance(value, float) else "string"
                declaration = {"for": element.tag, "attr.name": name, "attr.type": type_name}
                SubElement(root, "key", declaration, id=key_ids[element.tag, name])
            SubElement(element, "data", key=key_ids[element.tag, name]).text = str(value)

    write_attributes(graph, records.graph)
    for node, attributes in records.nodes:
        write_attributes(SubElement(graph, "node", id=str(node)), attributes)
    for tail, head, attributes in records.links:
        write_attributes(SubElement(graph, "edge", source=str(tail), target=str(head)), attributes)
    root.append(graph)
    indent(root)
    return tostring(root, encoding="utf-8", xml_declaration=True)
