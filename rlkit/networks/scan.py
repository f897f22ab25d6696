"""A scan runs a recurrence along the time axis, for recurrent layers and for returns."""

from __future__ import annotations

from collections.abc import Callable

from rlkit.system.backend import Tensor, tf

LONGEST_UNROLLED = 16


def scan(step: Callable[..., Tensor], first: Tensor, *sequences: Tensor, reverse: bool = False) -> Tensor:
    """Runs `carry = step(carry, *rows)` along the leading axis, and returns every carry, stacked [T, ...].

    Short sequences are unrolled, which runs faster. Long ones loop, which compiles faster.

    Args:
        step: A function of the carry and one row of each sequence.
        first: The initial carry.
        *sequences: Tensors [T, ...].
        reverse: Whether to run from the last row to the first. The result keeps the rows' order.
    """
    if sequences[0].shape[0] > LONGEST_UNROLLED:
        return tf.scan(lambda carry, rows: step(carry, *rows), sequences, first, reverse=reverse)
    timeline = list(zip(*map(tf.unstack, sequences)))
    if reverse:
        timeline.reverse()
    carry, carries = first, []
    for rows in timeline:
        carry = step(carry, *rows)
        carries.append(carry)
    if reverse:
        carries.reverse()
    return tf.stack(carries)
