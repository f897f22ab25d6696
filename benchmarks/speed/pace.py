"""Steady steps per second of this checkout and of another, which take turns."""

import argparse
import contextlib
import math
import signal
import statistics
import subprocess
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
_TURNS = 8
_POLL_SECONDS = 0.02


class Mark(NamedTuple):
    """A mark is a line of metrics, with the time that the process had run and its CPU time when the line appeared."""

    line: dict[str, float]
    age: float
    cpu_seconds: float


class Training:
    """A training is a process of `rlkit train` that is paused between its turns."""

    def __init__(self, root: Path, child: subprocess.Popen[bytes], folder: str) -> None:
        self._root, self._child, self._folder = root, child, folder
        self._marks: list[Mark] = []

    def take_turn(self, seconds: float) -> None:
        """Trains for so many `seconds`, and then up to the next line of metrics."""
        began = time.monotonic()
        self._child.send_signal(signal.SIGCONT)
        time.sleep(seconds)
        seen = len(self._lines())
        while len(lines := self._lines()) == seen:
            time.sleep(_POLL_SECONDS)
            if self._child.poll() is not None:
                raise checkouts.failure(self._root, self._folder)
        self._child.send_signal(signal.SIGSTOP)
        age = time.monotonic() - began + (self._marks[-1].age if self._marks else 0)
        self._marks.append(Mark(lines[-1], age, sum(psutil.Process(self._child.pid).cpu_times()[:2])))

    def figures(self) -> dict[str, float]:
        """Returns the pace from the end of the second turn, by when all has been compiled."""
        first, last = self._marks[1], self._marks[-1]
        steps, updates = (last.line[key] - first.line[key] for key in ("step", "updates"))
        elapsed = last.age - first.age
        return {
            "steps_per_second": steps / elapsed,
            "updates_per_step": updates / steps,
            "cpu_microseconds_per_step": 1e6 * (last.cpu_seconds - first.cpu_seconds) / steps,
            "start_seconds": first.age - first.line["step"] * elapsed / steps,  # what the steady pace does not explain
        }

    def _lines(self) -> list[dict[str, float]]:
        return [line for line in checkouts.metrics(self._folder) if line["updates"]]


def measure(roots: list[Path], words: list[Any], turns: int = _TURNS) -> list[dict[str, float]]:
    """Returns the figures of each checkout. Their turns are short, so that the machine's drift slows all alike."""
    with contextlib.ExitStack() as stack:
        trainings = []
        for root in roots:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            child = stack.enter_context(checkouts.started(root, ["train", *words, "--out", "run"], folder))
            trainings.append(Training(root, child, folder))
            for _ in range(2):
                trainings[-1].take_turn(0)
        for training in trainings * turns:
            training.take_turn(0.5)
        return [training.figures() for training in trainings]


def words_of_auto(env: str) -> list[Any]:
    return ["auto", env, "--steps", AUTO_STEPS, "--eval-every", 0]


def words_of(name: str) -> list[Any]:
    if name in AUTO:
        return words_of_auto(AUTO[name])
    config = Path(__file__).with_name(f"{name}.toml").absolute()
    return [name.split("-")[0], WORKLOADS[name].env, "--steps", "10m", "--recipe", "none", "--config", config]


def compare(name: str, other: Path, rounds: int) -> dict[str, Any]:
    runs = [dict(zip(("this", "other"), measure([checkouts.THIS, other], words_of(name)))) for _ in range(rounds)]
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
