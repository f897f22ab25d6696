"""Stores each frame of an image once, however many observations show it."""

from __future__ import annotations

import numpy as np


class FrameStore:
    """Each slot keeps the newest frame of its transition's next observation.

    The other frames are found along the links to earlier transitions. The first transition of a chain has
    none before it, so it keeps its whole observation too, as its head.
    """

    def __init__(self, capacity: int, shape: tuple[int, ...], dtype: str, stack: int) -> None:
        self._shape, self._stack = shape, stack
        self._stacked = (stack, shape[0] // stack, *shape[1:])
        self.frames = np.zeros((capacity, *self._stacked[1:]), dtype)
        self.heads: dict[int, np.ndarray] = {}
        self._has_head = np.zeros(capacity, bool)

    @property
    def head_bytes(self) -> int:
        return len(self.heads) * self._stack * self.frames[0].nbytes

    def newest(self, observations: np.ndarray) -> np.ndarray:
        return observations[:, -self._stacked[1] :]

    def set_head(self, slot: int, observation: np.ndarray) -> None:
        self.heads[slot], self._has_head[slot] = observation.reshape(self._stacked).copy(), True

    def evict(self, slot: int, following: int) -> None:
        """Frees the oldest slot of a chain. The transition that follows it, if any, becomes the head."""
        head, self._has_head[slot] = self.heads.pop(slot), False
        if following >= 0:
            self.set_head(following, np.concatenate([head[1:], self.frames[slot][None]]))

    def gather(self, slots: np.ndarray, previous: np.ndarray, after: bool) -> np.ndarray:
        """The observations before the transitions in `slots`, or after them."""
        sources = np.empty((len(slots), self._stack), np.int64)
        walking = np.ones(len(slots), bool)
        from_heads = []
        for position in reversed(range(self._stack)):
            if not after or position < self._stack - 1:
                stopped = walking & self._has_head[slots]
                from_heads += [(row, position + 1, slots[row]) for row in np.flatnonzero(stopped)]
                walking &= ~stopped
                slots = np.where(walking, previous[slots] % len(previous), slots)
            sources[:, position] = slots
        stacks = self.frames[sources]
        for row, count, slot in from_heads:
            stacks[row, :count] = self.heads[slot][-count:]
        return stacks.reshape(len(slots), *self._shape)
