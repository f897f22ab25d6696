"""Sequence replay for recurrent networks, with stored state and burn-in, as in R2D2 (Kapturowski et al., 2019)."""

from __future__ import annotations

import numpy as np

from rlkit.errors import SettingError
from rlkit.experience.buffer import ReplayBuffer
from rlkit.experience.reading import Reader
from rlkit.experience.rollout import Rollout
from rlkit.experience.source import Context, Fields
from rlkit.spaces.observations import Arrays, Input


class SequenceReader(Reader):
    """Reads, for each transition drawn, `length` consecutive ones that hold it at a random place.

    A sequence is cut at the ends of its episode, and filled up with rows of weight 0. Fewer sequences cover the steps
    near those ends, so those get weights above 1, and every step counts the same on average. Otherwise, values would
    be biased against terminations.
    """

    def __init__(self, context: Context, rng: np.random.Generator, length: int, burn_in: int, reach: int) -> None:
        """`reach` is the largest n of the n-step returns, which fixes the arrays' shapes."""
        super().__init__(context, rng)
        if not (size := context.policy._spec.network.state_size):
            raise SettingError("memory needs a gru layer in the network that acts. Build it with self.torso().")
        self._length, self._burn_in, self._reach = length, burn_in, reach
        self.columns = {"state": Input((size,), "float32")}

    def stored(self, rollout: Rollout) -> tuple[np.ndarray, Arrays]:
        """With the recurrent state before each step. Workers send only the first, and the policy gives the others."""
        policy, (steps, envs) = self._context.policy, rollout.rewards.shape
        states = np.zeros((steps, envs, *self.columns["state"].shape), np.float32)
        states[0] = 0 if rollout.state is None else rollout.state
        for time in range(steps - 1):
            _, after = policy._run({name: x[time] for name, x in rollout.observations.items()}, states[time])
            states[time + 1] = after * ~rollout.resets[time, :, None]
        return super().stored(rollout)[0], {"state": states}

    def read(self, buffer: ReplayBuffer, numbers: np.ndarray, n_step: int, gamma: float) -> Fields:
        """S sequences as S × `length` rows, with `history` and `recall` in place of the observations.

        `history` [S, W, ...] holds the burn-in, the sequence, and what follows it for the n-step returns. `recall` has
        the `state` before that, which steps of the burn-in are `padding`, and where after the burn-in each row's
        observation is (`at`) and its next one (`next_at`). `indices` numbers the rows, with -1 for those of weight 0.
        """
        length, burn_in, steps = self._length, self._burn_in, np.arange(self._length)
        back = length - 1 + max(burn_in, length - 1)
        chain = buffer.chains(numbers, back, length - 1 + max(self._reach, length - 1))
        first = (chain < 0)[:, :back].sum(1, keepdims=True)  # these are all columns of the chain
        last = back + (chain >= 0)[:, back + 1 :].sum(1, keepdims=True)
        wanted = back - self._rng.integers(0, length, (len(numbers), 1))
        start = np.maximum(wanted, first)

        def slots(columns: np.ndarray) -> np.ndarray:
            return np.take_along_axis(chain, np.clip(columns, first, last), 1)

        counts = start + steps <= np.minimum(wanted + length - 1, last)
        columns = np.minimum(start + steps, last)
        rows, taken, _ = buffer.returns(slots(columns).ravel(), n_step, gamma)
        before, after = (np.minimum(x, length - 1) for x in (columns - first, last - columns))
        coverage = length * (1 + before + after) - (before * (before + 1) + after * (after + 1)) / 2

        lead = start + np.arange(-burn_in, 1)  # the burn-in and the first observation; the rest are next ones
        parts = [
            buffer.observations(slots(lead), after=False),
            buffer.observations(slots(start + np.arange(length + self._reach - 1)), after=True),
        ]
        recall = {"state": buffer.column("state")[slots(lead[:, :1])[:, 0]], "at": columns - start}
        recall["next_at"] = recall["at"] + taken.reshape(columns.shape)
        if burn_in:
            recall["padding"] = lead[:, :-1] < first
        return {name.replace("/", "_"): array for name, array in rows.items()} | {
            "history": {name: np.concatenate([part[name] for part in parts], 1) for name in self._context.inputs},
            "recall": recall,
            "weight": (counts * length**2 / coverage).astype(np.float32).ravel(),
            "indices": np.where(counts, buffer.numbers(slots(columns)), -1).ravel(),
        }
