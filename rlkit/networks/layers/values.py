"""These layers turn a network's last outputs into action values."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from rlkit.config.fields import setting
from rlkit.networks.layers.base import Forward, Layer, Shape, Weights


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
