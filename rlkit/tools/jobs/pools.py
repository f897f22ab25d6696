"""Opens the pool that a command asks for."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

from rlkit.system import machine
from rlkit.system.process import StopSignals
from rlkit.system.terminal import say
from rlkit.tools.jobs.cluster import RayPool
from rlkit.tools.jobs.job import Pool
from rlkit.tools.jobs.local import LocalPool
from rlkit.workers.runtimes.ray_connection import connected


@contextlib.contextmanager
def open_pool(jobs: int | None, ray: str | None, directory: Path) -> Iterator[Pool]:
    """A pool on the Ray cluster at `ray`, or else on this machine, where jobs work in `directory`."""
    if ray is None:
        yield LocalPool(jobs, directory)
    else:
        with connected(ray, machine.cores() if ray == "local" else 1) as module:
            yield RayPool(module, jobs)


def drive(pool: Pool, fill: Callable[[], None], handle: Callable[..., None]) -> None:
    """Lets `fill` start jobs and gives each event to `handle(job, event)`, until no job is left.

    A signal stops the jobs, and is then raised as KeyboardInterrupt or SystemExit.
    """
    with StopSignals() as signals:
        with contextlib.closing(pool):
            while signals.received is None:
                fill()
                if not len(pool):
                    return
                for job, event in pool.poll():
                    handle(job, event)
        say("Stopped and saved. The same command continues.")
