"""Translates between an environment's actions and the codes that networks work with.

A discrete code counts from 0. A continuous code spans [-1, 1] wherever the dimension has bounds.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rlkit.errors import SpaceError
from rlkit.spaces.observations import Space

ILLEGAL = -1e9  # the score of a masked action; finite, so that products with a probability of 0 are 0
_HUGE = 1e30  # bounds beyond this, such as float32's largest, mean no bound
_HUGE_INTEGER = 2.0**53  # likewise for whole numbers, which floats hold exactly up to here


class Choices:
    """Discrete, MultiDiscrete and MultiBinary actions: one choice, or several at once."""

    def __init__(self, space: Space) -> None:
        self.shape, self.dtype = tuple(space["shape"]), np.dtype(space["dtype"])
        self.binary = space["kind"] == "multi_binary"
        self.sizes: list[int] = [2] * math.prod(self.shape) if self.binary else space["sizes"]
        self.starts = np.array([0] * len(self.sizes) if self.binary else space["starts"])
        self.width = sum(self.sizes)  # of a network's output, and of a mask
        ends = np.cumsum(self.sizes).tolist()
        self.groups = [slice(end - size, end) for end, size in zip(ends, self.sizes)]
        self._plain = self.shape == () and self.dtype == np.int64 and not self.starts.any()

    def best(self, scores: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        """Codes [batch, choices] of the legal actions with the highest scores [batch, width]."""
        if masks is not None:
            scores = np.where(masks, scores, -np.inf)
        if len(self.groups) == 1:
            return scores.argmax(1, keepdims=True)
        return np.stack([scores[:, group].argmax(1) for group in self.groups], axis=1)

    def decode(self, codes: np.ndarray) -> np.ndarray:
        if self._plain:
            return codes[:, 0]
        return (codes + self.starts).astype(self.dtype).reshape(len(codes), *self.shape)

    def encode(self, action: Any) -> np.ndarray:
        code = _flat(action, len(self.sizes)) - self.starts
        if (code != code.round()).any() or (code < 0).any() or (code >= self.sizes).any():
            raise SpaceError(f"The action {action!r} is outside the action space.")
        return code.astype(np.int64)

    def masks(self, masks: Sequence[Any] | np.ndarray | None) -> np.ndarray | None:
        """Booleans [batch, width] from masks as Gymnasium writes them. None, or no legal action, allows all."""
        if masks is None:
            return None
        legal = np.ones((len(masks), self.width), bool)
        for row, mask in zip(legal, masks):
            if mask is not None:
                row[:] = self._mask(mask)
        for group in self.groups:
            legal[~legal[:, group].any(1), group] = True
        return legal

    def _mask(self, mask: Any) -> np.ndarray:
        flat = _joined(mask)
        forces = self.binary and len(flat) == len(self.sizes)  # 0 and 1 force that value, and 2 leaves it free
        if not forces and len(flat) != self.width:
            raise SpaceError(f"action mask must have {self.width} entries, but has {len(flat)}")
        if flat.dtype.kind not in "bu" and not _are_flags(flat):
            raise SpaceError(
                f"action mask must be 1 for a legal action and 0 for another, not a term to add to scores, "
                f"but is {mask!r:.80}"
            )
        return np.stack([flat != 1, flat != 0], axis=1).ravel() if forces else flat != 0


class Ranges:
    """Box actions of any shape."""

    def __init__(self, space: Space) -> None:
        self.shape, self.dtype = tuple(space["shape"]), np.dtype(space["dtype"])
        self.width = math.prod(self.shape)
        self.low = np.broadcast_to(np.array(space["low"], np.float64), self.width)
        self.high = np.broadcast_to(np.array(space["high"], np.float64), self.width)
        huge = _HUGE if self.dtype.kind == "f" else _HUGE_INTEGER
        has_low, has_high = self.low > -huge, self.high < huge
        self.bounded = has_low & has_high
        # Without both bounds, codes in [-1, 1] span two units: beside the one bound, or else around 0.
        low = np.where(has_low, self.low, np.where(has_high, self.high - 2, -1))
        high = np.where(has_high, self.high, low + 2)
        self.centre, self.radius = (high + low) / 2, (high - low) / 2

    def decode(self, codes: np.ndarray) -> np.ndarray:
        actions = np.minimum(np.maximum(codes * self.radius + self.centre, self.low), self.high)
        if self.dtype.kind != "f":
            actions = actions.round()
        return actions.astype(self.dtype).reshape(len(codes), *self.shape)

    def encode(self, action: Any) -> np.ndarray:
        radius = np.where(self.radius > 0, self.radius, 1)
        return ((_flat(action, self.width) - self.centre) / radius).astype(np.float32)

    def masks(self, masks: Any) -> None:
        """Masks do not apply to continuous actions."""


Codec = Choices | Ranges


def codec_for(space: Space) -> Codec:
    return Ranges(space) if space["kind"] == "box" else Choices(space)


def _joined(mask: Any) -> np.ndarray:
    if isinstance(mask, tuple | list) and mask:
        return np.concatenate([_joined(part) for part in mask])
    return np.asarray(mask).ravel()


def _are_flags(flat: np.ndarray) -> bool:
    """Whether all are finite and not negative. `argmin` finds a NaN too, and is far quicker than `min`."""
    try:
        return bool(flat.item(flat.argmin()) >= 0 and (flat.dtype.kind == "i" or flat.item(flat.argmax()) < math.inf))
    except TypeError:
        return False


def _flat(action: Any, size: int) -> np.ndarray:
    flat = np.asarray(action, np.float64).ravel()
    if len(flat) != size or not np.isfinite(flat).all():
        raise SpaceError(f"An action must be {size} finite number(s), but received {action!r:.80}.")
    return flat
