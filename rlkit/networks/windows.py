"""These functions slide windows over images [batch, height, width, channels], for convolutions and pooling in NumPy."""

from __future__ import annotations

import math

import numpy as np
from numpy.lib.stride_tricks import as_strided

from rlkit.errors import SettingError


def window_counts(name: str, shape: tuple[int, ...], size: int, stride: int, padding: str) -> tuple[int, ...]:
    """Returns how many windows fit down and across an image, and refuses an input in which none does.

    Args:
        name: The layer's name, for errors.
        shape: The image's height, width and channels.
        size: The side of a window.
        stride: The step between windows.
        padding: "valid" or "same".
    """
    if len(shape) != 3:
        raise SettingError(f"The layer {name!r} needs an image, but its input has shape {shape}. Use dense.")
    counts = tuple(math.ceil((side if padding == "same" else side - size + 1) / stride) for side in shape[:2])
    if min(counts) < 1:
        raise SettingError(
            f"The layer {name!r} has a {size}x{size} window, but its input is {shape[0]}x{shape[1]}. "
            "Use a smaller window, smaller strides before it, or padding = 'same'."
        )
    return counts


def with_border(x: np.ndarray, height: int, width: int, size: int, stride: int, fill: float = 0.0) -> np.ndarray:
    """Returns the images with as much of a border as the windows need.

    Args:
        x: The images.
        height: The number of windows down.
        width: The number of windows across.
        size: The side of a window.
        stride: The step between windows.
        fill: The border's value.
    """
    rows, columns = (max((n - 1) * stride + size - side, 0) for n, side in zip((height, width), x.shape[1:]))
    if not rows and not columns:
        return x
    padded = np.full((len(x), x.shape[1] + rows, x.shape[2] + columns, x.shape[3]), fill, np.float32)
    padded[:, rows // 2 : rows // 2 + x.shape[1], columns // 2 : columns // 2 + x.shape[2]] = x
    return padded


def windows_of(x: np.ndarray, height: int, width: int, size: int, stride: int) -> np.ndarray:
    """Returns a view [batch, height, width, size, size, channels] of the windows. The arguments are `with_border`'s."""
    batch, row, column, channel = x.strides
    shape = (len(x), height, width, size, size, x.shape[3])
    return as_strided(x, shape, (batch, stride * row, stride * column, row, column, channel))
