"""The travelling salesman's problem, on random cities in the unit square."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import spaces

from rlkit.envs.applied.task import Task


class Tour(Task):
    """The entry `cities` is a Sequence of those left, and the action is the index of the next. The tour ends at home.

    Each row has a city's offset from the salesman and its distance. `home` has the same for the first city. The
    reference is the nearest-neighbour rule, and the naive rule takes the cities as they come.

    Args:
        cities: The number of cities, the first included.
    """

    length = 10_000

    def __init__(self, cities: int = 20) -> None:
        self.cities = cities
        place = spaces.Box(-2, 2, (3,), np.float32)
        self.observation_space = spaces.Dict(cities=spaces.Sequence(place, stack=True), home=place)
        self.action_space = spaces.Discrete(cities - 1)

    def begin(self) -> None:
        places = self.np_random.random((self.cities, 2), np.float32)
        self.places = places - places[0]  # home first, as the salesman sees them

    def advance(self, action: Any) -> float:
        move = self.places[action + 1]
        self.places = np.delete(self.places, action + 1, 0) - move
        return -float(np.hypot(*move) + (np.hypot(*self.places[0]) if self.is_over() else 0))

    def observe(self) -> Any:
        rows = np.column_stack([self.places, np.hypot(*self.places.T)])
        return {"cities": rows[1:], "home": rows[0]}

    def is_over(self) -> bool:
        return len(self.places) == 1

    def reference(self, observation: Any) -> int:
        return int(np.argmin(observation["cities"][:, 2]))

    def naive(self, observation: Any) -> int:
        return 0
