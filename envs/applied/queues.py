"""One server and four queues, whose jobs differ in what their waiting costs and in how long they take."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import spaces

from rlkit.envs.applied.task import Task

_ARRIVAL = np.array([0.16, 0.08, 0.12, 0.06])  # the probability of a new job in one step
_SERVICE = np.array([0.8, 0.3, 0.6, 0.4])  # the probability that a job which is served ends
_WAITING = np.array([1.0, 1.5, 4.0, 9.0])  # the cost of a job for one step


class Queues(Task):
    """The action is the queue to serve, and the observation is the queues' lengths.

    The reference is the cμ rule (Cox and Smith, 1961), which is optimal. The naive rule serves the longest queue.
    """

    length = 200

    def __init__(self) -> None:
        self.observation_space = spaces.Box(0, np.inf, _ARRIVAL.shape, np.float32)
        self.action_space = spaces.Discrete(len(_ARRIVAL))

    def begin(self) -> None:
        self.jobs = self.np_random.integers(4, size=len(_ARRIVAL))

    def advance(self, action: Any) -> float:
        if self.np_random.random() < _SERVICE[action] and self.jobs[action]:
            self.jobs[action] -= 1
        self.jobs += self.np_random.random(len(_ARRIVAL)) < _ARRIVAL
        return -(_WAITING @ self.jobs)

    def observe(self) -> np.ndarray:
        return self.jobs.astype(np.float32)

    def reference(self, observation: np.ndarray) -> int:
        return int(np.argmax(_WAITING * _SERVICE * (observation > 0)))

    def naive(self, observation: np.ndarray) -> int:
        return int(np.argmax(observation))
