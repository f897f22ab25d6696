"""DQN (Mnih et al., 2015), with double Q-learning, dueling heads, n-step returns and quantiles."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from rlkit.parts import (
    Dense,
    Dueling,
    EpsilonGreedy,
    Hard,
    Layer,
    Loss,
    Mean,
    Objective,
    OffPolicyAgent,
    OffPolicySettings,
    Plan,
    QValues,
    Schedule,
    Soft,
    Tensor,
    Transitions,
    losses,
    setting,
    tf,
)


@dataclass(frozen=True)
class DQNSettings(OffPolicySettings):
    loss: Literal["huber", "squared"] = setting("squared", "What is minimised of the TD error.")
    double: bool = setting(True, "Let the online network choose the next action, and the target value it.")
    dueling: bool = setting(True, "Learn a state's value and each action's advantage apart.")
    quantiles: int | None = setting(None, "Learn so many quantiles of each return, not only its mean.", low=2)
    epsilon: Schedule = setting("linear:1,0.05,20%", "The share of random actions.", low=0, high=1)
    target_period: int = setting(500, "Steps between copies to the target network.", low=1)
    tau: float | None = setting(None, "Instead, move the target by this share each update.", above=0, high=1)


class DQN(OffPolicyAgent):
    """Learns the value of each discrete action from replay."""

    Settings = DQNSettings
    actions = ("discrete",)
    widths = (128, 128)
    settings: DQNSettings

    @classmethod
    def defaults(cls, images: bool, continuous: bool) -> dict[str, Any]:
        if images:
            pace = {"num_envs": 8, "update_every": 32, "updates": 2, "target_period": 2000, "warmup": 5000}
            return pace | {"lr": 5e-4, "n_step": 3, "replay_size": 100_000, "normalize_obs": True}
        return {"num_envs": 4, "lr": 5e-4, "normalize_obs": True}

    def build(self) -> Plan:
        s, size = self.settings, self.settings.quantiles or 1
        head: list[Layer] = [Dense("head", (s.dueling + self.codec.width) * size)]
        head += [Dueling("dueling", size)] if s.dueling else []
        outputs = {"q": "mean", "quantiles": head[-1].name} if s.quantiles else {"q": head[-1].name}
        head += [Mean("mean", size)] if s.quantiles else []
        self.online = self.network("q/online", self.torso() + head, outputs)
        self.frozen = self.target("q/target", follows="q/online")
        return Plan(
            acting=("q/online",),
            head=QValues(noise=s.epsilon(2**62)),
            objectives=[Objective(self.loss, scopes=("q/online",))],
            exploration=EpsilonGreedy(s.epsilon, s.warmup),
        )

    def sync_rule(self) -> Hard | Soft:
        return Hard(self.settings.target_period) if self.settings.tau is None else Soft(self.settings.tau)

    def loss(self, batch: Transitions) -> Loss:
        s, action = self.settings, batch.action[:, 0]
        later = self.frozen(batch.next_obs)
        chooser = self.online(batch.next_obs)["q"] if s.double else later["q"]
        next_value = losses.greedy_value(later["q"], chooser, batch.next_mask)

        now = self.online(batch.obs, training=True)
        value = losses.select(now["q"], action)
        error = losses.td_error(value, batch.reward, batch.discount, next_value)
        if s.quantiles:
            next_quantiles = losses.greedy_value(self.by_action(later["quantiles"]), chooser, batch.next_mask)
            targets = batch.reward[:, None] + batch.discount[:, None] * next_quantiles
            td = losses.quantile(losses.select(self.by_action(now["quantiles"]), action), targets)
        else:
            td = losses.huber(error) if s.loss == "huber" else losses.squared(error)
        metrics = {"q": value, "td_error": tf.abs(error)}
        return Loss({"td": td}, metrics, now | {"td_error": error}, batch.weight, error)

    def by_action(self, quantiles: Tensor) -> Tensor:
        return tf.reshape(quantiles, [-1, self.codec.width, self.settings.quantiles])
