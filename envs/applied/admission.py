"""Access control to ten servers, for customers who pay different fees (Sutton and Barto, 2018, example 10.2)."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from gymnasium import spaces

from rlkit.envs.applied.task import Task

_SERVERS, _FEES = 10, np.array([1.0, 2.0, 4.0, 8.0])
_RELEASE = 0.06  # the probability that a busy server comes free in one step


class Admission(Task):
    """The action refuses or admits the next customer, and the observation is the free servers and the customer's class.

    The reference has the greatest average reward, by value iteration. The naive rule admits everyone.
    """

    length = 300

    def __init__(self) -> None:
        self.observation_space = spaces.MultiDiscrete([_SERVERS + 1, len(_FEES)])
        self.action_space = spaces.Discrete(2)

    def begin(self) -> None:
        self.free, self.customer = _SERVERS, self.np_random.integers(len(_FEES))

    def advance(self, action: Any) -> float:
        is_admitted = bool(action and self.free)
        fee = _FEES[self.customer] if is_admitted else 0.0
        self.free -= is_admitted
        self.free += self.np_random.binomial(_SERVERS - self.free, _RELEASE)
        self.customer = self.np_random.integers(len(_FEES))
        return fee

    def observe(self) -> np.ndarray:
        return np.array([self.free, self.customer])

    def reference(self, observation: np.ndarray) -> int:
        free, customer = observation
        return int(_FEES[customer] > _prices_of_a_server()[free])

    def naive(self, observation: np.ndarray) -> int:
        return 1


@functools.cache
def _prices_of_a_server() -> np.ndarray:
    """Returns, for each number of free servers, the later fees that are lost by taking one."""
    releases = np.zeros((_SERVERS + 1, _SERVERS + 1))  # from a number of free servers to the next
    for free in range(_SERVERS + 1):
        busy = _SERVERS - free
        for count in range(busy + 1):
            releases[free, free + count] = math.comb(busy, count) * _RELEASE**count * (1 - _RELEASE) ** (busy - count)
    values = np.zeros(_SERVERS + 1)
    for _ in range(1000):
        later = releases @ values
        prices = np.append(np.inf, np.diff(later))
        values = later + np.maximum(_FEES - prices[:, None], 0).mean(1)
    return prices
