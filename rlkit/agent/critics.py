"""Q-critics and their target networks, for DDPG, TD3 and SAC."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from rlkit import losses
from rlkit.agent.agent import Agent
from rlkit.agent.settings import OffPolicySettings
from rlkit.agent.shared_encoder import SharedEncoder
from rlkit.config.fields import setting
from rlkit.config.schedules import Schedule
from rlkit.learner.batches import Transitions
from rlkit.learner.objective import Loss
from rlkit.learner.valid_rows import metric_mean
from rlkit.losses.offline import dataset_weight
from rlkit.networks.keras_backend import KerasNetwork, Tensors
from rlkit.networks.layers import Dense
from rlkit.networks.settings import CriticTorsoSettings
from rlkit.system.backend import Tensor, tf

_BC_WEIGHT = 0.4  # 1/α, for the α = 2.5 of TD3+BC


@dataclass(frozen=True)
class CriticSettings(CriticTorsoSettings, OffPolicySettings):
    """Q-critics, and the actor that they train."""

    actor_lr: Schedule | None = setting(None, "The actor's learning rate, if it differs from lr.", low=0)
    num_critics: int | None = setting(
        None, "The size of the ensemble of critics, in place of one or two.", low=1, high=100
    )
    atoms: int | None = setting(
        None, "A categorical (C51) critic with so many atoms. Rewards are then scaled to its support.", low=2, high=1000
    )
    shared_encoder: bool = setting(False, "With images, one convolutional encoder for the actor and the critics.")
    critic_norm: Literal["layer", "rms"] | None = setting(None, "Layer norm or RMS norm in the critics' hidden layers.")
    policy_delay: int = setting(
        1, "Delayed policy updates: critic updates for each one of the actor and the targets.", low=1, high=10_000
    )
    tau: float = setting(0.005, "τ of the Polyak (soft) target update, after each actor update.", above=0, high=1)
    bc_weight: Schedule | None = setting(
        None, "Behaviour cloning of a dataset's actions: 1/α of TD3+BC. By default 0.4 offline, and 0 after.", low=0
    )

    @property
    def actor_rate(self) -> str:
        """The name of the setting that holds the actor's learning rate."""
        return "actor_lr" if self.actor_lr else "lr"


class Critics:
    """These are Q-critics and their target networks, under the scopes `critic/online/N` and `critic/target/N`.

    Args:
        agent: The agent that is being built. Its settings must extend `CriticSettings`.
        count: The number of critics.
        pessimism: 1 combines their values by the minimum, which is clipped double Q-learning, and 0 by the mean.
    """

    _width = 1  # of each head

    def __init__(self, agent: Agent, count: int, pessimism: float = 1.0) -> None:
        self._pessimism = pessimism
        norm = agent.settings.critic_norm and f"{agent.settings.critic_norm}_norm"
        encoder = SharedEncoder(agent)
        layers = [
            *encoder.torso(join=("action", *agent.critic_inputs), norm=norm, critic=True),
            Dense("head", self._width),
        ]
        inputs = encoder.inputs | agent.critic_inputs | {"action": (agent.num_actions,)}
        self.scopes = tuple(f"critic/online/{number}" for number in range(count))
        self._online = [agent.network(x, layers, {"q": "head"}, **inputs) for x in self.scopes]
        self._targets = [agent.target(scope.replace("online", "target"), follows=scope) for scope in self.scopes]

    def values(self, obs: Tensors, action: Tensor, training: bool = False) -> list[Tensor]:
        """Returns Q(obs, action) [B] of each online critic."""
        return [self._q(critic, obs, action, training) for critic in self._online]

    def value(self, obs: Tensors, action: Tensor, count: int | None = None) -> Tensor:
        """Returns Q(obs, action) [B] of the online critics, or the first `count` of them, combined by `pessimism`."""
        return self._combined(self._online[:count], obs, action)

    def target_value(self, obs: Tensors, action: Tensor) -> Tensor:
        """Returns Q(obs, action) [B] of the target critics, combined by `pessimism`."""
        return self._combined(self._targets, obs, action)

    def loss(self, batch: Transitions, next_value: Tensor) -> Loss:
        """Returns the Bellman loss: the squared errors against reward + discount · `next_value` [B], of all critics."""
        values = self.values(batch.obs, batch.action, training=True)
        errors = [losses.td_error(q, batch.reward, batch.discount, next_value) for q in values]
        return self.reported(batch, [losses.squared(error) for error in errors], values, errors)

    def reported(self, batch: Transitions, terms: list[Tensor], values: list[Tensor], errors: list[Tensor]) -> Loss:
        """Returns the `Loss` of the critics that learn from the batch, given all `terms`, `values` and `errors` [B]."""
        learning = batch.members or range(len(terms))
        td = tf.add_n([terms[number] for number in learning])
        size = tf.add_n([tf.abs(errors[number]) for number in learning]) / len(learning)
        outputs = {"q": values[0], "td_error": errors[0]}
        return Loss({"td": td}, {"q": values[learning[0]], "td_error": size}, outputs, batch.weight, size)

    def cloning_terms(self, batch: Transitions, action: Tensor, q: Tensor) -> Tensors:
        """Returns the actor's term `bc` [B] of TD3+BC (Fujimoto and Gu, 2021), or nothing in a run without a dataset.

        It is the mean squared distance of `action` [B, D] from the data's, times `bc_weight` and the mean of |`q`|.
        Beside −q, that is the paper's loss up to a factor, so the weight does not depend on the rewards' scale.
        """
        if (weight := dataset_weight(batch, "bc_weight", _BC_WEIGHT)) is None:
            return {}
        scale = tf.stop_gradient(metric_mean(batch, tf.abs(q)))
        return {"bc": weight * scale * tf.reduce_mean(tf.square(action - batch.action), 1)}

    def _q(self, critic: KerasNetwork, obs: Tensors, action: Tensor, training: bool = False) -> Tensor:
        return critic(obs | {"action": action}, training)["q"][:, 0]

    def _combined(self, critics: list[KerasNetwork], obs: Tensors, action: Tensor) -> Tensor:
        values = [self._q(critic, obs, action) for critic in critics]
        if len(values) == 1:
            return values[0]
        lowest, weight = tf.reduce_min(values, 0), self._pessimism
        return lowest if weight == 1 else weight * lowest + (1 - weight) * tf.reduce_mean(values, 0)
