"""Stacks an environment's latest observations."""

from __future__ import annotations

import copy
import functools
from collections import deque
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array

from rlkit.errors import EnvError


def stack_frames(env: gym.Env[Any, Any], count: int) -> gym.Env[Any, Any]:
    """Stacks `count` frames with Gymnasium's wrapper. That neither copies nor casts, so it gets checked copies."""
    receive = functools.partial(checked_copy, type(env.unwrapped).__name__, env.observation_space)
    return gym.wrappers.FrameStackObservation(gym.wrappers.TransformObservation(env, receive, None), count)


class FrameStack:
    """The latest observations of one agent of a team. As in Gymnasium's wrapper, the first one fills the stack.

    Args:
        name: What errors call the environment.
        space: The space of one observation.
        count: The number of frames.
    """

    def __init__(self, name: str, space: spaces.Space[Any], count: int) -> None:
        self._name = name
        self._space = space
        self._count = count
        self._frames: deque[Any] = deque(maxlen=count)

    def push(self, observation: Any) -> Any:
        """Adds an observation, and returns the stack [count, ...] with the newest last."""
        self._frames.append(checked_copy(self._name, self._space, observation))
        while len(self._frames) < self._count:
            self._frames.append(self._frames[-1])
        stack: Any = create_empty_array(self._space, self._count)
        return concatenate(self._space, self._frames, stack)


def checked_copy(name: str, space: spaces.Space[Any], value: Any) -> Any:
    """Returns a copy of an observation of the environment `name`, with the dtypes and shapes of its space."""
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
