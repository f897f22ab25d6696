"""A resume repeats recorded actions on a simulator, and never on what may be a real device."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv

from rlkit.training.resolving import resolve

ALONE = {"num_envs": 1, "eval_every": 0}


class Arm(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, np.inf, (1,)), gym.spaces.Discrete(2)
    moves = 0

    def read(self):
        return np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        return self.read(), {}

    def step(self, action):
        Arm.moves += 1
        return self.read(), 0.0, False, False, {}


class NoisyArm(Arm):
    readings = itertools.count()

    def read(self):
        return np.float32([next(self.readings)])


class RealCartPole(CartPoleEnv):
    pass


def declared(simulator):
    return type("Declared", (Arm,), {"metadata": {"simulator": simulator}})


@pytest.mark.parametrize(
    ("env", "settings", "is_rebuilt"),
    [
        (Arm, ALONE, False),
        (Arm, {"num_envs": 1, "eval_env": "CartPole-v1"}, False),
        (RealCartPole, ALONE, False),
        (NoisyArm, {"num_envs": 2}, False),
        (declared(False), {"num_envs": 2}, False),
        (declared(True), ALONE, True),
        (Arm, {"num_envs": 2, "eval_every": 0}, True),
        (Arm, {"num_envs": 1}, True),
        ("CartPole-v1", ALONE, True),
        (lambda: gym.make("CartPole-v1"), ALONE, True),
        ("mpe2.simple_spread_v4:parallel_env", ALONE, True),
    ],
)
def test_actions_are_repeated_only_on_a_simulator(env, settings, is_rebuilt):
    source = resolve("dqn", env, settings, {}).source
    before, after = (source.make_batch(settings["num_envs"], 0) for _ in range(2))
    before.reset()
    for _ in range(3):
        last = before.step([0] * before.num_envs)
    Arm.moves = 0
    rebuilt = after.rebuild(before.get_state())
    if is_rebuilt:
        np.testing.assert_equal(rebuilt.observations, last.observations)
    else:
        assert rebuilt is None and Arm.moves == 0
