"""`Agent`: the one class that every algorithm extends."""

from __future__ import annotations

import copy
import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from rlkit.agent.fitting import fit_settings
from rlkit.agent.learners import LearnerFactory
from rlkit.agent.own_loop import OwnLoop
from rlkit.agent.plan import Plan
from rlkit.agent.resets import PeriodicResets
from rlkit.agent.scoped import Scoped
from rlkit.agent.settings import AgentSettings, ResetSettings, TransferSettings
from rlkit.agent.trainer import Trainer
from rlkit.agent.transfer import start_from_file
from rlkit.config import fields
from rlkit.config.groups import pick
from rlkit.config.schedules import Schedule, fix_schedules, without_percentages
from rlkit.config.sources import Source
from rlkit.config.synonyms import refuse_unknown
from rlkit.config.timeline import UNPLANNED, Timeline
from rlkit.envs import spaces
from rlkit.envs.batch import derive_seed
from rlkit.envs.goals import GoalTap
from rlkit.errors import SettingError
from rlkit.experience.buffer import ReplayBuffer
from rlkit.experience.on_policy import AsyncGradients
from rlkit.experience.source import Context, Experience
from rlkit.learner.objective import UserTerm, UserTerms
from rlkit.learner.optimizers import split_optimizer
from rlkit.learner.settings import ComputeSettings, OptimizerSettings
from rlkit.networks import keras_torso, torsos
from rlkit.networks.description import Network
from rlkit.networks.keras_backend import KerasNetwork
from rlkit.networks.keras_model import ModelNetwork
from rlkit.networks.layers import Dense, KerasModel, Layer, Shape, Slots, Weights
from rlkit.networks.settings import CriticTorsoSettings, TorsoSettings
from rlkit.policy.policy import Policy
from rlkit.policy.spec import PolicySpec
from rlkit.scopes import Scope
from rlkit.spaces.actions import action_encoder_for
from rlkit.spaces.left_out import warn_of_left_out
from rlkit.spaces.normalizer import Normalizer, ObservationNormalizer
from rlkit.spaces.observations import CRITIC_INPUT
from rlkit.spaces.origins import needs_origin
from rlkit.spaces.picking import Picking
from rlkit.spaces.reward_normalizer import RewardNormalizer
from rlkit.spaces.settings import ObservationSettings, Reading, RewardSettings
from rlkit.spaces.time_limits import TimeLimits
from rlkit.system import backend
from rlkit.system.backend import keras, tf


class Agent:
    """An agent is a reinforcement-learning algorithm with its networks. A subclass defines `build` and its losses.

    Args:
        observation_space: The Gymnasium space of one environment's observations.
        action_space: That of its actions.
        seed: The seed of the networks' initial weights, of exploration and of sampling.
        steps: How many steps it is to take, which percentages in schedules and periodic resets go by.
        torso: A Keras model that reads the observation, in place of the torso that the settings describe.
        losses: Further terms to minimise, by name. Each is a function of the batch and the networks' outputs.
        metrics: Further numbers to log, as functions of the same.
        goal_env: The environment that your own loop steps, whose `compute_reward` hindsight replay calls.
        **values: The fields of its `Settings`. `optimizer` may also be a Keras optimizer.

    Attributes:
        actions: The kinds of action space that it handles.
        needs_bounds: Whether Box actions must have both bounds.
        reads_global_state: Whether its critic can read a team's state, and `critic_keys`.
        learns_in_workers: Whether its workers compute gradients, as with `AsyncGradients`.
        widths: Those of the dense layers, where `hidden` gives none.
        recipes: A TOML file beside the class's module. Each table has `envs`, a list of ids, and settings, and
            `like = "NAME"` builds on another. Without one, a subclass inherits its base's.
    """

    Settings: ClassVar[Any] = AgentSettings
    actions: ClassVar[tuple[str, ...]]
    needs_bounds: ClassVar[bool] = False
    reads_global_state: ClassVar[bool] = False
    learns_in_workers: ClassVar[bool] = False
    widths: ClassVar[tuple[int, ...]] = (256, 256)
    recipes: ClassVar[str | os.PathLike[str] | None] = None

    def __init__(
        self,
        observation_space: Any,
        action_space: Any,
        *,
        seed: int = 0,
        steps: int | Timeline | None = None,
        torso: Any = None,
        losses: Mapping[str, UserTerm] | None = None,
        metrics: Mapping[str, UserTerm] | None = None,
        goal_env: Any = None,
        **values: Any,
    ) -> None:
        values, optimizer = split_optimizer(fields.canonical_keys(values))
        fields.check_whole("seed", seed, 0)
        if not isinstance(steps, Timeline | None):
            fields.check_whole("steps", steps, 0)
        user_terms = UserTerms(losses or {}, metrics or {})
        refuse_unknown(values, fields.hints(self.Settings), type(self).__name__)
        fitted = fit_settings(type(self), observation_space, action_space, [Source("keywords", values)])
        s = without_percentages(fitted.settings, values) if steps is None else fix_schedules(fitted.settings, steps)
        self.settings: Any = s
        self.seed, self.encoder = int(seed), fitted.encoder
        self._spaces = (spaces.describe(observation_space), spaces.describe(action_space))
        self.action_encoder = action_encoder_for(self._spaces[1])
        self.num_actions = self.action_encoder.width  # discrete actions, summed over the choices; or dimensions
        self.picking = Picking.of(self.encoder, self._spaces[1], s)
        self.notices = list(self.encoder.notices)
        warn_of_left_out(self.encoder)
        self.normalizer = Normalizer(
            ObservationNormalizer(self.encoder, pick(ObservationSettings, s)),
            RewardNormalizer(pick(RewardSettings, s)),
            s.forget_statistics,
        )
        self._scoped = scoped = Scoped(self.seed)
        self.networks, self.targets, self.variables = scoped.networks, scoped.targets, scoped.variables
        self.keras_torso: KerasModel | None = torso
        self._torso_weights: Weights = {}
        self._exposed = False
        self._own_loop: OwnLoop | None = None
        devices = backend.find_devices(s.devices or [s.device])
        with tf.device(devices[0]), backend.kept_random_state(self.seed):
            if torso is not None and not isinstance(torso, KerasModel):
                self.keras_torso, self._torso_weights = keras_torso.describe(torso, self.encoder.shapes, self.seed)
            self.plan = self.build()
            source = self._check_plan()
            policy = Policy(self._policy_spec(), keras_torso.bind)
            scoped.freeze(s.freeze, s.trainable)
            if s.init_from:
                self.notices += start_from_file(scoped, self.normalizer, self.encoder, pick(TransferSettings, s))
            scoped.sync_targets()
            source.attach(self._context(policy, len(devices), steps, goal_env))
            factory = self._factory(policy, devices, optimizer)
            self.trainer = Trainer(self.plan, source, policy, factory, user_terms, TimeLimits(s.at_time_limit))
        if s.fine_tune:
            self.trainer.exploration = self.plan.exploration.without_random_start()
        if isinstance(s, ResetSettings) and s.reset_every:
            self.trainer.before_burst.append(PeriodicResets(self.trainer, s.reset_every, s.reset_keep))

    # What an algorithm defines.

    @classmethod
    def defaults(cls, images: bool, continuous: bool) -> dict[str, Any]:
        """Returns settings of the agent or of the run that suit a task better than the fields' defaults.

        Args:
            images: Whether an observation is read as an image.
            continuous: Whether the action space is a Box.
        """
        return {}

    def build(self) -> Plan:
        """Makes the networks, with `torso`, `network`, `target` and `variable`, and says how they act and learn."""
        raise SettingError(f"{type(self).__name__} has no algorithm. Define build(), which returns a Plan.")

    # What it builds with.

    def torso(self, critic: bool = False, **choices: Any) -> list[Layer]:
        """Returns the layers that read the observation, as the settings describe them.

        Args:
            critic: Whether `critic_hidden`, `critic_blocks` and `critic_layers` apply, if the agent has them.
            **choices: `activation` and `cnn` apply where the settings give none. `norm` is "layer_norm" or
                "rms_norm". `memory` is the size of a GRU at the end. `join` names an input, such as "action", that
                enters before the dense layers.
        """
        s = self.settings
        choices.setdefault("widths", self.widths)
        if not choices.get("encoded"):
            choices.setdefault("memory", s.added_gru)
        if critic and isinstance(s, CriticTorsoSettings):
            choices["critic"] = pick(CriticTorsoSettings, s)
        return torsos.describe_torso(pick(TorsoSettings, s), self.encoder, self.keras_torso, **choices)

    def action_head(self, torso: Sequence[Layer], each: Dense, is_value: bool = False) -> list[Layer]:
        """Returns the layers after a `torso` that give every discrete action its outputs, from its row under pick_from.

        Args:
            torso: The layers before them.
            each: The dense layer that would give one action's outputs. The last of the layers has its name.
            is_value: Whether the outputs are values, which have a part in common.
        """
        if self.picking:
            return torsos.describe_picks(torso, self.picking, each, is_value)
        return [dataclasses.replace(each, units=each.units * self.num_actions, inputs=(torso[-1].name,))]

    @property
    def critic_inputs(self) -> dict[str, Shape]:
        """The shape of the input that only a critic reads, by its name, if there is one. `torso` can `join` it."""
        return {name: spec.shape for name, spec in self.encoder.inputs.items() if name == CRITIC_INPUT}

    def network(
        self, scope: str, layers: Sequence[Layer] | Any, outputs: Mapping[str, Any] | None = None, **more_inputs: Shape
    ) -> Any:
        """Builds a network, and returns it as a function of its inputs and `training`.

        Args:
            scope: The path under which its variables go, such as "q/online".
            layers: A list of layers, which read the observation, and give a dict. Or a built Keras model, which takes
                and returns what it does, and cannot act.
            outputs: For a list of layers, the name of the layer that gives each key of that dict.
            **more_inputs: The shape of each further input, such as `action=(2,)`.
        """
        if isinstance(layers, keras.Layer):
            return self._scoped.add_network(scope, ModelNetwork(scope, layers, outputs))
        if outputs is None:
            raise SettingError(f"The network {scope!r} needs outputs, such as {{'q': 'head'}}, which name its layers.")
        described = Network(self.encoder.shapes | more_inputs, layers, outputs)
        network = KerasNetwork(described, self._scoped.seed_for(scope), self.settings.precision)
        if any(isinstance(layer, KerasModel) and layer.name == "torso" for layer in described.layers):
            for path, weight in self._torso_weights.items():
                network.variables[f"torso/{path}"].assign(weight)
        return self._scoped.add_network(scope, network)

    def target(self, scope: str, follows: str) -> Any:
        """Builds a target network: a copy that only the Plan's target update changes.

        Args:
            scope: The path under which its variables go, such as "q/target".
            follows: The scope of its online network.
        """
        return self._scoped.add_target(scope, follows)

    def variable(self, path: str, initial: Any) -> Any:
        """Makes a plain float32 variable, such as SAC's log temperature.

        Args:
            path: Its path, by which an objective's scopes select it.
            initial: Its initial value.
        """
        return self._scoped.add_variable(path, initial)

    # What users call.

    @property
    def steps(self) -> int:
        """The environment steps so far."""
        return self.trainer.steps

    @property
    def updates(self) -> int:
        """The gradient updates so far."""
        return self.trainer.updates

    @property
    def replay(self) -> ReplayBuffer | None:
        """The replay buffer, if the experience source has one."""
        return self.trainer.source.buffer

    @property
    def policy(self) -> Policy:
        """A copy of the policy as it is now."""
        self.trainer.refresh()
        policy = copy.deepcopy(self.trainer.policy)
        policy.info = {"step": self.trainer.global_step}
        return policy

    def act(self, obs: Any, mask: Any = None, deterministic: bool = False) -> Any:
        """Returns a member of the action space.

        Args:
            obs: One observation, as the environment gives it.
            mask: A flag for each action that says whether it is legal.
            deterministic: Whether to take the best action. Otherwise the agent explores.
        """
        if self._exposed:
            self.trainer.refresh()
        return self._loop().act(obs, mask, deterministic, self.trainer.global_step)

    def observe(
        self,
        obs: Any,
        action: Any,
        reward: float,
        next_obs: Any,
        terminated: bool,
        truncated: bool,
        next_mask: Any = None,
        info: dict[str, Any] | None = None,
    ) -> None:
        """Records one step of one environment.

        Args:
            obs: The observation before the step.
            action: The action taken, which need not have come from `act`.
            reward: The step's reward.
            next_obs: The observation after the step. Where the episode ended, its final one.
            terminated: Whether the episode reached a terminal state.
            truncated: Whether it was cut short, as by a time limit.
            next_mask: The legal actions in `next_obs`.
            info: The step's info, for an agent whose Plan has `info_keys`.
        """
        trainer = self.trainer
        if rollout := self._loop().observe(obs, action, reward, next_obs, terminated, truncated, next_mask, info):
            if self._exposed:
                trainer.refresh()
            if trainer.source.on_policy:  # in case `update` is called less often than rollouts fill
                trainer.learn()
            trainer.store(rollout)

    def update(self) -> dict[str, float]:
        """Runs the gradient updates that are due and returns their metrics, or `{}` if none is due."""
        self.trainer.learn()
        return self.trainer.pop_metrics() if self.trainer.finish() else {}

    def variables_by_path(self) -> dict[str, Any]:
        """Is what `scope_vars` calls. Its caller may assign to these at any time, so `act` now reads them anew."""
        self._exposed = True
        return self.variables

    def _loop(self) -> OwnLoop:
        if self._own_loop is None:
            trainer, seed = self.trainer, derive_seed(self.seed, self.steps)
            length = trainer.source.start(1, 1, 1)  # one environment, one worker, whole observations
            tapped_info = trainer.source.tapped_info
            tap = None if tapped_info is None else GoalTap(trainer.source.context.goal_env, tapped_info)
            finds_origin = not (self.steps or self.updates) and needs_origin(self.settings, self.encoder)
            model, info_keys = trainer.policy.model, self.plan.info_keys
            self._own_loop = OwnLoop(model, trainer.exploration, length, seed, info_keys, tap, finds_origin)
        return self._own_loop

    def _check_plan(self) -> Experience:
        """Returns the plan's experience source."""
        plan = self.plan
        if not isinstance(plan, Plan):
            raise SettingError(f"{type(self).__name__}.build() must return a Plan, but returned {plan!r:.80}.")
        if plan.target_update is None and self.targets:
            raise SettingError("The Plan has target networks and no target_update. Give it PeriodicCopy or Polyak.")
        if plan.experience is None:
            raise SettingError(
                "The Plan has no experience source. Give it one, such as Replay.from_settings(settings)."
            )
        if isinstance(plan.info_keys, str):
            raise SettingError(f"The Plan's info_keys must be a tuple of keys, such as ({plan.info_keys!r},).")
        return plan.experience

    def _policy_spec(self) -> PolicySpec:
        described = {}
        for scope in self.plan.acting:
            if not isinstance(built := self.networks.get(scope), KerasNetwork):
                raise SettingError(
                    f"The Plan acts with {scope!r}, which is no network of rlkit's layers. Build it with "
                    "self.network from a list of layers; a Keras model can act only as the torso."
                )
            described[scope] = built.network
        if self.picking and not any(isinstance(x, Slots) for network in described.values() for x in network.layers):
            raise SettingError("pick_from needs a head that scores each row. Build it with self.action_head.")
        s, name = self.settings, type(self).__name__.lower()
        network, head = Network.join(described), self.plan.head
        return PolicySpec(name, *self._spaces, pick(Reading, s), network, head)

    def _context(self, policy: Policy, devices: int, steps: int | Timeline | None, goal_env: Any) -> Context:
        return Context(
            inputs=self.encoder.inputs,
            model=policy.model,
            normalizer=self.normalizer,
            gamma=self.settings.gamma,
            seed=self.seed,
            notify=self.notices.append,
            devices=devices,
            draws=self.plan.draws,
            timeline=steps if isinstance(steps, Timeline) else Timeline(UNPLANNED if steps is None else steps),
            goal_env=goal_env,
        )

    def _factory(self, policy: Policy, devices: Sequence[str], optimizer: Any) -> LearnerFactory:
        published = list(policy.weights)
        if isinstance(self.plan.experience, AsyncGradients):  # those workers need every variable
            published += [path for path in self.variables if path not in policy.weights]
        return LearnerFactory(
            scoped=self._scoped,
            inputs=self.encoder.inputs,
            published=published,
            schedules={name: value for name, value in vars(self.settings).items() if isinstance(value, Schedule)},
            optimizer_settings=pick(OptimizerSettings, self.settings),
            compute_settings=pick(ComputeSettings, self.settings),
            devices=devices,
            optimizer=optimizer,
        )


def reset_vars(agent: Agent, scope: Scope, keep: float = 0.0) -> None:
    """Reinitialises some of an agent's variables, as in periodic resets (Nikishin et al., 2022).

    Their optimizer slots start afresh, and their target networks take the new values. Frozen variables stay.

    Args:
        agent: The agent, such as `run.agent`.
        scope: The scope of the variables.
        keep: Each becomes `keep` · old + (1 − keep) · new. Above 0, this is shrink and perturb (Ash and Adams, 2020).
    """
    if not isinstance(agent, Agent):
        raise SettingError(f"reset_vars takes an agent, such as run.agent, but received {agent!r:.80}.")
    agent.trainer.reset(scope, keep)
