"""The roles that a column can have, with their headings and units, and the column finder."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from graphs.attributes.units import (
    AVERAGES,
    BUFFER_SIZE,
    DATA_RATE,
    DISTANCE,
    DURATION,
    SPREADS,
    VEHICLE_RATE,
    VELOCITY,
    Quantity,
    normalise_heading,
    split_words,
)


@dataclass(frozen=True, eq=False)
class Role:
    """What a column means. The choice among columns never depends on their order."""

    patterns: Sequence[str]
    """Whole normalised headings, by precedence. A unit of `quantity` may follow each."""
    quantity: Quantity | None = None
    keywords: frozenset[str] = frozenset()
    """Words that suggest the role anywhere in a heading, as in avg_latency."""
    unit_keywords: frozenset[str] = frozenset()
    """Words that suggest it only together with a unit, as in speed_gbps."""
    excluded_words: frozenset[str] = frozenset()
    """Words that cancel a suggestion, as in used_bandwidth."""

    def matches_heading(self, heading: str) -> bool:
        return _rank_heading(self, heading) is not None

    def is_mentioned(self, heading: str) -> bool:
        if not self.keywords.isdisjoint(split_words(heading)):
            return True
        words = normalise_heading(heading).split("_")
        if self.quantity is None or words[0] not in self.unit_keywords:
            return False
        unit_words = [word for word in words if word not in self.unit_keywords]
        return bool(self.quantity.parse_unit("_".join(unit_words)))

    def find_unit(self, heading: str) -> str:
        return self.quantity.find_unit(heading) if self.quantity else ""

    def find_all(self, headings: Iterable[str]) -> list[str]:
        """The `headings` that match, by precedence. Of equals, one with a unit comes first."""
        return sorted(
            filter(self.matches_heading, headings),
            key=lambda heading: (
                _rank_heading(self, heading),
                not self.find_unit(heading),
                heading,
            ),
        )

    def find_heading(self, headings: Iterable[str]) -> str | None:
        """The best match among `headings`, or else the only one that suggests the role."""
        return _find_heading(self, tuple(headings))


@lru_cache(maxsize=500)
def _find_heading(role: Role, headings: tuple[str, ...]) -> str | None:
    if matches := role.find_all(headings):
        return matches[0]
    suggestions = [
        heading
        for heading in headings
        if role.is_mentioned(heading) and role.excluded_words.isdisjoint(split_words(heading))
    ]
    return suggestions[0] if len(suggestions) == 1 else None


@lru_cache(maxsize=200_000)
def _rank_heading(role: Role, heading: str) -> int | None:
    match = _compile_patterns(role).fullmatch(normalise_heading(heading))
    return int(str(match.lastgroup).removeprefix("rank")) if match else None


@lru_cache
def _compile_patterns(role: Role) -> re.Pattern[str]:
    unit = f"(_({role.quantity.pattern}))?" if role.quantity else ""
    groups = [f"(?P<rank{rank}>({pattern}){unit})" for rank, pattern in enumerate(role.patterns)]
    return re.compile("|".join(groups))


def _combine_words(required: str, optional: str) -> str:
    """A pattern for words in any order, of which at least one is `required`."""
    return f"(({optional})_)*({required})(_({required}|{optional}))*"


def _define_words(words: str) -> frozenset[str]:
    return frozenset(words.split())


# Measures of a link
DELAY = Role(
    ("delay", "latency", "rtt", "ms", "ping", "milliseconds"),
    DURATION,
    keywords=_define_words("delay latency rtt"),
    unit_keywords=AVERAGES | _define_words("ping owd round trip one way"),
    excluded_words=SPREADS | _define_words("threshold budget sla limit count buffer unit units"),
)
LENGTH = Role(
    ("dist", "distance", "length", "km", "miles"),
    DISTANCE,
    keywords=_define_words("dist distance length"),
    unit_keywords=_define_words("len fibre fiber route span"),
    excluded_words=SPREADS
    | _define_words("queue packet prefix buffer admin administrative unit units"),
)
CAPACITY = Role(
    ("capacity", "bandwidth", "bw", "link_speed_raw"),
    DATA_RATE,
    keywords=_define_words("capacity bandwidth bw"),
    unit_keywords=_define_words("speed link line port interface if cap commit rate"),
    excluded_words=(SPREADS - {"max", "maximum"})
    | _define_words("used util utilisation utilization usage free available reserved")
    | _define_words("pct percent cost price unit units"),
)
IGP_WEIGHTS = ("igp_weight", "ospf_weight", "isis_metric", "igp", "metric", "weight", "cost")
_LINK_WORDS = "link|edge|interface|routing|route|admin|level|l1|l2|2"
METRIC = Role((
    *IGP_WEIGHTS[:4],
    _combine_words("igp|ospf|isis|is", f"metric|weight|cost|{_LINK_WORDS}"),
    *IGP_WEIGHTS[4:],
    _combine_words("metric|weight|cost", _LINK_WORDS),
))  # fmt: skip
BUFFER = Role(("buffer", "buffer_size", "buffer_depth", "buffer_delay", "queue_limit"), BUFFER_SIZE)
RISK_GROUPS = Role(("(srlg|srg|(shared_?)?risk_?(link_?)?group)s?(_?(id|name)s?)?",))
MULTIPLIER = Role((
    "multiplier|scale|(scale|scaling|growth)_factor|quantity|qty|members",
    "(num|n|no_of|number_of)_(links|circuits|members)|(link|circuit|member)_count",
))  # fmt: skip
MEASURES = (DELAY, CAPACITY, LENGTH)

# Roads
TRAVEL_TIME = Role(("vdf_fftt_?1?", "(travel_?time|free_flow_(travel_)?time|fftt)(_[a-z]+)?"))
SPEED = Role(
    ("speed_kph", "free_speed", "maxspeed", "speed_limit", "free_flow_speed", "speed", "kmh"),
    VELOCITY,
    keywords=_define_words("maxspeed"),
)
LANES = Role(("lanes", "(n|num|number_of)_?lanes|lane_count"))
LANE_CAPACITY = Role(("(capacity|cap)_(.*_)?(per_)?lane|lane_capacity|capacity_vphpl",))
ROAD_CAPACITY = Role(("vdf_cap_?1?", "capacity|cap"), VEHICLE_RATE)
BPR_ALPHA = Role(("b", "(vdf|bpr)_(alpha|b)_?1?", "alpha"))
BPR_POWER = Role(("power", "(vdf|bpr)_(beta|power)_?1?", "beta"))
TOLL = Role(("toll",))
ALLOWED_USES = Role(("allowed_uses|allow_uses", "modes"))
FACILITY_TYPE = Role(("facility_type",))
OSM_TAG = Role(("osmid|highway",))
GMNS_TAG = Role(("free_speed|vdf_.*|allowed_uses",), VELOCITY)

# Flags
_FLAG_PREFIX = "((is|link|probe|admin|oper|ping|test|check|circuit|port|interface)_)?"
ENABLED = Role((
    f"{_FLAG_PREFIX}(enabled?|active|up|in_service|in_use|operational|installed|online|open"
    "|success(ful)?|succeeded|ok|reachable|alive|available|valid|lit|connected)",
))  # fmt: skip
DISABLED = Role((
    f"{_FLAG_PREFIX}(disabled?|inactive|down|shut(down)?|planned|closed|failed|failure|drained"
    "|deleted|decommissioned|offline|timed_out|unreachable|(in_)?maintenance|out_of_service)",
))  # fmt: skip
ERROR_CODE = Role(("(result|exit|error|return)_code|errno|rc",))
STATUS = Role((
    f"{_FLAG_PREFIX}((if|line|cable|node|site|device|lifecycle|oper|operational|admin)_)*"
    "status(_(code|name|label|value))?",
    "(.*_)?(oper|admin|link|adj|adjacency|neighbou?r)_state",
))  # fmt: skip
POSSIBLE_STATUS = Role(("state|result|outcome|error|err|timeout|lost",))
"""These headings have other meanings too, so they count only if their cells are known states."""
OVERLOAD = Role(
    ("(isis_|is_is_|is_)?overload(ed)?(_bit|_flag)?|ol(_bit)?|no_transit|endpoint_only",)
)
ONE_WAY = Role(("directed", "oneway|one_way"))
TWO_WAY = Role(("bidirectional|two_way",))
DIRECTION = Role(("direction", "dir", "dir_travel"))
EDGE_TYPE = Role(("type",))
"""Gephi's, which is Directed or Undirected."""
UNIT = Role(("(.+_)?(units?|uom|unit_of_measure)", "units?_.+"))

# Nodes
LONGITUDE = Role(("lon", "longitude", "lng", "long"))
LATITUDE = Role(("lat", "latitude"))
X_COORDINATE = Role(("x", "x_coord(inate)?"))
Y_COORDINATE = Role(("y", "y_coord(inate)?"))
ZONE = Role(("zone_id",))
NODE_TYPE = Role(("node_type", "is_centroid"))

# Series
COUNTER = Role(("round", "step", "slot", "iteration", "seq"))
TIMESTAMP = Role(("timestamp", "datetime"))
_TIME_ENDINGS = "(_(utc|gmt|local|unix|s|ms|us|ns|sec|seconds|min|minutes|h|hours))*"
TIME = Role([
    f"{name}{_TIME_ENDINGS}"
    for name in (
        *COUNTER.patterns, *TIMESTAMP.patterns, "date_time", "time_stamp", "time", "date", "ts",
        "t", "epoch", "hour",
    )
])  # fmt: skip
DATE = Role(("date", "day"))
TIME_ZONE = Role(("time_?zone|tz",))
HOUR = Role(("hour|hr",))
MINUTE = Role(("minute",))
CLOCK = Role(("time",))
KEY = Role(("key",))
LINK = Role(("link", "edge", "series"))
VALUE = Role(("value",))
VOLUME = Role(
    (), DATA_RATE, _define_words("volume demand traffic trips flow load rate bw bandwidth")
)
METRIC_NAME = Role(("field", "metric(_name)?|kpi|variable|indicator", "measurement"))
"""It names what the column of values holds, where a table has several metrics."""
SERIES_LABEL = Role(
    ("af", "ip_version", "packet_size|size"),
    keywords=_define_words("class cos dscp tos qos priority protocol phase hop quantile percentile")
    | _define_words("vlan vrf year scenario period"),
)
"""It splits rows into groups even if its cells are numbers."""
SNAPSHOT = Role(("(scenario|snapshot|sample|version|topology|level|layer|vrf|year|period)(_id)?",))
MEASUREMENT = Role(
    (),
    keywords=AVERAGES
    | SPREADS
    | DELAY.keywords
    | _define_words("loss lost sent received ttl bytes octets packets count duration time date")
    | _define_words("timestamp seq sequence attempt sample start stop end"),
)
_NOT_PACKET_WORDS = _define_words("bytes at time db")
PACKET_LOSS = Role(
    (), keywords=_define_words("loss lost packetloss pktloss plr"), excluded_words=_NOT_PACKET_WORDS
)
PACKETS_SENT = Role(
    (),
    keywords=_define_words("sent transmitted xmt snt attempts pings"),
    excluded_words=_NOT_PACKET_WORDS,
)
PACKETS_RECEIVED = Role(
    (), keywords=_define_words("received rcvd recv rcv"), excluded_words=_NOT_PACKET_WORDS
)

FAILURE_COUNT = Role(("failed|failures|timeouts",))
SUCCESS_COUNT = Role(("success|successes|replies",))
"""These two are counts only beside a column of packets sent."""
SUCCESS_RATE = Role(("(success|delivery)_(rate|ratio|pct|percent)|availability(_pct|_percent)?",))

# Columns that change no result
IDENTIFIER = Role(
    (),
    keywords=_define_words("id ids key index idx no number name label osmid fid vlan asn unnamed")
    | _define_words("uuid timestamp date year"),
)
ROW_IDENTIFIER = Role((
    _combine_words(
        "id|name|label|no|number|key|index|uuid|unnamed|lsp|tunnel|flow|column",
        r"demand|service|trip|row|record|agent|od|pair|\d+",
    ),
))  # fmt: skip
COMMENT = Role(
    (), keywords=_define_words("comment comments note notes remark remarks description descr")
)


def requires_numbers(heading: str) -> bool:
    return normalise_heading(heading) in IGP_WEIGHTS or any(
        r.matches_heading(heading) for r in MEASURES
    )


def may_time_out(heading: str) -> bool:
    return not split_words(heading).isdisjoint({"rtt", "ping", "latency"})


def is_flag(heading: str) -> bool:
    return any(role.matches_heading(heading) for role in (ENABLED, DISABLED, ERROR_CODE, STATUS))


def is_link_measure(heading: str) -> bool:
    """Whether a column with this `heading` on its own would be used as a number of the link."""
    return any(
        role.find_heading([heading]) for role in (*MEASURES, METRIC, TRAVEL_TIME, SPEED, LANES)
    )


END_PAIRS = (
    ("source", "target"), ("from", "to"), ("src", "dst"), ("tail", "head"),
    ("source", "destination"), ("src", "dest"), ("origin", "destination"), ("source", "dest"),
    ("source", "dst"), ("src", "target"), ("orig", "dest"), ("origin", "dest"),
    ("sender", "receiver"), ("sending", "receiving"), ("local", "remote"), ("instance", "target"),
    ("u", "v"),
)  # fmt: skip
SYMMETRIC_END_PAIRS = (("1", "2"), ("a", "b"), ("a", "z"))
"""These suggest no direction. Like `_NODE_END_PAIRS`, they need a word such as node beside them."""
_NODE_END_PAIRS = (*SYMMETRIC_END_PAIRS, ("init", "term"), ("start", "end"), ("o", "d"))
_NODE_WORDS = re.compile(
    r"_?(node|side|site|router|host(name)?|device|city|vertex|zone|name|id|(?<=_)end$)_?"
)
_NOT_NODE_WORDS = (
    _define_words("port interface if lat latitude lon lng longitude x y overload metric cost")
    | _define_words("ms ping milliseconds loss time date bytes packets")
    | DELAY.keywords
    | AVERAGES
    | SPREADS
)


@lru_cache(maxsize=100_000)
def strip_node_words(heading: str) -> str:
    """What is left of a heading such as device_a, or "" if it has no word for a node."""
    normalised = normalise_heading(heading)
    return _NODE_WORDS.sub("", normalised) if _NODE_WORDS.search(normalised) else ""


def find_ends(headings: Sequence[str]) -> tuple[str, str] | None:
    """The two columns of node names: under usual headings, or ones such as src_region."""
    ordered = sorted(headings, key=_rank_end_heading, reverse=True)
    by_name = {normalise_heading(heading): heading for heading in ordered}
    by_stem = {strip_node_words(heading): heading for heading in ordered}
    for candidates, pairs in ((by_name, END_PAIRS), (by_stem, END_PAIRS + _NODE_END_PAIRS)):
        for tail, head in pairs:
            if tail in candidates and head in candidates:
                return candidates[tail], candidates[head]
    by_words = {split_words(heading): heading for heading in ordered}
    matches = {
        (heading, by_words[words - {tail} | {head}])
        for words, heading in by_words.items()
        if words.isdisjoint(_NOT_NODE_WORDS)
        for tail, head in END_PAIRS
        if tail in words and head not in words and words - {tail} | {head} in by_words
    }
    return matches.pop() if len(matches) == 1 else None


@lru_cache(maxsize=100_000)
def _rank_end_heading(heading: str) -> tuple[bool, list[str]]:
    """A site or a zone holds several nodes, so a node's own name comes first."""
    words = split_words(heading)
    return not words.isdisjoint({"site", "city", "zone"}), sorted(
        words, key=lambda word: (-len(word), word)
    )


_REVERSE_WORDS = "reverse|rev|backward|back|bwd|return"
_DIRECTION_MARKERS = (
    ("forward|fwd", _REVERSE_WORDS),
    ("ab|a_to_b|a_b", "ba|b_to_a|b_a"),
    ("az|a_to_z|a_z|^ft", "za|z_to_a|z_a|^tf"),
    ("a", "b|z"),
    ("source|src|from|local", "target|dst|dest|destination|to|remote"),
)


class DirectedHeading(NamedTuple):
    stem: str
    """The heading without its marker."""
    is_reverse: bool
    """Whether it is about the direction from a row's second node, or about that node."""
    marker_index: int
    """Which pair of markers it has. 0 is forward and reverse."""


@lru_cache(maxsize=10_000)
def split_direction(heading: str) -> DirectedHeading | None:
    """Parse a heading such as reverse_cost, capacity_ab or source_lat."""
    normalised = normalise_heading(heading)
    for marker_index, markers in enumerate(_DIRECTION_MARKERS):
        for is_reverse, marker in zip((False, True), markers, strict=True):
            stem, count = re.subn(f"(^|_)({marker})(_end)?(?=_|$)", "", normalised, count=1)
            if count and stem:
                return DirectedHeading(stem.strip("_"), is_reverse, marker_index)
    return None


def find_direction_pairs(headings: Iterable[str]) -> dict[str, tuple[str, str]]:
    """By stem, the columns for the forward and for the reverse direction."""
    by_name = {normalise_heading(heading): heading for heading in headings}
    by_marker = {split_direction(heading): heading for heading in by_name.values()}
    pairs = {}
    for marker, heading in by_marker.items():
        if marker is None or not marker.is_reverse:
            continue
        forward = by_marker.get(marker._replace(is_reverse=False))
        if forward is None and marker.marker_index == 0:
            forward = by_name.get(marker.stem)
        if forward is not None:
            pairs[marker.stem] = forward, heading
    return pairs
