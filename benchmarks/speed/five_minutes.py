"""The score that `auto` reaches in five minutes, in this checkout and in another. It skips the runs that --out holds.

A run of a minute first measures each side's pace, so that its budget of steps, which the learning rate falls over,
ends when the time does. The time includes the start of the process, and a run that is late is interrupted.
"""

import argparse
import functools
import json
import signal
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.reporting import record
from benchmarks.speed import checkouts, pace

_EPISODES, _EVALUATION_SEED = 20, 10_000
_LEAST_STEPS = 101_000  # in a shorter run `auto` makes more updates for each step, so the measured pace would not hold
_TURNS = 60  # of about a second each, since a shared machine's speed over a few seconds says little
_INTERRUPTED = 128 + signal.SIGINT


@functools.cache
def pace_of(root: Path, env: str) -> dict[str, float]:
    return pace.measure([root], pace.words_of_auto(env), _TURNS)[0]


def train_and_evaluate(root: Path, env: str, seed: int, seconds: float) -> dict[str, Any]:
    measured = pace_of(root, env)
    budget = max(round(measured["steps_per_second"] * (seconds - measured["start_seconds"])), _LEAST_STEPS)
    words = ["train", "auto", env, "--steps", budget, "--seed", seed, "--eval-every", 0, "--out", "run"]
    with tempfile.TemporaryDirectory() as folder:
        began = time.monotonic()
        with checkouts.started(root, words, folder) as child:
            try:
                child.wait(seconds)
            except subprocess.TimeoutExpired:
                child.send_signal(signal.SIGINT)
            if child.wait() not in (0, _INTERRUPTED, -signal.SIGINT):
                raise checkouts.failure(root, folder)
        run = {"budget": budget, "steps": checkouts.metrics(folder)[-1]["step"], "seconds": time.monotonic() - began}
        words = ["eval", "run", "--last", "--episodes", _EPISODES, "--seed", _EVALUATION_SEED, "--json"]
        with checkouts.started(root, words, folder) as child:
            if child.wait():
                raise checkouts.failure(root, folder)
        return run | {"score": json.loads(Path(folder, "out").read_text())["mean"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=checkouts.checkout, required=True, metavar="PATH", help="the other checkout")
    parser.add_argument("--envs", nargs="+", default=list(pace.AUTO.values()))
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--seconds", type=int, default=5 * 60)
    parser.add_argument("--out", type=Path, default=checkouts.COMPARISONS / "five_minutes.json")
    given = parser.parse_args()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it, and so would its children
    for env in given.envs:
        scores: dict[Path, list[float]] = {checkouts.THIS: [], given.against: []}
        for seed in given.seeds:
            for root, of_root in scores.items():
                name = f"{env}, seed {seed}, {given.seconds} s, {root}"
                run = json.loads(given.out.read_text()).get(name) if given.out.exists() else None
                if run is None:
                    run = train_and_evaluate(root, env, seed, given.seconds)
                    record(given.out, name, run)
                print(f"{name}: {run['score']:,.0f} at step {run['steps']:,.0f} in {run['seconds']:.0f} s", flush=True)
                of_root.append(run["score"])
        for root, of_root in scores.items():
            print(f"{env}, mean of {len(of_root)} seeds, {root}: {statistics.mean(of_root):,.0f}")


if __name__ == "__main__":
    main()
