"""Tiny tasks with known answers, which show in seconds whether an agent learns the right thing.

Importing this module registers them with Gymnasium. rlkit does that itself for an id such as `Probe/Cue-v0`.
"""

from __future__ import annotations

import time
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

Result = tuple[Any, float, bool, bool, dict[str, Any]]


class Probe(gym.Env[Any, Any]):
    """Counts episodes and steps. With `continuous`, the action is one number in [-1, 1]; else 0 or 1."""

    def __init__(self, continuous: bool = False, size: int = 1, bound: float = 1.0) -> None:
        self.observation_space = spaces.Box(-bound, bound, (size,), np.float32)
        self.action_space = spaces.Box(-1, 1, (1,), np.float32) if continuous else spaces.Discrete(2)
        self.episode, self.time, self.sign = -1, 0, 1.0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.episode, self.time = self.episode + 1, 0
        self.sign = 1.0 if self.np_random.random() < 0.5 else -1.0
        return np.array(self.observe(), np.float32), {}

    def step(self, action: Any) -> Result:
        self.time += 1
        choice = 2.0 * action - 1 if isinstance(self.action_space, spaces.Discrete) else action[0]
        reward, terminated, truncated = self.judge(float(choice))
        return np.array(self.observe(), np.float32), reward, terminated, truncated, {}

    def observe(self) -> list[float]:
        raise NotImplementedError

    def judge(self, choice: float) -> tuple[float, bool, bool]:
        """The reward and the two flags for a choice in [-1, 1]."""
        raise NotImplementedError


class Constant(Probe):
    """One state and a reward of 1, truncated after `length` steps: the value is 1 / (1 - γ).

    With `terminate`, the last step sets both flags. Each step sleeps for `delay` seconds.
    """

    def __init__(self, continuous: bool = False, length: int = 5, terminate: bool = False, delay: float = 0.0) -> None:
        super().__init__(continuous)
        self.length, self.terminate, self.delay = length, terminate, delay

    def observe(self) -> list[float]:
        return [1.0]

    def judge(self, choice: float) -> tuple[float, bool, bool]:
        if self.delay:
            time.sleep(self.delay)
        last = self.time >= self.length
        return 1.0, last and self.terminate, last


class Counting(Probe):
    """The observation is (episode, step) and the reward is the step.

    Episodes last 1, 2, ... `longest` steps in turn. Even ones terminate and odd ones are truncated.
    """

    def __init__(self, continuous: bool = False, longest: int = 6) -> None:
        super().__init__(continuous, size=2, bound=np.inf)
        self.longest = longest

    def observe(self) -> list[float]:
        return [self.episode, self.time]

    def judge(self, choice: float) -> tuple[float, bool, bool]:
        last = self.time > self.episode % self.longest
        return float(self.time), last and self.episode % 2 == 0, last and self.episode % 2 == 1


class Cue(Probe):
    """Shows -1 or 1, then zeros for `wait` steps. The last action earns itself times the cue.

    The best return is 1. With `wait` above 0, a policy without memory earns 0 on average.
    """

    def __init__(self, continuous: bool = False, wait: int = 0) -> None:
        super().__init__(continuous)
        self.wait = wait

    def observe(self) -> list[float]:
        return [self.sign if self.time == 0 else 0.0]

    def judge(self, choice: float) -> tuple[float, bool, bool]:
        last = self.time > self.wait
        return choice * self.sign if last else 0.0, last, False


class Tools(gym.Env[Any, Any]):
    """One step: choose one of three tools, and a force. Each tool has its own right force, and the best return is 1.

    The observation names a tool that is broken and earns nothing, and the mask takes away one of the other two. The
    third earns 1 less the distance from its right force. The observation does not tell which tool that is, so a
    policy whose force ignores its own choice earns at most 0.6.
    """

    FORCES = (-0.6, 0.0, 0.6)

    def __init__(self) -> None:
        self.observation_space = spaces.Discrete(3)
        self.action_space = spaces.Dict(tool=spaces.Discrete(3), force=spaces.Box(-1, 1, (1,), np.float32))
        self.broken = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.broken, missing, _ = self.np_random.permutation(3).tolist()
        return self.broken, {"action_mask": {"tool": (np.arange(3) != missing).astype(np.int8), "force": None}}

    def step(self, action: Any) -> Result:
        miss = abs(float(action["force"][0]) - self.FORCES[action["tool"]])
        return self.broken, 0.0 if action["tool"] == self.broken else max(1 - miss, 0.0), True, False, {}


class BitFlip(gym.Env[Any, Any]):
    """Flip one of `bits` bits at each step, until they match a random goal (Andrychowicz et al., 2017).

    Each step earns -1 but the one that gets there, and there are `bits` steps. Without hindsight, an agent hardly
    ever sees a success.
    """

    def __init__(self, bits: int = 15) -> None:
        keys = ("observation", "achieved_goal", "desired_goal")
        self.observation_space = spaces.Dict({key: spaces.MultiBinary(bits) for key in keys})
        self.action_space = spaces.Discrete(bits)
        self.bits, self.goal, self.time = np.zeros(bits, np.int8), np.zeros(bits, np.int8), 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.goal, self.time = self.bits, 0
        while (self.bits == self.goal).all():
            self.bits, self.goal = self.np_random.integers(0, 2, (2, len(self.bits)), np.int8)
        return self._observe(), {}

    def step(self, action: Any) -> Result:
        self.bits[action], self.time = 1 - self.bits[action], self.time + 1
        reached = bool(self.compute_terminated(self.bits, self.goal, {}))
        out_of_time = not reached and self.time >= len(self.bits)
        return self._observe(), reached - 1.0, reached, out_of_time, {"is_success": reached}

    def compute_reward(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> Any:
        return self.compute_terminated(achieved_goal, desired_goal, info) - 1.0

    def compute_terminated(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> Any:
        return (achieved_goal == desired_goal).all(-1)

    def _observe(self) -> dict[str, np.ndarray]:
        return {"observation": self.bits.copy(), "achieved_goal": self.bits.copy(), "desired_goal": self.goal.copy()}


def blind_pendulum(render_mode: str | None = None) -> gym.Env[Any, Any]:
    """Pendulum with its velocity hidden."""
    env = gym.make("Pendulum-v1", render_mode=render_mode).unwrapped
    space = spaces.Box(-1, 1, (2,), np.float32)
    return gym.wrappers.TransformObservation(env, lambda observation: observation[:2], space)


def blind_cartpole(render_mode: str | None = None) -> gym.Env[Any, Any]:
    """CartPole with its two velocities hidden, which takes memory to balance."""
    env = gym.make("CartPole-v1", render_mode=render_mode).unwrapped
    full: Any = env.observation_space
    space = spaces.Box(full.low[::2], full.high[::2], dtype=np.float32)
    return gym.wrappers.TransformObservation(env, lambda observation: observation[::2], space)


for _name in ("Constant", "Counting", "Cue", "Tools", "BitFlip"):
    gym.register(f"Probe/{_name}-v0", f"{__name__}:{_name}")
gym.register("Probe/BlindCartPole-v0", f"{__name__}:blind_cartpole", max_episode_steps=500)
gym.register("Probe/BlindPendulum-v0", f"{__name__}:blind_pendulum", max_episode_steps=200)
