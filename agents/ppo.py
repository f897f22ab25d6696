"""PPO (Schulman et al., 2017), with the clipped objective."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from rlkit.errors import SettingError
from rlkit.parts import (
    ActorCritic,
    ActorCriticSettings,
    Agent,
    Epochs,
    EpochSettings,
    Loss,
    Objective,
    Plan,
    Polyak,
    Recorded,
    Schedule,
    Sequences,
    Tensor,
    categorical_kl,
    losses,
    setting,
    tf,
)


@dataclass(frozen=True)
class PPOSettings(EpochSettings, ActorCriticSettings):
    """The clipped objective."""

    clip_ratio: Schedule = setting(
        0.2, "PPO's clip range ε: the probability ratio is clipped to [1 − ε, 1 + ε].", low=0
    )
    max_kl: float | None = setting(
        None, "Target KL: stop a rollout's epochs early once a minibatch's KL divergence is above this.", above=0
    )
    normalize_advantage: bool = setting(True, "Standardise the advantages of each rollout.")
    magnet: Schedule | None = setting(
        None, "The weight of a KL term towards a slowly moving copy of the policy, which steadies self-play.", low=0
    )
    magnet_tau: float = setting(7e-3, "τ of that copy's Polyak update, after each update.", above=0, high=1)
    log_barrier: Schedule | None = setting(
        None, "The weight of KL(uniform ‖ policy). Unlike entropy, it revives an action that has become rare.", low=0
    )


class PPO(Agent):
    """Proximal policy optimisation: several epochs of a clipped policy gradient on each rollout."""

    Settings = PPOSettings
    actions = ("discrete", "multi_discrete", "multi_binary", "box", "dict", "tuple")
    widths = (64, 64)
    reads_global_state = True
    settings: PPOSettings

    @classmethod
    def defaults(cls, images: bool, continuous: bool) -> dict[str, Any]:
        common: dict[str, Any] = {"num_envs": 8, "rollout_length": 128, "lr": 3e-4, "optimizer_args": {"epsilon": 1e-5}}
        common |= {"clip_norm": 0.5, "init": "orthogonal", "normalize_obs": True, "overlap": False}
        common |= {"entropy": 0.0, "rollout_length": 256} if continuous else {}
        return common | ({"shared": True, "epochs": 4, "batch_size": 256} if images else {"normalize_reward": True})

    def build(self) -> Plan:
        s, self.model = self.settings, ActorCritic(self)
        if (s.magnet or s.log_barrier) and self.model.head.kind != "categorical":
            name = "magnet" if s.magnet else "log_barrier"
            raise SettingError(f"{name} needs Discrete, MultiDiscrete or MultiBinary actions. Leave it out.")
        if s.magnet:  # as in magnetic mirror descent (Sokota et al., 2023)
            self.magnet = self.target("magnet", follows="policy")
        return Plan(
            acting=self.model.acting,
            head=self.model.head,
            exploration=Recorded(),
            experience=Epochs(s.rollout_length, s.epochs, s.batch_size),
            estimate=self.estimate,
            cloning=self.model.cloning,
            objectives=[Objective(self.loss, self.model.scopes, halt=None if s.max_kl is None else ("kl", s.max_kl))],
            target_update=Polyak(s.magnet_tau) if s.magnet else None,
        )

    def estimate(self, rollout: Sequences) -> dict[str, Tensor]:
        """Returns what stays fixed through a rollout's epochs. Each minibatch has its rows of these in `extras`."""
        out = self.model(rollout)
        advantage = self.model.advantages(rollout, out)
        target = out["value"] + advantage
        if self.settings.normalize_advantage:
            advantage = losses.standardised(advantage, rollout.weight)
        log_prob, _ = self.model.log_prob_and_entropy(rollout, rollout.extras)  # under the weights that acted
        estimates = {"log_prob": log_prob, "advantage": advantage, "target": target}
        if self.settings.magnet:
            state = None if rollout.state is None else rollout.state[:, : self.magnet.network.state_size]
            estimates["magnet"] = self.magnet(rollout.obs, False, state, rollout.reset)["logits"]
        return estimates

    def loss(self, batch: Sequences) -> Loss:
        """Returns the clipped surrogate loss, the value function's squared error and the entropy bonus."""
        out = self.model(batch, training=True)
        value, advantage, target = out["value"], batch.extras["advantage"], batch.extras["target"]
        log_prob, entropy = self.model.log_prob_and_entropy(batch, out)
        log_ratio, clip = log_prob - batch.extras["log_prob"], batch.scheduled["clip_ratio"]
        terms = {
            "policy": losses.clipped_surrogate(log_ratio, advantage, clip),
            "value": self.settings.value_weight * tf.square(target - value),
            "entropy": -batch.scheduled["entropy"] * entropy,
        }
        if self.settings.magnet:
            kl = categorical_kl(out["logits"], batch.extras["magnet"], self.model.choices, batch.mask)
            terms["magnet"] = batch.scheduled["magnet"] * kl
        if self.settings.log_barrier:  # as in Agarwal et al. (2021)
            kl = categorical_kl(tf.zeros_like(out["logits"]), out["logits"], self.model.choices, batch.mask)
            terms["log_barrier"] = batch.scheduled["log_barrier"] * kl
        metrics = {
            "entropy": entropy,
            "value": value,
            "explained_variance": losses.explained_variance(value, target, batch.valid),
            "kl": tf.exp(log_ratio) - 1 - log_ratio,
            "clipped_share": tf.abs(tf.exp(log_ratio) - 1) > clip,
        }
        outputs = out | {"log_prob": log_prob, "log_ratio": log_ratio, "advantage": advantage}
        return Loss(terms, metrics, outputs, batch.weight)
