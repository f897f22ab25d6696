"""Actions of any space as bytes, so that a checkpoint can hold them in one array."""

from __future__ import annotations

import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces


def pack(space: spaces.Space[Any], actions: Sequence[Any] | np.ndarray) -> np.ndarray:
    """Returns an array [N, bytes] of uint8 for N members of a space."""
    return np.frombuffer(b"".join(_bytes(space, action) for action in actions), np.uint8).reshape(len(actions), -1)


def unpack(space: spaces.Space[Any], rows: np.ndarray, index: int) -> Any:
    """Returns a new copy of the action in row `index` of what `pack` gave."""
    return _read(space, io.BytesIO(rows[index].tobytes()))


def _bytes(space: spaces.Space[Any], action: Any) -> bytes:
    if isinstance(space, spaces.Dict):
        return b"".join(_bytes(part, action[key]) for key, part in space.items())
    if isinstance(space, spaces.Tuple):
        return b"".join(map(_bytes, space, action))
    return np.asarray(action, space.dtype).tobytes()


def _read(space: Any, stream: io.BytesIO) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _read(part, stream) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_read(part, stream) for part in space)
    data = stream.read(space.dtype.itemsize * math.prod(space.shape))
    return np.frombuffer(data, space.dtype).reshape(space.shape).copy()[()]
