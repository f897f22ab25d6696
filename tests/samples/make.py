"""Writes the samples of format 1 beside this file. Once that format is released, they must stay as they are."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np

import rlkit

HOME = Path(__file__).parent / "format-1"
SETTINGS = {
    "recipe": "none",
    "steps": 100,
    "num_envs": 1,
    "hidden": [4],
    "normalize_obs": True,
    "summaries": ["none"],
    "replay_size": 64,
    "warmup": 20,
    "batch_size": 4,
    "update_every": 10,
    "updates": 1,
    "eval_every": 100,
    "eval_episodes": 1,
    "progress": False,
}

if __name__ == "__main__":
    shutil.rmtree(HOME, ignore_errors=True)
    sys.argv = ["make.py"]  # run.json records the command, which must name no folder of this machine
    run = rlkit.train("dqn", "CartPole-v1", out=HOME / "run", **SETTINGS)
    (run.path / ".lock").unlink(missing_ok=True)
    shutil.copy(run.path / "last.safetensors", HOME / "policy.safetensors")
    observation = [0.1, -0.2, 0.03, 0.4]
    expected = {
        "observation": observation,
        "q": run.agent.policy.outputs(np.array(observation, np.float32))["q"].tolist(),
        "updates": run.agent.updates,
        "replay_actions": run.agent.replay.rows(run.agent.replay.live)["action"].ravel().tolist(),
    }
    (HOME / "expected.json").write_text(json.dumps(expected) + "\n")
