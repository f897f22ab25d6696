"""Looks through the wrappers of a single or a vector environment."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
from gymnasium import vector
from gymnasium.wrappers import TimeLimit

_OBSERVATION_WRAPPERS = (gym.ObservationWrapper, vector.VectorObservationWrapper)
_REWARD_WRAPPERS = (gym.RewardWrapper, vector.VectorRewardWrapper)
_STATISTICS = {"obs_rms": "normalize_obs", "return_rms": "normalize_reward"}  # Gymnasium's attribute: rlkit's setting


def layers(env: Any) -> list[Any]:
    """The wrappers, outermost first, and then the environment itself."""
    found = [env]
    while isinstance(found[-1], gym.Wrapper | vector.VectorWrapper):
        found.append(found[-1].env)
    return found


def has_attribute(env: Any, name: str) -> bool:
    """Whether any layer has it, those of a vector environment's copies included."""
    return any(hasattr(layer, name) for layer in layers(env)) or _copies_have(env, name)


def is_stacked(env: Any) -> bool:
    """Whether Gymnasium's `FrameStackObservation` is among the wrappers."""
    return has_attribute(env, "obs_queue")


def time_limit(env: Any) -> int | None:
    """The steps after which Gymnasium's `TimeLimit` truncates an episode, if that is among the wrappers."""
    name = "_max_episode_steps"
    if _copies_have(env, name):
        return int(min(env.unwrapped.get_attr(name)))
    return min((getattr(layer, name) for layer in layers(env) if isinstance(layer, TimeLimit)), default=None)


def running_statistics(env: Any) -> dict[str, str]:
    """The name of each wrapper that keeps running statistics, with rlkit's setting that does its job."""
    found = {}
    for wrapper in _wrappers(env):
        if getattr(wrapper, "update_running_mean", True) and any(map(_is_running, (wrapper, *vars(wrapper).values()))):
            found[type(wrapper).__name__] = _setting_for(wrapper)
    if isinstance(env.unwrapped, vector.AsyncVectorEnv):
        found |= {f"The wrapper with {name}": own for name, own in _STATISTICS.items() if _copies_have(env, name)}
    return found


def reward_wrappers(env: Any) -> list[str]:
    """The names of the wrappers whose kind says that they change rewards, outermost first."""
    names = [type(wrapper).__name__ for wrapper in _wrappers(env) if _changes_rewards(wrapper)]
    # Copies in other processes show only by their attributes: NormalizeReward's, or TransformReward's and its kin's.
    kinds = [["return_rms"], ["reward", "func"]] if isinstance(env.unwrapped, vector.AsyncVectorEnv) else []
    if any(all(_copies_have(env, name) for name in attributes) for attributes in kinds):
        names.append("A wrapper of the copies")
    return names


def _wrappers(env: Any) -> list[Any]:
    """All that are in this process."""
    *wrappers, bare = layers(env)
    return wrappers + (layers(bare.envs[0])[:-1] if isinstance(bare, vector.SyncVectorEnv) else [])


def _copies_have(env: Any, name: str) -> bool:
    bare = env.unwrapped
    return isinstance(bare, vector.SyncVectorEnv | vector.AsyncVectorEnv) and all(bare.call("has_wrapper_attr", name))


def _setting_for(wrapper: Any) -> str:
    if isinstance(wrapper, _OBSERVATION_WRAPPERS):
        return "normalize_obs"
    return "normalize_reward" if _changes_rewards(wrapper) else "normalize_obs or normalize_reward"


def _changes_rewards(wrapper: Any) -> bool:
    return isinstance(wrapper, _REWARD_WRAPPERS) or hasattr(wrapper, "return_rms")


def _is_running(value: Any) -> bool:
    """Whether it holds a mean and a count, as `RunningMeanStd` and its many copies do."""
    return {"mean", "count"} <= {name.lstrip("_") for name in getattr(value, "__dict__", ())}
