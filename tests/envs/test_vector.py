"""Vector environments that depart from Gymnasium's usual ways."""

import contextlib

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv, VectorEnv

from rlkit.envs.source import EnvSource
from rlkit.envs.spaces import describe
from rlkit.errors import EnvError
from rlkit.spaces.observations import Encoder


class Clock(gym.Env):
    """It shows the time beside a constant, and is truncated at 3. With `reuses`, the time is always in one array."""

    observation_space = spaces.Dict(time=spaces.Box(0, 3, (1,)), constant=spaces.Box(0, 1, (1,)))
    action_space = spaces.Discrete(2)

    def __init__(self, reuses=True):
        self.time, self.reuses = np.zeros(1, np.float32), reuses

    def observe(self):
        return {"time": self.time if self.reuses else self.time.copy(), "constant": np.ones(1, np.float32)}

    def reset(self, *, seed=None, options=None):
        self.time[0] = 0
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        return self.observe(), 0.0, False, self.time[0] == 3, {}


class Remote(VectorEnv):
    """It hides its copies, as one does whose copies are in other processes."""

    def __init__(self, envs):
        for name in ("num_envs", "single_observation_space", "single_action_space", "autoreset_mode", "reset", "step"):
            setattr(self, name, getattr(envs, name))


def final_times(envs):
    with contextlib.closing(EnvSource(envs).make_batch(2, 0)) as batch:
        batch.reset()
        ends = [batch.step([0, 0]).ends for _ in range(30)]
    return {final["time"].item() for each in ends if each for final in each.final_observations}


def test_a_reset_in_the_same_step_does_not_overwrite_the_final_observation():
    envs = SyncVectorEnv([Clock] * 2, autoreset_mode="SameStep")
    assert final_times(envs) == {3}
    assert [type(env) for env in envs.envs] == [Clock] * 2


def test_copies_out_of_reach_are_refused_if_they_overwrite_it():
    assert final_times(Remote(SyncVectorEnv([lambda: Clock(reuses=False)] * 2, autoreset_mode="SameStep"))) == {3}
    with pytest.raises(EnvError, match="Return a copy from step"):
        final_times(Remote(SyncVectorEnv([Clock] * 2, autoreset_mode="SameStep")))


class LikeEnvPool(VectorEnv):
    """Its `observation_space` is that of one copy, and a call gives `batch_size` rows. Every step is truncated."""

    num_envs = 3
    observation_space = single_observation_space = spaces.Discrete(4)
    action_space = single_action_space = spaces.Discrete(2)

    def __init__(self, batch_size=3):
        self.rows = np.arange(batch_size, dtype=np.int32)

    def reset(self, *, seed=None, options=None):
        return self.rows, {"env_id": self.rows, "players": {"env_id": self.rows}}

    def step(self, actions):
        return self.rows + 1, np.ones(3), np.zeros(3, bool), np.ones(3, bool), self.reset()[1]


def test_a_pool_with_discrete_observations_works():
    batch = EnvSource(LikeEnvPool()).make_batch(3, 0)
    encoder = Encoder(describe(batch.observation_space))
    assert encoder(batch.reset().observations)["vector"].argmax(1).tolist() == [0, 1, 2]
    assert encoder(batch.step([0, 0, 0]).ends.final_observations)["vector"].argmax(1).tolist() == [1, 2, 3]


def test_a_pool_in_its_asynchronous_mode_is_refused():
    pool = LikeEnvPool(batch_size=2)
    with pytest.raises(EnvError, match="leave batch_size out"):
        EnvSource(pool).make_batch(3, 0).reset()
    pool.is_async = True  # as EnvPool says of itself
    with pytest.raises(EnvError, match="leave batch_size out"):
        EnvSource(pool).make_batch(3, 0)
