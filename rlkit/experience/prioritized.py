"""Prioritized replay (Schaul et al., 2016), in its proportional form."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from rlkit.experience.buffer import ReplayBuffer
from rlkit.experience.rollout import ArraySpec, Record

_LEAST_ERROR = 1e-6  # so that every transition keeps a chance
_FAN_OUT = 16


class SumTree:
    """A sum tree draws slots in proportion to the values in its leaves.

    Each node is summed anew from its children, so no rounding builds up, and the leaves are the whole state.
    """

    def __init__(self, size: int) -> None:
        self._levels: list[np.ndarray] = []  # from the leaves up, in rows of siblings
        while not self._levels or size > 1:
            size = -(-size // _FAN_OUT)
            self._levels.append(np.zeros((size, _FAN_OUT)))
        self.leaves = self._levels[0].reshape(-1)

    def set(self, slots: np.ndarray, values: Any) -> None:
        for level in self._levels:
            level.reshape(-1)[slots] = values
            slots = np.unique(slots // _FAN_OUT)
            values = level[slots].sum(1)

    def find(self, fractions: np.ndarray) -> np.ndarray:
        """The slots in which these fractions of the total fall. A leaf of 0 is never found."""
        slots, rows = np.zeros(len(fractions), np.int64), np.arange(len(fractions))
        left = fractions * self._levels[-1].sum()
        for level in reversed(self._levels):
            sums = level[slots].cumsum(1)
            left = np.minimum(left, np.nextafter(sums[:, -1], 0))  # against rounding
            child = (sums <= left[:, None]).sum(1)
            left -= np.where(child > 0, sums[rows, child - 1], 0)
            slots = slots * _FAN_OUT + child
        return slots


class PrioritizedBuffer(ReplayBuffer):
    """This buffer draws in proportion to |TD error| to the power `alpha`. New transitions get the top priority."""

    def __init__(self, capacity: int, spec: Mapping[str, ArraySpec], stack: int, alpha: float) -> None:
        super().__init__(capacity, spec, stack)
        self._tree, self._alpha, self._largest = SumTree(capacity), alpha, 1.0
        self.row_bytes += self._tree.leaves.itemsize

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return self.numbers(self._tree.find(rng.random(count)))

    def weights(self, numbers: np.ndarray, beta: float) -> np.ndarray:
        """Importance weights, of which the largest along the last axis is 1."""
        priorities = self._tree.leaves[numbers % self.capacity]
        return (priorities.min(-1, keepdims=True) / priorities) ** beta

    def reprioritize(self, numbers: np.ndarray, errors: np.ndarray) -> None:
        """Transitions that it no longer holds, and errors that are not finite, are passed over."""
        usable = (numbers >= self._oldest) & (numbers < self.total) & np.isfinite(errors)
        priorities = (np.abs(errors[usable], dtype=np.float64) + _LEAST_ERROR) ** self._alpha
        self._tree.set(numbers[usable] % self.capacity, priorities)
        self._largest = float(priorities.max(initial=self._largest))

    def get_state(self) -> dict[str, Any]:
        return super().get_state() | {"priorities": self._tree.leaves[: len(self)], "largest": self._largest}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self._tree.set(np.arange(len(self)), state["priorities"])
        self._largest = state["largest"]

    def append(self, rows: Record) -> None:
        start = self.total
        super().append(rows)
        self._tree.set(np.arange(start, self.total) % self.capacity, self._largest)

    def keep_only(self, slots: np.ndarray) -> None:
        priorities = np.zeros(len(self))
        priorities[: len(slots)] = self._tree.leaves[slots]
        self._tree.set(np.arange(len(self)), priorities)
        super().keep_only(slots)
