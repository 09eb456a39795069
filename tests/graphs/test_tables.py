"""Tables as people publish them: each is read rightly, asked about, or refused by name."""

import datetime
import gzip
import json
import pickle
import sqlite3

import numpy as np
import pandas as pd
import pytest

import graphs


def write_table(directory, content, name="table.csv"):
    (directory / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return directory / name


def get_delays_by_link(network):
    return {network.link(edge): network.delay[edge] for edge in range(network.n_edges)}


@pytest.mark.parametrize(
    "text",
    [
        "Source,p,q,r\np,,1,9\nq,2,,3\nr,,4,",
        "To \\ From;r;Q;p\np;timeout;2000 µs;0,4ms\nq;4 ms;0;1 ms\nr;0;3 ms;9,0 ms",
        "Latency (µs)\tp\tq\tr\nr\t-1\t4000\t0\np\t0\t1000\t9000\nq\t2000\t0\t3000",
        "p q r\np NA 1 9\nq 2 NA 3\nr NA 4 NA",
        "# Latency\n\nIn ms | median.\n\n| Source | p | q | r |\n|:--|--:|--:|--:|\n"
        "| **p** |  | 1 | 9 |\n| **q** | 2 | NaN | 3 |\n| **r** | - | 4 | |\n\nMeasured in May.",
    ],
)
def test_labelled_square_matrix_loads_as_directed_edges(tmp_path, text):
    delays = get_delays_by_link(graphs.load(write_table(tmp_path, text)))
    assert delays == {("p", "q"): 1, ("p", "r"): 9, ("q", "p"): 2, ("q", "r"): 3, ("r", "q"): 4}


def test_triangular_matrix_is_two_way_and_labels_may_be_numbers(tmp_path):
    for text, options in (
        (",1,2,3\n1,,5,6\n2,,,7\n3,,,", {}),
        ("zone,1,2,3\n1,0,5,6\n2,0,0,7\n3,0,0,0", {"zeros": "unmeasured"}),
    ):
        network = graphs.load(write_table(tmp_path, text), **options)
        assert network.symmetric
        assert get_delays_by_link(network)["3", "2"] == 7


def test_directory_of_matrices_is_matched_by_node_name(tmp_path):
    write_table(tmp_path, ",p,q\np,,1\nq,2,", "2025-01.csv")
    write_table(tmp_path, ",r,q,p\nq,5,,4\np,timeout,3,\nr,,6,7", "2025-02.csv")
    trace = graphs.load_trace(tmp_path)
    column = trace.network.edge_index
    assert trace.values[:, column(("q", "p"))].tolist() == [2, 4]
    np.testing.assert_array_equal(trace.values[:, column(("p", "r"))], [np.nan, np.inf])


@pytest.mark.parametrize("extension", ["xlsx", "ods"])
def test_workbook_sheets_load_as_networks_and_traces(tmp_path, extension):
    file, start = tmp_path / f"book.{extension}", datetime.datetime(2025, 2, 3, 9)
    links = pd.DataFrame({"From": ["007", "b"], "To": ["b", 12], "Latency (ms)": [1.5, "2 ms"]})
    with pd.ExcelWriter(file) as workbook:
        pd.DataFrame({"About": ["Our links"]}).to_excel(workbook, sheet_name="Notes", index=False)
        links.to_excel(workbook, sheet_name="Links", index=False, startrow=2, startcol=1)
    assert get_delays_by_link(graphs.load(file, directed=True)) == {
        ("007", "b"): 1.5,
        ("b", "12"): 2,
    }
    with pd.ExcelWriter(file) as workbook:
        for name, times in (("dates", [start]), ("serials", [45691.375])):
            pd.DataFrame({"Time": times, "a->b": 1, "b->c": 2}).to_excel(
                workbook, sheet_name=name, index=False
            )
    for sheet in ("Dates", 2):
        assert graphs.load_trace(file, sheet=sheet).dates[0] == np.datetime64(start)
    with pytest.raises(ValueError, match="sheets dates, serials; choose one with --sheet"):
        graphs.load(file)


@pytest.mark.parametrize(
    "text",
    [
        'A End,Z End,Latency,Speed,OSPF Cost\na,b,1500 us,1Gbps,7\nb,c,"2.0 ms",400 Mbit/s,9',
        "SourceRegion,DestinationRegion,mean,bw,igp_metric,cost\na,b,1.5ms,1G,7,1\nb,c,2ms,400M,9,1",
        "id,src_ip,src_port,dst_ip,dst_port,rtt_us_avg,Capacity (MB/s),IS-IS metric\n"
        "5,a,e0,b,e1,1500,125,7\n9,b,e2,c,e0,2000,50,9",
    ],
)
def test_headings_are_matched_by_word_and_cell_units_are_parsed(tmp_path, text):
    network = graphs.load(write_table(tmp_path, text), directed=True)
    assert get_delays_by_link(network) == {("a", "b"): 1.5, ("b", "c"): 2}
    assert network.edge_data["capacity"].tolist() == [1000, 400]
    assert network.weights(network.default_metric).tolist() == [7, 9]


@pytest.mark.parametrize("extension", ["csv", "json", "graphml"])
def test_default_metric_unread_columns_and_dates_survive_saving(tmp_path, extension):
    network = graphs.load(write_table(tmp_path, "a b 1 2 3"), delay="3", metric="4")
    times = np.array(["2025-01-01", "2025-01-02"], "datetime64[ns]")
    demands = graphs.Demands([0], [1], [[1], [2]], times, zone="+01:00")
    graphs.save(network.replace(demands=demands), tmp_path / f"saved.{extension}")
    saved = graphs.load(tmp_path / f"saved.{extension}")
    assert (saved.default_metric, saved.unread) == ("column_4", ("column_5",))
    assert (saved.demands.dates == times).all()
    assert saved.demands.zone == "+01:00"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("u,v,delay,oneway\na,b,1,yes\nb,c,2,no", {"ab": 1, "bc": 2, "cb": 2}),
        ("u,v,delay,oneway\na,b,1,False\nb,a,2,False", {"ab": 1, "ba": 2}),
        ("Source,Target,Type,ms\na,b,Directed,1\nb,c,Undirected,2", {"ab": 1, "bc": 2, "cb": 2}),
        (
            "a_node,b_node,direction,delay_ab,delay_ba\na,b,-1,,1\nb,c,0,2,3",
            {"ba": 1, "bc": 2, "cb": 3},
        ),
        ("src,dst,rtt\na,b,1\nb,a,timeout\nb,c,-1", {"ab": 1}),
        ("a;b;1,5\nb;a;1\xa0200,5", {"ab": 1.5, "ba": 1200.5}),
        ("from,to,ms\n1,2.0,5\n2,1.0,6", {"12": 5, "21": 6}),
        ("2 2\na b 1\nb a 2", {"ab": 1, "ba": 2}),
        ("u,v,latency,2023,2024\na,b,1,5,6\nb,a,2,7,8", {"ab": 1, "ba": 2}),
        ("s,u,1\nu,v,2\nv,s,3\nu,s,4\nv,u,5", {"su": 1, "uv": 2, "vs": 3, "us": 4, "vu": 5}),
    ],
)
def test_link_endpoints_are_parsed_from_each_row(tmp_path, text, expected):
    assert get_delays_by_link(graphs.load(write_table(tmp_path, text))) == {
        tuple(k): v for k, v in expected.items()
    }


def test_road_tables_give_travel_times_and_capacities(tmp_path):
    gmns = "link_id,from_node_id,to_node_id,directed,dir_flag,length,free_speed,lanes,capacity\n"
    file = write_table(
        tmp_path, gmns + "1,a,b,1,-1,1000,60,2,900\n2,b,c,0,1,500,30,1,900", "link.csv"
    )
    assert get_delays_by_link(graphs.load(file)) == {("a", "b"): 60, ("b", "c"): 60, ("c", "b"): 60}
    write_table(tmp_path, "dataset_name,long_length,speed\ntown,ft,mph", "config.csv")
    network = graphs.load(file)
    assert network.delay[0] == pytest.approx(1000 / 88)
    assert network.edge_data["capacity"].tolist() == [1800, 900, 900]
    osm = "u,v,key,highway,length,maxspeed\n1,2,0,x,1609.344,\"['20 mph', '40 mph']\"\n"
    network = graphs.load(write_table(tmp_path, osm + "2,3,0,x,1609.344,50|70 mph"))
    assert (network.delay.tolist(), network.delay_unit) == (pytest.approx([120, 60]), "s")
    timed = graphs.load(write_table(tmp_path, "from,to,km,Travel time (min)\na,b,3,2"))
    assert (timed.delay[0], timed.delay_unit) == (120, "s")


def test_key_column_distinguishes_parallel_links(tmp_path):
    network = graphs.load(
        write_table(tmp_path, "src,dst,via,ms\na,b,mpls,1\na,b,inet,2", "links.csv")
    )
    file = write_table(tmp_path, "round,src,dst,via,rtt,jitter\n1,a,b,inet,5,1\n1,a,b,mpls,7,1")
    with pytest.raises(ValueError, match="--key"):
        graphs.load_trace(file, network)
    trace = graphs.load_trace(file, network, key="via")
    assert trace.values.tolist() == [[7, 7, 5, 5]]
    assert "columns not used: jitter" in trace.notes
    assert graphs.load(tmp_path / "links.csv", key="via").link(2) == ("a", "b", "inet")


def test_prometheus_metric_name_sets_the_unit(tmp_path):
    labels = {"__name__": "probe_duration_seconds", "instance": "a", "job": "x", "target": "b"}
    series = {"metric": labels, "values": [[1.7e9, "0.002"], [1.7e9 + 15, "+Inf"]]}
    answer = json.dumps({"data": {"resultType": "matrix", "result": [series]}})
    export = (
        'Time\tprobe_duration_seconds{instance="a", target="b"}\n1700000000\t0.002\n1700000015\tinf'
    )
    for text in (answer, export):
        trace = graphs.load_trace(write_table(tmp_path, text))
        assert (trace.unit, trace.values[:, 0].tolist()) == ("s", [0.002, np.inf])


def test_reverse_probe_measures_the_reverse_edge(tmp_path):
    text = "round,src,dst,direction,rtt\n1,a,b,forward,5\n1,a,b,reverse,7"
    trace = graphs.load_trace(write_table(tmp_path, text))
    assert trace.values[0, trace.network.edge_index(("b", "a"))] == 7


def test_time_column_is_detected_under_any_heading(tmp_path):
    text = "measured,from,to,ms\n2025-01-01 09:00,a,b,1\n2025-01-01 09:05,a,b,2"
    assert graphs.load(write_table(tmp_path, text)).n_links == 1


def test_very_long_header_is_parsed(tmp_path):
    hosts = [f"router-{number}.{'x' * 40}.example" for number in range(50)]
    links = [f'"{tail}->{head}"' for tail in hosts for head in hosts if tail != head]
    rows = [["time", *links], *([str(time), *["1.5"] * len(links)] for time in range(3))]
    network = graphs.load(write_table(tmp_path, "\n".join(map(",".join, rows))))
    assert sorted(network.nodes) == sorted(hosts)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("here,there\na,b\nb,c", "line 1 .* may hold headings; if so give --ends here,there"),
        ("s,1,2\n1,2,1\n2,1,3", "--ends"),
        ("Paris,2.5\nLyon,7", "list of names and numbers"),
        ("src,dst,ms\na,b,1\n#N/A,c,2", "line 3: src '#N/A' is not a name"),
        ("src,dst,ms,igp_metric\na,b,1,5\nb,c,2,", "link b -> c has no igp_metric"),
        ("from,to,distance,time\na,b,5,3", "whether the delay is under time"),
        ("src,dst,latency,loss\na,b,5,0\nb,c,0,100", "latency of 0 on b -> c"),
        ("sample,u,v,latency\n" + "7,a,b,1\n7,b,c,2\n" * 2, "4 rows join only 2 pairs"),
        ("3 2\n0 1\n1 2", "line 1 may count the nodes and links"),
        ("0,5,7\n5,0,2\n7,2,0", "starts a square matrix"),
        ("km,a,b\na,0,1\nb,1,0", "latencies, not km"),
        ("a b 100 5\nb c 10 7", "whether the delay is under column_3, column_4"),
        ("src,dst,km,avg_rtt,median_rtt\na,b,1,2,3", "under avg_rtt, median_rtt"),
        ("src,dst,weight,value\na,b,1,2", "whether the delay is under value"),
        ("src,dst,rtt\na,b,0\nb,c,3", "latency of 0 on a -> b may be a probe that failed"),
        (",a,b,c\na,0,0,1\nb,1,0,1\nc,1,1,0", "latency of 0 on a -> b"),
        (",a,b,Frankfurt\na,,1,1\nb,1,,1\nFrankfort,1,1,", "spell them alike"),
        ("src,dst,delay\na,b,8 ms\nb,c,3", "line 3: delay '3' has no unit"),
        ("src,dst,delay\na,b,8 km", "line 2: delay '8 km' is not a number"),
        ("src;dst;delay\na;b;1.200\nb;c;300", "'1.200' is ambiguous"),
        ("src,dst,ms,direction\na,b,1,1\nb,c,1,2", "line 3: direction '2' is not a direction"),
        ("time,us-east,eu-west\n1,2,3", "may name hosts rather than links"),
        ("time,a->b rtt,a->b loss\n1,2,3", "'b loss' names a measurement"),
        ("round,src,dst,mbps\n1,a,b,3", "give traffic with --demands"),
        ("id,name\na,x\nb,y\n\nsource,target,ms\n" + "a,b,1\n" * 9, "each table in a file"),
        ("source,target\na,b\nsource,target\nb,c", "line 3 starts a second table"),
        ("source,target,ms\na,b,1\n\nfrom,to,mbps\na,b,5", "line 4 starts a second table"),
        ("|u|v|\n|-|-|\n|a|b|\n\n|u|v|\n|-|-|\n|c|d|", "line 5 starts a second table"),
        ("links:\n  - source: a\n    target: b", "YAML is not read"),
        ("digraph {\n graph [rankdir=LR];\n a -> b\n}", "DOT is not read"),
        ('{"type": "FeatureCollection", "features": []}', "neither node-link JSON"),
        ('[{"from": "a", "to": "b"}]', "neither node-link JSON"),
        ('{"a": 1}\n{"a": 2}\n', "neither node-link JSON"),
        ("64 bytes from 192.0.2.1: icmp_seq=1 time=3 ms\n", "log of ping"),
        ("<graphml><graph/><graph/></graphml>", "several graphs"),
        (pickle.dumps([1]), "pickles are never loaded"),
        (gzip.compress(b"a,b", mtime=0), "gzipped"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "this is a binary file"),
        ("a,b\nb,c".encode("utf-16"), "not UTF-8"),
        ("a,b\nb,c".encode("utf-16-le"), "not UTF-8"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_ambiguous_or_invalid_table_is_refused(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        graphs.load(write_table(tmp_path, content))


def test_sqlite_file_is_refused_with_its_format_named(tmp_path):
    database = sqlite3.connect(tmp_path / "net.db")
    database.execute("create table links (source, target)")
    database.close()
    with pytest.raises(ValueError, match="SQLite is not read"):
        graphs.load(tmp_path / "net.db")


@pytest.mark.parametrize(
    ("text", "option"),
    [
        ("graph [ node [ id 0 ] edge [ source 0 target 0 ] ]", {"directed": True}),
        ("source,target\na,b", {"missing": "down"}),
        ("source,target\na,b", {"sheet": "1"}),
        ("time,a->b,b->c\n1,2,3", {"delay": "x"}),
        ("time,a->b,b->c\n1,2,3", {"value": "a->b"}),
    ],
)
def test_inapplicable_option_is_refused(tmp_path, text, option):
    for source in (write_table(tmp_path, text), "grid:2x2", "sndlib/geant"):
        with pytest.raises(ValueError, match=f"option {min(option)}|unknown edge attribute"):
            graphs.load(source, **option)
