"""What it takes to start a job in another process, and to end it with its parent."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable

import cloudpickle

from rlkit.errors import SettingError
from rlkit.workers.runtimes.base import Job

SECONDS_TO_CLOSE = 2.0
_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "TF_NUM_INTRAOP_THREADS")


def worker_environment(threads: int) -> dict[str, str]:
    """The variables that keep a worker to its threads, and off the GPU."""
    limits = dict.fromkeys(_THREAD_LIMITS, str(threads))
    return limits | {"CUDA_VISIBLE_DEVICES": "", "TF_NUM_INTEROP_THREADS": "-1"}  # -1: no thread of its own


def pack(make_job: Callable[[], Job]) -> bytes:
    try:
        return bytes(cloudpickle.dumps(make_job))
    except Exception as error:
        raise SettingError(
            f"Cannot send the environment or the losses to a worker process: {error}. "
            "Make such objects inside the factory, or use workers=1."
        ) from None


def when_orphaned(parent: int, action: Callable[[], None]) -> None:
    """Calls `action`, in a thread of its own, once the process `parent` is gone."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        action()

    threading.Thread(target=watch, daemon=True).start()
