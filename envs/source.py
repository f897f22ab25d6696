"""An environment as the user named it, with everything needed to make copies of it."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import warnings
import weakref
from collections.abc import Callable
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces.utils import is_space_dtype_shape_equiv
from gymnasium.vector import VectorEnv

from rlkit.envs import inspection
from rlkit.envs.atari import Atari, is_atari
from rlkit.envs.atari_twin import FRAME_SKIP
from rlkit.envs.batch import ONE_COPY, EnvBatch, derive_seed
from rlkit.envs.calls import refused_arguments
from rlkit.envs.feedback import BatchWithPrevious, WithPrevious
from rlkit.envs.masking import with_masks_in_info
from rlkit.envs.process import ProcessState, reporting_exits
from rlkit.envs.registry import find_env, find_wrapper, load_creator, make_from_spec
from rlkit.envs.repeating import RepeatAction
from rlkit.envs.rewards import RewardTally, RewardWatch, TaskReturn, reward_warning
from rlkit.envs.sequential import SequentialBatch
from rlkit.envs.showing import ReportFrames
from rlkit.envs.stacking import stack_frames
from rlkit.envs.team_batch import Rows, TeamBatch, is_team
from rlkit.envs.vector import VectorBatch
from rlkit.envs.wrapping import Wrapping
from rlkit.errors import EnvError

EnvLike = str | Callable[..., Any] | VectorEnv  # a callable makes a Gymnasium or a PettingZoo environment


class EnvSource:
    """A factory of single environments and of batches. It can be sent to a worker with cloudpickle.

    `id` is the text that finds the environment again: an id with its version, or `module:factory`. Only a source for
    training has `train_wrappers`, which may be empty. Once it has made a batch, its `warnings` are complete, and
    `agents` names the possible agents of a PettingZoo environment.
    """

    def __init__(
        self, env: EnvLike, wrapping: Wrapping | None = None, train_wrappers: tuple[str, ...] | None = None
    ) -> None:
        self.wrapping = wrapping = wrapping or Wrapping()
        self.id = env if isinstance(env, str) else None
        self.vector = env if isinstance(env, VectorEnv) else None
        self.atari: Atari | None = None
        self.warnings: list[str] = []
        self.agents: list[str] = []
        self._env: Any = env
        self._cap: int | None = None
        self._trains = train_wrappers is not None
        self._stacked = False  # whether the copies stack frames, by rlkit's setting or by the user's own wrapper
        self._proven = False  # whether a copy has been made
        self._made: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        wrapped = bool(wrapping.wrappers or train_wrappers)
        if isinstance(env, str):
            self.name = env
        elif isinstance(env, VectorEnv):
            self.name = type(env.unwrapped).__name__
            changed = wrapping.action_repeat > 1 or wrapping.previous_action_reward
            if wrapping.kwargs or wrapped or changed or wrapping.frame_stack or wrapping.max_episode_steps:
                raise EnvError(
                    "env_kwargs, wrappers, train_wrappers, action_repeat, previous_action_reward, frame_stack and "
                    "max_episode_steps cannot be applied to a vector environment that is already made. "
                    "Apply them when you make it."
                )
        elif isinstance(env, gym.Env) or not callable(env):
            raise EnvError(
                f"Expected an environment id, a callable or a Gymnasium vector environment, but received {env!r:.80}. "
                "rlkit needs several copies, so pass something that makes one, as in `lambda: MyEnv()`."
            )
        else:
            self.name = getattr(env, "__name__", "<lambda>").replace("<lambda>", "environment")
        # Each copy starts in the process as the imports left it, and the caller gets it back as it was before them.
        self._callers_process = ProcessState()
        try:
            if isinstance(env, str):
                self._find(env, wrapped)
            self._wrappers = [find_wrapper(text) for text in wrapping.wrappers]
            self._train_wrappers = [find_wrapper(text) for text in train_wrappers or ()]
            self._copies_process = ProcessState()
        finally:
            self._callers_process.restore()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_made": {}, "_callers_process": None, "_copies_process": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if isinstance(self._env, EnvSpec):
            load_creator(self._env)
        self._callers_process = self._copies_process = ProcessState()

    @classmethod
    def from_description(cls, description: dict[str, Any], env: EnvLike | None = None) -> EnvSource:
        """The described environment, or `env` wrapped in the same way."""
        if env is None and description.get("id") is None:
            raise EnvError(
                "This policy was not trained on an environment id, so it cannot make its environment. Name the "
                "environment: `--env ID` or `--env module:factory` on the command line, or also a callable in Python."
            )
        return cls(description["id"] if env is None else env, Wrapping.from_description(description))

    def describe(self) -> dict[str, Any]:
        """Plain data for a policy or a run to store."""
        description: dict[str, Any] = {"id": self.id, "wrapping": dataclasses.asdict(self.wrapping)}
        description |= {"stacked": True} if self._stacked else {}
        description |= {"agents": self.agents} if self.agents else {}
        return description | ({"atari": self.atari.protocol()} if self.atari else {})

    @property
    def is_callable(self) -> bool:
        """Whether the user's own callable or `module:factory` makes the copies."""
        return callable(self._env)

    @property
    def frames(self) -> int:
        """How many frames each observation stacks, the newest last."""
        return self.atari.frames if self.atari else self.wrapping.frame_stack or 1

    @property
    def rows(self) -> int:
        """How many rows of a batch each copy takes: one for each possible agent."""
        return len(self.agents) or 1

    @property
    def time_limited(self) -> bool:
        """Whether every episode is known to end."""
        limit = self.wrapping.max_episode_steps or getattr(self._env, "max_episode_steps", None)
        return bool(self.atari or limit)

    def for_evaluation(self) -> EnvSource:
        """The same, without the wrappers that are for training only."""
        return self._with(_trains=False, _train_wrappers=[])

    def capped(self, steps: int) -> EnvSource:
        """The same, with episodes truncated after so many of the agent's steps unless they end sooner."""
        source = self._with(_cap=steps)
        if self.atari:
            frames = min(FRAME_SKIP * steps, self.atari.protocol()["max_episode_frames"])
            kwargs = self.atari.kwargs | {"max_num_frames_per_episode": frames}
            source.atari = dataclasses.replace(self.atari, kwargs=kwargs)
        return source

    def make_env(self, render_mode: str | None = None) -> Any:
        """One new copy, with all its wrappers: a Gymnasium environment, or a PettingZoo parallel one."""
        env = self._make(render_mode)
        return env.team if isinstance(env, Rows) else env

    def make_batch(self, num_envs: int, seed: int, threads: int = 1) -> EnvBatch:
        """`num_envs` new copies, or the user's vector environment."""
        wrapping = self.wrapping
        if self.vector is not None or self.atari:
            self._check_single()
        if self.vector is not None:
            self._inspect(self.vector, inspection.reward_wrappers(self.vector))
            return VectorBatch(
                self.name, self.vector, None if wrapping.seeding == "never" else seed, wrapping.find_masks
            )
        if self.atari:
            games = self.atari.make_batch(num_envs, seed, threads)
            return BatchWithPrevious(games) if wrapping.previous_action_reward else games
        seed_for = functools.partial(derive_seed, seed)
        return self._as_rows(
            SequentialBatch(self.name, self._make_copy, num_envs, seed_for, wrapping.seeding, self.restore_process)
        )

    def make_shown_batch(self, render_mode: str, first_seed: int, on_frame: Callable[[Any], None]) -> EnvBatch:
        """Makes a batch of one copy that can be rendered.

        Args:
            render_mode: The copy's render mode.
            first_seed: Episode i is `reset(seed=first_seed + i)`.
            on_frame: Is called with the environment after each of its resets and steps.
        """

        def make() -> gym.Env[Any, Any]:
            with reporting_exits(self.name, "making it"), warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*render_mode")  # the error below says this better
                env = self._make(render_mode)
            shown = env.team if isinstance(env, Rows) else env
            if render_mode not in shown.metadata.get("render_modes", ()):
                env.close()
                name = type(shown.unwrapped).__name__
                raise EnvError(f"{name} cannot be shown. Give it the render mode {render_mode}.")
            return ReportFrames(env, functools.partial(on_frame, shown))

        return self._as_rows(
            SequentialBatch(self.name, make, 1, lambda _, episode: first_seed + episode, cleanup=self.restore_process)
        )

    def _as_rows(self, batch: SequentialBatch) -> EnvBatch:
        first = batch.envs[0].unwrapped
        if self.id is None:
            batch.name = first.team.name if isinstance(first, Rows) else type(first).__name__
        return TeamBatch(batch) if isinstance(first, Rows) else batch

    def restore_process(self) -> None:
        """Puts back the caller's working directory and `sys.argv`, once the copies are closed."""
        self._callers_process.restore()

    def _with(self, **changes: Any) -> EnvSource:
        source = object.__new__(EnvSource)  # `copy.copy` would go through `__getstate__`
        vars(source).update(vars(self), **changes)
        return source

    def _find(self, text: str, wrapped: bool) -> None:
        if is_atari(text):
            self.atari = self._atari(text, wrapped)
            return
        self._env = find_env(text)
        if isinstance(self._env, EnvSpec):
            module, colon, _ = text.rpartition(":")
            self.id = self.name = module + colon + self._env.id
            load_creator(self._env)

    def _atari(self, env_id: str, wrapped: bool) -> Atari:
        wrapping = self.wrapping
        if wrapped:
            raise EnvError(
                f"{env_id} runs in ALE's own vector environment, which takes no wrappers. Use env_kwargs, "
                "or pass a callable that makes the game with your wrappers."
            )
        if wrapping.action_repeat > 1:
            raise EnvError(
                f"{env_id} already repeats each action for {FRAME_SKIP} frames. Leave action_repeat at 1, "
                "or pass a callable that makes the game with your own preprocessing."
            )
        kwargs = dict(wrapping.kwargs)
        if wrapping.max_episode_steps:
            kwargs["max_num_frames_per_episode"] = FRAME_SKIP * wrapping.max_episode_steps
        frames = wrapping.frame_stack or 4
        return Atari(env_id, wrapping.atari_size, frames, wrapping.life_loss, kwargs, wrapping.atari_start)

    def _make(self, render_mode: str | None = None) -> gym.Env[Any, Any]:
        if self.vector is not None:
            raise EnvError("A vector environment cannot make single ones. Pass an id or a callable.")
        self._copies_process.restore()
        env = self.atari.make_env(render_mode) if self.atari else self._make_bare(render_mode)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(env.close)
            env = self._wrap_team(env) if is_team(env) else self._wrap(env)
            on_failure.pop_all()
        self._proven = True
        return env

    def _make_copy(self) -> gym.Env[Any, Any]:
        try:
            with reporting_exits(self.name, "making it"):
                return self._make()
        except Exception as error:
            if self._proven and isinstance(error, EnvError):  # the command line shows only the text of these
                raise EnvError(f"{error} {ONE_COPY}") from error
            if self._proven:
                error.add_note(ONE_COPY)
            raise

    def _make_bare(self, render_mode: str | None) -> gym.Env[Any, Any]:
        kwargs = copy.deepcopy(self.wrapping.kwargs) | ({"render_mode": render_mode} if render_mode else {})
        if isinstance(self._env, EnvSpec):
            limit = {"max_episode_steps": self.wrapping.max_episode_steps}
            env = make_from_spec(self._env, limit | kwargs, self._proven)
        elif refusal := refused_arguments(self._env, kwargs):
            raise EnvError(
                f"Cannot make {self.name}: {refusal}. The callable must take env_kwargs as keywords, "
                "and render_mode if it is to render."
            )
        else:
            env = self._env(**kwargs)
        if not (isinstance(env, gym.Env) or is_team(env)):
            raise EnvError(
                f"{self.name}: the factory must return a gymnasium.Env, but returned {env!r:.80}. "
                "A PettingZoo environment will do too. Pass a vector environment itself, not a factory for it."
            )
        if id(env.unwrapped) in self._made:
            self._proven = False  # fewer copies would not help
            raise EnvError(
                f"{type(env.unwrapped).__name__}: the factory must make a new environment at each call, but it "
                "returned the same object twice. Construct the environment inside it, as in `lambda: MyEnv()`."
            )
        return env

    def _wrap(self, env: gym.Env[Any, Any]) -> gym.Env[Any, Any]:
        wrapping, bare, is_registered = self.wrapping, env.unwrapped, isinstance(self._env, EnvSpec)
        self._check_single()
        for space in ("observation_space", "action_space"):
            if not isinstance(getattr(env, space, None), gym.Space):
                raise EnvError(f"{type(env).__name__} has no {space}. Set it to a Gymnasium space in __init__.")
        if wrapping.max_episode_steps and not is_registered and not self.atari:
            env = gym.wrappers.TimeLimit(env, wrapping.max_episode_steps)
        if wrapping.action_repeat > 1:
            env = RepeatAction(env, wrapping.action_repeat)
        of_the_task = inspection.reward_wrappers(env) if is_registered else []
        tally = RewardTally(env) if self._trains and self._wrappers else None
        for wrapper in self._wrappers:
            env = wrapper(env)
        changing = inspection.reward_wrappers(env)[: -len(of_the_task) or None]
        if tally and not changing:  # any wrapper may add a bonus, which shows only when it steps
            RewardWatch(env, tally, ", ".join(wrapping.wrappers))
        if wrapping.previous_action_reward:  # the task's own reward, which evaluations give too
            env = WithPrevious(env)
        if self._train_wrappers:
            env = self._wrap_for_training(env)
        if self.frames > 1 and not self.atari:
            env = stack_frames(env, self.frames)
        if wrapping.find_masks:
            env = with_masks_in_info(env)
        self._inspect(env, changing)
        self._made[id(bare)] = bare
        return gym.wrappers.TimeLimit(env, self._cap) if self._cap else env

    def _check_single(self) -> None:
        if self.wrapping.agent_id or (self.wrapping.global_state and self._trains):
            raise EnvError(
                f"agent_id and global_state are for PettingZoo environments, and {self.name} is none. Turn them off."
            )

    def _wrap_team(self, env: Any) -> Rows:
        from rlkit.envs.team import wrap_team  # PettingZoo is an extra

        wrapping, bare = self.wrapping, env.unwrapped
        if wrapping.previous_action_reward:
            raise EnvError("previous_action_reward is not available for PettingZoo environments. Leave it out.")
        team, tally = wrap_team(
            env, wrapping, self._wrappers, self._train_wrappers if self._trains else None, self._cap
        )
        self.agents, self._stacked = [str(agent) for agent in team.possible_agents], self.frames > 1
        self._made[id(bare)] = bare
        return Rows(team, wrapping.agent_id, wrapping.global_state and self._trains, tally)

    def _wrap_for_training(self, task: gym.Env[Any, Any]) -> gym.Env[Any, Any]:
        env, tally, observed, acted = task, RewardTally(task), task.observation_space, task.action_space
        for wrapper in self._train_wrappers:
            env = wrapper(env)
        alike = env.observation_space == observed or is_space_dtype_shape_equiv(env.observation_space, observed)
        if not alike or env.action_space != acted:
            raise EnvError(
                f"train_wrappers turn the spaces {observed} and {acted} into {env.observation_space} and "
                f"{env.action_space}, so the policy would not fit {self.name} without them. Move those that change "
                "a space to wrappers."
            )
        return TaskReturn(env, tally)

    def _inspect(self, env: Any, changing_rewards: list[str]) -> None:
        self._stacked = inspection.is_stacked(env)
        self.warnings = [
            f"{name} keeps running statistics, which start afresh in each copy and are not saved, so evaluations, "
            f"a resumed run and the saved policy get other ones. Remove it, and use the setting {setting}."
            for name, setting in inspection.running_statistics(env).items()
        ] + [reward_warning(name) for name in changing_rewards]
