"""Entries of an observation that cannot be encoded."""

import functools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import rlkit
from rlkit.agents import DQN
from rlkit.errors import EnvError, SpaceError
from rlkit.training.resolving import resolve


class Errand(gym.Env):
    """One step, under one of `orders`."""

    action_space = spaces.Discrete(2)

    def __init__(self, orders=("go",), space=None):
        self.orders = orders
        self.observation_space = spaces.Dict(place=spaces.Discrete(2), order=space or spaces.Text(9))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = {"place": 0, "order": str(self.np_random.choice(self.orders))}
        return self.shown, {}

    def step(self, action):
        return self.shown, 1.0, True, False, {}


@pytest.mark.parametrize("space", [spaces.Graph(spaces.Discrete(2), None), spaces.OneOf([spaces.Discrete(2)])], ids=str)
def test_an_entry_that_is_no_text_is_refused_unless_it_is_left_out(space):
    env = functools.partial(Errand, space=space)
    with pytest.raises(SpaceError, match=r"entry order is a .*obs_keys=\['place'\]"):
        resolve("dqn", env, {}, {})
    assert resolve("dqn", env, {"obs_keys": ["place"]}, {}).agent.obs_keys == ("place",)


def test_a_text_brings_a_warning_and_stops_training_if_it_varies(train):
    varying = functools.partial(Errand, ("go", "stay"))
    with pytest.warns(UserWarning, match="entry order is text"):
        policy = train(Errand, warmup=100).policy
        with pytest.raises(EnvError, match="cannot read text"):
            train(varying, out="varying")
    assert (
        rlkit.evaluate(policy, varying).mean == train(varying, obs_keys=["place"], warmup=100, out="asked").score == 1
    )


def test_the_own_loop_does_the_same():
    with pytest.warns(UserWarning, match="entry order is text"):
        agent = DQN(Errand().observation_space, Errand.action_space, hidden=[4], eager=True)
    go, stay = ({"place": np.int64(0), "order": order} for order in ("go", "stay"))
    agent.observe(go, 0, 1.0, go, True, False)
    with pytest.raises(SpaceError, match="was 'go' and is now 'stay'"):
        agent.observe(stay, 0, 1.0, stay, True, False)
