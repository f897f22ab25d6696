"""Wraps a Gymnasium environment as a run's settings say."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
from gymnasium.spaces.utils import is_space_dtype_shape_equiv

from rlkit.envs import inspection
from rlkit.envs.factory import CopyOptions, Traits, Wrapper, statistics_refusals
from rlkit.envs.feedback import WithPrevious
from rlkit.envs.masking import with_masks_in_info
from rlkit.envs.repeating import RepeatAction
from rlkit.envs.rewards import RewardTally, TaskReturn
from rlkit.envs.shrinking import ShrinkFrames
from rlkit.envs.stacking import stack_frames
from rlkit.errors import EnvError

Env = gym.Env[Any, Any]


def wrap_single(env: Env, options: CopyOptions, name: str, is_registered: bool) -> tuple[Env, Traits]:
    """Returns the environment with all its wrappers, and what they show about it.

    Args:
        env: A new copy.
        options: What is done to it.
        name: What errors call it.
        is_registered: Whether `gymnasium.make` made it. Its time limit and its wrappers are then the task's own.
    """
    wrapping = options.wrapping
    options.refuse_team_settings(name)
    for space in ("observation_space", "action_space"):
        if not isinstance(getattr(env, space, None), gym.Space):
            raise EnvError(f"{type(env).__name__} has no {space}. Set it to a Gymnasium space in __init__.")
    if wrapping.max_episode_steps and not is_registered:
        env = gym.wrappers.TimeLimit(env, wrapping.max_episode_steps)
    if wrapping.action_repeat > 1:
        env = RepeatAction(env, wrapping.action_repeat)
    tally = _tally_of_task(env, options, is_registered)
    for wrapper in options.wrappers:
        env = wrapper(env)
    if wrapping.shrink_frames > 1:
        env = ShrinkFrames(env, wrapping.shrink_frames)
    if wrapping.previous_action_reward:  # the reward that evaluations give too
        env = WithPrevious(env)
    if options.train_wrappers:
        env = _apply_train_wrappers(env, options.train_wrappers, name)
    if wrapping.frame_stack and wrapping.frame_stack > 1:
        env = stack_frames(env, wrapping.frame_stack)
    cap = None if options.cap_is_fallback and inspection.time_limit(env) else options.cap
    if cap:
        env = gym.wrappers.TimeLimit(env, cap)
    if tally:
        env = TaskReturn(env, tally)
    if wrapping.find_masks:
        env = with_masks_in_info(env)
    return env, Traits(inspection.is_stacked(env), refusals=statistics_refusals(env), cap=cap)


def _tally_of_task(env: Env, options: CopyOptions, is_registered: bool) -> RewardTally | None:
    """Returns a tally beneath every wrapper that may change the task's rewards, or None if there is no such wrapper."""
    for layer in inspection.layers(env):
        if isinstance(layer, TaskReturn):  # as in what `policy.make_env` made
            return layer.tally
    if not is_registered and (changing := inspection.reward_wrappers(env)):
        return RewardTally(changing[-1].env)
    return RewardTally(env) if options.wrappers or options.train_wrappers else None


def _apply_train_wrappers(env: Env, wrappers: tuple[Wrapper, ...], name: str) -> Env:
    """Applies wrappers that must keep the spaces."""
    observed, acted = env.observation_space, env.action_space
    for wrapper in wrappers:
        env = wrapper(env)
    alike = env.observation_space == observed or is_space_dtype_shape_equiv(env.observation_space, observed)
    if not alike or env.action_space != acted:
        raise EnvError(
            f"train_wrappers turn the spaces {observed} and {acted} into {env.observation_space} and "
            f"{env.action_space}, so the policy would not fit {name} without them. Move those that change "
            "a space to wrappers."
        )
    return env
