"""Where the goals are in encoded observations, in the interface of Gymnasium-Robotics' `GoalEnv`."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from rlkit.envs.goals import KEYS
from rlkit.envs.masks import leaves_of
from rlkit.errors import SpaceError
from rlkit.spaces.leaves import Leaf
from rlkit.spaces.observations import Arrays, Encoder, Space


class Columns(NamedTuple):
    """These are the columns that the two goals fill in one of the network's inputs."""

    achieved: slice
    desired: slice
    shift: Any = 0  # from an encoded achieved goal to a desired one, since each has its own rows of an embedding


class Goals:
    """This finds the goals in encoded observations. A goal is an array, or a Dict or Tuple of them.

    Args:
        encoder: The observation encoder.
        space: The observation space.

    Attributes:
        spaces: The spaces of the achieved and the desired goal.
        columns: Where they are, for each input that holds a part of them.
    """

    def __init__(self, encoder: Encoder, space: Space) -> None:
        if missing := missing_goals(encoder):
            raise SpaceError(
                f"her needs an environment with goals, and this one lacks {' and '.join(missing)}. Give it a Dict "
                "observation with achieved_goal and desired_goal, both among any obs_keys; or leave her out."
            )
        self._encoder, self.spaces = encoder, [space["spaces"][space["keys"].index(key)] for key in KEYS]
        self._leaves = achieved, desired = [[leaf for leaf in encoder.leaves if leaf.path[0] == key] for key in KEYS]
        if any(leaf.layout for leaf in achieved + desired):
            raise SpaceError("her cannot relabel goals that are read as images. Set image_layout to flat.")
        if any(len(read) != len(list(leaves_of(goal))) for read, goal in zip(self._leaves, self.spaces)):
            raise SpaceError("her needs every part of the goals. Make each an array, and keep all among any obs_keys.")
        check_alike(*self.spaces)
        self.columns = {leaf.input: self._columns(leaf.input) for leaf in achieved}

    def as_desired(self, name: str, inputs: np.ndarray) -> np.ndarray:
        """Returns the achieved goals in rows of the input `name`, as its columns `desired` would hold them."""
        columns = self.columns[name]
        return inputs[:, columns.achieved] + columns.shift

    def decode(self, inputs: Arrays) -> list[np.ndarray]:
        """Returns the achieved and the desired goals of M encoded observations, as flat numbers [M, width]."""
        return [
            np.hstack([_decode(leaf, inputs[leaf.input][:, self._span([leaf])]) for leaf in leaves], dtype=np.float64)
            for leaves in self._leaves
        ]

    def _columns(self, name: str) -> Columns:
        achieved, desired = ([leaf for leaf in leaves if leaf.input == name] for leaves in self._leaves)
        if name != "index":
            return Columns(self._span(achieved), self._span(desired))
        first_rows = [np.concatenate([np.asarray(leaf.offsets) for leaf in leaves]) for leaves in (achieved, desired)]
        return Columns(self._span(achieved), self._span(desired), first_rows[1] - first_rows[0])

    def _span(self, leaves: list[Leaf]) -> slice:
        """Returns the columns of neighbouring leaves in their input."""
        beside = [each for each in self._encoder.leaves if each.input == leaves[0].input]
        widths = [len(each.space["sizes"]) if each.input == "index" else each.width for each in beside]
        place = [each.path for each in beside].index(leaves[0].path)
        return slice(sum(widths[:place]), sum(widths[: place + len(leaves)]))


def missing_goals(encoder: Encoder) -> list[str]:
    """Returns the words for each of the two goals that the encoder does not read."""
    read = {leaf.path[:1] for leaf in encoder.leaves}
    return [f"the observation's entry {key}" for key in KEYS if (key,) not in read]


def check_alike(achieved: Space, desired: Space) -> None:
    """Refuses goal spaces of which one's members cannot take the place of the other's."""
    forms = [
        [(path, *map(part.get, ("shape", "sizes", "starts"))) for path, part in leaves_of(space)]
        for space in (achieved, desired)
    ]
    if forms[0] != forms[1]:
        raise SpaceError("her needs achieved_goal and desired_goal to have one shape and range. Give them one space.")


def unflatten(space: Space, flat: np.ndarray) -> Any:
    """Returns flat numbers [..., width] as a goal of this space, or as a batch of them."""
    widths = [math.prod(part["shape"]) for _, part in leaves_of(space)]
    return _nest(space, iter(np.split(flat, np.cumsum(widths)[:-1], -1) if len(widths) > 1 else [flat]))


def _nest(space: Space, parts: Iterator[np.ndarray]) -> Any:
    if "spaces" in space:
        values = [_nest(part, parts) for part in space["spaces"]]
        return dict(zip(space["keys"], values)) if space["kind"] == "dict" else tuple(values)
    flat = next(parts)
    return flat.reshape((*flat.shape[:-1], *space["shape"])).astype(space["dtype"])[()]


def _decode(leaf: Leaf, encoded: np.ndarray) -> np.ndarray:
    if leaf.offsets is None:
        return encoded
    codes = encoded if leaf.input == "index" else np.nonzero(encoded)[1].reshape(len(encoded), -1)
    return codes - leaf.offsets + leaf.space["starts"]
