"""Steady steps per second on batched simulators, beside the simulator alone and the peers, in alternating rounds."""

import argparse
import itertools
import json
import math
import statistics
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import Any

from benchmarks.reporting import RESULTS, record
from benchmarks.speed import processes

HERE = Path(__file__).absolute().parent
CONFIG = tomllib.loads((HERE / "batched.toml").read_text())
WORKLOADS = {name: CONFIG["ppo"] | own for name, own in CONFIG["workloads"].items()}
FLOOR, OTHER, PEERS = "simulator", "other checkout", ("SB3", "SBX")


def steady(result: dict[str, Any]) -> dict[str, float]:
    """Returns a side's figures. Its speed is the median between two marks, so that compiling counts for no side."""
    marks = result["marks"]
    speeds = [(steps - before) / (now - then) for (then, before, _), (now, steps, _) in itertools.pairwise(marks)]
    (_, first_step, first_update), (_, last_step, last_update) = marks[0], marks[-1]
    return {
        "steps_per_second": round(statistics.median(speeds), 1),
        "updates_per_step": (last_update - first_update) / (last_step - first_step),
        "parameters": result.get("parameters", 0),
    }


def measure(name: str, side: str, given: argparse.Namespace, torch_threads: int) -> dict[str, float]:
    settings = json.dumps(WORKLOADS[name])
    with tempfile.TemporaryDirectory() as folder:
        if side in PEERS:
            _, result = processes.peer(given.peer_python, "peer_batched.py", side, [settings, torch_threads], folder)
            return steady(result)
        work = "train" if name.startswith("ppo") else "collect"
        checkout = given.against.absolute() if side == OTHER else HERE.parents[1]
        words = ["simulate" if side == FLOOR else work, checkout, settings]
        finished = processes.run([sys.executable, HERE / "batched_side.py", *words], folder)
        return steady(json.loads(finished.output.splitlines()[-1]))


def check_same_work(name: str, ours: dict[str, float], theirs: dict[str, float]) -> None:
    """rlkit does not count a step that is spent on a reset, so it makes a few percent more updates for each step."""
    same_pace = math.isclose(ours["updates_per_step"], theirs["updates_per_step"], rel_tol=0.05)
    if ours["parameters"] != theirs["parameters"] or not same_pace:
        raise SystemExit(f"{name} is not the same work on both sides: {ours} against {theirs}")


def compare(name: str, given: argparse.Namespace) -> dict[str, Any]:
    opponents: dict[str, tuple[str, ...]] = {FLOOR: (FLOOR,)}  # each ratio is to the fastest of some sides
    threads = 1
    if WORKLOADS[name]["env"].startswith("envpool:"):
        opponents["peers"] = PEERS
        threads = max((1, 2), key=lambda count: measure(name, "SB3", given, count)["steps_per_second"])
    elif given.against and name.startswith("ppo"):
        opponents[OTHER] = (OTHER,)
    sides = ["rlkit", *itertools.chain.from_iterable(opponents.values())]
    runs = []
    for _ in range(given.rounds):
        figures = {side: measure(name, side, given, threads) for side in sides}
        for side in figures.keys() - {"rlkit", FLOOR}:
            check_same_work(name, figures["rlkit"], figures[side])
        runs.append({side: own["steps_per_second"] for side, own in figures.items()})
    ratios = {key: [run["rlkit"] / max(run[x] for x in group) for run in runs] for key, group in opponents.items()}
    medians = {side: statistics.median(run[side] for run in runs) for side in sides}
    return {"ratios": ratios, "medians": medians, "torch_threads": threads, "runs": runs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"by default all of {', '.join(WORKLOADS)}")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--against", type=Path, metavar="PATH", help="another checkout of rlkit, to time PPO on too")
    parser.add_argument("--peer-python", type=Path, default=Path(".venv-peers/bin/python"))
    parser.add_argument("--out", type=Path, default=RESULTS / "batched.json")
    given = parser.parse_args()
    if unknown := set(given.workloads) - set(WORKLOADS):
        parser.error(f"There is no workload {min(unknown)}. Choose from {', '.join(WORKLOADS)}.")
    if given.against and not (given.against / "rlkit/__init__.py").exists():
        parser.error(f"{given.against} is no checkout of rlkit.")
    for name in given.workloads or WORKLOADS:
        result = compare(name, given)
        for opponent, ratios in result["ratios"].items():
            rounds = ", ".join(f"{ratio:.3f}" for ratio in ratios)
            print(f"{name}: {statistics.median(ratios):.3f}x the {opponent} ({rounds})")
        for side, speed in result["medians"].items():
            print(f"  {side:<16}{speed:>12,.0f} steps/s", flush=True)
        for figures in (
            result["ratios"],
            result["medians"],
            *result["runs"],
        ):  # the manual compares with no other commit
            figures.pop(OTHER, None)
        record(given.out, name, result)


if __name__ == "__main__":
    main()
