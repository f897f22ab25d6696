"""Checks a table's arrays against an agent's spaces, and encodes them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from rlkit.envs.masks import MaskEntry
from rlkit.experience.datasets.table import Table, blocks, key_of
from rlkit.spaces.actions import ActionEncoder, BoxActions, DiscreteActions, NestedActions, choices_of
from rlkit.spaces.observations import Arrays, Encoder, Space
from rlkit.spaces.sets import with_rows

_ROUNDING = 1e-5  # how far an action may be beyond its bounds, where those are at ±1
_MOST_FAR_OUTSIDE = 0.1  # the fraction of observations. Many environments overstep their bounds now and then
_AS_RECORDED = "Use the environment and the wrappers that it was recorded with."


class Columns:
    """The columns give a table's arrays, checked. An error names the key and the row.

    Attributes:
        rows: How many rows each array must have, which is as many as the first.
    """

    def __init__(self, table: Table) -> None:
        self._table, self._arrays, self.refuse = table, table.arrays, table.refuse
        self._first = "rewards" if "rewards" in table.arrays else next(iter(table.arrays), "observations")
        self.rows = len(np.atleast_1d(self._get(self._first)))
        if not self.rows:
            self.refuse(self._first, "has no rows", "Record some episodes.")

    def numbers(self, key: str, shape: tuple[int, ...]) -> np.ndarray:
        """Returns an array [rows, *shape] that is finite as float32. It may lack or add axes of length 1."""
        array = self._get(key)
        if array.dtype.kind not in "fiub":
            self.refuse(key, f"has the dtype {array.dtype}", "Store it as numbers.")
        if (rows := len(array) if array.ndim else 0) != self.rows:
            short = min(rows, self.rows)
            fault = f"has {rows:,} rows and {self._first} has {self.rows:,}, so row {short} is incomplete"
            self.refuse(key, fault, "Give every key one row for each step.")
        if [n for n in array.shape[1:] if n != 1] != [n for n in shape if n != 1]:
            fault = f"has the shape {array.shape[1:]} from row 0 on, and the environment's is {shape}"
            self.refuse(key, fault, _AS_RECORDED)
        array = array.reshape(rows, *shape)
        if array.dtype.kind == "f":
            with np.errstate(over="ignore"):
                finite = np.isfinite(array.astype(np.float32, copy=False))
            self._check(key, array, finite, "a finite number", "Fix that step, or leave out its episode.")
        return array

    def flags(self, key: str, shape: tuple[int, ...] = ()) -> np.ndarray:
        """Returns a new array [rows, *shape] of bool."""
        array = self.numbers(key, shape)
        self._check(key, array, (array == 0) | (array == 1), "0 or 1", "Store it as booleans.")
        return array.astype(bool)

    def observations(self, name: str, encoder: Encoder) -> Arrays:
        """Returns the encoded observations under `name`. Images overwrite the table's own, to save their memory."""
        parts, set_rows = {}, {}
        for leaf in encoder.leaves:
            key = key_of(name, leaf.path)
            if leaf.rows:
                rows = np.atleast_2d(self._arrays.get(key_of("observations", leaf.path), self._get(key))).shape[1]
                parts[leaf.path], set_rows[leaf.input] = self.numbers(key, (rows, leaf.shape[1])), rows
                continue
            parts[leaf.path] = array = self.numbers(key, leaf.shape)
            if leaf.offsets is not None:
                self._check_whole(key, array, leaf.space["starts"], leaf.space["sizes"])
            elif leaf.dtype == "uint8" and array.dtype != np.uint8:
                self._check_whole(key, array, [0], [256])
            if leaf.space["kind"] == "box" and not self._table.by_rlkit:
                self._check_units(key, array, leaf.space)

        def encode(block: slice) -> Arrays:
            inputs = encoder(_tree({path: array[block] for path, array in parts.items()}))
            return inputs | {name: with_rows(inputs[name], count) for name, count in set_rows.items()}

        first = encode(slice(1))
        reused = {}
        for leaf in encoder.leaves:
            array, row = parts[leaf.path], first[leaf.input]
            if leaf.layout and array.dtype == row.dtype and array.flags.carray:  # contiguous and writeable
                reused[leaf.input] = array.reshape(self.rows, *row.shape[1:])
        encoded = {
            key: reused[key] if key in reused else np.empty((self.rows, *row.shape[1:]), row.dtype)
            for key, row in first.items()
        }
        for block in blocks(self.rows, *first.values()):
            for key, array in encode(block).items():
                encoded[key][block] = array
        return encoded

    def actions(self, action_encoder: ActionEncoder) -> np.ndarray:
        """Returns the encoded actions."""
        if not isinstance(action_encoder, NestedActions):
            return self._encoded("actions", action_encoder)
        encoded = np.empty((self.rows, action_encoder.width), np.float32)
        for part in action_encoder.parts:
            encoded[:, part.columns] = self._encoded(key_of("actions", part.path), part.encoder)
        return encoded

    def masks(self, prefix: str, action_encoder: ActionEncoder, entry: MaskEntry | None) -> np.ndarray | None:
        """Returns the masks [rows, width] under their own key, or else those within the observations."""
        choices, key = choices_of(action_encoder), f"{prefix}action_masks"
        if choices and key in self._arrays:
            return self.flags(key, (choices.width,))
        keys = {path: key_of(f"{prefix}observations", path) for path in entry.paths} if entry else {}
        if not (entry and all(key in self._arrays for key in keys.values())):
            return None
        legal = entry.read_array(_tree({path: self.flags(k, self._arrays[k].shape[1:]) for path, k in keys.items()}))
        return None if legal is None else legal.astype(bool)

    def _get(self, key: str) -> np.ndarray:
        if key not in self._arrays:
            found = self._table.listed_keys
            self.refuse(key, f"is missing. It has {found}", "See docs/guides.md#dataset-formats for the keys.")
        return self._arrays[key]

    def _encoded(self, key: str, action_encoder: DiscreteActions | BoxActions) -> np.ndarray:
        flat = self.numbers(key, action_encoder.shape).reshape(self.rows, -1)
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

    def _check_units(self, key: str, array: np.ndarray, space: Space) -> None:
        """Refuses observations that are often further outside their bounds than those are apart."""
        flat, width = array.reshape(self.rows, -1), math.prod(space["shape"])
        low, high = (np.broadcast_to(np.array(space[bound], float), width) for bound in ("low", "high"))
        with np.errstate(over="ignore"):
            span = np.where(high > low, high - low, np.inf)
            least, most = low - span, high + span
        if (flat.min(0) >= least).all() and (flat.max(0) <= most).all():
            return
        near = (flat >= least) & (flat <= most)
        if near.all(1).mean() < 1 - _MOST_FAR_OUTSIDE:
            column = int(np.argmin(near)) % width
            remedy = "Store them in the environment's units, or correct its observation_space."
            self._check(key, flat, near, f"near the bounds {low[column]:g} and {high[column]:g}", remedy)

    def _check_whole(self, key: str, array: np.ndarray, starts: list[int], sizes: list[int]) -> None:
        flat, low, high = array.reshape(self.rows, -1), np.array(starts), np.add(starts, sizes) - 1
        good = (flat >= low) & (flat <= high) & (flat % 1 == 0)
        column = int(np.argmin(good)) % len(low)
        self._check(key, flat, good, f"a whole number from {low[column]} to {high[column]}", _AS_RECORDED)

    def _check(self, key: str, array: np.ndarray, good: np.ndarray, wanted: str, remedy: str) -> None:
        if not good.all():
            place = np.unravel_index(np.argmin(good), good.shape)
            self.refuse(key, f"has {array[place]} in row {place[0]}, which is not {wanted}", remedy)


def _tree(parts: dict[tuple[Any, ...], np.ndarray]) -> Any:
    """Returns arrays by their paths, nested as a vector environment's batch is."""
    if () in parts:
        return parts[()]
    heads = dict.fromkeys(path[0] for path in parts)
    return {head: _tree({path[1:]: x for path, x in parts.items() if path[0] == head}) for head in heads}
