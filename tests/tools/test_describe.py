import re
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import rlkit
from rlkit.agents import A3C, DQN
from rlkit.system.backend import keras

BRIEF = {"steps": 16, "eval_every": 0, "recipe": "none", "progress": False, "summaries": "none", "eager": True}


class Mixed(gym.Env):
    observation_space = spaces.Dict(
        {
            "camera": spaces.Box(0, 255, (3, 6, 7), np.uint8),
            "cell": spaces.Discrete(100, start=5),
            "name": spaces.Text(1, charset="a"),
            "rest": spaces.Tuple([spaces.MultiBinary(2), spaces.MultiDiscrete([2, 3]), spaces.Box(-np.inf, 1, ())]),
        }
    )
    action_space = spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, True, False, {}


def test_an_agent_shows_its_layers_variables_and_totals():
    agent = DQN(spaces.Box(-1, 1, (4,)), spaces.Discrete(2), hidden=[8], dueling=False, freeze="q/online/torso")
    found = rlkit.describe_model(agent)
    assert found.layers[:2] == [("q/online/torso/dense1", "dense, relu", (8,)), ("q/online/head", "dense", (2,))]
    assert found.variables[0] == ("q/online/torso/dense1/kernel", (4, 8), 32, False)
    assert [row.path for row in found.variables] == list(rlkit.scope_vars(agent))
    assert [row.path for row in found.variables if row.trains] == ["q/online/head/kernel", "q/online/head/bias"]
    assert (found.total, found.trainable) == (2 * (40 + 18), 18)
    assert str(found).endswith("116 parameters in 8 variables: 18 train and 98 do not.")
    assert rlkit.describe_model(agent.policy).total == 58


def test_a_run_on_a_callable_shows_critics_targets_freezing_and_the_layout(cli):
    run = rlkit.train("ddpg", Mixed, out="run", hidden=[4], replay_size=99, freeze="actor/online/torso", **BRIEF)
    outcome = cli("describe", "run")
    assert (outcome.code, outcome.out) == (0, f"{rlkit.describe_model(run.agent)}\n")
    assert "6x7 image with 3 channels (chw)" in outcome.out
    assert re.search(r"^actor/online/torso/conv1 +conv, relu +\(4, 5, 16\)$", outcome.out, re.M)
    for path, trains in (
        ("critic/online/0/head", "yes"),
        ("critic/target/0/head", "no"),
        ("actor/online/torso/dense1", "no"),
    ):
        assert re.search(rf"^{path}/bias +\(\d,\) +\d +{trains}$", outcome.out, re.M)
    alone = cli("describe", "run/last.safetensors").out
    assert "actor/online/head/bias" in alone and "critic" not in alone and "(chw)" in alone


def test_a_run_with_an_own_torso_shows_the_layers_inside():
    layers = keras.layers
    torso = keras.Sequential([keras.Input((4,)), layers.Dense(3, name="old", trainable=False), layers.Dense(5)])
    run = rlkit.train("dqn", "CartPole-v1", torso=torso, replay_size=99, **BRIEF)
    found = rlkit.describe_model(run.path)
    assert found == rlkit.describe_model(run.agent)
    assert ("q/target/torso/old", "Dense", (3,)) in found.layers
    for variables in (found.variables, rlkit.describe_model(run.policy).variables):
        assert ("q/online/torso/old/kernel", (4, 3), 12, False) in variables
        assert ("q/online/torso/dense/kernel", (3, 5), 15, True) in variables


def test_a_torso_whose_class_is_not_imported_still_shows_every_variable():
    class Doubling(keras.Layer):
        def call(self, x):
            return 2 * x

    torso = keras.Sequential([keras.Input((3,)), Doubling(), keras.layers.Dense(3, name="mix")])
    with keras.saving.custom_object_scope({"Doubling": Doubling}):
        run = rlkit.train("ddpg", "Pendulum-v1", torso=torso, replay_size=99, freeze="actor/online/torso/mix", **BRIEF)
    found = rlkit.describe_model(run.path)
    assert found.variables == rlkit.describe_model(run.agent).variables
    assert ("critic/target/0/torso", "keras", (3,)) in found.layers and "inside the torso" in found.notes[0]


def test_a_run_whose_agent_is_not_installed_shows_its_policy_and_says_so():
    class Mine(A3C):
        pass

    run = rlkit.train(Mine, "CartPole-v1", hidden=[4], num_envs=1, **BRIEF)
    found = rlkit.describe_model(run.path)
    assert "policy alone" in found.notes[0] and "no agent 'mine'" in found.notes[0]
    assert [row.path for row in found.variables] == list(run.policy.weights)


def test_keras_models_of_every_style():
    class Outer(keras.Model):
        def __init__(self):
            super().__init__()
            self.inner = keras.Sequential([keras.layers.Dense(3), keras.layers.BatchNormalization(name="norm")])
            self.last = keras.layers.Dense(2)

        def call(self, x):
            return self.last(self.inner(x))

    model = Outer()
    with pytest.raises(rlkit.Error, match="not built"):
        rlkit.describe_model(model)
    model(np.zeros((7, 4)))
    found = rlkit.describe_model(model)
    shapes = {row.path: row.shape for row in found.layers}
    assert shapes == {"inner": (3,), "inner/dense": (3,), "inner/norm": (3,), "last": (2,)}
    assert [row.path for row in found.variables] == list(rlkit.scope_vars(model))
    assert (found.total, found.trainable) == (15 + 12 + 8, 15 + 6 + 8)

    x = keras.Input((5, 2))
    functional = keras.Model(x, keras.layers.GRU(3, return_sequences=True, return_state=True)(x))
    assert rlkit.describe_model(functional).layers[0] == ("gru", "GRU", [(5, 3), (3,)])


def test_what_is_no_model_is_refused(cli):
    with pytest.raises(rlkit.Error, match="Expected an agent"):
        rlkit.describe_model(3)
    outcome = cli("describe", "nowhere")
    assert outcome.code == 2 and "does not exist" in outcome.err


def test_a_policy_file_is_described_without_tensorflow():
    run = rlkit.train("dqn", "CartPole-v1", hidden=[4], replay_size=99, **BRIEF)
    script = "import sys, rlkit; print(rlkit.describe_model(sys.argv[1]).total, 'tensorflow' in sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", script, run.path / "last.safetensors"], text=True)
    assert printed == "35 False\n"
