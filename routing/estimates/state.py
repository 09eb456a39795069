"""Learnt state: the part of a policy that is saved, and transferred to a changed network."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from graphs.jit import Ints, Struct
from graphs.search import Route


class State(Struct):
    """Fields named in `persistent_fields` or `persistent_edge_fields` are learnt.

    Each is saved under its attribute name, unless `saved_keys` maps that name to another key. The
    keys are the file format: to rename an attribute, map its new name to its existing key.
    """

    persistent_fields: ClassVar[tuple[str, ...]] = ()
    persistent_edge_fields: ClassVar[tuple[str, ...]] = ()
    saved_keys: ClassVar[Mapping[str, str]] = {}
    """Attribute name to saved key, where they differ. A subclass's entries extend its base's."""

    def __init_subclass__(cls, compiles: bool = True) -> None:
        super().__init_subclass__(compiles)
        saved_keys: dict[str, str] = {}
        for base in reversed(cls.__mro__):
            saved_keys.update(vars(base).get("saved_keys", {}))
        cls.saved_keys = saved_keys

    def export_state(self) -> dict[str, NDArray[Any]]:
        return {
            path: value.committed[: value.committed_length].copy()
            if isinstance(value, Route)
            else np.array(value)
            for path, _, _, value in self._iterate_leaves()
        }

    def restore_state(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        for path, owner, name, value in self._iterate_leaves():
            saved = arrays[path]
            if isinstance(value, Route):
                if saved.ndim != 1 or len(saved) > len(value.edges):
                    raise LookupError(f"{path} is longer than any path")
                _renumber_route(value, saved)
            elif np.shape(value) != saved.shape:
                raise ValueError(f"{path} has shape {saved.shape}, not {np.shape(value)}")
            elif isinstance(value, np.ndarray):
                value[:] = saved
            elif type(value) is int and saved < 0:
                raise LookupError(f"{path} is negative")
            else:
                setattr(owner, name, saved.item())
        for part in self._list_parts():
            part.check_indices()
        self.refresh_all()

    def check_indices(self) -> None:
        """Raise LookupError if a restored field would make a kernel index out of bounds."""

    def refresh_derived(self) -> None:
        """Recompute the fields that are derived from the persistent ones."""

    def refresh_all(self) -> None:
        for part in self._list_parts():
            part.refresh_derived()

    def _list_parts(self) -> Iterator[State]:
        """Yield the nested states and then this one, in post-order."""
        for name in self.persistent_fields:
            if isinstance(part := getattr(self, name), State):
                yield from part._list_parts()
        yield self

    def iterate_routes(self) -> list[Route]:
        return [value for _, _, _, value in self._iterate_leaves() if isinstance(value, Route)]

    def inherit_state(self, old: Self, old_edges: Ints) -> None:
        """Copy the learnt fields of `old`. `old_edges[e]` is edge e's index in `old`, or -1."""
        retained_edges = np.flatnonzero(old_edges >= 0)
        old_indices = old_edges[retained_edges]
        for name in self.persistent_edge_fields:
            getattr(self, name)[retained_edges] = getattr(old, name).take(old_indices, axis=0)
        for name in self.persistent_fields:
            value = getattr(self, name)
            old_value = getattr(old, name)
            if isinstance(value, State):
                value.inherit_state(old_value, old_edges)
            elif isinstance(value, Route):
                new_edges = dict(zip(old_edges.tolist(), range(len(old_edges)), strict=True))
                path = [
                    new_edges.get(e)
                    for e in old_value.committed[: old_value.committed_length].tolist()
                ]
                if None not in path and len(path) < len(value.edges):
                    _renumber_route(value, np.array(path))
            elif np.shape(value) == np.shape(old_value):
                setattr(
                    self, name, np.copy(old_value) if isinstance(value, np.ndarray) else old_value
                )

    def _iterate_leaves(self, prefix: str = "") -> Iterator[tuple[str, State, str, Any]]:
        for name in self.persistent_edge_fields:
            yield prefix + self.saved_keys.get(name, name), self, name, getattr(self, name)
        for name in self.persistent_fields:
            path = prefix + self.saved_keys.get(name, name)
            if isinstance(value := getattr(self, name), State):
                yield from value._iterate_leaves(f"{path}.")
            else:
                yield path, self, name, value


def _renumber_route(route: Route, edges: NDArray[Any]) -> None:
    route.set_edges(edges)
    route.commit_edges()
