"""The cost of the default summaries: their fraction of training time, and their size.

Two runs differ by more than this cost, so the time is taken inside one run, around all logging.
Nothing else runs meanwhile. The size is projected from the run's rate of writing.
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest import mock

import rlkit
from benchmarks.reporting import RESULTS, record
from benchmarks.speed.throughput import WORKLOADS
from rlkit.training.logger import RunLogger


def measure(name: str, seconds: float) -> dict[str, float]:
    spent, write, lines = [], RunLogger.write, []

    def timed(*arguments: Any) -> dict[str, float]:
        began = time.perf_counter()
        lines.append(write(*arguments))
        spent.append(time.perf_counter() - began)
        return lines[-1]

    with tempfile.TemporaryDirectory() as folder, mock.patch.object(RunLogger, "write", timed):
        config = Path(__file__).parent / "speed" / f"{name}.toml"
        options = {"recipe": "none", "steps": 10**9, "progress": False, "callback": lambda m: m["seconds"] > seconds}
        rlkit.train(name.split("-")[0], WORKLOADS[name].env, out=folder, config=config, **options)
        size = sum(file.stat().st_size for file in Path(folder).glob("events.out.*"))
    return {"share": sum(spent) / lines[-1]["seconds"], "megabytes_per_million_steps": size / lines[-1]["step"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["a3c-cartpole", "ddpg-cheetah", "dqn-pong"])
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--out", type=Path, default=RESULTS / "summaries.json")
    given = parser.parse_args()
    for name in given.workloads:
        result = measure(name, given.seconds)
        share, size = result.values()
        print(f"{name}: {share:.1%} of the time, {size:.2f} MB of events per million steps", flush=True)
        record(given.out, name, result | {"seconds": given.seconds})


if __name__ == "__main__":
    main()
