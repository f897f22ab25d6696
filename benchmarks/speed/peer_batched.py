"""PPO on an EnvPool in Stable-Baselines3 or SBX. It runs in the peers' own environment and prints JSON."""

import argparse
import importlib
import json
import time
from typing import Any

import envpool
import numpy as np
import torch
from peer import Clock, count_parameters
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

SECONDS = 5  # of steady work
LEAST_ROLLOUTS = 6


class Pool(DummyVecEnv):
    """An EnvPool as the peers take it. One call resets all rows that have ended, and no monitor slows it down."""

    def __init__(self, task: str, num_envs: int) -> None:
        self.pool = envpool.make_gymnasium(task, num_envs=num_envs, num_threads=2, seed=0)
        VecEnv.__init__(self, num_envs, self.pool.single_observation_space, self.pool.single_action_space)

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self.pool, attr_name)] * self.num_envs

    def reset(self) -> np.ndarray:
        return self.pool.reset()[0]

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        observations, rewards, terminated, truncated, _ = self.pool.step(self.actions)
        done, infos = terminated | truncated, [{}] * self.num_envs
        for row in np.flatnonzero(truncated & ~terminated):
            infos[row] = {"terminal_observation": observations[row].copy(), "TimeLimit.truncated": True}
        if done.any():
            observations[done] = self.pool.reset(np.flatnonzero(done).astype(np.int32))[0]
        return observations, rewards, done, infos


class StoppingClock(Clock):
    """It ends the run once it has enough marks after the first update, which may include compiling."""

    def _on_step(self) -> bool:
        return len(self.marks) <= LEAST_ROLLOUTS or time.time() < self.marks[1][0] + SECONDS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=("stable_baselines3", "sbx"))
    parser.add_argument("settings", type=json.loads, help="a workload's, with its env")
    parser.add_argument("threads", type=int, help="PyTorch's")
    given = parser.parse_args()
    torch.set_num_threads(given.threads)
    settings = given.settings
    model = importlib.import_module(given.library).PPO(
        "MlpPolicy",
        Pool(settings["env"].removeprefix("envpool:"), settings["num_envs"]),
        n_steps=settings["rollout_length"],
        n_epochs=settings["epochs"],
        batch_size=settings["batch_size"],
        learning_rate=settings["lr"],
        policy_kwargs={"net_arch": settings["hidden"]},
        seed=0,
        device="cpu",
    )
    clock = StoppingClock()
    model.learn(10**9, clock)
    print(json.dumps({"parameters": count_parameters(model), "marks": clock.marks[1:]}))


if __name__ == "__main__":
    main()
