"""Whole-process seconds to a score, each side on its own tuned settings and with the same evaluation."""

import argparse
import math
import statistics
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.reporting import RESULTS, record
from benchmarks.speed import processes

# The environment, the score, the budget in steps, and the steps between evaluations of 10 episodes.
TASKS = {"dqn": ("CartPole-v1", 475, 50_000, 2500), "ddpg": ("Pendulum-v1", -200, 20_000, 1000)}
PEERS = ("SB3", "SBX")


def measure(agent: str, side: str, seed: int, python: Path) -> dict[str, Any]:
    env, score, steps, every = TASKS[agent]
    words = [agent, env, f"--steps={steps}", f"--seed={seed}", f"--stop-at={score}", f"--eval-every={every}"]
    words.append("--eval-episodes=10")
    with tempfile.TemporaryDirectory() as folder:
        if side == "rlkit":
            finished, lines = processes.train(words, folder)
            result = {"step": lines[-1]["step"], "best": lines[-1]["eval/return"]}
        else:
            finished, result = processes.peer(python, "peer_to_score.py", side, words, folder)
    return {
        "seed": seed,
        "seconds": round(finished.seconds, 1),
        "step": result["step"],
        "reached": result["best"] >= score,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agents", nargs="*", help="by default dqn and ddpg")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5])
    parser.add_argument("--peer-python", type=Path, default=Path(".venv-peers/bin/python"))
    parser.add_argument("--out", type=Path, default=RESULTS / "to_score.json")
    given = parser.parse_args()
    for agent in given.agents or TASKS:
        runs: dict[str, list[dict[str, Any]]] = {side: [] for side in ("rlkit", *PEERS)}
        for seed in given.seeds:
            for side in runs:
                runs[side].append(measure(agent, side, seed, given.peer_python))
        # A miss counts as never for rlkit, and in a peer's favour as the time that it ran.
        medians = {
            side: statistics.median(r["seconds"] if r["reached"] or side != "rlkit" else math.inf for r in own)
            for side, own in runs.items()
        }
        ratio = min(medians[peer] for peer in PEERS) / medians["rlkit"]
        print(f"{agent} to {TASKS[agent][1]} on {TASKS[agent][0]}: {ratio:.2f}x as fast")
        for side, own in runs.items():
            times = ", ".join(f"{r['seconds']}{'' if r['reached'] else ' (not reached)'}" for r in own)
            print(f"  {side:<6}median {medians[side]:.1f} s: {times}", flush=True)
        record(given.out, agent, {"ratio": ratio, "runs": runs})


if __name__ == "__main__":
    main()
