"""Sampling from a replay buffer, as transforms that compose.

Each drawn transition becomes a window of its episode. Hindsight turns windows into windows with other goals. A layout
turns windows into the fields of a batch with n-step returns: single transitions here, or sequences for a recurrent
network. Last, `add_noise` and `add_shifts` add to those fields.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rlkit.experience.buffer import ReplayBuffer
from rlkit.experience.rollout import NEXT, Fields, Record, to_fields


class Windows:
    """Windows are B runs of W consecutive transitions, each within one episode. They read the buffer on demand.

    Args:
        buffer: The replay buffer.
        numbers: The drawn transitions [B].
        back: How many columns come before each drawn transition.
        forward: How many come after it.

    Attributes:
        slots: The transitions' slots [B, W] in the buffer.
        valid: False [B, W] beyond the ends of an episode, or of what the buffer holds of it.
    """

    def __init__(self, buffer: ReplayBuffer, numbers: np.ndarray, back: int, forward: int) -> None:
        self.buffer, self.numbers, self.back = buffer, numbers, back
        self.slots = buffer.chains(numbers, back, forward)
        self.valid = self.slots >= 0

    def slots_at(self, columns: np.ndarray) -> np.ndarray:
        """Returns the slots [B, K] at K `columns` [B, K] of each window."""
        return self.slots.take(self.flat_positions(columns))

    def flat_positions(self, columns: np.ndarray) -> np.ndarray:
        """Returns where `columns` [B, K] are in a flattened array [B, W]."""
        return columns + np.arange(0, self.slots.size, self.slots.shape[1])[:, None]

    def read(self, key: str, slots: np.ndarray) -> np.ndarray:
        """Returns a key [B, K, ...] of the record at K `slots` [B, K] of each window."""
        return self.buffer.read(key, slots)

    def outcomes(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the raw `reward` and `is_terminal` [B, W] of every column."""
        return self.buffer.read("reward", self.slots), self.buffer.read("is_terminal", self.slots)


class NStep(NamedTuple):
    """An n-step return sums up to `n` rewards, each after `clip`, with the discount factor `gamma`.

    It stops early at a terminal step, at the end of an episode, and at the newest transition.
    """

    n: int
    gamma: float
    clip: Callable[[np.ndarray], np.ndarray]

    def __call__(self, windows: Windows, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the reward, the discount and the last column [B, K] of the returns that start at `columns` [B, K]."""
        rewards, is_terminal = windows.outcomes()
        rewards, continues = self.clip(rewards), (~is_terminal).astype(np.float32)
        first = at = windows.flat_positions(columns)
        reward, discount = rewards.take(at), self.gamma * continues.take(at)
        for _ in range(self.n - 1):
            goes_on = windows.valid.take(at + 1) & (discount > 0)
            if not goes_on.any():
                break
            at = at + goes_on
            reward = np.where(goes_on, reward + discount * rewards.take(at), reward)
            discount = np.where(goes_on, discount * self.gamma * continues.take(at), discount)
        return reward, discount, columns + (at - first)


class TransitionLayout:
    """This layout gives one row of the batch for each window: the drawn transition, with its n-step return."""

    rows = 1  # for each window
    shifted = ("obs", "next_obs")  # the fields whose images `add_shifts` moves

    def extent(self, n_step: int) -> tuple[int, int]:
        """Returns how many columns a window needs before and after the drawn transition."""
        return 0, n_step - 1

    def __call__(self, windows: Windows, n_step: NStep, rng: np.random.Generator) -> Fields:
        """Returns the fields of `Transitions`, with rewards that are not yet scaled."""
        columns = np.zeros((len(windows.numbers), 1), np.int64)
        record, _ = read_transitions(windows, windows.buffer.keys, columns, n_step)
        return to_fields(record)


def read_transitions(
    windows: Windows, keys: list[str], columns: np.ndarray, n_step: NStep
) -> tuple[Record, np.ndarray]:
    """Returns the n-step transitions [B × K, ...] that start at `columns` [B, K], and their last columns [B, K].

    Those of the `keys` under `next/` are read at the last step of each, and all others at the first.
    """
    reward, discount, last = n_step(windows, columns)
    first_slots, last_slots = windows.slots_at(columns), windows.slots_at(last)
    record = {"reward": reward, "discount": discount}
    for key in keys:
        if key not in ("reward", "is_terminal"):
            record[key] = windows.read(key, last_slots if key.startswith(NEXT) else first_slots)
    return {key: array.reshape(columns.size, *array.shape[2:]) for key, array in record.items()}, last


def add_noise(fields: Fields, draws: int, width: int, rng: np.random.Generator) -> Fields:
    """Adds the field `noise` [B, draws, width] of standard normal samples."""
    return fields | {"noise": rng.standard_normal((len(fields["reward"]), draws, width), np.float32)}


def add_shifts(fields: Fields, names: tuple[str, ...], count: int, reach: int, rng: np.random.Generator) -> Fields:
    """Adds random offsets of up to `reach` pixels for the `count` images of each named field, as in DrQ.

    The learner moves the images, after it has normalised them (Kostrikov et al., 2021).
    """
    offsets = rng.integers(-reach, reach + 1, (2, count, 2), np.int32)
    return fields | {"shifts": dict(zip(names, offsets))}
