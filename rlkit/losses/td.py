"""Temporal-difference errors and their losses."""

from __future__ import annotations

from rlkit.losses.shapes import same_shapes
from rlkit.losses.td_targets import td_target
from rlkit.spaces.actions import ILLEGAL
from rlkit.system.backend import Tensor, tf


def td_error(value: Tensor, reward: Tensor, discount: Tensor, next_value: Tensor) -> Tensor:
    """Returns the temporal-difference error [B] (Sutton, 1988). Only `value` gets a gradient.

        error = reward + discount · next_value − value

    Args:
        value: The predicted value, [B].
        reward: The reward, or the discounted sum of n rewards, [B].
        discount: γ, or γⁿ for n steps, or 0 after a termination, [B].
        next_value: The value to bootstrap from, [B].
    """
    same_shapes(value, reward, discount, next_value)
    return td_target(reward + discount * next_value) - value


def select(values: Tensor, index: Tensor) -> Tensor:
    """Returns the value of one action for each item of the batch, [B] or [B, K].

    Args:
        values: The values of all actions, [B, A], or K quantiles or logits for each, [B, A, K].
        index: The actions, as integers, [B].
    """
    if tuple(index.shape) != tuple(values.shape[:1]):
        raise ValueError(f"The index must have the same shape as the batch, {values.shape[:1]}, but has {index.shape}.")
    chosen = tf.one_hot(index, values.shape[1])
    if len(values.shape) != 2:
        chosen = chosen[..., None]
    return tf.reduce_sum(values * chosen, 1)


def greedy_value(values: Tensor, chooser: Tensor, mask: Tensor = None) -> Tensor:
    """Returns the value of the greedy action, values[argmax(chooser)], [B] or [B, K].

    With the target network's values and the online network as the chooser, this is double Q-learning
    (van Hasselt et al., 2016).

    Args:
        values: The values of all actions, [B, A] or [B, A, K].
        chooser: The action values that decide which action is greedy, [B, A].
        mask: True for each legal action, [B, A]. None allows all.
    """
    if mask is not None:
        chooser = tf.where(mask, chooser, ILLEGAL)
    return select(values, tf.argmax(chooser, 1))


def munchausen(
    q: Tensor,
    action: Tensor,
    next_q: Tensor,
    alpha: float,
    temperature: float,
    mask: Tensor = None,
    next_mask: Tensor = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the parts of Munchausen DQN's target (Vieillard et al., 2020).

    With π the softmax of q / τ over the legal actions, and π′ that of next_q / τ:

        bonus = α · max(τ · log π(action), −1)
        target = reward + bonus + discount · (Σ_a π′(a) · next_q[a] + τ · entropy(π′))

    Args:
        q: The target network's action values at the observation, [B, A].
        action: The action that was taken, [B].
        next_q: The target network's action values at the next observation, [B, A].
        alpha: α, the scale of the bonus.
        temperature: τ, above 0.
        mask: True for each legal action at the observation, [B, A]. None allows all.
        next_mask: The same at the next observation.

    Returns:
        The bonus [B], π′ [B, A] and τ · entropy(π′) [B], with no gradient.
    """

    def log_policy(values: Tensor, legal: Tensor) -> Tensor:
        scores = tf.stop_gradient(values) / temperature
        if legal is not None:
            scores = tf.where(legal, scores, ILLEGAL)
        return tf.nn.log_softmax(scores)

    bonus = alpha * tf.maximum(temperature * select(log_policy(q, mask), action), -1.0)
    next_log_policy = log_policy(next_q, next_mask)
    next_policy = tf.exp(next_log_policy)
    return bonus, next_policy, -temperature * tf.reduce_sum(next_policy * next_log_policy, 1)


def squared(error: Tensor) -> Tensor:
    """Returns the squared loss, error² / 2.

    Args:
        error: The errors, of any shape, which the result has too.
    """
    return 0.5 * tf.square(error)


def huber(error: Tensor) -> Tensor:
    """Returns the Huber loss (Huber, 1964), as DQN uses it (Mnih et al., 2015).

        loss = error² / 2 if |error| ≤ 1, and otherwise |error| − 1/2

    Args:
        error: The errors, of any shape, which the result has too.
    """
    within = tf.stop_gradient(tf.clip_by_value(error, -1.0, 1.0))
    return within * (error - 0.5 * within)


def quantile(quantiles: Tensor, targets: Tensor) -> Tensor:
    """Returns the quantile Huber loss [B] of QR-DQN (Dabney et al., 2018).

        u[k, m] = targets[m] − quantiles[k]
        loss = Σ_k mean_m |τ[k] − 1(u[k, m] < 0)| · huber(u[k, m])

    Args:
        quantiles: The predicted quantiles at the levels τ[k] = (k + ½) / K, [B, K].
        targets: Samples of the target distribution, [B, M].
    """
    same_shapes(quantiles[:, 0], targets[:, 0])
    count = quantiles.shape[1]
    levels = (tf.range(count, dtype="float32")[:, None] + 0.5) / count
    errors = td_target(targets)[:, None, :] - quantiles[:, :, None]
    return tf.reduce_sum(tf.reduce_mean(tf.where(errors < 0, 1 - levels, levels) * huber(errors), 2), 1)
