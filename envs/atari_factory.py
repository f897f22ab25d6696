"""The factory for an Atari game that is named by its id."""

from __future__ import annotations

import dataclasses
from typing import Any

import gymnasium as gym

from rlkit.envs.atari import Atari
from rlkit.envs.atari_twin import FRAME_SKIP
from rlkit.envs.batch import EnvBatch
from rlkit.envs.factory import CopyOptions, EnvFactory
from rlkit.envs.feedback import BatchWithPrevious, WithPrevious
from rlkit.errors import EnvError

_FRAME_LIMIT = "max_num_frames_per_episode"


class AtariFactory(EnvFactory):
    """A factory of ALE's own vector environment, and of single games that behave like its rows."""

    def __init__(self, env_id: str, options: CopyOptions) -> None:
        super().__init__(env_id, options)
        wrapping = options.wrapping
        if wrapping.wrappers or options.train_wrappers:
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
            kwargs[_FRAME_LIMIT] = FRAME_SKIP * wrapping.max_episode_steps
        self._uncapped = Atari(
            env_id, wrapping.atari_size, self.frames, wrapping.life_loss, kwargs, wrapping.atari_start
        )

    @property
    def game(self) -> Atari:
        """The game and its protocol, with the cap as its limit of frames if that is the shorter."""
        if not self.options.cap:
            return self._uncapped
        limit = min(FRAME_SKIP * self.options.cap, self._uncapped.protocol()["max_episode_frames"])
        return dataclasses.replace(self._uncapped, kwargs=self._uncapped.kwargs | {_FRAME_LIMIT: limit})

    @property
    def cap(self) -> int | None:
        return self.options.cap

    @property
    def frames(self) -> int:
        return self.options.wrapping.frame_stack or Atari.frames

    @property
    def time_limited(self) -> bool:
        return True

    def make_copy(self, render_mode: str | None = None) -> gym.Env[Any, Any]:
        self.options.refuse_team_settings(self.name)
        env = self.game.make_env(render_mode)
        return WithPrevious(env) if self.options.wrapping.previous_action_reward else env

    def make_batch(self, num_envs: int, seed: int, threads: int) -> EnvBatch:
        self.options.refuse_team_settings(self.name)
        games = self.game.make_batch(num_envs, seed, threads)
        return BatchWithPrevious(games) if self.options.wrapping.previous_action_reward else games
