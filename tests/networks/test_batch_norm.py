"""Rows that are not valid stay out of BatchNorm's statistics."""

import numpy as np
import pytest
from gymnasium import spaces

import rlkit
from rlkit.agents import DQN
from rlkit.envs.team_probes import Shifts
from rlkit.networks.keras_batch_norm import counting_only
from rlkit.system.backend import keras, tf

NORM = [{"name": "norm", "kind": "batch_norm", "momentum": 0}]
PLAIN = {"normalize_obs": False, "eager": True, "warmup": 0, "update_every": 1, "updates": 1}


def moving_mean(agent):
    (variable,) = rlkit.scope_vars(agent, "q/online/**/moving_mean").values()
    return variable.numpy()


@pytest.mark.parametrize("is_keras", [False, True])
def test_a_learning_pass_gives_what_it_would_on_the_valid_rows_alone(is_keras):
    model = keras.Sequential([keras.Input((2,)), keras.layers.BatchNormalization(momentum=0)])
    torso = {"torso": model} if is_keras else {"layers": NORM}
    agent = DQN(spaces.Box(-99, 99, (2,)), spaces.Discrete(2), **PLAIN, **torso)
    x, valid = tf.constant([[1.0, 2], [99, 99], [3, 8]]), tf.constant([True, False, True])
    alone = agent.networks["q/online"]({"vector": x[valid]}, training=True)["q"]
    with counting_only(valid):
        among_others = agent.networks["q/online"]({"vector": x}, training=True)["q"]
    np.testing.assert_allclose(among_others[valid], alone, atol=1e-5)
    assert moving_mean(agent) == pytest.approx([2, 5])


def test_the_padding_of_a_replayed_sequence_is_left_out():
    memory = {"memory": "gru", "memory_size": 2, "sequence_length": 4, "burn_in": 1, "batch_size": 4}
    agent = DQN(spaces.Box(-99, 99, (1,)), spaces.Discrete(2), layers=NORM, **PLAIN, **memory)
    agent.observe([3.0], 0, 1, [50.0], True, False)
    agent.update()
    assert moving_mean(agent) == pytest.approx([3])


def test_an_absent_member_of_a_team_is_left_out():
    seen = []

    def look(batch, outputs):
        seen.append((batch.obs["vector"].numpy(), batch.valid.numpy()))
        return 0.0

    settings = {"steps": 1, "num_envs": 1, "rollout_length": 12, "eval_every": 0, "summaries": "none", "shared": True}
    run = rlkit.train("a3c", Shifts, layers=NORM, metrics={"look": look}, normalize_obs=False, eager=True, **settings)
    (variable,), (obs, valid) = rlkit.scope_vars(run.agent, "**/moving_mean").values(), seen[0]
    assert variable.numpy() == pytest.approx(obs[valid].mean(0)) and obs[valid].mean(0) != pytest.approx(obs.mean(0))
