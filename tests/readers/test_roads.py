"""Road networks in GMNS, TNTP and plain tables."""

import numpy as np
import pytest

import graphs
import routing
from tests.readers.helpers import CASES, map_demands, map_edges, run_static

GMNS_HEADER = "from_node_id,to_node_id,length,free_speed,lanes,capacity"


def test_bpr_columns_give_the_travel_time():
    row, _ = run_static("vdf/link.csv")
    assert row["mean_latency"] == pytest.approx(300 * (1 + 0.15 * 1.2**4))
    assert row["dropped"] == 0


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        (f"{GMNS_HEADER}\n1,2,1,60,1,1000", 60 * (1 + 0.15 * 16)),
        (f"{GMNS_HEADER},VDF_fftt1,VDF_cap1,VDF_beta1\n1,2,1,60,3,9,2,500,1", 120 * (1 + 0.15 * 4)),
        ("from,to,km,speed_kph,capacity\n1,2,1,60,1000", 60 * (1 + 0.15 * 16)),
        ("from,to,free_flow_time,capacity,alpha,beta\n1,2,10,1000,0.5,2", 10 * (1 + 0.5 * 4)),
        ("from,to,travel_time_s,lanes,capacity_per_lane\n1,2,10,2,1000", 10 * 1.15),
    ],
)
def test_overloaded_road_follows_its_curve_and_drops_nothing(write_file, text, seconds):
    demands = write_file("from,to,trips\n1,2,2000", "trips.csv")
    row, _ = run_static(write_file(text), "--demands", demands)
    assert row["mean_latency"] == pytest.approx(seconds)
    assert row["dropped"] == 0


def test_streets_with_invented_capacities_drop_nothing():
    network = graphs.load(CASES / "roads.csv")
    run = routing.simulate_load(network, "static", rounds=2, load=3)
    assert run.utilisation.max() == pytest.approx(3)
    assert run.dropped.max() == 0


def test_zone_ids_are_mapped_to_their_nodes():
    _, loads = run_static("zones/link.csv")
    assert loads == {"1-2": 100, "2-3": 100, "3-4": 100}


@pytest.mark.parametrize(
    ("node_type", "expected"), [("", {"1-3": 50, "2-3": 50}), ("centroid", {"2-3": 100})]
)
def test_zone_of_several_nodes(write_file, node_type, expected):
    write_file(f"node_id,zone_id,node_type\n1,7,\n2,7,{node_type}\n3,1,", "node.csv")
    network = graphs.load(write_file(f"{GMNS_HEADER}\n1,2,1,60,1,9\n2,3,1,60,1,9", "link.csv"))
    demands = graphs.load_demands(write_file("o_zone_id,d_zone_id,volume\n7,1,100"), network)
    assert map_demands(demands, network) == expected
    with pytest.raises(ValueError, match="unknown zone '3'"):
        graphs.load_demands(write_file("o_zone_id,d_zone_id,volume\n7,3,100"), network)


def test_lengths_with_two_plausible_units_are_a_question():
    with pytest.raises(ValueError, match="--units length=km"):
        graphs.load(CASES / "longroads.csv")
    assert graphs.load(CASES / "longroads.csv", units="length=km").delay.tolist() == [720, 1080]


def test_lengths_that_are_absurd_in_the_declared_unit_are_a_question(write_file):
    write_file("long_length,speed\nmile,mph", "config.csv")
    file = write_file(f"{GMNS_HEADER}\n1,2,660,25,2,500", "link.csv")
    with pytest.raises(ValueError, match="660 mi is implausible"):
        graphs.load(file)
    assert graphs.load(file, units="length=ft").delay[0] == pytest.approx(18)


def test_toll_factor_diverts_traffic():
    _, loads = run_static("toll_net.tntp")
    assert loads == {"1-3": 500, "3-2": 500}


def test_tntp_generalised_cost_and_capacity_per_lane(write_file):
    text = (
        "<NUMBER OF NODES> 2\n<NUMBER OF LINKS> 1\n<TOLL FACTOR> 0.02\n<DISTANCE FACTOR> 0.5\n"
        "~\tTail\tHead\tCapacity (veh/h/lane)\tLength\tfftt\tB\tPower\tToll\tLanes\n"
        "1 2 500 4 10 0.15 4 50 2 ;"
    )
    write_file("Origin 1\n2 : 2000;", "town_trips.tntp")
    row, _ = run_static(write_file(text, "town_net.tntp"))
    assert row["mean_latency"] == pytest.approx(10 * (1 + 0.15 * 2**4) + 0.02 * 50 + 0.5 * 4)


def test_path_for_walking_carries_no_vehicle():
    assert list(map_edges(graphs.load(CASES / "gmns-bike/link.csv"))) == ["1-2", "2-3"]


def test_use_groups_are_resolved_and_unknown_uses_asked_about(write_file):
    rows = "1,2,1,60,1,9,general\n2,3,1,60,1,9,active"
    file = write_file(f"{GMNS_HEADER},allowed_uses\n{rows}", "link.csv")
    with pytest.raises(ValueError, match="'general' may or may not include cars"):
        graphs.load(file)
    write_file('use_group,uses\ngeneral,"sov, active"\nactive,"walk, bike"', "use_group.csv")
    assert list(map_edges(graphs.load(file))) == ["1-2"]


def test_cost_of_a_road_is_not_its_metric():
    network = graphs.load(CASES / "gmns-cost/link.csv")
    assert routing.Static(network, "1", "3").choose().nodes == ("1", "2", "3")


def test_units_in_cells_combine_with_the_configuration():
    network = graphs.load(CASES / "gmns-units/link.csv")
    assert network.delay[0] == pytest.approx(60)
    assert network.edge_data["capacity"][0] == 5400


def test_copy_through_networkx_is_not_converted_again():
    network = graphs.load(CASES / "gmns-units/link.csv")
    copy = graphs.Network.from_networkx(network.to_networkx())
    assert np.array_equal(copy.edge_data["capacity"], network.edge_data["capacity"])
    assert np.array_equal(copy.delay, network.delay)
    assert copy.delay_unit == "s"
