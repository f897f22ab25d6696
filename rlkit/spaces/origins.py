"""Finds the origin of observations that lie so far from 0 that a cast to float32 would blur their changes.

The encoder subtracts it first. Normalisation takes off the mean anyway, so a network reads the same but for rounding.
"""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from rlkit.spaces.leaves import Leaf, entry_name, entry_values
from rlkit.spaces.observations import Encoder

_FAR = 2.0**12  # from here on, float32 moves in steps of 0.0005 or more


def needs_origin(settings: Any, encoder: Encoder) -> bool:
    """Returns whether a new agent with these settings is to take its origin from its first observation."""
    # Loaded weights bring their own, and hindsight replay computes rewards from the encoded goals.
    is_settled = settings.obs_origin or settings.init_from or getattr(settings, "her", False)
    return settings.normalize_obs and not is_settled and any(map(_can_be_blurred, encoder.leaves))


def find_origin(encoder: Encoder, observations: Any) -> dict[str, list[float]]:
    """Returns the setting `obs_origin`: those numbers of the first observation that are far from 0, and 0 for others.

    Args:
        encoder: The encoder of the observations.
        observations: A list of them, or a nested batch.
    """
    origins = {}
    for leaf in filter(_can_be_blurred, encoder.leaves):
        with contextlib.suppress(LookupError, TypeError, ValueError):  # the encoder names a malformed observation
            first = np.array(entry_values(leaf.path, observations)[0], np.float64).reshape(leaf.shape).ravel()
            if (far := np.isfinite(first) & (np.abs(first) >= _FAR)).any():
                origins[entry_name(leaf.path)] = np.where(far, first, 0).tolist()
    return origins


def _can_be_blurred(leaf: Leaf) -> bool:
    space = leaf.space
    if leaf.rows or space["kind"] != "box" or np.can_cast(space["dtype"], np.float32):
        return False
    return bool(np.abs(np.array([*space["low"], *space["high"]], float)).max() >= _FAR)
