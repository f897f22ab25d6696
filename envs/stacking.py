"""Stacks an environment's latest observations."""

from __future__ import annotations

import copy
import functools
from collections import deque
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array

from rlkit.envs.batch import Actions, BatchWrapper, EnvBatch, Step
from rlkit.envs.masks import leaves_of
from rlkit.envs.rows import as_batch, map_leaves
from rlkit.envs.spaces import describe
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


class StackedBatch(BatchWrapper):
    """A batch whose observations are each row's latest `count`, as arrays [N, count, ...] with the newest last."""

    def __init__(self, batch: EnvBatch, count: int) -> None:
        super().__init__(batch)
        self._space = batch.observation_space
        if others := [part["name"] for _, part in leaves_of(describe(self._space)) if "shape" not in part]:
            raise EnvError(
                f"frame_stack cannot stack the {others[0]} in the observations of the vector environment {self.name}. "
                "Remove that entry, or pass a callable that makes one environment."
            )
        self.observation_space = batch_space(self._space, count)
        self._stacks: Any = create_empty_array(self.observation_space, self.num_envs)

    def reset(self) -> Step:
        step = self.batch.reset()
        self._push(step.observations, np.arange(self.num_envs))
        return step._replace(observations=self._stacks)

    def step(self, actions: Actions) -> Step:
        step = self.batch.step(actions)
        ends = step.ends
        if ends is not None and len(rows := np.flatnonzero(ends.is_last & ends.valid)):
            finals = map_leaves(lambda stack: stack[rows], self._space, self._stacks)
            self._move_on(finals, as_batch(self._space, ends.final_observations))
            ends = ends._replace(final_observations=finals)
        self._push(step.observations, None if ends is None else np.flatnonzero(ends.is_last))
        return step._replace(observations=self._stacks, ends=ends)

    def _push(self, observations: Any, starting: np.ndarray | None) -> None:
        """Adds an observation to each stack. In the rows [M] that are `starting` an episode, it fills the stack."""

        def fill(stack: np.ndarray) -> None:
            stack[starting] = stack[starting, -1:]

        self._move_on(self._stacks, observations)
        if starting is not None:
            map_leaves(fill, self._space, self._stacks)

    def _move_on(self, stacks: Any, observations: Any) -> None:
        def move_on(stack: np.ndarray, newest: Any) -> None:
            if np.shape(newest) != stack[:, -1].shape:
                raise ValueError(f"an array has the shape {np.shape(newest)}")
            stack[:, :-1] = stack[:, 1:]
            stack[:, -1] = newest

        try:
            map_leaves(move_on, self._space, stacks, observations)
        except (LookupError, TypeError, ValueError) as error:
            raise EnvError(
                f"{self.name}: reset() and step() must give a batch of observations in {self._space}, but that failed "
                f"with {error!r:.80}. Fix it."
            ) from None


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
