"""A joined optimizer takes the steps of Keras's own, and has the same state."""

import numpy as np
import pytest

from rlkit.learner.joined_optimizer import JoinedOptimizer, optimizer_for
from rlkit.learner.optimizers import NamedOptimizer
from rlkit.parts import keras, tf

SHAPES = {"a/kernel": (2, 3), "a/bias": (3,), "idle": (2,), "scalar": ()}


def variables():
    return {path: keras.Variable(np.ones(shape, "f")) for path, shape in SHAPES.items()}


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("adam", {"amsgrad": True}), ("rmsprop", {"centered": True, "momentum": 0.5}), ("sgd", {"nesterov": True})],
)
def test_it_steps_resets_and_stores_as_one_with_a_slot_for_each_variable(name, arguments):
    def after_steps(make):
        rng, weights = np.random.default_rng(0), variables()
        optimizer = make(name, arguments, weights)
        for number in range(3):
            optimizer.step({k: tf.constant(rng.normal(size=x), "float32") for k, x in SHAPES.items() if k != "idle"})
            optimizer.reset(["a/bias", "elsewhere"] if number == 1 else [])
        return type(optimizer), {key: x.numpy() for key, x in (weights | optimizer.state).items()}

    (kind, joined), (_, apart) = after_steps(optimizer_for), after_steps(NamedOptimizer)
    assert kind is JoinedOptimizer and joined.keys() == apart.keys()
    for key, expected in apart.items():
        np.testing.assert_allclose(joined[key], expected, rtol=1e-6, strict=True, err_msg=key)


def test_nothing_is_joined_that_reads_the_weights_or_goes_by_whole_variables():
    for name, arguments in [("lamb", {}), ("adamw", {}), ("adam", {"clipnorm": 1.0}), ("sgd", {"weight_decay": 0.1})]:
        assert isinstance(optimizer_for(name, arguments, variables()), NamedOptimizer)
    constrained = variables()
    constrained["a/kernel"].constraint = keras.constraints.NonNeg()
    assert isinstance(optimizer_for("adam", {}, constrained), NamedOptimizer)
