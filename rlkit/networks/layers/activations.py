"""These are the activation functions, one of which follows every layer."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Literal

import numpy as np

from rlkit.networks.c_code import CHelper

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

# The coefficients are a minimax fit of tanh(x) / x on [0, 9]. Beyond 9, float32 rounds tanh to 1.
C_TANH = CHelper(
    "rational_tanh",
    """
    /* This is within 5e-7 of tanh. Unlike a call of tanhf, compilers can vectorise it. */
    static inline float rational_tanh(float value) {
        const float limit = copysignf(9.0f, value), x = fabsf(value) > 9.0f ? limit : value, s = x * x;
        const float above = 1.0f + s * (0.1338398f + s * (3.4989961e-3f + s * (2.0661266e-5f + s * 1.3419826e-8f)));
        const float below = 1.0f + s * (0.467173f + s * (2.5890207e-2f + s * (3.2910387e-4f + s * 7.804731e-7f)));
        return x * above / below;
    }
    """,
)


def _c_function(name: str, expression: str, *needs: CHelper) -> CHelper:
    return CHelper(name, f"static inline float {name}(float x) {{ return {expression}; }}", needs)


C_SIGMOID = _c_function("sigmoid", "0.5f * rational_tanh(0.5f * x) + 0.5f", C_TANH)
C_ACTIVATIONS = {
    "relu": _c_function("relu", "x < 0.0f ? 0.0f : x"),
    "elu": _c_function("elu", "x < 0.0f ? expf(x) - 1.0f : x"),
    "tanh": C_TANH,
    "sigmoid": C_SIGMOID,
    "silu": _c_function("silu", "x * sigmoid(x)", C_SIGMOID),
    "leaky_relu": _c_function("leaky_relu", "x > 0.2f * x ? x : 0.2f * x"),
}
