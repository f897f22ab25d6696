"""An environment as the user named it, with everything needed to make more of it."""

from __future__ import annotations

import copy
import dataclasses
import inspect
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorEnv

from rlkit.envs.atari import Atari, is_atari
from rlkit.envs.atari_twin import FRAME_SKIP
from rlkit.envs.batch import EnvBatch
from rlkit.envs.registry import find_spec, find_wrapper, make_from_spec
from rlkit.envs.sequential import SequentialBatch
from rlkit.envs.stacking import stack_frames
from rlkit.envs.vector import VectorBatch
from rlkit.errors import EnvError

EnvLike = str | Callable[..., gym.Env[Any, Any]] | VectorEnv


@dataclass(frozen=True)
class Wrapping:
    """What is done to an environment before an agent sees it. Policies store this."""

    kwargs: dict[str, Any] = field(default_factory=dict)
    wrappers: tuple[str, ...] = ()
    frame_stack: int | None = None
    max_episode_steps: int | None = None
    atari_size: int = 42
    life_loss: bool = False


class EnvSource:
    """Makes single environments and batches. It can be sent to a worker with cloudpickle."""

    def __init__(self, env: EnvLike, wrapping: Wrapping | None = None) -> None:
        self.wrapping = wrapping = wrapping or Wrapping()
        self.id = env if isinstance(env, str) else None
        self.vector = env if isinstance(env, VectorEnv) else None
        self.atari: Atari | None = None
        self._env: Any = env
        self._cap: int | None = None
        if isinstance(env, str):
            self.name = env
            if is_atari(env):
                self.atari = self._atari(env)
            else:
                self._env = find_spec(env)
        elif isinstance(env, VectorEnv):
            self.name = type(env.unwrapped).__name__
            if wrapping.kwargs or wrapping.wrappers or wrapping.frame_stack or wrapping.max_episode_steps:
                raise EnvError(
                    "env_kwargs, wrappers, frame_stack and max_episode_steps cannot be applied to a vector "
                    "environment that is already made. Apply them when you make it."
                )
        elif isinstance(env, gym.Env) or not callable(env):
            raise EnvError(
                f"Expected an environment id, a callable or a vector environment, but received {env!r:.80}. "
                "rlkit needs several copies, so pass something that makes one, as in `lambda: MyEnv()`."
            )
        else:
            self.name = getattr(env, "__name__", "<lambda>").replace("<lambda>", "environment")
        self._wrappers = [find_wrapper(text) for text in wrapping.wrappers]
        self._made: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_made": {}}

    @classmethod
    def from_description(cls, description: dict[str, Any], env: EnvLike | None = None) -> EnvSource:
        """The described environment, or `env` wrapped in the same way."""
        if env is None and description.get("id") is None:
            raise EnvError(
                "This policy was not trained on an environment id, so it cannot make its environment. "
                "Name the environment: `--env ID` on the command line, or an id or a callable in Python."
            )
        return cls(description["id"] if env is None else env, Wrapping(**description.get("wrapping", {})))

    def describe(self) -> dict[str, Any]:
        description = {"id": self.id, "wrapping": dataclasses.asdict(self.wrapping)}
        return description | ({"atari": self.atari.protocol()} if self.atari else {})

    @property
    def frames(self) -> int:
        """How many frames each observation stacks, the newest last."""
        return self.atari.frames if self.atari else self.wrapping.frame_stack or 1

    @property
    def time_limited(self) -> bool:
        """Whether every episode is known to end."""
        limit = self.wrapping.max_episode_steps or getattr(self._env, "max_episode_steps", None)
        return bool(self.atari or limit)

    def capped(self, steps: int) -> EnvSource:
        """The same, with episodes truncated after so many of the agent's steps unless they end sooner."""
        source = copy.copy(self)
        source._made, source._cap = self._made, steps
        if self.atari:
            frames = min(FRAME_SKIP * steps, self.atari.protocol()["max_episode_frames"])
            kwargs = self.atari.kwargs | {"max_num_frames_per_episode": frames}
            source.atari = dataclasses.replace(self.atari, kwargs=kwargs)
        return source

    def make_env(self, render_mode: str | None = None) -> gym.Env[Any, Any]:
        if self.vector is not None:
            raise EnvError("A vector environment cannot make single ones. Pass an id or a callable.")
        env = self.atari.make_env(render_mode) if self.atari else self._make_bare(render_mode)
        if self.wrapping.max_episode_steps and self.id is None:
            env = gym.wrappers.TimeLimit(env, self.wrapping.max_episode_steps)
        for wrapper in self._wrappers:
            env = wrapper(env)
        if self.frames > 1 and not self.atari:
            env = stack_frames(env, self.frames)
        return gym.wrappers.TimeLimit(env, self._cap) if self._cap else env

    def make_batch(self, num_envs: int, seed: int, threads: int = 1) -> EnvBatch:
        if self.vector is not None:
            return VectorBatch(self.name, self.vector, seed)
        if self.atari:
            return self.atari.make_batch(num_envs, seed, threads)
        batch = SequentialBatch(self.name, self.make_env, num_envs, seed)
        if self.id is None:
            batch.name = type(batch.envs[0].unwrapped).__name__
        return batch

    def _atari(self, env_id: str) -> Atari:
        wrapping = self.wrapping
        if wrapping.wrappers:
            raise EnvError(
                f"{env_id} runs in ALE's own vector environment, which takes no wrappers. Use env_kwargs, "
                "or pass a callable that makes the game with your wrappers."
            )
        kwargs = dict(wrapping.kwargs)
        if wrapping.max_episode_steps:
            kwargs["max_num_frames_per_episode"] = FRAME_SKIP * wrapping.max_episode_steps
        return Atari(env_id, wrapping.atari_size, wrapping.frame_stack or 4, wrapping.life_loss, kwargs)

    def _make_bare(self, render_mode: str | None) -> gym.Env[Any, Any]:
        kwargs = self.wrapping.kwargs | ({"render_mode": render_mode} if render_mode else {})
        if self.id is not None:
            env = make_from_spec(self._env, {"max_episode_steps": self.wrapping.max_episode_steps} | kwargs)
        else:
            self._check_arguments(kwargs)
            env = self._env(**kwargs)
        if not isinstance(env, gym.Env):
            raise EnvError(
                f"{self.name}: the factory must return a gymnasium.Env, but returned {env!r:.80}. "
                "Pass a vector environment itself, not a factory for it."
            )
        for space in ("observation_space", "action_space"):
            if not isinstance(getattr(env, space, None), gym.Space):
                raise EnvError(f"{type(env).__name__} has no {space}. Set it to a Gymnasium space in __init__.")
        if id(env.unwrapped) in self._made:
            raise EnvError(
                f"{type(env.unwrapped).__name__}: the factory must make a new environment at each call, but it "
                "returned the same object twice. Construct the environment inside it, as in `lambda: MyEnv()`."
            )
        self._made[id(env.unwrapped)] = env.unwrapped
        return env

    def _check_arguments(self, kwargs: dict[str, Any]) -> None:
        try:
            inspect.signature(self._env).bind(**kwargs)
        except ValueError:  # it has no signature to go by
            pass
        except TypeError as error:
            raise EnvError(
                f"Cannot make {self.name}: {error}. The callable must take env_kwargs as keywords, "
                "and render_mode if it is to render."
            ) from None
