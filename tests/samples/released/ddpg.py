"""DDPG (Lillicrap et al., 2016), and TD3 (Fujimoto et al., 2018), which is DDPG with three options on."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from rlkit.parts import (
    ActionNoise,
    Critics,
    CriticSettings,
    Dense,
    Deterministic,
    Hard,
    Loss,
    Objective,
    OffPolicyAgent,
    Plan,
    Schedule,
    Soft,
    Transitions,
    setting,
    tf,
)


@dataclass(frozen=True)
class DDPGSettings(CriticSettings):
    noise: Schedule = setting(0.1, "The deviation of exploration, where the bounds are at ±1.", low=0)
    noise_kind: Literal["gaussian", "ou"] = setting("gaussian", "Independent or Ornstein-Uhlenbeck noise.")
    ou_theta: float = setting(0.15, "How much of OU noise fades each step.", above=0, high=1)
    target_period: int | None = setting(None, "Replace the targets every so many steps, in place of tau.", low=1)
    twin: bool = setting(False, "Learn two critics, and bootstrap from the lower.")
    target_noise: float = setting(0.0, "The deviation of the noise that smooths the target's action.", low=0)
    target_noise_clip: float = setting(0.5, "The largest size of that noise.", low=0)


class DDPG(OffPolicyAgent):
    """Learns a deterministic policy for continuous actions by climbing a learnt critic."""

    Settings = DDPGSettings
    actions = ("box",)
    needs_bounds = True
    settings: DDPGSettings

    @classmethod
    def defaults(cls, images: bool, continuous: bool) -> dict[str, Any]:
        common = {"batch_size": 128}
        return common | ({"updates": 4, "replay_size": 100_000, "lr": 3e-4} if images else {"updates": 32})

    def build(self) -> Plan:
        s = self.settings
        actor = [*self.torso(), Dense("head", self.codec.width, activation="tanh")]
        self.actor = self.network("actor/online", actor, {"action": "head"})
        self.target_actor = self.target("actor/target", follows="actor/online")
        self.critics = Critics(self, 2 if s.twin else 1)
        return Plan(
            acting=("actor/online",),
            head=Deterministic(noise=s.noise(2**62)),
            objectives=[
                Objective(self.critic_loss, self.critics.scopes, "critic"),
                Objective(self.actor_loss, ("actor/online",), "actor", s.actor_rate, every=s.policy_delay),
            ],
            exploration=ActionNoise(s.noise, s.ou_theta if s.noise_kind == "ou" else 1.0, s.warmup),
            draws=1 if s.target_noise else 0,
        )

    def sync_rule(self) -> Hard | Soft:
        s = self.settings
        return Soft(s.tau) if s.target_period is None else Hard(s.target_period)

    def critic_loss(self, batch: Transitions) -> Loss:
        s = self.settings
        action = self.target_actor(batch.next_obs)["action"]
        if s.target_noise:
            noise = tf.clip_by_value(s.target_noise * batch.noise[:, 0], -s.target_noise_clip, s.target_noise_clip)
            action = tf.clip_by_value(action + noise, -1, 1)
        return self.critics.loss(batch, self.critics.target_value(batch.next_obs, action))

    def actor_loss(self, batch: Transitions) -> Loss:
        action = self.actor(batch.obs, training=True)["action"]
        q = self.critics.value(batch.obs, action, count=1)
        return Loss({"policy": -q}, outputs={"action": action, "q": q})


class TD3(DDPG):
    """DDPG with twin critics, delayed policy updates and target smoothing, against overestimated values."""

    @classmethod
    def defaults(cls, images: bool, continuous: bool) -> dict[str, Any]:
        return super().defaults(images, continuous) | {"twin": True, "policy_delay": 2, "target_noise": 0.2}
