"""Schedules: values that change with the environment step, such as the learning rate."""

from __future__ import annotations

import bisect
import dataclasses
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from rlkit.config.conversion import canonical, to_count, to_float
from rlkit.config.timeline import Timeline
from rlkit.errors import SettingError

Settings = TypeVar("Settings")

_STEPS_PER_PERCENT = 1000
_DECAYS = ("exponential", "staircase")
_FORMS = (
    "a number, linear:START,END,STEPS, exponential:START,FACTOR,STEPS, staircase:START,FACTOR,STEPS "
    "or piecewise:0=VALUE,STEP=VALUE,..."
)


@dataclass(frozen=True)
class Schedule:
    """A schedule is a function from the step to a value. Make one with `Schedule.parse`.

    `linear` goes from one value to another and then stays there. `exponential` multiplies by a factor every so many
    steps, smoothly, and `staircase` does so in jumps. `piecewise` holds each value from its step on.

    Args:
        kind: One of those four, or `constant`.
        values: The start and the end for `linear`, the start and the factor for the two decays, and otherwise
            each value that is held.
        steps: For `piecewise`, the step at which each value starts. Otherwise it holds one item, the length.
        fraction: The length as a fraction of the run, from text such as `20%`. `within` must say of which run,
            before the schedule is called.
        timeline: What that fraction goes by, if the run's steps are not known in advance.
    """

    kind: str
    values: tuple[float, ...]
    steps: tuple[int, ...] = ()
    fraction: float | None = None
    timeline: Timeline | None = dataclasses.field(default=None, compare=False, repr=False)

    @classmethod
    def parse(cls, value: object) -> Schedule:
        """Returns the schedule that `value` stands for: a number, text such as `linear:1,0.1,50k`, or a schedule."""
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
        is_decay = kind in _DECAYS and 0 < values[1] <= 1
        if kind != "linear" and not is_decay:
            raise ValueError
        if length.endswith("%") and (fraction := to_float(length[:-1]) / 100) > 0:
            return cls(kind, values, fraction=fraction)
        if to_count(length) < 1:
            raise ValueError
        return cls(kind, values, (to_count(length),))

    def within(self, budget: int | Timeline) -> Schedule:
        """Returns the schedule for a run with this `budget` of steps or timeline, unless it has its `steps` already."""
        if self.fraction is None or self.steps:
            return self
        if isinstance(budget, Timeline):
            return dataclasses.replace(self, timeline=budget)
        return dataclasses.replace(self, steps=(max(1, round(self.fraction * budget)),))

    def times(self, factor: float) -> Schedule:
        """Returns the schedule whose every value is `factor` times this one's."""
        scaled = tuple(float(f"{value * factor:.12g}") for value in self.extremes)
        return dataclasses.replace(self, values=scaled + self.values[len(scaled) :])

    @property
    def final(self) -> float:
        """The value that the schedule ends at, or tends to."""
        return self(2**62)

    @property
    def extremes(self) -> tuple[float, ...]:
        """The values that must lie within the range of the setting that holds this schedule."""
        return self.values[:1] if self.kind in _DECAYS else self.values

    def __call__(self, step: int) -> float:
        if self.kind == "constant":
            return self.values[0]
        if self.kind == "piecewise":
            return self.values[bisect.bisect_right(self.steps, step) - 1]
        first, second = self.values
        progress = self.timeline.fraction(step) / (self.fraction or 1) if self.timeline else step / self.steps[0]
        if self.kind == "linear":
            return second if progress >= 1 else first + (second - first) * progress
        return float(first * second ** (int(progress) if self.kind == "staircase" else progress))

    def plain(self) -> float | str:
        """Returns the number or the text that `parse` reads back."""
        if self.kind == "constant":
            return self.values[0]
        if self.kind == "piecewise":
            return "piecewise:" + ",".join(f"{s}={v!r}" for s, v in zip(self.steps, self.values))
        length = self.steps[0] if self.fraction is None else f"{100 * self.fraction:.12g}%"
        return f"{self.kind}:{self.values[0]!r},{self.values[1]!r},{length}"


def resets_by(step: int, period: int, timeline: Timeline) -> int:
    """Returns how many periodic resets are due by `step`. None comes within half a `period` of the run's end."""
    latest = min(step, timeline.end_as_of(step) - (period + 1) // 2)
    return max(latest, 0) // period


def learning_rates(settings: object) -> dict[str, Schedule]:
    """Returns the schedules among `settings` that are learning rates: `lr`, and those with names such as `actor_lr`."""
    return {k: x for k, x in vars(settings).items() if isinstance(x, Schedule) and k.rpartition("_")[2] == "lr"}


def fix_schedules(settings: Settings, budget: int | Timeline) -> Settings:
    """Returns a copy of the dataclass `settings` whose percentages refer to a run with this `budget`."""
    fixed = {name: value.within(budget) for name, value in vars(settings).items() if isinstance(value, Schedule)}
    return dataclasses.replace(settings, **fixed)  # type: ignore[type-var]


def resume_schedules(
    settings: Settings, first_config: Mapping[str, Any], first_budget: int, budget: int | Timeline
) -> Settings:
    """Returns a copy of a resumed run's `settings` whose schedules go on as they began.

    An unedited percentage keeps the length that it had at first, so that an extension equals an unbroken run. But a
    linear learning rate that reaches 0 or lasts the whole budget takes the same share of the longer run, which would
    otherwise learn next to nothing.

    Args:
        settings: The dataclass.
        first_config: The settings with which the run began, as they are stored.
        first_budget: The steps that it was to take then.
        budget: The steps that it is to take now, or the timeline of the time that it has been given since.
    """
    resumed, rates = {}, learning_rates(settings)
    is_extended = isinstance(budget, Timeline) or budget > first_budget
    for name, value in vars(settings).items():
        if isinstance(value, Schedule) and value.plain() == first_config.get(name):
            resumed[name] = first = value.within(first_budget)
            runs_out = first.kind == "linear" and (first.fraction == 1 or first(first_budget) == 0)
            if is_extended and name in rates and runs_out:
                share = first.fraction or round(first.steps[0] / first_budget, 6)
                resumed[name] = Schedule("linear", first.values, fraction=share).within(budget)
    return dataclasses.replace(settings, **resumed)  # type: ignore[type-var]


def without_percentages(settings: Settings, given: Collection[str]) -> Settings:
    """Returns a copy of the dataclass `settings` for an agent that does not know how many steps it will take.

    A percentage among the `given` settings is refused. In a default, a learning rate stays where it starts, and
    anything else, such as ε, takes `_STEPS_PER_PERCENT` for each percent.
    """
    changes, rates = {}, learning_rates(settings)
    for name, value in vars(settings).items():
        if isinstance(value, Schedule) and value.fraction and not value.steps:
            if name in given:
                raise SettingError(
                    f"{name} is {value.plain()}, and the agent does not know of how many steps. Give it steps=, the "
                    "number that your loop will take, or write the schedule's length in steps."
                )
            absolute = dataclasses.replace(value.within(100 * _STEPS_PER_PERCENT), fraction=None)
            changes[name] = Schedule.parse(absolute(0)) if name in rates else absolute
    return dataclasses.replace(settings, **changes)  # type: ignore[type-var]
