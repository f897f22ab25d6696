"""Schedules: values that change with the environment step, such as the learning rate."""

from __future__ import annotations

import bisect
import dataclasses
from dataclasses import dataclass
from typing import Any

from rlkit.config.fields import canonical, to_count, to_float

_FORMS = (
    "a number, linear:START,END,STEPS, exponential:START,FACTOR,STEPS, staircase:START,FACTOR,STEPS "
    "or piecewise:0=VALUE,STEP=VALUE,..."
)


@dataclass(frozen=True)
class Schedule:
    """A function of the step.

    `linear` goes from one value to another and stays. `exponential` multiplies by a factor every so many
    steps, smoothly; `staircase` does so in jumps. `piecewise` holds each value from its step on. The length
    of the first three may be a fraction of the run, such as `20%`, until `within` fixes it.
    """

    kind: str
    values: tuple[float, ...]
    steps: tuple[int, ...] = ()
    share: float | None = None  # the length as a fraction of the run

    @classmethod
    def parse(cls, value: Any) -> Schedule:
        if isinstance(value, Schedule):
            return value
        try:
            if not isinstance(value, str) or ":" not in value:
                return cls("constant", (to_float(value),))
            kind, rest = value.split(":", 1)
            return cls._from_words(canonical(kind), [word.strip() for word in rest.split(",")])
        except ValueError:
            raise ValueError(_FORMS) from None

    @classmethod
    def _from_words(cls, kind: str, words: list[str]) -> Schedule:
        if kind == "piecewise":
            pairs = [word.split("=") for word in words]
            steps = tuple(to_count(step) for step, _ in pairs)
            if steps[0] != 0 or list(steps) != sorted(set(steps)):
                raise ValueError
            return cls(kind, tuple(to_float(value) for _, value in pairs), steps)
        first, second, length = words
        values = (to_float(first), to_float(second))
        if kind != "linear" and not (kind in ("exponential", "staircase") and 0 < values[1] <= 1):
            raise ValueError
        if length.endswith("%") and (fraction := to_float(length[:-1]) / 100) > 0:
            return cls(kind, values, share=fraction)
        if to_count(length) < 1:
            raise ValueError
        return cls(kind, values, (to_count(length),))

    def within(self, budget: int) -> Schedule:
        """The same schedule in absolute steps, for a run of `budget` steps."""
        if self.share is None:
            return self
        return dataclasses.replace(self, steps=(max(1, round(self.share * budget)),), share=None)

    @property
    def final(self) -> float:
        """The value that it ends at, or tends to."""
        return self(2**62)

    @property
    def extremes(self) -> tuple[float, ...]:
        """The values that a setting's range must admit."""
        return self.values[:1] if self.kind in ("exponential", "staircase") else self.values

    def __call__(self, step: int) -> float:
        if self.kind == "constant":
            return self.values[0]
        if self.kind == "piecewise":
            return self.values[bisect.bisect_right(self.steps, step) - 1]
        first, second = self.values
        progress = step / self.steps[0]
        if self.kind == "linear":
            return second if progress >= 1 else first + (second - first) * progress
        return float(first * second ** (int(progress) if self.kind == "staircase" else progress))

    def plain(self) -> float | str:
        if self.kind == "constant":
            return self.values[0]
        if self.kind == "piecewise":
            return "piecewise:" + ",".join(f"{s}={v!r}" for s, v in zip(self.steps, self.values))
        length = self.steps[0] if self.share is None else f"{100 * self.share:g}%"
        return f"{self.kind}:{self.values[0]!r},{self.values[1]!r},{length}"


def fix_schedules(settings: Any, budget: int) -> Any:
    """A copy of a settings dataclass whose schedules are all in absolute steps."""
    fixed = {k: v.within(budget) for k, v in vars(settings).items() if isinstance(v, Schedule)}
    return dataclasses.replace(settings, **fixed)
