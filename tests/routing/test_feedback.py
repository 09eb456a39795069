"""A policy is told only what it could know."""

import numpy as np
import pytest

import graphs
import routing
from routing.adversaries import Noise, Reactive
from routing.adversaries.adversary import Change
from routing.adversaries.environment import Environment
from routing.simulation import NeedsMoreFeedback
from tests.helpers import paths_of, policy_classes, random_multigraph, rough_losses, step_unwarned

TWO, GRID = graphs.load("parallel:2"), graphs.load("grid:3x3")


def last_sample():
    return routing.DiscountedLeader(TWO, 0, 1, discount=0)


@pytest.mark.filterwarnings("ignore:only the route")
@pytest.mark.parametrize("cls", policy_classes())
def test_simulate_loses_the_rounds_that_a_loop_loses(cls):
    for seed in range(3):
        network = random_multigraph(seed, dag=seed == 1)
        losses = rough_losses(seed, 80, network.n_edges)
        paths = step_unwarned(cls(network, 0, 5, seed=seed), losses)
        result = routing.simulate(cls(network, 0, 5, seed=seed), losses)
        lost = [
            bool(p and np.isinf(row[p.edges]).any()) for p, row in zip(paths, losses, strict=True)
        ]
        assert paths_of(result) == paths
        assert (result.lost, result.unreachable) == (sum(lost), paths.count(None))
        assert (np.isnan(result.loss) & (result.route_numbers >= 0)).tolist() == lost


@pytest.mark.parametrize("cls", policy_classes())
def test_gaps_flatter_no_policy(cls):
    random = np.random.default_rng(0)
    losses = random.uniform(5, 15, (3000 if cls is routing.PolytopeFTPL else 20_000, 3))
    losses[random.random(losses.shape) < 0.6] = np.nan
    options = {"solver": "highs"} if cls is routing.PolytopeFTPL else {}
    result = routing.simulate(cls(graphs.load("parallel:3"), 0, 1, seed=0, **options), losses)
    assert result.mean_loss == pytest.approx(10, rel=0.02)


def test_a_reacting_function_also_pays_the_next_sample():
    rows = [[1, 9], [np.nan, 9], [np.nan, 9], [4, 9], [np.nan, 9]]
    result = routing.simulate(routing.Static(TWO, 0, 1), lambda t, path: rows[t], 5)
    assert (result.loss.tolist(), result.best_loss) == ([1, 4, 4, 4, 4], 17)


@pytest.mark.parametrize(
    "cls", [routing.Tracker, routing.FTPL, routing.DiscountedLeader, routing.Thompson]
)
def test_an_edge_never_measured_is_taken_at_its_declared_delay(cls):
    network = graphs.Network.from_edges("ssa", "tat", delay=[300, 10, 10])
    seconds = [[np.nan, 0.01, 0.01]] * 50
    assert routing.simulate(cls(network, "s", "t", seed=0), seconds).mean_loss == pytest.approx(
        0.02
    )
    direct = routing.Static(network, "s", "t", metric="hops")
    assert routing.simulate(direct, seconds).mean_loss == pytest.approx(0.3)


@pytest.mark.parametrize("lag", [0, 1, 5])
def test_lag_delays_the_move(lag):
    losses = [[1, 2]] * 20 + [[9, 2]] * 20
    assert (routing.simulate(last_sample(), losses, lag=lag).loss == 9).sum() == lag + 1


@pytest.mark.parametrize("detect", [0, 1, 3])
def test_a_failure_loses_the_rounds_until_it_is_detected(detect):
    losses = np.tile([1.0, 2], (40, 1))
    event = Environment(
        routing.adversaries.Replay(TWO, losses.copy()), TWO, [Change(10, 20, [0], down=True)]
    )
    losses[10:20, 0] = np.inf
    found, signalled = (
        routing.simulate(last_sample(), given, detect=detect) for given in (losses, event)
    )
    assert (found.lost, signalled.lost) == (detect, detect)
    assert (found.loss[20], signalled.loss[20]) == (2 if detect else 1, 1)
    assert signalled.timeout == 10 * 50 / 40
    assert signalled.regret == pytest.approx(detect * (12.5 - 2))
    assert signalled.regret_curve[-1] == pytest.approx(signalled.regret)
    assert routing.simulate(last_sample(), event).lost == 0
    assert routing.simulate(last_sample(), event, detect=detect, timeout=7).regret == 5 * detect


class Spy:
    def __init__(self):
        self.network, self.source, self.target = GRID, 0, 8
        self.path, self.rows, self.totals = graphs.shortest_path(GRID, 0, 8), [], []

    def choose(self, down=None):
        return self.path

    def update(self, losses):
        self.rows.append(losses)

    def update_path(self, path, total):
        self.totals.append((path, total))


def test_what_is_hidden_is_withheld():
    losses, (route, probing, total) = Noise(GRID).losses(30), (Spy() for _ in range(3))
    routing.simulate(route, losses, feedback="route", lag=2)
    played = np.isin(np.arange(24), route.path.edges)
    np.testing.assert_array_equal(route.rows, np.where(played, losses, np.nan)[:28])
    routing.simulate(probing, losses, feedback="route", probes=3)
    assert (np.isfinite(probing.rows).sum(axis=1) == 4 + 3).all()
    assert (
        np.isfinite(probing.rows).any(axis=0).tolist() == graphs.Problem(GRID, 0, 8).usable.tolist()
    )
    routing.simulate(total, losses, feedback="total")
    assert total.rows == []
    assert {path for path, _ in total.totals} == {total.path}
    assert [sent for _, sent in total.totals] == pytest.approx(losses @ played)


def test_a_policy_that_needs_more_is_refused():
    class Plain(Spy):
        update_path = property()

    for policy, kind in [
        (routing.FTPL(GRID, 0, 8), "route"),
        (routing.Thompson(GRID, 0, 8), "total"),
        (Plain(), "total"),
    ]:
        with pytest.raises(NeedsMoreFeedback, match=f"is given {kind}"):
            routing.simulate(policy, Noise(GRID), 5, feedback=kind)
    with pytest.raises(NeedsMoreFeedback):
        routing.Hedge(GRID, 0, 8).update_path([0, 1, 2, 5, 8], 3.0)


@pytest.mark.parametrize(
    "cls", [routing.Thompson, routing.SemiBanditFTPL, routing.Exp3, routing.Tracker]
)
def test_a_late_reply_is_credited_to_its_request(cls):
    delays, policy = [50.0, 30, 10], cls(graphs.load("parallel:3"), 0, 1, seed=0)
    sent = [policy.choose()]
    for _ in range(1500):
        sent.append(policy.choose(down=[len(sent) % 3] if len(sent) < 30 else []))
        policy.update({int(edge): delays[edge] for edge in sent[-2].edges})
    assert np.mean([path.edges[0] == 2 for path in sent[-300:]]) > 0.9


@pytest.mark.parametrize("cls", [routing.Thompson, routing.SemiBanditFTPL, routing.Tracker])
def test_a_dead_link_is_tried_again_where_nothing_else_would_tell(cls):
    losses = np.tile([1.0, 5], (1500, 1))
    losses[200:1200, 0] = np.inf
    result = routing.simulate(cls(TWO, 0, 1, seed=0), losses, feedback="route")
    assert result.lost < 35
    assert np.mean(result.loss[1250:] == 1) > 0.9


def test_a_weight_policy_learns_from_a_total_and_may_use_negative_weights():
    class Laplace(routing.WeightPolicy):
        totals = 0.0

        def weights(self):
            return self.totals + self.random.laplace(scale=10, size=self.network.n_edges)

        def learn(self, losses):
            self.totals = self.totals + losses

    for kind in ("full", "total"):
        result = routing.simulate(Laplace(TWO, 0, 1, seed=0), [[3, 1]] * 300, feedback=kind)
        assert (result.loss[-100:] == 1).all()
    with pytest.raises(ValueError, match=r"Laplace\.weights: .*only finite weights on a DAG"):
        Laplace(GRID, 0, 8, seed=0).choose()


def test_exp3_keeps_its_bound_on_totals():
    network, rounds = graphs.load("parallel:5"), 5000
    losses = (np.random.default_rng(0).random((rounds, 5)) < [0.5, 0.5, 0.3, 0.5, 0.5]) * 1.0
    runs = [
        routing.simulate(
            routing.Exp3(network, 0, 1, horizon=rounds, seed=s), losses, feedback="total"
        )
        for s in range(10)
    ]
    assert np.mean([run.regret for run in runs]) < np.sqrt(2 * rounds * 5 * np.log(5))


def test_losses_that_react_are_no_array_and_a_function_may_take_the_seed():
    with pytest.raises(ValueError, match="depend on the paths played"):
        Reactive(TWO).losses(5)
    seeded = routing.adversaries.Custom(TWO, lambda t, seed: [t, seed])
    assert seeded.copy_with_seed(7).losses(2).tolist() == [[0, 7], [1, 7]]


def test_a_traces_chance_of_loss_loses_that_share():
    trace = graphs.Trace(TWO, np.tile([1.0, 2], (5000, 1)), lost=np.tile([0.2, 0], (5000, 1)))
    result = routing.simulate(routing.Static(TWO, 0, 1, metric=[1, 2]), trace)
    assert result.lost / (result.route_numbers == 0).sum() == pytest.approx(0.2, abs=0.02)


def test_exp3_leaves_a_path_that_loses_every_request():
    network = graphs.Network.from_edges("ssa", "tat", delay=[5, 2, 2])
    policy, lost = routing.Exp3(network, "s", "t", seed=0), 0
    for round_ in range(600):
        path = policy.choose()
        is_lost = round_ >= 200 and len(path) == 2
        policy.update_path(path, np.inf if is_lost else path.cost())
        lost += is_lost
    assert lost < 20
