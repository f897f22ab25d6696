"""The range of a task's values, which the support of a categorical head must hold.

A value is a discounted sum of the rewards that follow a step. Past a time limit it is bootstrapped, and holds rewards
that no episode ever shows. The bound max |reward| / (1 − γ) would cover those, but where a large reward is rare it puts
all real values between two atoms. So a truncated episode is taken to go on paying as it has been shown to pay.
"""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from rlkit.experience.rollout import Rollout

_REPEATS = 3  # how often in a row an ending must have been paid, to be taken to go on
_LEAST_SHARE = 0.25  # of the episode, which those repeats must span unless they paid exactly the same
_MOST_KEPT = 4096  # rewards of one episode. The older half is then valued and dropped

_Episode = list[float] | None  # its rewards so far, or None if its start was not seen


class ValueRange:
    """A value range follows the episodes of each environment, and values their steps when they end.

    Attributes:
        gamma: The largest discount factor that is learnt with.
    """

    def __init__(self, gamma: float) -> None:
        self.gamma = gamma
        self._episodes: dict[str, list[_Episode]] = {}  # for each worker and environment

    def measure(self, rollout: Rollout, rewards: np.ndarray) -> tuple[float, float]:
        """Returns the lowest and the highest value in the episodes that a rollout ends, given its `rewards` [T, N]."""
        record, worker, count = rollout.record, str(rollout.worker), rewards.shape[1]
        if len(self._episodes.get(worker, ())) != count:
            self._episodes[worker] = [None] * count
        episodes, values = self._episodes[worker], [0.0]
        columns = (x.T.tolist() for x in (rewards, record["valid"], record["is_terminal"], record["is_last"]))
        for env, steps in enumerate(zip(*columns)):
            episode = [] if record["is_first"][0, env] else episodes[env]
            for reward, valid, is_terminal, is_last in zip(*steps):
                if valid and episode is not None:
                    episode.append(reward)
                    if is_terminal or is_last or len(episode) == _MOST_KEPT:
                        values += extreme_values(episode, self.gamma, truncated=is_last and not is_terminal)
                        del episode[: _MOST_KEPT // 2]
                if is_terminal or is_last:
                    episode = []
            episodes[env] = episode
        return min(values), max(values)

    def get_state(self) -> dict[str, Any]:
        return {
            worker: {
                "rewards": np.array([reward for episode in episodes for reward in episode or ()]),
                "lengths": np.array([-1 if episode is None else len(episode) for episode in episodes]),
            }
            for worker, episodes in self._episodes.items()
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self._episodes = {}
        for worker, saved in state.items():
            rewards = iter(saved["rewards"].tolist())
            self._episodes[worker] = [None if n < 0 else list(itertools.islice(rewards, n)) for n in saved["lengths"]]


def extreme_values(rewards: list[float], gamma: float, truncated: bool) -> tuple[float, float]:
    """Returns the lowest and the highest value of the steps of one episode, and of what follows its last one."""
    returns = [*itertools.accumulate(reversed(rewards), lambda later, reward: reward + gamma * later, initial=0.0)]
    if not truncated or gamma == 1:  # an undiscounted value is finite only if the rewards come to an end
        return min(returns), max(returns)
    to_go = np.array(returns)
    beyond, discounts = _continuations(to_go, gamma), gamma ** np.arange(len(to_go))
    return float((to_go + discounts * beyond.min()).min()), float((to_go + discounts * beyond.max()).max())


def _continuations(to_go: np.ndarray, gamma: float) -> np.ndarray:
    """Returns the value of each way in which an episode may go on: by repeating all of it, or a lasting ending.

    Args:
        to_go: The discounted sum of the episode's last k rewards, for k from 0 to its length.
        gamma: The discount factor.
    """
    length = len(to_go) - 1
    periods = np.arange(1, length // _REPEATS + 1)
    later = np.arange(_REPEATS)[:, None] * periods  # the steps that follow each repeat of each period
    forever = (to_go[later + periods] - gamma**periods * to_go[later]) / (1 - gamma**periods)
    low, high = forever.min(0), forever.max(0)
    lasting = (_REPEATS * periods >= _LEAST_SHARE * length) | np.isclose(low, high, rtol=1e-6, atol=0)
    least = np.clip(0, low, high)  # what every repeat paid
    return np.append(least[lasting], to_go[-1] / (1 - gamma**length))
