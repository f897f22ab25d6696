import numpy as np
import pytest

import rlkit

PLAIN = {
    "hidden": (), "activation": "tanh", "init": "fan_in", "gamma": 0.5, "lr": 0.1, "optimizer": "sgd",
    "optimizer_args": {"momentum": 0.0}, "clip_norm": None, "normalize_obs": False, "normalize_reward": False,
    "weight_decay": 0.0,
}  # fmt: skip
REPLAYING = {"warmup": 0, "update_every": 1, "updates": 1, "batch_size": 16, "n_step": 1, "replay_size": 5000}
OWN = {
    "dqn": REPLAYING | {"dueling": False, "double": True, "loss": "squared", "tau": 0.5, "epsilon": 0.5},
    "ddpg": REPLAYING | {"tau": 0.5, "target_period": None, "actor_lr": None, "critic_norm": None, "noise": 0.3},
    "a3c": {"rollout_length": 3, "shared": False, "entropy": 0.1, "gae_lambda": 1, "value_weight": 0.5, "log_std": 0},
    "sac": REPLAYING | {"tau": 0.5, "temperature": 0.01},
}
OWN["td3"] = OWN["ddpg"]
OWN["ppo"] = OWN["a3c"] | {"epochs": 2, "batch_size": 6, "normalize_advantage": False}
REPLACES = {"target_period": "tau", "gamma_schedule": "gamma", "n_step_schedule": "n_step"}


class Lab:
    """Makes and trains linear agents with plain SGD, whatever their defaults are."""

    def continuous(self, name):
        return name in ("ddpg", "td3", "sac")

    def replays(self, name):
        return name not in ("a3c", "ppo")

    def settings(self, name, given):
        """The plain settings, without those whose place a given one takes."""
        replaced = {REPLACES[key] for key in given.keys() & REPLACES.keys() if given[key] is not None}
        return {key: value for key, value in (PLAIN | OWN[name]).items() if key not in replaced} | given

    def make(self, name, env=None, **settings):
        from rlkit.envs.probes import Constant

        env = env or Constant(self.continuous(name))
        cls = getattr(rlkit.agents, name.upper())
        return cls(env.observation_space, env.action_space, **self.settings(name, settings))

    def train(self, name, probe, env_kwargs=None, cls=None, **settings):
        run = {"recipe": "none", "progress": False, "eval_every": 0, "summaries": "none", "num_envs": 4}
        run["env_kwargs"] = {"continuous": self.continuous(name)} | (env_kwargs or {})
        return rlkit.train(cls or name, f"rlkit.envs.probes:Probe/{probe}-v0", **self.settings(name, run | settings))

    def play(self, agent, env, steps):
        obs, _ = env.reset(seed=0)
        for _ in range(steps):
            action = agent.act(obs)
            after, reward, terminated, truncated, _ = env.step(action)
            agent.observe(obs, action, reward, after, terminated, truncated)
            agent.update()
            obs = env.reset()[0] if terminated or truncated else after

    def weights(self, agent, scope=None):
        return {path: variable.numpy() for path, variable in rlkit.scope_vars(agent.variables, scope).items()}

    def flat(self, agent, scope=None):
        return np.concatenate(list(self.weights(agent, scope).values()), None)

    def assign(self, agent, scope, *values):
        for variable, value in zip(rlkit.scope_vars(agent, scope).values(), values, strict=True):
            variable.assign(np.reshape(np.array(value, "f"), variable.shape))


@pytest.fixture
def lab():
    return Lab()
