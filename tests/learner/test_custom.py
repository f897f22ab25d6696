"""The user's own Keras model as a torso."""

import json
import subprocess
import sys

import keras
import numpy as np
import pytest
from gymnasium import spaces
from keras import layers
from pytest import approx

import rlkit

OBS = np.array([1, 2], "f")
SOURCE = """
import keras

@keras.saving.register_keras_serializable("tests")
class Encoder(keras.Model):
    def __init__(self, units=3, **kwargs):
        super().__init__(**kwargs)
        self.units = units
        self.dense, self.norm = keras.layers.Dense(units), keras.layers.BatchNormalization()

    def build(self, shape):
        self.dense.build(shape)
        self.norm.build((None, self.units))

    def call(self, x, training=False):
        return self.norm(self.dense(x), training=training)

    def get_config(self):
        return super().get_config() | {"units": self.units}
"""


@pytest.fixture(autouse=True)
def _seeded():
    keras.utils.set_random_seed(0)


def subclassed():
    namespace = {"__name__": "encoders"}
    exec(SOURCE, namespace)
    model = namespace["Encoder"]()
    model(OBS[None])
    return model


def sequential():
    return keras.Sequential([keras.Input((2,)), layers.Dense(3, "tanh"), layers.Dropout(0.2)])


def functional():
    x = keras.Input((2,))
    return keras.Model(x, layers.Concatenate()([layers.Dense(3, "tanh")(x), x]))


def adapted():
    norm = layers.Normalization()
    norm.adapt(np.array([[10, 0], [14, 1]], "f"))
    return keras.Sequential([keras.Input((2,)), norm, layers.Dense(3, "tanh")])


@pytest.mark.parametrize("make", [sequential, functional, subclassed, adapted])
def test_a_torso_starts_from_its_weights_and_learns_as_a_copy(bench, make):
    model = make()
    given = bench.weights(model)
    agent = bench.make(torso=model, hidden=None, eager=make is not adapted)
    kernel, bias = bench.weights(agent, "q/online/head").values()
    q = (model(OBS[None]).numpy() @ kernel + bias)[0]
    assert agent.policy.outputs(OBS)["q"] == approx(q, abs=1e-5)
    learnt_from = bench.step(agent, obs=OBS)["train/q"]
    if make in (functional, adapted):  # the others compute differently while they learn
        assert learnt_from == approx(q[0], abs=1e-5)
    assert {f"q/online/torso/{path}" for path in rlkit.scope_vars(model, trainable_only=True)} <= bench.moved(agent)
    np.testing.assert_equal(bench.weights(model), given)
    assert model.trainable_weights


@pytest.mark.parametrize("name", ["ddpg", "a3c"])
def test_each_network_gets_a_copy(bench, name):
    model = functional()
    agent = bench.make(name, torso=model)
    kernels = bench.weights(agent, "**/torso/dense/kernel")
    assert len(kernels) == {"ddpg": 4, "a3c": 2}[name]
    assert all(np.array_equal(kernel, model.weights[0]) for kernel in kernels.values())
    assert kernels.keys() <= bench.moved(agent)


def test_a_torso_that_is_not_built_starts_from_the_seed(bench):
    def kernel(seed):
        agent = bench.make(torso=keras.Sequential([layers.Dense(3)]), seed=seed)
        return bench.weights(agent)["q/online/torso/dense/kernel"].tolist()

    assert kernel(1) == kernel(1) != kernel(2)


def test_layers_that_the_user_froze_stay_frozen(bench):
    model = subclassed()
    model.norm.trainable = False
    moved = bench.moved(bench.make(torso=model))
    assert {path for path in moved if "online/torso" in path} == {
        f"q/online/torso/dense/{x}" for x in ("kernel", "bias")
    }


@pytest.mark.parametrize("eager", [True, False])
def test_losses_that_layers_add_are_minimised(bench, eager):
    dense = layers.Dense(1, use_bias=False, kernel_regularizer=keras.regularizers.L2(0.5))
    model = keras.Sequential([keras.Input((2,)), dense, layers.ActivityRegularization(l1=0.25)])
    agent = bench.linear(torso=model, batch_size=1, eager=eager)
    kernel = rlkit.scope_var(agent, "q/online/torso")
    kernel.assign([[1], [2]])
    metrics = bench.step(agent, reward=0)
    assert [metrics[f"loss/{name}"] for name in ("layers", "td", "total")] == approx([2.5 + 1.25, 0, 3.75])
    assert kernel.numpy().ravel() == approx([1 - 0.125, 2 - 0.25])


def test_an_image_beside_a_vector_arrives_as_a_dict(bench):
    inputs = {"image": keras.Input((8, 8, 3), name="image"), "vector": keras.Input((2,), name="vector")}
    model = keras.Model(inputs, layers.Concatenate()([layers.GlobalMaxPool2D()(inputs["image"]), inputs["vector"]]))
    space = spaces.Dict(camera=spaces.Box(0, 255, (3, 8, 8), np.uint8), joints=spaces.Box(-9, 9, (2,)))
    agent = bench.linear(space=space, torso=model)
    rlkit.scope_var(agent, "q/online/head/kernel").assign(np.eye(5)[:, [0, 4]])
    assert agent.policy.outputs({"camera": np.full((3, 8, 8), 51, np.uint8), "joints": OBS})["q"] == approx([0.2, 2])


class Unknown(layers.Layer):
    def call(self, x):
        return x


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: keras.Sequential([keras.Input((2,)), Unknown()]), "Unknown.*register_keras_serializable"),
        (lambda: keras.Sequential([keras.Input((2,)), layers.Lambda(lambda x: x)]), "Replace Lambda"),
        (lambda: keras.Sequential([keras.Input((5,)), layers.Dense(2)]), r"cannot read the observation.*\(2,\)"),
        (lambda: np.tanh, "must be a Keras 3 model"),
    ],
)
def test_a_torso_that_cannot_serve_is_refused_before_any_work(make, message, tmp_path):
    with pytest.raises(rlkit.Error, match=message):
        rlkit.train("a3c", "rlkit.envs.probes:Probe/Counting-v0", torso=make(), out="run")
    assert list(tmp_path.iterdir()) == []


def test_a_trained_torso_loads_in_a_new_process_once_its_class_is_known():
    settings = {"steps": 40, "num_envs": 2, "rollout_length": 5, "eval_every": 0, "progress": False}
    run = rlkit.train("a3c", "rlkit.envs.probes:Probe/Counting-v0", torso=subclassed(), out="run", **settings)
    refused = "import rlkit\ntry: rlkit.load_policy('run')\nexcept rlkit.Error as error: print(repr(error))\n"
    loaded = "print(rlkit.load_policy('run').outputs([1, 2])['value'])"
    result = subprocess.run([sys.executable, "-c", refused + SOURCE + loaded], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    error, value = result.stdout.splitlines()
    assert "Encoder" in error and "import it before loading" in error
    assert json.loads(value) == approx(run.agent.policy.outputs(OBS)["value"], abs=1e-5)
