"""An environment as the user named it, with everything needed to make copies of it."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from rlkit.envs.atari import Atari, is_atari
from rlkit.envs.atari_factory import AtariFactory
from rlkit.envs.batch import EnvBatch
from rlkit.envs.calls import needs_argument, refused_arguments
from rlkit.envs.factory import CopyOptions, EnvFactory
from rlkit.envs.process import ProcessGuard, folder_of_modules
from rlkit.envs.registry import OPENSPIEL, find_env, find_wrapper
from rlkit.envs.sequential import SequentialBatch
from rlkit.envs.sequential_factory import Creator, MadeVectorEnv, SequentialFactory, batch_of
from rlkit.envs.showing import make_shown_copy
from rlkit.envs.stored_secrets import restore_secrets
from rlkit.envs.team_batch import as_users_env
from rlkit.envs.team_registry import RegisteredTeam
from rlkit.envs.trust import check_trusted
from rlkit.envs.vector_factory import BatchedFactory, CallableFactory, PoolFactory, VectorFactory
from rlkit.envs.vector_pool import PREFIX
from rlkit.envs.wrapping import Wrapping
from rlkit.errors import EnvError

EnvLike = str | Callable[..., Any] | VectorEnv  # a callable makes a Gymnasium, a vector or a PettingZoo environment
CAP = 10_000  # steps of an evaluation's episode, where the environment has no time limit
Made = TypeVar("Made")
_LAMBDA = "environment"  # what messages call one that a lambda makes


class EnvSource:
    """An environment of any kind, from which copies and batches are made. Cloudpickle can send it to a worker.

    It picks the factory for the environment's kind, and passes calls on to that.

    Args:
        env: An id, `envpool:ID`, `module:factory`, a callable that makes an environment, or a vector environment.
        wrapping: What is done to each copy.
        train_wrappers: The wrappers for training only. It is None, and not empty, if the source is not for training.

    Attributes:
        id: The text that finds the environment again, if any: an id with its version, or `module:factory`.
        vector: The user's vector environment, if it is one.
    """

    def __init__(
        self, env: EnvLike, wrapping: Wrapping | None = None, train_wrappers: tuple[str, ...] | None = None
    ) -> None:
        self.wrapping = wrapping or Wrapping()
        self.id = env if isinstance(env, str) else None
        self.vector = env if isinstance(env, VectorEnv) else None
        own_module = self.id if self.id and not self.id.startswith((PREFIX, OPENSPIEL)) else ""
        names = [own_module, *self.wrapping.wrappers, *(train_wrappers or ())]
        self._process = ProcessGuard(folder_of_modules(names))  # before the factory, whose unpickling needs the folder
        with self._process.importing():
            self._factory = self._pick_factory(env, train_wrappers)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._process.adopt_current_state()  # unpickling has imported the environment's modules

    @classmethod
    def from_description(
        cls, description: dict[str, Any], env: EnvLike | None = None, origin: Path | None = None
    ) -> EnvSource:
        """Returns the source that a policy or a run has stored.

        Args:
            description: What `describe` returned.
            env: Another environment, to be wrapped in the same way. A callable that cannot take the stored
                `env_kwargs`, as a lambda without parameters, has made its own choices and is called without them.
            origin: The file that the description was read from, if any. Code that it names runs only if it is trusted.
        """
        if env is None and description.get("id") is None:
            raise EnvError(
                "This policy was not trained on an environment id, so it cannot make its environment. Name the "
                "environment: `--env ID` or `--env module:factory` on the command line, or also a callable in Python."
            )
        if origin is not None:
            check_trusted(description, origin, named_again=env is not None)
        wrapping = Wrapping.from_description(description)
        if callable(env) and refused_arguments(env, wrapping.kwargs):
            wrapping = dataclasses.replace(wrapping, kwargs={})
        wrapping = restore_secrets(wrapping, origin)
        return cls(description["id"] if env is None else env, wrapping).in_order(description.get("agents", ()))

    def identity(self) -> dict[str, Any]:
        """Returns the `id`. Without one, the `name` and the `fingerprint` tell it from others, where they are known."""
        if self.id:
            return {"id": self.id}
        name = None if self.name == _LAMBDA else self.name
        return {"id": None, "name": name, "fingerprint": self._factory.fingerprint}

    def describe(self) -> dict[str, Any]:
        """Returns plain data for a policy or a run to store."""
        description = self.identity() | {"wrapping": dataclasses.asdict(self.wrapping)}
        if self._factory.traits.stacked:
            description["stacked"] = True
        if self.agents:
            description["agents"] = self.agents
        if self.game:
            description["game"] = self.game
        if self.atari:
            description["atari"] = self.atari.protocol()
        return description

    @property
    def name(self) -> str:
        """What messages call the environment."""
        return self._factory.name

    @property
    def atari(self) -> Atari | None:
        """The game and its protocol, if an id names an Atari game."""
        return self._factory.game if isinstance(self._factory, AtariFactory) else None

    @property
    def refusals(self) -> tuple[str, ...]:
        """Why no run should start with the environment's wrappers. They are known once a batch is made."""
        return self._factory.traits.refusals

    @property
    def agents(self) -> list[str]:
        """The possible agents of a PettingZoo environment. They are known once a batch is made."""
        return list(self._factory.traits.agents)

    @property
    def game(self) -> str | None:
        """The kind of game, if a row plays one seat against an opponent. It is known once a batch is made."""
        return self._factory.traits.game

    @property
    def is_competitive(self) -> bool:
        """Whether it is a game whose players are rivals."""
        return bool(self.game) and self.wrapping.competitive is not False

    @property
    def is_callable(self) -> bool:
        """Whether the user's own callable or `module:factory` makes the copies."""
        return isinstance(self._factory, SequentialFactory | CallableFactory) and callable(self._factory.creator.target)

    @property
    def is_batched(self) -> bool:
        """Whether one simulator steps all copies at once. For a callable, that is known once a batch is made."""
        return self._factory.is_batched

    @property
    def frames(self) -> int:
        """How many frames each observation stacks, the newest last."""
        return self._factory.frames

    @property
    def rows(self) -> int:
        """How many rows of a batch each copy takes: one for each possible agent of a team."""
        return 1 if self.game else len(self.agents) or 1

    @property
    def time_limited(self) -> bool:
        """Whether every episode is known to end."""
        return self._factory.time_limited

    @property
    def batched_time_limit(self) -> int | None:
        """A batched simulator's steps after which its episodes end, if known. That takes a batch to have been made."""
        return self._factory.time_limit if isinstance(self._factory, BatchedFactory) else None

    @property
    def cap(self) -> int | None:
        """The limit that `capped` has put on episodes, if any. It is known once a batch is made."""
        return self._factory.cap

    def for_evaluation(self) -> EnvSource:
        """Returns the same source without what is for training only."""
        return self._with_options(for_training=False, train_wrappers=())

    def beside_other_copies(self) -> EnvSource:
        """Returns the same source, for batches that run at the same time as another. That shows it to be no device."""
        return self._with_options(has_other_copies=True)

    def with_global_state(self) -> EnvSource:
        """Returns the same source with a team's global state in its observations, if training has it there."""
        return self._with_options(for_training=True) if self.wrapping.global_state else self

    def capped(self, steps: int | None) -> EnvSource:
        """Returns the same source with a limit on episodes.

        Args:
            steps: The agent's steps after which an episode is truncated, unless it ends sooner. None stands for
                `CAP`, but only where the environment has no time limit of its own.
        """
        if steps is None and self.time_limited:
            return self._with_options(cap=None)
        return self._with_options(cap=steps or CAP, cap_is_fallback=steps is None)

    def in_order(self, agents: Sequence[str]) -> EnvSource:
        """Returns the same source, in which a team of these `agents` gets its `agent_id` in this order."""
        return self._with_options(agents=tuple(agents))

    def make_env(self, render_mode: str | None = None) -> Any:
        """Makes one copy with all its wrappers: a Gymnasium environment, or a PettingZoo one.

        Args:
            render_mode: Is passed to the environment, unless it is None.
        """
        with self._process.making_lone_copy():
            env = as_users_env(self._make(lambda factory: factory.make_copy(render_mode)))
        self.wrapping.mark(env)
        return env

    def make_batch(self, num_envs: int, seed: int, threads: int = 1) -> EnvBatch:
        """Makes a batch of new copies, or of the user's vector environment.

        Args:
            num_envs: The number of copies. A vector environment that is made, or has a fixed size, keeps its own.
            seed: The seed from which those of all copies and episodes are derived. A batched simulator gets it as it
                is, and by convention gives row i `seed + i`.
            threads: The native threads that step Atari games and EnvPool's tasks.
        """
        return self._make(lambda factory: factory.make_batch(num_envs, seed, threads))

    def count_copies(self, wanted: int | None) -> int:
        """Returns how many copies a batch has of a source that `is_batched`.

        Args:
            wanted: How many the user has asked for. With None, the simulator's own default stands.
        """
        assert isinstance(self._factory, BatchedFactory)
        return self._factory.count_copies(wanted)

    def make_shown_batch(self, render_mode: str, first_seed: int, on_frame: Callable[[Any], None]) -> EnvBatch:
        """Makes a batch of one copy that can be rendered.

        Args:
            render_mode: The copy's render mode.
            first_seed: Episode i is `reset(seed=first_seed + i)`.
            on_frame: Is called with the environment after each of its resets and steps.
        """
        make = functools.partial(self._make, lambda factory: make_shown_copy(factory, render_mode, on_frame))
        copies = SequentialBatch(
            self.name, make, 1, lambda _, episode: first_seed + episode, cleanup=self.restore_process
        )
        return batch_of(copies, named_by_class=self.id is None)

    def restore_process(self) -> None:
        """Puts back the caller's working directory, `sys.argv` and `sys.path`, once the copies are closed."""
        self._process.restore()

    def _make(self, make: Callable[[EnvFactory], Made]) -> Made:
        """Calls `make` with the factory, and once more with another if that shows the callable to be batched."""
        self._check_shrinking()
        try:
            return make(self._factory)
        except MadeVectorEnv:
            assert isinstance(self._factory, SequentialFactory)
            self._factory = CallableFactory(self.name, self._factory.options, self._process, self._factory.creator)
        self._check_shrinking()
        return make(self._factory)

    def _check_shrinking(self) -> None:
        if self.wrapping.shrink_frames > 1 and not isinstance(self._factory, SequentialFactory):
            raise EnvError(
                "shrink_frames is not for vector environments, nor for Atari (see atari_size). Leave it out."
            )

    def _pick_factory(self, env: EnvLike, train_wrappers: tuple[str, ...] | None) -> EnvFactory:
        if isinstance(env, VectorEnv):
            return VectorFactory(env, self._options(train_wrappers))
        if isinstance(env, str):
            if env.startswith(PREFIX):
                return PoolFactory(env, self._options(train_wrappers), self._process)
            if is_atari(env):
                return AtariFactory(env, self._options(train_wrappers))
            creator = Creator(find_env(env))
            name = env
            if isinstance(creator.target, EnvSpec | RegisteredTeam):  # its id has a version, which the text may lack
                module, colon, _ = env.rpartition(":")
                name = self.id = module + colon + creator.target.id
        elif callable(env) and not isinstance(env, gym.Env):
            creator = Creator(env)
            name = getattr(env, "__name__", "<lambda>").replace("<lambda>", _LAMBDA)
        else:
            raise EnvError(
                f"Expected an environment id, a callable or a Gymnasium vector environment, but received {env!r:.80}. "
                "rlkit needs several copies, so pass something that makes one, as in `lambda: MyEnv()`."
            )
        options = self._options(train_wrappers)
        if _is_surely_batched(creator.target, self.wrapping):
            return CallableFactory(name, options, self._process, creator)
        return SequentialFactory(name, options, creator, self._process, named_by_class=self.id is None)

    def _options(self, train_wrappers: tuple[str, ...] | None) -> CopyOptions:
        """Finds the wrappers by their names, which imports their modules."""
        return CopyOptions(
            self.wrapping,
            wrappers=tuple(map(find_wrapper, self.wrapping.wrappers)),
            train_wrappers=tuple(map(find_wrapper, train_wrappers or ())),
            for_training=train_wrappers is not None,
        )

    def _with_options(self, **changes: Any) -> EnvSource:
        source = object.__new__(EnvSource)  # `copy.copy` would go through `__setstate__`
        vars(source).update(vars(self))
        source._factory = self._factory.with_options(dataclasses.replace(self._factory.options, **changes))
        return source


def _is_surely_batched(target: Any, wrapping: Wrapping) -> bool:
    """Returns whether a callable shows, without being called, that it makes vector environments."""
    if isinstance(target, type):
        return issubclass(target, VectorEnv)
    return callable(target) and needs_argument(target, "num_envs") and "num_envs" not in wrapping.kwargs
