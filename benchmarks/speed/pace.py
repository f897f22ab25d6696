"""Steady steps per second of this checkout and of another, in alternating rounds."""

import argparse
import math
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from benchmarks.reporting import record
from benchmarks.speed import checkouts
from benchmarks.speed.throughput import WORKLOADS

AUTO = {"auto-cheetah": "HalfCheetah-v5", "auto-walker": "Walker2d-v5"}
AUTO_STEPS = 200_000  # `auto` goes by the budget, and this is about that of five minutes
_AUTO_SECONDS, _OTHER_SECONDS = 12, 5  # of steady work
_POLL_SECONDS = 0.02


class Mark(NamedTuple):
    """A mark is a line of metrics, with the age and the CPU time of the process when the line appeared."""

    line: dict[str, float]
    age: float
    cpu_seconds: float


def measure(root: Path, words: list[Any], seconds: float) -> dict[str, float]:
    """Trains for so many `seconds` from the second line of metrics after an update, by when all has been compiled."""
    marks: list[Mark] = []
    began = time.monotonic()
    words = ["train", *words, "--out", "run"]
    with tempfile.TemporaryDirectory() as folder, checkouts.started(root, words, folder) as child:
        while len(marks) < 3 or marks[-1].line["seconds"] - marks[1].line["seconds"] < seconds:
            time.sleep(_POLL_SECONDS)
            if child.poll() is not None:
                raise checkouts.failure(root, folder)
            for line in [line for line in checkouts.metrics(folder) if line["updates"]][len(marks) :]:
                marks.append(Mark(line, time.monotonic() - began, sum(psutil.Process(child.pid).cpu_times()[:2])))
    first, last = marks[1], marks[-1]
    steps, updates, elapsed = (last.line[key] - first.line[key] for key in ("step", "updates", "seconds"))
    return {
        "steps_per_second": steps / elapsed,
        "updates_per_step": updates / steps,
        "cpu_microseconds_per_step": 1e6 * (last.cpu_seconds - first.cpu_seconds) / steps,
        "start_seconds": first.age - first.line["step"] * elapsed / steps,  # what the steady pace does not explain
    }


def of_auto(root: Path, env: str) -> dict[str, float]:
    return measure(root, ["auto", env, "--steps", AUTO_STEPS, "--eval-every", 0], _AUTO_SECONDS)


def of_workload(root: Path, name: str) -> dict[str, float]:
    if name in AUTO:
        return of_auto(root, AUTO[name])
    words = [name.split("-")[0], WORKLOADS[name].env, "--steps", "10m", "--recipe", "none"]
    return measure(root, [*words, "--config", Path(__file__).with_name(f"{name}.toml").absolute()], _OTHER_SECONDS)


def compare(name: str, other: Path, rounds: int) -> dict[str, Any]:
    runs = [{"this": of_workload(checkouts.THIS, name), "other": of_workload(other, name)} for _ in range(rounds)]
    medians = {
        side: {key: statistics.median(run[side][key] for run in runs) for key in runs[0][side]} for side in runs[0]
    }
    if not math.isclose(medians["this"]["updates_per_step"], medians["other"]["updates_per_step"], rel_tol=0.02):
        raise SystemExit(f"{name} is not the same work on both sides: {medians}")
    ratios = [run["this"]["steps_per_second"] / run["other"]["steps_per_second"] for run in runs]
    return {"against": str(other), "ratio": statistics.median(ratios), "ratios": ratios, "medians": medians}


def main() -> None:
    names = [*AUTO, *WORKLOADS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"by default all of {', '.join(names)}")
    parser.add_argument("--against", type=checkouts.checkout, required=True, metavar="PATH", help="the other checkout")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--out", type=Path, default=checkouts.COMPARISONS / "pace.json")
    given = parser.parse_args()
    if unknown := [name for name in given.workloads if name not in names]:
        parser.error(f"There is no workload {unknown[0]}. Choose among {', '.join(names)}.")
    for name in given.workloads or names:
        result = compare(name, given.against, given.rounds)
        rounds = ", ".join(f"{ratio:.2f}" for ratio in result["ratios"])
        print(f"{name}: {result['ratio']:.2f}x {given.against} ({rounds})")
        for side, m in result["medians"].items():
            speed = f"{m['steps_per_second']:>9,.0f} steps/s  {m['cpu_microseconds_per_step']:>9,.1f} µs of CPU a step"
            print(f"  {side:<6}{speed}  {m['start_seconds']:>5.1f} s to start", flush=True)
        record(given.out, name, result)


if __name__ == "__main__":
    main()
