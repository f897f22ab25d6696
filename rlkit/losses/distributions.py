"""Log-probabilities and entropies of the action distributions that policies output."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from rlkit.losses.td import select
from rlkit.policy.heads import LOG_STD_RANGE
from rlkit.spaces.actions import ILLEGAL
from rlkit.system.backend import Tensor, tf

_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


def categorical(logits: Tensor, action: Tensor, sizes: Sequence[int], mask: Tensor = None) -> tuple[Tensor, Tensor]:
    """Returns the log-probability [B] and the entropy [B] of independent categorical distributions.

        log_prob = Σ_c log π_c(action[c])        entropy = −Σ_c Σ_a π_c(a) · log π_c(a)

    Args:
        logits: The logits of all components side by side, [B, sum(sizes)]. π_c is the softmax of component c's.
        action: The index that was chosen in each component, [B, len(sizes)].
        sizes: The number of options of each component. A Discrete space has one component.
        mask: True for each legal option, [B, sum(sizes)]. None allows all.
    """
    if mask is not None:
        logits = tf.where(mask, logits, ILLEGAL)
    log_prob = entropy = 0.0
    for choice, part in enumerate(tf.split(logits, list(sizes), 1)):
        log_probs = tf.nn.log_softmax(part)
        log_prob += select(log_probs, action[:, choice])
        entropy -= tf.reduce_sum(tf.exp(log_probs) * log_probs, 1)
    return log_prob, entropy


def categorical_kl(logits: Tensor, other: Tensor, sizes: Sequence[int], mask: Tensor = None) -> Tensor:
    """Returns the KL divergence [B] of independent categorical distributions from those of the `other` logits.

        KL = Σ_c Σ_a π_c(a) · (log π_c(a) − log π_other,c(a))

    The other arguments are those of `categorical`.
    """
    if mask is not None:
        logits, other = tf.where(mask, logits, ILLEGAL), tf.where(mask, other, ILLEGAL)
    divergence = 0.0
    for ours, theirs in zip(tf.split(logits, list(sizes), 1), tf.split(other, list(sizes), 1)):
        log_probs = tf.nn.log_softmax(ours)
        terms = tf.exp(log_probs) * (log_probs - tf.nn.log_softmax(theirs))
        divergence += tf.reduce_sum(terms, 1)
    return divergence


def gaussian(mean: Tensor, log_std: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the log-probability [B] and the entropy [B] of a diagonal Gaussian.

        log_prob = −Σ_d (((action − mean) / σ)² / 2 + log σ + log √(2π))        entropy = Σ_d (log σ + log √(2πe))

    Args:
        mean: The mean, [B, D].
        log_std: The log of the standard deviation σ, [B, D].
        action: The action, [B, D].
    """
    distance = (action - mean) * tf.exp(-log_std)
    log_prob = -tf.reduce_sum(0.5 * tf.square(distance) + log_std + _LOG_SQRT_2PI, 1)
    return log_prob, tf.reduce_sum(log_std + 0.5 + _LOG_SQRT_2PI, 1)


def joint(
    outputs: Mapping[str, Tensor], action: Tensor, sizes: Sequence[int], mask: Tensor = None
) -> tuple[Tensor, Tensor]:
    """Returns the log-probability [B] and the entropy [B] of an action with discrete parts, continuous parts or both.

        log π(discrete, continuous) = log π(discrete) + log π(continuous | discrete)

    Args:
        outputs: The policy's outputs. These are `logits` [B, A] if there are discrete parts, `mean` and `log_std`
            [B, D] if there are continuous ones, and with both also `shift` [B, A · D], as for `shifted_mean`.
        action: The discrete indices followed by the continuous values, [B, len(sizes) + D].
        sizes: The number of options of each discrete part. Their sum is A.
        mask: True for each legal option, [B, A]. None allows all.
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
    """Returns the mean [B, D] of the continuous parts of an action, given its discrete parts.

    Args:
        mean: The mean before any shift, [B, D].
        shift: What each discrete option adds to the mean if it is chosen, [B, A · D].
        options: 1 for each chosen option and 0 for the others, [B, A].
    """
    return mean + tf.reduce_sum(tf.reshape(shift, [-1, options.shape[1], mean.shape[1]]) * options[:, :, None], 1)


def squashed_sample(mean: Tensor, log_std: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Draws a reparameterised sample from SAC's squashed Gaussian (Haarnoja et al., 2018).

        x = mean + σ · noise        action = tanh(x)        log_prob = log N(x; mean, σ) − Σ_d log(1 − tanh² x)

    Args:
        mean: The Gaussian's mean, [B, D].
        log_std: The log of its standard deviation σ, [B, D]. It is clipped to `LOG_STD_RANGE`.
        noise: Standard normal samples, [B, D].

    Returns:
        The action [B, D], from −1 to 1, and its log-probability [B].
    """
    log_std = tf.clip_by_value(log_std, *LOG_STD_RANGE)
    x = mean + tf.exp(log_std) * noise
    log_slope = 2 * (math.log(2) - x - tf.nn.softplus(-2 * x))  # log(1 - tanh² x), also where tanh x rounds to ±1
    return tf.tanh(x), -tf.reduce_sum(0.5 * tf.square(noise) + log_std + _LOG_SQRT_2PI + log_slope, 1)
