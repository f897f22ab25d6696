"""Selects and merges the rows of a batch. Only values that are not in a numeric array are handled one by one."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any, TypeGuard

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array

Values = Sequence[Any] | np.ndarray  # one for each row


def is_numeric(values: Any) -> TypeGuard[np.ndarray]:
    """Returns whether `values` is an array, other than one of Python objects."""
    return isinstance(values, np.ndarray) and values.dtype != object


def take(values: Values, rows: np.ndarray) -> Values:
    """Returns the values of some rows, in a new array or list.

    Args:
        values: N values.
        rows: [M] indices.
    """
    if hasattr(values, "__array__"):
        return np.asarray(values).take(rows, 0)
    return [values[row] for row in rows.tolist()]


def take_copies(values: Values, rows: np.ndarray) -> Values:
    """Returns what `take` does, with copies of any Python objects, which their environment may yet change."""
    taken = take(values, rows)
    return taken if is_numeric(taken) else copy.deepcopy(taken)


def as_batch(space: spaces.Space[Any], members: Any) -> Any:
    """Returns a list of members of `space` as nested arrays [N, ...], and a batch that is one already as it is."""
    if not isinstance(members, list):
        return members
    batch: Any = create_empty_array(space, len(members))
    return concatenate(space, members, batch) if members else batch


def interleave(chosen: np.ndarray, these: Values, others: Values) -> Values:
    """Merges two sets of values into one value for each row.

    Args:
        chosen: [N] bool, of which M are true.
        these: The M values of the chosen rows.
        others: The N - M values of the other rows.
    """
    if len(others) == 0:
        return these
    if len(these) == 0:
        return others
    if is_numeric(these) and is_numeric(others) and these.shape[1:] == others.shape[1:]:
        merged = np.empty((len(chosen), *these.shape[1:]), np.result_type(these, others))
        merged[chosen] = these
        merged[~chosen] = others
        return merged
    next_chosen, next_other = iter(these), iter(others)
    return [next(next_chosen) if is_chosen else next(next_other) for is_chosen in chosen.tolist()]


def map_leaves(function: Callable[..., Any], space: spaces.Space[Any], *batches: Any) -> Any:
    """Applies a function to each leaf of nested batches, and nests the results in the same way.

    Args:
        function: Takes one leaf of each batch.
        space: The space of one row, whose Dicts and Tuples give the nesting.
        batches: Batches as a vector environment gives them.
    """
    if isinstance(space, spaces.Dict):
        return {key: map_leaves(function, part, *(batch[key] for batch in batches)) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map_leaves(function, part, *leaves) for part, *leaves in zip(space, *batches))
    return function(*batches)
