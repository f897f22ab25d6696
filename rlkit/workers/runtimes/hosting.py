"""What local and Ray workers share: how a job is sent to another process, and how it is run there."""

from __future__ import annotations

import pickle
from collections.abc import Callable

import cloudpickle

from rlkit.errors import SettingError
from rlkit.workers.runtimes.base import Job, Lost

SECONDS_TO_CLOSE = 2.0  # how long workers get to close their environments
_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "TF_NUM_INTRAOP_THREADS")


def worker_environment(threads: int) -> dict[str, str]:
    """Returns the environment variables that limit a worker's threads, and keep it off the GPU.

    Args:
        threads: The size of each library's thread pool.
    """
    limits = dict.fromkeys(_THREAD_LIMITS, str(threads))
    return limits | {"CUDA_VISIBLE_DEVICES": "", "TF_NUM_INTEROP_THREADS": "-1"}  # -1 runs in the calling thread


def pickle_factory(make_job: Callable[[], Job]) -> bytes:
    """Pickles a job's factory for a `JobHost`, together with the classes and functions of the user's script.

    Args:
        make_job: The function that makes the job in the worker.
    """
    try:
        return bytes(cloudpickle.dumps(make_job))
    except Exception as error:
        raise SettingError(
            f"Cannot send the environment or the losses to a worker process: {error}. "
            "Make such objects inside the factory, or use workers=1."
        ) from None


class JobHost:
    """Runs a job in a worker. The job is made at the first request, so that a failure there is reported as any other.

    Args:
        factory: The result of `pickle_factory`.
    """

    def __init__(self, factory: bytes) -> None:
        self._factory = factory
        self._job: Job | None = None

    def answer(self, request: object) -> object:
        """Returns the job's reply, or `Lost` if it raises or calls `exit`.

        Args:
            request: The argument of the job.
        """
        try:
            if self._job is None:
                self._job = pickle.loads(self._factory)()
            return self._job(request)
        except BaseException as error:
            return Lost.by(error)

    def close(self) -> None:
        """Closes the job, if it was made."""
        if self._job is not None:
            self._job.close()
