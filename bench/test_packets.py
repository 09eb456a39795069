"""The packet engine beside ns.py, on one core. Our times include the set-up, and ns.py's do not."""

from functools import cache

import numpy as np
import pytest

import graphs
from bench.ns_py import NsPyNetwork
from routing import simulate_load

PACKET_SIZES = [576, 1500]
OUR_HOPS = 60_000_000
RIVAL_HOPS = 400_000
CASES = {
    "`sndlib/abilene`, 30 edges": ("sndlib/abilene", 1),
    "`sndlib/geant`, 72 edges": ("sndlib/geant", 1),
    "`gabriel/100/0`, 372 edges": ("gabriel/100/0", 1),
    "`sndlib/geant` with no propagation delay": ("sndlib/geant", 0),
}


@cache
def build_network(case):
    """Links of 100 Mbit/s at the median, so that ns.py can reach a steady state."""
    name, delay_factor = CASES[case]
    network = graphs.load(name)
    run = simulate_load(network, "static", 1, load=0.7)
    scale = 100 / np.median(run.capacity)
    edge_data = {
        "delay": network.delay * delay_factor,
        "weight": network.delay + 1e-6 * np.random.default_rng(0).random(network.n_edges),
        "capacity": run.capacity * scale,
    }
    demands = run.demands.replace(volumes=run.demands.volumes * scale)
    return network.replace(edge_data=edge_data, demands=demands, metric="weight")


def simulate_packets(case, duration):
    options = {"engine": "packet", "packet_size": PACKET_SIZES, "round_duration": duration / 20}
    return simulate_load(build_network(case), "static", 20, workers=1, **options)


@cache
def get_hop_rate(case):
    return simulate_packets(case, 1000).packets.hops.sum() / 1000


@pytest.mark.parametrize("case", CASES)
def test_ns_py_time_per_hop(timed, benchmark, case):
    network = build_network(case)
    duration = RIVAL_HOPS / get_hop_rate(case)
    warm_up = 3 * network.delay.max() + 5
    hop_count, latency = timed(
        "packets",
        case,
        "ns.py",
        lambda peer: peer.run(warm_up, duration),
        setup=lambda: (NsPyNetwork(network, PACKET_SIZES),),
        repeats=2,
        rival=True,
        warm=False,
    )
    benchmark.extra_info["per"] = hop_count
    ratio = simulate_packets(case, 20 * duration).mean("latency") / latency
    benchmark.extra_info["also"] = {"our mean latency over ns.py's": f"{ratio:.3f}"}
    assert ratio == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("case", CASES)
def test_packet_engine_time_per_hop(timed, benchmark, case):
    duration = OUR_HOPS / get_hop_rate(case)
    run = timed("packets", case, '`engine="packet"`', lambda: simulate_packets(case, duration))
    benchmark.extra_info["per"] = int(run.packets.hops.sum())
