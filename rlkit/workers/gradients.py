"""A3C's workers, which send gradients in the place of rollouts."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from rlkit.agent.agent import Agent
from rlkit.experience.on_policy import AsyncGradients
from rlkit.experience.source import Burst
from rlkit.learner.inspection import Inspection, inspect
from rlkit.learner.remote import RemoteGradients
from rlkit.spaces.moments import Moments
from rlkit.spaces.observations import Arrays
from rlkit.workers.job import Assignment, Report, Request
from rlkit.workers.pool import Delivery, WorkerPool
from rlkit.workers.runtimes.base import Job

_SECONDS_BETWEEN_METRICS = 0.25
_STALENESS_FOR_EACH_WORKER = 4


class WorkerGradients(NamedTuple):
    """This is what a worker made of its rollout."""

    steps: int
    vector: np.ndarray  # for `RemoteGradients.start_applying`
    moments: dict[str, Moments]  # for the normaliser
    metrics: dict[str, float]
    inspection: Inspection | None


class GradientJob:
    """This job has a copy of the agent. It answers each request with the clipped gradients of a new rollout."""

    def __init__(self, assignment: Assignment, make_agent: Callable[..., Agent], index: int, seed: int) -> None:
        assignment.register()
        self._assignment, self._trainer = assignment, make_agent(seed=seed).trainer
        self._gradients = RemoteGradients(self._trainer.learner)
        self._collector = assignment.make_collector(self._trainer.policy.model, index, seed)
        self._metrics_due = 0.0

    def __call__(self, request: Request) -> Report:
        trainer = self._trainer
        assert isinstance(trainer.source, AsyncGradients)
        if request.parameters is not None:
            trainer.receive(request.parameters())
        trainer.steps, trainer.policy.model.statistics = request.step, request.statistics
        trainer.normalizer.rewards.factor, trainer.timeline.marks = request.reward_factor, request.marks
        rollout, episodes = self._assignment.collect(self._collector, request.step, request.rival)
        rollout = trainer.time_limits.applied_to(rollout)
        moments = trainer.normalizer.measure(rollout)
        feed = trainer.feed(Burst(shared=trainer.source.fields(rollout)))
        vector, metrics = self._gradients.compute(feed, trainer.parameters), {}
        if time.monotonic() >= self._metrics_due:
            self._metrics_due = time.monotonic() + _SECONDS_BETWEEN_METRICS
            metrics = trainer.learner.pop_metrics()
        inspection = inspect(trainer.learner, feed) if request.inspect else None
        return Report(WorkerGradients(rollout.steps, vector, moments, metrics, inspection), episodes)

    def close(self) -> None:
        self._collector.envs.close()


class GradientPool(WorkerPool):
    """This pool applies its workers' gradients in the order of arrival, and drops those that are too stale.

    `make_agent` builds a worker's copy of the agent from a `seed`. The other arguments are those of `WorkerPool`.
    """

    can_overlap = False

    def __init__(self, *arguments: Any, make_agent: Callable[..., Agent]) -> None:
        super().__init__(*arguments)
        self._make_agent, self._gradients = make_agent, RemoteGradients(self.trainer.learner)
        given = self.settings.max_staleness
        self._max_staleness = _STALENESS_FOR_EACH_WORKER * self.settings.workers if given is None else given
        self._inspection: Inspection | None = None
        self._wants_inspection = True

    def job(self, index: int, seed: int) -> Callable[[], Job]:
        return functools.partial(GradientJob, self.assignment, self._make_agent, index, seed)

    def request(self, parameters: Callable[[], np.ndarray] | None, statistics: Arrays) -> Request:
        request = super().request(parameters, statistics)
        return request._replace(reward_factor=self.trainer.normalizer.rewards.factor, inspect=self._wants_inspection)

    def take_result(self, delivery: Delivery) -> None:
        result: WorkerGradients = delivery.report.result
        self.trainer.count(result.steps, result.moments)
        for tag, mean in result.metrics.items():
            self.metrics[tag].append(mean)
        if result.inspection is not None:
            self._inspection, self._wants_inspection = result.inspection, False
        if delivery.staleness > self._max_staleness:
            self.dropped += 1
        else:
            self.trainer.apply(functools.partial(self._gradients.start_applying, result.vector))

    def pop_metrics(self) -> dict[str, float]:
        return super().pop_metrics() | {"gradients/dropped": self.dropped}

    def inspect(self) -> Inspection | None:
        """Returns what a worker sent after the last call of this, and asks for another."""
        if not self.started:  # the run is still cloning a dataset
            return self.trainer.inspect()
        self._wants_inspection = True
        return self._inspection
