"""A dataset: recorded episodes, encoded as an agent's rollouts are."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rlkit.errors import SpaceError
from rlkit.experience.collector import moment
from rlkit.experience.rollout import NEXT, Rollout
from rlkit.spaces.observations import Arrays
from rlkit.spaces.picking import Picking
from rlkit.spaces.sets import same_rows

_WORKER = -2  # the number that its rollouts carry, apart from any worker's
_ROWS_IN_A_ROLLOUT = 2048


@dataclass(frozen=True, eq=False)
class Dataset:
    """A dataset is N transitions in E episodes. Unless a row ends an episode, the next row has its next observation."""

    name: str
    observations: Arrays  # [N, ...], encoded
    masks: np.ndarray | None  # [N, width]
    actions: np.ndarray  # [N, choices or width], encoded
    rewards: np.ndarray  # [N], raw
    terminals: np.ndarray  # [N]
    ends: np.ndarray  # [N]: whether the episode terminated, timed out or was cut here; true in the last row
    finals: Arrays  # [E, ...]: each episode's final observation
    final_masks: np.ndarray | None  # [E, width]
    notes: tuple[str, ...] = ()  # sentences for the user, about what was not taken at its word

    def __len__(self) -> int:
        return len(self.rewards)

    @property
    def lasts(self) -> np.ndarray:
        """The last row [E] of each episode."""
        return np.flatnonzero(self.ends)

    @property
    def lengths(self) -> np.ndarray:
        """The number of steps [E] in each episode."""
        return np.diff(self.lasts, prepend=-1)

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of all that is learnt from."""
        digest = hashlib.sha256()
        arrays = [*self.observations.values(), *self.finals.values(), self.masks, self.final_masks]
        for array in [*arrays, self.actions, self.rewards, self.terminals, self.ends]:
            digest.update(b"" if array is None else np.ascontiguousarray(array).data)
        return digest.hexdigest()[:16]

    def summary(self) -> str:
        """Returns a few sentences about what it holds, and how it was read."""
        episodes, terminated = int(self.ends.sum()), int(self.terminals.sum())
        size = f"The dataset has {len(self):,} transitions in {episodes:,} episodes, of which {terminated:,} terminate."
        score = f"Their mean return is {self.rewards.sum(dtype=float) / episodes:.5g}."
        return " ".join([size, score if self.rewards.any() else "It has no rewards.", *self.notes])

    def noting(self, sentence: str) -> Dataset:
        """Returns the same dataset with one more note."""
        return dataclasses.replace(self, notes=(*self.notes, sentence))

    def with_picking(self, picking: Picking) -> Dataset:
        """Returns the dataset in which the actions of absent rows are masked."""
        observations, masks = picking(self.observations, self.masks, must_act=False)
        finals, final_masks = picking(self.finals, self.final_masks, must_act=False)
        name = picking.leaf.input
        observations[name], finals[name] = same_rows([observations[name], finals[name]])
        if not (is_legal := masks[np.arange(len(self)), self.actions[:, 0]]).all():
            raise SpaceError(
                f"In the dataset {self.name}, the action of step {np.argmin(is_legal)} picks a row of "
                f"{picking.leaf.label} that is absent. Store each step with the set that it picked from."
            )
        return dataclasses.replace(self, observations=observations, masks=masks, finals=finals, final_masks=final_masks)

    def with_finals(self, episodes: np.ndarray, rows: np.ndarray) -> Dataset:
        """Returns the dataset in which these `episodes` have the observations of these `rows` as their final ones."""
        finals = {name: array.copy() for name, array in self.finals.items()}
        for name, array in finals.items():
            array[episodes] = self.observations[name][rows]
        final_masks = None
        if self.masks is not None and self.final_masks is not None:
            final_masks = self.final_masks.copy()
            final_masks[episodes] = self.masks[rows]
        return dataclasses.replace(self, finals=finals, final_masks=final_masks)

    def without(self, rows: np.ndarray) -> Dataset:
        """Returns the dataset without these rows, each the first or the last of its episode."""
        if not len(rows):
            return self
        kept, lasts = np.ones(len(self), bool), self.lasts
        kept[rows] = False
        shortened = np.flatnonzero(~kept[lasts])
        data = self.with_finals(shortened, lasts[shortened])
        ends = self.ends.copy()
        ends[lasts[shortened] - 1] = True
        remain = np.logical_or.reduceat(kept, lasts + 1 - self.lengths)
        return Dataset(
            self.name,
            {name: array[kept] for name, array in self.observations.items()},
            None if self.masks is None else self.masks[kept],
            self.actions[kept],
            self.rewards[kept],
            self.terminals[kept],
            ends[kept],
            {name: array[remain] for name, array in data.finals.items()},
            None if data.final_masks is None else data.final_masks[remain],
            self.notes,
        )

    def rollouts(self) -> Iterator[Rollout]:
        """Yields all of it, as rollouts of whole episodes in one environment."""
        lasts, start, first_episode = self.lasts, 0, 0
        while start < len(self):
            next_episode = min(int(np.searchsorted(lasts, start + _ROWS_IN_A_ROLLOUT)) + 1, len(lasts))
            stop = int(lasts[next_episode - 1]) + 1
            yield self._rollout(np.arange(start, stop), np.arange(first_episode, next_episode))
            start, first_episode = stop, next_episode

    def _rollout(self, rows: np.ndarray, episodes: np.ndarray) -> Rollout:
        is_last = self.ends[rows]
        record = {"action": self.actions[rows], "reward": self.rewards[rows], "is_terminal": self.terminals[rows]}
        record |= {"is_first": np.roll(is_last, 1), "is_last": is_last, "valid": np.ones(len(rows), bool)}
        finals, following = moment(self.finals, self.final_masks, None), {}
        for key, array in moment(self.observations, self.masks, None).items():
            after = array[(rows + 1) % len(self)]
            following[key] = after[-1:].copy()
            after[is_last] = finals[key][episodes] if key in finals else True  # without a mask, all is legal
            record[key], record[NEXT + key] = array[rows], after
        return Rollout({key: array[:, None] for key, array in record.items()}, following, _WORKER)
