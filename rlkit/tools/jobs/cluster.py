"""Runs each job as a Ray task. Its run folder comes back with its score, so no disk is shared."""

from __future__ import annotations

import dataclasses
import io
import math
import os
import shutil
import tempfile
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from rlkit import __version__
from rlkit.system.files import cannot_write
from rlkit.system.terminal import say
from rlkit.tools.jobs.job import Evaluated, Job, JobProcess, Needs, Outcome
from rlkit.workers.runtimes.shipping import own_sources

_ATTEMPTS = 4


class _Ended(NamedTuple):
    outcome: Outcome
    log: bytes = b""
    folder: bytes = b""  # a zip archive


class _Task(NamedTuple):
    events: Any  # Ray's generator
    attempt: int


class RayPool:
    """At most `jobs` tasks at a time, by default as many as the cluster has CPUs for. A lost task starts over."""

    def __init__(self, ray: Any, jobs: int | None) -> None:
        self._ray, self._jobs = ray, jobs
        self._function, self._sources = ray.remote(max_retries=0)(_run), ray.put(own_sources())
        self._running: dict[Job, _Task] = {}
        self._cancelled: set[Job] = set()
        self.place = f"a Ray cluster of {self._total('CPU')} CPUs"

    def __len__(self) -> int:
        return len(self._running)

    def has_room(self, needs: Needs) -> bool:
        if self._jobs:
            return len(self) < self._jobs
        return not self._running or sum(job.needs.cores for job in self._running) + needs.cores <= self._cpus

    def start(self, job: Job, attempt: int = 1) -> None:
        self._cpus = self._total("CPU")
        largest = max(int(node["Resources"].get("CPU", 0)) for node in self._ray.nodes())
        cores, cards = min(job.needs.cores, largest), self._total("GPU") * job.needs.gpu
        to_a_card = math.ceil((self._jobs or max(self._cpus // cores, 1)) / cards) if cards else math.inf
        function = self._function.options(num_cpus=cores, num_gpus=math.floor(1000 / to_a_card) / 1000)
        self._running[job] = _Task(function.remote(job, cores, self._sources, __version__), attempt)

    def poll(self) -> Iterator[tuple[Job, Evaluated | Outcome]]:
        jobs = {task.events: job for job, task in self._running.items()}
        self._ray.wait(list(jobs), timeout=0.2)
        self._cpus = self._total("CPU")
        for events in self._ray.wait(list(jobs), num_returns=len(jobs), timeout=0)[0] if jobs else ():
            job = jobs[events]
            try:
                event = self._ray.get(next(events))
            except self._ray.exceptions.RayError as error:
                attempt = self._running[job].attempt
                lost = job not in self._cancelled and not isinstance(error, self._ray.exceptions.RayTaskError)
                if lost and attempt < _ATTEMPTS:
                    say(f"{job.name}: lost with its process or its node, and starts again.")
                    self.start(job, attempt + 1)
                    continue
                cause = str(error).strip().rpartition("\n")[2][:400]
                event = _Ended({"seed": job.seed, "error": f"Its Ray task failed: {cause}"}, str(error).encode())
            if isinstance(event, _Ended):
                del self._running[job]
                _unpack(job, event)
                event = event.outcome
            yield job, event

    def cancel(self, job: Job) -> None:
        self._cancelled.add(job)
        self._ray.cancel(self._running[job].events)

    def close(self) -> None:
        for job in self._running:
            self.cancel(job)

    def _total(self, resource: str) -> int:
        return int(self._ray.cluster_resources().get(resource, 0))


def _run(job: Job, cores: int, sources: bytes, version: str) -> Iterator[Evaluated | _Ended]:
    """The task. It does the job in a process and a temporary folder of its own, just as `LocalPool` would."""
    if version != __version__:
        raise RuntimeError(f"A node has rlkit {__version__}. Install {version} on every node.")
    with tempfile.TemporaryDirectory(prefix="rlkit-") as name:
        (archive := Path(name, "sources.zip")).write_bytes(sources)
        variables = {"PYTHONPATH": os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(archive)]))}
        if home := os.environ.get("RLKIT_HOME"):  # a local Ray was started with another
            variables["HOME"] = home
        job = dataclasses.replace(job, path=Path(name, job.path.name))
        child = JobProcess(job, Path(name), cores, variables)
        try:
            while True:
                time.sleep(0.1)
                for event in child.events():
                    if not isinstance(event, Evaluated):
                        yield _Ended(event, job.log.read_bytes(), b"" if "error" in event else _pack(job.path))
                        return
                    yield event
        finally:
            child.process.kill()
            child.process.wait()


def _pack(folder: Path) -> bytes:
    """Without the checkpoints, whose replay may take gigabytes."""
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for file in folder.rglob("*"):
            if (inside := file.relative_to(folder)).parts[0] != "checkpoints":
                archive.write(file, inside)
    return data.getvalue()


def _unpack(job: Job, ended: _Ended) -> None:
    try:
        job.path.parent.mkdir(parents=True, exist_ok=True)
        with job.log.open("ab") as log:
            log.write(ended.log)
        if ended.folder:
            shutil.rmtree(job.path, ignore_errors=True)  # an attempt that was begun on this machine
            zipfile.ZipFile(io.BytesIO(ended.folder)).extractall(job.path)
    except OSError as error:
        raise cannot_write(job.path, error) from None
