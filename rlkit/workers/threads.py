"""How the cores are divided among the learner and the workers."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rlkit.config.shadowing import builtin
from rlkit.system import process
from rlkit.system.machine import cores, has_cpu_quota

if TYPE_CHECKING:
    from rlkit.training.setup import Setup

# Up to these, a matmul is over before a second thread has woken.
_SMALL_WIDTH, _SMALL_BATCH = 128, 256


def worker_threads(setup: Setup) -> int:
    return 1 if setup.run.ray else max(cores() // setup.run.workers, 1)


def learner_threads(setup: Setup) -> int | None:
    """The size of TensorFlow's thread pool. None keeps its default, since the pool may serve a host program too."""
    run = setup.run
    if run.threads:
        return run.threads
    if process.process_is_ours() and _is_small(setup):
        return 1
    if run.remote and run.steps and run.ray in (None, "local"):
        return max(cores() - run.workers, 1)
    return cores() if has_cpu_quota() else None  # TensorFlow knows only the affinity


def _is_small(setup: Setup) -> bool:
    s = builtin(setup.agent)
    if setup.images or s.layers or s.devices or getattr(s, "memory", None):
        return False
    return max(s.hidden or setup.agent_class.widths) <= _SMALL_WIDTH and getattr(s, "batch_size", 0) <= _SMALL_BATCH
