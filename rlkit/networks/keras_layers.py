"""Makes the Keras layers of a network description, with their initial weights."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from rlkit.envs.batch import derive_seed
from rlkit.networks import layers as kinds
from rlkit.system.backend import keras


def keras_layer(layer: kinds.Layer, seed: int, dtype: str) -> Any:
    """Returns the Keras layer for a description, or None if it needs none."""
    made, epsilon = keras.layers, kinds.NORM_EPSILON
    common = {"name": layer.name.replace("/", "."), "dtype": dtype}
    match layer:
        case kinds.Dense():
            return made.Dense(layer.units, kernel_initializer=_initializer(layer, seed), **common)
        case kinds.Conv():
            window = (layer.kernel, layer.stride, layer.padding, "channels_last")
            return made.Conv2D(layer.filters, *window, kernel_initializer=_initializer(layer, seed), **common)
        case kinds.MaxPool() | kinds.AveragePool():
            pool = made.MaxPooling2D if isinstance(layer, kinds.MaxPool) else made.AveragePooling2D
            return pool(layer.size, layer.stride, layer.padding, "channels_last", **common)
        case kinds.Embedding():
            normal = keras.initializers.RandomNormal(0, 1, seed)
            return made.Embedding(layer.values, layer.units, embeddings_initializer=normal, **common)
        case kinds.GRU():
            return made.GRUCell(layer.units, seed=seed, **common)
        case kinds.LayerNorm():
            return made.LayerNormalization(epsilon=epsilon, **common)
        case kinds.RMSNorm():
            return made.RMSNormalization(epsilon=epsilon, **common)
        case kinds.BatchNorm():
            return made.BatchNormalization(momentum=layer.momentum, epsilon=epsilon, **common)
        case kinds.Dropout():
            return made.Dropout(layer.rate, seed=seed, **common)
        case kinds.Constant():
            holder = made.Layer(name=common["name"], dtype="float32")
            holder.add_weight(shape=(layer.units,), initializer=keras.initializers.Constant(layer.start), name="value")
            return holder
    return None


def attention_weights(layer: kinds.Attention, shapes: Mapping[str, tuple[int, ...]], seed: int) -> Any:
    """Returns a Keras layer that only holds the weights of an attention layer, which have these `shapes`."""
    holder = keras.layers.Layer(name=layer.name.replace("/", "."), dtype="float32")
    for number, (name, shape) in enumerate(shapes.items()):
        draw = _initializer(kinds.Dense(name, shape[1], "glorot_uniform"), derive_seed(seed, number))
        holder.add_weight(shape=shape, initializer=draw, name=name)
    return holder


def _initializer(layer: kinds.Dense | kinds.Conv, seed: int) -> Any:
    """Returns an initializer that draws in NumPy, which starts at once and gives the same weights on every device."""

    def draw(shape: tuple[int, ...], dtype: Any = None) -> np.ndarray:
        rng = np.random.default_rng(seed)
        rows, columns = math.prod(shape[:-1]), shape[-1]
        family, _, distribution = layer.init.partition("_")
        if layer.init == "orthogonal":
            q, r = np.linalg.qr(rng.standard_normal((max(rows, columns), min(rows, columns))))
            kernel = (q * np.sign(np.diag(r))).T if rows < columns else q * np.sign(np.diag(r))
        elif layer.init == "columns":  # each of length 1
            kernel = rng.standard_normal((rows, columns))
            kernel /= np.linalg.norm(kernel, axis=0)
        else:
            fan_out = columns * math.prod(shape[:-2])
            variance = {"fan": 1 / (3 * rows), "glorot": 2 / (rows + fan_out), "he": 2 / rows, "zeros": 0}[family]
            unit = rng.standard_normal(shape) if distribution == "normal" else rng.uniform(-(3**0.5), 3**0.5, shape)
            kernel = unit * variance**0.5
        return (layer.gain * kernel).reshape(shape).astype(np.float32)

    return draw
