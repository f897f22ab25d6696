from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium.spaces import Discrete

from rlkit.config.schedules import Schedule
from rlkit.envs.spaces import describe
from rlkit.policy.exploration import Actor, HeldEpsilonGreedy
from rlkit.policy.heads import Categorical
from rlkit.spaces.actions import action_encoder_for


def test_a_large_batch_gets_the_actions_that_its_rows_would_get_in_turn():
    encoder = action_encoder_for({"kind": "discrete", "shape": [], "dtype": "int64", "sizes": [3], "starts": [0]})
    logits, rng = np.random.default_rng(0).normal(size=(500, 3)), np.random.default_rng(1)
    in_turn = [Categorical().sample(encoder, {"logits": row[None]}, None, rng)[0] for row in logits]
    together = Categorical().sample(encoder, {"logits": logits}, None, np.random.default_rng(1))
    np.testing.assert_array_equal(together, in_turn)


def test_a_random_action_is_held_for_a_while():
    model = SimpleNamespace(head=None, action_encoder=action_encoder_for(describe(Discrete(50))), run=None)
    model.initial_state, model.run = lambda count: None, lambda inputs, state: ({"q": np.eye(50)[[0] * 4000]}, None)
    actor, explore = Actor(model, 4000, 0), HeldEpsilonGreedy(Schedule.parse("piecewise:0=1,1=0"), 0, longest=3)
    actions = np.hstack([explore.choose(actor, {}, None, step) for step in range(4)])
    explored = actions[actions[:, 0] > 0]
    still = (explored == explored[:, :1]).mean(0)  # the zeta distribution has 6 / π² at 1, and a quarter of that at 2
    assert still == pytest.approx([1, 0.392, 0.24, 0], abs=0.03)
