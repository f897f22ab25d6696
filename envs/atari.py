"""Atari games under one protocol: four frames a step, grey stacked screens, whole games, raw scores."""

from __future__ import annotations

import importlib
from dataclasses import dataclass, field
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from rlkit.envs.atari_twin import FRAME_SKIP, AtariTwin
from rlkit.envs.batch import Actions, Ends, EnvBatch, Step, derive_seed
from rlkit.envs.infos import NO_INFOS
from rlkit.envs.registry import registered_spec
from rlkit.errors import EnvError, SettingError, SpaceError, install_hint, suggest

Start = Literal["noops_first", "fire_first"]  # the published order, or ALE's own

# The keyword arguments that a user may give, under ALE's names. The id overrides these defaults.
_DEFAULTS: dict[str, Any] = {
    "repeat_action_probability": 0.25,
    "full_action_space": False,
    "noop_max": 30,
    "use_fire_reset": True,
    "max_num_frames_per_episode": 108_000,
}
_RANGES = {
    "repeat_action_probability": (0, 1),
    "noop_max": (0, 10_000),
    "max_num_frames_per_episode": (1, 2**31 - 2),
}
_SCREEN_WIDTH = 160
_LOST_SERVES = 1e-7  # the chance that sticky actions drop every frame of a serve
_LONGEST_SERVE = 8  # steps


def is_atari(env_id: str) -> bool:
    """Whether the id names an ALE game. Imports ale_py only for an id that Gymnasium does not know."""
    return _game_spec(env_id) is not None


def _game_spec(env_id: str) -> EnvSpec | None:
    module, _, name = env_id.rpartition(":")
    if module not in ("", "ale_py"):
        return None
    if (spec := registered_spec(name)) is None:
        try:
            importlib.import_module("ale_py")  # registers the games
        except ImportError as error:
            if module or name.startswith("ALE/") or "NoFrameskip" in name or "Deterministic" in name:
                hint = install_hint("ale-py", "atari")
                raise EnvError(f"{env_id} is an Atari game and needs ale-py. {hint}") from error
        spec = registered_spec(name)
    if spec is None or not str(spec.entry_point).startswith("ale_py"):
        return None
    # A user's own registration that asks for more, such as RAM observations, is an ordinary environment.
    return spec if spec.kwargs.keys() <= {"game", "frameskip", *_DEFAULTS} else None


@dataclass(frozen=True)
class Atari:
    """An Atari game and its protocol. Only the methods need ale_py."""

    id: str
    size: int = 42  # the side of a frame, in pixels
    frames: int = 4  # how many frames an observation stacks, newest last
    life_loss: bool = False  # whether a batch reports lost lives
    kwargs: dict[str, Any] = field(default_factory=dict)
    start: Start = "fire_first"

    def __post_init__(self) -> None:
        if not 1 <= self.size <= _SCREEN_WIDTH:
            raise SettingError(f"An Atari frame's size must be from 1 to {_SCREEN_WIDTH}, not {self.size}.")
        if self.frames < 1:
            raise SettingError(f"An Atari observation needs at least 1 frame, not {self.frames}.")
        for name, value in self.kwargs.items():
            if name not in _DEFAULTS:
                raise EnvError(f"{self.id} takes no argument {name!r}. Choose from {', '.join(_DEFAULTS)}.")
            if wanted := _unmet(name, value):
                raise EnvError(f"{name} of {self.id} must be {wanted}, not {value!r}.")

    def protocol(self) -> dict[str, Any]:
        """What a score depends on besides the policy, as plain data."""
        options, serve = self._options(), self._serve_steps()
        return {
            "sticky_actions": options["repeat_action_probability"],
            "frame_skip": FRAME_SKIP,
            "noop_max": options["noop_max"],
            "fire_on_reset": options["use_fire_reset"],
            "start": self.start,
            "fire_steps": serve,
            "fire_on_life_loss": self.life_loss and serve > 0,
            "max_episode_frames": options["max_num_frames_per_episode"],
            "full_action_space": options["full_action_space"],
            "size": self.size,
            "frames": self.frames,
        }

    def make_batch(self, num_envs: int, seed: int, threads: int = 1) -> EnvBatch:
        """Games that ALE steps and preprocesses in `threads` native threads."""
        return _AtariBatch(self, self._ale_options(), self._serve_steps(), num_envs, seed, threads)

    def make_env(self, render_mode: str | None = None) -> gym.Env[Any, Any]:
        """One game that looks to a policy as those of a batch do, and can be rendered."""
        serving: dict[str, Any] = {"serve_steps": self._serve_steps(), "serve_each_life": self.life_loss}
        arguments = self._ale_options() | serving
        return AtariTwin(size=self.size, frames=self.frames, render_mode=render_mode, **arguments)

    def _serve_steps(self) -> int:
        """For how many steps FIRE replaces the agent's action: enough that sticky actions do not drop it.

        ALE's vector environment can only step all its games at once, so a serve cannot be hidden in a reset.
        """
        options = self._options()
        if self.start == "fire_first" or not options["use_fire_reset"]:
            return 0
        dropped = options["repeat_action_probability"] ** FRAME_SKIP
        return next((steps for steps in range(1, _LONGEST_SERVE) if dropped**steps <= _LOST_SERVES), _LONGEST_SERVE)

    def _ale_options(self) -> dict[str, Any]:
        """The keyword arguments of ALE's vector environment and its twin, whose own FIRE precedes the no-ops."""
        return self._options() | ({} if self.start == "fire_first" else {"use_fire_reset": False})

    def _options(self) -> dict[str, Any]:
        """The game and its options, from the defaults, the id and the user."""
        if (spec := _game_spec(self.id)) is None:
            games = (name for name in gym.registry if is_atari(name))
            raise EnvError(f"{self.id} is not an installed Atari game. {suggest(self.id, games)}")
        given = _DEFAULTS | spec.kwargs | self.kwargs
        return {"game": given["game"]} | {name: type(like)(given[name]) for name, like in _DEFAULTS.items()}


def _unmet(name: str, value: Any) -> str | None:
    """What a keyword argument should be, if it is not."""
    is_flag = isinstance(value, bool | np.bool_)
    if name not in _RANGES:
        return None if is_flag else "true or false"
    low, high = _RANGES[name]
    whole = isinstance(_DEFAULTS[name], int)
    kinds = (int, np.integer) if whole else (int, float, np.integer, np.floating)
    if isinstance(value, kinds) and not is_flag and low <= value <= high:
        return None
    return f"a {'whole ' if whole else ''}number from {low} to {high}"


class _AtariBatch(EnvBatch):
    """ALE's vector environment. Within a game, each observation is the last one moved on by a frame."""

    def __init__(
        self, atari: Atari, options: dict[str, Any], serve_steps: int, num_envs: int, seed: int, threads: int
    ) -> None:
        if num_envs < 1:  # ALE would crash the process
            raise SettingError(f"num_envs must be at least 1, not {num_envs}.")
        from ale_py import Action, AtariVectorEnv

        class Games(AtariVectorEnv):
            # ALE writes its autoreset mode here, and would otherwise do so in Gymnasium's base class.
            metadata: dict[str, Any] = {}  # noqa: RUF012

        # ALE's own life-loss modes either restart the game or look just like its end, so both stay off.
        self._games = Games(
            num_envs=num_envs,
            num_threads=max(1, min(threads, num_envs)),
            autoreset_mode="SameStep",
            img_height=atari.size,
            img_width=atari.size,
            stack_num=atari.frames,
            frameskip=FRAME_SKIP,
            reward_clipping=False,
            **options,
        )
        self.name = atari.id
        self.num_envs = num_envs
        self.observation_space = self._games.single_observation_space
        self.action_space = self._games.single_action_space
        self._seeds: np.ndarray | None = np.array([derive_seed(seed, env) for env in range(num_envs)])
        self._num_actions = int(self._games.single_action_space.n)
        self._life_loss = atari.life_loss
        self._lives = np.zeros(num_envs, int)
        actions = self._games.ale.get_action_set()
        self._serve_steps = serve_steps if Action.FIRE in actions else 0
        self._fire: int = actions.index(Action.FIRE) if self._serve_steps else 0
        self._steps = 0
        self._serve_until = np.zeros(num_envs, int)  # each game holds FIRE until `_steps` reaches this

    def reset(self) -> Step:
        observations, info = self._games.reset(seed=self._seeds)
        self._seeds = None  # later games draw on from the same generators
        self._lives = info["lives"].copy()
        self._serve_until[:] = self._steps + self._serve_steps
        return Step(observations, np.zeros(self.num_envs), None, NO_INFOS)

    def step(self, actions: Actions) -> Step:
        actions = np.ascontiguousarray(actions, np.int64)
        # ALE waits for ever on an action that it does not have.
        if actions.shape != (self.num_envs,) or actions.min() < 0 or actions.max() >= self._num_actions:
            raise SpaceError(f"{self.name} needs {self.num_envs} actions in {self.action_space}: {actions}.")
        if self._serve_steps:
            actions = np.where(self._steps < self._serve_until, self._fire, actions)
        observations, rewards, terminated, truncated, info = self._games.step(actions)
        self._steps += 1
        ends = self._ends(observations, terminated, truncated, info)
        if ends is not None:
            self._serve_until[ends.is_last | ends.is_terminal] = self._steps + self._serve_steps
        return Step(observations, rewards.astype(np.float64), None, NO_INFOS, ends)

    def close(self) -> None:
        # ALE's threads end when its object is freed; its `close` leaves them running.
        self._games.ale = None

    def _ends(
        self, observations: np.ndarray, terminated: np.ndarray, truncated: np.ndarray, info: dict[str, Any]
    ) -> Ends | None:
        """Returns the games that ended and the lives that were lost in a step, or None if there are none."""
        game_over = terminated | truncated
        is_terminal = terminated
        if self._life_loss:
            # Where a game is over, `info` is already the next game's, whose lives are no loss.
            # Some games run on briefly with no lives left. Their end reports that last loss.
            lives = info["lives"]
            is_terminal = terminated | (~game_over & (lives > 0) & (lives < self._lives))
            self._lives = lives.copy()
        if "final_obs" not in info and not is_terminal.any():
            return None
        final_observations = info.get("final_obs", observations)[game_over]
        return Ends(game_over, is_terminal.copy(), np.ones(self.num_envs, bool), final_observations, None)
