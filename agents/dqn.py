"""DQN (Mnih et al., 2015), with double Q-learning, dueling heads, n-step returns and quantiles."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from rlkit.agent.compat import Alias
from rlkit.parts import (
    Agent,
    Dense,
    Dueling,
    EpsilonGreedy,
    Layer,
    Loss,
    Mean,
    Objective,
    OffPolicySettings,
    PeriodicCopy,
    Plan,
    Polyak,
    QValues,
    Replay,
    Schedule,
    TargetUpdate,
    Tensor,
    Transitions,
    losses,
    setting,
    tf,
)


@dataclass(frozen=True)
class DQNSettings(OffPolicySettings):
    loss: Literal["huber", "squared"] = setting("squared", "The loss on the TD error.")
    double: bool = setting(True, "Double Q-learning: the online network picks the next action; the target values it.")
    dueling: bool = setting(True, "A dueling head, which learns the state's value and the advantages apart.")
    quantiles: int | None = setting(
        None, "Distributional DQN (QR-DQN) with so many quantiles of each return.", low=2, high=10_000
    )
    epsilon: Schedule = setting("linear:1,0.05,20%", "ε of ε-greedy exploration.", low=0, high=1)
    target_period: int = setting(500, "Steps between hard updates (copies) of the target network.", low=1)
    tau: float | None = setting(None, "Instead, τ of a Polyak (soft) target update after each update.", above=0, high=1)


class DQN(Agent):
    """Deep Q-network: Q-learning of discrete actions, from a replay buffer and against a target network."""

    Settings = DQNSettings
    actions = ("discrete",)
    widths = (128, 128)
    settings: DQNSettings
    q: Any
    q_target: Any
    online, frozen = Alias("q"), Alias("q_target")

    @classmethod
    def defaults(cls, images: bool, continuous: bool) -> dict[str, Any]:
        if images:
            pace = {"num_envs": 8, "update_every": 32, "updates": 2, "target_period": 2000, "warmup": 5000}
            return pace | {"lr": 5e-4, "n_step": 3, "replay_size": 100_000, "normalize_obs": True}
        return {"num_envs": 4, "lr": 5e-4, "normalize_obs": True}

    def build(self) -> Plan:
        s, size = self.settings, self.settings.quantiles or 1
        head: list[Layer] = [Dense("head", (s.dueling + self.num_actions) * size)]
        head += [Dueling("dueling", size)] if s.dueling else []
        outputs = {"q": "mean", "quantiles": head[-1].name} if s.quantiles else {"q": head[-1].name}
        head += [Mean("mean", size)] if s.quantiles else []
        self.q = self.network("q/online", self.torso() + head, outputs)
        self.q_target = self.target("q/target", follows="q/online")
        return Plan(
            acting=("q/online",),
            head=QValues(noise=s.epsilon.final),
            exploration=EpsilonGreedy(s.epsilon, s.warmup),
            experience=Replay.from_settings(s),
            objectives=[Objective(self.loss, scopes=("q/online",))],
            target_update=self.sync_rule(),
        )

    def sync_rule(self) -> TargetUpdate:
        s = self.settings
        return PeriodicCopy(s.target_period) if s.tau is None else Polyak(s.tau)

    def loss(self, batch: Transitions) -> Loss:
        s, action = self.settings, batch.action[:, 0]
        next_out = self.q_target(batch.next_obs)
        online_next_q = self.q(batch.next_obs)["q"] if s.double else next_out["q"]  # it picks the next action
        next_q = losses.greedy_value(next_out["q"], online_next_q, batch.next_mask)

        out = self.q(batch.obs, training=True)
        q = losses.select(out["q"], action)
        error = losses.td_error(q, batch.reward, batch.discount, next_q)
        if s.quantiles:
            next_quantiles = losses.greedy_value(self.by_action(next_out["quantiles"]), online_next_q, batch.next_mask)
            targets = batch.reward[:, None] + batch.discount[:, None] * next_quantiles
            td = losses.quantile(losses.select(self.by_action(out["quantiles"]), action), targets)
        else:
            td = losses.huber(error) if s.loss == "huber" else losses.squared(error)
        metrics = {"q": q, "td_error": tf.abs(error)}
        return Loss({"td": td}, metrics, out | {"td_error": error}, batch.weight, error)

    def by_action(self, quantiles: Tensor) -> Tensor:
        return tf.reshape(quantiles, [-1, self.num_actions, self.settings.quantiles])
