"""Encodes frames as MP4 or GIF."""

from __future__ import annotations

import importlib
import importlib.util
import io
import math
from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import numpy as np

from rlkit.errors import SettingError, install_hint
from rlkit.system.files import check_output, write_atomically

_NEEDS = {".mp4": ("av", "av"), ".gif": ("PIL", "pillow")}  # the module, and its package
_FASTEST_GIF = 50  # frames a second; browsers slow down any that is faster


def check_video(path: Path) -> None:
    """Refuses a `path` that cannot be written, is neither MP4 nor GIF, or needs a package that is not installed."""
    check_output(path, tuple(_NEEDS))
    module, package = _NEEDS[path.suffix.lower()]
    if importlib.util.find_spec(module) is None:
        raise SettingError(f"Writing {path.suffix} needs {package}. {install_hint(package, 'video')}")


def write_video(path: Path, frames: Iterable[np.ndarray], fps: float) -> None:
    """Writes a video.

    Args:
        path: An `.mp4` or `.gif` file.
        frames: RGB images, each uint8 [height, width, 3].
        fps: Frames per second. A GIF skips frames to stay at 50 or below.
    """
    encode = _gif if path.suffix.lower() == ".gif" else _mp4
    data = io.BytesIO()
    encode(data, frames, fps)
    write_atomically(path, data.getvalue())


def _gif(data: io.BytesIO, frames: Iterable[np.ndarray], fps: float) -> None:
    image = importlib.import_module("PIL.Image")
    skip = math.ceil(fps / _FASTEST_GIF)
    pictures = (image.fromarray(frame) for number, frame in enumerate(frames) if number % skip == 0)
    milliseconds = 10 * round(100 * skip / fps)
    next(pictures).save(data, "gif", save_all=True, append_images=pictures, duration=milliseconds, loop=0)


def _mp4(data: io.BytesIO, frames: Iterable[np.ndarray], fps: float) -> None:
    av = importlib.import_module("av")
    with av.open(data, "w", format="mp4") as file:
        stream = file.add_stream("h264", Fraction(fps).limit_denominator(1000))
        for number, frame in enumerate(frames):
            # H.264 needs an even height and width.
            even = np.pad(frame, [(0, frame.shape[0] % 2), (0, frame.shape[1] % 2), (0, 0)], "edge")
            if number == 0:
                stream.height, stream.width = even.shape[:2]
                stream.pix_fmt = "yuv420p"
            file.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(even), "rgb24")))
        file.mux(stream.encode())
