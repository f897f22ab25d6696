"""Transfer and fine-tuning: starts an agent from weights that were saved elsewhere."""

from __future__ import annotations

import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from rlkit.agent.settings import TransferSettings
from rlkit.checkpoints import newest_weights
from rlkit.errors import FileError, ScopeError
from rlkit.policy.file import MOST_BYTES, STATISTICS, find_policy, read_policy_arrays
from rlkit.scopes import any_scope_vars, rest_of_path, scope_vars
from rlkit.spaces.normalizer import ObservationNormalizer
from rlkit.spaces.observations import Arrays
from rlkit.system.files import user_path

# For an agent whose weights come from elsewhere, and that must not need the file it first started from.
NO_TRANSFER: dict[str, Any] = {"init_from": None, "init_include": (), "init_exclude": (), "init_rename": {}}
_SAMPLES = 10_000  # how much a loaded policy's normalisation counts for


def start_from_file(
    variables: Mapping[str, Any], normalizer: ObservationNormalizer, settings: TransferSettings
) -> list[str]:
    """Loads the weights of `init_from`, and its normalisation if that fits. Returns a report."""
    report, statistics = _load_weights(variables, settings)
    ours = normalizer.statistics()
    if _shifts(statistics) != _shifts(ours):
        report.append("Those weights learnt under another normalisation of observations (normalize_obs).")
    elif ours:
        normalizer.adopt(statistics, _SAMPLES)
        report.append("Loaded the normalisation of observations too.")
    return report


def _shifts(statistics: Arrays) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in statistics.items() if name.endswith("/shift")}


def _load_weights(variables: Mapping[str, Any], settings: TransferSettings) -> tuple[list[str], Arrays]:
    """Assigns what `init_from` holds, once all shapes are checked. Returns a report and the file's statistics."""
    source = user_path(str(settings.init_from))
    arrays = _read_run(source) if settings.fine_tune and (source / "run.json").exists() else _read(source)
    statistics = {k.removeprefix(STATISTICS): arrays.pop(k) for k in list(arrays) if k.startswith(STATISTICS)}
    chosen = set(any_scope_vars(arrays, settings.init_include or [None]))
    chosen -= any_scope_vars(arrays, settings.init_exclude).keys()
    for theirs, ours in settings.init_rename.items():  # a rename that matches nothing is a mistake
        scope_vars(arrays, theirs)
        scope_vars(variables, ours)
    offered = [theirs for theirs in arrays if theirs in chosen]
    pairs: dict[str, str] = {}
    for theirs in offered:
        for path in _places(theirs, settings.init_rename, variables):
            if pairs.setdefault(path, theirs) != theirs:
                raise ScopeError(
                    f"Both {pairs[path]} and {theirs} would go to {path}. Leave one out with init_exclude."
                )
    if not pairs:
        raise ScopeError(
            f"Nothing chosen from {source} has a place in this agent. It offers {_layers(offered)}, "
            f"and the agent has {_layers(variables)}. Pair them with init_rename, as THEIRS=OURS."
        )
    for path, theirs in pairs.items():
        array = arrays[theirs]
        if array.shape != tuple(variables[path].shape):
            raise ScopeError(
                f"{theirs} in {source} has shape {array.shape}, but {path} has {tuple(variables[path].shape)}. "
                "Nothing was loaded. Leave it out with init_exclude, or build the same layers."
            )
        if array.dtype.kind not in "fiub" or not np.isfinite(array).all():
            raise FileError(f"{theirs} in {source} is not finite numbers. Leave it out with init_exclude.")
    for path, theirs in pairs.items():
        variables[path].assign(arrays[theirs].astype(variables[path].dtype))
    report = [f"Loaded {len(pairs)} variables from {source}: {_layers(pairs)}."]
    if unused := [theirs for theirs in arrays if theirs not in pairs.values()]:
        report.append(f"Left in the file: {_layers(unused)}.")
    if fresh := [path for path in variables if path not in pairs]:
        report.append(f"Left as initialised: {_layers(fresh)}.")
    return report, statistics


def _places(path: str, renames: Mapping[str, str], variables: Mapping[str, Any]) -> list[str]:
    """Returns the variables that an array goes to. A wildcard can send it to several networks."""
    for theirs, ours in renames.items():
        if (rest := rest_of_path(path, theirs)) is not None:
            return [place for place in variables if rest_of_path(place, ours) == rest]
    return [path] if path in variables else []


def _layers(paths: Iterable[str]) -> str:
    names = list(dict.fromkeys(path.rpartition("/")[0] or path for path in paths))
    return ", ".join(names[:12]) + (f" and {len(names) - 12} more" if len(names) > 12 else "") or "nothing"


def _read_run(run: Path) -> Arrays:
    """Returns every variable in a run's newest checkpoint, with the statistics of the policy that was saved with it."""
    weights = newest_weights(run)
    if weights is None:
        raise FileError(f"{run} has no intact checkpoint, and so no critics. Give init_from one of its policy files.")
    return _read(run / "last.safetensors") | weights


def _read(source: Path) -> Arrays:
    path = find_policy(source, last=False)
    try:
        if path.suffix.lower() == ".npz":
            with np.load(path, allow_pickle=False) as file:
                if sum(member.file_size for member in file.zip.infolist()) > MOST_BYTES:
                    raise FileError(f"{path} unpacks to more than the {MOST_BYTES >> 30} GiB allowed.")
                return {name: file[name] for name in file.files}
        with safetensors.safe_open(path, "numpy") as opened:
            is_policy = "rlkit" in (opened.metadata() or {})
        return read_policy_arrays(path) if is_policy else safetensors.numpy.load_file(path)
    except (
        OSError,
        ValueError,
        TypeError,
        EOFError,
        zipfile.BadZipFile,
        safetensors.SafetensorError,
    ) as error:
        raise FileError(
            f"Cannot read weights from {path}: {error}. Give a run, a policy, or named arrays of numbers in "
            "an .npz or .safetensors file."
        ) from None
