"""This layer gives a network memory."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from rlkit.networks.c_code import CCode, CHelper, shifted
from rlkit.networks.layers.activations import C_SIGMOID, C_TANH, sigmoid
from rlkit.networks.layers.base import Forward, Layer, Shape, Weights
from rlkit.networks.layers.dense import C_DENSE

_C_GRU_UNIT = CHelper(
    "gru_unit",
    """
    /* Returns a unit's next state. Its terms for the update gate, the reset gate and the candidate lie n apart. */
    static inline float gru_unit(const float *from_input, const float *from_state, int n, float state) {
        const float update = sigmoid(from_input[0] + from_state[0]), reset = sigmoid(from_input[n] + from_state[n]);
        const float candidate = rational_tanh(from_input[2 * n] + reset * from_state[2 * n]);
        return candidate + update * (state - candidate);
    }
    """,
    (C_SIGMOID, C_TANH),
)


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

    def write_c(self, code: CCode, weights: Weights, shape: Shape, x: str, start: int = 0) -> str:
        """Adds one step, which advances the layer's part of the array `state`. That part begins at `start`."""
        n, state = self.units, shifted("state", start)
        y, new, old = code.array(n), code.array(3 * n, "from_input"), code.array(3 * n, "from_state")
        kernel, bias = code.constant("kernel", weights["kernel"]), code.constant("bias", weights["bias"])
        recurrent = code.constant("recurrent_kernel", weights["recurrent_kernel"])
        code.call(C_DENSE, x, shape[0], kernel, bias, new, 3 * n)
        code.call(C_DENSE, state, n, recurrent, shifted(bias, 3 * n), old, 3 * n)
        own = f"state[{shifted('i', start)}]"
        code.loop(n, f"{y}[i] = {code.use(_C_GRU_UNIT)}({new} + i, {old} + i, {n}, {own});")
        code.loop(n, f"{own} = {y}[i];")
        return y
