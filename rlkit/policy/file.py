"""A whole policy in one safetensors file: weights by path, statistics, and a JSON description."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import math
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from rlkit.errors import Error, FileError
from rlkit.networks.description import Network
from rlkit.policy.heads import HEADS
from rlkit.policy.spec import PolicySpec
from rlkit.spaces.actions import codec_for
from rlkit.spaces.observations import Arrays, Encoder, Space
from rlkit.system.files import check_format, write_atomically

FORMAT = 1
STATISTICS = "normalization/"
MOST_BYTES = 4 * 2**30
MOST_HEADER_BYTES = 16 * 2**20
MOST_LAYERS = 1000
MOST_VALUES = 10**8  # in one space, or in one layer's output


class Saved(NamedTuple):
    """What a policy file holds."""

    spec: PolicySpec
    weights: Arrays
    statistics: Arrays
    info: dict[str, Any]


def write_policy(path: Path, saved: Saved) -> None:
    spec = saved.spec
    arrays = saved.weights | {STATISTICS + name: array for name, array in saved.statistics.items()}
    description = vars(spec) | {
        "format": FORMAT,
        "network": spec.network.describe(),
        "head": {"kind": spec.head.kind, **dataclasses.asdict(spec.head)},
        "statistics": sorted(saved.statistics),
        "info": saved.info,
    }
    description["checksum"] = _checksum(json.loads(json.dumps(description)), arrays)
    write_atomically(path, safetensors.numpy.save(arrays, {"rlkit": json.dumps(description)}))


def find_policy(path: Path, last: bool) -> Path:
    """The file that a path means: itself, or a run's best policy, or its last if none was evaluated."""
    try:
        return _find(path, last)
    except OSError as error:
        raise FileError(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.") from None


def _find(path: Path, last: bool) -> Path:
    if path.is_file():
        return path
    if not path.is_dir():
        raise FileError(f"{path} does not exist. Give a run folder or a policy's .safetensors file.")
    for name in ("last",) if last else ("best", "last"):
        if (path / f"{name}.safetensors").exists():
            return path / f"{name}.safetensors"
    if (path / "run.json").exists():
        raise FileError(f"The run {path} has saved no such policy yet. Let it train, or `rlkit resume` it.")
    if runs := sorted(str(file.parent) for file in path.glob("*/run.json")):
        raise FileError(f"{path} is a folder of runs. Name one of them, such as {runs[-1]}.")
    raise FileError(f"The folder {path} holds no run and no policy. Give the folder that training wrote.")


def read_policy(path: Path) -> Saved:
    """Checks that the parts fit together. Even with a Keras torso, this needs no Keras."""
    description, arrays = _open(path)
    with described_by(path):
        spec = _spec(description, arrays, path)
        statistics = {name: arrays[STATISTICS + name] for name in description["statistics"]}
        _check_fit(spec, statistics, path)
        _verify(description, arrays, path)
        weights = {name: arrays[name] for name in spec.network.paths}
        return Saved(spec, weights, statistics, dict(description["info"]))


def read_policy_arrays(path: Path) -> Arrays:
    """A policy's weights by path, and its statistics, without building it."""
    description, arrays = _open(path)
    _verify(description, arrays, path)
    return arrays


def read_policy_info(path: Path) -> dict[str, Any]:
    """The `info` of a policy file; empty if the file is missing or damaged."""
    try:
        description, arrays = _open(path)
        _verify(description, arrays, path)
    except FileError:
        return {}
    return dict(description["info"])


@contextlib.contextmanager
def described_by(path: Path) -> Iterator[None]:
    """Blames the file for what goes wrong in building from its description."""
    try:
        yield
    except FileError:
        raise
    except (Error, LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError) as error:
        raise _damaged(path, f"its description is wrong ({type(error).__name__}: {error})") from None


def _open(path: Path) -> tuple[dict[str, Any], Arrays]:
    """The description and the arrays of a policy file of a known format."""
    try:
        _check_size(path)
        with safetensors.safe_open(path, "numpy") as file:
            text = (file.metadata() or {}).get("rlkit")
            if text is None:
                raise FileError(f"{path} is a safetensors file, but not a policy. Give a file that rlkit wrote.")
            description = json.loads(text)
            check_format(path, "policy", description["format"], FORMAT)
            return description, {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except OSError as error:
        raise FileError(f"Cannot read {path}: {error}.") from None
    except (safetensors.SafetensorError, LookupError, TypeError, ValueError, RecursionError) as error:
        raise _damaged(path, f"it is cut short or is no policy file ({error})") from None


def _check_size(path: Path) -> None:
    size = path.stat().st_size
    with path.open("rb") as file:
        header = int.from_bytes(file.read(8), "little")
    if size > MOST_BYTES or MOST_HEADER_BYTES < header < size:
        raise FileError(
            f"{path} is too large: a policy may have {MOST_BYTES >> 30} GiB, "
            f"of which its description may take {MOST_HEADER_BYTES >> 20} MiB. Check that it is a policy."
        )


def _spec(description: dict[str, Any], arrays: Arrays, path: Path) -> PolicySpec:
    if len(description["network"]["layers"]) > MOST_LAYERS:
        raise FileError(f"{path} describes more than the {MOST_LAYERS} layers that a policy may have.")
    network = Network.from_description(description["network"])
    spaces = (description["observation_space"], description["action_space"])
    if max(*map(math.prod, network.shapes.values()), *map(_values, spaces)) > MOST_VALUES:
        raise FileError(f"{path} describes an array of more than the {MOST_VALUES:,} values allowed.")
    for name in [*network.paths, *(STATISTICS + name for name in description["statistics"])]:
        if name not in arrays:
            raise _damaged(path, f"the weight {name} is missing")
        if arrays[name].shape != network.paths.get(name, arrays[name].shape):
            raise _damaged(path, f"the weight {name} has shape {arrays[name].shape}, not {network.paths[name]}")
    head = dict(description["head"])
    fields = {field.name: description[field.name] for field in dataclasses.fields(PolicySpec)}
    fields["network"], fields["head"] = network, HEADS[head.pop("kind")](**head)
    fields["obs_keys"] = tuple(fields["obs_keys"])
    return PolicySpec(**fields)


def _values(space: Space) -> int:
    return sum(map(_values, space["spaces"])) if "spaces" in space else math.prod(map(int, space.get("shape", ())))


def _check_fit(spec: PolicySpec, statistics: Arrays, path: Path) -> None:
    """Refuses now what would otherwise fail, or broadcast, at the first action."""
    network, width = spec.network, codec_for(spec.action_space).width
    shapes = Encoder(spec.observation_space, spec.obs_keys, spec.image_layout).shapes
    if shapes != network.inputs or any(network.shapes[network.outputs[k]] != (width,) for k in spec.head.needs):
        raise _damaged(path, "its network does not fit its spaces")
    for name in {key.partition("/")[0] for key in statistics}:
        shift, scale = statistics[f"{name}/shift"], statistics[f"{name}/scale"]
        if shift.shape != shapes[name] or scale.shape not in (shapes[name], (1,)):
            raise _damaged(path, f"its normalisation of {name} does not fit its spaces")


def _verify(description: dict[str, Any], arrays: Arrays, path: Path) -> None:
    if _checksum(description, arrays) != description.get("checksum"):
        raise _damaged(path, "its contents do not match their checksum")


def _checksum(description: dict[str, Any], arrays: Arrays) -> int:
    """It covers the description too, where one wrong digit can move an action's bound."""
    checksum = zlib.crc32(json.dumps(description | {"checksum": 0}, sort_keys=True).encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(np.ascontiguousarray(arrays[name]).data, checksum)
    return checksum


def _damaged(path: Path, cause: str) -> FileError:
    return FileError(f"{path} is damaged: {cause}. Copy it again, or use the run's other policy.")
