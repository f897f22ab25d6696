"""The environments of the sample runs that no registered id provides. They must stay as they are."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Spot(gym.Env):
    """A bright spot on a noisy 6x6 screen shows which action pays. Without `bounded`, pixels are large floats."""

    action_space = spaces.Discrete(2)

    def __init__(self, bounded=True):
        self.bounded = bounded
        pixels, floats = spaces.Box(0, 255, (1, 6, 6), np.uint8), spaces.Box(-np.inf, np.inf, (1, 6, 6), np.float32)
        self.observation_space = pixels if bounded else floats

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.show(), {}

    def step(self, action):
        self.time += 1
        reward = float(action == self.side)
        return self.show(), reward, self.time >= 7 and self.side == 1, False, {}

    def show(self):
        self.side = int(self.np_random.integers(2))
        screen = self.np_random.integers(0, 40, (1, 6, 6)).astype(self.observation_space.dtype)
        screen[0, 2, 5 * self.side] = 250
        return screen


class Crowd(gym.Env):
    """The entry `side` shows which action pays. Beside it is a Sequence, which format 2 left out."""

    observation_space = spaces.Dict(side=spaces.Box(0, 1), others=spaces.Sequence(spaces.Box(0, 1)))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.show(), {}

    def step(self, action):
        reward = float(action == (self.side > 0.5))
        return self.show(), reward, False, False, {}

    def show(self):
        self.side = self.np_random.random()
        return {"side": np.float32([self.side]), "others": (np.float32([0.5]),)}


gym.register("Spot-v0", Spot)
gym.register("Crowd-v0", Crowd)
