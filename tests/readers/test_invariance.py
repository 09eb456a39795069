"""For each shape, a file, its DataFrame and a permuted copy give the same result."""

import itertools

import numpy as np
import pandas as pd
import pytest

import graphs
from tests.readers.helpers import map_demands, map_edges, map_series

NAMES = [["0", "1", "2", "3"], ["Oslo", "Zürich", "r-1", "x y"]]
TIMES = ["2025-03-03 10:00", "2025-03-03 10:05", "2025-03-03 10:10"]


def draw_values(random, shape):
    return random.integers(1, 9000, shape) / 100


def list_pairs(nodes, iterate=itertools.permutations):
    return pd.DataFrame(iterate(nodes, 2), columns=["source", "target"])


def create_edge_list(random, nodes):
    frame = list_pairs(nodes, itertools.combinations)
    for name in ("latency", "delay_us", "cost", "reverse_cost", "speed", "km"):
        frame[name] = draw_values(random, len(frame))
    frame["speed_unit"] = random.choice(["Gbps", "Mbps"], len(frame))
    frame["enabled"] = [False, *[True] * (len(frame) - 1)]
    return frame.assign(comment="leased")


def create_road_table(random, nodes):
    frame = list_pairs(nodes).set_axis(["from_node_id", "to_node_id"], axis=1)
    for name in ("length_km", "free_speed", "capacity", "VDF_alpha1"):
        frame[name] = draw_values(random, len(frame))
    frame["lanes"] = random.integers(1, 4, len(frame))
    return frame.assign(allowed_uses=random.choice(["auto", "auto", "walk"], len(frame)))


def create_square(random, nodes):
    values = np.where(np.eye(len(nodes)), np.nan, draw_values(random, (len(nodes), len(nodes))))
    frame = pd.DataFrame(values, columns=nodes)
    frame.insert(0, random.choice(["From", "To", ""]), nodes)
    return frame


def create_list(random, nodes):
    frame = list_pairs(nodes)
    return frame.assign(value=draw_values(random, len(frame)))


def create_long_table(random, nodes):
    frame = pd.concat([create_list(random, nodes).assign(time=time) for time in TIMES])
    return frame.assign(success=random.choice([1, 1, 1, 0], len(frame)))


def create_wide_table(random, nodes):
    links = [f"{tail}->{head}" for tail, head in itertools.permutations(nodes, 2)]
    frame = pd.DataFrame(draw_values(random, (len(TIMES), len(links))), columns=links)
    return frame.assign(time=TIMES)


def create_sideways_table(random, nodes):
    frame = list_pairs(nodes)
    return frame.assign(**{time: draw_values(random, len(frame)) for time in TIMES})


def read_network(source, nodes):
    network = graphs.load(source)
    names = {"delay", "capacity", "b", network.default_metric} & network.edge_data.keys()
    return {name: map_edges(network, name) for name in names}


def read_trace(source, nodes):
    return map_series(graphs.load_trace(source))


def read_demands(source, nodes):
    network = graphs.Network.from_edges(nodes[:-1], nodes[1:])
    return map_demands(graphs.load_demands(source, network), network)


SHAPES = [
    *((create, read_network) for create in (create_edge_list, create_road_table, create_square)),
    *itertools.product(
        (create_long_table, create_wide_table, create_sideways_table), (read_trace, read_demands)
    ),
    (create_list, read_demands),
    (create_square, read_demands),
]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("create", "read"), SHAPES)
def test_file_frame_and_permuted_copy_agree(tmp_path, create, read, seed):
    random = np.random.default_rng(seed)
    nodes = NAMES[seed % 2]
    frame = create(random, nodes)
    columns = random.permutation(frame.columns).tolist()
    if create is create_square:
        columns.sort(key=lambda name: name != frame.columns[0])  # the corner stays first
    permuted = frame.iloc[random.permutation(len(frame))][columns]
    frame.to_csv(tmp_path / "original.csv", index=False)
    permuted.to_csv(tmp_path / "permuted.csv", index=False)
    expected = read(tmp_path / "original.csv", nodes)
    assert expected
    assert read(tmp_path / "permuted.csv", nodes) == expected
    for name in ("original.csv", "permuted.csv"):
        parsed = pd.read_csv(tmp_path / name)
        assert read(parsed, nodes) == expected
    assert read(permuted, nodes) == expected
