"""The losses of an experiment, by kind and options, to be seeded anew for each job."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from graphs.demands import Demands
from graphs.io import files
from graphs.io.file_options import FileOptions
from graphs.io.trace import Trace
from graphs.network import Network, Node
from graphs.validation import format_list, make_unknown_name_error
from routing.adversaries.adversary import Adversary
from routing.adversaries.custom import Custom
from routing.adversaries.traffic import Traffic
from routing.registry import LOSSES, get_adversary_class
from routing.simulation.loop import as_adversary
from routing.specs import options

TEXT_TABLES = (".csv", ".tsv", ".txt")
DEMAND_FILES = (*TEXT_TABLES, ".xlsx", ".parquet", ".npz", ".npy")


def find_adjacent_demands(network: Any) -> list[Path] | None:
    """Files such as NAME-demands.csv next to the network's file, or else such as demands.csv."""
    if not isinstance(network, str | os.PathLike) or not Path(network).is_file():
        return None
    tables = [
        f for f in Path(network).parent.glob("*[Dd]emand*") if files.get_suffix(f) in DEMAND_FILES
    ]
    for prefix in re.escape(files.get_stem(network)) + "[-_. ]", "":
        named = [f for f in tables if re.fullmatch(f"(?i){prefix}demands?", files.get_stem(f))]
        if found := sorted(f for f in named if not files.is_same_file(f, network)):
            return found
    return None


def read_adjacent_demands(
    found: list[Path], network: Network, file_options: FileOptions
) -> Demands:
    advice = "name the demands with --demands, or have them invented with --demands none"
    if found[1:]:
        raise ValueError(
            f"{format_list(file.name for file in found)} lie beside the network; {advice}"
        )
    try:
        demands = file_options.read_demands(found[0], network)
    except ValueError as error:
        raise ValueError(f"{error}; that file lies beside the network: {advice}") from None
    note = f"demands are those of {found[0].name}, which lies beside the network"
    return demands.replace(notes=(note, *demands.notes))


@dataclass(frozen=True)
class LossModel:
    name: str
    model: Any
    """An adversary, a user's function, or the class of an adversary that depends on the pair."""
    swept: dict[str, Any] = field(default_factory=dict)

    @property
    def setting(self) -> str:
        """The swept values, such as "load=0.9"."""
        return ", ".join(f"{key}={value}" for key, value in self.swept.items())

    @property
    def is_pure(self) -> bool:
        return isinstance(self.model, Adversary | type)

    def build_adversary(self, network: Network, pair: tuple[Node, ...], seed: int) -> Adversary:
        if isinstance(self.model, Adversary):
            return self.model.copy_with_seed(seed)
        return (
            self.model(network, *pair)
            if isinstance(self.model, type)
            else Custom(network, self.model, seed, is_isolated=True)
        )


def open_losses(
    network: Any,
    losses: Any,
    reading: Mapping[str, Any] | None,
    *,
    default_kind: str,
    steady: bool = False,
    **traffic_options: Any,
) -> tuple[Network, list[LossModel]]:
    """The network, which a trace may trim, and a model for each combination of swept values.

    Args:
        default_kind: the kind of losses if none is given.
        steady: whether traffic has no daily cycle and no noise unless it asks for them.
        traffic_options: options of traffic, which they imply unless they are None.
    """
    traffic = {key: value for key, value in traffic_options.items() if value is not None}
    kind, given = _parse_losses(losses)
    given = given | traffic
    beside = find_adjacent_demands(network)
    is_traffic = (kind or ("traffic" if traffic else default_kind)) == "traffic"
    demand_source = given.get("demands", beside if is_traffic else None)
    series_kinds = []
    if kind == "replay" or hasattr(losses, "columns"):
        series_kinds.append("losses")
    elif demand_source is not None and not (
        isinstance(demand_source, str) and demand_source == "none"
    ):
        series_kinds.append("demands")
    file_options = FileOptions(reading or {}, network, series_kinds)
    with file_options.check_columns():
        network, trace = file_options.read_network()
        losses = trace if losses is None else losses
        if kind is None and losses is not None:
            network, models = _wrap_losses(losses, network, file_options)
        elif kind == "replay":
            own = {key: value for key, value in given.items() if key not in ("file", *traffic)}
            trace = file_options.read_trace(given["file"], network, **own)
            network = trace.network
            name = f"replay of {Path(given['file']).name}"
            models = [LossModel(name, as_adversary(trace, network))]
        elif is_traffic:
            return network, _create_traffic_models(given, network, beside, file_options, steady)
        else:
            own = {key: value for key, value in given.items() if key not in traffic}
            models = _create_models(kind or default_kind, own, network)
    if traffic:
        raise ValueError(
            f'{format_list(traffic)} can only be given with losses of the kind "traffic", '
            f"not with {models[0].name}"
        )
    return network, models


def _parse_losses(losses: Any) -> tuple[str | None, dict[str, Any]]:
    """There is no kind where the losses are not given, or are a Python object."""
    given: dict[str, Any] = {}
    if isinstance(losses, Mapping):
        given = dict(losses)
        losses = given.pop("kind", "replay" if "file" in given else None)
        if not isinstance(losses, str):
            raise ValueError(f"losses need a kind: {', '.join(LOSSES)} or replay")
    if isinstance(losses, os.PathLike) or (
        isinstance(losses, str) and losses not in (*LOSSES, "") and Path(losses).exists()
    ):
        losses, given = "replay", {"file": losses, **given}
    if not isinstance(losses, str):
        return None, {}
    kind, written = options.parse_spec(losses)
    given = written | given
    if kind.lower() == "replay":
        if not isinstance(given.get("file"), str | os.PathLike):
            raise ValueError("replayed losses need a file")
    elif kind.lower() not in LOSSES:
        if Path(kind).suffix or os.sep in kind:
            raise ValueError(f"{kind}: no such file")
        raise make_unknown_name_error("kind of losses", kind, [*LOSSES, "replay"])
    return kind.lower(), given


def _create_traffic_models(
    given: dict[str, Any],
    network: Network,
    beside: list[Path] | None,
    file_options: FileOptions,
    steady: bool,
) -> list[LossModel]:
    options.check_names("traffic", given, options.list_parameters(Traffic))
    default: dict[str, Any] = {"spread": 0} | ({} if "day" in given else {"swing": 0})
    default = default if steady else {}
    if beside and "demands" not in given and network.demands is None:
        default["demands"] = read_adjacent_demands(beside, network, file_options)
    if isinstance(share := given.get("share"), str | list):
        swept = share if isinstance(share, list) else share.split(",")
        swept = [options.parse_fraction("share", value) for value in swept]
        given = given | {"share": swept if isinstance(share, list) or swept[1:] else swept[0]}
    sizes = given.get("packet_size")
    if isinstance(sizes, list) and not any(isinstance(size, list) for size in sizes):
        given = given | {"packet_size": tuple(sizes)}  # a mix of sizes, not a sweep
    models = []
    for chosen in options.expand_options(given):
        arguments = default | chosen
        source = chosen.pop("demands", None)
        if isinstance(source, str | os.PathLike):
            chosen = {"demands": Path(source).name, **chosen}
        if source is not None:
            unwanted = isinstance(source, str) and source == "none"
            arguments["demands"] = None if unwanted else file_options.read_demands(source, network)
        models.append(_create_model("traffic", chosen, given, Traffic(network, **arguments)))
    return models


def _wrap_losses(
    losses: Any, network: Network, file_options: FileOptions
) -> tuple[Network, list[LossModel]]:
    if isinstance(losses, Custom):
        losses = losses.function
    if callable(losses) and not isinstance(losses, type):
        return network, [LossModel(getattr(losses, "__name__", "a function"), losses)]
    if any(isinstance(heading, str) for heading in getattr(losses, "columns", ())):
        losses = file_options.read_trace(losses, network)
    network = losses.network if isinstance(losses, Trace) else network
    adversary = as_adversary(losses, network)
    return network, [LossModel(type(adversary).__name__.lower(), adversary)]


def _create_models(kind: str, given: dict[str, Any], network: Network) -> list[LossModel]:
    cls = get_adversary_class(kind)
    options.check_names(kind, given, options.list_parameters(cls))
    for_a_pair = "source" in options.list_parameters(cls)
    return [
        _create_model(kind, chosen, given, cls if for_a_pair else cls(network, **chosen))
        for chosen in options.expand_options(given)
    ]


def _create_model(
    kind: str, chosen: dict[str, Any], given: dict[str, Any], model: Any
) -> LossModel:
    swept = {key: value for key, value in chosen.items() if isinstance(given[key], list)}
    return LossModel(options.format_spec(kind, chosen), model, swept)
