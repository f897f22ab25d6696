"""Soft actor-critic with a learnt temperature (Haarnoja et al., 2018)."""

from __future__ import annotations

import math
from dataclasses import dataclass

from rlkit.parts import (
    AfterWarmup,
    CriticAgent,
    CriticSettings,
    Dense,
    HeldNoise,
    Loss,
    Objective,
    Plan,
    Polyak,
    Replay,
    Squashed,
    Tensor,
    Transitions,
    setting,
    squashed_sample,
    tf,
)


@dataclass(frozen=True)
class SACSettings(CriticSettings):
    """The entropy temperature, and exploration."""

    temperature: float = setting(1.0, "The initial entropy temperature α. `freeze temperature` fixes it.", above=0)
    target_entropy: float | None = setting(
        None, "The target entropy that tunes α, in place of entropy_per_dimension.", replaces="entropy_per_dimension"
    )
    entropy_per_dimension: float = setting(-1.0, "The target entropy for each dimension of the action.")
    noise_hold: int = setting(1, "Hold each draw of exploration noise for up to so many steps.", low=1, high=10**6)
    pessimism: float = setting(1.0, "1 takes the minimum of the twin critics, and 0 their mean.", low=0, high=1)


class SAC(CriticAgent):
    """Soft actor-critic: a stochastic actor for continuous actions, which maximises return and entropy together."""

    Settings = SACSettings
    settings: SACSettings

    def build(self) -> Plan:
        s, width = self.settings, self.num_actions
        encode = self.shared_encoder
        torso = encode.torso()
        heads = [Dense("head", width), Dense("log_std", width, inputs=(torso[-1].name,))]
        self.actor = self.network(
            "actor/online", torso + heads, {"mean": "head", "log_std": "log_std"}, **encode.inputs
        )
        self.critics = self.q_critics(2, s.pessimism, self.most_bonus)
        self.variable("temperature/log/value", [math.log(s.temperature)])
        return Plan(
            acting=(*encode.scopes, "actor/online"),
            head=Squashed(),
            exploration=HeldNoise(s.warmup, s.noise_hold) if s.noise_hold > 1 else AfterWarmup(s.warmup),
            experience=Replay.from_settings(s),
            draws=2,
            objectives=[
                Objective(self.critic_loss, self.critics.scopes + encode.scopes, "critic", members=self.critics.scopes),
                Objective(self.actor_loss, ("actor/online", "temperature"), "actor", s.actor_rate, s.policy_delay),
            ],
            target_update=Polyak(s.tau, after="actor"),
        )

    def log_alpha(self, batch: Transitions) -> Tensor:
        """Returns the log temperature, for each transition [B]."""
        return (tf.zeros_like(batch.action[:, :1]) + self.variables["temperature/log/value"])[:, 0]

    def most_bonus(self) -> Tensor:
        """Returns a frozen α times the largest entropy. A learnt α needs no room: it falls while Q is clipped flat."""
        log_alpha = self.variables["temperature/log/value"]
        return None if log_alpha.trainable else tf.exp(log_alpha[0]) * self.num_actions * math.log(2)

    def critic_loss(self, batch: Transitions) -> Loss:
        """Returns the soft Bellman loss, whose target is r + γ · (Q_target(s′, a′) − α · log π(a′ | s′))."""
        batch = self.shared_encoder.for_critics(batch)
        action, log_prob = squashed_sample(**self.actor(batch.next_obs), noise=batch.noise[:, 0])
        next_q = self.critics.target_value(batch.next_obs, action)
        return self.critics.loss(batch, next_q - tf.exp(self.log_alpha(batch)) * log_prob)

    def actor_loss(self, batch: Transitions) -> Loss:
        """Returns the actor's loss α · log π(a | s) − Q(s, a), and the one that tunes α to the target entropy."""
        s, obs = self.settings, self.shared_encoder(batch.obs)
        target_entropy = s.entropy_per_dimension * self.num_actions if s.target_entropy is None else s.target_entropy
        out = self.actor(obs, training=True)
        action, log_prob = squashed_sample(**out, noise=batch.noise[:, 1])
        q, log_alpha = self.critics.value(obs, action), self.log_alpha(batch)
        alpha = tf.stop_gradient(tf.exp(log_alpha))
        terms = {
            "policy": alpha * log_prob - q,
            "temperature": -log_alpha * tf.stop_gradient(log_prob + target_entropy),
        }
        terms |= self.critics.cloning_terms(batch, tf.tanh(out["mean"]), q)
        metrics = {"entropy": -log_prob, "temperature": alpha}
        return Loss(terms, metrics, {"action": action, "log_prob": log_prob, "q": q}, batch.coverage_weight)
