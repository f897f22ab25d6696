"""The program of a job: it trains or resumes, plays fresh episodes, and writes `score.json`."""

from __future__ import annotations

import collections
import json
import math
import os
import signal
import sys
from pathlib import Path
from typing import Any

import filelock

from rlkit.errors import Error
from rlkit.evaluation.api import evaluate
from rlkit.evaluation.protocol import Protocol
from rlkit.experience.episodes import SUCCESS
from rlkit.policy.loading import load_policy
from rlkit.system import process
from rlkit.system.children import when_orphaned
from rlkit.system.files import write_atomically
from rlkit.system.machine import cores, cpu_name
from rlkit.tools.curves import read_curve
from rlkit.tools.jobs.job import CASE_VARIABLE, EVALUATIONS_FILE, SCORE_FILE, Outcome
from rlkit.training.api import resume, train
from rlkit.training.folder import RunFolder
from rlkit.training.logs import drop_torn_line, read_lines
from rlkit.workers.runtimes import shipping

EVALUATION_SEED = 2026  # added to the run's seed
_CURVE_POINTS = 40


def main() -> None:
    """Does the job that `JobProcess` gave, unless it already has a score."""
    when_orphaned(lambda: os.kill(os.getpid(), signal.SIGTERM))  # which saves and stops
    process.own_process()
    shipping.add_parents_sources()  # in a Ray task
    case, seed, path = json.loads(os.environ.pop(CASE_VARIABLE)), int(sys.argv[1]), Path(sys.argv[2])
    try:
        with filelock.FileLock(path.with_suffix(".lock")):  # the process of a killed command may still be saving
            if not (path / SCORE_FILE).exists():
                write_atomically(path / SCORE_FILE, json.dumps(score(case, seed, path)).encode())
    except Error as error:
        sys.exit(str(error))


def score(case: dict[str, Any], seed: int, path: Path) -> Outcome:
    """Trains or resumes a run, and returns the scores of its best and last policies on fresh episodes.

    Args:
        case: The `agent`, `env`, `settings` and `episodes` of a `Job`.
        seed: The run's seed.
        path: The run's folder.
    """
    _train(case, seed, path)
    description, config = RunFolder(path).description(), RunFolder(path).config()
    best_policy, last_policy = load_policy(path), load_policy(path, last=True)
    best = last = evaluate(last_policy, episodes=case["episodes"], seed=EVALUATION_SEED + seed)
    if best_policy.info["step"] != last_policy.info["step"]:
        best = evaluate(best_policy, episodes=case["episodes"], seed=EVALUATION_SEED + seed)

    scores = {"seed": seed, "best": round(best.mean, 4), "last": round(last.mean, 4)}
    success = last.info.get(SUCCESS, math.nan)
    if math.isfinite(success):
        scores["success"] = round(success, 4)
    how = _summary(Protocol.of(last_policy)) | {"recipe": config["recipe"], "stop_at": config["stop_at"]}
    (last_metrics,) = collections.deque(read_lines(path / "metrics.jsonl"), maxlen=1)
    return {
        **scores,
        "agent": description["agent"],
        "steps": last_metrics.get("env_steps", last_metrics["step"]),
        "seconds": round(last_metrics["seconds"], 1),
        "protocol": {"episodes": case["episodes"], **how, **description["env"].get("atari", {})},
        "machine": {"cpu": cpu_name(), "cores": cores(), "device": description.get("device")},
        "versions": description["versions"],
        "curve": read_curve(path, points=_CURVE_POINTS)._asdict(),
    }


def _summary(protocol: Protocol) -> dict[str, Any]:
    """Returns what a report says about a protocol, beside the row's environment and settings."""
    elsewhere = {"eval_env": protocol.eval_task.id} if protocol.eval_task != protocol.task else {}
    return elsewhere | {"deterministic": not protocol.rules.stochastic, "max_steps": protocol.rules.max_steps}


def _train(case: dict[str, Any], seed: int, path: Path) -> None:
    def report_evaluation(metrics: dict[str, float]) -> None:
        if "eval/return" in metrics:
            with (path / EVALUATIONS_FILE).open("a") as file:
                line = {"step": metrics["step"], "mean": metrics["eval/return"], "seconds": metrics["seconds"]}
                file.write(json.dumps(line) + "\n")

    if (path / "run.json").exists():
        drop_torn_line(path / EVALUATIONS_FILE)
        resume(path, callback=report_evaluation)
    else:
        train(case["agent"], case["env"], out=path, seed=seed, callback=report_evaluation, **case["settings"])


if __name__ == "__main__":
    main()
