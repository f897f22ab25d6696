"""What a time limit means for learning: the task goes on beyond it, or ends there (Pardo et al., 2018)."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np

from rlkit.spaces.clock import ClockSample, readings
from rlkit.spaces.settings import AtTimeLimit

if TYPE_CHECKING:
    from rlkit.experience.rollout import Rollout

_FOLLOWED_ROWS = 4


class TimeLimits:
    """This turns truncations into terminations where the horizon is a part of the task.

    If the observation tells the time, the final one is never acted on, so its value is never learnt, and bootstrapping
    from it would reward whatever the network makes up. Under "auto", the first episodes show whether that is so.

    Attributes:
        terminate: Whether a truncation is learnt from as a termination, or None while that is open.
    """

    def __init__(self, setting: AtTimeLimit) -> None:
        self.terminate = None if setting == "auto" else setting == "terminate"
        self._is_automatic = setting == "auto"
        self._clock = ClockSample()
        self._worker: int | None = None  # whose episodes are followed
        self._ages = np.zeros(0, np.int64)  # the steps of the episode under way in each followed row
        self._truncations = 0

    def applied_to(self, rollout: Rollout) -> Rollout:
        """Returns a rollout as it is to be learnt from."""
        if self.terminate is None:
            self._follow(rollout)
        if not self.terminate:
            return rollout
        record = rollout.record
        return dataclasses.replace(rollout, record=record | {"is_terminal": record["is_terminal"] | record["is_last"]})

    def get_state(self) -> dict[str, Any] | None:
        if not self._is_automatic:
            return None
        state = {"terminate": self.terminate, "worker": self._worker, "ages": self._ages}
        return state | {"truncations": self._truncations, "clock": self._clock.get_state()}

    def set_state(self, state: dict[str, Any] | None) -> None:
        if state and self._is_automatic:
            self.terminate, self._worker, self._ages = state["terminate"], state["worker"], np.array(state["ages"])
            self._truncations = state["truncations"]
            self._clock.set_state(state["clock"])

    def _follow(self, rollout: Rollout) -> None:
        record = {key: array[:, :_FOLLOWED_ROWS] for key, array in rollout.record.items()}
        flat = readings(array for key, array in record.items() if key.startswith(("obs/vector", "obs/set")))
        if not flat:
            self.terminate = False
            return
        if self._worker not in (None, rollout.worker):
            return
        is_first, is_last, is_terminal, valid = (record[key] for key in ("is_first", "is_last", "is_terminal", "valid"))
        if len(self._ages) != valid.shape[1]:
            self._worker, self._ages = rollout.worker, np.zeros(valid.shape[1], np.int64)
        ages = np.zeros(valid.shape, np.int64)
        for time, starts in enumerate(is_first):
            ages[time] = self._ages = np.where(starts, 0, self._ages + 1)
        self._clock.add(ages[valid], np.concatenate(flat, axis=2)[valid])
        self._truncations += int(np.count_nonzero(is_last & ~is_terminal))
        if self._truncations >= 2 or self._clock.is_full:  # a clock shows in what two episodes have in common
            self.terminate, self._clock = self._clock.tells_the_time(), ClockSample()
