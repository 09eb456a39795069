import csv
import gzip
import json
import time

import networkx as nx
import numpy as np
import pytest

import graphs
import routing
from tests.helpers import DATA, needs_data, policy_classes

CLEAN = "source,target,delay\nNA,007,1.5\n007,1.10,2\n1.10,Zürich,0\n"
SPELLINGS = {
    "semicolons": "source;target;delay\nNA;007;1,5\n007;1.10;2\n1.10;Zürich;0\n",
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "title": "Our network, March\n,,\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,\n"),
    "padded header": CLEAN.replace("source,target,delay", " Source , TARGET ,Delay (ms)"),
    "tabs": CLEAN.replace(",", "\t"),
    "blanks": CLEAN.replace(",", "   "),
    "no header": "# a comment\n" + CLEAN.partition("\n")[2].replace(",", " "),
    "other columns": "latency_us,dst,src\n1500,007,NA\n2000,1.10,007\n0,Zürich,1.10\n",
    "quoted": '"u","v","delay",\n"NA","007","1,5",\n"007","1.10","2",\n"1.10","Zürich","0",\n',
}
SAMPLES = {
    "a.gml": """graph [ node [ id 0 label "a" ] node [ id 1 label "b" ]
        edge [ source 0 target 1 delay 2 ] ]""",
    "a.graphml": """<graphml><key id="d" for="edge" attr.name="delay" attr.type="int"/>
        <graph edgedefault="undirected"><node id="a"/><node id="b"/>
        <edge source="a" target="b"><data key="d">2.0</data></edge></graph></graphml>""",
    "a.json": """{"nodes": [{"id": "a"}, {"id": "b"}],
        "links": [{"source": "a", "target": "b", "delay": 2}]}""",
    "a.gr": "c roads\np sp 2 2\na 1 2 2\na 2 1 2\n",
    "a.graph": "NODES 2\nlabel x y\na 0 0\nb 1 1\n\nEDGES 2\nlabel src dest weight bw delay\n"
    "e0 0 1 7 100 2000\ne1 1 0 7 100 2000\n",
    "a_net.tntp": "<NUMBER OF NODES> 2\n<NUMBER OF LINKS> 2\n<END OF METADATA>\n~ tail head\n"
    "1 2 9 1 2 0.15 4 ;\n2 1 9 1 2 0.15 4 ;\n",
    "a.txt": "?SNDlib native format\nNODES (\n a ( 0 0 )\n b ( 3.597286 0 )\n)\n"
    "LINKS (\n L ( a b ) 0 0 0 0 ( 155 1 )\n)\n",
    "a.xml": """<network><networkStructure><nodes coordinatesType="geographical">
        <node id="a"><coordinates><x>0</x><y>0</y></coordinates></node>
        <node id="b"><coordinates><x>3.597286</x><y>0</y></coordinates></node></nodes>
        <links><link><source>a</source><target>b</target></link></links>
        </networkStructure></network>""",
}


def load_network_text(directory, name, text, **options):
    (directory / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return graphs.load(directory / name, **options)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_edge_list_variants_load_as_the_same_network(tmp_path, spelling):
    network = load_network_text(tmp_path, "links.csv", SPELLINGS[spelling])
    assert network.nodes == ("NA", "007", "1.10", "Zürich")
    assert network.tails.tolist() == [0, 1, 1, 2, 2, 3]
    assert network.delay.tolist() == [1.5, 1.5, 2, 2, 0, 0]


def test_direction_is_inferred_unless_overridden(tmp_path):
    assert load_network_text(tmp_path, "a.csv", "a,b\nb,c\n").n_edges == 4
    assert load_network_text(tmp_path, "a.csv", "a,b\nb,c\n", directed=True).n_edges == 2
    assert load_network_text(tmp_path, "a.csv", "a,b\nb,a\nb,c\n").n_edges == 3
    named = load_network_text(
        tmp_path, "a.csv", "ms,A end,B end,spare\n1,x,y,7\n", ends=["A end", "B end"], delay="spare"
    )
    assert (named.nodes, named.delay.tolist()) == (("x", "y"), [7, 7])


@pytest.mark.parametrize("name", SAMPLES)
def test_every_format_loads_plain_and_gzipped(tmp_path, name):
    for network in (
        load_network_text(tmp_path, name, SAMPLES[name]),
        load_network_text(tmp_path, f"{name}.gz", gzip.compress(SAMPLES[name].encode())),
    ):
        assert network.tails.tolist() == [0, 1]
        assert network.delay == pytest.approx([2, 2])


@pytest.mark.parametrize("name", SAMPLES)
def test_truncated_file_loads_or_gives_a_one_line_error(tmp_path, name):
    text, refused = SAMPLES[name], 0
    for length in range(len(text) - 3):
        try:
            load_network_text(tmp_path, name, text[:length])
        except ValueError as error:
            assert name in str(error)
            assert "\n" not in str(error)
            refused += 1
    assert refused > 0.8 * len(text)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        (
            "a.csv",
            "source,target,delay\na,b,1\n\nb,c,fast\n",
            "a.csv: line 4: delay 'fast' is not a number",
        ),
        ("a.csv", "source,target,delay\na,b,1\nb,c\n", "line 3 has 2 cells where 3"),
        ("a.csv", "source,target,delay\na,b,-1\n", "line 2: delay '-1' is negative"),
        ("a.csv", "source,target,delay\na,,1\n", "line 2: target is empty"),
        ("a.tsv", "source\ttarget\tdelay\na\tb\t1,234\n", "line 2: delay '1,234' is ambiguous"),
        ("a.csv", "here,there,delay\na,b,1\nb,c,2\n", "--ends"),
        ("a.csv", "source,target\nZ\xfcrich,b\n".encode("latin-1"), "line 2 is not UTF-8"),
        ("a.gr", "p sp 1000000000 1\na 1 2 3\n", "past the limit"),
        ("a.gr", "p sp 2 1\na 1 3 3\n", "line 2: there is no node 3"),
        (
            "a.graphml",
            '<!DOCTYPE x [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]><graphml>&b;</graphml>',
            "entities",
        ),
        ("a.json", "[1, 2]", "list of objects under 'nodes'"),
        ("a.gml", "source,target\na,b\n", "GML is damaged"),
        ("a.csv.gz", "plain", "Not a gzipped file"),
    ],
)
def test_invalid_file_error_names_the_cause(tmp_path, name, text, message):
    start_time = time.perf_counter()
    with pytest.raises(ValueError, match=message):
        load_network_text(tmp_path, name, text)
    assert time.perf_counter() - start_time < 10


def test_repeated_names_parallel_links_and_missing_positions_load(tmp_path):
    nodes = [
        (0, "Paris", "Longitude 2 Latitude 48"),
        (1, "Paris", "Longitude 2 Latitude 49"),
        (2, "Bézier", ""),
    ]
    text = (
        "".join(f'node [ id {i} label "{name}" {index} ]\n' for i, name, index in nodes)
        + "node [ id 3 ]\n"
    )
    text += "".join(f"edge [ source {u} target {v} ]\n" for u, v in [(0, 1), (0, 1), (1, 2)])
    network = load_network_text(tmp_path, "zoo.gml", f"graph [\n{text}]")
    assert network.nodes == ("Paris#0", "Paris#1", "Bézier", "3")
    assert network.delay == pytest.approx([111.195 * 0.005] * 6, rel=1e-4)
    assert any("estimated on 1 of 3 links" in note for note in network.notes)
    with pytest.raises(ValueError, match="choose from Paris#0, Paris#1"):
        network.node_index("Paris")
    with pytest.raises(ValueError, match="unknown edge attribute 'rtt'"):
        graphs.load(tmp_path / "zoo.gml", delay="rtt")


def test_osmnx_edges_get_travel_times_in_seconds(tmp_path):
    graph = nx.MultiDiGraph(crs="epsg:4326")
    graph.add_nodes_from([(11, {"x": "2.1", "y": "48.1"}), (12, {"x": "2.2", "y": "48.1"})])
    graph.add_edge(11, 12, osmid="[1, 2]", length="100.0", maxspeed="['30', '42']", lanes="3.0")
    graph.add_edge(11, 12, osmid="3", length="1609.344", maxspeed="60 mph")
    nx.write_graphml(graph, tmp_path / "town.graphml")
    network = graphs.load(tmp_path / "town.graphml")
    assert (network.delay_unit, network.delay.tolist()) == ("s", pytest.approx([10, 60]))
    assert network.node_data["lon"].tolist() == [2.1, 2.2]


@pytest.mark.parametrize("extension", ["graphml", "json", "csv", "csv.gz"])
def test_save_and_load_round_trip_preserves_the_network(tmp_path, extension):
    graph = nx.MultiDiGraph()
    graph.add_node("alone", role="007")
    graph.add_edge("=1+1", (1, 2), key="x", delay=0.1 + 0.2, note=' a,"b" ')
    graph.add_edge("=1+1", (1, 2), key=5, delay=0.0)
    graph.add_edge(7, "#</b>\u00e9", delay=1e-9, capacity=3.0)
    edge_case_network = graphs.Network.from_networkx(graph)
    mixed = graphs.load("grid:2x2").add_link(0, 3, {"delay": 1.0}, two_way=False)
    zoned = mixed.replace(endpoint_only=np.array([True, False, False, True]))
    for network in (
        edge_case_network,
        zoned,
        graphs.load("sndlib/geant"),
        graphs.Network.from_edges([1, 2], [2, 3]),
    ):
        graphs.save(network, tmp_path / f"saved.{extension}")
        assert graphs.load(tmp_path / f"saved.{extension}") == network


def test_saved_files_are_readable_by_networkx_and_csv(tmp_path):
    network = graphs.Network.from_edges(["=1+1", "b"], ["b", "c"], delay=[1, 2], directed=False)
    for extension in ("graphml", "json", "csv"):
        graphs.save(network, tmp_path / f"saved.{extension}")
    assert nx.read_graphml(tmp_path / "saved.graphml")["b"]["c"]["delay"] == 2
    assert (
        nx.node_link_graph(
            json.loads((tmp_path / "saved.json").read_text()), edges="edges"
        ).number_of_edges()
        == 2
    )
    assert [
        row["source"] for row in csv.DictReader((tmp_path / "saved.csv").read_text().splitlines())
    ] == ["'=1+1", "b"]


@pytest.mark.parametrize("cls", policy_classes())
def test_no_policy_passes_through_a_zone(tmp_path, cls):
    rows = "".join(
        f"{u} {v} 9 1 {t} ;\n"
        for u, v, t in [(1, 2, 0), (2, 3, 0), (1, 4, 5), (4, 3, 5), (4, 2, 0)]
    )
    network = load_network_text(
        tmp_path,
        "z_net.tntp",
        f"<NUMBER OF NODES> 4\n<FIRST THRU NODE> 4\n<NUMBER OF LINKS> 5\n{rows}",
    )
    result = routing.simulate(cls(network, 1, 3, seed=0), routing.adversaries.Noise(network), 20)
    assert [path.nodes for path in result.routes] == [("1", "4", "3")]


@needs_data
@pytest.mark.parametrize("extension", ["gml", "graphml"])
def test_zoo_has_its_expected_counts(extension):
    for row in csv.DictReader((DATA / "zoo/expected.csv").read_text().splitlines()):
        network = graphs.load(DATA / f"zoo/{row['network']}.{extension}")
        counts = network.n_nodes, network.n_links, (network.tails == network.heads).sum() // 2
        components = nx.number_connected_components(network.to_networkx())
        assert [*counts, components] == [
            int(row[key]) for key in ("nodes", "links", "self_loops", "components")
        ]


@needs_data
@pytest.mark.parametrize(
    ("file", "nodes", "edges", "demands"),
    [
        ("sndlib/polska.txt", 12, 36, 66),
        ("sndlib/geant.xml", 22, 72, 462),
        ("sndlib/janos-us.xml", 26, 84, 650),
        ("abilene/links.csv", 12, 30, 0),
        ("rocketfuel/rocketfuel-1221.latencies.intra", 108, 306, 0),
        ("rocketfuel/rocketfuel-1239.latencies.intra", 315, 1944, 0),
        ("tntp/SiouxFalls_net.tntp", 24, 76, 528),
        ("tntp/Anaheim_net.tntp", 416, 914, 1406),
        ("tntp/ChicagoSketch_net.tntp", 933, 2950, 0),
    ],
)
def test_public_topologies_have_the_expected_sizes(file, nodes, edges, demands):
    network = graphs.load(DATA / file)
    assert (network.n_nodes, network.n_edges) == (nodes, edges)
    assert (len(network.demands.volumes) if network.demands else 0) == demands


@needs_data
def test_anaheim_routes_avoid_zones():
    network = graphs.load(DATA / "tntp/Anaheim_net.tntp")
    unrestricted, shortened = network.replace(endpoint_only=None), 0
    for source, target in [(s, t) for s in range(1, 39) for t in range(1, 39) if s != t]:
        path = graphs.shortest_path(network, source, target)
        assert all(int(node) > 38 for node in path.nodes[1:-1])
        shortened += graphs.shortest_path(unrestricted, source, target).cost() < path.cost() - 1e-9
    assert shortened == 901


@pytest.mark.parametrize(
    "text",
    [
        "Site A,Site B,One-way delay (seconds)\na,b,1.2",
        "from_node,to_node,LatencyMs,cost\na,b,1200,3",
        "src;dst;distance_meters\na;b;240 000 000,0",
        "a b {'delay': 1200}\n",
        "Links of 2024\na,b,1200",
    ],
)
def test_alternative_headings_and_units_are_recognised(tmp_path, text):
    network = load_network_text(tmp_path, "links.txt", text)
    assert (network.nodes, network.delay.tolist()) == (("a", "b"), [1200, 1200])


def test_short_first_row_is_not_parsed_as_a_title(tmp_path):
    with pytest.raises(ValueError, match="line 1 has 2 cells where 3"):
        load_network_text(tmp_path, "links.csv", "a,b\nb,c,2\nc,d,3\n")


def test_tntp_ids_need_not_start_at_one(tmp_path):
    text = "<NUMBER OF NODES> 2\n<NUMBER OF LINKS> 1\n75674 2146237932 9 1 2 ;"
    assert load_network_text(tmp_path, "m_net.tntp", text).nodes == ("75674", "2146237932")


def test_yed_labels_become_node_names(tmp_path):
    gml = 'graph [ node [ id 0 label "New\n\nYork" ] node [ id 1 label "b" ]\n'
    gml += "edge [ source 0 target 1 ] ]"
    assert load_network_text(tmp_path, "y.gml", gml).nodes[0].split() == ["New", "York"]
    shape = "<ShapeNode><NodeLabel>Oslo</NodeLabel></ShapeNode>"
    node = f'<node id="n0"><data key="d">{shape}</data></node>'
    graphml = (
        f'<graphml><graph>{node}<node id="n1"/><edge source="n0" target="n1"/></graph></graphml>'
    )
    assert load_network_text(tmp_path, "y.graphml", graphml).nodes == ("Oslo", "n1")


def test_single_matrix_is_not_read_as_an_edge_list(tmp_path):
    np.savetxt(tmp_path / "round_1", 1 - np.eye(5), delimiter="\t")
    with pytest.raises(ValueError, match="round_1: line 1 starts a square matrix"):
        graphs.load(tmp_path / "round_1")


def test_names_that_differ_only_in_case_are_reported(tmp_path):
    (tmp_path / "links.csv").write_text("source,target\nParis,Lyon\nLYON,Nice\n")
    network = graphs.load(tmp_path / "links.csv")
    assert network.n_nodes == 4
    assert any("apart: Lyon, LYON" in note for note in network.notes)


def test_sndlib_reader_handles_directions_routing_units_and_bare_nodes(tmp_path):
    text = (
        "NODES (\n a\n b ( )\n c ( 1, 2 )\n)\nDEMANDS (\n D ( a b ) 4 2.5 UNLIMITED\n)\nLINKS (\n"
    )
    links = [f" L ( {ends} ) 0 0 0 0 ( )\n" for ends in ("a b", "b a", "b c")]
    directed = load_network_text(tmp_path, "n.txt", text + "".join(links[:2]) + ")")
    assert (directed.n_edges, directed.directed, directed.demands.volumes[0]) == (2, True, 10)
    assert load_network_text(tmp_path, "n.txt", text + "".join(links) + ")").n_edges == 6


def test_tntp_reader_handles_headings_units_gaps_and_companion_files(tmp_path):
    (tmp_path / "t_nodes.geojson").write_text("{}")
    text = "<NUMBER OF NODES> 3\n<NUMBER OF LINKS> 3\n"
    text += "~\tTail\tHead\tFree Flow Time (h)\tLength\tCapacity (veh/h)\t;\n"
    text += "\t1\t2\t2\t5\t9\t;\n\t2\t3\tinf\t5\t9\t;\n\t3\t1\t\t5\t8\t;\n"
    network = load_network_text(tmp_path, "t_net.tntp", text)
    assert (network.delay.tolist(), network.delay_unit) == ([2, 2], "h")
    assert network.edge_data["capacity"].tolist() == [9, 8]
    assert (
        load_network_text(tmp_path, "a_net.tntp", SAMPLES["a_net.tntp"]).delay_unit == "time units"
    )


def test_repetita_reader_converts_delays_to_ms_and_loads_adjacent_demands(tmp_path):
    (tmp_path / "a.0000.demands").write_text("DEMANDS 1\nlabel src dest bw\nd 1 0 50\n")
    text = SAMPLES["a.graph"].replace("2000", "20")
    assert load_network_text(tmp_path, "a.graph", text).delay[0] == 0.02
    network = load_network_text(tmp_path, "a.graph", text.replace("\ne", "\nLink_"))
    assert (network.delay[0], network.demands.volumes[0]) == (20, 0.05)


def test_d3_reader_resolves_links_by_name_and_parses_attribute_units(tmp_path):
    link = {"source": "a", "target": {"index": 1, "id": "b"}, "delay": "500us", "bw": "1Gbps"}
    document = {"nodes": [{"name": "a"}, {"name": "b"}], "links": [link]}
    network = load_network_text(tmp_path, "d3.json", json.dumps(document))
    assert (network.nodes, network.delay[0]) == (("a", "b"), 0.5)
    assert network.edge_data["capacity"][0] == 1000
