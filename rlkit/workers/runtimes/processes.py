"""Runs each job in a process of its own on this machine."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from rlkit.errors import SettingError
from rlkit.system.machine import has_cpu_quota
from rlkit.workers.runtimes.base import Job, Lost, Runtime
from rlkit.workers.runtimes.channel import Channel
from rlkit.workers.runtimes.launching import SECONDS_TO_CLOSE, pack, worker_environment


@dataclass
class _Process:
    popen: subprocess.Popen[bytes]
    channel: Channel
    factory: bytes | None = None  # goes with the first request
    asked: bool = False


class Processes(Runtime):
    """The local multi-process runtime.

    A worker is a new interpreter. Nothing is forked and the user's script is not run again, so this is
    safe after TensorFlow has started, in a script without a main guard, and in a notebook.

    With `pinned`, each worker keeps to `threads` cores of its own. Its threads take turns, and the scheduler would
    otherwise often wake one on another worker's core and leave its own idle.
    """

    def __init__(self, threads: int, pinned: bool = False) -> None:
        if os.name != "posix":
            raise SettingError("Worker processes need Linux or macOS. Use workers=1 with more num_envs, or WSL.")
        self._environment = os.environ | worker_environment(threads)
        self._workers: dict[int, _Process] = {}
        self._waiting: list[int] = []  # those with a request, the earliest first
        self._spares: dict[int, _Process] = {}
        self._threads, self._pinned = threads, pinned and hasattr(os, "sched_setaffinity") and not has_cpu_quota()

    def prepare(self, count: int, preload: Sequence[str]) -> None:
        """Starts processes ahead of their jobs. Each imports every `module`, and calls every `module:function`."""
        for index in range(count):
            self._spares[index] = self._spawn(index, *preload)

    def start(self, index: int, make_job: Callable[[], Job]) -> None:
        factory = pack(make_job)
        if index in self._workers:
            self._kill(index)
        self._workers[index] = self._spares.pop(index) if index in self._spares else self._spawn(index)
        self._workers[index].factory = factory

    def send(self, index: int, request: Any) -> None:
        worker = self._workers[index]
        with contextlib.suppress(ConnectionError):  # `receive` reports the loss
            worker.channel.send((worker.factory, request))
        worker.factory, worker.asked = None, True
        self._waiting.append(index)

    def receive(self, timeout: float) -> tuple[int, Any] | None:
        if not (ready := self._ready(self._waiting, timeout)):
            return None
        index = ready[0]
        self._waiting.remove(index)
        try:
            return index, self._workers[index].channel.receive()
        except (EOFError, ConnectionError):
            return index, self._loss(index)

    def answered(self, index: int) -> bool:
        return bool(self._ready([index], 0))

    def close(self) -> None:
        """Lets workers close their environments, and kills those that take too long."""
        workers = [*self._spares.values(), *self._workers.values()]
        self._spares, self._workers, self._waiting = {}, {}, []
        for worker in workers:
            worker.channel.close()
        deadline = time.monotonic() + SECONDS_TO_CLOSE
        for worker in workers:
            _end(worker.popen, deadline - time.monotonic() if worker.asked else 0)

    def _spawn(self, index: int, *preload: str) -> _Process:
        channel, descriptors = Channel.pair()
        try:
            popen = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    "rlkit.workers.runtimes.child",
                    *map(str, (os.getpid(), *descriptors, *preload)),
                ],
                stdin=subprocess.DEVNULL,
                env=self._environment | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                pass_fds=descriptors,
                start_new_session=True,  # Ctrl-C is the parent's to handle
            )
        finally:
            for descriptor in descriptors:
                os.close(descriptor)
        if self._pinned:
            with contextlib.suppress(OSError):
                os.sched_setaffinity(
                    popen.pid, sorted(os.sched_getaffinity(0))[index * self._threads :][: self._threads]
                )
        return _Process(popen, channel)

    def _ready(self, indices: list[int], timeout: float) -> list[int]:
        poll = select.poll()
        for index in indices:
            poll.register(self._workers[index].channel, select.POLLIN)
        ready = dict(poll.poll(1000 * timeout))
        return [index for index in indices if self._workers[index].channel.fileno() in ready]

    def _kill(self, index: int, patience: float = 0.0) -> int:
        worker = self._workers.pop(index)
        if index in self._waiting:
            self._waiting.remove(index)
        code = _end(worker.popen, patience)
        worker.channel.close()
        return code

    def _loss(self, index: int) -> Lost:
        code = self._kill(index, SECONDS_TO_CLOSE)
        if code >= 0:
            return Lost(f"exited with code {code}")
        name = next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
        return Lost(f"was ended by {name}", killed=-code in (signal.SIGKILL, signal.SIGTERM))


def _end(popen: subprocess.Popen[bytes], patience: float) -> int:
    """Waits a little, then kills the worker and whatever it started. Gives its exit code."""
    with contextlib.suppress(subprocess.TimeoutExpired):
        popen.wait(max(patience, 0))
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(popen.pid, signal.SIGKILL)
    return popen.wait()
