"""The factory for a vector environment that the user has already made."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorEnv

from rlkit.envs import inspection
from rlkit.envs.batch import EnvBatch
from rlkit.envs.factory import CopyOptions, EnvFactory, Traits, statistics_refusals
from rlkit.envs.fingerprint import fingerprint
from rlkit.envs.vector import VectorBatch
from rlkit.errors import EnvError


class VectorFactory(EnvFactory):
    """A factory whose only batch is the user's vector environment, which can be neither copied nor wrapped."""

    is_batched = True

    def __init__(self, env: VectorEnv, options: CopyOptions) -> None:
        super().__init__(type(env.unwrapped).__name__, options)
        self._env = env
        self.fingerprint = fingerprint(env)
        wrapping = options.wrapping
        wrapped = wrapping.wrappers or options.train_wrappers or wrapping.previous_action_reward
        changed = wrapping.kwargs or wrapping.action_repeat > 1 or wrapping.frame_stack or wrapping.max_episode_steps
        if wrapped or changed:
            raise EnvError(
                "env_kwargs, wrappers, train_wrappers, action_repeat, previous_action_reward, frame_stack and "
                "max_episode_steps cannot be applied to a vector environment that is already made. "
                "Apply them when you make it."
            )

    @property
    def time_limited(self) -> bool:
        return bool(getattr(self._env, "max_episode_steps", None))

    def make_copy(self, render_mode: str | None = None) -> gym.Env[Any, Any]:
        raise EnvError("A vector environment cannot make single ones. Pass an id or a callable.")

    def make_batch(self, num_envs: int, seed: int, threads: int) -> EnvBatch:
        wrapping = self.options.wrapping
        self.options.refuse_team_settings(self.name)
        refusals = statistics_refusals(self._env)
        if wrapper := inspection.vector_reward_wrapper(self._env):
            refusals += (
                f"{wrapper} changes rewards, and a vector environment hides the task's own, which returns are reported "
                "in. Remove it and use clip_reward or normalize_reward, or pass a callable that makes one environment.",
            )
        self.traits = Traits(inspection.is_stacked(self._env), refusals=refusals)
        return VectorBatch(self.name, self._env, None if wrapping.seeding == "never" else seed, wrapping.find_masks)
