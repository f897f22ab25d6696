"""Policy-gradient losses."""

from __future__ import annotations

from rlkit.losses.shapes import same_shapes
from rlkit.system.backend import Tensor, tf


def policy_gradient(log_prob: Tensor, advantage: Tensor) -> Tensor:
    """Returns the policy-gradient loss [B] of REINFORCE (Williams, 1992) and A3C (Mnih et al., 2016).

        loss = −log_prob · advantage

    Args:
        log_prob: The log-probability of the action that was taken, [B].
        advantage: Its advantage or return, [B].
    """
    same_shapes(log_prob, advantage)
    return -log_prob * tf.stop_gradient(advantage)


def clipped_surrogate(log_ratio: Tensor, advantage: Tensor, clip: Tensor) -> Tensor:
    """Returns PPO's clipped surrogate loss [B] (Schulman et al., 2017).

        loss = −min(ratio · advantage, clip(ratio, 1 − ε, 1 + ε) · advantage)

    Args:
        log_ratio: The log of the ratio: log π(action) − log π_old(action), [B].
        advantage: The action's advantage, [B].
        clip: ε, a scalar.
    """
    same_shapes(log_ratio, advantage)
    ratio, advantage = tf.exp(log_ratio), tf.stop_gradient(advantage)
    return -tf.minimum(ratio * advantage, tf.clip_by_value(ratio, 1 - clip, 1 + clip) * advantage)
