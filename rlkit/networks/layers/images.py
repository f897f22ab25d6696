"""These layers slide a window over an image: convolution and pooling."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from rlkit.config.fields import setting
from rlkit.networks.layers.base import Forward, Initializer, Layer, Shape, Weights
from rlkit.networks.windows import window_counts, windows_of, with_border

MOST_WINDOW = 1024  # pixels: the side of a window, or its stride
_CACHED_VALUES = 2**17
_SMALL_MATMUL = 10**6  # OpenBLAS multiplies up to this size without first repacking its operands


@dataclass(frozen=True)
class Conv(Layer):
    """This layer is a 2D convolution with a square window.

    Args:
        filters: The number of output channels.
        kernel: The side of the window.
        stride: The step between windows.
        padding: "valid" adds no border. "same" adds one, so that only the stride shrinks the image.
        init: How the kernel is initialised.
        gain: A factor on the initial kernel.
    """

    kind = "conv"
    filters: int = field(metadata={"low": 1})
    kernel: int = setting(3, "The side of the window.", low=1, high=MOST_WINDOW)
    stride: int = setting(1, "The step between windows.", low=1, high=MOST_WINDOW)
    padding: Literal["valid", "same"] = "valid"
    init: Initializer = "fan_in"
    gain: float = 1.0

    def shapes(self, shape: Shape) -> tuple[Shape, dict[str, Shape]]:
        sides = window_counts(self.name, shape, self.kernel, self.stride, self.padding)
        kernel = (self.kernel, self.kernel, shape[2], self.filters)
        return (*sides, self.filters), {"kernel": kernel, "bias": (self.filters,)}

    def bind(self, weights: Weights, shape: Shape) -> Forward:
        kernel, bias = weights["kernel"].reshape(-1, self.filters), weights["bias"]
        height, width, _ = out = self.shapes(shape)[0]
        chunk = max(_CACHED_VALUES // (height * width * len(kernel)), 1)
        block = max(_SMALL_MATMUL // kernel.size, 24)

        def forward(x: np.ndarray) -> np.ndarray:
            x = with_border(x, height, width, self.kernel, self.stride)
            windows = windows_of(x, height, width, self.kernel, self.stride)
            y = np.empty((len(x), height * width * self.filters), np.float32)
            for start in range(0, len(x), chunk):  # so that the copied windows stay in the cache
                patches = windows[start : start + chunk].reshape(-1, len(kernel))
                part = y[start : start + chunk].reshape(-1, self.filters)
                for row in range(0, len(patches), block):
                    patches[row : row + block].dot(kernel, part[row : row + block])
            y.reshape(-1, width * self.filters)[:] += np.tile(bias, width)
            return y.reshape(len(x), *out)

        return forward


@dataclass(frozen=True)
class _Pool(Layer):
    size: int = setting(2, "The side of the window.", low=1, high=MOST_WINDOW)
    stride: int | None = setting(None, "The step between windows. By default, their side.", low=1, high=MOST_WINDOW)
    padding: Literal["valid", "same"] = "valid"

    def shapes(self, shape: Shape) -> tuple[Shape, dict[str, Shape]]:
        return (*window_counts(self.name, shape, self.size, self.stride or self.size, self.padding), shape[2]), {}

    def _reduced(self, x: np.ndarray, function: np.ufunc, fill: float) -> np.ndarray:
        """Combines the elements of each window, one position in the window at a time."""
        stride, (height, width, _) = self.stride or self.size, self.shapes(x.shape[1:])[0]
        windows = windows_of(with_border(x, height, width, self.size, stride, fill), height, width, self.size, stride)
        return functools.reduce(function, (windows[:, :, :, i, j] for i, j in np.ndindex(self.size, self.size)))


@dataclass(frozen=True)
class MaxPool(_Pool):
    """Max pooling takes the largest value in each window of an image.

    Args:
        size: The side of the window.
        stride: The step between windows. By default it is `size`.
        padding: "valid" adds no border. "same" adds one, so that only the stride shrinks the image.
    """

    kind = "max_pool"

    def bind(self, weights: Weights, shape: Shape) -> Forward:
        return lambda x: self._reduced(x, np.maximum, -np.inf)


@dataclass(frozen=True)
class AveragePool(_Pool):
    """Average pooling takes the mean of each window of an image. The border does not count.

    Args:
        size: The side of the window.
        stride: The step between windows. By default it is `size`.
        padding: "valid" adds no border. "same" adds one, so that only the stride shrinks the image.
    """

    kind = "average_pool"

    def bind(self, weights: Weights, shape: Shape) -> Forward:
        counts = self._reduced(np.ones((1, *shape[:2], 1), np.float32), np.add, 0)
        return lambda x: self._reduced(x, np.add, 0) / counts
