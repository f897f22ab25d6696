"""PPO on mpe2's simple_spread, beside a scripted rule and random play. docs/results.md has the figures.

    python -m benchmarks.simple_spread --seeds 1 2 3

Every player gets the same episodes, whose seeds no training or tuning has seen. PPO's score is its last policy's.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from mpe2 import simple_spread_v4

import rlkit

ENV = "mpe2.simple_spread_v4:parallel_env"
QUIET = {"eval_every": 0, "summaries": "none", "progress": False}
Player = Callable[[dict[str, np.ndarray]], dict[str, Any]]
PUSHES = np.array([[0, 0], [-1, 0], [1, 0], [0, -1], [0, 1]])  # of each action


def nearest_landmark(braking: float) -> Player:
    """Each agent pushes towards its nearest landmark, from where its velocity takes it in `braking` seconds."""

    def act(observation: np.ndarray) -> int:
        velocity, landmarks = observation[:2], observation[4:10].reshape(3, 2)
        gap = landmarks[np.linalg.norm(landmarks, axis=1).argmin()] - braking * velocity
        return int((PUSHES @ gap).argmax())

    return lambda observations: {agent: act(observation) for agent, observation in observations.items()}


def random_play() -> Player:
    rng = np.random.default_rng(0)
    return lambda observations: {agent: int(rng.integers(len(PUSHES))) for agent in observations}


def score(player: Player, episodes: range) -> dict[str, float]:
    """The mean over these episodes of the agents' mean return, and its standard error."""
    env, returns = simple_spread_v4.parallel_env(), []
    for seed in episodes:
        observations, total = env.reset(seed=seed)[0], 0.0
        while env.agents:
            observations, rewards, *_ = env.step(player(observations))
            total += np.mean(list(rewards.values()))
        returns.append(total)
    return {"return": round(np.mean(returns), 2), "error": round(np.std(returns, ddof=1) / len(returns) ** 0.5, 2)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="*", default=[1, 2, 3], help="of PPO's runs")
    parser.add_argument("--steps", default="500k", help="of each run, in single agents' steps")
    parser.add_argument("--episodes", type=int, default=500)
    given = parser.parse_args()
    episodes = range(1_000_000, 1_000_000 + given.episodes)
    players = {"random": random_play(), "nearest": nearest_landmark(0), "nearest, braking": nearest_landmark(0.2)}
    for name, player in players.items():
        print(json.dumps({"player": name} | score(player, episodes)), flush=True)
    for seed in given.seeds:
        with tempfile.TemporaryDirectory() as folder:
            began = time.process_time()
            run = rlkit.train("ppo", ENV, steps=given.steps, seed=seed, out=f"{folder}/run", **QUIET)
            cost = {"steps": run.agent.steps, "cpu_seconds": round(time.process_time() - began)}
            policy = rlkit.load_policy(run.path, last=True)
        print(json.dumps({"player": f"ppo, seed {seed}"} | score(policy.act, episodes) | cost), flush=True)


if __name__ == "__main__":
    main()
