"""Temporal-difference errors and their losses."""

from __future__ import annotations

from rlkit.losses.shapes import same_shapes
from rlkit.spaces.actions import ILLEGAL
from rlkit.system.backend import Tensor, tf


def td_error(value: Tensor, reward: Tensor, discount: Tensor, next_value: Tensor) -> Tensor:
    """The TD error, reward + discount · next_value − value. All are [B]."""
    same_shapes(value, reward, discount, next_value)
    return tf.stop_gradient(reward + discount * next_value) - value


def select(values: Tensor, index: Tensor) -> Tensor:
    """The chosen actions' values: values [B, A] or [B, A, K] at index [B]."""
    if tuple(index.shape) != tuple(values.shape[:1]):
        raise ValueError(f"The index must have the same shape as the batch, {values.shape[:1]}, but has {index.shape}.")
    chosen = tf.one_hot(index, values.shape[1])
    return tf.reduce_sum(values * (chosen if len(values.shape) == 2 else chosen[..., None]), 1)


def greedy_value(values: Tensor, chooser: Tensor, mask: Tensor = None) -> Tensor:
    """The greedy action's value: values [B, A] or [B, A, K] at the legal action that chooser [B, A] rates highest.

    With the online network as the chooser and the target network's values, this is double Q-learning
    (van Hasselt et al., 2016).
    """
    return select(values, tf.argmax(chooser if mask is None else tf.where(mask, chooser, ILLEGAL), 1))


def munchausen(
    q: Tensor,
    action: Tensor,
    next_q: Tensor,
    alpha: float,
    temperature: float,
    mask: Tensor = None,
    next_mask: Tensor = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The parts of Munchausen DQN's target (Vieillard et al., 2020), from the target network's q and next_q [B, A].

    With π the softmax of q / τ over the legal actions, they are the bonus on the reward, α · max(τ log π(action), −1)
    [B]; the next π [B, A], which weighs the next values; and τ times its entropy [B], which is added to them.
    """

    def log_policy(values: Tensor, legal: Tensor) -> Tensor:
        scores = tf.stop_gradient(values) / temperature
        return tf.nn.log_softmax(scores if legal is None else tf.where(legal, scores, ILLEGAL))

    bonus = alpha * tf.maximum(temperature * select(log_policy(q, mask), action), -1.0)
    next_policy = tf.exp(next_log_policy := log_policy(next_q, next_mask))
    return bonus, next_policy, -temperature * tf.reduce_sum(next_policy * next_log_policy, 1)


def squared(error: Tensor) -> Tensor:
    """The squared loss, error² / 2."""
    return 0.5 * tf.square(error)


def huber(error: Tensor) -> Tensor:
    """The Huber loss: error² / 2 within ±1, and growing with slope 1 beyond."""
    within = tf.stop_gradient(tf.clip_by_value(error, -1.0, 1.0))
    return within * (error - 0.5 * within)


def quantile(quantiles: Tensor, targets: Tensor) -> Tensor:
    """The quantile Huber loss [B] of quantiles [B, K], at the levels (k + ½) / K, against samples targets [B, M].

    It is summed over the quantiles and averaged over the samples (Dabney et al., 2018).
    """
    same_shapes(quantiles[:, 0], targets[:, 0])
    count = quantiles.shape[1]
    levels = (tf.range(count, dtype="float32")[:, None] + 0.5) / count
    errors = tf.stop_gradient(targets)[:, None, :] - quantiles[:, :, None]
    return tf.reduce_sum(tf.reduce_mean(tf.where(errors < 0, 1 - levels, levels) * huber(errors), 2), 1)
