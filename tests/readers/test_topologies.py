"""Every column of a topology that changes the result is applied or asked about."""

import json

import networkx as nx
import numpy as np
import openpyxl
import pandas as pd
import pytest

import graphs
import routing
from tests.readers.helpers import CASES, map_edges, run_json, run_static


def test_planned_link_carries_nothing():
    _, loads = run_static("status.csv")
    assert loads == {"ams-fra": 600, "fra-mil": 600}


@pytest.mark.parametrize(
    ("heading", "up", "down"),
    [
        ("Status", "In Service", "Decommissioned"),
        ("oper_state", "up", "admin down"),
        ("Link Status", "", "Under Construction"),
        ("state", "Full", "Down"),
        ("enabled", "TRUE", "FALSE"),
        ("is_active", "1", "0"),
        ("Disabled", "", "x"),
        ("shutdown", "no", "yes"),
    ],
)
def test_link_out_of_service_is_left_out(write_file, heading, up, down):
    network = graphs.load(write_file(f"src,dst,{heading},ms\na,b,{up},1\nb,c,{down},2"))
    assert map_edges(network) == {"a-b": 1, "b-a": 1}


@pytest.mark.parametrize(
    ("heading", "first", "second"),
    [
        ("status", "Active", "Standby"),
        ("status", "1", "2"),
        ("lifecycle", "Built", "Planned"),
        ("enabled", "yes", ""),
    ],
)
def test_unknown_state_is_a_question_that_either_option_answers(write_file, heading, first, second):
    file = write_file(f"src,dst,{heading},ms\na,b,{first},1\nb,c,{second},2")
    with pytest.raises(ValueError, match=f"--where {heading}=VALUE, or give --ignore {heading}"):
        graphs.load(file)
    assert graphs.load(file, where=f"{heading}={first}").n_links == 1
    assert graphs.load(file, where={heading: [first, second]}).n_links == 2
    assert graphs.load(file, ignore=heading).n_links == 2


def test_us_states_are_not_a_status(write_file):
    assert graphs.load(write_file("src,dst,state,ms\na,b,OK,1\nb,c,TX,2")).n_links == 2


def test_option_for_an_unknown_column_is_refused():
    with pytest.raises(ValueError, match="unknown column 'staus'; did you mean 'status'"):
        graphs.load(CASES / "status.csv", ignore="staus")


def test_netjson_links_are_one_way():
    network = graphs.load(CASES / "netjson.json")
    path = graphs.shortest_path(network, "roof", "gate", "cost")
    assert network.n_edges == 6
    assert path.nodes == ("roof", "mast", "gate")
    assert path.cost(network.weights("cost")) == 4


def test_nested_json_attributes_are_read(write_file):
    properties = {"delay": {"value": 500, "unit": "us"}, "link_speed": "1 Gbps"}
    links = [{"source": "a", "target": "b", "properties": properties}]
    document = {"nodes": [{"id": "a"}, {"id": "b"}], "links": links}
    network = graphs.load(write_file(json.dumps(document), "net.json"))
    assert map_edges(network) == {"a-b": 0.5, "b-a": 0.5}
    assert map_edges(network, "capacity") == {"a-b": 1000, "b-a": 1000}


def test_reverse_cost_routes_the_reverse_direction():
    _, loads = run_static("reversecost.csv")
    assert loads == {"b-c": 500, "c-a": 500}


@pytest.mark.parametrize(
    "headings",
    [
        "delay_ms,reverse_delay_ms",
        "Latency A to B (ms),Latency B to A (ms)",
        "AB_delay,BA_delay",
        "fwd_latency,rev_latency",
        "delay_az,delay_za",
    ],
)
def test_each_direction_has_its_own_value(write_file, headings):
    network = graphs.load(write_file(f"source,target,{headings}\na,b,1,2\nb,c,3,"))
    assert map_edges(network) == {"a-b": 1, "b-a": 2, "b-c": 3, "c-b": 3}


def test_each_ends_metric_is_for_its_outgoing_direction(write_file):
    network = graphs.load(write_file("router_a,router_z,metric_a,metric_z,ms\nx,y,5,7,1"))
    assert map_edges(network, network.default_metric) == {"x-y": 5, "y-x": 7}


def test_negative_reverse_cost_makes_a_link_one_way(write_file):
    network = graphs.load(
        write_file("source,target,cost,reverse_cost\na,b,1,-1\nb,c,-1,4\nc,d,2,3")
    )
    assert map_edges(network, "cost") == {"a-b": 1, "c-b": 4, "c-d": 2, "d-c": 3}


def test_reverse_value_in_an_undirected_graph_is_a_question():
    graph = nx.Graph([("a", "b", {"cost": 1, "reverse_cost": 9})])
    with pytest.raises(ValueError, match="--ignore reverse_cost"):
        graphs.Network.from_networkx(graph)
    assert graphs.Network.from_networkx(graph, ignore="reverse_cost").symmetric


def test_direction_that_rests_on_one_swapped_row_is_a_question():
    with pytest.raises(ValueError, match=r"edge1 -> core1 is listed in both.*--undirected"):
        graphs.load(CASES / "reversedmember.csv")
    row, _ = run_static("reversedmember.csv", "--undirected")
    assert row["peak_utilisation"] == pytest.approx(0.6)
    assert row["cut_off"] + row["dropped"] == 0


def test_unit_column_converts_each_row():
    assert map_edges(graphs.load(CASES / "lengthunit.csv"))["hall1-hall2"] == pytest.approx(0.004)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("src,dst,latency,Latency Unit,speed,speed_units\na,b,2500,us,10,Gbps", {}),
        ("src,dst,delay_ms,bandwidth,unit\na,b,2.5,1250,MB/s", {}),
        ("src,dst,rtt,delay_unit,bw,capacity_unit\na,b,0.0025,s,1e10,bps", {}),
        ("src,dst,delay,capacity\na,b,2500,10", {"units": "delay=us,capacity=Gbps"}),
        ("src,dst,delay,Capacity (Bps)\na,b,2.5,1250000000", {}),
    ],
)
def test_units_declared_outside_the_heading(write_file, text, options):
    network = graphs.load(write_file(text), **options)
    for copy in (network, graphs.Network.from_networkx(network.to_networkx())):
        assert copy.delay[0] == pytest.approx(2.5)
        assert copy.edge_data["capacity"][0] == pytest.approx(10_000)


def test_graph_attributes_give_units():
    row, _ = run_static("graphunits.json")
    assert row["peak_utilisation"] == pytest.approx(0.4)
    assert graphs.load(CASES / "graphunits.json").delay.tolist() == [2.5, 2.5]


def test_graph_attributes_give_defaults():
    graph = nx.path_graph(3)
    graph.edges[0, 1]["capacity"] = 1
    graph.graph.update(edge_default={"capacity": 10}, units={"capacity": "Gbps"})
    capacity = graphs.Network.from_networkx(graph).edge_data["capacity"]
    assert capacity.tolist() == [1000, 1000, 10_000, 10_000]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("src,dst,delay,delay_unit\na,b,1,ticks", "'ticks', which is not a known unit"),
        ("src,dst,length,length_unit\na,b,1,km\nb,c,2,", "has no unit, unlike others"),
        ("Delays in microseconds\nsrc,dst,delay\na,b,1", "--units delay=us"),
        ("src,dst,reverse_cost,ms\na,b,1,1", "no column matches it for the forward"),
        ("src,dst,ms,capacity,quantity\na,b,1,10,2", "may multiply the capacity"),
        ("src,dst,ms,capacity\na,b,1,#N/A\nb,c,1,5", "line 2: capacity '#N/A' is a failed lookup"),
        ("src,dst,metric,overload\na,b,1,yes", "does not say for which end"),
        ("src,dst,metric,level\na,b,1,L1\na,b,5,L2", "--where level=VALUE"),
    ],
)
def test_questions(write_file, text, message):
    with pytest.raises(ValueError, match=message):
        graphs.load(write_file(text))


def test_repetita_with_other_labels_is_in_ms():
    assert graphs.load(CASES / "labels.graph").delay.tolist() == [4, 4, 6, 6]
    assert graphs.load(CASES / "labels.graph", units="delay=us").delay[0] == 0.004


def test_from_edges_keywords_are_matched_as_headings():
    network = graphs.Network.from_edges("ssa", "tat", delay=[1, 2, 2], ospf_cost=[100, 1, 1])
    assert routing.Static(network, "s", "t").choose().nodes == ("s", "a", "t")
    network = graphs.Network.from_edges("s", "t", latency_us=500, bandwidth=["10G"])
    assert network.delay.tolist() == [0.5]
    assert network.edge_data["capacity"].tolist() == [10_000]


def test_overloaded_router_carries_no_transit(write_file):
    graph = nx.Graph([("a", "b"), ("b", "c"), ("a", "x"), ("x", "y"), ("y", "c")])
    graph.nodes["b"]["overload"] = True
    text = "source,target,source_overload,target_overload\n" + "\n".join(
        f"{tail},{head},{tail == 'b'},{head == 'b'}" for tail, head in graph.edges
    )
    for network in (graphs.Network.from_networkx(graph), graphs.load(write_file(text))):
        assert graphs.shortest_path(network, "a", "c").nodes == ("a", "x", "y", "c")
        assert graphs.shortest_path(network, "a", "b").nodes == ("a", "b")


def test_capacity_of_zero_is_a_question_for_traffic(write_file):
    file = write_file("src,dst,ms,capacity_mbps\na,b,1,0\na,c,1,100\nc,b,1,100")
    demands = write_file("src,dst,mbps\na,b,50", "matrix.csv")
    with pytest.raises(ValueError, match=r"a -> b has a capacity of 0.*--zeros down"):
        run_static(file, "--demands", demands)
    assert run_static(file, "--demands", demands, "--zeros", "down")[1] == {"a-c": 50, "c-b": 50}
    assert run_static(file, "--demands", demands, "--zeros", "unmeasured")[1] == {"a-b": 50}


def test_info_lists_every_unused_column(write_file):
    names = [f"owner_{letter}" for letter in "cdefghijklmn"]
    file = write_file(f"src,dst,ms,{','.join(names)}\na,b,1{',x' * len(names)}")
    assert f"columns not used: {', '.join(names)}" in run_json("info", file)["notes"]


def test_merged_cells_fill_their_range():
    network = graphs.load(CASES / "merged.xlsx")
    assert len(network.risk_groups()["duct7"]) == 6
    assert map_edges(network, "capacity")["b-c"] == 100_000


def test_merged_cells_in_ods(tmp_path):
    frame = pd.DataFrame({"mbps": "bw", "src": list("abc"), "dst": list("bcd")})
    frame = frame.assign(bw=[100, 100, 10]).set_index(["bw", "src"])[["dst"]]
    frame.to_excel(tmp_path / "book.ods")
    capacities = map_edges(graphs.load(tmp_path / "book.ods", directed=True), "capacity")
    assert capacities == {"a-b": 100, "b-c": 100, "c-d": 10}


def test_merged_title_is_skipped(tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["Our links"], ["source", "target", "delay"], ["a", "b", 2]):
        workbook.active.append(row)
    workbook.active.merge_cells("A1:C1")
    workbook.save(tmp_path / "book.xlsx")
    assert graphs.load(tmp_path / "book.xlsx").delay.tolist() == [2, 2]


def test_error_cell_is_refused():
    with pytest.raises(ValueError, match="row 3: delay_ms '#DIV/0!' is not a number"):
        graphs.load(CASES / "error.xlsx")


def test_markdown_blank_rows_and_escapes():
    assert graphs.load(CASES / "blank-row.md").n_links == 3
    assert graphs.load(CASES / "escapes.md").nodes == ("core_1", "b", "c")


@pytest.mark.parametrize("name", ["nodes.csv", "wan-nodes.csv", "wan_sites.tsv"])
def test_table_of_nodes_beside_an_edge_list_gives_positions(write_file, name):
    file = write_file("source,target\nOslo,Bergen", "wan-links.csv")
    write_file("Code\tName\tLatitude\tLongitude\n1\tBergen\t60\t5\n2\tOSLO\t60\t10\n", name)
    network = graphs.load(file)
    assert network.node_data["lon"].tolist() == [10, 5]
    assert network.delay[0] == pytest.approx(277.9 * 0.005, rel=1e-3)
    assert not graphs.load(file, nodes="none").node_data


def test_table_of_other_nodes_is_skipped_unless_named(write_file):
    file = write_file("source,target,ms\na,b,1")
    nodes = write_file("name,lat,lon\nx,1,2\ny,3,4", "nodes.csv")
    assert not graphs.load(file).node_data
    with pytest.raises(ValueError, match="none of its columns names half of the nodes"):
        graphs.load(file, nodes=nodes)


def test_positions_from_a_sheet_or_from_the_edge_list(tmp_path):
    links = pd.DataFrame({"source": ["a"], "target": ["b"]})
    with pd.ExcelWriter(tmp_path / "wan.xlsx") as workbook:
        links.to_excel(workbook, sheet_name="Links", index=False)
        nodes = pd.DataFrame({"site": ["b", "a"], "lat": [2, 1], "lon": [4, 3]})
        nodes.to_excel(workbook, sheet_name="Nodes", index=False)
    inline = links.assign(source_lat=1, source_lon=3, target_lat=2, target_lon=4)
    for source in (tmp_path / "wan.xlsx", inline):
        node_data = graphs.load(source).node_data
        assert np.array_equal([node_data["lat"], node_data["lon"]], [[1, 2], [3, 4]])


@pytest.mark.parametrize("name", ["ta1", "ta2", "zib54"])
def test_catalogue_offers_no_incomplete_demands(name):
    assert graphs.load(f"sndlib/{name}").demands is None


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("src,dst,ms,status\na,b,1,up\nb,a,1,down", {}, {"a-b": 1}),
        ("src,dst,ms,enabled_ab,enabled_ba\na,b,1,1,0", {}, {"a-b": 1}),
        (
            "src,dst,ms,status\na,b,1,up\nb,c,1,down\nc,d,1,new",
            {"where": "status!=new"},
            {"a-b": 1, "b-a": 1},
        ),
        ("src,dst,AB_Time,BA_Time\na,b,1,2", {"delay": "ab_time"}, {"a-b": 1, "b-a": 2}),
        ("src,dst,delay,delay_ab,delay_ba\na,b,5,,", {}, {"a-b": 5, "b-a": 5}),
        ("src,dst,delay_ms,delay_us\na,b,1,\nb,a,,2000", {}, {"a-b": 1, "b-a": 2}),
        (
            "src,dst,ms,oneway\na,b,1,F\nb,c,2,T\nc,d,3,B",
            {},
            {"a-b": 1, "c-b": 2, "c-d": 3, "d-c": 3},
        ),
        (
            "src,dst,ms,county,billing_status\na,b,1,Down,paid\nb,a,2,Cork,due",
            {},
            {"a-b": 1, "b-a": 2},
        ),
    ],
)
def test_columns_in_combination(write_file, text, options, expected):
    assert map_edges(graphs.load(write_file(text), **options)) == expected


def test_status_of_another_feature_is_a_question(write_file):
    with pytest.raises(ValueError, match="--ignore macsec_status"):
        graphs.load(write_file("src,dst,ms,macsec_status\na,b,1,enabled\nb,c,1,disabled"))


@pytest.mark.parametrize("options", [{}, {"where": "status=Active"}])
def test_node_out_of_service_loses_its_links(write_file, options):
    write_file("name,status\na,Active\nb,Offline\nc,Active", "nodes.csv")
    file = write_file("src,dst,ms,status\na,b,1,Active\nb,c,1,Active\na,c,9,Active")
    assert map_edges(graphs.load(file, **options)) == {"a-c": 9, "c-a": 9}


def test_default_does_not_override_a_column_with_another_heading():
    graph = nx.Graph([("a", "b", {"latency": 7}), ("b", "c")], default_delay=1)
    assert graphs.Network.from_networkx(graph).delay.tolist() == [7, 7, 1, 1]


@pytest.mark.parametrize("extension", ["csv", "json"])
def test_options_apply_to_a_saved_network(write_file, tmp_path, extension):
    text = "src,dst,rtt,delay_us,region\na,b,7,1,EU\nb,c,9,2,US"
    graphs.save(graphs.load(write_file(text), delay="rtt"), tmp_path / f"saved.{extension}")
    network = graphs.load(tmp_path / f"saved.{extension}", where="region=EU", metric="none")
    assert map_edges(network) == {"a-b": 7, "b-a": 7}
