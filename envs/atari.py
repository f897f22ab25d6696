"""Atari games under one protocol: four frames a step, grey stacked screens, whole games, raw scores."""

from __future__ import annotations

import importlib
from dataclasses import dataclass, field
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from rlkit.envs.atari_batch import AtariBatch
from rlkit.envs.atari_twin import FRAME_SKIP, AtariTwin
from rlkit.envs.batch import EnvBatch
from rlkit.envs.registry import registered_spec
from rlkit.errors import EnvError, SettingError, install_hint, suggest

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
    """Returns whether the id names an ALE game. Imports ale_py only for an id that Gymnasium does not know."""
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
    start: Start = "noops_first"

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
        """Returns what a score depends on besides the policy, as plain data."""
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
        """Makes games that ALE steps and preprocesses.

        Args:
            num_envs: The number of games.
            seed: The seed from which each game's is derived.
            threads: The native threads that step them.
        """
        return AtariBatch(self, self._ale_options(), self._serve_steps(), num_envs, seed, threads)

    def make_env(self, render_mode: str | None = None) -> gym.Env[Any, Any]:
        """Makes one game that looks to a policy as those of a batch do, and can be rendered."""
        serving: dict[str, Any] = {"serve_steps": self._serve_steps(), "serve_each_life": self.life_loss}
        arguments = self._ale_options() | serving
        return AtariTwin(size=self.size, frames=self.frames, render_mode=render_mode, **arguments)

    def _serve_steps(self) -> int:
        """Returns for how many steps FIRE replaces the agent's action: enough that sticky actions do not drop it.

        ALE's vector environment can only step all its games at once, so a serve cannot be hidden in a reset.
        """
        options = self._options()
        if self.start == "fire_first" or not options["use_fire_reset"]:
            return 0
        dropped = options["repeat_action_probability"] ** FRAME_SKIP
        return next((steps for steps in range(1, _LONGEST_SERVE) if dropped**steps <= _LOST_SERVES), _LONGEST_SERVE)

    def _ale_options(self) -> dict[str, Any]:
        """Returns the arguments of ALE's vector environment and its twin, whose own FIRE precedes the no-ops."""
        options = self._options()
        if self.start == "noops_first":
            options["use_fire_reset"] = False
        return options

    def _options(self) -> dict[str, Any]:
        """Returns the game and its options, from the defaults, the id and the user."""
        if (spec := _game_spec(self.id)) is None:
            games = (name for name in gym.registry if is_atari(name))
            raise EnvError(f"{self.id} is not an installed Atari game. {suggest(self.id, games)}")
        given = _DEFAULTS | spec.kwargs | self.kwargs
        return {"game": given["game"]} | {name: type(like)(given[name]) for name, like in _DEFAULTS.items()}


def _unmet(name: str, value: Any) -> str | None:
    """Returns what a keyword argument should be, if it is not."""
    is_flag = isinstance(value, bool | np.bool_)
    if name not in _RANGES:
        return None if is_flag else "true or false"
    low, high = _RANGES[name]
    whole = isinstance(_DEFAULTS[name], int)
    kinds = (int, np.integer) if whole else (int, float, np.integer, np.floating)
    if isinstance(value, kinds) and not is_flag and low <= value <= high:
        return None
    return f"a {'whole ' if whole else ''}number from {low} to {high}"
