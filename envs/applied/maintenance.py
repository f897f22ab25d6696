"""Preventive replacement of five machines that wear out (Derman, 1963)."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from gymnasium import spaces

from rlkit.envs.applied.task import Task

_WEAR = np.array([0.2, 0.3, 0.4, 0.5, 0.6])  # the probability that each machine gets a grade worse in one step
_REPLACEMENT = np.array([900.0, 400.0, 1500.0, 600.0, 2500.0])
_BROKEN = 8  # the worst grade
_RUNNING = np.append(12.0 * np.arange(_BROKEN) ** 1.5, 2000.0)  # the cost of one step at each grade


class Maintenance(Task):
    """The action says of each machine whether to replace it, and the observation is their grades of wear.

    The reference has the least average cost, by value iteration. The naive rule replaces what is broken.
    """

    length = 100

    def __init__(self) -> None:
        self.observation_space = spaces.Box(0, _BROKEN, _WEAR.shape, np.float32)
        self.action_space = spaces.MultiBinary(len(_WEAR))

    def begin(self) -> None:
        self.grades = self.np_random.integers(_BROKEN, size=len(_WEAR))

    def advance(self, action: Any) -> float:
        cost = _RUNNING[self.grades].sum() + _REPLACEMENT @ action
        worn = np.minimum(self.grades + (self.np_random.random(len(_WEAR)) < _WEAR), _BROKEN)
        self.grades = np.where(action, 0, worn)
        return -cost

    def observe(self) -> np.ndarray:
        return self.grades.astype(np.float32)

    def reference(self, observation: np.ndarray) -> np.ndarray:
        return _should_replace()[np.arange(len(_WEAR)), observation.astype(int)].astype(np.int8)

    def naive(self, observation: np.ndarray) -> np.ndarray:
        return (observation == _BROKEN).astype(np.int8)


@functools.cache
def _should_replace() -> np.ndarray:
    """Returns the best decision [machine, grade]."""
    costs, wear = np.zeros((len(_WEAR), _BROKEN + 1)), _WEAR[:, None]
    worse = np.minimum(np.arange(_BROKEN + 1) + 1, _BROKEN)
    for _ in range(2000):
        if_kept = (1 - wear) * costs + wear * costs[:, worse]
        if_replaced = _REPLACEMENT[:, None] + costs[:, :1]
        costs = _RUNNING + np.minimum(if_kept, if_replaced)
    return if_replaced < if_kept
