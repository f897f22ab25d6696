"""Writes the samples of format 3 into the folder given, with what the rlkit that wrote them knew about them.

The samples in format-3/ must stay as they are.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import safetensors.numpy
from make_format_2 import COMMON, RUNS, outputs, without_folders
from test_formats import transitions

import rlkit

NAMES = ("dqn", "sac", "a3c", "ppo", "images", "memory", "team", "dataset")


def write(name, agent, env, settings):
    run = rlkit.train(agent, env, out=name, **COMMON | settings)
    known = {f"outputs/{key}": x for key, x in outputs(run.agent.policy).items()}
    if run.agent.replay is not None:
        known |= {f"replay/{key}": x for key, x in transitions(run.agent.replay).items()}
    with tempfile.TemporaryDirectory() as scratch:
        later = rlkit.resume(shutil.copytree(run.path, Path(scratch, "run")), steps=160).agent
    known |= {f"resumed/{path}": variable.numpy() for path, variable in later.variables.items()}
    counts = {"counts": json.dumps({"steps": later.steps, "updates": later.updates})}
    known = {key: np.asarray(x, order="C") for key, x in known.items()}
    safetensors.numpy.save_file(known, f"{name}.safetensors", counts)
    without_folders(run.path)


if __name__ == "__main__":
    home = Path(sys.argv[1]).resolve()
    sys.argv = ["make_format_3.py"]  # run.json records the command
    home.mkdir()
    os.chdir(home)
    dataset = Path(shutil.copy(Path(__file__).with_name("format-2") / "data.npz", "."))
    for name in NAMES:
        write(name, *RUNS[name])
    dataset.unlink()
