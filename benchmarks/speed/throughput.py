"""Steady steps per second of rlkit and its peers on the same work, in alternating rounds."""

import argparse
import math
import statistics
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.numpy
from tensorboard.compat.proto.event_pb2 import Event

from benchmarks.reporting import RESULTS, record
from benchmarks.speed import processes
from rlkit.system.machine import has_bfloat16


class Workload(NamedTuple):
    env: str
    steps: dict[str, int]  # for each side, enough for several seconds of steady work


WORKLOADS = {
    "dqn-cartpole": Workload("CartPole-v1", {"rlkit": 30_000, "SB3": 4_000, "SBX": 10_000}),
    "a3c-cartpole": Workload("CartPole-v1", {"rlkit": 220_000, "SB3": 32_000}),
    "ddpg-cheetah": Workload("HalfCheetah-v5", {"rlkit": 3_600, "SB3": 1_600, "SBX": 2_400}),
    "dqn-pong": Workload("PongNoFrameskip-v4", {"rlkit": 1_600, "SB3": 700, "SBX": 240}),
    "a3c-pong": Workload("PongNoFrameskip-v4", {"rlkit": 10_000, "SB3": 3_200}),
    "ppo-cartpole": Workload("CartPole-v1", {"rlkit": 80_000, "SB3": 10_240, "SBX": 16_384}),
    "sac-cheetah": Workload("HalfCheetah-v5", {"rlkit": 1_400, "SB3": 450, "SBX": 800}),
    "sac-pendulum": Workload("Pendulum-v1", {"rlkit": 8_000, "SB3": 700, "SBX": 3_000, "RLtools": 10_000}),
}
PARALLEL, BFLOAT16 = "--parallel-objectives", "--precision bfloat16"
# Flags that are timed as sides of their own, against the same peers in float32.
OPTIONS = {
    "ddpg-cheetah": (PARALLEL, f"{PARALLEL} {BFLOAT16}"),
    "sac-cheetah": (PARALLEL, f"{PARALLEL} {BFLOAT16}"),
    "dqn-pong": (BFLOAT16,),
    "a3c-pong": (BFLOAT16,),
}


def steady(marks: list[tuple[float, int, int]], finished: processes.Finished, parameters: int) -> dict[str, float]:
    """From marks of (wall clock, step, updates). The first quarter of those after an update is warm-up."""
    learning = [mark for mark in marks if mark[2]]
    (then, step, updates), last = learning[max(len(learning) // 4, 1)], learning[-1]
    return {
        "steps_per_second": round((last[1] - step) / (last[0] - then), 1),
        "updates_per_step": (last[2] - updates) / (last[1] - step),
        "parameters": parameters,
        "start_seconds": round(learning[0][0] - finished.began, 1),
        "megabytes": round(finished.megabytes),
        "private_megabytes": round(finished.private_megabytes),
    }


def measure(name: str, side: str, python: Path, torch_threads: int, *flags: Any) -> dict[str, float]:
    workload, config = WORKLOADS[name], Path(__file__).with_name(f"{name}.toml").absolute()
    words = [name.split("-")[0], workload.env, "--steps", workload.steps[side]]
    with tempfile.TemporaryDirectory() as folder:
        if side != "rlkit":
            threads = ["--threads", torch_threads]
            script = "peer_rltools.py" if side == "RLtools" else "peer.py"
            finished, result = processes.peer(python, script, side, [*words, config, *threads], folder)
            return steady(result["marks"], finished, result["parameters"])
        finished, lines = processes.train([*words, "--recipe", "none", "--config", config, *flags], folder)
        events = next(Path(folder).glob("run/events.out.*")).read_bytes()
        opened = Event.FromString(events[12:][: int.from_bytes(events[:8], "little")]).wall_time  # `seconds` was 0
        weights = safetensors.numpy.load_file(next(Path(folder).glob("run/checkpoints/step-*/weights.safetensors")))
        parameters = sum(weight.size for path, weight in weights.items() if "/target/" not in path)
        marks = [(opened + line["seconds"], int(line["step"]), int(line["updates"])) for line in lines]
        return steady(marks, finished, parameters)


def compare(name: str, rounds: int, python: Path) -> dict[str, Any]:
    workload = WORKLOADS[name]
    threads = max((1, 2), key=lambda count: measure(name, "SB3", python, count)["steps_per_second"])
    peers = [side for side in workload.steps if side != "rlkit"]
    options = [flags for flags in OPTIONS.get(name, ()) if BFLOAT16 not in flags or has_bfloat16()]
    runs = []
    for _ in range(rounds):
        runs.append(run := {side: measure(name, side, python, threads) for side in workload.steps})
        run |= {flags: measure(name, "rlkit", python, threads, *flags.split()) for flags in options}
        for peer in peers:
            ours, theirs = run["rlkit"], run[peer]
            same_pace = math.isclose(ours["updates_per_step"], theirs["updates_per_step"], rel_tol=0.01)
            if ours["parameters"] != theirs["parameters"] or not same_pace:
                raise SystemExit(f"{name} is not the same work on both sides: {ours} against {peer}'s {theirs}")
    medians = {
        side: {key: statistics.median(run[side][key] for run in runs) for key in runs[0][side]} for side in runs[0]
    }

    def against_peers(side: str) -> dict[str, Any]:
        ratios = [run[side]["steps_per_second"] / max(run[x]["steps_per_second"] for x in peers) for run in runs]
        return {"ratio": statistics.median(ratios), "ratios": ratios}

    summary = against_peers("rlkit") | {"options": {flags: against_peers(flags) for flags in options}}
    return summary | {"medians": medians, "torch_threads": threads, "runs": runs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"by default all of {', '.join(WORKLOADS)}")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peer-python", type=Path, default=Path(".venv-peers/bin/python"))
    parser.add_argument("--out", type=Path, default=RESULTS / "throughput.json")
    given = parser.parse_args()
    if not has_bfloat16():
        print("This CPU has no bfloat16 instructions, so bfloat16 is not timed.")
    for name in given.workloads or WORKLOADS:
        result = compare(name, given.rounds, given.peer_python)
        rounds = ", ".join(f"{ratio:.2f}" for ratio in result["ratios"])
        print(f"{name}: {result['ratio']:.2f}x the fastest peer ({rounds})")
        for flags, option in result["options"].items():
            print(f"{name} {flags}: {option['ratio']:.2f}x the fastest peer in float32")
        for side, m in result["medians"].items():
            speed = f"{m['steps_per_second']:>9,.0f} steps/s"
            print(f"  {side:<44}{speed}  {m['start_seconds']:>5.1f} s to start  {m['megabytes']:>6,.0f} MB", flush=True)
        record(given.out, name, result)


if __name__ == "__main__":
    main()
