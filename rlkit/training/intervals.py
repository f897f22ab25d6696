"""Intervals, which say when a periodic task is due."""

from __future__ import annotations

import math
import time

from rlkit.config.timeline import Timeline


class Interval:
    """An interval says whether a task is due: at each multiple of so many `steps`, or after so many `seconds`.

    Attributes:
        last_step: The global step at which the task last ran.
    """

    def __init__(self, last_step: int, steps: int | None = None, seconds: float | None = None) -> None:
        self._steps, self._seconds = steps, seconds
        self.restart(last_step)

    def restart(self, step: int) -> None:
        """Notes that the task has just run, at `step`."""
        self.last_step = step
        self.next_step = (step // self._steps + 1) * self._steps if self._steps else math.inf
        self.next_time = time.monotonic() + self._seconds if self._seconds else math.inf

    def is_due(self, step: int) -> bool:
        return step >= self.next_step or time.monotonic() >= self.next_time


class TimelineInterval(Interval):
    """This interval is due at the end of each of so many equal `parts` of a `timeline`."""

    def __init__(self, last_step: int, timeline: Timeline, parts: int) -> None:
        super().__init__(last_step)
        self._timeline, self._parts = timeline, parts

    def is_due(self, step: int) -> bool:
        return super().is_due(step) or self._part(step) > self._part(self.last_step)

    def _part(self, step: int) -> int:
        return int(self._timeline.fraction(step) * self._parts)
