"""Finds the environment whose goals hindsight replay relabels, and refuses one that does not fit."""

from __future__ import annotations

from typing import Any

from rlkit.envs import spaces
from rlkit.envs.batch import EnvBatch
from rlkit.envs.wrapping import Wrapping
from rlkit.errors import SettingError
from rlkit.experience.hindsight.rewards import GoalRewards
from rlkit.spaces.goals import Goals
from rlkit.spaces.observations import Encoder


def find_goal_env(batch: EnvBatch, encoder: Encoder, wrapping: Wrapping) -> Any:
    """Returns the batch's first copy, once its `compute_reward` has been tried on sampled goals. No step is taken."""
    goals = Goals(encoder, spaces.describe(batch.observation_space))
    if not batch.envs:
        raise SettingError("her cannot reach compute_reward in a vector environment. Pass an id or a callable.")
    if wrapping.action_repeat > 1 or (wrapping.frame_stack or 1) > 1 or wrapping.previous_action_reward:
        raise SettingError(
            "her recomputes the reward of single steps, so it cannot go with action_repeat, frame_stack or "
            "previous_action_reward. Leave those out, or set her to false."
        )
    GoalRewards(goals, batch.envs[0])
    return batch.envs[0]
