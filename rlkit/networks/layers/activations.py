"""These are the activation functions, one of which follows every layer."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Literal

import numpy as np

Activation = Literal["linear", "relu", "elu", "tanh", "sigmoid", "silu", "leaky_relu"]
_HALF, _LEAK = (np.array(number, np.float32) for number in (0.5, 0.2))


@functools.lru_cache(maxsize=64)
def _zeros(shape: tuple[int, ...]) -> np.ndarray:
    """Returns a row of zeros, since NumPy compares with an array several times faster than with a scalar."""
    return np.zeros((1, *shape), np.float32)


def _elu(x: np.ndarray) -> np.ndarray:
    y = np.minimum(x, _zeros(x.shape[1:]))
    np.exp(y, out=y)  # without AVX-512, NumPy's expm1 takes ten times as long
    y -= 1
    return np.maximum(x, y, out=y)


def sigmoid(x: np.ndarray) -> np.ndarray:
    return np.tanh(x * _HALF) * _HALF + _HALF


ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray] | None] = {
    "linear": None,
    "relu": lambda x: np.maximum(x, _zeros(x.shape[1:])),
    "elu": _elu,
    "tanh": np.tanh,
    "sigmoid": sigmoid,
    "silu": lambda x: x * sigmoid(x),
    "leaky_relu": lambda x: np.maximum(x, x * _LEAK),
}
