"""Locking, saving and pickling, which `Policy`, `Router` and `Balancer` share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from graphs.io.files import File
from graphs.network import Network
from routing.concurrency import create_lock
from routing.serialization import Archive


class Persistent:
    """An object that `cls(network, *endpoints, **options)` and its learnt arrays reconstruct."""

    def __init__(self) -> None:
        self._lock = create_lock()  # kernels release the GIL, and would corrupt shared state

    def save(self, file: File) -> None:
        """Write this object and its network to a file that `routing.load_policy` reads."""
        with self._lock:
            arrays = self._export_state()  # first, because it applies pending edits of the network
            network, endpoints = self._get_topology()
            header = {"class": self._get_saved_name(), **endpoints, "options": self._get_options()}
        Archive(header, network, arrays).write_file(file)

    def _get_saved_name(self) -> str:
        """Return the name of the built-in class that `load_policy` is to create."""
        raise NotImplementedError

    def _get_topology(self) -> tuple[Network, dict[str, int]]:
        """Return the network, and the node index of the source and the target if it has them."""
        raise NotImplementedError

    def _get_options(self) -> dict[str, Any]:
        """Return the constructor's keyword arguments."""
        raise NotImplementedError

    def _export_state(self) -> dict[str, Any]:
        """Return a copy of the learnt state, by saved key."""
        raise NotImplementedError

    def _restore_state(self, arrays: Mapping[str, Any]) -> None:
        """Validate the result of `_export_state`, and load it into a new object."""
        raise NotImplementedError

    def __reduce__(self) -> tuple[Any, ...]:
        with self._lock:
            arrays = self._export_state()
            return rebuild_object, (type(self), *self._get_topology(), self._get_options(), arrays)


def rebuild_object(
    cls: Any,
    network: Network,
    endpoints: Mapping[str, int],
    options: Mapping[str, Any],
    arrays: Mapping[str, Any],
) -> Any:
    """Reconstruct a `Persistent` from a pickle."""
    nodes = [network.nodes[index] for index in endpoints.values()]
    instance = cls(network, *nodes, **options)
    instance._restore_state(arrays)
    return instance
