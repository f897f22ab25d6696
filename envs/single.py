"""Wraps a Gymnasium environment as a run's settings say."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
from gymnasium.spaces.utils import is_space_dtype_shape_equiv

from rlkit.envs import inspection
from rlkit.envs.factory import CopyOptions, Traits, Wrapper
from rlkit.envs.feedback import WithPrevious
from rlkit.envs.masking import with_masks_in_info
from rlkit.envs.repeating import RepeatAction
from rlkit.envs.rewards import RewardTally, RewardWatch, TaskReturn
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
    env, reward_wrappers = _apply_wrappers(env, options, is_registered)
    if wrapping.previous_action_reward:  # the task's own reward, which evaluations give too
        env = WithPrevious(env)
    if options.train_wrappers:
        env = _apply_train_wrappers(env, options.train_wrappers, name)
    if wrapping.frame_stack and wrapping.frame_stack > 1:
        env = stack_frames(env, wrapping.frame_stack)
    if wrapping.find_masks:
        env = with_masks_in_info(env)
    traits = Traits.of(env, reward_wrappers)
    if options.cap:
        env = gym.wrappers.TimeLimit(env, options.cap)
    return env, traits


def _apply_wrappers(env: Env, options: CopyOptions, is_registered: bool) -> tuple[Env, list[str]]:
    """Applies the setting `wrappers`, and names the wrappers that change the task's rewards."""
    of_the_task = len(inspection.reward_wrappers(env)) if is_registered else 0
    tally = RewardTally(env) if options.for_training and options.wrappers else None
    for wrapper in options.wrappers:
        env = wrapper(env)
    names = inspection.reward_wrappers(env)
    if of_the_task:
        names = names[:-of_the_task]  # the task's own are the innermost
    if tally and not names:  # any wrapper may add a bonus, which shows only when it steps
        RewardWatch(env, tally, ", ".join(options.wrapping.wrappers))
    return env, names


def _apply_train_wrappers(env: Env, wrappers: tuple[Wrapper, ...], name: str) -> Env:
    """Applies wrappers that must keep the spaces, and reports returns from beneath them."""
    tally = RewardTally(env)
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
    return TaskReturn(env, tally)
