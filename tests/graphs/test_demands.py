import copy
import pickle

import numpy as np
import pandas as pd
import pytest

import graphs
from graphs import Demands
from tests.helpers import DATA, ROOT, needs_data

CASES = ROOT / "tests" / "cases"
NETWORK = graphs.Network.from_edges("AB", "BC", directed=False, capacity=10_000).replace(
    units={"capacity": "Mbit/s"}
)
MATRIX = {("A", "B"): 1500, ("C", "A"): 20}


def get_volumes_by_name(demands, network=NETWORK):
    return {
        (network.nodes[origin], network.nodes[destination]): volume
        for origin, destination, volume in zip(*demands, strict=True)
    }


def load_demand_text(directory, text, network=NETWORK, **options):
    (directory / "demands.csv").write_text(text, encoding="utf-8")
    return graphs.load_demands(directory / "demands.csv", network, **options)


@pytest.mark.parametrize(
    "text",
    [
        "source,target,volume\nA,B,1500\nC,A,20",
        "Peak traffic\n\nTo;From;Traffic (Gbit/s);id\nb;a;1,5;1\nA;C;0,02;2",
        "A B 1000\nC A 20\nA B 500\nB B 7",
        "time,src,dst,kbps\n2024-03-01,A,B,1500000\n2024-03-01,C,A,20000",
        ",A,B,C\nA,0,1500,0\nB,,,\nC,20,0,0",
        "Gbps,C,B,A,Total\nA,0,1.5,-,1.5\nB,0,0,0,0\nC,0,0,0.02,0.02\nTotal,0,1.5,0.02,1.52",
        "DEMANDS 2\nlabel src dest bw\nd0 0 1 1500000\nd1 2 0 20000\n",
    ],
)
def test_every_table_layout_gives_the_same_matrix(tmp_path, text):
    demands = load_demand_text(tmp_path, text)
    assert get_volumes_by_name(demands) == pytest.approx(MATRIX)
    assert demands.times is None


def test_demands_load_from_long_and_square_frames():
    rows = pd.DataFrame([(*pair, v) for pair, v in MATRIX.items()], columns=["src", "dst", "mbps"])
    square = pd.DataFrame([[0, 1500, 0], [0, 0, 0], [20, 0, 0]], list("ABC"), list("ABC"))
    for frame in (rows, rows.set_index(["src", "dst"]), square, square.iloc[::-1]):
        assert get_volumes_by_name(graphs.load_demands(frame, NETWORK)) == MATRIX


def test_series_has_a_row_for_each_round():
    network = graphs.load(CASES / "triangle.csv")
    demands = graphs.load_demands(CASES / "triangle-demands.csv", network)
    assert demands.volumes.tolist() == [[4000, 1000, 6000, 1000], [0, 5500, 0, 5500]]
    assert (demands.times.tolist(), demands.dates) == ([0, 1], None)


def test_npz_demands_are_matched_by_node_name(tmp_path):
    cube, times = np.arange(8).reshape(2, 2, 2), [1_700_000_000, 1_700_000_300]
    np.savez(tmp_path / "week.npz", demand=cube, nodes=["C", "A"], times=times)
    demands = graphs.load_demands(tmp_path / "week.npz", NETWORK)
    assert (demands.origins.tolist(), demands.volumes.tolist()) == ([2, 0], [[1, 2], [5, 6]])
    assert demands.dates[0] == np.datetime64("2023-11-14T22:13:20")


def test_tntp_trips_load_without_zero_volumes(tmp_path):
    network = graphs.Network.from_edges([1, 2], [2, 3])
    demands = load_demand_text(
        tmp_path, "<NUMBER OF ZONES> 3\nOrigin 1\n 2 : 0.0; 3 : 4.5;\n", network
    )
    assert get_volumes_by_name(demands, network) == {(1, 3): 4.5}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("src,dst,mbps\nA,X,1", "unknown node 'X'"),
        ("src,dst,mbps\nA,B,-1", "line 2: mbps '-1' is not a volume"),
        ("src,dst,mbps\nA,B,\nA,C,1", "line 2: mbps has no volume"),
        ("src,dst,low,high\nA,B,1,2", "name it with --value"),
        ("src,dst,mbps\nA,A,1", "no demands"),
        (",A,B,C\nA,0,1,1\nB,1,0,1\nX,1,1,0", "unknown node 'X'"),
        ("DEMANDS 1\nd0 0 3 5\n", "line 2: there is no node 3"),
    ],
)
def test_invalid_demand_file_error_names_file_and_cause(tmp_path, text, message):
    with pytest.raises(ValueError, match=f"demands.csv: .*{message}"):
        load_demand_text(tmp_path, text)


def test_demand_unit_is_converted_or_refused_when_capacities_have_no_unit(tmp_path):
    text = "src,dst,gbps\nA,B,2"
    assert load_demand_text(tmp_path, text, NETWORK.replace(units={})).volumes.tolist() == [2000]
    with pytest.raises(ValueError, match="capacities such as 10 name no unit"):
        load_demand_text(tmp_path, text, graphs.Network.from_edges("A", "B", capacity=10))


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        (([0], [3], [1]), "must index the 3 nodes, but demand 0 has 3"),
        (([-1], [1], [1]), "must index the 3 nodes"),
        (([0], [1], [[1], [np.nan]]), "from A to B is nan in round 1"),
        (([0], [1], [-2]), "from A to B is -2"),
        (([0], [1], [1, 2]), r"shape \(2,\)"),
        (([0, 1], [1], [1]), "2 origins but 1 destinations"),
        (([0], [1], [[1], [2]], [5]), "a time for each row"),
        ((["A"], ["B"], [1]), "node indices"),
    ],
)
def test_invalid_demand_arrays_are_refused(parts, message):
    with pytest.raises(ValueError, match=message):
        graphs.load_demands(Demands(*parts), NETWORK)
    with pytest.raises(ValueError, match=message):
        NETWORK.replace(demands=Demands(*parts))


ARRAY_FIELDS = ("origins", "destinations", "volumes", "times")
COPY_FUNCTIONS = {
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
    "pickle4": lambda demands: pickle.loads(pickle.dumps(demands, 4)),
    "pickle5": lambda demands: pickle.loads(pickle.dumps(demands, 5)),
    "replace": lambda demands: demands.replace(notes=("a note",)),
}


def make_arrays():
    return {
        "origins": np.array([0, 1]),
        "destinations": np.array([1, 2]),
        "volumes": np.ones((300, 2)),
        "times": np.arange(300),
    }


@pytest.mark.parametrize("field", ARRAY_FIELDS)
@pytest.mark.parametrize("writeable", [True, False])
def test_modifying_an_argument_does_not_change_the_demands(field, writeable):
    arrays = make_arrays()
    alias = arrays[field].view()
    arrays[field].flags.writeable = writeable
    constructed = Demands(**arrays)
    replaced = Demands(**make_arrays()).replace(**{field: arrays[field]})
    alias[:] = 10**9
    expected = make_arrays()[field]
    assert np.array_equal(getattr(constructed, field), expected)
    assert np.array_equal(getattr(replaced, field), expected)


@pytest.mark.parametrize("field", ARRAY_FIELDS)
def test_arrays_are_read_only_and_arguments_stay_writeable(field):
    arrays = make_arrays()
    demands = Demands(**arrays)
    assert not getattr(demands, field).flags.writeable
    assert arrays[field].flags.writeable


@pytest.mark.parametrize("field", ARRAY_FIELDS)
@pytest.mark.parametrize("method", COPY_FUNCTIONS)
def test_copies_have_read_only_arrays_that_replace_shares(field, method):
    duplicate = COPY_FUNCTIONS[method](Demands(**make_arrays()))
    array = getattr(duplicate, field)
    assert np.array_equal(array, make_arrays()[field])
    assert not array.flags.writeable
    assert getattr(duplicate.replace(zone="UTC"), field) is array


def test_owned_array_is_converted_for_a_field_of_another_dtype():
    demands = Demands([0, 1], [1, 2], [5, 7])
    assert demands.replace(volumes=demands.destinations).volumes.dtype == np.float64


@needs_data
def test_published_demand_files_load_with_expected_volumes():
    network = graphs.load(DATA / "repetita/Abilene.graph")
    assert network.demands.volumes.shape == (110,)
    assert network.demands.volumes[0] == pytest.approx(300.632)
    other = graphs.load_demands(DATA / "repetita/Abilene.0001.demands", network)
    assert other.volumes.sum() != network.demands.volumes.sum()
    roads = graphs.load(DATA / "tntp/SiouxFalls_net.tntp")
    assert graphs.load_demands(DATA / "tntp/SiouxFalls_trips.tntp", roads).volumes.sum() == 360_600
    week = graphs.load_demands(
        DATA / "abilene/demands.npz", graphs.load(DATA / "abilene/links.csv")
    )
    assert week.volumes.shape == (2016, 132)


def test_risk_groups_are_parsed_from_an_srlg_column(tmp_path):
    (tmp_path / "links.csv").write_text(
        'src,dst,SRLG\na,b,"007, Rhine bridge"\nb,c,007 12\nc,d,\nd,e,12|duct 1\ne,f,none'
    )
    groups = graphs.load(tmp_path / "links.csv").risk_groups()
    assert {name: edges.tolist() for name, edges in groups.items()} == {
        "007": [0, 1, 2, 3],
        "Rhine bridge": [0, 1],
        "12": [2, 3, 6, 7],
        "duct 1": [6, 7],
    }
    one_way = graphs.Network.from_edges("abb", "bac", srlg=[5, np.nan, np.nan])
    assert {name: edges.tolist() for name, edges in one_way.risk_groups().items()} == {"5": [0, 1]}
