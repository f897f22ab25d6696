"""Repeats each action of a single environment."""

from __future__ import annotations

import copy
from typing import Any

import gymnasium as gym
import numpy as np


class RepeatAction(gym.Wrapper[Any, Any, Any, Any]):
    """A wrapper that takes each action `count` times, or until the episode ends, and sums the rewards."""

    def __init__(self, env: gym.Env[Any, Any], count: int) -> None:
        super().__init__(env)
        self._count = count

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        total = 0.0
        for _ in range(self._count):
            # A copy, since the environment may change its action in place.
            observation, reward, terminated, truncated, info = self.env.step(copy.deepcopy(action))
            total += float(np.asarray(reward).item())
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, info
