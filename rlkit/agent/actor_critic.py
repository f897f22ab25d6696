"""A stochastic policy and its value function, for A3C and PPO."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from rlkit import losses
from rlkit.agent.agent import Agent
from rlkit.agent.settings import OnPolicySettings
from rlkit.config.fields import setting
from rlkit.config.schedules import Schedule
from rlkit.errors import SettingError
from rlkit.learner.batches import Sequences
from rlkit.losses import distributions
from rlkit.networks.keras_backend import Tensors
from rlkit.networks.layers import Constant, Dense, Layer
from rlkit.policy.heads import Categorical, Gaussian
from rlkit.spaces.actions import Choices
from rlkit.system.backend import Tensor, tf


@dataclass(frozen=True)
class ActorCriticSettings(OnPolicySettings):
    """The settings of `ActorCritic`."""

    gae_lambda: float = setting(
        0.95, "λ of generalised advantage estimation (GAE): 0 is one-step TD, 1 is Monte Carlo.", low=0, high=1
    )
    entropy: Schedule = setting(0.01, "The coefficient of the entropy bonus.", low=0)
    value_weight: float = setting(0.5, "The coefficient of the value loss, a squared error.", low=0)
    memory: Literal["gru"] | None = setting(None, "A recurrent policy: end the torso in a GRU.")
    memory_size: int = setting(256, "The GRU's hidden size.", low=1)
    shared: bool = setting(False, "Let the policy and the value function share one torso.")
    critic_hidden: tuple[int, ...] | None = setting(None, "hidden, for a value function with its own torso.", low=1)
    critic_layers: tuple[dict[str, Any], ...] = setting((), "layers, for a value function with its own torso.")
    log_std: float = setting(-0.5, "A Gaussian policy's initial log standard deviation, where the bounds are at ±1.")


class ActorCritic:
    """Builds an agent's networks `policy` and, unless they share a torso, `value`."""

    def __init__(self, agent: Agent, cnn: str | None = None) -> None:
        s, width = agent.settings, agent.codec.width
        choices = {"activation": "tanh", "cnn": cnn, "memory": s.memory and s.memory_size}
        torso = agent.torso(**choices)
        features = (torso[-1].name,)
        discrete = isinstance(agent.codec, Choices)
        policy: list[Layer] = [Dense("head", width, "columns", 0.01)]
        policy += [] if discrete else [Constant("log_std", width, s.log_std, inputs=features)]
        outputs = {"logits": "head"} if discrete else {"mean": "head", "log_std": "log_std"}
        if s.shared:
            if getattr(s, "critic_hidden", None) is not None or getattr(s, "critic_layers", None):
                raise SettingError("critic_hidden and critic_layers need a torso apart. Set shared to false.")
            value = Dense("value_head", 1, "columns", inputs=features)
            agent.network("policy", [*torso, *policy, value], outputs | {"value": "value_head"})
        else:
            agent.network("policy", torso + policy, outputs)
            agent.network(
                "value", [*agent.torso(**choices, critic=True), Dense("head", 1, "columns")], {"value": "head"}
            )
        self.scopes = ("policy",) if s.shared else ("policy", "value")
        self.head = Categorical() if discrete else Gaussian()
        self._networks: list[Any] = [agent.networks[scope] for scope in self.scopes]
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
        """Generalised advantage estimates (GAE) [B] of a whole rollout, from its outputs."""
        last_value = self._networks[-1](batch.last_obs, state=outputs.get("state"))["value"][:, 0]
        value = tf.reshape(outputs["value"], batch.reward.shape)
        next_value = batch.next_values(value, last_value)
        estimates = losses.advantages(value, next_value, batch.reward, batch.discount, batch.reset, self._gae_lambda)
        return tf.reshape(estimates, [-1])

    def log_prob_and_entropy(self, batch: Sequences, outputs: Tensors) -> tuple[Tensor, Tensor]:
        """The log-probability of the batch's actions and the entropy, both [B], under the policy with these outputs."""
        if "logits" in outputs:
            return distributions.categorical(outputs["logits"], batch.action, self._codec.sizes, batch.mask)
        return distributions.gaussian(outputs["mean"], outputs["log_std"], batch.action)
