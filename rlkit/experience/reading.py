"""How a replay reads batches from its buffer: as plain transitions here, and otherwise in the subclasses."""

from __future__ import annotations

import numpy as np

from rlkit.experience.buffer import ReplayBuffer
from rlkit.experience.rollout import Rollout
from rlkit.experience.source import Context, Fields
from rlkit.spaces.observations import Arrays, Input


class Reader:
    """Reads transitions as they happened, with n-step returns. It keeps nothing that a checkpoint needs."""

    def __init__(self, context: Context, rng: np.random.Generator) -> None:
        self._context, self._rng = context, rng
        self.columns: dict[str, Input] = {}  # what the buffer is to store besides

    def stored(self, rollout: Rollout) -> tuple[np.ndarray, Arrays]:
        """The rewards to store, and the values [T, N, ...] of `columns`."""
        return self._context.normalizer.clip(rollout.rewards), {}

    def read(self, buffer: ReplayBuffer, numbers: np.ndarray, n_step: int, gamma: float) -> Fields:
        """The fields of `Transitions`, with rewards that are not yet scaled."""
        rows, inputs = buffer.gather(numbers, n_step, gamma), self._context.inputs
        fields: Fields = {
            "obs": {k: rows.pop(k) for k in inputs},
            "next_obs": {k: rows.pop(f"next/{k}") for k in inputs},
        }
        return fields | {name.replace("/", "_"): array for name, array in rows.items()}
