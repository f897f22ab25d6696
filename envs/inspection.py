"""Looks through the wrappers of a single or a vector environment.

The undocumented members of Gymnasium, PettingZoo and ALE that this package uses are all here, each with a test.
"""

from __future__ import annotations

import itertools
from numbers import Integral
from typing import Any

import gymnasium as gym
from gymnasium import vector
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

_SIMULATORS = ("gymnasium.envs.", "pettingzoo.", "mpe2.", "rlkit.envs.")  # packages whose own tasks drive no device
_OBSERVATION_WRAPPERS = (gym.ObservationWrapper, vector.VectorObservationWrapper)
_REWARD_WRAPPERS = (gym.RewardWrapper, vector.VectorRewardWrapper)
_CHECKS_OF_MAKE = (OrderEnforcing, PassiveEnvChecker)
_STATISTICS = {"obs_rms": "normalize_obs", "return_rms": "normalize_reward"}  # Gymnasium's attribute: rlkit's setting


def layers(env: Any) -> list[Any]:
    """Returns the wrappers, outermost first, and then the environment itself."""
    found = [env]
    while isinstance(found[-1], gym.Wrapper | vector.VectorWrapper):
        found.append(found[-1].env)
    return found


def has_attribute(env: Any, name: str) -> bool:
    """Returns whether any layer has it, those of a vector environment's copies included."""
    return any(hasattr(layer, name) for layer in layers(env)) or _copies_have(env, name)


def is_team(env: Any) -> bool:
    """Returns whether it is a PettingZoo environment, without importing PettingZoo."""
    return any(cls.__module__ == "pettingzoo.utils.env" for cls in type(env).__mro__)


def is_simulator(env: gym.Env[Any, Any], is_one_of_several: bool) -> bool:
    """Returns whether an environment is shown to be no real device. Its `metadata["simulator"]` has the last word.

    Args:
        env: One copy, which may be a `TeamAsEnv`.
        is_one_of_several: Whether other copies of it run at the same time.
    """
    bare = getattr(env, "team", env).unwrapped
    is_known = type(bare).__module__.startswith(_SIMULATORS)  # not a subclass, which may drive a device
    return bool(getattr(bare, "metadata", {}).get("simulator", is_known or is_one_of_several))


def runs_ale(env: gym.Env[Any, Any]) -> bool:
    """Returns whether the environment holds an Atari emulator."""
    return hasattr(env.unwrapped, "ale")


def ale_actions(games: Any) -> list[Any]:
    """Returns the `ale_py.Action` that each action of ALE's vector environment stands for."""
    return list(games.ale.get_action_set())


def stop_ale_threads(games: Any) -> None:
    """Frees the emulators of ALE's vector environment. Its own `close` leaves their threads running."""
    games.ale = None


def autoreset_mode(env: vector.VectorEnv) -> vector.AutoresetMode:
    """Returns the environment's mode. Its attribute counts first, since instances share their metadata."""
    declared = env.metadata.get("autoreset_mode", vector.AutoresetMode.NEXT_STEP)
    return vector.AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))


def is_pool(env: vector.VectorEnv) -> bool:
    """Returns whether it is an EnvPool, without importing that."""
    return any(cls.__module__.startswith("envpool.") for cls in type(env.unwrapped).__mro__)


def can_reset_rows(env: vector.VectorEnv) -> bool:
    """Returns whether it is known to follow the option `reset_mask`. Others may ignore that, and reset every row."""
    if isinstance(env.unwrapped, vector.SyncVectorEnv | vector.AsyncVectorEnv):
        return True
    return autoreset_mode(env) == vector.AutoresetMode.DISABLED or bool(env.metadata.get("reset_mask"))


def is_asynchronous_pool(env: vector.VectorEnv) -> bool:
    """Returns whether it is an EnvPool whose calls give only the copies that were quickest."""
    return getattr(env.unwrapped, "is_async", False) is True


def is_stacked(env: Any) -> bool:
    """Returns whether Gymnasium's `FrameStackObservation` is among the wrappers."""
    return has_attribute(env, "obs_queue")


def time_limit(env: Any) -> int | None:
    """Returns the steps after which Gymnasium's `TimeLimit` truncates an episode, if that is among the wrappers."""
    name = "_max_episode_steps"
    if _copies_have(env, name):
        return int(min(env.unwrapped.get_attr(name)))
    return min((getattr(layer, name) for layer in layers(env) if isinstance(layer, TimeLimit)), default=None)


def max_cycles(env: Any) -> int | None:
    """Returns the time limit that a team's environment declares as PettingZoo's do, in itself or its simulation."""
    for owner in (env.unwrapped, getattr(env.unwrapped, "env", None)):
        limit = getattr(owner, "max_cycles", None)
        if isinstance(limit, Integral) and int(limit) > 0:
            return int(limit)
    return None


def running_statistics(env: Any) -> dict[str, str]:
    """Returns the name of each wrapper that keeps running statistics, with rlkit's setting that does its job."""
    found = {}
    for wrapper in _wrappers(env):
        parts = [part for name, part in vars(wrapper).items() if name not in ("env", "aec_env")]
        if getattr(wrapper, "update_running_mean", True) and any(map(_is_running, (wrapper, *parts))):
            found[type(wrapper).__name__] = _setting_for(wrapper)
    if isinstance(env.unwrapped, vector.AsyncVectorEnv):
        found |= {f"The wrapper with {name}": own for name, own in _STATISTICS.items() if _copies_have(env, name)}
    return found


def reward_wrappers(env: Any) -> list[Any]:
    """Returns the wrappers whose kind says that they change rewards, outermost first.

    Those beneath the checks of `gymnasium.make` are part of a registered task, and are left out.
    """
    added = itertools.takewhile(lambda layer: not isinstance(layer, _CHECKS_OF_MAKE), layers(env)[:-1])
    return [wrapper for wrapper in added if _changes_rewards(wrapper)]


def vector_reward_wrapper(env: vector.VectorEnv) -> str | None:
    """Returns the name of a wrapper that changes the rewards of a vector environment or of its copies, if any does."""
    bare, found = env.unwrapped, reward_wrappers(env)
    if isinstance(bare, vector.SyncVectorEnv):
        found += reward_wrappers(bare.envs[0])
    if found:
        return type(found[0]).__name__
    # Copies in other processes show only by their attributes, which are those of TransformReward and its kin.
    if isinstance(bare, vector.AsyncVectorEnv) and _copies_have(env, "reward") and _copies_have(env, "func"):
        return "A wrapper of the copies"
    return None


def _wrappers(env: Any) -> list[Any]:
    """Returns the wrappers that are in this process."""
    if is_team(env):
        inner = vars(env).get("env", vars(env).get("aec_env"))
        return [env, *_wrappers(inner)] if is_team(inner) else []
    *wrappers, bare = layers(env)
    if isinstance(bare, vector.SyncVectorEnv):
        wrappers += layers(bare.envs[0])[:-1]
    return wrappers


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
    """Returns whether it holds a mean and a count, as `RunningMeanStd` and its many copies do."""
    return {"mean", "count"} <= {name.lstrip("_") for name in getattr(value, "__dict__", ())}
