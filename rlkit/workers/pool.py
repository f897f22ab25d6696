"""The pool keeps remote workers busy, hands their results to the trainer, and replaces those that fail."""

from __future__ import annotations

import functools
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rlkit.agent.trainer import Trainer
from rlkit.config.run_settings import WorkerSettings
from rlkit.errors import TrainingError
from rlkit.experience.episodes import Episodes
from rlkit.spaces.observations import Arrays
from rlkit.workers.base import Workers
from rlkit.workers.job import Assignment, Report, Request, RolloutJob
from rlkit.workers.runtimes.base import Job, Lost, Runtime

_POLL_SECONDS = 0.2
_SECONDS_TO_START = 120  # on top of the time-out, for imports and compiling
_SECONDS_TO_FORGIVE = 60  # a worker that served this long did not fail "in a row"


class Delivery(NamedTuple):
    """A delivery is a worker's report, with what the pool knows of the request behind it."""

    report: Report
    request: Request
    staleness: int  # the updates since its worker's weights


@dataclass
class _Member:
    failures: int = 0  # in a row
    deadline: float | None = None  # for its reply; None while it is idle
    serving_since: float | None = None
    version: int = -1  # of the weights that it has
    updates: int = 0  # the learner's, when it was last asked
    request: Request | None = None


class WorkerPool(Workers):
    """A worker pool is the workers of a run that are in other processes, on this machine or on a Ray cluster.

    `runtime` is where they run, and `settings` says how many there are and how failures are met. The other arguments
    are those of `Workers`.
    """

    def __init__(
        self,
        assignment: Assignment,
        trainer: Trainer,
        seed: int,
        notify: Callable[[str], None],
        runtime: Runtime,
        settings: WorkerSettings,
    ) -> None:
        super().__init__(assignment, trainer, seed, notify)
        self.settings = settings
        self.metrics: dict[str, list[float]] = defaultdict(list)  # since the last `pop_metrics`
        self._runtime = runtime
        self._members = [_Member() for _ in range(settings.workers)]
        self._statistics: Arrays = {}
        self._published: tuple[int, Any] = (-1, None)  # a version of the weights, and what workers get them by

    def start_afresh(self) -> None:
        for index in range(len(self._members)):
            self._start_worker(index)

    def dispatch(self) -> None:
        """Asks each idle worker for a rollout."""
        trainer = self.trainer
        waiting = [trainer.source.waits_for_others(index) for index in range(len(self._members))]
        if not any(waiting):  # rollouts that are learnt from together must be normalised alike
            self._statistics = trainer.policy.model.statistics
        for index, member in enumerate(self._members):
            if member.deadline is not None or waiting[index]:
                continue
            if self._published[0] != trainer.version:
                self._published = (trainer.version, self._runtime.publish(trainer.parameters))
            parameters = None if member.version == trainer.version else self._published[1]
            member.request = self.request(parameters, self._statistics)
            self._runtime.send(index, member.request)
            allowance = self.settings.worker_timeout + (0 if member.serving_since else _SECONDS_TO_START)
            member.deadline = time.monotonic() + allowance
            member.version, member.updates = trainer.version, trainer.updates

    def receive(self) -> Delivery | None:
        """Returns a worker's report, or None if there is none for a moment."""
        received = self._runtime.receive(_POLL_SECONDS)
        now, delivery = time.monotonic(), None
        if received is not None:
            index, reply = received
            if isinstance(reply, Lost):
                self._replace(index, reply)
                return None
            member = self._members[index]
            assert member.request is not None
            member.deadline, member.serving_since = None, member.serving_since or now
            delivery = Delivery(reply, member.request, self.trainer.updates - member.updates)
            self.metrics["train/staleness"].append(delivery.staleness)
        for index, member in enumerate(self._members):
            if member.deadline is not None and now > member.deadline and not self._runtime.answered(index):
                self._replace(index, Lost(f"gave no answer within {self.settings.worker_timeout:g} seconds"))
        return delivery

    def deliver(self, delivery: Delivery) -> Episodes:
        """Hands a report to the trainer, and returns its episodes, with their steps counted as the trainer counts."""
        episodes = delivery.report.episodes
        episodes.step[:] += self.trainer.global_step - delivery.request.step
        self.take_result(delivery)
        return episodes

    def pop_metrics(self) -> dict[str, float]:
        means = {tag: float(np.mean(values)) for tag, values in self.metrics.items()}
        self.metrics.clear()
        return means | {"train/worker_restarts": self.restarts}

    # What a pool of other jobs overrides.

    def job(self, index: int, seed: int) -> Callable[[], Job]:
        """Returns what makes the job of worker number `index`, in that worker's process."""
        return functools.partial(RolloutJob, self.assignment, index, seed)

    def request(self, parameters: Callable[[], np.ndarray] | None, statistics: Arrays) -> Request:
        """Returns the next request for a worker."""
        return Request(self.trainer.global_step, self.trainer.timeline.marks, parameters, statistics, self.rival())

    def take_result(self, delivery: Delivery) -> None:
        """Gives the trainer what a worker sent."""
        rollout = delivery.report.result
        rollout.statistics = delivery.request.statistics
        self.trainer.store(rollout)

    def _start_worker(self, index: int) -> None:
        self._members[index] = _Member(self._members[index].failures)
        self._runtime.start(index, self.job(index, self.next_seed()))

    def _replace(self, index: int, lost: Lost) -> None:
        if lost.error is not None:
            raise lost.error
        member = self._members[index]
        member.failures = 1 if self._is_forgiven(member, lost) else member.failures + 1
        if member.failures > self.settings.max_restarts:
            raise TrainingError(
                f"Worker {index} failed {member.failures} times in a row. The last time, it {lost.cause}. "
                f"Fix the cause, then resume the run.\n{lost.traceback}".rstrip()
            )
        self.restarts += 1
        self.notify(f"Worker {index} {lost.cause}; a new one takes over.\n{lost.traceback}".rstrip())
        self._start_worker(index)

    def _is_forgiven(self, member: _Member, lost: Lost) -> bool:
        """Says whether a failure starts a new count: the worker had served, and was killed or had served for long."""
        if member.serving_since is None:
            return False
        last_request = (member.deadline or 0) - self.settings.worker_timeout
        return lost.killed or last_request - member.serving_since > _SECONDS_TO_FORGIVE
