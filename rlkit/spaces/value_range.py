"""The range of a task's values, which the support of a categorical head must hold.

A value is a discounted sum of the rewards that follow a step. Past a time limit it is bootstrapped, and holds rewards
that no episode ever shows. The bound max |reward| / (1 − γ) would cover those, but where a large reward is rare it puts
all real values between two atoms. So a truncated episode is taken to go on paying as it has been shown to pay.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from rlkit.experience.rollout import Rollout

_REPEATS = 3  # how often in a row an ending must have been paid, to be taken to go on
_LEAST_SHARE = 0.25  # of the episode, which those repeats must span unless they paid exactly the same
_MOST_KEPT = 4096  # rewards of one episode. The older half is then valued and dropped
_SHORTEST_GROUP = 64  # episodes of up to so many steps are valued together
_UNSEEN = -np.inf  # the length of an episode whose start was not seen, which no further steps change


class ValueRange:
    """A value range follows the episodes of each environment, and values their steps when they end.

    Attributes:
        gamma: The largest discount factor that is learnt with.
    """

    def __init__(self, gamma: float) -> None:
        self.gamma = gamma
        self._histories: dict[str, _History] = {}  # for each worker

    def measure(self, rollout: Rollout, rewards: np.ndarray) -> tuple[float, float]:
        """Returns the lowest and the highest value in the episodes that a rollout ends, given its `rewards` [T, N]."""
        record, worker, count = rollout.record, str(rollout.worker), rewards.shape[1]
        history = self._histories.get(worker)
        if history is None or len(history.lengths) != count:
            history = self._histories[worker] = _History(np.zeros((0, count), np.float32), np.full(count, _UNSEEN))
        history.lengths[record["is_first"][0]] = 0
        history.append(rewards)
        values = [0.0]
        envs, times = (record["is_terminal"] | record["is_last"]).T.nonzero()
        if len(envs):
            ages = len(rewards) - 1 - times
            lengths = history.end(envs, ages)
            whole = record["valid"][times, envs] & (lengths > 0)
            truncated = ~record["is_terminal"][times, envs]
            values += self._extremes(history, envs[whole], ages[whole], lengths[whole], truncated[whole])
        (envs,) = (history.lengths >= _MOST_KEPT).nonzero()
        if len(envs):
            values += self._extremes(
                history, envs, np.zeros_like(envs), history.lengths[envs], np.zeros(len(envs), bool)
            )
            history.lengths[envs] = _MOST_KEPT // 2
        return min(values), max(values)

    def get_state(self) -> dict[str, Any]:
        return {worker: history.get_state() for worker, history in self._histories.items()}

    def set_state(self, state: dict[str, Any]) -> None:
        self._histories = {worker: _History.from_state(saved) for worker, saved in state.items()}

    def _extremes(
        self, history: _History, envs: np.ndarray, ages: np.ndarray, lengths: np.ndarray, truncated: np.ndarray
    ) -> list[float]:
        """Values E episodes, in groups of like length, so that one long episode does not pad all the others."""
        values: list[float] = []
        groups = np.ceil(np.log2(np.maximum(lengths, _SHORTEST_GROUP)))
        for group in np.unique(groups):
            own = groups == group
            rewards = history.newest_first(envs[own], ages[own], lengths[own])
            values += _extreme_values(rewards, lengths[own].astype(int), truncated[own], self.gamma)
        return values


class _History:
    """A history holds the latest rewards of N environments, as far back as any episode under way reaches.

    A step's age is the number of steps that have followed it.

    Args:
        rewards: [steps, N], with the newest last.
        lengths: [N], how many of these belong to each episode under way, or `_UNSEEN`.
    """

    def __init__(self, rewards: np.ndarray, lengths: np.ndarray) -> None:
        self._rewards, self._used, self.lengths = rewards, len(rewards), lengths

    def append(self, rewards: np.ndarray) -> None:
        """Adds `rewards` [T, N] to the episodes under way."""
        if self._used + len(rewards) > len(self._rewards):
            needed = self._needed()
            self._rewards = np.pad(needed, ((0, len(needed) + 2 * len(rewards)), (0, 0)))
            self._used = len(needed)
        self._rewards[self._used : self._used + len(rewards)] = rewards
        self._used += len(rewards)
        self.lengths += len(rewards)

    def end(self, envs: np.ndarray, ages: np.ndarray) -> np.ndarray:
        """Ends E episodes at these steps, which are sorted by environment and then by time. Returns their lengths."""
        follows_another = np.diff(envs, prepend=-1) == 0
        lengths = np.where(follows_another, np.roll(ages, 1), self.lengths[envs]) - ages
        is_latest = np.diff(envs, append=-1) != 0
        self.lengths[envs[is_latest]] = ages[is_latest]
        return lengths

    def newest_first(self, envs: np.ndarray, ages: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """Returns the rewards [longest, E] of E episodes from their last steps backwards, and then zeros."""
        back = np.arange(int(lengths.max()))[:, None]
        return np.where(back < lengths, self._rewards[np.maximum(self._used - 1 - ages - back, 0), envs], 0)

    def get_state(self) -> dict[str, np.ndarray]:
        needed, lengths = self._needed(), np.maximum(self.lengths, -1).astype(np.int64)
        return {"rewards": needed.T[_latest(lengths, len(needed))], "lengths": lengths}

    @classmethod
    def from_state(cls, state: dict[str, np.ndarray]) -> _History:
        lengths = state["lengths"]
        rewards = np.zeros((max(lengths.max(), 0), len(lengths)), np.float32)
        rewards.T[_latest(lengths, len(rewards))] = state["rewards"]
        return cls(rewards, np.where(lengths < 0, _UNSEEN, lengths))

    def _needed(self) -> np.ndarray:
        return self._rewards[self._used - int(max(self.lengths.max(), 0)) : self._used]


def _latest(lengths: np.ndarray, steps: int) -> np.ndarray:
    """Returns [N, steps] bool, which is true for the last `lengths` [N] steps."""
    return np.arange(steps) >= steps - lengths[:, None]


def _extreme_values(rewards: np.ndarray, lengths: np.ndarray, truncated: np.ndarray, gamma: float) -> list[float]:
    """Returns the lowest and the highest value of the steps of E episodes, and of what follows their last ones.

    Args:
        rewards: As `_History.newest_first` gives them. The values of its padding lie between real ones and 0.
        lengths: The number of steps in each episode [E].
        truncated: Whether each [E] would have gone on.
        gamma: The discount factor.
    """
    to_go = np.zeros((len(rewards) + 1, len(lengths)))
    to_go[1:] = rewards
    for doublings in range(len(rewards).bit_length()):  # each pass doubles the number of rewards in every sum
        span = 2**doublings
        to_go[span:] += gamma**span * to_go[:-span]
    if gamma == 1 or not truncated.any():  # an undiscounted value is finite only if the rewards come to an end
        return [float(to_go.min()), float(to_go.max())]
    beyond, discounts = _continuations(to_go, lengths, gamma) * truncated, gamma ** np.arange(len(to_go))[:, None]
    return [float((to_go + discounts * beyond.min(0)).min()), float((to_go + discounts * beyond.max(0)).max())]


def _continuations(to_go: np.ndarray, lengths: np.ndarray, gamma: float) -> np.ndarray:
    """Returns the values [ways, E] with which episodes may go on: by repeating all of one, or a lasting ending.

    Args:
        to_go: The discounted sum [k, E] of each episode's last k rewards, for k from 0 to the greatest length.
        lengths: The number of steps in each episode [E].
        gamma: The discount factor.
    """
    whole = to_go[lengths, np.arange(len(lengths))] / (1 - gamma**lengths)
    periods = np.arange(1, lengths.max() // _REPEATS + 1)
    later = np.arange(_REPEATS)[:, None] * periods  # the steps that follow each repeat of each period
    decays, spans = gamma ** periods[:, None], _REPEATS * periods[:, None]
    forever = (to_go[later + periods] - decays * to_go[later]) / (1 - decays)
    low, high = forever.min(0), forever.max(0)
    lasting = (spans >= _LEAST_SHARE * lengths) | np.isclose(low, high, rtol=1e-6, atol=0)
    least = np.clip(0, low, high)  # what every repeat paid
    return np.vstack([np.where(lasting & (spans <= lengths), least, whole), whole])
