"""Turns a table into a dataset: checks its arrays, finds its episodes, and undoes the common faults of recording."""

from __future__ import annotations

import dataclasses

import numpy as np

from rlkit.envs.masks import MaskEntry
from rlkit.experience.datasets import resets
from rlkit.experience.datasets.columns import Columns
from rlkit.experience.datasets.dataset import Dataset
from rlkit.experience.datasets.flags import Flags, read_flags, with_time_limits
from rlkit.experience.datasets.table import Table, listed
from rlkit.experience.datasets.unfilled import check_filled, filled_part
from rlkit.spaces.actions import ActionEncoder, DiscreteActions, action_encoder_for, choices_of
from rlkit.spaces.observations import Arrays, Encoder, Space


def make_dataset(
    table: Table,
    encoder: Encoder,
    action_space: Space,
    mask_entry: MaskEntry | None = None,
    time_limit: int | None = None,
    her: bool = False,
) -> Dataset:
    """Returns the dataset in a table. It refuses what does not fit, and names the key and the row.

    Args:
        table: The table, which is used up.
        encoder: The agent's encoder of observations.
        action_space: The environment's action space.
        mask_entry: The reader of the mask within an observation, if there is one.
        time_limit: The steps after which the environment truncates an episode, if that is known.
        her: Whether hindsight replay will read it, which needs every final observation.
    """
    filled = table if table.by_rlkit else filled_part(table)
    columns = Columns(filled)
    flags = read_flags(filled, columns)
    action_encoder = action_encoder_for(action_space)
    data = _as_stored(filled, columns, flags, encoder, action_encoder, mask_entry)
    if unfilled := Columns(table).rows - columns.rows:
        data = data.noting(f"Its last {unfilled:,} rows hold only zeros, and are left out.")
    if table.ignored:
        data = data.noting(f"These keys are not used: {listed(table.ignored)}.")
    dropped = np.zeros(0, int)
    if not table.by_rlkit:
        data, dropped = _repaired(data, filled, flags, time_limit, her)
    if data.masks is None or not (choices := choices_of(action_encoder)):
        return data.without(dropped)
    _check_legal(table, choices, data.actions, data.masks, dropped)
    data = data.without(dropped)
    if data.final_masks is not None:
        for group in choices.groups:  # an episode may end with no legal action, and its value must still be finite
            data.final_masks[~data.final_masks[:, group].any(1), group] = True
    return data


def _as_stored(
    table: Table,
    columns: Columns,
    flags: Flags,
    encoder: Encoder,
    action_encoder: ActionEncoder,
    mask_entry: MaskEntry | None,
) -> Dataset:
    """Returns the dataset that takes the table at its word. If it has no final observations, the last stand in."""
    ends = flags.ends
    notes: tuple[str, ...] = ()
    ends[-1] = True
    rewards = columns.numbers("rewards", ()) if table.has("rewards") else np.zeros(columns.rows)
    masks = columns.masks("", action_encoder, mask_entry)
    observations, actions = columns.observations("observations", encoder), columns.actions(action_encoder)
    if table.finals is not None:
        of_finals = Columns(dataclasses.replace(table, arrays=table.finals))
        final_masks = of_finals.masks("final_", action_encoder, mask_entry)
        finals = of_finals.observations("final_observations", encoder)
    else:
        following, next_masks = observations, masks
        if table.has("next_observations"):
            next_masks = columns.masks("next_", action_encoder, mask_entry)
            following = columns.observations("next_observations", encoder)
            ends, notes = _ends_with_gaps(table, observations, following, ends)
            if masks is not None and next_masks is None and np.mean(ends & ~flags.ends) > 0.5:
                fault = "is missing, and the rows are not in the order of their episodes, so no other row holds those"
                table.refuse("next_action_masks", fault, "Add it, or keep the rows in order.")
        finals = {name: array[ends] for name, array in following.items()}
        final_masks = None if next_masks is None else next_masks[ends]
    steps = (actions, rewards.astype(np.float32), flags.terminals, ends)
    return Dataset(table.name, observations, masks, *steps, finals, None if masks is None else final_masks, notes)


def _ends_with_gaps(
    table: Table, observations: Arrays, following: Arrays, ends: np.ndarray
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Also ends an episode where a row's next observation is not the next row's. Returns the ends, and notes."""
    gaps, rounded = resets.gaps(observations, following, ends)
    notes = ["observations and next_observations differ by rounding, so the first are used."] if rounded else []
    if gaps.any():
        row = np.argmax(gaps)
        if gaps.sum() > (~ends).sum() / 2 and all(np.array_equal(x, following[k]) for k, x in observations.items()):
            fault = f"equals observations in every row, and row {row + 1} has another"
            table.refuse("next_observations", fault, "Copy each observation as you record it, or leave this key out.")
        notes.append(
            f"{gaps.sum():,} episodes end unmarked, where the next row does not follow on, first in row {row}."
        )
    return ends | gaps, tuple(notes)


def _repaired(
    data: Dataset, table: Table, flags: Flags, time_limit: int | None, her: bool
) -> tuple[Dataset, np.ndarray]:
    """Returns the dataset without time limits among its terminations, and the rows that lead to a reset."""
    check_filled(table)
    has_finals = table.finals is not None or table.has("next_observations")
    lasts, lengths = data.lasts, data.lengths
    lacks_final, resetting = np.full(len(lasts), not has_finals), lasts[:0]
    if resets.has_steps_that_reset(data, has_finals):
        resetting = lasts[:-1] + 1
        lengths[1:] -= 1
        lacks_final[:-1] = False
        data = data.with_finals(np.arange(len(resetting)), resetting)
        data = data.noting(f"The rows that only reset the environment are left out, from row {resetting[0]} on.")
    elif has_finals and resets.shows_reset_as_final(data):
        lacks_final[:] = True
        data = data.noting(f"Its final observations, first in row {lasts[0]}, are those of a reset, and are not used.")
    if her and lacks_final.any():
        fault = f"lacks the final observation in row {lasts[lacks_final][0]}, and her needs the goal achieved there"
        table.refuse("next_observations", fault, "Store each step's next observation, from before any reset.")
    data = with_time_limits(data, table, flags, lengths, time_limit)
    leading_nowhere = lasts[lacks_final & ~data.terminals[lasts]]  # nothing is bootstrapped after a termination
    if len(dropped := np.union1d(resetting, leading_nowhere)) == len(data):
        table.refuse("observations", "has no row with a next observation", "Add next_observations.")
    return data, dropped


def _check_legal(
    table: Table, choices: DiscreteActions, actions: np.ndarray, masks: np.ndarray, dropped: np.ndarray
) -> None:
    """Refuses an action that its mask forbids, unless its row is among the `dropped`."""
    chosen = actions[:, : len(choices.sizes)].astype(np.int64)
    legal = np.take_along_axis(masks, chosen + [group.start for group in choices.groups], 1)
    legal[dropped] = True
    if not legal.all():
        row, choice = np.argwhere(~legal)[0]
        fault = (
            f"has {(chosen + choices.starts)[row, choice]} in row {row}, which is not an action that its mask allows"
        )
        table.refuse("actions", fault, "Give each row the mask of its own observation.")
