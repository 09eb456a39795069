"""Labels always count, and what is ambiguous is an error."""

import numpy as np
import pandas as pd
import pytest

import graphs
import routing

NUMBERED, THREE = graphs.load("grid:3x3"), graphs.load("parallel:3")


def test_one_link_is_not_read_as_two_edges():
    policy = routing.Static(NUMBERED, 0, 8)
    link = policy.choose().links[-1]
    with pytest.raises(ValueError, match="down must be a list of links"):
        policy.choose(down=link)
    assert link not in policy.choose(down=[link]).links


def test_down_mask_of_integers_is_refused_and_boolean_mask_is_applied():
    policy = routing.Static(THREE, 0, 1, metric=[1, 2, 3])
    for mask in ([1, 0, 0], np.array([0, 0, 1])):
        with pytest.raises(ValueError, match="mask of 0 and 1"):
            policy.choose(down=mask)
    flags = pd.Series([True, False, False])
    for mask in (flags, flags[::-1], flags.tolist(), flags.to_numpy(), flags.to_dict()):
        assert policy.choose(down=mask).edges.tolist() == [1]


def test_series_or_a_frame_is_read_by_its_labels():
    row = pd.Series([3.0, 1, 2])
    for reordered in (row[::-1], row.sort_values(), row.iloc[[2, 1, 0]]):
        policy = routing.FTPL(THREE, 0, 1)
        policy.update(reordered)
        assert policy.weights.tolist() == [3, 1, 2]
    frame = pd.DataFrame([[3.0, 2, 1]] * 4)
    for reordered in (frame, frame[[2, 0, 1]], frame.iloc[:, ::-1]):
        assert routing.simulate(routing.FTL(THREE, 0, 1), reordered).best_path.edges.tolist() == [2]
    for duplicated in (pd.Series([1.0, 2], [1, 1]), {1: 1.0, (0, 1, 1): 2.0}):
        with pytest.raises(ValueError, match=r"0 -> 1 \[1\] is given twice"):
            policy.update(duplicated)


def test_shared_problem_is_immutable():
    problem = routing.FTL(THREE, 0, 1).problem
    for array in (problem.metric, problem.usable):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0


def test_fresh_noise_is_shown_after_a_load_in_mid_round(tmp_path):
    policy = routing.FTPL(THREE, 0, 1, horizon=9, resample=True)
    policy.choose()
    policy.save(tmp_path / "policy")
    assert routing.load_policy(tmp_path / "policy").weights.tolist() == policy.weights.tolist()
