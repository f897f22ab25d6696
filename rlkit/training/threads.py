"""How the cores are divided among the learner and the workers."""

from __future__ import annotations

from rlkit.system import process
from rlkit.system.machine import cores, has_cpu_quota
from rlkit.training.setup import Setup

_SMALL_MATMUL = 256 * 128**2  # multiplications: up to so many are done before a second thread has woken
_USUAL_BATCH = 256  # for an agent without batch_size


def worker_threads(setup: Setup) -> int:
    """Returns how many threads each worker may use."""
    return 1 if setup.run.ray else max(cores() // setup.run.workers, 1)


def learner_threads(setup: Setup) -> int | None:
    """Returns the size of TensorFlow's thread pool. None keeps its default, since it may serve a host program too."""
    run = setup.run
    if run.threads:
        return run.threads
    if process.process_is_ours() and _is_small(setup):
        return 1
    if run.remote and run.steps and run.ray in (None, "local"):
        return max(cores() - run.workers, 1)
    return cores() if has_cpu_quota() else None  # TensorFlow knows only the affinity


def _is_small(setup: Setup) -> bool:
    s = setup.agent
    if setup.images or s.layers or s.devices or getattr(s, "memory", None):
        return False
    if s.parallel_objectives:  # XLA runs each group of objectives on a thread of the pool, so with one they take turns
        return False
    width = max(*(s.hidden or setup.agent_class.widths), *(getattr(s, "critic_hidden", None) or ()), 0)
    return getattr(s, "batch_size", _USUAL_BATCH) * width**2 <= _SMALL_MATMUL
