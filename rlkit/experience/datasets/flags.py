"""Reads how a dataset's episodes end. Many files mark a time limit as they do a termination."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import numpy as np

from rlkit.experience.datasets.columns import Columns
from rlkit.experience.datasets.dataset import Dataset
from rlkit.experience.datasets.table import Table

_PILE, _NEARLY = 3, 0.8  # at a time limit, so many times more episodes end than after such a share of it
_TELL_APART = "Mark only true terminations in terminals, and time limits in timeouts."


class Flags(NamedTuple):
    """The flags [N] are what a table says about each step's end."""

    key: str  # of the array that `terminals` comes from
    terminals: np.ndarray
    timeouts: np.ndarray | None  # None if the table does not say

    @property
    def ends(self) -> np.ndarray:
        return self.terminals | (False if self.timeouts is None else self.timeouts)


def read_flags(table: Table, columns: Columns) -> Flags:
    """Returns a table's flags. `dones`, or else `episode_starts`, stands in for either one that it lacks."""
    timeouts = columns.flags("timeouts") if table.has("timeouts") else None
    if timeouts is not None and table.has("terminals"):
        return Flags("terminals", columns.flags("terminals"), timeouts)
    key, dones = "dones", columns.flags("dones") if table.has("dones") else None
    if dones is None and table.has("episode_starts"):
        key, dones = "episode_starts", np.append(columns.flags("episode_starts")[1:], False)
    if not table.has("terminals"):
        if dones is not None:
            return Flags(key, dones, timeouts)
        if not table.has("rewards"):  # cloning can do without
            return Flags("terminals", np.zeros(columns.rows, bool), timeouts)
    terminals = columns.flags("terminals")
    if dones is None and table.has("rewards") and not table.has("next_observations"):
        table.refuse("timeouts", "is missing, so the ends of episodes are unknown", "Add it, or next_observations.")
    if dones is not None and (dones & ~terminals).any():
        timeouts = dones & ~terminals
    return Flags("terminals", terminals, timeouts)


def with_time_limits(data: Dataset, table: Table, flags: Flags, lengths: np.ndarray, limit: int | None) -> Dataset:
    """Returns the dataset without the terminations that are really time limits, or refuses if that is in doubt.

    Args:
        data: The dataset, with the table's rows.
        table: The table.
        flags: Its flags.
        lengths: The steps [E] in each episode.
        limit: The environment's time limit, if it is known.
    """
    if data.terminals.all() or not data.terminals.any():  # episodes of one step are a bandit's
        return data
    rows = data.lasts[_find_time_limits(table, flags, data.lasts, lengths, limit)]
    if not len(rows):
        return data
    terminals = data.terminals.copy()
    terminals[rows] = False
    note = f"{flags.key} also marks time limits, first in row {rows[0]}, and those {len(rows):,} are read as such."
    return dataclasses.replace(data, terminals=terminals).noting(note)


def _find_time_limits(
    table: Table, flags: Flags, lasts: np.ndarray, lengths: np.ndarray, limit: int | None
) -> np.ndarray:
    """Returns whether each episode [E] is marked as terminated, and has only run out of time."""
    terminal, at_limit, none = flags.terminals[lasts], lengths == limit, np.zeros(len(lasts), bool)
    timeout = none if flags.timeouts is None else flags.timeouts[lasts]
    marked = timeout & np.append(~none[1:], at_limit[-1])  # a last time-out may only be where the recording stopped
    if ((marked | at_limit) & ~terminal).any():  # the table does tell the two apart
        return none
    if marked.any():
        # Otherwise `terminals` and `timeouts` are the same at many lengths, and it is `timeouts` that marks any end.
        if flags.key != "terminals" or (terminal & ~timeout).any() or len(set(lengths[marked])) == 1:
            return terminal & timeout
    elif flags.timeouts is not None and flags.key == "terminals":
        if at_limit.sum() > 1 and table.has_rewards:
            fault = f"is set at the time limit of {limit:,} steps, as in row {lasts[at_limit][0]}, and timeouts never"
            table.refuse(flags.key, fault, f"{_TELL_APART} If these do terminate, raise max_episode_steps.")
        return none
    if not at_limit.any() and table.has_rewards:
        _refuse_doubtful(table, flags, lasts, lengths, limit)
    return at_limit


def _refuse_doubtful(table: Table, flags: Flags, lasts: np.ndarray, lengths: np.ndarray, limit: int | None) -> None:
    """Refuses flags that look like those of a time limit, and that end no episode at the environment's own."""
    terminal, means_any_end = flags.terminals[lasts], flags.key != "terminals"
    longest = terminal & (lengths == lengths.max())
    if np.mean(~terminal & (lengths == 1)) > 0.5:  # the rows are not in the order of their episodes
        doubtful = terminal & means_any_end
    else:
        piles_up = longest.sum() > _PILE * (1 + np.sum(terminal & ~longest & (lengths >= _NEARLY * lengths.max())))
        doubtful = longest & (longest[:-1].all() or (means_any_end and (limit is None or piles_up)))
    if doubtful.sum() > 1:
        fault = f"could mean a termination or a time limit, as in row {lasts[doubtful][0]}. It has {table.listed_keys}"
        table.refuse(flags.key, fault, f"{_TELL_APART} Or give the limit as max_episode_steps.")
