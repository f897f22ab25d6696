"""This module defines what every kind of layer has in common."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar, Literal

import numpy as np

from rlkit.networks.c_code import CCode
from rlkit.networks.layers.activations import Activation

Shape = tuple[int, ...]
Weights = dict[str, np.ndarray]
Forward = Callable[..., np.ndarray]
Initializer = Literal[
    "fan_in", "glorot_uniform", "glorot_normal", "he_uniform", "he_normal", "orthogonal", "columns", "zeros"
]


@dataclass(frozen=True)
class Layer:
    """A layer is one step of a network description. Every kind takes these arguments besides its own.

    Several inputs are flattened and concatenated. An image is also flattened for a kind that is marked `flat`. A kind
    that is marked `by_row` can read a set: it takes each row by itself, with its other inputs, and gives a set.

    Args:
        name: Its path within the network, such as "torso/dense1".
        inputs: The names of the earlier layers or network inputs that it reads. By default it reads the layer before,
            and the first layer reads all inputs.
        activation: The activation function on its output.
    """

    kind: ClassVar[str]
    flat: ClassVar[bool] = False
    by_row: ClassVar[bool] = False

    name: str
    inputs: tuple[str, ...] = field(default=(), kw_only=True)
    activation: Activation = field(default="linear", kw_only=True)

    def shapes(self, shape: Shape) -> tuple[Shape, dict[str, Shape]]:
        """Returns the shapes of the output and of each weight, for an input of `shape`."""
        return shape, {}

    def bind(self, weights: Weights, shape: Shape) -> Forward:
        """Returns the forward pass with these `weights` for inputs of `shape`, without the activation."""
        return lambda x: x

    def write_c(self, code: CCode, weights: Weights, shape: Shape, x: str) -> str:
        """Adds the forward pass to the C `code`, without the activation, and returns the output's array.

        Args:
            code: The function that is being written.
            weights: The layer's weights.
            shape: The shape of the input.
            x: The array that holds the input, row by row. It must stay as it is.
        """
        return x
