"""Dynamic pricing of a few seats before a flight (Gallego and van Ryzin, 1994)."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from gymnasium import spaces

from rlkit.envs.applied.task import Task

_SEATS = 10
_PRICES = tuple(range(50, 501, 50))
_MEAN_WILLINGNESS = 100  # to pay, which is exponential


class Pricing(Task):
    """One customer comes each day. The action is one of ten prices, and the observation is the days and seats left.

    The reference is the optimum, by dynamic programming. The naive rule asks what earns the most on a single day.
    """

    length = 60

    def __init__(self) -> None:
        self.observation_space = spaces.Box(0, np.array([self.length, _SEATS], np.float32))
        self.action_space = spaces.Discrete(len(_PRICES))

    def begin(self) -> None:
        self.seats = _SEATS

    def advance(self, action: Any) -> float:
        if self.np_random.exponential(_MEAN_WILLINGNESS) < _PRICES[action]:
            return 0.0
        self.seats -= 1
        return _PRICES[action]

    def observe(self) -> np.ndarray:
        return np.array([self.length - self.time, self.seats], np.float32)

    def is_over(self) -> bool:
        return not self.seats or self.time == self.length

    def reference(self, observation: np.ndarray) -> int:
        return int(np.argmax(_action_values(*observation.astype(int).tolist())))

    def naive(self, observation: np.ndarray) -> int:
        return _PRICES.index(_MEAN_WILLINGNESS)


def _action_values(days: int, seats: int) -> list[float]:
    kept, sold = _value(days - 1, seats), _value(days - 1, seats - 1)
    return [kept + math.exp(-price / _MEAN_WILLINGNESS) * (price + sold - kept) for price in _PRICES]


@functools.cache
def _value(days: int, seats: int) -> float:
    return max(_action_values(days, seats)) if days and seats else 0.0
