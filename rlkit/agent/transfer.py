"""Transfer and fine-tuning: starts an agent from weights that were saved elsewhere."""

from __future__ import annotations

import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from rlkit.agent.scoped import Scoped
from rlkit.agent.settings import TransferSettings
from rlkit.checkpoints import newest_weights
from rlkit.errors import FileError, ScopeError
from rlkit.networks.keras_backend import KerasNetwork
from rlkit.policy.file import MOST_BYTES, REWARD_SCALE, STATISTICS, find_policy, read_policy_arrays
from rlkit.scopes import any_scope_vars, rest_of_path, scope_vars
from rlkit.spaces.normalizer import Normalizer, ObservationNormalizer
from rlkit.spaces.observations import Arrays, Encoder
from rlkit.system.files import user_path

# For an agent whose weights come from elsewhere, and that must not need the file it first started from.
NO_TRANSFER: dict[str, Any] = {"init_from": None, "init_include": (), "init_exclude": (), "init_rename": {}}
_NORMALIZATION = STATISTICS.rstrip("/")  # the scope that `init_exclude` knows it by


def start_from_file(scoped: Scoped, normalizer: Normalizer, encoder: Encoder, settings: TransferSettings) -> list[str]:
    """Loads the weights of `init_from`, with the normalisation that they learnt under. Returns a report.

    That of observations comes with a network's first layer, and that of rewards with the last layer of one that gives
    values. Each is frozen with those layers.
    """
    source = user_path(str(settings.init_from))
    arrays = _read_run(source) if settings.fine_tune and (source / "run.json").exists() else _read(source)
    stored = {key: arrays.pop(key) for key in list(arrays) if key.startswith(STATISTICS)}
    if unusable := [key for key, array in stored.items() if not _is_finite(array)]:
        raise FileError(f"{unusable[0]} in {source} is not finite numbers. Give a file that rlkit wrote.")
    excluded = [scope for scope in settings.init_exclude if scope != _NORMALIZATION]
    loaded, report = _load_weights(scoped.online(), arrays, source, replace(settings, init_exclude=tuple(excluded)))
    if _NORMALIZATION in settings.init_exclude:
        return report
    first, last = (paths & loaded for paths in _outer_layers(scoped))
    if (factor := stored.pop(REWARD_SCALE, None)) is not None and factor.shape == () and factor > 0 and last:
        normalizer.rewards.keep(float(factor), frozen=bool(last & scoped.frozen))
        report.append(f"Rewards start at the scale that those weights learnt with, {factor:.3g}.")
    if first:
        statistics = {key.removeprefix(STATISTICS): array.astype(np.float32) for key, array in stored.items()}
        report += _keep_statistics(normalizer.observations, encoder, statistics, bool(first & scoped.frozen))
    return report


def _outer_layers(scoped: Scoped) -> tuple[set[str], set[str]]:
    """Returns the path of a variable in each network's first layer, and in the last of each that gives values."""
    first, last = set(), set()
    for scope, built in scoped.networks.items():
        if paths := [f"{scope}/{path}" for path in built.variables]:
            first.add(paths[0])
            if isinstance(built, KerasNetwork) and built.network.outputs.keys() & {"q", "value"}:
                last.add(paths[-1])
    return first, last


def _keep_statistics(normalizer: ObservationNormalizer, encoder: Encoder, given: Arrays, frozen: bool) -> list[str]:
    """Gives the normaliser those of the `given` statistics that fit its inputs. Returns a report."""
    fitting: Arrays = {}
    for name, shape in encoder.normalized_shapes.items():
        own = {f"{name}/shift": shape, f"{name}/scale": shape}
        if all(key in given and given[key].shape == shape for key in own):
            fitting |= {key: given[key] for key in (*own, f"{name}/limit") if key in given}
    if given and not fitting:
        return ["Those weights learnt on observations of another shape, so their normalisation is left."]
    was_normalizing = bool(normalizer.statistics())
    normalizer.keep(fitting, frozen)
    if fitting:
        return ["Loaded the normalisation of observations too."]
    return ["Observations are not normalised, since those weights learnt on raw ones."] if was_normalizing else []


def _is_finite(array: np.ndarray) -> bool:
    return array.dtype.kind in "fiub" and bool(np.isfinite(array).all())


def _load_weights(
    variables: Mapping[str, Any], arrays: Arrays, source: Path, settings: TransferSettings
) -> tuple[set[str], list[str]]:
    """Assigns the `arrays` of a file, once all shapes are checked. Returns the paths that got one, and a report."""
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
        if not _is_finite(array):
            raise FileError(f"{theirs} in {source} is not finite numbers. Leave it out with init_exclude.")
    for path, theirs in pairs.items():
        variables[path].assign(arrays[theirs].astype(variables[path].dtype))
    report = [f"Loaded {len(pairs)} variables from {source}: {_layers(pairs)}."]
    if unused := [theirs for theirs in arrays if theirs not in pairs.values()]:
        report.append(f"Left in the file: {_layers(unused)}.")
    if fresh := [path for path in variables if path not in pairs]:
        report.append(f"Left as initialised: {_layers(fresh)}.")
    return set(pairs), report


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
