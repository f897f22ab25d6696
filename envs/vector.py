"""A batch on top of a Gymnasium vector environment that the user made, in any autoreset mode."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import iterate

from rlkit.envs.batch import End, EnvBatch, Step


class VectorBatch(EnvBatch):
    """The user keeps the environment: `close` leaves it open."""

    def __init__(self, name: str, env: VectorEnv, seed: int) -> None:
        self.name, self.num_envs, self._env, self._seed = name, env.num_envs, env, seed
        self.observation_space, self.action_space = env.single_observation_space, env.single_action_space
        # The metadata is shared between instances, so the attribute is the one to trust.
        declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))
        self._resetting = np.zeros(self.num_envs, bool)

    def reset(self) -> Step:
        self._resetting[:] = False
        observations, info = self._env.reset(seed=self._seed)
        return Step(self._split(observations), np.zeros(self.num_envs), self._masks(info), [])

    def step(self, actions: Sequence[Any] | np.ndarray) -> Step:
        batch, rewards, terminated, truncated, info = self._env.step(np.asarray(actions))
        observations, masks = self._split(batch), self._masks(info)
        done = np.logical_or(terminated, truncated)
        ends = [End(index, "reset") for index in np.flatnonzero(self._resetting).tolist()]
        for index in np.flatnonzero(done).tolist():
            if self._mode == AutoresetMode.SAME_STEP:
                last, last_info = info["final_obs"][index], _pick(info.get("final_info", {}), index)
            else:
                last, last_info = observations[index], _pick(info, index)
            last, mask = copy.deepcopy((last, last_info.get("action_mask")))
            ends.append(End(index, "terminated" if terminated[index] else "truncated", last, mask, last_info))
        if self._mode == AutoresetMode.NEXT_STEP:
            self._resetting = done
        elif self._mode == AutoresetMode.DISABLED and done.any():
            rewards = np.array(rewards)
            batch, info = self._env.reset(options={"reset_mask": done.copy()})
            fresh, fresh_masks = self._split(batch), self._masks(info)
            for index in np.flatnonzero(done).tolist():
                observations[index] = fresh[index]
                if masks and fresh_masks:
                    masks[index] = fresh_masks[index]
        return Step(observations, rewards, masks, ends)

    def close(self) -> None:
        pass

    def _split(self, batch: Any) -> list[Any]:
        return list(iterate(self._env.observation_space, batch))

    def _masks(self, info: dict[str, Any]) -> list[Any] | None:
        if "action_mask" not in info:
            return None
        return [_pick(info, index).get("action_mask") for index in range(self.num_envs)]


def _pick(info: dict[str, Any], index: int) -> dict[str, Any]:
    """One environment's part of a vector environment's info."""
    return {
        key: _pick(value, index) if isinstance(value, dict) else value[index]
        for key, value in info.items()
        if not str(key).startswith("_") and (f"_{key}" not in info or info[f"_{key}"][index])
    }
