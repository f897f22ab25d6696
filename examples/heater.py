"""A water heater that decides each hour whether to heat, and a thermostat to compare with."""

import gymnasium as gym
import numpy as np


class Heater(gym.Env):
    def __init__(self):
        # The observation is the water's temperature and the hour. Action 1 heats.
        self.observation_space = gym.spaces.Box(np.float32([10, 0]), np.float32([90, 23]))
        self.action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.temperature, self.hour = self.np_random.uniform(40, 70), self.np_random.integers(24)
        return np.float32([self.temperature, self.hour]), {}

    def step(self, action):
        price = 1.2 if 7 <= self.hour < 22 else 0.3
        drawn = self.np_random.uniform(0, 0.3 if self.hour in (7, 8, 19, 20) else 0.04)
        self.temperature = min(self.temperature + 10 * action - drawn * (self.temperature - 10), 90)
        self.hour = (self.hour + 1) % 24
        cost = price * action + 0.2 * max(45 - self.temperature, 0)
        return np.float32([self.temperature, self.hour]), -cost, False, False, {}


def thermostat(observation):
    return int(observation[0] < 48)


gym.register("Heater-v0", Heater, max_episode_steps=7 * 24)
