"""Finds where a dataset's environment was reset, from how far its observations move."""

from __future__ import annotations

import numpy as np

from rlkit.experience.datasets.dataset import Dataset
from rlkit.experience.datasets.table import blocks
from rlkit.spaces.observations import Arrays

_SAMPLE = 1000  # rows, which are enough to tell how far a step moves
_ROUNDING = 0.1  # of that distance, the most that is put down to rounding


def gaps(observations: Arrays, following: Arrays, ends: np.ndarray) -> tuple[np.ndarray, bool]:
    """Returns whether each row's next observation is not the next row's observation, and whether they were rounded.

    Args:
        observations: Each row's observation.
        following: Each row's next observation.
        ends: Whether each row is known to end an episode, which then has no gap.
    """
    differ = np.zeros(len(ends), bool)
    for name, array in observations.items():
        for block in blocks(len(ends) - 1, array):
            differ[:-1][block] |= (following[name][:-1][block] != array[1:][block]).any(tuple(range(1, array.ndim)))
    differ &= ~ends
    rows, sample = np.flatnonzero(differ), _sample(np.arange(len(ends)))
    step = _distances(observations, sample, following, sample).mean()
    slight = _distances(following, rows, observations, rows + 1) <= _ROUNDING * step
    if rounded := bool(slight.sum() > len(rows) / 2):
        differ[rows[slight]] = False
    return differ, rounded


def shows_reset_as_final(data: Dataset) -> bool:
    """Returns whether each final observation is really the next episode's first, as after a same-step autoreset."""
    lasts, seen = data.lasts[:-1], data.observations
    if not _runs_on(data):
        return False
    if "index" in seen and len(lasts) > 1:  # between many discrete states, any move is as far as another
        return bool(np.mean(_distances(seen, lasts, seen, lasts + 1) > 0) > 0.5)
    return _are_resets(data, lasts)


def has_steps_that_reset(data: Dataset, has_finals: bool) -> bool:
    """Returns whether a row without reward leads from each final observation to a first, as in a next-step autoreset.

    Args:
        data: The dataset.
        has_finals: Whether its final observations are known. If not, the rewards must be 0 in those rows alone.
    """
    rows = data.lasts[:-1] + 1
    if not len(rows) or data.rewards[rows].any() or data.ends[rows[:-1]].any():
        return False
    if not (_runs_on(data) if has_finals else np.count_nonzero(data.rewards) == len(data) - len(rows)):
        return False
    return _are_resets(data, rows[~data.ends[rows]]) and not _are_resets(data, rows - 1)


def _runs_on(data: Dataset) -> bool:
    """Returns whether each episode begins with the final observation of the one before."""
    episodes = _sample(np.arange(len(data.lasts) - 1))
    apart = _distances(data.finals, episodes, data.observations, data.lasts[episodes] + 1)
    return bool((apart <= _ROUNDING * _step(data)).all())


def _are_resets(data: Dataset, rows: np.ndarray) -> bool:
    """Returns whether the observations after these rows are further off than a step leads, or gather as starts do."""
    rows, seen = _sample(rows), data.observations
    if not len(rows):
        return False
    spread_before, spread_after = (_distances(seen, x, seen, np.roll(x, 1)).mean() for x in (rows, rows + 1))
    gather = len(rows) > 2 and spread_after < spread_before / 2
    return bool(gather or _distances(seen, rows, seen, rows + 1).mean() > 2 * _step(data))


def _step(data: Dataset) -> float:
    """Returns how far an observation moves in the median step that moves it within an episode."""
    rows = _sample(np.flatnonzero(~data.ends))
    moves = _distances(data.observations, rows, data.observations, rows + 1)
    return float(np.median(moves[moves > 0])) if moves.any() else 0.0


def _distances(first: Arrays, first_rows: np.ndarray, second: Arrays, second_rows: np.ndarray) -> np.ndarray:
    """Returns the L1 distance between each pair of rows."""
    distances = np.zeros(len(first_rows))
    for name, array in first.items():
        for block in blocks(len(first_rows), array):
            apart = np.subtract(array[first_rows[block]], second[name][second_rows[block]], dtype=np.float32)
            distances[block] += np.abs(apart, out=apart).sum(tuple(range(1, array.ndim)))
    return distances


def _sample(rows: np.ndarray) -> np.ndarray:
    return rows[:: len(rows) // _SAMPLE + 1]
