"""`State.saved_keys` separates attribute names from the keys of the saved format."""

from typing import ClassVar

import numpy as np

from graphs.jit import Floats
from routing.estimates.state import State


class Counter(State):
    sample_count: int
    edge_totals: Floats

    persistent_fields = ("sample_count",)
    persistent_edge_fields = ("edge_totals",)
    saved_keys: ClassVar[dict[str, str]] = {"sample_count": "samples", "edge_totals": "totals"}


class ScaledCounter(Counter):
    scale_factor: float

    persistent_fields = (*Counter.persistent_fields, "scale_factor")
    saved_keys: ClassVar[dict[str, str]] = {"scale_factor": "scale"}


class Parent(State):
    counter: Counter
    rounds: int

    persistent_fields = ("counter", "rounds")
    saved_keys: ClassVar[dict[str, str]] = {"counter": "child"}


def make_parent():
    return Parent(counter=Counter(edge_totals=np.zeros(2)))


def test_export_maps_every_component_of_a_path():
    assert set(make_parent().export_state()) == {"child.samples", "child.totals", "rounds"}


def test_restore_assigns_saved_keys_to_their_attributes():
    parent = make_parent()
    parent.restore_state(
        {"child.samples": np.array(3), "child.totals": np.array([1.0, 2.0]), "rounds": np.array(7)}
    )
    assert parent.counter.sample_count == 3
    assert parent.counter.edge_totals.tolist() == [1, 2]
    assert parent.rounds == 7


def test_subclass_extends_the_saved_keys_of_its_base():
    assert set(ScaledCounter(edge_totals=np.zeros(2)).export_state()) == {
        "samples",
        "totals",
        "scale",
    }
    assert "scale_factor" not in Counter.saved_keys
