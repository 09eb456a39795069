"""The topohub catalogue: Topology Zoo, SNDlib, CAIDA, continental backbones and Gabriel graphs."""

from functools import cache
from pathlib import Path

import topohub

from graphs.attributes.links import LinkTable
from graphs.attributes.records import Records

GROUPS = {
    "sndlib": "SNDlib backbones, with demands",
    "topozoo": "the Internet Topology Zoo",
    "caida": "autonomous systems mapped by CAIDA",
    "backbone": "synthetic continental backbones",
    "gabriel": "synthetic Gabriel graphs",
}
NOT_GEOGRAPHIC = {
    "atlanta", "di-yuan", "france", "giul39", "newyork", "norway", "pioro40", "sun", "ta1", "ta2",
    "zib54",
}  # fmt: skip
"""SNDlib networks whose positions are points of a drawing, so that their lengths mean nothing."""
INCOMPLETE_DEMANDS = {"ta1", "ta2", "zib54"}
"""SNDlib networks of which the catalogue holds only about half of the demand."""


@cache
def names() -> tuple[str, ...]:
    """Every key, such as "sndlib/geant"."""
    directory = Path(topohub.__file__).with_name("data")
    files = directory.rglob("*.json")
    return tuple(sorted(file.relative_to(directory).with_suffix("").as_posix() for file in files))


def read_links(key: str) -> LinkTable:
    document = topohub.get(key)
    group, _, name = key.partition("/")
    has_lengths = not (group == "sndlib" and name in NOT_GEOGRAPHIC)
    has_wrong_demands = group == "sndlib" and name in INCOMPLETE_DEMANDS
    links = Records(
        [(node.pop("id"), node) for node in document["nodes"]],
        [
            (edge["source"], edge["target"], {"km": edge["dist"]} if has_lengths else {})
            for edge in document["edges"]
        ],
        [True] * len(document["edges"]),
        {"demands": {} if has_wrong_demands else document["graph"].get("demands") or {}},
    ).create_link_table()
    links.name = key
    links.format = "topohub catalogue"
    if has_lengths and group != "gabriel":
        links.graph_attributes["crs"] = "EPSG:4326"
    if has_wrong_demands:
        links.notes.append(
            "the catalogue has only about half of this network's demand, so it is left out; "
            "give SNDlib's own file with --demands"
        )
    return links
