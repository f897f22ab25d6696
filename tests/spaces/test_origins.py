"""Observations that are far from 0 keep their small changes."""

import functools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import rlkit
from rlkit.agents import DQN
from rlkit.errors import Error
from rlkit.training.resolving import resolve

EPOCH = 1_700_000_000
SMALL = {"normalize_obs": True, "hidden": [4], "eager": True, "warmup": 100, "replay_size": 100}


class Stamped(gym.Env):
    """It shows a timestamp and the seconds since `start`, for four steps."""

    action_space = spaces.Discrete(2)

    def __init__(self, dtype=np.float64, start=EPOCH):
        self.observation_space, self.start = spaces.Box(0, 2e9, (2,), dtype), start

    def observe(self):
        return np.array([self.start + self.time, self.time], self.observation_space.dtype)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        return self.observe(), 0.0, self.time == 4, False, {}


def origin(env, **settings):
    return resolve("dqn", env, SMALL | settings, {}).agent.obs_origin


def test_only_what_float32_would_blur_gets_an_origin():
    assert origin(Stamped) == origin(functools.partial(Stamped, np.int64)) == {"observation": [EPOCH, 0]}
    assert origin(functools.partial(Stamped, np.float32)) == origin(functools.partial(Stamped, start=100)) == {}
    assert origin(Stamped, normalize_obs=False) == {}


@pytest.mark.parametrize(
    ("given", "message"), [({"time": [1]}, "not read"), ({"observation": [1]}, "must be 2 finite")]
)
def test_an_origin_that_does_not_fit_is_refused(given, message):
    with pytest.raises(Error, match=message):
        origin(Stamped, obs_origin=given)


def test_it_goes_with_the_run_its_policy_and_its_weights():
    later = functools.partial(Stamped, start=EPOCH + 1000)
    rlkit.train("dqn", Stamped, steps=16, num_envs=1, eval_every=0, out="run", summaries="none", **SMALL)
    run = rlkit.resume("run", env=Stamped, steps=64)
    assert set(run.agent.replay.rows(run.agent.replay.live)["obs/vector"][:, 0]) == {0, 1, 2, 3}
    assert origin(later, init_from="run") == {"observation": [EPOCH, 0]}

    policy, batch = rlkit.load_policy("run"), np.float64([[EPOCH + 1, 2], [EPOCH + 3, 2]])
    values = np.array([policy.outputs(obs)["q"] for obs in batch])
    assert np.abs(values[0] - values[1]).max() > 1e-3
    np.testing.assert_allclose(rlkit.to_keras(policy)(batch)["q"], values, atol=1e-5)


def test_the_own_loop_takes_it_from_its_first_observation():
    env = Stamped()
    agent = DQN(env.observation_space, env.action_space, **SMALL)
    agent.act(env.reset()[0])
    agent.policy.save("policy.safetensors")
    inputs, _ = rlkit.load_policy("policy.safetensors").model.encode([env.step(0)[0]], None)
    assert inputs["vector"].tolist() == [[1, 1]]
