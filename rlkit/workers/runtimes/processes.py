"""Runs each job in a process of its own on this machine."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from rlkit.errors import SettingError
from rlkit.system import machine
from rlkit.system.children import ChildProcess, describe_exit
from rlkit.workers.runtimes.base import Job, Lost, Runtime
from rlkit.workers.runtimes.hosting import SECONDS_TO_CLOSE, pickle_factory, worker_environment

_PROGRAM = ("-P", "-m", "rlkit.workers.runtimes.child")


@dataclass
class _Worker:
    process: ChildProcess
    unsent_factory: bytes | None  # it goes with the first request, and is None from then on


class Processes(Runtime):
    """The runtime in which each worker is a `ChildProcess` with this process's `sys.path`.

    Args:
        threads: The size of each thread pool in a worker.
        pinned: Whether each worker keeps to `threads` cores of its own. This helps where a worker's threads take turns:
            the scheduler would otherwise often wake one on another worker's core, and leave its own idle.
    """

    def __init__(self, threads: int, pinned: bool = False) -> None:
        if os.name != "posix":
            raise SettingError("Worker processes need Linux or macOS. Use workers=1 with more num_envs, or WSL.")
        self._threads = threads
        self._pinned = pinned
        # A replacement starts with the same variables as the first workers, whatever was set since.
        self._variables = os.environ | worker_environment(threads)
        self._prepared: dict[int, ChildProcess] = {}
        self._workers: dict[int, _Worker] = {}
        self._pending: list[int] = []  # the workers that owe a reply, the earliest asked first

    def prepare(self, count: int, preload: Sequence[str]) -> None:
        """Starts processes ahead of their jobs, so that their imports run beside this process's own.

        Args:
            count: The number of workers.
            preload: Names of the form `module`, which each worker imports, or `module:function`, which it calls.
        """
        for index in range(count):
            self._prepared[index] = self._spawn(index, preload)

    def start(self, index: int, make_job: Callable[[], Job]) -> None:
        factory = pickle_factory(make_job)
        if index in self._workers:
            self._kill(index)
        process = self._prepared.pop(index) if index in self._prepared else self._spawn(index)
        self._workers[index] = _Worker(process, factory)

    def send(self, index: int, request: object) -> None:
        worker = self._workers[index]
        with contextlib.suppress(ConnectionError):  # `receive` reports the loss
            worker.process.channel.send((worker.unsent_factory, request))
        worker.unsent_factory = None
        self._pending.append(index)

    def receive(self, timeout: float) -> tuple[int, Any] | None:
        index = self._first_ready(self._pending, timeout)
        if index is None:
            return None
        self._pending.remove(index)
        try:
            return index, self._workers[index].process.channel.receive()
        except (EOFError, ConnectionError):
            code = self._kill(index, SECONDS_TO_CLOSE)
            return index, Lost(describe_exit(code), killed=-code in (signal.SIGKILL, signal.SIGTERM))

    def answered(self, index: int) -> bool:
        return self._first_ready([index], 0) is not None

    def close(self) -> None:
        """Lets workers close their environments, and kills those that take too long."""
        unused, used = list(self._prepared.values()), []
        for worker in self._workers.values():
            if worker.unsent_factory is None:
                worker.process.channel.close()  # which tells it to finish
                used.append(worker.process)
            else:
                unused.append(worker.process)
        self._prepared, self._workers, self._pending = {}, {}, []
        deadline = time.monotonic() + SECONDS_TO_CLOSE
        for process in unused:
            process.kill()
        for process in used:
            process.kill(grace_seconds=deadline - time.monotonic())

    def _spawn(self, index: int, preload: Sequence[str] = ()) -> ChildProcess:
        variables = self._variables | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        cores = []
        if self._pinned:
            cores = machine.affinity()[index * self._threads : (index + 1) * self._threads]
        return ChildProcess([*_PROGRAM, *preload], variables, cores=cores, with_channel=True)

    def _first_ready(self, indices: list[int], timeout: float) -> int | None:
        """Waits until one of these workers has replied or died, and returns the first in the list that has."""
        by_descriptor = {self._workers[index].process.channel.fileno(): index for index in indices}
        poll = select.poll()  # `multiprocessing.connection.wait` would build a selector in Python for each reply
        for descriptor in by_descriptor:
            poll.register(descriptor, select.POLLIN)
        ready = [by_descriptor[descriptor] for descriptor, _ in poll.poll(1000 * timeout)]
        return min(ready, key=indices.index, default=None)

    def _kill(self, index: int, grace_seconds: float = 0.0) -> int:
        if index in self._pending:
            self._pending.remove(index)
        return self._workers.pop(index).process.kill(grace_seconds)
