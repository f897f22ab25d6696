"""Finds the environment whose goals hindsight replay relabels, and refuses one that does not fit."""

from __future__ import annotations

from typing import Any

from rlkit.envs.batch import EnvBatch
from rlkit.envs.vector import VectorBatch
from rlkit.envs.wrapping import Wrapping
from rlkit.errors import SettingError
from rlkit.spaces.goals import Goals
from rlkit.spaces.observations import Encoder


def find_goal_env(batch: EnvBatch, encoder: Encoder, wrapping: Wrapping) -> Any:
    """The batch's first copy, once its `compute_reward` has given a reward for a sample of its observation space."""
    if isinstance(batch, VectorBatch):
        raise SettingError("her cannot reach compute_reward in a vector environment. Pass an id or a callable.")
    env = next(iter(getattr(batch, "envs", ())), None)
    goals = Goals(encoder, env)
    if wrapping.action_repeat > 1 or (wrapping.frame_stack or 1) > 1 or wrapping.previous_action_reward:
        raise SettingError(
            "her recomputes the reward of single steps, so it cannot go with action_repeat, frame_stack or "
            "previous_action_reward. Leave those out, or set her to false."
        )
    encoded = encoder([batch.observation_space.sample()])[goals.input]
    goals.reward_and_termination(encoded[:, goals.achieved], encoded[:, goals.desired])
    return env
