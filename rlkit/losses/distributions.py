"""The log-probability of actions, and the entropy, under a policy's outputs. Each of those is [B]."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from rlkit.losses.td import select
from rlkit.policy.heads import LOG_STD_RANGE
from rlkit.spaces.actions import ILLEGAL
from rlkit.system.backend import Tensor, tf

_LOG_ROOT_TAU = 0.5 * math.log(2 * math.pi)


def categorical(logits: Tensor, action: Tensor, sizes: Sequence[int], mask: Tensor = None) -> tuple[Tensor, Tensor]:
    """The log-probability and the entropy of independent categorical choices among `sizes` options.

    `logits` and `mask` are [B, sum(sizes)], and `action` is [B, len(sizes)].
    """
    if mask is not None:
        logits = tf.where(mask, logits, ILLEGAL)
    log_prob = entropy = 0.0
    for choice, part in enumerate(tf.split(logits, list(sizes), 1)):
        log_probs = tf.nn.log_softmax(part)
        log_prob += select(log_probs, action[:, choice])
        entropy -= tf.reduce_sum(tf.exp(log_probs) * log_probs, 1)
    return log_prob, entropy


def gaussian(mean: Tensor, log_std: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
    """The log-probability and the entropy of a diagonal Gaussian. All arguments are [B, D]."""
    distance = (action - mean) * tf.exp(-log_std)
    log_prob = -tf.reduce_sum(0.5 * tf.square(distance) + log_std + _LOG_ROOT_TAU, 1)
    return log_prob, tf.reduce_sum(log_std + 0.5 + _LOG_ROOT_TAU, 1)


def joint(
    outputs: Mapping[str, Tensor], action: Tensor, sizes: Sequence[int], mask: Tensor = None
) -> tuple[Tensor, Tensor]:
    """The log-probability and the entropy of choices among `sizes` options, and of a Gaussian given those choices.

    `action` [B, len(sizes) + D] has the choices first. `outputs` has `logits` [B, A] for any choices, `mean` and
    `log_std` [B, D] if D > 0, and with both `shift` [B, A · D]: what each option adds to the mean if it is chosen.
    """
    if not sizes:
        return gaussian(outputs["mean"], outputs["log_std"], action)
    chosen = tf.cast(action[:, : len(sizes)], "int32")
    log_prob, entropy = categorical(outputs["logits"], chosen, sizes, mask)
    if "mean" not in outputs:
        return log_prob, entropy
    options = tf.concat([tf.one_hot(chosen[:, choice], size) for choice, size in enumerate(sizes)], 1)
    mean = shifted_mean(outputs["mean"], outputs["shift"], options)
    given_log_prob, given_entropy = gaussian(mean, outputs["log_std"], action[:, len(sizes) :])
    return log_prob + given_log_prob, entropy + given_entropy  # exact, since no choice changes the Gaussian's entropy


def shifted_mean(mean: Tensor, shift: Tensor, options: Tensor) -> Tensor:
    """`mean` [B, D] plus the `shift` [B, A · D] of each chosen option. `options` [B, A] is 1 for those, else 0."""
    return mean + tf.reduce_sum(tf.reshape(shift, [-1, options.shape[1], mean.shape[1]]) * options[:, :, None], 1)


def squashed_sample(mean: Tensor, log_std: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """A reparameterised sample of SAC's squashed Gaussian, tanh(mean + std · noise) [B, D], and its log-probability."""
    log_std = tf.clip_by_value(log_std, *LOG_STD_RANGE)
    x = mean + tf.exp(log_std) * noise
    log_slope = 2 * (math.log(2) - x - tf.nn.softplus(-2 * x))  # log(1 - tanh² x), also where tanh x rounds to ±1
    return tf.tanh(x), -tf.reduce_sum(0.5 * tf.square(noise) + log_std + _LOG_ROOT_TAU + log_slope, 1)
