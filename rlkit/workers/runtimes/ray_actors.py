"""Runs each job in an actor of a Ray cluster."""

from __future__ import annotations

import contextlib
import copy
import functools
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from rlkit.workers.runtimes import shipping
from rlkit.workers.runtimes.base import Job, Lost, Runtime, Value
from rlkit.workers.runtimes.hosting import SECONDS_TO_CLOSE, JobHost, pickle_factory, worker_environment
from rlkit.workers.runtimes.ray_connection import connected, real_home


class RayActors(Runtime):
    """The runtime in which each worker is a Ray actor.

    Each worker reserves a CPU. A replacement reserves none, so that it starts even on a full cluster.

    Args:
        address: `local`, `auto`, or the HOST:PORT of a cluster's head.
        workers: The number of workers, for each of which `connect` needs a free CPU.
    """

    def __init__(self, address: str, workers: int) -> None:
        self._address = address
        self._workers = workers
        self._connection = contextlib.ExitStack()
        self._actors: dict[int, Any] = {}  # Ray's handles
        self._pending: dict[int, object] = {}  # Ray's references to the replies to come, the earliest asked for first

    def connect(self) -> None:
        self._ray = self._connection.enter_context(connected(self._address, self._workers))
        self._actor_class = self._ray.remote(scheduling_strategy="SPREAD")(_Actor)

    def start(self, index: int, make_job: Callable[[], Job]) -> None:
        factory = pickle_factory(make_job)
        cpus = 1
        if index in self._actors:
            self._pending.pop(index, None)
            self._ray.kill(self._actors[index])
            cpus = 0
        self._actors[index] = self._actor_class.options(num_cpus=cpus).remote(self._sources, factory)

    @functools.cached_property
    def _sources(self) -> object:
        """Ray's reference to the user's modules. They are gathered at the first start, when all are imported."""
        return self._ray.put(shipping.own_sources())

    def publish(self, value: Value) -> Callable[[], Value]:
        """Puts the value in Ray's object store. Each node fetches it once, however many of its workers ask."""
        return functools.partial(self._ray.get, self._ray.put(value))

    def send(self, index: int, request: object) -> None:
        self._pending[index] = self._actors[index].answer.remote(request)

    def receive(self, timeout: float) -> tuple[int, Any] | None:
        if not self._pending:
            return None
        ready, _ = self._ray.wait(list(self._pending.values()), timeout=timeout)
        if not ready:
            return None
        index = next(index for index, reply in self._pending.items() if reply == ready[0])
        try:
            return index, copy.deepcopy(self._ray.get(self._pending.pop(index)))  # Ray's arrays are read-only
        except self._ray.exceptions.RayError as error:
            if getattr(error, "actor_init_failed", False):
                return index, Lost("could not start; rlkit must be installed on every node", str(error))
            return index, Lost("was lost with its process or its node", str(error), killed=True)

    def answered(self, index: int) -> bool:
        if index not in self._pending:
            return False
        ready, _ = self._ray.wait([self._pending[index]], timeout=0)
        return bool(ready)

    def close(self) -> None:
        actors = list(self._actors.values())
        self._actors, self._pending = {}, {}
        with self._connection:
            if actors:
                closing = [actor.close.remote() for actor in actors]
                self._ray.wait(closing, num_returns=len(closing), timeout=SECONDS_TO_CLOSE)
            for actor in actors:
                self._ray.kill(actor)


class _Actor(JobHost):
    """A `JobHost` that first gives Ray's process a worker's environment variables and the user's modules."""

    def __init__(self, sources: bytes, factory: bytes) -> None:
        super().__init__(factory)
        os.environ.update(worker_environment(1) | real_home())
        threadpool_limits(1)  # NumPy is already loaded
        self._folder = tempfile.TemporaryDirectory(prefix="rlkit-")
        shipping.add_sources(sources, Path(self._folder.name))

    def close(self) -> None:
        self._folder.cleanup()
        super().close()
