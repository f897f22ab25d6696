"""Returns and advantages over a rollout."""

from __future__ import annotations

from rlkit.losses.shapes import same_shapes
from rlkit.losses.td import td_error
from rlkit.networks.scan import scan
from rlkit.system.backend import Tensor, tf


def advantages(
    value: Tensor, next_value: Tensor, reward: Tensor, discount: Tensor, reset: Tensor, lam: float
) -> Tensor:
    """Returns generalised advantage estimates [T, N], with no gradient (GAE; Schulman et al., 2016).

        δ[t] = reward[t] + discount[t] · next_value[t] − value[t]
        A[t] = δ[t] + λ · discount[t] · A[t + 1]

    The sum stops at the end of an episode and at the end of the rollout.

    Args:
        value: The value of each step's observation, [T, N].
        next_value: The value of the observation that followed, before any reset, [T, N].
        reward: The rewards, [T, N].
        discount: γ, or 0 after a termination, [T, N].
        reset: True where the episode ended with this step, by termination or truncation, [T, N].
        lam: λ, from 0 to 1. With 0 the result is the TD error, and with 1 the bootstrapped return less the value.
    """
    errors = tf.stop_gradient(td_error(value, reward, discount, next_value))
    decays = lam * tf.stop_gradient(discount) * tf.cast(tf.logical_not(reset), "float32")
    return _discounted_sums(errors, decays)


def lambda_returns(reward: Tensor, discount: Tensor, next_value: Tensor, reset: Tensor, lam: float) -> Tensor:
    """Returns the λ-returns [T, N] of TD(λ), with no gradient (Sutton, 1988).

        G[t] = reward[t] + discount[t] · ((1 − λ) · next_value[t] + λ · G[t + 1])

    At the end of an episode and at the end of the rollout, `next_value[t]` takes the place of G[t + 1].

    Args:
        reward: The rewards, [T, N].
        discount: γ, or 0 after a termination, [T, N].
        next_value: The value of the observation that followed, before any reset, [T, N]. With the greatest action
            value here, the result is the target of Peng's Q(λ).
        reset: True where the episode ended with this step, by termination or truncation, [T, N].
        lam: λ, from 0 to 1.
    """
    same_shapes(reward, discount, next_value, reset)
    continues = tf.concat([tf.logical_not(reset[:-1]), tf.zeros_like(reset[:1])], 0)
    decays = lam * discount * tf.cast(continues, "float32")
    return tf.stop_gradient(_discounted_sums(reward + (discount - decays) * next_value, decays))


def standardised(x: Tensor, weight: Tensor = None) -> Tensor:
    """Returns (x − mean) / (standard deviation + 1e-8), [B], as PPO does with advantages.

    Args:
        x: The values, [B].
        weight: How much each value counts in the mean and the standard deviation, [B], with a mean of 1.
    """
    weight = 1.0 if weight is None else weight
    centred = x - tf.reduce_mean(weight * x)
    return centred / (tf.sqrt(tf.reduce_mean(weight * tf.square(centred))) + 1e-8)


def explained_variance(value: Tensor, target: Tensor, valid: Tensor = None) -> Tensor:
    """Returns the scalar 1 − Var(target − value) / Var(target). It is 1 for a perfect fit, and 0 for a constant.

    Args:
        value: The predictions, [B].
        target: What they should be, [B].
        valid: The rows that count, [B]. By default, all.
    """
    counts = tf.ones_like(target) if valid is None else tf.cast(valid, target.dtype)

    def squares(x: Tensor) -> Tensor:
        return tf.reduce_sum(counts * tf.square(x - tf.reduce_sum(counts * x) / tf.reduce_sum(counts)))

    return 1 - squares(target - value) / squares(target)


def _discounted_sums(terms: Tensor, decays: Tensor) -> Tensor:
    """Returns sums[t] = terms[t] + decays[t] · sums[t + 1], with 0 after the last step. All are [T, N]."""
    return scan(lambda later, term, decay: term + decay * later, tf.zeros_like(terms[0]), terms, decays, reverse=True)
