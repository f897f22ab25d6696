"""Keeps a run's timeline in step with its budget of time."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import NamedTuple

from rlkit.agent.trainer import Trainer

_SHARE_BETWEEN_PLANS = 0.02  # of the time, or of the timeline, whichever passes first
_MOST_READINGS = 8  # over which the pace is taken


class _Reading(NamedTuple):
    time: float
    step: int


class Pacer:
    """A pacer measures the steps a second, and moves the end of the timeline to where the time will run out.

    It starts to measure after the first update, since the warm-up and the compilation have another pace.

    Args:
        trainer: The trainer, whose timeline it changes.
        seconds: The whole budget.
        seconds_left: Returns how much of it can still go to training.
    """

    def __init__(self, trainer: Trainer, seconds: float, seconds_left: Callable[[], float]) -> None:
        self._trainer, self._timeline, self._seconds_left = trainer, trainer.timeline, seconds_left
        self._interval = _SHARE_BETWEEN_PLANS * seconds
        self._first_updates = trainer.updates
        self._readings: list[_Reading] = []
        self._next_time = self._next_fraction = 0.0

    def keep_pace(self) -> None:
        """Plans anew if that is due, and ends the timeline at this step if the time is up. Call it each iteration."""
        now, step, timeline = time.monotonic(), self._trainer.global_step, self._timeline
        if step >= timeline.end or (now < self._next_time and timeline.fraction(step) < self._next_fraction):
            return
        left = self._seconds_left()
        if left <= 0 and step:
            timeline.replan(step, step)
        elif self._trainer.updates > self._first_updates:
            self._plan(_Reading(now, step), left)

    def _plan(self, reading: _Reading, left: float) -> None:
        readings, interval = self._readings, self._interval
        if not readings:
            interval /= 4
        elif reading.step > readings[-1].step:
            since = readings[max(len(readings) // 2, len(readings) - _MOST_READINGS)]
            pace = (reading.step - since.step) / (reading.time - since.time)
            self._timeline.replan(reading.step, reading.step + max(int(pace * left), 1))
        else:  # no worker has delivered since
            return
        readings.append(reading)
        self._next_time = reading.time + min(interval, left)
        self._next_fraction = self._timeline.fraction(reading.step) + _SHARE_BETWEEN_PLANS
