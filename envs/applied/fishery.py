"""The yearly catch from a stock of fish that grows slowly, so that the best policy is a patient one."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import spaces

from rlkit.envs.applied.task import Task

_CAPACITY, _GROWTH, _NOISE = 1000.0, 0.1, 0.05  # of logistic growth
_LARGEST_SHARE = 0.3


class Fishery(Task):
    """The action is the share of the stock that is caught, the observation is the stock, and the reward is the catch.

    The reference is constant escapement (Reed, 1979): it leaves the stock that grows the most. The naive rule catches
    the rate at which a small stock grows.
    """

    length = 200

    def __init__(self) -> None:
        self.observation_space = spaces.Box(0, np.inf, (1,), np.float32)
        self.action_space = spaces.Box(0, _LARGEST_SHARE, (1,), np.float32)

    def begin(self) -> None:
        self.stock = self.np_random.uniform(0.1, 0.9) * _CAPACITY

    def advance(self, action: Any) -> float:
        catch = float(action[0]) * self.stock
        left = self.stock - catch
        luck = self.np_random.lognormal(-(_NOISE**2) / 2, _NOISE)
        self.stock = luck * left * (1 + _GROWTH * (1 - left / _CAPACITY))
        return catch

    def observe(self) -> np.ndarray:
        return np.array([self.stock], np.float32)

    def reference(self, observation: np.ndarray) -> np.ndarray:
        return np.clip(1 - _CAPACITY / 2 / observation, 0, _LARGEST_SHARE)

    def naive(self, observation: np.ndarray) -> np.ndarray:
        return np.array([_GROWTH], np.float32)
