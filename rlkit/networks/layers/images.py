"""These layers slide a window over an image: convolution and pooling."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from rlkit.config.fields import setting
from rlkit.networks.c_code import CCode, CHelper
from rlkit.networks.layers.base import Forward, Initializer, Layer, Shape, Weights
from rlkit.networks.layers.dense import C_ADD_PRODUCT
from rlkit.networks.windows import C_WINDOW_AT, c_windows, window_counts, windows_of, with_border

MOST_WINDOW = 1024  # pixels: the side of a window, or its stride
_CACHED_VALUES = 2**17
_SMALL_MATMUL = 10**6  # OpenBLAS multiplies up to this size without first repacking its operands

_C_CONVOLVE = CHelper(
    "convolve",
    """
    /* The kernel is [size][size][channels][filters]. Pixels beyond the image count as 0. */
    static void convolve(const float *x, const struct windows *all, const float *kernel, const float *bias, float *y,
                         int filters) {
        for (int number = 0; number < all->down * all->across; number++, y += filters) {
            const struct window w = window_at(all, number);
            for (int filter = 0; filter < filters; filter++)
                y[filter] = bias[filter];
            for (int row = 0; row < w.rows; row++) {
                const float *const pixels = x + (w.first_pixel + row * all->width) * all->channels;
                const float *const weights = kernel + (w.first_tap + row * all->size) * all->channels * filters;
                add_product(pixels, w.columns * all->channels, weights, y, filters);
            }
        }
    }
    """,
    (C_WINDOW_AT, C_ADD_PRODUCT),
)
_C_POOL = CHelper(
    "pool",
    """
    /* Takes the largest value in each window, or else the mean. Pixels beyond the image do not count. */
    static void pool(const float *x, const struct windows *all, int takes_largest, float *y) {
        const int channels = all->channels;
        for (int number = 0; number < all->down * all->across; number++, y += channels) {
            const struct window w = window_at(all, number);
            for (int c = 0; c < channels; c++)
                y[c] = takes_largest ? x[w.first_pixel * channels + c] : 0.0f;
            for (int row = 0; row < w.rows; row++) {
                const float *pixel = x + (w.first_pixel + row * all->width) * channels;
                for (int column = 0; column < w.columns; column++, pixel += channels)
                    for (int c = 0; c < channels; c++)
                        y[c] = takes_largest ? (pixel[c] > y[c] ? pixel[c] : y[c]) : y[c] + pixel[c];
            }
            if (!takes_largest)
                for (int c = 0; c < channels; c++)
                    y[c] /= (float)(w.rows * w.columns);
        }
    }
    """,
    (C_WINDOW_AT,),
)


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

    def write_c(self, code: CCode, weights: Weights, shape: Shape, x: str) -> str:
        out = self.shapes(shape)[0]
        windows, y = c_windows(code, shape, out, self.kernel, self.stride), code.array(math.prod(out))
        kernel, bias = code.constant("kernel", weights["kernel"]), code.constant("bias", weights["bias"])
        code.call(_C_CONVOLVE, x, windows, kernel, bias, y, self.filters)
        return y


@dataclass(frozen=True)
class _Pool(Layer):
    size: int = setting(2, "The side of the window.", low=1, high=MOST_WINDOW)
    stride: int | None = setting(None, "The step between windows. By default, their side.", low=1, high=MOST_WINDOW)
    padding: Literal["valid", "same"] = "valid"

    def shapes(self, shape: Shape) -> tuple[Shape, dict[str, Shape]]:
        return (*window_counts(self.name, shape, self.size, self.stride or self.size, self.padding), shape[2]), {}

    def write_c(self, code: CCode, weights: Weights, shape: Shape, x: str) -> str:
        out = self.shapes(shape)[0]
        windows, y = c_windows(code, shape, out, self.size, self.stride or self.size), code.array(math.prod(out))
        code.call(_C_POOL, x, windows, int(isinstance(self, MaxPool)), y)
        return y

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
