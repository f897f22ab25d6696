"""Action masks that are not in `info`: a Dict observation's entry, or a method's result. It needs NumPy alone.

Spaces are as `rlkit.envs.spaces.describe` gives them. These names may also mean something else in an environment,
so only one flag (0 or 1) for each action counts as a mask.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

KEY = "action_mask"  # in an info, and in a Dict observation
METHOD = "action_masks"


class MaskEntry(NamedTuple):
    """Reads the mask in a Dict observation. If frames are `stacked`, it is that of the newest."""

    width: int
    in_parts: bool  # a Tuple with one mask for each choice
    stacked: bool

    def read(self, observation: Any) -> np.ndarray | None:
        """None if the observation holds no mask. The encoder reports one that is malformed."""
        try:
            parts = observation[KEY] if self.in_parts else [observation[KEY]]
            return as_mask([part[-1] for part in parts] if self.stacked else parts, self.width)
        except (LookupError, TypeError):
            return None

    def read_batch(self, observations: Any) -> list[np.ndarray | None]:
        """For a list of observations, or a batch as a vector environment gives it."""
        if not isinstance(observations, list):
            entries = zip(*observations[KEY]) if self.in_parts else observations[KEY]
            observations = [{KEY: entry} for entry in entries]
        return [self.read(observation) for observation in observations]


def find_entry(observation_space: dict[str, Any], action_space: dict[str, Any], stacked: bool) -> MaskEntry | None:
    """The reader of the observations' entry, if there is one and it fits the action space."""
    if KEY not in observation_space.get("keys", ()):
        return None
    entry, width = observation_space["spaces"][observation_space["keys"].index(KEY)], mask_width(action_space)
    in_parts = entry["kind"] == "tuple"
    shapes = [part.get("shape", ())[stacked:] for part in (entry["spaces"] if in_parts else [entry])]
    fits = width and all(shapes) and sum(map(math.prod, shapes)) == width
    return MaskEntry(width, in_parts, stacked) if fits else None


def mask_width(action_space: dict[str, Any]) -> int:
    """The number of flags in a mask: one for each value of each choice, or 0 where masks do not apply."""
    if action_space["kind"] == "multi_binary":
        return 2 * math.prod(action_space["shape"])
    return sum(action_space.get("sizes", ()))


def as_mask(value: Any, width: int) -> np.ndarray | None:
    """A new int8 array of `width` flags, or None if `value` is anything else."""
    try:
        flat = _joined(value)
    except (TypeError, ValueError):
        return None
    return flat.astype(np.int8) if len(flat) == width and set(flat.tolist()) <= {0, 1} else None


def _joined(value: Any) -> np.ndarray:
    if isinstance(value, tuple | list) and value and not np.isscalar(value[0]):
        return np.concatenate([_joined(part) for part in value])
    return np.asarray(value, np.float64).ravel()
