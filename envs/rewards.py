"""Tells a task's own rewards from those that wrappers make of them."""

from __future__ import annotations

import math
from typing import Any

import gymnasium as gym
import numpy as np

TASK_RETURN = "rlkit/task_return"  # in the info of an episode's last step, where it is not the sum of the rewards


def as_number(reward: Any) -> float:
    """Returns a reward as a float, or NaN if it is not one number, as when a wrapper above it weighs objectives."""
    try:
        return float(np.asarray(reward).item())
    except (TypeError, ValueError):
        return math.nan


class RewardTally:
    """The sum of an environment's rewards.

    It replaces the object's `step`, since a wrapper would hide the attributes that the user's wrappers read and set.
    """

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        self.total, self._step = 0.0, env.step
        env.step = self  # type: ignore[method-assign]

    def __call__(self, action: Any) -> Any:
        result = self._step(action)
        self.total += as_number(result[1]) if isinstance(result, tuple | list) and len(result) > 1 else math.nan
        return result


class TaskReturn(gym.Wrapper[Any, Any, Any, Any]):
    """A wrapper that reports each episode's return as `tally` saw it, beneath the wrappers that may change rewards."""

    def __init__(self, env: gym.Env[Any, Any], tally: RewardTally) -> None:
        super().__init__(env)
        self.tally = tally

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        result = self.env.reset(**kwargs)
        self.tally.total = 0.0
        return result

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if (terminated or truncated) and math.isfinite(self.tally.total):
            info = info | {TASK_RETURN: self.tally.total}
        return observation, reward, terminated, truncated, info
