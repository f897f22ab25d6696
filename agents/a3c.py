"""A3C (Mnih et al., 2016), with generalised advantage estimation (Schulman et al., 2016)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from rlkit.acting.actions import Choices
from rlkit.acting.heads import Categorical, Gaussian
from rlkit.acting.layers import Constant, Dense, Layer
from rlkit.learning import distributions, losses
from rlkit.learning.agent import Plan
from rlkit.learning.backend import Tensor, tf
from rlkit.learning.networks import Tensors
from rlkit.learning.objective import Loss, Objective
from rlkit.learning.on_policy import OnPolicyAgent, OnPolicySettings, Sequences
from rlkit.schedules import Schedule
from rlkit.settings import setting


@dataclass(frozen=True)
class A3CSettings(OnPolicySettings):
    gae_lambda: float = setting(0.95, "1 uses n-step returns as they are; less trusts the value.", low=0, high=1)
    entropy: Schedule = setting(0.01, "The weight of the entropy bonus.", low=0)
    value_weight: float = setting(0.5, "The weight of the value's squared error.", low=0)
    memory: Literal["gru"] | None = setting(None, "End the torso in a recurrent layer.")
    memory_size: int = setting(256, "The recurrent layer's width.", low=1)
    shared: bool = setting(False, "Let policy and value share one torso.")
    log_std: float = setting(-0.5, "A Gaussian policy's first log deviation, where the bounds are at ±1.")


class A3C(OnPolicyAgent):
    """Learns a stochastic policy and its value from fresh rollouts, in asynchronous workers."""

    Settings = A3CSettings
    actions = ("discrete", "multi_discrete", "multi_binary", "box")
    learns_in_workers = True
    settings: A3CSettings

    @classmethod
    def defaults(cls, images: bool, continuous: bool) -> dict[str, Any]:
        common: dict[str, Any] = {"num_envs": 8, "clip_norm": 0.5, "normalize_obs": True, "lr": 7e-4}
        common |= {"entropy": 0.0, "rollout_length": 16, "lr": "linear:1e-3,1e-4,100%"} if continuous else {}
        if images:
            return common | {"shared": True, "rollout_length": 10, "init": "glorot_uniform"}
        # These updates are so short that handing them to another thread costs more than it saves.
        return common | {"normalize_reward": True, "init": "orthogonal", "overlap": False}

    def build(self) -> Plan:
        s, width = self.settings, self.codec.width
        torso = self.torso(widths=(64, 64), activation="tanh", cnn="four_conv", memory=s.memory and s.memory_size)
        features = (torso[-1].name,)
        discrete = isinstance(self.codec, Choices)
        policy: list[Layer] = [Dense("head", width, "columns", 0.01)]
        policy += [] if discrete else [Constant("log_std", width, s.log_std, inputs=features)]
        outputs = {"logits": "head"} if discrete else {"mean": "head", "log_std": "log_std"}
        if s.shared:
            value = Dense("value_head", 1, "columns", inputs=features)
            self.network("policy", [*torso, *policy, value], outputs | {"value": "value_head"})
        else:
            self.network("policy", torso + policy, outputs)
            self.network("value", [*torso, Dense("head", 1, "columns")], {"value": "head"})
        scopes = tuple(self.networks)
        return Plan(scopes, Categorical() if discrete else Gaussian(), [Objective(self.loss, scopes)])

    def loss(self, batch: Sequences) -> Loss:
        s = self.settings
        out, last_value = self.unroll(batch)
        value = tf.reshape(out["value"], batch.reward.shape)
        next_value = batch.next_values(value, last_value)
        advantage = losses.advantages(value, next_value, batch.reward, batch.discount, batch.reset, s.gae_lambda)
        value, advantage = tf.reshape(value, [-1]), tf.reshape(advantage, [-1])
        target = tf.stop_gradient(value + advantage)

        if "logits" in out:
            log_prob, entropy = distributions.categorical(out["logits"], batch.action, self.codec.sizes, batch.mask)
        else:
            log_prob, entropy = distributions.gaussian(out["mean"], out["log_std"], batch.action)
        terms = {
            "policy": losses.policy_gradient(log_prob, advantage),
            "value": s.value_weight * tf.square(target - value),
            "entropy": -batch.scheduled["entropy"] * entropy,
        }
        metrics = {
            "entropy": entropy,
            "value": value,
            "explained_variance": losses.explained_variance(value, target),
        }
        return Loss(terms, metrics, out | {"value": value, "log_prob": log_prob, "advantage": advantage}, batch.weight)

    def unroll(self, batch: Sequences) -> tuple[Tensors, Tensor]:
        """The outputs at each step of the rollout, and the value [N] of what follows it."""
        outputs: Tensors = {}
        start = 0
        for network in self.networks.values():
            size = network.network.state_size
            state = batch.state[:, start : start + size] if size else None
            start += size
            outputs |= network(batch.obs, training=True, state=state, resets=batch.reset)
        # The last network is the one with the value.
        return outputs, network(batch.last_obs, state=outputs.pop("state", None))["value"][:, 0]
