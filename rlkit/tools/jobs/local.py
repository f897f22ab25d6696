"""Runs jobs on this machine, each in a process with cores of its own and one of the GPUs."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from rlkit.system import machine
from rlkit.tools.jobs.job import Evaluated, Job, JobProcess, Needs, Outcome


class _Running(NamedTuple):
    child: JobProcess
    cores: list[int]
    gpu: str | None


class LocalPool:
    """The cores are divided among at most `jobs` runs, and each run gets the GPU that has the fewest."""

    def __init__(self, jobs: int | None, directory: Path) -> None:
        self._free = machine.affinity()[: machine.cores()]
        self._cores, self._gpus, self._directory = len(self._free), machine.gpus(), directory
        self._jobs = jobs or self._cores
        self._running: dict[Job, _Running] = {}
        self.place = f"{self._cores} cores" + f" and {len(self._gpus)} GPUs" * bool(self._gpus)

    def __len__(self) -> int:
        return len(self._running)

    def has_room(self, needs: Needs) -> bool:
        return len(self) < self._jobs and self._count(needs) <= len(self._free)

    def start(self, job: Job) -> None:
        count, taken = self._count(job.needs), [running.gpu for running in self._running.values()]
        cores, self._free = self._free[:count], self._free[count:]
        gpu = min(self._gpus, key=taken.count, default=None) if job.needs.gpu else None
        child = JobProcess(job, self._directory, count, {"CUDA_VISIBLE_DEVICES": gpu} if gpu else {})
        self._running[job] = _Running(child, cores, gpu)
        if hasattr(os, "sched_setaffinity") and not machine.has_cpu_quota():
            with contextlib.suppress(OSError):
                os.sched_setaffinity(child.process.pid, cores)

    def poll(self) -> Iterator[tuple[Job, Evaluated | Outcome]]:
        time.sleep(0.1)
        for job, running in list(self._running.items()):
            for event in running.child.events():
                if not isinstance(event, Evaluated):
                    self._free += self._running.pop(job).cores
                yield job, event

    def cancel(self, job: Job) -> None:
        self._running[job].child.process.terminate()

    def close(self) -> None:
        for job in self._running:
            self.cancel(job)
        for running in self._running.values():
            running.child.process.wait()

    def _count(self, needs: Needs) -> int:
        return min(max(needs.cores, self._cores // self._jobs), self._cores)
