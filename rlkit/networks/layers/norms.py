"""These layers normalise their input."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from rlkit.config.fields import setting
from rlkit.networks.c_code import CCode, CHelper, literal
from rlkit.networks.layers.base import Forward, Layer, Shape, Weights

NORM_EPSILON = 1e-5

_C_RMS_NORM = CHelper(
    "rms_norm",
    f"""
    /* Divides each row by its root mean square, and scales it. y may be x. */
    static void rms_norm(const float *x, int rows, int width, const float *scale, float *y) {{
        for (int row = 0; row < rows; row++, x += width, y += width) {{
            float squares = 0.0f;
            for (int i = 0; i < width; i++)
                squares += x[i] * x[i];
            const float factor = 1.0f / sqrtf(squares / (float)width + {literal(NORM_EPSILON)});
            for (int i = 0; i < width; i++)
                y[i] = x[i] * factor * scale[i];
        }}
    }}
    """,
)
_C_LAYER_NORM = CHelper(
    "layer_norm",
    """
    /* Standardises each row, and then scales and shifts it. */
    static void layer_norm(const float *x, int rows, int width, const float *scale, const float *shift, float *y) {
        for (int row = 0; row < rows; row++, x += width, y += width) {
            float sum = 0.0f;
            for (int i = 0; i < width; i++)
                sum += x[i];
            for (int i = 0; i < width; i++)
                y[i] = x[i] - sum / (float)width;
            rms_norm(y, 1, width, scale, y);
            for (int i = 0; i < width; i++)
                y[i] += shift[i];
        }
    }
    """,
    (_C_RMS_NORM,),
)


@dataclass(frozen=True)
class LayerNorm(Layer):
    """Layer normalisation (Ba et al., 2016) standardises the last axis, and then scales and shifts it."""

    kind, by_row = "layer_norm", True

    def shapes(self, shape: Shape) -> tuple[Shape, dict[str, Shape]]:
        return shape, {"gamma": shape[-1:], "beta": shape[-1:]}

    def bind(self, weights: Weights, shape: Shape) -> Forward:
        return lambda x: _unit_rms(x - x.mean(-1, keepdims=True)) * weights["gamma"] + weights["beta"]

    def write_c(self, code: CCode, weights: Weights, shape: Shape, x: str) -> str:
        gamma, beta = code.constant("gamma", weights["gamma"]), code.constant("beta", weights["beta"])
        y = code.array(math.prod(shape))
        code.call(_C_LAYER_NORM, x, math.prod(shape[:-1]), shape[-1], gamma, beta, y)
        return y


@dataclass(frozen=True)
class RMSNorm(Layer):
    """RMS normalisation (Zhang and Sennrich, 2019) divides the last axis by its root mean square, and scales it.

    Args:
        start: The initial value of the learnt scale.
    """

    kind, by_row = "rms_norm", True
    start: float = 1.0

    def shapes(self, shape: Shape) -> tuple[Shape, dict[str, Shape]]:
        return shape, {"scale": shape[-1:]}

    def bind(self, weights: Weights, shape: Shape) -> Forward:
        return lambda x: _unit_rms(x) * weights["scale"]

    def write_c(self, code: CCode, weights: Weights, shape: Shape, x: str) -> str:
        y = code.array(math.prod(shape))
        code.call(_C_RMS_NORM, x, math.prod(shape[:-1]), shape[-1], code.constant("scale", weights["scale"]), y)
        return y


@dataclass(frozen=True)
class BatchNorm(Layer):
    """Batch normalisation (Ioffe and Szegedy, 2015) standardises each feature. Acting uses its moving averages.

    Args:
        momentum: How much of the moving averages each update keeps.
    """

    kind = "batch_norm"
    momentum: float = setting(0.99, "How much of the statistics each update keeps.", low=0, high=1)

    def shapes(self, shape: Shape) -> tuple[Shape, dict[str, Shape]]:
        return shape, dict.fromkeys(("gamma", "beta", "moving_mean", "moving_variance"), shape[-1:])

    def bind(self, weights: Weights, shape: Shape) -> Forward:
        def forward(x: np.ndarray) -> np.ndarray:
            scale = weights["gamma"] / np.sqrt(weights["moving_variance"] + NORM_EPSILON)
            return (x - weights["moving_mean"]) * scale + weights["beta"]

        return forward

    def write_c(self, code: CCode, weights: Weights, shape: Shape, x: str) -> str:
        scale = code.constant("scale", weights["gamma"] / np.sqrt(weights["moving_variance"] + NORM_EPSILON))
        mean, beta = code.constant("mean", weights["moving_mean"]), code.constant("beta", weights["beta"])
        y, at = code.array(math.prod(shape)), f"row * {shape[-1]} + i"
        counts = {"row": math.prod(shape[:-1]), "i": shape[-1]}
        code.loop(counts, f"{y}[{at}] = ({x}[{at}] - {mean}[i]) * {scale}[i] + {beta}[i];")
        return y


def _unit_rms(x: np.ndarray) -> np.ndarray:
    return x / np.sqrt(np.square(x).mean(-1, keepdims=True) + NORM_EPSILON)
