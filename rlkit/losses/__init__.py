"""Losses and returns, as pure functions of tensors.

In shapes, B is the batch size, T the steps of a rollout, N its environments and A the number of actions. Each loss
returns one value for each item of the batch, and none lets a gradient reach its target. A discount includes γ, and is
0 after a termination.
"""

from rlkit.losses.categorical import categorical_projection, cross_entropy
from rlkit.losses.policy_gradients import clipped_surrogate, policy_gradient
from rlkit.losses.returns import advantages, explained_variance, lambda_returns, standardised
from rlkit.losses.td import greedy_value, huber, munchausen, quantile, select, squared, td_error
from rlkit.losses.td_targets import td_target

__all__ = [
    "advantages",
    "categorical_projection",
    "clipped_surrogate",
    "cross_entropy",
    "explained_variance",
    "greedy_value",
    "huber",
    "lambda_returns",
    "munchausen",
    "policy_gradient",
    "quantile",
    "select",
    "squared",
    "standardised",
    "td_error",
    "td_target",
]
