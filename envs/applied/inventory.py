"""Weekly orders of three products, with a lead time of two weeks and back-orders."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import spaces

from rlkit.envs.applied.task import Task

_DEMAND = np.array([20.0, 40.0, 10.0])  # the mean of a week's, which is Poisson
_PALLET = _DEMAND / 2
_HOLDING, _SHORTAGE = np.array([2.0, 1.0, 5.0]), np.array([20.0, 9.0, 60.0])  # costs of a unit for a week
_BASE_STOCK = np.array([70.0, 134.0, 38.0])  # the newsvendor's quantile of three weeks' demand
_CHOICES = (5, 5, 5)


class Inventory(Task):
    """The action is 0 to 4 pallets of each product, and the observation is the stock and the two orders on their way.

    The reference is the base-stock rule, which is optimal but for the largest order and the rounding to pallets. The
    naive rule orders the mean demand.
    """

    length = 52

    def __init__(self) -> None:
        self.observation_space = spaces.Box(-np.inf, np.inf, (9,), np.float32)
        self.action_space: Any = spaces.MultiDiscrete(list(_CHOICES))

    def begin(self) -> None:
        self.stock, self.arriving, self.ordered = _DEMAND / 2, _DEMAND, _DEMAND

    def advance(self, action: Any) -> float:
        self.stock = self.stock + self.arriving - self.np_random.poisson(_DEMAND)
        self.arriving, self.ordered = self.ordered, self.to_pallets(action) * _PALLET
        return -(_HOLDING @ np.maximum(self.stock, 0) + _SHORTAGE @ np.maximum(-self.stock, 0))

    def observe(self) -> np.ndarray:
        return np.concatenate([self.stock, self.arriving, self.ordered]).astype(np.float32)

    def reference(self, observation: np.ndarray) -> Any:
        position = observation.reshape(3, 3).sum(0)
        return self.to_action(np.clip((_BASE_STOCK - position) / _PALLET, 0, 4))

    def naive(self, observation: np.ndarray) -> Any:
        return self.to_action(_DEMAND / _PALLET)

    def to_pallets(self, action: Any) -> np.ndarray:
        return np.asarray(action)

    def to_action(self, pallets: np.ndarray) -> Any:
        return np.rint(pallets).astype(np.int64)


class InventoryDiscrete(Inventory):
    """This inventory has one Discrete action for each of the 125 orders."""

    def __init__(self) -> None:
        super().__init__()
        self.action_space = spaces.Discrete(125)

    def to_pallets(self, action: Any) -> np.ndarray:
        return np.array(np.unravel_index(action, _CHOICES))

    def to_action(self, pallets: np.ndarray) -> Any:
        return int(np.ravel_multi_index(super().to_action(pallets), _CHOICES))


class InventoryBox(Inventory):
    """This inventory can order any amount up to four pallets."""

    def __init__(self) -> None:
        super().__init__()
        self.action_space = spaces.Box(0, 4, (3,), np.float32)

    def to_action(self, pallets: np.ndarray) -> Any:
        return pallets.astype(np.float32)
