"""These layers normalise their input."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rlkit.config.fields import setting
from rlkit.networks.layers.base import Forward, Layer, Shape, Weights

NORM_EPSILON = 1e-5


@dataclass(frozen=True)
class LayerNorm(Layer):
    """Layer normalisation (Ba et al., 2016) standardises the last axis, and then scales and shifts it."""

    kind = "layer_norm"

    def shapes(self, shape: Shape) -> tuple[Shape, dict[str, Shape]]:
        return shape, {"gamma": shape[-1:], "beta": shape[-1:]}

    def bind(self, weights: Weights, shape: Shape) -> Forward:
        return lambda x: _unit_rms(x - x.mean(-1, keepdims=True)) * weights["gamma"] + weights["beta"]


@dataclass(frozen=True)
class RMSNorm(Layer):
    """RMS normalisation (Zhang and Sennrich, 2019) divides the last axis by its root mean square, and scales it.

    Args:
        start: The initial value of the learnt scale.
    """

    kind = "rms_norm"
    start: float = 1.0

    def shapes(self, shape: Shape) -> tuple[Shape, dict[str, Shape]]:
        return shape, {"scale": shape[-1:]}

    def bind(self, weights: Weights, shape: Shape) -> Forward:
        return lambda x: _unit_rms(x) * weights["scale"]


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


def _unit_rms(x: np.ndarray) -> np.ndarray:
    return x / np.sqrt(np.square(x).mean(-1, keepdims=True) + NORM_EPSILON)
