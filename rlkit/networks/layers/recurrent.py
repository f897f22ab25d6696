"""This layer gives a network memory."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from rlkit.networks.layers.activations import sigmoid
from rlkit.networks.layers.base import Forward, Layer, Shape, Weights


@dataclass(frozen=True)
class GRU(Layer):
    """This is a gated recurrent unit, like Keras's: gates z, r and h, with the reset applied after the matmul.

    Args:
        units: The width of its state, which is also its output.
    """

    kind, flat = "gru", True
    units: int = field(metadata={"low": 1})

    def shapes(self, shape: Shape) -> tuple[Shape, dict[str, Shape]]:
        gates = 3 * self.units
        weights = {"kernel": (shape[0], gates), "recurrent_kernel": (self.units, gates), "bias": (2, gates)}
        return (self.units,), dict(weights)

    def bind(self, weights: Weights, shape: Shape) -> Forward:
        kernel, recurrent, bias = weights["kernel"], weights["recurrent_kernel"], weights["bias"]
        n = self.units

        def forward(x: np.ndarray, state: np.ndarray) -> np.ndarray:
            new, old = x.dot(kernel) + bias[0], state.dot(recurrent) + bias[1]
            gates = sigmoid(new[:, : 2 * n] + old[:, : 2 * n])
            candidate = np.tanh(new[:, 2 * n :] + gates[:, n:] * old[:, 2 * n :])
            return candidate + gates[:, :n] * (state - candidate)

        return forward
