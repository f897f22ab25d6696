"""Distributional Q-critics, which learn a categorical distribution of the return by cross-entropy."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from rlkit import losses
from rlkit.agent.agent import Agent
from rlkit.agent.critics import Critics
from rlkit.learner.batches import Transitions
from rlkit.learner.objective import Loss
from rlkit.networks.keras_backend import KerasNetwork, Tensors
from rlkit.system.backend import Tensor, tf

RETURN_BOUND = 5.0  # a categorical head's atoms span ± this, and rewards are scaled so that values do too
_LONGEST_HORIZON = 1000  # steps, for which a bonus is taken to be paid where nothing is discounted

Bonus = Callable[[], Tensor]


@dataclass(frozen=True)
class ValueDistribution:
    """This is probabilities at atoms, both [B, K]. Subtracting a tensor [B], such as SAC's entropy term, shifts it."""

    atoms: Tensor
    probs: Tensor

    def __sub__(self, amount: Tensor) -> ValueDistribution:
        return ValueDistribution(self.atoms - amount[:, None], self.probs)

    def mean(self) -> Tensor:
        return tf.reduce_sum(self.atoms * self.probs, 1)


class CategoricalCritics(Critics):
    """These are `Critics` with a logit for each of the setting's `atoms`, as in D4PG (Barth-Maron et al., 2018).

    Values are the distributions' means, in scaled rewards. `target_value` is a distribution, for `loss`.
    The arguments are those of `Critics`, and `most_bonus` is as for `CriticAgent.q_critics`.
    """

    def __init__(self, agent: Agent, count: int, pessimism: float = 1.0, most_bonus: Bonus | None = None) -> None:
        self._width, self._most_bonus = agent.settings.atoms, most_bonus
        self._value_range = agent.normalizer.rewards.value_range
        agent.normalizer.bound_returns(RETURN_BOUND)
        super().__init__(agent, count, pessimism)

    def target_value(self, obs: Tensors, action: Tensor) -> ValueDistribution:
        """Returns the distribution of the target with the lowest mean, mixed with the others by 1 − `pessimism`."""
        probs = tf.nn.softmax(tf.stack([critic(obs | {"action": action})["q"] for critic in self._targets]))
        lowest = tf.one_hot(tf.argmin(tf.reduce_sum(probs * self._support, 2), 0), len(self._targets), axis=0)
        weights = self._pessimism * lowest + (1 - self._pessimism) / len(self._targets)
        mixed = tf.reduce_sum(weights[..., None] * probs, 0)
        return ValueDistribution(tf.broadcast_to(self._support, mixed.shape), mixed)

    def loss(self, batch: Transitions, next_value: ValueDistribution) -> Loss:
        """Returns all critics' cross-entropy with the projected distribution of reward + discount · `next_value`."""
        atoms = batch.reward[:, None] + batch.discount[:, None] * next_value.atoms
        target = losses.categorical_projection(atoms, next_value.probs, self._support)
        logits = [critic(batch.obs | {"action": batch.action}, training=True)["q"] for critic in self._online]
        values = [self._mean(x) for x in logits]
        errors = [losses.td_error(q, batch.reward, batch.discount, next_value.mean()) for q in values]
        loss = self.reported(batch, [losses.cross_entropy(x, target) for x in logits], values, errors)
        return replace(loss, metrics=loss.metrics | {"end_mass": target[:, 0] + target[:, -1]})

    @property
    def _support(self) -> Tensor:
        """The atoms [K]. They reach further up by what the bonus can add to a value."""
        support = tf.constant(np.linspace(-RETURN_BOUND, RETURN_BOUND, self._width, dtype=np.float32))
        if self._most_bonus is None or (bonus := self._most_bonus()) is None:
            return support
        horizon = 1 / max(1 - self._value_range.gamma, 1 / _LONGEST_HORIZON)
        return support + tf.stop_gradient(bonus) * horizon * tf.linspace(0.0, 1.0, self._width)

    def _q(self, critic: KerasNetwork, obs: Tensors, action: Tensor, training: bool = False) -> Tensor:
        return self._mean(critic(obs | {"action": action}, training)["q"])

    def _mean(self, logits: Tensor) -> Tensor:
        return tf.reduce_sum(tf.nn.softmax(logits) * self._support, 1)
