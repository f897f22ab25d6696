"""Stored transitions as the task with the goals saw them, beneath its wrappers."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from rlkit.envs.goals import Note
from rlkit.experience.buffer import ReplayBuffer
from rlkit.experience.rollout import GOALS, NEXT, OBS, Record, by_key
from rlkit.spaces.goals import Goals


def to_record(notes: Sequence[Note]) -> Record:
    """Returns the keys `goals/NAME` [N, ...] of the record, given a `GoalTap`'s note for each row."""
    return {GOALS + key: np.array(arrays) for key, arrays in by_key(notes).items()}


def task_steps(buffer: ReplayBuffer, slots: np.ndarray) -> np.ndarray:
    """Returns how many steps the task took in each transition. It is 0 for one that cannot be read as the others."""
    return buffer.read(GOALS + "steps", slots) if GOALS + "steps" in buffer else np.ones(slots.shape, int)


class GoalSteps:
    """Goal steps are M transitions, with flat goals [M, width] in the task's own units. They are read on demand.

    They come from a `GoalTap`'s notes. A buffer has none if they would add nothing, or if it holds a dataset. The
    goals are then those in the observations, and the infos are empty.

    Args:
        buffer: The replay buffer.
        slots: The transitions' slots [M].
        goals: Where the goals are in an observation.
        info_keys: The entries of `info` that were noted.
    """

    def __init__(self, buffer: ReplayBuffer, slots: np.ndarray, goals: Goals, info_keys: Sequence[str]) -> None:
        self._buffer, self._slots, self._goals, self._info_keys = buffer, slots, goals, info_keys
        self.are_noted = GOALS + "steps" in buffer

    def read(self, key: str) -> np.ndarray:
        """Returns a key of the record."""
        return self._buffer.read(key, self._slots)

    @functools.cached_property
    def observed(self) -> list[np.ndarray]:
        """The achieved and the desired goals that the agent saw after the steps."""
        return self._decode(NEXT + OBS)

    @functools.cached_property
    def achieved(self) -> np.ndarray:
        """What the steps achieved."""
        return self.read(GOALS + "achieved") if self.are_noted else self.observed[0]

    def desired(self, before: bool) -> np.ndarray:
        """Returns the desired goals after the steps, or `before` them."""
        if self.are_noted:
            return self.read(GOALS + ("desired_before" if before else "desired"))
        return self._decode(OBS)[1] if before else self.observed[1]

    def task_rewards(self, computed: np.ndarray) -> np.ndarray:
        """Returns what the task paid beneath the wrappers. Without notes, that is taken to be what was `computed`."""
        return self.read(GOALS + "reward") if self.are_noted else computed

    @functools.cached_property
    def infos(self) -> list[dict[str, Any]]:
        """The infos, as far as the reward functions read them. Whole numbers and flags are ints."""
        infos: list[dict[str, Any]] = [{} for _ in range(len(self._slots))]
        for key in self._info_keys:
            if (name := f"{GOALS}info/{key}/") + "value" in self._buffer:
                for info, value, present in zip(infos, self.read(name + "value"), self.read(name + "present")):
                    if present:
                        info[key] = int(value) if value.ndim == 0 and value.is_integer() else value
        return infos

    def _decode(self, prefix: str) -> list[np.ndarray]:
        return self._goals.decode({name: self.read(prefix + name) for name in self._goals.columns})
