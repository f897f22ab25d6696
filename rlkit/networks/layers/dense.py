"""These layers give learnt vectors: a linear function of the input, rows of a table, or a constant."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from rlkit.networks.layers.base import Forward, Initializer, Layer, Shape, Weights


@dataclass(frozen=True)
class Dense(Layer):
    """A dense layer is fully connected: x · kernel + bias.

    Args:
        units: The width of the output.
        init: How the kernel is initialised.
        gain: A factor on the initial kernel.
    """

    kind, flat = "dense", True
    units: int = field(metadata={"low": 1})
    init: Initializer = "fan_in"
    gain: float = 1.0

    def shapes(self, shape: Shape) -> tuple[Shape, dict[str, Shape]]:
        return (self.units,), {"kernel": (shape[0], self.units), "bias": (self.units,)}

    def bind(self, weights: Weights, shape: Shape) -> Forward:
        kernel, bias = weights["kernel"], weights["bias"][None]

        def forward(x: np.ndarray) -> np.ndarray:
            y = x.dot(kernel)
            y += bias
            return y

        return forward


@dataclass(frozen=True)
class Embedding(Layer):
    """An embedding looks up a learnt vector for each integer input, and concatenates those vectors.

    Args:
        values: How many different integers there are.
        units: The width of each vector.
    """

    kind = "embedding"
    values: int
    units: int

    def shapes(self, shape: Shape) -> tuple[Shape, dict[str, Shape]]:
        return (shape[0] * self.units,), {"embeddings": (self.values, self.units)}

    def bind(self, weights: Weights, shape: Shape) -> Forward:
        return lambda x: weights["embeddings"][x].reshape(len(x), -1)


@dataclass(frozen=True)
class Constant(Layer):
    """This layer gives a learnt vector whatever its input, such as a Gaussian's log standard deviation.

    Args:
        units: The width of the vector.
        start: The initial value of each element.
    """

    kind, flat = "constant", True
    units: int
    start: float = 0.0

    def shapes(self, shape: Shape) -> tuple[Shape, dict[str, Shape]]:
        return (self.units,), {"value": (self.units,)}

    def bind(self, weights: Weights, shape: Shape) -> Forward:
        return lambda x: weights["value"][None].repeat(len(x), 0)
