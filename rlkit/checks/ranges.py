"""The lowest and the highest value that each number of an observation has had."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rlkit.envs.masks import KEY as MASK
from rlkit.envs.team_inputs import AGENT_ID
from rlkit.spaces.leaves import Leaf
from rlkit.spaces.observations import CRITIC_INPUT, Arrays, Encoder

_FOLD = 64  # NumPy reduces a few long rows much faster than many short ones


class Entry(NamedTuple):
    """An entry is one array of the observation, with the extremes seen in it, in the shape and units of its space."""

    leaf: Leaf
    low: np.ndarray
    high: np.ndarray
    is_row: bool = False  # of a set, whose absent rows were left out

    @property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and the highest values that its space allows."""
        space, size = self.leaf.space, self.low.size
        if "sizes" in space:
            low, high = space["starts"], np.add(space["starts"], space["sizes"]) - 1
        else:
            low, high = space.get("low", 0), space.get("high", 1)  # a MultiBinary has neither
        low, high = (np.broadcast_to(np.array(bound, float), size).reshape(self.low.shape) for bound in (low, high))
        return low, high

    @property
    def is_bookkeeping(self) -> bool:
        """Whether it is a mask or an agent's id, which say nothing of the task's state."""
        return self.leaf.path[-1:] in ((MASK,), (AGENT_ID,))

    def name(self, index: tuple[int | str, ...]) -> str:
        """Returns what messages call the number at `index`, such as `observation['arm'][2]`."""
        return f"{self.leaf.label}[{', '.join(map(str, index))}]" if index else self.leaf.label


class Ranges:
    """Ranges follow the extremes of the inputs that an `encoder` makes of observations."""

    def __init__(self, encoder: Encoder) -> None:
        self._leaves = [part for leaf in encoder.leaves if leaf.input != CRITIC_INPUT for part in _parts(leaf)]
        self._sets = encoder.sets
        self.names = list(dict.fromkeys(leaf.input for leaf in self._leaves))
        self._low: Arrays = {}
        self._high: Arrays = {}

    def add(self, inputs: Arrays) -> None:
        """Takes in encoded observations [M, ...], of which there is at least one."""
        for name in self.names:
            array = inputs[name]
            rows = array[array[..., -1] > 0] if name in self._sets else array.reshape(len(array), -1)
            if not len(rows):
                continue
            low, high = _extreme(np.minimum, rows), _extreme(np.maximum, rows)
            self._low[name] = np.minimum(self._low.get(name, low), low)
            self._high[name] = np.maximum(self._high.get(name, high), high)

    def entries(self) -> Iterator[Entry]:
        """Yields each entry of the observation, once any has been seen."""
        first_column = dict.fromkeys(self.names, 0)
        for leaf in self._leaves:
            if leaf.input not in self._low:
                continue
            width = math.prod(leaf.shape) if leaf.input == "index" else leaf.width
            columns = slice(first_column[leaf.input], first_column[leaf.input] + width)
            first_column[leaf.input] = columns.stop
            low, high = self._low[leaf.input][columns], self._high[leaf.input][columns]
            if leaf.offsets is not None and leaf.input != "index":  # one-hot, so `high` marks the values seen
                seen = [np.flatnonzero(part) for part in np.split(high, leaf.offsets[1:])]
                low, high = (np.array([values[end] for values in seen]) + leaf.offsets for end in (0, -1))
            yield Entry(leaf, _decode(leaf, low), _decode(leaf, high), leaf.input in self._sets)


def _parts(leaf: Leaf) -> list[Leaf]:
    """Returns the leaf, or of a set one for each array within a row."""
    if not leaf.rows:
        return [leaf]
    parts = []
    for path, space in leaf.rows.parts:
        offsets = np.cumsum([0, *space["sizes"][:-1]]) if "sizes" in space else None
        parts.append(Leaf((*leaf.path, *path), space, tuple(space["shape"]), leaf.input, "float32", offsets=offsets))
    return parts


def _extreme(function: np.ufunc, rows: np.ndarray) -> np.ndarray:
    """Reduces `rows` [M, width] to one."""
    count, width = rows.shape
    if width < _FOLD < count:
        whole = count - count % _FOLD
        folded = function.reduce(rows[:whole].reshape(-1, _FOLD * width)).reshape(_FOLD, width)
        rows = np.concatenate([folded, rows[whole:]])
    return function.reduce(rows)


def _decode(leaf: Leaf, flat: np.ndarray) -> np.ndarray:
    """Undoes what the encoder did to the numbers of a leaf."""
    values = flat.astype(np.float64)
    if leaf.offsets is not None:
        values = values - leaf.offsets + leaf.space["starts"]
    if leaf.layout == "hwc":
        *frames, height, width, channels = leaf.shape
        values = np.moveaxis(values.reshape(*frames, channels, height, width), -3, -1)
    values = values.reshape(leaf.shape)
    return values if leaf.origin is None else values + leaf.origin
