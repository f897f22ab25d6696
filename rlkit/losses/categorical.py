"""Categorical value distributions, as in C51 (Bellemare et al., 2017)."""

from __future__ import annotations

from rlkit.losses.shapes import same_shapes
from rlkit.losses.td_targets import td_target
from rlkit.system.backend import Tensor, tf


def categorical_projection(atoms: Tensor, probs: Tensor, support: Tensor) -> Tensor:
    """Projects a categorical distribution onto a fixed support (C51; Bellemare et al., 2017).

        projected[k] = Σ_m probs[m] · max(0, 1 − |clip(atoms[m]) − support[k]| / Δ)

    Δ is the spacing of the support. So each atom's mass is split between its two neighbours, and mass beyond the
    support goes to its ends.

    Args:
        atoms: The values that the distribution takes, such as reward + discount · support, [B, M].
        probs: Their probabilities, [B, M].
        support: Evenly spaced values in rising order, [K].

    Returns:
        The probabilities on the support, [B, K], with no gradient.
    """
    same_shapes(atoms, probs)
    positions = (tf.clip_by_value(atoms, support[0], support[-1]) - support[0]) / (support[1] - support[0])
    rows, size = tf.shape(atoms)[0], support.shape[0]
    lower = tf.clip_by_value(tf.cast(positions, "int32"), 0, size - 2)  # a NaN gets an index too, and stays a NaN
    above = probs * tf.minimum(positions - tf.cast(lower, positions.dtype), 1)
    index = lower + size * tf.range(rows)[:, None]
    mass = tf.math.unsorted_segment_sum(tf.stack([probs - above, above]), tf.stack([index, index + 1]), rows * size)
    return td_target(tf.reshape(mass, [rows, size]))


def cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    """Returns the cross-entropy [B], which is the loss of C51 (Bellemare et al., 2017).

        loss = −Σ_k target[k] · log softmax(logits)[k]

    Args:
        logits: The predicted logits, [B, K].
        target: The target probabilities, [B, K].
    """
    same_shapes(logits, target)
    return -tf.reduce_sum(tf.stop_gradient(target) * tf.nn.log_softmax(logits), 1)
