"""Writes the samples of format 2 into the folder given, with what the rlkit that wrote them knew about them.

Those in format-2/ came from commit e27711b, whose internals this reads. With commit 2664471 and the argument
`images`, it wrote format-1-images/. The samples must stay as they are.
"""

import json
import os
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
EPOCHS = {"rollout_length": 8, "batch_size": 8, "epochs": 2, "overlap": True}
MEMORY = {"memory": "gru", "memory_size": 2}
CONV = {"layers": [{"name": "conv", "kind": "conv", "filters": 2, "stride": 3, "activation": "tanh"}]}
SPOT, TEAM = "sample_envs:Spot-v0", "rlkit.envs.team_probes:Shifts"
RUNS = {
    "dqn": ("dqn", "CartPole-v1", REPLAY | {"prioritized": True, "n_step": 2, "target_period": 40, "eval_every": 48}),
    "ddpg": ("ddpg", "Pendulum-v1", REPLAY | {"noise_kind": "ou"}),
    "td3": ("td3", "Pendulum-v1", REPLAY | {"num_critics": 3}),
    "sac": ("sac", "Pendulum-v1", REPLAY | {"atoms": 5, "noise_hold": 4}),
    "a3c": ("a3c", "CartPole-v1", MEMORY | {"rollout_length": 4}),
    "ppo": ("ppo", "Pendulum-v1", EPOCHS),
    "images": (
        "dqn",
        SPOT,
        REPLAY | CONV | {"frame_stack": 2, "random_shift": 1, "clip_reward": True},
    ),
    "memory": ("dqn", "CartPole-v1", REPLAY | MEMORY | {"sequence_length": 2, "burn_in": 2}),
    "hindsight": ("dqn", "Probe/BitFlip-v0", REPLAY | {"her": True, "n_step": 2, "env_kwargs": {"bits": 3}}),
    "team": ("dqn", TEAM, REPLAY | {"agent_id": True}),
    "central-critic": ("ppo", TEAM, EPOCHS | {"global_state": True, "agent_id": True}),
    "dataset": ("td3", "Pendulum-v1", REPLAY | {"dataset": "data.npz", "offline_updates": 6}),
    "cloning": ("ppo", "Pendulum-v1", EPOCHS | {"dataset": "data.npz", "offline_updates": 4}),
    "sequence": ("dqn", "sample_envs:Crowd-v0", REPLAY),
    "revision-1": ("dqn", SPOT, REPLAY | CONV | {"revision": 1}),
}
IMAGE_RUNS = {
    "pixels": ("dqn", SPOT, REPLAY | CONV | {"frame_stack": 2}),
    "floats": ("a3c", SPOT, CONV | {"rollout_length": 4, "env_kwargs": {"bounded": False}}),
}
SUITE = """
seeds = [1]
episodes = 3

[rows.small]
agent = "a3c"
env = "CartPole-v1"
settings = { steps = 40, recipe = "none", hidden = [3], eval_every = 0 }
"""


def outputs(policy):
    """What the policy computes for the first observation of the episode with seed 0."""
    observation, _ = policy.make_env().reset(seed=0)
    found = policy.outputs(observation)
    return found.get("steady", found)


def without_folders(run):
    """A run names its dataset by its absolute path."""
    (run / ".lock").unlink(missing_ok=True)
    for file in (run / "config.toml", run / "run.json"):
        file.write_text(file.read_text().replace(f"{Path.cwd()}/", ""))


def gathered(buffer):
    """All transitions in a replay buffer of commit e27711b."""
    return buffer.gather(np.array(buffer.live), 1, 1.0)


def write(name, agent, env, settings, read_replay):
    """Trains a sample run. `read_replay` returns the transitions in a buffer of the rlkit that is installed."""
    run = rlkit.train(agent, env, out=name, **COMMON | settings)
    known = {f"outputs/{key}": np.asarray(x) for key, x in outputs(run.agent.policy).items()}
    if (buffer := getattr(run.agent, "replay", None)) is not None:
        known |= {f"replay/{k}": x for k, x in read_replay(buffer).items()}
    with tempfile.TemporaryDirectory() as scratch:
        later = rlkit.resume(shutil.copytree(run.path, Path(scratch, "run")), steps=160).agent
    known |= {f"resumed/{path}": variable.numpy() for path, variable in later.variables.items()}
    counts = {"counts": json.dumps({"steps": later.steps, "updates": later.updates})}
    known = {key: np.asarray(x, order="C") for key, x in known.items()}
    safetensors.numpy.save_file(known, f"{name}.safetensors", counts)
    without_folders(run.path)


if __name__ == "__main__":
    home, only_images = Path(sys.argv[1]), sys.argv[2:] == ["images"]
    sys.argv = ["make_format_2.py"]  # run.json records the command
    home.mkdir()
    os.chdir(home)
    for name, run in (IMAGE_RUNS if only_images else RUNS).items():
        if name == "dataset":
            rlkit.record("ddpg", "data.npz", episodes=3, noise=0.3)
        write(name, *run, gathered)
    if not only_images:
        Path("small.toml").write_text(SUITE)
        rlkit.bench("small.toml", out="suite")
        shutil.rmtree("suite/runs")
