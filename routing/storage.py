"""Loading of the files that `save` writes, in this release or an earlier one."""

from __future__ import annotations

import zipfile
import zlib
from typing import Any, TypeVar, overload

from graphs.io import files
from graphs.network import Network, require_network
from routing.policies.balancer import Balancer
from routing.policies.router import Router
from routing.registry import list_policy_classes
from routing.serialization import MIGRATIONS, VERSION, Archive

Saved = TypeVar("Saved")

_DAMAGE = (zipfile.BadZipFile, zlib.error, LookupError, TypeError, EOFError, RuntimeError)


@overload
def load_policy(file: files.File, network: Network | None = None) -> Any: ...
@overload
def load_policy(file: files.File, network: Network | None = None, *, cls: type[Saved]) -> Saved: ...
def load_policy(file: files.File, network: Network | None = None, *, cls: Any = object) -> Any:
    """Return the policy that `save` wrote, ready to continue exactly where it stopped.

    The file holds its network. Pass `network` to require that one. Pass `cls` to require a
    class, which is then the result's type for a type checker.
    """
    if network is not None:
        require_network(network)
    if not isinstance(cls, type):
        raise ValueError(f"cls must be a class, such as routing.Router, not {cls!r}")
    with files.name_file_in_errors(file):
        content = files.read_bytes(file)
        try:
            policy = _rebuild_policy(Archive.parse_bytes(content), network)
        except _DAMAGE as error:
            raise ValueError(f"the file is damaged or is not a saved policy ({error})") from None
        if not isinstance(policy, cls):
            raise ValueError(f"it holds a {type(policy).__name__}, not a {cls.__name__}")
        return policy


def _rebuild_policy(archive: Archive, network: Network | None) -> Any:
    header, saved_network, arrays = archive
    if network is not None and network != saved_network:
        raise ValueError(
            f"it was saved on another network, {saved_network!r}; "
            "load it without one and move it over with with_network"
        )
    network = network or saved_network
    endpoints = [network.nodes[header[key]] for key in ("source", "target") if key in header]
    policy = (list_policy_classes() | {"Balancer": Balancer, "Router": Router})[header["class"]](
        network, *endpoints, **header["options"]
    )
    for version in range(header["version"], VERSION):
        arrays = MIGRATIONS[version](policy, arrays)
    policy._restore_state(arrays)
    return policy
