"""The shape check that the losses have in common."""

from __future__ import annotations

from rlkit.system.backend import Tensor


def same_shapes(*tensors: Tensor) -> None:
    """Raises ValueError unless the `tensors` have one shape, so that [B] and [B, 1] never broadcast silently."""
    shapes = [tuple(tensor.shape) for tensor in tensors]
    if len(set(shapes)) > 1:
        raise ValueError(f"These tensors must have the same shape, but have {shapes}.")
