"""The returns and lengths of the episodes that a collector plays."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rlkit.envs.batch import Ends, Infos, TeamEpisode
from rlkit.envs.infos import ListInfos
from rlkit.envs.rewards import TASK_RETURN
from rlkit.errors import SpaceError

SUCCESS = "is_success"  # the key of an info that says whether a goal was reached
SUCCESS_KEYS = (SUCCESS, "success")  # Gymnasium-Robotics' mazes and Meta-World have the second


@dataclass(frozen=True)
class Episodes:
    """These are the results of E finished episodes, as arrays [E], in the order in which they ended.

    Attributes:
        env: The environment that each was played in.
        step: The global step at which it ended.
        returns: The task's own undiscounted return.
        lengths: The number of steps.
        info: Numbers from the info of its last step, by key. An episode that lacks a key has NaN.
    """

    env: np.ndarray
    step: np.ndarray
    returns: np.ndarray
    lengths: np.ndarray
    info: dict[str, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.env)

    def take(self, rows: np.ndarray) -> Episodes:
        """Returns the episodes at these positions."""
        info = {key: values[rows] for key, values in self.info.items()}
        return Episodes(self.env[rows], self.step[rows], self.returns[rows], self.lengths[rows], info)

    def info_means(self) -> dict[str, float]:
        """Returns the mean of each key of `info`, over the episodes that have it."""
        present = {key: values[~np.isnan(values)] for key, values in sorted(self.info.items())}
        return {key: float(values.mean()) for key, values in present.items() if len(values)}

    @classmethod
    def join(cls, parts: Sequence[Episodes]) -> Episodes:
        """Returns the episodes of all parts, one after another."""
        if len(parts) <= 1:
            return parts[0] if parts else _NO_EPISODES
        keys = dict.fromkeys(key for part in parts for key in part.info)
        info = {key: np.concatenate([x.info.get(key, np.full(len(x), np.nan)) for x in parts]) for key in keys}
        columns = zip(*((part.env, part.step, part.returns, part.lengths) for part in parts))
        env, step, returns, lengths = map(np.concatenate, columns)
        return cls(env, step, returns, lengths, info)


_NO_EPISODES = Episodes(np.zeros(0, int), np.zeros(0, int), np.zeros(0), np.zeros(0, int))


class EpisodeCounter:
    """An episode counter sums the rewards and counts the steps of the episode under way in each environment.

    Args:
        num_envs: The number of environments.
        info_keys: The numbers to keep from the info of each episode's last step, besides `is_success`.
    """

    def __init__(self, num_envs: int, info_keys: Sequence[str] = ()) -> None:
        self.returns = np.zeros(num_envs)
        self.lengths = np.zeros(num_envs, np.int64)
        self._info_keys = info_keys

    def end(self, ends: Ends, infos: Infos, step: int) -> Episodes:
        """Returns the episodes that the last step ended, at the global `step`, and starts their counts again."""
        if ends.team_episodes is None:
            (rows,) = (ends.is_last & ends.valid).nonzero()
            returns, info = self.returns[rows], {}
            if not infos.is_empty():
                present, task_returns = infos.read(TASK_RETURN, rows)
                if len(task_returns):
                    returns[present] = task_returns
                info = self._info(infos, rows)
            episodes = Episodes(rows, np.full(len(rows), step), returns, self.lengths[rows], info)
        else:
            episodes = self._of_teams(ends.team_episodes, step)
        self.returns[ends.is_last] = self.lengths[ends.is_last] = 0
        return episodes

    def _info(self, infos: Infos, rows: np.ndarray) -> dict[str, np.ndarray]:
        columns = {}
        for key in dict.fromkeys((*self._info_keys, SUCCESS)):
            present, values = _read(infos, key, rows)
            if len(values) and (numbers := self._numbers(key, values)) is not None:
                columns[key] = np.full(len(rows), np.nan)
                columns[key][present] = numbers
        return columns

    def _of_teams(self, episodes: Sequence[TeamEpisode], step: int) -> Episodes:
        if not episodes:
            return _NO_EPISODES
        infos = [self._of_team(episode) for episode in episodes]
        keys = dict.fromkeys(key for info in infos for key in info)
        info = {key: np.array([each.get(key, np.nan) for each in infos]) for key in keys}
        env, score, length = (np.array(column) for column in zip(*(episode[:3] for episode in episodes)))
        return Episodes(env, np.full(len(env), step), score.astype(float), length, info)

    def _of_team(self, episode: TeamEpisode) -> dict[str, float]:
        """A team's number for a key is the mean over the agents whose last info has it."""
        info = dict(episode.outcome)
        for key in dict.fromkeys((*self._info_keys, SUCCESS)) if any(episode.infos) else ():
            _, values = _read(ListInfos(episode.infos), key, np.arange(len(episode.infos)))
            if len(values) and (numbers := self._numbers(key, values)) is not None:
                info[key] = float(numbers.mean())
        return info

    def _numbers(self, key: str, values: Any) -> np.ndarray | None:
        """Returns None for an `is_success` that is no number: it was not asked for, so it may be anything."""
        with contextlib.suppress(SpaceError):
            if all(value is not None for value in values[:1]):
                return to_numbers(values)
        if key in self._info_keys:
            raise SpaceError(f"info_keys must name numbers, but found {key!r}: {values[0]!r:.80}")
        return None


def _read(infos: Infos, key: str, rows: np.ndarray) -> tuple[np.ndarray, Any]:
    """Looks a key up as `Infos.read` does, and `is_success` under the first of its spellings that any row has."""
    for spelling in SUCCESS_KEYS if key == SUCCESS else (key,):
        present, values = infos.read(spelling, rows)
        if len(values):
            break
    return present, values


def to_numbers(values: Any) -> np.ndarray:
    """Returns one float64 for each of N values, which are numbers or arrays of length 1."""
    try:
        try:
            array = np.array(values, np.float64)
        except ValueError:  # numbers from some environments and arrays from others
            array = np.array([np.asarray(value).item() for value in values], np.float64)
        return array if array.ndim == 1 else array.reshape(len(values))
    except (TypeError, ValueError):
        raise SpaceError(f"must be one number, but received {values[0]!r:.80}") from None
