"""Stores each frame of an image once, however many observations show it."""

from __future__ import annotations

import numpy as np


class FrameStore:
    """A frame store keeps, in each slot, only the newest frame of that transition's next observation.

    The other frames are found along the links to earlier transitions. The first transition of a chain has none before
    it, so it keeps its whole observation too, as the chain's head.

    Args:
        capacity: The number of slots.
        shape: The shape of an observation, whose first axis runs along its frames.
        dtype: The type of its pixels.
        stack: How many frames it stacks.
    """

    def __init__(self, capacity: int, shape: tuple[int, ...], dtype: str, stack: int) -> None:
        self._shape, self.stack = shape, stack
        self._stacked = (stack, shape[0] // stack, *shape[1:])
        self.frames = np.zeros((capacity, *self._stacked[1:]), dtype)
        self.heads: dict[int, np.ndarray] = {}
        self._has_head = np.zeros(capacity, bool)

    @property
    def head_bytes(self) -> int:
        return len(self.heads) * self.stack * self.frames[0].nbytes

    def newest(self, observations: np.ndarray) -> np.ndarray:
        return observations[:, -self._stacked[1] :]

    def set_head(self, slot: int, observation: np.ndarray) -> None:
        self.heads[slot], self._has_head[slot] = observation.reshape(self._stacked).copy(), True

    def evict(self, slots: np.ndarray, following: np.ndarray) -> None:
        """Frees the oldest `slots`, in order. The transition `following` each, if it is not -1, becomes the head."""
        for slot, successor in zip(slots.tolist(), following.tolist()):
            head, self._has_head[slot] = self.heads.pop(slot), False
            if successor >= 0:
                self.set_head(successor, np.concatenate([head[1:], self.frames[slot][None]]))

    def move_heads(self, new_slots: np.ndarray) -> None:
        """Moves each head to the entry of `new_slots` for its slot, or drops it if that is -1."""
        heads, self.heads, self._has_head[:] = self.heads, {}, False
        while heads:
            slot, head = heads.popitem()
            if new_slots[slot] >= 0:
                self.set_head(int(new_slots[slot]), head)

    def get_state(self) -> dict[str, np.ndarray]:
        """Returns the heads. The frames are among the buffer's rows."""
        return {"slots": np.array(list(self.heads), np.int64), "stacks": np.array(list(self.heads.values()))}

    def set_state(self, state: dict[str, np.ndarray]) -> None:
        for slot, head in zip(state["slots"].tolist(), state["stacks"]):
            self.set_head(slot, head)

    def gather(self, slots: np.ndarray, previous: np.ndarray, after: bool) -> np.ndarray:
        """Returns the observations before the transitions in `slots`, or after them."""
        sources = np.empty((len(slots), self.stack), np.int64)
        walking = np.ones(len(slots), bool)
        from_heads = []
        for position in reversed(range(self.stack)):
            if not after or position < self.stack - 1:
                stopped = walking & self._has_head[slots]
                from_heads += [(row, position + 1, slots[row]) for row in np.flatnonzero(stopped)]
                walking &= ~stopped
                slots = np.where(walking, previous[slots] % len(previous), slots)
            sources[:, position] = slots
        stacks = self.frames[sources]
        for row, count, slot in from_heads:
            stacks[row, :count] = self.heads[slot][-count:]
        return stacks.reshape(len(slots), *self._shape)
