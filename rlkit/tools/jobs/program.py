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

from rlkit.errors import Error
from rlkit.policy.loading import load_policy
from rlkit.system import process
from rlkit.system.files import write_atomically
from rlkit.system.machine import cores, cpu_name
from rlkit.tools.curves import read_curve
from rlkit.training.api import resume, train
from rlkit.training.evaluation import evaluate
from rlkit.training.folder import RunFolder
from rlkit.training.logs import read_lines
from rlkit.workers.runtimes.launching import when_orphaned
from rlkit.workers.worker import SUCCESS

EVALUATION_SEED = 2026  # added to the run's
_POINTS = 40


def score(case: dict[str, Any], seed: int, path: Path) -> dict[str, Any]:
    def note_evaluation(line: dict[str, float]) -> None:
        if "eval/return" in line:
            with (path / "evaluations.jsonl").open("a") as file:
                file.write(json.dumps({"step": line["step"], "mean": line["eval/return"]}) + "\n")

    if (path / "run.json").exists():
        resume(path, callback=note_evaluation)
    else:
        train(case["agent"], case["env"], out=path, seed=seed, callback=note_evaluation, **case["settings"])
    description, config = RunFolder(path).description(), RunFolder(path).config()
    policies = {"best": load_policy(path), "last": load_policy(path, last=True)}
    cap = None if config["eval_max_steps"] == "none" else config["eval_max_steps"]
    protocol = {"episodes": case["episodes"], "deterministic": not config["eval_stochastic"], "max_steps": cap}
    by_step = {policy.info["step"]: policy for policy in policies.values()}  # the last may be the best
    results = {step: evaluate(p, seed=EVALUATION_SEED + seed, **protocol) for step, p in by_step.items()}
    success = results[policies["last"].info["step"]].info.get(SUCCESS, math.nan)
    (end,) = collections.deque(read_lines(path / "metrics.jsonl"), maxlen=1)
    return {
        "seed": seed,
        **{name: round(results[policy.info["step"]].mean, 4) for name, policy in policies.items()},
        **({"success": round(success, 4)} if math.isfinite(success) else {}),
        "steps": end.get("env_steps", end["step"]),
        "seconds": round(end["seconds"], 1),
        "protocol": protocol
        | {key: config[key] for key in ("recipe", "stop_at")}
        | description["env"].get("atari", {}),
        "machine": {"cpu": cpu_name(), "cores": cores(), "device": description.get("device")},
        "versions": description["versions"],
        "curve": read_curve(path, points=_POINTS)._asdict(),
    }


if __name__ == "__main__":
    when_orphaned(os.getppid(), lambda: os.kill(os.getpid(), signal.SIGTERM))  # which saves and stops
    process.own_process()
    _case, _seed, _path = json.loads(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3])
    try:
        if not (_path / "score.json").exists():
            write_atomically(_path / "score.json", json.dumps(score(_case, _seed, _path)).encode())
    except Error as _error:
        sys.exit(str(_error))
