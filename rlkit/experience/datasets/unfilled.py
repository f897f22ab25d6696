"""Finds the rows of a preallocated buffer that were never filled."""

from __future__ import annotations

import dataclasses

import numpy as np

from rlkit.experience.datasets.table import Table, head

_FLAGS = ("terminals", "timeouts", "dones")


def filled_part(table: Table) -> Table:
    """Returns the table without the rows of zeros at its end.

    Where an observation of zeros is an ordinary one, as in a grid world, they must be more than any episode's steps.
    """
    blank = _blank_rows(table)
    if not blank[-1:].any() or blank.all():
        return table
    filled = int(np.flatnonzero(~blank)[-1]) + 1
    longest = np.diff(np.flatnonzero(_has_content(table, *_FLAGS)), prepend=-1, append=filled - 1).max()
    if not _has_content(table, "observations")[:filled].all() and len(blank) - filled <= longest:
        return table
    return dataclasses.replace(table, arrays={key: array[:filled] for key, array in table.arrays.items()})


def check_filled(table: Table) -> None:
    """Refuses rows of zeros among the others, unless an observation of zeros is an ordinary one."""
    suspect = blank = _blank_rows(table)
    if not blank.any() or not (blank | _has_content(table, "observations")).all():
        return
    if not table.has("next_observations"):  # a step from an observation of zeros is then easily blank
        suspect = blank & np.roll(blank, -1) & np.roll(_has_content(table, *_FLAGS), 1)
    if suspect.any():
        fault = f"has only zeros in row {np.argmax(suspect)}, as every key has, so that row was never filled"
        table.refuse("observations", fault, "Leave out such rows, and mark the step before them in timeouts.")


def _blank_rows(table: Table) -> np.ndarray:
    """Returns whether each row has only zeros. There are no rows where the arrays are malformed."""
    arrays = table.arrays.values()
    if not all(x.ndim and x.dtype.kind in "fiub" for x in arrays) or len({len(x) for x in arrays}) != 1:
        return np.zeros(0, bool)
    return ~_has_content(table, *map(head, table.arrays))


def _has_content(table: Table, *keys: str) -> np.ndarray:
    """Returns whether each row has anything but zeros under these keys."""
    found = np.zeros(len(next(iter(table.arrays.values()))), bool)
    for key, array in table.arrays.items():
        if head(key) in keys:
            found |= array.any(tuple(range(1, array.ndim)))
    return found
