"""Two small tasks, into each of which any one of the same mistakes can be planted."""

import gymnasium as gym
import numpy as np

LIMIT = 20


class Planted(gym.Env):
    """The task is to bring a position to a goal. A subclass says how an action moves it, and what that earns."""

    shared_position = 0.0

    def __init__(self, fault=None):
        self.fault, self.time, self.unseeded = fault, 0, np.random.default_rng()
        self.observation_space = gym.spaces.Box(0, np.inf if fault == "huge" else 10, (2,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=0 if self.fault == "fixed_seed" else seed)
        random = self.unseeded if self.fault == "unseeded" else self.np_random
        self.position, self.goal = random.choice(11, 2, replace=False).astype(float)
        type(self).shared_position = self.position
        if self.fault != "stale_counter":
            self.time = 0
        self.first = self.observe()
        return self.first, {}

    def step(self, action):
        if self.fault == "raises" and self.time == 3:
            raise IndexError("no such cell")
        if self.fault == "shared":
            self.position = type(self).shared_position
        move = self.np_random.integers(-1, 2) if self.fault == "no_effect" else self.move(action)
        self.position += move
        if self.fault != "unclipped":
            self.position = min(max(self.position, 0), 10)
        type(self).shared_position = self.position
        self.time += 1
        arrived = abs(self.position - self.goal) < 0.5
        observation = self.first if self.fault == "stale_observation" else self.observe()
        return observation, self.reward(arrived), *self.ends(arrived), {"is_success": arrived}

    def observe(self):
        goal = {"no_goal": 0, "huge": 1.8e12 * (1 + self.goal), "nan": self.goal if self.time < 3 else np.nan}
        return np.float32([self.position, goal.get(self.fault, self.goal)])

    def reward(self, arrived):
        if self.fault == "random_reward":
            return self.np_random.random()
        if self.fault == "idle_pays":
            return 1.0 if arrived else 0.5
        return 0.0 if self.fault == "no_reward" else self.earn(arrived)

    def ends(self, arrived):
        is_late = self.time >= LIMIT
        faulty = {
            "endless": (False, False),
            "terminates_at_limit": (arrived or is_late, False),
            "swapped_flags": (False, arrived or is_late),
            "random_reward": (False, is_late),
            "ends_at_once": (True, False),
        }
        return faulty.get(self.fault, (arrived, is_late))


class Corridor(Planted):
    """Step left, stay or step right, at a small cost, until the goal pays."""

    action_space = gym.spaces.Discrete(3)

    def move(self, action):
        return max(action, 1) - 1 if self.fault == "half_action" else action - 1

    def earn(self, arrived):
        return 1.0 if arrived else -0.05


class Tank(Planted):
    """Open an inlet and an outlet, and pay for the distance of the level from its goal."""

    action_space = gym.spaces.Box(0, 1, (2,), np.float32)

    def move(self, action):
        return float(action[0] - (0.5 if self.fault == "half_action" else action[1]))

    def earn(self, arrived):
        return -abs(self.position - self.goal) / 10
