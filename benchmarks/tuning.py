"""Tunes DQN on Acrobot-v1 from a deliberately bad config, and kills the study once on the way.

    python -m benchmarks.tuning [FOLDER]

It writes benchmarks/results/tuning.json.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

import rlkit
from rlkit.system.machine import cores, cpu_name
from rlkit.training.logs import read_lines

TRIALS, STEPS, KILL_AFTER = 30, 20_000, 8
BAD = {"lr": 1e-5, "gamma": 0.8, "target_period": 10_000}
SMALL = {"hidden": 64, "num_envs": 8, "update_every": 128, "updates": 32, "eval_episodes": 5, "summaries": "none"}
SEEDS = [101, 102, 103]


def killed_early(out: Path) -> list[str]:
    """Starts the study, sends it SIGKILL once some trials have ended, and gives the lines that told of those."""
    flags = {"trials": TRIALS, "steps": STEPS, "out": out, **BAD, **SMALL}
    words = [sys.executable, "-m", "rlkit", "tune", "dqn", "Acrobot-v1", *(f"--{k}={x}" for k, x in flags.items())]
    ended = []
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
        for line in process.stderr:
            print(line, end="", file=sys.stderr)
            ended += [line.strip()] * line.startswith("trial ")
            if len(ended) == KILL_AFTER:
                children = psutil.Process(process.pid).children()
                process.kill()
                psutil.wait_procs(children, timeout=20)  # each saves, and ends
                break
    return ended


def main(out: Path) -> None:
    began = time.monotonic()
    before = killed_early(out)
    result = rlkit.tune("dqn", "Acrobot-v1", trials=TRIALS, steps=STEPS, out=out, seeds=SEEDS, **BAD, **SMALL)
    after = [f"{result.trials[int(line.split()[1][:-1])]['score']:.5g}" for line in before]
    taken = [max(line["step"] for line in read_lines(log)) for log in out.glob("trials/*/metrics.jsonl")]
    figures = {
        "machine": {"cpu": cpu_name(), "cores": cores()},
        "seconds": round(time.monotonic() - began),
        "ended_before_the_kill": len(before),
        "kept_with_their_scores": sum(score in line for score, line in zip(after, before)),
        "steps_without_pruning": TRIALS * STEPS,
        "steps_taken": sum(taken),  # with those between a pruned evaluation and the stop
        "best": result.best,
        "finals": result.finals,
        "trials": result.trials,
    }
    (Path(__file__).parent / "results/tuning.json").write_text(json.dumps(figures, indent=1) + "\n")
    print(result.table)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch))
