"""A policy file is a safetensors file with weights by path, normalisation statistics and a JSON description."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import math
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from rlkit.errors import Error, FileError, SpaceError
from rlkit.migrations.policy import FORMAT, migrate
from rlkit.networks.description import Network
from rlkit.policy.heads import HEADS
from rlkit.policy.spec import PolicySpec
from rlkit.spaces.actions import NestedActions, action_encoder_for
from rlkit.spaces.observations import Arrays, Space
from rlkit.spaces.settings import Reading
from rlkit.system import limits
from rlkit.system.files import check_format, parse_json, read_json, write_atomically
from rlkit.system.secrets import without_secrets

STATISTICS = "normalization/"
REWARD_SCALE = STATISTICS + "reward_scale"
MOST_BYTES = limits.MOST_POLICY_BYTES
_ROOM_TO_GROW = 2**16  # bytes of the header, for the `info` and the statistics that training adds


class Saved(NamedTuple):
    """This is what a policy file holds."""

    spec: PolicySpec
    weights: Arrays
    statistics: Arrays
    info: dict[str, Any]
    reward_scale: float | None = None  # the factor on the rewards that its values learnt from, if that is known


def write_policy(path: Path, saved: Saved) -> None:
    """Writes a policy file atomically, unless it would be too large to load.

    Args:
        path: The file, which is replaced if it exists.
        saved: Its contents.
    """
    description, arrays = _contents(saved)
    data = safetensors.numpy.save(arrays, {"rlkit": json.dumps(description)})
    _check_size(path, len(data), int.from_bytes(data[:8], "little"))
    write_atomically(path, data)


def check_storable(saved: Saved) -> None:
    """Refuses contents that would not come back from their file unchanged. Training checks before its first step."""
    name = Path("Its file")
    try:
        description, arrays = _contents(saved)
        header = len(json.dumps(json.dumps(description))) + sum(len(key) + 128 for key in arrays) + _ROOM_TO_GROW
        _check_size(name, header + sum(array.nbytes for array in arrays.values()), header)
        loaded = _saved(description, arrays, name).spec
        if (loaded.observation_space, loaded.action_space) != (saved.spec.observation_space, saved.spec.action_space):
            raise TypeError("a key of its spaces would change")
    except (FileError, TypeError, ValueError) as error:
        raise SpaceError(
            f"This agent's policy could not be saved and loaded again. {str(error).partition('. ')[0].rstrip('.')}. "
            "Give Dict spaces text for keys, give a large Box one low and one high for all its values, "
            "or make the network smaller."
        ) from None


def _contents(saved: Saved) -> tuple[dict[str, Any], Arrays]:
    """Returns the description, as JSON gives it back, and the arrays."""
    spec = saved.spec
    arrays = saved.weights | {STATISTICS + name: array for name, array in saved.statistics.items()}
    description = vars(spec) | {
        "format": FORMAT,
        "reading": vars(spec.reading),
        "network": spec.network.describe(),
        "head": {"kind": spec.head.kind, **dataclasses.asdict(spec.head)},
        "env": without_secrets(spec.env),
        "statistics": sorted(saved.statistics),
        "info": saved.info,
        "reward_scale": saved.reward_scale,
    }
    description = parse_json(json.dumps(description))
    return description | {"checksum": _checksum(description, arrays)}, arrays


def find_policy(path: Path, last: bool) -> Path:
    """Returns the policy file that a path stands for.

    Args:
        path: A policy file, or a run's folder. A run stands for its best policy, or its last if none was evaluated.
        last: Whether to take a run's last policy even if it has a best.
    """
    try:
        return _find(path, last)
    except OSError as error:
        raise FileError(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.") from None


def _find(path: Path, last: bool) -> Path:
    if path.is_file():
        return path
    if not path.is_dir():
        raise FileError(f"{path} does not exist. Give a run folder or a policy's .safetensors file.")
    names = ("last",) if last else ("best", "last")
    for name in names:
        if (path / f"{name}.safetensors").exists():
            return path / f"{name}.safetensors"
    if (path / "run.json").exists():
        raise FileError(f"The run {path} has saved no such policy yet. Let it train, or `rlkit resume` it.")
    if runs := sorted(str(file.parent) for file in path.glob("*/run.json")):
        raise FileError(f"{path} is a folder of runs. Name one of them, such as {runs[-1]}.")
    raise FileError(f"The folder {path} holds no run and no policy. Give the folder that training wrote.")


def read_policy(path: Path) -> Saved:
    """Returns the contents of the file at `path`, checked against each other. It never needs Keras."""
    return _saved(*_open(path), path)


def _saved(stored: dict[str, Any], stored_arrays: Arrays, path: Path) -> Saved:
    """Migrates and checks what a file stores. The checksum comes last, since other checks can say what is wrong."""
    with described_by(path):
        description, arrays = migrate(stored, stored_arrays, lambda: _run_around(path))
        spec = _spec(description, arrays, path)
        statistics = {name: arrays[STATISTICS + name] for name in description["statistics"]}
        _check_fit(spec, statistics, path)
        _verify(stored, stored_arrays, path)
        weights = {name: arrays[name] for name in spec.network.paths}
        return Saved(spec, weights, statistics, dict(description["info"]), description["reward_scale"])


def _run_around(path: Path) -> dict[str, Any]:
    """Returns the content of `run.json` if the policy file at `path` is in a run's folder, and else an empty dict."""
    folder = path.parent.parent if path.parent.name == "snapshots" else path.parent
    with contextlib.suppress(OSError, ValueError, TypeError, FileError):
        return dict(read_json(folder / "run.json"))
    return {}


def read_policy_arrays(path: Path) -> Arrays:
    """Returns the weights and the normalisation in the file at `path`, without building the policy."""
    description, arrays = _open(path)
    _verify(description, arrays, path)
    with described_by(path):
        description, arrays = migrate(description, arrays)
        scale = description["reward_scale"]
        return arrays if scale is None else arrays | {REWARD_SCALE: np.array(float(scale))}


def read_policy_info(path: Path) -> dict[str, Any]:
    """Returns the `info` of the file at `path`, or an empty dict if the file is missing or damaged."""
    try:
        description, arrays = _open(path)
        _verify(description, arrays, path)
    except FileError:
        return {}
    return info if isinstance(info := description.get("info"), dict) else {}


@contextlib.contextmanager
def described_by(path: Path) -> Iterator[None]:
    """Reports any error in building from the file's description as damage to the file."""
    try:
        yield
    except FileError:
        raise
    except (Error, LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError) as error:
        raise _damaged(path, f"its description is wrong ({type(error).__name__}: {error})") from None


def _open(path: Path) -> tuple[dict[str, Any], Arrays]:
    """Returns the description and the arrays of a policy file of a known format."""
    try:
        if path.exists() and not path.is_file():
            raise _damaged(path, "it is not a regular file")
        with path.open("rb") as raw:
            _check_size(path, path.stat().st_size, int.from_bytes(raw.read(8), "little"))
        with safetensors.safe_open(path, "numpy") as file:
            text = (file.metadata() or {}).get("rlkit")
            if text is None:
                raise FileError(f"{path} is a safetensors file, but not a policy. Give a file that rlkit wrote.")
            description = parse_json(text)
            check_format(path, "policy", description["format"], FORMAT)
            return description, {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except OSError as error:
        raise FileError(f"Cannot read {path}: {error}.") from None
    except (safetensors.SafetensorError, LookupError, TypeError, ValueError) as error:
        raise _damaged(path, f"it is cut short or is no policy file ({error})") from None


def _check_size(path: Path, size: int, header: int) -> None:
    if size > MOST_BYTES or limits.MOST_HEADER_BYTES < header < size:
        raise FileError(
            f"{path} is too large: a policy may have {limits.in_units(MOST_BYTES)}, of which its description may "
            f"take {limits.in_units(limits.MOST_HEADER_BYTES)}. Check that it is a policy."
        )


def _spec(description: dict[str, Any], arrays: Arrays, path: Path) -> PolicySpec:
    if len(description["network"]["layers"]) > limits.MOST_LAYERS:
        raise FileError(f"{path} describes more than the {limits.MOST_LAYERS} layers that a policy may have.")
    spaces = (description["observation_space"], description["action_space"])
    _check_values([*map(_values, spaces), *map(_size, description["network"]["inputs"].values())], path)
    network = Network.from_description(description["network"])
    _check_values(map(_size, network.shapes.values()), path)
    for name in [*network.paths, *(STATISTICS + name for name in description["statistics"])]:
        if name not in arrays:
            raise _damaged(path, f"the weight {name} is missing")
        if arrays[name].shape != network.paths.get(name, arrays[name].shape):
            raise _damaged(path, f"the weight {name} has shape {arrays[name].shape}, not {network.paths[name]}")
    head = dict(description["head"])
    values = {field.name: description[field.name] for field in dataclasses.fields(PolicySpec)}
    values["network"], values["head"] = network, HEADS[head.pop("kind")](**head)
    reading: dict[str, Any] = {key: tuple(x) if isinstance(x, list) else x for key, x in values["reading"].items()}
    values["reading"] = Reading(**reading)
    return PolicySpec(**values)


def _check_values(sizes: Iterable[int], path: Path) -> None:
    if max(sizes) > limits.MOST_VALUES:
        raise FileError(f"{path} describes an array of more than the {limits.MOST_VALUES:,} values allowed.")


def _values(space: Space) -> int:
    if any(abs(number) > limits.MOST_COUNT for key in ("starts", "sizes") for number in space.get(key, ())):
        raise ValueError("a discrete space must fit in 64 bits")
    if "row" in space:
        return _values(space["row"])
    return sum(map(_values, space["spaces"])) if "spaces" in space else _size(space.get("shape", ()))


def _size(shape: Sequence[int]) -> int:
    if len(shape) > limits.MOST_AXES or not all(isinstance(length, int) and length >= 0 for length in shape):
        raise ValueError(f"a shape must have at most {limits.MOST_AXES} axes, each of a whole length")
    return math.prod(shape)


def _check_fit(spec: PolicySpec, statistics: Arrays, path: Path) -> None:
    """Refuses now what would otherwise fail, or broadcast, at the first action."""
    network, actions = spec.network, action_encoder_for(spec.action_space)
    if isinstance(actions, NestedActions):
        widths = actions.output_widths
    else:
        widths = dict.fromkeys(spec.head.needs, actions.width)
    found = {name: network.shapes[network.outputs[name]] for name in spec.head.needs}
    encoder = spec.encoder(for_critic=True)
    shapes = encoder.normalized_shapes
    if encoder.shapes != network.inputs or found != {name: (width,) for name, width in widths.items()}:
        raise _damaged(path, "its network does not fit its spaces")
    for name in {key.partition("/")[0] for key in statistics}:
        shift, scale = statistics[f"{name}/shift"], statistics[f"{name}/scale"]
        if shift.shape != shapes[name] or scale.shape != shapes[name] or np.ndim(statistics.get(f"{name}/limit", 0)):
            raise _damaged(path, f"its normalisation of {name} does not fit its spaces")


def _verify(description: dict[str, Any], arrays: Arrays, path: Path) -> None:
    if _checksum(description, arrays) != description.get("checksum"):
        raise _damaged(path, "its contents do not match their checksum")


def _checksum(description: dict[str, Any], arrays: Arrays) -> int:
    """Returns the CRC-32 of the arrays and of the description, where one wrong digit can move an action's bound."""
    checksum = zlib.crc32(json.dumps(description | {"checksum": 0}, sort_keys=True).encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(np.ascontiguousarray(arrays[name]).data, checksum)
    return checksum


def _damaged(path: Path, cause: str) -> FileError:
    return FileError(f"{path} is damaged: {cause}. Copy it again, or use the run's other policy.")
