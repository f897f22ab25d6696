"""A vector environment of one copy as an ordinary environment."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv

from rlkit.envs.batch import Step
from rlkit.envs.masks import KEY
from rlkit.envs.rows import map_leaves
from rlkit.envs.vector import VectorBatch


class OnlyCopy(gym.Env[Any, Any]):
    """The only copy in a vector environment. Closing it closes that.

    Args:
        name: What errors call the environment.
        env: A vector environment with one row.
        find_masks: Whether to look for masks in the observation and in `action_masks()` too.
    """

    def __init__(self, name: str, env: VectorEnv[Any, Any, Any], find_masks: bool) -> None:
        self._env = env
        self._batch = VectorBatch(name, env, None, find_masks, cleanup=env.close)
        self.observation_space, self.action_space = self._batch.observation_space, self._batch.action_space
        self.metadata = {key: value for key, value in env.metadata.items() if key != "autoreset_mode"}
        self.render_mode = env.render_mode

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        step = self._batch.reset_with(int(self.np_random.integers(2**31)) if seed is None else seed, options)
        return self._first_row(step.observations), _info(step, step.masks)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        step = self._batch.step([action])
        reward, ends = float(np.asarray(step.rewards).item()), step.ends
        if ends is None:
            return self._first_row(step.observations), reward, False, False, _info(step, step.masks)
        if not ends.valid[0]:
            raise gym.error.ResetNeeded("The episode is over. Call reset() before the next step().")
        terminated = bool(ends.is_terminal[0])
        final = self._first_row(ends.final_observations)
        return final, reward, terminated, not terminated, _info(step, ends.final_masks)

    def render(self) -> Any:
        frames = self._env.render()
        return None if frames is None else frames[0]

    def close(self) -> None:
        self._batch.close()

    def _first_row(self, observations: Any) -> Any:
        if isinstance(observations, list):
            return observations[0]
        return map_leaves(lambda leaf: np.array(leaf)[0], self.observation_space, observations)


def _info(step: Step, masks: Any) -> dict[str, Any]:
    info = step.infos.of_row(0)
    return info if masks is None or masks[0] is None or KEY in info else info | {KEY: masks[0]}
