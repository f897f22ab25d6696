"""Environments for the tests of runs, in a module that other processes can import."""

import json
import os
import signal
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np


class Troubled(gym.Env):
    """Meets a `fault` on its step number `at`; with `once`, only the first of all copies to get there does.

    Each copy notes its first seed in `copies/`, and as it goes whether its process has loaded TensorFlow.
    """

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float32)

    def __init__(self, fault="", at=0, once=False, continuous=False):
        self.action_space = gym.spaces.Box(-1, 1, (1,), np.float32) if continuous else gym.spaces.Discrete(2)
        self.fault, self.at, self.once, self.steps, self.first_seed = fault, at, once, 0, None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.first_seed = seed if self.first_seed is None else self.first_seed
        if self.steps % 100 == 0:
            Path("copies").mkdir(exist_ok=True)
            note = {"pid": os.getpid(), "seed": self.first_seed, "tensorflow": "tensorflow" in sys.modules}
            note["threads"] = os.environ.get("OMP_NUM_THREADS")
            Path(f"copies/.{os.getpid()}").write_text(json.dumps(note))
            Path(f"copies/.{os.getpid()}").replace(f"copies/{os.getpid()}.json")
        return self.np_random.random(2, np.float32), {}

    def step(self, action):
        self.steps += 1
        observation, reward = self.np_random.random(2, np.float32), 1.0
        fault = self.fault if self.steps == self.at and self._may_fail() else ""
        if fault == "raise":
            raise RuntimeError("the gearbox jammed")
        if fault == "exit":
            sys.exit(0)
        if fault == "vanish":
            os._exit(3)
        if fault == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if fault == "hang":
            time.sleep(600)
        if fault == "observation":
            observation[1] = np.nan
        return observation, np.nan if fault == "reward" else reward, self.steps % 10 == 0, False, {}

    def _may_fail(self):
        try:
            Path("failed").touch(exist_ok=not self.once)
        except FileExistsError:
            return False
        return True


class Pictures(gym.Env):
    """Random 8×8 images, in episodes whose rewards and lengths depend on the actions."""

    observation_space = gym.spaces.Box(0, 255, (8, 8), np.uint8)
    action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.total = 0
        return self.np_random.integers(0, 256, (8, 8), np.uint8), {}

    def step(self, action):
        self.total += 1 + int(action)
        return self.np_random.integers(0, 256, (8, 8), np.uint8), float(action), self.total > 23, False, {}


gym.register("Troubled-v0", Troubled, max_episode_steps=100)
gym.register("Pictures-v0", Pictures, max_episode_steps=12)
