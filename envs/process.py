"""Shields a run from what environment code does to the process: exiting, changing directory, editing `sys.argv`."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import traceback
from collections.abc import Iterator
from typing import Any

SILENT_ENDINGS = (SystemExit, BrokenPipeError)  # each ends a command without a message, and one perhaps with success


class _ProcessState:
    """The working directory and `sys.argv` at one moment."""

    def __init__(self) -> None:
        self._directory, self._argv = os.curdir, list(sys.argv)
        with contextlib.suppress(FileNotFoundError):  # it has been deleted
            self._directory = os.getcwd()

    def restore(self) -> None:
        sys.argv = list(self._argv)
        with contextlib.suppress(FileNotFoundError):
            os.chdir(self._directory)


class ProcessGuard:
    """Starts each copy in the process as the imports left it, and gives the caller it back as it was before them."""

    def __init__(self) -> None:
        self.adopt_current_state()

    def __reduce__(self) -> tuple[Any, ...]:
        return ProcessGuard, ()  # another process has a state of its own

    def adopt_current_state(self) -> None:
        """Takes the present state as both the caller's and the one in which copies start."""
        self._for_caller = self._for_copies = _ProcessState()

    @contextlib.contextmanager
    def importing(self) -> Iterator[None]:
        """Keeps for the copies what the enclosed imports do to the process, and undoes it for the caller."""
        try:
            yield
            self._for_copies = _ProcessState()
        finally:
            self.restore()

    def prepare_for_copy(self) -> None:
        """Puts the process in the state that the imports left."""
        self._for_copies.restore()

    def restore(self) -> None:
        """Puts back the caller's state."""
        self._for_caller.restore()


@contextlib.contextmanager
def reporting_exits(name: str, doing: str) -> Iterator[None]:
    """Turns a silent ending into an error that names the environment and what it was `doing`."""
    try:
        yield
    except SILENT_ENDINGS as error:
        report_exit(error, name, doing)
        raise


def report_exit(error: BaseException, name: str, doing: str) -> None:
    """Raises an error in place of a silent ending, unless that is a signal handler's exit.

    It is no `rlkit.Error`, so that its traceback is shown and a worker that meets it is replaced.
    """
    if isinstance(error, BrokenPipeError):
        raise ConnectionError(f"{name}: {doing} raised {error!r}. Check that its simulator is running.") from error
    handlers = {getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()}
    if handlers.isdisjoint(frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)):
        raise RuntimeError(
            f"{name}: {doing} raised SystemExit, by calling exit({getattr(error, 'code', None)!r}). "
            "An environment must not end the process: remove the call, or raise an error that says what is wrong."
        ) from error
