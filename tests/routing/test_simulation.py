import itertools
from itertools import pairwise

import numpy as np
import pytest

import graphs
import routing
from routing import adversaries
from routing.registry import LOSSES, get_adversary_class
from tests.helpers import brute_force_paths, paths_of, random_multigraph, rough_losses

GEANT, ENDS = graphs.load("sndlib/geant"), ("ie1.ie", "gr1.gr")


def fill_loss_gaps(losses):
    """Gaps filled with the next sample, or else the last."""
    filled = losses.copy()
    for column in filled[::-1].T:
        upcoming = column[np.isfinite(column)][0]
        for t, loss in enumerate(column):
            upcoming = loss if np.isfinite(loss) else upcoming
            column[t] = upcoming if np.isnan(loss) else loss
    return filled


@pytest.mark.parametrize("entries", [1, 70, 10_000])
@pytest.mark.parametrize("gaps", [False, True])
def test_results_match_brute_force(gaps, entries, monkeypatch):
    monkeypatch.setattr("routing.adversaries.adversary.BLOCK_ENTRIES", entries)
    monkeypatch.setattr("routing.simulation.accumulator.BLOCK_ENTRIES", entries)
    for seed in range(10):
        network = random_multigraph(seed, edges=8)
        losses = np.random.default_rng(seed).random((60, network.n_edges))
        losses += rough_losses(seed, 60, network.n_edges, gaps=gaps)
        losses[20:23] = 1 + np.arange(network.n_edges)
        filled_losses, all_paths = fill_loss_gaps(losses), brute_force_paths(network, 0, 5)
        means = np.array([column[np.isfinite(column)].mean() for column in filled_losses.T])
        available_paths = [
            [path for path in all_paths if np.isfinite(row[path]).all()] for row in filled_losses
        ]
        best = [
            row[min(up, key=lambda p: means[p].sum())].sum() if up else np.nan
            for row, up in zip(filled_losses, available_paths, strict=True)
        ]
        policies = [
            routing.DiscountedLeader(network, 0, 5, discount=0),
            routing.Clairvoyant(network, 0, 5),
        ]
        result, oracle = routing.simulate_together(policies, losses, detect=0)
        paths = paths_of(result)
        loss = np.array(
            [
                row[path.edges].sum() if path else np.nan
                for row, path in zip(filled_losses, paths, strict=True)
            ]
        )
        chosen_paths = [path for path in paths if path]
        assert result.loss == pytest.approx(loss, nan_ok=True)
        assert result.unreachable == available_paths.count([])
        assert result.best_loss == pytest.approx(np.nansum(best))
        assert result.regret == pytest.approx(np.nansum(loss - best))
        assert result.regret_curve == pytest.approx(np.nancumsum(loss - best))
        assert result.switches == sum(a != b for a, b in itertools.pairwise(chosen_paths))
        assert (result.mean_loss, result.p95) == pytest.approx(
            (np.nanmean(loss), np.nanquantile(loss, 0.95))
        )
        ideal = [
            min((row[path].sum() for path in up), default=np.nan)
            for row, up in zip(filled_losses, available_paths, strict=True)
        ]
        assert oracle.loss == pytest.approx(ideal, nan_ok=True)
        assert result.regret_against("clairvoyant") == pytest.approx(np.nancumsum(loss - ideal))
        if not gaps:
            prefixes = np.min(
                [filled_losses[:, path].sum(axis=1).cumsum() for path in all_paths], axis=0
            )
            assert result.regret_against("prefix") == pytest.approx(loss.cumsum() - prefixes)


def test_many_distinct_routes_are_all_kept():
    network = graphs.load("grid-dag:12x12")
    losses = adversaries.Coins(network).losses(3000)
    result = routing.simulate(
        routing.FTPL(network, 0, 143, eta=0.001, resample=True, seed=0), losses
    )
    assert len(set(result.routes)) == len(result.routes) > 2000
    assert [
        path.cost(row) for path, row in zip(paths_of(result), losses, strict=True)
    ] == result.loss.tolist()


def test_any_array_layout_gives_the_same_run():
    losses = adversaries.Drift(GEANT).losses(500).astype(np.float32)
    frozen = losses.astype(float)
    frozen.flags.writeable = False
    layouts = [
        losses,
        np.asfortranarray(frozen),
        np.repeat(frozen, 2, axis=1)[:, ::2],
        frozen,
        losses.tolist(),
    ]
    assert (
        len(
            {
                routing.simulate(routing.Tracker(GEANT, *ENDS, seed=0), array).regret
                for array in layouts
            }
        )
        == 1
    )


def test_result_is_unaffected_by_later_changes_to_the_loss_array():
    losses = adversaries.Drift(GEANT).losses(300)
    result = routing.simulate(routing.FTL(GEANT, *ENDS), losses)
    losses[:] = 0
    assert result.to_frame()["regret"].iloc[-1] == pytest.approx(result.regret)
    assert "FTL from ie1.ie to gr1.gr, 300 rounds" in repr(result)


@pytest.mark.parametrize("kind", LOSSES)
def test_adversaries_replay_any_round(kind):
    make = lambda seed: get_adversary_class(kind)(GEANT, *ENDS * (kind == "trap"), seed=seed)  # noqa: E731
    first_rounds = lambda seed: make(seed).block(0, np.empty((300, 72)))  # noqa: E731
    full_block = first_rounds(1)
    assert np.isfinite(full_block).all()
    assert (full_block >= 0).all()
    assert np.array_equal(
        make(0).copy_with_seed(1).block(123, np.empty((7, 72))), full_block[123:130]
    )
    assert np.array_equal(first_rounds(2), full_block) == (kind in ("trap", "reactive"))


def test_noise_has_the_links_delays_as_its_mean():
    losses = adversaries.Noise(GEANT).losses(20_000) / GEANT.delay
    assert losses.mean(axis=0) == pytest.approx(1, abs=0.01)
    assert abs(np.corrcoef(losses.T) - np.eye(72)).max() < 0.04


def test_overload_stays_finite_and_increasing():
    peaks = [adversaries.Traffic(GEANT, load=load).losses(288).max() for load in (0.5, 1, 2, 50)]
    assert peaks == sorted(set(peaks))
    assert np.isfinite(peaks[-1])


def test_loss_function_can_reproduce_the_reactive_adversary():
    def loading(round_, previous):
        calls.append(round_)
        return GEANT.delay + 3 * np.isin(np.arange(72), previous.edges if previous else [])

    calls = []
    custom, built_in = (
        routing.simulate(routing.FTPL(GEANT, *ENDS, seed=0), losses, 400)
        for losses in (loading, adversaries.Reactive(GEANT, penalty=3))
    )
    assert calls == list(range(400))
    assert custom.regret_curve == pytest.approx(built_in.regret_curve)


@pytest.mark.parametrize(
    ("losses", "rounds", "message"),
    [
        (np.ones((5, 3)), None, "a column for each of the 72 edges"),
        (np.ones((5, 72)), 6, "only 5"),
        (
            np.r_[np.ones((3, 72)), -np.ones((1, 72))],
            None,
            "round 3: link at1.at -> ch1.ch has loss -1",
        ),
        (np.full((2, 72), 1e300), None, "report a link that is down as inf"),
        (adversaries.Noise(GEANT), None, "say how many rounds"),
        (adversaries.Noise(graphs.load("grid:3x3")), 5, "another network"),
        (lambda round_: [1, 2], 5, "round 0: expected a loss for each of the 72 edges"),
    ],
)
def test_invalid_losses_error_names_the_cause(losses, rounds, message):
    with pytest.raises(ValueError, match=message):
        routing.simulate(routing.FTL(GEANT, *ENDS), losses, rounds)


def test_adversary_array_is_validated_and_not_modified():
    class Stored(adversaries.Adversary):
        penalty = 1.0
        table = np.ones((10, 72))

        def block(self, start, out):
            return self.table

    result = routing.simulate(routing.FTL(GEANT, *ENDS), Stored(GEANT), 10)
    paths = [set(result.path(t).edges) for t in range(10)]
    assert result.loss[1:].tolist() == [len(now) + len(now & last) for last, now in pairwise(paths)]
    assert result.regret_curve[-1] == result.regret
    assert (Stored.table == 1).all()
    with pytest.raises(ValueError, match=r"Stored.block gave shape \(10, 72\), not \(5, 72\)"):
        routing.simulate(routing.FTL(GEANT, *ENDS), Stored(GEANT), 5)


def test_comparator_does_not_favour_a_link_for_being_down():
    losses = np.tile([3.0, 2.0], (10, 1))
    losses[2:, 0] = np.inf
    result = routing.simulate(routing.FTL(graphs.load("parallel:2"), 0, 1), losses)
    assert (result.best_path.edges.tolist(), result.best_loss) == ([1], 20)
