"""Trains Stable-Baselines3 or SBX to a score, on the RL Baselines3 Zoo's settings, and prints JSON."""

import argparse
import importlib
import json

import numpy as np
from stable_baselines3.common.callbacks import EvalCallback, StopTrainingOnRewardThreshold
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import NormalActionNoise

ZOO = {
    "dqn": {
        "learning_rate": 2.3e-3,
        "batch_size": 64,
        "buffer_size": 100_000,
        "learning_starts": 1000,
        "target_update_interval": 10,
        "train_freq": 256,
        "gradient_steps": 128,
        "exploration_fraction": 0.16,
        "exploration_final_eps": 0.04,
        "policy_kwargs": {"net_arch": [256, 256]},
    },
    "ddpg": {
        "learning_rate": 1e-3,
        "gamma": 0.98,
        "buffer_size": 200_000,
        "learning_starts": 10_000,
        "train_freq": 200,  # one episode
        "gradient_steps": 200,
        "action_noise": NormalActionNoise(np.zeros(1), np.full(1, 0.1)),
        "policy_kwargs": {"net_arch": [400, 300]},
    },
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("library", "agent", "env"):
        parser.add_argument(name)
    for name in ("--steps", "--seed", "--stop-at", "--eval-every", "--eval-episodes"):
        parser.add_argument(name, type=int, required=True)
    given = parser.parse_args()
    algorithm = getattr(importlib.import_module(given.library), given.agent.upper())
    model = algorithm("MlpPolicy", given.env, seed=given.seed, device="cpu", **ZOO[given.agent])
    evaluation = EvalCallback(
        make_vec_env(given.env, given.eval_episodes, seed=given.seed + 1000),
        StopTrainingOnRewardThreshold(given.stop_at),
        n_eval_episodes=given.eval_episodes,
        eval_freq=given.eval_every,
        verbose=0,
    )
    model.learn(given.steps, evaluation)
    print(json.dumps({"step": model.num_timesteps, "best": float(evaluation.best_mean_reward)}))


if __name__ == "__main__":
    main()
