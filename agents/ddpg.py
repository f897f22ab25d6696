"""DDPG (Lillicrap et al., 2016), and TD3 (Fujimoto et al., 2018), which is DDPG with three options on."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from rlkit.parts import (
    ActionNoise,
    CriticAgent,
    CriticSettings,
    Dense,
    Deterministic,
    Loss,
    Objective,
    PeriodicCopy,
    Plan,
    Polyak,
    Replay,
    Schedule,
    Transitions,
    setting,
    tf,
)


@dataclass(frozen=True)
class DDPGSettings(CriticSettings):
    """Exploration noise, and the options that make DDPG into TD3."""

    noise: Schedule = setting(0.1, "The exploration noise's standard deviation, where the bounds are at ±1.", low=0)
    noise_kind: Literal["gaussian", "ou"] = setting("gaussian", "Gaussian or Ornstein-Uhlenbeck (OU) action noise.")
    ou_theta: float = setting(0.15, "θ of OU noise: its mean reversion per step.", above=0, high=1)
    target_period: int | None = setting(
        None, "Steps between hard target updates, in place of tau.", low=1, replaces="tau"
    )
    twin: bool | None = setting(
        None,
        "Twin critics (clipped double Q-learning): bootstrap from the lower of two. It is num_critics=2.",
        replaces="num_critics",
        means=lambda twin: 2 if twin else 1,
    )
    target_noise: float = setting(0.0, "Target policy smoothing: the standard deviation of its noise.", low=0)
    target_noise_clip: float = setting(0.5, "That noise is clipped to ± this.", low=0)


class DDPG(CriticAgent):
    """Deep deterministic policy gradient: an actor for continuous actions, trained to maximise a Q-critic."""

    Settings = DDPGSettings
    settings: DDPGSettings

    def build(self) -> Plan:
        s, encode = self.settings, self.shared_encoder
        actor = [*encode.torso(), Dense("head", self.num_actions, activation="tanh")]
        self.actor = self.network("actor/online", actor, {"action": "head"}, **encode.inputs)
        self.target_actor = self.target("actor/target", follows="actor/online")
        self.critics = self.q_critics(2 if s.twin else 1)
        return Plan(
            acting=(*encode.scopes, "actor/online"),
            head=Deterministic(noise=s.noise.final),
            exploration=ActionNoise(s.noise, s.ou_theta if s.noise_kind == "ou" else 1.0, s.warmup),
            experience=Replay.from_settings(s),
            draws=1 if s.target_noise else 0,
            objectives=[
                Objective(self.critic_loss, self.critics.scopes + encode.scopes, "critic", members=self.critics.scopes),
                Objective(self.actor_loss, ("actor/online",), "actor", s.actor_rate, every=s.policy_delay),
            ],
            target_update=Polyak(s.tau, after="actor") if s.target_period is None else PeriodicCopy(s.target_period),
        )

    def critic_loss(self, batch: Transitions) -> Loss:
        """Returns the Bellman loss: the squared error of Q(s, a) against r + γ · Q_target(s′, actor_target(s′))."""
        s, critics, batch = self.settings, self.critics, self.shared_encoder.for_critics(batch)
        next_action = self.target_actor(batch.next_obs)["action"]
        if s.target_noise:
            noise = tf.clip_by_value(s.target_noise * batch.noise[:, 0], -s.target_noise_clip, s.target_noise_clip)
            next_action = tf.clip_by_value(next_action + noise, -1, 1)
        return critics.loss(batch, critics.target_value(batch.next_obs, next_action))

    def actor_loss(self, batch: Transitions) -> Loss:
        """Returns the loss of the deterministic policy gradient: −Q(s, actor(s)). With a dataset, it is TD3+BC."""
        obs = self.shared_encoder(batch.obs)
        action = self.actor(obs, training=True)["action"]
        q = self.critics.value(obs, action, count=1)
        terms = {"policy": -q} | self.critics.cloning_terms(batch, action, q)
        return Loss(terms, outputs={"action": action, "q": q}, weight=batch.coverage_weight)


class TD3(DDPG):
    """Twin delayed DDPG: twin critics, delayed policy updates and target policy smoothing, against overestimation."""

    @classmethod
    def defaults(cls, images: bool, continuous: bool) -> dict[str, Any]:
        return super().defaults(images, continuous) | {"twin": True, "policy_delay": 2, "target_noise": 0.2}
