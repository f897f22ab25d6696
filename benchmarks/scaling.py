"""Steps per second of 8 workers against 1, on an environment whose step sleeps for 5 ms. Start-up is left out."""

import argparse
import itertools
import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import gymnasium as gym

import rlkit
from benchmarks.reporting import RESULTS, record

# Workers speed up acting only, so the learner has to keep up with eight of them: its networks are small.
COMMON = {"recipe": "none", "num_envs": 1, "hidden": [64, 64], "eval_every": 0, "summaries": ["scalars"]}
REPLAY = {"replay_size": 100_000, "warmup": 0, "batch_size": 64, "update_every": 32, "updates": 8}
SETTINGS: dict[str, dict[str, Any]] = {"dqn": REPLAY, "ddpg": REPLAY, "a3c": {"rollout_length": 20}}
STEPS_TO_SETTLE = 100  # of each worker; by then all is imported and compiled


def speed(agent: str, workers: int, seconds: float, ray: str | None) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        steady: list[dict[str, float]] = []

        def make() -> gym.Env[Any, Any]:
            steps = itertools.count()

            def announce(reward: Any) -> Any:
                if next(steps) == STEPS_TO_SETTLE:
                    Path(folder, f"ready-{os.getpid()}").touch()
                return reward

            env = gym.make("rlkit.envs.probes:Probe/Constant-v0", delay=0.005, continuous=agent == "ddpg")
            return gym.wrappers.TransformReward(env, announce)

        def enough(line: dict[str, float]) -> bool:
            if line["updates"] and len(list(Path(folder).glob("ready-*"))) >= workers:
                steady.append(line)
            return bool(steady) and line["seconds"] - steady[0]["seconds"] >= seconds

        settings = COMMON | SETTINGS[agent] | {"workers": workers, "ray": ray, "steps": 10**9, "progress": False}
        rlkit.train(agent, make, out=Path(folder, "run"), callback=enough, **settings)
    spent = {key: steady[-1][key] - steady[0][key] for key in ("step", "updates", "seconds")}
    return {
        "steps_per_second": round(spent["step"] / spent["seconds"], 1),
        "updates_per_step": round(spent["updates"] / spent["step"], 4),
    }


def compare(agent: str, workers: int = 8, seconds: float = 6, ray: str | None = None) -> dict[str, Any]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        one, many = (pool.submit(speed, agent, count, seconds, ray).result() for count in (1, workers))
    ratio = many["steps_per_second"] / one["steps_per_second"]
    result = {"workers": workers, "one": one, "many": many, "speed_up": round(ratio, 2)}
    return result | {"settings": COMMON | SETTINGS[agent]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    parser.add_argument("--workers", type=int, default=8)
    parser.add_argument("--seconds", type=float, default=6, help="how long each run is measured")
    parser.add_argument("--out", type=Path, default=RESULTS / "scaling.json")
    arguments = parser.parse_args()

    for agent in arguments.agents:
        result = compare(agent, arguments.workers, arguments.seconds)
        print(agent, result, flush=True)
        record(arguments.out, agent, result)


if __name__ == "__main__":
    main()
