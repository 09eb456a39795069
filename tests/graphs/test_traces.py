import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import graphs
from tests.helpers import DATA, needs_data

NAN, INF = np.nan, np.inf
TIMES = pd.to_datetime(["2024-03-12 23:55", "2024-03-13 00:00", "2024-03-13 00:05"])
VALUES = np.array([[1.5, 2], [NAN, 6], [3, 4]])
NETWORK = graphs.Network.from_edges(["007", "NA"], ["NA", "é-1"], delay=[7, 8])
LINKS = [NETWORK.link(0), NETWORK.link(1)]
LONG = pd.DataFrame(
    [
        (time, *link, value)
        for time, row in zip(TIMES, VALUES, strict=True)
        for link, value in zip(LINKS, row, strict=True)
    ],
    columns=["time", "source", "target", "rtt"],
)
WIDE = pd.DataFrame(VALUES, TIMES.rename("time"), ["007->NA", "NA->é-1"])


def load_trace_text(directory, text, network=NETWORK, **options):
    (directory / "probes.csv").write_text(text, encoding="utf-8")
    return graphs.load_trace(directory / "probes.csv", network, **options)


@pytest.mark.parametrize(
    "dates",
    [
        "%Y-%m-%d %H:%M:%S",
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y/%m/%d %H:%M",
        "%d/%m/%Y %H:%M",
        "%m/%d/%y %I:%M %p",
        "%d.%m.%Y %H:%M",
        "%d %b %Y %H:%M",
        "%B %d, %Y %H:%M",
    ],
)
@pytest.mark.parametrize(
    "style", [{}, {"sep": ";", "decimal": ",", "lineterminator": "\r\n"}, {"sep": "\t"}], ids=str
)
def test_long_and_wide_table_variants_load_as_the_same_trace(tmp_path, dates, style):
    for frame in (LONG.iloc[::-1].rename(columns=str.upper), WIDE.reset_index()):
        trace = load_trace_text(
            tmp_path,
            "\ufeffProbe export\n\n" + frame.to_csv(index=False, date_format=dates, **style),
        )
        assert_array_equal(trace.values, VALUES)
        assert_array_equal(trace.times, TIMES)


def test_trace_loads_from_frames_parquet_and_alternative_headings(tmp_path):
    LONG.to_parquet(tmp_path / "long.parquet")
    WIDE.to_parquet(tmp_path / "wide.parquet")
    tupled, dashed = (
        WIDE.set_axis(pd.MultiIndex.from_tuples(LINKS), axis=1),
        WIDE.set_axis(["007-NA", "na-é-1"], axis=1),
    )
    split = LONG.assign(date=LONG.time.dt.strftime("%Y-%m-%d"), time=LONG.time.dt.strftime("%H:%M"))
    for source in (
        LONG,
        WIDE,
        tupled,
        dashed,
        split,
        tmp_path / "long.parquet",
        tmp_path / "wide.parquet",
    ):
        trace = graphs.load_trace(source, NETWORK)
        assert_array_equal(trace.values, VALUES)
        assert_array_equal(trace.times, TIMES)
    assert graphs.load(tmp_path / "long.parquet").nodes == NETWORK.nodes


def test_gaps_are_counted_and_can_be_reread():
    notes = " ".join(graphs.load_trace(LONG, NETWORK).notes)
    assert "the longest is 1 round, on 007 -> NA from round 1" in notes
    assert graphs.load_trace(LONG, NETWORK, missing="down").values[1].tolist() == [INF, 6]


def test_zero_latency_is_refused_as_ambiguous():
    zeroed = LONG.assign(rtt=LONG.rtt.replace(6, 0))
    with pytest.raises(ValueError, match=r"row 3: rtt '0.0' may be a probe that failed.*--zeros"):
        graphs.load_trace(zeroed, NETWORK)
    for meaning, value in (("cost", 0), ("unmeasured", NAN), ("down", INF)):
        assert_array_equal(graphs.load_trace(zeroed, NETWORK, zeros=meaning).values[1, 1], value)
    losses = pd.DataFrame([[0, 1]], columns=WIDE.columns)
    assert graphs.load_trace(losses, NETWORK).values.tolist() == [[0, 1]]


def test_unsynchronised_probes_are_binned():
    late = LONG.assign(time=LONG.time + pd.to_timedelta([0, 7] * 3, "s"))
    with pytest.raises(ValueError, match=r"do not line up.*--interval"):
        graphs.load_trace(late, NETWORK)
    assert_array_equal(graphs.load_trace(late, NETWORK, interval="5min").values, VALUES)
    unix = late.assign(time=late.time.astype("datetime64[s]").astype(int))
    assert_array_equal(
        graphs.load_trace(unix, NETWORK, interval="10min").values, [[1.5, 2], [3, 5]]
    )


def test_links_are_matched_by_name():
    two_way = NETWORK.two_way()
    trace = graphs.load_trace(LONG, two_way)
    assert_array_equal(trace.values, np.repeat(VALUES, 2, axis=1))
    assert "2 two-way links probed one way" in trace.notes[-1]
    larger = NETWORK.add_link(0, 2, {"delay": 9}, two_way=False)
    with pytest.raises(ValueError, match=r"never probed: 007 -> é-1.*--unprobed"):
        graphs.load_trace(LONG, larger)
    assert graphs.load_trace(LONG, larger, unprobed="drop").network.has_same_edges(NETWORK)
    assert graphs.load_trace(LONG, larger, unprobed="delay").values[:, 2].tolist() == [9, 9, 9]
    smaller = NETWORK.select_edges(np.array([1]))
    with pytest.raises(ValueError, match=r"not in network: 007 -> NA.*--extra"):
        graphs.load_trace(LONG, smaller)
    assert graphs.load_trace(LONG, smaller, extra="ignore").values.ravel().tolist() == [2, 6, 4]


def test_directory_of_matrices_is_read_in_numeric_order(tmp_path):
    for number in (10, 2, 1):
        (tmp_path / f"x_{number}").write_text(f"0\t{number}\n{number % 2}\t0\n")
    (tmp_path / "README").write_text("about")
    trace = graphs.load_trace(tmp_path)
    assert_array_equal(trace.values, [[1, 1], [2, NAN], [10, NAN]])
    assert_array_equal(graphs.load_trace(tmp_path, zeros="cost").values[:, 1], [1, 0, 0])
    (tmp_path / "x_3").write_text("0\t1\n1\tslow\n")
    with pytest.raises(ValueError, match="x_3: line 2: column 2 'slow' is not a number"):
        graphs.load_trace(tmp_path)


def test_arrays_define_their_network_and_are_never_unpickled(tmp_path):
    cube = np.arange(18.0).reshape(2, 3, 3)
    cube[:, 0, 2] = NAN
    np.save(tmp_path / "cube.npy", cube)
    trace = graphs.load_trace(tmp_path / "cube.npy")
    assert (trace.network.nodes, trace.values[0].tolist()) == (("0", "1", "2"), [1, 3, 5, 6, 7])
    np.savez(tmp_path / "pickled.npz", rtt=np.array([{}], object))
    with pytest.raises(ValueError, match="pickled Python objects"):
        graphs.load_trace(tmp_path / "pickled.npz")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("01/02/2024,007,NA,1", "line 2: time '01/02/2024' could be day-first or month-first"),
        ("2024-01-01,007,NA,1\nsoon,007,NA,1", "line 3: time 'soon' is not a date"),
        ("1,007,NA,1\n2,007,NA,slow", "line 3: rtt 'slow' is not a number"),
        ("1,007,NA,1\n1,007,NA,2", "line 2: 007 -> NA has another value at the same time"),
        ("1,007,NA,-2", "line 2: rtt '-2' is negative"),
        ("", "no rows"),
    ],
)
def test_invalid_trace_error_names_file_and_location(tmp_path, rows, message):
    with pytest.raises(ValueError, match=f"probes.csv: .*{message}"):
        load_trace_text(tmp_path, f"time,source,target,rtt\n{rows}\n")


@needs_data
def test_seattle_traces_have_the_expected_shapes_and_gaps():
    full_trace, nine_node_trace = (
        graphs.load_trace(DATA / "seattle" / name) for name in ("rtt.npz", "rtt-long.csv")
    )
    assert (full_trace.values.shape, nine_node_trace.values.shape) == ((688, 99 * 98), (688, 72))
    assert np.isnan(full_trace.values).mean() == pytest.approx(0.0057, abs=1e-4)
    assert np.isnan(nine_node_trace.values).sum() == 1062


@pytest.mark.parametrize(
    "text",
    [
        "time,src,dst,Avg RTT (ms),loss %\n1,007,NA,4,0.5\n1,NA,é-1,5,0.5",
        "seq,src,dst,time\n1,007,NA,4\n1,NA,é-1,5",
        "time,link,value\n1,007->NA,4\n1,NA->e\u0301-1,5",
        ",007->NA (ms),NA->é-1 (ms),remarks\n2024-03-01 00:00+01:00,4,5,fine",
    ],
)
def test_latency_column_is_detected(tmp_path, text):
    assert load_trace_text(tmp_path, text).values.tolist() == [[4, 5]]


def test_ambiguous_columns_are_refused(tmp_path):
    with pytest.raises(ValueError, match="name it with --value"):
        load_trace_text(tmp_path, "timestamp,src,dst,min,avg,max,loss\n1,007,NA,1,2,3,0")


@pytest.mark.parametrize(
    "time", ["2024-03-01 10:00 GMT+2", "2024-03-01T10:00+02:00", "20240301080000"]
)
def test_timestamps_are_converted_to_utc(tmp_path, time):
    trace = load_trace_text(tmp_path, f"time,007->NA,NA->é-1\n{time},1,2")
    assert trace.times[0] == np.datetime64("2024-03-01T08:00")


def test_fixed_delay_is_converted_to_the_trace_unit(tmp_path):
    trace = load_trace_text(tmp_path, "time,src,dst,rtt_s\n1,007,NA,0.004", unprobed="delay")
    assert (trace.unit, trace.values.tolist()) == ("s", [[0.004, 0.008]])


@pytest.mark.parametrize(
    ("heading", "cells", "options"),
    [
        ("loss_pct", ["25", "100", "0"], {}),
        ("Packet Loss", ["25%", "100 %", "0"], {}),
        ("loss", ["25", "100", ""], {}),
        ("loss", ["0.25", "1", "0"], {}),
        ("loss_ratio", ["0.25", "1", "0"], {}),
        ("lost", ["25", "100", "0"], {"loss": "percent"}),
        ("sent,lost", ["8,2", "8,8", "8,0"], {}),
        ("sent,rcvd", ["4,3", "4,0", "4,4"], {}),
    ],
)
def test_packet_loss_is_read_as_a_probability(tmp_path, heading, cells, options):
    rows = [f"{t},a,b,{rtt},{cell}" for t, (rtt, cell) in enumerate(zip("507", cells, strict=True))]
    trace = load_trace_text(
        tmp_path, "\n".join([f"round,src,dst,rtt,{heading}", *rows]), None, **options
    )
    assert trace.values.tolist() == [[5, 5], [INF, INF], [7, 7]]
    assert trace.lost.tolist() == [[0.25, 0.25], [1, 1], [0, 0]]


def test_ambiguous_packet_loss_is_refused(tmp_path):
    text = "round,src,dst,rtt,loss\n1,a,b,5,0.5"
    with pytest.raises(ValueError, match=r"line 2: loss '0.5' may be in percent"):
        load_trace_text(tmp_path, text, None)
    assert load_trace_text(tmp_path, text, None, loss="percent").lost[0, 0] == 0.005
    assert load_trace_text(tmp_path, text, None, loss="none").lost is None
    costs = load_trace_text(tmp_path, "round,src,dst,loss\n1,a,b,0.5", None)
    assert (costs.values[0, 0], costs.lost) == (0.5, None)


def test_timeouts_within_an_interval_become_a_loss_probability(tmp_path):
    probes = ["4", "timeout", "6", "-1", "lost", "inf", "inf", "inf", "3", "", "3", "3"]
    text = "time,a->b\n" + "".join(f"{15 * i},{probe}\n" for i, probe in enumerate(probes))
    trace = load_trace_text(tmp_path, text, None, interval="1min")
    assert (trace.values[:, 0].tolist(), trace.lost[:, 0].tolist()) == ([5, INF, 3], [0.5, 1, 0])
    assert load_trace_text(tmp_path, text, None).lost is None


@pytest.mark.parametrize(
    ("time", "zone"),
    [
        ("2024-03-01 08:00", None),
        ("2024-03-01T08:00:00Z", "UTC"),
        ("2024-03-01T13:30+0530", "+05:30"),
        ("2024-03-01 09:00:00 CET", "+01:00"),
        ("Fri Mar 1 00:00:00 PST 2024", "-08:00"),
        ("1 March 2024 3:00 AM EST", "-05:00"),
        ("2024-03-01 09:00:00 +0100 CET", "+01:00"),
        ("2024-03-01 17:00 Asia/Tokyo", "Asia/Tokyo"),
        ("2024-03-01T09:00+01:00[Europe/Paris]", "Europe/Paris"),
        *((1709280000 * 1000**power, None) for power in range(4)),
        ("1709280000.0", None),
        ("2024030108", None),
    ],
)
def test_trace_records_dates_and_time_zone(tmp_path, time, zone):
    trace = load_trace_text(tmp_path, f"time,007->NA,NA->é-1\n{time},1,2")
    assert (trace.dates[0], trace.zone) == (np.datetime64("2024-03-01T08:00"), zone)


def test_round_numbers_have_no_dates_and_named_zones_are_validated(tmp_path):
    assert load_trace_text(tmp_path, "round,007->NA,NA->é-1\n7,1,2").dates is None
    assert graphs.load_trace(WIDE.tz_localize("Europe/Oslo"), NETWORK).zone == "Europe/Oslo"
    with pytest.raises(ValueError, match="IST is unknown or ambiguous"):
        load_trace_text(tmp_path, "time,007->NA,NA->é-1\n2024-03-01 08:00 IST,1,2")
