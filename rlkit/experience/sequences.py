"""Sequence replay for recurrent networks, with stored state and burn-in, as in R2D2 (Kapturowski et al., 2019)."""

from __future__ import annotations

import numpy as np

from rlkit.experience.rollout import NEXT, OBS, Fields, to_fields
from rlkit.experience.sampling import NStep, Windows, read_transitions


class SequenceLayout:
    """This layout gives, for each window, consecutive transitions that hold the drawn one at a random place.

    A sequence is cut at the ends of its episode, and filled up with rows that are not valid. Fewer sequences cover the
    steps near those ends, so those get weights above 1, and every step counts the same on average. Otherwise, values
    would be biased against terminations.

    Args:
        length: The transitions in a sequence.
        burn_in: The steps before it that only bring the stored recurrent state up to date.
        most_n_step: The largest n of the n-step returns, which fixes the arrays' shapes.
    """

    shifted = ("history",)

    def __init__(self, length: int, burn_in: int, most_n_step: int) -> None:
        self.rows, self._burn_in, self._most_n_step = length, burn_in, most_n_step

    def extent(self, n_step: int) -> tuple[int, int]:
        """Returns how many columns a window needs before and after the drawn transition."""
        others = self.rows - 1
        return others + max(self._burn_in, others), others + max(self._most_n_step, others)

    def __call__(self, windows: Windows, n_step: NStep, rng: np.random.Generator) -> Fields:
        """Returns B sequences as B × `length` rows of `Transitions`, with these fields in place of the observations.

        `history` [B, H, ...] holds the inputs of the burn-in, of the sequence, and of what follows it for the n-step
        returns. `positions` has the `state` before the history, which steps of the burn-in are `padding`, and where
        after the burn-in each row's observation is (`at`) and its next one (`next_at`). `indices` numbers the rows,
        with -1 for those that are not valid.
        """
        length, drawn = self.rows, windows.back
        first = drawn - windows.valid[:, :drawn].sum(1, keepdims=True)  # the episode's first and last columns
        last = drawn + windows.valid[:, drawn + 1 :].sum(1, keepdims=True)
        wanted = drawn - rng.integers(0, length, (len(first), 1))
        start = np.maximum(wanted, first)
        valid = start + np.arange(length) <= np.minimum(wanted + length - 1, last)
        columns = np.minimum(start + np.arange(length), last)

        inputs = [key for key in windows.buffer.keys if key.startswith(OBS)]
        others = [key for key in windows.buffer.keys if key != "state" and not key.startswith((OBS, NEXT + OBS))]
        record, ends = read_transitions(windows, others, columns, n_step)

        lead = start + np.arange(-self._burn_in, 1)  # the burn-in and the first observation; the rest are next ones
        lead_slots = windows.slots_at(np.maximum(lead, first))
        rest_slots = windows.slots_at(np.minimum(start + np.arange(length + self._most_n_step - 1), last))
        history = {}
        for key in inputs:
            parts = [windows.read(key, lead_slots), windows.read(NEXT + key, rest_slots)]
            history[key.removeprefix(OBS)] = np.concatenate(parts, 1)
        positions = {"at": columns - start, "next_at": ends + 1 - start}
        positions["state"] = windows.read("state", lead_slots[:, :1])[:, 0]
        if self._burn_in:
            positions["padding"] = lead[:, :-1] < first

        weight = np.where(valid, length**2 / self._coverage(columns - first, last - columns), 0).astype(np.float32)
        return to_fields(record) | {
            "history": history,
            "positions": positions,
            "valid": valid.ravel(),
            "weight": weight.ravel(),
            "coverage_weight": weight.ravel(),
            "indices": np.where(valid, windows.buffer.numbers(windows.slots_at(columns)), -1).ravel(),
        }

    def _coverage(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """Returns how many pairs of a drawn step and its place cover a step, given the steps `before` and `after` it.

        Far from both ends of an episode, that is the square of the length.
        """
        length = self.rows
        before, after = np.minimum(before, length - 1), np.minimum(after, length - 1)
        return length * (1 + before + after) - (before * (before + 1) + after * (after + 1)) / 2
