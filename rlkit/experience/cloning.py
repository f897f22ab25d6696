"""A dataset's batches for behaviour cloning, with which on-policy agents start."""

from __future__ import annotations

import numpy as np

from rlkit.envs.batch import derive_seed
from rlkit.experience.datasets.dataset import Dataset
from rlkit.experience.rollout import Fields
from rlkit.experience.source import Burst, Context

_UPDATES = 10  # in a burst
_WINDOWS = 16  # in a batch
_LENGTH, _RECURRENT_LENGTH = 16, 64  # of a window
_BURN_IN = 64  # the most steps before a window from which its recurrent state is worked out


class Cloning:
    """This source draws `Sequences` of windows that start anywhere in a dataset, and may run on into its next episodes.

    Each burst depends only on the seed, the step and the policy, so there is no state to save.
    """

    def __init__(self, dataset: Dataset, context: Context) -> None:
        self._dataset, self._context = dataset, context
        self._length = _RECURRENT_LENGTH if context.model.network.state_size else _LENGTH
        self._windows = -(-_WINDOWS // context.devices) * context.devices

    def offline_burst(self, most: int, step: int) -> Burst:
        """Returns up to `most` batches."""
        data, context, count = self._dataset, self._context, min(most, _UPDATES)
        starts = np.random.default_rng(derive_seed(context.seed, step, 2)).integers(
            0, len(data), (count, self._windows)
        )
        rows = (starts[:, None] + np.arange(self._length)[:, None]) % len(data)  # [count, T, N]
        flat, after = rows.reshape(count, -1), (rows[:, -1] + 1) % len(data)
        fields: Fields = {
            "obs": {name: array[flat] for name, array in data.observations.items()},
            "action": data.actions[flat],
            "reward": context.normalizer.scale(context.normalizer.clip(data.rewards[rows])),
            "discount": ~data.terminals[rows] * np.float32(context.gamma),
            "reset": data.ends[rows],
            "last_obs": {name: array[after] for name, array in data.observations.items()},
        }
        if data.masks is not None:
            fields["mask"] = data.masks[flat]
        if (state := context.model.initial_state(starts.size)) is not None:
            fields["state"] = self._burnt_in(state, starts.ravel()).reshape(*starts.shape, -1)
        return Burst(count, fields)

    def _burnt_in(self, state: np.ndarray, starts: np.ndarray) -> np.ndarray:
        data = self._dataset
        for rows in (starts + np.arange(-_BURN_IN, 0)[:, None]) % len(data):
            _, after = self._context.model.run({name: x[rows] for name, x in data.observations.items()}, state)
            assert after is not None
            state = np.where(data.ends[rows, None], np.float32(0), after)
        return state
