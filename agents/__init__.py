"""The algorithms, one to a file."""

from rlkit.agents.a3c import A3C
from rlkit.agents.ddpg import DDPG, TD3
from rlkit.agents.dqn import DQN
from rlkit.agents.ppo import PPO
from rlkit.agents.sac import SAC

__all__ = ["A3C", "DDPG", "DQN", "PPO", "SAC", "TD3"]
