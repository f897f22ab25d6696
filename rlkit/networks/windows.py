"""These functions slide windows over images [batch, height, width, channels], in NumPy and in C."""

from __future__ import annotations

import math

import numpy as np
from numpy.lib.stride_tricks import as_strided

from rlkit.errors import SettingError
from rlkit.networks.c_code import CCode, CHelper

_C_WINDOWS = CHelper(
    "windows",
    """
    /* The windows over an image. The first one begins `top` rows above it, and `left` columns to its left. */
    struct windows {
        int height, width, channels, size, stride, down, across, top, left;
    };
    """,
)
C_WINDOW_AT = CHelper(
    "window_at",
    """
    /* The part of one window that lies within the image, and where that part begins in the image and in the window. */
    struct window {
        int rows, columns, first_pixel, first_tap;
    };

    static struct window window_at(const struct windows *all, int number) {
        const int y = number / all->across * all->stride - all->top, x = number % all->across * all->stride - all->left;
        const int top = y < 0 ? 0 : y, bottom = y + all->size < all->height ? y + all->size : all->height;
        const int left = x < 0 ? 0 : x, right = x + all->size < all->width ? x + all->size : all->width;
        const struct window w = {bottom - top, right - left, top * all->width + left, (top - y) * all->size + left - x};
        return w;
    }
    """,
    (_C_WINDOWS,),
)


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
    rows, columns = _borders(x.shape[1:], (height, width), size, stride)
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


def c_windows(code: CCode, shape: tuple[int, ...], out: tuple[int, ...], size: int, stride: int) -> str:
    """Returns a pointer to a constant in the C `code` that describes the windows from an image's `shape` to `out`."""
    rows, columns = _borders(shape, out, size, stride)
    return "&" + code.structure(_C_WINDOWS, [*shape, size, stride, *out[:2], rows // 2, columns // 2])


def _borders(sides: tuple[int, ...], counts: tuple[int, ...], size: int, stride: int) -> list[int]:
    """Returns how many rows and columns the windows need beyond the image, on both sides together."""
    return [max((count - 1) * stride + size - side, 0) for count, side in zip(counts[:2], sides)]
