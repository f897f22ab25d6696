"""Runs jobs on this machine, each in a process with cores of its own and one of the GPUs."""

from __future__ import annotations

import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from rlkit.system import machine
from rlkit.tools.jobs.job import SECONDS_BETWEEN_POLLS, Evaluated, Job, JobProcess, Needs, Outcome

_GPU_BYTES_PER_JOB = 2 * 2**30  # for its CUDA context, its libraries' workspaces and its networks


class _Running(NamedTuple):
    process: JobProcess
    cores: list[int]
    gpu: str | None


class LocalPool:
    """A `Pool` that divides this machine's cores among its jobs, and gives each the GPU that has the fewest.

    Args:
        jobs: The most jobs at a time. None allows one for each core, as far as the GPUs' memory goes.
        directory: The working directory of the jobs.
    """

    def __init__(self, jobs: int | None, directory: Path) -> None:
        self._free_cores = machine.affinity()[: machine.cores()]
        self._total_cores = len(self._free_cores)
        self._gpus = machine.gpus()
        self._max_jobs = jobs or self._total_cores
        self._jobs_per_gpu = {gpu: jobs or _jobs_that_fit(gpu) or self._max_jobs for gpu in self._gpus}
        self._directory = directory
        self._running: dict[Job, _Running] = {}
        self.place = f"{self._total_cores} cores"
        if self._gpus:
            self.place += f" and {len(self._gpus)} GPUs"

    def __len__(self) -> int:
        return len(self._running)

    def has_room(self, needs: Needs) -> bool:
        if needs.gpu and self._gpus and self._free_gpu() is None:
            return False
        return len(self) < self._max_jobs and self._cores_for(needs) <= len(self._free_cores)

    def start(self, job: Job) -> None:
        count = self._cores_for(job.needs)
        cores, self._free_cores = self._free_cores[:count], self._free_cores[count:]
        variables = machine.core_limit(count)
        gpu = self._free_gpu() if job.needs.gpu else None
        if gpu is not None:
            variables["CUDA_VISIBLE_DEVICES"] = gpu
        self._running[job] = _Running(JobProcess(job, self._directory, variables, cores), cores, gpu)

    def poll(self) -> Iterator[tuple[Job, Evaluated | Outcome]]:
        time.sleep(SECONDS_BETWEEN_POLLS)
        for job, running in list(self._running.items()):
            for event in running.process.events():
                if not isinstance(event, Evaluated):
                    del self._running[job]
                    self._free_cores += running.cores
                yield job, event

    def cancel(self, job: Job) -> None:
        self._running[job].process.ask_to_stop()

    def close(self) -> None:
        for job in self._running:
            self.cancel(job)
        for running in self._running.values():
            running.process.wait()

    def _free_gpu(self) -> str | None:
        in_use = [running.gpu for running in self._running.values()]
        free = [gpu for gpu, most in self._jobs_per_gpu.items() if in_use.count(gpu) < most]
        return min(free, key=in_use.count, default=None)

    def _cores_for(self, needs: Needs) -> int:
        equal_share = self._total_cores // self._max_jobs
        return min(max(needs.cores, equal_share), self._total_cores)


def _jobs_that_fit(gpu: str) -> int | None:
    """Returns how many jobs a GPU's free memory holds, and at least one. It is None if the memory is unknown."""
    free = machine.free_gpu_memory(gpu)
    return None if free is None else max(free // _GPU_BYTES_PER_JOB, 1)
