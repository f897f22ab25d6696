"""Keeps a run's workers busy, hands their results to the trainer, and replaces those that fail."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from rlkit.agent.agent import Agent
from rlkit.agent.transfer import NO_TRANSFER
from rlkit.envs.batch import derive_seed
from rlkit.errors import TrainingError
from rlkit.experience.rollout import Rollout
from rlkit.learner.learner import Inspection
from rlkit.spaces.observations import Arrays
from rlkit.system.backend import keras
from rlkit.system.machine import cores
from rlkit.workers.job import Assignment, Report, Request, WorkerGradients, WorkerJob, registered_specs
from rlkit.workers.runtimes.base import Lost, Runtime
from rlkit.workers.runtimes.in_process import InProcess
from rlkit.workers.runtimes.processes import Processes
from rlkit.workers.runtimes.ray_actors import RayActors
from rlkit.workers.threads import worker_threads
from rlkit.workers.worker import Episode

if TYPE_CHECKING:
    from rlkit.training.setup import Setup

_POLL_SECONDS = 0.2
_SECONDS_TO_START = 120  # on top of the time-out, for imports and compiling
_SECONDS_TO_FORGIVE = 60  # a worker that served this long did not fail "in a row"
_STALENESS_FOR_EACH_WORKER = 4


class WorkersFailed(TrainingError):
    """The learner is sound, so the run can still be saved."""


@dataclass
class _Member:
    failures: int = 0
    deadline: float | None = None  # for its reply; None while it is idle
    serving_since: float | None = None
    version: int = -1  # of the weights that it has
    updates: int = 0  # the learner's, when it was last asked
    statistics: Arrays | None = None  # what it normalises observations with


def open_runtime(setup: Setup) -> Runtime:
    """Call this before TensorFlow is imported, so that the workers' imports go on meanwhile."""
    workers = setup.run.workers
    if not setup.run.steps:  # no worker will be started
        return InProcess()
    if setup.run.ray is not None:
        return RayActors(setup.run.ray, workers)
    if workers == 1:
        return InProcess()
    preload = ["rlkit.workers.job", "rlkit.system.backend:own_process"]
    if setup.agent_class.learns_in_workers or "torso" in setup.objects:
        preload.append("rlkit.system.backend:load")
    runtime = Processes(worker_threads(setup), pinned=setup.agent_class.learns_in_workers and cores() % workers == 0)
    runtime.prepare(workers, preload)
    return runtime


class WorkerPool:
    def __init__(self, setup: Setup, agent: Agent, runtime: Runtime, notify: Callable[[str], None]) -> None:
        self._setup, self._runtime, self._notify = setup, runtime, notify
        self._trainer, self._torso = agent._trainer, agent._own_torso
        run = setup.run
        self.remote = run.remote
        self.learns = self.remote and self._trainer.source.learns_in_workers
        self._length = self._trainer.source.start(run.num_envs * setup.source.rows, run.workers, setup.source.frames)
        self._members = [_Member() for _ in range(run.workers)]
        self._local: WorkerJob | None = None
        self._started = 0  # workers in all the run's life; each has a seed of its own
        self.restarts = self.dropped = 0
        self._statistics: Arrays = {}
        self._published: tuple[int, Any] = (-1, None)  # a version of the weights, and what workers get them by
        self._bound = _STALENESS_FOR_EACH_WORKER * run.workers if run.max_staleness is None else run.max_staleness
        self._metrics: dict[str, list[float]] = defaultdict(list)
        self._inspection: Inspection | None = None
        self._wants_inspection = True

    def start(self, state: dict[str, Any] | None) -> None:
        """Starts the workers. One in this process goes on with the episodes in `state`, if it can."""
        if state and state["started"]:
            self._started, self.restarts, self.dropped = state["started"], state["restarts"], state["dropped"]
            if self._rebuild(state["worker"]):
                return
            self._notify("The episodes that were under way cannot be rebuilt, so new ones begin.")
        for index in range(len(self._members)):
            self._hire(index)

    def dispatch(self) -> None:
        """Asks each idle worker for a rollout."""
        trainer = self._trainer
        if not self.remote:
            self._runtime.send(0, Request(trainer.clock))
            return
        waiting = [trainer.source.waits_for_others(index) for index in range(len(self._members))]
        if not any(waiting):  # rollouts that are learnt from together must be normalised alike
            self._statistics = trainer.policy._model.statistics
        for index, member in enumerate(self._members):
            if member.deadline is None and not waiting[index]:
                if self._published[0] != trainer.version:
                    self._published = (trainer.version, self._runtime.publish(trainer.parameters))
                parameters = None if member.version == trainer.version else self._published[1]
                scale, inspect = trainer.normalizer.reward_scale, self.learns and self._wants_inspection
                self._runtime.send(index, Request(trainer.clock, parameters, self._statistics, scale, inspect))
                allowance = self._setup.run.worker_timeout + (0 if member.serving_since else _SECONDS_TO_START)
                member.deadline, member.statistics = time.monotonic() + allowance, self._statistics
                member.version, member.updates = trainer.version, trainer.updates

    def receive(self) -> Report | None:
        """A worker's report, or None if there is none for a moment."""
        received = self._runtime.receive(_POLL_SECONDS)
        if not self.remote:
            return received and received[1]
        now, report = time.monotonic(), None
        if received is not None:
            index, reply = received
            if isinstance(reply, Lost):
                self._replace(index, reply)
                return None
            member = self._members[index]
            member.deadline, member.serving_since = None, member.serving_since or now
            report = reply._replace(staleness=self._trainer.updates - member.updates)
            if isinstance(report.result, Rollout):
                report.result.statistics = member.statistics
        for index, member in enumerate(self._members):
            if member.deadline is not None and now > member.deadline and not self._runtime.answered(index):
                self._replace(index, Lost(f"gave no answer within {self._setup.run.worker_timeout:g} seconds"))
        return report

    def deliver(self, report: Report) -> list[Episode]:
        """Hands a report to the trainer."""
        result, trainer = report.result, self._trainer
        if self.remote:
            self._metrics["train/staleness"].append(report.staleness)
        if not isinstance(result, WorkerGradients):
            trainer.store(result)
            return report.episodes
        trainer.count(result.steps, result.moments)
        if report.staleness > self._bound:
            self.dropped += 1
        else:
            trainer.source.add_gradients(result.vector)  # type: ignore[attr-defined]
        for tag, mean in result.metrics.items():
            self._metrics[tag].append(mean)
        if result.inspection is not None:
            self._inspection, self._wants_inspection = result.inspection, False
        return report.episodes

    def pop_metrics(self) -> dict[str, float]:
        """The means of what workers have sent since the last call, and the counts so far."""
        metrics = {tag: float(np.mean(means)) for tag, means in self._metrics.items()}
        self._metrics.clear()
        metrics |= {"gradients/dropped": self.dropped} if self.learns else {}
        return metrics | ({"train/worker_restarts": self.restarts} if self.remote else {})

    def inspect(self) -> Inspection | None:
        """The latest batch's gradients and activations. Where workers learn, they are one call behind."""
        if not self.learns or not self._started:
            return self._trainer.inspect()
        self._wants_inspection = True
        return self._inspection

    def get_state(self) -> dict[str, Any]:
        worker = self._local.worker.get_state() if self._local else None
        return {"started": self._started, "restarts": self.restarts, "dropped": self.dropped, "worker": worker}

    def _rebuild(self, worker: dict[str, Any] | None) -> bool:
        if self.remote or not self._setup.run.rebuild_episodes or not worker or not worker["envs"]:
            return False
        if len(worker["scores"]) != self._setup.run.num_envs * self._setup.source.rows:
            return False
        self._started -= 1  # the same seed again
        self._hire(0)
        assert self._local is not None
        return self._local.worker.set_state(worker)

    def _hire(self, index: int) -> None:
        setup, trainer = self._setup, self._trainer
        local_copy = setup.agent_factory(torso=self._torso, device="cpu", devices=(), **NO_TRANSFER)
        assignment = Assignment(
            index=index,
            seed=derive_seed(setup.run.seed, self._started),
            source=setup.source,
            num_envs=setup.run.num_envs,
            length=self._length,
            threads=worker_threads(setup),
            info_keys=setup.run.info_keys,
            spec=trainer.policy._spec,
            exploration=trainer.plan.exploration,
            make_agent=local_copy if self.learns else None,
            keras_objects=dict(keras.saving.get_custom_objects()) if self._torso else None,
            env_specs=registered_specs() if self.remote and setup.source.is_callable else None,
        )
        self._started += 1
        self._members[index] = _Member(self._members[index].failures)

        def local_job() -> WorkerJob:
            self._local = WorkerJob(assignment, trainer.policy)
            return self._local

        self._runtime.start(index, assignment if self.remote else local_job)

    def _replace(self, index: int, lost: Lost) -> None:
        if lost.error is not None:
            raise lost.error
        member = self._members[index]
        since = member.serving_since
        served = (member.deadline or 0) - self._setup.run.worker_timeout - (since or 0)  # up to its last request
        forgiven = since is not None and (lost.killed or served > _SECONDS_TO_FORGIVE)
        member.failures = 1 if forgiven else member.failures + 1
        if member.failures > self._setup.run.max_restarts:
            raise WorkersFailed(
                f"Worker {index} failed {member.failures} times in a row. The last time, it {lost.cause}. "
                f"Fix the cause, then resume the run.\n{lost.traceback}".rstrip()
            )
        self.restarts += 1
        self._notify(f"Worker {index} {lost.cause}; a new one takes over.\n{lost.traceback}".rstrip())
        self._hire(index)
