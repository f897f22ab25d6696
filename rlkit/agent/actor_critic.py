"""A stochastic policy and its value, for agents that learn from rollouts."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from rlkit import losses
from rlkit.agent.agent import Agent
from rlkit.agent.on_policy import OnPolicySettings, Sequences
from rlkit.config.fields import setting
from rlkit.config.schedules import Schedule
from rlkit.losses import distributions
from rlkit.networks.keras_backend import Tensors
from rlkit.networks.layers import Constant, Dense, Layer
from rlkit.policy.heads import Categorical, Gaussian
from rlkit.spaces.actions import Choices
from rlkit.system.backend import Tensor, tf


@dataclass(frozen=True)
class ActorCriticSettings(OnPolicySettings):
    gae_lambda: float = setting(0.95, "1 uses n-step returns as they are; less trusts the value.", low=0, high=1)
    entropy: Schedule = setting(0.01, "The weight of the entropy bonus.", low=0)
    value_weight: float = setting(0.5, "The weight of the value's squared error.", low=0)
    memory: Literal["gru"] | None = setting(None, "End the torso in a recurrent layer.")
    memory_size: int = setting(256, "The recurrent layer's width.", low=1)
    shared: bool = setting(False, "Let policy and value share one torso.")
    log_std: float = setting(-0.5, "A Gaussian policy's first log deviation, where the bounds are at ±1.")


class ActorCritic:
    """Builds an agent's networks `policy` and, unless they share a torso, `value`."""

    def __init__(self, agent: Agent, cnn: str | None = None) -> None:
        s, width = agent.settings, agent.codec.width
        torso = agent.torso(activation="tanh", cnn=cnn, memory=s.memory and s.memory_size)
        features = (torso[-1].name,)
        discrete = isinstance(agent.codec, Choices)
        policy: list[Layer] = [Dense("head", width, "columns", 0.01)]
        policy += [] if discrete else [Constant("log_std", width, s.log_std, inputs=features)]
        outputs = {"logits": "head"} if discrete else {"mean": "head", "log_std": "log_std"}
        if s.shared:
            value = Dense("value_head", 1, "columns", inputs=features)
            agent.network("policy", [*torso, *policy, value], outputs | {"value": "value_head"})
        else:
            agent.network("policy", torso + policy, outputs)
            agent.network("value", [*torso, Dense("head", 1, "columns")], {"value": "head"})
        self.scopes = ("policy",) if s.shared else ("policy", "value")
        self.head = Categorical() if discrete else Gaussian()
        self._networks = [agent.networks[scope] for scope in self.scopes]
        self._codec, self._gae_lambda = agent.codec, s.gae_lambda

    def __call__(self, batch: Sequences, training: bool = False) -> Tensors:
        """The outputs at each step, with `value` [B]. A recurrent value also gives its last `state`."""
        outputs: Tensors = {}
        start = 0
        for network in self._networks:
            size = network.network.state_size
            state = batch.state[:, start : start + size] if size else None
            start += size
            outputs |= network(batch.obs, training, state, batch.reset)
        return outputs | {"value": outputs["value"][:, 0]}

    def advantages(self, batch: Sequences, outputs: Tensors) -> Tensor:
        """Generalised advantage estimates [B] of a whole rollout, from its outputs."""
        last_value = self._networks[-1](batch.last_obs, state=outputs.get("state"))["value"][:, 0]
        value = tf.reshape(outputs["value"], batch.reward.shape)
        next_value = batch.next_values(value, last_value)
        estimates = losses.advantages(value, next_value, batch.reward, batch.discount, batch.reset, self._gae_lambda)
        return tf.reshape(estimates, [-1])

    def log_prob_and_entropy(self, batch: Sequences, outputs: Tensors) -> tuple[Tensor, Tensor]:
        """Of the batch's actions, under the policy that gave these outputs. Both are [B]."""
        if "logits" in outputs:
            return distributions.categorical(outputs["logits"], batch.action, self._codec.sizes, batch.mask)
        return distributions.gaussian(outputs["mean"], outputs["log_std"], batch.action)
