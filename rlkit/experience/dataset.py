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
from rlkit.experience.collector import moment
from rlkit.experience.dataset_files import key_of
from rlkit.experience.rollout import NEXT, Rollout
from rlkit.spaces.actions import (
    ActionEncoder,
    BoxActions,
    DiscreteActions,
    NestedActions,
    action_encoder_for,
    choices_of,
)
from rlkit.spaces.observations import Arrays, Encoder, Space

_WORKER = -2  # the number that its rollouts carry, apart from any worker's
_ROWS_IN_A_ROLLOUT = 2048
_ROUNDING = 1e-5  # how far an action may be beyond its bounds, where those are at ±1
_AS_RECORDED = "Use the environment and the wrappers that it was recorded with."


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
        """Yields all of it, as rollouts of whole episodes in one environment."""
        lasts, start, first_episode = np.flatnonzero(self.ends), 0, 0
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


def make_dataset(
    name: str, table: Arrays, encoder: Encoder, action_space: Space, mask_entry: MaskEntry | None = None
) -> Dataset:
    """The dataset in a table with D4RL's keys. Refuses what does not fit, and names the key and the row.

    An episode is also cut where a row's next observation is not the next row's observation. Without
    `next_observations`, the last step of an episode that did not terminate leads nowhere, and is left out.
    """
    columns, action_encoder = _Columns(name, table), action_encoder_for(action_space)
    has_next = any(key.split("/")[0] == "next_observations" for key in table)
    terminals = columns.flags("terminals")
    if "timeouts" not in table and not has_next:
        columns.refuse("timeouts", "is missing, so the ends of episodes are unknown", "Add it, or next_observations.")
    ends = terminals | (columns.flags("timeouts") if "timeouts" in table else False)
    ends[-1] = True
    rewards = columns.numbers("rewards", ()).astype(np.float32)
    observations, actions = columns.observations("observations", encoder), columns.actions(action_encoder)
    masks = columns.masks("", action_encoder, mask_entry)
    columns.check_legal(action_encoder, actions, masks)
    if has_next:
        following = columns.observations("next_observations", encoder)
        next_masks = columns.masks("next_", action_encoder, mask_entry)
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

    def actions(self, action_encoder: ActionEncoder) -> np.ndarray:
        if not isinstance(action_encoder, NestedActions):
            return self._encoded("actions", action_encoder)
        encoded = np.empty((self._rows, action_encoder.width), np.float32)
        for part in action_encoder.parts:
            encoded[:, part.columns] = self._encoded(key_of("actions", part.path), part.encoder)
        return encoded

    def masks(self, prefix: str, action_encoder: ActionEncoder, entry: MaskEntry | None) -> np.ndarray | None:
        """The masks under their own key, or else those within the observations."""
        choices, key = choices_of(action_encoder), f"{prefix}action_masks"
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

    def check_legal(self, action_encoder: ActionEncoder, encoded: np.ndarray, masks: np.ndarray | None) -> None:
        if masks is not None and (choices := choices_of(action_encoder)):
            chosen = encoded[:, : len(choices.sizes)].astype(np.int64)
            legal = np.take_along_axis(masks, chosen + [group.start for group in choices.groups], 1)
            remedy = "Give each row the mask of its own observation."
            self._check("actions", chosen + choices.starts, legal, "an action that its mask allows", remedy)

    def _get(self, key: str) -> np.ndarray:
        if key not in self._table:
            found = ", ".join(list(self._table)[:20]) or "none of D4RL's keys"
            self.refuse(key, f"is missing. It has {found}", "See docs/guides.md#dataset-formats for the keys.")
        return self._table[key]

    def _encoded(self, key: str, action_encoder: DiscreteActions | BoxActions) -> np.ndarray:
        flat = self.numbers(key, action_encoder.shape).reshape(self._rows, -1)
        if isinstance(action_encoder, DiscreteActions):
            self._check_whole(key, flat, action_encoder.starts.tolist(), action_encoder.sizes)
            return flat.astype(np.int64) - action_encoder.starts
        slack = _ROUNDING * action_encoder.radius
        within = (flat >= action_encoder.low - slack) & (flat <= action_encoder.high + slack)
        column = int(np.argmin(within)) % action_encoder.width
        bounds = f"within the bounds {action_encoder.low[column]:g} and {action_encoder.high[column]:g}"
        self._check(key, flat, within, bounds, "Clip the actions as the environment did, and keep to its units.")
        radius = np.where(action_encoder.radius > 0, action_encoder.radius, 1)
        return ((flat.clip(action_encoder.low, action_encoder.high) - action_encoder.centre) / radius).astype(
            np.float32
        )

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
