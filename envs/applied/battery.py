"""A day of a 4 MWh battery that charges at up to 1 MW, behind a load of 3 MW and under hourly prices."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from gymnasium import spaces

from rlkit.envs.applied.task import Task

_NIGHT_TO_NOON = (60, 50, 45, 40, 45, 60, 110, 170, 180, 130, 90, 60)
_NOON_TO_NIGHT = (40, 35, 45, 70, 120, 220, 280, 240, 160, 110, 80, 65, 60)
_USUAL_PRICES = _NIGHT_TO_NOON + _NOON_TO_NIGHT
_PRICE_FACTORS = (0.7, 0.85, 1.0, 1.15, 1.3)  # of which each hour draws one
_LOAD, _EFFICIENCY, _CAPACITY = 3.0, 0.92, 4


class Battery(Task):
    """The action is to discharge, idle or charge, the observation is hour, charge and price, and the bill is the cost.

    The reference is the optimum, by dynamic programming. The naive rule leaves the battery idle.
    """

    length = 24

    def __init__(self) -> None:
        self.observation_space = spaces.Box(0, np.array([self.length, _CAPACITY, 400], np.float32))
        self.action_space: Any = spaces.Discrete(3)

    def begin(self) -> None:
        self.charge = 0.0
        self._draw_price(0)

    def advance(self, action: Any) -> float:
        power = min(max(self.to_power(action), -self.charge), _CAPACITY - self.charge)
        reward = _earnings(power, self.price) - _LOAD * self.price
        self.charge += power
        self._draw_price(self.time + 1)
        return reward

    def observe(self) -> np.ndarray:
        return np.array([self.time, self.charge, self.price], np.float32)

    def reference(self, observation: np.ndarray) -> Any:
        hour, charge, price = observation.tolist()
        values = _action_values(int(hour), round(charge), price)
        return self.to_action(max(values, key=values.__getitem__))

    def naive(self, observation: np.ndarray) -> Any:
        return self.to_action(0)

    def to_power(self, action: Any) -> float:
        return float(action) - 1

    def to_action(self, power: int) -> Any:
        return power + 1

    def _draw_price(self, hour: int) -> None:
        self.price = _USUAL_PRICES[hour] * _PRICE_FACTORS[self.np_random.integers(len(_PRICE_FACTORS))]


class BatteryBox(Battery):
    """This battery takes any power from −1 to 1 MW."""

    def __init__(self) -> None:
        super().__init__()
        self.action_space = spaces.Box(-1, 1, (1,), np.float32)

    def to_power(self, action: Any) -> float:
        return float(action[0])

    def to_action(self, power: int) -> Any:
        return np.array([power], np.float32)


def _earnings(power: float, price: float) -> float:
    return -price * (power / _EFFICIENCY if power > 0 else power * _EFFICIENCY)


def _action_values(hour: int, charge: int, price: float) -> dict[int, float]:
    powers = [power for power in (-1, 0, 1) if 0 <= charge + power <= _CAPACITY]
    return {power: _earnings(power, price) + _value(hour + 1, charge + power) for power in powers}


@functools.cache
def _value(hour: int, charge: int) -> float:
    """Returns the most that the battery can expect to earn from this `hour` on, before its price is known."""
    if hour == Battery.length:
        return 0.0
    prices = [_USUAL_PRICES[hour] * factor for factor in _PRICE_FACTORS]
    return float(np.mean([max(_action_values(hour, charge, price).values()) for price in prices]))
