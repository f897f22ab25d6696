"""The interface of what plays the other seats of a game, and the opponent that plays at random."""

from __future__ import annotations

import random
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np


class Turn(NamedTuple):
    """A turn is what the player in one `seat` of the copy number `game` has to move on."""

    game: int
    seat: int
    observation: Any  # as the game gives it
    mask: Any  # or None


class Opponent(ABC):
    """An opponent plays every seat but one, in each copy of a game."""

    def begin(self, game: int, seed: int) -> None:  # noqa: B027
        """Notes that the copy number `game` starts an episode, which has this `seed`."""

    @abstractmethod
    def moves(self, turns: Sequence[Turn]) -> Sequence[Any]:
        """Returns an action for each of the `turns`, which are all in different copies."""

    def get_state(self) -> dict[str, Any]:
        return {}

    def set_state(self, state: dict[str, Any]) -> None:  # noqa: B027
        """Goes on from what `get_state` returned."""


class RandomOpponent(Opponent):
    """This opponent takes uniformly random legal actions in an `action_space`. Each episode's seed decides them."""

    def __init__(self, action_space: gym.Space[Any]) -> None:
        self._space = action_space
        self._generators: dict[int, random.Random] = {}

    def begin(self, game: int, seed: int) -> None:
        self._generators[game] = random.Random(f"opponent {seed}")  # apart from the game's own chance

    def moves(self, turns: Sequence[Turn]) -> list[Any]:
        return [self._move(self._generators[turn.game], turn.mask) for turn in turns]

    def _move(self, generator: random.Random, mask: Any) -> Any:
        space = self._space
        if isinstance(space, gym.spaces.Discrete):
            legal = range(int(space.n)) if mask is None else np.flatnonzero(mask).tolist()
            return int(space.start) + generator.choice(legal)
        space.seed(generator.getrandbits(31))
        if mask is None or isinstance(space, gym.spaces.Box):
            return space.sample()
        if isinstance(space, gym.spaces.MultiDiscrete) and not isinstance(mask, tuple):
            mask = tuple(np.split(np.asarray(mask, np.int8), np.cumsum(space.nvec)[:-1]))
        return space.sample(mask)


def masks_of(turns: Sequence[Turn]) -> Any:
    """Returns the masks of some turns: None if none has one, and one array where that can be, which is read faster."""
    masks = [turn.mask for turn in turns]
    if all(mask is None for mask in masks):
        return None
    is_uniform = all(isinstance(mask, np.ndarray) and mask.shape == np.shape(masks[0]) for mask in masks)
    return np.array(masks) if is_uniform else masks
