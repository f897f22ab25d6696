"""Gives windows of the replay buffer other goals, with the rewards that those would have earned."""

from __future__ import annotations

import bisect
import dataclasses
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from rlkit.errors import EnvError
from rlkit.experience.buffer import ReplayBuffer
from rlkit.experience.hindsight.calibration import Calibration
from rlkit.experience.hindsight.rewards import GoalRewards, refusal
from rlkit.experience.hindsight.steps import GoalSteps, task_steps
from rlkit.experience.rollout import NEXT, OBS
from rlkit.experience.sampling import Windows
from rlkit.experience.settings import GoalStrategy
from rlkit.spaces.goals import Goals

_CHECK_EVERY = 1000  # steps, at the most
_CHECKED_STEPS = 2048  # of those since the last check, and half as many of all


class Hindsight:
    """Hindsight gives some windows a new goal: one that was achieved in their episode, as far as that has gone.

    As the buffer fills, it checks `compute_reward` against the real rewards there.

    Args:
        goals: Where the goals are in an observation.
        env: The environment, which says what they are worth.
        strategy: Which step's outcome is the new goal: a `future` one, the `final` one, or any of the `episode`.
        fraction: The probability that a window is relabelled.
        optional: Whether a failed check only ends the relabelling. Otherwise it is an error.
        notify: Shows the user a line.
    """

    def __init__(
        self,
        goals: Goals,
        env: Any,
        strategy: GoalStrategy,
        fraction: float,
        optional: bool,
        notify: Callable[[str], None],
    ) -> None:
        self.goals, self._rewards = goals, GoalRewards(goals, env)
        self._strategy, self._fraction, self._optional, self._notify = strategy, fraction, optional, notify
        self._calibration = Calibration()
        self._checked = 0  # the buffer's total at the last check
        self._is_off = self._said_waiting = False
        self._episodes: dict[int, list[int]] = {}  # for each slot, the numbers of its episode's transitions
        self._indexed = 0

    @property
    def tapped_info(self) -> tuple[str, ...] | None:
        """The entries of `info` for a `GoalTap` to note. It is None if the record holds all that is needed without."""
        return self._rewards.info_keys if self._rewards.wrappers or self._rewards.info_keys else None

    def __call__(self, windows: Windows, rng: np.random.Generator) -> Windows:
        """Returns the same windows, of which some now read as if they had had another goal all along."""
        buffer = windows.buffer
        if not self._is_off and not 0 <= buffer.total - self._checked <= min(self._checked // 8, _CHECK_EVERY):
            self._check(buffer)
        if self._is_off or not self._calibration.is_ready:
            return windows
        relabelled = rng.random(len(windows.numbers)) < self._fraction
        sources = self._sources(buffer, windows.numbers, rng) % buffer.capacity
        relabelled &= task_steps(buffer, sources) == 1
        relabelled &= (task_steps(buffer, windows.slots) == 1).all(1, where=windows.valid)
        return _RelabelledWindows(windows, self, relabelled, sources)

    def outcomes(self, buffer: ReplayBuffer, slots: np.ndarray, sources: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns `reward` and `is_terminal` [M] of the steps in `slots`, for the goals achieved in those of `sources`.

        Only the real goal's share is swapped for the new goal's. So a crash keeps its penalty, and still terminates.
        """
        rewards, known, steps = self._rewards, self._calibration, self._steps(buffer, slots)
        goals = (steps.desired(known.pays_goal_before), self._steps(buffer, sources).achieved)
        real, new = (rewards.reward(steps.achieved, goal, steps.infos) for goal in goals)
        paid = steps.task_rewards(real)
        change = rewards.wrapped(paid + (known.task_scale or 1) * (new - real)) - rewards.wrapped(paid)
        reward, is_terminal = steps.read("reward") + (known.wrapper_scale or 1) * change, steps.read("is_terminal")
        if rewards.terminated and known.terminates:
            reached_real, reached_new = (rewards.terminated(steps.achieved, goal, steps.infos) != 0 for goal in goals)
            is_terminal = reached_new | (is_terminal & ~reached_real)
        return reward, is_terminal

    def get_state(self) -> dict[str, Any]:
        return {"calibration": dataclasses.asdict(self._calibration), "checked": self._checked, "off": self._is_off}

    def set_state(self, state: dict[str, Any]) -> None:
        self._calibration, self._checked = Calibration(**state["calibration"]), state["checked"]
        self._is_off = state["off"] and self._optional

    def _steps(self, buffer: ReplayBuffer, slots: np.ndarray) -> GoalSteps:
        return GoalSteps(buffer, slots, self.goals, self._rewards.info_keys)

    def _check(self, buffer: ReplayBuffer) -> None:
        """Calibrates on the new transitions, and on some of all that are held."""
        live = buffer.live
        new = range(self._checked, live.stop) if self._checked in live else live
        numbers = np.union1d(_spread(new, _CHECKED_STEPS), _spread(live, _CHECKED_STEPS // 2))
        slots, self._checked = numbers % buffer.capacity, buffer.total
        counts = task_steps(buffer, slots)
        try:
            if counts.max() > 1:
                raise EnvError(
                    f"a wrapper among {self._rewards.wrappers} takes several steps at once, and compute_reward pays "
                    "for one. Give that wrapper a compute_reward of its own."
                )
            if counts.any():
                self._calibration.update(self._steps(buffer, slots[counts == 1]), self._rewards)
        except EnvError as error:
            if not self._optional:
                raise refusal(error) from error
            self._is_off = True
            warnings.warn(f"Hindsight replay is left out from here on, since {error}", stacklevel=1)
            return
        if not self._calibration.is_ready and self._calibration.tells_goals_apart and not self._said_waiting:
            self._said_waiting = True
            self._notify(
                f"Hindsight replay waits for a real step to show what the wrappers ({self._rewards.wrappers}) pay for "
                "reaching a goal. Behind a gymnasium.RewardWrapper, it starts at once."
            )

    def _sources(self, buffer: ReplayBuffer, numbers: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Returns, for each drawn transition, the number of the one whose outcome is its new goal."""
        self._index(buffer)
        episodes = [self._episodes[slot] for slot in (numbers % buffer.capacity).tolist()]
        if self._strategy == "final":
            return np.array([episode[-1] for episode in episodes])
        earliest = numbers.tolist() if self._strategy == "future" else [buffer.live.start] * len(numbers)
        starts = list(map(bisect.bisect_left, episodes, earliest))
        places = rng.integers(starts, list(map(len, episodes)))
        return np.array([episode[place] for episode, place in zip(episodes, places.tolist())])

    def _index(self, buffer: ReplayBuffer) -> None:
        """Sorts new transitions into episodes: after a resume, all of them."""
        oldest, capacity = buffer.live.start, buffer.capacity
        numbers = np.arange(max(self._indexed, oldest), buffer.total)
        for number, previous in zip(numbers.tolist(), buffer.read("previous", numbers % capacity).tolist()):
            episode = self._episodes[previous % capacity] if previous >= oldest else []
            episode.append(number)
            if len(episode) > 2 * capacity:  # one that never ends
                del episode[:capacity]
            self._episodes[number % capacity] = episode
        self._indexed = buffer.total


class _RelabelledWindows(Windows):
    """In these windows, each one that is flagged in `relabelled` [B] desires what its slot in `sources` achieved."""

    def __init__(self, real: Windows, hindsight: Hindsight, relabelled: np.ndarray, sources: np.ndarray) -> None:
        self.buffer, self.numbers, self.back = real.buffer, real.numbers, real.back
        self.slots, self.valid = real.slots, real.valid
        self._real, self._hindsight, self._relabelled, self._sources = real, hindsight, relabelled, sources

    def read(self, key: str, slots: np.ndarray) -> np.ndarray:
        values, goals = self._real.read(key, slots), self._hindsight.goals
        for name, columns in goals.columns.items():
            if key.removeprefix(NEXT) == OBS + name:
                after = self.buffer.read(NEXT + OBS + name, self._sources[self._relabelled])
                values[self._relabelled, :, columns.desired] = goals.as_desired(name, after)[:, None]
        return values

    def outcomes(self) -> tuple[np.ndarray, np.ndarray]:
        reward, is_terminal = self._real.outcomes()
        if (changed := self.valid & self._relabelled[:, None]).any():
            sources = self._sources[np.nonzero(changed)[0]]
            reward[changed], is_terminal[changed] = self._hindsight.outcomes(self.buffer, self.slots[changed], sources)
        return reward, is_terminal


def _spread(numbers: range, most: int) -> np.ndarray:
    """Returns up to `most` of the numbers, evenly spaced."""
    return np.linspace(numbers.start, numbers.stop - 1, min(len(numbers), most)).round().astype(int)
