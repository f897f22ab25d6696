"""A dataset: recorded episodes, checked against an agent's spaces and encoded as its rollouts are."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from rlkit.envs.masks import MaskEntry
from rlkit.errors import SpaceError
from rlkit.experience.dataset_files import key_of
from rlkit.experience.rollout import Final, Rollout
from rlkit.spaces.actions import (
    ActionEncoder,
    BoxActions,
    DiscreteActions,
    NestedActions,
    action_encoder_for,
    choices_of,
)
from rlkit.spaces.observations import Arrays, Encoder, Space

_SOURCE = -2  # of its rollouts, apart from any worker's
_ROWS_IN_A_ROLLOUT = 2048
_ROUNDING = 1e-5  # how far an action may be beyond its bounds, where those are at ±1
_AS_RECORDED = "Use the environment and the wrappers that it was recorded with."


@dataclass(frozen=True, eq=False)
class Dataset:
    """N transitions in E episodes. Unless a row ends an episode, the next row has its next observation."""

    name: str
    observations: Arrays  # [N, ...], encoded
    masks: np.ndarray | None  # [N, width]
    actions: np.ndarray  # [N, choices or width], as codes
    rewards: np.ndarray  # [N], raw
    terminals: np.ndarray  # [N]
    ends: np.ndarray  # [N]: whether the episode terminated, timed out or was cut here; true in the last row
    finals: Arrays  # [E, ...]: each episode's final observation
    final_masks: np.ndarray | None  # [E, width]

    def __len__(self) -> int:
        return len(self.rewards)

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of all that is learnt from."""
        digest = hashlib.sha256()
        arrays = [*self.observations.values(), *self.finals.values(), self.masks, self.final_masks]
        for array in [*arrays, self.actions, self.rewards, self.terminals, self.ends]:
            digest.update(b"" if array is None else np.ascontiguousarray(array).data)
        return digest.hexdigest()[:16]

    def summary(self) -> str:
        episodes, terminated = int(self.ends.sum()), int(self.terminals.sum())
        return (
            f"The dataset has {len(self):,} transitions in {episodes:,} episodes, of which {terminated:,} terminate. "
            f"Their mean return is {self.rewards.sum(dtype=float) / episodes:.5g}."
        )

    def rollouts(self) -> Iterator[Rollout]:
        """All of it, as rollouts of whole episodes in one environment."""
        lasts, start, first = np.flatnonzero(self.ends), 0, 0
        while start < len(self):
            after = min(int(np.searchsorted(lasts, start + _ROWS_IN_A_ROLLOUT)) + 1, len(lasts))
            stop = int(lasts[after - 1]) + 1
            finals = [self._final(number, int(lasts[number]) - start) for number in range(first, after)]
            seen, rows = np.arange(start, stop + 1)[:, None] % len(self), (slice(start, stop), None)
            yield Rollout(
                _SOURCE, False, {name: array[seen] for name, array in self.observations.items()},
                None if self.masks is None else self.masks[seen], None, self.actions[rows], self.rewards[rows],
                (~self.terminals[rows]).astype(np.float32), self.ends[rows], None, finals,
            )  # fmt: skip
            start, first = stop, after

    def _final(self, episode: int, time: int) -> Final:
        mask = None if self.final_masks is None else self.final_masks[episode, None]
        return Final(time, 0, {name: array[episode, None] for name, array in self.finals.items()}, mask, None)


def make_dataset(
    name: str, table: Arrays, encoder: Encoder, action_space: Space, mask_entry: MaskEntry | None = None
) -> Dataset:
    """The dataset in a table with D4RL's keys. Refuses what does not fit, and names the key and the row.

    An episode is also cut where a row's next observation is not the next row's observation. Without
    `next_observations`, the last step of an episode that did not terminate leads nowhere, and is left out.
    """
    columns, codec = _Columns(name, table), action_encoder_for(action_space)
    has_next = any(key.split("/")[0] == "next_observations" for key in table)
    terminals = columns.flags("terminals")
    if "timeouts" not in table and not has_next:
        columns.refuse("timeouts", "is missing, so the ends of episodes are unknown", "Add it, or next_observations.")
    ends = terminals | (columns.flags("timeouts") if "timeouts" in table else False)
    ends[-1] = True
    rewards = columns.numbers("rewards", ()).astype(np.float32)
    observations, actions = columns.observations("observations", encoder), columns.actions(codec)
    masks = columns.masks("", codec, mask_entry)
    columns.check_legal(codec, actions, masks)
    if has_next:
        following = columns.observations("next_observations", encoder)
        next_masks = columns.masks("next_", codec, mask_entry)
        for key, array in observations.items():
            ends[:-1] |= (following[key][:-1] != array[1:]).any(tuple(range(1, array.ndim)))
        kept: Any = slice(None)
        final_rows = np.flatnonzero(ends)
    else:
        following, next_masks, kept = observations, masks, terminals | ~ends
        ends[:-1] |= ~kept[1:]
        if not kept.any():
            columns.refuse("observations", "has no row with a next observation", "Add next_observations.")
        final_rows = np.flatnonzero(ends & kept)
        final_rows += ~terminals[final_rows]  # nothing is bootstrapped from what follows a termination
    return Dataset(
        name,
        {key: array[kept] for key, array in observations.items()},
        None if masks is None else masks[kept],
        actions[kept],
        rewards[kept],
        terminals[kept],
        ends[kept],
        {key: array[final_rows] for key, array in following.items()},
        None if masks is None or next_masks is None else next_masks[final_rows],
    )


class _Columns:
    """Gives the arrays of a table, checked."""

    def __init__(self, name: str, table: Arrays) -> None:
        self._name, self._table = name, table
        self._rows = len(np.atleast_1d(self._get("rewards")))
        if not self._rows:
            self.refuse("rewards", "has no rows", "Record some episodes.")

    def refuse(self, key: str, fault: str, remedy: str) -> NoReturn:
        raise SpaceError(f"In the dataset {self._name}, {key} {fault}. {remedy}")

    def numbers(self, key: str, shape: tuple[int, ...]) -> np.ndarray:
        """An array [rows, *shape] that is finite as float32. Scalars may come as a column."""
        array = self._get(key)
        if array.dtype.kind not in "fiub":
            self.refuse(key, f"has the dtype {array.dtype}", "Store it as numbers.")
        if (rows := len(array) if array.ndim else 0) != self._rows:
            fault = f"has {rows:,} rows and rewards has {self._rows:,}, so row {min(rows, self._rows)} is incomplete"
            self.refuse(key, fault, "Give every key one row for each step.")
        if array.shape[1:] not in (shape, shape or (1,)):
            fault = f"has the shape {array.shape[1:]} from row 0 on, and the environment's is {shape}"
            self.refuse(key, fault, _AS_RECORDED)
        array = array.reshape(rows, *shape)
        if array.dtype.kind == "f":
            with np.errstate(over="ignore"):
                finite = np.isfinite(array.astype(np.float32, copy=False))
            self._check(key, array, finite, "a finite number", "Fix that step, or leave out its episode.")
        return array

    def flags(self, key: str, shape: tuple[int, ...] = ()) -> np.ndarray:
        array = self.numbers(key, shape)
        self._check(key, array, (array == 0) | (array == 1), "0 or 1", "Store it as booleans.")
        return array.astype(bool)

    def observations(self, name: str, encoder: Encoder) -> Arrays:
        parts = {}
        for leaf in encoder.leaves:
            key = key_of(name, leaf.path)
            parts[leaf.path] = array = self.numbers(key, leaf.shape)
            if leaf.offsets is not None:
                self._check_whole(key, array, leaf.space["starts"], leaf.space["sizes"])
            elif leaf.dtype == "uint8" and array.dtype != np.uint8:
                self._check_whole(key, array, [0], [256])
        return encoder(_tree(parts))

    def actions(self, codec: ActionEncoder) -> np.ndarray:
        if not isinstance(codec, NestedActions):
            return self._codes("actions", codec)
        codes = np.empty((self._rows, codec.width), np.float32)
        for part in codec.parts:
            codes[:, part.columns] = self._codes(key_of("actions", part.path), part.codec)
        return codes

    def masks(self, prefix: str, codec: ActionEncoder, entry: MaskEntry | None) -> np.ndarray | None:
        """The masks under their own key, or else those within the observations."""
        choices, key = choices_of(codec), f"{prefix}action_masks"
        if choices and key in self._table:
            legal = self.flags(key, (choices.width,))
            for group in choices.groups:  # as in acting, no legal action allows all
                legal[~legal[:, group].any(1), group] = True
            return legal
        keys = {path: key_of(f"{prefix}observations", path) for path in entry.paths} if entry else {}
        if not (entry and choices and all(key in self._table for key in keys.values())):
            return None
        parts = {path: self.numbers(key, self._table[key].shape[1:]) for path, key in keys.items()}
        return choices.masks(entry.read_batch(_tree(parts)))

    def check_legal(self, codec: ActionEncoder, codes: np.ndarray, masks: np.ndarray | None) -> None:
        if masks is not None and (choices := choices_of(codec)):
            chosen = codes[:, : len(choices.sizes)].astype(np.int64)
            legal = np.take_along_axis(masks, chosen + [group.start for group in choices.groups], 1)
            remedy = "Give each row the mask of its own observation."
            self._check("actions", chosen + choices.starts, legal, "an action that its mask allows", remedy)

    def _get(self, key: str) -> np.ndarray:
        if key not in self._table:
            found = ", ".join(list(self._table)[:20]) or "none of D4RL's keys"
            self.refuse(key, f"is missing. It has {found}", "See docs/datasets.md for the keys.")
        return self._table[key]

    def _codes(self, key: str, codec: DiscreteActions | BoxActions) -> np.ndarray:
        flat = self.numbers(key, codec.shape).reshape(self._rows, -1)
        if isinstance(codec, DiscreteActions):
            self._check_whole(key, flat, codec.starts.tolist(), codec.sizes)
            return flat.astype(np.int64) - codec.starts
        slack = _ROUNDING * codec.radius
        within = (flat >= codec.low - slack) & (flat <= codec.high + slack)
        column = int(np.argmin(within)) % codec.width
        bounds = f"within the bounds {codec.low[column]:g} and {codec.high[column]:g}"
        self._check(key, flat, within, bounds, "Clip the actions as the environment did, and keep to its units.")
        radius = np.where(codec.radius > 0, codec.radius, 1)
        return ((flat.clip(codec.low, codec.high) - codec.centre) / radius).astype(np.float32)

    def _check_whole(self, key: str, array: np.ndarray, starts: list[int], sizes: list[int]) -> None:
        flat, low, high = array.reshape(self._rows, -1), np.array(starts), np.add(starts, sizes) - 1
        good = (flat >= low) & (flat <= high) & (flat % 1 == 0)
        column = int(np.argmin(good)) % len(low)
        self._check(key, flat, good, f"a whole number from {low[column]} to {high[column]}", _AS_RECORDED)

    def _check(self, key: str, array: np.ndarray, good: np.ndarray, wanted: str, remedy: str) -> None:
        if not good.all():
            place = np.unravel_index(np.argmin(good), good.shape)
            self.refuse(key, f"has {array[place]} in row {place[0]}, which is not {wanted}", remedy)


def _tree(parts: dict[tuple[Any, ...], np.ndarray]) -> Any:
    """Arrays by their paths, nested as a vector environment's batch is."""
    if () in parts:
        return parts[()]
    heads = dict.fromkeys(path[0] for path in parts)
    return {head: _tree({path[1:]: x for path, x in parts.items() if path[0] == head}) for head in heads}
