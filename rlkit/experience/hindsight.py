"""Hindsight experience replay (HER; Andrychowicz et al., 2017)."""

from __future__ import annotations

import bisect

import numpy as np

from rlkit.experience.buffer import ReplayBuffer
from rlkit.experience.rollout import NEXT, OBS
from rlkit.experience.sampling import Windows
from rlkit.experience.settings import GoalStrategy
from rlkit.spaces.goals import Goals


class Hindsight:
    """Hindsight gives some windows a new goal: one that was achieved in their episode, as far as that has gone.

    Args:
        goals: Where the goals are in an observation, and what the environment pays for them.
        strategy: Which step's outcome is the new goal: a `future` one, the `final` one, or any of the `episode`.
        fraction: The probability that a window is relabelled.
    """

    def __init__(self, goals: Goals, strategy: GoalStrategy, fraction: float) -> None:
        self._goals, self._strategy, self._fraction = goals, strategy, fraction
        self._episodes: dict[int, list[int]] = {}  # for each slot, the numbers of its episode's transitions
        self._indexed = 0

    def __call__(self, windows: Windows, rng: np.random.Generator) -> Windows:
        """Returns the same windows, of which some now read as if they had had another goal all along."""
        goals, buffer = self._goals, windows.buffer
        relabelled = rng.random(len(windows.numbers)) < self._fraction
        sources = self._sources(buffer, windows.numbers, rng)
        achieved = buffer.read(NEXT + OBS + goals.input, sources % buffer.capacity)[:, goals.achieved]
        return _RelabelledWindows(windows, goals, relabelled, goals.as_desired(achieved))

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
    """In these windows, each one that is flagged in `relabelled` [B] has its row of `new_goals` as its desired goal."""

    def __init__(self, real: Windows, goals: Goals, relabelled: np.ndarray, new_goals: np.ndarray) -> None:
        self.buffer, self.numbers, self.back = real.buffer, real.numbers, real.back
        self.slots, self.valid = real.slots, real.valid
        self._real, self._goals, self._relabelled, self._new_goals = real, goals, relabelled, new_goals

    def read(self, key: str, slots: np.ndarray) -> np.ndarray:
        values = self._real.read(key, slots)
        if key.removeprefix(NEXT) == OBS + self._goals.input:
            values[self._relabelled, :, self._goals.desired] = self._new_goals[self._relabelled, None]
        return values

    def outcomes(self) -> tuple[np.ndarray, np.ndarray]:
        """Swaps the real goal's share of each reward and termination for the new goal's.

        The rest is kept. So a crash, which has nothing to do with the goal, keeps its penalty and still terminates.
        """
        goals, (reward, is_terminal) = self._goals, self._real.outcomes()
        changed = self.valid & self._relabelled[:, None]
        if changed.any():
            after = self.buffer.read(NEXT + OBS + goals.input, self.slots[changed])
            achieved, new_goals = after[:, goals.achieved], self._new_goals[np.nonzero(changed)[0]]
            real_reward, reached_real = goals.reward_and_termination(achieved, after[:, goals.desired])
            new_reward, reached_new = goals.reward_and_termination(achieved, new_goals)
            reward[changed] = new_reward + (reward[changed] - real_reward)
            is_terminal[changed] = reached_new | (is_terminal[changed] & ~reached_real)
        return reward, is_terminal
