"""Runs each job in an actor of a Ray cluster."""

from __future__ import annotations

import contextlib
import copy
import functools
import os
import pickle
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from rlkit.workers.runtimes import shipping
from rlkit.workers.runtimes.base import Job, Lost, Runtime
from rlkit.workers.runtimes.launching import SECONDS_TO_CLOSE, pack, worker_environment
from rlkit.workers.runtimes.ray_connection import connected


class RayActors(Runtime):
    """The Ray runtime. Each worker reserves a CPU; a replacement reserves none, so it starts even on a full cluster."""

    def __init__(self, address: str, workers: int) -> None:
        self._connection = contextlib.ExitStack()
        self._address, self._workers = address, workers
        self._actors: dict[int, Any] = {}
        self._waiting: dict[int, Any] = {}  # the replies to come, the earliest asked for first

    def connect(self) -> None:
        self._ray = self._connection.enter_context(connected(self._address, self._workers))
        self._host = self._ray.remote(scheduling_strategy="SPREAD")(Host)

    def start(self, index: int, make_job: Callable[[], Job]) -> None:
        factory, replaces = pack(make_job), index in self._actors
        if replaces:
            self._waiting.pop(index, None)
            self._ray.kill(self._actors[index])
        self._actors[index] = self._host.options(num_cpus=0 if replaces else 1).remote(self._sources, factory)

    @functools.cached_property
    def _sources(self) -> Any:
        """Gathered at the first start, when the user's modules have all been imported."""
        return self._ray.put(shipping.own_sources())

    def publish(self, value: Any) -> Callable[[], Any]:
        """Stores it once. Each node fetches it once, however many of its workers ask."""
        return functools.partial(self._ray.get, self._ray.put(value))

    def send(self, index: int, request: Any) -> None:
        self._waiting[index] = self._actors[index].answer.remote(request)

    def receive(self, timeout: float) -> tuple[int, Any] | None:
        ready = self._ray.wait(list(self._waiting.values()), timeout=timeout)[0] if self._waiting else []
        if not ready:
            return None
        index = next(index for index, reply in self._waiting.items() if reply == ready[0])
        try:
            return index, copy.deepcopy(self._ray.get(self._waiting.pop(index)))  # Ray's arrays are read-only
        except self._ray.exceptions.RayError as error:
            if getattr(error, "actor_init_failed", False):
                return index, Lost("could not start; rlkit must be installed on every node", str(error))
            return index, Lost("was lost with its process or its node", str(error), killed=True)

    def answered(self, index: int) -> bool:
        return index in self._waiting and bool(self._ray.wait([self._waiting[index]], timeout=0)[0])

    def close(self) -> None:
        actors, self._actors, self._waiting = list(self._actors.values()), {}, {}
        with self._connection:
            if actors:
                closing = [actor.close.remote() for actor in actors]
                self._ray.wait(closing, num_returns=len(closing), timeout=SECONDS_TO_CLOSE)
            for actor in actors:
                self._ray.kill(actor)


class Host:
    """The actor. It makes its job at the first request, so that a fault there is reported as any other."""

    def __init__(self, sources: bytes, factory: bytes) -> None:
        os.environ.update(worker_environment(1))
        if home := os.environ.get("RLKIT_HOME"):  # a local Ray was started with another
            os.environ["HOME"] = home
        threadpool_limits(1)  # NumPy is already loaded
        self._folder = tempfile.TemporaryDirectory(prefix="rlkit-")
        (archive := Path(self._folder.name, "sources.zip")).write_bytes(sources)
        sys.path.append(str(archive))  # last, so that a package that this node has comes first
        self._factory = factory
        self._job: Job | None = None

    def answer(self, request: Any) -> Any:
        try:
            self._job = self._job or pickle.loads(self._factory)()
            return self._job(request)
        except BaseException as error:
            return Lost.by(error)

    def close(self) -> None:
        self._folder.cleanup()
        if self._job is not None:
            self._job.close()
