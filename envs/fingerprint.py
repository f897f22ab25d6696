"""Tells apart environments that have no id, such as those of two lambdas, by what they are made of."""

from __future__ import annotations

import inspect
import zlib
from typing import Any

from gymnasium.vector import SyncVectorEnv

from rlkit.envs import inspection
from rlkit.system.secrets import without_secrets

# These wrappers check, record or draw, and these arguments vary between the copies or the runs of one task.
_INCIDENTAL_MODULES = ("gymnasium.wrappers.common", "gymnasium.wrappers.rendering")
_INCIDENTAL_ARGUMENTS = {"seed", "render_mode", "num_envs", "vectorization_mode"}


def fingerprint(env: Any) -> str:
    """Returns a checksum of the time limit of a new `env`, and of the classes and arguments of its layers."""
    if isinstance(env.unwrapped, SyncVectorEnv):
        return fingerprint(env.unwrapped.envs[0])
    layers = [env.unwrapped] if inspection.is_team(env) else inspection.layers(env)
    parts = [(type(x).__name__, _arguments(x)) for x in layers if type(x).__module__ not in _INCIDENTAL_MODULES]
    return f"{zlib.crc32(repr((inspection.time_limit(env), parts)).encode()):08x}"


def _arguments(layer: Any) -> list[tuple[str, Any]]:
    """Returns the plain arguments that `gymnasium.make` noted, or that the constructor kept under their own names."""
    attributes = vars(layer)
    try:
        names = list(inspect.signature(type(layer).__init__).parameters)
    except ValueError:  # a native class may have no signature
        names = []
    found = dict(getattr(attributes.get("spec"), "kwargs", {})) | {x: attributes[x] for x in names if x in attributes}
    plain = {name: x for name, x in found.items() if name not in _INCIDENTAL_ARGUMENTS and _is_plain(x)}
    return sorted(without_secrets(plain).items())  # a new token makes no new task


def _is_plain(value: Any) -> bool:
    """A list is not, since it may be one that the environment fills."""
    return all(map(_is_plain, value)) if isinstance(value, tuple) else isinstance(value, int | float | str)
