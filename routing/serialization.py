"""The file that `save` writes, a zip of numpy arrays and JSON, and its migration between versions.

`MIGRATIONS` converts each format version's arrays to the next version's.

An array's key is the dotted path to a field that its struct lists in `persistent_fields` or
`persistent_edge_fields`. Each component is the attribute's name, or its entry in the struct's
`saved_keys`. Renaming an attribute needs only such an entry. Adding, removing or changing a key, or
changing what its array means, needs a new `VERSION` and a step here. Steps use keys, never
attribute names.
"""

from __future__ import annotations

import io
import json
import re
import zipfile
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from graphs.io import files
from graphs.io.formats import node_link
from graphs.network import Network

FORMAT = "ftpl-routing policy"
VERSION = 3


class Archive(NamedTuple):
    header: dict[str, Any]
    """The class, its nodes as indices, its options and, in a file, the format's version."""
    network: Network
    arrays: dict[str, Any]
    """The learnt state, by saved key."""

    def write_file(self, file: files.File) -> None:
        header = {"format": FORMAT, "version": VERSION, **self.header}
        texts = {
            "header": json.dumps(header, default=lambda array: array.tolist()).encode(),
            "network": node_link.write_node_link(self.network),
        }
        members: Any = {name: np.frombuffer(text, np.uint8) for name, text in texts.items()}
        stream = io.BytesIO()
        np.savez_compressed(stream, **members, **self.arrays)
        files.write_bytes(file, stream.getvalue())

    @classmethod
    def parse_bytes(cls, content: bytes) -> Archive:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            # Reading each member whole checks its CRC before numpy trusts its header.
            members = {name.removesuffix(".npy"): archive.read(name) for name in archive.namelist()}
        arrays = {
            key: np.load(io.BytesIO(data), allow_pickle=False) for key, data in members.items()
        }
        header = json.loads(arrays.pop("header").tobytes())
        if header["format"] != FORMAT or header["version"] not in range(1, VERSION + 1):
            raise ValueError(
                f"it has format version {header['version']}; upgrade ftpl-routing to read it"
            )
        return cls(header, node_link.parse_saved_network(arrays.pop("network").tobytes()), arrays)


Arrays = dict[str, Any]

_RENAMED_IN_2 = {
    r"ledger\.": "estimate.",
    r"memory\.totals|estimates": "estimate.weights",
    r"memory\.span": "estimate.span",
    r"(?=samples$|means|deviations|all_samples|overall_mean)": "estimate.",
    r"mixing_gap": "tuner.mixing_gap",
}


def _to_version_2(policy: Any, old: Arrays) -> Arrays:
    """Migrate from version 1. Fields that it lacks keep the values of a new policy."""
    arrays = policy._export_state()
    if "safety_net.route" not in old:
        return arrays | _rename_keys(old)
    unprefixed = {
        key[len("safety_net.") :]: old[key] for key in old if key.startswith("safety_net.")
    }
    fallback_arrays = _rename_keys(unprefixed)
    nested = {f"safety_net.{key}": value for key, value in fallback_arrays.items()}
    return arrays | fallback_arrays | nested | _convert_leaders_to_forecast(old, arrays)


def _rename_keys(old: Arrays) -> Arrays:
    arrays = {"rounds": old["ledger.rounds"], "disturbed": old["ledger.disturbed"]}
    for key, value in old.items():
        for pattern, replacement in _RENAMED_IN_2.items():
            if match := re.match(pattern, key):
                key = replacement + key[match.end() :]
                break
        arrays[key] = value
    return arrays


def _convert_leaders_to_forecast(old: Arrays, new: Arrays) -> Arrays:
    """Version 1's Tracker had leaders with discounts 0, 0.5, 0.75, 0.9, 0.97, 0.995 and 0 again.

    Their levels become the forecast's, and their weights become its first coefficients.
    """
    rounds = old["safety_net.ledger.rounds"]
    expert_weights = old["mixture.chances"]
    quick, medium, slow = (
        old[f"leaders.{i}.totals"] / max(old[f"leaders.{i}.span"], 1) for i in (1, 3, 5)
    )
    samples = rounds - old["safety_net.ledger.missed"]
    last = old["samples.loose"]
    levels = {
        "last": last,
        "quick": quick,
        "medium": medium,
        "slow": slow,
        "change": abs(last - quick),
        "count": np.minimum(samples, old["leaders.5.span"]),
        "recency": 1.0 * (samples > 0),
        "ceiling": old["samples.ceilings"],
    }
    coefficients = new["forecast.regression.coefficients"].copy()
    coefficients[:3] = (
        expert_weights[0] + expert_weights[6],
        expert_weights[1] + expert_weights[2],
        1 - expert_weights[5] - expert_weights[7],
    )
    products = np.vstack([np.eye(len(coefficients), len(coefficients) + 1), [*coefficients, 0]])
    deficits = old["mixture.deficits"]
    followed = int(old["mixture.followed"])
    return {
        **{f"forecast.levels.{name}": values for name, values in levels.items()},
        **{key: old[key] for key in ("route", "chosen", "mixture.rounds", "mixture.drift")},
        "forecast.regression.coefficients": coefficients,
        "forecast.regression.products": products,
        "forecast.rounds": rounds,
        "proposal": old[f"held.{followed}"],
        "debt": old["lag"],
        "mixture.followed": np.array(int(followed == 7)),
        "mixture.chances": np.array([1 - expert_weights[7], expert_weights[7]]),
        "mixture.deficits": np.array([deficits[:7].min(), deficits[7]]),
        "mixture.largest_drift": old["mixture.largest_drift"],
        "mixture.tuner.mixing_gap": old["mixture.mixing_gap"],
    }


def _to_version_3(policy: Any, old: Arrays) -> Arrays:
    """Migrate from version 2. Fields that it lacks are derived, or keep a new policy's values."""
    arrays: Arrays = policy._export_state() | old
    if "pacing" in old:
        arrays |= _migrate_balancer(old)
    if "forecast.levels.change" in old:
        arrays["forecast.anomalies.noise"] = old["forecast.levels.change"]
    if "forecast.probed_at" in old:
        arrays |= _migrate_router(old)
    return arrays


def _migrate_balancer(old: Arrays) -> Arrays:
    return {
        "step_state": np.pad(old["pacing"], ((0, 0), (0, 1))),
        "step_count": old["rounds"],
        "down_ranks": 3 * old["down"],
        "estimate.minima": np.where(old["estimate.samples"] > 0, old["estimate.delays"], 0),
    }


def _migrate_router(old: Arrays) -> Arrays:
    """Version 2 had one clock, and marked a link down at its first timeout."""
    return {
        "forecast.clock.now": old["forecast.now"],
        "forecast.clock.timestamps": old["forecast.probed_at"],
        "forecast.clock.received_at": old["forecast.probed_at"],
        "forecast.timeout_counts": 3 * old["forecast.failures.reported"],
        "forecast.is_probed": old["forecast.probed_at"] > -np.inf,
        "change_reasons": 1 * (old["held"] >= 0),
    }


MIGRATIONS: dict[int, Callable[[Any, Arrays], Arrays]] = {1: _to_version_2, 2: _to_version_3}
