"""A batched simulator in NumPy, with the physics of Gymnasium's CartPole-v1 (Barto, Sutton and Anderson, 1983)."""

from typing import Any

import gymnasium as gym
import numpy as np

GRAVITY, FORCE, SECONDS = 9.8, 10.0, 0.02
POLE_MASS, TOTAL_MASS, HALF_LENGTH = 0.1, 1.1, 0.5
TRACK, STEEPEST, TIME_LIMIT = 2.4, 0.2095, 500


class Poles(gym.vector.VectorEnv):
    """A row whose episode has ended starts a new one with its next step."""

    metadata = {"autoreset_mode": gym.vector.AutoresetMode.NEXT_STEP}  # noqa: RUF012
    single_observation_space = gym.spaces.Box(-np.inf, np.inf, (4,), np.float32)
    single_action_space = gym.spaces.Discrete(2)
    max_episode_steps = TIME_LIMIT

    def __init__(self, num_envs: int = 1024) -> None:
        self.num_envs = num_envs
        self.observation_space = gym.vector.utils.batch_space(self.single_observation_space, num_envs)
        self.action_space = gym.vector.utils.batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        self.rng = np.random.default_rng(seed)
        self.state = self.rng.uniform(-0.05, 0.05, (4, self.num_envs))
        self.time, self.ended = np.zeros(self.num_envs, int), np.zeros(self.num_envs, bool)
        return self.state.T.astype(np.float32), {}

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict]:
        _, speed, angle, spin = self.state
        cos, sin = np.cos(angle), np.sin(angle)
        push = (actions * (2 * FORCE) - FORCE + POLE_MASS * HALF_LENGTH * spin * spin * sin) / TOTAL_MASS
        turn = (GRAVITY * sin - cos * push) / (HALF_LENGTH * (4 / 3 - POLE_MASS * cos * cos / TOTAL_MASS))
        acceleration = push - POLE_MASS * HALF_LENGTH * turn * cos / TOTAL_MASS
        self.state = self.state + SECONDS * np.stack([speed, acceleration, spin, turn])
        self.time += 1
        restarted = self.ended
        self.state[:, restarted], self.time[restarted] = self.rng.uniform(-0.05, 0.05, (4, restarted.sum())), 0
        fell, late = (abs(self.state[0]) > TRACK) | (abs(self.state[2]) > STEEPEST), self.time >= TIME_LIMIT
        self.ended = fell | late
        return self.state.T.astype(np.float32), 1.0 - restarted, fell, late, {}
