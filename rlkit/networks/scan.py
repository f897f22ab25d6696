"""A recurrence along the time axis, for recurrent layers and for returns."""

from __future__ import annotations

from collections.abc import Callable

from rlkit.system.backend import Tensor, tf

LONGEST_UNROLLED = 16


def scan(step: Callable[..., Tensor], first: Tensor, *sequences: Tensor, reverse: bool = False) -> Tensor:
    """Each value of `carry = step(carry, *rows)` along the leading axis, stacked.

    Short sequences are unrolled, which runs faster; long ones loop, which compiles faster.
    """
    if sequences[0].shape[0] > LONGEST_UNROLLED:
        return tf.scan(lambda carry, rows: step(carry, *rows), sequences, first, reverse=reverse)
    order = -1 if reverse else 1
    carries = [first]
    for rows in list(zip(*map(tf.unstack, sequences)))[::order]:
        carries.append(step(carries[-1], *rows))
    return tf.stack(carries[1:][::order])
