import numpy as np
import pytest
from gymnasium import spaces

import rlkit
from rlkit.system.backend import keras, tf


@pytest.mark.parametrize("name", ["mlp", "conv", "gru", "dict", "torso"])
def test_the_model_matches_numpy_and_keeps_the_paths(case, name):
    policy, model = case(name).policy, rlkit.to_keras(case(name).policy)
    case(name).check(model)
    assert list(rlkit.scope_vars(model)) == list(policy.weights)
    assert len(model.weights) == len(policy.weights)
    assert rlkit.describe_model(model).variables == rlkit.describe_model(policy).variables


def test_the_gradient_to_the_raw_observation_is_the_numpy_policys_slope(case):
    policy = case("gru").policy
    model, obs = rlkit.to_keras(policy), np.float32([1001, 999, 1002])
    x = tf.constant(obs[None])
    with tf.GradientTape() as tape:
        tape.watch(x)
        value = model(x)["value"]
    slope = [(policy.outputs(obs + d)["value"] - policy.outputs(obs - d)["value"]) * 8 for d in np.eye(3) / 16]
    assert np.abs(slope).max() > 1e-3
    np.testing.assert_allclose(tape.gradient(value, x)[0], slope, atol=5e-5)


def test_gradients_reach_pixels_given_as_floats(case):
    x = tf.constant(case("conv").space.sample()[None], "float32")
    model = rlkit.to_keras(case("conv").policy)
    with tf.GradientTape() as tape:
        tape.watch(x)
        q = model(x)["q"]
    assert np.abs(tape.gradient(q, x)).max() > 0


def test_it_trains_inside_another_model_and_leaves_the_policy_alone(case):
    policy = case("mlp").policy
    before = {path: weight.copy() for path, weight in policy.weights.items()}
    x = keras.Input((3,))
    outer = keras.Model(x, rlkit.to_keras(policy)(x)["q"])
    outer.compile(keras.optimizers.SGD(0.05), "mse", jit_compile=False)
    batch = np.float32([[1001, 999, 1002]]), np.full((1, 4), 3.0)
    losses = [outer.train_on_batch(*batch) for _ in range(10)]
    assert losses[-1] < losses[0] / 2
    assert all(np.array_equal(before[path], weight) for path, weight in policy.weights.items())


def test_wrong_inputs_are_named(case):
    with pytest.raises(rlkit.Error, match="batch first"):
        rlkit.to_keras(case("mlp").policy)(np.zeros(3))
    with pytest.raises(rlkit.Error, match="observation_camera"):
        rlkit.to_keras(case("dict").policy)(np.zeros((1, 3)))
    with pytest.raises(rlkit.Error, match="load_policy"):
        rlkit.to_keras("runs/demo")


@pytest.mark.parametrize("keys", [(), "seen"])
def test_a_dicts_mask_is_honoured(keys):
    space = spaces.Dict(seen=spaces.Box(0, 1, (1,)), action_mask=spaces.MultiBinary(3))
    model = rlkit.to_keras(rlkit.agents.DQN(space, spaces.Discrete(3), obs_keys=keys).policy)
    inputs = {"observation_seen": np.ones((3, 1), "f"), "observation_action_mask": np.eye(3, dtype="f")}
    assert model(inputs)["action"].numpy().tolist() == [0, 1, 2]
