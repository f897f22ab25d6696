"""`Agent`: the one class that every algorithm extends."""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from rlkit.agent.fitting import fit_settings
from rlkit.agent.own_loop import OwnLoop
from rlkit.agent.plan import Plan
from rlkit.agent.plan_defaults import completed
from rlkit.agent.scoped import Scoped
from rlkit.agent.settings import AgentSettings, OffPolicySettings
from rlkit.agent.trainer import Trainer
from rlkit.agent.transfer import start_from_file
from rlkit.config import fields
from rlkit.config.run_settings import RunSettings
from rlkit.config.schedules import fix_schedules
from rlkit.config.shadowing import builtin, shadowable, shadowed, shadowed_by
from rlkit.envs import spaces
from rlkit.envs.batch import derive_seed
from rlkit.errors import SettingError
from rlkit.experience.buffer import ReplayBuffer
from rlkit.experience.source import Context
from rlkit.learner.objective import UserTerm
from rlkit.learner.optimizers import split_optimizer
from rlkit.learner.train_step import make_steps
from rlkit.networks import keras_torso, torsos
from rlkit.networks.description import Network
from rlkit.networks.keras_backend import KerasNetwork
from rlkit.networks.keras_model import ModelNetwork
from rlkit.networks.layers import KerasModel, Layer, Shape, Weights
from rlkit.policy.policy import Policy
from rlkit.policy.spec import PolicySpec
from rlkit.scopes import Scope
from rlkit.spaces.actions import DiscreteActions, action_encoder_for
from rlkit.spaces.normalizer import Normalizer
from rlkit.spaces.observations import Input
from rlkit.system import backend
from rlkit.system.backend import keras, tf

_NOMINAL_STEPS = 100_000  # what a percentage in a schedule refers to where there is no run


class Agent:
    """A reinforcement-learning agent. An algorithm defines `build` and its losses.

    Keyword arguments are the fields of its `Settings`, and these objects: `torso` is a Keras model that reads the
    observation; `optimizer` may be a Keras optimizer; `losses` and `metrics` map names to functions of the batch and
    the networks' outputs; `goal_env` is the environment whose `compute_reward` hindsight replay calls.
    """

    Settings: ClassVar[Any] = AgentSettings
    actions: ClassVar[tuple[str, ...]]  # the kinds of action space that it handles
    needs_bounds: ClassVar[bool] = False  # whether Box actions must have both bounds
    learns_in_workers: ClassVar[bool] = False  # whether its workers compute gradients, and so import TensorFlow early
    widths: ClassVar[tuple[int, ...]] = (256, 256)  # of the dense layers, where `hidden` gives none
    recipes: ClassVar[str | os.PathLike[str] | None] = None  # a TOML file beside the class's module

    def __init__(
        self,
        observation_space: Any,
        action_space: Any,
        *,
        seed: int = 0,
        torso: Any = None,
        losses: Mapping[str, UserTerm] | None = None,
        metrics: Mapping[str, UserTerm] | None = None,
        goal_env: Any = None,
        **values: Any,
    ) -> None:
        values, optimizer = split_optimizer(fields.canonical_keys(values))
        fields.check_whole("seed", seed, 0)
        self.seed = int(seed)
        resolved, self.encoder = fit_settings(type(self), observation_space, action_space, values)
        self.settings: Any = fix_schedules(resolved, _NOMINAL_STEPS)
        s = builtin(self.settings)
        self._spaces = (spaces.describe(observation_space), spaces.describe(action_space))
        self.codec: Any = action_encoder_for(self._spaces[1])
        self.notices = list(self.encoder.notices) + _about_shadowed(self.Settings)
        self.normalizer = Normalizer(
            self.encoder, s.normalize_obs, s.normalize_reward, s.clip_reward, s.gamma, s.revision, s.obs_span
        )
        self._scoped = scoped = Scoped(self.seed)
        self.networks, self.targets, self.variables = scoped.networks, scoped.targets, scoped.variables
        self._own_torso: KerasModel | None = torso
        self._torso_weights: Weights = {}
        devices = backend.find_devices(s.devices or [s.device])
        with tf.device(devices[0]), backend.kept_random_state(self.seed):
            if torso is not None and not isinstance(torso, KerasModel):
                self._own_torso, self._torso_weights = keras_torso.describe(torso, self.encoder.shapes, self.seed)
            self.plan = plan = completed(self, self.build())
            context = self._context(len(devices), goal_env)
            if s.init_from:
                self.notices += start_from_file(scoped.online(), self.normalizer, s)
            scoped.sync_targets()
            scoped.freeze(s.freeze, s.trainable)
            optimizer, terms = optimizer or s.optimizer, (losses or {}, metrics or {})
            steps = make_steps(plan.objectives, self.networks, self.variables, self.settings, optimizer, *terms)
        self._trainer = Trainer(plan, scoped, steps, self.settings, devices, context)  # for rlkit, and not public
        self._exposed = False
        self._own_loop: OwnLoop | None = None

    # What an algorithm defines.

    @classmethod
    def defaults(cls, images: bool, continuous: bool) -> dict[str, Any]:
        """Settings of the agent or of the run that suit these spaces better than the fields' defaults."""
        return {}

    def build(self) -> Plan:
        """Makes the networks, with `torso`, `network`, `target` and `variable`, and says how they act and learn."""
        raise SettingError(f"{type(self).__name__} has no algorithm. Define build(), which returns a Plan.")

    # What it builds with.

    @shadowable
    def num_actions(self) -> int:
        """The number of discrete actions, summed over the choices, or of continuous dimensions."""
        return self.codec.width

    def torso(self, **choices: Any) -> list[Layer]:
        """The layers that read the observation, as the settings describe them. `describe_torso` has the choices."""
        choices.setdefault("widths", self.widths)
        s = builtin(self.settings)
        if isinstance(s, OffPolicySettings) and s.added_gru and not choices.get("encoded"):
            choices.setdefault("memory", s.added_gru)
        return torsos.describe_torso(self.settings, self.encoder, self._own_torso, **choices)

    def network(
        self, scope: str, layers: Sequence[Layer] | Any, outputs: Mapping[str, Any] | None = None, **more_inputs: Shape
    ) -> Any:
        """Builds a network under `scope`, and returns it as a function of its inputs and `training`.

        From a list of layers, it reads the observation and `more_inputs`, and returns a dict: `outputs` maps its keys
        to the names of layers. From a built Keras model, it takes and returns what that does, and cannot act.
        """
        if isinstance(layers, keras.Layer):
            return self._scoped.add_network(scope, ModelNetwork(scope, layers, outputs))
        if outputs is None:
            raise SettingError(f"The network {scope!r} needs outputs, such as {{'q': 'head'}}, which name its layers.")
        described = Network(self.encoder.shapes | more_inputs, layers, outputs)
        s = builtin(self.settings)
        network = KerasNetwork(described, self._scoped.seed_for(scope), s.precision, s.revision)
        if any(isinstance(layer, KerasModel) and layer.name == "torso" for layer in described.layers):
            for path, weight in self._torso_weights.items():
                network.variables[f"torso/{path}"].assign(weight)
        return self._scoped.add_network(scope, network)

    def target(self, scope: str, follows: str) -> Any:
        """Builds a target network: a copy of the network `follows` that only the Plan's target update changes."""
        return self._scoped.add_target(scope, follows)

    def variable(self, path: str, initial: Any) -> Any:
        """Makes a plain float32 variable, such as SAC's log temperature. An objective trains it by its scope."""
        return self._scoped.add_variable(path, initial)

    # What users call.

    @property
    def steps(self) -> int:
        """The environment steps so far."""
        return self._trainer.steps

    @steps.setter
    def steps(self, count: int) -> None:
        self._trainer.steps = count

    @property
    def updates(self) -> int:
        """The gradient updates so far."""
        return self._trainer.updates

    @updates.setter
    def updates(self, count: int) -> None:
        self._trainer.updates = count

    @shadowable
    def replay(self) -> ReplayBuffer | None:
        """The replay buffer, if the experience source has one."""
        return self._trainer.source.buffer

    @property
    def policy(self) -> Policy:
        """A copy of the policy as it is now."""
        self._trainer.refresh()
        policy = copy.deepcopy(self._trainer.policy)
        policy.info = {"step": self._trainer.clock}
        return policy

    def act(self, obs: Any, mask: Any = None, deterministic: bool = False) -> Any:
        """A member of the action space. It explores unless `deterministic`."""
        if self._exposed:
            self._trainer.refresh()
        return self._loop().act(obs, mask, deterministic, self._trainer.clock)

    def observe(
        self,
        obs: Any,
        action: Any,
        reward: float,
        next_obs: Any,
        terminated: bool,
        truncated: bool,
        next_mask: Any = None,
    ) -> None:
        """Records one step of one environment."""
        trainer = self._trainer
        if rollout := self._loop().observe(obs, action, reward, next_obs, terminated, truncated, next_mask):
            if self._exposed:
                trainer.refresh()
            if trainer.source.on_policy:  # in case `update` is called less often than rollouts fill
                trainer.learn()
            trainer.store(rollout)

    def update(self) -> dict[str, float]:
        """Runs the gradient updates that are due and returns their metrics, or `{}` if none is due."""
        self._trainer.learn()
        return self._trainer.pop_metrics() if self._trainer.finish() else {}

    def variables_by_path(self) -> dict[str, Any]:
        """For `scope_vars`. The caller may assign to these at any time, so `act` reads them anew from now on."""
        self._exposed = True
        return self.variables

    def _loop(self) -> OwnLoop:
        if self._own_loop is None:
            trainer, seed = self._trainer, derive_seed(self.seed, self.steps)
            self._own_loop = OwnLoop(trainer.policy, trainer.plan.exploration, trainer.source.start(1, 1, 1), seed)
        return self._own_loop

    def _context(self, devices: int, goal_env: Any) -> Context:
        s, plan, codec = self.settings, self.plan, self.codec
        described = {scope: getattr(self.networks.get(scope), "network", None) for scope in plan.acting}
        if unfit := [scope for scope, network in described.items() if network is None]:
            raise SettingError(
                f"The Plan acts with {unfit[0]!r}, which is no network of rlkit's layers. Build it with "
                "self.network from a list of layers; a Keras model can act only as the torso."
            )
        network = Network.join(described)  # type: ignore[arg-type]
        spec = PolicySpec(type(self).__name__.lower(), *self._spaces, s.obs_keys, s.image_layout, network, plan.head)
        action = (
            Input((len(codec.sizes),), "int32")
            if isinstance(codec, DiscreteActions)
            else Input((codec.width,), "float32")
        )
        return Context(
            self.encoder.inputs, action, codec.width, s.gamma, self.seed, devices, plan.draws, self.normalizer,
            Policy(spec, keras_torso.bind), self.notices.append, goal_env,
        )  # fmt: skip


def _about_shadowed(cls: type) -> list[str]:
    names = [*shadowed(cls), *sorted(shadowed_by(RunSettings, cls))]
    return [
        f"{cls.__name__} has a field {name} of its own, so rlkit acts as if it had no setting of that name. "
        "To use rlkit's, rename the field, or remove it and give the value in defaults()."
        for name in names
    ]


def reset_vars(agent: Agent, scope: Scope, keep: float = 0.0) -> None:
    """Reinitialises the variables under `scope`, as in periodic resets (Nikishin et al., 2022).

    Each becomes `keep` · old + (1 − keep) · new, which for `keep` above 0 is shrink and perturb (Ash and Adams, 2020).
    Their optimizer slots start afresh, and their target networks take the new values. Frozen variables stay.
    """
    if not isinstance(agent, Agent):
        raise SettingError(f"reset_vars takes an agent, such as run.agent, but received {agent!r:.80}.")
    agent._trainer.reset(scope, keep)
