"""Returns and advantages over a rollout."""

from __future__ import annotations

from rlkit.losses.shapes import same_shapes
from rlkit.losses.td import td_error
from rlkit.networks.scan import scan
from rlkit.system.backend import Tensor, tf


def advantages(
    value: Tensor, next_value: Tensor, reward: Tensor, discount: Tensor, reset: Tensor, lam: float
) -> Tensor:
    """Generalised advantage estimation (GAE; Schulman et al., 2016). All are [T, N].

    Nothing is carried back across a reset. With `lam` 1, each is the return up to the rollout's end, less the value.
    """
    errors = tf.stop_gradient(td_error(value, reward, discount, next_value))
    carries = lam * tf.stop_gradient(discount) * tf.cast(tf.logical_not(reset), "float32")
    last = tf.zeros_like(errors[0])
    return scan(lambda later, error, carry: error + carry * later, last, errors, carries, reverse=True)


def lambda_returns(reward: Tensor, discount: Tensor, next_value: Tensor, reset: Tensor, lam: float) -> Tensor:
    """The λ-returns of TD(λ) (Sutton, 1988). All are [T, N], and nothing is carried back across a reset.

    G = reward + discount · ((1 − λ) · next_value + λ · the next step's G). With the greatest next action value as
    `next_value`, this is Peng's Q(λ).
    """
    same_shapes(reward, discount, next_value, reset)
    goes_on = tf.concat([tf.logical_not(reset[:-1]), tf.zeros_like(reset[:1])], 0)
    carries = lam * discount * tf.cast(goes_on, "float32")
    own = reward + (discount - carries) * next_value
    returns = scan(lambda later, x, carry: x + carry * later, tf.zeros_like(own[0]), own, carries, reverse=True)
    return tf.stop_gradient(returns)


def standardised(x: Tensor, weight: Tensor = None) -> Tensor:
    """x [B] with mean 0 and standard deviation 1. `weight` [B], whose mean is 1, says how much each counts."""
    weight = 1.0 if weight is None else weight
    centred = x - tf.reduce_mean(weight * x)
    return centred / (tf.sqrt(tf.reduce_mean(weight * tf.square(centred))) + 1e-8)


def explained_variance(value: Tensor, target: Tensor) -> Tensor:
    """The explained variance, 1 − Var(target − value) / Var(target): 1 is perfect, and 0 a constant's."""
    return 1 - tf.math.reduce_variance(target - value) / tf.math.reduce_variance(target)
