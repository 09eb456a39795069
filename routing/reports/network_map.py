"""A network's map, which zooms, and whose layers change with a slider."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import altair as alt
import numpy as np

from graphs.jit import Flags, Floats, Ints, Matrix
from graphs.network import Network
from graphs.search.adjacency import Adjacency
from routing.reports.style import (
    ALARM,
    BACKGROUND,
    FOREGROUND,
    MUTED,
    WIDTH,
    add_title,
    create_data,
)

SPRING_NODES = 300
MAX_LABEL_LENGTH = 22
PIVOTS = 12
LETTER_WIDTH = 6
LETTER_HEIGHT = 12


def compute_positions(network: Network, edges: Ints | None = None) -> Matrix:
    """An (x, y) row for each node: its coordinates, or else a layout.

    Given `edges`, the layout follows only those, and the other nodes lie in a ring around them.
    """
    for axes in (("lon", "lat"), ("x", "y")):
        if all(
            axis in network.node_data and network.node_data[axis].dtype == float for axis in axes
        ):
            points = np.column_stack([network.node_data[axis] for axis in axes])
            if np.isfinite(points).all(axis=1).sum() > 1:
                if axes[0] == "lon":
                    points[:, 0] *= np.cos(np.radians(np.nanmean(points[:, 1])))
                return _fill_from_neighbours(network, points)
    if edges is None and network.n_nodes > SPRING_NODES:
        return _lay_out_by_hops(network)
    return _lay_out_springs(network, np.arange(network.n_edges) if edges is None else edges)


def shorten_names(names: list[str]) -> list[str]:
    """Labels of at most `MAX_LABEL_LENGTH` letters, or more if that is needed to tell them apart.

    A long name loses its end, or else its start, or else its middle.
    """
    labels = list(names)
    size = MAX_LABEL_LENGTH - 1
    pending = [index for index, name in enumerate(names) if len(name) > MAX_LABEL_LENGTH]
    shorteners: list[Callable[[str], str]] = [
        lambda name: f"{name[:size]}…",
        lambda name: f"…{name[-size:]}",
        lambda name: f"{name[: size // 2]}…{name[-size // 2 :]}",
    ]
    for shorten in shorteners:
        counts = Counter(shorten(names[index]) for index in pending)
        used = set(labels)
        for index in pending:
            label = shorten(names[index])
            if counts[label] == 1 and label not in used:
                labels[index] = label
        pending = [index for index in pending if labels[index] == names[index]]
    return labels


def compute_label_scales(points: Matrix, names: list[str], room: Floats) -> Floats:
    """For each name, the pixels a unit from which it fits among the others. Earlier ones win.

    `room` multiplies the space that each needs.
    """
    room = room[: len(names)]
    sizes = np.c_[[LETTER_WIDTH * (len(name) + 1) for name in names] * room, LETTER_HEIGHT * room]
    scales = np.zeros(len(names))
    for i in range(1, len(names)):
        apart = np.maximum(2 * np.abs(points[:i] - points[i]), 1e-6)
        parting = ((sizes[:i] + sizes[i]) / apart).min(axis=1)
        scales[i] = parting.max(where=parting > scales[:i], initial=0)
    return scales


def _fill_from_neighbours(network: Network, points: Matrix) -> Matrix:
    """Put each node without a position among its neighbours."""
    near = np.r_[network.tails, network.heads]
    far = np.r_[network.heads, network.tails]
    for _ in range(10):
        unplaced = ~np.isfinite(points.sum(axis=1))
        arcs = unplaced[near] & ~unplaced[far]
        counts = np.bincount(near[arcs], minlength=len(points))
        for axis in range(2):
            sums = np.bincount(near[arcs], points[far[arcs], axis], len(points))
            points[counts > 0, axis] = sums[counts > 0] / counts[counts > 0]
    return np.where(np.isfinite(points), points, np.nanmean(points, axis=0))


def _lay_out_springs(network: Network, edges: Ints) -> Matrix:
    import networkx as nx

    graph = nx.Graph(zip(network.tails[edges].tolist(), network.heads[edges].tolist(), strict=True))
    others = [node for node in range(network.n_nodes) if node not in graph]
    tails = set(network.tails[edges].tolist())
    heads = set(network.heads[edges].tolist())
    sources = tails - heads
    targets = heads - tails
    ends = {}
    if others and len(sources) == len(targets) == 1:  # every route pulls its ends together
        ends = {sources.pop(): (-1, 0), targets.pop(): (1, 0)}
    pinned = {"pos": ends, "fixed": list(ends), "k": 0.35} if ends else {}
    positions = nx.spring_layout(graph, seed=0, **pinned)
    positions |= nx.circular_layout(others, scale=1.5 * np.abs(list(positions.values())).max())
    return np.array([positions[node] for node in range(network.n_nodes)])


def _lay_out_by_hops(network: Network) -> Matrix:
    """The two main directions in the hop counts from a few far-apart nodes: linear time."""
    near = np.r_[network.tails, network.heads]
    far = np.r_[network.heads, network.tails]
    adjacency = Adjacency(network.n_nodes, near, far, near != far)
    hops = [adjacency.count_hops(int(np.bincount(near).argmax()))]
    while len(hops) < PIVOTS:
        hops.append(adjacency.count_hops(int(np.min(hops, axis=0).argmax())))
    table = np.array(hops, float).T
    directions, sizes, _ = np.linalg.svd(table - table.mean(axis=0), full_matrices=False)
    return directions[:, :2] * sizes[:2]


MAX_LINKS = 8000
MAX_NODES = 4000
MAX_NAMES = 1200
MAX_COLOURED_EDGES = 12_000
HEAT = ["#9ecae1", "#e6c200", "#e69f00", ALARM, ALARM, "#9c27b0", "#9c27b0"]
SMALL_NETWORK_SIZE = 60
"""A network with no more nodes than this is shown whole, with large dots."""
MESH_DEGREE = 12
"""With more links a node than this, drawing them all would give a grey disc."""
OUTLIER_RATIO = 3
"""The opening view leaves out nodes this many times as far out as nine in ten are."""
MARGIN = 36
MAX_HEIGHT = 460
PIXELS_PER_UNIT = "view.pixels / (zoom.x ? span(zoom.x) : view.width)"


class NetworkMap:
    """Positions are pixels from the centre, at the opening zoom on a chart of the usual width.

    Args:
        frames: what the slider shows at each of its steps, such as a time.
        focus: the edges whose surroundings fill the opening view; by default, all.
    """

    def __init__(self, network: Network, frames: Sequence[str], focus: Sequence[int] = ()) -> None:
        self.network = network
        self.frames = list(frames)
        self.focus = np.unique(np.array(focus, int))
        self.is_mesh = network.n_links > MESH_DEGREE * network.n_nodes and len(focus) > 0
        self.stops = np.union1d(network.tails[self.focus], network.heads[self.focus])
        self.points = self._clip_to_view(
            compute_positions(network, self.focus if self.is_mesh else None)
        )
        self.x, self.y = (
            channel(
                f"{axis}:Q",
                axis=None,
                scale=alt.Scale(domain=[alt.expr(f"{sign}view.{size} / 2") for sign in "-+"]),
            )
            for channel, axis, size in ((alt.X, "x", "width"), (alt.Y, "y", "height"))
        )
        self._choice: list[Any] = []
        self._beside = np.zeros((network.n_edges, 2))

    def build_chart(
        self, layers: Sequence[Any], title: str, subtitle: str, opening: int = 0
    ) -> Any:
        height = self.size[1]
        slider = alt.binding_range(min=0, max=len(self.frames) - 1, step=1, name="Time ")
        parameters = [
            alt.param("frames", value=self.frames),
            alt.param("frame", value=opening, bind=slider if self.frames[1:] else alt.Undefined),
            alt.param("view", value={"width": WIDTH, "height": height, "pixels": WIDTH}),
            *self._choice,
        ]
        zoom = alt.selection_interval("zoom", bind="scales", encodings=["x", "y"])
        now = "frames[frame]"
        if self._choice:
            now = f"choices[series] + ({now} ? ', ' + {now} : '')"
        clock = alt.Chart(create_data([{}]), name="clock").mark_text(
            text=alt.expr(now), x=6, y=12, align="left", fontWeight="bold"
        )
        chart = alt.layer(layers[0].add_params(zoom), *layers[1:], clock).add_params(*parameters)
        return add_title(chart, title, subtitle, height=height).properties(
            usermeta={"map": self.size}
        )

    def draw_background(self, edges: Ints) -> Any:
        """These links, faint. Of a mesh, only those in focus."""
        edges = self._select_nearest(self.focus if self.is_mesh else edges)
        width = 1 if len(edges) < 1000 else 0.6
        return self._build_link_records(edges).mark_rule(color=MUTED, strokeWidth=width, aria=False)

    def draw_marked_edges(self, shown: Flags, state: str, **style: Any) -> list[Any]:
        """The edges that `shown` has in each frame's row, with an arrow where only one way is."""
        network = self.network
        ends = list(zip(network.tails.tolist(), network.heads.tolist(), strict=True))
        index = {ends[edge]: edge for edge in np.flatnonzero(shown.any(axis=0))}
        back = np.array([index.get((head, tail), -1) for tail, head in ends])
        both = shown & shown[:, back] & (back >= 0)
        once = (both & (network.tails < network.heads)) | (shown & ~both)
        layers = []
        for flags, arrows in (once, False), (shown & ~both, True):
            edges = self._select_nearest(np.flatnonzero(flags.any(axis=0)))
            if not len(edges):
                continue
            # One character a frame keeps a trace's thousands of outages small.
            frames = ["".join(map(str, column)) for column in flags[:, edges].T.astype(int)]
            links = self._build_link_records(edges, state, when=frames).transform_filter(
                "datum.when[frame] == 1"
            )
            if arrows:
                links = links.transform_calculate(
                    angle="atan2(datum.x2 - datum.x, datum.y2 - datum.y) * 180 / PI",
                    x="(datum.x + datum.x2) / 2",
                    y="(datum.y + datum.y2) / 2",
                )
                links.encoding.x2 = links.encoding.y2 = alt.Undefined
                arrow: Any = {"shape": "triangle", "filled": True, "size": 130, "opacity": 1}
                layers.append(
                    links.mark_point(angle=alt.expr("datum.angle"), color=style["color"], **arrow)
                )
            else:
                layers.append(links.mark_rule(**{"strokeWidth": 2.5, **style}))
        return layers

    def draw_coloured_edges(
        self, series: Mapping[str, Matrix], title: str, limit: float, chosen: int = 0
    ) -> list[Any]:
        """Each edge by its share in the chosen series, which has a row for each frame.

        An edge is the half of its link next to its tail. It is red from `limit` on, purple past
        100%, and dashed where its value is NaN. Of too many, those that stay lowest are grey.
        """
        choice = alt.binding_select(
            options=list(range(len(series))), labels=list(series), name="Show "
        )
        self._choice = [
            alt.param("choices", value=list(series)),
            alt.param("series", value=chosen, bind=choice),
        ]
        values = np.concatenate(list(series.values())).T
        self._beside = self._offset_parallel_edges()
        order = np.argsort(np.nan_to_num(values, nan=np.inf).max(axis=1), kind="stable")
        edges = order[-MAX_COLOURED_EDGES:]
        quiet = np.intersect1d(order[:-MAX_COLOURED_EDGES], self.network.links)
        # A string of percentages in fixed columns is far smaller and quicker than a list.
        percents = np.nan_to_num(100 * values[edges], nan=-1).clip(max=1e9).round().astype(int)
        width = max(len(str(percents.max())), 2)
        form = f"%0{width}d" * values.shape[1]
        index = f"{width} * (series * {len(self.frames)} + frame)"
        links = self._build_link_records(
            edges, joiner="->", percents=[form % (*p,) for p in percents.tolist()]
        )
        links = links.transform_calculate(
            value=f"toNumber(substring(datum.percents, {index}, {index} + {width})) / 100",
            x2="(datum.x + datum.x2) / 2",
            y2="(datum.y + datum.y2) / 2",
        )
        top = max(limit, 0.01)
        full = max(top, 1)
        steps = [0, 0.75 * top, 0.999 * top, top, full + 0.001, full + 0.002, 1.2 * full]
        scale = alt.Scale(domain=steps, range=HEAT, clamp=True)
        legend = alt.Legend(
            title=title,
            format=".0%",
            values=sorted({0, top / 2, top, full}),
            orient="bottom-left",
            direction="horizontal",
            gradientLength=170,
            gradientThickness=8,
        )
        thin = 2.5 if len(edges) < 1000 else 0.9
        up = (
            links.transform_filter("datum.value >= 0")
            .mark_rule(
                strokeWidth=alt.expr(
                    f"{thin} * (datum.value > {full} ? 3 : datum.value < {top} ? 1 : 2)"
                ),
                aria=False,
            )
            .encode(
                alt.Stroke("value:Q", scale=scale, legend=legend),
                tooltip=["link:N", alt.Tooltip("value:Q", title=title, format=".0%")],
            )
        )
        down = links.transform_filter("datum.value < 0").transform_calculate(
            link="datum.link + ' is down'"
        )
        dashed = down.mark_rule(color=FOREGROUND, strokeDash=[4, 4], strokeWidth=2.5)
        return [*([self.draw_background(quiet)] if len(quiet) else []), up, dashed]

    def draw_nodes(self, ends: Sequence[int] = (), notable: Sequence[int] = ()) -> list[Any]:
        """Dots and names: the `ends`, then the stops and `notable` nodes, and more on zooming."""
        network = self.network
        rank = np.full(self.network.n_nodes, 2)
        rank[[*self.stops, *notable]] = 1
        rank[list(ends)] = 0
        nodes = np.lexsort((np.abs(self.points).max(axis=1), rank))[:MAX_NODES]
        names = [str(network.nodes[node]) for node in nodes]
        labels = shorten_names(names)
        small = network.n_nodes <= SMALL_NETWORK_SIZE
        room = np.array([1.3, 1, 1 if small else 3])[rank[nodes]]
        scales = compute_label_scales(self.points[nodes[:MAX_NAMES]], labels[:MAX_NAMES], room)
        scales[: len(ends)] = 0
        columns = {
            "x": self.points[nodes, 0].tolist(),
            "y": self.points[nodes, 1].tolist(),
            "node": names,
            "label": labels,
            "rank": rank[nodes].tolist(),
            "scale": [*scales.tolist(), *[1e9] * len(nodes[MAX_NAMES:])],
        }
        base = _build_columnar_chart(columns).encode(self.x, self.y, tooltip=["node:N"])
        sizes = [110, 22 if len(self.stops) <= SMALL_NETWORK_SIZE else 7, 22 if small else 5]
        dots = base.mark_circle(
            color=FOREGROUND,
            size=alt.expr(f"{sizes}[datum.rank]"),
            opacity=alt.expr(f"datum.rank < 2 ? 1 : {1 if small else 0.4}"),
            stroke="transparent",  # which widens what the pointer can hit
            strokeWidth=7,
            aria=False,
        )
        text = base.transform_filter(f"datum.scale <= {PIXELS_PER_UNIT}").encode(text="label:N")
        font: dict[str, Any] = {
            "dy": -11,
            "fontSize": alt.expr("datum.rank ? 10 : 13"),
            "fontWeight": alt.expr("datum.rank ? 'normal' : 'bold'"),
            "aria": False,
        }
        halo = text.mark_text(stroke=BACKGROUND, strokeWidth=3, strokeJoin="round", **font)
        return [dots, halo, text.mark_text(color=FOREGROUND, **font)]

    def _clip_to_view(self, points: Matrix) -> Matrix:
        """One far node must not squash the surroundings of the focus."""
        laid_out = (
            len(points) <= SMALL_NETWORK_SIZE and not {"lon", "x"} & self.network.node_data.keys()
        )
        stops = points[self.stops] if len(self.stops) and not laid_out else points
        if not len(self.stops):
            distance = np.abs(points - np.median(points, axis=0)).max(axis=1)
            stops = points[distance <= OUTLIER_RATIO * np.quantile(distance, 0.9)]
        around = max(0.2 * np.ptp(stops, axis=0).max(), 0.02 * np.ptp(points, axis=0).max())
        low = np.maximum(stops.min(axis=0) - around, points.min(axis=0))
        high = np.minimum(stops.max(axis=0) + around, points.max(axis=0))
        zoom = min((np.array([WIDTH, MAX_HEIGHT]) - 2 * MARGIN) / np.maximum(high - low, 1e-12))
        self.size = [int(side) + 2 * MARGIN for side in zoom * (high - low)]
        return ((points - (low + high) / 2) * zoom).round(2)

    def _offset_parallel_edges(self) -> Matrix:
        """A shift for each edge that sets parallel links apart, so that none hides another."""
        tails = self.network.tails
        heads = self.network.heads
        pairs = tails * self.network.n_nodes + heads
        order = np.argsort(pairs, kind="stable")
        first, last = (pairs[order].searchsorted(pairs, side) for side in ("left", "right"))
        offset = (np.argsort(order) - (first + last - 1) / 2) * np.minimum(7, 28 / (last - first))
        along = self.points[np.maximum(tails, heads)] - self.points[np.minimum(tails, heads)]
        across = along[:, ::-1] * [-1, 1] / np.maximum(np.hypot(*along.T), 1e-9)[:, None]
        return (offset[:, None] * across).round(2)

    def _select_nearest(self, edges: Ints) -> Ints:
        """As many as can be drawn, from the centre outwards."""
        distance = np.abs(self.points[self.network.tails[edges]]).max(axis=1)
        return edges[np.argsort(distance, kind="stable")[:MAX_LINKS]]

    def _build_link_records(
        self, edges: Ints, state: str = "", joiner: str = "-", **more: list[Any]
    ) -> Any:
        network = self.network
        tails = network.tails[edges]
        heads = network.heads[edges]
        beside = self._beside[edges]
        ends = np.c_[self.points[tails] + beside, self.points[heads] + beside].T.tolist()
        names = [
            f"{network.nodes[tail]} {joiner} {network.nodes[head]} {state}".rstrip()
            for tail, head in zip(tails, heads, strict=True)
        ]
        columns = dict(zip(("x", "y", "x2", "y2"), ends, strict=True), link=names, **more)
        return _build_columnar_chart(columns).encode(
            self.x, self.y, x2="x2:Q", y2="y2:Q", tooltip=["link:N"]
        )


def _build_columnar_chart(columns: dict[str, list[Any]]) -> Any:
    """Columns take far less room in a page than records do."""
    return alt.Chart(create_data([columns])).transform_flatten(list(columns))
