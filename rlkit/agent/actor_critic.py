"""A stochastic policy and its value function, for A3C and PPO."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from rlkit import losses
from rlkit.agent.agent import Agent
from rlkit.agent.settings import OnPolicySettings
from rlkit.config.fields import setting
from rlkit.config.groups import pick
from rlkit.config.schedules import Schedule
from rlkit.errors import SettingError
from rlkit.learner.batches import Sequences
from rlkit.learner.objective import Loss, Objective
from rlkit.losses import distributions
from rlkit.networks.keras_backend import Tensors
from rlkit.networks.layers import Constant, Dense, Layer
from rlkit.networks.settings import CriticTorsoSettings
from rlkit.policy.heads import Categorical, Gaussian, Head, Joint
from rlkit.spaces.actions import ActionEncoder, DiscreteActions, NestedActions, choices_of
from rlkit.system.backend import Tensor, tf


@dataclass(frozen=True)
class ActorCriticSettings(CriticTorsoSettings, OnPolicySettings):
    """A stochastic policy and its value function."""

    gae_lambda: float = setting(
        0.95, "λ of generalised advantage estimation (GAE): 0 is one-step TD, 1 is Monte Carlo.", low=0, high=1
    )
    entropy: Schedule = setting(0.01, "The coefficient of the entropy bonus.", low=0)
    value_weight: float = setting(0.5, "The coefficient of the value loss, a squared error.", low=0)
    memory: Literal["gru"] | None = setting(None, "A recurrent policy: end the torso in a GRU.")
    memory_size: int = setting(256, "The GRU's hidden size.", low=1)
    shared: bool = setting(False, "Let the policy and the value function share one torso.")
    log_std: float = setting(-0.5, "A Gaussian policy's initial log standard deviation, where the bounds are at ±1.")


class ActorCritic:
    """An actor-critic is an agent's network `policy` and, unless the two share a torso, its network `value`.

    With `critic_keys` or a team's global state, as in MAPPO (Yu et al., 2022), `value` reads those beside the policy's
    observation. It then has no memory, and is no part of the policy.

    Args:
        agent: The agent that is being built. Its settings must extend `ActorCriticSettings`.
        cnn: The convolutional network, where the settings give none.

    Attributes:
        scopes: The scopes that learn.
        acting: Those that make up the policy, for the Plan.
        head: The Plan's head.
        choices: The number of options of each discrete choice in an action.
        cloning: The Plan's objective for a start from a dataset.
    """

    def __init__(self, agent: Agent, cnn: str | None = None) -> None:
        s = agent.settings
        choices: dict[str, Any] = {"activation": "tanh", "cnn": cnn, "memory": s.memory and s.memory_size}
        torso = agent.torso(**choices)
        features = (torso[-1].name,)
        self.head, policy, outputs = _policy_head(agent.action_encoder, features, s.log_std)
        if agent.picking:
            policy = agent.action_head(torso, Dense("head", 1, "columns", 0.01))
        state = agent.critic_inputs
        if s.shared:
            if state:
                raise SettingError("global_state and critic_keys need a value function apart. Set shared to false.")
            if pick(CriticTorsoSettings, s) != CriticTorsoSettings():
                raise SettingError(
                    "critic_hidden, critic_blocks and critic_layers need a torso apart. Set shared to false."
                )
            value = Dense("value_head", 1, "columns", inputs=features)
            agent.network("policy", [*torso, *policy, value], outputs | {"value": "value_head"})
        else:
            agent.network("policy", torso + policy, outputs)
            choices |= {"memory": None, "join": list(state)} if state else {}
            critic = [*agent.torso(**choices, critic=True), Dense("head", 1, "columns")]
            agent.network("value", critic, {"value": "head"}, **state)
        self.scopes = ("policy",) if s.shared else ("policy", "value")
        self.acting = ("policy",) if state else self.scopes
        self._networks: list[Any] = [agent.networks[scope] for scope in self.scopes]
        self._actions, self._gae_lambda = agent.action_encoder, s.gae_lambda
        choices_in_action = choices_of(agent.action_encoder)
        self.choices = choices_in_action.sizes if choices_in_action else []
        self._value_weight = s.value_weight
        self.cloning = Objective(self._cloning_loss, self.scopes, "cloning")

    def __call__(self, batch: Sequences, training: bool = False) -> Tensors:
        """Returns the outputs at each step, with `value` [B]. A recurrent value also gives its last `state`."""
        outputs: Tensors = {}
        start = 0
        for network in self._networks:
            size = network.network.state_size
            state = batch.state[:, start : start + size] if size else None
            start += size
            outputs |= network(batch.obs, training, state, batch.reset)
        return outputs | {"value": outputs["value"][:, 0]}

    def advantages(self, batch: Sequences, outputs: Tensors) -> Tensor:
        """Returns the generalised advantage estimates (GAE) [B] of a whole rollout, from this model's `outputs`."""
        critic, value = self._networks[-1], tf.reshape(outputs["value"], batch.reward.shape)
        if self.acting == self.scopes:
            next_value = batch.next_values(value, critic(batch.last_obs, state=outputs.get("state"))["value"][:, 0])
        else:  # the policy has no value for the final observations
            next_value = tf.reshape(critic(batch.next_obs)["value"], batch.reward.shape)
        estimates = losses.advantages(value, next_value, batch.reward, batch.discount, batch.reset, self._gae_lambda)
        return tf.reshape(estimates, [-1])

    def log_prob_and_entropy(self, batch: Sequences, outputs: Tensors) -> tuple[Tensor, Tensor]:
        """Returns the log-probability [B] of the batch's actions, and the entropy [B], given the policy's `outputs`."""
        if isinstance(self._actions, NestedActions):
            return distributions.joint(outputs, batch.action, self.choices, batch.mask)
        if isinstance(self._actions, DiscreteActions):
            return distributions.categorical(outputs["logits"], batch.action, self.choices, batch.mask)
        return distributions.gaussian(outputs["mean"], outputs["log_std"], batch.action)

    def _cloning_loss(self, batch: Sequences) -> Loss:
        """Behaviour cloning by maximum likelihood, while the value function learns the data's λ-returns.

        At a time-out, the last step's own value stands in for that of the final observation.
        """
        out = self(batch, training=True)
        log_prob, entropy = self.log_prob_and_entropy(batch, out)
        value = tf.reshape(out["value"], batch.reward.shape)
        last_value = self._networks[-1](batch.last_obs, state=out.get("state"))["value"][:, 0]
        next_value = batch.next_values(value, last_value, final_value=value)
        advantage = losses.advantages(value, next_value, batch.reward, batch.discount, batch.reset, self._gae_lambda)
        error = tf.reshape(tf.stop_gradient(value + advantage) - value, [-1])
        terms = {"policy": -log_prob, "value": self._value_weight * tf.square(error)}
        return Loss(terms, {"entropy": entropy, "value": out["value"]})


def _policy_head(
    actions: ActionEncoder, features: tuple[str, ...], log_std: float
) -> tuple[Head, list[Layer], dict[str, str]]:
    """Returns the head that suits an action space, the layers that follow the torso, and the layer of each output."""
    head: Head
    if isinstance(actions, NestedActions):
        head, widths = Joint(discrete=bool(actions.choices), continuous=bool(actions.dimensions)), actions.output_widths
    elif isinstance(actions, DiscreteActions):
        head, widths = Categorical(), {"logits": actions.width}
    else:
        head, widths = Gaussian(), {"mean": actions.width, "log_std": actions.width}
    layers: list[Layer] = []
    for output, width in widths.items():
        if output == "log_std":
            layers.append(Constant("log_std", width, log_std, inputs=features))
        else:
            name = f"head/{output}" if isinstance(head, Joint) else "head"
            layers.append(Dense(name, width, "columns", 0.01, inputs=features))
    return head, layers, {output: layer.name for output, layer in zip(widths, layers)}
