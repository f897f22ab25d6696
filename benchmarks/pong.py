"""A3C with a GRU and two workers on Pong: how soon it learns, or its speed beside the bare emulator's."""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from ale_py import ALEInterface, LoggerMode
from ale_py.vector_env import AtariVectorEnv

import rlkit
from benchmarks.reporting import RESULTS, record
from benchmarks.speed import processes

ENV, STEPS, SCORE, GAMES = "PongNoFrameskip-v4", 1_000_000, -10, 20
ROUNDS, TRAINING_SECONDS, EMULATOR_SECONDS = 11, 6, 3


def learning(seed: int) -> dict[str, Any]:
    """`passed_at` is the first step at which the mean of the last GAMES games was above SCORE."""
    with tempfile.TemporaryDirectory() as folder:
        words = ["a3c", ENV, "--memory", "gru", "--workers", 2, "--steps", STEPS, "--seed", seed]
        finished, lines = processes.train(words, folder)
        games = [json.loads(line) for line in Path(folder, "run", "episodes.jsonl").read_text().splitlines()]
    means = {
        games[end - 1]["step"]: statistics.mean(game["return"] for game in games[end - GAMES : end])
        for end in range(GAMES, len(games) + 1)
    }
    return {
        "passed_at": next((step for step, mean in means.items() if mean > SCORE), None),
        "mean_of_last_games": means[max(means)],
        "evaluations": {line["step"]: line["eval/return"] for line in lines if "eval/return" in line},
        "seconds": round(finished.seconds),
    }


def speed(seed: int) -> dict[str, Any]:
    """Training and the emulator take turns, so that the machine's drift falls on both.

    The emulator runs in the callback, during which the workers wait.
    """
    ALEInterface.setLoggerMode(LoggerMode.Error)
    emulator = AtariVectorEnv("pong", 16, num_threads=2, img_height=42, img_width=42, stack_num=2)
    emulator.reset(seed=0)
    rng = np.random.default_rng(0)
    pairs: list[tuple[int, int]] = []
    since: list[dict[str, float]] = []  # the lines after the last pause; the first of them includes it

    def take_turns(line: dict[str, float]) -> bool:
        since.append(line)
        if (seconds := line["seconds"] - since[0]["seconds"]) >= TRAINING_SECONDS:
            time.sleep(0.3)  # for the rollouts under way
            steps, began = 0, time.perf_counter()
            while time.perf_counter() - began < EMULATOR_SECONDS:
                emulator.step(rng.integers(6, size=16))
                steps += 16
            bare = steps / (time.perf_counter() - began)
            pairs.append((round((line["step"] - since[0]["step"]) / seconds), round(bare)))
            since.clear()
        return len(pairs) == ROUNDS

    with tempfile.TemporaryDirectory() as folder:
        rlkit.train("a3c", ENV, memory="gru", workers=2, seed=seed, out=folder, callback=take_turns, progress=False)
    share = statistics.median(ours / bare for ours, bare in pairs)
    return {"share": round(share, 3), "training_and_emulator": pairs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("learning", "speed"))
    parser.add_argument("--seed", type=int, default=2)
    parser.add_argument("--out", type=Path, default=RESULTS / "pong.json")
    given = parser.parse_args()
    result = {"learning": learning, "speed": speed}[given.what](given.seed)
    print(json.dumps(result))
    record(given.out, f"{given.what}, seed {given.seed}", result)


if __name__ == "__main__":
    main()
