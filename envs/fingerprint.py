"""Tells apart environments that have no id, such as those of two lambdas, by what they are made of."""

from __future__ import annotations

import inspect
import zlib
from typing import Any

import numpy as np
from gymnasium.vector import SyncVectorEnv

from rlkit.envs import inspection
from rlkit.system.secrets import without_secrets

# These wrappers check, record or draw, and these arguments vary between the copies or the runs of one task.
_INCIDENTAL_MODULES = ("gymnasium.wrappers.common", "gymnasium.wrappers.rendering")
_INCIDENTAL_ARGUMENTS = {"seed", "render_mode", "num_envs", "vectorization_mode"}
_DEEPEST = 4  # lists and dicts within each other


def fingerprint(env: Any) -> str:
    """Returns a checksum of the time limit of a new `env`, and of the classes and arguments of its layers."""
    if isinstance(env.unwrapped, SyncVectorEnv):
        return fingerprint(env.unwrapped.envs[0])
    layers = [env.unwrapped] if inspection.is_team(env) else inspection.layers(env)
    parts = [(type(x).__name__, _arguments(x)) for x in layers if type(x).__module__ not in _INCIDENTAL_MODULES]
    return f"{zlib.crc32(repr((inspection.time_limit(env), parts)).encode()):08x}"


def _arguments(layer: Any) -> list[tuple[str, Any]]:
    """Returns the arguments that `gymnasium.make` noted, or that the constructor kept under their own names."""
    attributes = vars(layer)
    try:
        names = list(inspect.signature(type(layer).__init__).parameters)
    except ValueError:  # a native class may have no signature
        names = []
    found = dict(getattr(attributes.get("spec"), "kwargs", {})) | {x: attributes[x] for x in names if x in attributes}
    given = {name: _as_data(x) for name, x in found.items() if name not in _INCIDENTAL_ARGUMENTS}
    return sorted(without_secrets(given).items())  # a new token makes no new task


def _as_data(value: Any, depth: int = 0) -> Any:
    """Returns what an argument holds, in a form that is the same in every process. Other objects come to None."""
    if isinstance(value, int | float | str):
        return value
    if isinstance(value, np.ndarray | np.generic):
        return None if value.dtype.hasobject else (value.shape, zlib.crc32(value.tobytes()))
    if depth == _DEEPEST:
        return None
    if isinstance(value, list | tuple):
        return [_as_data(item, depth + 1) for item in value]
    if isinstance(value, dict):
        keys = sorted((key for key in value if isinstance(key, str | int)), key=str)
        return {key: _as_data(value[key], depth + 1) for key in keys if key not in _INCIDENTAL_ARGUMENTS}
    return None
