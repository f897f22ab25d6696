"""Trains SBX's SAC or CrossQ on its defaults for a fixed CPU time, evaluates the last policy, and prints JSON."""

import argparse
import importlib
import json
import time

import gymnasium as gym
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.evaluation import evaluate_policy

# The RL Baselines3 Zoo's only change to the defaults on MuJoCo, and the CrossQ paper's warm-up.
WARMUP = {"SAC": 10_000, "CrossQ": 5000}


class Budget(BaseCallback):
    """Notes the step, the CPU seconds and the return of each episode, and stops when the time is up."""

    def __init__(self, seconds: float) -> None:
        super().__init__()
        self.began, self.seconds = time.process_time(), seconds
        self.episodes: list[tuple[int, float, float]] = []

    def _on_step(self) -> bool:
        spent = time.process_time() - self.began
        if episode := self.locals["infos"][0].get("episode"):
            self.episodes.append((self.num_timesteps, spent, float(episode["r"])))
        return spent < self.seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("library", "agent", "env"):
        parser.add_argument(name)
    for name in ("--seconds", "--seed", "--episodes"):
        parser.add_argument(name, type=int, required=True)
    given = parser.parse_args()
    algorithm = getattr(importlib.import_module(given.library), given.agent)
    model = algorithm("MlpPolicy", given.env, seed=given.seed, device="cpu", learning_starts=WARMUP[given.agent])
    budget = Budget(given.seconds)
    model.learn(10**9, budget)
    fresh = gym.make(given.env)
    fresh.reset(seed=given.seed + 1000)
    last, _ = evaluate_policy(model, fresh, given.episodes, warn=False)
    print(json.dumps({"steps": model.num_timesteps, "last": float(last), "episodes": budget.episodes}))


if __name__ == "__main__":
    main()
