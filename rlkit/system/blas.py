"""Limits the threads of NumPy's BLAS for the length of a run."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator


class OneBlasThread:
    """A context manager that limits BLAS to one thread, since its idle threads would spin on the learner's cores.

    It does nothing in a background thread, where the host program is at work beside the run.
    """

    def __enter__(self) -> OneBlasThread:
        from threadpoolctl import ThreadpoolController

        in_main_thread = threading.current_thread() is threading.main_thread()
        self._libraries = ThreadpoolController().select(user_api="blas" if in_main_thread else [])
        self._limit = self._libraries.limit(limits=1)
        return self

    def __exit__(self, *_: object) -> None:
        self._limit.restore_original_limits()

    @contextlib.contextmanager
    def lifted(self) -> Iterator[None]:
        """Gives the host program its threads back for a while, such as during its callback."""
        self._limit.restore_original_limits()
        try:
            yield
        finally:
            self._limit = self._libraries.limit(limits=1)
