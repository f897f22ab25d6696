"""These layers give learnt vectors: a linear function of the input, rows of a table, or a constant."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from rlkit.networks.c_code import CCode, CHelper
from rlkit.networks.layers.base import Forward, Initializer, Layer, Shape, Weights

C_ADD_PRODUCT = CHelper(
    "add_product",
    """
    #ifdef __cplusplus
    #define restrict __restrict
    #endif

    /* y += x * kernel, four rows at a time. The inner loops run across units, so vectorising them reorders no sum. */
    static void add_product(const float *restrict x, int inputs, const float *restrict kernel, float *restrict y,
                            int units) {
        const int whole = units & ~7; /* the units that fill whole vectors */
        int i = 0;
        for (; i + 4 <= inputs; i += 4) {
            const float *const a = kernel + i * units, *const b = a + units, *const c = b + units, *const d = c + units;
            for (int unit = 0; unit < whole; unit++)
                y[unit] += (x[i] * a[unit] + x[i + 1] * b[unit]) + (x[i + 2] * c[unit] + x[i + 3] * d[unit]);
        }
        for (; i < inputs; i++)
            for (int unit = 0; unit < whole; unit++)
                y[unit] += x[i] * kernel[i * units + unit];
        for (int unit = whole; unit < units; unit++) {
            float sum = 0.0f;
            for (i = 0; i < inputs; i++)
                sum += x[i] * kernel[i * units + unit];
            y[unit] += sum;
        }
    }
    """,
)
C_DENSE = CHelper(
    "dense",
    """
    /* y = x * kernel + bias */
    static void dense(const float *x, int inputs, const float *kernel, const float *bias, float *y, int units) {
        for (int unit = 0; unit < units; unit++)
            y[unit] = bias[unit];
        add_product(x, inputs, kernel, y, units);
    }
    """,
    (C_ADD_PRODUCT,),
)


@dataclass(frozen=True)
class Dense(Layer):
    """A dense layer is fully connected: x · kernel + bias.

    Args:
        units: The width of the output.
        init: How the kernel is initialised.
        gain: A factor on the initial kernel.
    """

    kind, flat, by_row = "dense", True, True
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

    def write_c(self, code: CCode, weights: Weights, shape: Shape, x: str) -> str:
        kernel, bias = code.constant("kernel", weights["kernel"]), code.constant("bias", weights["bias"])
        y = code.array(self.units)
        code.call(C_DENSE, x, shape[0], kernel, bias, y, self.units)
        return y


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

    def write_c(self, code: CCode, weights: Weights, shape: Shape, x: str) -> str:
        table, y, n = code.constant("table", weights["embeddings"]), code.array(shape[0] * self.units), self.units
        code.loop({"i": shape[0], "j": n}, f"{y}[i * {n} + j] = {table}[(int){x}[i] * {n} + j];")
        return y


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

    def write_c(self, code: CCode, weights: Weights, shape: Shape, x: str) -> str:
        return code.constant("value", weights["value"])
