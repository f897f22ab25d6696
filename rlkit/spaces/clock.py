"""Finds out whether an observation tells the time, which makes a fixed horizon a part of the task."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

_MOST_SAMPLES = 20_000
_MOST_NUMBERS = 1_000_000
_WIDEST_FIT = 256


class ClockSample:
    """A clock sample is some early observations, each with the number of steps that its episode had taken."""

    def __init__(self) -> None:
        self._ages: list[np.ndarray] = []
        self._observations: list[np.ndarray] = []
        self._count = 0
        self._answer = (0, False)  # the count at which it was worked out, and what it was
        self.is_full = False

    def add(self, ages: np.ndarray, observations: np.ndarray) -> None:
        """Takes in `ages` [M] and flat `observations` [M, width]."""
        self._ages.append(ages)
        self._observations.append(observations)
        self._count += len(ages)
        self.is_full = self._count >= min(_MOST_SAMPLES, _MOST_NUMBERS // observations.shape[1])

    def tells_the_time(self) -> bool:
        """Says whether the step of an episode can be read from its observation."""
        if self._count > 2 * self._answer[0]:
            ages, observations = np.concatenate(self._ages), np.concatenate(self._observations).astype(np.float64)
            self._answer = self._count, _has_dial(ages, observations) or _has_countdown(ages, observations)
        return self._answer[1]

    def get_state(self) -> list[Any]:
        return [np.concatenate(self._ages), np.concatenate(self._observations)] if self._count else []

    def set_state(self, state: list[Any]) -> None:
        ClockSample.__init__(self)
        if state:
            self.add(*state)


def readings(inputs: Iterable[np.ndarray]) -> list[np.ndarray]:
    """Returns what may tell the time among some `inputs` [T, N, ...]: each vector, and each set's count of rows."""
    return [array if array.ndim == 3 else array[..., -1:].sum(2) for array in inputs if array.ndim in (3, 4)]


def _has_dial(ages: np.ndarray, observations: np.ndarray) -> bool:
    """Says whether some numbers depend on the step alone, and together differ at each, as an hour's sine and cosine."""
    _, first, group, counts = np.unique(ages, return_index=True, return_inverse=True, return_counts=True)
    follows_age = (observations == observations[first][group]).all(0)
    dials = observations[first[counts > 1]][:, follows_age]
    return len(dials) > 1 and len(np.unique(dials, axis=0)) == len(dials)


def _has_countdown(ages: np.ndarray, observations: np.ndarray) -> bool:
    """Says whether a weighted sum of the numbers gives the step, as the count of the jobs that are left does."""
    varying = observations[:, np.ptp(observations, axis=0) > 0]
    if not 0 < varying.shape[1] <= min(_WIDEST_FIT, len(ages) // 4):
        return False
    standardised = (varying - varying.mean(0)) / varying.std(0)
    centred = ages - ages.mean()
    weights = np.linalg.lstsq(standardised.T @ standardised, standardised.T @ centred, rcond=None)[0]
    return bool(np.abs(standardised @ weights - centred).max() < 0.5)
