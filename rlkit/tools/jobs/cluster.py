"""Runs each job as a Ray task. Its run folder comes back with its score, so no disk is shared."""

from __future__ import annotations

import contextlib
import dataclasses
import io
import math
import shutil
import tempfile
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from rlkit import __version__
from rlkit.errors import FileError
from rlkit.system import machine
from rlkit.system.files import cannot_write
from rlkit.system.secrets import scrubbed
from rlkit.system.terminal import say
from rlkit.tools.jobs.job import SECONDS_BETWEEN_POLLS, Evaluated, Job, JobProcess, Needs, Outcome
from rlkit.training.tracker_clients import files_kept_here
from rlkit.training.trust import trust
from rlkit.workers.runtimes import shipping
from rlkit.workers.runtimes.ray_connection import real_home

_MAX_ATTEMPTS = 4
_SECONDS_TO_STOP = 10  # in which a cancelled job tells its tracker
_JOBS_PER_GPU = 4  # unless the user says how many jobs, since Ray does not tell a card's memory


class _Result(NamedTuple):
    """The last event of a task."""

    outcome: Outcome
    log: bytes = b""
    folder: bytes = b""  # a zip archive


class _Task(NamedTuple):
    events: Iterator[object]  # Ray's generator of references to what `_run_task` yields
    attempt: int


class RayPool:
    """A `Pool` of Ray tasks. A task that is lost with its process or its node starts over.

    Args:
        ray: The module `ray`, connected to a cluster.
        jobs: The most tasks at a time. None allows as many as the cluster has CPUs for.
    """

    def __init__(self, ray: ModuleType, jobs: int | None) -> None:
        self._ray = ray
        self._max_jobs = jobs
        self._remote_function = ray.remote(max_retries=0)(_run_task)
        self._sources = ray.put(shipping.own_sources())
        self._running: dict[Job, _Task] = {}
        self._cancelled: set[Job] = set()
        self._cpus = self._total("CPU")  # read again at each start and poll, since nodes come and go
        self.place = f"a Ray cluster of {self._cpus} CPUs"

    def __len__(self) -> int:
        return len(self._running)

    def has_room(self, needs: Needs) -> bool:
        if self._max_jobs:
            return len(self) < self._max_jobs
        if not self._running:  # a job that needs more than the cluster has runs alone
            return True
        return sum(job.needs.cores for job in self._running) + needs.cores <= self._cpus

    def start(self, job: Job, attempt: int = 1) -> None:
        self._cpus = self._total("CPU")
        largest_node = max(int(node["Resources"].get("CPU", 0)) for node in self._ray.nodes())
        cores = min(job.needs.cores, largest_node)
        function = self._remote_function.options(num_cpus=cores, num_gpus=self._gpu_share(job.needs, cores))
        self._running[job] = _Task(function.remote(job, cores, self._sources, __version__), attempt)

    def poll(self) -> Iterator[tuple[Job, Evaluated | Outcome]]:
        jobs = {task.events: job for job, task in self._running.items()}
        if not jobs:
            return
        self._ray.wait(list(jobs), timeout=0.2)  # until the first is ready
        self._cpus = self._total("CPU")
        ready, _ = self._ray.wait(list(jobs), num_returns=len(jobs), timeout=0)
        for events in ready:
            job = jobs[events]
            event = self._next_event(job)
            if isinstance(event, _Result):
                del self._running[job]
                _save_result(job, event)
                yield job, event.outcome
            elif event is not None:
                yield job, event

    def cancel(self, job: Job) -> None:
        self._cancelled.add(job)
        self._ray.cancel(self._running[job].events)

    def close(self) -> None:
        for job in self._running:
            self.cancel(job)

    def _next_event(self, job: Job) -> Evaluated | _Result | None:
        """Returns the event that is ready, or None if the task was lost and has started over."""
        task = self._running[job]
        try:
            return self._ray.get(next(task.events))
        except self._ray.exceptions.RayError as error:
            lost = job not in self._cancelled and not isinstance(error, self._ray.exceptions.RayTaskError)
            if lost and task.attempt < _MAX_ATTEMPTS:
                say(f"{job.name}: lost with its process or its node, and starts again.")
                self.start(job, task.attempt + 1)
                return None
            text = scrubbed(str(error), job.settings)
            cause = text.strip().rpartition("\n")[2][:400]
            return _Result({"seed": job.seed, "error": f"Its Ray task failed: {cause}"}, text.encode())

    def _gpu_share(self, needs: Needs, cores: int) -> float:
        """Returns the fraction of a GPU that spreads a full pool of such jobs evenly over the cluster's GPUs."""
        gpus = self._total("GPU")
        if not needs.gpu or not gpus:
            return 0.0
        jobs_at_once = self._max_jobs or min(max(self._cpus // cores, 1), gpus * _JOBS_PER_GPU)
        jobs_per_gpu = math.ceil(jobs_at_once / gpus)
        return math.floor(1000 / jobs_per_gpu) / 1000  # rounded down, so that the shares fit

    def _total(self, resource: str) -> int:
        return int(self._ray.cluster_resources().get(resource, 0))


def _run_task(job: Job, cores: int, sources: bytes, version: str) -> Iterator[Evaluated | _Result]:
    """Does a job on a node, in a temporary folder, with the same process that `LocalPool` would start."""
    if version != __version__:
        raise RuntimeError(f"A node has rlkit {__version__}. Install {version} on every node.")
    with tempfile.TemporaryDirectory(prefix="rlkit-") as name:
        folder = Path(name)
        variables = shipping.sources_for_child(sources, folder) | real_home() | machine.core_limit(cores)
        job = dataclasses.replace(job, path=folder / job.path.name)
        process = JobProcess(job, folder, variables | files_kept_here())
        try:
            while True:
                time.sleep(SECONDS_BETWEEN_POLLS)
                for event in process.events():
                    if isinstance(event, Evaluated):
                        yield event
                    else:
                        yield _Result(event, job.log.read_bytes(), b"" if "error" in event else _zip_run(job.path))
                        return
        finally:
            process.ask_to_stop()
            process.kill(_SECONDS_TO_STOP)


def _zip_run(folder: Path) -> bytes:
    """Returns a zip archive of a run folder without its checkpoints, whose replay may take gigabytes."""
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for file in folder.rglob("*"):
            relative = file.relative_to(folder)
            if relative.parts[0] != "checkpoints":
                archive.write(file, relative)
    return data.getvalue()


def _save_result(job: Job, result: _Result) -> None:
    try:
        job.path.parent.mkdir(parents=True, exist_ok=True)
        with job.log.open("ab") as log:
            log.write(result.log)
        if result.folder:
            shutil.rmtree(job.path, ignore_errors=True)  # an attempt that was begun on this machine
            zipfile.ZipFile(io.BytesIO(result.folder)).extractall(job.path)
            with contextlib.suppress(FileError):  # the score counts even where no signature can be stored
                trust(job.path)  # the node signed it with a key of its own
    except OSError as error:
        raise cannot_write(job.path, error) from None
