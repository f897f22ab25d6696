"""This module turns the user's Keras torso into a `KerasModel` layer, builds copies of it, and acts with it.

A torso is serialised, so that each network has a copy and the policy's file holds it. For a Keras model that is a whole
network and never acts, see `keras_model`.
"""

from __future__ import annotations

import functools
import json
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from rlkit.errors import SettingError
from rlkit.networks.layers import Forward, KerasModel, Shape, Weights
from rlkit.scopes import scope_layers, scope_vars
from rlkit.system.backend import Tensor, kept_random_state, keras, tf, without_waiting

_REGISTER = (
    "Decorate each of your own layers, models and functions with @keras.saving.register_keras_serializable(), "
    "give it a get_config(), and import it before loading. Replace Lambda layers by such layers."
)


def describe(model: Any, inputs: Mapping[str, Shape], seed: int) -> tuple[KerasModel, Weights]:
    """Returns the model as a layer named `torso`, and its weights by path.

    Args:
        model: The user's Keras model or layer, which is left as it is.
        inputs: The shape of each input, by name.
        seed: The seed of the weights, if the model has none yet.
    """
    if not isinstance(model, keras.Layer):
        raise SettingError(f"torso must be a Keras 3 model or layer, but is {model!r:.80}.")
    try:
        config = json.loads(json.dumps(keras.saving.serialize_keras_object(model)))
    except (NotImplementedError, TypeError, ValueError) as error:
        raise SettingError(f"Keras cannot serialise the torso: {error}. {_REGISTER}") from None
    with kept_random_state(seed):
        copy, output = _instantiate(config, inputs)
    given, made = _weights(model), _weights(copy)
    if given and given.keys() != made.keys():
        raise SettingError(
            f"A copy of the torso made from its config differs in {', '.join(sorted(given.keys() ^ made.keys()))}. "
            "Make get_config() return all that its constructor needs."
        )
    # A config need not say which layers were frozen, and a frozen BatchNorm also computes differently.
    frozen = tuple(path for path, inner in scope_layers(model).items() if not inner.trainable)
    _freeze_layers(copy, frozen)
    variables = given or made
    frozen += tuple(path for path, variable in variables.items() if not variable.trainable)
    shapes = {path: tuple(variable.shape) for path, variable in variables.items()}
    layer = KerasModel("torso", config, tuple(output.shape[1:]), shapes, frozen, inputs=tuple(inputs))
    return layer, {path: variable.numpy() for path, variable in variables.items()}


def rebuild(layer: KerasModel, inputs: Mapping[str, Shape]) -> Any:
    """Builds a new Keras model from a torso's description, with the same parts frozen and fresh weights.

    Args:
        layer: The description.
        inputs: The shape of each input, by name.
    """
    model, _ = _instantiate(layer.model, inputs)
    _freeze_layers(model, layer.frozen)
    for path, variable in _weights(model).items():
        variable.trainable = path not in layer.frozen
    return model


def call(model: Any, inputs: Mapping[str, Tensor], training: bool) -> Tensor:
    """Calls a torso on a batch, and returns its output.

    Args:
        model: The Keras model.
        inputs: The inputs [batch, ...], by name. The model gets several as a dict, and a single one as a tensor in the
            shape that it declares.
        training: Whether this is a learning pass.
    """
    for inner in (model, *scope_layers(model).values()):
        if isinstance(inner, keras.layers.Normalization):
            inner.finalize_state()  # it computes with a copy of its weights, which assigning them leaves stale
    if len(inputs) > 1:
        return model(dict(inputs), training=training)
    (x,) = inputs.values()
    declared = getattr(model, "input_shape", None)
    shape = declared[1:] if isinstance(declared, tuple) else (None,)
    if x.shape.rank == 2 and None not in shape and math.prod(shape) == x.shape[1]:
        x = tf.reshape(x, [-1, *shape])
    return model(x, training=training)


def bind(layer: KerasModel, weights: Weights, shapes: Mapping[str, Shape]) -> Forward:
    """Returns a torso's compiled forward pass on the CPU, for acting.

    Args:
        layer: The description.
        weights: Its weights by path. The pass follows changes to them, as the NumPy layers do.
        shapes: The shape of each input, by name.
    """
    with kept_random_state(), tf.device("CPU"):
        model = rebuild(layer, shapes)
        specs = {name: tf.TensorSpec((None, *shape), _dtype(name)) for name, shape in shapes.items()}
        function = tf.function(lambda inputs: tf.cast(call(model, inputs, False), "float32"))
        concrete = function.get_concrete_function(specs)
    variables = _weights(model)
    loaded = {path: np.full_like(weight, np.nan) for path, weight in weights.items()}

    def forward(inputs: Weights) -> np.ndarray:
        with tf.device("CPU"):
            for path, weight in weights.items():
                if not np.array_equal(weight, loaded[path]):
                    loaded[path][...] = weight
                    variables[path].assign(weight.copy())
            return np.array(concrete({name: tf.constant(array) for name, array in inputs.items()}))

    return functools.partial(without_waiting, forward)


def _instantiate(config: dict[str, Any], inputs: Mapping[str, Shape]) -> tuple[Any, Tensor]:
    if unknown := sorted(set(_unregistered(config))):
        raise SettingError(f"The torso uses {', '.join(unknown)}, which Keras does not know. {_REGISTER}")
    try:
        model = keras.saving.deserialize_keras_object(json.loads(json.dumps(config)), safe_mode=True)
    except (TypeError, ValueError) as error:
        raise SettingError(f"Keras cannot load the torso in safe mode: {str(error)[-300:]} {_REGISTER}") from None
    try:
        output = call(model, {k: tf.zeros((2, *shape), _dtype(k)) for k, shape in inputs.items()}, False)
    except (TypeError, ValueError, KeyError, tf.errors.InvalidArgumentError) as error:
        raise SettingError(
            f"The torso cannot read the observation, which it gets as {dict(inputs)} (images are channels "
            f"last, and several inputs come as a dict). Change its input to match. Keras says: {error}"
        ) from None
    if not tf.is_tensor(output) or output.shape.rank < 2:
        raise SettingError(f"The torso must return one tensor [batch, ...], but returned {output!r:.80}.")
    return model, output


def _unregistered(config: Any) -> Iterator[str]:
    """Yields the classes and functions that Keras would have to import in order to load a config."""
    if isinstance(config, list):
        for part in config:
            yield from _unregistered(part)
    elif isinstance(config, dict):
        package = str(config.get("module") or "keras").split(".")[0]
        if package not in ("keras", "builtins"):
            name = config["config"] if config.get("class_name") == "function" else config.get("registered_name")
            if keras.saving.get_registered_object(name) is None:
                yield str(name)
        for part in config.values():
            yield from _unregistered(part)


def _freeze_layers(model: Any, frozen: tuple[str, ...]) -> None:
    for path, inner in scope_layers(model).items():  # parents come first, and set their children too
        inner.trainable = path not in frozen


def _weights(model: Any) -> dict[str, Any]:
    return scope_vars(model) if model.weights else {}


def _dtype(name: str) -> str:
    return "int32" if name == "index" else "float32"
