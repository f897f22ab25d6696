"""The factory for environments that a registered id or a callable makes, one copy at a time."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import weakref
from collections.abc import Callable
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from rlkit.envs.batch import ONE_COPY, EnvBatch, derive_seed
from rlkit.envs.calls import refused_arguments
from rlkit.envs.factory import CopyOptions, EnvFactory
from rlkit.envs.fingerprint import fingerprint
from rlkit.envs.game_batch import Game, GameBatch
from rlkit.envs.inspection import is_team
from rlkit.envs.process import ProcessGuard, reporting_exits
from rlkit.envs.registry import load_creator, make_from_spec
from rlkit.envs.sequential import SequentialBatch
from rlkit.envs.single import wrap_single
from rlkit.envs.team_batch import HoldsTeam, TeamAsEnv, TeamBatch
from rlkit.envs.wrapping import Wrapping
from rlkit.errors import EnvError


class MadeVectorEnv(Exception):
    """A callable has turned out to make vector environments, which have another factory."""


class Creator:
    """A registered spec or a callable, which makes copies that rlkit has not yet wrapped."""

    def __init__(self, target: EnvSpec | Callable[..., Any]) -> None:
        self.target = target
        self._made: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        if isinstance(target, EnvSpec):
            load_creator(target)  # imports its module now

    def __reduce__(self) -> tuple[Any, ...]:
        return Creator, (self.target,)

    def make(self, name: str, wrapping: Wrapping, render_mode: str | None, proven: bool) -> Any:
        """Makes a Gymnasium or a PettingZoo environment. That of a spec has its time limit already.

        Args:
            name: What errors call the environment.
            wrapping: Gives the keyword arguments and the time limit.
            render_mode: One more keyword argument, unless it is None.
            proven: Whether these arguments have made a copy before, so that an error does not blame them.
        """
        if isinstance(self.target, EnvSpec):
            kwargs = {"max_episode_steps": wrapping.max_episode_steps} | _keywords(wrapping, render_mode)
            return make_from_spec(self.target, kwargs, proven)
        env = self.call(name, wrapping, render_mode)
        if isinstance(env, VectorEnv):
            env.close()
            raise MadeVectorEnv
        if not (isinstance(env, gym.Env) or is_team(env)):
            raise EnvError(
                f"{name}: the factory must return a gymnasium.Env, but returned {env!r:.80}. "
                "A vector environment or a PettingZoo environment will do too."
            )
        return env

    def call(self, name: str, wrapping: Wrapping, render_mode: str | None, **more: Any) -> Any:
        """Returns whatever the callable makes, given the arguments of `make` and `more` keywords."""
        assert callable(self.target)
        kwargs = _keywords(wrapping, render_mode) | more
        if refusal := refused_arguments(self.target, kwargs):
            raise EnvError(
                f"Cannot make {name}: {refusal}. The callable must take env_kwargs as keywords, "
                "and render_mode if it is to render."
            )
        return self.target(**kwargs)

    def has_made(self, bare: Any) -> bool:
        """Returns whether `remember` was given this very object."""
        return id(bare) in self._made

    def remember(self, bare: Any) -> None:
        """Notes an unwrapped environment as in use, for as long as it lives."""
        self._made[id(bare)] = bare


def made_twice(bare: Any) -> EnvError:
    """Returns the error for a callable that has returned this environment before."""
    return EnvError(
        f"{type(bare).__name__}: the factory must make a new environment at each call, but it "
        "returned the same object twice. Construct the environment inside it, as in `lambda: MyEnv()`."
    )


def _keywords(wrapping: Wrapping, render_mode: str | None) -> dict[str, Any]:
    return copy.deepcopy(wrapping.kwargs) | ({"render_mode": render_mode} if render_mode else {})


class SequentialFactory(EnvFactory):
    """A factory of plain environments or of teams. Only a copy shows which it is, so that decides how it is wrapped.

    Args:
        name: What errors call the environment.
        options: What is done to each copy.
        creator: Makes the copies.
        process: Keeps what they do to the process from the caller.
        named_by_class: Whether a batch takes the name of its copies' class.
    """

    def __init__(
        self, name: str, options: CopyOptions, creator: Creator, process: ProcessGuard, named_by_class: bool
    ) -> None:
        super().__init__(name, options)
        self.creator = creator
        self._process = process
        self._named_by_class = named_by_class
        self._proven = False  # whether a copy has been made

    @property
    def time_limited(self) -> bool:
        return bool(self.options.wrapping.max_episode_steps or getattr(self.creator.target, "max_episode_steps", None))

    def make_copy(self, render_mode: str | None = None) -> gym.Env[Any, Any]:
        self._process.prepare_for_copy()
        env = self.creator.make(self.name, self.options.wrapping, render_mode, self._proven)
        bare = env.unwrapped
        if self.creator.has_made(bare):
            self._proven = False  # fewer copies would not help
            raise made_twice(bare)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(env.close)
            if self._named_by_class and self.fingerprint is None:
                self.fingerprint = fingerprint(env)
            options = self._options_for(env)
            if is_team(env):
                from rlkit.envs.games import wrap_pettingzoo  # PettingZoo is an extra

                env, self.traits = wrap_pettingzoo(env, options)
            else:
                is_registered = isinstance(self.creator.target, EnvSpec)
                env, self.traits = wrap_single(env, options, self.name, is_registered)
            on_failure.pop_all()
        self.creator.remember(bare)
        self._proven = True
        return env

    def make_batch(self, num_envs: int, seed: int, threads: int) -> EnvBatch:
        seed_for, seeding = functools.partial(derive_seed, seed), self.options.wrapping.seeding
        cleanup, others = self._process.restore, self.options.has_other_copies
        copies = SequentialBatch(self.name, self._make_for_batch, num_envs, seed_for, seeding, cleanup, others)
        return batch_of(copies, self._named_by_class)

    def _options_for(self, env: Any) -> CopyOptions:
        """A callable may return what `policy.make_env` made, which must not be wrapped twice."""
        wrapping = self.options.wrapping.left_to_do(env)
        wrappers = self.options.wrappers if wrapping.wrappers else ()
        return dataclasses.replace(self.options, wrapping=wrapping, wrappers=wrappers)

    def _make_for_batch(self) -> gym.Env[Any, Any]:
        """Makes a copy. If an earlier one worked and this one fails, the error advises to use a single copy."""
        try:
            with reporting_exits(self.name, "making it"):
                return self.make_copy()
        except Exception as error:
            if not self._proven:
                raise
            if isinstance(error, EnvError):  # the command line shows only the text of these
                raise EnvError(f"{error} {ONE_COPY}") from error
            error.add_note(ONE_COPY)
            raise


def batch_of(copies: SequentialBatch, named_by_class: bool) -> EnvBatch:
    """Returns the copies as they are, with a row for each agent if they are teams, or for one seat of a game.

    Args:
        copies: What `EnvFactory.make_copy` made.
        named_by_class: Whether to give the batch the name of their class.
    """
    first = copies.envs[0].unwrapped
    if named_by_class:
        copies.name = first.name if isinstance(first, HoldsTeam) else type(first).__name__
    if isinstance(first, Game):
        return GameBatch(copies)
    return TeamBatch(copies) if isinstance(first, TeamAsEnv) else copies
