"""These layers turn a network's last outputs into action values."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from rlkit.config.fields import setting
from rlkit.networks.c_code import CCode, CHelper, literal
from rlkit.networks.layers.base import Forward, Layer, Shape, Weights

_C_MEAN = CHelper(
    "mean_of",
    """
    /* Returns the mean of `count` numbers that lie `step` apart. */
    static float mean_of(const float *x, int count, int step) {
        float sum = 0.0f;
        for (int i = 0; i < count; i++)
            sum += x[i * step];
        return sum / (float)count;
    }
    """,
)
_C_DUELING = CHelper(
    "dueling",
    """
    /* y = value + advantage - mean advantage. x holds the value and then each advantage, all `size` wide. */
    static void dueling(const float *x, int actions, int size, float *y) {
        const float *const advantages = x + size;
        for (int i = 0; i < size; i++) {
            const float mean = mean_of(advantages + i, actions, size);
            for (int action = 0; action < actions; action++)
                y[action * size + i] = x[i] + advantages[action * size + i] - mean;
        }
    }
    """,
    (_C_MEAN,),
)
_C_EXPECTATION = CHelper(
    "expectation",
    """
    /* Returns the mean of a softmax over atoms that are evenly spaced from -bound to bound. */
    static float expectation(const float *logits, int atoms, float bound) {
        float largest = logits[0], total = 0.0f, sum = 0.0f;
        for (int i = 1; i < atoms; i++)
            largest = logits[i] > largest ? logits[i] : largest;
        for (int i = 0; i < atoms; i++) {
            const float odds = expf(logits[i] - largest);
            total += odds;
            sum += odds * (float)(2 * i - (atoms - 1));
        }
        return bound * sum / (total * (float)(atoms - 1));
    }
    """,
)


@dataclass(frozen=True)
class Dueling(Layer):
    """The dueling head (Wang et al., 2016) computes value + advantage − mean advantage.

    It reads a value, followed by each action's advantage.

    Args:
        size: The width of the value and of each advantage, such as the number of quantiles.
    """

    kind = "dueling"
    size: int = setting(1, "The width of the value.", low=1)

    def shapes(self, shape: Shape) -> tuple[Shape, dict[str, Shape]]:
        return (shape[0] - self.size,), {}

    def bind(self, weights: Weights, shape: Shape) -> Forward:
        def forward(x: np.ndarray) -> np.ndarray:
            x = x.reshape(len(x), -1, self.size)
            return (x[:, :1] + x[:, 1:] - x[:, 1:].mean(1, keepdims=True)).reshape(len(x), -1)

        if shape[0] > 64:
            return forward
        matrix = forward(np.eye(shape[0], dtype=np.float32))  # one small matmul is quicker than four operations
        return lambda x: x.dot(matrix)

    def write_c(self, code: CCode, weights: Weights, shape: Shape, x: str) -> str:
        y = code.array(shape[0] - self.size)
        code.call(_C_DUELING, x, shape[0] // self.size - 1, self.size, y)
        return y


@dataclass(frozen=True)
class Mean(Layer):
    """This layer averages groups of consecutive inputs, such as each action's quantiles.

    Args:
        size: The number of inputs in a group.
    """

    kind = "mean"
    size: int = field(metadata={"low": 1})

    def shapes(self, shape: Shape) -> tuple[Shape, dict[str, Shape]]:
        return (shape[0] // self.size,), {}

    def bind(self, weights: Weights, shape: Shape) -> Forward:
        return lambda x: x.reshape(len(x), -1, self.size).mean(2)

    def write_c(self, code: CCode, weights: Weights, shape: Shape, x: str) -> str:
        groups = shape[0] // self.size
        y = code.array(groups)
        code.loop(groups, f"{y}[i] = {code.use(_C_MEAN)}({x} + i * {self.size}, {self.size}, 1);")
        return y


@dataclass(frozen=True)
class Expectation(Layer):
    """This layer turns groups of consecutive logits into the means of their categorical distributions.

    Args:
        atoms: The number of logits in a group.
        bound: The atoms' values are evenly spaced from −`bound` to `bound`.
    """

    kind = "expectation"
    atoms: int = field(metadata={"low": 2})
    bound: float = 1.0

    @property
    def support(self) -> np.ndarray:
        return np.linspace(-self.bound, self.bound, self.atoms, dtype=np.float32)

    def shapes(self, shape: Shape) -> tuple[Shape, dict[str, Shape]]:
        return (shape[0] // self.atoms,), {}

    def bind(self, weights: Weights, shape: Shape) -> Forward:
        support = self.support

        def forward(x: np.ndarray) -> np.ndarray:
            x = x.reshape(len(x), -1, self.atoms)
            odds = np.exp(x - x.max(2, keepdims=True))
            return odds.dot(support) / odds.sum(2)

        return forward

    def write_c(self, code: CCode, weights: Weights, shape: Shape, x: str) -> str:
        groups, atoms = shape[0] // self.atoms, self.atoms
        y = code.array(groups)
        code.loop(groups, f"{y}[i] = {code.use(_C_EXPECTATION)}({x} + i * {atoms}, {atoms}, {literal(self.bound)});")
        return y
