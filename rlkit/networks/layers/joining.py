"""These layers have no weights: they join their inputs, or pass them on."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rlkit.config.fields import setting
from rlkit.networks.c_code import CCode, literal
from rlkit.networks.layers.base import Forward, Layer, Shape, Weights


@dataclass(frozen=True)
class Flatten(Layer):
    """This layer flattens its inputs and concatenates them."""

    kind, flat, by_row = "flatten", True, True


@dataclass(frozen=True)
class Append(Layer):
    """This layer appends a constant to its inputs, so that a later normalisation keeps their magnitude.

    Args:
        value: The constant.
    """

    kind, flat, by_row = "append", True, True
    value: float = 1.0

    def shapes(self, shape: Shape) -> tuple[Shape, dict[str, Shape]]:
        return (shape[0] + 1,), {}

    def bind(self, weights: Weights, shape: Shape) -> Forward:
        return lambda x: np.concatenate([x, np.full((len(x), 1), self.value, np.float32)], 1)

    def write_c(self, code: CCode, weights: Weights, shape: Shape, x: str) -> str:
        y = code.array(shape[0] + 1)
        code.loop(shape[0], f"{y}[i] = {x}[i];")
        code.add(f"{y}[{shape[0]}] = {literal(self.value)};")
        return y


@dataclass(frozen=True)
class Add(Layer):
    """This layer sums inputs of one shape, as in a skip connection. With one input, it only applies its activation."""

    kind, by_row = "add", True


@dataclass(frozen=True)
class Dropout(Layer):
    """Dropout zeroes inputs at random, but only in a pass with `training=True`.

    Args:
        rate: The fraction of inputs that it drops.
    """

    kind, by_row = "dropout", True
    rate: float = setting(0.1, "The fraction of inputs dropped while learning.", low=0, high=0.99)
