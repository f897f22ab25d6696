"""Tells a task's own rewards from those that wrappers make of them."""

from __future__ import annotations

import contextlib
import math
import warnings
from typing import Any

import gymnasium as gym
import numpy as np

TASK_RETURN = "rlkit/task_return"  # in the info of an episode's last step, where it is not the sum of the rewards


def reward_warning(wrapper: str) -> str:
    """Returns the warning about a wrapper, given by its name, that changes rewards."""
    return (
        f"{wrapper} changes rewards, so the returns that are reported are not the task's own. To change only what is "
        "learnt from, put it in train_wrappers, or use clip_reward or normalize_reward."
    )


class RewardTally:
    """The sum of an environment's rewards, and for a team also each agent's.

    It replaces the object's `step`, since a wrapper would hide the attributes that the user's wrappers read and set.
    """

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        self.total, self._step = 0.0, env.step
        self.by_agent: dict[Any, float] = {}
        env.step = self  # type: ignore[method-assign]

    def __call__(self, action: Any) -> Any:
        result = self._step(action)
        with contextlib.suppress(TypeError, ValueError, LookupError):  # the worker names a malformed result
            self._add(result[1])
        return result

    def _add(self, rewards: Any) -> None:
        if not isinstance(rewards, dict):
            self.total += float(np.asarray(rewards).item())
            return
        for agent, reward in rewards.items():
            number = float(np.asarray(reward).item())
            self.total += number
            self.by_agent[agent] = self.by_agent.get(agent, 0.0) + number


class TaskReturn(gym.Wrapper[Any, Any, Any, Any]):
    """A wrapper that reports each episode's return as `tally` saw it, beneath the wrappers for training."""

    def __init__(self, env: gym.Env[Any, Any], tally: RewardTally) -> None:
        super().__init__(env)
        self._tally = tally

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        result = self.env.reset(**kwargs)
        self._tally.total = 0.0
        return result

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            info = info | {TASK_RETURN: self._tally.total}
        return observation, reward, terminated, truncated, info


class RewardWatch:
    """A watch that warns once if a step of `env` earns something else than `tally` saw beneath the wrappers `names`."""

    def __init__(self, env: gym.Env[Any, Any], tally: RewardTally, names: str) -> None:
        self._inner, self._outer, self._names = tally, RewardTally(env), names
        self._warned = False
        env.step = self  # type: ignore[method-assign]

    def __call__(self, action: Any) -> Any:
        self._inner.total = self._outer.total = 0.0
        result = self._outer(action)
        if not self._warned and not math.isclose(self._inner.total, self._outer.total, rel_tol=1e-5, abs_tol=1e-6):
            self._warned = True
            warnings.warn(reward_warning(f"A wrapper among {self._names}"), stacklevel=1)
        return result
