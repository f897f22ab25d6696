"""What steps have shown of an environment. `check_env` gathers it from its own play, and the watch from a run's."""

from __future__ import annotations

import math
from collections import Counter

import numpy as np

from rlkit.checks.ranges import Ranges
from rlkit.experience.rollout import OBS, Record
from rlkit.spaces.clock import ClockSample, readings
from rlkit.spaces.observations import Encoder
from rlkit.spaces.sets import same_rows

FOLLOWED_ROWS = 32  # of each batch, in which episodes are followed from start to end
_CLOCK_ROWS = 4
_NUMBERS_AT_ONCE = 2**20
_STEPS_AT_ONCE = 1024


class Evidence:
    """Evidence is a summary of any number of steps, whose observations an `encoder` has encoded.

    Attributes:
        steps: The number of valid steps.
        ranges: The extremes of the observations.
        observation_moves: Whether an observation has ever differed from the one before it in its episode.
        steps_compared: How many such pairs were compared until then.
        lowest_reward: The lowest reward of a step.
        highest_reward: The highest.
        terminated: How many of the followed episodes terminated, by their length.
        truncated: How many were truncated, by their length.
        longest_survived: The most steps after which a followed episode went on.
        clock: What shows whether the observation tells the time.
    """

    def __init__(self, encoder: Encoder) -> None:
        self.steps = self.steps_compared = self.longest_survived = 0
        self.ranges = Ranges(encoder)
        self.observation_moves = False
        self.lowest_reward, self.highest_reward = math.inf, -math.inf
        self.terminated: Counter[int] = Counter()
        self.truncated: Counter[int] = Counter()
        self.clock = ClockSample()
        self._keys = [OBS + name for name in self.ranges.names]
        size = sum(math.prod(encoder.inputs[name].shape) for name in self.ranges.names)
        self._steps_at_once = min(_STEPS_AT_ONCE, _NUMBERS_AT_ONCE // max(size, 1))
        self._waiting: dict[int, list[Record]] = {}  # by batch
        self._waiting_steps = 0
        self._ages: dict[int, np.ndarray] = {}  # by batch: the steps of the episode under way in each followed row
        self._has_start: dict[int, np.ndarray] = {}  # likewise: whether its first step was seen

    @property
    def episodes(self) -> int:
        """The number of followed episodes that have ended."""
        return self.terminated.total() + self.truncated.total()

    @property
    def longest_episode(self) -> int:
        """The length of the longest of those, or 0."""
        return max(self.terminated | self.truncated, default=0)

    @property
    def followed_rows(self) -> int:
        """The number of rows in which episodes are followed."""
        return sum(map(len, self._ages.values()))

    @property
    def oldest_running(self) -> int:
        """The steps of the longest episode that is under way."""
        return max((int(ages.max()) for ages in self._ages.values()), default=0)

    def add(self, record: Record, batch: int = 0) -> None:
        """Takes the next steps [T, N] of a numbered `batch`. Small records wait, and are worked through together."""
        self._waiting.setdefault(batch, []).append(record)
        self._waiting_steps += record["valid"].size
        if self._waiting_steps >= self._steps_at_once:
            self.catch_up()

    def catch_up(self) -> None:
        """Brings the attributes up to date with all that was added."""
        for batch, records in self._waiting.items():
            record = records[0]
            if len(records) > 1:
                keys = (*self._keys, "reward", "is_first", "is_last", "is_terminal", "valid")
                record = {key: np.concatenate(same_rows([each[key] for each in records])) for key in keys}
            self._measure(record)
            self._follow_episodes(record, batch)
        self._waiting, self._waiting_steps = {}, 0

    def _measure(self, record: Record) -> None:
        rewards = record["reward"][record["valid"]]
        self.steps += len(rewards)
        self.lowest_reward = float(rewards.min(initial=self.lowest_reward))
        self.highest_reward = float(rewards.max(initial=self.highest_reward))
        inputs = {name: record[OBS + name] for name in self.ranges.names}
        self.ranges.add({name: array.reshape(-1, *array.shape[2:]) for name, array in inputs.items()})
        if not self.observation_moves:
            goes_on = ~record["is_first"][1:]
            self.observation_moves = any((array[1:] != array[:-1])[goes_on].any() for array in inputs.values())
            self.steps_compared += int(goes_on.sum())

    def _follow_episodes(self, record: Record, batch: int) -> None:
        is_first, is_last, is_terminal, valid = (
            record[key][:, :FOLLOWED_ROWS] for key in ("is_first", "is_last", "is_terminal", "valid")
        )
        times = np.arange(len(valid))[:, None]
        began = np.maximum.accumulate(np.where(is_first, times, -self._ages.get(batch, np.zeros(1, int))))
        ages = times - began + 1  # counting the step itself
        has_start = np.logical_or.accumulate(is_first) | self._has_start.get(batch, False)
        self._ages[batch], self._has_start[batch] = np.where(is_last[-1], 0, ages[-1]), has_start[-1]
        self.longest_survived = int(ages.max(where=~is_last, initial=self.longest_survived))
        ended = is_last & valid & has_start
        for counter, rows in ((self.terminated, ended & is_terminal), (self.truncated, ended & ~is_terminal)):
            lengths, counts = np.unique(ages[rows], return_counts=True)
            counter.update(dict(zip(lengths.tolist(), counts.tolist())))
        flat = readings(record[key][:, :_CLOCK_ROWS] for key in self._keys)
        if batch == 0 and flat and not self.clock.is_full:
            chosen = (valid & has_start)[:, :_CLOCK_ROWS]
            observations = np.concatenate([array[chosen] for array in flat], axis=1)
            self.clock.add(ages[:, :_CLOCK_ROWS][chosen], observations)
