"""Action masks that are not in `info`: a Dict observation's entry, or a method's result. It needs NumPy alone.

Spaces are as `rlkit.envs.spaces.describe` gives them. These names may also mean something else in an environment,
so only one flag (0 or 1) for each action counts as a mask.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

KEY = "action_mask"  # in an info, and in a Dict observation
METHOD = "action_masks"


class MaskEntry(NamedTuple):
    """Reads the mask in a Dict observation. If frames are `stacked`, it is that of the newest."""

    width: int
    paths: tuple[tuple[Any, ...], ...]  # the keys that lead to each of its arrays
    stacked: bool

    def read(self, observation: Any) -> np.ndarray | None:
        """None if the observation holds no mask. The encoder reports one that is malformed."""
        try:
            return self._joined(self._parts(observation))
        except (LookupError, TypeError):
            return None

    def read_batch(self, observations: Any) -> list[np.ndarray | None]:
        """For a list of observations, or a batch as a vector environment gives it."""
        if isinstance(observations, list):
            return [self.read(observation) for observation in observations]
        return [self._joined(parts) for parts in zip(*self._parts(observations))]

    def read_array(self, batch: Any) -> np.ndarray | None:
        """Returns the masks [N, width] of a vector environment's batch, or None unless every row holds one."""
        try:
            parts = [np.asarray(part) for part in self._parts(batch)]
            if self.stacked:
                parts = [part[:, -1] for part in parts]
            return as_masks(np.concatenate([part.reshape(len(part), -1) for part in parts], axis=1), self.width)
        except (LookupError, TypeError, ValueError):
            return None

    def _parts(self, observation: Any) -> list[Any]:
        return [functools.reduce(operator.getitem, path, observation) for path in self.paths]

    def _joined(self, parts: Any) -> np.ndarray | None:
        return as_mask([part[-1] for part in parts] if self.stacked else parts, self.width)


def find_entry(observation_space: dict[str, Any], action_space: dict[str, Any], stacked: bool) -> MaskEntry | None:
    """The reader of the observations' entry, if there is one and it fits the action space.

    It is one array, a Tuple with one for each choice, or for a Dict or Tuple action nested as that is.
    """
    if KEY not in observation_space.get("keys", ()):
        return None
    entry, width = observation_space["spaces"][observation_space["keys"].index(KEY)], mask_width(action_space)
    parts = dict(leaves_of(entry))
    is_plain = entry["kind"] != "dict" and all(len(path) <= 1 for path in parts)
    mirrors = list(parts) == [path for path, part in leaves_of(action_space) if mask_width(part)]
    shapes = [part.get("shape", ())[stacked:] for part in parts.values()]
    fits = width and (is_plain or mirrors) and all(shapes) and sum(map(math.prod, shapes)) == width
    return MaskEntry(width, tuple((KEY, *path) for path in parts), stacked) if fits else None


def leaves_of(space: dict[str, Any], path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], dict[str, Any]]]:
    """Each space within nested Dicts and Tuples, after the keys that lead to it."""
    if "spaces" in space:
        for key, part in zip(space["keys"], space["spaces"]):
            yield from leaves_of(part, (*path, key))
    else:
        yield path, space


def mask_width(action_space: dict[str, Any]) -> int:
    """The number of flags in a mask: one for each value of each choice, or 0 where masks do not apply."""
    if "spaces" in action_space:
        return sum(map(mask_width, action_space["spaces"]))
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


def as_masks(values: Any, width: int) -> np.ndarray | None:
    """Returns a new int8 array [N, width] if `values` is an array of so many flags, and otherwise None."""
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "biuf" or values.shape[1:] != (width,):
        return None
    return values.astype(np.int8) if ((values == 0) | (values == 1)).all() else None


def _joined(value: Any) -> np.ndarray:
    if isinstance(value, Mapping):
        value = [value[key] for key in sorted(value, key=str)]
    if isinstance(value, tuple | list) and value and not np.isscalar(value[0]):
        return np.concatenate([_joined(part) for part in value if part is not None])
    return np.asarray(value, np.float64).ravel()
