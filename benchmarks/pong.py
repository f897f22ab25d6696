"""A3C with a GRU and two workers on Pong: its speed beside the bare emulator's, and how soon it learns."""

import argparse
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from ale_py import ALEInterface, LoggerMode
from ale_py.vector_env import AtariVectorEnv

from benchmarks.reporting import RESULTS, record
from benchmarks.speed import processes

STEPS, SCORE, LEAST_SHARE, GAMES = 1_000_000, -10, 0.5, 20


def emulator_speed(seconds: float = 15) -> float:
    """Steps per second of random play in 16 games on two threads, at the recipe's frame size."""
    ALEInterface.setLoggerMode(LoggerMode.Error)
    env = AtariVectorEnv("pong", 16, num_threads=2, img_height=42, img_width=42, stack_num=2)
    env.reset(seed=0)
    rng, steps, began = np.random.default_rng(0), 0, time.perf_counter()
    while time.perf_counter() - began < seconds:
        env.step(rng.integers(6, size=16))
        steps += 16
    return steps / (time.perf_counter() - began)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--out", type=Path, default=RESULTS / "pong.json")
    given = parser.parse_args()
    bare = [emulator_speed()]
    with tempfile.TemporaryDirectory() as folder:
        words = ["a3c", "PongNoFrameskip-v4", "--memory", "gru", "--workers", 2, "--steps", STEPS, "--seed", given.seed]
        finished, lines = processes.train(words, folder)
        games = [json.loads(line) for line in Path(folder, "run", "episodes.jsonl").read_text().splitlines()]
    bare.append(emulator_speed())
    first, last = lines[0], lines[-2]  # the very last line comes after the closing evaluation
    speed = (last["step"] - first["step"]) / (last["seconds"] - first["seconds"])
    means = {
        games[end - 1]["step"]: statistics.mean(game["return"] for game in games[end - GAMES : end])
        for end in range(GAMES, len(games) + 1)
    }
    result = {
        "steps_per_second": round(speed),
        "emulator_before_and_after": [round(x) for x in bare],
        "share": round(speed / statistics.mean(bare), 3),
        "passed_at": next((step for step, mean in means.items() if mean > SCORE), None),
        "mean_of_last_games": means[max(means)],
        "evaluations": {line["step"]: line["eval/return"] for line in lines if "eval/return" in line},
        "seconds": round(finished.seconds),
    }
    print(json.dumps(result, indent=1))
    record(given.out, f"seed {given.seed}", result)
    return speed < LEAST_SHARE * statistics.mean(bare) or result["passed_at"] is None


if __name__ == "__main__":
    sys.exit(main())
