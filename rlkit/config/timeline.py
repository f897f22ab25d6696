"""Budgets of time, and the timeline that turns one into steps."""

from __future__ import annotations

import bisect
import re
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

from rlkit.config.conversion import to_count, to_float

UNPLANNED = 10**12  # the last step of a run that has a budget of time, until its pace is known
_UNITS = {"d": 86_400, "h": 3600, "m": 60, "s": 1}
_PART = r"(\d+\.?\d*|\.\d+) *(d|h|m|s)(?:ays?|ours?|rs?|inutes?|ins?|econds?|ecs?)? *"
_MOST_SECONDS = 365 * _UNITS["d"]


@dataclass(frozen=True)
class Duration:
    """A duration is a span of wall time, which is written as 90s, 10m, 1h30m, or a plain number of `seconds`."""

    seconds: float

    @classmethod
    def parse(cls, value: object) -> Duration:
        if isinstance(value, Duration):
            return value
        text = str(value).strip().lower()
        try:
            if re.fullmatch(f"({_PART})+", text):
                seconds = sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, text))
            else:
                seconds = to_float(value)
        except ValueError:
            seconds = 0
        if not 0 < seconds <= _MOST_SECONDS:
            raise ValueError("a time above 0 and up to 365d, such as 90s, 10m or 2h")
        return cls(seconds)

    def plain(self) -> str:
        """Returns the text that `parse` reads back, in the largest unit that gives a whole number."""
        unit = next((unit for unit, size in _UNITS.items() if self.seconds % size == 0), "s")
        return f"{self.seconds / _UNITS[unit]:f}".rstrip("0").rstrip(".") + unit


class Mark(NamedTuple):
    """A mark says that at `step`, when a `fraction` of the run was done, it was expected to last until `end`."""

    step: int
    fraction: float
    end: int


class Timeline:
    """A timeline gives the fraction of a run that is done at each step, which percentages in schedules go by.

    Under a budget of time, the last step is only an estimate. Each new estimate is a mark, from which the fraction goes
    on to 1 in a straight line. A mark changes nothing before its own step, so the marks of a finished run give every
    step the fraction that it had then, and the run can be repeated exactly.

    Args:
        end: The first estimate of the last step.
    """

    def __init__(self, end: int = UNPLANNED) -> None:
        self.marks: tuple[Mark, ...] = (Mark(0, 0.0, end),)

    @classmethod
    def parse(cls, value: object) -> Timeline:
        """Returns the timeline that `plain` gave this text for."""
        if isinstance(value, Timeline):
            value = value.plain()
        try:
            (_, first_end), *later = (map(to_count, pair.split(":")) for pair in str(value).split())
            timeline = cls(first_end)
            for step, end in later:
                if not timeline.marks[-1].step < step <= end:
                    raise ValueError
                timeline.replan(step, end)
        except ValueError:
            raise ValueError("the text that a finished run wrote") from None
        return timeline

    def plain(self) -> str:
        return " ".join(f"{mark.step}:{mark.end}" for mark in self.marks)

    @property
    def end(self) -> int:
        """The latest estimate of the last step."""
        return self.marks[-1].end

    def replan(self, step: int, end: int) -> None:
        """Notes at `step` that the run is now expected to last until `end`."""
        earlier = [mark for mark in self.marks if mark.step < step]
        self.marks = (*earlier, Mark(step, self.fraction(step), end))

    def fraction(self, step: int) -> float:
        """Returns how much of the run is done at `step`. It is above 1 beyond the end."""
        start, done, end = self._mark_before(step)
        if step >= end:
            return step / max(end, 1)
        return done + (1 - done) * (step - start) / (end - start)

    def end_as_of(self, step: int) -> int:
        """Returns the estimate of the last step that held when `step` was reached."""
        return self._mark_before(step).end

    def _mark_before(self, step: int) -> Mark:
        return self.marks[max(bisect.bisect_left(self.marks, step, key=attrgetter("step")) - 1, 0)]
