"""Gymnasium's spaces as plain data, so that a policy can be stored and run without Gymnasium."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import spaces


def describe(space: spaces.Space[Any]) -> dict[str, Any]:
    """Returns a description that JSON can hold. Spaces that rlkit cannot encode have the kind `other`."""
    if isinstance(space, spaces.Dict):
        entries = sorted(space.spaces.items(), key=lambda entry: str(entry[0]))
        return {"kind": "dict", "keys": [k for k, _ in entries], "spaces": [describe(s) for _, s in entries]}
    if isinstance(space, spaces.Tuple):
        return {"kind": "tuple", "keys": list(range(len(space))), "spaces": [describe(s) for s in space]}
    if isinstance(space, spaces.Sequence):
        return {"kind": "sequence", "name": "Sequence", "row": describe(space.feature_space)}
    if isinstance(space, spaces.Box):
        kind, limits = "box", {"low": _compact(space.low), "high": _compact(space.high)}
    elif isinstance(space, spaces.Discrete):
        kind, limits = "discrete", {"sizes": [int(space.n)], "starts": [int(space.start)]}
    elif isinstance(space, spaces.MultiDiscrete):
        sizes, starts = space.nvec.ravel().tolist(), space.start.ravel().tolist()
        kind, limits = "multi_discrete", {"sizes": sizes, "starts": starts}
    elif isinstance(space, spaces.MultiBinary):
        kind, limits = "multi_binary", {}
    else:
        return {"kind": "other", "name": type(space).__name__}
    return {"kind": kind, "shape": [int(n) for n in space.shape or ()], "dtype": str(space.dtype), **limits}


def _compact(bound: np.ndarray) -> list[float | str]:
    """Returns a bound as a list, of one number if all are the same. Infinities are text, since JSON has none."""
    flat = bound.ravel().astype(np.float64)
    if (flat == flat[:1]).all():
        flat = flat[:1]
    return [number if np.isfinite(number) else str(number) for number in flat.tolist()]
