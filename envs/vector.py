"""A batch on top of a vector environment that the user made, in any autoreset mode."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from rlkit.envs.batch import End, EnvBatch, Step
from rlkit.envs.inspection import layers
from rlkit.envs.masking import MaskFinder
from rlkit.envs.masks import KEY, METHOD
from rlkit.envs.process import reporting_exits
from rlkit.errors import EnvError

Infos = dict[str, Any] | Sequence[dict[str, Any]]  # Gymnasium's dict of arrays, or one dict for each environment


class VectorBatch(EnvBatch):
    """The user keeps the environment: `close` leaves it open. With a `seed` of None, it is not seeded."""

    def __init__(self, name: str, env: VectorEnv, seed: int | None, find_masks: bool = False) -> None:
        self.name, self.num_envs, self._env, self._seed = name, env.num_envs, env, seed
        # SuperSuit keeps Stable-Baselines3's conventions: the spaces are those of one copy, resets are in the same
        # step, and the last observation is the info's `terminal_observation`.
        self._like_sb3 = not hasattr(env, "single_observation_space")
        if self._like_sb3:
            self.observation_space, self.action_space = env.observation_space, env.action_space
            self._batched, self._mode = batch_space(env.observation_space, env.num_envs), AutoresetMode.SAME_STEP
        else:
            self.observation_space, self.action_space = env.single_observation_space, env.single_action_space
            # The metadata is shared between instances, so the attribute is the one to trust.
            declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
            self._mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))
            self._batched = env.observation_space
        self._finder = MaskFinder(env, self.observation_space, self.action_space) if find_masks else None
        self._resetting = np.zeros(self.num_envs, bool)

    def reset(self) -> Step:
        self._resetting[:] = False
        with reporting_exits(self.name, "reset()"):
            batch, infos = self._env.reset(seed=self._seed)
            observations = self._split(batch)
            return Step(observations, np.zeros(self.num_envs), self._masks(observations, infos, ended=False), [])

    def step(self, actions: Sequence[Any] | np.ndarray) -> Step:
        with reporting_exits(self.name, "step()"):
            if isinstance(space := self.action_space, spaces.Dict | spaces.Tuple):
                batch: Any = create_empty_array(space, self.num_envs)
                return self._step(concatenate(space, actions, batch))
            return self._step(np.array(actions))  # a copy, which the environment may change

    def close(self) -> None:
        pass

    def _step(self, actions: Any) -> Step:
        batch, rewards, terminated, truncated, infos = self._env.step(actions)
        done = np.logical_or(terminated, truncated)
        finished = np.flatnonzero(done).tolist()
        observations = self._split(batch)
        masks = self._masks(observations, infos, bool(finished))
        ends = [End(index, "reset") for index in np.flatnonzero(self._resetting).tolist()]
        for index in finished:
            last, mask, info = observations[index], masks and masks[index], _pick(infos, index)
            if self._mode == AutoresetMode.SAME_STEP:
                last, mask, info = self._before_reset(last, info, terminated[index])
            last, mask = copy.deepcopy((last, mask))
            ends.append(End(index, "terminated" if terminated[index] else "truncated", last, mask, info))
        if self._mode == AutoresetMode.NEXT_STEP:
            self._resetting = done
        elif self._mode == AutoresetMode.DISABLED and finished:
            rewards = np.array(rewards)
            batch, infos = self._env.reset(options={"reset_mask": done.copy()})
            fresh = self._split(batch)
            fresh_masks = self._masks(fresh, infos, ended=False)
            for index in finished:
                observations[index] = fresh[index]
                if masks and fresh_masks:
                    masks[index] = fresh_masks[index]
        return Step(observations, rewards, masks, ends)

    def _before_reset(self, observation: Any, info: dict[str, Any], terminated: bool) -> tuple[Any, Any, Any]:
        """The last observation, mask and info of an episode whose successor has begun."""
        key = "terminal_observation" if self._like_sb3 else "final_obs"
        if key not in info and not terminated:  # after a termination, nothing is learnt from it
            raise EnvError(
                f"{self.name}: step() truncated an episode and reset it, but gave no info['{key}'] to bootstrap from. "
                "Pass a callable that makes one environment, or use gymnasium.make_vec."
            )
        last, last_info = info.get(key, observation), info if self._like_sb3 else info.get("final_info", {})
        mask = None if self._like_sb3 else last_info.get(KEY)
        if mask is None and self._finder and self._finder.entry:
            mask = self._finder.entry.read(last)
        return last, mask, last_info

    def _split(self, batch: Any) -> list[Any]:
        return list(iterate(self._batched, batch))

    def _masks(self, observations: list[Any], infos: Infos, ended: bool) -> list[Any] | None:
        if KEY in infos if isinstance(infos, dict) else any(KEY in info for info in infos):
            return [_pick(infos, index).get(KEY) for index in range(self.num_envs)]
        return self._finder.find(observations, self._call_method, ended) if self._finder else None

    def _call_method(self) -> Any:
        """The vector environment's own `action_masks()`, or else that of each copy."""
        *_, bare = chain = layers(self._env)
        owner = next((layer for layer in chain if hasattr(layer, METHOD)), None)
        return bare.call(METHOD) if owner is None else getattr(owner, METHOD)()


def _pick(infos: Infos, index: int) -> dict[str, Any]:
    """One environment's part of a vector environment's info."""
    if not isinstance(infos, dict):
        return infos[index]
    return {
        key: _pick(value, index) if isinstance(value, dict) else value[index]
        for key, value in infos.items()
        if not str(key).startswith("_") and (f"_{key}" not in infos or infos[f"_{key}"][index])
    }
