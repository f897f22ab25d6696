import re

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import rlkit
from rlkit import scope_var, scope_vars, sync_vars
from rlkit.system.internals import tracked_layers

PATHS = ["q/a/kernel", "q/a/bias", "q/b/deep/kernel", "q2/a/kernel", "q_target/a/kernel"]
NAMED = dict(zip(PATHS, range(5)))


@pytest.mark.parametrize(
    ("scope", "expected"),
    [
        (None, [0, 1, 2, 3, 4]),
        ("q", [0, 1, 2]),
        ("q/", [0, 1, 2]),
        ("q2", [3]),
        ("q/a/bias", [1]),
        ("q*/a/kernel", [0, 3, 4]),
        ("q/*/kernel", [0]),
        ("q/**/kernel", [0, 2]),
        ("**/deep", [2]),
        ("**/q2", [3]),
        (re.compile("bias|target"), [1, 4]),
        (r"re:^q\d", [3]),
    ],
)
def test_scopes_match_whole_segments(scope, expected):
    assert scope_vars(NAMED, scope) == {PATHS[index]: index for index in expected}


@pytest.mark.parametrize(
    ("scope", "message"),
    [
        ("q_traget", "nearest paths are q_target"),
        ("q/a/kern", "nearest paths are q/a/kernel"),
        ("deep", "nearest paths are q/b/deep"),
        ("re:(", "not a valid regular expression"),
        (["q"], "one at a time"),
    ],
)
def test_a_wrong_scope_is_an_error(scope, message):
    with pytest.raises(rlkit.Error, match=message):
        scope_vars(NAMED, scope)


def test_exactly_one_variable():
    assert scope_var(NAMED, "**/bias") == 1
    with pytest.raises(rlkit.Error, match=r"2 variables.*q/a/kernel, q/a/bias"):
        scope_var(NAMED, "q/a")


def sequential():
    return keras.Sequential([keras.Input((2,)), layers.Dense(2), layers.Dense(2, name="out"), layers.Dense(2)])


def functional():
    x, twice = keras.Input((2,)), layers.Dense(2, name="d")
    return keras.Model(x, twice(twice(x)))


def nested():
    x = keras.Input((2,))
    return keras.Model(x, functional()(functional()(x)))


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.first, self.blocks, self.heads = layers.Dense(2), [layers.Dense(2)], {"v": layers.Dense(2)}
        self.gain = self.add_weight(shape=())

    def call(self, x):
        return self.gain * self.heads["v"](self.blocks[0](self.first(x)))


@pytest.mark.parametrize(
    ("make", "dense", "others"),
    [
        (sequential, ["dense", "out", "dense.1"], []),
        (functional, ["d"], []),
        (nested, ["functional/d", "functional.1/d"], []),
        (Subclassed, ["first", "blocks.0", "heads.v"], ["variable"]),
    ],
)
def test_keras_paths_are_unique_and_the_same_whatever_was_built_before(make, dense, others):
    for model in (make(), make()):
        model(np.ones((1, 2), "f"))
        found = scope_vars(model)
        assert list(found) == others + [f"{layer}/{name}" for layer in dense for name in ("kernel", "bias")]
        assert {id(v) for v in found.values()} == {id(v) for v in model.weights}


def test_keras_still_lists_sublayers_in_its_private_layers_attribute():
    class Block(layers.Layer):
        def __init__(self):
            super().__init__()
            self._hidden, self.shown = [layers.Dense(1)], layers.Dense(1)

    block = Block()
    assert tracked_layers(block) == [*block._hidden, block.shown], "Keras has changed Layer._layers"
    for layer in tracked_layers(block):
        layer.build((1, 1))
    assert list(scope_vars(block, "*/kernel")) == ["dense/kernel", "shown/kernel"]


def test_trainable_only_leaves_out_statistics_and_frozen_layers():
    model = keras.Sequential([keras.Input((2,)), layers.Dense(2, trainable=False), layers.BatchNormalization(name="n")])
    assert list(scope_vars(model, trainable_only=True)) == ["n/gamma", "n/beta"]


def test_what_has_no_variables_is_explained():
    with pytest.raises(rlkit.Error, match="build the model first"):
        scope_vars(keras.Sequential([layers.Dense(2)]))
    with pytest.raises(rlkit.Error, match="Expected an agent"):
        scope_vars("runs/demo")


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(("tau", "expected"), [(1.0, [10, 20, 7]), (0.25, [4, 8, 7]), (0.0, [2, 4, 7])])
def test_sync_pairs_by_path_and_copies_integers(tau, expected, compiled):
    values = {"a/x": 10.0, "a/y": 20.0, "a/n": 7, "b/y": 4.0, "b/n": 0, "b/x": 2.0}
    variables = {path: tf.Variable(value, trainable=False) for path, value in values.items()}
    (tf.function(autograph=False) if compiled else lambda f: f)(lambda: sync_vars(variables, "a", "b", tau))()
    assert [variables[f"b/{name}"].numpy() for name in "xyn"] == expected
    assert variables["a/x"].numpy() == 10


@pytest.mark.parametrize(
    ("source", "target", "tau", "message"),
    [("a", "b", 1, r"y is \(2,\)"), ("a", "c", 1, "missing"), ("*", "c", 1, "several"), ("a", "a", 2, "between")],
)
def test_a_sync_that_cannot_pair_assigns_nothing(source, target, tau, message):
    values = {"a/x": 1.0, "a/y": [1.0, 1.0], "b/x": 0.0, "b/y": [0.0], "c/x": 0.0}
    variables = {path: tf.Variable(value) for path, value in values.items()}
    with pytest.raises(rlkit.Error, match=message):
        sync_vars(variables, source, target, tau)
    assert variables["b/x"].numpy() == variables["c/x"].numpy() == 0
