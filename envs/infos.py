"""Reads the `info` of a batch's step in one way, whichever form the environments gave it in."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rlkit.envs.rows import Values, interleave, take


class Infos(ABC):
    """The infos of all rows of one step. Nothing is converted until a key is read."""

    __slots__ = ()

    @abstractmethod
    def read(self, key: str, rows: np.ndarray) -> tuple[np.ndarray, Values]:
        """Looks a key up in some rows.

        Args:
            key: A key of `info`.
            rows: [R] indices of rows.

        Returns:
            Which of these rows have the key, as [R] bool, and the values of those that have it, in the same order.
        """


class ListInfos(Infos):
    """Infos that come as one dict for each row."""

    __slots__ = ("_infos",)

    def __init__(self, infos: Sequence[Mapping[str, Any] | None]) -> None:
        self._infos = infos

    def read(self, key: str, rows: np.ndarray) -> tuple[np.ndarray, Values]:
        infos = [self._infos[row] or {} for row in rows.tolist()]
        return np.array([key in info for info in infos], bool), [info[key] for info in infos if key in info]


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

    def read(self, key: str, rows: np.ndarray) -> tuple[np.ndarray, Values]:
        if self._restarted is None:
            return self._read_top_level(key, rows)
        restarted = self._restarted[rows]
        found = np.empty(len(rows), bool)
        found[restarted], final = as_infos(self._infos.get("final_info", {})).read(key, rows[restarted])
        found[~restarted], running = self._read_top_level(key, rows[~restarted])
        return found, interleave(restarted[found], final, running)

    def _read_top_level(self, key: str, rows: np.ndarray) -> tuple[np.ndarray, Values]:
        if key not in self._infos:
            return np.zeros(len(rows), bool), []
        present = self._infos.get(f"_{key}")
        found = np.ones(len(rows), bool) if present is None else np.asarray(present, bool)[rows]
        values = self._infos[key]
        if isinstance(values, dict):
            return found, [_one_row(values, row) for row in rows[found].tolist()]
        return found, take(values, rows[found])


NO_INFOS = ArrayInfos({})


def as_infos(infos: Any) -> Infos:
    """Wraps a vector environment's `info`, which is a dict of arrays or a dict for each row."""
    return ArrayInfos(infos) if isinstance(infos, dict) else ListInfos(infos)


def _one_row(arrays: dict[str, Any], row: int) -> dict[str, Any]:
    """Returns one row's part of a nested dict of arrays."""
    return {
        key: _one_row(value, row) if isinstance(value, dict) else value[row]
        for key, value in arrays.items()
        if not str(key).startswith("_") and (f"_{key}" not in arrays or arrays[f"_{key}"][row])
    }
