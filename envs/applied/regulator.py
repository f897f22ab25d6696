"""A linear-quadratic regulator: the temperatures of four rooms in a row, with a heat pump at each end."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from gymnasium import spaces

from rlkit.envs.applied.task import Task

_DRIFT = np.array([[0.88, 0.1, 0, 0], [0.1, 0.78, 0.1, 0], [0, 0.1, 0.78, 0.1], [0, 0, 0.1, 0.88]])
_PUMPS = np.array([[0.3, 0], [0, 0], [0, 0], [0, 0.3]])
_DISCOMFORT, _ENERGY = np.diag([1.0, 4.0, 4.0, 1.0]), 0.5 * np.eye(2)
_NOISE, _MOST_POWER = 0.2, 10.0


class Regulator(Task):
    """The action is the two pumps' power, and the observation is each room's distance from its set point.

    The reference is the optimal gain, from the Riccati equation. The naive rule leaves the pumps off.
    """

    length = 100

    def __init__(self) -> None:
        self.observation_space = spaces.Box(-np.inf, np.inf, (4,), np.float32)
        self.action_space = spaces.Box(-_MOST_POWER, _MOST_POWER, (2,), np.float32)

    def begin(self) -> None:
        self.errors = self.np_random.normal(0, 1, 4)

    def advance(self, action: Any) -> float:
        cost = self.errors @ _DISCOMFORT @ self.errors + action @ _ENERGY @ action
        self.errors = _DRIFT @ self.errors + _PUMPS @ action + self.np_random.normal(0, _NOISE, 4)
        return -cost

    def observe(self) -> np.ndarray:
        return self.errors.astype(np.float32)

    def reference(self, observation: np.ndarray) -> np.ndarray:
        return np.clip(-_gain() @ observation, -_MOST_POWER, _MOST_POWER).astype(np.float32)

    def naive(self, observation: np.ndarray) -> np.ndarray:
        return np.zeros(2, np.float32)


@functools.cache
def _gain() -> np.ndarray:
    cost_to_go = _DISCOMFORT
    for _ in range(1000):
        gain = np.linalg.solve(_ENERGY + _PUMPS.T @ cost_to_go @ _PUMPS, _PUMPS.T @ cost_to_go @ _DRIFT)
        cost_to_go = _DISCOMFORT + _DRIFT.T @ cost_to_go @ (_DRIFT - _PUMPS @ gain)
    return gain
