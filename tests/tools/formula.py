"""Keeps the protocol of `rlkit.tools.jobs.program`. The score is 100 gamma, less 50 for n_step 2 on a fresh seed."""

import json
import os
import sys
import time
from pathlib import Path

case, seed, path = json.loads(os.environ["RLKIT_JOB"]), int(sys.argv[1]), Path(sys.argv[2])
settings = case["settings"]
path.mkdir(exist_ok=True)
with open("started", "a") as file:
    print(path.name, os.environ.get("CUDA_VISIBLE_DEVICES"), file=file)
parent = os.getppid()
while Path(f"hold-{path.name}").exists():
    if os.getppid() != parent:
        sys.exit(1)
    time.sleep(0.02)
if settings.get("n_step") == 7:
    sys.exit("the <gearbox> jammed")
score = 100 * float(settings.get("gamma", 0.99)) - 50 * (settings.get("n_step") == 2 and seed < 1000)
steps, every, late = int(settings.get("steps", 100)), int(settings.get("eval_every", 50)), seed % 7
lines = [{"step": step + late, "mean": score - 10 * (step == every)} for step in range(every, steps + 1, every)]
(path / "evaluations.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
outcome = {"seed": seed, "last": score, "best": score + 1, "steps": steps, "seconds": 1.0, "protocol": {}}
outcome |= {"machine": {"cpu": "none", "cores": 1, "device": "gpu:0"}, "versions": {"rlkit": "0.1.0"}}
outcome["agent"] = ("ppo", "sac")[seed % 2] if case["agent"] == "auto" else case["agent"]  # as a race may end
outcome["curve"] = {"steps": [], "seconds": [], "values": []}
(path / "score.json").write_text(json.dumps(outcome))
