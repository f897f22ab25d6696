"""DQN (Mnih et al., 2015), with double Q-learning, dueling heads, n-step returns and distributional heads."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from rlkit.errors import SettingError
from rlkit.parts import (
    ILLEGAL,
    RETURN_BOUND,
    Agent,
    Dense,
    Dueling,
    EpsilonGreedy,
    Expectation,
    HeldEpsilonGreedy,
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
    Tensor,
    Transitions,
    dataset_weight,
    losses,
    setting,
    tf,
)


@dataclass(frozen=True)
class DQNSettings(OffPolicySettings):
    """Q-learning."""

    loss: Literal["huber", "squared"] = setting("squared", "The loss on the TD error.")
    double: bool = setting(True, "Double Q-learning: the online network picks the next action; the target values it.")
    dueling: bool = setting(True, "A dueling head, which learns the state's value and the advantages apart.")
    quantiles: int | None = setting(
        None, "Distributional DQN (QR-DQN) with so many quantiles of each return.", low=2, high=10_000
    )
    atoms: int | None = setting(
        None, "A categorical (C51) head with so many atoms. Rewards are then scaled to its support.", low=2, high=1000
    )
    munchausen: float | None = setting(
        None, "Munchausen DQN's α, usually 0.9: the weight of the log-policy in the reward.", low=0, high=1
    )
    munchausen_temperature: float = setting(0.03, "Its τ: that policy is the softmax of Q / τ.", above=0)
    norm: Literal["layer", "rms"] | None = setting(None, "Layer norm or RMS norm in the hidden dense layers.")
    epsilon: Schedule = setting("linear:1,0.05,20%", "ε of ε-greedy exploration.", low=0, high=1)
    noise_hold: int = setting(1, "εz-greedy: hold each random action for up to so many steps.", low=1, high=10**6)
    target_period: int = setting(500, "Steps between hard updates (copies) of the target network.", low=1)
    tau: float | None = setting(
        None,
        "τ of a Polyak (soft) target update after each update, in place of target_period.",
        above=0,
        high=1,
        replaces="target_period",
    )
    cql_weight: Schedule | None = setting(
        None, "α of conservative Q-learning (CQL) on a dataset's transitions. By default 1 offline, and 0 after.", low=0
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.atoms and self.quantiles:
            raise SettingError("atoms and quantiles each give the distribution of the return. Keep one of them.")


class DQN(Agent):
    """Deep Q-network: Q-learning of discrete actions, from a replay buffer and against a target network."""

    Settings = DQNSettings
    actions = ("discrete",)
    widths = (128, 128)
    settings: DQNSettings

    @classmethod
    def defaults(cls, images: bool, continuous: bool) -> dict[str, Any]:
        common = {"n_step": 3, "normalize_obs": True}
        if images:
            pace = {"num_envs": 8, "update_every": 32, "updates": 2, "target_period": 2000, "warmup": 5000}
            return common | pace | {"lr": "linear:5e-4,5e-5,100%", "replay_size": 100_000}
        pace = {"num_envs": 4, "updates": 8, "batch_size": 128}
        return common | pace | {"lr": "linear:1e-3,1e-5,100%", "epsilon": "linear:1,0.02,15%"}

    def build(self) -> Plan:
        s = self.settings
        size = s.atoms or s.quantiles or 1  # the numbers for each action
        torso = self.torso(norm=f"{s.norm}_norm" if s.norm else None)
        head = self.action_head(torso, Dense("head", size), is_value=True)
        if s.dueling and not self.picking:  # the state's value comes before the advantages
            head = [Dense("head", (1 + self.num_actions) * size), Dueling("dueling", size)]
        outputs = {"q": head[-1].name}
        if s.atoms:
            outputs = {"q": "mean", "atom_logits": head[-1].name}
            head.append(Expectation("mean", size, RETURN_BOUND))
            self.normalizer.bound_returns(RETURN_BOUND)
        elif s.quantiles:
            outputs = {"q": "mean", "quantiles": head[-1].name}
            head.append(Mean("mean", size))
        self.q = self.network("q/online", torso + head, outputs)
        self.q_target = self.target("q/target", follows="q/online")
        held = HeldEpsilonGreedy(s.epsilon, s.warmup, s.noise_hold)
        return Plan(
            acting=("q/online",),
            head=QValues(noise=s.epsilon.final),
            exploration=held if s.noise_hold > 1 else EpsilonGreedy(s.epsilon, s.warmup),
            experience=Replay.from_settings(s),
            objectives=[Objective(self.loss, scopes=("q/online",))],
            target_update=PeriodicCopy(s.target_period) if s.tau is None else Polyak(s.tau),
        )

    def loss(self, batch: Transitions) -> Loss:
        """Returns the loss of Q(s, a) against the TD target r + γ · Q_target(s′, a′), or against its distribution."""
        s, action = self.settings, batch.action[:, 0]
        next_out = self.q_target(batch.next_obs)
        reward, next_policy = self.backup(batch, next_out["q"])

        def over_next_action(values: Tensor) -> Tensor:
            """Averages values [B, A, K] over the next action."""
            return tf.reduce_sum(values * next_policy[..., None], 1)

        out = self.q(batch.obs, training=True)
        q = losses.select(out["q"], action)
        error = losses.td_error(q, reward, batch.discount, tf.reduce_sum(next_out["q"] * next_policy, 1))
        metrics = {"q": q, "td_error": tf.abs(error)}
        if s.atoms:
            support = tf.linspace(-RETURN_BOUND, RETURN_BOUND, s.atoms)
            probs = over_next_action(tf.nn.softmax(self.by_action(next_out["atom_logits"])))
            target = losses.categorical_projection(reward[:, None] + batch.discount[:, None] * support, probs, support)
            td = losses.cross_entropy(losses.select(self.by_action(out["atom_logits"]), action), target)
            metrics["end_mass"] = target[:, 0] + target[:, -1]
        elif s.quantiles:
            next_quantiles = over_next_action(self.by_action(next_out["quantiles"]))
            targets = reward[:, None] + batch.discount[:, None] * next_quantiles
            td = losses.quantile(losses.select(self.by_action(out["quantiles"]), action), targets)
        else:
            td = losses.huber(error) if s.loss == "huber" else losses.squared(error)
        terms = {"td": td}
        if (weight := dataset_weight(batch, "cql_weight", 1.0)) is not None:  # CQL (Kumar et al., 2020)
            legal_q = out["q"] if batch.mask is None else tf.where(batch.mask, out["q"], ILLEGAL)
            terms["cql"] = weight * -losses.select(tf.nn.log_softmax(legal_q), action)  # logsumexp(Q) − Q(action)
        return Loss(terms, metrics, out | {"td_error": error}, batch.weight, error)

    def backup(self, batch: Transitions, next_q: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the reward [B] of the TD target, and the probability [B, A] with which it takes each next action."""
        s = self.settings
        if s.munchausen is not None:
            q, masks = self.q_target(batch.obs)["q"], (batch.mask, batch.next_mask)
            bonus, policy, entropy = losses.munchausen(
                q, batch.action[:, 0], next_q, s.munchausen, s.munchausen_temperature, *masks
            )
            return batch.reward + bonus + batch.discount * entropy, policy
        online_next_q = self.q(batch.next_obs)["q"] if s.double else next_q  # it picks the next action
        legal_q = online_next_q if batch.next_mask is None else tf.where(batch.next_mask, online_next_q, ILLEGAL)
        return batch.reward, tf.one_hot(tf.argmax(legal_q, 1), self.num_actions)

    def by_action(self, distribution: Tensor) -> Tensor:
        """Reshapes the quantiles or the atoms' logits [B, A × K] to [B, A, K]."""
        return tf.reshape(distribution, [-1, self.num_actions, self.settings.atoms or self.settings.quantiles])
