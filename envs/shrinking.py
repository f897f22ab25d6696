"""Makes an environment's images smaller, for the setting `shrink_frames`."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box

from rlkit.envs.stacking import checked_copy
from rlkit.errors import EnvError


class ShrinkFrames(gym.ObservationWrapper[Any, Any, Any]):
    """A wrapper that averages each block of `factor` × `factor` pixels. Rows and columns left over are cut off."""

    def __init__(self, env: gym.Env[Any, Any], factor: int) -> None:
        super().__init__(env)
        space, self._name = env.observation_space, type(env.unwrapped).__name__
        is_image = isinstance(space, Box) and space.dtype == np.uint8 and len(space.shape) in (2, 3)
        if not is_image or not space.shape or min(space.shape[:2]) < factor:
            raise EnvError(
                f"shrink_frames needs uint8 images [height, width, channels] with sides of {factor} or more, and "
                f"{self._name} gives {space}. Leave it out."
            )
        height, width, *channels = space.shape
        self._factor, self._size = factor, (height // factor, width // factor)
        self.observation_space = Box(0, 255, (*self._size, *channels), np.uint8)

    def observation(self, observation: Any) -> np.ndarray:
        image = checked_copy(self._name, self.env.observation_space, observation)
        factor, (height, width) = self._factor, self._size
        rows = sum(image[row : height * factor : factor].astype(np.uint32) for row in range(factor))
        sums = sum(np.asarray(rows)[:, column : width * factor : factor] for column in range(factor))
        return np.asarray((sums + factor**2 // 2) // factor**2, np.uint8)
