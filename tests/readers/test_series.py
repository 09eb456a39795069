"""Rows of demands and of traces are never merged or dropped silently."""

import datetime
import json

import numpy as np
import openpyxl
import pandas as pd
import pytest

import graphs
import routing
from tests.readers.helpers import CASES, map_demands, map_series, run_json, run_static

INF = np.inf
LINK = graphs.Network.from_edges("a", "b", directed=False, capacity_mbps=1000)


def test_array_without_names_matches_nodes_by_name():
    row, _ = run_static("positions.csv")
    assert row["peak_utilisation"] == 0.5


def test_array_for_named_nodes_is_a_question(tmp_path):
    np.save(tmp_path / "week.npy", [[[0, 100], [0, 0]]])
    with pytest.raises(ValueError, match="give --demands-nodes positions"):
        run_static("dst.csv", "--demands", tmp_path / "week.npy")
    options = ["--demands", tmp_path / "week.npy", "--demands-nodes", "positions"]
    assert run_static("dst.csv", *options)[1] == {"a-b": 100}


def test_square_through_pandas_has_the_files_demands():
    network = graphs.Network.from_edges([0, 1], [1, 2])
    demands = graphs.load_demands(pd.read_csv(CASES / "square-demands.csv"), network)
    expected = {"0-2": 5, "1-2": 7, "1-0": 6, "2-0": 8, "0-1": 4, "2-1": 9}
    assert map_demands(demands, network) == expected


def test_capital_b_is_bytes():
    row, _ = run_static("bytes.csv")
    assert row["peak_utilisation"] == pytest.approx(0.8)


def test_repeated_hour_is_separate_rounds_once_the_zone_is_known():
    with pytest.raises(ValueError, match=r"pass twice through 2024-10-27 02:00.*--timezone"):
        run_static("dst.csv")
    row, _ = run_static("dst.csv", "--timezone", "Europe/Berlin")
    demands = graphs.load_demands(CASES / "dst-demands.csv", LINK, timezone="Europe/Berlin")
    assert row["peak_utilisation"] == pytest.approx(0.6)
    assert (np.diff(demands.times) == np.timedelta64(30, "m")).all()


@pytest.mark.parametrize("step", [1, -1])
def test_repeated_hour_of_unsynchronised_probes(step):
    utc_times = pd.date_range("2024-11-03 04:01", periods=40, freq="7min", tz="UTC")
    local_times = utc_times.tz_convert("America/New_York").tz_localize(None)
    frame = pd.DataFrame({"time": local_times, "src": "a", "dst": "b", "rtt": np.arange(1, 41)})
    with pytest.raises(ValueError, match="--timezone"):
        graphs.load_trace(frame[::step], interval="7min")
    trace = graphs.load_trace(frame[::step], timezone="America/New_York")
    assert map_series(trace)["a-b"] == list(range(1, 41))


def test_recommended_option_reaches_the_demands():
    demands = ["--demands", CASES / "odpairs.csv"]
    with pytest.raises(ValueError, match="name them with --demands-ends"):
        run_static("status.csv", *demands)
    with pytest.raises(ValueError, match="write --demands-ends"):
        run_static("status.csv", *demands, "--ends", "O,D")
    _, loads = run_static("status.csv", *demands, "--demands-ends", "O,D")
    assert loads == {"ams-fra": 250, "fra-mil": 250}


def test_each_file_has_its_own_sheet(tmp_path):
    file = tmp_path / "wan.xlsx"
    with pd.ExcelWriter(file) as workbook:
        for name, column in (("Links", "capacity_mbps"), ("Matrix", "mbps"), ("Probes", "rtt")):
            frame = pd.DataFrame({"source": ["a"], "target": ["b"], column: 10})
            frame = frame.assign(round=1) if name == "Probes" else frame
            frame.to_excel(workbook, sheet_name=name, index=False)
    options = ["--sheet", "Links", "--demands-sheet", "Matrix", "--losses-sheet", "Probes"]
    facts = run_json("info", file, "--demands", file, "--losses", file, *options)
    assert facts["demands"] == 1
    assert facts["trace"]["rounds"] == 1


def test_column_option_goes_to_the_file_that_has_the_column(write_file):
    demands = write_file("src,dst,class,mbps\nams,mil,gold,100\nams,mil,bulk,200")
    options = ["--demands", demands, "--ignore", "status", "--where", "class=gold"]
    assert run_static("status.csv", *options)[1] == {"ams-mil": 100}
    with pytest.raises(ValueError, match="unknown column 'owner'"):
        run_static("status.csv", *options, "--ignore", "owner")


def test_scenario_aims_options_at_its_demands(write_file):
    text = f"""pairs = "demands"
        demands = '{CASES / "odpairs.csv"}'
        network = {{ file = '{CASES / "status.csv"}', demands_ends = ["O", "D"] }}"""
    experiment = routing.load_scenario(write_file(text, "what-if.toml"))
    assert experiment.build_adversary().demands.volumes.tolist() == [250]


def test_error_about_pairs_offers_demands():
    with pytest.raises(ValueError, match='"all", "demands" or a list'):
        routing.load_scenario(CASES / "pairs.toml")


def test_sndlib_matrix_as_demands():
    row, _ = run_static("dst.csv", "--demands", CASES / "sndlib-matrix.xml")
    assert row["peak_utilisation"] == pytest.approx(0.35)


def test_directory_of_sndlib_matrices(write_file):
    template = (CASES / "sndlib-matrix.xml").read_text()
    second = template.replace("0000</time>", "0005</time>").replace(
        ">a</source><target>b<", ">b</source><target>a<"
    )
    write_file(second, "week/matrix-20250101-0005.xml")
    directory = write_file(template, "week/matrix-20250101-0000.xml").parent
    demands = graphs.load_demands(directory, LINK)
    assert map_demands(demands, LINK) == {"a-b": [350, 0], "b-a": [0, 350]}
    assert demands.dates[1] == np.datetime64("2025-01-01T00:05")


def test_sndlib_native_matrix(write_file):
    text = (
        "?SNDlib native format\nMETA (\n time = 20040301-0000\n unit = GBITPERSEC\n)\n"
        "NODES (\n a\n b\n)\nLINKS (\n)\nDEMANDS (\n a_b ( a b ) 1 0.5 UNLIMITED\n)\n"
    )
    assert map_demands(graphs.load_demands(write_file(text), LINK), LINK) == {"a-b": 500}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("src,dst,mbps,enabled\na,b,1,yes\nb,a,2,no", {"a-b": 1}),
        ("src,dst,mbps,reverse_mbps\na,b,1,2", {"a-b": 1, "b-a": 2}),
        ("src,dst,mbps,bidirectional\na,b,1,true", {"a-b": 1, "b-a": 1}),
        ("src,dst,rate,rate_unit\na,b,1,Gbps\nb,a,1,MB/s", {"a-b": 1000, "b-a": 8}),
        ("src,dst,mbps,bidirectional\na,b,1,yes\nb,a,1,yes", {"a-b": 1, "b-a": 1}),
        ("date,hour,src,dst,mbps\n2024-01-01,0,a,b,5\n2024-01-01,1,a,b,7", {"a-b": [5, 7]}),
        ("flow_id,src,dst,mbps\n7,a,b,1\n8,A,b,2", {"a-b": 3}),
        ("time,flow,src,dst,mbps\n1,x,a,b,1\n1,y,a,b,2\n2,x,a,b,4", {"a-b": [3, 4]}),
        ("time,a->b (Gbps),b->a (Gbps)\n1,1,2\n2,3,4", {"a-b": [1e3, 3e3], "b-a": [2e3, 4e3]}),
    ],
)
def test_columns_of_demands_are_applied(write_file, text, expected):
    assert map_demands(graphs.load_demands(write_file(text), LINK), LINK) == expected


@pytest.mark.parametrize(
    ("text", "message", "options", "expected"),
    [
        (
            "src,dst,class,mbps\na,b,gold,1\na,b,total,3",
            "--where class=",
            {"where": "class=total"},
            3,
        ),
        ("src,dst,class,mbps\na,b,gold,1\na,b,bulk,2", "--ignore class", {"ignore": "class"}, 3),
        ("src,dst,year,mbps\na,b,2024,1\na,b,2025,2", "in year", {"where": {"year": 2025}}, 2),
        ("time,src,dst,mbps\n1,a,b,1\n1,a,b,3", "--repeats sum", {"repeats": "sum"}, 4),
        ("id,time,src,dst,mbps\n1,1,a,b,1\n2,1,a,b,3", "--repeats mean", {"repeats": "mean"}, 2),
        ("src,dst,Traffic (GB)\na,b,1", "--units value=", {"units": "value=GB/s"}, 8000),
        ("Matrix in Gbit/s\n,a,b\na,0,2\nb,0,0", "--units value=", {"units": "value=Gbit/s"}, 2000),
    ],
)
def test_questions_about_demands_and_their_answers(write_file, text, message, options, expected):
    file = write_file(text)
    with pytest.raises(ValueError, match=message):
        graphs.load_demands(file, LINK)
    assert map_demands(graphs.load_demands(file, LINK, **options), LINK) == {"a-b": expected}


def test_several_fields_in_one_table_are_a_question():
    with pytest.raises(ValueError, match="--where _field=VALUE"):
        graphs.load_trace(CASES / "influx.csv", interval="1min")
    where = "_field=average_response_ms"
    trace = graphs.load_trace(CASES / "influx.csv", interval="1min", where=where)
    assert map_series(trace)["oslo-riga"] == [20, 22]
    assert trace.unit == "ms"


def test_phases_are_a_question():
    with pytest.raises(ValueError, match="--where phase=VALUE"):
        graphs.load_trace(CASES / "prom-phases.json", interval="1min")
    trace = graphs.load_trace(CASES / "prom-phases.json", interval="1min", where="phase=rtt")
    assert map_series(trace)["a-c"] == [0.03] * 5


def test_prometheus_counter_is_refused():
    with pytest.raises(ValueError, match="ping_rtt_seconds_sum is a counter"):
        graphs.load_trace(CASES / "prom-sum.json")


def test_truncated_prometheus_answer_is_refused():
    with pytest.raises(ValueError, match="results truncated due to limit"):
        graphs.load_trace(CASES / "prom-warnings.json")
    assert len(graphs.load_trace(CASES / "prom-warnings.json", ignore="warnings").values) == 5


def test_prometheus_error_is_passed_on(write_file):
    answer = {"status": "error", "errorType": "timeout", "error": "query timed out"}
    with pytest.raises(ValueError, match="query timed out"):
        graphs.load_trace(write_file(json.dumps(answer), "answer.json"))


def test_failed_probe_is_a_timeout():
    assert map_series(graphs.load_trace(CASES / "success.csv"))["a-b"] == [30, INF, INF]


@pytest.mark.parametrize(
    ("heading", "good", "bad"),
    [
        ("status", "OK", "Timeout"),
        ("result_code", "0", "2"),
        ("error", "", "no reply"),
        ("timeout", "false", "true"),
    ],
)
def test_other_flags_of_failed_probes(write_file, heading, good, bad):
    file = write_file(f"round,src,dst,rtt,{heading}\n1,a,b,5,{good}\n2,a,b,0,{bad}")
    assert map_series(graphs.load_trace(file))["a-b"] == [5, INF]


def test_measurements_beside_the_latency_do_not_stop_averaging(write_file):
    rows = ["0,a,b,4,1,56,x1", "0,a,b,6,2,57,x2", "60,a,b,8,1,56,x3"]
    file = write_file("\n".join(["time,src,dst,rtt,icmp_seq,ttl,id", *rows]))
    assert map_series(graphs.load_trace(file, interval="1min"))["a-b"] == [5, 8]


@pytest.mark.parametrize("heading", ["isp", "dscp", "circuit_id"])
def test_staggered_series_of_one_link_are_a_question(write_file, heading):
    values = ["46", "0"] if heading == "dscp" else ["x", "y"]
    rows = [f"{30 * step},a,b,{step + 1},{values[step % 2]}" for step in range(4)]
    file = write_file("\n".join([f"time,src,dst,rtt,{heading}", *rows]))
    with pytest.raises(ValueError, match=f"--key {heading}"):
        graphs.load_trace(file, interval="1min")
    assert graphs.load_trace(file, interval="1min", key=heading).network.n_links == 2
    assert map_series(graphs.load_trace(file, interval="1min", ignore=heading))["a-b"] == [1.5, 3.5]


def test_reverse_delay_is_the_opposite_edge(write_file):
    file = write_file("round,src,dst,forward_delay_us,reverse_delay_us\n1,a,b,5,7")
    assert map_series(graphs.load_trace(file)) == {"a-b": [5], "b-a": [7]}


def test_seconds_in_a_workbook_are_numbers():
    assert graphs.load_trace(CASES / "seconds.xlsx").times.tolist() == [36000, 36300, 36600]


@pytest.mark.parametrize("time", [datetime.datetime(2025, 2, 3, 9), 44229.375])
def test_workbook_with_the_1904_epoch(tmp_path, time):
    workbook = openpyxl.Workbook()
    workbook.epoch = openpyxl.utils.datetime.CALENDAR_MAC_1904
    workbook.active.append(["time", "a->b", "b->c"])
    workbook.active.append([time, 1, 2])
    workbook.save(tmp_path / "book.xlsx")
    assert graphs.load_trace(tmp_path / "book.xlsx").dates[0] == np.datetime64("2025-02-03T09")


@pytest.mark.parametrize(
    ("heading", "cells"),
    [
        ("sent,failed", "10,1"),
        ("attempts,success", "10,9"),
        ("success_rate", "0.9"),
        ("loss,pings", "2,20"),
    ],
)
def test_counts_of_failed_probes_are_packet_loss(write_file, heading, cells):
    trace = graphs.load_trace(write_file(f"round,src,dst,rtt,{heading}\n1,a,b,6,{cells}"))
    assert trace.values[0, 0] == 6
    assert trace.lost[0, 0] == pytest.approx(0.1)


def test_timestamp_outranks_a_sequence_number(write_file):
    rows = [
        f"2024-01-01 00:0{minute},a,b,{seq},{minute + seq}" for minute in (0, 5) for seq in (1, 3)
    ]
    trace = graphs.load_trace(
        write_file("\n".join(["time,src,dst,seq,rtt", *rows])), repeats="mean"
    )
    assert map_series(trace)["a-b"] == [2, 7]


def test_error_names_the_file_when_both_have_the_column(write_file):
    demands = write_file("src,dst,status,mbps\nams,mil,confirmed,100\nams,mil,forecast,200")
    with pytest.raises(ValueError, match="--demands-ignore status"):
        run_static("status.csv", "--demands", demands)
    _, loads = run_static("status.csv", "--demands", demands, "--demands-ignore", "status")
    assert loads == {"ams-fra": 300, "fra-mil": 300}
