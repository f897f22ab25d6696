"""`auto` on a competitive game: PPO in self-play."""

from __future__ import annotations

from typing import Any

from rlkit.system.machine import cores
from rlkit.training.auto import Choice
from rlkit.training.games import GameKind

_PPO: dict[str, Any] = {
    "num_envs": 64,
    "rollout_length": 16,
    "batch_size": 256,
    "epochs": 2,
    "gamma": 1.0,
    "gae_lambda": 0.9,
    "activation": "relu",
}
_ON_A_BOARD: dict[str, Any] = {
    "entropy": "linear:0.05,0.01,100%",
    "log_barrier": "linear:0.03,0.01,100%",
    "lr": "linear:1.5e-3,2e-5,100%",
    "gae_lambda": 0.6,  # a position's value says more about a move than the end of one noisy game does
    "pool_share": 0.25,
}


def choose(kind: GameKind, has_board: bool, has_critic_input: bool) -> Choice:
    """Returns the choice for a competitive game of this `kind`."""
    settings = _PPO | {"competitive": True, "overlap": cores() > 1}
    if kind.is_hidden:
        settings |= {"rollout_length": 32, "batch_size": 512, "lr": "linear:1e-3,2e-5,100%"}
    elif has_board:
        settings |= _ON_A_BOARD
    else:  # a small game can be learnt whole, if much entropy keeps its rare lines in play
        settings |= {"entropy": "linear:0.3,0.1,100%", "lr": "linear:3e-3,2e-5,100%"}
    if has_board:  # a pass through its convolutions costs more than a new move
        settings |= {"shared": not has_critic_input, "epochs": 1}
    else:
        settings |= {"hidden": [128, 128]}
    if kind.is_hidden:
        return Choice("ppo", settings, "a competitive game with hidden information or chance, in regularised self-play")
    return Choice("ppo", settings, "a competitive game, in self-play against itself and its past")
