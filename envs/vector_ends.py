"""Builds and merges the `Ends` of a vector environment's rows, in array operations."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import spaces

from rlkit.envs.batch import Ends, Step
from rlkit.envs.rows import Values, as_batch, interleave, map_leaves, take, take_copies


def absences(rows: np.ndarray) -> Ends:
    """Returns the ends of a step that was no transition in `rows` [N] bool."""
    return Ends(rows, rows, ~rows, [], None)


def truncations(space: spaces.Space[Any], step: Step, rows: np.ndarray) -> Ends:
    """Returns the ends that cut off the episodes in `rows` [N] bool, at the observations of `step`."""
    indices = np.flatnonzero(rows)
    observations = map_leaves(lambda leaf: take_copies(leaf, indices), space, step.observations)
    masks = None if step.masks is None else take_copies(step.masks, indices)
    return Ends(rows, np.zeros_like(rows), np.ones_like(rows), observations, masks)


def first_ends(space: spaces.Space[Any], earlier: Ends | None, later: Ends | None) -> Ends | None:
    """Returns the first end of each row: that in `earlier` if it has one there, and otherwise that in `later`.

    Args:
        space: The space of one observation.
        earlier: The ends that count first, or None if there are none.
        later: Likewise, the others.
    """
    if earlier is None or later is None:
        return earlier or later
    over = earlier.is_last
    is_terminal = np.where(over, earlier.is_terminal, later.is_terminal)
    flags = (over | later.is_last, is_terminal, np.where(over, earlier.valid, later.valid))
    old, offered = over & earlier.valid, later.is_last & later.valid
    new = offered & ~over
    if not new.any():
        return Ends(*flags, earlier.final_observations, earlier.final_masks)
    is_new, kept = new[old | new], np.flatnonzero(new[offered])

    def merge(old_values: Values, offered_values: Values) -> Values:
        return interleave(is_new, take(offered_values, kept), old_values)

    offered_observations = as_batch(space, later.final_observations)
    if old.any():
        observations = map_leaves(merge, space, as_batch(space, earlier.final_observations), offered_observations)
    else:
        observations = map_leaves(lambda leaf: take(leaf, kept), space, offered_observations)
    if earlier.final_masks is None and later.final_masks is None:
        return Ends(*flags, observations, None)
    return Ends(*flags, observations, merge(_final_masks(earlier), _final_masks(later)))


def _final_masks(ends: Ends) -> Values:
    if ends.final_masks is None:
        return [None] * np.count_nonzero(ends.is_last & ends.valid)
    return ends.final_masks
