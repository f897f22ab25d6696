"""The algorithms, one to a file."""

from rlkit.agents.a3c import A3C
from rlkit.agents.ddpg import DDPG
from rlkit.agents.dqn import DQN

__all__ = ["A3C", "DDPG", "DQN"]
