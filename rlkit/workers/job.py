"""What one worker does, wherever it runs."""

from __future__ import annotations

import contextlib
import dataclasses
import pickle
import pkgutil
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import cloudpickle
import gymnasium as gym
import numpy as np

from rlkit.envs.batch import derive_seed
from rlkit.envs.source import EnvSource
from rlkit.experience.rollout import Rollout
from rlkit.networks import keras_torso
from rlkit.policy.exploration import Exploration
from rlkit.policy.policy import Policy
from rlkit.policy.spec import PolicySpec
from rlkit.spaces.observations import Arrays
from rlkit.system import backend
from rlkit.workers.worker import Episode, Worker

_SECONDS_BETWEEN_METRICS = 0.25


class Request(NamedTuple):
    step: int
    parameters: Callable[[], np.ndarray] | None = None  # as published; None if the worker has the present ones
    statistics: Arrays | None = None
    reward_scale: float = 1.0
    inspect: bool = False


class WorkerGradients(NamedTuple):
    """What a worker that computes gradients sends in place of its rollout."""

    steps: int
    vector: np.ndarray
    moments: dict[str, Any]
    metrics: dict[str, float]
    inspection: Any


class Report(NamedTuple):
    result: Rollout | WorkerGradients
    episodes: list[Episode]
    staleness: int = 0  # the updates since its worker's weights, which the receiver fills in


@dataclass(frozen=True)
class Assignment:
    """All that a worker needs. Calling it makes the job."""

    index: int
    seed: int
    source: EnvSource
    num_envs: int
    length: int
    threads: int
    info_keys: tuple[str, ...]
    spec: PolicySpec
    exploration: Exploration
    make_agent: Callable[..., Any] | None = None  # for a worker that computes gradients
    keras_objects: dict[str, Any] | None = None  # the registered classes that a user's torso may need
    env_specs: dict[str, bytes] | None = None  # the registered ids that a user's factory may need

    def __call__(self) -> WorkerJob:
        if self.env_specs:  # the modules that registered these will do it again, if the factory imports them
            warnings.filterwarnings("ignore", ".*Overriding environment")
        for env_id, spec in (self.env_specs or {}).items():
            if env_id not in gym.registry:
                with contextlib.suppress(Exception):  # a factory that needs this id will say so
                    gym.registry[env_id] = pickle.loads(spec)
        return WorkerJob(self)


def registered_specs() -> dict[str, bytes]:
    """The ids that were added to Gymnasium's own, each pickled apart, as far as they can be."""
    specs = {}
    for env_id, spec in gym.registry.items():
        entry = spec.entry_point
        with contextlib.suppress(Exception):
            if isinstance(entry, str) and entry.startswith("__main__:"):  # a worker has another main module
                spec = dataclasses.replace(spec, entry_point=pkgutil.resolve_name(entry))
            if not str(entry).startswith("gymnasium."):
                specs[env_id] = cloudpickle.dumps(spec)
    return specs


class WorkerJob:
    """A job in the learner's own process shares its `policy`; any other gets weights with each request."""

    def __init__(self, given: Assignment, policy: Policy | None = None) -> None:
        if given.keras_objects:
            backend.keras.saving.get_custom_objects().update(given.keras_objects)
        self._length = given.length
        self._trainer: Any = given.make_agent(seed=given.seed)._trainer if given.make_agent else None
        self._policy = self._trainer.policy if self._trainer else policy or Policy(given.spec, keras_torso.bind)
        envs = given.source.make_batch(given.num_envs, derive_seed(given.seed, 0), given.threads)
        seed = derive_seed(given.seed, 1)
        self.worker = Worker(envs, self._policy, given.exploration, seed, given.index, given.info_keys)
        self._metrics_due = 0.0

    def __call__(self, request: Request) -> Report:
        if request.parameters is not None and self._trainer:
            self._trainer.receive(request.parameters())
        elif request.parameters is not None:
            self._policy._model.parameters[:] = request.parameters()
        if request.statistics is not None:
            self._policy._model.statistics = request.statistics
        rollout, episodes = self.worker.collect(self._length, request.step)
        return Report(self._learn(rollout, request) if self._trainer else rollout, episodes)

    def close(self) -> None:
        self.worker.envs.close()

    def _learn(self, rollout: Rollout, request: Request) -> WorkerGradients:
        trainer = self._trainer
        moments = trainer.normalizer.measure(rollout)
        trainer.steps, trainer.normalizer.reward_scale = request.step, request.reward_scale
        vector, metrics = trainer.gradients(rollout), {}
        if time.monotonic() >= self._metrics_due:
            self._metrics_due = time.monotonic() + _SECONDS_BETWEEN_METRICS
            metrics = trainer.learner.pop_metrics()
        return WorkerGradients(rollout.steps, vector, moments, metrics, trainer.inspect() if request.inspect else None)
