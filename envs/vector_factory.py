"""The factories of batched simulators: one that the user has made, one that a callable makes, and EnvPool's."""

from __future__ import annotations

import contextlib
import functools
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorEnv

from rlkit.envs import inspection
from rlkit.envs.batch import EnvBatch
from rlkit.envs.calls import has_parameter, needs_argument
from rlkit.envs.factory import CopyOptions, EnvFactory, Traits, statistics_refusals
from rlkit.envs.feedback import BatchWithPrevious
from rlkit.envs.fingerprint import fingerprint
from rlkit.envs.process import ProcessGuard, reporting_exits
from rlkit.envs.sequential_factory import Creator, made_twice
from rlkit.envs.single import wrap_single
from rlkit.envs.stacking import StackedBatch
from rlkit.envs.vector import VectorBatch
from rlkit.envs.vector_copy import OnlyCopy
from rlkit.envs.vector_pool import PoolTask, SeededPool
from rlkit.envs.vector_timing import LimitedBatch, RepeatedBatch
from rlkit.errors import EnvError

DEFAULT_COPIES = 32  # of a simulator that has no number of its own
Simulator = VectorEnv[Any, Any, Any]


class BatchedFactory(EnvFactory):
    """A factory of batches that one vector environment steps, to which the settings apply in array operations."""

    is_batched = True

    def __init__(self, name: str, options: CopyOptions) -> None:
        super().__init__(name, options)
        if options.wrappers or options.train_wrappers:
            raise EnvError(
                f"wrappers and train_wrappers are for single environments, and {name} is a vector environment. "
                "Apply those of gymnasium.wrappers.vector in a function that makes it."
            )
        self._own_limit: int | None = None  # the simulator's, if it declares one

    @property
    def time_limit(self) -> int | None:
        """The simulator's steps after which every episode is known to end."""
        return min(filter(None, (self._own_limit, self.options.wrapping.max_episode_steps)), default=None)

    @property
    def time_limited(self) -> bool:
        return self.time_limit is not None

    @abstractmethod
    def count_copies(self, wanted: int | None) -> int:
        """Returns the size of a batch that is `wanted` to have so many copies, or with None the simulator's own."""

    def _wrap(self, env: Simulator, seed: int, cleanup: Callable[[], object] | None = None) -> EnvBatch:
        """Returns the batch of a vector environment, wrapped in the order of `wrap_single`, and notes its traits."""
        options, wrapping = self.options, self.options.wrapping
        options.refuse_team_settings(self.name)
        self._own_limit = getattr(env.unwrapped, "max_episode_steps", None) or inspection.time_limit(env)
        cap = None if options.cap_is_fallback and self.time_limited else options.cap
        self.traits = Traits(self.frames > 1 or inspection.is_stacked(env), refusals=_refusals(env), cap=cap)

        vector = VectorBatch(
            self.name, env, None if wrapping.seeding == "never" else seed, wrapping.find_masks, cleanup
        )
        limit = min(filter(None, (wrapping.max_episode_steps, cap and cap * wrapping.action_repeat)), default=None)
        limited = LimitedBatch(vector, limit) if limit else vector
        batch = RepeatedBatch(limited, wrapping.action_repeat) if wrapping.action_repeat > 1 else limited
        seen = BatchWithPrevious(batch) if wrapping.previous_action_reward else batch
        return StackedBatch(seen, self.frames) if self.frames > 1 else seen


class VectorFactory(BatchedFactory):
    """A factory whose only batch is the user's vector environment, which cannot be copied and is never closed."""

    def __init__(self, env: Simulator, options: CopyOptions) -> None:
        super().__init__(type(env.unwrapped).__name__, options)
        self._env = env
        self.fingerprint = fingerprint(env)
        if options.wrapping.kwargs:
            raise EnvError(
                "env_kwargs cannot be applied to a vector environment that is already made. "
                "Apply them when you make it, or pass a callable that makes it."
            )

    def count_copies(self, wanted: int | None) -> int:
        return self._env.num_envs

    def make_copy(self, render_mode: str | None = None) -> gym.Env[Any, Any]:
        raise EnvError("A vector environment cannot make single ones. Pass an id or a callable.")

    def make_batch(self, num_envs: int, seed: int, threads: int) -> EnvBatch:
        return self._wrap(self._env, seed)


class SimulatorFactory(BatchedFactory):
    """A factory that makes a new vector environment for each batch, and one of a single row for each lone copy.

    Args:
        name: What errors call the environment.
        options: What is done to it.
        process: Keeps what it does to the process from the caller.
    """

    def __init__(self, name: str, options: CopyOptions, process: ProcessGuard) -> None:
        super().__init__(name, options)
        self._process = process

    def make_copy(self, render_mode: str | None = None) -> gym.Env[Any, Any]:
        with contextlib.ExitStack() as on_failure:
            env = self._make(1, 0, 1, render_mode)
            on_failure.callback(env.close)
            if env.num_envs != 1:
                raise EnvError(
                    f"{self.name} always makes {env.num_envs:,} copies, and one is needed here. "
                    "Give it a parameter num_envs, or name an environment that makes a single copy."
                )
            only = OnlyCopy(self.name, env, self.options.wrapping.find_masks)
            wrapped, self.traits = wrap_single(only, self.options, self.name, is_registered=False)
            on_failure.pop_all()
        return wrapped

    def make_batch(self, num_envs: int, seed: int, threads: int) -> EnvBatch:
        with contextlib.ExitStack() as on_failure:
            cleanup = on_failure.enter_context(contextlib.ExitStack())
            cleanup.callback(self._process.restore)
            env = self._make(num_envs, seed, threads, None)
            cleanup.callback(env.close)
            batch = self._wrap(env, seed, cleanup.close)
            on_failure.pop_all()
        return batch

    @abstractmethod
    def _make(self, num_envs: int, seed: int, threads: int, render_mode: str | None) -> Simulator:
        """Makes the vector environment. `seed` is the one that its first reset is going to get."""


class PoolFactory(SimulatorFactory):
    """The factory for `envpool:ID`."""

    def __init__(self, name: str, options: CopyOptions, process: ProcessGuard) -> None:
        super().__init__(name, options, process)
        limit = options.wrapping.max_episode_steps
        self._task = PoolTask(name, options.wrapping.kwargs | ({"max_episode_steps": limit} if limit else {}))
        self._own_limit = self._task.time_limit

    def count_copies(self, wanted: int | None) -> int:
        return wanted or self.options.wrapping.kwargs.get("num_envs", DEFAULT_COPIES)

    def _make(self, num_envs: int, seed: int, threads: int, render_mode: str | None) -> Simulator:
        return self._task.make(num_envs, seed, threads, render_mode)


class CallableFactory(SimulatorFactory):
    """The factory for a user's callable that makes a vector environment.

    Args:
        name: What errors call the environment.
        options: What is done to it.
        process: Keeps what it does to the process from the caller.
        creator: Calls the callable.
    """

    def __init__(self, name: str, options: CopyOptions, process: ProcessGuard, creator: Creator) -> None:
        super().__init__(name, options, process)
        self.creator = creator

    def count_copies(self, wanted: int | None) -> int:
        if wanted and has_parameter(self.creator.target, "num_envs"):
            return wanted
        if needs_argument(self.creator.target, "num_envs"):
            return self.options.wrapping.kwargs.get("num_envs", DEFAULT_COPIES)
        try:
            with contextlib.closing(self._call(None)) as env:
                return env.num_envs
        finally:
            self._process.restore()

    def _make(self, num_envs: int, seed: int, threads: int, render_mode: str | None) -> Simulator:
        size = {"num_envs": num_envs} if has_parameter(self.creator.target, "num_envs") else {}
        env = self._call(render_mode, **size)
        if self.fingerprint is None:
            self.fingerprint = fingerprint(env)
        if not inspection.is_pool(env):
            return env
        env.close()
        if not has_parameter(self.creator.target, "seed"):
            raise EnvError(
                f"{self.name} makes an EnvPool, which takes its seed only when it is made, so workers and evaluations "
                "would play the same episodes. Give the factory a parameter seed, or name the task as envpool:ID."
            )
        return SeededPool(self.name, functools.partial(self._call, render_mode, **size), seed)

    def _call(self, render_mode: str | None, **arguments: int) -> Simulator:
        if needs_argument(self.creator.target, "seed") and "seed" not in self.options.wrapping.kwargs:
            arguments.setdefault("seed", 0)
        self._process.prepare_for_copy()
        with reporting_exits(self.name, "making it"):
            env = self.creator.call(self.name, self.options.wrapping, render_mode, **arguments)
        if not isinstance(env, VectorEnv):
            raise EnvError(
                f"{self.name} takes num_envs, so it must return a gymnasium.vector.VectorEnv, but it returned "
                f"{env!r:.80}. If it makes a single environment, give that parameter a default."
            )
        if self.creator.has_made(env.unwrapped):
            raise made_twice(env.unwrapped)
        self.creator.remember(env.unwrapped)
        if env.num_envs != arguments.get("num_envs", env.num_envs):
            env.close()
            raise EnvError(
                f"{self.name} made {env.num_envs:,} copies for num_envs={arguments['num_envs']:,}. "
                "Make as many as that says, or give the parameter another name."
            )
        return env


def _refusals(env: Simulator) -> tuple[str, ...]:
    refusals = statistics_refusals(env)
    if wrapper := inspection.vector_reward_wrapper(env):
        refusals += (
            f"{wrapper} changes rewards, and a vector environment hides the task's own, which returns are reported "
            "in. Remove it and use clip_reward or normalize_reward, or pass a callable that makes one environment.",
        )
    return refusals
