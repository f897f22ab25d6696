"""A leaf is one array within an observation. This module finds its values, checks them and encodes them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlkit.envs.team_inputs import GLOBAL_STATE, own_path
from rlkit.errors import SpaceError
from rlkit.spaces.sets import SetEncoder


@dataclass(frozen=True)
class Leaf:
    """A leaf is one array within an observation, with the input that it goes to."""

    path: tuple[Any, ...]
    space: dict[str, Any]  # as `rlkit.envs.spaces.describe` gives it
    shape: tuple[int, ...]
    input: str
    dtype: str  # what it is cast to on receipt
    layout: str | None = None  # of an image: "hw", "hwc" or "chw"; a leading axis counts as more channels
    offsets: np.ndarray | None = None  # of discrete values: each one's first column, or first row of the embedding
    frames: int = 1  # how many an image is known to stack
    origin: np.ndarray | None = None  # what is subtracted from it in float64, before the cast to float32
    rows: SetEncoder | None = None  # of a set, whose shape is that of its table

    @property
    def label(self) -> str:
        """What errors call it."""
        if self.path[:1] == (GLOBAL_STATE,):
            name, keys = "state()", self.path[1:]
        else:
            name, keys = "observation", own_path(self.path)
        return name + "".join(f"[{key!r}]" for key in keys)

    @property
    def width(self) -> int:
        """The number of columns that it fills in a flat input."""
        return math.prod(self.shape) if self.offsets is None else sum(self.space["sizes"])


def entry_name(path: tuple[Any, ...]) -> str:
    """Returns what settings such as `obs_keys` call the entry at `path`."""
    return "/".join(map(str, own_path(path))) or "observation"


def entry_values(path: tuple[Any, ...], observations: Any) -> Any:
    """Returns the entry at `path` of each of a list of observations, or of a nested batch."""
    for key in path:
        observations = [item[key] for item in observations] if isinstance(observations, list) else observations[key]
    return observations


def encode_leaf(leaf: Leaf, observations: Any) -> np.ndarray:
    """Returns one leaf of each observation in the form of its input."""
    if leaf.rows:
        return leaf.rows(_values(leaf, observations))
    array = _receive(leaf, _values(leaf, observations))
    if leaf.layout:
        if leaf.layout == "hwc":
            array = np.moveaxis(array, -1, -3)
        return array.reshape(len(array), -1, *array.shape[-2:])
    if array.ndim != 2:
        array = array.reshape(len(array), -1)
    if leaf.offsets is None:
        return array
    array -= leaf.space["starts"]
    if ((array < 0) | (array >= leaf.space["sizes"])).any():
        raise SpaceError(f"{leaf.label} is {array + leaf.space['starts']}, which is outside its space")
    array += leaf.offsets
    if leaf.input == "index":
        return array.astype(np.int32)
    one_hot = np.zeros((len(array), leaf.width), np.float32)
    one_hot[np.arange(len(array))[:, None], array] = 1
    return one_hot


def _values(leaf: Leaf, observations: Any) -> Any:
    try:
        return entry_values(leaf.path, observations)
    except (KeyError, IndexError, TypeError):
        raise SpaceError(f"{leaf.label} is missing") from None


def _receive(leaf: Leaf, observations: Any) -> np.ndarray:
    """Returns a checked copy of the values of one leaf, stacked."""
    whole = not leaf.dtype.startswith("float")
    try:
        array = np.array(observations, None if whole else leaf.dtype)
    except (ValueError, TypeError, OverflowError):
        array = np.empty(())
    if array.ndim == 0 or array.shape[1:] != leaf.shape:
        raise SpaceError(f"{leaf.label} must be numbers of shape {leaf.shape}, {_misfit(leaf, observations)}")
    if whole:
        return array if array.dtype == leaf.dtype else _cast_exactly(leaf, array)
    if leaf.origin is not None:
        array = (array - leaf.origin).astype(np.float32)
    # A sum of squares is the quickest test, and only its overflow needs a second look.
    if not math.isfinite(np.vdot(array, array)) and not np.isfinite(array).all():
        raise SpaceError(f"{leaf.label} must be finite, but holds {array[~np.isfinite(array)][0]}")
    return array


def _cast_exactly(leaf: Leaf, array: np.ndarray) -> np.ndarray:
    """Casts to the leaf's whole numbers, or raises a SpaceError if that would change a value."""
    if np.can_cast(array.dtype, leaf.dtype):
        return array.astype(leaf.dtype)
    try:
        with np.errstate(invalid="ignore"):
            cast = array.astype(leaf.dtype)
        changed = array[cast != array]
    except (ValueError, TypeError, OverflowError):
        changed = array.ravel()
    if changed.size:
        wanted = "whole numbers from 0 to 255" if leaf.dtype == "uint8" else "whole numbers"
        raise SpaceError(f"{leaf.label} must be {wanted}, as its space says, but holds {changed.item(0)!r:.80}")
    return cast


def _misfit(leaf: Leaf, observations: Any) -> str:
    """Returns the end of an error message, which says what was received."""
    try:
        shapes = [np.array(item, leaf.dtype).shape for item in observations]
        return f"but has shape {next(shape for shape in shapes if shape != leaf.shape)}"
    except (ValueError, TypeError, OverflowError, StopIteration):
        return f"but received {observations!r:.80}"
