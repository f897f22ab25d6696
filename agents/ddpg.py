"""DDPG (Lillicrap et al., 2016)."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from rlkit.acting.actions import Ranges
from rlkit.acting.exploration import ActionNoise
from rlkit.acting.heads import Deterministic
from rlkit.acting.layers import Dense
from rlkit.learning import losses
from rlkit.learning.agent import Plan
from rlkit.learning.backend import tf
from rlkit.learning.objective import Loss, Objective
from rlkit.learning.off_policy import Hard, OffPolicyAgent, OffPolicySettings, Soft, Transitions
from rlkit.schedules import Schedule
from rlkit.settings import setting


@dataclass(frozen=True)
class DDPGSettings(OffPolicySettings):
    actor_lr: Schedule | None = setting(None, "The actor's learning rate, if it differs from lr.", low=0)
    noise: Schedule = setting(0.1, "The deviation of exploration, where the bounds are at ±1.", low=0)
    noise_kind: Literal["gaussian", "ou"] = setting("gaussian", "Independent or Ornstein-Uhlenbeck noise.")
    ou_theta: float = setting(0.15, "How much of OU noise fades each step.", above=0, high=1)
    critic_norm: Literal["layer", "rms"] | None = setting(None, "Normalise before the critic's activations.")
    tau: float = setting(0.005, "The share by which the targets move each update.", above=0, high=1)
    target_period: int | None = setting(None, "Instead, replace the targets every so many steps.", low=1)


class DDPG(OffPolicyAgent):
    """Learns a deterministic policy for continuous actions by climbing a learnt critic."""

    Settings = DDPGSettings
    actions = ("box",)
    settings: DDPGSettings

    @classmethod
    def defaults(cls, images: bool, continuous: bool) -> dict[str, Any]:
        common = {"batch_size": 128}
        return common | ({"updates": 4, "replay_size": 100_000, "lr": 3e-4} if images else {"updates": 32})

    @classmethod
    def refusal(cls, action_space: Mapping[str, Any]) -> str | None:
        if Ranges(dict(action_space)).bounded.all():
            return None
        return "it squashes actions into their bounds, and these have none. Give the space finite bounds, or use a3c."

    def build(self) -> Plan:
        s, width = self.settings, self.codec.width
        actor = [*self.torso(widths=(256, 256)), Dense("head", width, activation="tanh")]
        norm = s.critic_norm and f"{s.critic_norm}_norm"
        critic = [*self.torso(widths=(256, 256), join="action", norm=norm), Dense("head", 1)]
        self.actor = self.network("actor/online", actor, {"action": "head"})
        self.critic = self.network("critic/online/0", critic, {"q": "head"}, action=(width,))
        self.target_actor = self.target("actor/target", follows="actor/online")
        self.target_critic = self.target("critic/target/0", follows="critic/online/0")
        return Plan(
            acting=("actor/online",),
            head=Deterministic(noise=s.noise(2**62)),
            objectives=[
                Objective(self.critic_loss, ("critic/online/0",), "critic"),
                Objective(self.actor_loss, ("actor/online",), "actor", "actor_lr" if s.actor_lr else "lr"),
            ],
            exploration=ActionNoise(s.noise, s.ou_theta if s.noise_kind == "ou" else 1.0, s.warmup),
        )

    def sync_rule(self) -> Hard | Soft:
        s = self.settings
        return Soft(s.tau) if s.target_period is None else Hard(s.target_period)

    def critic_loss(self, batch: Transitions) -> Loss:
        next_q = self.target_critic(batch.next_obs | self.target_actor(batch.next_obs))["q"][:, 0]
        q = self.critic(batch.obs | {"action": batch.action}, training=True)["q"][:, 0]
        error = losses.td_error(q, batch.reward, batch.discount, next_q)
        return Loss({"td": losses.squared(error)}, {"q": q, "td_error": tf.abs(error)}, {"q": q, "td_error": error})

    def actor_loss(self, batch: Transitions) -> Loss:
        action = self.actor(batch.obs, training=True)["action"]
        q = self.critic(batch.obs | {"action": action})["q"][:, 0]
        return Loss({"policy": -q}, outputs={"action": action, "q": q})
