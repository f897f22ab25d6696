"""`auto` on a competitive game: PPO in self-play."""

from __future__ import annotations

from typing import Any

from rlkit.system.machine import cores
from rlkit.training.auto import Choice
from rlkit.training.games import GameKind, has_discrete_moves
from rlkit.training.task import Task

_PPO: dict[str, Any] = {
    "competitive": True,
    "num_envs": 64,
    "rollout_length": 16,
    "batch_size": 256,
    "epochs": 2,
    "gamma": 1.0,
    "gae_lambda": 0.9,
    "activation": "relu",
}
_HIDDEN: dict[str, Any] = {"rollout_length": 32, "batch_size": 512, "lr": "linear:1e-3,2e-5,100%"}
_ON_A_BOARD: dict[str, Any] = {
    "entropy": "linear:0.05,0.01,100%",
    "log_barrier": "linear:0.03,0.01,100%",
    "lr": "linear:1.5e-3,2e-5,100%",
    "gae_lambda": 0.7,  # the next position's value says much about a move, and the game's end is noisy
    "pool_share": 0.25,
}
# A small game can be learnt whole, if much entropy keeps its rare lines in play.
_SMALL: dict[str, Any] = {"entropy": "linear:0.3,0.1,100%", "lr": "linear:3e-3,2e-5,100%"}


def choose(kind: GameKind, task: Task) -> Choice:
    """Returns the choice for a competitive game of this `kind`."""
    has_board = task.encoder.image_side > 0
    settings = _PPO | {"overlap": cores() > 1}
    if has_board:  # a pass through its convolutions costs more than a new move
        settings |= {"shared": not task.has_critic_input, "epochs": 1}
    else:
        settings |= {"hidden": [128, 128]}
    if kind.is_hidden:
        reason = "a competitive game with hidden information or chance, in regularised self-play"
        return Choice("ppo", settings | _HIDDEN, reason)
    settings |= _ON_A_BOARD if has_board else _SMALL
    if not has_discrete_moves(task.actions):
        settings.pop("log_barrier", None)
    return Choice("ppo", settings, "a competitive game, in self-play against itself and its past")
