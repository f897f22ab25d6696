"""Reads action masks in every form that the manual shows. It needs NumPy alone.

Spaces are plain data, as `rlkit.envs.spaces.describe` gives them.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rlkit.errors import SpaceError

KEY = "action_mask"  # in an info, and in a Dict observation
METHOD = "action_masks"

Path = tuple[Any, ...]  # the keys that lead into nested Dicts and Tuples


class MaskParser:
    """The reader of one action space's masks, which turns each into one flag for each value of each choice.

    `parse` is for what is surely meant as a mask, such as `info["action_mask"]`. `recognize` is for an observation's
    entry or a method's result, which may mean something else: it takes only a 0 or 1 for every flag.

    Args:
        action_space: The space, or one part of it.
        path: The keys that lead to that part, for errors.

    Attributes:
        width: The number of flags, which is 0 where masks do not apply.
    """

    def __init__(self, action_space: dict[str, Any], path: Path = ()) -> None:
        self.width = mask_width(action_space)
        self._kind = action_space["kind"]
        self._path = path
        parts = zip(action_space.get("keys", ()), action_space.get("spaces", ()))
        self._parts = {key: MaskParser(part, (*path, key)) for key, part in parts}

    def parse(self, mask: Any) -> np.ndarray:
        """Returns [width] bool, true for what is legal, or raises a SpaceError.

        Args:
            mask: Nested as the action is, or joined. None, as a whole or as a part, allows everything.
        """
        return self._parse(mask, strict=False)

    def parse_batch(self, masks: Sequence[Any] | np.ndarray) -> np.ndarray:
        """Returns a new array [N, width] of bool, or raises a SpaceError.

        Args:
            masks: N masks. An array [N, ...] of numbers is read at once.
        """
        rows = _as_rows(masks)
        if rows is not None and self._fits(rows.shape[1]) and _are_weights(rows):
            return self._legal(rows)
        legal = np.empty((len(masks), self.width), bool)
        for row, mask in enumerate(masks):
            legal[row] = self._parse(mask, strict=False)
        return legal

    def recognize(self, value: Any) -> np.ndarray | None:
        """Returns [width] int8 if `value` has a 0 or 1 for every flag, and otherwise None."""
        try:
            return self._parse(value, strict=True).astype(np.int8)
        except (SpaceError, TypeError, ValueError):
            return None

    def recognize_array(self, values: Any) -> np.ndarray | None:
        """Returns [N, width] int8 if `values` is an array with such a mask in every row, and otherwise None."""
        rows = _as_rows(values)
        if rows is None or rows.shape[1] != self.width or not ((rows == 0) | (rows == 1)).all():
            return None
        return rows.astype(np.int8)

    def _parse(self, mask: Any, strict: bool) -> np.ndarray:
        if self.width == 0 or (mask is None and not strict):
            return np.ones(self.width, bool)
        if self._parts and not _is_flat(mask):
            return self._parse_nested(mask, strict)
        flat = _join(mask)
        if strict and (len(flat) != self.width or not set(flat.tolist()) <= {0, 1}):
            raise self._error(f"must be {self.width} flags")
        if not self._fits(len(flat)):
            raise self._error(f"must have {self.width} entries, but has {len(flat)}")
        if not _are_weights(flat):
            raise self._error(
                f"must be 1 for a legal action and 0 for another, not a term to add to scores, but is {mask!r:.80}"
            )
        return self._legal(flat)

    def _parse_nested(self, mask: Any, strict: bool) -> np.ndarray:
        if isinstance(mask, tuple | list):
            if self._kind == "tuple" and len(mask) == len(self._parts):
                mask = dict(enumerate(mask))
            elif len(joined := _join([part for part in mask if part is not None])) == self.width:
                return self._parse(joined, strict)  # the masks of the discrete parts, in their order
        if not isinstance(mask, Mapping) or not mask.keys() <= self._parts.keys():
            keys = list(self._parts)
            raise SpaceError(f"action mask must be nested as the action is, with the keys {keys}, but has {mask!r:.80}")
        return np.concatenate([part._parse(mask.get(key), strict) for key, part in self._parts.items()])

    def _fits(self, length: int) -> bool:
        return length == self.width or (self._kind == "multi_binary" and 2 * length == self.width)

    def _legal(self, numbers: np.ndarray) -> np.ndarray:
        """Turns checked numbers [..., length] into flags [..., width]."""
        if numbers.shape[-1] == self.width:
            return numbers != 0
        # There is one number for each bit: 0 and 1 force that value, and 2 leaves it free.
        return np.stack([numbers != 1, numbers != 0], axis=-1).reshape(*numbers.shape[:-1], self.width)

    def _error(self, problem: str) -> SpaceError:
        where = f", in the part {'/'.join(map(str, self._path))}" if self._path else ""
        return SpaceError(f"action mask {problem}{where}")


class MaskEntry(NamedTuple):
    """The reader of the mask in a Dict observation. If frames are stacked, it reads that of the newest."""

    parser: MaskParser
    paths: tuple[Path, ...]  # to each of the entry's arrays
    stacked: bool

    @property
    def width(self) -> int:
        """The number of flags in a mask."""
        return self.parser.width

    def read(self, observation: Any) -> np.ndarray | None:
        """Returns an observation's mask as [width] int8, or None. The encoder reports one that is malformed."""
        try:
            return self._recognize(self._arrays(observation))
        except (LookupError, TypeError):
            return None

    def read_batch(self, observations: Any) -> list[np.ndarray | None]:
        """Returns what `read` gives for each of a list of observations, or of a vector environment's batch."""
        if isinstance(observations, list):
            return [self.read(observation) for observation in observations]
        return [self._recognize(arrays) for arrays in zip(*self._arrays(observations))]

    def read_array(self, batch: Any) -> np.ndarray | None:
        """Returns the masks [N, width] of a vector environment's batch, or None unless every row holds one."""
        try:
            arrays = [np.asarray(array) for array in self._arrays(batch)]
            if self.stacked:
                arrays = [array[:, -1] for array in arrays]
            joined = np.concatenate([array.reshape(len(array), -1) for array in arrays], axis=1)
        except (LookupError, TypeError, ValueError):
            return None
        return self.parser.recognize_array(joined)

    def _arrays(self, observation: Any) -> list[Any]:
        return [functools.reduce(operator.getitem, path, observation) for path in self.paths]

    def _recognize(self, arrays: Sequence[Any]) -> np.ndarray | None:
        if self.stacked:
            arrays = [array[-1] for array in arrays]
        return self.parser.recognize(_join(arrays))


def find_entry(observation_space: dict[str, Any], action_space: dict[str, Any], stacked: bool) -> MaskEntry | None:
    """Returns the reader of the observations' entry `action_mask`, if there is one and it fits the action space.

    The entry is one array, a Tuple with one for each choice, or for a Dict or Tuple action nested as that is.

    Args:
        observation_space: The space of one observation.
        action_space: The space of one action.
        stacked: Whether the first axis of each array counts frames.
    """
    if KEY not in observation_space.get("keys", ()):
        return None
    entry = observation_space["spaces"][observation_space["keys"].index(KEY)]
    parts = dict(leaves_of(entry))
    is_plain = entry["kind"] != "dict" and all(len(path) <= 1 for path in parts)
    mirrors_actions = list(parts) == [path for path, part in leaves_of(action_space) if mask_width(part)]
    shapes = [part.get("shape", ()) for part in parts.values()]
    if stacked:
        shapes = [shape[1:] for shape in shapes]
    parser = MaskParser(action_space)
    fits = parser.width > 0 and all(shapes) and sum(map(math.prod, shapes)) == parser.width
    if not fits or not (is_plain or mirrors_actions):
        return None
    return MaskEntry(parser, tuple((KEY, *path) for path in parts), stacked)


def leaves_of(space: dict[str, Any], path: Path = ()) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yields each space within nested Dicts and Tuples, after the keys that lead to it."""
    if "spaces" in space:
        for key, part in zip(space["keys"], space["spaces"]):
            yield from leaves_of(part, (*path, key))
    else:
        yield path, space


def mask_width(action_space: dict[str, Any]) -> int:
    """Returns the number of flags in a mask: one for each value of each choice, or 0 where masks do not apply."""
    if "spaces" in action_space:
        return sum(map(mask_width, action_space["spaces"]))
    if action_space["kind"] == "multi_binary":
        return 2 * math.prod(action_space["shape"])
    return sum(action_space.get("sizes", ()))


def _is_flat(mask: Any) -> bool:
    return isinstance(mask, np.ndarray) or (isinstance(mask, Sequence) and all(map(np.isscalar, mask)))


def _join(mask: Any) -> np.ndarray:
    """Returns the numbers in nested tuples, lists and arrays as one flat array."""
    if isinstance(mask, tuple | list) and not _is_flat(mask):
        return np.concatenate([_join(part) for part in mask])
    return np.asarray(mask).ravel()


def _as_rows(masks: Any) -> np.ndarray | None:
    """Returns an array [N, ...] of numbers as [N, length], and None for anything else."""
    if isinstance(masks, np.ndarray) and masks.dtype.kind in "biuf" and masks.ndim >= 2 and masks.size:
        return masks.reshape(len(masks), -1)
    return None


def _are_weights(numbers: np.ndarray) -> bool:
    """Returns whether all are finite and not negative. `argmin` finds a NaN too, and is far quicker than `min`."""
    if numbers.dtype.kind in "bu":
        return True
    try:
        if not numbers.item(numbers.argmin()) >= 0:
            return False
        return numbers.dtype.kind == "i" or bool(numbers.item(numbers.argmax()) < math.inf)
    except TypeError:
        return False
