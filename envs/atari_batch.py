"""ALE's vector environment as a batch."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from rlkit.envs.atari_twin import FRAME_SKIP
from rlkit.envs.batch import Actions, Ends, EnvBatch, Step, derive_seed
from rlkit.envs.infos import NO_INFOS
from rlkit.envs.inspection import ale_actions, stop_ale_threads
from rlkit.errors import SettingError, SpaceError

if TYPE_CHECKING:
    from rlkit.envs.atari import Atari


class AtariBatch(EnvBatch):
    """A batch of Atari games. Within a game, each observation is the last one moved on by a frame.

    Args:
        atari: The game and its protocol.
        options: More keyword arguments of `AtariVectorEnv`.
        serve_steps: For how many steps FIRE replaces the action, at the start and after each reported loss of a life.
        num_envs: The number of games.
        seed: The seed from which each game's is derived.
        threads: The native threads that step them.
    """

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
        actions = ale_actions(self._games)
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
        stop_ale_threads(self._games)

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
