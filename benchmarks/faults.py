"""Kills `rlkit train` and `rlkit resume` at random moments, and kills the workers of a run that must still learn."""

import argparse
import contextlib
import itertools
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import psutil
from tensorboard.compat.proto.event_pb2 import Event

import rlkit
from benchmarks.reporting import RESULTS, machine

SCORE = 475
PATIENCE = 300  # seconds
COMMON = "--recipe none --steps 1000000000 --num-envs 1 --hidden 16 --xla false --checkpoint-seconds 0.05"
COMMON += " --eval-every 500 --eval-episodes 1 --summaries scalars"
REPLAY = "--replay-size 2000 --warmup 100 --batch-size 16 --update-every 32 --updates 1"
AGENTS = {"dqn": f"CartPole-v1 {REPLAY}", "ddpg": f"Pendulum-v1 {REPLAY}", "a3c": "CartPole-v1 --rollout-length 5"}
RUNS = list(itertools.product(AGENTS, (1, 2)))
# Kills are dealt out in this order. A3C with two workers gets fewer, since each start imports TensorFlow three times.
DEAL = RUNS + RUNS[:-1] * 2
MOMENTS = {"saving": 6, "training": 3, "starting": 1}


class Miss(Exception):
    pass


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise Miss(complaint)


@contextlib.contextmanager
def command(home: Path, words: str) -> Iterator[subprocess.Popen[bytes]]:
    """Runs rlkit in `home`. Afterwards it is killed, and no process may remain there."""
    with (home / "log").open("wb") as log:
        process = subprocess.Popen([sys.executable, "-m", "rlkit", *words.split()], cwd=home, stdout=log, stderr=log)
    try:
        yield process
    finally:
        process.kill()
        process.wait()
    deadline = time.monotonic() + 10
    while left := [other.pid for other in psutil.process_iter(["cwd"]) if other.info["cwd"] == str(home)]:
        require(time.monotonic() < deadline, f"the processes {left} were left")
        time.sleep(0.1)


def wait(process: subprocess.Popen[bytes], condition: Callable[[], bool], pause: float = 0.02) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        require(process.poll() is None, f"rlkit exited with {process.returncode}")
        require(time.monotonic() < deadline, "rlkit made no progress")
        time.sleep(pause)


def saved_step(run: Path) -> int:
    return max((int(path.stem.removeprefix("step-")) for path in run.glob("checkpoints/step-*")), default=0)


def lines(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def event_steps(run: Path) -> Iterator[int]:
    for file in run.glob("events.out.*"):
        data = memoryview(file.read_bytes())
        while data:
            size = int.from_bytes(data[:8], "little")
            event, data = Event.FromString(bytes(data[12 : 12 + size])), data[16 + size :]
            yield from (event.step for value in event.summary.value if value.tag == "speed/steps_per_second")


def check_logs(run: Path) -> None:
    logged = [line["step"] for line in lines(run / "metrics.jsonl")]
    episodes = [line["step"] for line in lines(run / "episodes.jsonl")]
    require(logged and logged == sorted(set(logged)), "metrics.jsonl repeats a step")
    require(episodes and episodes == sorted(set(episodes)), "episodes.jsonl repeats a step")
    require(sorted(event_steps(run)) == logged, "TensorBoard's steps differ from those of metrics.jsonl")


def kill_once(home: Path, words: str, moment: str, rng: random.Random) -> bool:
    """Says whether a save was under way. Unless it is killed while starting, the process must save anew first."""
    run, partial = home / "run", home / "run/checkpoints/.partial"
    step = saved_step(run)
    with command(home, words) as process:
        if moment == "starting":
            wait(process, (run / "run.json").exists)
            time.sleep(rng.uniform(0, 6))
        else:
            wait(process, lambda: saved_step(run) > step)
            time.sleep(rng.uniform(0, 0.6))
        if moment == "saving":
            wait(process, partial.exists, pause=0.0002)
            time.sleep(rng.uniform(0, 0.002))
        require(process.poll() is None, f"rlkit exited with {process.returncode}")
    said = (home / "log").read_text()
    require("damaged" not in said and "Traceback" not in said, "rlkit met damage or an exception")
    if moment != "starting" and words.startswith("resume"):
        require(f"at step {step:,}" in said, f"rlkit did not resume from step {step}")
    return saved_step(run) > step and partial.exists()


def survive(agent: str, workers: int, kills: int, seed: int) -> dict[str, Any]:
    rng, counts, miss = random.Random(f"{seed} {agent} {workers}"), Counter[str](), None
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder).resolve()
        words = f"train {agent} {AGENTS[agent]} {COMMON} --workers {workers} --out run"
        words += " --eager" if workers > 1 else ""  # which spares each start the tracing
        try:
            for moment in rng.choices(list(MOMENTS), list(MOMENTS.values()), k=kills):
                counts["during_a_save"] += kill_once(home, words, moment, rng)
                counts["kills"] += 1
                words = "resume run"
            total = saved_step(home / "run") + 500
            with command(home, f"resume run --steps {total}") as process:
                require(process.wait(PATIENCE) == 0 and saved_step(home / "run") >= total, "the last resume failed")
            check_logs(home / "run")
        except (Miss, ValueError, subprocess.TimeoutExpired) as error:
            miss = f"{error}\n{(home / 'log').read_text()[-2000:]}"
    result = {"agent": agent, "workers": workers, "kills": 0, "during_a_save": 0, **counts, "miss": miss}
    print(result, flush=True)
    return result


def lose_workers(steps: int | None, every: float, seed: int) -> dict[str, Any]:
    rng, kills = random.Random(seed), 0
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder).resolve()
        metrics = home / "run/metrics.jsonl"
        words = f"train dqn CartPole-v1 --workers 2 --seed {seed} --out run" + (f" --steps {steps}" if steps else "")
        try:
            with command(home, words) as process:
                wait(process, lambda: metrics.exists() and metrics.stat().st_size > 0)
                while process.poll() is None:
                    with contextlib.suppress(psutil.NoSuchProcess, IndexError, subprocess.TimeoutExpired):
                        rng.choice(psutil.Process(process.pid).children()).send_signal(signal.SIGKILL)
                        kills += 1
                        process.wait(every)
                require(process.returncode == 0, f"rlkit exited with {process.returncode}")
            restarts = lines(metrics)[-1]["train/worker_restarts"]
        except Miss as error:
            return {"kills": kills, "miss": f"{error}\n{(home / 'log').read_text()[-2000:]}"}
        score = rlkit.evaluate(rlkit.load_policy(home / "run"), episodes=100, seed=2026).mean
    miss = f"the score is under {SCORE}" if score < SCORE else "too few workers were lost" if restarts < 3 else None
    return {"every_seconds": every, "kills": kills, "restarts": restarts, "score": score, "miss": miss}


def segments() -> set[str]:
    return set(os.listdir("/dev/shm")) if os.path.isdir("/dev/shm") else set()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--jobs", type=int, default=2, help="runs at a time")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--lose-every", type=float, default=1.5, help="seconds between kills of a worker")
    parser.add_argument("--steps", type=int, help="of the run that loses workers; by default its recipe's")
    parser.add_argument("--out", type=Path, default=RESULTS / "faults.json")
    arguments = parser.parse_args()

    before, shares = segments(), Counter(itertools.islice(itertools.cycle(DEAL), arguments.kills))
    with ThreadPoolExecutor(arguments.jobs) as pool:
        runs = list(pool.map(lambda run: survive(*run, shares[run], arguments.seed), shares))
    losing = lose_workers(arguments.steps, arguments.lose_every, arguments.seed)
    summary = {key: sum(run[key] for run in runs) for key in ("kills", "during_a_save")}
    summary |= {"segments_left": sorted(segments() - before), "losing_workers": losing}
    summary["passed"] = (
        not any(run["miss"] for run in [*runs, losing])
        and not summary["segments_left"]
        and summary["during_a_save"] >= arguments.kills // 4
    )
    print(json.dumps(summary, indent=1))
    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    arguments.out.write_text(json.dumps(summary | {"runs": runs, "machine": machine()}, indent=1) + "\n")
    return 0 if summary["passed"] else 1


if __name__ == "__main__":
    sys.exit(main())
