"""Resident memory over runs ten times the usual length, from a point at which the replay is full."""

import argparse
import multiprocessing
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import psutil

import rlkit
from benchmarks.reporting import RESULTS, record

STEPS = {"dqn": 500_000, "a3c": 2_000_000}


def measure(agent: str, steps: int) -> dict[str, Any]:
    """Compares the median of the run's last tenth with the lowest after the first two, which fill the replay."""
    process, tenths = psutil.Process(), [list[float]() for _ in range(10)]

    def note(line: dict[str, float]) -> None:
        tenths[min(int(10 * line["step"] / steps), 9)].append(process.memory_info().rss / 1e6)

    # Evaluations, histograms and saves all happen often, so that a leak in any of them shows.
    settings: dict[str, Any] = dict.fromkeys(("eval_every", "histogram_every", "checkpoint_every"), steps // 30)
    settings |= {"replay_size": steps // 5} if agent == "dqn" else {}
    with tempfile.TemporaryDirectory() as folder:
        rlkit.train(agent, "CartPole-v1", out=folder, steps=steps, callback=note, progress=False, **settings)
    medians = [round(statistics.median(tenth), 1) for tenth in tenths]
    growth = medians[-1] / min(medians[2:]) - 1
    return {"steps": steps, "megabytes_by_tenth": medians, "growth": round(growth, 4)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", nargs="+", choices=STEPS, default=list(STEPS))
    parser.add_argument("--scale", type=float, default=1, help="a factor on the runs' lengths")
    parser.add_argument("--jobs", type=int, default=2, help="runs at a time, each in a new process")
    parser.add_argument("--out", type=Path, default=RESULTS / "memory.json")
    arguments = parser.parse_args()

    lengths = [int(STEPS[agent] * arguments.scale) for agent in arguments.agents]
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        results = dict(zip(arguments.agents, pool.map(measure, arguments.agents, lengths)))
    for agent, result in results.items():
        print(agent, result)
        record(arguments.out, agent, result)


if __name__ == "__main__":
    main()
