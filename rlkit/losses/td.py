"""Losses and returns, as pure functions of tensors.

B is a batch, T the steps of a rollout, N its environments and A the actions. Each loss keeps the batch's
shape, and none lets a gradient reach its target. A discount includes γ, and is 0 where nothing follows.
"""

from __future__ import annotations

from rlkit.networks.scan import scan
from rlkit.spaces.actions import ILLEGAL
from rlkit.system.backend import Tensor, tf


def td_error(value: Tensor, reward: Tensor, discount: Tensor, next_value: Tensor) -> Tensor:
    """reward + discount · next_value - value. All are [B]."""
    _same_shapes(value, reward, discount, next_value)
    return tf.stop_gradient(reward + discount * next_value) - value


def select(values: Tensor, index: Tensor) -> Tensor:
    """values [B, A] or [B, A, K] at index [B]."""
    if tuple(index.shape) != tuple(values.shape[:1]):
        raise ValueError(f"The index must have the same shape as the batch, {values.shape[:1]}, but has {index.shape}.")
    chosen = tf.one_hot(index, values.shape[1])
    return tf.reduce_sum(values * (chosen if len(values.shape) == 2 else chosen[..., None]), 1)


def greedy_value(values: Tensor, chooser: Tensor, mask: Tensor = None) -> Tensor:
    """values [B, A] or [B, A, K] at the legal action that chooser [B, A] rates highest.

    With the online network as the chooser and the target network's values, this is double Q-learning.
    """
    return select(values, tf.argmax(chooser if mask is None else tf.where(mask, chooser, ILLEGAL), 1))


def squared(error: Tensor) -> Tensor:
    """error² / 2."""
    return 0.5 * tf.square(error)


def huber(error: Tensor) -> Tensor:
    """error² / 2 within ±1, and growing with slope 1 beyond."""
    within = tf.stop_gradient(tf.clip_by_value(error, -1.0, 1.0))
    return within * (error - 0.5 * within)


def quantile(quantiles: Tensor, targets: Tensor) -> Tensor:
    """The quantile Huber loss [B] of quantiles [B, K], at the levels (k + ½) / K, against samples targets [B, M].

    It is summed over the quantiles and averaged over the samples (Dabney et al., 2018).
    """
    _same_shapes(quantiles[:, 0], targets[:, 0])
    count = quantiles.shape[1]
    levels = (tf.range(count, dtype="float32")[:, None] + 0.5) / count
    errors = tf.stop_gradient(targets)[:, None, :] - quantiles[:, :, None]
    return tf.reduce_sum(tf.reduce_mean(tf.where(errors < 0, 1 - levels, levels) * huber(errors), 2), 1)


def advantages(
    value: Tensor, next_value: Tensor, reward: Tensor, discount: Tensor, reset: Tensor, lam: float
) -> Tensor:
    """Generalised advantage estimates. All are [T, N], and nothing is carried back across a reset.

    With `lam` 1, each is the return up to the end of the rollout, less the value.
    """
    errors = tf.stop_gradient(td_error(value, reward, discount, next_value))
    carries = lam * tf.stop_gradient(discount) * tf.cast(tf.logical_not(reset), "float32")
    last = tf.zeros_like(errors[0])
    return scan(lambda later, error, carry: error + carry * later, last, errors, carries, reverse=True)


def policy_gradient(log_prob: Tensor, advantage: Tensor) -> Tensor:
    """-log_prob · advantage. Both are [B]."""
    _same_shapes(log_prob, advantage)
    return -log_prob * tf.stop_gradient(advantage)


def clipped_surrogate(log_ratio: Tensor, advantage: Tensor, clip: Tensor) -> Tensor:
    """-min(ratio · advantage, that with the ratio held within 1 ± clip). Both are [B]."""
    _same_shapes(log_ratio, advantage)
    ratio, advantage = tf.exp(log_ratio), tf.stop_gradient(advantage)
    return -tf.minimum(ratio * advantage, tf.clip_by_value(ratio, 1 - clip, 1 + clip) * advantage)


def standardised(x: Tensor, weight: Tensor = None) -> Tensor:
    """x [B] less its mean, over its deviation. `weight` [B], whose mean is 1, says how much each counts."""
    weight = 1.0 if weight is None else weight
    centred = x - tf.reduce_mean(weight * x)
    return centred / (tf.sqrt(tf.reduce_mean(weight * tf.square(centred))) + 1e-8)


def explained_variance(value: Tensor, target: Tensor) -> Tensor:
    """1 - Var(target - value) / Var(target): 1 is a perfect value, and 0 no better than a constant."""
    return 1 - tf.math.reduce_variance(target - value) / tf.math.reduce_variance(target)


def _same_shapes(*tensors: Tensor) -> None:
    """Refuses what would otherwise broadcast, such as [B] with [B, 1]."""
    shapes = [tuple(tensor.shape) for tensor in tensors]
    if len(set(shapes)) > 1:
        raise ValueError(f"These tensors must have the same shape, but have {shapes}.")
