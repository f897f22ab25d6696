"""Starts an agent from weights that were saved elsewhere."""

from __future__ import annotations

import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from rlkit.acting.observations import Arrays
from rlkit.acting.policy_file import MOST_BYTES, STATISTICS, find_policy, read_policy_arrays
from rlkit.errors import FileError, ScopeError
from rlkit.learning.settings import AgentSettings
from rlkit.scopes import any_scope_vars, rest_of_path, scope_vars


def load_weights(variables: Mapping[str, Any], settings: AgentSettings) -> tuple[list[str], Arrays]:
    """Assigns what `init_from` holds, once all shapes are checked. Gives a report and the file's statistics."""
    source = Path(str(settings.init_from)).expanduser()
    arrays = _read(source)
    statistics = {k.removeprefix(STATISTICS): arrays.pop(k) for k in list(arrays) if k.startswith(STATISTICS)}
    chosen = set(any_scope_vars(arrays, settings.init_include or [None]))
    chosen -= any_scope_vars(arrays, settings.init_exclude).keys()
    for scope in settings.init_rename:
        scope_vars(arrays, scope)  # a rename that matches nothing is a mistake
    ours = {theirs: _renamed(theirs, settings.init_rename) for theirs in arrays if theirs in chosen}
    pairs = {path: theirs for theirs, path in ours.items() if path in variables}
    if not pairs:
        raise ScopeError(
            f"Nothing chosen from {source} has a place in this agent. It offers {_layers(ours.values())}, "
            f"and the agent has {_layers(variables)}. Pair them with init_rename, as THEIRS=OURS."
        )
    if len(pairs) < sum(path in variables for path in ours.values()):
        raise ScopeError("init_rename sends two arrays to the same variable. Leave one out with init_exclude.")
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


def _renamed(path: str, renames: Mapping[str, str]) -> str:
    for theirs, ours in renames.items():
        if (rest := rest_of_path(path, theirs)) is not None:
            return f"{ours.strip('/')}/{rest}".strip("/")
    return path


def _layers(paths: Iterable[str]) -> str:
    names = list(dict.fromkeys(path.rpartition("/")[0] or path for path in paths))
    return ", ".join(names[:12]) + (f" and {len(names) - 12} more" if len(names) > 12 else "") or "nothing"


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
