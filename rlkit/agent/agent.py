"""What all agents have in common: networks by scope, a Learner, a Policy, and the user's own loop."""

from __future__ import annotations

import copy
import dataclasses
import zlib
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from rlkit.agent.fitting import fit_settings
from rlkit.agent.own_loop import OwnLoop
from rlkit.agent.settings import AgentSettings
from rlkit.agent.transfer import start_from_file
from rlkit.config import fields
from rlkit.config.schedules import Schedule, fix_schedules
from rlkit.envs import spaces
from rlkit.envs.batch import derive_seed
from rlkit.errors import SettingError
from rlkit.experience.buffer import ReplayBuffer
from rlkit.experience.rollout import Rollout
from rlkit.learner.freezing import freeze
from rlkit.learner.learner import Inspection, Learner
from rlkit.learner.objective import Objective, UserTerm
from rlkit.learner.optimizers import follows_lr, split_optimizer
from rlkit.learner.steps import make_descents
from rlkit.networks import keras_torso, torsos
from rlkit.networks.description import Network
from rlkit.networks.keras_backend import KerasNetwork, Tensors
from rlkit.networks.layers import KerasModel, Layer, Shape, Weights
from rlkit.policy.exploration import Exploration
from rlkit.policy.heads import Head
from rlkit.policy.policy import Policy
from rlkit.policy.spec import PolicySpec
from rlkit.scopes import scope_vars, sync_vars
from rlkit.spaces.actions import codec_for
from rlkit.spaces.normalizer import Normalizer
from rlkit.spaces.observations import Arrays
from rlkit.system import backend
from rlkit.system.backend import Tensor, tf

_NOMINAL_STEPS = 100_000  # what a schedule's share of the run refers to where there is no run


@dataclass(frozen=True)
class Plan:
    """What an agent's `build` decides. The networks in `acting` make up the policy.

    Each transition drawn from a replay comes with `draws` standard normal vectors as wide as the action.
    """

    acting: tuple[str, ...]
    head: Head
    objectives: list[Objective]
    exploration: Exploration = dataclasses.field(default_factory=Exploration)
    draws: int = 0


class Agent(ABC):
    """Keyword arguments are the fields of the agent's settings, and these objects:

    `torso` is a Keras model that reads the observation. `optimizer` may be a Keras optimizer. `losses` and
    `metrics` map names to functions of the batch and the networks' outputs.
    """

    Settings: ClassVar[Any] = AgentSettings
    actions: ClassVar[tuple[str, ...]]  # the kinds of action space that it handles
    needs_bounds: ClassVar[bool] = False  # whether Box actions must have both bounds
    learns_in_workers: ClassVar[bool] = False  # whether workers send gradients, not experience
    widths: ClassVar[tuple[int, ...]] = (256, 256)  # of the dense layers, where `hidden` gives none
    replay: ReplayBuffer | None = None

    def __init__(
        self,
        observation_space: Any,
        action_space: Any,
        *,
        seed: int = 0,
        torso: Any = None,
        losses: Mapping[str, UserTerm] | None = None,
        metrics: Mapping[str, UserTerm] | None = None,
        **values: Any,
    ) -> None:
        values, optimizer = split_optimizer(fields.canonical_keys(values))
        fields.check_whole("seed", seed, 0)
        self.seed, self.steps, self.updates = int(seed), 0, 0
        observed, acted = spaces.describe(observation_space), spaces.describe(action_space)
        resolved, self.encoder = fit_settings(type(self), observation_space, action_space, values)
        self.settings: Any = fix_schedules(resolved, _NOMINAL_STEPS)
        s = self.settings
        self.codec: Any = codec_for(acted)
        self.notices = list(self.encoder.notices)
        self.normalizer = Normalizer(self.encoder, s.normalize_obs, s.normalize_reward, s.clip_reward, s.gamma)
        self.networks: dict[str, KerasNetwork] = {}
        self.targets: dict[str, str] = {}  # the scope that each target network follows
        self.variables: dict[str, Any] = {}
        self.own_torso: KerasModel | None = torso
        self._torso_weights: Weights = {}
        self._schedules = {k: v for k, v in vars(s).items() if isinstance(v, Schedule)}
        self._devices = backend.find_devices(s.devices or [s.device])
        with tf.device(self._devices[0]), backend.kept_random_state(self.seed):
            if torso is not None and not isinstance(torso, KerasModel):
                self.own_torso, self._torso_weights = keras_torso.describe(torso, self.encoder.shapes, self.seed)
            self.plan = self.build()
            network = Network.join({scope: self.networks[scope].network for scope in self.plan.acting})
            self._start_weights()
            optimizer, objectives = optimizer or s.optimizer, self.plan.objectives
            descents = make_descents(
                objectives, self.networks, self.variables, s, optimizer, losses or {}, metrics or {}
            )
        self._logs_rate = follows_lr(optimizer)
        published = [self.variables[path] for path in network.paths]
        self.learner = Learner(descents, self.networks, published, s, self._devices, self)
        name = type(self).__name__.lower()
        spec = PolicySpec(name, observed, acted, s.obs_keys, s.image_layout, network, self.plan.head)
        self.acting = Policy(spec, keras_torso.bind)  # what workers act with; `finish` keeps it current
        self._pending: Tensor = None
        self._latest: Arrays | None = None  # the arrays of the last call, for `inspect`
        self._exposed = False
        self._own_loop: OwnLoop | None = None
        self._refresh()

    # What users call.

    @property
    def policy(self) -> Policy:
        """A copy of the policy as it is now."""
        self._refresh()
        policy = copy.deepcopy(self.acting)
        policy.info = {"step": self.steps}
        return policy

    def act(self, obs: Any, mask: Any = None, deterministic: bool = False) -> Any:
        """A member of the action space. It explores unless `deterministic`."""
        if self._exposed:
            self._refresh()
        return self._loop().act(obs, mask, deterministic, self.steps)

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
        if rollout := self._loop().observe(obs, action, reward, next_obs, terminated, truncated, next_mask):
            if self._exposed:
                self._refresh()
            self.store(rollout)

    def update(self) -> dict[str, float]:
        """Learns if that is due, and returns the metrics of those updates; otherwise `{}`."""
        self.learn()
        return self.pop_metrics() if self.finish() else {}

    def variables_by_path(self) -> dict[str, Any]:
        """For `scope_vars`. The caller may assign to these at any time, so `act` reads them anew from now on."""
        self._exposed = True
        return self.variables

    # What an algorithm defines, and what it builds with.

    @classmethod
    def defaults(cls, images: bool, continuous: bool) -> dict[str, Any]:
        """Settings of the agent or of the run that suit these spaces better than the fields' defaults."""
        return {}

    @abstractmethod
    def build(self) -> Plan:
        """Makes the networks, with `torso`, `network` and `target`."""

    def torso(self, **choices: Any) -> list[Layer]:
        """The layers that read the observation. `describe_torso` explains the choices."""
        choices.setdefault("widths", self.widths)
        return torsos.describe_torso(self.settings, self.encoder, self.own_torso, **choices)

    def network(
        self, scope: str, layers: list[Layer], outputs: Mapping[str, str], **more_inputs: Shape
    ) -> KerasNetwork:
        """Builds a network under `scope`. `outputs` maps the names of its results to layers."""
        described = Network(self.encoder.shapes | more_inputs, layers, outputs)
        seed = derive_seed(self.seed, zlib.crc32(scope.encode()))
        self.networks[scope] = network = KerasNetwork(described, seed, self.settings.precision)
        self.variables |= {f"{scope}/{path}": variable for path, variable in network.variables.items()}
        for path, weight in self._torso_weights.items() if "torso" in network.layers else ():
            network.variables[f"torso/{path}"].assign(weight)
        return network

    def target(self, scope: str, follows: str) -> KerasNetwork:
        """Builds a copy of the network `follows` that learns only by being synced with it."""
        original = self.networks[follows].network
        self.targets[scope] = follows
        return self.network(scope, original.layers, original.outputs, **original.inputs)

    def sync_targets(self, tau: float = 1.0) -> None:
        for target, source in self.targets.items():
            sync_vars(self.variables, source, target, tau)

    # What a family of algorithms defines.

    @abstractmethod
    def expect(self, num_envs: int, frames: int, workers: int = 1) -> int:
        """Gets ready for each worker's rollouts of so many environments and stacked frames. Gives their length."""

    @abstractmethod
    def remember(self, rollout: Rollout) -> None:
        """Keeps a rollout to learn from."""

    @abstractmethod
    def learn(self) -> None:
        """Starts the updates that are due, with `start`."""

    @abstractmethod
    def read(self, tensors: Tensors) -> Any:
        """The batch that losses get, from the tensors of one update."""

    def precompute(self, tensors: Tensors) -> Tensors:
        """More tensors, worked out in compiled code once for all the updates of a call."""
        return {}

    def after_update(self) -> None:  # noqa: B027
        """Runs in compiled code after each step of the last objective."""

    def note_errors(self, errors: np.ndarray) -> None:  # noqa: B027
        """Gets the error of each sample of the last call, if those had importance weights."""

    def check_split(self, what: str, size: int) -> None:
        """Refuses a batch that the devices cannot share equally."""
        if size % (count := len(self._devices)):
            raise SettingError(f"{count} devices cannot share {what}, {size}, equally. Make it a multiple of {count}.")

    # What the training loop calls.

    def holds(self, worker: int) -> bool:
        """Whether this worker must wait, because its last rollout is still to be learnt from."""
        return False

    def store(self, rollout: Rollout) -> None:
        self.count(rollout.steps, self.normalizer.measure(rollout))
        self.remember(rollout)

    def count(self, steps: int, moments: dict[str, Any]) -> None:
        """Takes note of steps taken, and of the statistics measured on them."""
        self.steps += steps
        if moments:
            self.normalizer.merge(moments)
            self.acting._model.statistics = self.normalizer.statistics()

    def shared_arrays(self) -> Arrays:
        """What every call of the Learner gets: the schedules' present values, and the normalisation."""
        scheduled = {name: np.array(schedule(self.steps)) for name, schedule in self._schedules.items()}
        return scheduled | self.acting._model.statistics

    def scheduled(self, tensors: Tensors) -> Tensors:
        return {name: tensors[name] for name in self._schedules}

    def start(self, arrays: Arrays, count: int = 1) -> None:
        """Starts `count` updates in one call."""
        self.finish()
        self._latest = self.shared_arrays() | arrays
        self._pending = self.learner.update(self._latest, self.steps, self.updates, count)
        self.updates += count

    def finish(self) -> bool:
        """Waits for the updates under way, if any, and passes the new weights on to the policy."""
        pending, self._pending = self._pending, None
        if pending is not None:
            self.acting._model.parameters[:], undone, errors = self.learner.finish(pending)
            self.updates -= undone
            self.note_errors(errors)
        return pending is not None

    def pop_metrics(self) -> dict[str, float]:
        """The means since the last call, and the present values of the schedules."""
        rates = {f"train/{name}": self._schedules[name](self.steps) for name in self._rate_names() if self._logs_rate}
        counts = {"gradients/skipped": float(self.learner.skipped)}
        return self.learner.pop_metrics() | rates | self.plan.exploration.levels(self.steps) | counts

    def inspect(self) -> Inspection | None:
        return None if self._latest is None else self.learner.inspect(self._latest)

    def get_state(self) -> dict[str, Any]:
        """All but the rows of a replay."""
        return {
            "weights": {path: variable.numpy() for path, variable in self.variables.items()},
            "learner": self.learner.get_state(),
            "normalizer": self.normalizer.get_state(),
            "steps": self.steps,
            "updates": self.updates,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        for path, variable in self.variables.items():
            variable.assign(state["weights"][path])
        self.learner.set_state(state["learner"])
        self.normalizer.set_state(state["normalizer"])
        self.steps, self.updates = state["steps"], state["updates"]
        self._refresh()

    def _rate_names(self) -> list[str]:
        return [descent.objective.lr for descent in self.learner.descents]

    def _loop(self) -> OwnLoop:
        if self._own_loop is None:
            seed = derive_seed(self.seed, self.steps)
            self._own_loop = OwnLoop(self.acting, self.plan.exploration, self.expect(1, 1), seed)
        return self._own_loop

    def _refresh(self) -> None:
        self.acting._model.parameters[:] = self.learner.published()
        self.acting._model.statistics = self.normalizer.statistics()

    def _start_weights(self) -> None:
        s = self.settings
        if s.init_from:
            targets = {path for scope in self.targets for path in scope_vars(self.variables, scope)}
            online = {path: variable for path, variable in self.variables.items() if path not in targets}
            self.notices += start_from_file(online, self.normalizer, s)
        self.sync_targets()
        layers = [layer for network in self.networks.values() for layer in network.all_layers()]
        freeze(self.variables, layers, [*s.freeze, *self.targets], s.trainable)
