import json
import typing

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import example, given, settings
from hypothesis import strategies as st

from rlkit.errors import SettingError
from rlkit.networks import layers as kinds
from rlkit.networks.description import KINDS, Network, read_layer
from rlkit.networks.keras_backend import KerasNetwork, prepare
from rlkit.networks.numpy_backend import NumpyNetwork
from rlkit.spaces.observations import Input

sizes, activations = st.integers(2, 4), st.sampled_from(typing.get_args(kinds.Activation))


def layer(kind, **arguments):
    return st.fixed_dictionaries({"kind": st.just(kind), "activation": activations, **arguments})


anywhere = st.one_of(*map(layer, ("layer_norm", "rms_norm", "batch_norm", "dropout")))
windows = {"kernel": st.integers(1, 3), "stride": st.integers(1, 2), "padding": st.sampled_from(["valid", "same"])}
pooling = {"size": st.integers(1, 3), "stride": windows["stride"], "padding": windows["padding"]}
anywhere |= layer("residual", units=sizes)
on_images = layer("conv", filters=sizes, **windows) | layer("max_pool", **pooling) | layer("average_pool", **pooling)
on_images |= anywhere
on_vectors = layer("dense", units=sizes) | layer("gru", units=sizes) | layer("flatten") | layer("append") | anywhere
EVERY_KIND = (
    [
        {"kind": "conv", "filters": 3, "kernel": 2, "padding": "same"},
        {"kind": "residual"},
        {"kind": "max_pool"},
        *({"kind": k, "size": 3, "stride": 2, "padding": "same"} for k in ("average_pool", "max_pool")),
    ],
    [
        {"kind": "gru", "units": 3},
        *({"kind": k} for k in ("append", "layer_norm", "residual", "batch_norm", "dropout")),
    ],
)


def describe(image_layers, vector_layers, height, width, actions):
    tables = [{"kind": "flatten", "name": "start", "inputs": ["vector"]}]
    tables += [{"kind": "embedding", "name": "table", "values": 5, "units": 2, "inputs": ["index"]}]
    last = "image"
    for number, table in enumerate(image_layers):
        tables.append(table | {"name": f"i{number}", "inputs": [last]})
        last = f"i{number}"
    tables += [{"kind": "dense", "name": "join", "units": 4, "inputs": [last, "start", "table"]}]
    tables += [table | {"name": f"v{number}"} for number, table in enumerate(vector_layers)]
    tables += [{"kind": "dense", "name": "head", "units": 2 * actions + 2}]
    tables += [{"kind": "dueling", "name": "quantiles", "size": 2}, {"kind": "mean", "name": "q", "size": 2}]
    tables += [{"kind": "expectation", "name": "expected", "atoms": 2, "bound": 3, "inputs": ["quantiles"]}]
    tables += [{"kind": "constant", "name": "std", "units": 2}]
    shapes = {"image": (height, width, 2), "vector": (3,), "index": (2,)}
    return Network(shapes, map(read_layer, tables), {"q": "q", "expected": "expected", "std": "std", "maps": last})


@settings(max_examples=25)
@given(
    st.lists(on_images, max_size=2),
    st.lists(on_vectors, max_size=3),
    st.integers(7, 10),
    st.integers(7, 10),
    st.sampled_from([1, 3, 70]),
    st.booleans(),
)
@example(*EVERY_KIND, 7, 8, 3, True)
def test_numpy_and_keras_compute_the_same(image_layers, vector_layers, height, width, actions, normalized):
    rng = np.random.default_rng(0)
    network = describe(image_layers, vector_layers, height, width, actions)
    inputs = {"vector": Input((3,), "float32"), "index": Input((2,), "int32")}
    inputs["image"] = Input((2, height, width), "uint8", scale=1 / 255)
    learner = KerasNetwork(network, seed=0)
    actor = NumpyNetwork(Network.from_description(json.loads(json.dumps(network.describe()))), inputs, None)
    assert learner.variables.keys() == actor.weights.keys()
    for path, weight in actor.weights.items():
        weight[...] = rng.uniform(0.5 if path.endswith("variance") else -1, 1, weight.shape)
        learner.variables[path].assign(weight)
    if normalized:
        statistics = {"vector/shift": [1, 0, -1], "vector/scale": [1, 2, 100], "image/scale": [0.01]}
        statistics["image/shift"] = rng.uniform(0, 255, (height, width, 2))
        actor.statistics = {name: np.array(x, "f") for name, x in statistics.items()}
    arrays = {"vector": rng.normal(size=(3, 3)).astype("f"), "index": rng.integers(0, 5, (3, 2), np.int32)}
    arrays["image"] = rng.integers(0, 256, (3, 2, height, width), np.uint8)
    state = rng.normal(size=(3, network.state_size)).astype("f")
    tensors = {name: tf.constant(x) for name, x in (arrays | actor.statistics).items()}

    outputs, after = actor.runner(network.outputs)(arrays, state)

    expected = learner(prepare(inputs, tensors, tensors), state=tf.constant(state))
    outputs |= {} if after is None else {"state": after}
    assert outputs.keys() == expected.keys()
    for name, output in outputs.items():
        assert output.dtype == np.float32
        np.testing.assert_allclose(output, expected[name], rtol=2e-3, atol=2e-3, err_msg=name)
    assert all(np.array_equal(array, tensors[name]) for name, array in arrays.items())


def test_that_property_covers_every_kind_that_numpy_runs():
    of_sets = {"attention", "pool", "slots"}  # which have properties of their own
    left_out = KINDS.keys() - {layer.kind for layer in describe(*EVERY_KIND, 7, 7, 2).layers}
    assert left_out == {"keras", "residual"} | of_sets


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ([{"name": "a", "kind": "dense", "unit": 3}], r"'a'.*Did you mean units.*valid arguments are"),
        ([{"name": "a", "kind": "dnese"}], "Did you mean dense"),
        ([{"name": "a", "kind": "dense", "units": 0}], "at least 1"),
        ([{"name": "a", "kind": "flatten"}, {"name": "b", "kind": "add", "inputs": ["a", "image"]}], "cannot add"),
        ([{"name": "a", "kind": "flatten"}] * 2, "Two layers"),
        ([{"name": "a", "kind": "flatten", "inputs": ["imag"]}], "Did you mean image"),
        ([{"name": "a", "kind": "conv", "filters": 1, "kernel": 5}], "5x5 window, but its input is 4x4"),
        ([{"name": "a", "kind": "flatten"}, {"name": "b", "kind": "max_pool"}], "needs an image"),
        ([{"name": "a", "kind": "dense", "units": 10**8}], "Keep it under"),
    ],
)
def test_a_wrong_description_is_refused(tables, message):
    with pytest.raises(SettingError, match=message):
        Network({"image": (4, 4, 1)}, map(read_layer, tables), {})


def test_a_residual_block_adds_its_branch_to_its_input():
    network = Network({"vector": (2,)}, [kinds.Residual("block", 1)], {"y": "block"})
    model = NumpyNetwork(network, {"vector": Input((2,), "float32")}, None)
    for path, value in {"norm/scale": 1, "dense1/kernel": [[1], [0]], "dense2/kernel": [[10, 20]]}.items():
        model.weights[f"block/{path}"][...] = value
    outputs, _ = model.runner(["y"])({"vector": np.float32([[3, 3], [-3, 3]])}, None)
    np.testing.assert_allclose(outputs["y"], [[13, 23], [-3, 3]], rtol=1e-5)
