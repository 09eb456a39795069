"""One pair's policy under traffic: its own demand loads the route that it takes."""

import numpy as np
import pytest
from pytest import approx

import routing
from routing.adversaries import Traffic
from tests.routing.load import reference
from tests.routing.load.reference import case, random_network


def make_steady_traffic(network, **options):
    return Traffic(network, swing=0, spread=0, queue=1, buffer=1e5, **options)


def simulate_detour(share):
    network = case("detour")
    metric = np.ones(network.n_edges)
    metric[network.edge_index(("A", "B"))] = 9
    policy = routing.Static(network, "A", "B", metric=metric)
    return routing.simulate(policy, make_steady_traffic(network, share=share), 5, timeout=1000)


def test_zero_share_adds_no_load_to_the_route():
    result = simulate_detour(0)
    assert result.mean_loss == approx(12 + 0.1 / 0.9)
    assert result.dropped == 0


def test_share_of_the_demand_loads_the_route():
    assert simulate_detour(0.05).mean_loss == approx(12 + 0.55 / 0.45 + 0.45 / 0.55)


def test_drops_are_reported_separately_from_latency():
    result, through = simulate_detour(1), 9000 / 9100
    first = 1e5 - 9.1 / 8.1  # a full buffer, less the mean space in it
    second = through / (1 - through)  # the first link has dropped the rest
    assert result.dropped == approx(1 - 1000 / 9100)
    assert result.mean_loss == approx(12 + first + second)
    assert result.mean_cost == approx(result.mean_loss + 1000 * result.dropped)


def test_tracker_gains_nothing_by_overloading_the_detour():
    network = case("detour")
    static, tracker = (
        routing.simulate(
            cls(network, "A", "B"), Traffic(network, swing=0, queue=1.5, buffer=500), 300
        )
        for cls in (routing.Static, routing.Tracker)
    )
    assert tracker.dropped > 0 == static.dropped
    assert tracker.mean_cost > static.mean_cost


@pytest.mark.parametrize("seed", [1, 5, 7, 11])
def test_pair_loss_includes_background_and_pair_traffic(seed):
    network = random_network(seed, volume=2)
    origins, destinations, volumes = network.demands
    demand_index = np.flatnonzero(reference.reachable(network))[seed]
    others = [path for path in reference.ecmp_paths(network) if path[0] != demand_index]
    background = reference.loads_of(others, volumes, np.ones(network.n_edges))
    latency = reference.packet_latency(network, background + volumes[demand_index], 1, 1e5)
    policy = routing.FTPL(
        network, int(origins[demand_index]), int(destinations[demand_index]), seed=seed
    )
    result = routing.simulate(policy, make_steady_traffic(network), 20)
    assert result.loss == approx([latency[list(result.path(t).edges)].sum() for t in range(20)])
