"""EnvPool's tasks, as vector environments that keep Gymnasium's rules."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv

from rlkit.envs.inspection import is_asynchronous_pool
from rlkit.envs.masks import KEY
from rlkit.envs.rows import map_leaves
from rlkit.envs.vector import fewer_rows
from rlkit.errors import EnvError, install_hint, suggest

PREFIX = "envpool:"
_SEEDS = 2**31  # EnvPool's are int32
_NO_LIMIT = 2**31 - 1
_POOL_MASK = "legal_action_mask"
_SET_BY_RLKIT = {
    "seed": "the run's seed decides it",
    "env_seed": "the run's seed decides it",
    "batch_size": "rlkit steps all copies together",
    "gym_reset_return_info": "rlkit needs the info",
}
_CHANGES_RETURNS = {
    "reward_clip": "Use the setting clip_reward, which clips only what is learnt from.",
    "episodic_life": "For the setting life_loss, which reports whole games, name the game as in ALE/Pong-v5.",
}


class PoolTask:
    """A task of EnvPool's with its arguments, which are checked here.

    Args:
        name: `envpool:ID`.
        kwargs: The keyword arguments of `envpool.make`.

    Attributes:
        time_limit: The steps after which EnvPool truncates an episode, if it does.
    """

    def __init__(self, name: str, kwargs: dict[str, Any]) -> None:
        self._name, self._id, self._kwargs = name, name.removeprefix(PREFIX), kwargs
        self._refuse_arguments()
        envpool = _import_envpool(name)
        if self._id not in envpool.list_all_envs():
            raise EnvError(f"EnvPool has no task {self._id!r}. {suggest(self._id, envpool.list_all_envs())}")
        config = self._call(envpool.make_spec).config
        if config.max_num_players > 1:
            raise EnvError(f"{name} has several players, and rlkit takes only EnvPool's tasks for one. Name another.")
        self.time_limit: int | None = config.max_episode_steps if config.max_episode_steps < _NO_LIMIT else None

    def make(self, num_envs: int, seed: int, threads: int, render_mode: str | None) -> SeededPool:
        """Makes `num_envs` copies, which at most so many `threads` step."""
        arguments = {"num_threads": self._kwargs.get("num_threads", min(threads, num_envs)), "num_envs": num_envs}
        if render_mode:
            arguments["render_mode"] = render_mode
        make_pool = functools.partial(self._call, _import_envpool(self._name).make_gymnasium, **arguments)
        return SeededPool(self._name, make_pool, seed)

    def _call(self, function: Callable[..., Any], **arguments: Any) -> Any:
        try:
            return function(self._id, **self._kwargs | arguments)
        except ImportError as error:
            raise EnvError(f"Cannot make {self._name}: {error}") from None
        except (TypeError, ValueError, AssertionError, RuntimeError) as error:
            cause = str(error).partition("\n")[0]
            raise EnvError(f"Cannot make {self._name}: {cause:.200} Check env_kwargs.") from None

    def _refuse_arguments(self) -> None:
        for key, reason in _SET_BY_RLKIT.items():
            if key in self._kwargs:
                raise EnvError(f"{self._name} takes no {key} in env_kwargs, since {reason}. Leave it out.")


class SeededPool(VectorEnv[Any, Any, Any]):
    """An EnvPool that follows `reset(seed=)`. A pool takes its seed only when it is made, so it is made anew for each.

    Args:
        name: What errors call it.
        make_pool: Makes the pool, given the keyword `seed`.
        seed: The seed that the first `reset` is likely to get.
    """

    def __init__(self, name: str, make_pool: Callable[..., Any], seed: int) -> None:
        self._make_pool = make_pool
        self._pool = pool = self._new_pool(seed)
        self._unused_seed: int | None = seed
        if is_asynchronous_pool(pool):
            raise fewer_rows(name, pool.num_envs)
        config = pool.unwrapped.config
        for key, remedy in _CHANGES_RETURNS.items():
            if config.get(key):
                raise EnvError(f"{name}: with {key}, the reported returns would not be the game's scores. {remedy}")
        self.num_envs, self.render_mode = pool.num_envs, pool.render_mode
        self.metadata = pool.metadata | {"reset_mask": pool is pool.unwrapped}  # wrappers expect a row for each copy
        self.max_episode_steps = config["max_episode_steps"] if config["max_episode_steps"] < _NO_LIMIT else None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Resets all rows, or those of `options["reset_mask"]`. The other rows of the result are then zeros."""
        if seed is not None and seed != self._unused_seed:
            self._pool.close()
            self._pool = self._new_pool(seed)
        self._unused_seed = None
        observations, info = self._pool.reset(options=options)
        if not options:
            return observations, _with_mask(info)
        spread = functools.partial(_spread, options["reset_mask"])
        info = {KEY: spread(info[_POOL_MASK])} if _POOL_MASK in info else {}
        return map_leaves(spread, self.single_observation_space, observations), info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        observations, rewards, terminated, truncated, info = self._pool.step(actions)
        return observations, rewards, terminated, truncated, _with_mask(info)

    def render(self) -> Any:
        return self._pool.render()

    def close_extras(self, **kwargs: Any) -> None:
        self._pool.close()
        del self._pool  # its threads end only with it

    def _new_pool(self, seed: int) -> Any:
        pool = self._make_pool(seed=seed % _SEEDS)
        with warnings.catch_warnings():  # a pool makes its spaces when they are first read
            warnings.filterwarnings("ignore", ".*precision lowered")  # EnvPool gives every Box its bounds in float64
            self.single_observation_space = _with_true_bounds(pool.single_observation_space)
            self.single_action_space = _with_true_bounds(pool.single_action_space)
        return pool


def _import_envpool(name: str) -> ModuleType:
    try:
        import envpool
    except ImportError:
        raise EnvError(f"{name} needs EnvPool, which is missing. {install_hint('envpool', 'envpool')}") from None
    return envpool


def _with_mask(info: dict[str, Any]) -> dict[str, Any]:
    return info | {KEY: info[_POOL_MASK]} if _POOL_MASK in info else info


def _spread(rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Returns an array [N, ...] with `values` in the `rows` [N] bool, and zeros in the others."""
    spread = np.zeros((len(rows), *values.shape[1:]), values.dtype)
    spread[rows] = values
    return spread


def _with_true_bounds(space: spaces.Space[Any]) -> spaces.Space[Any]:
    """EnvPool gives numbers without bounds those from the smallest positive float to the largest."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict({key: _with_true_bounds(part) for key, part in space.items()})
    if isinstance(space, spaces.Box) and space.low.dtype.kind == "f":
        floats = np.finfo(space.low.dtype)
        if (space.low == floats.tiny).all() and (space.high == floats.max).all():
            return spaces.Box(-np.inf, np.inf, space.shape, space.low.dtype.type)
    return space
