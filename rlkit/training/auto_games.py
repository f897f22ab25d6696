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
    "lr": "linear:1e-3,2e-5,100%",
    "activation": "relu",
}


def choose(kind: GameKind, has_board: bool, has_critic_input: bool) -> Choice:
    """Returns the choice for a competitive game of this `kind`."""
    settings = _PPO | {"competitive": True, "overlap": cores() > 1}
    settings |= {"shared": not has_critic_input} if has_board else {"hidden": [128, 128]}
    if kind.is_hidden:
        settings |= {"entropy": "linear:0.1,0.02,100%", "gae_lambda": 1.0}
        return Choice("ppo", settings, "a competitive game with hidden information or chance, in regularised self-play")
    settings |= {"entropy": "linear:0.1,0.02,100%", "gae_lambda": 0.9}
    return Choice("ppo", settings, "a competitive game, in self-play against itself and its past")
