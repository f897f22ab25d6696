"""A3C (Mnih et al., 2016), with generalised advantage estimation (Schulman et al., 2016)."""

from __future__ import annotations

from typing import Any

from rlkit.parts import ActorCritic, ActorCriticSettings, Loss, Objective, OnPolicyAgent, Plan, Sequences, losses, tf


class A3C(OnPolicyAgent):
    """Learns a stochastic policy and its value from fresh rollouts, in asynchronous workers."""

    Settings = ActorCriticSettings
    actions = ("discrete", "multi_discrete", "multi_binary", "box")
    widths = (64, 64)
    learns_in_workers = True
    settings: ActorCriticSettings

    @classmethod
    def defaults(cls, images: bool, continuous: bool) -> dict[str, Any]:
        common: dict[str, Any] = {"num_envs": 8, "clip_norm": 0.5, "normalize_obs": True, "lr": 7e-4}
        common |= {"entropy": 0.0, "rollout_length": 16, "lr": "linear:1e-3,1e-4,100%"} if continuous else {}
        if images:
            return common | {"shared": True, "rollout_length": 10, "init": "glorot_uniform"}
        return common | {"normalize_reward": True, "init": "orthogonal", "overlap": not continuous}

    def build(self) -> Plan:
        self.model = model = ActorCritic(self, cnn="four_conv")
        return Plan(model.scopes, model.head, [Objective(self.loss, model.scopes)])

    def loss(self, batch: Sequences) -> Loss:
        out = self.model(batch, training=True)
        value, advantage = out["value"], self.model.advantages(batch, out)
        target = tf.stop_gradient(value + advantage)
        log_prob, entropy = self.model.log_prob_and_entropy(batch, out)
        terms = {
            "policy": losses.policy_gradient(log_prob, advantage),
            "value": self.settings.value_weight * tf.square(target - value),
            "entropy": -batch.scheduled["entropy"] * entropy,
        }
        metrics = {"entropy": entropy, "value": value, "explained_variance": losses.explained_variance(value, target)}
        return Loss(terms, metrics, out | {"log_prob": log_prob, "advantage": advantage}, batch.weight)
