"""Hindsight experience replay (HER; Andrychowicz et al., 2017)."""

from __future__ import annotations

import bisect
from typing import Literal

import numpy as np

from rlkit.errors import SettingError
from rlkit.experience.buffer import ReplayBuffer
from rlkit.experience.reading import Reader
from rlkit.experience.rollout import Rollout
from rlkit.experience.source import Context, Fields
from rlkit.spaces.goals import Goals
from rlkit.spaces.observations import Arrays

Strategy = Literal["future", "final", "episode"]


class HindsightReader(Reader):
    """Gives a `fraction` of the transitions a goal that was achieved in their episode, as far as that has gone.

    Each step of an n-step return is judged anew. Whatever part of its reward or termination the real goal does not
    explain, such as a crash, stays.
    """

    def __init__(self, context: Context, rng: np.random.Generator, strategy: Strategy, fraction: float) -> None:
        super().__init__(context, rng)
        if context.goal_env is None:
            raise SettingError("her needs the environment's compute_reward. Pass the environment as goal_env.")
        self._goals = goals = Goals(context.policy._encoder, context.goal_env)
        self._strategy, self._fraction = strategy, fraction
        if goals.input == "vector":  # an achieved goal is read as a desired one, so both need one scale
            context.normalizer.pool(goals.achieved, goals.desired)
        self._episodes: dict[int, list[int]] = {}  # by slot: the numbers of its episode's transitions
        self._indexed = 0

    def stored(self, rollout: Rollout) -> tuple[np.ndarray, Arrays]:
        return rollout.rewards, {}  # raw, to compare with compute_reward

    def read(self, buffer: ReplayBuffer, numbers: np.ndarray, n_step: int, gamma: float) -> Fields:
        goals, slots = self._goals, numbers % buffer.capacity
        outcomes = buffer.column(f"next/{goals.input}")
        relabelled = self._rng.random(len(numbers)) < self._fraction
        new_goals = goals.as_desired(outcomes[self._sources(buffer, numbers) % buffer.capacity, goals.achieved])

        def judge(rows: np.ndarray, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            reward, discount = buffer.column("reward")[at], buffer.column("discount")[at]
            if (new := relabelled[rows]).any():
                outcome = outcomes[at[new]]
                paid, ended = goals.judge(outcome[:, goals.achieved], outcome[:, goals.desired])
                pays, ends = goals.judge(outcome[:, goals.achieved], new_goals[rows[new]])
                reward[new] = pays + (reward[new] - paid)
                discount[new] = np.where(ends, 0, np.where(ended, 1, discount[new]))
            return self._context.normalizer.clip(reward), discount

        rows, _, last = buffer.returns(slots, n_step, gamma, judge)
        obs, next_obs = buffer.observations(slots, after=False), buffer.observations(last, after=True)
        for each in (obs, next_obs):
            each[goals.input][relabelled, goals.desired] = new_goals[relabelled]
        return {name.replace("/", "_"): array for name, array in rows.items()} | {"obs": obs, "next_obs": next_obs}

    def _sources(self, buffer: ReplayBuffer, numbers: np.ndarray) -> np.ndarray:
        """For each transition, the one whose outcome is its new goal."""
        self._index(buffer)
        episodes = [self._episodes[slot] for slot in (numbers % buffer.capacity).tolist()]
        if self._strategy == "final":
            return np.array([episode[-1] for episode in episodes])
        earliest = numbers.tolist() if self._strategy == "future" else [buffer.live.start] * len(numbers)
        starts = list(map(bisect.bisect_left, episodes, earliest))
        places = self._rng.integers(starts, list(map(len, episodes)))
        return np.array(list(map(list.__getitem__, episodes, places.tolist())))

    def _index(self, buffer: ReplayBuffer) -> None:
        """Sorts new transitions into episodes: after a resume, all of them."""
        oldest, capacity = buffer.live.start, buffer.capacity
        numbers = np.arange(max(self._indexed, oldest), buffer.total)
        for number, previous in zip(numbers.tolist(), buffer.column("previous")[numbers % capacity].tolist()):
            episode = self._episodes[previous % capacity] if previous >= oldest else []
            episode.append(number)
            if len(episode) > 2 * capacity:  # one that never ends
                del episode[:capacity]
            self._episodes[number % capacity] = episode
        self._indexed = buffer.total
