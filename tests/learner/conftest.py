import numpy as np
import pytest
from gymnasium import spaces

import rlkit
from rlkit.agents import A3C, DDPG, DQN, PPO, SAC

PLAIN = {
    "hidden": (3,), "activation": "tanh", "init": "fan_in", "gamma": 0.9, "lr": 0.1, "optimizer": "sgd",
    "optimizer_args": {"momentum": 0.0}, "clip_norm": None, "normalize_obs": False, "normalize_reward": False,
    "weight_decay": 0.0, "eager": True,
}  # fmt: skip
REPLAYING = {"warmup": 0, "update_every": 1, "updates": 1, "batch_size": 4, "n_step": 1, "replay_size": 1000}
OWN = {
    "dqn": (DQN, REPLAYING | {"dueling": False, "double": False, "loss": "squared", "tau": 0.5}),
    "ddpg": (DDPG, REPLAYING | {"tau": 0.5, "target_period": None, "actor_lr": None, "critic_norm": None}),
    "a3c": (A3C, {"rollout_length": 1, "shared": False, "entropy": 0.01}),
    "sac": (SAC, REPLAYING | {"tau": 0.5}),
    "ppo": (PPO, {"rollout_length": 1, "epochs": 2, "normalize_advantage": False}),
}


class Bench:
    """Makes small agents that take one step of plain SGD for each step that they observe."""

    def make(self, name="dqn", space=None, **settings):
        cls, own = OWN[name]
        actions = spaces.Box(-1, 1, (1,)) if name in ("ddpg", "sac") else spaces.Discrete(2)
        return cls(space or spaces.Box(-np.inf, np.inf, (2,)), actions, **PLAIN | own | settings)

    def linear(self, **settings):
        """A DQN whose Q-values are all 0. A `step` of it has the gradient -reward · (1, 2) and -reward."""
        agent = self.make(hidden=(), **settings)
        for variable in rlkit.scope_vars(agent).values():
            variable.assign(np.zeros(variable.shape))
        return agent

    def step(self, agent, reward=1.0, obs=(1.0, 2.0), terminated=True):
        obs = np.array(obs, "f")
        agent.observe(
            obs, np.array([0.5], "f") if isinstance(agent, DDPG | SAC) else 0, reward, -obs, terminated, False
        )
        return agent.update()

    def play(self, agent, steps=3):
        rng = np.random.default_rng(0)
        return [self.step(agent, rng.normal(), rng.normal(size=2), False) for _ in range(steps)][-1]

    def weights(self, owner, scope=None):
        return {path: np.array(variable) for path, variable in rlkit.scope_vars(owner, scope).items()}

    def head(self, agent):
        """The kernel and the bias behind action 0."""
        kernel, bias = self.weights(agent, "q/online/head").values()
        return [*kernel[:, 0], bias[0]]

    def moved(self, agent, steps=3):
        before = self.weights(agent)
        self.play(agent, steps)
        return {path for path, after in self.weights(agent).items() if not np.array_equal(after, before[path])}


@pytest.fixture
def bench():
    return Bench()
