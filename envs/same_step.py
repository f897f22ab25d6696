"""Guards the final observations of a vector environment that resets within the step.

Gymnasium does not copy them, so a copy that writes every observation into one array overwrites them in its reset.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import operator
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import SyncVectorEnv

from rlkit.envs.batch import Step
from rlkit.envs.masks import Path, leaves_of
from rlkit.envs.spaces import describe
from rlkit.errors import EnvError

_ENOUGH_EVIDENCE = 8  # truncations; one episode may well end where the next begins


@contextlib.contextmanager
def copying_final_observations(env: SyncVectorEnv) -> Iterator[None]:
    """Makes the copies of a vector environment in this process give final observations that no reset can change."""
    originals = list(env.envs)
    env.envs[:] = map(_CopyFinal, originals)
    try:
        yield
    finally:
        env.envs[:] = originals


class _CopyFinal(gym.Wrapper[Any, Any, Any, Any]):
    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            observation = copy.deepcopy(observation)
        return observation, reward, terminated, truncated, info


class OverwriteWatch:
    """A watch for copies that are out of reach. It refuses final observations that always equal the next first ones.

    Args:
        name: What errors call the environment.
        space: The space of one observation.
    """

    def __init__(self, name: str, space: gym.Space[Any]) -> None:
        self._name = name
        # For each array that may yet prove to be overwritten, the truncations at which it seemed to be.
        self._evidence = {path: 0 for path, part in leaves_of(describe(space)) if part.get("shape")}
        self._before: dict[Path, np.ndarray] = {}

    def see(self, step: Step) -> None:
        """Takes the result of each reset and step, and raises an EnvError once the evidence is enough."""
        with contextlib.suppress(LookupError, TypeError, ValueError):  # the encoder names a malformed observation
            if self._evidence and (ends := step.ends):
                rows = np.flatnonzero(ends.is_last)
                for index in np.flatnonzero(~ends.is_terminal[rows])[:_ENOUGH_EVIDENCE].tolist():
                    self._compare(rows[index], index, ends.final_observations, step.observations)
            self._before = {path: np.array(_entry(step.observations, path)) for path in self._evidence}
        if max(self._evidence.values(), default=0) >= _ENOUGH_EVIDENCE:
            raise EnvError(
                f"{self._name}: the final observation of each truncated episode holds values of the next one's first, "
                "so reset() seems to overwrite the array that step() returned. Return a copy from step(), use the "
                "autoreset mode NextStep, or pass a callable that makes one environment."
            )

    def _compare(self, row: int, index: int, finals: Any, observations: Any) -> None:
        for path in list(self._evidence):
            first = np.asarray(_entry(observations, path))[row]
            final = _entry(finals[index], path) if isinstance(finals, list) else _entry(finals, path)[index]
            if not np.array_equal(np.asarray(final, first.dtype), first):
                del self._evidence[path]
            elif not np.array_equal(self._before[path][row], first):  # a constant shows nothing
                self._evidence[path] += 1


def _entry(observation: Any, path: Path) -> Any:
    return functools.reduce(operator.getitem, path, observation)
