"""Stacks an environment's latest observations."""

from __future__ import annotations

import copy
import functools
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rlkit.errors import EnvError


def stack_frames(env: gym.Env[Any, Any], count: int) -> gym.Env[Any, Any]:
    """Frame stacking. Gymnasium's wrapper neither copies nor casts what it is given, so it gets checked copies."""
    receive = functools.partial(checked_copy, type(env.unwrapped).__name__, env.observation_space)
    return gym.wrappers.FrameStackObservation(gym.wrappers.TransformObservation(env, receive, None), count)


def checked_copy(name: str, space: spaces.Space[Any], value: Any) -> Any:
    """A copy of an observation of the environment `name`, with the dtypes and shapes of its space."""
    try:
        if isinstance(space, spaces.Dict):
            return {key: checked_copy(name, part, value[key]) for key, part in space.items()}
        if isinstance(space, spaces.Tuple):
            return tuple(checked_copy(name, part, value[index]) for index, part in enumerate(space))
        if space.shape is None:
            return copy.deepcopy(value)
        if (array := np.array(value, space.dtype)).shape == space.shape:
            return array
        received = f"shape {array.shape}"
    except (LookupError, TypeError, ValueError, OverflowError):
        received = f"{value!r:.80}"
    raise EnvError(f"{name}: reset() and step() must give observations in {space}, but one gave {received}. Fix it.")
