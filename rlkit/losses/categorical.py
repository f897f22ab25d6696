"""Categorical value distributions, as in C51 (Bellemare et al., 2017)."""

from __future__ import annotations

from rlkit.losses.shapes import same_shapes
from rlkit.system.backend import Tensor, tf


def categorical_projection(atoms: Tensor, probs: Tensor, support: Tensor) -> Tensor:
    """The probabilities [B, K] on an evenly spaced `support` [K] of a distribution with `probs` at `atoms` [B, M].

    Each atom's mass goes to its two neighbours in proportion to nearness, and beyond the support to its ends.
    """
    same_shapes(atoms, probs)
    positions = (tf.clip_by_value(atoms, support[0], support[-1]) - support[0]) / (support[1] - support[0])
    rows, size = tf.shape(atoms)[0], support.shape[0]
    lower = tf.clip_by_value(tf.cast(positions, "int32"), 0, size - 2)  # a NaN gets an index too, and stays a NaN
    above = probs * tf.minimum(positions - tf.cast(lower, positions.dtype), 1)
    index = lower + size * tf.range(rows)[:, None]
    mass = tf.math.unsorted_segment_sum(tf.stack([probs - above, above]), tf.stack([index, index + 1]), rows * size)
    return tf.stop_gradient(tf.reshape(mass, [rows, size]))


def cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    """The cross-entropy [B] of the probabilities `target` [B, K] and the softmax of `logits` [B, K]."""
    same_shapes(logits, target)
    return -tf.reduce_sum(tf.stop_gradient(target) * tf.nn.log_softmax(logits), 1)
