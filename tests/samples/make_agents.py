"""Writes a small run of each agent into the folder given, with what the rlkit that wrote it knew about it.

The samples in format-1-agents/ came from commit 2664471, whose internals this reads. They must stay as they are.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import safetensors.numpy

import rlkit

COMMON = {"recipe": "none", "steps": 96, "num_envs": 2, "hidden": [3], "normalize_obs": True, "max_episode_steps": 13}
COMMON |= {"summaries": ["none"], "eval_every": 0, "progress": False, "lr": 0.01, "seed": 5}
REPLAY = {"replay_size": 64, "warmup": 16, "batch_size": 4, "update_every": 16, "updates": 3}
DROPOUT = [{"name": "dense", "kind": "dense", "units": 3, "activation": "tanh"}, {"name": "drop", "kind": "dropout"}]
RUNS = {
    "dqn": ("CartPole-v1", REPLAY | {"prioritized": True, "n_step": 2, "target_period": 40, "layers": DROPOUT}),
    "ddpg": ("Pendulum-v1", REPLAY | {"noise_kind": "ou"}),
    "td3": ("Pendulum-v1", REPLAY),
    "sac": ("Pendulum-v1", REPLAY),
    "a3c": ("CartPole-v1", {"memory": "gru", "memory_size": 2, "rollout_length": 4}),
    "ppo": ("Pendulum-v1", {"rollout_length": 8, "batch_size": 8, "epochs": 2, "overlap": True}),
}


def moments(agent):
    """Adam's moments, by the path of their variable."""
    for descent in agent.learner.descents:
        (adam,) = descent.optimizers
        for path, first, second in zip(descent.variables, adam._momentums, adam._velocities):
            yield from ((f"momentum/{path}", first.numpy()), (f"velocity/{path}", second.numpy()))


if __name__ == "__main__":
    home, sys.argv = Path(sys.argv[1]), ["make_agents.py"]  # run.json records the command
    for name, (env, settings) in RUNS.items():
        run = rlkit.train(name, env, out=home / name, **COMMON | settings)
        (run.path / ".lock").unlink(missing_ok=True)
        observation = np.array([0.1, -0.2, 0.03, 0.4][: 4 if env == "CartPole-v1" else 3], np.float32)
        known = {f"outputs/{key}": np.asarray(x) for key, x in run.agent.policy.outputs(observation).items()}
        known |= dict(moments(run.agent)) | {"observation": observation}
        with tempfile.TemporaryDirectory() as scratch:
            later = rlkit.resume(shutil.copytree(run.path, Path(scratch, "run")), steps=160).agent
        known |= {f"resumed/{path}": variable.numpy() for path, variable in later.variables.items()}
        counts = {"counts": json.dumps({"steps": later.steps, "updates": later.updates})}
        safetensors.numpy.save_file(known, home / f"{name}.safetensors", counts)
