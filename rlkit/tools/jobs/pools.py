"""Opens the pool that a command asks for, and runs its jobs to the end."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

from rlkit.system import machine
from rlkit.system.signals import StopSignals
from rlkit.system.terminal import say
from rlkit.tools.jobs.cluster import RayPool
from rlkit.tools.jobs.job import Evaluated, Job, Outcome, Pool
from rlkit.tools.jobs.local import LocalPool
from rlkit.workers.runtimes.ray_connection import connected


@contextlib.contextmanager
def open_pool(jobs: int | None, ray: str | None, directory: Path) -> Iterator[Pool]:
    """Opens a pool on this machine or on a Ray cluster.

    Args:
        jobs: The most jobs at a time. None allows as many as there are cores for.
        ray: The address of a cluster, `local` or `auto`. None runs the jobs on this machine, without Ray.
        directory: The working directory of jobs on this machine.
    """
    if ray is None:
        yield LocalPool(jobs, directory)
    else:
        with connected(ray, machine.cores() if ray == "local" else 1) as module:
            yield RayPool(module, jobs)


def drive(pool: Pool, fill: Callable[[], None], handle: Callable[[Job, Evaluated | Outcome], None]) -> None:
    """Runs jobs until none is left. A signal stops them, and is then raised as KeyboardInterrupt or SystemExit.

    Args:
        pool: The pool, which is closed at the end.
        fill: Starts as many jobs as the pool has room for. It is called before each poll.
        handle: Takes a job and one of its events.
    """
    with StopSignals() as signals:
        with contextlib.closing(pool):
            while signals.received is None:
                fill()
                if len(pool) == 0:
                    return
                for job, event in pool.poll():
                    has_failed = not isinstance(event, Evaluated) and "error" in event
                    if not (has_failed and signals.received):  # a scheduler's signal reaches the jobs too
                        handle(job, event)
        say("Stopped and saved. The same command continues.")
