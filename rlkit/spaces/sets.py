"""Sets: entries of an observation that have any number of rows, in an order that means nothing.

An encoded set is an array [..., rows, width]. Its last column is 1 in a row that is present, and an absent row is all
zeros. It has as many rows as the largest set in it needs, so arrays are padded wherever they meet.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rlkit.envs.masks import leaves_of
from rlkit.errors import SpaceError

Space = dict[str, Any]

ANY_ROWS = 0  # stands for the number of rows in a set's shape
MOST_ROWS = 1024  # in training
_MOST_VALUES = 64  # of a discrete part of a row, which is one-hot
_LEAST_COMPILED_ROWS = 8


class RowPart(NamedTuple):
    """This is one array within a row: the keys that lead to it, and its space."""

    path: tuple[Any, ...]
    space: Space

    @property
    def size(self) -> int:
        return math.prod(self.space["shape"])


class SetEncoder:
    """A set encoder checks and encodes a `Sequence`, or a padded table in which a row of zeros is absent.

    A Sequence first becomes a table too. Each row of that has the numbers of its parts in key order, and then a 1.

    Args:
        space: The space of the Sequence or the table.
        label: What errors call it.

    Attributes:
        table_rows: The number of rows in the space's table, or None for a Sequence.
        parts: The arrays within a row.
        columns: The width of the table.
        sources: For each encoded column but the last, the table's column that it comes from.
        one_hot: For each of those, the discrete value that it marks, or NaN for a plain number.
        width: The width of an encoded row.
    """

    def __init__(self, space: Space, label: str) -> None:
        self._label = label
        self.table_rows: int | None = None
        if space["kind"] == "sequence":
            self.parts = [RowPart(path, part) for path, part in leaves_of(space["row"])]
        elif space["kind"] == "box" and len(space["shape"]) == 2:
            self.table_rows, self.parts = space["shape"][0], [RowPart((), _row_of_table(space))]
        else:
            raise SpaceError(f"sets names {label}, which is no table. Name a Box of the shape [rows, columns].")
        self._check_parts()
        sources: list[int] = []
        one_hot: list[float] = []
        first = 0
        for part in self.parts:
            for index in range(part.size):
                values: Sequence[float] = [np.nan]
                if "sizes" in part.space:
                    values = range(start := part.space["starts"][index], start + part.space["sizes"][index])
                sources += [first + index] * len(values)
                one_hot += values
            first += part.size
        self.columns = first + (self.table_rows is None)
        self.sources, self.one_hot = np.array(sources), np.array(one_hot, np.float32)
        self.width = len(sources) + 1

    @property
    def is_box(self) -> np.ndarray:
        """Whether each encoded column comes from a Box, and so is normalised."""
        by_source = np.array([part.space["kind"] == "box" for part in self.parts for _ in range(part.size)])
        return np.append(by_source[self.sources], False)

    def __call__(self, sets: Any) -> np.ndarray:
        """Returns N `sets` encoded [N, rows, width], or raises a SpaceError."""
        table = self.to_table(sets)
        if not np.isfinite(table).all():
            raise SpaceError(f"{self._label} must be finite, but holds {table[~np.isfinite(table)][0]}")
        present = np.asarray((table if self.table_rows else table[..., -1:]).any(2))
        rows = rows_in_use(present)
        table, present = with_rows(table, rows), with_rows(present[..., None], rows)
        encoded = np.concatenate([table[..., self.sources], present], 2)
        if (is_one_hot := np.flatnonzero(~np.isnan(self.one_hot))).size:
            encoded[..., is_one_hot] = encoded[..., is_one_hot] == self.one_hot[is_one_hot]
            marked = encoded[..., is_one_hot].sum(2, keepdims=True)
            if (marked != len(set(self.sources[is_one_hot])))[present].any():
                raise SpaceError(f"{self._label} has a discrete value that is outside its space")
        encoded *= present
        return encoded

    def to_table(self, sets: Any) -> np.ndarray:
        """Returns N `sets` as tables [N, rows, columns]. An array of such tables stays as it is."""
        if isinstance(sets, np.ndarray) and sets.ndim == 3 and sets.shape[2] == self.columns:
            return sets.astype(np.float32)
        try:
            tables = [self._table_of(each) for each in sets]
        except (LookupError, TypeError, ValueError, OverflowError):
            row = ", ".join(f"{'/'.join(map(str, x.path))} {tuple(x.space['shape'])}".strip() for x in self.parts)
            raise SpaceError(f"{self._label} must be rows of the shape {row}, but received {sets!r:.80}") from None
        stacked = np.zeros((len(tables), max([1, *map(len, tables)]), self.columns), np.float32)
        for index, table in enumerate(tables):
            stacked[index, : len(table), : table.shape[1]] = table
            if self.table_rows is None:
                stacked[index, : len(table), -1] = 1
        return stacked

    def _table_of(self, rows: Any) -> np.ndarray:
        """Returns the numbers [rows, numbers] of one set, which has a member or an array for each part."""
        arrays = []
        for part in self.parts:
            values = rows
            for key in part.path:
                values = values[key] if isinstance(rows, Mapping) else [row[key] for row in values]
            array = np.asarray(values, np.float32)
            if len(array) and array.shape[1:] != tuple(part.space["shape"]):
                raise ValueError
            arrays.append(array.reshape(len(array), part.size))
        return arrays[0] if len(arrays) == 1 else np.concatenate(arrays, 1)

    def _check_parts(self) -> None:
        for part in self.parts:
            is_small = max(part.space.get("sizes", [0]), default=0) <= _MOST_VALUES
            if "shape" not in part.space or not is_small or any(isinstance(key, int) for key in part.path):
                raise SpaceError(
                    f"The rows of {self._label} cannot be encoded. Make each a Box, or a Dict of Boxes and of "
                    f"Discretes with up to {_MOST_VALUES} values."
                )


def rows_in_use(present: np.ndarray) -> int:
    """Returns how many rows hold all that is `present` [..., rows], and at least 1."""
    used = np.flatnonzero(present.reshape(-1, present.shape[-1]).any(0))
    return int(used[-1]) + 1 if len(used) else 1


def with_rows(array: np.ndarray, rows: int) -> np.ndarray:
    """Returns an `array` [..., any, width] with so many `rows`: the first ones, and then zeros."""
    if rows <= array.shape[-2]:
        return array[..., :rows, :]
    padded = np.zeros((*array.shape[:-2], rows, array.shape[-1]), array.dtype)
    padded[..., : array.shape[-2], :] = array
    return padded


def same_rows(arrays: list[np.ndarray]) -> list[np.ndarray]:
    """Pads the `arrays` of one key to the most rows among them. Only those of a set can differ in that."""
    if arrays[0].ndim < 3 or len(counts := {array.shape[-2] for array in arrays}) == 1:
        return arrays
    return [with_rows(array, max(counts)) for array in arrays]


def compiled_rows(rows: int) -> int:
    """Rounds a number of `rows` up to one of 8, 12, 16, 24, 32 and so on, so that few sizes are ever compiled."""
    power = max(2 ** (rows - 1).bit_length(), _LEAST_COMPILED_ROWS)
    return power * 3 // 4 if _LEAST_COMPILED_ROWS < rows <= power * 3 // 4 else power


def _row_of_table(table: Space) -> Space:
    """Returns the space of one row, with the widest bounds that any row has."""
    low, high = (np.array(table[side], float) for side in ("low", "high"))
    low, high = (x if len(x) == 1 else x.reshape(table["shape"]) for x in (low, high))
    bounds = {"low": np.atleast_2d(low).min(0).tolist(), "high": np.atleast_2d(high).max(0).tolist()}
    return table | {"shape": table["shape"][1:]} | bounds
