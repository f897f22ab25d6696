"""Trains on an environment of your own: walk along a corridor to its right end."""

import gymnasium as gym

import rlkit


class Corridor(gym.Env):
    def __init__(self, length=5):
        self.length = length
        self.observation_space = gym.spaces.Discrete(length)
        self.action_space = gym.spaces.Discrete(2)  # left, right

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = 0
        return self.position, {}

    def step(self, action):
        self.position = max(self.position + (1 if action == 1 else -1), 0)
        return self.position, -1.0, self.position == self.length - 1, False, {}


if __name__ == "__main__":
    # Anything that makes an environment will do, such as `lambda: Corridor(length=8)`.
    run = rlkit.train("dqn", Corridor, steps=3000, max_episode_steps=20, hidden=[32], gamma=0.9, target_period=100)
    print("Actions:", [int(run.policy.act(position)) for position in range(4)])
