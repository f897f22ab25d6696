"""Jobs on one machine, in the order that gives the least sum of weighted completion times."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import spaces

from rlkit.envs.applied.task import Task

_SLOTS = 20
_DURATION, _WEIGHT, _PRESENT = range(3)


class Scheduling(Task):
    """The observation is a padded table of the jobs' durations, weights and presence, and the action is the next job.

    The reference is Smith's rule, the greatest weight over duration, which is optimal. The naive rule takes the first.

    Args:
        fewest: The least number of jobs in an episode.
        most: The greatest, up to 20.
    """

    length = _SLOTS

    def __init__(self, fewest: int = 5, most: int = 10) -> None:
        self.fewest, self.most = fewest, most
        self.observation_space: Any = spaces.Box(0, 10, (_SLOTS, 3), np.float32)
        self.action_space = spaces.Discrete(_SLOTS)

    def begin(self) -> None:
        count = self.np_random.integers(self.fewest, self.most + 1)
        self.jobs = np.zeros((_SLOTS, 3), np.float32)
        self.jobs[:count, :_PRESENT] = self.np_random.uniform(1, 10, (count, 2))
        self.jobs[:count, _PRESENT] = 1

    def advance(self, action: Any) -> float:
        cost = self.jobs[action, _DURATION] * self.jobs[:, _WEIGHT].sum()  # every job that is left waits for this one
        self.jobs[action] = 0
        return -cost

    def observe(self) -> Any:
        return self.jobs.copy()

    def is_over(self) -> bool:
        return not self.jobs[:, _PRESENT].any()

    def info(self) -> dict[str, Any]:
        return {"action_mask": self.jobs[:, _PRESENT].astype(np.int8)}

    def reference(self, observation: Any) -> int:
        return int(np.argmax(observation[:, _WEIGHT] / np.maximum(observation[:, _DURATION], 1e-6)))

    def naive(self, observation: Any) -> int:
        return int(np.argmax(observation[:, _WEIGHT] > 0))


class SchedulingSequence(Scheduling):
    """Here the entry `jobs` is a Sequence of the jobs that are left, and the action is the index of one of those."""

    def __init__(self, fewest: int = 5, most: int = 10) -> None:
        super().__init__(fewest, most)
        self.observation_space = spaces.Dict(jobs=spaces.Sequence(spaces.Box(0, 10, (2,), np.float32), stack=True))

    def advance(self, action: Any) -> float:
        return super().advance(np.flatnonzero(self.jobs[:, _PRESENT])[action])

    def observe(self) -> Any:
        return {"jobs": self.jobs[self.jobs[:, _PRESENT] > 0, :_PRESENT]}

    def info(self) -> dict[str, Any]:
        return {}

    def reference(self, observation: Any) -> int:
        return super().reference(observation["jobs"])

    def naive(self, observation: Any) -> int:
        return 0
