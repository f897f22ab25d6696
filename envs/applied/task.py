"""What the applied tasks have in common."""

from __future__ import annotations

from typing import Any, ClassVar

import gymnasium as gym

Result = tuple[Any, float, bool, bool, dict[str, Any]]


class Task(gym.Env[Any, Any]):
    """A task is an environment with two rules to compare a policy with. Its episodes are truncated after `length`."""

    length: ClassVar[int]
    time = 0  # the steps that the episode has taken

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.time = 0
        self.begin()
        return self.observe(), self.info()

    def step(self, action: Any) -> Result:
        reward = self.advance(action)
        self.time += 1
        terminated = self.is_over()
        return self.observe(), float(reward), terminated, self.time >= self.length and not terminated, self.info()

    def begin(self) -> None:
        """Sets the state in which an episode starts."""
        raise NotImplementedError

    def advance(self, action: Any) -> float:
        """Changes the state by one step, and returns the reward."""
        raise NotImplementedError

    def observe(self) -> Any:
        raise NotImplementedError

    def is_over(self) -> bool:
        """Says whether the state is terminal."""
        return False

    def info(self) -> dict[str, Any]:
        return {}

    def reference(self, observation: Any) -> Any:
        """Returns the action of the optimal rule, or of the textbook's."""
        raise NotImplementedError

    def naive(self, observation: Any) -> Any:
        """Returns the action of the rule that one would try first."""
        raise NotImplementedError
