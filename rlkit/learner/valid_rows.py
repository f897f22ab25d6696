"""Keeps the rows of a batch that are not valid, such as padding and absent team members, out of every mean."""

from __future__ import annotations

import numpy as np

from rlkit.learner.batches import Batch
from rlkit.system.backend import Tensor, tf


def valid_entries(batch: Batch, x: Tensor | np.ndarray) -> Tensor:
    """Returns which entries of `x` belong to valid rows, or None if all do.

    An `x` has rows if its shape begins with [B], or with [T, N] for a rollout.
    """
    if batch.valid is not None:
        for rows in (tuple(batch.reward.shape), tuple(batch.valid.shape)):
            if tuple(x.shape[: len(rows)]) == rows:
                return tf.broadcast_to(tf.reshape(batch.valid, rows + (1,) * (len(x.shape) - len(rows))), tf.shape(x))
    return None


def term_mean(batch: Batch, term: Tensor, is_weighted: bool) -> Tensor:
    """Returns the mean of a loss's term over the valid rows. The weights of a weighted one make up for the others."""
    term = tf.convert_to_tensor(term)
    if (valid := valid_entries(batch, term)) is None:
        return tf.reduce_mean(term)
    kept = tf.where(valid, term, tf.zeros_like(term))
    return tf.reduce_mean(kept) if is_weighted else tf.reduce_sum(kept) / tf.maximum(_count(valid), 1)


def metric_mean(batch: Batch, metric: Tensor) -> Tensor:
    """Returns the mean of a metric over the valid rows. Without any it is NaN, which the logs leave out."""
    metric = tf.cast(metric, "float32")
    if (valid := valid_entries(batch, metric)) is None:
        return tf.reduce_mean(metric)
    return tf.reduce_sum(tf.where(valid, metric, 0.0)) / _count(valid)


def _count(flags: Tensor) -> Tensor:
    return tf.reduce_sum(tf.cast(flags, "float32"))
