import functools
import sys
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest

import rlkit
import rlkit.envs.probes
from rlkit.training.resolving import resolve

BRIEF = {
    "recipe": "none",
    "steps": 40,
    "num_envs": 2,
    "eval_every": 40,
    "eval_episodes": 2,
    "summaries": "none",
    "eager": True,
    "hidden": [4],
    "replay_size": 200,
    "warmup": 20,
    "batch_size": 4,
    "update_every": 20,
    "updates": 1,
    "progress": False,
}


@pytest.fixture
def train(tmp_path):
    """Trains DQN for a moment."""
    return functools.partial(rlkit.train, "dqn", out=tmp_path / "run", **BRIEF)


@pytest.fixture
def make_batch():
    """Two training environments, as a new run makes them."""
    return lambda env, **settings: resolve("dqn", env, settings, {}).source.make_batch(2, 0)


@pytest.fixture
def ends_of():
    """Lists the rows in which something ended during a step, each with its kind, final observation and mask."""
    kinds = {(1, 1, 1): "terminated", (1, 0, 1): "truncated", (0, 1, 1): "life", (1, 1, 0): "reset"}

    def listed(step):
        if (ends := step.ends) is None:
            return []
        found = {
            row: SimpleNamespace(env=row, kind=kinds[ends.is_last[row], ends.is_terminal[row], ends.valid[row]])
            for row in np.flatnonzero(ends.is_last | ends.is_terminal | ~ends.valid).tolist()
        }
        for index, row in enumerate(np.flatnonzero(ends.is_last & ends.valid)):
            if not isinstance(ends.final_observations, dict):
                found[row].observation = ends.final_observations[index]
            found[row].mask = None if ends.final_masks is None else ends.final_masks[index]
        return list(found.values())

    return listed


@pytest.fixture
def flags():
    """The same settings, as words of a command."""
    return [f"--{key}={value[0] if isinstance(value, list) else value}" for key, value in BRIEF.items()]


@pytest.fixture
def module(monkeypatch):
    """Writes `mine.py` in the current folder. What importing it leaves behind is undone afterwards."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "argv", list(sys.argv))
    known = set(gym.registry)
    header = "import os, sys\nimport gymnasium as gym\nfrom rlkit.envs.probes import Constant\n"
    yield lambda text: Path("mine.py").write_text(header + text)
    sys.modules.pop("mine", None)
    for name in gym.registry.keys() - known:
        del gym.registry[name]
