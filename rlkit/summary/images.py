"""Converts arrays to TensorBoard images."""

from __future__ import annotations

import io
import math

import numpy as np

from rlkit.errors import SettingError
from rlkit.summary.protos import Summary

_TILE_SIDE = 48  # pixels; a feature map is enlarged until its longer side has as many
_GAP_SHADE = 128


def image_proto(array: np.ndarray, tag: str) -> Summary.Image:
    """Encodes an image as PNG.

    Args:
        array: [H, W] or [H, W, C]. It holds integers from 0 to 255, or floats, which are clipped to 0 to 1.
        tag: The image's name, for error messages.
    """
    from PIL import Image

    pixels = array[..., None] if array.ndim == 2 else array
    if pixels.ndim != 3 or not pixels.size or pixels.shape[2] > 4:
        raise SettingError(
            f"The image {tag!r} has shape {array.shape}. Pass one non-empty image, [H, W] or [H, W, C] with "
            "1 to 4 channels; feature_maps shows more channels."
        )
    if pixels.dtype.kind not in "iu":
        pixels = np.rint(255 * np.nan_to_num(pixels.astype(np.float64)).clip(0, 1))
    elif pixels.min() < 0 or pixels.max() > 255:
        raise SettingError(
            f"The image {tag!r} has integers from {pixels.min()} to {pixels.max()}. "
            "Pass integers from 0 to 255, or floats from 0 to 1."
        )
    height, width, channels = pixels.shape
    png = io.BytesIO()
    Image.fromarray((pixels[..., 0] if channels == 1 else pixels).astype(np.uint8)).save(png, "PNG")
    return Summary.Image(height=height, width=width, colorspace=channels, encoded_image_string=png.getvalue())


def tile_channels(array: np.ndarray, tag: str) -> np.ndarray:
    """Lays channels out row by row in a near-square grid with grey lines, and returns that as a uint8 image.

    Args:
        array: The feature maps, [H, W, C].
        tag: Their name, for error messages.
    """
    if array.ndim != 3 or not array.size:
        raise SettingError(
            f"The feature maps {tag!r} have shape {array.shape}. "
            "Pass a non-empty [H, W, C]; from a batch, pick one example."
        )
    zoom = math.ceil(_TILE_SIDE / max(array.shape[:2]))
    height, width, channels = array.shape[0] * zoom, array.shape[1] * zoom, array.shape[2]
    columns = math.ceil(math.sqrt(channels))
    rows = math.ceil(channels / columns)
    grid = np.full((rows * (height + 1) - 1, columns * (width + 1) - 1), _GAP_SHADE, np.uint8)
    for channel in range(channels):
        top, left = channel // columns * (height + 1), channel % columns * (width + 1)
        tile = _stretch(array[..., channel].astype(np.float64))
        grid[top : top + height, left : left + width] = tile.repeat(zoom, 0).repeat(zoom, 1)
    return grid


def _stretch(values: np.ndarray) -> np.ndarray:
    """Scales values to shades from 0 for the least to 255 for the greatest. Flat maps and non-finite values get 0."""
    shades = np.zeros(values.shape, np.uint8)
    finite = np.isfinite(values)
    kept = values[finite]
    if kept.size and (span := np.ptp(kept)):
        shades[finite] = np.rint((kept - kept.min()) / span * 255)
    return shades
