"""Trains on observations that are sets, and divides each policy's cost by that of the task's reference rule."""

from __future__ import annotations

import argparse
import functools
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import gymnasium as gym

import rlkit
from rlkit.system.machine import cores, cpu_name

RESULTS = Path(__file__).parent / "results/sets.json"
EPISODES, FIRST_SEED = 500, 1_000_000
ATTENTION = str(Path(__file__).with_name("attention.toml"))
PADDED = ("Applied/Scheduling-v0", "--time", "2m", "--sets", "observation", "--pick-from", "observation")
SEQUENCE = ("Applied/SchedulingSequence-v0", "--time", "2m", "--pick-from", "jobs")
TOUR = ("Applied/Tour-v0", "--time", "5m", "--pick-from", "cities", "--config", ATTENTION)
JOBS = {"5 to 10 jobs": {}, "20 jobs": {"fewest": 20, "most": 20}}
# Each row has the words after `rlkit train`, and the environment's keywords for each of its scores.
ROWS: dict[str, tuple[tuple[str, ...], dict[str, Any]]] = {
    "ppo-padded": (("ppo", *PADDED), JOBS),
    "ppo-sequence": (("ppo", *SEQUENCE), JOBS),
    "dqn-padded": (("dqn", *PADDED), JOBS),
    "dqn-sequence": (("dqn", *SEQUENCE), JOBS),
    "auto-tour": (("auto", *TOUR), {"20 cities": {}}),
}


def relative_cost(policy: rlkit.Policy, env_id: str, keywords: dict[str, Any]) -> float:
    make = functools.partial(gym.make, f"rlkit.envs.applied:{env_id}", **keywords)
    players = (policy, make().unwrapped.reference)
    own, reference = (rlkit.evaluate(each, make, episodes=EPISODES, seed=FIRST_SEED).mean for each in players)
    return round(own / reference, 4)


def measure(row: str, seed: int) -> dict[str, Any]:
    words, cases = ROWS[row]
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            [sys.executable, "-m", "rlkit", "train", *words, "--seed", str(seed), "--out", folder], check=True
        )
        policy, steps = rlkit.load_policy(folder), rlkit.load_policy(folder, last=True).info["step"]
    scores = {name: relative_cost(policy, words[1], keywords) for name, keywords in cases.items()}
    run = {"row": row, "time": words[3], "seed": seed, "steps": steps, "scores": scores}
    return run | {"cores": cores(), "cpu": cpu_name(), "rlkit": rlkit.__version__}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="+", choices=ROWS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    given = parser.parse_args()
    for row in given.rows:
        for seed in given.seeds:
            print(run := measure(row, seed), flush=True)
            runs = json.loads(RESULTS.read_text()) if RESULTS.exists() else []
            others = [x for x in runs if (x["row"], x["seed"]) != (row, seed)]
            RESULTS.write_text(json.dumps([*others, run], indent=1) + "\n")


if __name__ == "__main__":
    main()
