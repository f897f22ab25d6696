"""Policy-gradient losses."""

from __future__ import annotations

from rlkit.losses.shapes import same_shapes
from rlkit.system.backend import Tensor, tf


def policy_gradient(log_prob: Tensor, advantage: Tensor) -> Tensor:
    """The policy-gradient loss of REINFORCE and A3C, −log_prob · advantage. Both are [B]."""
    same_shapes(log_prob, advantage)
    return -log_prob * tf.stop_gradient(advantage)


def clipped_surrogate(log_ratio: Tensor, advantage: Tensor, clip: Tensor) -> Tensor:
    """PPO's clipped surrogate loss (Schulman et al., 2017). `log_ratio` and `advantage` are [B].

    It is −min(ratio · advantage, the same with the ratio clipped to [1 − clip, 1 + clip]).
    """
    same_shapes(log_ratio, advantage)
    ratio, advantage = tf.exp(log_ratio), tf.stop_gradient(advantage)
    return -tf.minimum(ratio * advantage, tf.clip_by_value(ratio, 1 - clip, 1 + clip) * advantage)
