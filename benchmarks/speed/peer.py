"""One workload on Stable-Baselines3 or SBX. Runs in the peers' own environment and prints JSON.

The network, batch, pace and environments come from the same config file that rlkit trains with.
"""

import argparse
import importlib
import json
import time
import tomllib
from pathlib import Path
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import VecFrameStack


class Clock(BaseCallback):
    """Notes the time, the step and the updates so far as each rollout begins."""

    def __init__(self) -> None:
        super().__init__()
        self.marks: list[tuple[float, int, int]] = []

    def _on_rollout_start(self) -> None:
        model = self.model  # PPO counts epochs
        each = model.n_steps * model.n_envs // model.batch_size if hasattr(model, "n_epochs") else 1
        self.marks.append((time.time(), model.num_timesteps, model._n_updates * each))

    def _on_step(self) -> bool:
        return True


def make_model(library: Any, agent: str, env_id: str, config: dict[str, Any]) -> Any:
    if "atari_size" in config:
        importlib.import_module("ale_py")
        env = VecFrameStack(make_atari_env(env_id, config["num_envs"], seed=0), 4)
        # SBX's CNN ends in 256 units unless it is told otherwise.
        policy, network = "CnnPolicy", {"net_arch": [512]} if library.__name__ == "sbx" else {}
    else:
        env = make_vec_env(env_id, config["num_envs"], seed=0)
        policy, network = "MlpPolicy", {"net_arch": config["hidden"]}
    common = {"learning_rate": config["lr"], "policy_kwargs": network, "seed": 0, "device": "cpu"}
    if agent == "a3c":
        return library.A2C(policy, env, n_steps=config["rollout_length"], ent_coef=config["entropy"], **common)
    if agent == "ppo":
        pace = {"n_steps": config["rollout_length"], "n_epochs": config["epochs"], "batch_size": config["batch_size"]}
        return library.PPO(policy, env, **pace, **common)
    common |= {
        "buffer_size": config["replay_size"],
        "learning_starts": config["warmup"],
        "batch_size": config["batch_size"],
        "train_freq": config["update_every"] // config["num_envs"],
        "gradient_steps": config["updates"],
    }
    if agent == "sac":
        return library.SAC(policy, env, tau=config["tau"], **common)
    if agent == "ddpg":
        zeros = np.zeros(env.action_space.shape)
        noise = NormalActionNoise(zeros, zeros + config["noise"])
        return library.DDPG(policy, env, tau=config["tau"], action_noise=noise, **common)
    epsilon = {"exploration_fraction": 1e-9, "exploration_final_eps": config["epsilon"]}
    return library.DQN(policy, env, target_update_interval=config["target_period"], **epsilon, **common)


def count_parameters(model: Any) -> int:
    """Those that learn: target networks are left out."""
    states = [getattr(model.policy, name, None) for name in ("qf_state", "vf_state", "actor_state")]
    if any(states):
        leaves = importlib.import_module("jax").tree_util.tree_leaves
        states.append(getattr(model, "ent_coef_state", None))
        return sum(leaf.size for state in states if state for leaf in leaves(state.params))
    weights = [weight for name, weight in model.policy.named_parameters() if "target" not in name]
    return sum(weight.numel() for weight in weights) + hasattr(model, "log_ent_coef")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=("stable_baselines3", "sbx"))
    parser.add_argument("agent")
    parser.add_argument("env")
    parser.add_argument("config", type=Path)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--threads", type=int)
    given = parser.parse_args()
    if given.threads:
        torch.set_num_threads(given.threads)
    config = tomllib.loads(given.config.read_text())
    model = make_model(importlib.import_module(given.library), given.agent, given.env, config)
    clock = Clock()
    model.learn(given.steps, clock)
    print(json.dumps({"parameters": count_parameters(model), "marks": clock.marks}))


if __name__ == "__main__":
    main()
