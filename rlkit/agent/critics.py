"""Learnt values of continuous actions, for agents whose actor climbs them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from rlkit import losses
from rlkit.agent.agent import Agent
from rlkit.agent.off_policy import OffPolicySettings, Transitions
from rlkit.config.fields import setting
from rlkit.config.schedules import Schedule
from rlkit.learner.objective import Loss
from rlkit.networks.keras_backend import KerasNetwork, Tensors
from rlkit.networks.layers import Dense
from rlkit.system.backend import Tensor, tf


@dataclass(frozen=True)
class CriticSettings(OffPolicySettings):
    actor_lr: Schedule | None = setting(None, "The actor's learning rate, if it differs from lr.", low=0)
    critic_norm: Literal["layer", "rms"] | None = setting(None, "Normalise before the critics' activations.")
    policy_delay: int = setting(1, "Updates of the critics for each one of the actor and the targets.", low=1)
    tau: float = setting(0.005, "The share by which the targets move after each step of the actor.", above=0, high=1)

    @property
    def actor_rate(self) -> str:
        """The name of the setting that holds the actor's learning rate."""
        return "actor_lr" if self.actor_lr else "lr"


class Critics:
    """Builds an agent's networks `critic/online/N` and `critic/target/N`.

    Where the critics disagree, a `pessimism` of 1 takes the lowest value, 0 takes their mean, and a share lies between.
    """

    def __init__(self, agent: Agent, count: int, pessimism: float = 1.0) -> None:
        self._pessimism = pessimism
        norm = agent.settings.critic_norm and f"{agent.settings.critic_norm}_norm"
        layers = [*agent.torso(join="action", norm=norm), Dense("head", 1)]
        self.scopes = tuple(f"critic/online/{number}" for number in range(count))
        self._online = [agent.network(x, layers, {"q": "head"}, action=(agent.codec.width,)) for x in self.scopes]
        self._targets = [agent.target(scope.replace("online", "target"), follows=scope) for scope in self.scopes]

    def value(self, obs: Tensors, action: Tensor, count: int | None = None) -> Tensor:
        """The value [B] that the online critics give, or the first `count` of them."""
        return self._combined(self._online[:count], obs, action)

    def target_value(self, obs: Tensors, action: Tensor) -> Tensor:
        """The value [B] that the targets give."""
        return self._combined(self._targets, obs, action)

    def loss(self, batch: Transitions, next_value: Tensor) -> Loss:
        """The squared TD errors, summed over the critics."""
        values = [critic(batch.obs | {"action": batch.action}, training=True)["q"][:, 0] for critic in self._online]
        errors = [losses.td_error(q, batch.reward, batch.discount, next_value) for q in values]
        size = tf.add_n([tf.abs(error) for error in errors]) / len(errors)
        terms = {"td": tf.add_n([losses.squared(error) for error in errors])}
        outputs = {"q": values[0], "td_error": errors[0]}
        return Loss(terms, {"q": values[0], "td_error": size}, outputs, batch.weight, size)

    def _combined(self, critics: list[KerasNetwork], obs: Tensors, action: Tensor) -> Tensor:
        values = [critic(obs | {"action": action})["q"][:, 0] for critic in critics]
        if len(values) == 1:
            return values[0]
        lowest, share = tf.reduce_min(values, 0), self._pessimism
        return lowest if share == 1 else share * lowest + (1 - share) * tf.reduce_mean(values, 0)
