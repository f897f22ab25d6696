"""A3C (Mnih et al., 2016), with generalised advantage estimation (Schulman et al., 2016)."""

from __future__ import annotations

from typing import Any

from rlkit.parts import (
    ActorCritic,
    ActorCriticSettings,
    Agent,
    AsyncGradients,
    Loss,
    Objective,
    Plan,
    Sequences,
    losses,
    tf,
)


class A3C(Agent):
    """Asynchronous advantage actor-critic: an on-policy policy gradient, computed in parallel workers."""

    Settings = ActorCriticSettings
    actions = ("discrete", "multi_discrete", "multi_binary", "box", "dict", "tuple")
    widths = (64, 64)
    reads_global_state = True
    learns_in_workers = True
    settings: ActorCriticSettings

    @classmethod
    def defaults(cls, images: bool, continuous: bool) -> dict[str, Any]:
        common: dict[str, Any] = {"num_envs": 8, "clip_norm": 0.5, "normalize_obs": True, "lr": "linear:7e-4,7e-5,100%"}
        common |= {"entropy": 0.0, "rollout_length": 16, "lr": "linear:1e-3,1e-4,100%"} if continuous else {}
        if images:
            return common | {"shared": True, "rollout_length": 10, "init": "glorot_uniform"}
        common |= {} if continuous else {"rollout_length": 16, "lr": "linear:2e-3,1e-5,100%"}
        return common | {"normalize_reward": True, "init": "orthogonal", "overlap": not continuous}

    def build(self) -> Plan:
        self.model = model = ActorCritic(self, cnn="four_conv")
        return Plan(
            acting=model.acting,
            head=model.head,
            # Each worker differentiates `loss` on its own rollout, with the weights that it last received. The learner
            # applies those gradients as they arrive, and no worker waits for another. With one worker, this is A2C.
            experience=AsyncGradients(self.settings.rollout_length),
            objectives=[Objective(self.loss, model.scopes)],
            cloning=model.cloning,
        )

    def loss(self, batch: Sequences) -> Loss:
        """Returns the policy-gradient loss, the value function's squared error and the entropy bonus."""
        out = self.model(batch, training=True)
        value, advantage = out["value"], self.model.advantages(batch, out)
        target = tf.stop_gradient(value + advantage)
        log_prob, entropy = self.model.log_prob_and_entropy(batch, out)
        terms = {
            "policy": losses.policy_gradient(log_prob, advantage),
            "value": self.settings.value_weight * tf.square(target - value),
            "entropy": -batch.scheduled["entropy"] * entropy,
        }
        explained = losses.explained_variance(value, target, batch.valid)
        metrics = {"entropy": entropy, "value": value, "explained_variance": explained}
        return Loss(terms, metrics, out | {"log_prob": log_prob, "advantage": advantage}, batch.weight)
