"""Reads the `info` of a batch's step in one way, whichever form the environments gave it in."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rlkit.envs.rows import Values, interleave, take


class Infos(ABC):
    """The infos of all rows of one step. Nothing is converted until a key is read."""

    __slots__ = ()

    def is_empty(self) -> bool:
        """Returns whether no row has any key, where that is quickly told."""
        return False

    @abstractmethod
    def read(self, key: str, rows: np.ndarray) -> tuple[np.ndarray, Values]:
        """Looks a key up in some rows.

        Args:
            key: A key of `info`.
            rows: [R] indices of rows.

        Returns:
            Which of these rows have the key, as [R] bool, and the values of those that have it, in the same order.
        """

    @abstractmethod
    def of_row(self, row: int) -> dict[str, Any]:
        """Returns the whole info of one row."""

    @abstractmethod
    def copy(self) -> Infos:
        """Returns the same infos in new dicts and arrays, which the environment's next call cannot overwrite."""


class ListInfos(Infos):
    """Infos that come as one dict for each row."""

    __slots__ = ("_infos",)

    def __init__(self, infos: Sequence[Mapping[str, Any] | None]) -> None:
        self._infos = infos

    def is_empty(self) -> bool:
        return not any(self._infos)

    def read(self, key: str, rows: np.ndarray) -> tuple[np.ndarray, Values]:
        infos = [self._infos[row] or {} for row in rows.tolist()]
        return np.array([key in info for info in infos], bool), [info[key] for info in infos if key in info]

    def of_row(self, row: int) -> dict[str, Any]:
        return dict(self._infos[row] or {})

    def copy(self) -> Infos:
        return ListInfos([dict(info or {}) for info in self._infos])


class ArrayInfos(Infos):
    """Infos as Gymnasium's vector environments give them.

    Args:
        infos: An array [N, ...] for each key. Where not all rows have a key, `_key` says which do, as [N] bool.
        restarted: [N] bool, the rows that were reset within the step. Their infos are read from `final_info`.
    """

    __slots__ = ("_infos", "_restarted")

    def __init__(self, infos: Mapping[str, Any], restarted: np.ndarray | None = None) -> None:
        self._infos = infos
        self._restarted = restarted

    def is_empty(self) -> bool:
        return not self._infos

    def read(self, key: str, rows: np.ndarray) -> tuple[np.ndarray, Values]:
        if self._restarted is None:
            return self._read_top_level(key, rows)
        restarted = self._restarted[rows]
        found = np.empty(len(rows), bool)
        found[restarted], final = as_infos(self._infos.get("final_info", {})).read(key, rows[restarted])
        found[~restarted], running = self._read_top_level(key, rows[~restarted])
        return found, interleave(restarted[found], final, running)

    def of_row(self, row: int) -> dict[str, Any]:
        if self._restarted is not None and self._restarted[row]:
            return as_infos(self._infos.get("final_info", {})).of_row(row)
        return _one_row(self._infos, row)

    def copy(self) -> Infos:
        return ArrayInfos(_copy_arrays(self._infos), self._restarted)

    def _read_top_level(self, key: str, rows: np.ndarray) -> tuple[np.ndarray, Values]:
        if key not in self._infos:
            return np.zeros(len(rows), bool), []
        present = self._infos.get(f"_{key}")
        found = np.ones(len(rows), bool) if present is None else np.asarray(present, bool)[rows]
        values = self._infos[key]
        if isinstance(values, dict):
            return found, [_one_row(values, row) for row in rows[found].tolist()]
        return found, take(values, rows[found])


class MergedInfos(Infos):
    """Infos in which different rows come from different steps.

    Args:
        parts: For each of these steps, the rows that come from it as [N] bool, and its infos.
        added: More keys, which all rows have.
    """

    __slots__ = ("_added", "_parts")

    def __init__(self, parts: Sequence[tuple[np.ndarray, Infos]], added: Infos) -> None:
        self._parts, self._added = parts, added

    def read(self, key: str, rows: np.ndarray) -> tuple[np.ndarray, Values]:
        found, values = self._added.read(key, rows)
        if len(values):
            return found, values
        for own_rows, infos in self._parts:
            asked, new = own_rows[rows], np.zeros(len(rows), bool)
            new[asked], more = infos.read(key, rows[asked])
            found |= new
            values = interleave(new[found], more, values)
        return found, values

    def of_row(self, row: int) -> dict[str, Any]:
        return next(infos for own_rows, infos in self._parts if own_rows[row]).of_row(row) | self._added.of_row(row)

    def copy(self) -> Infos:
        return MergedInfos([(rows, infos.copy()) for rows, infos in self._parts], self._added)


NO_INFOS = ArrayInfos({})


def as_infos(infos: Any) -> Infos:
    """Wraps a vector environment's `info`, which is a dict of arrays or a dict for each row."""
    return ArrayInfos(infos) if isinstance(infos, dict) else ListInfos(infos)


def _copy_arrays(arrays: Mapping[str, Any]) -> dict[str, Any]:
    return {key: _copy_arrays(value) if isinstance(value, dict) else copy.copy(value) for key, value in arrays.items()}


def _one_row(arrays: Mapping[str, Any], row: int) -> dict[str, Any]:
    """Returns one row's part of a nested dict of arrays. A single value belongs to every row."""
    own: dict[str, Any] = {}
    for key, value in arrays.items():
        if str(key).startswith("_") or (f"_{key}" in arrays and not arrays[f"_{key}"][row]):
            continue
        if isinstance(value, dict):
            own[key] = _one_row(value, row)
        else:
            own[key] = value if value is None or np.isscalar(value) else value[row]
    return own
