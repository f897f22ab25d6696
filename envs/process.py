"""Shields a run from what environment code does to the process: exiting, changing directory, editing `sys.argv`."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import traceback
from collections.abc import Iterator

SILENT_ENDINGS = (SystemExit, BrokenPipeError)  # each ends a command without a message, and one perhaps with success


class ProcessState:
    """The working directory and `sys.argv` at one moment."""

    def __init__(self) -> None:
        self._directory, self._argv = os.curdir, list(sys.argv)
        with contextlib.suppress(FileNotFoundError):  # it has been deleted
            self._directory = os.getcwd()

    def restore(self) -> None:
        sys.argv = list(self._argv)
        with contextlib.suppress(FileNotFoundError):
            os.chdir(self._directory)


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
