"""What one remote worker does, and the messages that it exchanges with the pool."""

from __future__ import annotations

import contextlib
import dataclasses
import pickle
import pkgutil
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import cloudpickle
import gymnasium as gym
import numpy as np

from rlkit.config.timeline import Mark, Timeline
from rlkit.envs.batch import derive_seed
from rlkit.envs.game_batch import GameBatch
from rlkit.envs.source import EnvSource
from rlkit.experience.collector import Collector
from rlkit.experience.episodes import Episodes
from rlkit.experience.rollout import Rollout
from rlkit.networks import keras_torso
from rlkit.policy.exploration import Exploration
from rlkit.policy.model import ActingModel
from rlkit.policy.opponents import SelfPlay, Snapshot
from rlkit.policy.spec import PolicySpec
from rlkit.spaces.observations import Arrays
from rlkit.system import backend


class Request(NamedTuple):
    """A request asks a worker for one rollout."""

    step: int  # the run's global step
    marks: tuple[Mark, ...]  # of its timeline
    parameters: Callable[[], np.ndarray] | None  # gives the published weights; None if the worker has those
    statistics: Arrays  # what normalises the observations
    rival: Snapshot | None = None  # in self-play, the past policy to meet
    reward_factor: float = 1.0  # for a worker that computes gradients
    inspect: bool = False  # whether such a worker is to send an inspection too


class Report(NamedTuple):
    """A report answers a request."""

    result: Any  # the rollout, or what the worker made of it
    episodes: Episodes


@dataclass(frozen=True)
class Assignment:
    """An assignment is all that a worker needs in order to collect rollouts. It can be sent to another process."""

    source: EnvSource
    num_envs: int
    length: int  # of a rollout
    threads: int  # for environments that step in threads of their own
    spec: PolicySpec
    exploration: Exploration
    timeline: Timeline  # the one that the exploration's and the agent's schedules share
    step_info: tuple[str, ...] = ()  # as for a Collector
    episode_info: tuple[str, ...] = ()
    tapped_info: tuple[str, ...] | None = None
    pool_share: float = 0.0  # as in the setting
    keras_objects: dict[str, Any] = field(default_factory=dict)  # the registered classes that a user's torso may need
    env_specs: dict[str, bytes] = field(default_factory=dict)  # the registered ids that a user's factory may need

    def make_collector(self, model: ActingModel, index: int, seed: int) -> Collector:
        """Makes the environments of worker number `index`, and their collector."""
        envs = self.source.make_batch(self.num_envs, derive_seed(seed, 0), self.threads)
        if isinstance(envs, GameBatch):
            envs.opponent = SelfPlay(model, self.pool_share if envs.is_competitive else 0, derive_seed(seed, 2))
        return Collector(
            envs,
            model,
            self.exploration,
            derive_seed(seed, 1),
            worker=index,
            step_info=self.step_info,
            episode_info=self.episode_info,
            tapped_info=self.tapped_info,
            for_training=True,
        )

    def collect(self, collector: Collector, step: int, rival: Snapshot | None) -> tuple[Rollout, Episodes]:
        """Returns a rollout from the global `step` on, and its episodes. In self-play, some games meet the `rival`."""
        if rival and isinstance(collector.envs, GameBatch) and isinstance(collector.envs.opponent, SelfPlay):
            collector.envs.opponent.face(rival)
        return collector.collect(self.length, step)

    def register(self) -> None:
        """Registers, in a worker's process, what the user had registered with Keras and Gymnasium."""
        if self.keras_objects:
            backend.keras.saving.get_custom_objects().update(self.keras_objects)
        if self.env_specs:  # the modules that registered these will do it again, if the factory imports them
            warnings.filterwarnings("ignore", ".*Overriding environment")
        for env_id, spec in self.env_specs.items():
            if env_id not in gym.registry:
                with contextlib.suppress(Exception):  # a factory that needs this id will say so
                    gym.registry[env_id] = pickle.loads(spec)


class RolloutJob:
    """This job answers each request with a rollout."""

    def __init__(self, assignment: Assignment, index: int, seed: int) -> None:
        assignment.register()
        self._assignment, self._model = assignment, ActingModel(assignment.spec, keras_torso.bind)
        self._collector = assignment.make_collector(self._model, index, seed)

    def __call__(self, request: Request) -> Report:
        if request.parameters is not None:
            self._model.parameters[:] = request.parameters()
        self._model.statistics, self._assignment.timeline.marks = request.statistics, request.marks
        return Report(*self._assignment.collect(self._collector, request.step, request.rival))

    def close(self) -> None:
        self._collector.envs.close()


def registered_specs() -> dict[str, bytes]:
    """Returns the ids that were added to Gymnasium's own, each pickled apart, as far as they can be."""
    specs = {}
    for env_id, spec in gym.registry.items():
        entry = spec.entry_point
        with contextlib.suppress(Exception):
            if isinstance(entry, str) and entry.startswith("__main__:"):  # a worker has another main module
                spec = dataclasses.replace(spec, entry_point=pkgutil.resolve_name(entry))
            if not str(entry).startswith("gymnasium."):
                specs[env_id] = cloudpickle.dumps(spec)
    return specs
